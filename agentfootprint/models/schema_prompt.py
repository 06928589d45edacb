"""Asking in words for output that an API can't be made to enforce."""

import json
from collections.abc import Mapping
from typing import Any


def asking_for(system: str, schema: Mapping[str, Any]) -> str:
    """The system prompt, for a schema that the API can't enforce or doesn't show."""
    spelled = json.dumps(schema, ensure_ascii=False, separators=(",", ":"), default=str)
    return f"{system}\n\nGive your final answer as JSON alone, matching this schema: {spelled}".strip()
