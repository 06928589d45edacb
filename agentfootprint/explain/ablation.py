"""Evidence of what swayed a model, from making one decision again without each thing that it saw."""

from __future__ import annotations

import asyncio
import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from footprint import InvalidUsage, Limits, RunFailed, Runnable, Usage
from footprint.narrative import call_text, shown
from footprint.plan import Plan

from ..agent import Agent
from ..bounds import require_price
from ..fork import fork_agent
from ..messages import Message
from ..middleware.hooks import ModelContext, Next
from ..models.protocol import Provider, Reply
from ..models.registry import provider_for
from ..requests import SentRequest
from ..result import Trace
from .influence import Ablation, influence_of
from .members import member_run
from .replies import exchanges
from .sources import Recording, trace_of

WITHHELD = "This result is not available."
"""What the model reads in place of a tool's result, since an API refuses a call that has none."""

_ENTRY_STARTS = re.compile(r"\n(?=\S)")


def decision_of(reply: Message) -> str:
    """The calls with their arguments, in any order; or else the text, whatever its case and spacing."""
    calls = sorted(
        f"{call.name}({json.dumps(call.args, sort_keys=True, default=str)})" for call in reply.calls
    )
    return ", ".join(calls) or " ".join(reply.text.casefold().split())


@dataclass(slots=True)
class _Trial:
    """One way to change the request, and what came of it."""

    id: str
    kind: str = ""
    description: str = ""
    fork: Mapping[str, Any] = field(default_factory=dict)
    passage: tuple[str, str] | None = None
    """An injection's id, and text to take out of its message."""
    outcomes: Counter[Hashable] = field(default_factory=Counter)


async def ablate(
    agent: Runnable[Any],
    trace: Recording,
    *,
    of: str | None = None,
    at: int | None = None,
    samples: int = 5,
    outcome: Callable[[Message], Hashable] = decision_of,
    only: Sequence[str] | None = None,
    cost: float | None = 1.0,
    tokens: int | None = None,
    concurrency: int = 4,
    model: str | Provider | None = None,
    deps: Any = None,
) -> Ablation:
    """Make iteration `at` (the last) again, without each injection, memory and tool result in turn.

    Each sample is a fork that ends with the model's reply, so no tool runs, and the agent's store, listeners
    and recorders never see it. `outcome` reduces a reply to what you care about. `cost` is in US dollars.
    In a composition, `of` is the name or the path of the agent that decided: by default, the last to start.
    """
    for name, count in (("samples", samples), ("concurrency", concurrency)):
        if type(count) is not int or count < 1:
            raise InvalidUsage(f"{name}={count!r} must be a whole number, 1 or more.")
    if not isinstance(agent, Runnable):
        raise InvalidUsage(f"ablate() takes a built agent, composition or chart, not {agent!r:.80}.")
    plan, recording = member_run(
        agent.plan, trace_of(trace), of or (agent.name if isinstance(agent, Agent) else None)
    )
    sent, reply = _decision(recording, at)
    provider = plan.spec.provider if model is None else provider_for(model)
    if cost is not None:
        try:
            require_price(provider)
        except InvalidUsage as error:
            raise InvalidUsage(f"{error} Pass cost=None to go without.") from None
    control, trials = _Trial(""), _chosen(list(_trials(sent)), reply, only)
    purse = _Purse(Limits(cost=cost, tokens=tokens), sent.usage if model is None else None)
    failures: list[str] = []

    async def sample(trial: _Trial) -> None:
        replies: list[Message] = []
        probe = _probe(plan, trial, replies)
        limits = {"iterations": sent.iteration}
        try:
            result = await probe.fork(
                recording, at=sent.iteration, model=provider, deps=deps, limits=limits, **trial.fork
            )
        except RunFailed as error:
            if not control.outcomes:
                raise
            result = error.result
        purse.settle(result.usage)
        if replies:
            trial.outcomes[outcome(replies[0])] += 1
        elif control.outcomes:
            failures.append(result.reason or result.status)
        else:
            raise InvalidUsage(f"The fork was {result.status} before the model replied: {result!r}")

    # Round by round, so that a limit leaves each trial with about as many samples as the others.
    todo = (trial for _ in range(samples) for trial in (control, *trials))

    async def work() -> None:
        while (trial := next(todo, None)) and purse.reserve():
            await sample(trial)

    if purse.reserve():
        await sample(next(todo))  # alone, to learn what a sample costs
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(concurrency):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    recorded = outcome(reply)
    ranking = [
        influence_of(trial.id, trial.kind, trial.description, trial.outcomes, control.outcomes, recorded)
        for trial in trials
    ]
    ranking.sort(key=lambda each: (each.samples > 0, each.effect, each.interval[0]), reverse=True)
    return Ablation(
        sent.iteration, recorded, dict(control.outcomes), ranking, purse.spent, purse.stopped, failures
    )


def _decision(trace: Trace, at: int | None) -> tuple[SentRequest, Message]:
    if at is not None:
        trace.request(at)  # it refuses an iteration that the run lacks
    found = None
    for sent, chosen in exchanges(trace):
        if sent.reply and not sent.path and at in (None, sent.iteration):
            found = sent, chosen or sent.reply
    if found is None:
        raise InvalidUsage("The model made no reply there, so there is no decision to make again.")
    return found


def _trials(sent: SentRequest) -> Iterator[_Trial]:
    latest = {message.injection: message for message in sent.messages if message.injection}
    for each in sent.injections:
        if each.active or each.id in latest:
            yield _Trial(each.id, each.kind, each.why, {"without": [each.id]})
        if each.kind == "memory" and each.id in latest:
            memories = _ENTRY_STARTS.split(latest[each.id].text)[2:-1]  # less the tags and the heading
            for number, text in enumerate(memories if len(memories) > 1 else (), 1):
                yield _Trial(f"{each.id}#{number}", "memory", text, passage=(each.id, text))
    calls = {call.id: call for message in sent.messages for call in message.calls}
    for message in sent.messages:
        if call := calls.get(message.call_id):
            described = f"{call_text(call.name, call.args)} returned {shown(message.text)}"
            yield _Trial(call.id, "result", described, {"results": {call.id: WITHHELD}})


def _chosen(trials: list[_Trial], reply: Message, only: Sequence[str] | None) -> list[_Trial]:
    if only is None:  # that a model can't call a tool which it lacks is no finding
        called = {id for call in reply.calls for id in (f"tool:{call.name}", call.name)}
        return [trial for trial in trials if not (trial.kind == "tool" and trial.id in called)]
    wanted, known = [only] if isinstance(only, str) else only, [trial.id for trial in trials]
    if unknown := [id for id in wanted if id not in known]:
        raise InvalidUsage(f"That request had no {unknown[0]!r}. It had: {', '.join(known)}.")
    return [trial for trial in trials if trial.id in wanted]


def _probe(plan: Plan, trial: _Trial, replies: list[Message]) -> Runnable[Any]:
    """The agent, apart from its store and listeners, and stopping at its first reply."""

    async def stop_at_reply(ctx: ModelContext[Any], next: Next) -> None:
        if (chosen := await next()) is not None and replies:  # a hook may pick one of several, or edit it
            reply = Reply(chosen) if isinstance(chosen, str) else chosen
            replies[:] = [Message("assistant", ctx.state.frame.scrub(reply.text), reply.calls)]
        await ctx.state.stop("ablation")

    async def observe(ctx: ModelContext[Any], next: Next) -> Reply:
        if trial.passage:
            id, text = trial.passage
            request = ctx.request.rewritten(ctx.request.capabilities)
            request.messages = [
                replace(m, content=m.text.replace(f"\n{text}\n", "\n", 1)) if m.injection == id else m
                for m in request.messages
            ]
            ctx.request = request
        reply: Reply = await next()
        replies[:] = [Message("assistant", reply.text, reply.calls)]
        return reply

    hooks = {**plan.spec.hooks, "model": [stop_at_reply, *plan.spec.hooks["model"], observe]}
    fork = partial(fork_agent, anew=True)  # so that the control is laid out as the trials are
    return Runnable(replace(plan, spec=replace(plan.spec, hooks=hooks), listeners=(), watchers=(), fork=fork))


class _Purse:
    """Lets a sample start only if it and those under way should fit, going by the dearest so far."""

    def __init__(self, limits: Limits, expected: Usage | None) -> None:
        self._limits = limits.given()
        self._dearest = _amounts(expected or Usage())
        self._under_way = 0
        self.spent = Usage(cost=0.0)
        self.stopped: str | None = None

    def reserve(self) -> bool:
        spent = _amounts(self.spent)
        for name, limit in self._limits.items():
            if spent[name] + (self._under_way + 1) * self._dearest[name] > limit:
                self.stopped = name
        self._under_way += not self.stopped
        return not self.stopped

    def settle(self, usage: Usage) -> None:
        self._under_way -= 1
        self.spent += usage
        self._dearest = {name: max(amount, self._dearest[name]) for name, amount in _amounts(usage).items()}


def _amounts(usage: Usage) -> dict[str, float]:
    return {"cost": usage.cost or 0, "tokens": usage.total_tokens}
