"""What a verb returns: await it, stream it, or block on it."""

from __future__ import annotations

import asyncio
import warnings
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from typing import Any, Self, TypeVar, cast

from .blocking import block_on
from .errors import InvalidUsage
from .events import Event
from .hold import Hold
from .listeners import Listener

R = TypeVar("R", covariant=True)


class Handle(Coroutine[Any, Any, R]):
    """Nothing runs until it is used. Leaving `async with`, or a bare `async for`, early stops the run."""

    def __init__(self, run_id: str, hold: Hold, work: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        self.run_id = run_id
        self._hold, self._work = hold, work
        self._coroutine: Coroutine[Any, Any, R] | None = None
        self._driver: Coroutine[Any, Any, R] | None = None
        self._task: asyncio.Task[Any] | None = None
        self._events: deque[Event] = deque()
        self._news: asyncio.Future[None] | None = None
        self._in_block = self._reported = False

    def sync(self) -> R:
        """Block until the run comes to rest."""
        return block_on(self._begin())

    def __await__(self) -> Generator[Any, None, R]:
        return self._begin().__await__()

    def send(self, value: Any) -> Any:
        return self._step(self._driven().send, value)

    def throw(self, error: Any, *details: Any) -> Any:
        return self._step(self._driven().throw, error, *details)

    def close(self) -> None:
        self._driven().close()

    def _driven(self) -> Coroutine[Any, Any, R]:
        """What a task that was given this handle steps: the run, or the wait for one that has begun."""
        if self._driver is None:
            self._driver = self._begin()
        return self._driver

    def _step(self, step: Callable[..., Any], *args: Any) -> Any:
        try:
            return step(*args)
        except BaseException:  # it has ended, and another task may take the handle
            self._driver = None
            raise

    async def __aenter__(self) -> Self:
        self._stream()
        self._in_block = True
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        self._in_block = False
        await self._stop()
        if kind is None and not self._reported:
            await self._outcome()

    async def __aiter__(self) -> AsyncIterator[Event]:
        events = self._events
        try:
            while await self._more():
                while events:
                    yield events.popleft()
        finally:
            if not self._in_block:
                await self._stop()

    def __iter__(self) -> Iterator[Event]:
        """Stream from sync code. The run goes on only while the loop asks for more."""
        try:
            while block_on(self._more()):
                while self._events:
                    yield self._events.popleft()
        finally:
            block_on(self._stop())

    @property
    def result(self) -> R:
        """The result, once the run has come to rest."""
        if self._hold.result is None:
            raise InvalidUsage(
                "This run has no result yet. Await the handle, or read its events to their end."
            )
        return cast(R, self._hold.result)

    def _begin(self) -> Coroutine[Any, Any, R]:
        if self._coroutine is not None:
            return self._outcome()
        self._coroutine = self._work()
        return self._coroutine

    async def _outcome(self) -> R:
        self._reported = True
        if self._task:
            await asyncio.wait([self._task])
            if not self._task.cancelled():
                self._task.result()
        return self.result

    def _stream(self) -> asyncio.Task[Any]:
        if self._task is None:
            if self._coroutine is not None:
                raise InvalidUsage("This run was already awaited. Its events are in result.trace.events.")
            self._hold.listener = Listener("*", self._hear)
            self._task = asyncio.create_task(self._begin())
            self._task.add_done_callback(self._ended)
        return self._task

    def _hear(self, event: Event) -> None:
        self._events.append(event)
        self._wake()

    def _ended(self, _: object) -> None:
        self._hold.listener = None  # it refers back to us, and a cycle would keep the whole journal alive
        self._wake()

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    async def _more(self) -> bool:
        task = self._stream()
        while not self._events:
            if task.done():
                await self._outcome()
                return False
            if self._news and not self._news.done():
                raise InvalidUsage("A handle has one reader at a time. For more, use .on() or .recorder().")
            self._news = task.get_loop().create_future()
            await self._news
        return True

    async def _stop(self) -> None:
        if self._task and not self._task.done():
            await asyncio.sleep(0)  # a task that is cancelled before its first step would record nothing
            self._task.cancel()
            await asyncio.wait([self._task])
            self._reported = self._reported or self._task.cancelled()

    def __del__(self) -> None:
        if self._coroutine is None:
            message = f"Run {self.run_id} never started. Await it, stream it, or call .sync()."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
