"""Messages as users and providers see them. The journal holds each one as a plain entry."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar

from footprint.errors import InvalidUsage
from footprint.frozen import FrozenList

T = TypeVar("T")
Entry: TypeAlias = Mapping[str, Any]

_FORGED_TAG = re.compile(r"<(?=\s*/?\s*agent-(?:context|data))", re.IGNORECASE)


@dataclass(frozen=True, slots=True, repr=False)
class Media:
    """Bytes with their media type, or a URL that the provider fetches."""

    data: bytes | None = None
    media_type: str | None = None
    url: str | None = None
    name: str | None = None
    type: ClassVar[str]

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if (self.data is None) == (self.url is None) or not isinstance(self.data, bytes | None):
            raise InvalidUsage(f"Use {kind}(bytes, media_type), {kind}(url=...) or {kind}.from_path(path).")
        if self.data is not None and not self.media_type:
            raise InvalidUsage(f"{kind} bytes need a media_type, such as 'image/png' or 'application/pdf'.")

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        from mimetypes import guess_type
        from pathlib import Path

        file = Path(path)
        return cls(file.read_bytes(), media_type or guess_type(file.name)[0], name=file.name)

    def __repr__(self) -> str:
        what = self.url or f"{self.media_type}, {len(self.data or b''):,} bytes"
        return f"{type(self).__name__}({what})"


class Image(Media):
    __slots__ = ()
    type = "image"


class File(Media):
    __slots__ = ()
    type = "file"


Part: TypeAlias = str | Image | File
Content: TypeAlias = str | Sequence[Part]


MAX_ARGUMENT_CHARACTERS = 16_000_000
"""Of one call, as JSON text. Longer ones are never parsed."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """`args` is the model's raw text if that was no JSON object. An empty or repeated `id` is replaced."""

    name: str
    args: Mapping[str, Any] | str
    id: str = ""


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, repr=False)
class Message:
    """One message. It is read-only: `dataclasses.replace` makes a changed one.

    A "tools" message has no content: it makes the tools in `added` callable, and withdraws `removed`.
    """

    role: Literal["user", "assistant", "tool", "system", "tools"]
    content: Content = ""
    calls: Sequence[ToolCall] = ()
    call_id: str = ""
    """With `name` and `is_error`, describes the call that a "tool" message answers."""
    name: str = ""
    is_error: bool = False
    native: Mapping[str, Any] | None = None
    """What the provider named by `native["provider"]` needs back unchanged, such as signed reasoning."""
    injection: str = ""
    """The id of the injection that put it here."""
    passing: bool = False
    """It holds for one request only, and so must stay behind the last cache marker."""
    added: Sequence[ToolSpec] = ()
    removed: Sequence[str] = ()
    _memo: dict[Hashable, Any] | None = field(default=None, init=False, compare=False)

    @property
    def parts(self) -> Sequence[Part]:
        return [self.content] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    def cached(self, key: Hashable, make: Callable[[Message], T]) -> T:
        """`make(self)`, computed once. Adapters use it to encode each message for the wire only once."""
        if (memo := self._memo) is None:
            object.__setattr__(self, "_memo", memo := {})
        if key not in memo:
            memo[key] = make(self)
        made: T = memo[key]
        return made

    def __repr__(self) -> str:
        added = [spec.name for spec in self.added]
        extras = {"calls": self.calls, "name": self.name, "is_error": self.is_error}
        extras |= {"injection": self.injection, "added": added, "removed": self.removed}
        shown = "".join(f", {name}={value!r}" for name, value in extras.items() if value)
        return f"Message({self.role!r}, {self.content!r}{shown})"


def unforged_text(text: str) -> str:
    """Text from users, tools and stores can't open or close the tags that mark our own context."""
    return _FORGED_TAG.sub("&lt;", text) if "<" in text else text


def stored_content(content: Any) -> Any:
    """Text and media as plain data."""
    if isinstance(content, str):
        return str.__str__(content)
    if isinstance(content, Media):
        content = [content]
    if not isinstance(content, list | tuple) or not all(isinstance(p, str | Media) for p in content):
        raise InvalidUsage(f"A message holds text, or a list of text, Image and File, not {content!r:.80}.")
    return [part if isinstance(part, str) else _stored_media(part) for part in content]


def _stored_media(media: Media) -> dict[str, Any]:
    fields = {name: getattr(media, name) for name in ("type", "data", "media_type", "url", "name")}
    return {name: value for name, value in fields.items() if value is not None}


def content_of(stored: Any) -> Content:
    if isinstance(stored, str):
        return stored
    return tuple(part if isinstance(part, str) else _media_of(**part) for part in stored)


def _media_of(type: str, **fields: Any) -> Part:
    return Image(**fields) if type == "image" else File(**fields)


def entry_of(message: Message) -> dict[str, Any]:
    """A user, assistant or tool message as the transcript holds it."""
    entry: dict[str, Any] = {"role": message.role, "content": stored_content(message.content)}
    calls = [{"id": call.id, "name": call.name, "args": call.args} for call in message.calls]
    extras = {"calls": calls, "id": message.call_id, "name": message.name, "error": message.is_error}
    return entry | {key: value for key, value in (extras | {"native": message.native}).items() if value}


def message_of(entry: Entry) -> Message:
    message = object.__new__(Message)  # its constructor makes a slow call for each of twelve fields
    given = vars(message)
    given["role"], given["content"] = entry["role"], content_of(entry["content"])
    if calls := entry.get("calls"):
        given["calls"] = FrozenList([ToolCall(call["name"], call["args"], call["id"]) for call in calls])
    for key, name in _OPTIONAL_FIELDS:
        if key in entry:
            given[name] = entry[key]
    return message


_OPTIONAL_FIELDS = ("id", "call_id"), ("name", "name"), ("error", "is_error"), ("native", "native")
