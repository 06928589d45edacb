"""Messages to a live run, from any process. They wait in a log beside its journal."""

from __future__ import annotations

from typing import Any

from .codec import decode, encode
from .leases import Leases
from .store import Log, Store


class Inbox:
    def __init__(self, store: Store, run: Log, leases: Leases) -> None:
        self.store, self._leases = store, leases
        self._log = Log("inbox", run.id, run.owner, run.runnable)
        self._rows: list[Any] = []

    async def lock(self) -> None:
        """A run that is about to end holds this, so that a message is either seen or refused."""
        await self._leases.wait_for(self._log)

    async def unlock(self) -> None:
        await self._leases.release(self._log)

    async def put(self, kind: str, value: Any) -> None:
        await self.read(kind)
        await self.store.append(self._log, len(self._rows), [[kind, encode(value)]])

    async def ask_to_cancel(self, length: int) -> None:
        """Only a holder whose claim is among the first `length` records of the run will heed it."""
        await self.lock()
        await self.put("cancel", length)
        await self.unlock()

    async def read(self, kind: str) -> list[Any]:
        known = len(self._rows)
        if rows := await self.store.read(self._log, known):
            self._rows += rows[len(self._rows) - known :]
        return [decode(value) for found, value in self._rows if found == kind] if self._rows else []

    async def discard(self) -> None:
        if self._rows:
            await self.store.delete(self._log)
