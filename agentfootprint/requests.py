"""What was sent to a model on each iteration, and why, rebuilt from a trace."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import footprint
from footprint import Usage
from footprint.imported import suspecting_damage
from footprint.narrative import check_text
from footprint.records import Begin, Commit, Enter, Finish, frame_of
from footprint.state import Growing, State

from . import keys
from .amendments import amend
from .context.ledger import CacheReport, Ledger
from .context.prompt import Prompt
from .messages import Entry, Message, ToolSpec, message_of
from .models.protocol import Request
from .spec import recorded_capabilities


@dataclass(frozen=True, slots=True)
class InjectionStatus:
    id: str
    active: bool
    why: str
    kind: str = field(repr=False)
    trigger: str = field(repr=False)
    cache: str = field(repr=False)
    slots: Sequence[str] = field(repr=False)


@dataclass(slots=True, kw_only=True)
class SentRequest:
    iteration: int
    agent: str
    path: str
    """Of the agent: empty for the run's own."""
    model: str
    request: Request
    rewrites: Sequence[Entry] = field(repr=False)
    """The entries that changed the prefix since the request before."""
    reply: Message | None = None
    usage: Usage | None = None
    cache: CacheReport | None = None
    seq: int = 0
    """The number of the record that composed it."""
    _facts: Any = field(repr=False)
    _imported: bool = field(default=False, repr=False)

    @property
    def system(self) -> str:
        return self.request.system

    @property
    def messages(self) -> Sequence[Message]:
        return self.request.messages

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return self.request.tools

    @property
    def injections(self) -> list[InjectionStatus]:
        """Every injection, with why it was in or out."""
        with suspecting_damage(self._imported):
            return list(statuses(*self._facts))

    def __repr__(self) -> str:
        with suspecting_damage(self._imported):
            return self._text()

    def _text(self) -> str:
        lines = [f"Iteration {self.iteration} of {self.agent}, to {self.model}", f"system: {self.system!r}"]
        lines += [
            *map(repr, self.messages),
            f"tools: {', '.join(tool.name for tool in self.tools) or 'none'}",
        ]
        lines += [f"{'in ' if each.active else 'out'} {each.id}: {each.why}" for each in self.injections]
        if self.cache and self.cache.outcome != "unreported":
            lines.append(f"cache {self.cache}")
        return "\n".join(lines)


_REASONS = {
    "always": ("it is always on", "it is always on"),
    "rule": ("its rule didn't hold", "its rule held"),
    "on-tool-return": ("it applies only right after {} returns", "{} had just returned"),
    "llm-activated": ("the model hadn't loaded it", "the model loaded it with read_skill"),
}


def statuses(
    catalog: Sequence[Any],
    active: Mapping[str, str],
    evidence: Mapping[str, Any],
    checks: Sequence[Any],
    without: Sequence[str],
) -> Iterator[InjectionStatus]:
    for id, kind, (trigger, *tools), cache, slots in catalog:
        is_in = bool(active.get(id, trigger == "always")) and id not in without
        why = "the fork left it out" if id in without else _REASONS[trigger][is_in].format(" or ".join(tools))
        if id in evidence:
            why += f": {' and '.join(map(check_text, checks[slice(*evidence[id])]))}"
        yield InjectionStatus(id, is_in, why, kind, trigger, active.get(id) or cache, slots)


def composed(trace: footprint.Trace) -> Iterator[tuple[Commit, State, str]]:
    """Each compose stage at any depth, with the state that it left and its agent's name."""
    names: dict[str, str] = {}
    for record, state in trace.states():
        if type(record) is Enter:
            names[record.path and record.path + "/"] = record.name
        elif type(record) is Commit and any(write[0] == keys.ITERATION for write in record.writes):
            yield record, state, names[frame_of(record.path)]


def facts_of(record: Commit, state: State, trace: footprint.Trace, seq: int) -> tuple[Any, ...]:
    fork = trace.journal.fork
    without = fork["without"] if seq >= fork.get("start", seq + 1) else ()
    return (
        state.get(keys.CATALOG, ()),  # the run that recorded it may have been deleted
        state.get(keys.ACTIVE, {}),
        state.get(keys.EVIDENCE, {}),
        record.checks,
        without,
    )


def sent_requests(trace: footprint.Trace, only: int | None = None) -> Iterator[SentRequest]:
    """`only` picks one iteration of each agent, which spares copying the messages of all the others."""
    seqs = {id(record): seq for seq, record in enumerate(trace.records) if type(record) is Commit}
    calls: dict[str, list[Any]] = {}  # by stage, the last attempt's Begin and Finish
    for record in trace.records:
        stage = record.path.rpartition("/")[0]
        if type(record) is Begin and record.kind == "model":
            calls[stage] = [record, None]
        elif (
            type(record) is Finish
            and stage in calls
            and calls[stage][0].path == record.path
            and not record.error
        ):
            calls[stage][1] = record
    reports = Ledger(trace.records).through(len(trace.records)).reports
    prompts: dict[str, Prompt] = defaultdict(Prompt)
    for record, state, agent in composed(trace):
        frame, iteration, seq = frame_of(record.path), state[keys.ITERATION], seqs[id(record)]
        prompt, transcript = prompts[frame], Growing.of(state[keys.TRANSCRIPT])
        news = transcript.buffer[prompt.folded : transcript.length]
        if only is not None and iteration != only:
            prompt.fold(news)
            continue
        answered = max((n for n, entry in enumerate(news) if entry["role"] == "assistant"), default=0)
        request = prompt.fold(news).request(
            state.get(keys.PASSING, ()), recorded_capabilities(state[keys.MODEL]), iteration
        )
        begin, finish = calls.get(f"{frame}call_model#{iteration}", (None, None))
        if begin and (begin.detail or prompt.has_edited_reasoning):
            amend(request, begin.detail)
        yield SentRequest(
            iteration=iteration,
            agent=agent,
            path=frame.rstrip("/"),
            model=(finish and finish.value.get("model")) or state[keys.MODEL]["name"],
            request=request,
            rewrites=[entry for entry in news[answered:] if entry["role"] == "rewrite"],
            reply=finish and message_of(finish.value),
            usage=finish and Usage(*finish.usage or ()),
            cache=finish and reports.get(finish.path),
            seq=seq,
            _facts=facts_of(record, state, trace, seq),
            _imported=trace.journal.imported,
        )
