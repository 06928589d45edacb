"""One shelf, searched by words, by meaning, or by both."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from footprint.errors import InvalidUsage
from footprint.failures import describe
from footprint.scope import current_scope

from .embedders import Embedder, EmbeddingFailed
from .events import EmbeddingEnded, EmbeddingErrored, EmbeddingStarted
from .store import Match, MemoryRecord, MemoryStore, Shelf

SearchMode: TypeAlias = Literal["hybrid", "lexical", "vector"]

MIN_SIMILARITY = 0.25
"""Every text has nearest neighbours. Below this cosine similarity they don't count as matches."""

_BATCH = 64
_CANDIDATES = 30


class EmbedderChanged(InvalidUsage):
    """The stored vectors came from another embedder, so they can't be compared with today's."""


@dataclass(frozen=True)
class Collection:
    store: MemoryStore
    shelf: Shelf
    embedder: Embedder | None = None
    reembed: bool = False
    """Embed the shelf again if the embedder has changed, instead of refusing."""
    min_similarity: float = MIN_SIMILARITY

    async def add(self, records: Sequence[MemoryRecord]) -> None:
        for start in range(0, len(records), _BATCH):
            batch = await self._embedded(records[start : start + _BATCH])
            if start == 0:
                await self._agree_on(batch[0].embedder)
            await self.store.put(self.shelf, batch)

    async def search(self, text: str, limit: int, mode: SearchMode = "hybrid") -> list[Match]:
        """Best first, scored up to 1. With no embedder, a hybrid search is lexical."""
        if mode not in ("hybrid", "lexical", "vector") or (mode == "vector" and self.embedder is None):
            raise InvalidUsage(f'mode is "hybrid", "lexical" or, with an embedder, "vector"; not {mode!r}.')
        if not text.strip():
            return []
        if self.embedder is None or mode == "lexical":
            return fuse([await self.store.search_text(self.shelf, text, limit)])
        [vector] = await _embed(self.embedder, [text], query=True)
        stamp, depth = _stamp(self.embedder, vector), max(2 * limit, _CANDIDATES)
        await self._agree_on(stamp)
        searches = [self.store.search_vector(self.shelf, stamp, vector, depth)]
        if mode == "hybrid":
            searches.append(self.store.search_text(self.shelf, text, depth))
        nearest, *lexical = await asyncio.gather(*searches)
        return fuse([[match for match in nearest if match.score >= self.min_similarity], *lexical])[:limit]

    async def _embedded(self, records: Sequence[MemoryRecord]) -> list[MemoryRecord]:
        if self.embedder is None:
            return list(records)
        vectors = await _embed(self.embedder, [record.text for record in records], query=False)
        pairs = zip(records, vectors, strict=True)
        return [replace(record, vector=v, embedder=_stamp(self.embedder, v)) for record, v in pairs]

    async def _agree_on(self, stamp: str) -> None:
        """The newest record speaks for the shelf. Stores also index each embedder's vectors apart."""
        if not stamp:
            return
        newest = await self.store.recent(self.shelf, 1)
        if not newest or newest[0].embedder == stamp:
            return
        if newest[0].embedder and not self.reembed:
            raise EmbedderChanged(
                f"{self.shelf.name!r} was embedded by {newest[0].embedder}, and the embedder is now {stamp}. "
                "Go back to that embedder, or pass reembed=True to embed what is stored again."
            )
        # Oldest first, so that work which is cut off is noticed and finished next time.
        stale = [record for record in await self.store.recent(self.shelf, None) if record.embedder != stamp]
        stale.reverse()
        for start in range(0, len(stale), _BATCH):
            batch = await self._embedded(stale[start : start + _BATCH])
            current = await self.store.get(self.shelf, [record.id for record in batch])
            unchanged = {(record.id, record.created) for record in current}  # nor deleted in the meantime
            await self.store.put(self.shelf, [r for r in batch if (r.id, r.created) in unchanged])


def check_similarity(least: object) -> None:
    if not isinstance(least, int | float) or not -1 <= least <= 1:
        raise InvalidUsage(f"min_similarity is a cosine similarity, from -1 to 1; not {least!r:.80}.")


def fuse(rankings: Sequence[Sequence[Match]]) -> list[Match]:
    """Average each record's scores, taking each as a share of the best in its ranking."""
    rankings = [ranking for ranking in rankings if ranking]
    fused: dict[str, Match] = {}
    for ranking in rankings:
        best = ranking[0].score
        for match in ranking:
            share = (match.score / best if best > 0 else 1) / len(rankings)
            earlier = fused.get(match.record.id)
            fused[match.record.id] = Match(match.record, share + (earlier.score if earlier else 0))
    return sorted(fused.values(), key=lambda match: (-match.score, -match.record.created))


def _stamp(embedder: Embedder, vector: Sequence[float]) -> str:
    return f"{embedder.name} ({len(vector)} dimensions)"


async def _embed(embedder: Embedder, texts: Sequence[str], *, query: bool) -> list[list[float]]:
    """Unit vectors. Inside a run, that is reported in events."""
    if (scope := current_scope.get()) is None:
        return await _unit_vectors(embedder, texts, query)
    began, which = time.monotonic(), {"model": embedder.name, "texts": len(texts)}
    scope.emit(EmbeddingStarted.type, **which, query=query)
    try:
        vectors = await _unit_vectors(embedder, texts, query)
    except Exception as error:
        scope.emit(EmbeddingErrored.type, model=embedder.name, error=describe(error))
        raise
    scope.emit(EmbeddingEnded.type, **which, dimensions=len(vectors[0]), seconds=time.monotonic() - began)
    return vectors


async def _unit_vectors(embedder: Embedder, texts: Sequence[str], query: bool) -> list[list[float]]:
    vectors = await embedder.embed(texts, query=query)
    lengths = [math.hypot(*vector) for vector in vectors]
    if len(vectors) != len(texts) or len({*map(len, vectors)}) != 1 or not all(map(math.isfinite, lengths)):
        raise EmbeddingFailed(f"{embedder.name} must return one finite vector per text, all of one size.")
    return [[float(x) / (n or 1) for x in vector] for vector, n in zip(vectors, lengths, strict=True)]
