"""Compactors that shorten tool results, and leave every message in its place."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from ... import keys
from ...messages import Message
from ...models.media import with_files_read
from ..context import Context
from ..prompt import Prompt
from .costs import Rates
from .fetch import FETCH, Numbering
from .sizes import BYTES_PER_TOKEN, Outline, tokens_in

if TYPE_CHECKING:
    from ...spec import Working

Rewrite: TypeAlias = Mapping[str, Any] | None
NOTE_TOKENS = 30
_CLEARED_TOKENS = 12


async def clear_results(
    ctx: Context[Any], prompt: Prompt, working: Working, *, keep: int, at_least: int, exclude: Collection[str]
) -> Rewrite:
    outline = Outline.of(prompt)
    old = [at for at in old_results(outline, keep) if prompt.kept[at]["name"] not in exclude]
    savings = {at: outline.size(at) - _CLEARED_TOKENS for at in old}
    if sum(savings.values()) < at_least:
        return None
    if not (Rates.of(ctx.state, working) or Rates()).pays(prompt, savings, keep):
        return None
    return replacing(prompt, "clear", cleared(prompt, old))


async def truncate_results(ctx: Context[Any], prompt: Prompt, working: Working, *, tokens: int) -> Rewrite:
    outline = Outline.of(prompt)
    start = outline.unseen if ctx.state[keys.ITERATION] > 1 else 0  # the input may bring a history
    results = [at for at in range(start, len(prompt.kept)) if prompt.kept[at]["role"] == "tool"]
    unasked = [at for at in results if prompt.kept[at]["name"] != FETCH.name]
    return replacing(prompt, "truncate", truncated(prompt, unasked, tokens))


def old_results(outline: Outline, keep: int) -> list[int]:
    cut = outline.cut_leaving(keep)
    return [at for at in outline.large_results if at < cut]


def cleared(prompt: Prompt, positions: Iterable[int]) -> dict[int, str]:
    return _rewritten(prompt, list(positions), lambda number, _: f"[Cleared: {FETCH.name}(number={number})]")


def truncated(prompt: Prompt, positions: Iterable[int], tokens: int) -> dict[int, str]:
    """Those that are over `tokens` lose their middle, since both ends tend to matter, and their media."""

    def shortened(number: int, original: Message) -> str:
        text, room = with_files_read(original).text, max(tokens - NOTE_TOKENS, 0) * BYTES_PER_TOKEN
        if tokens_in(text) * BYTES_PER_TOKEN <= room:
            return f"{text}\n[Attachments left out: {FETCH.name}(number={number})]"
        raw = text.encode(errors="replace")
        start = raw[: room - room // 4].decode(errors="ignore")
        end = raw[len(raw) - room // 4 :].decode(errors="ignore")
        missing = len(text) - len(start) - len(end)
        note = f"[{missing} characters left out: {FETCH.name}(number={number}, offset={len(start)})]"
        return f"{start}\n{note}\n{end}"

    outline = Outline.of(prompt)
    return _rewritten(prompt, [at for at in positions if outline.size(at) > tokens], shortened)


def _rewritten(prompt: Prompt, positions: list[int], spell: Callable[[int, Message], str]) -> dict[int, str]:
    originals = Numbering.of(prompt) if positions else {}
    return {at: spell(*original) for at in positions if (original := originals[prompt.kept[at]["id"]])}


def replacing(prompt: Prompt, cause: str, contents: Mapping[int, str]) -> Rewrite:
    """The entry that puts `contents` in place. It is no rewrite if the model has seen none of them."""
    if not contents:
        return None
    role = "shorten" if min(contents) >= Outline.of(prompt).unseen else "rewrite"
    by_id = {prompt.kept[at]["id"]: content for at, content in contents.items()}
    return {"role": role, "cause": cause, "replace": by_id}
