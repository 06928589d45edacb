"""All that the page knows of its runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from footprint.records import name_at
from footprint.why import Causes, Node

from ...result import Trace
from .iterations import iterations
from .pool import Pool
from .timeline import Timeline


def data_of(traces: Sequence[Trace]) -> dict[str, Any]:
    """The runs share one pool, so the page can tell at a glance what they have in common."""
    pool = Pool()
    return {"runs": [_run(trace, pool) for trace in traces], "pool": pool.entries}


def _run(trace: Trace, pool: Pool) -> dict[str, Any]:
    timeline, causes = Timeline(trace, pool), Causes(trace.records).graph
    narrator = trace.narrator()
    # An iteration has no bar if a hook answered in the model's place, or stopped the run before the call.
    sent = (each for each in trace.requests() if "bars" in timeline.span_of[each.seq])
    requests = [{**row, "span": timeline.span_of[row["seq"]]["id"]} for row in iterations(sent, pool)]

    # A key that a record merges from branches has causes of its own, so it is numbered after the records.
    merges = [node for node in causes if not isinstance(node, int)]
    nodes: list[Node] = [*range(len(trace.records)), *merges]
    numbers = {node: n for n, node in enumerate(nodes)}
    edges = [[n - numbers[cause] for cause in causes.adj.get(node, ())] for n, node in enumerate(nodes)]
    shapes: dict[int, int] = {}
    drawings: list[Any] = []
    frames = []
    for frame in timeline.frames.values():
        if shapes.setdefault(id(frame.nodes), len(drawings)) == len(drawings):
            drawings.append([[name_at(name), *rest] for name, *rest in frame.nodes])
        frames.append(
            {
                "span": frame.span["id"],
                "shape": shapes[id(frame.nodes)],
                "taken": frame.taken,
                "at": frame.at,
                "writes": [[*write, numbers.get((write[0], write[1]), 0)] for write in frame.writes],
            }
        )
    return {
        "id": trace.run_id,
        "name": trace.name,
        "status": trace.status,
        "began": timeline.began,
        "owner": [part for part in asdict(trace.journal.owner).values() if part],
        "forkOf": trace.journal.fork.get("parent"),
        "copied": trace.journal.copied,
        "usage": asdict(trace.usage),
        "spans": timeline.spans,
        "gaps": timeline.gaps,
        "shapes": drawings,
        "frames": frames,
        "requests": requests,
        "causes": edges,
        "lines": ["\n".join(narrator.lines(r)) if n in causes else "" for n, r in enumerate(trace.records)],
        "spanOf": [span["id"] for span in timeline.span_of],
    }
