"""A team: the threads and agents of one configuration, made when they are first used."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from functools import cached_property
from typing import Any, Self, TypeVar
from weakref import WeakSet

from footprint import InvalidUsage, Result, Runnable, Store
from footprint.store import open_store
from footprint.threads import resolved

from ..runtimes import Approver, RuntimeRecord, Thread
from ..runtimes.secrets import Mask
from .config import Kind, PromptAgentConfig, TeamConfig, choices

T = TypeVar("T")


class Team:
    def __init__(
        self,
        config: TeamConfig,
        *,
        approve: Approver | None = None,
        on_record: Callable[[RuntimeRecord], object] | None = None,
    ) -> None:
        self.config = config
        self._runtimes = config.thread_runtimes()
        custom = [agent for agent in config.agents.values() if type(agent) is not PromptAgentConfig]
        self.mask = Mask(config.store, *config.runtimes.values(), *self._runtimes.values(), *custom)
        """Masks every secret of the team, since one agent may come across another's."""
        self._approve, self._on_record = approve, on_record
        self._threads: dict[str, Thread] = {}
        self._agents: dict[str, Runnable[Any, Result[Any]]] = {}
        self._making_fresh = self._is_closed = False
        self._making: list[str] = []
        self._all_threads: WeakSet[Thread] = WeakSet()
        """A turn in progress keeps its thread alive, and any other has nothing to close."""
        self._closers, self._store_closer = AsyncExitStack(), AsyncExitStack()
        self._closers.push_async_exit(self._store_closer)
        self._closers.push_async_callback(self._end_turns)

    @classmethod
    def load(
        cls,
        *paths: str | os.PathLike[str],
        kinds: Iterable[Kind] = (),
        approve: Approver | None = None,
        on_record: Callable[[RuntimeRecord], object] | None = None,
    ) -> Self:
        """From YAML files, merged in order."""
        return cls(TeamConfig.load(*paths, kinds=kinds), approve=approve, on_record=on_record)

    @cached_property
    def store(self) -> Store | None:
        return _owned(open_store(self.config.store), self._store_closer) if self.config.store else None

    def thread(self, name: str, *, fresh: bool = False) -> Thread:
        """The team's thread of this name, or a `fresh` one with a context of its own."""
        runtime, fresh = self._find("thread", name, self._runtimes), fresh or self._making_fresh
        if not fresh and name in self._threads:
            return self._threads[name]
        listeners: dict[str, Any] = {"approve": self._approve, "on_record": self._on_record}
        thread = Thread(runtime, name, store=self.store, fresh=fresh, mask=self.mask, **listeners)
        self._all_threads.add(thread)
        return thread if fresh else self._threads.setdefault(name, thread)

    def agent(self, name: str, *, fresh: bool = False) -> Runnable[Any, Result[Any]]:
        """The team's agent of this name, or a `fresh` one, whose threads are fresh too."""
        config, outer = self._find("agent", name, self.config.agents), self._making_fresh
        fresh = fresh or outer
        if not fresh and name in self._agents:
            return self._agents[name]
        if name in self._making:
            raise InvalidUsage(f"The agent {name!r} is made of itself: {' > '.join([*self._making, name])}.")
        self._making_fresh = fresh
        self._making.append(name)
        try:
            agent = config.make(name, self)
            if agent not in self._all_threads:
                _owned(agent, self._closers)
        finally:
            self._making.pop()
            self._making_fresh = outer
        return agent if fresh else self._agents.setdefault(name, agent)

    async def aclose(self) -> None:
        """Close the agents, last first, then the threads and the store, even if some of it fails to close."""
        self._is_closed = True
        await self._closers.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _find(self, what: str, name: str, known: Mapping[str, T]) -> T:
        if self._is_closed:
            raise InvalidUsage("This team is closed.")
        if name not in known:
            raise InvalidUsage(f"The team has no {what} {name!r}. {choices(name, known)}")
        return known[name]

    async def _end_turns(self) -> None:
        await asyncio.gather(*(thread.aclose() for thread in self._all_threads))


def _owned(made: T, closers: AsyncExitStack) -> T:
    if close := getattr(made, "aclose", None) or getattr(made, "close", None):
        closers.push_async_callback(lambda: resolved(close()))
    return made
