"""One onion, `async def hook(ctx, next)`, at five levels. Hooks run again on resume and replay."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from footprint import Identity, InvalidUsage, Runnable, Scope
from footprint.around import Around
from footprint.frozen import freeze, thaw
from footprint.threads import resolved

from .. import keys
from ..context.context import Context, Deps
from ..models.protocol import Provider, Reply, Request
from ..tools import Tool

LEVELS = ("agent", "session", "turn", "model", "tool")
Next: TypeAlias = Callable[[], Awaitable[Any]]
Hook: TypeAlias = Callable[[Any, Next], Any]


@dataclass(frozen=True, slots=True)
class AgentContext:
    """Given to agent and session hooks, which run outside any journal."""

    agent: Runnable[Any]
    identity: Identity | None = None


class TurnContext(Context[Deps]):
    """`next()` runs the turn and returns its output. Set `message` first to change the input."""

    def __init__(self, around: Around) -> None:
        self._around = around

    @property
    def state(self) -> Scope:
        return self._around.scope

    @property
    def message(self) -> str:
        return super().message

    @message.setter
    def message(self, text: str) -> None:
        entries = list(self.state[keys.INPUT])
        at = max((n for n, entry in enumerate(entries) if entry["role"] == "user"), default=-1)
        entries[at] = with_text(entries[at], self.state.frame.scrub(text))
        self.state.put((keys.INPUT, "set", freeze(entries)))


def with_text(entry: Mapping[str, Any], text: str) -> Any:
    """A stored message with other text, and the same images and files."""
    media = (
        [] if isinstance(entry["content"], str) else [p for p in entry["content"] if not isinstance(p, str)]
    )
    if not isinstance(text, str) or not (text.strip() or media):
        raise InvalidUsage(f"A user's message is text that isn't empty, not {text!r:.80}.")
    return freeze({**entry, "content": [text, *media] if media else text})


class ModelContext(Context[Deps]):
    """`next()` sends `request` to `provider` and returns a `Reply`. Either may be replaced first."""

    timeout: float | None = None
    """Seconds that the call may take, retries included."""
    screens: Sequence[Callable[[Reply], Awaitable[Reply]]] = ()
    """Each may replace the reply before any of it is streamed or recorded. They are part of the effect."""

    def __init__(self, scope: Scope, request: Request, provider: Provider) -> None:
        self._scope, self._laid_out, self.provider = scope, request, provider

    @cached_property
    def request(self) -> Request:
        """Copied on first use, so that hooks which don't look pay nothing for a long history."""
        given = self._laid_out
        return replace(given, messages=list(given.messages), tools=list(given.tools))


class ToolContext(Context[Deps]):
    """`next()` validates `args`, seeks any approval, runs the tool and returns what the model will see.

    It raises ToolError if the call is invalid, is denied or fails.
    """

    approval: bool | None = None
    """Set it to demand an approval, or to waive the tool's own."""
    demanded_at: float = math.inf
    """The depth of the outermost agent whose policy demands approval. No approver inside it may answer."""
    approver: Callable[[], Awaitable[Sequence[Any] | None]] | None = None
    """Gives `[verdict, value]` in place of a person, or None to leave it to one. See `approve_with`."""
    timeout: float | None = None
    """Seconds for each attempt, in place of the tool's own."""

    def __init__(self, scope: Scope, tool: Tool, call: Mapping[str, Any]) -> None:
        self._scope, self._call = scope, call
        self.tool, self.name, self.call_id = tool, tool.name, call["id"]

    @cached_property
    def args(self) -> dict[str, Any]:
        """As the model gave them, not yet validated."""
        args: dict[str, Any] = thaw(self._call["args"])
        return args


def hooks_of(given: Any, level: str | None = None) -> dict[str, Hook]:
    """A function is a turn hook unless `level` says otherwise. An object has methods named after levels."""
    if level is not None and level not in LEVELS:
        raise InvalidUsage(f"level={level!r} must be one of {', '.join(LEVELS)}.")
    methods = {name: _async(getattr(given, name)) for name in LEVELS if _is_hook(getattr(given, name, None))}
    if not methods and callable(given) and not isinstance(given, type):
        return {level or "turn": _async(given)}
    if isinstance(given, type) or not (methods or hasattr(given, "attach")):
        raise InvalidUsage(f"use() takes `async def hook(ctx, next)`, or an object with any of {LEVELS}.")
    if level is not None:
        raise InvalidUsage(
            "level= is for a plain function. An object's methods are named after their levels."
        )
    return methods


def _is_hook(member: Any) -> bool:
    """An object may well keep a tool or a client class under the name of a level."""
    return callable(member) and not isinstance(member, Tool | type)


def _async(hook: Hook) -> Hook:
    try:
        inspect.signature(hook).bind("ctx", "next")
    except TypeError:
        raise InvalidUsage(f"A hook takes (ctx, next), and {hook!r:.80} doesn't.") from None
    return hook if inspect.iscoroutinefunction(hook) else lambda ctx, next: resolved(hook(ctx, next))


def onion(hooks: Sequence[Hook], ctx: Any, core: Next) -> Awaitable[Any]:
    """The first hook is outermost. `next(ctx)` is taken for `next()`."""
    next: Any = lambda _=None: core()  # noqa: E731
    for hook in reversed(hooks):
        next = lambda _=None, hook=hook, inner=next: hook(ctx, inner)  # noqa: E731
    outcome: Awaitable[Any] = next()
    return outcome


@asynccontextmanager
async def held_open(hooks: Sequence[Hook], ctx: AgentContext) -> AsyncIterator[None]:
    """Run the hooks around the body of an `async with`."""
    loop = asyncio.get_running_loop()
    entered: asyncio.Future[None] = loop.create_future()
    left: asyncio.Future[None] = loop.create_future()

    async def body() -> None:
        if entered.done():
            raise InvalidUsage("An agent or session hook can call next() only once.")
        entered.set_result(None)
        await left

    task = asyncio.ensure_future(onion(hooks, ctx, body))
    try:
        await asyncio.wait([task, entered], return_when=asyncio.FIRST_COMPLETED)
        if not entered.done():
            await task
            raise InvalidUsage("An agent or session hook returned without calling next().")
        yield
    except Exception as error:
        if entered.done() and not left.done():
            left.set_exception(error)  # so that the hooks see it, though they can't swallow it
        raise
    finally:
        if not entered.done():
            task.cancel()
        elif not left.done():
            left.set_result(None)
        await task
