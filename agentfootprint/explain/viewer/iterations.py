"""Each request as what it adds to the one before, with its tokens and their cost."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from math import isclose
from typing import Any

from footprint import Usage

from ...messages import Message
from ...models.prices import Listing, listing_for
from ...requests import InjectionStatus, SentRequest
from .pool import Fields, Pool


def iterations(requests: Iterable[SentRequest], pool: Pool) -> Iterator[dict[str, Any]]:
    before: dict[str, SentRequest] = {}
    offered: dict[str, int] = {}
    for sent in requests:
        last = before.get(sent.path)
        kept = _shared_start(last.messages, sent.messages) if last else 0
        if last is None or sent.tools is not last.tools:
            tools = [Fields(name=t.name, description=t.description, schema=t.parameters) for t in sent.tools]
            offered[sent.path] = pool.add(tools)
        row: dict[str, Any] = {
            "seq": sent.seq,
            "model": sent.model,
            "system": pool.add(sent.system),
            "kept": kept,
            "added": [pool.add(_fields(message)) for message in sent.messages[kept:]],
            "tools": offered[sent.path],
            "injections": pool.add([_status(each) for each in sent.injections]),
            "rewrites": [entry["cause"] for entry in sent.rewrites if entry["cause"] != "start"],
        }
        if sent.request.output_schema:
            row["schema"] = pool.add(sent.request.output_schema)
        if sent.reply:
            row["reply"] = pool.add(_fields(sent.reply))
        if sent.usage:
            row |= {"tokens": [part.total_tokens for part in _parts(sent.usage)], "cost": sent.usage.cost}
            row["costs"] = _costs(sent.model, sent.usage)
        if sent.cache:
            row |= {"cache": sent.cache.outcome, "cause": str(sent.cache).partition("; ")[2]}
        before[sent.path] = sent
        yield row


def _shared_start(old: Sequence[Message], new: Sequence[Message]) -> int:
    """How many messages both begin with. It is usually all but the last few, which one comparison shows."""
    most = min(len(old), len(new))
    sure = max(most - 8, 0)
    start = sure if old[:sure] == new[:sure] else 0
    return next((n for n in range(start, most) if old[n] != new[n]), most)


def _fields(message: Message) -> Fields:
    return Fields(
        role=message.role,
        parts=[part for part in message.parts if part],
        calls=[Fields(name=call.name, args=call.args) for call in message.calls],
        name=message.name,
        error=message.is_error,
        injection=message.injection,
        passing=message.passing,
        added=[tool.name for tool in message.added],
        removed=message.removed,
    )


def _status(status: InjectionStatus) -> Fields:
    shown = {name: getattr(status, name) for name in ("id", "active", "why", "kind", "cache", "slots")}
    return Fields(shown, always=status.active and status.trigger == "always")


def _parts(usage: Usage) -> list[Usage]:
    """Cache reads, cache writes, fresh input and output."""
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    return [
        Usage(read, cache_read_tokens=read),
        Usage(written, cache_write_tokens=written),
        Usage(usage.input_tokens - read - written),
        Usage(output_tokens=usage.output_tokens),
    ]


def _costs(model: str, usage: Usage) -> list[float] | None:
    """A run records only a request's whole cost. It is split only if list prices add up to it."""
    if not usage.cost or not (listing := _listing(model)):
        return None
    for long_writes in (False, True):
        price = listing.price(usage.input_tokens, long_writes=long_writes)
        if price and isclose(price.of(usage), usage.cost, rel_tol=1e-6):
            return [round(price.of(part), 9) for part in _parts(usage)]
    return None


@cache
def _listing(model: str) -> Listing | None:
    vendor, _, name = model.partition("/")
    return listing_for(vendor, name, {}) if name else None
