"""One branch of several."""

from __future__ import annotations

from typing import Any, Self

from footprint import Scope

from ..runnable import Runnable
from .base import CompositionBuilder, Part, Predicate, Work, transform
from .either import either


class Conditional(CompositionBuilder):
    """The first branch whose predicate holds for the input gets it."""

    kind = "conditional"

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._cases: list[tuple[Part, Part]] = []
        self._otherwise: Part | None = None

    def when(self, predicate: Work, work: Work, *, name: str | None = None) -> Self:
        self._cases.append((Predicate(predicate, "when"), self._part(work, name, "branch")))
        return self

    def otherwise(self, work: Work, *, name: str | None = None) -> Self:
        self._otherwise = self._part(work, name, "otherwise")
        return self

    def build(self) -> Runnable[Any]:
        cases, fallback = list(self._cases), self._otherwise
        if fallback is None:
            raise self._missing("an .otherwise(), for inputs that match no .when(),")

        async def choose(scope: Scope) -> str:
            for predicate, branch in cases:
                if await predicate(scope, scope["input"]):
                    return branch.name
            return fallback.name

        branches = [*(branch for _, branch in cases), fallback]
        stages = {branch.name: transform(branch, "input", "output") for branch in branches}
        for name, stage in stages.items():
            stage.__name__ = name
        output = either({branch.name: branch.output_type for branch in branches})
        chart = self._chart({"output": output}).decide(choose, stages)
        parts = {"choose": [predicate for predicate, _ in cases]} | {each.name: [each] for each in branches}
        return self._finish(chart, "output", parts)
