"""The facts that a journal holds, and their JSON rows: `[kind, path, milliseconds, *fields]`.

A path is made of `/`-separated segments: `stage#visit`, a branch, a subflow or an effect.
"""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar, Literal, TypeAlias, TypeGuard
from urllib.parse import unquote

from .codec import Encoder, Json, decode
from .errors import DamagedRecord
from .identity import Identity
from .imported import MeteredRows
from .state import Write

FORMAT = 1

Status: TypeAlias = Literal["running", "paused", "stopped", "failed", "done"]
Safety: TypeAlias = Literal["acts", "idempotent", "read_only"]


@dataclass(slots=True, eq=False, repr=False)
class Record:
    path: str
    time: float
    tag: ClassVar[str]

    # Written out, since each generated method adds to the time that importing takes.
    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(repr(getattr(self, f.name)) for f in fields(self))})"


@dataclass(slots=True, eq=False, repr=False)
class Enter(Record):
    """A run (its path is empty) or a subflow began with this state."""

    tag = "enter"
    name: str
    state: Mapping[str, Any]
    info: Mapping[str, Any]


@dataclass(slots=True, eq=False, repr=False)
class Exit(Record):
    """It reached its end. `key` is where its output stands; None means the whole state."""

    tag = "exit"
    key: str | None = None


@dataclass(slots=True, eq=False, repr=False)
class Commit(Record):
    """A stage ended. `outcome` is the branch, the branches or the loop's verdict that it chose."""

    tag = "commit"
    reads: Sequence[str] = ()
    writes: Sequence[Write] = ()
    outcome: Any = None
    checks: Sequence[Sequence[Any]] = ()


@dataclass(slots=True, eq=False, repr=False)
class Begin(Record):
    """An attempt at an effect began."""

    tag = "begin"
    kind: str
    safety: Safety
    detail: Any = None


@dataclass(slots=True, eq=False, repr=False)
class Finish(Record):
    """The attempt ended with a value or an error."""

    tag = "finish"
    value: Any = None
    usage: Sequence[Any] | None = None
    reads: Sequence[str] = ()
    writes: Sequence[Write] = ()
    checks: Sequence[Sequence[Any]] = ()
    error: Mapping[str, Any] | None = None


@dataclass(slots=True, eq=False, repr=False)
class Suspend(Record):
    """The attempt is waiting on a pause, or never started, so it is safe to enter again."""

    tag = "suspend"


@dataclass(slots=True, eq=False, repr=False)
class Ask(Record):
    """A pause was raised."""

    tag = "ask"
    id: str
    kind: str
    detail: Mapping[str, Any]


@dataclass(slots=True, eq=False, repr=False)
class Note(Record):
    """An event that no other record implies."""

    tag = "note"
    type: str
    data: Mapping[str, Any]

    @property
    def is_private(self) -> bool:
        """It belongs to the runnable itself, like a key that starts with "@"."""
        return self.type.startswith("@")


@dataclass(slots=True, eq=False, repr=False)
class Claim(Record):
    """Someone took the run, with their answers and limits."""

    tag = "claim"
    holder: str
    answers: Mapping[str, Any] | None = None
    limits: Mapping[str, Any] | None = None


@dataclass(slots=True, eq=False, repr=False)
class End(Record):
    """They let it go. `reopened` lists the answers and the failed effects that no longer count."""

    tag = "end"
    status: Status
    reason: str | None = None
    pauses: Sequence[str] = ()
    reopened: Sequence[str] = ()


_KINDS = {kind.tag: kind for kind in (Enter, Exit, Commit, Begin, Finish, Suspend, Ask, Note, Claim, End)}
_FIELDS = {tag: [(f.name, f.default) for f in fields(kind)[2:]] for tag, kind in _KINDS.items()}
_SHAPES: dict[str, Any] = {
    **dict.fromkeys(("reads", "writes", "checks", "pauses", "reopened"), list),
    **dict.fromkeys(("state", "info", "data"), dict),
    **dict.fromkeys(("answers", "limits", "error"), dict | None),
    **dict.fromkeys(("name", "kind", "safety", "id", "type", "holder", "status"), str),
    "usage": list | None,
}
_ROW_SHAPES = {tag: [_SHAPES.get(name, object) for name, _ in spec] for tag, spec in _FIELDS.items()}
_ESCAPES = str.maketrans({c: f"%{ord(c):02X}" for c in "%/#:~.@?!"})


def segment(name: str) -> str:
    """`name` as part of a path."""
    return name if name.isidentifier() else name.translate(_ESCAPES)


def labelled(name: str, fingerprint: str = "") -> str:
    """A path segment for an effect or a pause, with the digest of its arguments."""
    return f"{segment(name)}:{fingerprint}" if fingerprint else segment(name)


def name_at(path: str) -> str:
    """The name of the stage, branch, subflow or effect at the end of `path`."""
    last = path.rpartition("/")[2]
    return unquote(last.partition("#")[0].partition("~")[0].partition(":")[0].rpartition(".")[2])


def frame_of(path: str) -> str:
    """The prefix that a stage shares with the other stages of its chart."""
    return path[: path.rfind("/") + 1]


def ends_stage(record: Record) -> TypeGuard[Commit]:
    """Whether it commits one of the run's own stages, not a subflow's."""
    return type(record) is Commit and "/" not in record.path


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Rows and records hold no cycles, and searching a long journal for some takes longer than making it."""
    was_on = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()


class RowWriter:
    """Turns consecutive records into rows, starting at number `seq`."""

    def __init__(self, seq: int = 0, after: float = 0) -> None:
        self._encoder = Encoder()
        self._seq = seq
        self._clock = round(after * 1000)

    def write(self, records: Iterable[Record]) -> list[Json]:
        with _collector_paused():
            return [self._row(record) for record in records]

    def _row(self, record: Record) -> Json:
        encoder, clock = self._encoder, round(record.time * 1000)
        row: list[Json] = [record.tag, record.path, clock - self._clock]
        needed = 3
        for name, default in _FIELDS[record.tag]:
            value, at = getattr(record, name), (self._seq, len(row))
            if default is MISSING or not (value is default or (default == () and not value)):
                needed = len(row) + 1
            if name == "writes" or name == "checks":
                row.append([encoder.items(item, (*at, index)) for index, item in enumerate(value)])
            elif default == () or (name == "usage" and value):
                row.append(encoder.items(value, None))
            else:
                row.append(encoder.encode(value, at))
        encoder.end_record()
        self._seq, self._clock = self._seq + 1, clock
        return row[:needed]


class RowReader:
    """Turns a journal's rows back into records, from its first one on."""

    def __init__(self, imported: bool = False) -> None:
        self._rows: list[Any] = MeteredRows() if imported else []
        self._clock = 0

    def read(self, rows: Iterable[Json]) -> list[Record]:
        try:
            with _collector_paused():
                return [self._record(row) for row in rows]
        except DamagedRecord:
            raise
        except Exception as error:
            raise DamagedRecord(
                f"Record {len(self._rows)} is damaged ({type(error).__name__}: {error}). "
                "Restore this run from a backup, or delete it."
            ) from error

    def _record(self, raw: Json) -> Record:
        earlier = self._rows
        tag, path, delay, *values = row = decode(raw, earlier)
        if type(path) is not str or not all(map(isinstance, values, _ROW_SHAPES[tag])):
            raise TypeError("a field has the wrong type")
        self._clock += delay
        record = _KINDS[tag](path, self._clock / 1000, *values)
        if not earlier:
            _check_opening(record)
        if type(earlier) is MeteredRows:
            earlier.count_writes(getattr(record, "writes", ()))
        earlier.append(row)
        return record


def check_format(version: Any) -> None:
    if version != FORMAT:
        raise DamagedRecord(
            f"This run is in format {version!r}, and this release reads format {FORMAT}. "
            "If a newer release wrote it, upgrade agentfootprint."
        )


def _check_opening(record: Record) -> None:
    if not isinstance(record, Enter) or record.path:
        raise TypeError("the run's opening record is missing")
    check_format(record.info["format"])
    owner = record.info["owner"]
    if not isinstance(record.info["run"], str) or len(owner) != 3:
        raise TypeError("it names no run or no owner")
    Identity(*owner)
