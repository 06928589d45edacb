"""How a run stands."""

from __future__ import annotations

from functools import cached_property
from typing import Any, ClassVar, Generic, cast

from typing_extensions import TypeVar

from .errors import NotDone
from .frozen import thaw
from .identity import Identity
from .journal import Journal
from .limits import Usage
from .pauses import Pause, pause_of
from .plan import Plan
from .records import Status
from .state import State, public_state
from .trace import Trace

Output = TypeVar("Output", covariant=True, default=Any)


class Result(Generic[Output]):
    trace_type: ClassVar[type[Trace]] = Trace

    def __init__(self, journal: Journal, plan: Plan | None, state: State | None = None) -> None:
        self.journal = journal
        self._plan, self._state = plan, state

    @property
    def run_id(self) -> str:
        return self.journal.run_id

    @property
    def identity(self) -> Identity:
        return self.journal.log.owner

    @property
    def status(self) -> Status:
        return self.journal.status

    @property
    def reason(self) -> str | None:
        """Why it stopped (a limit's name, "cancelled", "length", "refusal") or failed."""
        return ending.reason if (ending := self.journal.ending) else None

    @cached_property
    def output(self) -> Output:
        if self.status != "done":
            cure = (
                "Answer result.pauses with resume()"
                if self.status == "paused"
                else "recover() goes on with it"
            )
            why = f" ({self.reason})" if self.reason else ""
            raise NotDone(f"Run {self.run_id} has no output: it is {self.status}{why}. {cure}.")
        output = self._plan.output_of(self.stored_state) if self._plan else self.trace.output
        return cast(Output, thaw(output))  # it is the caller's own, to sort or change

    @cached_property
    def pauses(self) -> list[Pause]:
        return [pause_of(ask) for ask in self.journal.pauses()]

    @cached_property
    def state(self) -> dict[str, Any]:
        return public_state(self._plan.schema if self._plan else {}, self.stored_state)

    @cached_property
    def stored_state(self) -> State:
        return self.journal.final_state() if self._state is None else self._state

    @property
    def usage(self) -> Usage:
        return self.trace.usage

    @cached_property
    def trace(self) -> Trace:
        return self.trace_type(self.journal)

    def checkpoint(self) -> dict[str, Any]:
        """JSON for `resume` or `recover`, anywhere. It is trusted input: never accept one from a client."""
        return self.trace.to_dict()

    def __reduce__(self) -> tuple[Any, ...]:
        """For a pool of processes. The code that made it stays behind, so typed values go as they are."""
        typed = {"state": self.state, **({"output": self.output} if self.status == "done" else {})}
        return _arrived, (type(self), self.checkpoint()), typed

    def __repr__(self) -> str:
        detail = self.output if self.status == "done" else self.pauses or self.reason
        return f"Result({self.run_id!r}, {self.status}: {detail!r:.300})"


def _arrived(kind: type[Result[Any]], checkpoint: dict[str, Any]) -> Result[Any]:
    return kind(Trace.from_dict(checkpoint).journal, None)
