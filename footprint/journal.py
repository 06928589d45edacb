"""A run's records, and their way to the store."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from time import time
from typing import Any, cast

from .codec import Json
from .errors import Conflict
from .identity import Identity
from .records import Ask, Claim, End, Enter, Record, RowWriter, Status, ends_stage
from .state import State, apply, snapshot
from .store import Log, Store


class Journal:
    """`base` is the state that the run inherited from its conversation, which its records don't repeat."""

    def __init__(
        self, records: list[Record], base: Mapping[str, Any] | None = None, imported: bool = False
    ) -> None:
        self.records = records
        self.imported = imported
        """It was read from a trace or a checkpoint, which anything may have changed."""
        self.base = base or {}
        self.watcher: Callable[[Record, int], None] | None = None

    @property
    def opening(self) -> Enter:
        return cast(Enter, self.records[0])

    @cached_property
    def run_id(self) -> str:
        return str(self.opening.info["run"])

    @cached_property
    def owner(self) -> Identity:
        """Whom the run acts for. A fork is filed under its parent's conversation, and acts outside it."""
        return replace(self.log.owner, conversation=None) if self.fork else self.log.owner

    @cached_property
    def log(self) -> Log:
        return Log("run", self.run_id, Identity(*self.opening.info["owner"]), self.opening.name)

    @cached_property
    def fork(self) -> Mapping[str, Any]:
        """For a fork: its `parent`, `at`, `without`, and `start`, the number of records that it copied."""
        return cast(Mapping[str, Any], self.opening.info.get("fork", {}))

    @property
    def copied(self) -> int:
        """How many records a fork took from its parent. Its own come after them."""
        return int(self.fork.get("start", 0))

    @property
    def ending(self) -> End | None:
        """How the last holder let the run go; None while it is held, or if its holder died."""
        last = self.records[-1]
        return last if type(last) is End else None

    @property
    def status(self) -> Status:
        return ending.status if (ending := self.ending) else "running"

    def add(self, record: Record) -> None:
        self.records.append(record)
        if self.watcher:
            self.watcher(record, len(self.records) - 1)

    def pauses(self) -> list[Ask]:
        """Those that wait for an answer."""
        if not (ending := self.ending) or not ending.pauses:
            return []
        asks = {record.id: record for record in self.records if type(record) is Ask}
        return [asks[pause_id] for pause_id in ending.pauses]

    def standalone(self) -> list[Record]:
        """The records, with the inherited state written into the first."""
        info = {key: value for key, value in self.opening.info.items() if key != "inherits"}
        return [replace(self.opening, state=snapshot(self.initial_state()), info=info), *self.records[1:]]

    def initial_state(self) -> State:
        return {**self.base, **self.opening.state}

    def final_state(self) -> State:
        state = self.initial_state()
        for record in self.records:
            if ends_stage(record):
                apply(state, record.writes)
        return state


class Saver:
    """Sends a journal's new records to a store. Concurrent callers share one append."""

    def __init__(self, journal: Journal, store: Store, saved: int = 0) -> None:
        self._journal, self.store = journal, store
        self.saved = saved
        self._lock = asyncio.Lock()
        self._batch: tuple[int, list[Json], str] | None = None
        self._writer: RowWriter | None = None

    async def save(self) -> None:
        journal = self._journal
        wanted = len(journal.records)
        async with self._lock:
            while self.saved < wanted:
                # A batch that failed may have landed, so it is repeated as it was.
                if self._batch is None:
                    # A KeyboardInterrupt can leave a writer half-way, and its next pointers would be wrong.
                    writer, self._writer = self._writer or self._new_writer(), None
                    self._batch = self.saved, writer.write(journal.records[self.saved :]), journal.status
                    self._writer = writer
                start, rows, status = self._batch
                await self.store.append(journal.log, start, rows, status)
                self.saved = start + len(rows)
                self._batch = None

    async def confirm(self) -> None:
        """Raise Conflict if someone else has written since our last append."""
        log = self._journal.log
        async with self._lock:
            ours = self._batch[1] if self._batch else []  # a batch that failed may have landed
            if len(await self.store.read(log, self.saved)) > len(ours):
                raise Conflict(f"Someone else took run {log.id!r} while this worker was held up.")

    def _new_writer(self) -> RowWriter:
        """It encodes the open stage again, so that its commit can point at the results already stored."""
        records, start = self._journal.records, self.saved
        while start and not ends_stage(records[start - 1]):
            start -= 1
        writer = RowWriter(start, records[start - 1].time if start else 0)
        writer.write(records[start : self.saved])
        return writer


async def close_run(journal: Journal, store: Store, holder: str, reason: str) -> None:
    """End a stored run that nobody is walking. The claim fences a holder that is only frozen."""
    saver = Saver(journal, store, len(journal.records))
    journal.add(Claim("", time(), holder))
    journal.add(End("", time(), "stopped", reason))
    await saver.save()
