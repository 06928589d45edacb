"""Reading runs from a store, and conversations: runs that each start from the state that the last one left.

A conversation's log only lists its runs, as `["run", id, nonce]`, or `["deleted", id, nonce]` once gone.
"""

from __future__ import annotations

import json
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .errors import Conflict, DamagedRecord
from .identity import Identity
from .in_memory import DefaultStore
from .journal import Journal
from .records import RowReader
from .state import State
from .store import Log, Store

CARRIERS: dict[str, Callable[[State, Journal | None], None]] = {}
"""By kind of runnable: readies a run's last state for the next run. Given None, a run was deleted."""

_CACHED_CONVERSATIONS = 256


def conversation_log(identity: Identity, runnable: str) -> Log:
    return Log(
        "conversation", json.dumps([identity.user, identity.conversation, runnable]), identity, runnable
    )


async def read_journal(store: Store, log: Log, first: int | None = None) -> Journal | None:
    """A run's own records, or its `first` few, without what it inherits."""
    rows = await store.read(log)
    if rows == [DefaultStore.SPENT]:
        raise Conflict(
            f"Run {log.id!r} has already finished. To keep finished runs, give the builder a .store()."
        )
    try:
        return Journal(RowReader().read(rows[:first])) if rows else None
    except DamagedRecord as error:
        raise DamagedRecord(f"Can't read run {log.id!r}. {error}") from error


@dataclass(slots=True)
class History:
    """What the first `length` rows of a conversation add up to."""

    state: State
    length: int = 0
    row: Any = None
    """The last of those rows, by which a cached history is known to be still true."""
    last: Journal | None = None
    """The last run, if it may yet go on."""
    later: int = 0
    """How many runs follow, when reading up to one of them: it counts too."""
    before: State | None = None
    """What the last run started from, so that reading that run needs no earlier one."""


class Conversations:
    """Reads runs and histories. It remembers recent ones, so a new turn costs no more than the first."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._recent: OrderedDict[Any, History] = OrderedDict()

    async def load(self, log: Log) -> Journal | None:
        """A run with the state that it inherited."""
        journal = await read_journal(self.store, log)
        if journal and journal.opening.info.get("inherits"):
            history = await self.history(
                conversation_log(journal.owner, journal.opening.name), journal.run_id
            )
            journal.base = history.state
        return journal

    async def history(self, log: Log, until: str | None = None) -> History:
        """The whole conversation, or the part before the run `until`."""
        history, rows = await self._unread(log, until)
        deleted = {row[1]: position for position, row in enumerate(rows) if row[0] == "deleted"}
        runs = [position for position, row in enumerate(rows) if row[0] == "run"]
        start, kind = history.length, "agent"
        for count, position in enumerate(runs):
            run_id, gone = rows[position][1], deleted.get(rows[position][1], -1) > position
            if run_id == until and not gone:
                return History(history.state, history.length, later=len(runs) - count)
            journal = None if gone else await read_journal(self.store, Log("run", run_id, log.owner))
            if journal and journal.owner == log.owner:
                journal.base, kind = history.state, journal.opening.info["kind"]
                state = journal.final_state()
            else:
                journal, state = None, dict(history.state)
            end = runs[count + 1] if count + 1 < len(runs) else len(rows)
            if carry := CARRIERS.get(kind):
                if journal:
                    carry(state, journal)
                if not (journal or gone) or any(row[0] == "deleted" for row in rows[position:end]):
                    carry(state, None)
            history = History(state, start + end, rows[end - 1], before=history.state)
            if position == runs[-1] and journal and journal.status != "done":
                history.last = journal
            elif max(deleted.values(), default=-1) < end:
                self.remember(log, history)
        return History(history.state, start + len(rows), history.row, history.last)

    def remember(self, log: Log, history: History) -> None:
        self._recent.pop(log.key, None)
        self._recent[log.key] = history
        if len(self._recent) > _CACHED_CONVERSATIONS:
            self._recent.popitem(last=False)

    def forget(self, log: Log) -> None:
        self._recent.pop(log.key, None)

    async def _unread(self, log: Log, until: str | None) -> tuple[History, list[Any]]:
        if known := self._recent.get(log.key):
            first, *rows = await self.store.read(log, known.length - 1) or [None]
            if first == known.row and all(row[0] == "run" for row in rows):
                if until is None or any(row[1] == until for row in rows):
                    return known, rows
                if known.row[:2] == ["run", until] and known.before is not None:
                    return History(known.before, known.length - 1), [first, *rows]
            self._recent.pop(log.key, None)
        return History({}), await self.store.read(log)
