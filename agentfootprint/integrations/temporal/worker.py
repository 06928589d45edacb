"""The activity that walks a run. Whatever attempt this is, the journal says what is left to do."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from footprint import (
    Conflict,
    FootprintError,
    Identity,
    InvalidUsage,
    NotFound,
    Result,
    RunFailed,
    Runnable,
    StoreError,
)
from footprint.codec import decode
from footprint.frozen import same
from footprint.in_memory import DefaultStore
from footprint.past import Past
from footprint.pauses import answer_of
from footprint.records import End
from footprint.store import Log

from .workflow import ACTIVITY, TASK_QUEUE, Job, RunWorkflow, Standing

INTERRUPTED = "interrupted"
"""Why a run stopped when its worker shut down or timed out. Unlike "cancelled", the next attempt goes on."""


def require_store(runnable: Runnable[Any]) -> None:
    if isinstance(runnable.store, DefaultStore):
        raise InvalidUsage(f"{runnable.name!r} needs a .store() that its workers and callers share.")


async def connect(target: Client | str | None) -> Client:
    """A client for host:port, or by Temporal's own environment variables and configuration file."""
    if isinstance(target, Client):
        return target
    settings = ClientConfig.load_client_connect_config()
    settings["target_host"] = address = target or settings.get("target_host") or "localhost:7233"
    try:
        return await Client.connect(**settings)
    except RuntimeError as error:
        raise FootprintError(f"Can't reach Temporal at {address}. Is its server running? {error}") from None


def worker(
    client: Client, *runnables: Runnable[Any], task_queue: str = TASK_QUEUE, deps: Any = None, **options: Any
) -> Worker:
    """A Temporal worker for these runnables, which are known by name. `options` go to its constructor."""
    if not runnables or len({each.name for each in runnables}) < len(runnables):
        raise InvalidUsage("A worker needs one or more runnables, each with its own name=.")
    for runnable in runnables:
        require_store(runnable)
        runnable.check_deps(deps)
    activities = [_activity(runnables, deps)]
    return Worker(client, task_queue=task_queue, workflows=[RunWorkflow], activities=activities, **options)


async def serve(*runnables: Runnable[Any], temporal: Client | str | None = None, **options: Any) -> None:
    """Connect and work until cancelled. `options` are those of `worker`."""
    async with contextlib.AsyncExitStack() as stack:
        fleet_worker = worker(await connect(temporal), *runnables, **options)
        for runnable in runnables:
            if isinstance(runnable, contextlib.AbstractAsyncContextManager):
                await stack.enter_async_context(runnable)
        await stack.enter_async_context(fleet_worker)
        await asyncio.Future()


def _activity(
    runnables: Sequence[Runnable[Any]], deps: Any
) -> Callable[[Job], Coroutine[Any, Any, Standing]]:
    by_name = {runnable.name: runnable for runnable in runnables}

    @activity.defn(name=ACTIVITY)
    async def advance(job: Job) -> Standing:
        if (runnable := by_name.get(job.runnable)) is None:
            message = f"No runnable {job.runnable!r} on this task queue, whose worker has {list(by_name)}."
            raise ApplicationError(message, type="NotFound", non_retryable=True)
        key = Log("run", job.run_id, Identity(*job.owner)).key
        begun = any(activity.info().heartbeat_details)  # if so and the run is missing, it was deleted
        work = asyncio.create_task(_advance(runnable, job, deps, begun))
        try:
            while (await asyncio.wait([work], timeout=job.heartbeat_seconds / 4))[1]:
                activity.heartbeat(begun := begun or key in runnable.live)
            result = work.result()
        except (StoreError, RunFailed) as error:
            activity.heartbeat(begun or isinstance(error, RunFailed))
            raise
        except FootprintError as error:
            raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from None
        finally:
            if not work.done():
                if live := runnable.live.get(key):
                    activity.heartbeat(True)
                    live.halt(INTERRUPTED)
                work.cancel()
                await asyncio.wait([work])
        return Standing(len(result.journal.records), result.status)

    return advance


async def _advance(runnable: Runnable[Any], job: Job, deps: Any, begun: bool) -> Result[Any]:
    who, given = Identity(*job.owner), decode(json.loads(job.payload))
    common: dict[str, Any] = {"identity": who, "deps": deps, "limits": given.get("limits")}
    again = job.verb == "look" or activity.info().attempt > 1
    known: Result[Any] | None = None
    with contextlib.suppress(NotFound):
        known = await runnable.get(job.run_id, identity=who)
    if job.verb == "run" and not (begun or (known and again)):
        handle = runnable.run(given["input"], state=given["state"], run_id=job.run_id, **common)
    elif job.verb == "resume" and not (known and again and _has_answers(known, given["answers"])):
        answers = {pause_id: answer_of(*recorded) for pause_id, recorded in given["answers"].items()}
        handle = runnable.resume(job.run_id, answers, **common)
    elif known and again and len(known.journal.records) > given.get("length", 0) and _is_at_rest(known, job):
        return known
    else:
        handle = runnable.recover(job.run_id, **common)
    try:
        result: Result[Any] = await handle
    except RunFailed as failure:
        if _failures(failure.result, given.get("length", 0)) < job.attempts:
            raise
        return failure.result
    except Conflict as conflict:
        if again and job.verb == "run" and not known:  # an earlier attempt created it just now
            with contextlib.suppress(NotFound):
                await runnable.locate(job.run_id, who)
                raise StoreError(str(conflict)) from None
        raise
    return result


def _has_answers(run: Result[Any], answers: Any) -> bool:
    recorded = Past.of(run.journal.records).answers
    return all(same(recorded.get(pause_id), answer) for pause_id, answer in answers.items())


def _is_at_rest(run: Result[Any], job: Job) -> bool:
    if run.status == "failed":
        return job.verb == "look"
    return run.status != "running" and run.reason != INTERRUPTED


def _failures(run: Result[Any], since: int) -> int:
    return sum(type(record) is End and record.status == "failed" for record in run.journal.records[since:])
