"""A run as it happens, in a terminal."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from footprint import Event
from footprint.limits import usage_of
from footprint.listeners import Watched
from footprint.narrative import call_text, shown

from .escaping import inert
from .facts import facts
from .logs import level_of
from .summary import dollars

_STYLES = {logging.ERROR: "red", logging.WARNING: "yellow", logging.INFO: "cyan", logging.DEBUG: "dim"}


class Console:
    """Prints answers as they stream, with calls, results and pauses. `verbose` adds every other event."""

    def __init__(self, file: TextIO | None = None, *, verbose: bool = False) -> None:
        from rich.console import Console as Terminal

        self._terminal = Terminal(file=file, stderr=True, soft_wrap=True)
        self._verbose = verbose
        self._speaker: tuple[str, str] | None = None

    @contextmanager
    def watch(self, watched: Watched) -> Iterator[Callable[[Event], None]]:
        def hear(event: Event) -> None:
            indent = "  " * event.path.count("#")
            if event.type == "stream.token":
                self._say((event.run_id, event.path), indent, event.text)
            elif line := self._line(event, watched):
                self._say(None, indent, line, _STYLES[level_of(event.type)])

        try:
            yield hear
        finally:
            if self._speaker:
                self._speaker = None
                self._terminal.out("")

    def _line(self, event: Event, watched: Watched) -> str | None:
        match event.type:
            case "run.start" | "run.resume":
                return (
                    f"{watched.name} {'started' if event.type == 'run.start' else 'goes on'}: {event.run_id}"
                )
            case "run.end":
                usage = usage_of(watched.journal.records[watched.journal.copied :])
                why = f" ({event.reason})" if event.reason else ""
                spent = f"{usage.total_tokens:,} tokens, {dollars(usage.cost)}"
                return f"{watched.name} is {event.status}{why}: {spent}"
            case "tool.start":
                return f"> {call_text(event.name, event.args)}"
            case "tool.end":
                return f"< {event.name}: {shown(event.result)}"
            case "pause.request" if event.pause.kind == "question":
                return f"? {shown(event.pause.question)} [{event.pause.id}]"
            case "pause.request":
                state = "needs approval" if event.pause.kind == "approval" else "is in doubt"
                return f"? {call_text(event.pause.tool, event.pause.args)} {state} [{event.pause.id}]"
            case "stream.reset":
                return "(that text was withdrawn)" if self._speaker == (event.run_id, event.path) else None
        notable = level_of(event.type) > logging.DEBUG and event.type != "model.end"
        if event.seq is None or not (notable or self._verbose):
            return None
        return " ".join(
            [event.type, *(f"{name}={shown(value)}" for name, value in facts(event, True).items())]
        )

    def _say(self, speaker: tuple[str, str] | None, indent: str, text: str, style: str | None = None) -> None:
        """Tokens of one reply share a line. Anything else, from any run, starts its own."""
        if speaker is None or speaker != self._speaker:
            text = "\n" * bool(self._speaker) + indent + text
        self._speaker = speaker
        text = inert(text, self._terminal.encoding)
        self._terminal.out(text, style=style, highlight=False, end="" if speaker else "\n")
