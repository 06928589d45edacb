"""From a stream of bytes to events, and from events to a `Reply`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from pydantic_core import from_json

from agentfootprint.messages import MAX_ARGUMENT_CHARACTERS, ToolCall
from agentfootprint.models.errors import ProviderError, StreamBroken
from agentfootprint.models.protocol import Reply, Stream
from footprint.limits import Usage

Stop: TypeAlias = Literal["end", "length", "refusal"]
MAX_EVENT_BYTES = 64 * 2**20
MAX_REPLY_BYTES = 256 * 2**20
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def parse_arguments(text: str) -> Mapping[str, Any] | str:
    """An object, even if it was encoded twice or left blank. Anything else stays the model's raw text."""
    if len(text) > MAX_ARGUMENT_CHARACTERS:
        return text
    try:
        value = from_json(text.strip() or "{}", allow_inf_nan=False)
        if isinstance(value, str):
            value = from_json(value.strip() or "{}", allow_inf_nan=False)
    except (ValueError, TypeError):
        return text
    return value if isinstance(value, dict) else {} if value is None else text


@dataclass(slots=True)
class Slot:
    """One part of a reply. An opaque "block", such as signed reasoning, is all in `extras`."""

    kind: Literal["text", "call", "block"]
    pieces: list[str] = field(default_factory=list)
    name: str = ""
    id: str = ""
    extras: dict[str, Any] = field(default_factory=dict)


class Draft:
    """A reply in the making. A subclass reads one API's events into `slots`, `usage` and `stop`."""

    def __init__(self, provider: str, stream: Stream) -> None:
        self.provider, self.stream = provider, stream
        self.slots: dict[Any, Slot] = {}
        self.usage = Usage()
        self.stop: Stop | None = None
        self._unended = bytearray()
        self._data = bytearray()
        self._received = 0

    def read(self, event: Any) -> None:
        raise NotImplementedError

    def feed(self, chunk: bytes) -> None:
        """Take the next bytes of the response."""
        self._received += len(chunk)
        if self._received > MAX_REPLY_BYTES:
            raise ProviderError(f"the reply is over {MAX_REPLY_BYTES:,} bytes. Set max_tokens=.")
        *lines, rest = chunk.split(b"\n")
        if lines and self._unended:
            lines[0] = bytes(self._unended) + lines[0]
            self._unended.clear()
        self._unended += rest
        for line in lines:
            self.line(line)
        if len(self._unended) + len(self._data) > MAX_EVENT_BYTES:
            raise ProviderError(f"one event of the reply is over {MAX_EVENT_BYTES:,} bytes.")

    def line(self, line: bytes) -> None:
        """Server-sent events. Every API repeats an event's name in its data, so other fields are skipped."""
        if line.startswith(b"data:"):
            self._data += line[5:] + b"\n"
        elif self._data and not line.strip():
            data = bytes(self._data).strip()
            self._data.clear()
            if data and data != b"[DONE]":
                self.parse(data)

    def parse(self, data: bytes) -> None:
        try:
            try:
                event = from_json(data)
            except ValueError:  # the fast parser refuses half of a surrogate pair
                event = json.loads(data)
            self.read(event)
        except _UNREADABLE as error:
            raise _unreadable(data[:200]) from error

    def take(self, event: Any) -> None:
        """An event that an SDK has parsed."""
        try:
            self.read(event)
        except _UNREADABLE as error:
            raise _unreadable(event) from error

    def add(self, slot: Slot) -> Slot:
        """Append a slot that no later event names by a key."""
        self.slots[object()] = slot
        return slot

    def say(self, key: Any, text: str) -> None:
        if type(text) is not str:
            raise TypeError("text was expected")
        slot = self.slots.get(key) or self.slots.setdefault(key, Slot("text"))
        slot.pieces.append(text)
        self.stream.token(text)

    def think(self, text: str) -> None:
        if type(text) is not str:
            raise TypeError("text was expected")
        self.stream.reasoning(text)

    def reply(self) -> Reply:
        if self._unended or self._data:
            self.feed(b"\n\n")
        if self.stop is None:
            raise StreamBroken("the reply ended before the model had finished.")
        try:
            reply = self.assemble(self.stop)
            _check(reply)
        except _UNREADABLE as error:
            raise StreamBroken(f"the parts of the reply don't fit together ({error!s:.200}).") from error
        return reply

    def assemble(self, stop: Stop) -> Reply:
        text, calls = "", []
        order: list[dict[str, Any]] = []
        for slot in self.slots.values():
            whole = "".join(slot.pieces)
            extras = {"with": slot.extras} if slot.extras else {}
            if slot.kind == "text":
                text += whole
                order.append({"text": len(whole), **extras})
            elif slot.kind == "call":
                calls.append(ToolCall(slot.name, parse_arguments(whole), slot.id))
                order.append(extras)
            else:
                order.append({"block": slot.extras})
        # Text and calls are stored once, in the message: `order` only notes their places.
        needed = any(slot.extras for slot in self.slots.values())
        native = {"provider": self.provider, "order": order} if needed else None
        return Reply(text, calls, self.usage, stop, native)


def _unreadable(event: Any) -> StreamBroken:
    return StreamBroken(f"the reply holds an event that can't be read: {event!r:.210}")


def _check(reply: Reply) -> None:
    """What is recorded stays in the conversation for good, so nothing of the wrong type may get there."""
    if not all(type(call.name) is str and type(call.id) is str for call in reply.calls):
        raise TypeError("a call's name or id isn't text")
    if not all(0 <= count < 2**53 for count in reply.usage.row() if count is not None):
        raise ValueError("a count of tokens is out of range")
