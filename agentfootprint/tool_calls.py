"""The calls of one turn. They run together, and each gets a result, whatever happens to it."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from time import time
from typing import Any

from footprint import Conflict, Denied, Diverged, InvalidAnswer, NotFound, Scope
from footprint.asking import approval
from footprint.codec import digest
from footprint.effects import Effect, perform
from footprint.failures import describe, is_revived
from footprint.frozen import FrozenDict, freeze, plain, same
from footprint.lanes import gather, merge
from footprint.records import Note, labelled, name_at
from footprint.threads import resolved

from . import keys
from .context.compaction.fetch import FETCH
from .context.context import Context
from .context.prompt import prompt_of
from .messages import Entry, content_of
from .middleware.hooks import ToolContext, onion
from .spec import Working
from .tools import Tool, ToolError
from .transcript import MAY_HAVE_RUN, result_content, text_of, tool_entry

logger = logging.getLogger("agentfootprint")
Settled = dict[Scope, Entry]


class InvalidCall(ToolError):
    """The model's own mistake, which counts towards the limit on revisions."""


async def run_calls(scope: Scope, working: Working, calls: Sequence[Entry]) -> tuple[Sequence[Entry], bool]:
    """Their results in order, and whether every call was invalid."""
    tools = working.tools if working.tools is not None else await _offered(scope, working, calls)
    settled: Settled = {}
    jobs = [(str(n), partial(_run_call, working, tools, call, settled)) for n, call in enumerate(calls)]
    try:
        entries, invalid = zip(*await gather(scope, jobs, gentle=True), strict=True)
    except BaseException:
        _leave_for_the_next_run(scope, settled)
        raise
    return entries, all(invalid)


def _leave_for_the_next_run(scope: Scope, settled: Settled) -> None:
    """The turn may never commit, and then its conversation goes on from these results and their writes."""
    if not (settled and scope.identity.conversation):
        return
    lanes = sorted(settled, key=lambda lane: int(name_at(lane.path)))
    merged = scope.child(scope.path, scope.strand)
    try:
        merge(merged, lanes, gentle=True)
    except Exception:  # they clash, so a turn that went on wouldn't have them either
        merged.writes.clear()
    notes = [(lane.path, keys.SETTLED, settled[lane]) for lane in lanes]
    notes += [(scope.path, keys.SETTLED_WRITES, freeze({"writes": [[*write] for write in merged.writes]}))]
    for holder, type, data in notes:
        earlier = scope.frame.run.past.notes.get(path := f"{holder}/!{type}")
        if not (earlier and same(earlier.data, data)):
            scope.frame.run.record(Note(path, time(), type, data))


async def _offered(scope: Scope, working: Working, calls: Sequence[Entry]) -> Mapping[str, Tool]:
    """The tools that the model was offered before the run came to this process."""
    composer, active = working.spec.composer, scope.get(keys.ACTIVE, {})
    known = {FETCH.name: FETCH, **composer.tools_without(scope.frame.run.journal.fork.get("without", ()))}
    for injection in composer.changing:
        if injection.providers and active.get(injection.id):
            unrecorded = scope.child(scope.path, scope.strand)
            known |= {tool.name: tool for tool in await composer.listed(injection, unrecorded)}
    offered = [spec.name for spec in prompt_of(scope).tools]
    for call in calls:
        if call["name"] in offered and call["name"] not in known:
            message = (
                f"The run waits on the tool {call['name']!r}, which this agent no longer has. Add it back."
            )
            scope.frame.run.abort(Diverged(message, scope.path))
    return {name: known[name] for name in offered if name in known}


async def _run_call(
    working: Working, tools: Mapping[str, Tool], call: Entry, settled: Settled, lane: Scope
) -> tuple[Entry, bool]:
    try:
        if (tool := tools.get(call["name"])) is None:
            available = f"The tools are: {', '.join(sorted(tools))}" if tools else "There are no tools"
            raise _rejected(lane, call, f"The tool {call['name']!r} isn't available. {available}.")
        if isinstance(call["args"], str):
            raise _rejected(lane, call, f"The arguments must be one JSON object, not {call['args']!r:.200}.")
        hooks = working.hooks["tool"]
        content = await (_through(hooks, lane, tool, call) if hooks else _execute(lane, tool, call, None))
        entry, is_invalid = tool_entry(call, content), False
    except ToolError as error:
        entry = tool_entry(call, lane.frame.scrub(str(error)) or "The tool failed.", True)
        is_invalid = isinstance(error, InvalidCall)
    settled[lane] = entry
    return entry, is_invalid


async def _through(hooks: Sequence[Any], lane: Scope, tool: Tool, call: Entry) -> Any:
    ctx, frame = ToolContext(lane, tool, call), lane.frame
    stored = seen = None

    async def execute() -> Any:
        nonlocal stored, seen
        changed = "args" in vars(ctx) and not same(args := plain(ctx.args), call["args"])
        stored = await _execute(lane, tool, {**call, "args": frame.scrub(args)} if changed else call, ctx)
        return (seen := content_of(stored))

    value = await onion(hooks, ctx, execute)
    if stored is not None and (value is None or value is seen):
        return stored
    return result_content(value, frame.scrub, bool(frame.redactors))


async def _execute(lane: Scope, tool: Tool, call: Entry, hooked: ToolContext[Any] | None) -> Any:
    """Validate, seek approval, and run. Returns the stored content, or raises ToolError."""
    run, args, edit = lane.frame.run, call["args"], None
    if tool.is_recorded and (rejection := run.past.notes.get(f"{lane.path}/!tool.reject")):
        raise _rejected(lane, call, rejection.data["reason"])
    try:
        values = tool.validate(args)
    except ValueError as error:
        raise _rejected(lane, call, f"Invalid arguments for {tool.name}: {error}.") from None
    fingerprint, demanded = digest(args), hooked.approval if hooked else None
    timeout = tool.timeout if hooked is None or hooked.timeout is None else hooked.timeout
    if tool.approval or demanded or run.inheritance or run.past.asks:
        needed = partial(_needs_approval, lane, tool, call, values, fingerprint, demanded)
        approver = hooked.approver if hooked and not run.journal.fork else None  # a fork asks a person
        verdict, edit = await approval(lane, tool.name, args, needed, tool.validate, call["id"], approver)
        if verdict == "deny":
            lane.note("permission.deny", {"name": tool.name, "call_id": call["id"], "reason": edit})
            raise ToolError(f"This call was denied, and was not run.{f' Reason: {edit}' if edit else ''}")
    if edit is None:
        return await _invoke(lane, tool, _detail(call, args, hooked), values, fingerprint, timeout)
    notice = f"A reviewer changed the arguments of this call to {text_of(edit)}."
    try:
        content = await _invoke(
            lane, tool, _detail(call, edit, True), tool.validate(edit), digest(edit), timeout
        )
    except ToolError as error:
        raise ToolError(f"{notice}\n{error}") from error
    return f"{notice}\n{content}" if isinstance(content, str) else plain([notice, *content])


async def _needs_approval(
    lane: Scope, tool: Tool, call: Entry, values: dict[str, Any], fingerprint: str, demanded: bool | None
) -> bool:
    run, label = lane.frame.run, labelled(tool.name, fingerprint)
    begun = run.past.effects.get(f"{lane.path}/{label}")
    if begun and not (run.replay and not run.journal.fork):
        return False
    if run.inheritance and not tool.subflow:
        if run.inheritance.has(label):
            return False
        if tool.safety != "read_only":
            return True
    if demanded is not None or not callable(tool.approval):
        return bool(tool.approval) if demanded is None else demanded
    ctx = Context(lane)
    ctx.call_id = call["id"]
    return bool(await resolved(tool.ask_predicate(ctx, values)))


def _detail(call: Entry, args: Mapping[str, Any], retold: object) -> Entry:
    """`retold` says that a hook or a notice stands between the tool's own result and the model."""
    detail = FrozenDict(id=call["id"], args=args)
    return FrozenDict(detail, retold=True) if retold else detail


async def _invoke(
    lane: Scope,
    tool: Tool,
    detail: Entry,
    values: dict[str, Any],
    fingerprint: str,
    timeout: float | None,
) -> Any:
    frame, call_id = lane.frame, detail["id"]
    keep = partial(result_content, scrub=frame.scrub, redacting=bool(frame.redactors))

    def body(inner: Scope) -> Any:
        ctx = Context(inner)
        ctx.call_id = call_id
        return tool.invoke(ctx, values)

    try:
        if tool.subflow and not _is_given(lane, labelled(tool.name, fingerprint)):
            return await _delegate(lane, {"name": tool.name, "call_id": call_id}, detail["args"], body, keep)
        effect = Effect(
            tool.name,
            "tool",
            tool.safety,
            fingerprint,
            detail,
            tool.retries,
            timeout,
            (ToolError,),
            keep,
            True,
        )
        return await perform(lane, effect, body)
    except (ToolError, Conflict, Diverged, NotFound, InvalidAnswer):
        raise
    except Denied as denial:
        raise ToolError(f"{MAY_HAVE_RUN}{f' A reviewer adds: {denial}' if str(denial) else ''}") from denial
    except Exception as error:
        if not is_revived(error):  # a traceback can't be redacted
            logger.error(
                "Tool %s failed: %s", tool.name, frame.scrub(describe(error)), exc_info=not frame.redactors
            )
        raise ToolError(f"The tool {tool.name} failed.") from error


def _is_given(lane: Scope, label: str) -> bool:
    """Whether a fork was told this call's result, so that no sub-agent need run."""
    return any(given[0] == label for given in lane.frame.run.journal.fork.get("given", ()))


async def _delegate(lane: Scope, which: dict[str, Any], args: Mapping[str, Any], body: Any, keep: Any) -> Any:
    lane.note("tool.start", {**which, "args": args})
    try:
        content = keep(await body(lane))
    except Exception as error:
        lane.note("error.tool", {**which, "error": lane.frame.scrub(describe(error))})
        raise
    lane.note("tool.end", {**which, "result": content})
    return content


def _rejected(lane: Scope, call: Entry, reason: str) -> InvalidCall:
    lane.note(
        "tool.reject", {"name": call["name"], "call_id": call["id"], "reason": lane.frame.scrub(reason)}
    )
    return InvalidCall(reason)
