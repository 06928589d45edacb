"""Results and traces that know of models."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from typing_extensions import TypeVar

import footprint
from footprint import InvalidUsage
from footprint.imported import suspecting_damage
from footprint.records import frame_of
from footprint.state import State, visible
from footprint.trace import view

from . import keys
from .context.prompt import Prompt
from .messages import Message

if TYPE_CHECKING:  # a run that nobody looks into needn't load these
    from footprint.narrative import Narrator

    from .requests import SentRequest

Output = TypeVar("Output", covariant=True, default=Any)


class Trace(footprint.Trace):
    def narrator(self) -> Narrator:
        from .narrative import AgentNarrator

        return AgentNarrator(self)

    def requests(self) -> Iterator[SentRequest]:
        """Every request of the run, sub-agents' too, in order."""
        from .requests import sent_requests

        with suspecting_damage(self.journal.imported):
            yield from sent_requests(self)

    @view
    def request(self, n: int, agent: str | None = None) -> SentRequest:
        """What was sent at iteration `n`, from 1, by the run's own agent or the one of this name or path."""
        from .requests import sent_requests

        own = "" if agent is None and self.journal.opening.info["kind"] == "agent" else agent

        def is_own(sent: SentRequest) -> bool:
            return own is None or own in (sent.path, sent.agent)

        if found := next(filter(is_own, sent_requests(self, only=n)), None):
            return found
        last = max((sent.iteration for sent in filter(is_own, self.requests())), default=0)
        raise InvalidUsage(
            f"There is no iteration {n!r}. {agent or self.name!r} made {last}, counted from 1."
        )

    @cached_property
    @view
    def messages(self) -> list[Message]:
        """The conversation, without injections. For a composition, that of each agent in turn."""
        states: dict[str, State] = {}
        if self.journal.opening.info["kind"] == "agent":
            states[""] = self.journal.final_state()
        else:
            from .requests import composed

            states = {frame_of(record.path): state for record, state, _ in composed(self)}
        transcripts = [visible(state.get(keys.TRANSCRIPT, ())) for state in states.values()]
        return [message for transcript in transcripts for message in Prompt().fold(transcript).history]


class Result(footprint.Result[Output]):
    trace_type = Trace

    if TYPE_CHECKING:

        @cached_property
        def trace(self) -> Trace: ...

    @property
    def messages(self) -> list[Message]:
        return self.trace.messages


# Any chart can call an agent, so from now on every result can show messages and requests.
footprint.Runnable.result_type = Result
