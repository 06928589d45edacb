"""What commands print, and how they exit. Recorded text never reaches a terminal as control codes."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated, Any, TextIO

import typer

from footprint.codec import jsonable
from footprint.errors import Conflict, Diverged, RunFailed, StoreError

from ..observe.escaping import inert

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Exit(IntEnum):
    OK = 0
    NO = 1
    """The runs differ, the chain is broken, or the run failed or stopped."""
    USAGE = 2
    PAUSED = 3
    UNAVAILABLE = 4
    """The store can't be reached, or someone else got there first."""

    @classmethod
    def after(cls, error: Exception) -> Exit:
        if isinstance(error, StoreError | Conflict):
            return cls.UNAVAILABLE
        return cls.NO if isinstance(error, Diverged | RunFailed) else cls.USAGE


def say(text: str) -> None:
    """A result, on stdout."""
    _print(text, sys.stdout)


def tell(text: str) -> None:
    """Progress or an error, on stderr."""
    _print(text, sys.stderr)


def say_json(value: Any) -> None:
    print(json.dumps(jsonable(value), indent=2))


def say_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [[" ".join(inert(str(cell)).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(map(str.ljust, line, widths)).rstrip())


def _print(text: str, stream: TextIO) -> None:
    print(inert(text, stream.encoding or "utf-8"), file=stream, flush=True)
