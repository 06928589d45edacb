"""A journal as a tree of spans, with each chart's path and each frame's changes of state."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from footprint.events import error_text
from footprint.narrative import check_text
from footprint.records import (
    Ask,
    Begin,
    Claim,
    Commit,
    End,
    Enter,
    Exit,
    Finish,
    Note,
    Record,
    Suspend,
    frame_of,
    name_at,
)
from footprint.state import State, visible
from footprint.trace import enclosing_frame

from ... import keys
from ...loop import LOOP
from ...messages import content_of
from ...result import Trace
from .pool import Pool

Span = dict[str, Any]
_SHOWN_KEYS = (keys.INPUT, keys.OUTPUT, keys.SKILLS)
_TOLD_BY_SUBFLOW = ("tool.start", "tool.end")
_LEFT_IN_DOUBT = "may have run, and was not run again"


@dataclass(slots=True)
class Frame:
    """One walk of a chart: the run, a subflow or a branch."""

    number: int
    span: Span
    nodes: Any
    clock: int
    """When its next stage can have begun."""
    iteration: Span | None = None
    iterations: int = 0
    state: State = field(default_factory=dict)
    writes: list[list[Any]] = field(default_factory=list)
    """Each as `[seq, key, value, whether it extends the old value]`."""
    taken: dict[str, int] = field(default_factory=dict)
    """How often each edge was followed, by `node:edge`."""
    at: int = 0
    """The position of the node that it has reached."""
    places: dict[str, int] = field(init=False)

    def __post_init__(self) -> None:
        self.places = {node[0]: place for place, node in enumerate(self.nodes)}


class Timeline:
    """Times are milliseconds from the run's start. An agent's stages are grouped into iterations."""

    def __init__(self, trace: Trace, pool: Pool) -> None:
        self.spans: list[Span] = []
        self.frames: dict[str, Frame] = {}
        self.gaps: list[list[int]] = []
        """The stretches when nobody held the run."""
        self.span_of: list[Span] = []
        """By record."""
        self._pool, self._states = pool, trace.states()
        self._by_path: dict[str, Span] = {}
        self._contents: set[str] = set()
        self._left_in_doubt: set[str] = set()
        self._pauses: dict[str, Span] = {}
        self._now = self._resumed = self._seq = 0
        first = min(trace.journal.copied, len(trace.records) - 1)
        self.began = trace.records[first].time
        """What a fork copied took none of its time, so all of that stands at 0."""
        for self._seq, record in enumerate(trace.records):
            before, self._now = self._now, max(self._now, round((record.time - self.began) * 1000))
            if type(record) is Claim and self._seq > max(first, 1):
                self.gaps.append([before, self._now])
            self.span_of.append(span := self._add(record))
            span["seq"] = self._seq
            if type(record) in (Enter, Commit, Finish, Ask):
                span["cause"] = self._seq
        self._close(trace.status)

    def _close(self, status: str) -> None:
        """A span without an end either still goes on with the run, or was cut short."""
        self.spans[0].update(end=self._now, status=status)
        going = set() if status == "done" else {0}
        for span in self.spans:
            if "end" in span:
                continue
            parent, is_latest = self.spans[span["parent"]], self._by_path[span["path"]] is span
            let_go = next((start for start, _ in self.gaps if start >= span["start"]), None)
            if span["kind"] in ("tool", "effect") and (let_go is not None or not is_latest):
                span.update(end=span["start"] if let_go is None else let_go, status="unfinished")
            elif parent["id"] in going or (span["kind"] == "pause" and going):
                span.update(end=self._now, status=span.get("status", status))
                going.add(span["id"])
            else:
                span.update(end=max(span["start"], parent["end"]), status="unfinished")

    def _add(self, record: Record) -> Span:
        match record:
            case Enter():
                return self._enter(record)
            case Exit():
                return self._exit(record)
            case Commit():
                return self._commit(record)
            case Begin():
                return self._begin(record)
            case Finish() | Suspend():
                return self._finish(record)
            case Ask():
                name = record.detail.get("tool") or record.kind
                span = self._pauses[record.id] = self._open("pause", name, record.path, status="paused")
                return self._show(span, {"Kind": record.kind.replace("_", " "), **_titled(record.detail)})
            case Note() if not record.is_private and record.type not in _TOLD_BY_SUBFLOW:
                span = self._open("note", record.type, record.path, end=self._now)
                if record.type.startswith("error."):
                    span["status"] = "failed"
                return self._show(span, {"Data": record.data})
            case Claim():
                self._resumed = self._now
                for id, (verdict, value) in (record.answers or {}).items():
                    if answered := self._pauses.get(id):
                        answered.update(end=self._now, status="done", note=verdict)
                        if verdict == "deny" and "/?in_doubt" in answered["path"]:
                            answered["note"] = _LEFT_IN_DOUBT
                            self._left_in_doubt.add(answered["path"].rpartition("/")[0])
                        self._show(answered, {"Answer": verdict if value is None else [verdict, value]})
            case End() if record.status in ("failed", "stopped"):
                span = self._open("end", record.status, "!end", end=self._now, status=record.status)
                return self._show(span, {"Reason": record.reason})
        return self.spans[0]

    def _open(self, kind: str, name: str, path: str, parent: Span | None = None, **facts: Any) -> Span:
        span: Span = {"kind": kind, "name": name, "path": path, "start": self._now}
        if path:
            parent = parent or self._around(path)
            span |= {"parent": parent["id"], "frame": parent["frame"]}
        span |= {"id": len(self.spans), "seq": self._seq, **facts}
        self.spans.append(span)
        self._by_path[path] = span
        return span

    def _show(self, span: Span, facts: Mapping[str, Any]) -> Span:
        shown = [[title, self._pool.add(value)] for title, value in facts.items() if value is not None]
        span.setdefault("facts", []).extend(shown)
        return span

    def _around(self, path: str) -> Span:
        """The effect or stage that holds `path`."""
        while path := path.rpartition("/")[0]:
            if "#" in path.rpartition("/")[2]:
                return self._stage(path)
            if path in self._by_path:
                return self._by_path[path]
        return self.spans[0]

    def _stage(self, path: str) -> Span:
        """A stage is recorded only as it ends, so its span opens with the first record that names it."""
        if path in self._by_path:
            return self._by_path[path]
        frame, name = self.frames[frame_of(path)], name_at(path)
        start = max(frame.clock, self._resumed)
        if frame.span["kind"] == "flow":
            span = self._open("stage", name, path, frame.span, start=start)
        elif frame.span["kind"] == "agent" and name == "compose":
            frame.iterations += 1
            span = frame.iteration = self._open(
                "iteration", f"Iteration {frame.iterations}", path, frame.span, start=start
            )
        else:
            span = self._by_path[path] = frame.iteration or frame.span
            if frame.iteration:
                span.pop("end", None)
        if (place := frame.places.get(_node_name(path))) is not None and span is not frame.span:
            span.setdefault("nodes", []).append(place)
        return span

    def _enter(self, record: Enter) -> Span:
        _, state = next(self._states)
        is_agent, number = record.info["kind"] == "agent", len(self.frames)
        shape = LOOP.shape if is_agent else record.info.get("shape")
        kind = "agent" if is_agent else "flow" if shape else "stage"  # a branch of one stage has no shape
        span = self._open(kind, record.name, record.path, frame=number)
        frame = Frame(number, span, shape["nodes"] if shape else (), self._now, state=state)
        span["entered"] = self._seq
        if record.info.get("shared"):
            span["shares"] = self.frames[enclosing_frame(record.path)].number
        else:
            given = {key: visible(value) for key, value in state.items() if _is_shown(key)}
            frame.writes = [[self._seq, key, self._pool.add(value), 0] for key, value in given.items()]
            asked = content_of(given[keys.INPUT][-1]["content"]) if is_agent else given.get("input", given)
            self._show(span, {"Input": asked or None})
        self.frames[record.path and record.path + "/"] = frame
        return span

    def _exit(self, record: Exit) -> Span:
        frame = self.frames[record.path and record.path + "/"]
        frame.span["end"] = self._now
        if frame.iteration:  # a turn hook's last effects have opened it again
            frame.iteration.setdefault("end", self._now)
        if record.key is not None and "shares" not in frame.span:
            frame.span["output"] = record.key
            self._show(frame.span, {"Output": visible(frame.state.get(record.key))})
        return frame.span

    def _commit(self, record: Commit) -> Span:
        frame, span = self.frames[frame_of(record.path)], self._stage(record.path)
        _, state = next(self._states)
        frame.clock = self._now
        if span is not frame.span:
            span["end"] = self._now
        for key, op, value, *_ in record.writes:
            if _is_shown(key):
                extends = op == "append" or (op != "set" and isinstance(value, list | dict | str))
                added = [value] if op == "append" else value if extends or op == "set" else state[key]
                frame.writes.append([self._seq, key, self._pool.add(added), int(extends)])
        if (place := frame.places.get(_node_name(record.path))) is not None:
            _, kind, edges, _ = frame.nodes[place]
            label = {"decide": str(record.outcome), "loop": "again" if record.outcome else "done"}.get(
                kind, ""
            )
            edge = next((n for n, (text, _) in enumerate(edges) if text == label), 0)
            frame.taken[f"{place}:{edge}"] = frame.taken.get(f"{place}:{edge}", 0) + 1
            frame.at = edges[edge][1]
            if span["kind"] == "stage" and record.outcome is not None:
                span["note"] = label or ", ".join(map(str, record.outcome))
        if span["kind"] == "stage":
            checks = "\n".join(map(check_text, record.checks))
            reads = ", ".join(key for key in record.reads if key[0] != "@")
            self._show(span, {"Chose": span.get("note"), "Checked": checks or None, "Read": reads or None})
        return span

    def _begin(self, record: Begin) -> Span:
        around = self._around(record.path)
        if record.kind == "model" and around["kind"] == "iteration":
            bars = around.setdefault("bars", [])
            bars[:] = [*(bar for bar in bars if len(bar) == 2), [self._now]]  # a crash may have cut one short
            self._by_path[record.path] = around
            return around
        span = self._open("tool" if record.kind == "tool" else "effect", name_at(record.path), record.path)
        span["safety"] = record.safety
        if record.kind == "content":
            self._contents.add(record.path)
        args = record.detail.get("args") if isinstance(record.detail, Mapping) else None
        return self._show(span, {"Arguments": args or None})

    def _finish(self, record: Finish | Suspend) -> Span:
        span = self._by_path.get(record.path) or self._open("effect", name_at(record.path), record.path)
        if span["kind"] == "iteration":
            span["bars"][-1][1:] = [self._now]
            if not (isinstance(record, Finish) and record.error):
                return span
            span = self._open("effect", "model", record.path, span, start=span["bars"].pop()[0])
        span["end"] = self._now
        if isinstance(record, Suspend):
            span["note"] = "suspended"
            return span
        if record.error and record.path in self._left_in_doubt:
            span |= {"status": "unfinished", "note": _LEFT_IN_DOUBT}
            return span
        if record.error:
            span["status"] = "failed"
            return self._show(span, {"Error": error_text(record)})
        result = content_of(record.value) if span["kind"] == "tool" and record.value else record.value
        if record.path in self._contents:  # an injection's system text, and its data
            parts = [part for part in (record.value[0], *(record.value[1] or {}).values()) if part]
            result = parts[0] if len(parts) == 1 else parts or None
        wrote = {write[0]: write[2] for write in record.writes if _is_shown(write[0])}
        self._show(span, {"Result": result, "Wrote": wrote or None})
        return self._show(span, {"Checked": "\n".join(map(check_text, record.checks)) or None})


def _node_name(path: str) -> str:
    return path.rpartition("/")[2].partition("#")[0]


def _is_shown(key: str) -> bool:
    return not key.startswith("@") or key in _SHOWN_KEYS


def _titled(detail: Mapping[str, Any]) -> dict[str, Any]:
    return {"Question": detail.get("question"), "Arguments": detail.get("args")}
