"""The table of commands, and the entry point."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from footprint.errors import FootprintError

from .terminal import Exit, tell

COMMANDS = {
    **dict.fromkeys(("new", "test"), "project"),
    "dev": "dev",
    "guide": "guide",
    **dict.fromkeys(("runs", "show", "why", "diff", "ask"), "reading"),
    **dict.fromkeys(("replay", "resume"), "running"),
    **dict.fromkeys(("rate", "verify", "prune"), "keeping"),
    "export": "exporting",
    "view": "view",
    "prompt": "prompt",
    "serve": "serve",
    "worker": "worker",
}
"""Each command, and the module here that has a function of that name. Only the one in use is imported."""


def make_app(names: Sequence[str] = tuple(COMMANDS)) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for name in names:
        passed_on = {"ignore_unknown_options": name == "test"}  # to pytest
        app.command(name, context_settings=passed_on)(
            getattr(import_module(f".{COMMANDS[name]}", __package__), name)
        )
    return app


def _root(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    """Start, try and serve agents. Look into recorded runs, go on with them, and export them.

    A run is named by a trace file, or by a store (a SQLite file or a URL) and a run id.
    """
    if version:
        from importlib import metadata

        print(metadata.version("agentfootprint"))
        raise typer.Exit


def main(args: Sequence[str] | None = None) -> None:
    """Run one command and exit. Our own errors and the file system's are one line, with no traceback."""
    args = list(sys.argv[1:] if args is None else args)
    try:
        app = make_app(args[:1]) if args and args[0] in COMMANDS else make_app()
        app(args, prog_name="agentfootprint")
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(Exit.NO)
    except (FootprintError, OSError) as error:
        tell(f"Error: {error}")
        sys.exit(Exit.after(error))
