"""Code that wraps a whole walk, such as an agent's turn hooks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .errors import InvalidUsage
from .scope import Scope

if TYPE_CHECKING:
    from .frame import Frame


class Around:
    """It has one stage before the walk and one after."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self._proceeded = False
        self.scope = self._open("@before")

    async def proceed(self) -> Any:
        """Walk the chart, and return its output."""
        if self._proceeded:
            raise InvalidUsage(
                "A turn hook can call next() only once. To try again, use .validate() or a Loop."
            )
        self._proceeded = True
        await self._close()
        try:
            await self.frame.walk()
        finally:
            self.scope = self._open("@after")
        return self.frame.output()

    async def execute(self) -> None:
        plan = self.frame.plan
        assert plan.around and plan.output
        output = await plan.around(self)
        if plan.output not in self.frame.state or not self._proceeded or output != self.frame.output():
            self.scope[plan.output] = output
        await self._close()

    def _open(self, name: str) -> Scope:
        frame = self.frame
        return Scope(frame, frame.strand, f"{frame.prefix}{name}#1", frame.state)

    async def _close(self) -> None:
        frame, scope = self.frame, self.scope
        recorded = frame.run.past.commits.get(frame.prefix, ())
        if frame.run.replay:
            if any(commit.path == scope.path for commit in (*recorded[:1], *recorded[-1:])) or scope.writes:
                await frame.commit(scope)
        elif frame.restore(scope.path):
            scope.sealed = True
        elif scope.path.endswith("@before#1") and recorded:
            scope.sealed = True  # the walk is past this point, so what it would write now comes too late
        elif scope.writes or scope.checks or frame.run.open:
            await frame.commit(scope)
