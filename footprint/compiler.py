"""From a builder's steps to flat nodes with jumps, refusing a malformed chart by name."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from inspect import isasyncgenfunction, isgeneratorfunction
from typing import Any, Literal

from .declared import Declared, declare, needs_declaring, underlying
from .errors import InvalidChart
from .lanes import gather
from .plan import Node, Plan
from .records import name_at, segment
from .runnable import Runnable
from .scope import Scope
from .subflows import call, share
from .threads import resolved

_Link = Callable[[int], None]


@dataclass(frozen=True, slots=True)
class Step:
    kind: Literal["stage", "decide", "select", "parallel", "loop"]
    work: Any
    name: str | None
    branches: Mapping[Any, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)


def name_of(work: Any) -> str:
    """What a function, a runnable or a builder is called; empty for a lambda."""
    if isinstance(work, Runnable) or hasattr(work, "steps"):
        return str(work.name)
    name = getattr(work, "__name__", None) or getattr(underlying(work), "__name__", "")
    return type(work).__name__ if name == "__call__" else "" if name == "<lambda>" else str(name)


def is_generator(work: Any) -> bool:
    return isgeneratorfunction(work) or isasyncgenfunction(work)


def unique(name: str, taken: Container[str]) -> str:
    number, candidate = 1, name
    while candidate in taken:
        candidate = f"{name}_{(number := number + 1)}"
    return candidate


class Compiler:
    def __init__(self, chart: str, schema: Mapping[str, Declared]) -> None:
        self.schema = dict(schema)
        self._chart = chart
        self._nodes: list[Node] = []
        self._positions: dict[str, int] = {}
        self._loose: list[_Link] = []
        """The jumps that lead to whichever node comes next."""

    def compile(self, steps: Sequence[Step]) -> list[Node]:
        self._splice(steps, "")
        self._tie(len(self._nodes))
        return self._nodes

    def _splice(self, steps: Sequence[Step], prefix: str) -> None:
        for step in steps:
            if step.kind != "parallel" and not callable(step.work) and not isinstance(step.work, Runnable):
                hint = " Call .build() on it." if hasattr(step.work, "build") else ""
                raise self._error(f"{step.work!r:.80} is no function or runnable.{hint}")
            if is_generator(step.work):
                raise self._error(f"{name_of(step.work)!r} yields, so it would never run. Use scope.emit().")
            if step.kind in ("decide", "select", "parallel") and not step.branches:
                raise self._error(f"{step.name or step.kind!r} has no branches.")
            getattr(self, "_" + step.kind)(step, prefix)

    def _add(self, step: Step, prefix: str, kind: Any, fn: Any, inner: Sequence[Plan] = ()) -> Node:
        own = step.name or (name_of(step.work) if step.work else "")
        name = prefix + segment(own) if own else unique(prefix + step.kind, self._positions)
        if name in self._positions:
            raise self._error(f"two stages are called {own!r}. Give one another name=.")
        self._positions[name] = len(self._nodes)
        self._tie(len(self._nodes))
        self._nodes.append(node := Node(name, kind, fn, inner=inner))
        self._loose.append(partial(setattr, node, "next"))
        return node

    def _tie(self, position: int) -> None:
        for link in self._loose:
            link(position)
        self._loose = []

    def _stage(self, step: Step, prefix: str) -> None:
        source, into = step.options.get("input"), step.options.get("into")
        if not isinstance(step.work, Runnable):
            if source or into:
                raise self._error("input= and into= are for subflows. A function reads and writes its scope.")
            self._add(step, prefix, "stage", step.work)
            return
        plan = step.work.plan
        if plan.kind == "chart" and source is None and into is None:
            self._adopt(plan)
            self._add(step, prefix, "stage", lambda s: share(s, plan, s.address(segment(plan.name))), [plan])
            return
        key = into or step.name or plan.name
        if needs_declaring(plan.output_type):
            self.schema.setdefault(key, declare(plan.output_type))

        async def subflow(scope: Scope) -> None:
            if source is None:
                given = scope.get("input") if plan.kind == "chart" else scope["input"]
            else:
                given = scope[source] if isinstance(source, str) else await resolved(source(scope))
            scope[key] = await call(scope, plan, given)

        self._add(step, prefix, "stage", subflow, [plan])

    def _decide(self, step: Step, prefix: str) -> None:
        node = self._add(step, prefix, "decide", step.work)
        ends, self._loose = self._loose, []
        labels: dict[int, list[Any]] = {}
        for label, branch in step.branches.items():
            labels.setdefault(id(branch), []).append(label)
        taken: set[str] = set()
        for same_branch in labels.values():
            branch = step.branches[same_branch[0]]
            self._loose = [partial(node.targets.__setitem__, self._label(label)) for label in same_branch]
            if branch is not None:
                name = _branch_name(branch, self._label(same_branch[0]), taken)
                if hasattr(branch, "steps"):
                    self.schema = {**branch.schema, **self.schema}
                    self._splice(branch.steps, f"{node.name}.{segment(name)}.")
                else:
                    self._splice([Step("stage", branch, name)], node.name + ".")
            ends += self._loose
        self._loose = ends

    def _select(self, step: Step, prefix: str) -> None:
        node = self._add(step, prefix, "select", step.work)
        node.targets = dict.fromkeys(map(self._label, step.branches), 0)
        self._parallel(Step("select", None, "branches", step.branches, step.options), node.name + ".")

    def _parallel(self, step: Step, prefix: str) -> None:
        taken: set[str] = set()
        lanes = {
            self._label(label): self._lane(branch, _branch_name(branch, self._label(label), taken))
            for label, branch in step.branches.items()
            if branch is not None
        }
        if (limit := step.options["limit"]) is not None and limit < 1:
            raise self._error(f"limit={limit} must be 1 or more.")

        async def fan_out(scope: Scope) -> None:
            labels = scope.frame.selected if step.kind == "select" else lanes
            await gather(scope, [lanes[label][:2] for label in labels if label in lanes], **step.options)

        self._add(step, prefix, "stage", fan_out, [plan for _, _, plan in lanes.values()])

    def _lane(self, branch: Any, name: str) -> tuple[str, Any, Plan]:
        if hasattr(branch, "steps"):
            plan = branch.plan()
        elif isinstance(branch, Runnable) and branch.plan.kind == "chart":
            plan = branch.plan
        else:
            alone = Compiler(self._chart, {})
            plan = Plan(name=name, nodes=alone.compile([Step("stage", branch, name)]), schema=alone.schema)
        self._adopt(plan)
        return segment(name), lambda lane: share(lane, plan, lane.path), plan

    def _loop(self, step: Step, prefix: str) -> None:
        target, around = segment(str(step.name)), prefix
        while around and around + target not in self._positions:
            around = around[: around.rfind(".", 0, -1) + 1]
        if around + target not in self._positions:
            earlier = ", ".join(repr(name_at(name)) for name in self._positions) or "none"
            raise self._error(
                f"loop_to({step.name!r}) names no earlier stage. The earlier stages: {earlier}."
            )
        name = unique(f"loop_to_{step.name}", [name_at(n) for n in self._positions if n.startswith(prefix)])
        node = self._add(Step("loop", step.work, name), prefix, "loop", step.work)
        node.targets[True] = self._positions[around + target]

    def _adopt(self, plan: Plan) -> None:
        for key, declared in plan.schema.items():
            self.schema.setdefault(key, declared)

    def _label(self, label: Any) -> Any:
        if not isinstance(value := getattr(label, "value", label), str | int | None):
            raise self._error(
                f"the branch label {label!r} must be a string, a number, a bool or an enum of those."
            )
        return value

    def _error(self, message: str) -> InvalidChart:
        return InvalidChart(f"In chart {self._chart!r}, {message}")


def _branch_name(branch: Any, label: Any, taken: set[str]) -> str:
    name = name_of(branch) if callable(branch) or hasattr(branch, "name") else ""
    if not name or name in taken:
        name = unique(label if isinstance(label, str) else name or f"branch_{label}", taken)
    taken.add(name)
    return name
