"""What `build()` makes: everything that a walk needs to know about one runnable."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from .declared import Schema, store
from .errors import InvalidUsage, MissingKey
from .limits import NO_LIMITS, Limits
from .state import MISSING, State, public_state, typed

if TYPE_CHECKING:
    from .around import Around
    from .fork import Cut
    from .listeners import Listener, Watcher
    from .records import Record
    from .scope import Scope


@dataclass(slots=True)
class Node:
    """A stage. `next` and `targets` are positions in the plan's nodes; the position past them is the end."""

    name: str
    kind: Literal["stage", "decide", "select", "loop"]
    fn: Callable[[Scope], Any]
    next: int = 0
    targets: dict[Any, int] = field(default_factory=dict)
    inner: Sequence[Plan] = ()
    """The subflows and branches that it may run."""

    def after(self, outcome: Any) -> int | None:
        """Where the walk goes next, or None if a decision has no such branch."""
        if self.kind == "decide":
            return self.targets.get(outcome)
        return self.targets[True] if outcome and self.kind == "loop" else self.next


def _input_as_state(value: Any, scrub: Callable[[Any], Any]) -> Mapping[str, Any]:
    if hasattr(type(value), "model_fields"):
        return dict(value)
    return {} if value is None else value if isinstance(value, Mapping) else {"input": value}


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    name: str
    kind: str = "chart"
    nodes: Sequence[Node]
    schema: Schema = field(default_factory=dict)
    output: str | None = None
    """The key of the output. None means the whole state."""
    start: Callable[[Any, Callable[[Any], Any]], Mapping[str, Any]] = _input_as_state
    """From an input to the keys that it sets. Keys that start with "@" are its own to redact."""
    shape: Mapping[str, Any] | None = None
    """The chart's picture, recorded so that a trace can draw it."""
    limits: Limits = NO_LIMITS
    deps_type: Any = None
    redactors: Sequence[Callable[[str], str]] = ()
    listeners: Sequence[Listener] = ()
    watchers: Sequence[Watcher] = ()
    around: Callable[[Around], Awaitable[Any]] | None = None
    """Runs in place of the walk, which it starts with `proceed()`, and returns the output."""
    fork: Callable[[list[Record], int, Sequence[str], Mapping[str, Any]], Cut] | None = None
    """`(records, at, without, results)` to what a fork starts from. By default `at` is a step."""
    take_over: Callable[[State, Sequence[Any]], State] | None = None
    """From an unfinished run's state and the messages sent to it, to keys for its conversation's next run."""
    spec: Any = None
    """Whatever this kind of runnable's stages need."""

    @property
    def output_type(self) -> Any:
        declared = self.schema.get(self.output or "")
        return Any if declared is None else declared.annotation

    def needs_deps(self) -> Plan | None:
        """The first plan, this one or one inside it, that declares a type for `deps`."""
        if self.deps_type is not None:
            return self
        return next(filter(None, (plan.needs_deps() for node in self.nodes for plan in node.inner)), None)

    def initial_state(
        self, scrub: Callable[[Any], Any], input: Any, extra: Any, inherited: Mapping[str, Any]
    ) -> State:
        """What a run starts with, beyond what it inherits from its conversation."""
        own = self.start(input, scrub)
        given = {**dict(extra or {}), **own}
        for key, declared in self.schema.items():
            if declared.default and key not in given and key not in inherited:
                given[key] = declared.default()
        state: State = {}
        for key, value in given.items():
            if not isinstance(key, str):
                raise InvalidUsage(f"The keys of a state are strings, not {key!r:.80}.")
            if key.startswith("@") and key in own and self.start is not _input_as_state:
                state[key] = value
            else:
                state[key] = scrub(
                    store(self.schema, key, self._validated(key, value), f"the input of {self.name!r}")
                )
        return state

    def output_of(self, state: State) -> Any:
        if self.output is None:
            return public_state(self.schema, state)
        held = state.get(self.output, MISSING)
        if held is MISSING:
            raise MissingKey(f"No stage of {self.name!r} wrote its output {self.output!r}.")
        declared = self.schema.get(self.output)
        return declared.copy(typed({}, self.output, held)) if declared else typed({}, self.output, held)

    def _validated(self, key: str, value: Any) -> Any:
        try:
            return declared.copy(value) if (declared := self.schema.get(key)) else value
        except ValueError as error:
            raise InvalidUsage(f"The input {key!r} of {self.name!r} doesn't fit its type: {error}") from None
