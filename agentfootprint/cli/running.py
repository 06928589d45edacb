"""The commands that run the user's own code against a recorded run."""

from __future__ import annotations

import asyncio
import json
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, redirect_stdout, suppress
from typing import Annotated, Any, cast

import typer

from footprint import Approve, Completed, Deny, Diverged, InvalidUsage, Pause, Result, Retry, RunFailed

from ..transcript import text_of
from .loading import (
    Deps,
    RunId,
    Source,
    Tenant,
    is_store,
    load_deps,
    load_runnable,
    load_store,
    load_trace,
    on_store,
)
from .results import facts_of, pause_text
from .terminal import AsJson, Exit, say, say_json, tell

Code = Annotated[str, typer.Option("--agent", help="The agent, chart or composition, as module:attribute.")]
Repeated = list[str] | None

_EXITS = {"done": Exit.OK, "paused": Exit.PAUSED}


def replay(
    source: Source,
    run: RunId = None,
    *,
    code: Code,
    deps: Deps = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Run today's code against a recording, offline. Exits with 1 at the first difference."""

    async def work() -> Diverged | None:
        trace = await load_trace(source, run, tenant)
        try:
            await runnable.replay(trace, deps=await load_deps(deps))
        except Diverged as difference:
            return difference
        except RunFailed:  # just as it was recorded
            pass
        return None

    with redirect_stdout(sys.stderr):
        runnable = load_runnable(code)
        difference = asyncio.run(work())
    if as_json:
        say_json(
            {
                "same": not difference,
                "path": difference and difference.path,
                "difference": difference and str(difference),
            }
        )
    else:
        say(str(difference or "Today's code does what was recorded."))
    raise typer.Exit(Exit.NO if difference else Exit.OK)


def resume(
    source: Source,
    run: RunId = None,
    *,
    code: Code,
    approve: Annotated[
        Repeated, typer.Option(metavar="ID[=JSON]", help="Run a call, or with other arguments.")
    ] = None,
    deny: Annotated[Repeated, typer.Option(metavar="ID[=REASON]", help="Refuse a call.")] = None,
    answer: Annotated[
        Repeated, typer.Option(metavar="ID=VALUE", help="Answer a question, in text or JSON.")
    ] = None,
    retry: Annotated[Repeated, typer.Option(metavar="ID", help="Run a call in doubt again.")] = None,
    completed: Annotated[
        Repeated, typer.Option(metavar="ID[=JSON]", help="A call in doubt did act, with this result.")
    ] = None,
    limit: Annotated[
        Repeated, typer.Option(metavar="NAME=NUMBER", help="Raise a limit, such as cost=2.")
    ] = None,
    deps: Deps = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Answer a run's pauses by id, or with no answers go on after a crash, a failure or a limit.

    A trace file is brought up to date. Exits with 3 if the run pauses again.
    """

    async def work() -> Result[Any]:
        trace = await load_trace(source, run, tenant)
        answers = _answers(Result(trace.journal, None).pauses, approve, deny, answer, retry, completed)
        options: dict[str, Any] = {"identity": trace.journal.log.owner, "deps": await load_deps(deps)}
        options["limits"] = {name: _json(number or "") for name, number in _pairs(limit)}
        target = trace.run_id if in_store else trace
        if in_store and trace.journal.status == "running":
            tell("The run was left running. Waiting until its process ends, or a dead one's lease lapses.")
        async with AsyncExitStack() as stack:
            if isinstance(runnable, AbstractAsyncContextManager):
                await stack.enter_async_context(runnable)
            handle = (
                runnable.resume(target, answers, **options)
                if answers
                else runnable.recover(target, **options)
            )
            try:
                with suppress(RunFailed):
                    await handle
            finally:
                if not in_store:  # after Ctrl+C too, or the same file could be resumed, and act, again
                    with suppress(InvalidUsage):  # it was refused, so it has no result
                        handle.result.trace.save(os.path.realpath(source))
        return cast(Result[Any], handle.result)

    in_store = is_store(source)
    if not (in_store or os.path.isfile(source)):
        raise InvalidUsage(f"{source!r} can't be brought up to date. Save the trace as a file first.")
    with redirect_stdout(sys.stderr):
        runnable = load_runnable(code)
        if in_store:
            runnable = on_store(runnable, load_store(source))
        result = asyncio.run(work())
    if as_json:
        say_json(facts_of(result))
    elif result.status == "done":
        say(text_of(result.trace.output))
    else:
        tell(f"Run {result.run_id} is {result.status}{f' ({result.reason})' if result.reason else ''}.")
        for line in map(pause_text, result.pauses):
            say(line)
    raise typer.Exit(_EXITS.get(result.status, Exit.NO))


def _answers(
    pauses: list[Pause],
    approve: Repeated,
    deny: Repeated,
    answer: Repeated,
    retry: Repeated,
    completed: Repeated,
) -> dict[str, Any]:
    texts = {p.id for p in pauses if p.kind == "question" and p.schema.get("type") == "string"}
    given = [
        *((id, Approve(_json(value)) if value is not None else True) for id, value in _pairs(approve)),
        *((id, Deny(reason or "")) for id, reason in _pairs(deny)),
        *((id, value if id in texts else _json(value or "")) for id, value in _pairs(answer)),
        *((id, Retry()) for id in retry or ()),
        *((id, Completed(value and _json(value))) for id, value in _pairs(completed)),
    ]
    if len(answers := dict(given)) < len(given):
        raise InvalidUsage("One pause is answered twice. Give each one answer.")
    return answers


def _pairs(options: Repeated) -> Iterator[tuple[str, str | None]]:
    for option in options or ():
        name, is_given, value = option.partition("=")
        yield name, value if is_given else None


def _json(text: str) -> Any:
    """The value that `text` spells in JSON, or else the text. Whoever takes it checks its type."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
