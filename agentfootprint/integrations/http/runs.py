"""The runs that an app serves. Each goes on in a task of its own, whatever becomes of the client."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from time import monotonic
from typing import Any

from footprint import (
    Conflict,
    Event,
    Handle,
    Identity,
    InvalidAnswer,
    InvalidUsage,
    NotFound,
    Result,
    RunFailed,
    Runnable,
)
from footprint.errors import StoreError
from footprint.leases import Leases
from footprint.past import Past
from footprint.pauses import Pause, pause_of
from footprint.records import Status
from footprint.store import LEASE_SECONDS, Log

from ...agent import Agent
from ...middleware.rate import RateLimit
from .buffer import Buffer
from .feed import PAST_ALL_TOKENS, Cursor, Entry, Feed, Position
from .public import Json, summary
from .sse import HEARTBEAT

logger = logging.getLogger("agentfootprint")

HEARTBEAT_SECONDS = 15.0
POLL_SECONDS = 0.25
"""How often a client's stream looks in the store for news of a run that another process holds."""
PROBE_SECONDS = 1.0
"""How often it asks whether that process is alive, which costs the store a write."""
_CRASH: Json = {"type": "run.end", "path": "", "agent": "", "status": "crashed", "reason": None, "pauses": []}


class Runs:
    def __init__(self, runnable: Runnable[Any], expose: Sequence[str], buffer: Buffer) -> None:
        self._runnable, self._expose, self._buffer = runnable, expose, buffer
        self._tasks: set[asyncio.Task[None]] = set()
        self._limits_runs = _limits_runs(runnable)

    async def start(self, input: Any, identity: Identity, deps: Any) -> Feed:
        handle = self._runnable.run(input, identity=identity, deps=deps)
        feed = Feed(self._runnable, handle.run_id, identity, self._expose)
        try:
            await self._launch(handle, feed)
        except Conflict:  # its text shows more of a pause than a client may see
            raise Conflict(
                "This conversation waits on another run. Answer its pauses (see /pauses) or cancel it first."
            ) from None
        return feed

    async def resume(self, feed: Feed, answers: Mapping[str, Any], deps: Any) -> Position:
        """Returns once the answers are accepted, with the position that the new events follow."""
        handle = self._runnable.resume(feed.run_id, answers, identity=feed.owner, deps=deps)
        task, position = await self._launch(handle, feed)
        # An answer's type is checked only where its question was asked.
        while not task.done() and ((run := self._runnable.live.get(feed.key)) is None or run.unchecked):
            await asyncio.wait([task], timeout=0.01)
        if task.done():
            task.result()
        return position

    async def recover(self, feed: Feed, deps: Any) -> tuple[Feed, Position]:
        """Go on after a crash, a failure or a stop. A process looks alive until its lease has lapsed."""
        lease = getattr(self._runnable.store, "lease_seconds", LEASE_SECONDS)
        deadline = monotonic() + lease + PROBE_SECONDS
        while feed.summary["status"] == "running" and not await self.has_crashed(feed.run_id, feed.owner):
            if feed.writers or monotonic() > deadline:
                raise Conflict("This run is still going.")
            await asyncio.sleep(POLL_SECONDS)
            feed = await self.find(feed.run_id, feed.owner)
        status, reason = feed.summary["status"], feed.summary.get("reason")
        if feed.writers or status in ("done", "paused") or reason in ("cancelled", "superseded"):
            raise Conflict(f"This run is {reason or status}, so there is nothing to recover.")
        handle = self._runnable.recover(feed.run_id, identity=feed.owner, deps=deps)
        return feed, (await self._launch(handle, feed))[1]

    async def has_crashed(self, run_id: str, owner: Identity) -> bool:
        """Whether the store has it as running, and nobody holds it."""
        store, log = self._runnable.store, Log("run", run_id, owner)
        async with Leases(store) as leases:
            if log.key in self._runnable.live or not await leases.take(log):
                return False
            return any(info.status == "running" for info in await store.find("run", within=owner, id=run_id))

    async def describe(self, result: Result[Any]) -> Json:
        crashed = result.status == "running" and await self.has_crashed(result.run_id, result.identity)
        return summary(result, self._runnable) | ({"status": "crashed"} if crashed else {})

    async def find(self, run_id: str, identity: Identity) -> Feed:
        """The run's feed, up to date, if this identity reaches it."""
        feed = self._buffer.get(Log("run", run_id, identity).key)
        if feed and (feed.writers or feed.summary["status"] == "done") and identity.reaches(feed.owner):
            return feed
        result = await self._get(run_id, identity)
        feed = self._buffer.get(result.journal.log.key)
        feed = feed or Feed(self._runnable, run_id, result.identity, self._expose)
        if not feed.writers:
            feed.settle(result)
            self._buffer.rest(feed)
        return feed

    async def page(self, identity: Identity, status: Status | None, after: str | None, limit: int) -> Json:
        """Summaries of runs, oldest first, and `next` if there are more."""
        try:
            found = await self._runnable.runs(status=status, identity=identity, after=after, limit=limit + 1)
        except (NotFound, InvalidUsage):
            raise NotFound("There is no such run as `after` names. List them from the start.") from None
        runs = [await self.describe(result) for result in found[:limit]]
        return {"runs": runs} | ({"next": runs[-1]["run_id"]} if len(found) > limit else {})

    async def summary(self, feed: Feed) -> Json:
        if feed.writers or feed.summary["status"] == "running":
            with contextlib.suppress(NotFound):
                return await self.describe(await self._get(feed.run_id, feed.owner))
        return {"run_id": feed.run_id, "pauses": []} | feed.summary

    async def open_pauses(self, feed: Feed) -> list[Pause]:
        """Those of a live run too: an answer to one waits for the run to come to rest."""
        if feed.summary["status"] == "done":
            return []
        result = await self._get(feed.run_id, feed.owner)
        if result.status != "running":
            return result.pauses
        return [pause_of(ask) for ask in Past.of(result.journal.records).open.values()]

    async def cancel(self, feed: Feed) -> None:
        if feed.summary["status"] != "done":
            with contextlib.suppress(NotFound, Conflict):  # it finished meanwhile
                result = await self._runnable.cancel(feed.run_id, identity=feed.owner)
                if not feed.writers:
                    feed.settle(result)

    async def follow(
        self, feed: Feed, after: Position, spell: Callable[[Sequence[Entry]], str]
    ) -> AsyncIterator[str]:
        """The run's events, until it is at rest and the client has them all."""
        cursor, loop = Cursor(feed, after), asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def tick() -> None:
            nonlocal timer
            feed.wake()
            timer = loop.call_later(HEARTBEAT_SECONDS, tick)

        timer, spoke = loop.call_later(HEARTBEAT_SECONDS, tick), monotonic()
        try:
            while True:
                if cursor.is_behind:
                    if text := spell(cursor.take()):
                        spoke = monotonic()
                        yield text
                elif monotonic() - spoke >= HEARTBEAT_SECONDS:
                    spoke = monotonic()
                    yield HEARTBEAT
                elif feed.writers:
                    feed.waiters.append(news := loop.create_future())
                    await news
                elif feed.summary["status"] == "running":
                    await asyncio.sleep(POLL_SECONDS)
                    try:
                        if await self._may_have_news(feed):
                            cursor.feed = feed = await self.find(feed.run_id, feed.owner)
                        elif await self._is_found_dead(feed) and not await self._may_have_news(feed):
                            yield spell([(*feed.last[:2], PAST_ALL_TOKENS, "", _CRASH)])
                            return
                    except NotFound:
                        return
                    except StoreError:  # it may be back by the next look
                        continue
                else:
                    return
        finally:
            timer.cancel()

    async def close(self, grace: float) -> None:
        """Let live runs finish for a while, then stop them, so that each has a recorded end."""
        if self._tasks and (late := (await asyncio.wait(self._tasks, timeout=grace))[1]):
            for feed in self._buffer:
                if feed.writers and (run := self._runnable.live.get(feed.key)):
                    run.halt("interrupted")  # not "cancelled", so that a client may recover it
            for task in late:
                task.cancel()
            await asyncio.wait(late)

    async def _is_found_dead(self, feed: Feed) -> bool:
        if monotonic() < feed.next_probe:
            return False
        feed.next_probe = monotonic() + PROBE_SECONDS
        if crashed := await self.has_crashed(feed.run_id, feed.owner):
            feed.next_probe = 0  # so that its other clients learn of it at once
        return crashed

    async def _may_have_news(self, feed: Feed) -> bool:
        """Cheaper than reading the run, which a waiting client would otherwise do several times a second."""
        found = await self._runnable.store.find("run", within=feed.owner, id=feed.run_id)
        return feed.key in self._runnable.live or [info.length for info in found] != [feed.records]

    async def _get(self, run_id: str, identity: Identity) -> Result[Any]:
        with contextlib.suppress(NotFound, Conflict, InvalidUsage):  # finished and dropped, or no legal id
            result: Result[Any] = await self._runnable.get(run_id, identity=identity)
            if result.journal.opening.name == self._runnable.name:  # other runnables may share the store
                return result
        raise NotFound("There is no such run.")

    async def _launch(self, handle: Handle[Any], feed: Feed) -> tuple[asyncio.Task[None], Position]:
        """Returns once the run is claimed, and raises whatever prevented that.

        Under a rate limit on runs, it also waits for the limit's verdict.
        """
        claimed: asyncio.Future[Position] = asyncio.get_running_loop().create_future()
        admitted = asyncio.get_running_loop().create_future() if self._limits_runs else claimed
        feed.writers += 1
        self._buffer.hold(feed)
        task = asyncio.create_task(self._pump(handle, feed, claimed, admitted))
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        either: list[asyncio.Future[Any]] = [task, admitted]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not claimed.done():
            task.result()
            raise Conflict("This run has already finished.")
        return task, claimed.result()

    async def _pump(
        self,
        handle: Handle[Any],
        feed: Feed,
        claimed: asyncio.Future[Position],
        admitted: asyncio.Future[Any],
    ) -> None:
        ended = False
        try:
            async with handle:
                async for event in handle:
                    if not claimed.done():
                        if event.seq and (run := self._runnable.live.get(feed.key)):
                            feed.catch_up(run.journal.records, event.seq)
                        feed.summary = {"status": "running"}
                        claimed.set_result(feed.last)
                    if not admitted.done() and _is_admitted(event):
                        admitted.set_result(None)
                    ended = ended or event.type == "run.end"
                    if not ended:  # `settle` adds the end, with the output
                        feed.add(event)
        except RunFailed as failure:
            logger.error("%s", failure, exc_info=failure)
        finally:
            try:
                with contextlib.suppress(InvalidUsage):  # it has no result
                    feed.settle(handle.result)
            finally:
                feed.writers -= 1
                feed.wake()
                self._buffer.rest(feed)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Conflict | InvalidAnswer):  # those are the client's to hear of
            logger.error("A run couldn't go on: %s", error)


def _limits_runs(runnable: Runnable[Any]) -> bool:
    hooks = runnable.spec.hooks["turn"] if isinstance(runnable, Agent) else ()
    return any(isinstance(getattr(hook, "__self__", None), RateLimit) for hook in hooks)


def _is_admitted(event: Event) -> bool:
    """Whether the run has got past its turn hooks, or waits for a place."""
    if event.type == "guard.throttle":
        return bool(event.waits)
    return bool(event.path) and not event.path.startswith("@")
