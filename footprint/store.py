"""The boundary to storage: append-only logs, and leases on them."""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

from .codec import Json
from .errors import InvalidUsage
from .identity import NOBODY, Identity

LEASE_SECONDS = 15.0
_PAGE = 500


@dataclass(frozen=True, slots=True)
class Log:
    """A log's address. `key` identifies it; the rest is kept from its first append, for `find`."""

    kind: str
    """"run", "conversation", "inbox", or a kind of your own."""
    id: str
    owner: Identity = NOBODY
    runnable: str = ""

    @property
    def key(self) -> tuple[str, str | None, str]:
        return self.kind, self.owner.tenant, self.id


@dataclass(frozen=True, slots=True)
class LogInfo:
    log: Log
    status: str
    length: int
    updated: float
    """The time of the last append, in seconds since the epoch."""
    position: int
    """Above 0, and above that of each log that was in the store when this one began. It never changes."""


@runtime_checkable
class Store(Protocol):
    """Usable from any event loop and thread. A failure to reach or write storage is a `StoreError`."""

    async def append(self, log: Log, expected_length: int, records: Sequence[Json], status: str = "") -> None:
        """Add `records` and set the log's status, atomically and durably.

        Raises `Conflict` unless the log has `expected_length` records, or this same call already landed.
        """

    async def read(self, log: Log, start: int = 0) -> list[Json]:
        """The records from number `start` on. A missing log has none."""

    async def find(
        self,
        kind: str | None = None,
        *,
        within: Identity | None = None,
        id: str | None = None,
        runnable: str | None = None,
        status: str | None = None,
        after: int = 0,
        limit: int | None = None,
    ) -> list[LogInfo]:
        """The matching logs that `within` reaches, oldest first. With None, those of every tenant.

        A page is the first `limit` of those whose position is above `after`.
        """

    async def delete(self, log: Log) -> None:
        """Remove the log, if it exists. Its lease is left alone."""

    async def acquire(self, log: Log, holder: str) -> bool:
        """Take the lease unless another holder has it, and keep renewing it until it is released."""

    async def release(self, log: Log, holder: str) -> None:
        """Give up the lease, if `holder` still has it."""


StoreLike: TypeAlias = Store | str | os.PathLike[str]


async def scan(store: Store, kind: str, *, after: int = 0, **filters: Any) -> AsyncIterator[LogInfo]:
    """What `find` finds, with only a page in memory."""
    while True:
        page = await store.find(kind, after=after, limit=_PAGE, **filters)
        for info in page:
            yield info
        if len(page) < _PAGE:
            return
        after = page[-1].position


def open_store(target: StoreLike) -> Store:
    """A store from a URL, whose scheme names an `agentfootprint.stores` entry point, or a SQLite path."""
    if not isinstance(target, str | os.PathLike):
        if not isinstance(target, Store):
            raise InvalidUsage(f"A store is a path, a URL or a Store object, not a {type(target).__name__}.")
        return target
    if sys.platform == "emscripten":
        raise InvalidUsage("A browser has no threads, so runs stay in memory. Keep result.checkpoint().")
    store: Store = open_by_scheme(target, "agentfootprint.stores", "store")
    return store


def open_by_scheme(target: str | os.PathLike[str], group: str, kind: str) -> Any:
    """What the entry point in `group` that is named for the URL's scheme makes of it. A path is SQLite's."""
    from importlib.metadata import entry_points

    location = os.fspath(target)
    scheme = location.partition("://")[0].lower() if "://" in location else "sqlite"
    known = entry_points(group=group)
    if scheme not in known.names:
        raise InvalidUsage(f"No {kind} handles {scheme}:// URLs. Known: {', '.join(sorted(known.names))}.")
    return known[scheme].load()(location)
