"""`agentfootprint guide`: one short guide, in the place and the format of each AI coding tool."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from footprint import InvalidUsage

from .project import template
from .terminal import say

Assistant = StrEnum("Assistant", ["claude", "cursor", "windsurf", "cline", "kiro", "copilot"])

_PLACES = {
    "claude": ("CLAUDE.md", ""),
    "cursor": (".cursor/rules/agentfootprint.mdc", "description: Using agentfootprint\nalwaysApply: true"),
    "windsurf": (".windsurf/rules/agentfootprint.md", "trigger: always_on"),
    "cline": (".clinerules/agentfootprint.md", ""),
    "kiro": (".kiro/steering/agentfootprint.md", "inclusion: always"),
    "copilot": (".github/copilot-instructions.md", ""),
}
_START, _END = "<!-- agentfootprint guide: start -->", "<!-- agentfootprint guide: end -->"


def guide(
    tools: Annotated[
        list[Assistant] | None, typer.Argument(case_sensitive=False, help="The default is all of them.")
    ] = None,
    folder: Annotated[Path, typer.Option(exists=True, file_okay=False, help="The project's root.")] = Path(),
) -> None:
    """Write a short guide to this library for AI coding tools. Your own text is left as it is."""
    drafts = {}
    for tool in tools or Assistant:
        place, header = _PLACES[tool]
        path = folder / place
        if tool == "cline" and path.parent.is_file():  # its older form is one file
            path = path.parent
        drafts[path] = _merged(path, f"---\n{header}\n---\n" if header else "")
    for path, text in drafts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        say(str(path))


def _merged(path: Path, header: str) -> str:
    try:
        old = path.read_bytes().decode() if path.exists() else header  # as bytes, to keep its line endings
    except UnicodeDecodeError:
        raise InvalidUsage(f"{path} isn't UTF-8, so nothing was written. Save it as UTF-8.") from None
    if (old.count(_START), old.count(_END)) not in ((0, 0), (1, 1)) or old.find(_END) < old.find(_START):
        raise InvalidUsage(
            f"The guide's markers in {path} don't pair up, so nothing was written. Remove them."
        )
    newline = "\r\n" if "\r\n" in old else "\n"
    block = f"{_START}\n{template('guide')}{_END}".replace("\n", newline)
    if _START in old:
        return old.partition(_START)[0] + block + old.partition(_END)[2]
    return old + newline * (bool(old) + (bool(old) and not old.endswith("\n"))) + block + newline
