"""The physical half of a request: the entries that turn the last prompt into the one that is wanted.

It appends wherever the model's API allows, so that the provider's cache survives. Anything else is a rewrite.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from footprint.codec import checksum
from footprint.frozen import freeze

from ..messages import Entry
from ..models.protocol import Capabilities
from ..output import OutputType
from ..tools import Tool
from .compose import Composition, Wanted
from .prompt import Prompt


class Layout(NamedTuple):
    model: str
    capabilities: Capabilities
    known_tools: Mapping[str, Tool]
    output: OutputType
    scrub: Callable[[Any], Any]

    def rewrite(self, prompt: Prompt, wanted: Wanted) -> Entry | None:
        """A new head, if appending can't get there."""
        old, new = prompt.head, self._head(wanted)
        changed = [
            part for part in ("model", "system", "messages", "output") if old.get(part) != new.get(part)
        ]
        if not changed and self.tool_change(prompt, wanted) is not None:
            return None
        if not old:
            return {"role": "rewrite", "cause": "start", "head": new}
        cause = changed[0] if changed else "tools"
        if cause == "tools":
            before = {name: spec for name, spec in prompt.visible.items() if name not in prompt.hidden}
            after = {name: self.scrub(tool.spec) for name, tool in wanted.tools.items()}
        else:
            before, after = _sources(old, cause), _sources(new, cause)
        by = [id for id in {**before, **after} if before.get(id) != after.get(id)]
        return {"role": "rewrite", "cause": cause, "by": by, "head": new}

    def tool_change(self, prompt: Prompt, wanted: Wanted) -> Entry | None:
        """The entry that brings the tools up to date: empty if they are, and None if no entry can."""
        can, visible = self.capabilities, prompt.visible
        specs = {name: self.scrub(tool.spec) for name, tool in wanted.tools.items()}
        added = [spec for name, spec in specs.items() if name not in visible]
        gone = [name for name in visible if name not in specs]
        if any(visible.get(name, spec) != spec for name, spec in specs.items()):
            return None
        if added:
            deferred = prompt.head.get("deferred", ())
            if can.tool_additions == "result":
                after_result = bool(prompt.messages) and prompt.messages[-1].role == "tool"
                possible = after_result and all(spec in deferred for spec in added)
            else:
                declared = (*deferred, *prompt.head["tools"])
                possible = bool(can.tool_additions) and (
                    can.inline_tools or all(s in declared for s in added)
                )
            if not possible or any(spec["name"] in wanted.head_tools for spec in added):
                return None
        if gone and not (can.tool_removals or can.allowed_tools):
            return None
        removed, hidden = (gone, []) if can.tool_removals else ([], gone)
        if not added and not removed and set(hidden) == prompt.hidden:
            return {}
        return _without_blanks({"role": "tools", "add": added, "remove": removed, "hidden": hidden})

    def data(self, prompt: Prompt, wanted: Composition) -> Iterator[Entry]:
        for id, content in wanted.data.items():
            if prompt.data.get(id) != content:
                yield {"role": "user", "data": id, "content": content}
        for id, content in list(prompt.data.items()):
            if content is not None and wanted.active.get(id) == "":
                yield {"role": "user", "data": id, "content": None}

    def context(self, prompt: Prompt, wanted: Composition) -> tuple[list[Entry], list[Entry]]:
        """The entries to append, and those that go with this request only."""
        can = self.capabilities
        role = "system" if can.system_messages else "user"
        clears = can.clear_at and can.system_messages
        pinned, passing = wanted.pinned, wanted.passing
        if can.bound_reasoning and not clears:  # leaving text out later would edit the prefix
            pinned, passing = pinned | passing, {}
        changes = {id: None for id in prompt.pinned if id not in pinned}
        news = changes | {id: text for id, text in pinned.items() if prompt.pinned.get(id) != text}
        lasting: list[Entry] = [{"role": role, "context": id, "content": text} for id, text in news.items()]
        brief: list[Entry] = [
            {"role": role, "context": id, "content": text, "passing": True} for id, text in passing.items()
        ]
        return (lasting + brief, []) if clears else (lasting, brief)

    def _head(self, wanted: Wanted) -> dict[str, Any]:
        can, schema, scrub = self.capabilities, self.output.schema, self.scrub
        enforced = can.output_schema and (can.schema_with_tools or not (self.known_tools or wanted.tools))
        texts = {id: scrub(text) for id, text in wanted.system.items()}
        if schema and not enforced:
            texts["output format"] = self.output.instruction
        later = [name for name in self.known_tools if name not in wanted.tools]
        hidden = later if can.allowed_tools and not can.tool_additions else []
        tools = {**self.known_tools, **wanted.tools} if hidden else wanted.tools
        head = {
            "messages": [{**entry, "content": scrub(freeze(entry["content"]))} for entry in wanted.examples],
            "deferred": [scrub(self.known_tools[name].spec) for name in later if can.deferred_tools],
            "hidden": hidden,
            "output": schema if enforced else None,
            "bound": can.bound_reasoning,
            "sources": _spans(texts),
        }
        system = "\n\n".join(texts.values())
        return {
            "model": self.model,
            "system": system,
            "tools": [scrub(t.spec) for t in tools.values()],
            **_without_blanks(head),
        }


def _sources(head: Mapping[str, Any], part: str) -> dict[str, Any]:
    """What each injection, or for "model" the model, put in this part of the head."""
    if part == "messages":
        sources: dict[str, Any] = {}
        for entry in head.get("messages", ()):
            sources.setdefault(entry.get("data") or entry["from"], []).append(entry)
        return sources
    return {head["model"]: True} if part == "model" else dict(head.get("sources", {}))


def _spans(texts: Mapping[str, str]) -> dict[str, Any]:
    """For each injection in the system prompt, in order: its length, and a checksum that shows a change."""
    return {id: [len(text), checksum(text)] for id, text in texts.items()}


def _without_blanks(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if value}
