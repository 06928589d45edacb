"""A new run that starts from part of another."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from .errors import InvalidUsage
from .records import Begin, Finish, Record, ends_stage


class Cut(NamedTuple):
    """What a fork starts from."""

    kept: list[Record]
    """The parent's records before the fork's point, as the fork has them."""
    given: Sequence[Sequence[Any]] = ()
    """Results for calls beyond that point: the label, how many such calls come first, and the value."""


def check_point(at: Any, last: int, what: str) -> None:
    if type(at) is not int or not 1 <= at <= last:
        span = f"from 1 to {last}" if last else "which has none"
        raise InvalidUsage(f"at={at!r} must be {what} of this run, {span}.")


def up_to_step(records: list[Record], at: int, without: Sequence[str], results: Mapping[str, Any]) -> Cut:
    """The records that came before step `at`."""
    if without or results:
        raise InvalidUsage("without= and results= change an agent's run. Fork the agent itself.")
    ends = [1, *(n + 1 for n, record in enumerate(records) if ends_stage(record))]
    check_point(at, len(ends), "a step")
    return Cut(records[: ends[at - 1]])


class Inheritance:
    """The parent's results, by the name and arguments of their effects. Model calls are never inherited.

    Equal calls get the parent's results in order, and then the last of them again.
    """

    def __init__(self, fork: Sequence[Record], facts: Mapping[str, Any], later: Sequence[Record]) -> None:
        """`later` holds the parent's records beyond the fork's point, if they are at hand."""
        self._results: dict[str, list[Finish]] = defaultdict(list)
        for label, finish in _results(later):
            self._results[label].append(finish)
        for label, position, value in facts.get("given", ()):
            queue = self._results[label]
            known = queue[position] if position < len(queue) else Finish("", 0)
            queue[position : position + 1] = [replace(known, value=value)]
        for label, finish in dict(_results(fork[: facts["start"]])).items():
            self._results.setdefault(label, [finish])
        self._taken = Counter(label for label, _ in _results(fork[facts["start"] :]))
        # Content has no arguments to know it by, so it holds only while the fork still is as its parent was.
        first_stage = takewhile(lambda record: not ends_stage(record), later)
        self._content = {
            finish.path: finish
            for begin, finish in _finished(list(first_stage))
            if begin.kind == "content" and begin.path.count("#") == 1
            if not (finish.reads and facts.get("results"))
        }

    def has(self, label: str) -> bool:
        return label in self._results

    def take(self, kind: str, label: str, path: str) -> Finish | None:
        if kind == "content":
            return self._content.get(path)
        if kind == "model" or label not in self._results:
            return None
        self._taken[label] += 1
        queue = self._results[label]
        return queue[min(self._taken[label], len(queue)) - 1]


def _finished(records: Sequence[Record]) -> list[tuple[Begin, Finish]]:
    """The effects that succeeded, but not the steps of another, whose arguments tell too little."""
    begins = {record.path: record for record in records if type(record) is Begin}
    ends = {record.path: record for record in records if type(record) is Finish and not record.error}
    return [
        (begin, ends[path])
        for path, begin in begins.items()
        if path in ends and path.rpartition("/")[0] not in begins
    ]


def _results(records: Sequence[Record]) -> list[tuple[str, Finish]]:
    return [
        (begin.path.rpartition("/")[2].partition("~")[0], finish)
        for begin, finish in _finished(records)
        if begin.kind not in ("model", "content")
    ]
