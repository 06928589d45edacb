"""What every API needs done to a transcript before it is sent."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from agentfootprint.messages import Media, Message, Part, ToolCall, ToolSpec
from agentfootprint.models.errors import BadRequest
from agentfootprint.models.media import as_text
from agentfootprint.models.protocol import HEAD

# What stands in where an API refuses a blank message, two turns side by side, or an empty tool list.
NO_CONTENT = "(empty)"
NO_REPLY = "(no reply)"
GO_ON = "(continue)"
NO_TOOL = ToolSpec("no_tool", "Does nothing. Never call it.", {})

_encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)
json_text = _encoder.encode


def encode(value: Any) -> bytes:
    """Compact JSON. A lone surrogate, which the services refuse, becomes a question mark."""
    return json_text(value).encode(errors="replace")


def encode_all(values: Iterable[Any]) -> bytes:
    """The inside of a JSON array."""
    return encode(list(values))[1:-1]


def body_of(fields: Mapping[str, Any], **arrays: list[bytes]) -> bytes:
    """A JSON object of `fields`, and of each array of encoded items that isn't empty."""
    pieces = [encode(fields)[:-1]]
    for name, items in arrays.items():
        if items:
            pieces += [b',"%s":[' % name.encode(), b",".join(items), b"]"]
    return b"".join([*pieces, b"}"])


def legal_id(call_id: str, pattern: str = r"[a-zA-Z0-9_-]{1,40}", length: int = 24) -> str:
    """The id itself if the API takes it, and otherwise one that depends on nothing else."""
    if re.fullmatch(pattern, call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:length]


def legal_name(name: str) -> str:
    """A model may have called a tool by a name that the API would refuse in the history."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "unnamed"


def arguments_of(call: ToolCall) -> Mapping[str, Any]:
    """Malformed arguments go back wrapped, since APIs and chat templates insist on an object."""
    return {"invalid_json": call.args} if isinstance(call.args, str) else call.args


def parts_of(message: Message) -> list[Part]:
    """Never none, never blank text, and a text file as its text, which every API can read."""
    parts = map(as_text, message.parts)
    return [part for part in parts if not isinstance(part, str) or part.strip()] or [NO_CONTENT]


def is_silent(message: Message) -> bool:
    """An assistant's turn with nothing in it is left out: small models would imitate a placeholder."""
    return message.role == "assistant" and not (message.calls or message.text.strip())


def unsendable(media: Media, message: Message, cure: str) -> str:
    """Refuse a user's media. A tool has already run, so the model is told of its media instead."""
    if message.role != "tool":
        raise BadRequest(f"{media!r} can't be sent through this API. {cure}")
    return f"(The tool returned {media!r}, which can't be shown.)"


def base64_of(media: Media) -> str:
    return base64.b64encode(media.data or b"").decode()


def url_of(media: Media) -> str:
    return media.url or f"data:{media.media_type};base64,{base64_of(media)}"


def native_of(message: Message, provider: str) -> Mapping[str, Any]:
    """What this provider, and no other, asked to have back."""
    native = message.native
    return native if native and native.get("provider") == provider else {}


def in_order(message: Message, provider: str) -> Iterator[tuple[Any, Mapping[str, Any]]]:
    """An assistant's text, calls and opaque blocks in the order that `Draft` noted, each with its extras."""
    text, calls = message.text, iter(message.calls)
    slots = native_of(message, provider).get("order", ())
    texts_left = sum("text" in slot for slot in slots)
    for slot in slots:
        if "block" in slot:
            yield slot["block"], {}
        elif "text" in slot:
            texts_left -= 1
            cut = slot["text"] if texts_left else len(text)  # a hook may have changed the length
            piece, text = text[:cut], text[cut:]
            if piece.strip():
                yield piece, slot.get("with", {})
        elif call := next(calls, None):
            yield call, slot.get("with", {})
    if text.strip():
        yield text, {}
    yield from ((call, {}) for call in calls)


def moved_back(markers: Iterable[int], can_mark: Callable[[int], object]) -> set[int]:
    """Each marker, at the nearest position at or before it that the API lets us mark."""
    return {next((at for at in range(marker, HEAD, -1) if can_mark(at)), HEAD) for marker in markers}
