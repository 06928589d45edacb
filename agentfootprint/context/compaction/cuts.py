"""Compactors that take out the oldest exchanges. A cut never falls between a call and its result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from footprint.codec import checksum

from ... import keys
from ...models.protocol import Provider
from ..context import Context
from ..prompt import SUMMARY, Prompt
from .costs import Rates
from .fetch import FETCH
from .results import Rewrite
from .sizes import Outline
from .summary import SUMMARY_TOKENS, summary_of

if TYPE_CHECKING:
    from ...spec import Working


class Cut:
    """What goes if the prompt is cut at a position. The run's request and current data are spared."""

    def __init__(self, ctx: Context[Any], prompt: Prompt, at: int) -> None:
        self._prompt, self.at = prompt, at
        kept, outline = prompt.kept, Outline.of(prompt)
        asked = [entry for entry in ctx.state.get(keys.INPUT, ()) if entry["role"] == "user"][-1:]
        asked += ctx.state.get(keys.HEARD, ())
        spared: dict[str, int] = {}
        has_recalled = ctx.state[keys.ITERATION] > 1  # a cut at the first comes before the recall
        for position, entry in enumerate(kept):
            if "data" in entry:
                spared[entry["data"]] = position
                relied_on = ctx.state.get(keys.RELIED_ON + entry["data"], ()) if has_recalled else ()
                if relied_on and checksum(str(entry["content"])) in relied_on:
                    spared[f"@data {position}"] = position
            elif entry in asked:
                spared[f"@{asked.index(entry)}"] = position
        spared.pop(SUMMARY, None)
        self._spared = sorted(n for n in spared.values() if n < at and kept[n]["content"] is not None)
        self.savings = {n: outline.size(n) for n in range(at) if n not in self._spared}
        self.tokens = sum(self.savings.values())

    async def summarized(
        self, ctx: Context[Any], working: Working, model: Provider | None = None, urgent: bool = False
    ) -> Rewrite:
        """None if there is no summary to be had."""
        summary = await summary_of(ctx, self._prompt, working, list(self.savings), model, urgent)
        return (
            self._entry("summarize", f"A summary of the earlier conversation:\n{summary}")
            if summary
            else None
        )

    def dropped(self) -> Rewrite:
        """An earlier summary stays, and the model is told that the rest is gone."""
        note = "Earlier messages were removed to save space."
        if self._prompt.call_ids:
            note += f" {FETCH.name} still reads their tool results, numbered from 1."
        earlier = self._prompt.data.get(SUMMARY) or ""
        return self._entry("window", earlier if note in earlier else f"{earlier}\n{note}".lstrip())

    def _entry(self, cause: str, summary: str) -> Rewrite:
        keep = len(self._prompt.kept) - self.at
        return {"cause": cause, "keep": keep, "spare": self._spared, "summary": summary}


async def keep_window(ctx: Context[Any], prompt: Prompt, working: Working, *, size: int) -> Rewrite:
    cut = _worthwhile_cut(ctx, prompt, working, size, summarizes=False)
    return cut.dropped() if cut else None


async def keep_budget(ctx: Context[Any], prompt: Prompt, working: Working, *, tokens: int) -> Rewrite:
    outline = Outline.of(prompt)
    if outline.total <= tokens:
        return None
    cut = Cut(ctx, prompt, outline.cut_within(tokens / 2))
    return cut.dropped() if cut.tokens >= tokens / 4 else None


async def summarize(
    ctx: Context[Any], prompt: Prompt, working: Working, *, keep: int, model: Provider | None
) -> Rewrite:
    cut = _worthwhile_cut(ctx, prompt, working, keep, summarizes=True)
    return await cut.summarized(ctx, working, model) if cut else None


def _worthwhile_cut(
    ctx: Context[Any], prompt: Prompt, working: Working, keep: int, *, summarizes: bool
) -> Cut | None:
    outline = Outline.of(prompt)
    if len(outline.ends) < 2 * keep:
        return None
    cut = Cut(ctx, prompt, outline.cut_leaving(keep))
    if rates := Rates.of(ctx.state, working):
        extra = cut.tokens + SUMMARY_TOKENS * rates.output if summarizes else 0
        return cut if rates.pays(prompt, cut.savings, keep, extra) else None
    return cut
