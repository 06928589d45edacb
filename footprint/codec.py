"""The one tagged-JSON form of values. A payload that was written before becomes a pointer to it."""

from __future__ import annotations

import hashlib
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID
from zlib import crc32
from zoneinfo import ZoneInfo

from .errors import InvalidValue
from .frozen import FrozenDict, FrozenList, FrozenSet, freeze, simplify
from .imported import MeteredRows

Json: TypeAlias = Any
Pointer: TypeAlias = tuple[Any, ...]

_SHARED_LENGTH = 40  # a shorter string costs less than a pointer to it
_EXACT_INTEGER = 2**53  # beyond it, other languages' JSON parsers round
_has_surrogate = re.compile("[\ud800-\udfff]").search


def _clock(value: datetime | time) -> list[Any]:
    if type(value.tzinfo) is ZoneInfo:
        return [value.replace(tzinfo=None).isoformat(), value.fold, value.tzinfo.key]
    return [value.isoformat(), value.fold, None]


def _from_clock(kind: type[datetime] | type[time], text: str, fold: int, zone: str | None) -> Any:
    value = kind.fromisoformat(text).replace(fold=fold)
    return value.replace(tzinfo=ZoneInfo(zone)) if zone else value


_WRITE: dict[type, tuple[str, Callable[[Any], Json]]] = {
    str: ("$str", lambda v: b64encode(v.encode("utf-8", "surrogatepass")).decode()),
    int: ("$int", hex),
    float: ("$float", repr),
    bytes: ("$bytes", lambda v: b64encode(v).decode()),
    Decimal: ("$decimal", str),
    UUID: ("$uuid", str),
    date: ("$date", date.isoformat),
    datetime: ("$datetime", _clock),
    time: ("$time", _clock),
    timedelta: ("$timedelta", lambda v: [v.days, v.seconds, v.microseconds]),
}
_READ: dict[str, Callable[[Any], Any]] = {
    "$str": lambda v: b64decode(v).decode("utf-8", "surrogatepass"),
    "$int": lambda v: int(v, 16),
    "$float": float,
    "$bytes": lambda v: b64decode(v, validate=True),
    "$decimal": Decimal,
    "$uuid": UUID,
    "$date": date.fromisoformat,
    "$datetime": lambda v: _from_clock(datetime, *v),
    "$time": lambda v: _from_clock(time, *v),
    "$timedelta": lambda v: timedelta(*v),
    "$tuple": tuple,
    "$set": FrozenSet,
    "$frozenset": frozenset,
    "$dict": FrozenDict,
}


def _is_text(value: Any) -> bool:
    return type(value) is str and (value.isascii() or not _has_surrogate(value))


class Encoder:
    """Encodes frozen values, and remembers where each payload first stood."""

    def __init__(self) -> None:
        self._seen: dict[Any, tuple[Pointer, Any]] = {}
        self._fresh: dict[Any, tuple[Pointer, Any]] = {}

    def end_record(self) -> None:
        """Pointers lead only to earlier records, so the order of keys never matters to a reader."""
        self._seen.update(self._fresh)
        self._fresh.clear()

    def encode(self, value: Any, at: Pointer | None = None) -> Json:
        """`at` is where the value will stand, or None if nothing may point there."""
        kind = type(value)
        if kind is str:
            if len(value) < _SHARED_LENGTH and value.isascii():
                return value
        elif (
            value is None
            or kind is bool
            or (kind is int and -_EXACT_INTEGER <= value <= _EXACT_INTEGER)
            or (kind is float and value - value == 0 and not value.is_integer())
        ):
            return value

        sized = (kind is str or kind is bytes) and len(value) >= _SHARED_LENGTH
        if sized or ((kind is FrozenDict or kind is FrozenList) and value):
            key = value if sized else id(value)
            if known := self._seen.get(key):
                return {"$at": list(known[0])}
            if at is not None:
                self._fresh.setdefault(key, (at, value))  # holding the value keeps its id unique

        if isinstance(value, dict):
            if all(map(_is_text, value)) and not (len(value) == 1 and next(iter(value)).startswith("$")):
                return {k: self.encode(v, at and (*at, k)) for k, v in value.items()}
            return {"$dict": [[self.encode(k), self.encode(v)] for k, v in value.items()]}
        if isinstance(value, list):
            return self.items(value, at)
        if kind is tuple:
            return {"$tuple": self.items(value, at)}
        if isinstance(value, set | frozenset):
            return {"$frozenset" if kind is frozenset else "$set": sorted(self.items(value, None), key=repr)}
        if _is_text(value):
            return value
        tag, write = _WRITE[kind]
        return {tag: write(value)}

    def items(self, values: Any, at: Pointer | None) -> list[Json]:
        return [self.encode(item, at and (*at, index)) for index, item in enumerate(values)]


def encode(value: Any) -> Json:
    """One frozen value as self-contained JSON."""
    return Encoder().encode(value)


def decode(data: Json, earlier: Any = ()) -> Any:
    """The frozen value that `data` stands for. Pointers are followed into `earlier`."""
    if type(data) is list:
        return FrozenList([decode(v, earlier) if type(v) in _NESTED else v for v in data])
    if type(data) is not dict:
        return data
    if len(data) == 1:
        ((tag, body),) = data.items()
        if tag == "$at" and body:
            target = earlier
            for step in body:
                target = target[step]
            if type(earlier) is MeteredRows:
                earlier.follow(target)
            return target
        if tag.startswith("$"):
            return _READ[tag](decode(body, earlier))
    return FrozenDict({k: decode(v, earlier) if type(v) in _NESTED else v for k, v in data.items()})


_NESTED = (list, dict)


def _describe(value: Any) -> Any:
    if isinstance(value, Iterator):  # a file or a generator: to look at it would use it up
        return type(value).__qualname__
    try:
        return simplify(value)
    except (InvalidValue, ValueError):
        return type(value).__qualname__  # a client or a connection: only its kind is stable


def described(value: Any) -> Any:
    """Any value as plain data, for people to read: what can't be stored becomes the name of its type."""
    return freeze(value, _describe)


def jsonable(value: Any) -> Any:
    """Any value in a form that `json.dumps` takes, for people and other programs. It isn't read back."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(described(value), bytes_mode="base64", inf_nan_mode="strings")


_canonical = json.JSONEncoder(sort_keys=True, default=lambda value: encode(described(value))).encode


def digest(value: Any, size: int = 6) -> str:
    """A short hash that is the same in every process."""
    try:
        text = _canonical(value)
    except (TypeError, ValueError):  # keys that JSON can't sort or spell
        text = _canonical(encode(described(value)))
    return hashlib.blake2b(text.encode(), digest_size=size).hexdigest()


def checksum(text: str) -> int:
    """Enough to tell that a text has changed."""
    return crc32(text.encode(errors="replace"))
