"""A run as text that is the same every time, and comparing it with a file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from difflib import unified_diff
from pathlib import Path
from typing import Any

from footprint import Result

from ..explain.replies import exchanges
from ..messages import Message
from ..models.protocol import Request
from ..result import Trace
from ..transcript import text_of


def snapshot_of(run: Result[Any] | Trace) -> str:
    """What each model was sent and said, and how the run ended. It has no times, ids or costs."""
    trace = Trace(run.journal)
    lines: list[str] = []
    before: dict[str, Request] = {}
    for sent, other in sorted(
        exchanges(trace), key=lambda each: each[0].path
    ):  # branches finish in any order
        lines += [f"== {sent.agent}, iteration {sent.iteration}", *_news(before.get(sent.path), sent.request)]
        lines += _said(sent.reply) if sent.reply else ()
        lines += ["(a hook replied instead)", *_said(other)] if other else ()
        before[sent.path] = sent.request
    result: Result[Any] = Result(run.journal, None)
    lines.append(f"== {result.status}{f' ({result.reason})' if result.reason else ''}")
    for pause in result.pauses:
        about = text_of(pause.question) if pause.kind == "question" else f"{pause.tool} {text_of(pause.args)}"
        lines.append(f"{pause.kind}: {about}")
    lines += [f"output: {text_of(trace.output)}"] * (result.status == "done")
    return "\n".join(lines) + "\n"


def _news(last: Request | None, request: Request) -> Iterator[str]:
    last = last or Request()
    if request.system != last.system:
        yield f"system: {request.system}"
    yield from (
        f"offered {tool.name}: {tool.description} {text_of(tool.parameters)}"
        for tool in request.tools
        if tool not in last.tools
    )
    yield from (f"withdrew {tool.name}" for tool in last.tools if tool not in request.tools)
    lasting = [message for message in last.messages if not message.passing]
    now = [m for n, m in enumerate(request.messages) if not (m.passing and last.messages[n : n + 1] == [m])]
    if now[: len(lasting)] != lasting:
        yield "(the history was rewritten)"
    elif last.messages:
        now = [message for message in now[len(lasting) :] if message.role != "assistant"]  # shown as a reply
    for message in now:
        yield from _said(message)


def _said(message: Message) -> Iterator[str]:
    who = f"{message.name} {'failed' if message.is_error else 'returned'}" if message.name else message.role
    yield from (f"{who}: {part}" for part in message.parts if part)
    yield from (f"{who} calls {call.name} {text_of(call.args)}" for call in message.calls)


def assert_snapshot(
    value: Result[Any] | Trace | str, path: str | os.PathLike[str], *, update: bool = False
) -> None:
    """Fail unless the file holds this run or text. With `update`, write the file instead."""
    __tracebackhide__ = True
    file, today = Path(path), (value if isinstance(value, str) else snapshot_of(value)).splitlines()
    if update:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"{line}\n" for line in today), "utf-8", newline="\n")
        return
    cure = "Run pytest with --agent-snapshots=update, or pass update=True."
    if not file.exists():
        raise AssertionError(f"There is no snapshot {file}. {cure}")
    saved, today = (
        "\n".join(x).rstrip().splitlines() for x in (file.read_text("utf-8-sig").splitlines(), today)
    )
    if diff := "\n".join(unified_diff(saved, today, str(file), "today", lineterm="")):
        raise AssertionError(f"The snapshot differs. Is the change meant? {cure}\n{diff}")
