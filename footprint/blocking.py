"""Calling async code from blocking code."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Coroutine
from typing import Any, TypeVar

from .errors import InvalidUsage

T = TypeVar("T")
_STOPPING_SECONDS = 5.0
_SAME_PRESS_SECONDS = 1.5  # longer than the grace that a stopping run gives its effects


class _ThreadLoop:
    """A thread's own event loop. It lasts between calls, so that connections are reused."""

    def __init__(self) -> None:
        self.runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)  # leaves the thread's loop unset
        weakref.finalize(self, _close, self.runner, os.getpid())


def _close(runner: asyncio.Runner, pid: int) -> None:
    if pid != os.getpid():  # closing, even by the loop's own finalizer, would deafen the parent's copy
        runner.get_loop().is_closed = lambda: True  # type: ignore[method-assign]
    elif asyncio._get_running_loop() is None:
        with contextlib.suppress(RuntimeError):  # at exit, a daemon thread may still be using it
            runner.close()


_local = threading.local()
if sys.platform not in ("win32", "emscripten"):  # a child must share no loop or connection with its parent
    os.register_at_fork(after_in_child=lambda: vars(_local).clear())


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` to its end from sync code, even where a loop is already running, as in a notebook."""
    if sys.platform == "emscripten":
        work.close()
        raise InvalidUsage("A browser has no threads to block on. Use await, or async for.")
    if asyncio._get_running_loop() is not None:
        return _block_beside_loop(work)
    if not hasattr(_local, "loop"):
        _local.loop = _ThreadLoop()
    loop: asyncio.AbstractEventLoop = _local.loop.runner.get_loop()
    task, is_main = loop.create_task(work), threading.current_thread() is threading.main_thread()
    try:
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            return _run_until_ctrl_c(task)
        return loop.run_until_complete(task)
    except BaseException as error:
        # A signal's handler may have raised. Left as it is, the work would go on during the next call.
        if task.cancel() and not isinstance(error, KeyboardInterrupt):
            loop.run_until_complete(asyncio.wait([task], timeout=_STOPPING_SECONDS))
        raise


def _run_until_ctrl_c(task: asyncio.Task[T]) -> T:
    """Ctrl-C cancels the task, and presses soon after the first count as the same one.

    asyncio's own handler raises at the second press, wherever the loop is. That can lose a task's
    wake-up, and the process then waits for the task for ever.
    """
    loop, presses = task.get_loop(), list[float]()

    def pressed(*_: object) -> None:
        presses.append(time.monotonic())
        loop.call_soon_threadsafe(lambda: task.cancelling() or task.cancel())
        if presses[-1] - presses[0] > _SAME_PRESS_SECONDS:  # it won't stop, as in a call that blocks the loop
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, pressed)
    try:
        result = loop.run_until_complete(task)
    except asyncio.CancelledError:
        if not presses:
            raise
    finally:
        if signal.getsignal(signal.SIGINT) is pressed:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if presses:
        raise KeyboardInterrupt
    return result


def _block_beside_loop(work: Coroutine[Any, Any, T]) -> T:
    from concurrent.futures import ThreadPoolExecutor

    tasks: list[asyncio.Task[Any]] = []

    async def tracked() -> T:
        tasks.extend(filter(None, [asyncio.current_task()]))
        return await work

    if not hasattr(_local, "beside"):
        _local.beside = ThreadPoolExecutor(1, "footprint-sync")
    future = _local.beside.submit(contextvars.copy_context().run, block_on, tracked())
    try:
        result: T = future.result()
    except KeyboardInterrupt:
        for task in tasks:
            task.get_loop().call_soon_threadsafe(task.cancel)
        future.exception()
        raise
    return result
