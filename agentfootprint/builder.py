"""The fluent way to describe an agent."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from os import PathLike
from typing import Any, Generic, Protocol, Self, Unpack

from footprint import InvalidUsage, Store
from footprint.builder import Builder
from footprint.compiler import unique
from footprint.declared import declare, needs_declaring
from footprint.schema import schema_of

from . import keys
from .agent import Agent, Deps, LLMCall, Output
from .bounds import require_price
from .context import injection as factories
from .context.compaction.window import fit_window
from .context.compose import Composer
from .context.context import with_context
from .context.injection import Cache, Injection, Predicate, Text
from .fork import fork_agent
from .hearing import take_over
from .loop import LOOP
from .middleware.hooks import LEVELS, Hook, hooks_of
from .models.protocol import CacheStrategy, Provider
from .models.registry import provider_for
from .output import OutputType
from .spec import AgentSpec, Compactor, Screen
from .tools import Tool, ToolLike, ToolOptions, as_tools
from .transcript import input_entries


class Extension(Protocol):
    def attach(self, builder: AgentBuilder[Any, Any]) -> None:
        """Called by `build()`, on a copy of the builder, to add injections, tools and hooks."""


class AgentBuilder(Builder, Generic[Deps, Output]):
    def __init__(
        self,
        kind: type[Agent[Any, Any]],
        model: str | Provider,
        name: str,
        output_type: Any,
        deps_type: Any,
        state: type | None,
    ) -> None:
        super().__init__(name)
        self.provider = provider_for(model)
        self.injections: list[Injection[Any]] = []
        self.compactors: list[Compactor] = []
        self.screens: list[Screen] = []
        self.outer_hooks: list[tuple[str, Hook]] = []
        """Hooks, with their levels, that go around those of `use`, whenever they were added."""
        self._kind, self._output_type, self._deps_type = kind, output_type, deps_type
        self._schema = schema_of(state)
        self._ids: set[str] = set()
        self._validators: list[Callable[..., Any]] = []
        self._hooks: list[tuple[str, Hook]] = []
        self._nested: list[tuple[str, Hook]] = []
        self._extensions: list[Extension] = []
        self._cache: CacheStrategy | None = None

    @property
    def run_store(self) -> Store | None:
        """The store that was given, if any."""
        return self._store

    def inject(self, *injections: Injection[Deps]) -> Self:
        for injection in injections:
            if not isinstance(injection, Injection):
                raise InvalidUsage(f"inject() takes an Injection, not {injection!r:.80}.")
            self.injections.append(injection)
            self._ids.add(injection.id)
        return self

    def system(self, text: Text[Deps]) -> Self:
        """Add to the system prompt."""
        return self.inject(Injection(unique("system", self._ids), system=text, kind="system"))

    def steering(
        self, id: str | Injection[Deps], text: Text[Deps] | None = None, *, cache: Cache[Deps] | None = None
    ) -> Self:
        """Guidance that always applies."""
        return self._made(factories.steering, id, text, cache=cache)

    def instruction(
        self,
        id: str | Injection[Deps],
        text: Text[Deps] | None = None,
        *,
        when: Predicate[Deps] | None = None,
        after: str | Sequence[str] = (),
        tools: Sequence[ToolLike] = (),
        cache: Cache[Deps] | None = None,
    ) -> Self:
        """Guidance that applies while a rule holds, or right after a tool returned."""
        return self._made(factories.instruction, id, text, when=when, after=after, tools=tools, cache=cache)

    def fact(
        self,
        id: str | Injection[Deps],
        text: Text[Deps] | None = None,
        *,
        when: Predicate[Deps] | None = None,
        after: str | Sequence[str] = (),
        cache: Cache[Deps] | None = None,
    ) -> Self:
        """Something that you vouch for, such as the time."""
        return self._made(factories.fact, id, text, when=when, after=after, cache=cache)

    def skill(
        self,
        id: str | Injection[Deps],
        *,
        description: str | None = None,
        body: Text[Deps] | None = None,
        tools: Sequence[ToolLike] | ToolLike = (),
        cache: Cache[Deps] | None = None,
    ) -> Self:
        """Instructions and tools that the model loads when it needs them."""
        if isinstance(id, Injection):
            return self.inject(id)
        if not description:
            raise InvalidUsage(
                f"Skill {id!r} needs a description=, by which the model knows when to load it."
            )
        return self.inject(factories.skill(id, description=description, body=body, tools=tools, cache=cache))

    def skills(
        self, folder: str | PathLike[str], *, tools: Mapping[str, Sequence[ToolLike]] | None = None
    ) -> Self:
        """The SKILL.md skills in a folder. `tools` gives skills their tools, by name."""
        from .context.skill_files import load_skills

        return self.inject(*load_skills(folder, tools=tools))

    def tool(self, *tools: ToolLike, **options: Unpack[ToolOptions]) -> Self:
        """Add a @tool, a ToolProvider, or a plain function with the options of @tool."""
        for each in as_tools([Tool(_plain(fn), **options) for fn in tools] if options else tools):
            name = getattr(each, "name", None) or type(each).__name__
            self.inject(Injection(unique(f"tool:{name}", self._ids), tools=[each], kind="tool"))
        return self

    def validate(self, fn: Callable[..., Any]) -> Self:
        """`fn(output)` or `fn(ctx, output)` raises `Revise(feedback)` to send it back, or returns another."""
        self._validators.append(fn)
        return self

    def memory(self, memory: Extension) -> Self:
        if not hasattr(memory, "attach"):
            raise InvalidUsage(f"memory() takes an agentfootprint.memory.Memory, not {memory!r:.80}.")
        self._extensions.append(memory)
        return self

    def use(self, middleware: Any, *, level: str | None = None, nested: bool | None = None) -> Self:
        """Add `async def hook(ctx, next)`, or an object with hooks named after levels, outermost first.

        An object's `state`, a model, dataclass or TypedDict, declares keys with their defaults and reducers.
        With `nested`, or an object's attribute of that name, model and tool hooks cover sub-agents too.
        """
        hooks = hooks_of(middleware, level).items()
        calls = [(at, hook) for at, hook in hooks if at in ("model", "tool")]
        if nested and not calls:
            raise InvalidUsage("nested=True is for model and tool hooks. Give a function its level=.")
        self._hooks += hooks
        if getattr(middleware, "nested", False) if nested is None else nested:
            self._nested += calls
        self._schema = schema_of(getattr(middleware, "state", None)) | self._schema
        if hasattr(middleware, "attach"):
            self._extensions.append(middleware)
        return self

    def cache(self, strategy: CacheStrategy) -> Self:
        """Place cache markers your own way."""
        self._cache = strategy
        return self

    def copy(self) -> Self:
        """A builder that can change without changing this one."""
        twin = copy(self)
        vars(twin).update({k: copy(v) for k, v in vars(self).items() if type(v) in (list, set, dict)})
        return twin

    def build(self) -> Agent[Deps, Output]:
        draft = self.copy()
        for extension in draft._extensions:
            extension.attach(draft)
        return draft._assemble()

    def _assemble(self) -> Agent[Deps, Output]:
        if issubclass(self._kind, LLMCall) and any(
            i.tools or i.providers or i.trigger.description for i in self.injections
        ):
            raise InvalidUsage(
                f"{self.name!r} is an LLMCall, which has no tools or skills. Use Agent.create."
            )
        if self._limits.cost is not None:
            require_price(self.provider)
        hooks = [*self.outer_hooks, *self._hooks]
        spec = AgentSpec(
            provider=self.provider,
            composer=Composer(self.injections),
            output=OutputType(self._output_type),
            validators=[with_context(fn) for fn in self._validators],
            hooks={level: [hook for at, hook in hooks if at == level] for level in LEVELS},
            cache=self._cache,
            compactors=[*self.compactors, fit_window],
            screens=self.screens,
            nested=self._nested,
        )
        if needs_declaring(spec.output.annotation):
            self._schema[keys.OUTPUT] = declare(spec.output.annotation)
        inner = [tool.subflow.needs_deps for tool in spec.composer.tools.values() if tool.subflow]
        plan = replace(
            LOOP,
            kind="agent",
            shape=None,
            spec=spec,
            schema=self._schema,
            deps_type=self._deps_type or next((plan.deps_type for plan in inner if plan), None),
            start=lambda input, scrub: {keys.INPUT: input_entries(input, scrub)},
            fork=fork_agent,
            take_over=take_over,
        )
        return self._kind(self._settled(plan), self._store)

    def _made(self, factory: Callable[..., Injection[Any]], id: Any, text: Any, **options: Any) -> Self:
        if not isinstance(id, Injection) and text is None:
            raise InvalidUsage(f"{factory.__name__}() takes an id and then the text, or an Injection.")
        return self.inject(id if isinstance(id, Injection) else factory(id, text, **options))


def _plain(fn: Any) -> Callable[..., Any]:
    if isinstance(fn, Tool) or not callable(fn):
        raise InvalidUsage(f"Options here are for plain functions. Give them to {fn!r:.80} where it is made.")
    return fn  # type: ignore[no-any-return]
