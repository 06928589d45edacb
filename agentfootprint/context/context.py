"""What rules, tools, validators and hooks are given."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from types import UnionType
from typing import Annotated, Any, Generic, Union, cast, get_args, get_origin, overload

from typing_extensions import TypeForm, TypeVar

from footprint import Identity, Runnable, Scope
from footprint.state import MISSING, visible
from footprint.threads import resolved

from .. import keys
from ..messages import Message, message_of
from .prompt import prompt_of

Deps = TypeVar("Deps", covariant=True, default=Any)
T = TypeVar("T")


class Context(Generic[Deps]):
    call_id = ""
    """In a tool: the id of the model's call."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @property
    def state(self) -> Scope:
        return self._scope

    @property
    def deps(self) -> Deps:
        return cast(Deps, self.state.deps)

    @property
    def identity(self) -> Identity:
        return self.state.identity

    @property
    def run_id(self) -> str:
        return self.state.run_id

    @property
    def idempotency_key(self) -> str:
        """In a tool: the same on every attempt, in every process. Pass it to the service that acts."""
        return self.state.idempotency_key

    @property
    def iteration(self) -> int:
        """The number of the model call in hand, from 1."""
        return int(self.state.get(keys.ITERATION, 1))

    @property
    def message(self) -> str:
        """The text of the user's latest message."""
        entries = self.state.get(keys.HEARD) or self.state.get(keys.INPUT, ())
        return next((message_of(entry).text for entry in reversed(entries) if entry["role"] == "user"), "")

    @property
    def messages(self) -> list[Message]:
        """The conversation so far, without injections."""
        return list(prompt_of(self.state).history)

    def check(self, key: str, op: str, threshold: Any, *, value: Any = MISSING) -> bool:
        """Compare a key of the state, or a `value` that goes by that name, and record it as evidence."""
        if value is MISSING and key == "iteration" and key not in self.state:
            value = self.iteration
        return self.state.check(key, op, threshold, value=visible(value))

    def emit(self, type: str, /, **data: Any) -> None:
        """Record an event."""
        self.state.emit(type, **data)

    @overload
    def once(
        self, name: str, fn: Callable[..., Awaitable[T]], /, *args: Any, **options: Any
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def once(
        self, name: str, fn: Callable[..., T], /, *args: Any, **options: Any
    ) -> Coroutine[Any, Any, T]: ...
    def once(
        self, name: str, fn: Callable[..., Any], /, *args: Any, **options: Any
    ) -> Coroutine[Any, Any, Any]:
        """Run `fn(*args)` as an effect. The options are those of `Scope.once`."""
        return self.state.once(name, fn, *args, **options)

    @overload
    def ask(self, question: Any) -> Coroutine[Any, Any, str]: ...
    @overload
    def ask(self, question: Any, type: TypeForm[T]) -> Coroutine[Any, Any, T]: ...
    def ask(self, question: Any, type: Any = str) -> Coroutine[Any, Any, Any]:
        """Pause until someone answers. A tool starts again from its top: put earlier work in `once`."""
        return self.state.ask(question, type)

    async def call(self, runnable: Runnable[T], input: Any = None) -> T:
        """Run an agent, a chart or a composition in this journal, and return its output."""
        return await self.state.call(runnable, input)

    async def map(self, runnable: Runnable[T], inputs: Iterable[Any], *, limit: int | None = None) -> list[T]:
        """`call` on each input side by side, at most `limit` at once."""
        return await self.state.map(runnable, inputs, limit=limit)


def is_context(parameter: inspect.Parameter) -> bool:
    """Whether a function asks for the context with this parameter: by its annotation, or else as `ctx`."""
    annotation = parameter.annotation
    if annotation is parameter.empty:
        return parameter.name == "ctx"
    if isinstance(annotation, str):
        return (
            re.match(r"""['"]?((\w+\.)*(Optional|Annotated)\[)?(\w+\.)*Context\b(?!\.)""", annotation)
            is not None
        )
    while get_origin(annotation) in (Annotated, Union, UnionType):
        annotation = get_args(annotation)[0]
    kind = get_origin(annotation) or annotation
    return isinstance(kind, type) and issubclass(kind, Context)


def with_context(fn: Callable[..., Any]) -> Callable[[Context[Any], Any], Awaitable[Any]]:
    """Adapt `fn(value)`, `fn(ctx, value)` or `fn(value, ctx)`, sync or async."""
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except ValueError:  # a builtin
        parameters = []
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(parameters) > 1 and is_context(parameters[1]):
        return lambda ctx, value: resolved(fn(value, ctx))
    if len(required) > 1:
        return lambda ctx, value: resolved(fn(ctx, value))
    return lambda ctx, value: resolved(fn(value))
