"""Giving an agent something to search: before it answers, or as a tool that it calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from footprint import InvalidUsage

from ..context.context import Context
from ..context.injection import Injection
from ..tools import Tool, ToolError
from .documents import Documents, check_count
from .events import surviving_outages
from .passages import Passage
from .text import clip
from .web import Searchable, SearchFailed

_PASSAGE_TOKENS = 2000


def retrieval(source: Searchable, k: int = 5, *, id: str = "retrieval") -> Injection[Any]:
    """An injection of the `k` passages that best match each message."""
    _check(source, k)

    async def passages(ctx: Context[Any]) -> str | None:
        with surviving_outages(ctx.state, id):
            return _cited(await _search(source, ctx, ctx.message, k))
        return "The search for relevant passages failed."

    return Injection(id, messages=passages, refresh="run", cache="while-active", kind="retrieval")


def search_tool(
    source: Searchable,
    k: int = 5,
    *,
    name: str = "search_documents",
    description: str = "Search the documents. Returns passages with their sources.",
) -> Tool[..., Any]:
    """A read-only tool that returns the `k` best passages for the model's query."""
    _check(source, k)

    async def search(ctx: Context[Any], query: str) -> str:
        try:
            return _cited(await _search(source, ctx, query, k)) or "Nothing was found."
        except SearchFailed as error:
            raise ToolError(str(error)) from error

    return Tool(search, name=name, description=description, read_only=True)


def web_search(backend: Searchable, k: int = 5, *, name: str = "web_search") -> Tool[..., Any]:
    return search_tool(backend, k, name=name, description="Search the web. Returns excerpts with their URLs.")


def _check(source: object, k: object) -> None:
    if not isinstance(source, Searchable):
        raise InvalidUsage(
            f"Pass Documents, Brave(), Tavily() or an object with search(), not {source!r:.80}."
        )
    check_count(k)


async def _search(source: Searchable, ctx: Context[Any], query: str, k: int) -> Sequence[Passage]:
    if isinstance(source, Documents):
        return await source.search(query, k, identity=ctx.state.frame.run.journal.owner)
    return await source.search(query, k)


def _cited(passages: Sequence[Passage]) -> str | None:
    """Each is quoted line by line, so that no document can pose as another source."""
    blocks = [
        "\n> ".join([f"Source: {' '.join(p.citation.split())}", *clip(p.text, _PASSAGE_TOKENS).splitlines()])
        for p in passages
    ]
    return "\n\n".join(["Cite the source of any passage that you use.", *blocks]) if blocks else None
