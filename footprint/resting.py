"""Seeing a walk through to rest, and saying how it ended."""

from __future__ import annotations

import asyncio
from time import time
from typing import Any

from .errors import Conflict, StoreError
from .failures import blamed, describe
from .frame import Frame
from .records import End, Status
from .run import Run, Strand

TEND_SECONDS = 0.2


class Tender:
    """While a run is live, saves the records that ride along and looks for a cancellation."""

    def __init__(self, run: Run, claimed: int) -> None:
        self._run, self._claimed = run, claimed
        self._next: asyncio.Task[None] | asyncio.TimerHandle = run.loop.call_later(TEND_SECONDS, self._begin)

    def stop(self) -> None:
        self._next.cancel()

    def _begin(self) -> None:
        self._next = self._run.loop.create_task(self._tend())

    async def _tend(self) -> None:
        run = self._run
        assert run.saver and run.inbox
        while True:
            try:
                await run.saver.save()
                if any(length >= self._claimed for length in await run.inbox.read("cancel")):
                    run.halt("cancelled")
            except Conflict as conflict:
                return run.fail(conflict)
            except StoreError:  # it ends the run only if it lasts until the next effect
                pass
            await asyncio.sleep(TEND_SECONDS)


async def until_rest(run: Run, frame: Frame) -> tuple[BaseException | None, bool]:
    """Walk in a task of its own. Returns what it raised, and whether our own caller cancelled us."""

    async def walk() -> BaseException | None:
        try:
            await frame.execute("", frame.state, Strand(run, None))
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            return None if run.closing and isinstance(error, Exception) else error
        run.reached_end = True
        return None

    frame.state = run.journal.initial_state()
    run.task = task = run.loop.create_task(walk())
    interrupted = False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            interrupted = True
            run.halt("cancelled")
    run.halted = run.closing = run.mute = True
    for waiting in run.parked:  # in tasks that a stage shielded or left behind
        waiting.cancel()
    return None if task.cancelled() else task.result(), interrupted


def ending_of(run: Run, error: Exception | None) -> End:
    def end(status: Status, reason: str | None, pauses: Any = (), reopened: Any = ()) -> End:
        return End("", time(), status, reason, list(pauses), list(reopened))

    if run.aborted:
        unused = sorted(run.unused) if not isinstance(run.aborted, StoreError) else []
        still_open = dict.fromkeys([*run.past.open, *run.open, *unused])
        return end("paused", None, still_open, unused) if still_open else end("failed", describe(run.aborted))
    if error:
        return end("failed", describe(error), reopened=blamed(error))
    if run.reached_end:
        return end("done", None)
    if run.open and run.stopped not in ("cancelled", "interrupted"):
        return end("paused", None, sorted(run.open, key=lambda id: _natural(run.open[id].path)))
    return end("stopped", run.stopped or "cancelled")


def _natural(path: str) -> list[tuple[int, str]]:
    """Orders numbered lanes as they were declared."""
    return [(len(part), part) if part.isdigit() else (0, "") for part in path.split("/")]
