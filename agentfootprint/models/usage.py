"""Token counts that reach us both from a provider and from a coding agent."""

from collections.abc import Mapping
from typing import Any

from footprint.limits import Usage


def anthropic_usage(counts: Mapping[str, Any]) -> Usage:
    """Anthropic's `input_tokens` leaves out what was read from the cache or written to it. Ours doesn't."""
    read = counts.get("cache_read_input_tokens") or 0
    written = counts.get("cache_creation_input_tokens") or 0
    fresh = counts.get("input_tokens") or 0
    return Usage(fresh + read + written, counts.get("output_tokens") or 0, read, written)
