"""A run's place in its conversation, whose runs take turns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .conversation import CARRIERS, History, conversation_log
from .errors import Conflict, InvalidUsage
from .identity import Identity
from .journal import Journal, close_run
from .leases import Leases
from .pauses import pause_of
from .scope import calling_run
from .state import State

if TYPE_CHECKING:
    from .runnable import Runnable


class Turn:
    def __init__(self, runnable: Runnable[Any], owner: Identity, leases: Leases) -> None:
        self._runnable, self._owner, self._leases = runnable, owner, leases
        self._log = conversation_log(owner, runnable.name)
        self._unlisted: History | None = None
        """The conversation so far, while it doesn't list this run."""
        self._listed: History | None = None
        self.unfinished: Journal | None = None
        """The run before a new one, if it never finished."""

    async def wait(self) -> None:
        self._refuse_to_wait_for_caller()
        await self._leases.wait_for(self._log)

    async def begin(self, run_id: str) -> State:
        """Make way for a new run, and return the state that it inherits."""
        self._unlisted = history = await self._runnable.conversations.history(self._log)
        if (last := history.last) and last.status == "paused":
            pauses = [pause_of(ask) for ask in last.pauses()]
            raise Conflict(
                f"This conversation waits on run {last.run_id!r}. Resume or cancel it first: {pauses}"
            )
        if last and last.status == "running" and last.run_id != run_id:
            await close_run(last, self._runnable.store, self._leases.holder, "superseded")
        self.unfinished = last
        return history.state

    async def go_on(self, journal: Journal) -> None:
        """Give an unfinished run its inherited state, if it is still the conversation's last."""
        history = await self._runnable.conversations.history(self._log, journal.run_id)
        if history.later > 1:
            raise Conflict(f"The conversation has gone on since run {journal.run_id!r}, so that can't.")
        if inherits := journal.opening.info.get("inherits"):
            journal.base = history.state
        if not history.later and (inherits or not history.length):  # a checkpoint from elsewhere stays apart
            self._unlisted = history

    async def join(self, journal: Journal) -> None:
        if history := self._unlisted:
            row = ["run", journal.run_id, self._leases.holder]
            await self._runnable.store.append(self._log, history.length, [row])
            self._listed = History({}, history.length + 1, row, before=history.state)

    def finish(self, journal: Journal, state: State) -> None:
        """Keep what a finished run leaves, so that the next turn needn't read it back."""
        if history := self._listed:
            history.state = dict(state)
            if carry := CARRIERS.get(self._runnable.plan.kind):
                carry(history.state, journal)
            self._runnable.conversations.remember(self._log, history)

    def _refuse_to_wait_for_caller(self) -> None:
        run = calling_run()
        if run and run.journal.owner == self._owner and self._runnable.live.get(run.journal.log.key) is run:
            raise InvalidUsage(
                f"A run of {self._runnable.name!r} can't wait for another in its own conversation, which "
                "would wait for it in turn. Use ctx.call(), or another identity."
            )
