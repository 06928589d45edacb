"""Functions that a model may call."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, Generic, Protocol, TypeAlias, TypedDict, Unpack, overload, runtime_checkable

from typing_extensions import ParamSpec, TypeVar

from footprint import FootprintError, InvalidUsage, Runnable
from footprint.compiler import is_generator, name_of
from footprint.effects import safety_of
from footprint.frozen import FrozenDict, freeze, thaw
from footprint.threads import off_loop

from .context.context import Context, is_context
from .signature import Signature, local_names

P = ParamSpec("P", default=...)
T = TypeVar("T", default=Any)

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolError(FootprintError):
    """Its message goes to the model as written. Of other exceptions it learns only that the tool failed."""


class ToolOptions(TypedDict, total=False):
    approval: bool | Callable[..., object]
    """Pause before the call. A predicate takes the context, the arguments as a dict, or arguments by name."""
    read_only: bool
    idempotent: bool
    """Safe to run again, so never in doubt."""
    retries: int
    timeout: float | None
    """Seconds. A call that acts and times out is in doubt."""


class Tool(Generic[P, T]):
    """Still callable as the function that it wraps."""

    subflow: Runnable[Any] | None = None
    """Set on a sub-agent, which is no effect: only its own calls can be in doubt."""
    own_name: str | None = None
    """What its provider calls it, if the model knows it by another name."""
    is_recorded = False
    _raw = False

    def __init__(
        self,
        fn: Callable[P, T],
        *,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        if unknown := set(options) - set(ToolOptions.__annotations__):
            raise InvalidUsage(
                f"Unknown option {min(unknown)}=. A tool takes {[*ToolOptions.__annotations__]}."
            )
        if not callable(fn):
            raise InvalidUsage(f"A tool is a function, not {fn!r:.80}. To name one, use @tool(name=...).")
        if is_generator(fn):
            raise InvalidUsage(
                f"The tool {name_of(fn)!r} yields. Return its result; ctx.emit() shows progress."
            )
        self.fn, self.name, self.__doc__ = fn, name or name_of(fn), fn.__doc__
        self.approval, self.timeout = options.get("approval", False), options.get("timeout")
        self.retries = options.get("retries", 0)
        self.safety = safety_of(
            self.name, options.get("idempotent", False), options.get("read_only", False), self.retries
        )
        self._description, self._names = description, local_names(fn)
        self._is_async = _is_async(fn)

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        parameters: Mapping[str, Any],
        fn: Callable[[Context[Any], dict[str, Any]], Any],
        **options: Unpack[ToolOptions],
    ) -> Tool:
        """A tool with a JSON Schema of its own. `fn(ctx, args)` gets the arguments unvalidated."""
        made: Tool = Tool(fn, name=name, **options)
        made._raw = True
        made.spec = freeze({"name": name, "description": description, "parameters": dict(parameters)})
        return made

    @staticmethod
    def recorded(spec: Mapping[str, Any]) -> Tool:
        """Stands in for a provider's tool during a replay, which never runs it."""
        made = Tool.from_schema(spec["name"], spec["description"], spec["parameters"], lambda ctx, args: None)
        made.is_recorded, made.own_name = True, spec.get("own_name")
        return made

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.fn, self.name, self._names)

    @cached_property
    def spec(self) -> Mapping[str, Any]:
        """Its name, description and parameters."""
        description = self.signature.description if self._description is None else self._description
        return FrozenDict(name=self.name, description=description, parameters=freeze(self.signature.schema))

    def check(self) -> None:
        if not _LEGAL_NAME.fullmatch(self.spec["name"]):
            raise InvalidUsage(f"A tool's name is 1 to 64 of A-Z a-z 0-9 _ -, not {self.name!r}. Use name=.")
        if callable(self.approval):
            self._predicate_arguments(self.approval, None, self.spec["parameters"].get("properties", {}))

    def ask_predicate(self, ctx: Context[Any], values: Mapping[str, Any]) -> Any:
        """What the approval predicate says of these validated arguments."""
        assert callable(self.approval)
        positional, named = self._predicate_arguments(self.approval, ctx, self.named(values))
        return self.approval(*positional, **named)

    def _predicate_arguments(
        self, predicate: Callable[..., object], ctx: Any, args: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """A name that matches nothing is refused, since a predicate that is always false skips approval."""
        positional: list[Any] = []
        named: dict[str, Any] = {}
        for name, parameter in inspect.signature(predicate).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                named = {**args, **named}
            elif parameter.kind is parameter.VAR_POSITIONAL:
                positional, named = list(named.values()) or [ctx, args], {}
            elif is_context(parameter):
                named[name] = ctx
            elif name in args or name in ("args", "arguments"):
                named[name] = args.get(name, args)
            elif parameter.default is parameter.empty:
                raise InvalidUsage(
                    f"The approval predicate of {self.name!r} takes {name!r}. It can take ctx, args (all the "
                    f"arguments, as a dict), or any of {list(args)}."
                )
        return positional, named

    def renamed(self, name: str) -> Tool[P, T]:
        if name == self.name:
            return self
        twin = copy(self)
        twin.name, twin.own_name, twin.spec = name, self.name, FrozenDict({**self.spec, "name": name})
        return twin

    def validate(self, args: Mapping[str, Any]) -> dict[str, Any]:
        return thaw(args) if self._raw else self.signature.validate(args)

    def named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Validated arguments by their parameters' names."""
        return dict(values) if self._raw else self.signature.by_name(values)

    async def invoke(self, ctx: Context[Any], values: dict[str, Any]) -> Any:
        """Sync functions run in a thread, so that they stall no other run."""
        fn: Callable[..., Any] = self.fn
        args, kwargs = ([ctx, values], {}) if self._raw else self.signature.bind(values, ctx)
        if self._is_async:
            return _drained(await fn(*args, **kwargs))
        return await off_loop(lambda: _drained(fn(*args, **kwargs)))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.fn(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., T]:
        """On a method, the tool of one instance."""
        if instance is None or not inspect.isfunction(self.fn) or owner is None:
            return self
        if not self.fn.__qualname__.endswith(
            tuple(f"{c.__name__}.{self.fn.__name__}" for c in owner.__mro__)
        ):
            return self
        bound: Tool[..., T] = copy(self)
        bound.fn = self.fn.__get__(instance, owner)
        return bound

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


def _is_async(fn: Any) -> bool:
    """Not so for a sync wrapper of an async function, which may block."""
    while isinstance(fn, partial):
        fn = fn.func
    if inspect.isroutine(fn):
        return inspect.iscoroutinefunction(fn)
    return inspect.iscoroutinefunction(type(fn).__call__) or inspect.iscoroutinefunction(inspect.unwrap(fn))


def _drained(result: Any) -> Any:
    """A generator or a cursor does its work as it is read, and that belongs to the call."""
    return list(result) if isinstance(result, Iterator) and not inspect.isawaitable(result) else result


@runtime_checkable
class ToolProvider(Protocol):
    """Tools that are known only at run time. It is asked on every iteration while its injection is active."""

    def tools(
        self, ctx: Context[Any]
    ) -> Sequence[Callable[..., Any]] | Awaitable[Sequence[Callable[..., Any]]]: ...


ToolLike: TypeAlias = Callable[..., Any] | ToolProvider


@overload
def tool(
    fn: Callable[P, T],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool[P, T]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, T]], Tool[P, T]]: ...
def tool(fn: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a tool. Its schema comes from the signature and the docstring."""
    return (lambda fn: Tool(fn, **options)) if fn is None else Tool(fn, **options)


def as_tools(given: Any) -> list[Tool | ToolProvider]:
    tools: list[Tool | ToolProvider] = []
    for each in given if isinstance(given, list | tuple) else [given]:
        if isinstance(each, Tool) or callable(getattr(each, "tools", None)):
            tools.append(each)
        elif callable(each):
            tools.append(Tool(each))
        else:
            hint = " Use its .as_tool()." if isinstance(each, Runnable) else ""
            raise InvalidUsage(f"A tool is a function, a @tool or a ToolProvider, not {each!r:.80}.{hint}")
    return tools
