"""The feeds that an app holds: those being written, and for a while those at rest."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Iterator
from time import monotonic

from .feed import Feed, Key


class Buffer:
    """Feeds at rest are dropped, oldest first, after `keep_seconds` or once they take over `max_bytes`."""

    def __init__(self, max_bytes: int, keep_seconds: float) -> None:
        self._max_bytes, self._keep_seconds = max_bytes, keep_seconds
        self._feeds: dict[Key, Feed] = {}
        self._resting: OrderedDict[Key, tuple[float, int]] = OrderedDict()
        """When each feed at rest expires, and its size."""
        self._resting_bytes = 0
        self._sweep: asyncio.TimerHandle | None = None

    def __iter__(self) -> Iterator[Feed]:
        return iter(self._feeds.values())

    def get(self, key: Key) -> Feed | None:
        return self._feeds.get(key)

    def hold(self, feed: Feed) -> None:
        """Keep it until it is put to rest."""
        self._feeds[feed.key] = feed
        self._resting_bytes -= self._resting.pop(feed.key, (0, 0))[1]

    def rest(self, feed: Feed) -> None:
        if not feed.writers:
            self.hold(feed)
            self._resting[feed.key] = monotonic() + self._keep_seconds, feed.bytes
            self._resting_bytes += feed.bytes
            self._evict()

    def _evict(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        while self._resting:
            key, (expiry, size) = next(iter(self._resting.items()))
            if self._resting_bytes <= self._max_bytes and (left := expiry - monotonic()) > 0:
                self._sweep = asyncio.get_running_loop().call_later(left, self._evict)
                return
            del self._resting[key], self._feeds[key]
            self._resting_bytes -= size
