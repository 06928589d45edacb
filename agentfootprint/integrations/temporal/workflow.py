"""The workflow of one run. Each verb is an update that runs one activity, so a pause holds no worker."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "agentfootprint.advance"
TASK_QUEUE = "agentfootprint"
_RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=30))
_FIRST_LOOK, _RAREST_LOOK = timedelta(minutes=10), timedelta(days=1)


@dataclass
class Job:
    verb: str
    """"run", "resume", "recover", or "look", which goes on only with a run that was cut off."""
    runnable: str
    run_id: str
    owner: list[str | None]
    heartbeat_seconds: float
    timeout_seconds: float
    attempts: int
    payload: str = "{}"
    """JSON as text, since Temporal would sort the keys of every dict."""


@dataclass
class Standing:
    length: int
    """Of the journal, so that a late report can't hide a newer one."""
    status: str


@workflow.defn(name="agentfootprint.run", sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._standing: Standing | None = None
        self._updated = False

    @workflow.run
    async def run(self, look: Job) -> str:
        wait = _FIRST_LOOK
        while True:
            try:
                await workflow.wait_condition(self._is_over, timeout=wait)
                return self._standing.status if self._standing else "refused"
            except TimeoutError:  # the pause may have been answered or cancelled through the store
                wait = min(wait * 2, _RAREST_LOOK)
                if workflow.all_handlers_finished():
                    await self._advance(look)

    @workflow.update
    async def advance(self, job: Job) -> None:
        await self._advance(job)

    async def _advance(self, job: Job) -> None:
        self._updated = True
        standing: Standing = await workflow.execute_activity(
            ACTIVITY,
            job,
            result_type=Standing,
            start_to_close_timeout=timedelta(seconds=job.timeout_seconds),
            heartbeat_timeout=timedelta(seconds=job.heartbeat_seconds),
            retry_policy=_RETRIES,
        )
        if self._standing is None or standing.length >= self._standing.length:
            self._standing = standing

    def _is_over(self) -> bool:
        paused = self._standing is not None and self._standing.status == "paused"
        return self._updated and not paused and workflow.all_handlers_finished()
