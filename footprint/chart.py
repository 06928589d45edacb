"""Flowcharts, and the builder that describes one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias

from .builder import Builder
from .compiler import Compiler, Step
from .declared import Declared
from .errors import InvalidChart
from .mermaid import shape_of
from .plan import Plan
from .records import name_at
from .result import Result
from .runnable import Runnable
from .schema import schema_of
from .scope import Scope

Stage: TypeAlias = Callable[[Scope], object]
Branch: TypeAlias = "Stage | Runnable[Any] | FlowchartBuilder | None"


class Flowchart(Runnable[Any, Result[Any]]):
    @staticmethod
    def create(name: str = "chart", *, state: type | None = None, deps_type: Any = None) -> FlowchartBuilder:
        """`state` is a pydantic model, a dataclass or a TypedDict that declares the types of keys."""
        return FlowchartBuilder(name, schema_of(state), deps_type)


class FlowchartBuilder(Builder):
    def __init__(self, name: str, schema: dict[str, Declared] | None = None, deps_type: Any = None) -> None:
        super().__init__(name)
        self.schema, self.deps_type = schema or {}, deps_type
        self.steps: list[Step] = []

    def stage(
        self,
        work: Stage | Runnable[Any],
        *,
        name: str | None = None,
        input: Callable[[Scope], Any] | str | None = None,
        into: str | None = None,
    ) -> Self:
        """A function, sync or async, or a subflow.

        A subflow gets `input` (a function of the scope, or a key; by default the key "input"), and its output
        goes `into` a key (by default its name). A chart that is given neither works on this chart's state.
        """
        return self._add(Step("stage", work, name, options={"input": input, "into": into}))

    def decide(self, fn: Stage, branches: Mapping[Any, Branch], *, name: str | None = None) -> Self:
        """Run the branch whose label `fn` returns. A branch may be None, or a builder with several stages."""
        return self._add(Step("decide", fn, name, dict(branches)))

    def select(
        self,
        fn: Stage,
        branches: Mapping[Any, Branch],
        *,
        name: str | None = None,
        fail_fast: bool = False,
        limit: int | None = None,
    ) -> Self:
        """Run, side by side, the branches whose labels `fn` returns."""
        return self._add(Step("select", fn, name, dict(branches), {"fail_fast": fail_fast, "limit": limit}))

    def parallel(
        self, *branches: Branch, name: str | None = None, fail_fast: bool = False, limit: int | None = None
    ) -> Self:
        """Run all branches, at most `limit` at once. A failure waits for the others unless `fail_fast`."""
        options = {"fail_fast": fail_fast, "limit": limit}
        return self._add(Step("parallel", None, name, dict(enumerate(branches)), options))

    def loop_to(self, name: str, *, when: Stage = lambda scope: True) -> Self:
        """Go back to an earlier stage while `when` holds, up to the `steps` limit."""
        return self._add(Step("loop", when, name))

    def build(self, output: str | None = None) -> Flowchart:
        """The output is one key, or else the whole state."""
        return Flowchart(self.plan(output), self._store)

    def plan(self, output: str | None = None, calls: Mapping[str, Sequence[Plan]] | None = None) -> Plan:
        """`calls` names, by stage, what its function runs with `scope.call`, so that diagrams show it."""
        if not self.steps:
            raise InvalidChart(f"Chart {self.name!r} has no stages. Add one with .stage(fn).")
        compiler = Compiler(self.name, self.schema)
        nodes = compiler.compile(self.steps)
        for node in nodes if calls else ():
            node.inner = node.inner or (calls or {}).get(name_at(node.name), ())
        facts: dict[str, Any] = {"output": output, "shape": shape_of(nodes), "deps_type": self.deps_type}
        return self._settled(Plan(name=self.name, nodes=nodes, schema=compiler.schema, **facts))

    def _add(self, step: Step) -> Self:
        self.steps.append(step)
        return self
