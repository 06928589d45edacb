"""Branches side by side."""

from __future__ import annotations

from typing import Any, Self

from typing_extensions import TypedDict

from footprint import InvalidChart, Scope
from footprint.declared import needs_declaring
from footprint.failures import blame, blamed, describe
from footprint.lanes import gather
from footprint.records import segment

from ..messages import Media
from ..runnable import Runnable
from ..transcript import text_of
from .base import CompositionBuilder, Part, Work, parts_of, transform


class Parallel(CompositionBuilder):
    """Every branch gets the input. Without a merge, the output is a dict of their outputs by name."""

    kind = "parallel"

    def __init__(self, name: str | None, fail_fast: bool, limit: int | None) -> None:
        super().__init__(name)
        if limit is not None and (not isinstance(limit, int) or limit < 1):
            raise InvalidChart(f"limit={limit!r} must be a whole number, 1 or more.")
        self._fail_fast, self._limit = fail_fast, limit
        self._branches: list[Part] = []
        self._merge: Part | None = None

    @classmethod
    def create(cls, name: str | None = None, *, fail_fast: bool = True, limit: int | None = None) -> Self:
        """With `fail_fast=False` what succeeded is kept, and `state["errors"]` says what didn't."""
        return cls(name, fail_fast, limit)

    def branch(self, work: Work, *, name: str | None = None) -> Self:
        self._branches.append(self._part(work, name, "branch"))
        return self

    def merge(self, work: Work) -> Self:
        """A function or a chart gets the outputs by name. An agent gets them as text, with the input."""
        self._merge = Part(work, "merge")
        return self

    def build(self) -> Runnable[Any]:
        branches, merger, fail_fast, limit = list(self._branches), self._merge, self._fail_fast, self._limit
        if not branches:
            raise self._missing("a .branch()")
        jobs = [(segment(branch.name), transform(branch, "input", branch.name)) for branch in branches]

        async def fan_out(scope: Scope) -> None:
            outcomes = await gather(
                scope, jobs, fail_fast=fail_fast, keep_failures=not fail_fast, limit=limit
            )
            errors = {b.name: error for b, error in zip(branches, outcomes, strict=True) if error is not None}
            if len(errors) == len(branches):
                blame(outcomes[0], *(path for error in outcomes for path in blamed(error)))
                raise outcomes[0]
            scope["errors"] = {name: describe(error) for name, error in errors.items()}

        async def merge(scope: Scope) -> None:
            errors, scrub = scope["errors"], scope.frame.scrub  # redaction reaches its keys too
            failed = [branch.name for branch in branches if scrub(branch.name) in errors]
            outputs = {branch.name: scope[branch.name] for branch in branches if branch.name not in failed}
            if merger and any(each.plan.kind != "chart" for each in merger.runnables):
                lost = [(name, "(This branch failed.)") for name in failed]
                sections = [("Input", scope["input"]), *outputs.items(), *lost]
                scope["output"] = await merger(scope, _as_message(sections))
            else:
                scope["output"] = await merger(scope, outputs) if merger else outputs

        types = {branch.name: branch.output_type for branch in branches}
        make: Any = TypedDict
        by_name = make("Outputs", types, total=False) if any(map(needs_declaring, types.values())) else Any
        chart = self._chart({**types, "output": merger.output_type if merger else by_name})
        parts = {"branches": branches, "merge": [merger] if merger else []}
        return self._finish(chart.stage(fan_out, name="branches").stage(merge), "output", parts)


def _as_message(sections: list[tuple[str, Any]]) -> Any:
    """Text under headings. Images and files follow it as themselves, since a model can't read base64."""
    texts, media = [], []
    for name, value in sections:
        parts = parts_of(value) or (value if isinstance(value, list | tuple) else [value])
        if found := [part for part in parts if isinstance(part, Media)]:
            media += found
            value = "\n".join("(Attached.)" if isinstance(p, Media) else text_of(p) for p in parts)
        texts.append(f"## {name}\n{text_of(value)}")
    text = "\n\n".join(texts)
    return [text, *media] if media else text
