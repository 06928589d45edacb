"""Anthropic's Messages API."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from agentfootprint.messages import Image, Message, Part, ToolCall, ToolSpec
from agentfootprint.models.errors import AuthenticationFailed
from agentfootprint.models.media import IMAGE_TYPES
from agentfootprint.models.protocol import HEAD, Request
from agentfootprint.models.schema_prompt import asking_for
from agentfootprint.models.usage import anthropic_usage

from . import claude, schemas
from .failures import error_for
from .http_adapter import HttpAdapter
from .reading import Draft, Slot, parse_arguments
from .spelling import (
    GO_ON,
    NO_REPLY,
    NO_TOOL,
    arguments_of,
    base64_of,
    body_of,
    encode,
    encode_all,
    in_order,
    json_text,
    legal_id,
    legal_name,
    moved_back,
    parts_of,
    unsendable,
)

ANTHROPIC_URL = "https://api.anthropic.com"
CLEAR_AT_BETA = "mid-conversation-system-clear-at-2026-08-21"
TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"
INLINE_TOOLS_BETA = "inline-tools-2026-09-15"

_OPENINGS = {
    "user": b'{"role":"user","content":[',
    "results": b'{"role":"user","content":[',
    "assistant": b'{"role":"assistant","content":[',
    "system": b'{"role":"system","content":[',
    "passing": b'{"role":"system","clear_at":"next_user_message","content":[',
}
_SYSTEM = ("system", "passing")
_MEDIA_TYPES = (*IMAGE_TYPES, "application/pdf")


class _Piece(NamedTuple):
    """One message's blocks, encoded, and the kind of turn that they belong in."""

    turn: str
    blocks: bytes
    markable: bool = True


_NO_REPLY = _Piece("assistant", encode({"type": "text", "text": NO_REPLY}))
_TOOL_CHANGE = _Piece("system", b"", False)  # spelled for each request, since it depends on the head
_GO_ON = _Piece("user", encode({"type": "text", "text": GO_ON}))


class MessagesDraft(Draft):
    _reason = ""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._counts: dict[str, Any] = {}

    def read(self, event: Any) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._extend(event["index"], event["delta"])
        elif kind == "content_block_start":
            self._begin(event["index"], event["content_block"])
        elif kind == "content_block_stop":
            slot = self.slots.get(event["index"])
            if slot and slot.kind == "block" and (whole := "".join(slot.pieces)):
                is_thinking = slot.extras["type"] == "thinking"
                slot.extras |= {"thinking": whole} if is_thinking else {"input": parse_arguments(whole)}
        elif kind == "message_start":
            self._count(event["message"].get("usage"))
        elif kind == "message_delta":
            self._reason = event["delta"].get("stop_reason") or self._reason
            self._count(event.get("usage"))
        elif kind == "message_stop":
            self.stop = claude.stop_for(self._reason)
            for index, slot in list(self.slots.items()):
                if slot.extras.get("type") == "thinking" and "signature" not in slot.extras:
                    del self.slots[index]  # cut off before it was signed
        elif event.get("error"):
            raise error_for(event)

    def _begin(self, index: int, block: dict[str, Any]) -> None:
        if block["type"] == "text":
            if block.get("text"):
                self.say(index, block["text"])
        elif block["type"] == "tool_use":
            given = [json_text(block["input"])] if block.get("input") else []
            self.slots[index] = Slot("call", given, block["name"], block.get("id") or "")
        else:
            self.slots[index] = Slot(
                "block", extras={k: v for k, v in block.items() if v or k != "signature"}
            )

    def _extend(self, index: int, delta: Mapping[str, Any]) -> None:
        kind = delta["type"]
        if kind == "text_delta":
            self.say(index, delta["text"])
        elif kind == "input_json_delta":
            self.slots[index].pieces.append(delta["partial_json"])
        elif kind == "thinking_delta":
            self.slots[index].pieces.append(delta["thinking"])
            self.think(delta["thinking"])
        elif kind == "signature_delta":
            extras = self.slots[index].extras
            extras["signature"] = extras.get("signature", "") + delta["signature"]

    def _count(self, usage: Mapping[str, Any] | None) -> None:
        self._counts.update({name: count for name, count in (usage or {}).items() if count})
        self.usage = anthropic_usage(self._counts)


class Anthropic(HttpAdapter):
    """`"anthropic/<model>"`. It reads ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN and ANTHROPIC_BASE_URL."""

    prefix = sdk = extra = "anthropic"
    vendor = "anthropic"
    api = "messages"
    path = "/v1/messages"
    draft = MessagesDraft
    key_variable = "ANTHROPIC_API_KEY"
    own_fields = ("model", "messages", "stream", "system", "cache_control")

    def configure(self) -> None:
        read, settings = os.environ.get, self.settings
        self.base_url = self.base_url or read("ANTHROPIC_BASE_URL")
        self.api_key = self.api_key or read(self.key_variable)
        self._credential = "api_key" if self.api_key else "auth_token"
        self.api_key = self.api_key or read("ANTHROPIC_AUTH_TOKEN")
        self._betas = list(settings.pop("betas", ()))
        limit = self.options.get("max_tokens") or settings.get("max_tokens")
        settings["max_tokens"] = limit or self.row.max_output or 4096
        if self.row.family == "claude":
            claude.fit_thinking(self, settings)
            self.leave_out(settings, ("temperature", "top_p", "top_k"), "under the SDK's API version")
            forced = (settings.get("tool_choice") or {}).get("type") in ("any", "tool")
            if forced and not claude.may_force_tools(self, settings):
                self.leave_out(settings, ["tool_choice"], "when it forces a call")
        self._marker = claude.marker(self)

    def make_client(self, sdk: Any) -> Any:
        if not self.api_key:  # the SDK also knows profiles and workload identities
            client = sdk.AsyncAnthropic(base_url=self.base_url)
            if client.api_key or client.auth_token or client.credentials:
                return client
            if not self.base_url:
                raise AuthenticationFailed(f"there is no key. Set {self.key_variable}, or pass api_key=.")
        credential = {self._credential: self.api_key or "unused"}
        return sdk.AsyncAnthropic(base_url=self.base_url or ANTHROPIC_URL, **credential)

    def headers(self, request: Request) -> dict[str, str]:
        """A beta is asked for only by a request that uses it."""
        headers, able, betas = super().headers(request), self.capabilities, list(self._betas)
        if able.clear_at and any(m.passing and m.role == "system" for m in reversed(request.messages)):
            betas.append(CLEAR_AT_BETA)
        if able.tool_additions == "message" and (
            changes := [m for m in request.messages if m.role == "tools"]
        ):
            declared = _declared(request)
            inline = any(declared.get(spec.name) != spec for change in changes for spec in change.added)
            betas.append(INLINE_TOOLS_BETA if inline else TOOL_CHANGES_BETA)
        if betas:
            client_headers = getattr(self.options.get("client"), "default_headers", {})
            given = headers.get("anthropic-beta") or client_headers.get("anthropic-beta")
            headers["anthropic-beta"] = ",".join([given, *betas] if given else betas)
        return headers

    def body(self, request: Request) -> bytes:
        fields = {"model": self.model, "stream": True, **self.settings}
        text, markers = request.system, request.markers
        if request.output_schema:
            if schema := self.once(claude.enforceable, request.output_schema):
                output = {"format": {"type": "json_schema", "schema": schema}}
                fields["output_config"] = {**fields.get("output_config", {}), **output}
            else:
                text = asking_for(text, request.output_schema)
        system = [encode({"type": "text", "text": text})] if text.strip() else []
        tools = [
            *map(encode, fields.pop("tools", ())),
            *(self.once(_encoded_tool, s) for s in request.head_tools),
        ]
        if HEAD in markers and (head := system or tools):
            head[-1] = head[-1][:-1] + self._marker
        if request.deferred:
            tools = tools or [_encoded_tool(NO_TOOL)]  # not every tool may be deferred
            tools += [self.once(_deferred_tool, spec) for spec in request.deferred]
        if not tools:
            fields.pop("tool_choice", None)
        return body_of(fields, tools=tools, system=system, messages=[_turns(self._pieces(request, markers))])

    def _pieces(self, request: Request, markers: Sequence[int]) -> list[_Piece]:
        messages, key, spell = request.messages, (self.name, self.capabilities.clear_at), self._piece
        pieces = [message.cached(key, spell) for message in messages]
        if changes := [index for index, piece in enumerate(pieces) if piece is _TOOL_CHANGE]:
            declared = _declared(request)
            for index in changes:
                if self.capabilities.tool_additions == "result":
                    _reveal_in_result(messages, pieces, index)
                else:
                    pieces[index] = _Piece("system", encode_all(_tool_changes(messages[index], declared)))
        for position in moved_back(markers, lambda at: pieces[at].markable) - {HEAD}:
            pieces[position] = _Piece(pieces[position].turn, pieces[position].blocks[:-1] + self._marker)
        return pieces

    def _piece(self, message: Message) -> _Piece:
        if message.role == "tools":
            return _TOOL_CHANGE
        if message.role == "assistant":
            blocks = [_assistant_block(item) for item, _ in in_order(message, self.name)]
            if not blocks:
                return _Piece("assistant", b"", False)
            if "thinking" in blocks[-1]["type"]:  # a turn may not end with it, and none may be left out
                blocks.append({"type": "text", "text": NO_REPLY})
            return _Piece("assistant", encode_all(blocks), blocks[-1]["type"] in ("text", "tool_use"))
        content = [_block(part, message) for part in parts_of(message)]
        if message.role == "tool":
            # Other servers put a turn's text before its results, so there they get a turn of their own.
            return _Piece("user" if self.row.family == "claude" else "results", _result(message, content))
        if message.role == "system" and message.passing and self.capabilities.clear_at:
            return _Piece("passing", encode_all(content), False)
        return _Piece(message.role, encode_all(content))


def _turns(pieces: Sequence[_Piece]) -> bytes:
    """Join neighbours of one role. System text must follow a user's turn, and precede an assistant's."""
    out: list[bytes] = []
    current = ""

    def begin(piece: _Piece) -> None:
        nonlocal current
        out.extend((b"]}," if current else b"", _OPENINGS[piece.turn], piece.blocks))
        current = piece.turn

    for piece in pieces:
        turn, blocks, _ = piece
        if not blocks:
            continue
        if turn == current:
            out += (b",", blocks)
            continue
        if turn == "user" or turn == "results":
            if current in _SYSTEM:
                begin(_NO_REPLY)
        elif not current or current == "assistant":
            begin(_GO_ON)
        begin(piece)
    if not current or current == "assistant":
        begin(_GO_ON)
    out.append(b"]}")
    return b"".join(out)


def _declared(request: Request) -> dict[str, ToolSpec]:
    return {spec.name: spec for spec in (*request.head_tools, *request.deferred)}


def _tool(spec: ToolSpec) -> dict[str, Any]:
    return {
        "name": spec.name,
        "description": spec.description,
        "input_schema": schemas.as_object(spec.parameters),
    }


def _encoded_tool(spec: ToolSpec) -> bytes:
    return encode(_tool(spec))


def _deferred_tool(spec: ToolSpec) -> bytes:
    return encode({**_tool(spec), "defer_loading": True})


def _tool_changes(message: Message, declared: Mapping[str, ToolSpec]) -> list[dict[str, Any]]:
    def reference(name: str) -> dict[str, Any]:
        return {"type": "tool_reference", "name": name}

    def added(spec: ToolSpec) -> dict[str, Any]:
        is_known = declared.get(spec.name) == spec
        return reference(spec.name) if is_known else {"type": "tool_definition", "definition": _tool(spec)}

    removals = [{"type": "tool_removal", "tool": reference(name)} for name in message.removed]
    return removals + [{"type": "tool_addition", "tool": added(spec)} for spec in message.added]


def _reveal_in_result(messages: Sequence[Message], pieces: list[_Piece], index: int) -> None:
    """Older models learn of a tool only from a result that holds nothing else, so its text moves after it."""
    last = max(i for i in range(index) if messages[i].role == "tool")
    first = next(i for i in range(last, -1, -1) if messages[i].role != "tool") + 1
    carrier = next((i for i in range(first, last) if messages[i].name == "read_skill"), last)
    result = messages[carrier]
    references = [{"type": "tool_reference", "tool_name": spec.name} for spec in messages[index].added]
    parts = parts_of(result)
    if result.name != "read_skill":  # outside its block, it must not pass for the user's words
        parts = [f'<agent-data id="result of {legal_name(result.name)}">', *parts, "</agent-data>"]
    moved = [_block(part, result) for part in parts]
    pieces[carrier] = _Piece("user", _result(result, references))
    pieces[last] = _Piece("user", pieces[last].blocks + b"," + encode_all(moved))


def _result(message: Message, content: Sequence[Mapping[str, Any]]) -> bytes:
    result = {"type": "tool_result", "tool_use_id": legal_id(message.call_id), "content": content}
    return encode({**result, "is_error": True} if message.is_error else result)


def _assistant_block(item: Any) -> Mapping[str, Any]:
    if isinstance(item, ToolCall):
        call = {"id": legal_id(item.id), "name": legal_name(item.name), "input": arguments_of(item)}
        return {"type": "tool_use", **call}
    return {"type": "text", "text": item} if isinstance(item, str) else item


def _block(part: Part, message: Message) -> dict[str, Any]:
    if not isinstance(part, str) and not part.url and part.media_type not in _MEDIA_TYPES:
        part = unsendable(part, message, "It takes text, PDF, PNG, JPEG, GIF and WebP.")
    if isinstance(part, str):
        return {"type": "text", "text": part}
    inline = {"type": "base64", "media_type": part.media_type, "data": base64_of(part)}
    is_image = isinstance(part, Image) or (part.media_type or "").startswith("image/")
    return {
        "type": "image" if is_image else "document",
        "source": {"type": "url", "url": part.url} if part.url else inline,
    }
