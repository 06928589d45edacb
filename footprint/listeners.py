"""Handing a live run's events to whoever listens. Nothing that they do can break the run."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol, runtime_checkable

from .events import Event, EventView
from .failures import redacted
from .journal import Journal
from .records import Record

logger = logging.getLogger("footprint")
DRAIN_SECONDS = 5.0
"""How long a run's end waits for its async listeners."""

_matches = lru_cache(maxsize=4096)(fnmatchcase)


@runtime_checkable
class Recorder(Protocol):
    def record(self, event: Event) -> Awaitable[None] | None:
        """Called with every event, in order."""


class Watched(NamedTuple):
    """One hold on a run, or on the subflow at `path` within it."""

    journal: Journal
    path: str
    name: str
    kind: str
    start: int = 0
    """No record before this one is its own."""


@runtime_checkable
class Watcher(Protocol):
    """A recorder with state of its own for each run. One that equals a watcher further out is left idle."""

    def watch(self, watched: Watched) -> AbstractContextManager[Callable[[Event], object]]:
        """Entered when the run is taken and left when it is let go. Its value is called with every event."""


@dataclass(frozen=True, slots=True, eq=False)
class Listener:
    pattern: str
    fn: Callable[[Any], Any]
    under: str = ""
    """The path of the runnable that it was given to."""

    def wants(self, event: Event) -> bool:
        inside = not self.under or event.path == self.under or event.path.startswith(self.under + "/")
        return inside and (self.pattern == "*" or _matches(event.type, self.pattern))


class Audience:
    scrub: Callable[[str], str] = str

    def __init__(self, journal: Journal) -> None:
        self.listeners: tuple[Listener, ...] = ()
        self._journal = journal
        self._worker: asyncio.Task[None] | None = None
        self._watching: tuple[tuple[Watcher, str], ...] = ()

    @cached_property
    def _view(self) -> EventView:
        return EventView(self._journal.records, self._journal.run_id)

    @cached_property
    def _pending(self) -> deque[Awaitable[Any]]:
        return deque()

    @contextmanager
    def watched(self, watchers: Sequence[Watcher], what: Watched) -> Iterator[list[Listener]]:
        """The listeners of those watchers that don't hear this path already."""
        outer = [other for other, path in self._watching if not path or what.path.startswith(path + "/")]
        fresh = [(watcher, what.path) for watcher in watchers if watcher not in outer]
        listeners, stack = [], ExitStack()
        for watcher, _ in fresh:
            with _logged():
                listeners.append(Listener("*", stack.enter_context(watcher.watch(what)), what.path))
        self._watching += tuple(fresh)
        try:
            yield listeners
        finally:
            self._watching = tuple(pair for pair in self._watching if pair[1] != what.path)
            with _logged():
                stack.close()

    def join(self, listener: Listener) -> Listener:
        self.listeners += (listener,)
        self._journal.watcher = self.announce
        return listener

    def leave(self, listener: Listener) -> None:
        self.listeners = tuple(other for other in self.listeners if other is not listener)
        if not self.listeners:
            self._journal.watcher = None

    def announce(self, record: Record, seq: int) -> None:
        for event in self._view.events(seq):
            self.publish(event)

    def publish(self, event: Event) -> None:
        for listener in self.listeners:
            if listener.wants(event):
                try:
                    outcome = listener.fn(event)
                except Exception as error:
                    logger.error("A listener failed on %s.", event.type, exc_info=redacted(error, self.scrub))
                    continue
                if outcome is not None and inspect.isawaitable(outcome):
                    self._pending.append(outcome)
                    if not self._worker or self._worker.done():
                        self._worker = asyncio.create_task(self._work())

    async def _work(self) -> None:
        while self._pending:
            try:
                await self._pending.popleft()
            except Exception as error:
                logger.error("A listener failed.", exc_info=redacted(error, self.scrub))

    async def close(self) -> None:
        self.listeners, self._journal.watcher = (), None
        if self._worker and (await asyncio.wait([self._worker], timeout=DRAIN_SECONDS))[1]:
            logger.warning("Listeners are still at work %s s after their run ended.", DRAIN_SECONDS)
            _late.add(self._worker)
            self._worker.add_done_callback(_late.discard)


@contextmanager
def _logged() -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.exception("A watcher failed.")


_late: set[asyncio.Task[None]] = set()  # the loop itself holds tasks only weakly
