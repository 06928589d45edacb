"""Recorded runs as training data: one example for each request, with all that was then in force."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias, get_args

from footprint import InvalidUsage
from footprint.codec import digest
from footprint.imported import suspecting_damage
from footprint.records import Ask, Begin, Claim, Commit, Finish, Note, Record, frame_of
from footprint.threads import resolved
from footprint.trace import enclosing_frame

from .. import keys
from ..messages import Message, entry_of
from ..requests import SentRequest, composed
from ..result import Trace
from .formats import Example, Format, Inexpressible, Speller
from .ratings import Rating, rating_at
from .replies import exchanges
from .sources import Ref, Runs, Source, Target, writing

Kind: TypeAlias = Literal["sft", "dpo", "steps"]
Score: TypeAlias = float | Rating | None
Scorer: TypeAlias = Callable[[Trace], Score | Awaitable[Score]]

_SENT_BACK = ("agent.revise", "tool.reject", "permission.deny")
# JSON allows these as they are, but a terminal or a reader of lines would act on them.
_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


@dataclass(slots=True)
class Exported:
    runs: int = 0
    """How many were read."""
    examples: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    """Examples that were left out though their run passed the filters, by reason."""

    def __str__(self) -> str:
        skipped = "".join(f" Skipped {count:,}: {reason}." for reason, count in self.skipped.items())
        return f"{self.examples:,} examples from {self.runs:,} runs.{skipped}"


async def export(
    source: Source,
    to: Target,
    kind: Kind = "sft",
    *,
    format: Format = "openai",
    min_score: float | None = None,
    label: str | None = None,
    status: str | None = None,
    tenant: str | None = None,
    score: Scorer | None = None,
    redact: Callable[[str], str] | None = None,
    good: float = 0.5,
    progress: Callable[[Exported], object] | None = None,
) -> Exported:
    """Write JSONL to a path or a binary file, a run at a time.

    `score(trace)` stands in for the ratings in the store. "sft" takes only finished runs unless `status`
    says otherwise. In TRL's "steps", a reward of `good` or more is labelled true.
    """
    for name, value, choices in (("kind", kind, Kind), ("format", format, Format)):
        if value not in get_args(choices):
            raise InvalidUsage(f"{name} is one of {', '.join(get_args(choices))}, not {value!r}.")
    runs = Runs(source, tenant, status or ("done" if kind == "sft" else None))
    if not (runs.store or score) and (kind != "sft" or min_score is not None or label):
        raise InvalidUsage(
            "Ratings are kept in a store. Export from one, or pass score=, a function of a trace."
        )
    job = _Job(runs, Speller(format, redact), score, min_score, label, progress)
    examples = {"sft": job.supervised, "dpo": job.preferences, "steps": job.steps}[kind]()
    with writing(to) as file:
        async for example in examples:
            if kind == "steps" and format == "trl":
                example["label"] = example["reward"] >= good
            file.write(_line(example))
            job.report.examples += 1
    return job.report


def _line(example: Example) -> bytes:
    text = json.dumps(example, ensure_ascii=False, default=str)
    text = _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return text.encode(errors="replace") + b"\n"  # Arrow refuses half a surrogate pair, even as an escape


@dataclass(slots=True)
class _Job:
    runs: Runs
    speller: Speller
    scorer: Scorer | None
    min_score: float | None
    label: str | None
    progress: Callable[[Exported], object] | None
    report: Exported = field(default_factory=Exported)

    async def supervised(self) -> AsyncIterator[Example]:
        async for _, trace, rating in self._rated(needed=self.min_score is not None or bool(self.label)):
            for sent, reply, is_sound in _turns(trace) if self._has_label(rating) else ():
                if not self._passes(_reward(rating, sent)):
                    continue
                if not is_sound:
                    self.report.skipped["the reply was cut off, sent back, corrected or denied"] += 1
                    continue
                for example in self._spelled(self.speller.supervised, sent.request, reply):
                    yield example

    async def steps(self) -> AsyncIterator[Example]:
        async for _, trace, rating in self._rated():
            for sent, reply, _ in _turns(trace) if self._has_label(rating) else ():
                if (reward := _reward(rating, sent)) is None:
                    self.report.skipped["no score"] += 1
                elif self._passes(reward):
                    place = {"run_id": trace.run_id, "agent": sent.agent, "iteration": sent.iteration}
                    for example in self._spelled(self.speller.step, sent.request, reply):
                        yield {**example, "reward": float(reward), **place}

    async def preferences(self) -> AsyncIterator[Example]:
        """In each group of rivals, the best run against each that scored lower."""
        groups: dict[Any, list[tuple[float, bool, Ref]]] = defaultdict(list)
        scored: dict[Any, tuple[float, bool, Ref]] = {}
        async for ref, trace, rating in self._rated():
            if rating.score is not None and (first := next(trace.requests(), None)):
                tenant, fork = trace.journal.owner.tenant, trace.journal.fork
                member = scored[tenant, trace.run_id] = rating.score, self._has_label(rating), ref
                rivalry = (fork["parent"], fork["at"]) if fork else (_fingerprint(first), 0)
                groups[tenant, *rivalry].append(member)
        for (tenant, parent, at), members in groups.items():
            if at and (tenant, parent) in scored:
                members.insert(0, scored[tenant, parent])
            eligible = [member for member in members if member[1] and self._passes(member[0])]
            top, _, ref = max(eligible or members, key=lambda member: member[0])
            losers = [member[2] for member in members if member[0] < top]
            if eligible and losers and (best := await self.runs.load(ref)):
                for loser in losers:
                    for example in self._pair(best, await self.runs.load(loser), at):
                        yield example

    def _pair(self, best: Trace, worse: Trace | None, at: int) -> Iterator[Example]:
        """Where the two first replied differently."""
        for ours, theirs in zip(_from(best, at), _from(worse, at) if worse else (), strict=False):
            if not (ours.reply and theirs.reply):
                break
            if _said(ours.reply) != _said(theirs.reply):
                # A fork's request may differ on purpose. Other runs must have been asked the same.
                if at or _fingerprint(ours) == _fingerprint(theirs):
                    yield from self._spelled(self.speller.preference, ours.request, ours.reply, theirs.reply)
                    return
                break
        self.report.skipped["the two never replied differently to the same request"] += 1

    async def _rated(self, needed: bool = True) -> AsyncIterator[tuple[Ref, Trace, Rating]]:
        async for ref in self.runs.refs():
            if not (trace := await self.runs.load(ref)):
                continue
            rating = Rating()
            if needed and self.scorer:
                given = await resolved(self.scorer(trace))
                rating = given if isinstance(given, Rating) else Rating(given)
            elif needed and self.runs.store:
                rating = await rating_at(self.runs.store, trace.journal.log)
            self.report.runs += 1
            yield ref, trace, rating
            if self.progress:
                self.progress(self.report)

    def _has_label(self, rating: Rating) -> bool:
        return not self.label or self.label in rating.labels

    def _passes(self, score: float | None) -> bool:
        return self.min_score is None or (score is not None and score >= self.min_score)

    def _spelled(self, spell: Callable[..., Example], *parts: Any) -> Iterator[Example]:
        try:
            yield spell(*parts)
        except Inexpressible as what:
            self.report.skipped[f"this format can't hold {what}"] += 1


def _turns(trace: Trace) -> Iterator[tuple[SentRequest, Message, bool]]:
    """Each request that the run itself made, its reply, and whether that reply was accepted."""
    with suspecting_damage(trace.journal.imported):
        requests = {id(record) for record, _, _ in composed(trace)}
    latest: dict[str, int] = {}
    unsound, begun = set(), set()
    answers = [each for r in trace.records if type(r) is Claim for each in (r.answers or {}).items()]
    corrected = {id for id, (verdict, args) in answers if verdict == "approve" and args is not None}
    for seq, record in enumerate(trace.records):
        if id(record) in requests:
            latest[frame_of(record.path)] = seq
        elif _objects(record) or (type(record) is Ask and record.id in corrected):
            unsound.add(latest.get(enclosing_frame(record.path)))
        elif type(record) is Begin and record.kind == "tool":
            begun.add((enclosing_frame(record.path), record.detail["id"]))
        elif type(record) is Note and record.type == "tool.start":
            begun.add((enclosing_frame(record.path), record.data["call_id"]))
        elif type(record) is Commit:  # a hook's refusal shows only as the failure of a call that never began
            frame = frame_of(record.path)
            if any((frame, id) not in begun for id in _failed_calls(record)):
                unsound.add(latest.get(frame))
    for sent in _requests(trace):
        if sent.reply and sent.seq >= trace.journal.copied:
            yield sent, sent.reply, sent.seq not in unsound


def _requests(trace: Trace) -> Iterator[SentRequest]:
    """A reply that a hook set aside had no part in the run, so the run's score says nothing of it."""
    return (replace(sent, reply=None) if other else sent for sent, other in exchanges(trace))


def _failed_calls(record: Commit) -> Iterator[str]:
    entries = (write[2] for write in record.writes if write[0] == keys.TRANSCRIPT and write[1] == "append")
    return (entry["id"] for entry in entries if entry.get("error"))


def _objects(record: Record) -> bool:
    """Whether it sends a reply back, or tells that one was cut off."""
    if type(record) is Finish:
        return bool(record.usage) and isinstance(record.value, dict) and "stop" in record.value
    if type(record) is Note and record.type == "guard.block":
        return bool(record.data["side"] == "output")
    if type(record) is Note and record.type == "permission.grant":
        return bool(record.data["edited"])
    return type(record) is Note and record.type in _SENT_BACK


def _reward(rating: Rating, sent: SentRequest) -> float | None:
    return rating.score if sent.path else rating.steps.get(sent.iteration, rating.score)


def _from(trace: Trace, at: int) -> Iterator[SentRequest]:
    """The requests from a fork's point on."""
    if not at or trace.journal.opening.info["kind"] != "agent":
        return _requests(trace)
    return (sent for sent in _requests(trace) if not sent.path and sent.iteration >= at)


def _said(message: Message) -> Any:
    """A message, less what differs between two runs that say the same: ids and signatures."""
    calls = [[call.name, call.args] for call in message.calls]
    return [message.role, entry_of(message)["content"], calls]


def _fingerprint(sent: SentRequest) -> str:
    tools = [[spec.name, spec.description, spec.parameters] for spec in sent.tools]
    return digest([sent.system, [_said(message) for message in sent.messages], tools], 16)
