"""Checks on what users and models say, which let it pass, rewrite it or block it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from footprint import Event, FootprintError, InvalidUsage
from footprint.compiler import name_of
from footprint.frozen import freeze

from .. import keys
from ..context.context import Context, with_context
from ..messages import Entry, message_of
from ..models.protocol import Reply
from ..output import Revise
from .hooks import ModelContext, Next, TurnContext, with_text

if TYPE_CHECKING:
    from ..builder import AgentBuilder


class Blocked(FootprintError):
    """Raise it from a check. The run stops as "blocked", unless there is a `reply` to answer with."""

    def __init__(self, reason: str = "", *, reply: str | None = None) -> None:
        super().__init__(reason)
        self.reply = reply


class GuardBlocked(Event, type="guard.block"):
    """A check blocked a text. `side` is "input" or "output"."""

    guard: str
    side: str
    reason: str


class GuardRewrote(Event, type="guard.rewrite"):
    """A check replaced a text."""

    guard: str
    side: str


class _Check:
    side: str

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise InvalidUsage(f"check_{self.side}() takes a function of the text, not {fn!r:.80}.")
        self._fn, self.name = with_context(fn), name_of(fn) or "check"

    async def _verdict(self, ctx: Context[Any], text: str) -> tuple[bool, str | None]:
        """Whether it is blocked, and the text that takes its place, if any."""
        try:
            changed = await self._fn(ctx, text)
        except Blocked as blocked:
            ctx.emit(GuardBlocked.type, guard=self.name, side=self.side, reason=str(blocked))
            if blocked.reply is not None:
                self._require_fit(ctx, blocked.reply)
            return True, blocked.reply
        if not isinstance(changed, str | None):
            raise InvalidUsage(
                f"The check {self.name!r} must raise Blocked(reason), or return None or other text. "
                f"It returned a {type(changed).__name__}."
            )
        if changed is None or changed == text:
            return False, None
        ctx.emit(GuardRewrote.type, guard=self.name, side=self.side)
        return False, changed

    def _require_fit(self, ctx: Context[Any], reply: str) -> None:
        try:
            ctx.state.frame.plan.spec.output.parse(reply)
        except Revise:
            raise InvalidUsage(
                f"The reply= of the check {self.name!r} must be JSON that fits the agent's output_type. "
                "Leave it out to stop the run instead."
            ) from None


class InputCheck(_Check):
    side = "input"

    def attach(self, builder: AgentBuilder[Any, Any]) -> None:
        builder.screens.append(self._screen)

    async def turn(self, ctx: TurnContext[Any], next: Next) -> Any:
        given, checked = ctx.state[keys.INPUT], []
        for entry in given:
            blocked, text = await self._recorded_verdict(ctx, entry)
            if blocked and text is not None:
                return ctx.state.frame.plan.spec.output.parse(text)
            if blocked:
                await ctx.state.stop("blocked", frame=ctx.state.frame)
            checked.append(entry if text is None else with_text(entry, text))
        if checked != given:
            ctx.state.put((keys.INPUT, "set", freeze(checked)))
        return await next()

    async def _screen(self, ctx: Context[Any], entry: Entry) -> Entry | None:
        blocked, text = await self._recorded_verdict(ctx, entry)
        return None if blocked else entry if text is None else with_text(entry, text)

    async def _recorded_verdict(self, ctx: Context[Any], entry: Entry) -> tuple[bool, str | None]:
        async def verdict() -> Any:
            return await self._verdict(ctx, message_of(entry).text)

        if entry["role"] != "user":
            return False, None
        blocked, text = await ctx.once(self.name, verdict, read_only=True)
        return blocked, text


class OutputCheck(_Check):
    side = "output"

    async def model(self, ctx: ModelContext[Any], next: Next) -> Any:
        async def screen(reply: Reply) -> Reply:
            blocked, text = await self._verdict(ctx, reply.text) if reply.text else (False, None)
            if blocked:
                return Reply(text or "", stop="blocked" if text is None else "end", model=reply.model)
            return reply if text is None else replace(reply, text=text, native=None)

        outer = ctx.screens
        ctx.screens = [screen, *outer]
        try:
            return await next()
        finally:
            ctx.screens = outer


def check_input(fn: Callable[..., Any]) -> InputCheck:
    """Check each user message before a model sees it. `fn(text)` or `fn(ctx, text)` may be async.

    It returns None or other text, or raises `Blocked`. Its verdict is recorded, so it may call a service.
    """
    return InputCheck(fn)


def check_output(fn: Callable[..., Any]) -> OutputCheck:
    """Check each text of the model before it is streamed or recorded. `fn` is as for `check_input`."""
    return OutputCheck(fn)
