"""One body, again and again."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

from footprint import InvalidChart, Scope

from ..runnable import Runnable
from .base import CompositionBuilder, Part, Predicate, Work

DEFAULT_ROUNDS = 50


class Loop(CompositionBuilder):
    """Each round gets the output of the one before. With no `.times()`, the `steps` limit stops it at 50."""

    kind = "loop"

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._body: Part | None = None
        self._until: Part | None = None
        self._times: int | None = None

    def repeat(self, work: Work, *, name: str | None = None) -> Self:
        self._body = self._part(work, name, "body")
        return self

    def until(self, predicate: Work) -> Self:
        """End once this function or runnable, given the round's output, is true."""
        self._until = Predicate(predicate, "until")
        return self

    def times(self, count: int) -> Self:
        """End after this many rounds at most."""
        if not isinstance(count, int) or count < 1:
            raise InvalidChart(f"times({count!r}) must be a whole number, 1 or more.")
        self._times = count
        return self

    def build(self) -> Runnable[Any]:
        body, until, times = self._body, self._until, self._times
        if body is None or not (until or times):
            raise self._missing("a .repeat(), and .until() or .times(),")

        async def repeat(scope: Scope) -> None:
            scope["output"] = await body(scope, scope["output" if scope["rounds"] else "input"])
            scope.add("rounds", 1)

        async def again(scope: Scope) -> bool:
            if until and await until(scope, scope["output"]):
                return False
            return times is None or scope.check("rounds", "<", times)

        chart = (
            self._chart({"output": body.output_type})
            .stage(repeat, name=body.name)
            .loop_to(body.name, when=again)
        )
        parts = {body.name: [body], f"loop_to_{body.name}": [until] if until else []}
        loop = self._finish(chart, "output", parts, {"rounds": 0})
        if times is None and self._limits.steps is None:
            loop.plan = replace(loop.plan, limits=self._limits.updated({"steps": DEFAULT_ROUNDS}))
        return loop
