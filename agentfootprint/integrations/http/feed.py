"""One run's public events, which any number of clients read at their own pace."""

from __future__ import annotations

import asyncio
import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, TypeAlias

from footprint import Event, Identity, Result, Runnable
from footprint.events import EventView
from footprint.records import Note, Record
from footprint.store import Log

from .public import Json, View, summary
from .sse import dumps, frame

Key: TypeAlias = tuple[str, str | None, str]
Position: TypeAlias = tuple[int, int, int]
"""A record's number, an event's number within it, and the count of live events since.

The first two come from the journal, so a position means the same in every process.
"""
Entry: TypeAlias = tuple[int, int, int, str, str | Json]
"""A position, a path, and a token's text or any other event."""

START: Position = (-1, 0, 0)
PAST_ALL_TOKENS = 10**12 - 1
"""The last part of a crash's position, which follows whatever the dead process streamed."""
MAX_TOKENS = 20_000
"""Past this, a run's older tokens are dropped. Its whole messages stay."""
_TOKEN_BYTES, _EVENT_BYTES, _FEED_BYTES = 180, 600, 3000  # of Python's own, beside the text
_BATCH = 1000
_OF_AN_END = ("output", "pauses", "retry_after")


def position_of(event_id: str) -> Position | None:
    if not (match := re.fullmatch(r"([0-9]{1,12})-([0-9]{1,12})-([0-9]{1,12})", event_id)):
        return None
    return int(match[1]), int(match[2]), int(match[3])


def _stage(path: str) -> str:
    return path.rpartition("/")[0]


class Feed:
    def __init__(self, runnable: Runnable[Any], run_id: str, owner: Identity, expose: Sequence[str]) -> None:
        self.run_id, self.owner = run_id, owner
        self.key: Key = Log("run", run_id, owner).key
        self.view = View(runnable, expose)
        self.entries: list[Entry] = []
        self.summary: Json = {"status": "running"}
        self.writers = 0
        """How many holds on the run this process has, or is waiting for."""
        self.next_probe = 0.0
        """When a waiting client may next ask whether anyone still holds the run."""
        self.bytes = _FEED_BYTES
        self.waiters: list[asyncio.Future[None]] = []
        self.clipped: dict[str, Position] = {}
        """By path: the last token that was dropped."""
        self._runnable = runnable
        self._seq, self._nth, self._live = START
        self._heard = self._caught_up = -1
        self._of_record = self._tokens = 0

    @property
    def last(self) -> Position:
        return self._seq, self._nth, self._live

    @property
    def records(self) -> int:
        """How many of the run's records it has taken in."""
        return self._heard + 1

    def add(self, event: Event, is_void: bool = False) -> None:
        if event.type == "stream.token":
            if self.view.speaker(event.path) is not None:
                self._add_token(event.path, event.text)
            return
        if event.seq is not None:
            if event.seq <= self._caught_up:
                return
            self._heard, self._of_record = event.seq, self._of_record * (event.seq == self._heard) + 1
        if is_void or (data := self.view.show(event)) is None:
            return
        if event.type == "model.replace":
            return self._replace(event, data)
        if event.seq is None:
            self._live += 1
        else:
            self._seq, self._nth, self._live = event.seq, (self._nth + 1) * (event.seq == self._seq), 0
        if event.type == "run.start":
            data["run_id"] = self.run_id
        self._append(event.path, data)

    def catch_up(self, records: Sequence[Record], end: int) -> None:
        """Add what the records before number `end` imply, if it happened while nobody here listened."""
        view = EventView(records, self.run_id)
        start = max(self._heard, self._caught_up + 1)
        replaced = {
            _stage(r.path) for r in records[start:end] if type(r) is Note and r.type == "model.replace"
        }
        for seq in range(start, end):
            for event in list(view.events(seq))[self._of_record * (seq == self._heard) :]:
                self.add(event, event.type == "model.end" and _stage(event.path) in replaced)
        self._heard = self._caught_up = max(self._heard, end - 1)

    def settle(self, result: Result[Any]) -> None:
        """Take in the run as it stands. If it is at rest, its last event gets the output or the pauses."""
        records = result.journal.records
        if len(records) <= self._heard:  # a later hold has got further already
            return
        self.catch_up(records, len(records))
        self.summary = summary(result, self._runnable)
        if result.journal.ending:
            events = (entry[4] for entry in reversed(self.entries) if isinstance(entry[4], dict))
            ending = next(event for event in events if event["type"] == "run.end")
            self.bytes += 0 if "output" in ending else len(repr(self.summary))
            ending |= {name: self.summary[name] for name in _OF_AN_END if name in self.summary}

    def wake(self) -> None:
        while self.waiters:
            if not (waiter := self.waiters.pop()).done():
                waiter.set_result(None)

    def _append(self, path: str, data: Json) -> None:
        self.entries.append((*self.last, path, data))
        self.bytes += _EVENT_BYTES + len(repr(data))
        self.wake()

    def _replace(self, event: Event, data: Json) -> None:
        """A hook's reply, in words that clients know already: a reset, and a whole message."""
        assert event.seq is not None
        path = _stage(event.path)
        self._seq, self._nth, self._live = event.seq, 0, 0
        if not self.entries or self.entries[-1][3] != path:  # else it was reset live
            self._append(path, {"type": "stream.reset", "path": path, "agent": data["agent"]})
        self._nth = 1
        self._append(path, {**data, "type": "model.end", "path": path})

    def _add_token(self, path: str, text: str) -> None:
        self._live += 1
        self.entries.append((self._seq, self._nth, self._live, path, text))
        self.bytes += _TOKEN_BYTES + len(text)
        self._tokens += 1
        if self._tokens > MAX_TOKENS:
            self._drop_older_tokens()
        if self.waiters:
            self.wake()

    def _drop_older_tokens(self) -> None:
        kept = []
        for entry in self.entries:
            if isinstance(entry[4], str) and self._tokens > MAX_TOKENS // 2:
                self.clipped[entry[3]] = entry[:3]
                self._tokens -= 1
                self.bytes -= _TOKEN_BYTES + len(entry[4])
            else:
                kept.append(entry)
        self.entries = kept


class Cursor:
    """One client's place in a feed."""

    def __init__(self, feed: Feed, after: Position) -> None:
        self.feed, self.at = feed, after
        self._muted: set[str] = set()

    def take(self) -> list[Entry]:
        """The next entries. A client that missed a token of a message waits for the whole message."""
        feed, (seq, nth, live) = self.feed, self.at
        if feed.clipped:
            self._muted.update(path for path, last in feed.clipped.items() if last > self.at)
        start = bisect_left(feed.entries, (seq, nth, live + 1))
        batch = feed.entries[start : start + _BATCH]
        self.at = batch[-1][:3] if batch else self.at
        if self._muted:
            return [e for e in batch if not (isinstance(e[4], str) and e[3] in self._muted)]
        return batch

    @property
    def is_behind(self) -> bool:
        return bool(self.feed.entries) and self.at < self.feed.entries[-1][:3]


class Frames:
    """Spells a feed's entries as our own events."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._token_heads: dict[str, str] = {}

    def __call__(self, entries: Sequence[Entry]) -> str:
        frames = []
        for seq, nth, live, path, data in entries:
            if isinstance(data, str):
                head = self._token_heads.get(path) or self._token_head(path)
                frames.append(f"id: {seq}-{nth}-{live}\n{head}{dumps(data)}}}\n\n")
            else:
                frames.append(frame(data, f"{seq}-{nth}-{live}"))
        return "".join(frames)

    def _token_head(self, path: str) -> str:
        """All of a token's frame that comes before its text."""
        empty = frame({"type": "stream.token", "path": path, "agent": self._view.speaker(path), "text": ""})
        return self._token_heads.setdefault(path, empty.removesuffix('""}\n\n'))
