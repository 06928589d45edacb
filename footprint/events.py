"""Typed events: a view of the journal, plus live ones that are never recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from typing import Any, ClassVar, TypeVar, dataclass_transform

from .codec import jsonable
from .pauses import Pause, pause_of
from .records import Ask, Begin, Claim, Commit, End, Enter, Exit, Finish, Note, Record, name_at

EVENT_TYPES: dict[str, type[Event]] = {}


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class _Fields:
    """Takes its annotated fields as keywords. Dataclasses would each add half a millisecond to import."""

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields


class Event(_Fields):
    """Declare one with `class Paid(Event, type="shop.paid")`; `scope.emit("shop.paid", ...)` makes it."""

    type: str = ""
    run_id: str = ""
    path: str = ""
    seq: int | None = None
    """The number of its record, which several events can share. None if it is only live."""
    time: float = 0.0
    fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, type: str = "") -> None:
        cls.fields = (*cls.fields, *cls.__annotations__)
        if type:
            cls.type = type
            EVENT_TYPES[type] = cls

    def to_dict(self) -> dict[str, Any]:
        """A form that `json.dumps` takes."""
        names = ("type", "run_id", "path", "seq", "time", *self.fields)
        data = {name: getattr(self, name, None) for name in names}
        if all(type(value) in (str, int, float, bool) or value is None for value in data.values()):
            return data
        return dict(jsonable(data))

    def __getattr__(self, name: str) -> Any:
        """Lets typed code read `event.text` once it has tested `event.type`."""
        raise AttributeError(f"A {self.type!r} event has no {name!r}. It has {', '.join(self.fields)}.")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        shown = "".join(f", {name}={getattr(self, name, None)!r:.200}" for name in self.fields)
        return f"{type(self).__name__}({self.type!r}, path={self.path!r}{shown})"


class Custom(Event):
    """An emitted event whose type has no class."""

    data: Mapping[str, Any]

    def __getattr__(self, name: str) -> Any:
        data = vars(self).get("data", {})
        return data[name] if name in data else super().__getattr__(name)


class RunStarted(Event, type="run.start"):
    """A run began."""

    name: str


class RunContinued(Event, type="run.resume"):
    """Someone resumed, recovered or closed the run."""


class RunEnded(Event, type="run.end"):
    """The run came to rest: done, paused, stopped or failed."""

    status: str
    reason: str | None


class LimitReached(Event, type="run.limit"):
    """The run is stopping, at a limit or for another reason that it can go on from."""

    reason: str
    frame: str


class RunErrored(Event, type="error.run"):
    """The run failed."""

    error: str


class Paused(Event, type="pause.request"):
    """An approval, a question or a call in doubt waits for an answer."""

    pause: Pause


class Answered(Event, type="pause.answer"):
    """A pause was answered."""

    id: str
    verdict: str
    value: Any


class SubflowStarted(Event, type="subflow.start"):
    """A branch, a chart, an agent or a composition began inside a stage."""

    name: str
    kind: str


class SubflowEnded(Event, type="subflow.end"):
    """It reached its end."""

    name: str


class StageEnded(Event, type="stage.end"):
    """A stage committed."""

    name: str
    reads: Sequence[str]
    writes: Sequence[str]


class Decided(Event, type="stage.decide"):
    """A decider, a selector or a loop chose."""

    name: str
    outcome: Any


class Checked(Event, type="stage.check"):
    """A comparison was recorded as evidence."""

    key: str
    op: str
    threshold: Any
    actual: Any
    passed: bool


class EffectStarted(Event, type="effect.start"):
    """An attempt at a `once` step began."""

    name: str


class EffectEnded(Event, type="effect.end"):
    """It returned."""

    name: str
    value: Any
    seconds: float


class EffectRetried(Event, type="effect.retry"):
    """It failed, and will be tried again."""

    name: str
    error: str


class EffectErrored(Event, type="error.effect"):
    """It failed for the last time."""

    name: str
    error: str


R = TypeVar("R", bound=Record)
_DERIVERS: dict[type[Record], list[Callable[[Any, EventView], Iterable[Event]]]] = {}
OWN_EVENTS: set[str] = set()
"""The kinds of effect that have events of their own, in place of the `effect.*` ones."""


def derives(
    kind: type[R],
) -> Callable[[Callable[[R, EventView], Iterable[Event]]], Callable[[R, EventView], Iterable[Event]]]:
    """Register a function that yields the events which a record of this kind implies."""

    def register(fn: Callable[[R, EventView], Iterable[Event]]) -> Callable[[R, EventView], Iterable[Event]]:
        _DERIVERS.setdefault(kind, []).append(fn)
        return fn

    return register


class EventView:
    def __init__(self, records: Sequence[Record], run_id: str) -> None:
        self.records, self.run_id = records, run_id
        self.seq = 0
        """The number of the record in hand."""
        self._begins: dict[str, Begin] = {}

    def events(self, seq: int) -> Iterator[Event]:
        record, self.seq = self.records[seq], seq
        if type(record) is Begin:
            self._begins[record.path] = record
        for derive in _DERIVERS.get(type(record), ()):
            for event in derive(record, self):
                event.run_id, event.path, event.seq, event.time = self.run_id, record.path, seq, record.time
                yield event
        if type(record) is Finish:
            self._begins.pop(record.path, None)

    def after(self, seq: int) -> list[Event]:
        return [event for n in range(max(seq + 1, 0), len(self.records)) for event in self.events(n)]

    def begin_of(self, finish: Finish) -> Begin:
        if finish.path not in self._begins:
            earlier = (self.records[n] for n in range(self.seq, -1, -1))
            begins = (r for r in earlier if type(r) is Begin and r.path == finish.path)
            self._begins[finish.path] = next(begins, Begin(finish.path, finish.time, "once", "acts"))
        return self._begins[finish.path]


def error_text(finish: Finish) -> str:
    return "{type}: {message}".format_map(finish.error) if finish.error else ""


@derives(Enter)
def _entered(record: Enter, view: EventView) -> Iterator[Event]:
    name = record.name
    yield SubflowStarted(name=name, kind=record.info["kind"]) if record.path else RunStarted(name=name)


@derives(Exit)
def _exited(record: Exit, view: EventView) -> Iterator[Event]:
    if record.path:
        yield SubflowEnded(name=name_at(record.path))


@derives(Commit)
def _committed(record: Commit, view: EventView) -> Iterator[Event]:
    name = name_at(record.path)
    yield from _checked(record)
    if record.outcome is not None:
        yield Decided(name=name, outcome=record.outcome)
    yield StageEnded(name=name, reads=record.reads, writes=[*dict.fromkeys(w[0] for w in record.writes)])


def _checked(record: Commit | Finish) -> Iterator[Event]:
    for key, op, threshold, actual, passed in record.checks:
        yield Checked(key=key, op=op, threshold=threshold, actual=actual, passed=passed)


@derives(Begin)
def _began(record: Begin, view: EventView) -> Iterator[Event]:
    if record.kind not in OWN_EVENTS:
        yield EffectStarted(name=name_at(record.path))


@derives(Finish)
def _finished(record: Finish, view: EventView) -> Iterator[Event]:
    yield from _checked(record)
    if (begin := view.begin_of(record)).kind in OWN_EVENTS:
        return
    name = name_at(record.path)
    if not record.error:
        yield EffectEnded(name=name, value=record.value, seconds=record.time - begin.time)
    else:
        yield (EffectRetried if record.error.get("retry") else EffectErrored)(
            name=name, error=error_text(record)
        )


@derives(Ask)
def _asked(record: Ask, view: EventView) -> Iterator[Event]:
    yield Paused(pause=pause_of(record))


@derives(Note)
def _noted(record: Note, view: EventView) -> Iterator[Event]:
    if record.is_private:
        return
    kind = EVENT_TYPES.get(record.type)
    yield kind(**{**record.data, "type": record.type}) if kind else Custom(type=record.type, data=record.data)


@derives(Claim)
def _claimed(record: Claim, view: EventView) -> Iterator[Event]:
    if view.seq > 1:
        yield RunContinued()
    for pause_id, (verdict, value) in (record.answers or {}).items():
        yield Answered(id=pause_id, verdict=verdict, value=value)


@derives(End)
def _ended(record: End, view: EventView) -> Iterator[Event]:
    if record.status == "failed":
        yield RunErrored(error=record.reason or "")
    yield RunEnded(status=record.status, reason=record.reason)
