"""The commands for starting and testing a project."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Callable
from enum import StrEnum
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from footprint import InvalidUsage, MissingExtra

from ..models.registry import load
from .terminal import say, tell


class Kind(StrEnum):
    agent = "agent"
    support = "support"


_SHARED = {"pyproject.toml": "pyproject", "README.md": "readme", ".gitignore": "gitignore"}
_FILES = {
    Kind.agent: {"app.py": "agent_app", "test_app.py": "agent_test"},
    Kind.support: {"app.py": "support_app", "test_app.py": "support_test", "knowledge/returns.md": "returns"},
}
_SDKS = {"anthropic": "anthropic", "bedrock": "bedrock", "ollama": "ollama"}
_MODULES = {"http": "uvicorn", "testing": "rstr", "rag": "semantic_text_splitter", "bedrock": "boto3"}
"""A module that shows an extra to be installed, where it isn't the extra's own name."""


def template(name: str) -> str:
    return (files(__package__) / "templates" / f"{name}.txt").read_text("utf-8")


def new(
    folder: Annotated[
        Path | None, typer.Argument(help="A folder that is new or holds no project yet.")
    ] = None,
    kind: Annotated[
        Kind | None, typer.Option("--template", case_sensitive=False, help="The default is a plain agent.")
    ] = None,
    model: Annotated[str | None, typer.Option(help='"provider/model". The default is a mock.')] = None,
) -> None:
    """Start a project whose tests pass offline. With no folder, it asks for what it needs."""
    if folder is None:
        folder = typer.prompt("Folder", "my-agent", value_proc=_asked(_folder), err=True)
        kind = kind or typer.prompt("Template (agent or support)", "agent", value_proc=_kind, err=True)
        model = model or typer.prompt("Model, as provider/model", "mock", value_proc=_asked(_model), err=True)
    folder, kind, model = _folder(str(folder)), kind or Kind.agent, _model(model or "")
    extras = ["http", "testing", *["rag"] * (kind is Kind.support)]
    if model:
        extras.append(_SDKS.get(model.partition("/")[0], "openai"))
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-") or "my-agent"
    for path, source in (_SHARED | _FILES[kind]).items():
        text = Template(template(source)).substitute(name=name, model=repr(model), extras=",".join(extras))
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / path).open("a", encoding="utf-8") as file:  # a .gitignore may be there already
            file.write("\n" * bool(file.tell()) + text)
    say(str(folder))
    steps = ["agentfootprint test", "agentfootprint dev app:agent"]
    if not all(find_spec(_MODULES.get(extra, extra)) for extra in extras):
        steps.insert(0, f"{sys.executable} -m pip install -e .  # for the extras {', '.join(extras)}")
    tell("\n  ".join([f"Next, in {folder}:", *steps]))


def _asked(check: Callable[[str], object]) -> Callable[[str], object]:
    """So that a prompt asks again after a mistake."""

    def checked(text: str) -> object:
        try:
            return check(text.strip())
        except InvalidUsage as error:
            raise typer.BadParameter(str(error)) from None

    return checked


def _folder(text: str) -> Path:
    """A repository or an environment that was made for the project leaves the folder empty enough."""
    folder = Path(os.path.expanduser(text))
    if folder.exists() and not (
        folder.is_dir()
        and all(path.name.startswith(".") or (path / "pyvenv.cfg").exists() for path in folder.iterdir())
    ):
        raise InvalidUsage(f"{folder} isn't empty. Name a new folder.")
    return folder


def _model(text: str) -> str:
    if text.lower() in ("", "mock"):
        return ""
    load(text)
    return text


def _kind(text: str) -> Kind:
    if (word := text.strip().lower()) not in Kind.__members__:
        raise typer.BadParameter("Type agent or support.")
    return Kind(word)


def test(
    arguments: Annotated[list[str] | None, typer.Argument(help="Paths and options for pytest.")] = None,
    ci: Annotated[bool, typer.Option("--ci", help="Write junit.xml, and record no cassette.")] = False,
) -> None:
    """Run the project's tests with pytest. A test that reaches a real provider fails."""
    if not find_spec("pytest"):
        raise MissingExtra("agentfootprint test", "testing")
    command = [sys.executable, "-m", "pytest", "-p", "agentfootprint.testing.plugin"]
    command += [*["--junitxml=junit.xml"] * ci, *(arguments or ())]
    raise typer.Exit(subprocess.call(command, env={**os.environ, "CI": "true"} if ci else None))
