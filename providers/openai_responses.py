"""OpenAI's Responses API, with the whole conversation in each request and nothing stored there."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from agentfootprint.messages import Image, Message, Part, ToolCall, ToolSpec
from agentfootprint.models.protocol import HEAD, Request
from footprint.limits import Usage

from . import schemas
from .failures import error_for
from .openai_base import OpenAIAdapter
from .reading import Draft, Slot
from .spelling import (
    arguments_of,
    body_of,
    encode,
    encode_all,
    in_order,
    is_silent,
    json_text,
    legal_id,
    legal_name,
    moved_back,
    parts_of,
    url_of,
)

_BREAKPOINT = b',"prompt_cache_breakpoint":{"mode":"explicit"}}]}'
_MARKABLE = ("user", "tool", "system")


class ResponsesDraft(Draft):
    _refused = False

    def read(self, event: Any) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta" or kind == "response.refusal.delta":
            self.say("streamed", event["delta"])
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self.think(event["delta"])
        elif kind == "response.output_item.done":
            self._read_item(event["item"])
        elif kind in ("response.completed", "response.incomplete"):
            self._finish(event["response"], kind == "response.completed")
        elif kind == "response.failed":
            raise error_for(event["response"].get("error"))
        elif kind == "error" or event.get("error"):
            raise error_for(event)

    def _read_item(self, item: dict[str, Any]) -> None:
        extras = {name: item[name] for name in ("id", "phase", "namespace") if item.get(name)}
        if item["type"] == "message":
            self.slots.pop("streamed", None)
            parts = item.get("content") or ()
            slot = Slot(
                "text", [part.get("text") or part.get("refusal") or "" for part in parts], extras=extras
            )
            self._refused = self._refused or any(part["type"] == "refusal" for part in parts)
        elif item["type"] == "function_call":
            slot = Slot(
                "call", [item.get("arguments") or ""], item["name"], item.get("call_id") or "", extras
            )
        elif item["type"] == "reasoning" and not (item.get("encrypted_content") or item.get("content")):
            return  # only its id came, which means nothing to a service that stores nothing
        else:
            slot = Slot("block", extras={name: value for name, value in item.items() if value is not None})
        if not any(earlier.kind == "block" for earlier in self.slots.values()) and slot.kind != "block":
            extras.pop("id", None)  # an id only ties an item to the reasoning before it
        self.add(slot)

    def _finish(self, response: Mapping[str, Any], completed: bool) -> None:
        if not self.slots.keys() - {"streamed"}:
            for item in response.get("output") or ():
                self._read_item(item)
        usage = response.get("usage") or {}
        cache = usage.get("input_tokens_details") or {}
        counts = usage.get("input_tokens"), usage.get("output_tokens")
        cached = cache.get("cached_tokens"), cache.get("cache_write_tokens")
        self.usage = Usage(*(count or 0 for count in (*counts, *cached)))
        reason = (response.get("incomplete_details") or {}).get("reason")
        if self._refused or reason == "content_filter":
            self.stop = "refusal"
        else:
            self.stop = "end" if completed and not reason else "length"


class OpenAIResponses(OpenAIAdapter):
    """`"openai/<model>"`. It reads OPENAI_API_KEY and OPENAI_BASE_URL."""

    prefix = "openai"
    api = "responses"
    path = "/responses"
    draft = ResponsesDraft
    own_fields = ("model", "input", "stream", "previous_response_id", "conversation")

    def configure(self) -> None:
        self.locate()
        settings = self.settings
        settings.setdefault("store", False)
        if "max_tokens" in self.options:
            settings["max_output_tokens"] = max(16, self.options["max_tokens"])
        if self.row.family == "gpt" and self.capabilities.breakpoints:
            # Otherwise each tool result is a breakpoint, and a wide turn pushes ours beyond the lookback.
            settings["prompt_cache_options"] = {
                "mode": "explicit",
                **settings.get("prompt_cache_options", {}),
            }
        reasoning = dict(settings.pop("reasoning", None) or {})
        if self.accepted_effort(reasoning, "effort"):
            settings.setdefault("include", ["reasoning.encrypted_content"])
        if reasoning:
            settings["reasoning"] = reasoning

    def body(self, request: Request) -> bytes:
        tools = [self.once(self._encoded_tool, spec) for spec in request.head_tools]
        tools += map(encode, self.settings.get("tools", ()))
        fields = self.fields(request, bool(tools or request.tools or request.restricted))
        if request.restricted and (choice := self._restriction(request)):
            fields["tool_choice"] = choice
        if request.output_schema:
            spec = {"type": "json_schema", **self.once(self.output_format, request.output_schema)}
            fields["text"] = {**fields.get("text", {}), "format": spec}
        return body_of(fields, tools=tools, input=self._input(request))

    def _restriction(self, request: Request) -> Any:
        names = [spec.name for spec in request.tools]
        if not self.row.allows_added_tools and not set(names) <= {spec.name for spec in request.head_tools}:
            return None  # the agent refuses a call to a withdrawn tool anyway
        allowed = [{"type": "function", "name": name} for name in names]
        return {"type": "allowed_tools", "mode": "auto", "tools": allowed} if allowed else "none"

    def _encoded_tool(self, spec: ToolSpec) -> bytes:
        return encode(_tool(spec))

    def _input(self, request: Request) -> list[bytes]:
        messages, key, spell = request.messages, (self.name, self.capabilities.breakpoints), self._message
        items = [message.cached(key, spell) for message in messages]
        if request.tools != request.head_tools:
            added = {spec.name for spec in request.tools} - {spec.name for spec in request.head_tools}
            for at, message in enumerate(messages):
                if message.calls and not message.native and not is_silent(message):  # a hook reworded it
                    items[at] = encode_all([_in_namespace(item, added) for item in self._assistant(message)])
        # Not `instructions`, which the newest models put after the input, where it is never cached.
        head = [spell(Message("system", request.system))] if request.system.strip() else []
        markers = request.markers if self.capabilities.breakpoints else ()
        for position in moved_back(markers, lambda at: messages[at].role in _MARKABLE):
            holder, index = (head, 0) if position == HEAD else (items, position)
            if holder:
                holder[index] = holder[index].removesuffix(b"}]}") + _BREAKPOINT
        return [*head, *filter(None, items)]

    def _message(self, message: Message) -> bytes:
        """Its content comes last, so that a breakpoint can be added to the final part."""
        if message.role == "assistant":
            return b"" if is_silent(message) else encode_all(self._assistant(message))
        if message.role == "tools":
            return encode_all(_tool_changes(message))
        parts = parts_of(message)
        content: Any = [_part(part) for part in parts]
        if message.role == "tool":
            if not self.capabilities.breakpoints and all(isinstance(part, str) for part in parts):
                content = "\n".join(map(str, parts))
            return encode(
                {"type": "function_call_output", "call_id": legal_id(message.call_id), "output": content}
            )
        role = "developer" if message.role == "system" and self.row.family == "gpt" else message.role
        return encode({"type": "message", "role": role, "content": content})

    def _assistant(self, message: Message) -> list[Mapping[str, Any]]:
        items: list[Mapping[str, Any]] = []
        for item, extras in in_order(message, self.name):
            if isinstance(item, str):
                items.append(_said(item, extras))
            elif isinstance(item, ToolCall):
                call = {"call_id": legal_id(item.id), "name": legal_name(item.name)}
                items.append(
                    {"type": "function_call", **call, "arguments": json_text(arguments_of(item)), **extras}
                )
            else:
                items.append(item)
        while items and items[-1]["type"] == "reasoning":  # refused without the item that it led to
            items.pop()
        return items


def _in_namespace(item: Mapping[str, Any], added: Container[str]) -> Mapping[str, Any]:
    """A tool that was added in mid-conversation is in a namespace of its own name, which a call must give."""
    return {**item, "namespace": item["name"]} if item.get("name") in added else item


def _said(text: str, extras: Mapping[str, Any]) -> dict[str, Any]:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "status": "completed", "content": content, **extras}


def _tool(spec: ToolSpec) -> dict[str, Any]:
    described = {"name": spec.name, "description": spec.description}
    return {
        "type": "function",
        **described,
        "parameters": schemas.as_object(spec.parameters),
        "strict": False,
    }


def _tool_changes(message: Message) -> list[dict[str, Any]]:
    removal = {"remove": [{"type": "function", "name": name} for name in message.removed]}
    addition = {"type": "additional_tools", "role": "developer", "tools": list(map(_tool, message.added))}
    removals = [{"type": "configuration_update", "tools": removal}] if message.removed else []
    return [*removals, addition] if message.added else removals


def _part(part: Part) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": url_of(part), "detail": "auto"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": part.name or "file.pdf", "file_data": url_of(part)}
