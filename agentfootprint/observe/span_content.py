"""Prompts and replies in the JSON shapes of the GenAI conventions."""

from __future__ import annotations

from typing import Any

from footprint import Event
from footprint.records import name_at
from footprint.scope import current_scope

from .. import keys
from ..amendments import amend
from ..context.prompt import prompt_of
from ..messages import Message, Part
from ..spec import recorded_capabilities
from ..transcript import text_of


def request_attributes(begin: Any) -> dict[str, str]:
    """Of the loop's model call that is beginning in this task. A summary's prompt isn't on record."""
    inner = current_scope.get()
    if inner is None or inner.parent is None or inner.path != begin.path or name_at(begin.path) != "model":
        return {}
    scope = inner.parent
    capabilities = recorded_capabilities(scope[keys.MODEL])
    request = prompt_of(scope).request(scope.get(keys.PASSING, ()), capabilities, scope[keys.ITERATION])
    amend(request, begin.detail)
    tools = [
        {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
        }
        for tool in request.tools
    ]
    said = {
        "gen_ai.system_instructions": [_part(request.system)] if request.system else [],
        "gen_ai.input.messages": [_message(each) for each in request.messages if each.role != "tools"],
        "gen_ai.tool.definitions": tools,
    }
    return {name: text_of(value) for name, value in said.items() if value}


def reply_attributes(ended: Event, reason: str) -> dict[str, str]:
    reply = _message(Message("assistant", ended.text, ended.calls))
    return {"gen_ai.output.messages": text_of([{**reply, "finish_reason": reason}])}


def _message(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.text}]
    else:
        parts = [_part(part) for part in message.parts if part]
    calls = [{"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.args} for c in message.calls]
    return {"role": message.role, "parts": [*parts, *calls]}


def _part(part: Part) -> dict[str, Any]:
    """Images and files are named, since their bytes would swamp a span."""
    if isinstance(part, str):
        return {"type": "text", "content": part}
    return {"type": part.type, "mime_type": part.media_type, "uri": part.url}
