"""A store's latest runs, without reading through the earlier ones."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from footprint import Identity, Store
from footprint.store import LogInfo, scan


async def last_position(store: Store, within: Identity | None) -> int:
    """That of the newest log of any kind, or 0. A store pages only forwards, so this is a binary search."""
    low, high = 0, 1
    while found := await store.find(within=within, after=high, limit=1):
        low, high = found[0].position, found[0].position * 8
    while low < high:
        middle = (low + high) // 2
        if found := await store.find(within=within, after=middle, limit=1):
            low = found[0].position
        else:
            high = middle
    return low


async def latest_runs(
    store: Store,
    count: int | None,
    *,
    within: Identity | None = None,
    before: int | None = None,
    keep: Callable[[LogInfo], bool] = lambda info: True,
    **filters: Any,
) -> list[LogInfo]:
    """The last `count` runs to begin before a position, the latest first. `filters` are those of `find`."""
    end = await last_position(store, within) if before is None else before - 1
    runs: list[LogInfo] = []
    width = count or end
    while end > 0 and len(runs) != count:
        start = max(end - width, 0)
        window: deque[LogInfo] = deque(maxlen=count and count - len(runs))
        async for info in scan(store, "run", within=within, after=start, **filters):
            if info.position > end:
                break
            if keep(info):
                window.append(info)
        runs += reversed(window)
        end, width = start, width * 8
    return runs
