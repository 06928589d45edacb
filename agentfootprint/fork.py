"""Where an agent's fork begins, and what is changed in the part that it copies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from footprint import InvalidUsage
from footprint.codec import digest
from footprint.fork import Cut, check_point
from footprint.frozen import FrozenDict, FrozenList
from footprint.records import Begin, Commit, Enter, Finish, Record, ends_stage, labelled

from . import keys
from .messages import Entry
from .transcript import text_of, tool_entry


def fork_agent(
    records: list[Record], at: int, without: Sequence[str], results: Mapping[str, Any], *, anew: bool = False
) -> Cut:
    """The records before iteration `at`, as if those injections had never been and those results had come.

    Any change lays the prompt out anew. `anew` asks for that alone.
    """
    stages = [(n, record) for n, record in enumerate(records) if ends_stage(record)]
    starts = [before + 1 for (before, _), (_, r) in pairwise(stages) if r.path.startswith("compose#")]
    check_point(at, len(starts), "an iteration")
    kept, later = records[: starts[at - 1]], records[starts[at - 1] :]
    injections = [row for catalog in _values(records, keys.CATALOG) for row in catalog]
    require_known("injection", without, [row[0] for row in injections])
    require_known("call", results, [call["id"] for call in _calls(records)])
    results = {call_id: text_of(value) for call_id, value in results.items()}

    editor = _Editor(without, results)
    kept = [editor.record(record) for record in kept]
    added = _heard(next(record for record in later if ends_stage(record)))
    if (without or results or anew) and editor.head:
        rewrite = FrozenDict(role="rewrite", cause="fork")
        if any(row[0] in without and ("tools" in row[4] or row[1] == "skill") for row in injections):
            # Or the layout would only withdraw those tools, and the model could still read of them.
            head = {key: value for key, value in editor.head.items() if key not in ("deferred", "hidden")}
            rewrite = FrozenDict(rewrite, head=FrozenDict(head, tools=FrozenList()))
        added.append(rewrite)
    last = kept[-1]
    assert isinstance(last, Commit)
    kept[-1] = replace(last, writes=[*last.writes, *((keys.TRANSCRIPT, "append", each) for each in added)])

    given, seen = [], Counter[str]()
    for call in _calls(later):
        label = labelled(call["name"], digest(call["args"]))
        if call["id"] in results:
            given.append([label, seen[label], results[call["id"]]])
        seen[label] += 1
    return Cut(kept, given)


class _Editor:
    """Changes a run's own records, which it must be given in order."""

    def __init__(self, without: Sequence[str], results: Mapping[str, str]) -> None:
        self._without, self._results = without, results
        self._call_ids: dict[str, str] = {}
        self._dropped: list[bool] = []
        """For each entry that the parent's prompt still keeps, whether the fork leaves it out."""
        self.head: Mapping[str, Any] = {}

    def record(self, record: Record) -> Record:
        path = record.path
        if type(record) is Enter and not path:
            state = {key: value for key, value in record.state.items() if key != keys.HEARD}
            if keys.TRANSCRIPT in state:
                state[keys.TRANSCRIPT] = FrozenList(filter(None, map(self._entry, state[keys.TRANSCRIPT])))
            return replace(record, state=FrozenDict(state))
        if type(record) is Commit and "/" not in path:
            return replace(record, writes=list(self._writes(record)))
        if type(record) is Begin and record.kind == "tool" and path.count("#") == 1:
            self._call_ids[path] = record.detail["id"]
        elif type(record) is Finish and self._call_ids.get(path) in self._results:
            return replace(record, value=self._results[self._call_ids[path]], error=None)
        return record

    def _writes(self, commit: Commit) -> Iterator[Any]:
        for write in commit.writes:
            if write[0] == keys.TRANSCRIPT:
                if entry := self._entry(write[2]):
                    yield write[0], write[1], entry
            elif write[0] != keys.HEARD:  # it counts an inbox, and the fork has a new one
                yield write

    def _entry(self, entry: Entry) -> Entry | None:
        role, dropped = entry["role"], entry.get("context", entry.get("data")) in self._without
        if "replace" in entry:  # what compaction left of a result would hide the new one
            others = {id: content for id, content in entry["replace"].items() if id not in self._results}
            entry = FrozenDict(entry, replace=FrozenDict(others))
        if role == "rewrite":
            self.head = entry.get("head", self.head)
            if "keep" in entry:  # a cut must fall where it fell, or it could part a call from its result
                before, spared = self._dropped, entry.get("spare", ())
                last = before[max(len(before) - entry["keep"], 0) :]
                self._dropped = [*(before[at] for at in spared), *last]
                spare = FrozenList(before[:at].count(False) for at in spared if not before[at])
                entry = FrozenDict(entry, keep=last.count(False), spare=spare)
            if entry.get("summary"):
                self._dropped.insert(0, False)
        elif role not in ("tools", "shorten") and "context" not in entry:
            self._dropped.append(dropped)
        if role == "tool" and entry["id"] in self._results:
            return tool_entry(entry, self._results[entry["id"]])
        return None if dropped else entry


def _heard(compose: Record) -> list[Entry]:
    """The messages sent to the run that this iteration took in. The fork's own inbox doesn't have them."""
    entries = _values([compose], keys.TRANSCRIPT)
    return [each for each in entries if each["role"] == "user" and not {"data", "context"} & each.keys()]


def _values(records: Iterable[Record], key: str) -> Iterator[Any]:
    """What `key` started as or was given, at any depth."""
    for record in records:
        if type(record) is Enter and key in record.state:
            yield record.state[key]
        elif type(record) is Commit:
            yield from (write[2] for write in record.writes if write[0] == key)


def _calls(records: Iterable[Record]) -> Iterator[Entry]:
    """The calls of the run's own agent. A sub-agent numbers its calls anew, so their ids would clash."""
    for value in _values((record for record in records if "/" not in record.path), keys.TRANSCRIPT):
        for entry in [value] if isinstance(value, Mapping) else value:
            yield from entry.get("calls", ())


def require_known(what: str, given: Iterable[str], known: Sequence[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise InvalidUsage(
            f"This run has no {what} {unknown[0]!r}. It has: {', '.join(dict.fromkeys(known)) or 'none'}."
        )
