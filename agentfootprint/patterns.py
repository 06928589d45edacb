"""Well-known ways to combine agents. Each is short: copy one to change it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from collections.abc import Sequence as Many
from contextlib import suppress
from typing import Any

import footprint
from footprint import InvalidUsage
from footprint.compiler import unique

from .builder import AgentBuilder
from .compositions import Loop, Parallel, Sequence
from .context.context import Context
from .messages import message_of
from .middleware.hooks import ModelContext, Next, TurnContext
from .runnable import Runnable
from .tools import Tool
from .transcript import input_entries, is_messages, portable, text_of

_CRITIQUE = "If the draft needs no change, reply only APPROVED. Otherwise say what to change."


def reflection(writer: Runnable[Any], critic: Runnable[Any], *, rounds: int = 3) -> Runnable[Any]:
    """Draft, criticise and revise, until the critic approves or `rounds` revisions are made."""
    _require_built(writer, critic)

    async def reflect(ctx: Context[Any], task: Any) -> Any:
        draft = await ctx.call(writer, task)
        for _ in range(rounds):
            critique = await ctx.call(critic, _prompt(_CRITIQUE, task, Draft=draft))
            if _approves(critique):
                break
            draft = await ctx.call(writer, _prompt("Revise the draft.", task, Draft=draft, Critique=critique))
        return draft

    return (
        Sequence.create("reflection")
        .step(reflect, output_type=writer.plan.output_type, calls=[writer, critic])
        .build()
    )


def self_consistency(
    solver: Runnable[Any],
    *,
    samples: int = 5,
    key: Callable[[Any], Hashable] | None = None,
    limit: int | None = None,
) -> Runnable[Any]:
    """Solve several times and take the commonest answer, earliest first. `key` says which are alike."""
    _require_positive(samples=samples)
    _require_built(solver)

    async def vote(ctx: Context[Any], task: Any) -> Any:
        answers = await ctx.map(solver, [task] * samples, limit=limit)
        ballots = [key(answer) if key else text_of(answer).strip().casefold() for answer in answers]
        ((winner, votes),) = Counter(ballots).most_common(1)
        ctx.state["agreement"] = votes / samples
        return answers[ballots.index(winner)]

    return (
        Sequence.create("self_consistency")
        .step(vote, output_type=solver.plan.output_type, calls=[solver])
        .build()
    )


def debate(debaters: Many[Runnable[Any]], judge: Runnable[Any], *, rounds: int = 2) -> Runnable[Any]:
    """All argue at once, each round seeing the rounds before. Then the judge decides."""
    _require_positive(debaters=len(debaters), rounds=rounds)
    floor = Parallel.create("round")
    for debater in debaters:
        floor.branch(debater)
    one_round = floor.build()

    async def argue(ctx: Context[Any], task: Any) -> Any:
        said: list[str] = []
        for _ in range(rounds):
            ask = _prompt("Make your case, and answer the others' so far.", task, Debate="\n\n".join(said))
            said += _sections(await ctx.call(one_round, ask))
        return _prompt("Weigh these arguments, and answer the question.", task, Debate="\n\n".join(said))

    return Sequence.create("debate").step(argue, calls=[one_round]).step(judge).build()


def tree_of_thoughts(
    thinker: Runnable[Any],
    scorer: Runnable[Any],
    *,
    depth: int = 3,
    breadth: int = 3,
    beam: int = 2,
    limit: int | None = 8,
) -> Runnable[Any]:
    """A beam search over chains of thought, to the best one's end. `scorer` has output_type=float."""
    _require_positive(depth=depth, breadth=breadth, beam=beam)
    _require_built(thinker, scorer)
    if scorer.plan.kind == "agent" and scorer.plan.spec.output.schema is None:
        raise InvalidUsage(f"The scorer {scorer.name!r} needs output_type=float.")

    async def search(ctx: Context[Any], task: Any) -> str:
        chains: list[list[str]] = [[]]
        for level in range(1, depth + 1):
            order = "Give the final answer." if level == depth else "Give one next step."
            stems = [chain for chain in chains for _ in range(breadth)]
            asks = [_prompt(order, task, Steps="\n".join(stem)) for stem in stems]
            thoughts = await ctx.map(thinker, asks, limit=limit)
            grown = [[*stem, text_of(thought)] for stem, thought in zip(stems, thoughts, strict=True)]
            asks = [_prompt("Rate these steps from 0 to 1.", task, Steps="\n".join(c)) for c in grown]
            scores = await ctx.map(scorer, asks, limit=limit)
            chains = [
                chain for _, chain in sorted(zip(scores, grown, strict=True), key=lambda p: -p[0])[:beam]
            ]
        ctx.state["thoughts"] = chains[0]
        return chains[0][-1]

    return Sequence.create("tree_of_thoughts").step(search, calls=[thinker, scorer]).build()


def map_reduce(
    mapper: Runnable[Any],
    reducer: Runnable[Any] | Callable[..., Any],
    *,
    split: Callable[[Any], Iterable[Any]] | None = None,
    limit: int = 8,
) -> Runnable[Any]:
    """Map each item of a list (or of `split(input)`), `limit` at once. The reducer gets the outputs."""
    _require_positive(limit=limit)
    _require_built(mapper)

    async def map_items(ctx: Context[Any], items: Any) -> Any:
        if split is None and not isinstance(items, list | tuple):
            raise InvalidUsage("map_reduce takes a list. For any other input, give it split=.")
        if split is None and len(items) == 1 and is_messages(items):  # how a list with images is recorded
            items = message_of(items[0]).parts
        return await ctx.map(mapper, split(items) if split else items, limit=limit)

    outputs = list[mapper.plan.output_type]  # type: ignore[name-defined]
    return (
        Sequence.create("map_reduce")
        .step(map_items, output_type=outputs, calls=[mapper])
        .step(reducer)
        .build()
    )


def swarm(members: Mapping[AgentBuilder[Any, str], str], *, handoffs: int = 10) -> Runnable[Any]:
    """Unbuilt agents, each with what it is for, that hand the task to one another. The first one starts."""
    if not all(isinstance(each, AgentBuilder) for each in members):
        raise InvalidUsage("A swarm adds tools to its agents, so give them without .build().")
    roles = {builder.name: role for builder, role in members.items()}
    if not members or len(roles) < len(members):
        raise InvalidUsage("A swarm needs agents that each have their own name=.")
    transfers: dict[str, Tool] = {}
    for name, role in roles.items():
        transfers[name] = _transfer(name, role, taken={tool.name for tool in transfers.values()})
    agents = {
        builder.name: builder.copy()
        .tool(*(tool for name, tool in transfers.items() if name != builder.name))
        .use(_EndsAtHandoff())
        .build()
        for builder in members
    }
    if typed := [name for name, agent in agents.items() if agent.spec.output.schema is not None]:
        raise InvalidUsage(f"A swarm's agents answer in text. Take the output_type= off {typed[0]!r}.")

    async def take_turn(ctx: Context[Any], baton: dict[str, Any]) -> dict[str, Any]:
        notes = "\n".join(baton["notes"])
        given = _prompt("", baton["task"], Handed_over=notes) if notes else baton["task"]
        outcome: Any = await ctx.call(agents[baton["to"]], given)
        if isinstance(outcome, str):
            return {"answer": outcome}
        return {**baton, "to": outcome["to"], "notes": [*baton["notes"], f"{baton['to']}: {outcome['note']}"]}

    turns = Loop.create("turns").repeat(take_turn).until(lambda baton: "answer" in baton)
    return (
        Sequence.create("swarm")
        .step(lambda task: {"task": task, "to": next(iter(agents)), "notes": []}, name="start")
        .step(turns.limits(steps=handoffs + 1).build(), calls=agents.values())
        .step(lambda baton: baton["answer"], name="answer")
        .build()
    )


def constitutional(
    writer: Runnable[Any], critic: Runnable[Any], principles: Many[str], *, rounds: int = 3
) -> Runnable[Any]:
    """Revise a draft until it meets every principle. If it still doesn't after `rounds`, the run stops."""
    _require_positive(rounds=rounds, principles=0 if isinstance(principles, str) else len(principles))
    _require_built(writer, critic)

    async def uphold(ctx: Context[Any], task: Any) -> Any:
        draft, revisions = await ctx.call(writer, task), 0
        while True:
            asks = [_prompt(_CRITIQUE, task, Principle=principle, Draft=draft) for principle in principles]
            verdicts = zip(principles, await ctx.map(critic, asks), strict=True)
            if not (faults := "\n".join(f"- {p}: {text_of(v)}" for p, v in verdicts if not _approves(v))):
                return draft
            if revisions and revisions % rounds == 0:
                await ctx.state.stop("principles")
            revisions += 1
            draft = await ctx.call(writer, _prompt("Revise the draft.", task, Draft=draft, Faults=faults))

    return (
        Sequence.create("constitutional")
        .step(uphold, output_type=writer.plan.output_type, calls=[writer, critic])
        .build()
    )


def _transfer(name: str, role: str, taken: set[str]) -> Tool:
    async def transfer(ctx: Context[Any], note: str) -> str:
        ctx.state["handoff"] = {"to": name, "note": note}
        return f"Handed to {name}."

    description = f"Hand the task to {name}, with a note of what you know. {role}"
    return Tool(
        transfer,
        name=unique(f"transfer_to_{re.sub(r'[^A-Za-z0-9_-]', '_', name):.48}", taken),
        description=description,
        read_only=True,
    )


class _HandedOver(Exception):
    """Ends the turn with no answer, so that there is none for a validator to refuse or a client to see."""


class _EndsAtHandoff:
    def attach(self, builder: AgentBuilder[Any, Any]) -> None:
        """Outermost, so that the agent's own hooks never take a hand-off for an answer."""
        builder.outer_hooks += [("turn", self._turn), ("model", self._model)]

    async def _model(self, ctx: ModelContext[Any], next: Next) -> Any:
        if "handoff" in ctx.state:
            raise _HandedOver
        return await next()

    async def _turn(self, ctx: TurnContext[Any], next: Next) -> Any:
        answer = None
        with suppress(_HandedOver):
            answer = await next()
        return ctx.state.get("handoff", answer)


def _prompt(order: str, task: Any, /, **sections: Any) -> Any:
    """The task, the sections and the order as text, followed by the task's images and files."""
    media = []
    if is_messages(task):
        messages = [message_of(entry) for entry in input_entries(task, lambda same: same)]
        media = [part for message in messages for part in message.parts if not isinstance(part, str)]
        task = "\n".join(f"{m.role}: {m.text}" if len(messages) > 1 else m.text for m in messages)
    text = "\n\n".join(filter(None, [*_sections({"Task": task, **sections}), order]))
    return portable([text, *media]) if media else text


def _sections(values: Mapping[str, Any]) -> list[str]:
    return [f"## {title}\n{text}" for title, value in values.items() if (text := text_of(value))]


def _approves(critique: Any) -> bool:
    return critique is True or text_of(critique).strip(" \n.!*\"'").upper() == "APPROVED"


def _require_built(*members: Any) -> None:
    for each in members:
        if not isinstance(each, footprint.Runnable):
            raise InvalidUsage(f"A pattern takes agents, not a {type(each).__name__}. Call .build() first.")


def _require_positive(**counts: int) -> None:
    for name, count in counts.items():
        if count < 1:
            raise InvalidUsage(f"{name} must be at least one.")
