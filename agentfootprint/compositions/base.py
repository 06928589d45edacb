"""What the compositions share: their parts, and the chart that they become."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self, TypeAlias

import footprint
from footprint import FlowchartBuilder, InvalidChart, InvalidUsage, Scope
from footprint.builder import Builder
from footprint.compiler import name_of, unique
from footprint.declared import Declared, declare, needs_declaring, resolve, return_type
from footprint.frozen import FrozenDict, FrozenList

from ..context.context import Context, is_context, with_context
from ..messages import content_of
from ..runnable import Runnable
from ..transcript import portable
from .fork import fork_at_step

Work: TypeAlias = footprint.Runnable[Any] | Callable[..., Any]
"""A runnable, or a function of the value (and of `ctx`, if it asks), sync or async, that runs as a stage."""


class Part:
    def __init__(self, work: Work, name: str) -> None:
        self.name, self._work = name, work
        self.runnables: list[footprint.Runnable[Any]] = []
        """Itself, or those that its function is known to call."""
        if isinstance(work, footprint.Runnable):
            self.runnables, self.output_type = [work], work.plan.output_type
        elif callable(work):
            self._fn, self._takes, self.output_type = with_context(work), _input_type(work), return_type(work)
        else:
            hint = " Call .build() on it." if isinstance(work, Builder) else ""
            raise InvalidChart(f"{work!r:.80} is no runnable or function.{hint}")

    async def __call__(self, scope: Scope, value: Any) -> Any:
        if isinstance(self._work, footprint.Runnable):
            return await scope.call(self._work, value)
        if self._takes and isinstance(value, FrozenDict | FrozenList):  # an input is held as plain data
            value = self._from_plain(self._takes, value)
        elif self._takes and type(value) in (str, int):  # and an enum as its value
            with suppress(ValueError, TypeError):
                value = self._takes.copy(value)
        return await self._fn(Context(scope), value)

    @staticmethod
    def _from_plain(takes: Declared, value: Any) -> Any:
        if parts := parts_of(value):
            with suppress(ValueError):
                return takes.adapter.validate_python(parts)
        return takes.copy(value)


def _input_type(fn: Callable[..., Any]) -> Declared | None:
    try:
        first = next(p for p in inspect.signature(fn).parameters.values() if not is_context(p))
        annotation = Any if first.annotation is first.empty else resolve(first.annotation, fn)
    except (StopIteration, ValueError, NameError):
        return None
    return declare(annotation) if needs_declaring(annotation) else None


class Predicate(Part):
    async def __call__(self, scope: Scope, value: Any) -> bool:
        verdict = await super().__call__(scope, value)
        if self.runnables and isinstance(verdict, str):
            raise InvalidUsage(
                f'In .{self.name}(), {self.runnables[0].name!r} answered in text, and even "no" would count '
                "as true. Give the agent output_type=bool."
            )
        return bool(verdict)


def parts_of(value: Any) -> list[Any] | None:
    """The text and media of an input that `portable` made into one message, if it has any media."""
    match value:
        case [{"role": "user", "content": list(content)}]:
            with suppress(TypeError, InvalidUsage):  # the user's own data may look alike
                if any(isinstance(part, dict) and part.get("type") in ("image", "file") for part in content):
                    return list(content_of(content))
    return None


class CompositionBuilder(Builder):
    kind: str

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name or self.kind)
        self._names = {"input", "output", "errors", "rounds"}

    @classmethod
    def create(cls, name: str | None = None) -> Self:
        return cls(name)

    def _part(self, work: Work, name: str | None, fallback: str) -> Part:
        if name in self._names:
            raise InvalidChart(f"In {self.name!r}, the name {name!r} is taken. Use another.")
        own = name_of(work) if callable(work) or isinstance(work, footprint.Runnable) else None
        part = Part(work, name or unique(own or fallback, self._names))
        self._names.add(part.name)
        return part

    def _chart(self, types: dict[str, Any]) -> FlowchartBuilder:
        return FlowchartBuilder(
            self.name, {key: declare(t) for key, t in types.items() if needs_declaring(t)}
        )

    def _finish(
        self,
        chart: FlowchartBuilder,
        output: str,
        parts: dict[str, list[Part]],
        fresh: dict[str, Any] | None = None,
    ) -> Runnable[Any]:
        """`parts` says, by stage, what runs in it."""
        called = {stage: [each for part in own for each in part.runnables] for stage, own in parts.items()}
        plan = chart.plan(output, {stage: [each.plan for each in own] for stage, own in called.items()})
        plan = replace(
            plan,
            kind=self.kind,
            fork=fork_at_step,
            start=lambda input, _: {"input": portable(input), **(fresh or {})},
        )
        made: Runnable[Any] = Runnable(self._settled(plan), self._store)
        members = (each for own in called.values() for each in own if isinstance(each, Runnable))
        made.members = list(dict.fromkeys(members))
        return made

    def _missing(self, what: str) -> InvalidChart:
        return InvalidChart(f"{self.name!r} needs {what} before .build().")


def transform(part: Part, source: str, target: str) -> Callable[[Scope], Any]:
    """The stage that runs a part on one key and writes another."""

    async def stage(scope: Scope) -> None:
        scope[target] = await part(scope, scope[source])

    return stage
