"""What a client may see of a run. Whatever isn't listed here stays on the server."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from math import ceil
from time import time
from typing import Any, TypeAlias

from footprint import Denied, Event, Result, Runnable
from footprint.codec import jsonable
from footprint.pauses import Pause
from footprint.records import Note

from ... import keys
from ...messages import message_of

Json: TypeAlias = dict[str, Any]

FIELDS: dict[str, tuple[str, ...]] = {
    "run.start": (),
    "run.resume": (),
    "run.end": ("status",),
    "pause.request": (),
    "pause.answer": ("id", "verdict"),
    "stream.token": ("text",),
    "stream.reset": (),
    "model.end": ("text", "calls"),
    "model.replace": ("text", "calls"),
    "agent.revise": (),
    "tool.start": ("name", "call_id", "args"),
    "tool.end": ("name", "call_id"),
    "tool.retry": ("name", "call_id"),
    "tool.reject": ("name", "call_id"),
    "error.tool": ("name", "call_id"),
    "permission.deny": ("name", "call_id"),
}


def public_fields(event: Event) -> Json:
    data = {"type": event.type, "path": event.path}
    if event.type == "pause.request":
        return {**data, "pause": public_pause(event.pause)}
    if event.type == "run.end":
        return {**data, "status": event.status, "reason": _reason(event.status, event.reason)}
    if event.type == "error.tool":
        data["in_doubt"] = event.error.partition(":")[0] == Denied.__name__  # someone refused another try
    for name in FIELDS.get(event.type, ()):
        value = getattr(event, name, None)
        data[name] = value if type(value) is str else jsonable(value)
    return data


def public_pause(pause: Pause) -> Json:
    return {name: jsonable(value) for name, value in asdict(pause).items() if name != "idempotency_key"}


def _reason(status: str, reason: str | None) -> str | None:
    """A failure's reason is an exception's text, which can hold anything."""
    return None if status == "failed" else reason


def summary(result: Result[Any], runnable: Runnable[Any]) -> Json:
    """How a run stands. A chart that names no output would give its whole state, so it shows none."""
    opening, status = result.journal.opening, result.status
    given = opening.state.get(keys.INPUT) if opening.info["kind"] == "agent" else None
    asked = [message_of(entry).text for entry in given or () if entry["role"] == "user"]
    return {
        "run_id": result.run_id,
        "conversation": result.identity.conversation,
        "input": asked[-1] if asked else None,
        "status": status,
        "reason": _reason(status, result.reason),
        "output": jsonable(result.output) if status == "done" and runnable.plan.output else None,
        "pauses": [public_pause(pause) for pause in result.pauses],
        **_wait_for_a_place(result),
    }


def _wait_for_a_place(result: Result[Any]) -> Json:
    """For a run that a rate limit stopped: the whole seconds from now until it would be admitted."""
    for record in reversed(result.journal.records) if result.reason == "rate_limit" else ():
        if type(record) is Note and record.type == "guard.throttle" and not record.data["waits"]:
            return {"retry_after": max(ceil(record.time + record.data["retry_after"] - time()), 0)}
    return {}


class View:
    """Filters one run's events, in order.

    An agent inside another (a sub-agent, a judge, a summariser) works on private context, so only its
    pauses show.
    """

    def __init__(self, runnable: Runnable[Any], expose: Sequence[str]) -> None:
        self._expose = expose
        self._agents = {""} if runnable.plan.kind == "agent" else set()
        self._speakers: dict[str, str | None] = {}

    def speaker(self, path: str) -> str | None:
        """The path of the outermost agent around `path`, or None if there is another agent between them."""
        if path not in self._speakers:
            cuts = [0, *(at for at, character in enumerate(path) if character == "/")]
            around = [path[:cut] for cut in cuts if path[:cut] in self._agents]
            self._speakers[path] = None if len(around) > 1 else "".join(around)
        return self._speakers[path]

    def show(self, event: Event) -> Json | None:
        kind = event.type
        if kind == "subflow.start" and event.kind == "agent":
            self._agents.add(event.path)
        exposed = any(fnmatchcase(kind, pattern) for pattern in self._expose)
        if not exposed and kind not in FIELDS:
            return None
        speaker = self.speaker(event.path)
        if speaker is None and not kind.startswith("pause.") and kind in FIELDS:
            return None
        whole = event.to_dict() if exposed else {}
        return {**public_fields(event), **whole, "agent": speaker}
