"""Calling blocking code from the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

_MOMENT = 0.0002


class _Workers:
    """Daemon threads, one more whenever none is idle.

    The standard executor has a few threads that it joins at exit, so hung tools would stall
    every other run and then the shutdown.
    """

    IDLE_SECONDS = 30

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle: list[SimpleQueue[Any]] = []
        self._busy: set[SimpleQueue[Any]] = set()

    def submit(self, work: Callable[[], Callable[[], None]]) -> bool:
        """Says whether it is the only work in hand. `work` returns what to call once its thread is free."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            # The first one stays, since a wait with no timer makes each hand-over cheaper.
            args = inbox, self.IDLE_SECONDS if self._busy else None
            threading.Thread(target=self._serve, args=args, name="footprint-worker", daemon=True).start()
        self._busy.add(inbox)
        inbox.put(work)
        return len(self._busy) <= 1

    def _serve(self, inbox: SimpleQueue[Any], patience: float | None) -> None:
        while True:
            try:
                report = inbox.get(timeout=patience)()
            except Empty:
                with contextlib.suppress(ValueError):  # unless work was handed over just now
                    return self._idle.remove(inbox)
                continue
            self._busy.discard(inbox)
            self._idle.append(inbox)
            report()
            del report


_workers = _Workers()
if sys.platform not in ("win32", "emscripten"):
    os.register_at_fork(after_in_child=_workers.reset)


class _Call:
    """One call in a worker, whose caller waits on a lock at first and then on its loop."""

    outcome: tuple[Any, BaseException | None] | None = None
    waker: asyncio.Future[None] | None = None

    def __init__(self, fn: Callable[[], Any]) -> None:
        self._fn, self._context = fn, contextvars.copy_context()
        self.done = threading.Lock()
        self.done.acquire()

    def work(self) -> Callable[[], None]:
        try:
            self.outcome = self._context.run(self._fn), None
        except BaseException as error:
            self.outcome = None, error
        return self._report

    def _report(self) -> None:
        self.done.release()
        if waker := self.waker:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                waker.get_loop().call_soon_threadsafe(
                    lambda: None if waker.done() else waker.set_result(None)
                )


async def off_loop(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call blocking `fn` in a thread, with context variables intact, and await its result if need be."""
    if sys.platform == "emscripten":
        return await resolved(fn(*args, **kwargs))
    call = _Call(functools.partial(fn, *args, **kwargs))
    # Waking the loop costs more than a quick call does, so a call that is alone gets a moment first.
    if _workers.submit(call.work):
        call.done.acquire(timeout=_MOMENT)
    if call.outcome is None:
        call.waker = asyncio.get_running_loop().create_future()
    if call.outcome is None and call.waker:  # tested again, as it may have ended without seeing the waker
        await call.waker
    value, error = call.outcome or (None, None)
    if error is not None:
        raise error
    return await resolved(value)


async def resolved(value: Any) -> Any:
    """The result of a callback that may be sync or async."""
    return await value if inspect.isawaitable(value) else value
