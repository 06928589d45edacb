"""What one run of a conversation leaves to the next: a transcript that a model can go on from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from footprint import Denied
from footprint.frozen import FrozenDict, FrozenList
from footprint.journal import Journal
from footprint.records import Begin, Finish, Note
from footprint.state import Growing, State, apply, from_deltas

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
    calls = transcript.buffer[transcript.length - 1].get("calls", ())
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
    before = dict(state)
    for record in (record for record in journal.records if record.path.count("#") == 1):
        if type(record) is Begin and record.kind == "tool" and record.detail["id"] in known:
            begun[record.path] = record.detail
            known[record.detail["id"]] = MAY_HAVE_RUN, True
        elif type(record) is Finish and (call := begun.get(record.path)):
            known[call["id"]] = _result_of(record, "retold" in call)
            apply(state, from_deltas(before, record.writes))
        elif type(record) is Note and record.type == "tool.start":
            known[record.data["call_id"]] = MAY_HAVE_RUN, True
        elif type(record) is Note and record.type == keys.SETTLED:
            known[record.data["id"]] = record.data["content"], "error" in record.data
    return [tool_entry(call, *known[call["id"]]) for call in calls]


def _result_of(finish: Finish, was_to_be_retold: bool) -> tuple[Any, bool]:
    if finish.error:
        return MAY_HAVE_RUN if finish.error["type"] == Denied.__name__ else "This call failed.", True
    if was_to_be_retold:  # a hook may have been about to mask it
        return "This call ran, but was interrupted before its result could be given.", True
    return finish.value, False


def _was_refused(journal: Journal) -> bool:
    """Whether the run failed because its request, as written, can't be answered."""
    if journal.status != "failed":
        return False
    last = next((r for r in reversed(journal.records) if type(r) is Finish and r.error), None)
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
