"""What one run of a conversation leaves to the next: a transcript that a model can go on from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from footprint import Denied
from footprint.frozen import FrozenDict, FrozenList
from footprint.journal import Journal
from footprint.records import Begin, Finish, Note, Record, ends_stage, name_at
from footprint.state import Growing, State, Write, apply, from_deltas

from . import keys
from .messages import Entry
from .models.errors import BadRequest
from .transcript import MAY_HAVE_RUN, NOT_RUN, tool_entry


def carry(state: State, journal: Journal | None) -> None:
    """Ready a run's last state for the next run of its conversation."""
    for key in keys.PER_RUN:
        state.pop(key, None)
    if keys.TRANSCRIPT not in state:
        return
    transcript = Growing.of(state[keys.TRANSCRIPT])
    if journal and _was_refused(journal):
        transcript = Growing.of(_without_new_media(transcript.snapshot()))
    calls = transcript.last.get("calls", ())
    closing = _close(calls, journal, state) if journal else [FrozenDict(role="rewrite", cause="deleted")]
    for entry in closing:
        transcript = transcript.plus(entry)
    state[keys.TRANSCRIPT] = transcript


def _close(calls: Sequence[Entry], journal: Journal, state: State) -> list[Entry]:
    """Results for the calls that a run left unanswered, which say what is known. Their writes are kept."""
    if not calls:
        return []
    known: dict[str, tuple[Any, bool]] = {call["id"]: (NOT_RUN, True) for call in calls}
    begun: dict[str, Entry] = {}
    merged: Sequence[Write] = ()
    unmerged: dict[str, Sequence[Write]] = dict.fromkeys(known, ())  # a crash left no time to merge these
    for record in _last_stage(journal):
        if type(record) is Begin and record.kind == "tool" and record.detail["id"] in known:
            begun[record.path] = record.detail
            known[record.detail["id"]] = MAY_HAVE_RUN, True
        elif type(record) is Finish and (call := begun.get(record.path)):
            known[call["id"]] = _result_of(record, "retold" in call)
            unmerged[call["id"]] = from_deltas(state, record.writes)
        elif type(record) is Note and record.type == "tool.start":
            known[record.data["call_id"]] = MAY_HAVE_RUN, True
        elif type(record) is Note and record.type == keys.SETTLED:
            known[record.data["id"]] = record.data["content"], "error" in record.data
            unmerged[record.data["id"]] = ()
        elif type(record) is Note and record.type == keys.SETTLED_WRITES:
            merged = record.data["writes"]
    apply(state, _without_clashes([merged, *unmerged.values()]))
    return [tool_entry(call, *known[call["id"]]) for call in calls]


def _last_stage(journal: Journal) -> list[Record]:
    """The records of the stage that never committed, but not those of its sub-agents."""
    records = takewhile(
        lambda record: not ends_stage(record) or record.path[0] == "@", reversed(journal.records)
    )
    return [record for record in records if record.path.count("#") == 1][::-1]


def _without_clashes(groups: Sequence[Sequence[Write]]) -> Iterator[Write]:
    """Where several replaced a key's value, none of them is the right one."""
    setters = Counter(key for group in groups for key in {w[0] for w in group if w[1] == "set"})
    return (write for group in groups for write in group if setters[write[0]] < 2)


def _result_of(finish: Finish, was_to_be_retold: bool) -> tuple[Any, bool]:
    if finish.error:
        return MAY_HAVE_RUN if finish.error["type"] == Denied.__name__ else "This call failed.", True
    if was_to_be_retold:  # a hook may have been about to mask it
        return "This call ran, but was interrupted before its result could be given.", True
    return finish.value, False


def _was_refused(journal: Journal) -> bool:
    """Whether the run's last request, as written, can't be answered."""
    own = (r for r in reversed(journal.records) if type(r) is Finish and r.path.count("#") == 1)
    last = next((finish for finish in own if name_at(finish.path) == "model"), None)
    return bool(last and last.error and last.error["type"] == BadRequest.__name__)


def _without_new_media(entries: Sequence[Entry]) -> list[Entry]:
    """An image or a file that the model can't take would get every later turn refused as well."""
    seen = max((at + 1 for at, entry in enumerate(entries) if entry["role"] == "assistant"), default=0)
    return [*entries[:seen], *map(_without_media, entries[seen:])]


def _without_media(entry: Entry) -> Entry:
    if not isinstance(parts := entry.get("content"), list):
        return entry
    told = [
        p if isinstance(p, str) else f"[An attached {p['type']} could not be read, and is left out.]"
        for p in parts
    ]
    return FrozenDict(entry, content=FrozenList(told))
