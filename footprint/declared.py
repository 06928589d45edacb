"""Declared types: how models, dataclasses and enums get into the journal and back."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import json
import sys
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args, get_origin, get_type_hints, is_typeddict

from .errors import InvalidValue
from .frozen import freeze, plain, read_only, thaw
from .sources import as_given, remember

if TYPE_CHECKING:
    from pydantic import TypeAdapter


@dataclasses.dataclass(frozen=True)
class Reducer:
    """`Annotated[T, Reducer(fn)]` makes `scope.add(key, delta)` store `fn(current, delta)`."""

    fn: Callable[[Any, Any], Any]


class Declared:
    """A type whose values the journal holds as plain data."""

    normalises = False
    """Its validators may change what is written, and their result is what counts."""

    def __init__(self, annotation: Any, default: Callable[[], Any] | None = None) -> None:
        self.annotation = annotation
        self.default = default
        extras = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
        self.reducer = next((extra.fn for extra in extras if isinstance(extra, Reducer)), None)

    @functools.cached_property
    def adapter(self) -> TypeAdapter[Any]:
        from pydantic import TypeAdapter

        return TypeAdapter(self.annotation)

    @functools.cached_property
    def json_schema(self) -> Any:
        return freeze(self.adapter.json_schema())

    def load(self, data: Any) -> Any:
        return read_only(self.copy(data))

    def copy(self, data: Any) -> Any:
        """A value that shares nothing with the journal."""
        value = self.adapter.validate_python(thaw(data), strict=False, by_name=True, by_alias=False)
        remember(value, data)
        return value

    def parse(self, text: str) -> Any:
        value = self.adapter.validate_json(text)
        remember(value, freeze(json.loads(text)))
        return value

    def dump(self, value: Any) -> Any:
        try:
            value = self.copy(value) if self.normalises else value
            data = plain(self.adapter.dump_python(value, round_trip=True, by_alias=False, warnings=False))
            return self._checked(data, value)
        except Exception as error:
            with contextlib.suppress(Exception):
                if self.copy(source := as_given(value)) == value:
                    return source
            if isinstance(error, InvalidValue):
                raise
            raise InvalidValue(f"it doesn't fit its declared type: {error}") from error

    def _checked(self, data: Any, value: Any) -> Any:
        if (back := self.copy(data)) != value and repr(back) != repr(value):  # by repr, NaN equals itself
            raise InvalidValue(
                f"a {type(value).__qualname__} would come back as a different {type(back).__qualname__}. "
                "Declare its exact type, and write a value of that type"
            )
        return data


Schema = Mapping[str, Declared]


def store(schema: Schema, key: str, value: Any, where: str) -> Any:
    """`value` as the journal holds it under `key`."""
    try:
        declared = schema.get(key)
        return freeze(value) if declared is None else declared.dump(value)
    except InvalidValue as error:
        raise InvalidValue(f"Can't write {key!r} in {where}: {error}.") from None


def underlying(fn: Any) -> Any:
    """The function behind partials, decorators, methods and callable objects."""
    while True:
        fn = inspect.unwrap(fn)
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif inspect.ismethod(fn):
            fn = fn.__func__
        elif not inspect.isroutine(fn) and not inspect.isclass(fn):
            fn = type(fn).__call__
        else:
            return fn


def resolve(annotation: Any, fn: Any, names: Mapping[str, Any] | None = None) -> Any:
    """Evaluate one of `fn`'s annotations, which may be a string. Raises NameError."""
    if isinstance(annotation, type):
        return annotation
    fn = underlying(fn)
    cells = zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True) if inspect.isfunction(fn) else ()
    local = dict(names or {})
    for name, cell in cells:
        try:
            local[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    module = getattr(fn, "__globals__", None) or vars(sys.modules.get(getattr(fn, "__module__", ""), sys))
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return get_type_hints(holder, module, local, include_extras=True)["value"]


def return_type(fn: Any) -> Any:
    """What `fn` says that it returns, or Any."""
    if inspect.isclass(fn):
        return fn
    try:
        annotation = getattr(underlying(fn), "__annotations__", {}).get("return", Any)
        found = resolve(annotation, fn)
    except NameError:
        return Any
    if found is Self and (owner := getattr(fn, "__self__", None)) is not None:
        return owner if isinstance(owner, type) else type(owner)
    return found


def needs_declaring(annotation: Any) -> bool:
    """Whether values of this type could be something other than plain data."""
    if annotation in _PLAIN or (
        sys.version_info < (3, 12) and is_typeddict(annotation)
    ):  # pydantic refuses it
        return False
    return get_origin(annotation) not in _PLAIN_GENERICS or any(map(needs_declaring, get_args(annotation)))


@functools.lru_cache(maxsize=512)
def _shared(annotation: Any, spelling: str) -> Declared:
    return Declared(annotation)


def declare(annotation: Any) -> Declared:
    """Building a validator is slow, so share one wherever the type can be a key."""
    try:
        return _shared(annotation, repr(annotation))  # unions are equal in any order, and parse in theirs
    except TypeError:
        return Declared(annotation)


_PLAIN = (Any, object, None, type(None), ..., str, int, float, bool, bytes, list, dict, tuple, set)
_PLAIN_GENERICS = (list, dict, tuple, set, type(int | str))
