"""What model hooks changed in a request, as the journal holds it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from footprint import Scope
from footprint.codec import digest
from footprint.frozen import FrozenDict, freeze

from .messages import Entry, Message, ToolSpec, entry_of, message_of
from .models.protocol import Request


def describe_changes(scope: Scope, laid_out: Request, sent: Request) -> Mapping[str, Any] | None:
    """Redact what hooks changed in a request, and describe it so that the journal shows what went out."""
    scrub, changes = scope.frame.scrub, dict[str, Any]()
    if sent.system != laid_out.system:
        sent.system = changes["system"] = scrub(sent.system)
    if list(sent.tools) != list(laid_out.tools):
        changes["tools"] = [
            {"name": t.name, "description": scrub(t.description), "parameters": t.parameters}
            for t in sent.tools
        ]
        sent.tools = [ToolSpec(**spec) for spec in changes["tools"]]
        sent.declared, sent.deferred, sent.restricted = None, (), False
        sent.messages = [message for message in sent.messages if message.role != "tools"]
    if sent.messages != laid_out.messages:
        positions = {id(message): position for position, message in enumerate(laid_out.messages)}
        sent.messages = [m if id(m) in positions else _redacted(m, scope) for m in sent.messages]
        pieces: list[Any] = []  # ranges of the laid-out messages, and new entries
        for message in sent.messages:
            if (at := positions.get(id(message))) is None:
                pieces.append(entry_of(message))
            elif pieces and isinstance(pieces[-1], list) and pieces[-1][1] == at:
                pieces[-1][1] += 1
            else:
                pieces.append([at, at + 1])
        changes["messages"] = pieces
    amended: Mapping[str, Any] | None = freeze(changes) if changes else None
    return amended


def _redacted(message: Message, scope: Scope) -> Message:
    scrub, content = scope.frame.scrub, message.content
    parts: list[Any] = [scrub(part) if isinstance(part, str) else part for part in message.parts]
    calls = [replace(call, args=scrub(freeze(call.args))) for call in message.calls] or message.calls
    return replace(message, content=parts[0] if isinstance(content, str) else parts, calls=calls)


def amend(request: Request, changes: Mapping[str, Any] | None) -> None:
    """Make the request that was laid out into the one that was sent."""
    edits, changes = edits_in(request, changes), changes or {}
    request.system = changes.get("system", request.system)
    if "tools" in changes:
        request.tools, request.declared = [ToolSpec(**spec) for spec in changes["tools"]], None
    if "messages" in changes:
        request.messages = [
            message
            for piece in changes["messages"]
            for message in (
                request.messages[slice(*piece)] if isinstance(piece, list) else [message_of(piece)]
            )
        ]
    drop_unbound_reasoning(request, edits)


def edits_in(laid_out: Request, changes: Mapping[str, Any] | None) -> str:
    """A digest that stays the same for as long as hooks make the same changes to the prefix."""
    if not changes or not laid_out.capabilities.bound_reasoning:
        return ""
    end = untouched_from = len(laid_out.messages)  # that last range grows with the conversation
    pieces = list(changes.get("messages", [[0, end]]))
    if pieces and isinstance(pieces[-1], list) and pieces[-1][1] == end:
        untouched_from = pieces.pop()[0]
    return digest([changes.get("system"), changes.get("tools"), pieces, untouched_from])


def bound_to(entry: Entry, edits: str) -> Entry:
    """A reply, marked with the edits under which the model reasoned."""
    if not edits or "native" not in entry:
        return entry
    return FrozenDict(entry, native=FrozenDict(entry["native"], edits=edits))


def drop_unbound_reasoning(request: Request, edits: str) -> None:
    """Reasoning done under other edits would be refused. What precedes it goes too, as a gap would be."""
    messages = request.messages
    stale = (at for at in reversed(range(len(messages))) if _edits_of(messages[at]) not in (None, edits))
    if request.capabilities.bound_reasoning and (end := next(stale, -1) + 1):
        request.messages = [
            *(m.cached(_bare, _bare) if m.native else m for m in messages[:end]),
            *messages[end:],
        ]


def _edits_of(message: Message) -> str | None:
    return message.native.get("edits", "") if message.native else None


def _bare(message: Message) -> Message:
    return replace(message, native=None)
