"""State as a fold of writes. The walk, the trace and conversations all apply them here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from operator import is_
from typing import Any, TypeAlias

from .declared import Schema
from .frozen import DictView, FrozenDict, FrozenList, freeze, same

State: TypeAlias = dict[str, Any]
Write: TypeAlias = Sequence[Any]
"""`(key, op, value)`. "set" and "grow" assign, the second as a delta; "append" and "add" combine.
An assignment made by a reducer also holds its delta, and whether that is of the key's type."""

MISSING: Any = object()


class Buffer(list[Any]):
    """The items behind every version of a growing list. `memo` lets a reader fold them once."""

    memo: Any = None


class Growing:
    """One version of a list: the first `length` items of a shared buffer, so that appending is O(1)."""

    __slots__ = ("_snapshot", "buffer", "length")

    def __init__(self, buffer: Buffer, length: int) -> None:
        self.buffer = buffer
        self.length = length
        self._snapshot: FrozenList | None = None

    @classmethod
    def of(cls, value: Any) -> Growing:
        if type(value) is cls:
            return value
        if value is MISSING:
            return cls(Buffer(), 0)
        if not isinstance(value, list):
            raise TypeError(f"it holds a {type(value).__name__}, not a list")
        return cls(Buffer(value), len(value))

    def plus(self, item: Any) -> Growing:
        buffer, length = self.buffer, self.length
        if len(buffer) == length:
            buffer.append(item)
        if buffer[length] is not item:  # another version grew this buffer first
            buffer = Buffer(buffer[:length])
            buffer.append(item)
        return Growing(buffer, length + 1)

    @property
    def last(self) -> Any:
        return self.buffer[self.length - 1]

    def snapshot(self) -> FrozenList:
        if self._snapshot is None:
            self._snapshot = FrozenList(self.buffer[: self.length])
        return self._snapshot


def visible(value: Any) -> Any:
    return value.snapshot() if type(value) is Growing else value


def typed(schema: Schema, key: str, held: Any) -> Any:
    """What a reader of `key` gets."""
    declared = schema.get(key)
    return visible(held) if declared is None else declared.load(visible(held))


def combine(old: Any, op: str, value: Any) -> Any:
    if op == "set":
        return value
    if op == "append":
        return (old if type(old) is Growing else Growing.of(old)).plus(value)
    if old is MISSING:
        return value
    if isinstance(value, list):
        grown = Growing.of(old)
        for item in value:
            grown = grown.plus(item)
        return grown
    if op == "grow" and isinstance(value, dict):
        return FrozenDict({**old, **value})
    return freeze(visible(old) + value)


def apply(state: State, writes: Iterable[Write]) -> None:
    for write in writes:
        key = write[0]
        if (new := _recombine(state.get(key, MISSING), write[1], write[2])) is not MISSING:
            state[key] = new


def _recombine(old: Any, op: str, value: Any) -> Any:
    """A recorded write may have lost its base, if an earlier run of its conversation was deleted."""
    if op == "grow" and isinstance(value, dict) and not isinstance(old, dict):
        return old  # the fields that changed don't make a whole value
    try:
        return combine(old, op, value)
    except TypeError:
        return combine(MISSING, op, value)


def growth(old: Any, new: Any) -> Any:
    """What `new` adds to `old`, or MISSING if it is more than an addition."""
    old = visible(old)
    if type(old) is not type(new) or not old or len(new) < len(old):
        return MISSING
    if isinstance(new, str):
        return new[len(old) :] if len(old) >= 40 and new.startswith(old) else MISSING
    if isinstance(new, list):
        kept = all(map(is_, old, new)) or all(map(same, old, new))
        return FrozenList(new[len(old) :]) if kept else MISSING
    if not all(map(same, old, new)):  # the same keys in the same order
        return MISSING
    changed = {k: v for k, v in new.items() if (was := old.get(k, MISSING)) is not v and not same(was, v)}
    return FrozenDict(changed) if len(changed) < len(new) else MISSING


def as_deltas(base: Mapping[str, Any], writes: Sequence[Write]) -> tuple[Write, ...]:
    """`writes` as a record holds them: an assignment that only adds to a value keeps just the addition."""
    for write in writes:
        if write[1] == "set" and type(write[2]) in _GROWABLE:
            break
    else:
        return tuple(writes)
    deltas: list[Write] = []
    values: State = {}
    for write in writes:
        key, op, value, *rest = write
        old = values.get(key, base.get(key, MISSING))
        added = growth(old, value) if op == "set" and type(value) in _GROWABLE else MISSING
        deltas.append(write if added is MISSING else (key, "grow", added, *rest))
        values[key] = combine(old, op, value)
    return tuple(deltas)


def from_deltas(base: Mapping[str, Any], deltas: Sequence[Write]) -> list[Write]:
    writes: list[Write] = []
    values: State = {}
    for key, op, value, *rest in deltas:
        values[key] = new = _recombine(values.get(key, base.get(key, MISSING)), op, value)
        if new is not MISSING:
            writes.append((key, "set", visible(new), *rest) if op == "grow" else (key, op, value, *rest))
    return writes


_GROWABLE = frozenset({str, FrozenList, FrozenDict})


def assigns(write: Write) -> bool:
    return len(write) == 3 and write[1] in ("set", "grow")


def snapshot(state: Mapping[str, Any]) -> FrozenDict:
    return FrozenDict({key: visible(value) for key, value in state.items()})


def public_state(schema: Schema, state: Mapping[str, Any]) -> dict[str, Any]:
    """The state as a user sees it. Keys that start with "@" belong to the runnable itself."""
    values = {key: typed(schema, key, held) for key, held in state.items() if not key.startswith("@")}
    return DictView(values)
