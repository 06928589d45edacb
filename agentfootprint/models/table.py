"""What each model accepts. The first row that matches wins, and a model that matches none gets a safe one."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from .protocol import Capabilities

Api: TypeAlias = Literal["messages", "responses", "chat", "converse", "ollama"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelRow:
    """`capabilities` guides the layout. The other fields tell an adapter which settings to send."""

    capabilities: Capabilities = field(default=Capabilities())
    family: Literal["claude", "gpt", "other"] = "other"
    max_output: int | None = None
    reasoning: Literal["never", "optional", "default", "always"] = "optional"
    thinking_budget: bool = True
    """Reasoning may be given a budget in tokens, rather than being adaptive."""
    sampling: bool = True
    """Temperature and its like are accepted, at least while reasoning is off."""
    forced_tools: bool = True
    chat_tools_reason: bool = True
    """Chat Completions accepts tools while the model reasons."""
    allows_added_tools: bool = False
    """A list of allowed tools may name one that a message added."""
    results_alone: bool = False
    """User text may not follow a tool result without an assistant turn between them."""

    def but(self, **changes: Any) -> ModelRow:
        """A copy with these fields changed, whether they are the row's or its capabilities'."""
        own = {name: changes.pop(name) for name in list(changes) if name in ModelRow.__slots__}
        return replace(self, capabilities=replace(self.capabilities, **changes), **own)


SAFE = ModelRow()

# Each generation is the one before it, with what changed.
_CLAUDE_4 = SAFE.but(family="claude", breakpoints=4, min_cache_tokens=1024, window=200_000, max_output=32_000)
_CLAUDE_45 = _CLAUDE_4.but(
    tool_additions="result",
    deferred_tools=True,
    inline_tools=False,
    output_schema=True,
    schema_with_tools=True,
    max_output=64_000,
)
_CLAUDE_46 = _CLAUDE_45.but(window=1_000_000)
_CLAUDE_47 = _CLAUDE_46.but(sampling=False, thinking_budget=False)
_CLAUDE_48 = _CLAUDE_47.but(
    system_messages=True, clear_at=True, tool_additions="message", tool_removals=True, inline_tools=True
)
_CLAUDE_5 = _CLAUDE_48.but(min_cache_tokens=512, reasoning="default")
_CLAUDE_55 = _CLAUDE_5.but(bound_reasoning=True, forced_tools=False, reasoning="always")
# Assume every restriction of the newest models, and none of their features.
_CLAUDE_UNKNOWN = _CLAUDE_4.but(
    bound_reasoning=True, sampling=False, thinking_budget=False, forced_tools=False, min_cache_tokens=4096
)

_GPT_4 = SAFE.but(
    family="gpt",
    reasoning="never",
    system_messages=True,
    tool_additions="message",
    allowed_tools=True,
    min_cache_tokens=1024,
    output_schema=True,
    schema_with_tools=True,
    window=128_000,
)
_GPT_5 = _GPT_4.but(reasoning="always", window=272_000)
_GPT_54 = _GPT_5.but(reasoning="optional", chat_tools_reason=False)
_GPT_56 = _GPT_54.but(
    reasoning="default", breakpoints=4, lookback=80, allows_added_tools=True, window=922_000
)

ROWS: list[tuple[str, ModelRow]] = [
    (r"claude-(opus-5-[56]|sonnet-5-6|(fable|mythos)-5-[12])", _CLAUDE_55),
    (r"claude-sonnet-5-5", _CLAUDE_55.but(reasoning="default")),
    (r"claude-haiku-5-5", _CLAUDE_55.but(reasoning="default", forced_tools=True)),
    (r"claude-(fable|mythos)-5", _CLAUDE_5.but(reasoning="always")),
    (r"claude-opus-5", _CLAUDE_5),
    (r"claude-sonnet-5", _CLAUDE_47.but(reasoning="default")),  # it accepts system messages, but ignores them
    (r"claude-opus-4-8", _CLAUDE_48),
    (r"claude-opus-4-7", _CLAUDE_47.but(min_cache_tokens=2048)),
    (r"claude-opus-4-6", _CLAUDE_46.but(min_cache_tokens=4096)),
    (r"claude-sonnet-4-6", _CLAUDE_46),
    (r"claude-(opus|haiku)-4-5", _CLAUDE_45.but(min_cache_tokens=4096)),
    (r"claude-sonnet-4-5", _CLAUDE_45),
    (r"claude-(opus|sonnet)-4(-[01])?", _CLAUDE_4),
    (r"claude-3.*", _CLAUDE_4.but(max_output=4096)),
    (r"claude-.*", _CLAUDE_UNKNOWN),
    (r"gpt-(6(-\d)?-astra|6-\d-sol)", _GPT_56.but(reasoning="always")),
    (r"gpt-(5-6|6(-\d)?)-(sol|terra|luna)", _GPT_56),
    (r"gpt-5(-\d)?-chat.*", _GPT_4),
    (r"gpt-5(-\d)?-(pro|codex.*)|gpt-5(-mini|-nano)?", _GPT_5),
    (r"gpt-5-5", _GPT_54.but(reasoning="default", window=922_000)),
    (r"gpt-5-4", _GPT_54.but(window=922_000)),
    (r"gpt-5-4-(mini|nano)", _GPT_54),
    (r"gpt-5-[1-3](-mini)?", _GPT_5.but(reasoning="optional")),
    (r"gpt-4-1(-mini|-nano)?", _GPT_4.but(window=1_000_000)),
    (r"gpt-4o(-mini)?", _GPT_4),
    (r"o[134](-mini|-pro)?", _GPT_5.but(window=200_000)),
    (r"gpt-[5-9].*", SAFE.but(family="gpt", reasoning="always")),
    (r"nova-(micro|lite|pro|premier|2-lite)", SAFE.but(breakpoints=4, min_cache_tokens=1024)),
    (r"(llama\d|mi[sx]tral|ministral|magistral|devstral|codestral|pixtral).*", SAFE.but(results_alone=True)),
]

_FIXED_TOOLS: dict[str, Any] = {"tool_additions": None, "tool_removals": False, "deferred_tools": False}
_NATIVE_FAMILY = {"messages": "claude", "responses": "gpt", "chat": "gpt"}


def row_for(api: Api, model: str) -> ModelRow:
    """The model's row, less what `api` can't express."""
    if api == "ollama":
        return SAFE.but(output_schema=True)
    name = _plain_name(model)
    row = next((row for pattern, row in ROWS if re.fullmatch(pattern, name)), SAFE)
    if row.family != _NATIVE_FAMILY.get(api):
        row = row.but(system_messages=False, clear_at=False, allowed_tools=False, **_FIXED_TOOLS)
        return row if api == "converse" and row.family != "gpt" else row.but(breakpoints=0)
    # Chat's own marker, on the last user message or tool result, is already where ours would go.
    return row.but(breakpoints=0, **_FIXED_TOOLS) if api == "chat" else row


def _plain_name(model: str) -> str:
    """Without a region, vendor, snapshot date or revision, and with dashes for dots."""
    name = re.sub(r"^ft:([^:]+).*", r"\1", model.lower().rpartition("/")[2])
    name = re.sub(r"^([a-z-]+\.)+", "", name)
    return re.sub(r"([-@]\d{8}|-\d{4}-\d\d-\d\d)?(-v\d+(:\d+)?)?$", "", name, count=1).replace(".", "-")
