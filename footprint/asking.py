"""Raising a pause, and taking its answer."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping
from itertools import count
from time import time
from typing import Any

from .codec import described, digest, encode
from .declared import declare
from .errors import InvalidAnswer, InvalidUsage
from .frozen import freeze, thaw
from .records import Ask, Suspend
from .run import Run
from .scope import Scope
from .threads import resolved

_BARRIER_TICKS, _BARRIER_SECONDS = 50, 2.0


async def pause(
    scope: Scope,
    path: str,
    kind: str,
    detail: Mapping[str, Any],
    accept: Callable[[str, Any], Any] = lambda verdict, value: (verdict, value),
) -> Any:
    """`accept(verdict, value)` of the answer, parking until there is one. `accept` raises to refuse it."""
    run = scope.frame.run
    if run.halted:
        await wait(scope)
    ask = run.past.asks.get(path)
    if ask and ask.id in run.past.answers:
        return await _accepted(scope, ask, accept)
    if run.replay:
        await run.past_the_end(scope.strand, path, "a pause")
    _suspend(scope)
    open_pause(scope, path, kind, detail)
    await scope.strand.park()


def open_pause(scope: Scope, path: str, kind: str, detail: Mapping[str, Any]) -> Ask:
    run = scope.frame.run
    if (ask := run.past.asks.get(path)) is None:
        ask = Ask(path, time(), digest([scope.run_id, path], 8), kind, freeze(detail))
        run.record(ask)
        run.past.locate(ask)
    run.open[ask.id] = ask
    return ask


def _suspend(scope: Scope) -> None:
    """The effects around a pause stand at a known point, so they aren't in doubt."""
    enclosing: Scope | None = scope
    while enclosing:
        if enclosing.in_effect:
            scope.frame.run.record(Suspend(enclosing.path, time()))
        enclosing = enclosing.parent


async def wait(scope: Scope) -> None:
    _suspend(scope)
    await scope.strand.park()


async def _accepted(scope: Scope, ask: Ask, accept: Callable[[str, Any], Any]) -> Any:
    run = scope.frame.run
    try:
        answer = accept(*run.past.answers[ask.id])
    except Exception as error:  # the user's own validator may raise anything
        run.unused.add(ask.id)
        _suspend(scope)
        run.abort(InvalidAnswer(f"The answer to pause {ask.id!r} doesn't fit, so it is still open: {error}"))
    run.unchecked.discard(ask.id)
    if run.unchecked:
        with scope.strand.untimed():
            await _others_checked(run)
    if run.halted:
        await wait(scope)
    run.unused.discard(ask.id)
    return answer


async def _others_checked(run: Run) -> None:
    """No answer takes effect if another of its claim is refused, so let busy strands reach theirs."""
    run.answers_due = run.answers_due or time() + _BARRIER_SECONDS
    run.awaiting_answers += 1
    try:
        for tick in count():
            is_late = tick >= _BARRIER_TICKS
            if not run.unchecked or run.halted:
                return
            if is_late and (run.busy <= run.awaiting_answers or time() > run.answers_due):
                return
            await asyncio.sleep(0.005 * is_late)
    finally:
        run.awaiting_answers -= 1


async def ask(scope: Scope, question: Any, annotation: Any) -> Any:
    declared = declare(annotation)
    adapter, question = declared.adapter, scope.frame.scrub(described(question))

    def accept(_: str, value: Any) -> Any:
        from pydantic_core import to_json

        try:
            return adapter.validate_python(thaw(value), strict=True, by_name=True)
        except ValueError:  # as strict as JSON allows: a dict makes a model, but "no" is no bool
            return adapter.validate_json(to_json(thaw(value), fallback=encode), strict=True, by_name=True)

    detail = {"question": question, "schema": declared.json_schema}
    return await pause(scope, scope.address(f"?question:{digest(question)}"), "question", detail, accept)


async def approval(
    scope: Scope,
    name: str,
    args: Mapping[str, Any],
    needed: Callable[[], Any],
    check_edit: Callable[[Any], Any],
    call_id: str | None = None,
    approver: Callable[[], Awaitable[Any]] | None = None,
) -> tuple[str, Any]:
    """("approve", edited arguments or None) or ("deny", reason). A recorded pause outranks `needed`."""
    path = scope.address(f"?approval:{digest([name, args])}")
    if path not in scope.frame.run.past.asks:
        if not await resolved(needed()):
            return "unasked", None
        if approver and (given := await approver()):
            return given[0], given[1]

    def accept(verdict: str, value: Any) -> tuple[str, Any]:
        if verdict == "approve" and value is not None:
            check_edit(value)
        return verdict, value

    answer: tuple[str, Any] = await pause(
        scope, path, "approval", {"tool": name, "args": args, "call_id": call_id}, accept
    )
    return answer


class Question(Coroutine[Any, Any, Any]):
    """A bare coroutine is true, so a forgotten `await` would pass for a yes."""

    def __init__(self, asking: Coroutine[Any, Any, Any]) -> None:
        self._asking = asking

    def __await__(self) -> Generator[Any, None, Any]:
        return self._asking.__await__()

    def send(self, value: Any) -> Any:
        return self._asking.send(value)

    def throw(self, *error: Any) -> Any:
        return self._asking.throw(*error)

    def close(self) -> None:
        self._asking.close()

    def __bool__(self) -> bool:
        self.close()
        raise InvalidUsage("Nobody was asked yet. Write `await ask(...)`, in an `async def` function.")
