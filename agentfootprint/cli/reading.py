"""The commands that look into runs, and need none of the code that made them."""

from __future__ import annotations

import asyncio
import os
import re
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from footprint import Identity, InvalidUsage

from .. import explain
from ..explain.listing import latest_runs
from ..messages import entry_of
from ..observe.summary import dollars
from ..result import Result
from .loading import (
    RunId,
    Source,
    StoreName,
    Tenant,
    find_run,
    is_store,
    load_object,
    load_store,
    load_trace,
    take_trace,
)
from .results import StatusFilter, facts_of, pause_text
from .terminal import AsJson, Exit, say, say_json, say_table, tell


def runs(
    store: StoreName,
    status: StatusFilter = None,
    tenant: Tenant = None,
    name: Annotated[str | None, typer.Option(help="Only the runs of this agent or chart.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many of the latest to list. 0 lists all.")] = 50,
    before: Annotated[str | None, typer.Option(metavar="RUN", help="Only runs that began before it.")] = None,
    as_json: AsJson = False,
) -> None:
    """List a store's runs, the latest first."""
    opened, within = load_store(store), None if tenant is None else Identity(tenant)
    end = None if before is None else asyncio.run(find_run(opened, before, tenant)).position
    filters: dict[str, Any] = {"within": within, "runnable": name, "status": status and status.value}
    found = asyncio.run(latest_runs(opened, limit + 1 if limit else None, before=end, **filters))
    rows = [
        {
            "run_id": info.log.id,
            "name": info.log.runnable,
            "status": info.status,
            **asdict(info.log.owner),
            "updated": datetime.fromtimestamp(info.updated, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        for info in found[: limit or None]
    ]
    if as_json:
        say_json(rows)
    elif rows:
        say_table([key.upper() for key in rows[0]], [[v or "-" for v in row.values()] for row in rows])
    if not rows:
        tell("No run matches.")
    elif len(rows) < len(found):
        tell(f"For earlier runs, add --before {rows[-1]['run_id']}")


def show(
    source: Source,
    run: RunId = None,
    request: Annotated[int | None, typer.Option(help="Show what was sent at this iteration.")] = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Tell what happened in a run, or what one request held and why."""
    trace = asyncio.run(load_trace(source, run, tenant))
    if request is not None:
        sent = trace.request(request)
        if not as_json:
            return say(repr(sent))
        names = ("iteration", "agent", "model", "system", "tools", "injections", "usage")
        messages = [
            {**entry_of(message), "injection": message.injection or None} for message in sent.messages
        ]
        reply = sent.reply and entry_of(sent.reply)
        return say_json(
            {**{name: getattr(sent, name) for name in names}, "messages": messages, "reply": reply}
        )
    result: Result[Any] = Result(trace.journal, None)
    if as_json:
        return say_json({**facts_of(result), "events": [event.to_dict() for event in trace.events]})
    usage = trace.usage
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    say(f"Run {trace.run_id} of {trace.name}: {tokens}, {dollars(usage.cost)}")
    say(trace.narrative())
    if result.status == "running":
        say("The run has not ended. If its process has died, `agentfootprint resume` recovers it.")
    for line in map(pause_text, result.pauses):
        say(line)


def why(
    source: Source,
    run: Annotated[str | None, typer.Argument(help="The run's id. Leave it out after a trace file.")] = None,
    key: Annotated[str | None, typer.Argument(help="A key of the state. The default is the output.")] = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show the reads, checks and decisions that led to a value."""
    trace, rest = asyncio.run(take_trace([source, run, key], tenant))
    _refuse_more(rest[1:])
    explanation = trace.why(*rest)
    if as_json:
        records = zip(explanation.seqs, explanation.records, strict=True)
        causes = [{"seq": seq, "kind": record.tag, "path": record.path} for seq, record in records]
        return say_json({"text": str(explanation), "records": causes})
    say(explanation)
    if any(getattr(record, "usage", None) for record in explanation.records):
        tell("This is what the model could see. Only ablate() is evidence of what swayed it.")


def diff(
    runs: Annotated[list[str], typer.Argument(help="Two trace files, or a store and two run ids, or a mix.")],
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Compare two runs. Exits with 1 if they differ."""
    first, rest = asyncio.run(take_trace(runs, tenant))
    if not rest:
        raise InvalidUsage("Name two runs: `diff a.json b.json`, or `diff runs.db ID ID`.")
    if len(rest) == 1 and is_store(runs[0]) and not os.path.exists(rest[0]):
        rest.insert(0, runs[0])
    second, rest = asyncio.run(take_trace(rest, tenant))
    _refuse_more(rest)
    lines = explain.diff(first, second)
    if as_json:
        say_json({"same": not lines, "diff": lines})
    elif lines:
        say("\n".join(lines))
    raise typer.Exit(Exit.NO if lines else Exit.OK)


def ask(
    words: Annotated[
        list[str], typer.Argument(metavar="SOURCE [RUN] QUESTION", help="The run, and then the question.")
    ],
    model: Annotated[
        str,
        typer.Option(
            envvar="AGENTFOOTPRINT_MODEL", help="provider/model, or a Provider as module:attribute."
        ),
    ],
    cost: Annotated[
        float | None, typer.Option(min=0, help="Stop once this many US dollars are spent.")
    ] = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Have a model answer a question about a run, citing its records. It is sent parts of the run."""
    trace, question = asyncio.run(take_trace(words, tenant))
    provider = load_object(model) if re.fullmatch(r"([\w.]+|.+\.py):[\w.]+", model) else model
    try:
        answer = asyncio.run(explain.ask(trace, " ".join(question), model=provider, limits={"cost": cost}))
    except explain.Unanswered as error:
        tell(f"Error: {error}")
        raise typer.Exit(Exit.NO) from None
    if as_json:
        return say_json({"answer": answer.text, "citations": answer.citations, "usage": answer.usage})
    say(str(answer))


def _refuse_more(words: list[str]) -> None:
    if words:
        raise InvalidUsage(f"{words[0]!r} is one argument too many. See --help.")
