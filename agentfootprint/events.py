"""The events of agents. Those of the engine, such as runs, stages and pauses, are in `footprint.events`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from footprint import Usage
from footprint.events import OWN_EVENTS, Event, EventView, derives, error_text
from footprint.records import Begin, Commit, Finish, name_at

from . import keys
from .messages import Entry, ToolCall, message_of

if TYPE_CHECKING:
    from .context.ledger import Ledger

OWN_EVENTS.update({"model", "tool", "content"})


class Token(Event, type="stream.token"):
    """A piece of an answer. Live only. A sub-agent's pieces come too, under its path."""

    text: str


class Reasoning(Event, type="stream.reasoning"):
    """A piece of a model's reasoning. Live only."""

    text: str


class StreamReset(Event, type="stream.reset"):
    """A reply broke off: discard the pieces that came from this path. Live only."""


class IterationStarted(Event, type="agent.iteration"):
    """The context for an iteration was composed."""

    iteration: int


class Revised(Event, type="agent.revise"):
    """An answer was sent back to the model."""

    feedback: str


class ModelStarted(Event, type="model.start"):
    """A request went to a model."""


class ModelEnded(Event, type="model.end"):
    """Its whole reply came."""

    text: str
    calls: Sequence[ToolCall]
    stop: str
    usage: Usage
    seconds: float


class ModelReplaced(Event, type="model.replace"):
    """A hook wrote the reply, or picked one of several. It counts in place of this iteration's others."""

    text: str
    calls: Sequence[Mapping[str, Any]]


class ModelErrored(Event, type="error.model"):
    """A model call failed, after any retries."""

    error: str


class ToolStarted(Event, type="tool.start"):
    """An attempt at a tool call began."""

    name: str
    call_id: str
    args: Mapping[str, Any]


class ToolEnded(Event, type="tool.end"):
    """The tool returned. `seconds` is None for a sub-agent."""

    name: str
    call_id: str
    result: Any
    seconds: float | None = None


class ToolRetried(Event, type="tool.retry"):
    """The tool failed, and will be tried again."""

    name: str
    call_id: str
    error: str


class ToolErrored(Event, type="error.tool"):
    """The tool failed for the last time."""

    name: str
    call_id: str
    error: str


class ToolRejected(Event, type="tool.reject"):
    """A call named no active tool or had invalid arguments, so it didn't run."""

    name: str
    call_id: str
    reason: str


class PermissionDenied(Event, type="permission.deny"):
    """A call was denied, so it didn't run."""

    name: str
    call_id: str
    reason: str


class SkillLoaded(Event, type="skill.load"):
    """The model loaded a skill."""

    name: str


class ContextInjected(Event, type="context.inject"):
    """An injection's text or data went into the prompt."""

    id: str
    slot: str
    passing: bool


class ContextWithdrawn(Event, type="context.withdraw"):
    """The model was told that a pinned injection no longer applies."""

    id: str


class ToolsChanged(Event, type="context.tools"):
    """Tools were added, withdrawn or hidden without touching the cached prefix."""

    added: Sequence[str]
    removed: Sequence[str]
    hidden: Sequence[str]


class Rewritten(Event, type="context.rewrite"):
    """The prompt's prefix changed. `by` names the injections or tools behind it."""

    cause: str
    by: Sequence[str]


class CacheHit(Event, type="cache.hit"):
    """A request read its prefix from the provider's cache."""

    read: int
    written: int


class CacheWritten(Event, type="cache.write"):
    """A request had nothing to read yet, and wrote its prefix."""

    written: int


class CacheMissed(Event, type="cache.miss"):
    """A request couldn't read all that the last one cached. `by` names the injections, tools or models."""

    read: int
    written: int
    cause: str
    by: Sequence[str]


class CacheTooShort(Event, type="cache.short"):
    """The prefix is below the least that this model caches."""

    tokens: int
    minimum: int


class Spent(Event, type="cost.spend"):
    """A model call's cost in US dollars, and the run's so far. None means unknown."""

    cost: float | None
    total: float | None


_ledgers: WeakKeyDictionary[EventView, Ledger] = WeakKeyDictionary()


def _billed(record: Finish, usage: Usage, view: EventView) -> Iterator[Event]:
    from .context.ledger import Ledger

    ledger = (_ledgers.get(view) or _ledgers.setdefault(view, Ledger(view.records))).through(view.seq)
    cache = ledger.reports[record.path]
    if cache.outcome == "hit":
        yield CacheHit(read=cache.read, written=cache.written)
    elif cache.outcome == "miss":
        yield CacheMissed(read=cache.read, written=cache.written, cause=cache.cause, by=cache.by)
    elif cache.outcome == "short":
        yield CacheTooShort(tokens=usage.input_tokens, minimum=cache.minimum)
    elif cache.written:
        yield CacheWritten(written=cache.written)
    yield Spent(cost=usage.cost, total=ledger.spent)


class ResultsShortened(Event, type="context.shorten"):
    """New tool results were too large, so the model sees only part of each."""

    call_ids: Sequence[str]


@derives(Begin)
def _began(record: Begin, view: EventView) -> Iterator[Event]:
    if record.kind == "model":
        yield ModelStarted()
    elif record.kind == "tool":
        yield ToolStarted(name=name_at(record.path), call_id=record.detail["id"], args=record.detail["args"])


@derives(Finish)
def _finished(record: Finish, view: EventView) -> Iterator[Event]:
    begin = view.begin_of(record)
    seconds = record.time - begin.time
    if begin.kind == "model" and record.error:
        yield ModelErrored(error=error_text(record))
    elif begin.kind == "model":
        reply, usage = message_of(record.value), Usage(*record.usage or ())
        yield ModelEnded(
            text=reply.text,
            calls=reply.calls,
            stop=record.value.get("stop", "end"),
            usage=usage,
            seconds=seconds,
        )
        if usage.total_tokens:
            yield from _billed(record, usage, view)
    elif begin.kind == "tool":
        name, call_id = name_at(record.path), begin.detail["id"]
        if record.error:
            kind = ToolRetried if record.error.get("retry") else ToolErrored
            yield kind(name=name, call_id=call_id, error=error_text(record))
        else:
            yield ToolEnded(name=name, call_id=call_id, result=record.value, seconds=seconds)
            yield from (SkillLoaded(name=write[2]) for write in record.writes if write[0] == keys.SKILLS)


@derives(Commit)
def _committed(record: Commit, view: EventView) -> Iterator[Event]:
    for key, _, value, *_ in record.writes:
        if key == keys.ITERATION:
            yield IterationStarted(iteration=value)
        elif key == keys.TRANSCRIPT or key == keys.PASSING:
            for entry in value if key == keys.PASSING else [value]:
                yield from _laid_out(entry)


def _laid_out(entry: Entry) -> Iterator[Event]:
    if entry["role"] == "rewrite" and entry["cause"] != "start":
        yield Rewritten(cause=entry["cause"], by=entry.get("by", ()))
    elif entry["role"] == "shorten":
        yield ResultsShortened(call_ids=list(entry["replace"]))
    elif entry["role"] == "tools":
        added = [spec["name"] for spec in entry.get("add", ())]
        yield ToolsChanged(added=added, removed=entry.get("remove", ()), hidden=entry.get("hidden", ()))
    elif (id := entry.get("context", entry.get("data"))) is not None:
        slot = "system" if "context" in entry else "messages"
        passing = bool(entry.get("passing"))
        yield (
            ContextWithdrawn(id=id)
            if entry["content"] is None
            else ContextInjected(id=id, slot=slot, passing=passing)
        )
