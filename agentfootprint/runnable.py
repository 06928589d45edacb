"""What agents and compositions add to the engine's verbs."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import cached_property
from typing import Any, Self

import footprint

from .context.context import Context
from .result import Output, Result
from .tools import Tool


class Runnable(footprint.Runnable[Output, Result[Output]]):
    members: Sequence[Runnable[Any]] = ()
    """What `async with` opens and closes along with this."""

    @cached_property
    def _entered(self) -> list[AsyncExitStack]:
        return []

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for member in self.members:
                await stack.enter_async_context(member)
            self._entered.append(stack.pop_all())
        return self

    async def __aexit__(self, *details: Any) -> None:
        await self._entered.pop().__aexit__(*details)

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        approval: bool | Callable[..., object] = False,
    ) -> Tool:
        """A tool with one argument, `input`. It runs in its caller's journal, on a fresh transcript."""

        async def delegate(ctx: Context[Any], input: str) -> Any:
            return await ctx.call(self, input)

        name = name or re.sub(r"[^A-Za-z0-9_-]", "_", self.name)
        description = description or f"Hand a task to {self.name}, which sees nothing but this input."
        made: Tool = Tool(delegate, name=name, description=description, approval=approval)
        made.subflow = self
        return made
