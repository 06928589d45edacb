"""The logical half of a request: which injections are active now, and what they hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from footprint import InvalidUsage, Scope
from footprint.effects import Effect, perform
from footprint.frozen import FrozenDict, FrozenList, freeze
from footprint.threads import resolved

from .. import keys
from ..messages import Message, entry_of, stored_content
from ..tools import Tool, ToolError
from .compaction.fetch import FETCH
from .context import Context
from .injection import Injection, Trigger
from .listing import list_tools
from .prompt import Prompt


@dataclass(slots=True, eq=False, repr=False)
class Wanted:
    """What the model should see on this iteration, by the place that each cache policy picks."""

    system: dict[str, str] = field(default_factory=dict)
    examples: list[Any] = field(default_factory=list)
    """Entries that come before the conversation."""
    tools: dict[str, Tool] = field(default_factory=dict)
    head_tools: set[str] = field(default_factory=set)
    """The names among `tools` whose policy puts them in the head."""


@dataclass(slots=True, eq=False, repr=False)
class Composition:
    head: Wanted
    """The same object for as long as it doesn't change."""
    pinned: dict[str, str]
    passing: dict[str, str]
    data: dict[str, Any]
    active: Mapping[str, str]


_Held = tuple[Injection[Any], str, str | None, Any, Sequence[Tool]]
"""An active injection, its policy, its text, its data and its tools."""


class Composer:
    """One agent's injections. Those that never change are looked at once, not on every iteration."""

    def __init__(self, injections: Sequence[Injection[Any]]) -> None:
        self._given = list(injections)
        self.injections = _with_skill_reader(injections)
        self.changing = [each for each in self.injections if not each.is_fixed]
        self.tools: dict[str, Tool] = {}
        """Every tool that is known in advance, active or not."""
        ids: set[str] = set()
        for injection in self.injections:
            if injection.id in ids:
                raise InvalidUsage(f"Two injections are called {injection.id!r}. Give each its own id.")
            ids.add(injection.id)
            for tool in injection.tools:
                if (other := self.tools.setdefault(tool.name, tool)) is not tool and other.fn != tool.fn:
                    raise InvalidUsage(f"Two tools are called {tool.name!r}. Give one another name=.")
                tool.check()
        for injection in self.injections if not any(each.providers for each in injections) else ():
            if unknown := [name for name in injection.trigger.tools if name not in self.tools]:
                raise InvalidUsage(
                    f"{injection.id!r} comes after={unknown[0]!r}, but the tools are {[*self.tools]}."
                )
        self._last_head: tuple[Any, Wanted] | None = None

    @cached_property
    def catalog(self) -> Any:
        def row(each: Injection[Any]) -> list[Any]:
            slots = {"system": each.system, "messages": each.messages, "tools": each.tools or each.providers}
            trigger = [each.trigger.kind, *each.trigger.tools]
            return [
                each.id,
                each.kind,
                trigger,
                "predicate" if callable(each.cache) else each.cache,
                [s for s in slots if slots[s]],
            ]

        return freeze([row(each) for each in self.injections])

    def tools_without(self, ids: Sequence[str]) -> Mapping[str, Tool]:
        """The tools known in advance, in a fork that leaves these injections out."""
        return {tool.name: tool for each in self._without(ids) for tool in each.tools} if ids else self.tools

    def _without(self, ids: Sequence[str]) -> Sequence[Injection[Any]]:
        if not ids:
            return self.injections
        left = _with_skill_reader([each for each in self._given if each.id not in ids])
        return [each for each in left if each.id not in ids]

    async def compose(self, scope: Scope, prompt: Prompt, iteration: int) -> Composition:
        frame = scope.frame
        without = frame.run.journal.fork.get("without", ())
        held: list[_Held] = []
        active: dict[str, str] = {}
        if self.changing:
            ctx, evidence = Context(scope), {}
            loaded, returned = scope.get(keys.SKILLS, ()), _just_returned(prompt) if iteration > 1 else ()
            for injection in self.changing:
                checked, id = len(scope.checks), injection.id
                active[id] = ""
                if id not in without and await _holds(injection.trigger, ctx, id in loaded, returned):
                    active[id] = policy = await _policy(injection, ctx)
                    text, data = await _content(injection, scope)
                    tools = await self.listed(injection, scope) if injection.providers else ()
                    held.append((injection, policy, text, data, tools))
                if len(scope.checks) > checked:
                    evidence[id] = FrozenList([checked, len(scope.checks)])
            for key, value in ((keys.ACTIVE, active), (keys.EVIDENCE, evidence)):
                if value != scope.get(key, {}):
                    scope.put((key, "set", FrozenDict(value)))

        composition = Composition(self._head(held, without, prompt.abridged), {}, {}, {}, active)
        for injection, policy, text, data, _ in held:
            if policy != "always" and text:
                (composition.passing if policy == "never" else composition.pinned)[injection.id] = (
                    frame.scrub(text)
                )
            if policy != "always" and data:
                composition.data[injection.id] = frame.scrub(_as_one_message(data))
        return composition

    async def listed(self, injection: Injection[Any], scope: Scope) -> list[Tool]:
        """What an injection's tool providers offer now."""
        others = [each.id for each in self.changing if each.providers and each is not injection]
        return await list_tools(injection, scope, self.tools, others)

    def _head(self, held: Sequence[_Held], without: Sequence[str], abridged: bool) -> Wanted:
        parts = {
            injection.id: (policy == "always", *((text, data) if policy == "always" else (None, None)), tools)
            for injection, policy, text, data, tools in held
            if policy == "always" or tools or injection.tools
        }
        if (last := self._last_head) and last[0] == (parts, without, abridged):
            return last[1]
        head = Wanted()
        for injection in self._without(without):
            if not (injection.is_fixed or injection.id in parts):
                continue
            fixed = (
                True,
                injection.system,
                _stored_data(injection.messages) if injection.is_fixed else None,
                (),
            )
            in_head, text, data, listed = parts.get(injection.id, fixed)
            if isinstance(text, str) and text:
                head.system[injection.id] = text
            if data:
                examples = [{**entry, "from": injection.id} for entry in data.get("examples", ())]
                head.examples += examples or [{"role": "user", "data": injection.id, **data}]
            for tool in (*injection.tools, *listed):
                head.tools[tool.name] = tool
                if in_head and not listed:
                    head.head_tools.add(tool.name)
        if abridged:
            head.tools.setdefault(FETCH.name, FETCH)
        self._last_head = (parts, without, abridged), head
        return head


async def _holds(trigger: Trigger, ctx: Context[Any], loaded: bool, returned: Sequence[str]) -> bool:
    if trigger.description is not None and not loaded:
        return False
    if trigger.after and not any(name in returned for name in trigger.tools):
        return False
    return trigger.when is None or bool(await resolved(trigger.when(ctx)))


async def _policy(injection: Injection[Any], ctx: Context[Any]) -> str:
    if isinstance(injection.cache, str):
        return injection.cache
    return "while-active" if await resolved(injection.cache(ctx)) else "never"


def _just_returned(prompt: Prompt) -> list[str]:
    names = []
    for message in reversed(prompt.history):
        if message.role == "assistant":
            break
        if message.role == "tool" and not message.is_error:
            names.append(message.name)
    return names


async def _content(injection: Injection[Any], scope: Scope) -> Sequence[Any]:
    """Its text and its data, in stored form."""
    system, messages = injection.system, injection.messages
    if not injection.is_computed:
        return system, _stored_data(messages)
    if injection.refresh == "run" and injection.id in (known := scope.get(keys.CONTENTS, {})):
        return tuple(known[injection.id])

    async def compute(inner: Scope) -> Any:
        async def value(slot: Any) -> Any:
            return await resolved(slot(Context(inner))) if callable(slot) else slot

        text = await value(system)
        return [text if text is None else str(text), _stored_data(await value(messages))]

    scrub = scope.frame.scrub
    effect = Effect(injection.id, "content", "read_only", keep=lambda content: scrub(freeze(content)))
    content = await perform(scope, effect, compute)
    if injection.refresh == "run":
        scope.put((keys.CONTENTS, "set", FrozenDict({**known, injection.id: content})))
    return tuple(content)


def _stored_data(data: Any) -> Any:
    if not data:
        return None
    messages = [data] if isinstance(data, Message) else data
    if not isinstance(messages, list | tuple) or not all(isinstance(m, Message) for m in messages):
        return {"content": stored_content(data)}
    if any(message.role not in ("user", "assistant") or message.calls for message in messages):
        raise InvalidUsage("An injection's messages are user and assistant text. Instructions go in system=.")
    return {"examples": [entry_of(message) for message in messages]}


def _as_one_message(data: Mapping[str, Any]) -> Any:
    """In mid-conversation, an exchange is quoted rather than played out."""
    if "content" in data:
        return freeze(data["content"])
    parts: list[Any] = []
    for entry in data["examples"]:
        role, content = entry["role"], entry["content"]
        parts += [f"{role}: {content}"] if isinstance(content, str) else [f"{role}:", *content]
    return "\n".join(parts) if all(isinstance(part, str) for part in parts) else freeze(parts)


def _with_skill_reader(injections: Sequence[Injection[Any]]) -> list[Injection[Any]]:
    skills = [each for each in injections if each.trigger.description is not None]
    return [*injections, *([_skill_reader(skills)] if skills else [])]


def _skill_reader(skills: Sequence[Injection[Any]]) -> Injection[Any]:
    names = [each.id for each in skills]

    async def read_skill(ctx: Context[Any], args: Mapping[str, Any]) -> str:
        if (name := args.get("name")) not in names:
            raise ToolError(f"There is no skill {name!r}. The skills are: {', '.join(names)}.")
        if name not in ctx.state.get(keys.SKILLS, ()):
            ctx.state.put((keys.SKILLS, "append", name))
        return f"The {name} skill is loaded."

    listing = "".join(f"\n- {each.id}: {each.trigger.description}" for each in skills)
    description = (
        f"Load a skill's instructions and tools before doing a task that it covers. Skills:{listing}"
    )
    schema = {
        "type": "object",
        "properties": {"name": {"type": "string", "enum": names}},
        "required": ["name"],
    }
    return Injection(
        "read_skill",
        tools=[Tool.from_schema("read_skill", description, schema, read_skill, read_only=True)],
        kind="tool",
    )
