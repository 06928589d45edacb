"""The boundary to where memories and passages are kept and searched."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, runtime_checkable

from footprint.errors import DamagedRecord, InvalidUsage
from footprint.identity import NOBODY, Identity
from footprint.store import open_by_scheme

DERIVED = "derived"
"""The tag of a record made from others on its shelf, such as a summary. It can't outlive them."""


def digest(*parts: object) -> str:
    """A name that is legal everywhere, and that no other sequence of parts shares."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Shelf:
    """The records that are searched together. Two shelves share nothing, even if their identities overlap."""

    name: str
    identity: Identity = NOBODY

    @property
    def key(self) -> str:
        return digest(self.name, self.identity.tenant, self.identity.user, self.identity.conversation)


@dataclass(frozen=True, slots=True)
class MemoryRecord:
    id: str
    text: str
    """What is searched."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """Any JSON."""
    tags: tuple[str, ...] = ()
    """Matched exactly, never by similarity."""
    owner: Identity = NOBODY
    """With whose data it is deleted. This may be narrower than its shelf's identity."""
    run_id: str | None = None
    created: float = field(default_factory=time.time)
    embedder: str = ""
    """What made `vector`, if anything did."""
    vector: Sequence[float] | None = field(default=None, compare=False, repr=False)
    """Of unit length. Stores index it, and don't hand it back."""

    def dumps(self) -> str:
        owner = [self.owner.tenant, self.owner.user, self.owner.conversation]
        fields = [self.id, self.text, dict(self.data), self.tags, owner, self.run_id, self.created]
        try:
            return json.dumps([1, *fields, self.embedder], separators=(",", ":"))
        except (TypeError, ValueError) as error:
            raise InvalidUsage(f"The data of memory {self.id!r} must be JSON: {error}.") from None

    @classmethod
    def loads(cls, stored: str | bytes) -> MemoryRecord:
        try:
            version, id, text, data, tags, owner, run_id, created, embedder = json.loads(stored)
            if version == 1:
                return cls(id, text, data, tuple(tags), Identity(*owner), run_id, created, embedder)
        except (TypeError, ValueError) as error:
            raise DamagedRecord(f"A stored memory is damaged: {error}.") from error
        raise DamagedRecord(f"A stored memory has format {version!r}. Upgrade agentfootprint to read it.")


@dataclass(frozen=True, slots=True)
class Match:
    record: MemoryRecord
    score: float
    """Higher is better. Comparable only within one search."""


@runtime_checkable
class MemoryStore(Protocol):
    """Usable from any event loop and thread. A failure to reach or write storage is a `StoreError`."""

    async def put(self, shelf: Shelf, records: Sequence[MemoryRecord]) -> None:
        """Add the records, each replacing any on the shelf that has its id."""

    async def get(self, shelf: Shelf, ids: Sequence[str]) -> list[MemoryRecord]:
        """Those that exist, in the order asked for."""

    async def recent(self, shelf: Shelf, limit: int | None, tag: str | None = None) -> list[MemoryRecord]:
        """Newest first."""

    async def search_text(self, shelf: Shelf, text: str, limit: int) -> list[Match]:
        """Records that have any word of `text`, best first. Nothing in `text` is query syntax."""

    async def search_vector(
        self, shelf: Shelf, embedder: str, vector: Sequence[float], limit: int
    ) -> list[Match]:
        """The nearest of the records that `embedder` embedded, scored by cosine similarity."""

    async def delete(self, shelf: Shelf, ids: Sequence[str]) -> None:
        """Remove those that exist."""

    async def forget(self, within: Identity, run_id: str | None = None) -> int:
        """Delete, on every shelf, what `within` reaches by owner; with `run_id`, only what that run made.

        A shelf that loses a record loses its `DERIVED` records too. Returns how many records went in all.
        """


MemoryStoreLike: TypeAlias = MemoryStore | str | os.PathLike[str]


def open_memory_store(target: MemoryStoreLike) -> MemoryStore:
    """A store from a URL, whose scheme names an `agentfootprint.memory_stores` entry point, or a path."""
    if not isinstance(target, str | os.PathLike):
        if not isinstance(target, MemoryStore):
            raise InvalidUsage(
                f"A memory store is a path, a URL or a MemoryStore object, not a {type(target).__name__}."
            )
        return target
    store: MemoryStore = open_by_scheme(target, "agentfootprint.memory_stores", "memory store")
    return store
