"""Pipelines as commands: an async function of a team, whose other parameters become options."""

from __future__ import annotations

import asyncio
import inspect
import json
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Concatenate, TypeAlias, get_args, get_origin, get_type_hints

import docstring_parser
import typer
from pydantic_core import to_json
from typer.models import ParameterInfo

from footprint.errors import FootprintError, InvalidUsage, NotDone
from footprint.threads import off_loop

from ..cli.terminal import Exit, say, tell
from ..runtimes import Permission, RuntimeRecord
from .config import Kind
from .team import Team

Pipeline: TypeAlias = Callable[Concatenate[Team, ...], Awaitable[object]]


class Approval(StrEnum):
    ask = "ask"
    all = "all"
    none = "none"


def _option(
    name: str, kind: Any, help: str | None, default: Any = inspect.Parameter.empty
) -> inspect.Parameter:
    is_described = get_origin(kind) is Annotated and any(isinstance(x, ParameterInfo) for x in get_args(kind))
    annotation = kind if is_described else Annotated[kind, typer.Option(help=help)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


SHARED = [
    _option("config", list[Path], "A team's YAML file. Repeat it: later files win, so put secrets last."),
    _option(
        "approve",
        Approval,
        "Which permission requests to grant. Without a terminal, 'ask' grants none.",
        Approval.ask,
    ),
]


def command(pipeline: Pipeline, *, kinds: Iterable[Kind] = ()) -> Callable[..., None]:
    """`pipeline` as a function that `typer.Typer.command()` can register."""
    kinds, options = list(kinds), list(inspect.signature(pipeline).parameters.values())
    if not inspect.iscoroutinefunction(pipeline) or not options:
        raise InvalidUsage(
            f"The pipeline {pipeline.__name__} must be an async function that takes a Team first."
        )
    if taken := {option.name for option in options[1:]} & {option.name for option in SHARED}:
        raise InvalidUsage(f"Every command has --{min(taken)}: rename that parameter of {pipeline.__name__}.")
    hints, doc = get_type_hints(pipeline, include_extras=True), docstring_parser.parse(pipeline.__doc__ or "")
    helps = {parameter.arg_name: parameter.description for parameter in doc.params}
    parameters = [_option(o.name, hints.get(o.name, str), helps.get(o.name), o.default) for o in options[1:]]

    async def run(config: list[Path], approve: Approval, **values: Any) -> object:
        team = Team.load(*config, kinds=kinds, approve=_approver(approve), on_record=_print_record)
        async with team:
            return await pipeline(team, **values)

    def function(**values: Any) -> None:
        try:
            answer = asyncio.run(run(**values))
        except FootprintError as error:
            tell(f"Error: {error}")
            raise typer.Exit(Exit.PAUSED if isinstance(error, NotDone) else Exit.after(error)) from None
        if answer is not None:
            say(answer if isinstance(answer, str) else to_json(answer, indent=2, fallback=str).decode())

    function.__name__, function.__doc__ = pipeline.__name__, (doc.description or "").strip()
    function.__signature__ = inspect.Signature([*parameters, *SHARED])  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in [*parameters, *SHARED]}
    return function


def main(*pipelines: Pipeline, kinds: Iterable[Kind] = (), args: Sequence[str] | None = None) -> None:
    """Run the command line, and exit. Several pipelines become subcommands."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    kinds = list(kinds)
    for pipeline in pipelines:
        app.command()(command(pipeline, kinds=kinds))
    app(args)


def _print_record(event: RuntimeRecord) -> None:
    tell(json.dumps({name: getattr(event, name) for name in event.fields}))


def _approver(approval: Approval) -> Callable[[Permission], Awaitable[bool]]:
    one_at_a_time = asyncio.Lock()

    async def approve(permission: Permission) -> bool:
        if approval is not Approval.ask or not sys.stdin.isatty():
            return approval is Approval.all
        async with one_at_a_time:
            tell(f"Allow {permission.tool} {json.dumps(permission.args)}? [y/N]")
            answer: str = await off_loop(sys.stdin.readline)
        return answer.strip().lower() in ("y", "yes")

    return approve
