"""What a provider is given and what it returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, runtime_checkable

from footprint.errors import InvalidUsage
from footprint.limits import Usage

from ..messages import Message, ToolCall, ToolSpec


@dataclass(frozen=True, slots=True, kw_only=True)
class Capabilities:
    """What one model's API accepts. The defaults are safe for any model."""

    system_messages: bool = False
    """System text may follow a user turn. Otherwise it is sent as tagged user text."""
    clear_at: bool = False
    """A passing system message is resent unchanged, and the API hides it after its turn."""
    bound_reasoning: bool = False
    """Reasoning is refused if anything before it has changed."""
    tool_additions: Literal["message", "result"] | None = None
    """How a tool is added without editing the head: by a message, or only right after a tool result."""
    tool_removals: bool = False
    """A message can withdraw a tool."""
    deferred_tools: bool = False
    """Tools that may be added later are declared, hidden, in the head."""
    inline_tools: bool = True
    """An addition may define a tool that the head doesn't declare."""
    allowed_tools: bool = False
    """A request can limit which of the visible tools may be called."""
    breakpoints: int = 0
    """How many cache markers a request may carry."""
    lookback: int = 20
    """How many positions before a marker the API searches for an earlier cached prefix."""
    min_cache_tokens: int = 0
    window: int | None = None
    """The context window in tokens, if known."""
    output_schema: bool = False
    """The API can enforce a JSON Schema on the answer. Otherwise the prompt asks for it."""
    schema_with_tools: bool = False
    """And doing so doesn't stop the model from calling tools."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Price:
    """US dollars per million tokens. Cache reads and writes cost as much as other input unless given."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        cached = [rate for rate in (self.cache_read, self.cache_write) if rate is not None]
        for rate in (self.input, self.output, *cached):
            if not isinstance(rate, int | float) or not 0 <= rate < math.inf:
                raise InvalidUsage(f"A price is an int or a float, zero or more; not {rate!r:.80}.")

    def of(self, usage: Usage) -> float:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        fresh = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        cached = usage.cache_read_tokens * read + usage.cache_write_tokens * write
        return (fresh * self.input + cached + usage.output_tokens * self.output) / 1e6


class Stream:
    """Where a provider reports progress. This one drops it; the loop passes one that makes events."""

    def token(self, text: str) -> None:
        """A piece of the answer."""

    def reasoning(self, text: str) -> None:
        """A piece of the model's reasoning."""

    def reset(self) -> None:
        """The attempt broke off: consumers must discard its pieces."""

    def emit(self, type: str, /, **data: Any) -> None:
        """A recorded event, such as a retry."""


HEAD = -1
"""The position of a marker that follows the tools and the system prompt."""


class CacheStrategy(Protocol):
    def markers(self, request: Request) -> Sequence[int]:
        """Positions in `request.messages`, or HEAD, that end a prefix worth caching, most useful first."""


class PrefixCache:
    """Marks the end of what the next request will repeat, the head, and where the last request ended."""

    def markers(self, request: Request) -> Sequence[int]:
        messages = request.messages

        def lasting_before(end: int) -> int:
            return next((i for i in range(end - 1, -1, -1) if not messages[i].passing), HEAD)

        answered = next((i for i in range(len(messages) - 1, -1, -1) if messages[i].role == "assistant"), 0)
        anchors = [lasting_before(min(anchor + 1, len(messages))) for anchor in request.anchors]
        return [lasting_before(len(messages)), *anchors, HEAD, lasting_before(answered)]


@dataclass(slots=True, kw_only=True)
class Request:
    """One call to a model. A simple provider needs only `system`, `messages` and `tools`."""

    system: str = ""
    messages: Sequence[Message] = ()
    tools: Sequence[ToolSpec] = ()
    """The tools that may be called now."""
    declared: Sequence[ToolSpec] | None = field(default=None, repr=False)
    """The head's tool list, where capabilities let it differ from `tools`. "tools" messages amend it."""
    deferred: Sequence[ToolSpec] = field(default=(), repr=False)
    """Declared in the head, but hidden until a message adds them."""
    restricted: bool = field(default=False, repr=False)
    """Some visible tools may not be called now, so the API must be told to allow only `tools`."""
    output_schema: Mapping[str, Any] | None = None
    """A JSON Schema, of an object, for the API to enforce on the answer."""
    anchors: Sequence[int] = field(default=(), repr=False)
    """Positions in `messages` up to which the next compaction will change nothing, or this one has not."""
    iteration: int = 1
    capabilities: Capabilities = field(default=Capabilities(), repr=False)
    """What the request was laid out for."""
    cache: CacheStrategy = field(default=PrefixCache(), repr=False)
    stream: Stream = field(default=Stream(), repr=False)

    @property
    def head_tools(self) -> Sequence[ToolSpec]:
        return self.tools if self.declared is None else self.declared

    @property
    def markers(self) -> list[int]:
        """Where cache markers go, in order and within the model's limit."""
        if not self.capabilities.breakpoints:
            return []
        positions = list(dict.fromkeys(self.cache.markers(self)))
        if odd := [position for position in positions if position not in range(HEAD, len(self.messages))]:
            raise InvalidUsage(
                f"A cache marker's position is HEAD or an index of request.messages, not {odd[0]!r}."
            )
        return sorted(positions[: self.capabilities.breakpoints])

    def rewritten(self, capabilities: Capabilities) -> Request:
        """The same request for another model, in the plain form that any API takes."""
        answered = max((i for i, m in enumerate(self.messages) if m.role == "assistant"), default=-1)
        messages = [
            replace(m, role="user") if m.role == "system" and not capabilities.system_messages else m
            for i, m in enumerate(self.messages)
            if m.role != "tools" and not (m.passing and i < answered)
        ]
        if capabilities.bound_reasoning:
            messages = [replace(m, native=None) if m.native else m for m in messages]
        plain: dict[str, Any] = {"declared": None, "deferred": (), "restricted": False, "anchors": ()}
        return replace(self, messages=messages, capabilities=capabilities, **plain)


@dataclass(slots=True)
class Reply:
    text: str = ""
    calls: Sequence[ToolCall] = ()
    usage: Usage = field(default=Usage())
    stop: Literal["end", "length", "refusal", "blocked"] = "end"
    """Any other ending than "end" stops the run, and its calls don't run."""
    native: Mapping[str, Any] | None = None
    """Plain data that comes back as `Message.native`. Its "provider" key says whose it is."""
    model: str = ""
    """The model that answered, if it wasn't the one that was asked."""


@runtime_checkable
class Provider(Protocol):
    """A model. Only `complete` is required. The loop also reads these attributes where they exist:

    - `name`: such as "anthropic/claude-opus-5-6". A change in mid-conversation is a rewrite.
    - `capabilities`: a `Capabilities`.
    - `price`: a `Price`, or None if unknown. It fills in a cost that `complete` left as None.
    - `acts`: true if a call changes the world, so that one that was cut off is in doubt.
    - `routes` and `choose(ctx)`: providers by label, and the label for this run. That makes a router.
    - `aclose()`: awaited when `async with agent` ends.
    """

    async def complete(self, request: Request) -> Reply: ...
