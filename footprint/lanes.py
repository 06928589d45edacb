"""Work that runs side by side, each piece seeing the state as it was at the split."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from .errors import WriteClash
from .failures import blame, blamed
from .records import name_at
from .run import GRACE_SECONDS, Strand
from .scope import Scope, current_scope
from .state import assigns

Job: TypeAlias = Callable[[Scope], Awaitable[Any]]


async def gather(
    scope: Scope,
    jobs: Sequence[tuple[str, Job]],
    *,
    fail_fast: bool = False,
    keep_failures: bool = False,
    limit: int | None = None,
    gentle: bool = False,
) -> list[Any]:
    """Run each `(label, job)` in a lane of its own, merge their writes in order, and return their values.

    All lanes settle before the first failure, in order, is raised, unless `fail_fast`. With `keep_failures`
    an exception takes its lane's place among the values. `gentle` lets the last assignment to a key win.
    """
    lanes = [scope.child(scope.address(label), scope.strand) for label, _ in jobs]
    run = scope.frame.run
    if scope.path in run.past.inside:
        _refuse_if_renamed(scope, lanes)
    values: list[Any] = [None] * len(jobs)
    errors: dict[int, BaseException] = {}
    todo = iter(range(len(jobs)))
    failed: asyncio.Future[None] | None = None

    async def work(strand: Strand) -> None:
        for index in todo:
            lane = lanes[index]
            lane.strand, strand.task = strand, asyncio.current_task(run.loop)
            token = current_scope.set(lane)
            try:
                values[index] = await jobs[index][1](lane)
                if lane.frame.run.past.inside:
                    lane.refuse_unreached(lane.unreached())
            except asyncio.CancelledError:
                raise
            except BaseException as error:
                values[index] = error
                lane.writes.clear()
                if not (keep_failures and isinstance(error, Exception)):
                    errors[index] = error
                    if failed and not failed.done():
                        failed.set_result(None)
                    if fail_fast or not isinstance(error, Exception):
                        return
            finally:
                lane.sealed = True
                current_scope.reset(token)

    workers = min(limit or len(jobs), len(jobs))
    if workers == 1:
        await work(scope.strand)
    elif workers:
        failed = scope.frame.run.loop.create_future()
        await _side_by_side(scope, work, workers, failed, fail_fast)
    if errors:
        for pause_id in run.paused_inside(scope.path):
            if run.open[pause_id].kind != "in_doubt":  # whoever catches the failure can't settle that
                del run.open[pause_id]
        first = next((e for e in errors.values() if not isinstance(e, Exception)), errors[min(errors)])
        blame(first, *(path for error in errors.values() for path in blamed(error)))
        raise first
    merge(scope, lanes, gentle)
    return values


def _refuse_if_renamed(scope: Scope, lanes: Sequence[Scope]) -> None:
    """A new lane beside a recorded one that is gone may be that one renamed, and would act again."""
    past = scope.frame.run.past
    named = [lane.path for lane in lanes if not name_at(lane.path).isdigit()]
    if scope.strand.task is asyncio.current_task() and any(p not in past.inside[scope.path] for p in named):
        scope.refuse_unreached([p for p in scope.unreached() if p not in past.effects])


async def _side_by_side(
    scope: Scope, work: Callable[[Strand], Any], count: int, failed: asyncio.Future[None], fail_fast: bool
) -> None:
    run = scope.frame.run
    tasks: list[asyncio.Task[None]] = []
    for _ in range(count):
        strand = Strand(run, scope.strand)
        tasks.append(run.loop.create_task(work(strand)))
        tasks[-1].add_done_callback(lambda _, strand=strand: strand.close())  # type: ignore[misc]
    settled: asyncio.Future[Any] = asyncio.gather(*tasks, return_exceptions=True)
    idle: asyncio.Future[None] = run.loop.create_future()
    try:
        await asyncio.wait([settled, failed], return_when=asyncio.FIRST_COMPLETED)
        if not settled.done() and fail_fast:
            deadline = run.loop.time() + GRACE_SECONDS
            while any(p.startswith(scope.path + "/") for p in run.acting) and run.loop.time() < deadline:
                await asyncio.sleep(0.005)
        elif not settled.done():
            run.when_idle.append(idle)  # a failure outranks a sibling that is only parked
            await asyncio.wait([settled, idle], return_when=asyncio.FIRST_COMPLETED)
        elif not failed.done() and any(task.cancelled() for task in tasks):
            raise asyncio.CancelledError
    finally:
        if idle in run.when_idle:
            run.when_idle.remove(idle)
        if not settled.done():
            for task in tasks:
                task.cancel()
            await settled


def merge(scope: Scope, lanes: Sequence[Scope], gentle: bool) -> None:
    writers: dict[str, tuple[str, bool]] = {}
    for lane in lanes:
        if not (lane.writes or lane.reads or lane.checks):
            continue
        label = name_at(lane.path)
        assigned = {write[0] for write in lane.writes if assigns(write)}
        for key in dict.fromkeys(write[0] for write in lane.writes):
            if key in writers:
                other, other_assigned = writers[key]
                if gentle and key in assigned and key in lane.reads:
                    raise WriteClash(
                        f"Two calls in {scope.path} changed {key!r} at once, and one would undo the other. "
                        "Use state.add() or state.append(), which combine."
                    )
                if not gentle and (other_assigned or key in assigned):
                    raise WriteClash(
                        f"Branches {other!r} and {label!r} of {scope.path} both write {key!r}. Give each its "
                        "own key, or use scope.append() or scope.add(), which combine."
                    )
            writers[key] = label, key in assigned
        scope.absorb(lane.reads, lane.writes)
        if lane.checks:
            scope.checks = [*scope.checks, *lane.checks]
