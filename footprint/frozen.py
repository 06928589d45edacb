"""The values that a journal can hold, in their read-only form."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any, NoReturn
from uuid import UUID
from zoneinfo import ZoneInfo

from .errors import InvalidValue, ReadOnly

MAX_DEPTH = 100


def _refuse(self: object, *args: Any, **kwargs: Any) -> NoReturn:
    raise ReadOnly(
        "Recorded values are read-only. Use scope.append(key, item), or change a copy "
        "(list(value), dict(value), copy.deepcopy(value)) and assign it with scope[key] = copy."
    )


class FrozenList(list[Any]):
    __slots__ = ()
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class FrozenDict(dict[Any, Any]):
    __slots__ = ()
    pop = popitem = clear = update = setdefault = __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenSet(set[Any]):
    __slots__ = ()
    add = discard = remove = pop = clear = update = __ior__ = __iand__ = __isub__ = __ixor__ = _refuse
    difference_update = intersection_update = symmetric_difference_update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (set(self),)

    def __repr__(self) -> str:
        return repr(set(self))


# These may hold models, so unlike their bases they are checked again when written.
class _ListView(FrozenList):
    __slots__ = ()


class DictView(FrozenDict):
    __slots__ = ()


IMMUTABLE = frozenset(
    {str, int, float, bool, type(None), bytes, date, timedelta, Decimal, UUID}
    | {FrozenList, FrozenDict, FrozenSet}
)


def _unknown(value: Any) -> NoReturn:
    raise InvalidValue(
        f"a {type(value).__qualname__} would not come back from the journal. Use plain data, or "
        "declare its type (state=Model, a return annotation or an output type)"
    )


def freeze(value: Any, other: Callable[[Any], Any] = _unknown, depth: int = 0) -> Any:
    """A deep read-only copy. `other` turns a value of any other type into plain data, or refuses it."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if depth > MAX_DEPTH:
        raise InvalidValue(f"it contains itself or is nested more than {MAX_DEPTH} deep. Flatten it")
    depth += 1
    if kind is dict or (isinstance(value, FrozenDict)):
        return FrozenDict(
            {
                (k if type(k) is str else freeze(k, other, depth)): (
                    v if type(v) in IMMUTABLE else freeze(v, other, depth)
                )
                for k, v in value.items()
            }
        )
    if kind is list or kind is _ListView:
        return FrozenList([v if type(v) in IMMUTABLE else freeze(v, other, depth) for v in value])
    if kind is tuple or kind is frozenset or kind is set:
        return (FrozenSet if kind is set else kind)([freeze(v, other, depth) for v in value])
    if kind is datetime or kind is time:
        zone = value.tzinfo
        if zone is None or (type(zone) is ZoneInfo and zone.key):
            return value
        return value.replace(tzinfo=timezone(value.utcoffset()))
    return freeze(other(value), other, depth)


def simplify(value: Any) -> Any:
    """One step from a rich value towards plain data."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(type(value), "model_dump"):
        return value.model_dump()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    bases: tuple[type, ...] = (tuple, list, set, frozenset, int, float)
    for base in bases:
        if isinstance(value, base):
            return base(value)
    from pydantic_core import to_jsonable_python

    return str.__str__(value) if isinstance(value, str) else to_jsonable_python(value, fallback=_unknown)


def plain(value: Any) -> Any:
    """Like `freeze`, but models, dataclasses and enums become their data."""
    return freeze(value, simplify)


def read_only(value: Any) -> Any:
    """Guard the containers around freshly loaded models."""
    if type(value) is list:
        return _ListView(map(read_only, value))
    if type(value) is dict:
        return DictView({key: read_only(item) for key, item in value.items()})
    return FrozenSet(value) if type(value) is set else value


def thaw(value: Any) -> Any:
    """A deep copy that its new owner may change."""
    return deepcopy(value) if isinstance(value, list | dict | set | tuple) else value


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A frozen value with `change` applied to every string in it, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        changed: dict[Any, Any] = {}
        for number, (key, item) in enumerate(value.items(), 1):
            if (key := map_strings(key, change)) in changed:  # two keys became one, and neither item may go
                key = f"{key} #{number}"
            changed[key] = map_strings(item, change)
        return FrozenDict(changed)
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)([map_strings(item, change) for item in value])
    return value


def scrubber(redactors: Sequence[Callable[[str], str]]) -> Callable[[Any], Any]:
    """The function that redacts a frozen value."""

    def scrub(value: Any) -> Any:
        for redact in redactors:
            value = map_strings(value, redact)
        return value

    return scrub if redactors else _unchanged


def _unchanged(value: Any) -> Any:
    return value


def same(a: Any, b: Any) -> bool:
    """Equality that tells True from 1 and 1 from 1.0, and finds NaN equal to itself."""
    if a is b:
        return True
    if isinstance(a, dict):
        return (
            isinstance(b, dict) and len(a) == len(b) and all(k in b and same(v, b[k]) for k, v in a.items())
        )
    if isinstance(a, list | tuple):
        alike = isinstance(b, list if isinstance(a, list) else tuple)
        return alike and len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, str | bytes | set | frozenset):
        return bool(a == b)
    return type(a) is type(b) and (a == b if type(a) is int else repr(a) == repr(b))
