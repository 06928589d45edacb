"""What providers that wrap providers have in common."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from footprint.errors import InvalidUsage

from .protocol import Capabilities, Provider, Reply


class Wrapper:
    """Looks like `inner` in every way that a subclass doesn't change."""

    def __init__(self, inner: Provider) -> None:
        self.inner = inner
        self.name = name_of(inner)
        self.acts = acts(inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.inner!r})"


def name_of(provider: Provider) -> str:
    return getattr(provider, "name", type(provider).__name__)


def acts(provider: Provider) -> bool:
    return getattr(provider, "acts", False)


def capabilities_of(provider: Provider) -> Capabilities:
    return getattr(provider, "capabilities", None) or Capabilities()


def priced(answer: Reply | str, provider: Provider) -> Reply:
    """What `provider.complete` returned, with a cost that it left open filled in from its price."""
    reply = Reply(answer) if isinstance(answer, str) else answer
    if not isinstance(reply, Reply):
        raise InvalidUsage(f"A provider's complete() returns a Reply, not {reply!r:.80}.")
    usage = reply.usage
    if usage.cost is not None or not (price := getattr(provider, "price", None)):
        return reply
    is_known = usage.total_tokens or not (price.input or price.output)  # some servers count nothing
    return replace(reply, usage=replace(usage, cost=price.of(usage))) if is_known else reply


async def close_all(holders: Iterable[object]) -> None:
    """Close each one that has an `aclose`, even if another fails to."""
    async with AsyncExitStack() as stack:
        for holder in holders:
            if hasattr(holder, "aclose"):
                stack.push_async_callback(holder.aclose)


def require_at_least(least: int, **settings: float) -> None:
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not value >= least:
            raise InvalidUsage(f"{name}={value!r} must be a number, {least} or more.")
