"""One agent's part in the run of a chart or a composition, as a run of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from footprint import InvalidUsage
from footprint.journal import Journal
from footprint.plan import Plan
from footprint.records import Claim, Enter

from ..result import Trace


def member_run(plan: Plan, trace: Trace, name: str | None) -> tuple[Plan, Trace]:
    """The last run of the agent with this name or path, or of any. An agent inside another is no member."""
    entered = _last_entered(trace, name)
    plans = [each for each in _members(plan, ()) if each.name == entered.name]
    if not plans:
        raise InvalidUsage(
            f"{plan.name!r} has no agent {entered.name!r}. If a function calls it, pass that agent itself."
        )
    if any(each.spec is not plans[0].spec for each in plans):
        raise InvalidUsage(f"Several agents are called {entered.name!r}. Give each its own name=.")
    redactors = dict.fromkeys(redactor for each in plans for redactor in each.redactors)
    return replace(plans[0], redactors=tuple(redactors)), _apart(trace, entered) if entered.path else trace


def _members(plan: Plan, outer: Sequence[Callable[[str], str]]) -> Iterator[Plan]:
    """Each with the redactors that it would inherit."""
    redactors = (*outer, *plan.redactors)
    if plan.kind == "agent":
        yield replace(plan, redactors=redactors)
    else:
        yield from (
            each for node in plan.nodes for inner in node.inner for each in _members(inner, redactors)
        )


def _last_entered(trace: Trace, name: str | None) -> Enter:
    members: dict[str, Enter] = {}
    for record in trace.records:
        if type(record) is Enter and record.info["kind"] == "agent":
            around = (record.path[:at] for at, mark in enumerate(record.path) if mark == "/")
            if "" not in members and members.keys().isdisjoint(around):
                members[record.path] = record
    if found := [each for each in members.values() if name in (None, each.name, each.path)]:
        return found[-1]
    names = ", ".join(dict.fromkeys(each.name for each in members.values())) or "none"
    raise InvalidUsage(f"of={name!r} names no agent of this run, outside other agents. It has: {names}.")


def _apart(trace: Trace, entered: Enter) -> Trace:
    journal, prefix = trace.journal, entered.path + "/"
    info = {**{key: journal.opening.info[key] for key in ("format", "run", "owner")}, "kind": "agent"}
    records = [
        replace(record, path=record.path.removeprefix(prefix))
        for record in journal.records
        if record.path.startswith(prefix)
    ]
    if journal.fork and entered in journal.records[journal.copied :]:  # what it left out stays out
        own = {each.id for sent in trace.requests() if sent.path == entered.path for each in sent.injections}
        info["fork"] = {"without": [id for id in journal.fork["without"] if id in own], "start": 0}
    opening = replace(entered, path="", info=info)
    return Trace(Journal([opening, Claim("", entered.time, ""), *records], imported=journal.imported))
