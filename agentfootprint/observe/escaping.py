"""Text that a terminal shows, and doesn't act on."""

import re

# Control codes but tab and newline, and the marks that reorder text.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str, encoding: str = "utf-8") -> str:
    """`text`, with escapes for control codes and for what `encoding` lacks, such as half a surrogate pair."""
    escaped = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return escaped.encode(encoding, "backslashreplace").decode(encoding)
