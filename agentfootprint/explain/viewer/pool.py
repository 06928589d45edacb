"""The values of a page, each stored once and known by its number."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from ...messages import Media
from ...models.media import IMAGE_TYPES


class Fields(dict[str, Any]):
    """The page's own structure, as opposed to a recorded dict, whose keys can be anything."""


class Pool:
    """An entry is a string or `[kind, *parts]`. Equal values share one, and parts come before wholes."""

    def __init__(self) -> None:
        self.entries: list[Any] = []
        self._numbers: dict[Any, int] = {}
        self._seen: dict[int, tuple[Any, int]] = {}  # holds each container, so that its id stays its own

    def add(self, value: Any) -> int:
        if isinstance(value, str):
            return self._intern(value)
        if seen := self._seen.get(id(value)):
            return seen[1]
        if isinstance(value, Fields):
            return self._intern(("fields", *self._pairs({k: v for k, v in value.items() if v})))
        if isinstance(value, Media):
            return self._intern(self._media(value))
        if isinstance(value, Mapping):
            entry = ("dict", *self._pairs(value))
        elif isinstance(value, list | tuple | set | frozenset):
            entry = ("list", *map(self.add, value))
        else:
            return self._intern(("literal", _literal(value)))
        self._seen[id(value)] = value, (number := self._intern(entry))
        return number

    def _pairs(self, value: Mapping[Any, Any]) -> list[int]:
        return [self.add(part) for pair in value.items() for part in pair]

    def _media(self, media: Media) -> tuple[str, ...]:
        """An image at a URL is only named, since the page fetches nothing."""
        if media.data and media.media_type in IMAGE_TYPES:
            return "image", f"data:{media.media_type};base64,{b64encode(media.data).decode()}"
        return "literal", repr(media)

    def _intern(self, entry: Any) -> int:
        number = self._numbers.setdefault(entry, len(self.entries))
        if number == len(self.entries):
            self.entries.append(entry)
        return number


def _literal(value: Any) -> str:
    """As text, since a browser's numbers would round ours."""
    if isinstance(value, bytes) and len(value) > 200:
        return f"<{len(value):,} bytes>"
    return hex(value) if isinstance(value, int) and value.bit_length() > 10_000 else str(value)
