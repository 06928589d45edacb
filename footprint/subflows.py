"""A runnable inside a stage, in the same journal."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from functools import partial
from time import time
from typing import TYPE_CHECKING, Any

from .differences import refuse_difference
from .errors import InvalidUsage
from .frame import Frame
from .frozen import same
from .lanes import gather
from .plan import Plan
from .records import Enter, segment
from .run import Strand
from .scope import Scope

if TYPE_CHECKING:
    from .runnable import Runnable


async def call(scope: Scope, plan: Plan, input: Any) -> Any:
    """Run `plan` on a state of its own, and return its output."""
    run = scope.frame.run
    frame = Frame(run, plan, scope)
    state = plan.initial_state(frame.scrub, input, None, {})
    path = _address(scope, plan.name, state)
    if entered := run.past.entered.get(path):
        if run.replay:
            refuse_difference(run, path, "input", entered.state, state)
        state = dict(entered.state)
    await _enter(scope, frame, path, state, Enter(path, time(), plan.name, dict(state), frame.facts()))
    return frame.output()


async def call_each(scope: Scope, plan: Plan, inputs: Iterable[Any], limit: int | None) -> list[Any]:
    if limit is not None and limit < 1:
        raise InvalidUsage(f"limit={limit} must be 1 or more.")
    jobs = [(str(number), partial(call, plan=plan, input=input)) for number, input in enumerate(inputs)]
    return await gather(scope, jobs, limit=limit)


async def share(scope: Scope, plan: Plan, path: str) -> None:
    """Run a chart on this scope's own state. Its writes become the scope's."""
    frame = Frame(scope.frame.run, plan, scope, shared=True)
    await _enter(scope, frame, path, dict(scope.view()), Enter(path, time(), plan.name, {}, frame.facts()))
    scope.absorb((), frame.written or ())


async def _enter(scope: Scope, frame: Frame, path: str, state: dict[str, Any], opening: Enter) -> None:
    run = frame.run
    if run.halted:
        await scope.strand.park()
    if run.past.inside and path not in run.past.entered and scope.strand.task is asyncio.current_task():
        recorded = [other for other in scope.unreached() if other in run.past.entered]
        scope.refuse_unreached(
            recorded, f" (it calls {frame.plan.name!r} first)"
        )  # renamed, it would act again
    strand = Strand(run, scope.strand)
    try:
        with frame.listening(path):
            if path not in run.past.entered:
                if run.replay:
                    await run.past_the_end(strand, path, f"subflow {frame.plan.name!r}")
                run.record(opening)
            await frame.execute(path, state, strand)
    finally:
        strand.close()


def _address(scope: Scope, name: str, state: dict[str, Any]) -> str:
    """Concurrent calls of one runnable can come in any order, so a recorded one is known by its input."""
    entered = scope.frame.run.past.entered
    first = f"{scope.path}/{segment(name)}"
    if first in entered:
        earliest = None
        for path in scope.each_unreached():
            if path in entered and (path == first or path.startswith(first + "~")):
                if same(entered[path].state, state):
                    return scope.take(path)
                earliest = earliest or path
        if earliest:
            return scope.take(earliest)
    while (fresh := scope.address(segment(name))) in entered:
        pass
    return fresh


def plan_of(runnable: Runnable[Any]) -> Plan:
    if hasattr(runnable, "build") or not hasattr(runnable, "plan"):
        cure = "Call .build() on it." if hasattr(runnable, "build") else "For a function, use once()."
        raise InvalidUsage(f"{runnable!r:.80} is no chart, agent or composition. {cure}")
    return runnable.plan
