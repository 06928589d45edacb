"""Effects: work that is recorded when it starts and when it ends, and so is never done twice."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import time
from typing import Any, NoReturn

from .asking import approval, open_pause, pause, wait
from .differences import refuse_difference
from .errors import Denied, InvalidUsage, InvalidValue, OutcomeUnknown
from .failures import blame, blamed, recorded, revived
from .frozen import freeze
from .past import PastEffect, doubt_path
from .records import Begin, Finish, Safety, Suspend, labelled, name_at
from .run import Strand
from .scope import Scope, current_scope
from .state import as_deltas, from_deltas

_FIRST_BACKOFF, _MAX_BACKOFF = 0.1, 8.0
_SIBLING_PATIENCE = 2.0


def safety_of(name: str, idempotent: bool, read_only: bool, retries: int) -> Safety:
    if retries and not (idempotent or read_only):
        raise InvalidUsage(
            f"retries= could make {name!r} act twice. Mark it idempotent=True or read_only=True."
        )
    return "read_only" if read_only else "idempotent" if idempotent else "acts"


@dataclass(slots=True, eq=False, repr=False)
class Effect:
    name: str
    kind: str
    safety: Safety
    fingerprint: str = ""
    """The digest of its arguments."""
    detail: Mapping[str, Any] | None = None
    """Frozen facts for the record. A pause shows its "args" and "id"."""
    retries: int = 0
    timeout: float | None = None
    final: tuple[type[Exception], ...] = ()
    """Failures that another attempt won't mend."""
    keep: Callable[[Any], Any] = freeze
    """From a result, or the value of `Completed`, to its redacted, stored form."""
    approved: bool = False
    usage: Sequence[Any] | None = field(default=None, init=False)
    """The body sets it to a `Usage.row()`."""


async def perform(scope: Scope, effect: Effect, body: Callable[[Scope], Awaitable[Any]]) -> Any:
    """The stored result of `body`, which gets a scope of its own and runs only if the journal lacks it."""
    run = scope.frame.run
    if scope.sealed:
        raise InvalidUsage(f"Can't start {effect.name!r}: {scope.path} has ended. Await it before returning.")
    label = labelled(effect.name, effect.fingerprint)
    path = scope.address(label)
    past = run.past.effects.get(path)
    if past and run.replay and effect.kind == "model":
        refuse_difference(run, path, "request", past.begin.detail, effect.detail)
    if past and past.finish and not (past.finish.error and past.finish.error.get("retry")):
        effect.usage = past.finish.usage
        return _restore(scope, past.finish)
    if run.replay:
        if not past:
            scope.refuse_unreached(
                scope.unreached(), f" (it calls {effect.name!r} with {effect.detail!r:.300})"
            )
        await run.past_the_end(scope.strand, path, repr(effect.name))
    if (past or run.past.inside or run.inheritance) and (
        finish := await (_continue(scope, effect, path, past) if past else _admit(scope, effect, path, label))
    ):
        run.record(finish)
        return _restore(scope, finish)

    attempt, failures = past.attempts if past else 0, 0
    while True:
        attempt += 1
        try:
            return await _attempt(scope, effect, path, body, failures < effect.retries)
        except _InDoubt:
            await _doubt(scope, effect, path, attempt)
        except asyncio.CancelledError:
            _abandon(scope, effect, path, attempt)
            raise
        except _Retry:
            await asyncio.sleep(min(_FIRST_BACKOFF * 2**failures, _MAX_BACKOFF) * random.uniform(0.75, 1))
            failures += 1
            run.past.catch_up(run.journal.records)  # so that its finished inner effects aren't repeated


class _InDoubt(Exception):
    pass


class _Retry(Exception):
    pass


async def _admit(scope: Scope, effect: Effect, path: str, label: str) -> Finish | None:
    """Clear an effect that the journal doesn't have. Returns the parent's result, if a fork inherits one."""
    run = scope.frame.run
    if run.past.inside and effect.safety != "read_only" and scope.unreached():
        await _refuse_if_changed(scope, effect)
    if run.inheritance is None:
        return None
    if scope.in_effect:  # a step of another effect, whose approval covers it
        if _safety_at(scope) != "read_only":
            return None
    elif inherited := run.inheritance.take(effect.kind, label, path):
        run.record(Begin(path, time(), effect.kind, "read_only", effect.detail))
        return Finish(
            path, time(), inherited.value, None, inherited.reads, inherited.writes, inherited.checks
        )
    if effect.safety != "read_only" and not effect.approved:
        args = (effect.detail or {}).get("args", {})
        verdict, reason = await approval(scope, effect.name, args, lambda: True, _refuse_edit)
        if verdict == "deny":
            raise Denied(reason or f"{effect.name} was denied.")
    return None


def _safety_at(inner: Scope) -> Safety:
    records = reversed(inner.frame.run.journal.records)
    return next(record.safety for record in records if type(record) is Begin and record.path == inner.path)


def _refuse_edit(args: Any) -> NoReturn:
    raise ValueError("only a tool's arguments can be edited. Answer True or False.")


async def _refuse_if_changed(scope: Scope, effect: Effect) -> None:
    """A new effect ahead of recorded ones may be one of them with other arguments, and would act again."""
    if scope.strand.task is asyncio.current_task():
        scope.refuse_unreached(scope.unreached(), f" (it calls {effect.name!r} first)")
    deadline = time() + _SIBLING_PATIENCE  # concurrent tasks may come to theirs in any order
    while (twins := [p for p in scope.unreached() if name_at(p) == effect.name]) and time() < deadline:
        await asyncio.sleep(0.005)
    scope.refuse_unreached(twins)


async def _continue(scope: Scope, effect: Effect, path: str, past: PastEffect) -> Finish | None:
    """Clear an effect that began and didn't finish. Returns its end, if an answer supplies one."""
    run = scope.frame.run
    if past.suspended:
        if not past.woken and run.reopen_inside(path, run.past.open):
            await scope.strand.park()
    elif "acts" in (past.begin.safety, effect.safety) and not past.finish:
        verdict, value = await _doubt(scope, effect, path, past.attempts)
        if verdict == "completed":
            return Finish(path, time(), value)
        if verdict == "deny":
            return Finish(path, time(), error=freeze(recorded(Denied(value))))
    return None


async def _doubt(scope: Scope, effect: Effect, path: str, attempt: int) -> tuple[str, Any]:
    def accept(verdict: str, value: Any) -> tuple[str, Any]:
        try:
            return verdict, effect.keep(value) if verdict == "completed" else value
        except InvalidValue as error:
            raise ValueError(error) from None

    answer: tuple[str, Any] = await pause(scope, *_doubt_about(scope, effect, path, attempt), accept)
    return answer


def _doubt_about(scope: Scope, effect: Effect, path: str, attempt: int) -> tuple[str, str, dict[str, Any]]:
    facts = effect.detail or {}
    detail = {"tool": effect.name, "args": facts.get("args", {}), "call_id": facts.get("id")}
    detail["idempotency_key"] = scope.frame.key_for(path)
    return doubt_path(path, attempt), "in_doubt", detail


def _abandon(scope: Scope, effect: Effect, path: str, attempt: int) -> None:
    """Code around an effect that acts has cancelled it, and may catch that. The run must pause even so."""
    run = scope.frame.run
    if effect.safety == "acts" and not (run.halted or scope.sealed or run.paused_inside(path)):
        last = next((r for r in reversed(run.journal.records) if r.path == path), None)
        if type(last) is Begin:
            run.abandoned.add(open_pause(scope, *_doubt_about(scope, effect, path, attempt)).id)


async def _attempt(
    scope: Scope, effect: Effect, path: str, body: Callable[[Scope], Awaitable[Any]], may_retry: bool
) -> Any:
    run = scope.frame.run
    if run.audience.listeners:
        await run.breathe()  # whoever watches may stop the run before it acts
    if run.halted:
        await scope.strand.park()
    acts = effect.safety == "acts"
    if run.abandoned and acts and not run.abandoned.isdisjoint(run.open):  # it may be another try at that
        await wait(scope)
    strand = Strand(run, scope.strand)
    inner = scope.child(path, strand)
    inner.in_effect = True
    token = current_scope.set(inner)
    try:
        if acts:
            run.acting.add(path)
        run.record(Begin(path, time(), effect.kind, effect.safety, effect.detail))
        if run.saver and effect.safety != "read_only":
            await _make_start_durable(inner)
        value = None
        error: Exception | None = None
        try:
            value = await (body(inner) if effect.timeout is None else _within(effect, strand, body(inner)))
        except Exception as raised:
            error = raised
        except asyncio.CancelledError:
            if run.halted or (strand.task and strand.task.cancelling()):
                raise
            error = OutcomeUnknown(f"{effect.name} awaited something that was cancelled.")
        if run.open and _waits_on_a_pause(inner, effect, error):
            await strand.park()
        finish = (
            _failure(inner, effect, error, may_retry) if error is not None else _success(inner, effect, value)
        )
        run.record(finish)
        if run.saver and acts:
            await run.sync()
    finally:
        inner.sealed = True
        current_scope.reset(token)
        run.acting.discard(path)
        strand.close()
    if finish.error and error is not None:
        blame(error, path)
        raise _Retry if finish.error.get("retry") else error
    if inner.reads or inner.writes:
        scope.absorb(inner.reads, inner.writes)
    return finish.value


async def _make_start_durable(inner: Scope) -> None:
    try:
        await inner.frame.run.sync(before_acting=True)
    except BaseException:
        inner.frame.run.record(Suspend(inner.path, time()))  # it never ran, so it isn't in doubt
        raise


def _waits_on_a_pause(inner: Scope, effect: Effect, error: Exception | None) -> bool:
    run = inner.frame.run
    if _leaves_unknown(effect, error):
        for pause_id in run.abandoned.intersection(run.paused_inside(inner.path)):
            del run.open[pause_id]  # the doubt about this effect comes first
    return bool(run.paused_inside(inner.path))


def _success(inner: Scope, effect: Effect, value: Any) -> Finish:
    frame = inner.frame
    if frame.run.past.inside:
        inner.refuse_unreached(inner.unreached())
    writes = as_deltas(frame.state, inner.writes) if inner.writes else ()
    return Finish(
        inner.path, time(), effect.keep(value), effect.usage, tuple(inner.reads), writes, inner.checks
    )


def _failure(inner: Scope, effect: Effect, error: Exception, may_retry: bool) -> Finish:
    if _leaves_unknown(effect, error):
        raise _InDoubt
    facts = recorded(error)
    facts["message"] = inner.frame.scrub(facts["message"])
    if may_retry and not isinstance(error, effect.final):
        facts |= {"retry": True, "reopened": blamed(error)}
    return Finish(inner.path, time(), None, effect.usage, checks=inner.checks, error=freeze(facts))


def _leaves_unknown(effect: Effect, error: Exception | None) -> bool:
    kinds = (TimeoutError, OutcomeUnknown)
    in_group = isinstance(error, ExceptionGroup) and bool(error.subgroup(kinds))
    return effect.safety == "acts" and (isinstance(error, kinds) or in_group)


async def _within(effect: Effect, strand: Strand, work: Awaitable[Any]) -> Any:
    strand.timeout = limit = asyncio.timeout(effect.timeout)
    try:
        async with limit:
            return await work
    except TimeoutError:
        if limit.expired():
            raise TimeoutError(f"{effect.name} took more than {effect.timeout} s.") from None
        raise
    finally:
        strand.timeout = None


def _restore(scope: Scope, finish: Finish) -> Any:
    if finish.error:
        error = revived(finish.error)
        blame(error, finish.path)
        raise error
    if finish.reads or finish.writes:
        scope.absorb(finish.reads, from_deltas(scope.frame.state, finish.writes))
    return finish.value
