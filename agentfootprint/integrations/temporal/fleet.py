"""The verbs, for a caller whose runs happen on Temporal's workers."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Generic, TypeVar, cast

from temporalio.client import (
    Client,
    WithStartWorkflowOperation,
    WorkflowUpdateFailedError,
    WorkflowUpdateHandle,
    WorkflowUpdateStage,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import ApplicationError

from footprint import (
    Conflict,
    DamagedRecord,
    Diverged,
    FootprintError,
    Identity,
    InvalidAnswer,
    InvalidUsage,
    Limits,
    NotFound,
    Result,
    RunFailed,
    Runnable,
)
from footprint.codec import digest, encode
from footprint.frozen import freeze, plain, scrubber
from footprint.identity import NOBODY, check_id
from footprint.leases import new_id
from footprint.past import Past, accepted_answers

from ...transcript import portable
from .worker import connect, require_store
from .workflow import TASK_QUEUE, Job, RunWorkflow

R = TypeVar("R")
Overrides = Limits | Mapping[str, Any] | None
MAX_PAYLOAD_BYTES = 1_500_000


class Fleet(Generic[R]):
    """Starts and answers runs of one runnable. To read or cancel them, use the runnable itself.

    A worker that is silent for `heartbeat_seconds` is taken for dead. One that holds a run for longer than
    `timeout_seconds` hands it on. A run that fails is recovered until it has failed `attempts` times.
    """

    def __init__(
        self,
        runnable: Runnable[Any, R],
        temporal: Client | str | None = None,
        *,
        task_queue: str = TASK_QUEUE,
        heartbeat_seconds: float = 20,
        timeout_seconds: float = 86_400,
        attempts: int = 3,
    ) -> None:
        require_store(runnable)
        if min(heartbeat_seconds, timeout_seconds, attempts) <= 0:
            raise InvalidUsage("heartbeat_seconds, timeout_seconds and attempts must be above zero.")
        self._runnable, self._temporal, self._queue = runnable, temporal, task_queue
        self._look = Job("look", runnable.name, "", [], heartbeat_seconds, timeout_seconds, attempts)
        self._scrub = scrubber(runnable.plan.redactors)

    async def start(
        self,
        input: Any = None,
        *,
        state: Any = None,
        run_id: str | None = None,
        identity: Identity | None = None,
        limits: Overrides = None,
    ) -> Queued[R]:
        """Queue a run. It goes on whatever becomes of this process."""
        check_id("run_id", run_id := new_id() if run_id is None else run_id)
        with contextlib.suppress(NotFound):
            await self._runnable.locate(run_id, identity)
            raise Conflict(f"Run {run_id!r} already exists. Use another run_id, or recover() it.")
        given = self._runnable.plan.start(input, self._scrub)  # refuses a bad input here, not on a worker
        input = given["@input"] if "@input" in given else self._scrub(portable(input))
        payload = {"input": input, "state": self._scrub(plain(state))}
        return await self._send("run", run_id, identity or NOBODY, limits, payload)

    async def run(self, input: Any = None, **options: Any) -> R:
        """`start`, and wait until the run is done, paused or stopped."""
        return await (await self.start(input, **options)).result()

    async def resume(
        self,
        run_id: str,
        answers: Mapping[str, Any],
        *,
        identity: Identity | None = None,
        limits: Overrides = None,
    ) -> R:
        known = cast(Result[Any], await self._runnable.get(run_id, identity=identity))
        accepted = accepted_answers(Past.of(known.journal.records), answers, self._scrub)
        payload = {"answers": accepted, "length": len(known.journal.records)}
        return await (await self._send("resume", run_id, known.identity, limits, payload)).result()

    async def recover(self, run_id: str, *, identity: Identity | None = None, limits: Overrides = None) -> R:
        """Go on after a limit, or after the last attempt failed. Crashes need no call: Temporal retries."""
        known = cast(Result[Any], await self._runnable.get(run_id, identity=identity))
        payload = {"length": len(known.journal.records)}
        return await (await self._send("recover", run_id, known.identity, limits, payload)).result()

    async def _send(
        self, verb: str, run_id: str, owner: Identity, limits: Overrides, payload: Any
    ) -> Queued[R]:
        payload = encode(freeze({**payload, "limits": Limits().updated(limits).given()}))
        payload = json.dumps(payload, ensure_ascii=False, separators=(",", ":"))
        if len(json.dumps(payload)) > MAX_PAYLOAD_BYTES:
            raise FootprintError(
                f"Temporal takes about {MAX_PAYLOAD_BYTES:,} bytes at once. Pass files by URL."
            )
        look = replace(self._look, run_id=run_id, owner=[owner.tenant, owner.user, owner.conversation])
        self._temporal = client = await connect(self._temporal)
        opening: Any = WithStartWorkflowOperation(
            RunWorkflow.run,
            look,
            id=f"{run_id}-{digest([owner.tenant, self._queue])}",
            task_queue=self._queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        update = await client.start_update_with_start_workflow(
            RunWorkflow.advance,
            replace(look, verb=verb, payload=payload),
            start_workflow_operation=opening,
            wait_for_stage=WorkflowUpdateStage.ACCEPTED,
        )
        return Queued(self._runnable, run_id, owner, update)


class Queued(Generic[R]):
    def __init__(
        self, runnable: Runnable[Any, R], run_id: str, owner: Identity, update: WorkflowUpdateHandle[Any]
    ) -> None:
        self.run_id = run_id
        self._runnable, self._owner, self._update = runnable, owner, update

    async def result(self) -> R:
        """Wait until the run comes to rest. It raises what the runnable's own verb would."""
        try:
            await self._update.result()
        except WorkflowUpdateFailedError as failure:
            raise _ours(failure) from None
        result = await self._runnable.get(self.run_id, identity=self._owner)
        if isinstance(result, Result) and result.status == "failed":
            raise RunFailed(f"Run {self.run_id} failed: {result.reason}", result)
        return result


def _ours(failure: BaseException) -> FootprintError:
    while failure.__cause__ and not isinstance(failure, ApplicationError):
        failure = failure.__cause__
    kinds = {
        kind.__name__: kind
        for kind in (Conflict, Diverged, NotFound, InvalidAnswer, InvalidUsage, DamagedRecord)
    }
    return kinds.get(getattr(failure, "type", ""), FootprintError)(getattr(failure, "message", str(failure)))
