"""The commands that score, verify and prune what was recorded."""

from __future__ import annotations

import asyncio
import re
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from footprint import Identity, InvalidUsage

from .. import explain
from ..stores import care
from .loading import StoreName, Tenant, find_run, load_store
from .terminal import AsJson, Exit, say, say_json

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def rate(
    store: StoreName,
    run: Annotated[str, typer.Argument(help="The run's id.")],
    score: Annotated[float | None, typer.Option(help="Higher is better.")] = None,
    label: Annotated[str | None, typer.Option(help="A label to add.")] = None,
    iteration: Annotated[int | None, typer.Option(help="Score only this iteration.")] = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Score or label a run, for export."""

    async def work() -> explain.Rating:
        opened = load_store(store)
        owner = (await find_run(opened, run, tenant)).log.owner
        return await explain.rate(opened, run, score, label=label, iteration=iteration, identity=owner)

    rating = asyncio.run(work())
    facts = {"score": rating.score, "labels": sorted(rating.labels), "steps": rating.steps}
    if as_json:
        return say_json(facts)
    say(", ".join(f"{name} {fact}" for name, fact in facts.items() if fact not in (None, [], {})))


def verify(
    file: Annotated[Path, typer.Argument(help="An audit export.")],
    final_hash: Annotated[str | None, typer.Option("--hash", help="The final hash that you kept.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check an audit export. Exits with 1, and names the record, if one was changed, dropped or reordered."""
    verdict = explain.verify(file, final_hash)
    if as_json:
        say_json({"ok": bool(verdict), **asdict(verdict)})
    else:
        say(verdict.message)
    raise typer.Exit(Exit.OK if verdict else Exit.NO)


def prune(
    store: StoreName,
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 90m, 12h, 30d or 2w.")],
    unfinished: Annotated[bool, typer.Option("--unfinished", help="Paused and crashed runs too.")] = False,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Delete, for good, the runs and conversations that nothing has written to for that long."""
    if not (match := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", older_than.strip())):
        raise InvalidUsage(f"--older-than takes a number and s, m, h, d or w, as in 30d, not {older_than!r}.")
    age = timedelta(**{_UNITS[match[2]]: float(match[1])})
    within = None if tenant is None else Identity(tenant)
    count = asyncio.run(care.prune(load_store(store), age, within=within, unfinished=unfinished))
    if as_json:
        return say_json({"deleted": count})
    say(f"Deleted {count:,} runs.")
