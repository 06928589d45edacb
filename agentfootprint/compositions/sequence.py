"""Steps in a row."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

import footprint

from ..runnable import Runnable
from .base import CompositionBuilder, Part, Work, transform


class Sequence(CompositionBuilder):
    """Each step gets the output of the one before. The state keeps every output under its step's name."""

    kind = "sequence"

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._steps: list[Part] = []

    def step(
        self,
        work: Work,
        *,
        name: str | None = None,
        output_type: Any = None,
        calls: Iterable[footprint.Runnable[Any]] = (),
    ) -> Self:
        """`output_type` stands in for a function's return annotation.

        `calls` names the runnables that a function calls, so that they count as members.
        """
        self._steps.append(part := self._part(work, name, "step"))
        part.output_type = output_type or part.output_type
        part.runnables += calls
        return self

    def build(self) -> Runnable[Any]:
        if not self._steps:
            raise self._missing("a .step()")
        chart, source = self._chart({step.name: step.output_type for step in self._steps}), "input"
        for step in self._steps:
            chart.stage(transform(step, source, step.name), name=step.name)
            source = step.name
        return self._finish(chart, source, {step.name: [step] for step in self._steps})
