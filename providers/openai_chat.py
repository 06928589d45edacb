"""OpenAI's Chat Completions API, which many other servers speak too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from agentfootprint.messages import Image, Message, Part, ToolCall, ToolSpec
from agentfootprint.models.errors import BadRequest
from agentfootprint.models.protocol import HEAD, Reply, Request
from agentfootprint.models.schema_prompt import asking_for
from footprint.limits import Usage

from . import schemas
from .failures import error_for
from .openai_base import OpenAIAdapter
from .reading import Draft, Slot, Stop, parse_arguments
from .spelling import (
    NO_REPLY,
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
    unsendable,
    url_of,
)

_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "length",
    "insufficient_system_resource": "length",
    "content_filter": "refusal",
}
_USER = b'{"role":"user","content":[%s]}'
_NO_REPLY = encode({"role": "assistant", "content": NO_REPLY})


class _Said(NamedTuple):
    """What one message adds to the user's turn, encoded."""

    parts: bytes
    plain: bytes = b""
    """If it is all text, a whole message with a string for content, which every server takes."""


class ChatDraft(Draft):
    _refused = False

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._open: dict[Any, Slot] = {}
        self._thoughts: dict[str, list[Any]] = {}

    def read(self, event: Any) -> None:
        if event.get("error"):
            raise error_for(event)
        if usage := event.get("usage"):
            self._count(usage)
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or choice.get("message") or {}
            text = delta.get("content")
            if len(delta) > 1 or type(text) is not str:
                text = self._read_rest(delta, text)
            if text:
                self.say("text", text)
            if finish := choice.get("finish_reason"):
                if finish == "error":
                    raise error_for(choice.get("error"))
                self.stop = "refusal" if self._refused else _STOPS.get(finish, "end")

    def _read_rest(self, delta: Mapping[str, Any], text: Any) -> Any:
        """Everything but plain text, which it returns."""
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if thought := delta.get(field):
            self._thoughts.setdefault(field, []).append(thought)
            self.think(thought)
        if details := delta.get("reasoning_details"):
            self._thoughts.setdefault("reasoning_details", []).extend(details)
        for fragment in delta.get("tool_calls") or ():
            self._read_call(fragment)
        if delta.get("refusal"):
            self._refused = True
            return delta["refusal"]
        return "".join(part.get("text", "") for part in text) if isinstance(text, list) else text

    def _read_call(self, fragment: Mapping[str, Any]) -> None:
        function, index = fragment.get("function") or {}, fragment.get("index")
        call_id, name, piece = fragment.get("id") or "", function.get("name") or "", function.get("arguments")
        piece = piece if isinstance(piece, str) else "" if piece is None else json_text(piece)
        slot = self._open.get((index, call_id))
        if slot is None and not name and (latest := self._open.get((index, ""))) and not _is_whole(latest):
            slot = latest  # its id came late, or each fragment has a new one
        if slot is None or (name and _starts_another(slot, name, piece)):
            slot = self.add(Slot("call"))
        self._open[index, call_id] = self._open[index, ""] = self._open[None, ""] = slot
        slot.id, slot.name = slot.id or call_id, slot.name or name
        slot.pieces.append(piece)
        if signature := fragment.get("extra_content"):  # Gemini signs its reasoning here
            slot.extras["extra_content"] = signature

    def _count(self, usage: Mapping[str, Any]) -> None:
        prompt, cache = usage.get("prompt_tokens") or 0, usage.get("prompt_tokens_details") or {}
        # Some services count reasoning in the total alone.
        output = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt)
        read = cache.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
        billed = usage.get("cost") if self.provider.startswith("openrouter/") else None
        self.usage = Usage(prompt, output, read, cache.get("cache_write_tokens") or 0, billed)

    def assemble(self, stop: Stop) -> Reply:
        if self._thoughts:
            details = _joined(self._thoughts.pop("reasoning_details", []))
            texts = {field: "".join(pieces) for field, pieces in self._thoughts.items()}
            self.slots["thoughts"] = Slot(
                "block", extras={"reasoning_details": details} if details else texts
            )
        return super().assemble(stop)


def _starts_another(slot: Slot, name: str, piece: str) -> bool:
    """Some servers give every call one index and no id. Others repeat the name in each fragment."""
    if slot.name and name != slot.name:
        return True
    return bool(piece.strip() or not slot.id) and _is_whole(slot)


def _is_whole(slot: Slot) -> bool:
    last = next((piece for piece in reversed(slot.pieces) if piece.strip()), "")
    return last.rstrip().endswith("}") and not isinstance(parse_arguments("".join(slot.pieces)), str)


def _joined(details: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """OpenRouter streams each block of reasoning in pieces, and wants it back whole."""
    blocks: list[dict[str, Any]] = []
    for detail in details:
        last = blocks[-1] if blocks else {}
        if (
            "data" not in detail
            and last
            and all(last.get(key) == detail.get(key) for key in ("type", "index"))
        ):
            for key, value in detail.items():
                if value:
                    last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value
        else:
            blocks.append(dict(detail))
    return blocks


class OpenAIChat(OpenAIAdapter):
    """`"openai-chat/<model>"`. It reads OPENAI_API_KEY and OPENAI_BASE_URL."""

    prefix = "openai-chat"
    api = "chat"
    path = "/chat/completions"
    draft = ChatDraft
    asks_for_usage = True
    id_shape: tuple[str, int] = (r"[a-zA-Z0-9_.:-]{1,40}", 24)
    marker = b""
    """For a service that takes cache markers. They go on parts, so all content is then sent as parts."""

    def configure(self) -> None:
        self.locate()
        settings = self.settings
        if limit := self.options.get("max_tokens") or settings.pop("max_tokens", None):
            settings.pop("max_tokens", None)
            settings["max_completion_tokens" if self.row.family == "gpt" else "max_tokens"] = limit
        if self.asks_for_usage:
            settings.setdefault("stream_options", {"include_usage": True})
        if not self.row.sampling:
            self.leave_out(settings, ("temperature", "top_p", "top_k"), "at any time")
        self._reasons = self.accepted_effort(settings, "reasoning_effort")

    def body(self, request: Request) -> bytes:
        tools = [self.once(self._tool, spec) for spec in request.head_tools]
        tools += map(encode, self.settings.get("tools", ()))
        fields = self.fields(request, bool(tools))
        if tools and self._reasons and not self.row.chat_tools_reason:
            if self.row.reasoning == "always" or "reasoning_effort" in fields:
                raise BadRequest(
                    f'this API refuses tools while the model reasons. Use "openai/{self.model}".'
                )
            fields["reasoning_effort"] = "none"
        if tools and request.restricted:
            allowed = [{"type": "function", "function": {"name": spec.name}} for spec in request.tools]
            choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": allowed}}
            fields["tool_choice"] = choice if allowed else "none"
        if request.output_schema:
            spec = self.once(self.output_format, request.output_schema)
            fields["response_format"] = {"type": "json_schema", "json_schema": spec}
        return body_of(fields, tools=tools, messages=self._messages(request))

    def _tool(self, spec: ToolSpec) -> bytes:
        schema = schemas.as_object(spec.parameters)
        schema = schemas.inlined(schema)[0] if self.row.family == "other" else schema
        function = {"name": spec.name, "description": spec.description, "parameters": schema}
        return encode({"type": "function", "function": function})

    def _messages(self, request: Request) -> list[bytes]:
        system = request.system
        if request.output_schema and self.row.family != "gpt":  # other servers may not show it to the model
            system = asking_for(system, request.output_schema)
        wire = [encode({"role": "system", "content": self._text(system)})] if system.strip() else []
        markers = request.markers if self.marker else ()
        marked = moved_back(markers, lambda at: request.messages[at].role in ("user", "tool"))
        if wire and HEAD in marked:
            wire[0] = self._marked(wire[0])
        said: list[_Said] = []  # the user's turn so far
        key, spell, last = self.name, self._message, ""
        for position, message in enumerate(request.messages):
            whole, as_user = message.cached(key, spell)
            if position in marked:
                if as_user and not whole:
                    as_user = _Said(as_user.parts[:-1] + self.marker)
                else:
                    whole = self._marked(whole)
            if whole:
                if said and message.role != "tool":
                    wire += self._user_turn(said, after=last)
                    said = []
                wire.append(whole)
                last = message.role
            if as_user:
                said.append(as_user)
        return wire + self._user_turn(said, after=last) if said else wire

    def _user_turn(self, said: Sequence[_Said], *, after: str) -> list[bytes]:
        gap = [_NO_REPLY] if after == "tool" and self.row.results_alone else []
        # Many chat templates insist that turns alternate. OpenAI doesn't, and caches message by message.
        if self.marker or (self.row.family != "gpt" and len(said) > 1):
            return [*gap, _USER % b",".join(each.parts for each in said)]
        return [*gap, *(each.plain or _USER % each.parts for each in said)]

    def _text(self, text: str) -> Any:
        return [{"type": "text", "text": text}] if self.marker else text

    def _marked(self, message: bytes) -> bytes:
        return message.removesuffix(b"}]}") + self.marker + b"]}"

    def _message(self, message: Message) -> tuple[bytes, _Said | None]:
        """The message unless it is a user's, and what it adds to a user turn: only those may hold media."""
        if message.role == "assistant":
            return b"" if is_silent(message) else encode(self._assistant(message)), None
        parts = parts_of(message)
        if message.role == "user":
            return b"", _said(parts, message)
        text = "\n".join(part for part in parts if isinstance(part, str)) or "(See the next message.)"
        if message.role != "tool":
            return encode({"role": "system", "content": text}), None
        call_id = legal_id(message.call_id, *self.id_shape)
        media = [part for part in parts if not isinstance(part, str)]
        shown = _said([f"From the result of call {call_id}:", *media], message) if media else None
        return encode({"role": "tool", "tool_call_id": call_id, "content": self._text(text)}), shown

    def _assistant(self, message: Message) -> dict[str, Any]:
        spelled: dict[str, Any] = {"role": "assistant", "content": None}
        for item, extras in in_order(message, self.name):
            if isinstance(item, str):
                spelled["content"] = item
            elif isinstance(item, ToolCall):
                function = {"name": legal_name(item.name), "arguments": json_text(arguments_of(item))}
                call = {"id": legal_id(item.id, *self.id_shape), "type": "function", "function": function}
                spelled.setdefault("tool_calls", []).append({**call, **extras})
            else:
                spelled.update(item)
        return spelled


def _said(parts: Sequence[Part], message: Message) -> _Said:
    spelled = [_part(part, message) for part in parts]
    if any(part["type"] != "text" for part in spelled):
        return _Said(encode_all(spelled))
    text = "\n".join(part["text"] for part in spelled)
    return _Said(encode_all(spelled), encode({"role": "user", "content": text}))


def _part(part: Part, message: Message) -> dict[str, Any]:
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": url_of(part)}}
    if isinstance(part, str) or part.url:
        text = part if isinstance(part, str) else unsendable(part, message, "Pass the file's bytes.")
        return {"type": "text", "text": text}
    return {"type": "file", "file": {"filename": part.name or "file.pdf", "file_data": url_of(part)}}
