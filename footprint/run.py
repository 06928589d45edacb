"""One walk of a journal: what its stages share, and how it comes to rest.

Nothing is thrown to pause or stop. A stage parks, and once no strand can go on, the walk is cancelled.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from time import time
from typing import TYPE_CHECKING, Any, NoReturn

from .errors import Conflict, Diverged, FootprintError, StoreError
from .journal import Journal, Saver
from .listeners import Audience
from .past import Past
from .records import Ask, Record

if TYPE_CHECKING:
    from .fork import Inheritance
    from .inbox import Inbox
    from .store import Store

GRACE_SECONDS = 1.0
"""How long an effect that acts may go on after its run or its branch is told to stop."""
TIME_SLICE = 0.005
_HELD_UP_SECONDS = 0.5  # after a longer wait for the store, the run may have passed to someone else
_IDLE_TICKS = 8  # enough for a finished task to wake whoever awaits it


class Strand:
    """One line of work. It is busy unless it is parked or waits for strands that it started."""

    __slots__ = ("parent", "run", "task", "timeout", "waiting")

    def __init__(self, run: Run, parent: Strand | None) -> None:
        self.run, self.parent, self.waiting = run, parent, 0
        self.task = asyncio.current_task(run.loop)
        self.timeout: asyncio.Timeout | None = None
        run.busy += 1
        if parent:
            parent.wait()

    def wait(self) -> None:
        if not self.waiting:
            self.run.busy -= 1
        self.waiting += 1

    def wake(self) -> None:
        self.waiting -= 1
        if not self.waiting:
            self.run.busy += 1

    def close(self) -> None:
        self.wait()
        if self.parent:
            self.parent.wake()
        if not self.run.busy:
            self.run.watch_for_idle()

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """A wait that doesn't count against the timeouts of the effects around it."""
        limit, loop = self.timeout, self.run.loop
        left = (
            None if limit is None or limit.expired() or (due := limit.when()) is None else due - loop.time()
        )
        if limit and left is not None:
            limit.reschedule(None)
        try:
            with self.parent.untimed() if self.parent else nullcontext():
                yield
        finally:
            if limit and left is not None:
                with suppress(RuntimeError):  # its effect has ended meanwhile
                    limit.reschedule(loop.time() + left)

    async def park(self) -> NoReturn:
        if not self.run.closing:
            self.wait()
            self.run.watch_for_idle()
            self.run.parked[forever := self.run.loop.create_future()] = None
            try:
                await forever
            finally:
                del self.run.parked[forever]
                self.wake()
        raise asyncio.CancelledError


class Run:
    unless_cut_short: Diverged | None = None
    """What a replay raises if it waits in unfinished work, and nothing comes to cancel that again."""
    answers_due = 0.0
    """Until then, an answer waits for the others of its claim to be validated."""
    awaiting_answers = 0

    def __init__(self, journal: Journal, past: Past, *, deps: Any, model: Any, replay: bool = False) -> None:
        self.journal, self.past, self.replay = journal, past, replay
        self.deps, self.model = deps, model
        self.loop, self.thread = asyncio.get_running_loop(), threading.get_ident()
        self.audience = Audience(journal)
        self.store: Store | None = None
        """Where the run belongs, even if it has no `saver` to write there as it goes."""
        self.saver: Saver | None = None
        self.inbox: Inbox | None = None
        self.inheritance: Inheritance | None = None
        self.task: asyncio.Task[Any] | None = None

        self.open: dict[str, Ask] = {}
        """The pauses that this walk has reached."""
        self.abandoned: set[str] = set()
        """The pauses over effects that were cancelled while the run went on."""
        self.unchecked: set[str] = set()
        self.unused: set[str] = set()
        """Answers that came with this claim, until they are validated and until they take effect."""
        self.stopped: str | None = None
        self.halted = False
        """No new stage or effect may start."""
        self.closing = self.reached_end = False
        self.mute = replay
        """Nothing more is recorded: a task that a stage left behind can't write past the run's end."""
        self.aborted: FootprintError | None = None
        self.acting: set[str] = set()
        self.busy = 0
        self.parked: dict[asyncio.Future[None], None] = {}
        self.when_idle: list[asyncio.Future[None]] = []
        self.breathe_at = time() + TIME_SLICE
        self._watching = False

    def record(self, record: Record) -> None:
        if self.mute:
            return
        if threading.get_ident() == self.thread:
            self.journal.add(record)
        else:
            self.loop.call_soon_threadsafe(lambda: None if self.closing else self.journal.add(record))

    async def sync(self, *, before_acting: bool = False) -> None:
        """Make the records so far durable, or end the walk."""
        if self.saver:
            try:
                began = time()
                await self.saver.save()
                if before_acting and time() - began > _HELD_UP_SECONDS:
                    await self.saver.confirm()
            except (Conflict, StoreError) as error:
                self.abort(error)

    async def breathe(self) -> None:
        """Let other tasks run, as stages that never wait would starve them."""
        if not self.replay:
            await asyncio.sleep(0)
        self.breathe_at = time() + TIME_SLICE

    def paused_inside(self, path: str) -> list[str]:
        return [id for id in self.past.asked_inside.get(path, ()) if id in self.open]

    def reopen_inside(self, path: str, asks: Mapping[str, Ask]) -> bool:
        found = {id: asks[id] for id in self.past.asked_inside.get(path, ()) if id in asks}
        self.open.update(found)
        return bool(found)

    def abort(self, error: FootprintError) -> NoReturn:
        """End the walk with an error that no `except Exception` on the way can swallow."""
        self.fail(error)
        raise asyncio.CancelledError

    def fail(self, error: FootprintError) -> None:
        self.aborted = self.aborted or error
        self.halt(None)

    async def past_the_end(self, strand: Strand, path: str, what: str) -> NoReturn:
        """A replay has come to something that was never recorded."""
        if self.journal.status == "done":
            error = Diverged(
                f"Today's code reaches {what} at {path}, which the recording doesn't have.", path
            )
            if not self.past.is_cut_short(path):
                self.abort(error)
            self.unless_cut_short = self.unless_cut_short or error
        await strand.park()

    def halt(self, reason: str | None) -> None:
        """Stop soon: at once, unless effects that act need a moment to finish."""
        if not self.halted:
            self.halted, self.stopped = True, reason
            self.loop.call_soon(self._close_after_grace, self.loop.time() + GRACE_SECONDS)

    def _close_after_grace(self, deadline: float) -> None:
        if self.acting and self.loop.time() < deadline:
            self.loop.call_later(0.005, self._close_after_grace, deadline)
        else:
            self._close()

    def _close(self) -> None:
        self.halted = self.closing = True
        if self.task and self.task.cancel():
            self.loop.call_later(GRACE_SECONDS, self._close)  # in case a stage swallows it

    def watch_for_idle(self) -> None:
        if not self._watching and not self.busy and not self.closing:
            self._watching = True
            self.loop.call_soon(self._check_idle, _IDLE_TICKS)

    def _check_idle(self, ticks: int) -> None:
        if ticks and not self.busy:
            self.loop.call_soon(self._check_idle, ticks - 1)
            return
        self._watching = False
        if self.busy or self.closing:
            return
        if self.when_idle:
            self.when_idle.pop().set_result(None)
        else:
            self._close()
