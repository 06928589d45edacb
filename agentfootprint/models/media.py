"""The images and files that every model can be shown."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import TypeGuard

from ..messages import File, Message, Part, unforged_text

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

_TEXT_TYPE = re.compile(r"text/|application/(.*\+)?(json|xml|yaml)$")


def is_text_file(part: object) -> TypeGuard[File]:
    return isinstance(part, File) and part.data is not None and bool(_TEXT_TYPE.match(part.media_type or ""))


def as_text(part: Part) -> Part:
    """A text file as its text, which can't forge the tags around our own context. Any other part as it is."""
    if not is_text_file(part):
        return part
    name = json.dumps(part.name or "untitled", ensure_ascii=False)
    text = (part.data or b"").decode("utf-8-sig", errors="replace")
    return unforged_text(f"File {name}:\n{text}")


def with_files_read(message: Message) -> Message:
    """The message with its text files as text, as a model is shown it."""
    if isinstance(message.content, str):
        return message
    return replace(message, content=tuple(map(as_text, message.parts)))
