"""A user's function as an effect."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from .codec import described, digest
from .declared import declare, needs_declaring, return_type
from .effects import Effect, perform, safety_of
from .errors import InvalidUsage, InvalidValue, ResultLost
from .frozen import IMMUTABLE, MAX_DEPTH, freeze
from .scope import Scope
from .threads import off_loop


async def once(
    scope: Scope,
    caller: object,
    name: str,
    fn: Callable[..., Any],
    args: Sequence[Any],
    *,
    idempotent: bool = False,
    read_only: bool = False,
    retries: int = 0,
    timeout: float | None = None,
) -> Any:
    """`caller` is the task that asked for it, which need not be the one that awaits it."""
    if not isinstance(name, str) or not callable(fn):
        raise InvalidUsage("Use once(name, fn, *args): pass the function itself, without calling it.")
    annotation, scrub = return_type(fn), scope.frame.scrub
    declared = declare(annotation) if needs_declaring(annotation) else None

    def keep(value: Any) -> Any:
        try:
            try:
                return scrub(freeze(value) if declared is None else declared.dump(value))
            except InvalidValue:
                if declared is None or not isinstance(value, dict | list | str | int):
                    raise
                return scrub(declared.dump(declared.copy(value)))  # an answer comes as plain data
        except (InvalidValue, ValueError) as error:
            kind = ResultLost if safety == "acts" else InvalidValue
            raise kind(f"Can't record the result of {name!r} in {scope.path}: {error}.") from None

    def body(_: Scope) -> Awaitable[Any]:
        return fn(*args) if inspect.iscoroutinefunction(fn) else off_loop(fn, *args)

    deps = scope.frame.run.deps
    given = described(tuple(args if deps is None else (_without(deps, arg) for arg in args)))
    shown = scrub(given)
    detail = freeze({"args": {str(position): arg for position, arg in enumerate(shown)}}) if args else None
    safety = safety_of(name, idempotent, read_only, retries)
    effect = Effect(name, "once", safety, digest(shown) if args else "", detail, retries, timeout, keep=keep)
    _refuse_if_told_apart_by_timing(scope, effect, caller, (fn, given))
    stored = await perform(scope, effect, body)
    return stored if declared is None else declared.load(stored)


def _without(deps: Any, value: Any, depth: int = 0) -> Any:
    """`value` with a word in place of `deps`, which are never stored. Itself, if it doesn't hold them."""
    if value is deps:
        return "deps"
    if type(value) in IMMUTABLE:
        return value
    if depth > MAX_DEPTH:
        raise InvalidValue(f"An argument of once() contains itself or is nested more than {MAX_DEPTH} deep.")
    parts: Mapping[Any, Any] = {}
    if is_series := isinstance(value, list | tuple | set | frozenset):
        parts = dict(enumerate(value))
    elif isinstance(value, Mapping):
        parts = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(type(value), "model_dump"):
        parts = dict(value)
    masked = {key: _without(deps, part, depth + 1) for key, part in parts.items()}
    if all(masked[key] is part for key, part in parts.items()):
        return value
    return list(masked.values()) if is_series else masked


def _refuse_if_told_apart_by_timing(scope: Scope, effect: Effect, caller: object, work: object) -> None:
    """Steps that look alike are known by their order, and tasks may come in another one after a resume."""
    if scope.first_callers is None:
        scope.first_callers = {}
    first_caller, first_work = scope.first_callers.setdefault(
        (effect.name, effect.fingerprint), (caller, work)
    )
    if first_caller is not caller and first_work != work:
        scope.frame.run.abort(
            InvalidUsage(
                f"Two tasks in {scope.path} do different work as once({effect.name!r}) with the same "
                "recorded arguments, so a resume could swap their results. Give each its own name, or pass "
                f"what differs as an argument that isn't redacted: once({effect.name!r}, fn, value)."
            )
        )
