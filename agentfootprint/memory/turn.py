"""A finished run, as memory sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from footprint import Scope
from footprint.records import Record
from footprint.state import visible

from .. import keys
from ..messages import message_of
from ..transcript import result_content, text_of
from .evidence import Step, steps_of
from .text import clip


def gist(message: str) -> str:
    """As much of a message as memory reads, so that a pasted book doesn't stall the run."""
    return clip(message, 5000)


@dataclass(frozen=True)
class Turn:
    question: str
    outcome: str
    records: Sequence[Record]

    @classmethod
    def ending_in(cls, scope: Scope, output: Any) -> Turn:
        frame = scope.frame
        inside = [
            r for r in frame.run.journal.records if r.path == frame.path or r.path.startswith(frame.prefix)
        ]
        outcome = text_of(result_content(output, frame.scrub, bool(frame.redactors)))
        return cls(gist(said_in(frame.state)), gist(outcome), inside)

    @cached_property
    def steps(self) -> list[Step]:
        return steps_of(self.records, self.outcome)


def said_in(state: Mapping[str, Any]) -> str:
    """The message that began an agent's run, and any that were sent while it went on."""
    given = [entry for entry in visible(state.get(keys.INPUT, ())) if entry["role"] == "user"]
    return "\n".join(message_of(entry).text for entry in [*given[-1:], *visible(state.get(keys.HEARD, ()))])
