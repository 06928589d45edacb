"""What one agent is made of, and what one of its runs keeps between stages."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any

from footprint import Scope
from footprint.frame import Frame
from footprint.frozen import FrozenDict

from . import keys
from .bounds import Bounds
from .context.compose import Composer
from .context.context import Context
from .context.layout import Layout
from .context.prompt import Prompt
from .middleware.hooks import Hook
from .models.protocol import CacheStrategy, Capabilities, Provider
from .models.registry import provider_for
from .models.wrapper import capabilities_of, name_of
from .output import OutputType
from .tools import Tool

Compactor = Callable[[Context[Any], Prompt, "Working"], Awaitable[Mapping[str, Any] | None]]
"""Called before each layout. It may return the fields of a "rewrite" entry: see `context.prompt`."""

Screen = Callable[[Context[Any], Mapping[str, Any]], Awaitable[Mapping[str, Any] | None]]
"""Called with each message that is sent to a live run. It returns the entry to hear, or None to drop it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentSpec:
    provider: Provider
    composer: Composer
    output: OutputType
    validators: Sequence[Callable[[Context[Any], Any], Awaitable[Any]]]
    hooks: Mapping[str, Sequence[Hook]]
    cache: CacheStrategy | None
    compactors: Sequence[Compactor]
    screens: Sequence[Screen] = ()
    nested: Sequence[tuple[str, Hook]] = ()
    """The hooks, with their levels, that also apply to every agent inside this one."""
    overrides: dict[str, Provider] = field(default_factory=dict)
    """Providers for `model=` strings, kept so that their connections are reused."""


class Working:
    """Derived from the agent and the state, so nothing is lost when a run goes on elsewhere."""

    def __init__(self, frame: Frame) -> None:
        self.spec: AgentSpec = frame.plan.spec
        self.hooks = _with_callers_hooks(frame) if frame.parent else self.spec.hooks
        self.chooser = self._given(frame)
        self.provider = self.chooser
        self.tools: Mapping[str, Tool] | None = None
        """Those of the last compose, unless that happened before this process took the run."""
        self._layout: Layout | None = None
        self._routes = getattr(self.chooser, "routes", None)
        self._scrub = frame.scrub
        self.bounds = Bounds(frame, self.chooser)

    @staticmethod
    def of(scope: Scope) -> Working:
        frame = scope.frame
        if frame.memo is None:
            frame.memo = Working(frame)
        working: Working = frame.memo
        if routes := working._routes:
            working.provider = routes.get(scope.get(keys.ROUTE)) or next(iter(routes.values()))
        return working

    def layout(self, scope: Scope) -> Layout:
        """For today's model, or on a replay for the recorded one."""
        if self._layout is None or scope.frame.run.replay:
            name, capabilities = name_of(self.provider), capabilities_of(self.provider)
            model = scope.observe(keys.MODEL, _described(name, capabilities))
            if scope.frame.run.replay:
                name, capabilities = model["name"], recorded_capabilities(model)
            tools = self.spec.composer.tools_without(scope.frame.run.journal.fork.get("without", ()))
            self._layout = Layout(name, capabilities, tools, self.spec.output, self._scrub)
        return self._layout

    def _given(self, frame: Frame) -> Provider:
        model = frame.run.model
        if model is None or any(outer.plan.kind == "agent" for outer in list(frame.chain())[1:]):
            return self.spec.provider
        if not isinstance(model, str):
            return provider_for(model)
        if model not in self.spec.overrides:
            self.spec.overrides[model] = provider_for(model)
        return self.spec.overrides[model]


def _with_callers_hooks(frame: Frame) -> Mapping[str, Sequence[Hook]]:
    """A caller's hooks go innermost, so they see each call as it will be made, and have the last word."""
    hooks: dict[str, Sequence[Hook]] = dict(frame.plan.spec.hooks)
    for outer in list(frame.chain())[1:]:
        for level, hook in outer.plan.spec.nested if isinstance(outer.plan.spec, AgentSpec) else ():
            hooks[level] = [*(other for other in hooks[level] if other != hook), hook]
    return hooks


@lru_cache(maxsize=128)
def _described(name: str, capabilities: Capabilities) -> Mapping[str, Any]:
    unusual = {f.name: v for f in fields(capabilities) if (v := getattr(capabilities, f.name)) != f.default}
    return FrozenDict(name=name, **unusual)


def recorded_capabilities(model: Mapping[str, Any]) -> Capabilities:
    return Capabilities(**{f.name: model[f.name] for f in fields(Capabilities) if f.name in model})
