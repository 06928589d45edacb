"""Remembering a run. Each read, model call and write is an effect, so a resumed run repeats none of them."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from footprint import FootprintError, InvalidUsage, Scope
from footprint.effects import Effect, perform
from footprint.frozen import freeze
from footprint.records import Safety

from ..messages import Message
from ..models.protocol import Provider, Request
from ..models.wrapper import acts, capabilities_of, priced
from ..spec import Working
from .collection import Collection
from .events import MemoryWritten, report
from .reading import Reader
from .store import MemoryRecord, digest
from .turn import Turn
from .types import MemoryType


@dataclass(frozen=True)
class Changes:
    add: Sequence[MemoryRecord] = ()
    remove: Sequence[str] = ()


class Writer:
    def __init__(
        self,
        scope: Scope,
        turn: Turn,
        name: str,
        type: MemoryType,
        collection: Collection,
        known: Sequence[str],
    ) -> None:
        """`known` are the `problems` of the write before."""
        self.problems: list[str] = []
        self._known = known
        self.type, self.turn = type, turn
        self.owner, self.run_id = scope.frame.run.journal.owner, scope.run_id
        self.turn_id = digest(self.run_id, scope.frame.path)
        """The same on every attempt, so that writing again replaces and never adds."""
        self._scope, self._name, self._collection = scope, name, collection
        self._reader = Reader(replace(collection, min_similarity=0), self.turn.question)
        self._created = 0.0

    def record(self, id: str, text: str, **fields: Any) -> MemoryRecord:
        self._created = max(time.time(), self._created + 1e-6)
        return MemoryRecord(id, text, owner=self.owner, run_id=self.run_id, created=self._created, **fields)

    async def get(self, ids: Sequence[str]) -> list[MemoryRecord]:
        return await self._read(lambda: self._collection.store.get(self._collection.shelf, ids))

    async def newest(self, limit: int) -> list[MemoryRecord]:
        return await self._read(lambda: self._reader.newest(limit))

    async def related(self, limit: int) -> list[MemoryRecord]:
        async def search() -> list[MemoryRecord]:
            return [match.record for match in await self._reader.relevant(limit)]

        return await self._read(search)

    async def ask(self, model: Provider | None, task: str, text: str) -> str | None:
        """A model's answer, or None once its failure has been reported. It counts in the run's usage."""
        effect = self._effect("model", "read_only")

        async def complete(_: Scope) -> str:
            working = Working.of(self._scope)
            provider = model or working.provider
            working.bounds.admit(provider)
            if limit := working.bounds.reached(iteration=0, revisions=0):
                raise FootprintError(f"The run has reached its {limit[0]} limit, so no model was asked.")
            if acts(provider):
                raise InvalidUsage(
                    "This model acts, so give the memory's strategy a model= that only answers."
                )
            request = Request(system=task, messages=[Message("user", self._scope.frame.scrub(text))])
            request.capabilities = replace(capabilities_of(provider), breakpoints=0)
            reply = priced(await provider.complete(request), provider)
            effect.usage = reply.usage.row()
            if reply.stop != "end" or not reply.text.strip():
                raise FootprintError("The model's answer was empty or cut off, so it wasn't used.")
            return reply.text.strip()

        try:
            return str(await perform(self._scope, effect, complete))
        except Exception as error:
            self.report(error)
            return None

    async def apply(self, changes: Changes) -> None:
        added = [record.id for record in changes.add]
        removed = [id for id in changes.remove if id not in added]

        async def write(scope: Scope) -> None:
            await self._collection.add(changes.add)
            await self._collection.store.delete(self._collection.shelf, removed)
            scope.emit(MemoryWritten.type, memory=self._name, added=added, removed=removed)

        if added or removed:
            await perform(self._scope, self._effect("write", "idempotent"), write)

    def report(self, problem: Exception | str) -> None:
        self.problems.append(report(self._scope, self._name, "write", problem, self._known))

    async def _read(self, read: Callable[[], Awaitable[list[MemoryRecord]]]) -> list[MemoryRecord]:
        async def stored(_: Scope) -> list[str]:
            return [record.dumps() for record in await read()]

        bodies = await perform(self._scope, self._effect("read", "read_only"), stored)
        return [MemoryRecord.loads(body) for body in bodies]

    def _effect(self, what: str, safety: Safety) -> Effect:
        scrub = self._scope.frame.scrub
        return Effect(f"{self._name}:{what}", "memory", safety, keep=lambda value: scrub(freeze(value)))
