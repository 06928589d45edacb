"""Totals of usage, tool calls and time, over any number of runs."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from footprint import Event, Result, Trace, Usage
from footprint.limits import usage_of
from footprint.listeners import Watched

from .facts import Outline, subject

_MOST_NAMES = 1000


@dataclass(slots=True)
class Tally:
    calls: int = 0
    """Those that ended, well or badly. Retries of one call don't add to it."""
    errors: int = 0
    retries: int = 0
    refused: int = 0
    """Tool calls that were invalid or denied, and so never ran."""
    seconds: float = 0
    slowest: float = 0
    usage: Usage = field(default=Usage(cost=0.0))

    def count(self, seconds: float, failed: bool = False) -> None:
        self.calls += 1
        self.errors += failed
        self.seconds += seconds
        self.slowest = max(self.slowest, seconds)


class Summary:
    """Give it to `.recorder(...)`, or make one from finished runs with `Summary.of`. It prints as a table."""

    def __init__(self) -> None:
        self.runs: Counter[str] = Counter()
        """How often a run came to rest with each status. One that paused and went on counts for both."""
        self.seconds = 0.0
        """Running time, without the time spent paused."""
        self.usage = Usage(cost=0.0)
        """All spending, that of coding agents and memory too."""
        self.models: dict[str, Tally] = defaultdict(Tally)
        self.tools: dict[str, Tally] = defaultdict(Tally)
        self._lock = threading.Lock()

    @classmethod
    def of(cls, *runs: Result[Any] | Trace) -> Self:
        summary = cls()
        for run in runs:
            trace = run if isinstance(run, Trace) else run.trace
            copied = trace.journal.copied
            with summary.watch(Watched(trace.journal, "", trace.name, "")) as hear:
                for event in trace.events:
                    if (event.seq or 0) >= copied:
                        hear(event)
        return summary

    @contextmanager
    def watch(self, watched: Watched) -> Iterator[Callable[[Event], None]]:
        outline, began, last = Outline(watched), dict[str, float](), 0.0
        records, prefix, counted = watched.journal.records, watched.path and watched.path + "/", 0

        def hear(event: Event) -> None:
            nonlocal last, counted
            if event.seq is None:
                return
            outline.catch_up(event)
            counted = counted if last else event.seq
            spent, counted = usage_of(records[counted : event.seq + 1], prefix), event.seq + 1
            if not last or event.type == "run.resume":
                began.clear()
                began[""] = last = event.time
            with self._lock:
                self.seconds += event.time - last
                self.usage += spent
                self._count(event, outline, began)
            last = event.time

        yield hear

    def _count(self, event: Event, outline: Outline, began: dict[str, float]) -> None:
        def took() -> float:  # a sub-agent that paused was started by an earlier holder
            return event.time - began.pop(subject(event.path), began[""])

        match event.type:
            case "model.start" | "tool.start":
                began[subject(event.path)] = event.time
            case "model.end":
                tally = self.models[outline.answerer(event)]
                tally.count(took())
                tally.usage += event.usage
            case "error.model":
                self.models[outline.model(event)].count(took(), failed=True)
            case "model.retry":
                self.models[event.model].retries += 1
            case "tool.end" | "error.tool":
                self.tools[event.name].count(took(), failed=event.type == "error.tool")
            case "tool.retry":
                self.tools[event.name].retries += 1
                self.tools[event.name].seconds += took()
            case "tool.reject" | "permission.deny":
                known = event.name in self.tools or len(self.tools) < _MOST_NAMES  # models make names up
                self.tools[event.name if known else "(others)"].refused += 1
            case "run.end":
                self.runs[event.status] += 1

    def __str__(self) -> str:
        rows = [
            ["", "calls", "errors", "retries", "refused", "seconds", "slowest", "in", "cached", "out", "cost"]
        ]
        with self._lock:
            for kind, tallies in (("model", self.models), ("tool", self.tools)):
                for name, t in sorted(tallies.items()):
                    counts = [t.calls, t.errors, t.retries, t.refused, f"{t.seconds:.3f}", f"{t.slowest:.3f}"]
                    used = [t.usage.input_tokens, t.usage.cache_read_tokens, t.usage.output_tokens]
                    spent = [*used, dollars(t.usage.cost)] if kind == "model" else [""] * 4
                    rows.append([f"{kind} {repr(name)[1:-1]}", *map(str, [*counts, *spent])])
            runs = ", ".join(f"{count} {status}" for status, count in sorted(self.runs.items()))
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows]
        return "\n".join(
            [f"Runs: {runs or 'none'}; {self.seconds:.3f} s; {dollars(self.usage.cost)}", *lines]
        )


def dollars(cost: float | None) -> str:
    return "cost unknown" if cost is None else f"${cost:.4f}"
