"""The backward slice: from a value to everything that it depends on."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterator, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import networkx as nx

from .errors import MissingKey
from .narrative import shown
from .records import Ask, Commit, Enter, Exit, Finish, Record, frame_of
from .state import assigns, visible
from .trace import enclosing_frame

if TYPE_CHECKING:
    from .trace import Trace

Node = int | tuple[int, str]
"""A record's number, or that with one key which the record merges from branches."""


class Explanation(str):
    """Text, latest cause first. `seqs` numbers its records; `graph` leads from each to its causes."""

    seqs: list[int]
    records: list[Record]
    graph: nx.DiGraph[Node]

    @classmethod
    def of(cls, text: str, seqs: list[int], records: Sequence[Record], graph: nx.DiGraph[Node]) -> Self:
        explanation = cls(text)
        explanation.seqs, explanation.records, explanation.graph = seqs, [records[n] for n in seqs], graph
        return explanation


class Causes:
    """The graph of what each record depends on, built in one pass."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.graph: nx.DiGraph[Node] = nx.DiGraph()
        self.writers: dict[str, MutableMapping[str, Node]] = {}
        """By frame, what last wrote each key."""
        self._entered: dict[str, int] = {}
        self._decisions: dict[str, dict[str, int]] = defaultdict(dict)
        self._inside: dict[str, list[Node]] = defaultdict(list)
        self._shared: dict[str, dict[str, MutableMapping[str, Node]]] = defaultdict(dict)
        self._callers: dict[str, list[int]] = defaultdict(list)
        for seq, record in enumerate(records):
            self._add(seq, record)

    def _add(self, seq: int, record: Record) -> None:
        path = record.path
        stage = path[:end] if (end := path.find("/", path.rfind("#"))) > 0 else path
        prefix = path and path + "/"
        if type(record) is Enter:
            self._entered[prefix] = seq
            self.writers[prefix] = {}
            if record.info.get("shared"):
                self._shared[stage][prefix] = self.writers[prefix]
                self.writers[prefix] = ChainMap(self.writers[prefix], self.writers[enclosing_frame(path)])
            elif path:
                self._callers[stage].append(seq)
            self._link(seq, self._controls(stage) if path else [])
        elif type(record) is Exit and path and prefix not in self._shared.get(stage, ()):
            writers = self.writers[prefix]
            keys = writers if record.key is None else [record.key]
            self._inside[stage] += [writers.get(key, self._entered[prefix]) for key in keys]
        elif isinstance(record, Finish | Ask):
            self._inside[stage].append(seq)
        elif type(record) is Commit:
            self._commit(seq, record)

    def _commit(self, seq: int, record: Commit) -> None:
        frame = frame_of(record.path)
        writers = self.writers[frame]
        read = [self.writer(frame, key) for key in record.reads]
        for called in self._callers.pop(record.path, ()):
            self._link(called, read)
        self._link(seq, [*read, *self._controls(record.path), *self._inside.pop(record.path, ())])
        branches = self._shared.pop(record.path, {}).values()
        merged: dict[str, list[Node]] = defaultdict(list)
        for branch in branches:
            for key, writer in branch.items():
                merged[key].append(writer)
        for write in record.writes:
            if (key := write[0]) in merged:
                writers[key] = seq, key
            else:
                if not assigns(write) and key in writers:
                    self._link(seq, [writers[key]])
                writers[key] = seq
        for key, sources in merged.items():
            self._link((seq, key), sources)
        name = record.path[len(frame) :].partition("#")[0]  # any stage may be a decider that chose None
        self._decisions[frame]["" if "loop_to_" in name and record.outcome is not None else name] = seq

    def writer(self, frame: str, key: str) -> Node:
        return self.writers[frame].get(key, self._entered[frame])

    def _controls(self, stage: str) -> Iterator[Node]:
        """The decisions without which this stage wouldn't have run."""
        frame = frame_of(stage)
        decisions, name = self._decisions[frame], stage[len(frame) :].partition("#")[0]
        while name := name.rpartition(".")[0]:
            if name in decisions:
                yield decisions[name]
        if "" in decisions and not stage.endswith("#1"):
            yield decisions[""]
        if frame:
            yield self._entered[frame]

    def _link(self, node: Node, causes: Any) -> None:
        self.graph.add_node(node)
        self.graph.add_edges_from((node, cause) for cause in causes if cause != node)


def explain(trace: Trace, key: str | None) -> Explanation:
    records, state = trace.records, trace.journal.final_state()
    causes = Causes(records)
    key = trace.output_key if key is None else key
    starts: list[Node]
    if key is None:
        title = "The state" if trace.status == "done" else f"The run is {trace.status}"
        waiting = set(map(id, trace.journal.pauses()))
        starts = [*causes.writers[""].values(), 0, *(n for n, r in enumerate(records) if id(r) in waiting)]
        if trace.status in ("failed", "stopped"):
            starts.append(len(records) - 1)  # its end, which gives the reason
    elif key in state:
        title, starts = f"{key.lstrip('@')} = {shown(visible(state[key]))}", [causes.writer("", key)]
    else:
        known = ", ".join(repr(name) for name in state if name[0] != "@") or "no keys"
        raise MissingKey(f"Nothing wrote {key!r} in this run. Its state has {known}.")
    causes.graph.add_nodes_from(starts)
    reached = {node for layer in nx.bfs_layers(causes.graph, list(dict.fromkeys(starts))) for node in layer}
    seqs = sorted((node for node in reached if isinstance(node, int)), reverse=True)
    narrator = trace.narrator()
    lines = [
        f"  {'  ' * max(records[n].path.count('#') - 1, 0)}{line}"
        for n in seqs
        for line in narrator.lines(records[n])
    ]
    return Explanation.of(
        "\n".join([f"{title}, because:", *lines]), seqs, records, causes.graph.subgraph(reached)
    )
