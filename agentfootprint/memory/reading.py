"""Recall: what a strategy may read, and how its choice is put to the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from footprint.codec import checksum
from footprint.frozen import freeze

from .. import keys
from ..context.context import Context
from ..context.prompt import prompt_of
from ..messages import Entry, message_of
from .collection import Collection
from .identifiers import identifiers
from .store import DERIVED, Match, MemoryRecord, digest
from .text import clip, dated, tokens_in
from .turn import gist
from .types import MemoryType

DEFAULT_TOKENS = 4000
_LINE_TOKENS = 12  # a date, a speaker and indents


@dataclass
class Reader:
    """One shelf, for one message. A type may have narrowed it to `matching`."""

    collection: Collection
    message: str
    matching: list[Match] | None = None
    tokens: int = DEFAULT_TOKENS
    """The most that is injected. A strategy may set it."""

    async def newest(self, limit: int) -> list[MemoryRecord]:
        if self.matching is not None:
            return sorted((match.record for match in self.matching), key=lambda r: -r.created)[:limit]
        records = await self.collection.store.recent(self.collection.shelf, limit + 1)
        return [record for record in records if DERIVED not in record.tags][:limit]

    async def relevant(self, limit: int) -> list[Match]:
        if self.matching is not None:
            return self.matching[:limit]
        matches = await self.collection.search(self.message, limit + 1)
        return [match for match in matches if DERIVED not in match.record.tags][:limit]

    async def derived(self, id: str) -> list[MemoryRecord]:
        """A record made from the whole shelf, unless the message is about one thing on it, or nothing."""
        if self.matching is not None and (not self.matching or identifiers(self.message)):
            return []
        return await self.collection.store.get(self.collection.shelf, [id])


def present(
    ctx: Context[Any], injection: str, type: MemoryType, reader: Reader, records: Sequence[MemoryRecord]
) -> dict[str, str]:
    """A line for each of the first records that fit, by id, except those that the prompt already holds."""
    me, kept = ctx.state.frame.run.journal.owner, prompt_of(ctx.state).kept
    earlier = [str(entry["content"]) for entry in kept if entry.get("data") == injection]
    shown, relied_on = "\n".join(earlier) + "\n", set[int]()
    if type.repeats_the_transcript and me.conversation:
        heard = _still_heard(kept, {record.data.get("heard") for record in records if record.owner == me})
        records = [r for r in records if r.owner != me or r.data.get("heard") not in heard]
    room, lines = reader.tokens, dict[str, str]()
    latest = max(records, key=lambda record: record.created, default=None)
    for record in records:
        # One long memory is cut rather than allowed to crowd out the rest.
        share = (room if len(records) == 1 else min(room, max(reader.tokens // 3, 150))) - _LINE_TOKENS
        if lines and share < 2 * _LINE_TOKENS and tokens_in(record.text) > share:
            break
        speaker = "" if record.owner.user == me.user else "(from another user) "
        line = dated(record, speaker + clip(type.show(record, share, reader.message), share))
        # A fact that holds again must follow the one that had replaced it.
        is_restated = type.supersedes and record is latest and not shown.endswith(f"{line}\n")
        if is_restated or f"{line}\n" not in shown:
            lines[record.id] = line = clip(line, room)
            room -= tokens_in(line + "\n")
        else:
            relied_on.update([checksum(text) for text in earlier if f"{line}\n" in f"{text}\n"][-1:])
    if relied_on != set(ctx.state.get(keys.RELIED_ON + injection, ())):
        ctx.state.put((keys.RELIED_ON + injection, "set", freeze(sorted(relied_on))))
    in_order = records if reader.matching is not None else sorted(records, key=lambda record: record.created)
    return {record.id: lines[record.id] for record in in_order if lines.get(record.id)}


def _still_heard(kept: Sequence[Entry], wanted: set[Any]) -> set[Any]:
    """Those of the `wanted` digests that are of earlier messages in the prompt. Most are of recent ones."""
    said = (entry for entry in reversed(kept) if entry["role"] == "user" and "data" not in entry)
    missing = set(wanted)
    for entry in islice(said, 1, None):
        if not missing:
            break
        missing.discard(digest(gist(message_of(entry).text)))
    return wanted - missing
