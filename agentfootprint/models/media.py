"""The images and files that every model can be shown."""

from __future__ import annotations

import json
import re

from ..messages import File, Part, unforged_text

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

_TEXT_TYPE = re.compile(r"text/|application/(.*\+)?(json|xml|yaml)$")


def as_text(part: Part) -> Part:
    """A text file as its text, which can't forge the tags around our own context. Any other part as it is."""
    if not isinstance(part, File) or part.data is None or not _TEXT_TYPE.match(part.media_type or ""):
        return part
    name = json.dumps(part.name or "untitled", ensure_ascii=False)
    return unforged_text(f"File {name}:\n{part.data.decode('utf-8-sig', errors='replace')}")
