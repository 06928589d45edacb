"""`agentfootprint export`: runs as an audit chain, as training data or as a trace file."""

from __future__ import annotations

import asyncio
import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from footprint import InvalidUsage, Store

from .. import explain
from ..explain.ratings import rating_at
from ..explain.sources import Target, writing
from ..explain.training import Scorer
from ..result import Trace
from .loading import (
    Source,
    Tenant,
    check_destination,
    is_store,
    load_object,
    load_store,
    load_trace,
)
from .results import StatusFilter
from .terminal import AsJson, say, tell

Report = tuple[dict[str, Any], str]
"""What was written, for scripts and for people."""

_PROGRESS_RUNS = 1000


class Kind(StrEnum):
    audit = "audit"
    sft = "sft"
    dpo = "dpo"
    steps = "steps"
    trace = "trace"


class Format(StrEnum):
    openai = "openai"
    trl = "trl"


def export(
    source: Source,
    run: Annotated[str | None, typer.Argument(help="One run of a store. The default is all.")] = None,
    kind: Annotated[
        Kind, typer.Option(help="A hash chain, training data, or one run's trace file.")
    ] = Kind.audit,
    format: Annotated[Format, typer.Option(help="Of training data.")] = Format.openai,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", dir_okay=False, help="The default is stdout.")
    ] = None,
    min_score: Annotated[float | None, typer.Option(help="Only what scored at least this.")] = None,
    label: Annotated[str | None, typer.Option(help="Only the runs with this label.")] = None,
    status: StatusFilter = None,
    tenant: Tenant = None,
    score: Annotated[
        str | None, typer.Option(help="A function that scores a trace, as module:attribute.")
    ] = None,
    redact: Annotated[
        str | None, typer.Option(help="A function from text to text, as module:attribute.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write runs as an audit chain, as training data, or as a trace file."""
    if kind in (Kind.audit, Kind.trace) and (min_score is not None or label or score or redact):
        raise InvalidUsage(
            "--min-score, --label, --score and --redact are for training data. Add --kind sft, dpo or steps."
        )
    if out:
        check_destination(out, source)
    target, scorer = out or sys.stdout.buffer, None
    filters: dict[str, Any] = {"tenant": None if run else tenant, "status": status and status.value}
    with redirect_stdout(sys.stderr):
        if is_store(source) and run is None and kind is not Kind.trace:
            runs: Any = load_store(source)
        else:
            runs = asyncio.run(load_trace(source, run, tenant))
            scorer = _stored_rating(load_store(source)) if is_store(source) else None
        if kind is Kind.trace:
            facts, summary = _trace_file(runs, target)
        elif kind is Kind.audit:
            facts, summary = _audit_chain(runs, target, **filters)
        else:
            filters |= {
                "min_score": min_score,
                "label": label,
                "score": _function(score) if score else scorer,
            }
            facts, summary = _training_data(
                runs,
                target,
                kind=kind.value,
                format=format.value,
                redact=redact and _function(redact),
                **filters,
            )
    sys.stdout.flush()
    (say if out else tell)(json.dumps(facts) if as_json else summary)


def _trace_file(trace: Trace, target: Target) -> Report:
    with writing(target) as file:
        file.write(json.dumps(trace.to_dict(), separators=(",", ":")).encode())
    return {"runs": 1}, f"Wrote run {trace.run_id}."


def _audit_chain(runs: Store | Trace, target: Target, **filters: Any) -> Report:
    chain = asyncio.run(explain.export_audit(runs, target, **filters))
    summary = f"{chain.records:,} records of {chain.runs:,} runs."
    return asdict(chain), f"{summary} Keep this final hash elsewhere: {chain.final_hash}"


def _training_data(runs: Store | Trace, target: Target, **options: Any) -> Report:
    def progress(so_far: explain.Exported) -> None:
        if so_far.runs % _PROGRESS_RUNS == 0:
            tell(f"Read {so_far.runs:,} runs ...")

    done = asyncio.run(explain.export(runs, target, progress=progress, **options))
    return {"runs": done.runs, "examples": done.examples, "skipped": dict(done.skipped)}, str(done)


def _stored_rating(store: Store) -> Scorer:
    return lambda trace: rating_at(store, trace.journal.log)


def _function(name: str) -> Any:
    if not callable(found := load_object(name)):
        raise InvalidUsage(f"{name!r} is a {type(found).__name__}, not a function.")
    return found
