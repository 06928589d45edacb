"""A stage's view of its run. Everything that passes through it is recorded."""

from __future__ import annotations

import asyncio
import operator
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from time import time
from typing import TYPE_CHECKING, Any, TypeVar, overload

from .codec import described
from .declared import store
from .errors import Diverged, InvalidUsage, InvalidValue, MissingKey
from .frozen import IMMUTABLE, freeze, same
from .records import Note, name_at
from .state import MISSING, State, Write, assigns, combine, from_deltas, typed, visible

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from .frame import Frame
    from .identity import Identity
    from .run import Run, Strand
    from .runnable import Runnable

T = TypeVar("T")

current_scope: ContextVar[Scope | None] = ContextVar("footprint_scope", default=None)

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "in": lambda actual, allowed: actual in allowed,
    "not in": lambda actual, refused: actual not in refused,
    "contains": operator.contains,
}


class Scope:
    """Reads see the state as the stage found it, plus its own writes, which commit together when it ends."""

    # Slots, so that `scope.key = value` is an error rather than a lost write.
    __slots__ = (
        *("frame", "strand", "path", "base", "local", "reads", "writes", "checks", "parent"),
        *("in_effect", "sealed", "first_callers", "_has_children", "_taken", "_ahead", "__weakref__"),
    )

    def __init__(self, frame: Frame, strand: Strand, path: str, base: State) -> None:
        self.frame = frame
        self.strand = strand
        self.path = path
        self.base = base
        self.local: State = {}
        self.reads: dict[str, None] = {}
        self.writes: list[Write] = []
        self.checks: Sequence[Sequence[Any]] = ()
        self.parent: Scope | None = frame.caller
        self.in_effect = self.sealed = self._has_children = False
        self._taken: dict[str, int] | None = None
        self._ahead: tuple[int, deque[str]] | None = None
        self.first_callers: dict[tuple[str, str], tuple[object, object]] | None = None
        """For each name and arguments of `once`, the first task to use them, and its real work."""

    @property
    def deps(self) -> Any:
        return self.frame.deps

    @property
    def identity(self) -> Identity:
        return self.frame.identity

    @property
    def run_id(self) -> str:
        return self.frame.run.journal.run_id

    @property
    def idempotency_key(self) -> str:
        """Inside an effect: the same on every attempt, in every process. Pass it to the service that acts."""
        return self.frame.key_for(self.here().path)

    def __getitem__(self, key: str) -> Any:
        held = self.held(key)
        if held is MISSING:
            known = ", ".join(map(repr, self)) or "nothing"
            raise MissingKey(f"Nothing wrote {key!r} before {self.path}. The state has {known}.")
        schema = self.frame.schema
        return held if not schema and type(held) in IMMUTABLE else typed(schema, key, held)

    def get(self, key: str, default: Any = None) -> Any:
        held = self.held(key)
        if held is MISSING:
            return default
        schema = self.frame.schema
        return held if not schema and type(held) in IMMUTABLE else typed(schema, key, held)

    def __contains__(self, key: str) -> bool:
        return self.held(key) is not MISSING

    def __iter__(self) -> Iterator[str]:
        return (key for key in self.here().view() if not key.startswith("@"))

    def keys(self) -> list[str]:
        return list(self)

    def __setitem__(self, key: str, value: Any) -> None:
        frame = self.frame
        if frame.guarded or type(value) not in IMMUTABLE or type(key) is not str:
            value = self._stored(key, value)
        self.put((key, "set", value))

    def append(self, key: str, item: Any) -> None:
        """Add one item to a list. Parallel appends combine."""
        self.put((key, "append", self._stored(key, [item])[0]))

    def add(self, key: str, delta: Any) -> None:
        """Combine `delta` with the value, by `+` or by the key's Reducer. Parallel adds combine."""
        declared = self.frame.schema.get(key)
        if declared is None or declared.reducer is None:
            stored = self._stored(key, delta) if isinstance(delta, list) else self._stored(key, delta, {})
            if declared and not isinstance(delta, list):  # the sum must fit the declared type too
                self._check_sum(key, stored)
            self.put((key, "add", stored))
            return
        try:
            self._reduce(key, self._stored(key, delta, {}), False)
        except InvalidValue:
            self._reduce(key, self._stored(key, delta), True)

    def check(self, key: str, op: str, threshold: Any, *, value: Any = MISSING) -> bool:
        """Compare a key, or a `value` that goes by that name, and record the comparison as evidence."""
        if op not in _OPERATORS:
            raise InvalidUsage(f"Unknown operator {op!r}. Use one of {', '.join(_OPERATORS)}.")
        actual = self[key] if value is MISSING else value
        passed = bool(_OPERATORS[op](actual, threshold))
        scope, scrub = self.here(), self.frame.scrub
        scope.checks = [
            *scope.checks,
            (key, op, scrub(described(threshold)), scrub(described(actual)), passed),
        ]
        return passed

    @overload
    def once(
        self,
        name: str,
        fn: Callable[..., Awaitable[T]],
        /,
        *args: Any,
        idempotent: bool = False,
        read_only: bool = False,
        retries: int = 0,
        timeout: float | None = None,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def once(
        self,
        name: str,
        fn: Callable[..., T],
        /,
        *args: Any,
        idempotent: bool = False,
        read_only: bool = False,
        retries: int = 0,
        timeout: float | None = None,
    ) -> Coroutine[Any, Any, T]: ...
    def once(
        self, name: str, fn: Callable[..., Any], /, *args: Any, **options: Any
    ) -> Coroutine[Any, Any, Any]:
        """Run `fn(*args)` as an effect: its result is recorded, and it isn't run again."""
        from .once import once

        return once(self.here(), asyncio.current_task(self.frame.run.loop), name, fn, args, **options)

    @overload
    def ask(self, question: Any) -> Coroutine[Any, Any, str]: ...
    @overload
    def ask(self, question: Any, type: TypeForm[T]) -> Coroutine[Any, Any, T]: ...
    def ask(self, question: Any, type: Any = str) -> Coroutine[Any, Any, Any]:
        """Await it to pause until someone answers with a value of this type."""
        from .asking import Question, ask

        return Question(ask(self.here(), question, type))

    async def call(self, runnable: Runnable[T], input: Any = None) -> T:
        """Run a chart, an agent or a composition in this journal, and return its output."""
        from .subflows import call, plan_of

        output: T = await call(self.here(), plan_of(runnable), input)
        return output

    async def map(self, runnable: Runnable[T], inputs: Iterable[Any], *, limit: int | None = None) -> list[T]:
        """`call` on each input side by side, at most `limit` at once. The outputs come in order."""
        from .subflows import call_each, plan_of

        return await call_each(self.here(), plan_of(runnable), inputs, limit)

    def emit(self, type: str, /, **data: Any) -> None:
        """Record an event. A stage that runs again after a pause doesn't repeat it."""
        self.note(type, {name: self.frame.scrub(described(value)) for name, value in data.items()})

    # The rest is for those who build new kinds of runnable.

    def note(self, type: str, data: Mapping[str, Any]) -> bool:
        """`emit` for frozen data that is already redacted. Says whether the event is new."""
        scope, run = self.here(), self.frame.run
        path = scope.address("!" + type)
        if (earlier := run.past.notes.get(path)) and same(earlier.data, data):
            return False
        if not scope.sealed:
            run.record(Note(path, time(), type, data))
        return True

    async def stop(self, reason: str, *, frame: Frame | None = None) -> None:
        """Stop the run. With the `frame` whose limit is reached, it stops here every time; else only once."""
        is_new = self.note("run.limit", {"reason": reason, "frame": (frame or self.frame).prefix})
        run = self.frame.run
        if (is_new or frame) and not run.replay:
            run.stopped = run.stopped or reason
            await self.here().strand.park()

    def observe(self, key: str, value: Any) -> Any:
        """Write a frozen fact about the outside world if it has changed. A replay gets the recorded one."""
        held = visible(self.held(key))
        if self.frame.run.replay:
            writes = from_deltas(self.base, [w for w in self.frame.expected_writes() if w[0] == key])
            value = writes[-1][2] if writes else value if held is MISSING else held
        if value is held or same(value, held):
            return held
        self.put((key, "set", value))
        return value

    def here(self) -> Scope:
        """The scope of the effect or branch that the caller is in, which may be one inside this one."""
        if self._has_children:
            inner = ancestor = current_scope.get()
            while inner and ancestor:
                if ancestor is self:
                    return inner if inner.frame is self.frame else self
                ancestor = ancestor.parent
        return self

    def view(self) -> State:
        return {**self.base, **self.local} if self.local else self.base

    def held(self, key: str) -> Any:
        """A recorded read of the stored form."""
        if self._has_children and current_scope.get():
            self = self.here()
        if key in self.local:
            if not assigns(self._first_write(key)):  # so it still depends on what was there before
                self.reads[key] = None
            return self.local[key]
        self.reads[key] = None
        return self.base.get(key, MISSING)

    def put(self, write: Write) -> None:
        """A write of the stored form."""
        if self._has_children and current_scope.get():
            self = self.here()
        key, local = write[0], self.local
        if self.sealed:
            raise InvalidUsage(
                f"Can't write {key!r}: {self.path} has ended. Await its work before it returns."
            )
        if write[1] == "set":
            if key in local and len(write) == 3:
                self._forget_writes(key)
            local[key] = write[2]
        else:
            try:
                old = local[key] if key in local else self.base.get(key, MISSING)
                local[key] = combine(old, write[1], write[2])
            except TypeError as error:
                raise InvalidValue(f"Can't {write[1]} to {key!r} in {self.path}: {error}.") from None
        self.writes.append(write)

    def child(self, path: str, strand: Strand) -> Scope:
        child = Scope(self.frame, strand, path, self.view())
        child.parent = self
        self._has_children = True
        return child

    def absorb(self, reads: Iterable[str], writes: Iterable[Write]) -> None:
        """Take over what an effect or a branch did."""
        for key in reads:
            self.held(key)
        for write in writes:
            if len(write) > 3:
                self._reduce(write[0], write[3], write[4])
            else:
                self.put(write)

    def address(self, name: str) -> str:
        """The path of the next effect, pause or subflow of this name."""
        first = f"{self.path}/{name}"
        if self._taken is None:
            self._taken = {first: 1}
            return first
        count = self._taken[first] = self._taken.get(first, 0) + 1
        if count == 1:
            return first
        self._taken[path := f"{first}~{count}"] = 1
        return path

    def take(self, path: str) -> str:
        """Count a recorded path as reached."""
        if self._taken is None:
            self._taken = {}
        self._taken.setdefault(path, 1)
        return path

    def unreached(self) -> list[str]:
        """What the journal holds inside this scope that today's code hasn't come to."""
        return [*self.each_unreached()] if self.path in self.frame.run.past.inside else []

    def each_unreached(self) -> Iterator[str]:
        """The same, in recorded order. What was reached in that order isn't looked at again."""
        past, taken = self.frame.run.past, self._taken or ()
        if self._ahead is None or self._ahead[0] != past.version:
            self._ahead = past.version, deque(past.inside.get(self.path, ()))
        ahead = self._ahead[1]
        while ahead and ahead[0] in taken:
            ahead.popleft()
        return (path for path in ahead if path not in taken)

    def refuse_unreached(self, paths: Sequence[str], instead: str = "") -> None:
        if paths:
            message = (
                f"The journal holds {name_at(paths[0])!r} at {paths[0]}, which today's code doesn't reach "
                f"with the same arguments{instead}. Go on with the code that started this run, and keep "
                "values that change, such as the time, inside once()."
            )
            if self.frame.run.replay and self.frame.run.deps is None:
                message += " If its arguments came from deps, pass deps= to the replay too."
            self.frame.run.abort(Diverged(message, paths[0]))

    def _first_write(self, key: str) -> Write:
        return next(write for write in self.writes if write[0] == key)

    def _forget_writes(self, key: str) -> None:
        self.writes = [write for write in self.writes if write[0] != key]

    def _stored(self, key: str, value: Any, schema: Any = None) -> Any:
        if not isinstance(key, str):
            raise InvalidUsage(f"A key is a string, not {key!r:.80} (in {self.path}).")
        return self.frame.scrub(store(self.frame.schema if schema is None else schema, key, value, self.path))

    def _check_sum(self, key: str, delta: Any) -> None:
        scope = self.here()
        try:
            total = combine(scope.local.get(key, scope.base.get(key, MISSING)), "add", delta)
        except TypeError:  # `put` reports it
            return
        store(self.frame.schema, key, total, self.path)

    def _reduce(self, key: str, delta: Any, delta_is_typed: bool) -> None:
        scope, declared = self.here(), self.frame.schema[key]
        value = declared.copy(delta) if delta_is_typed else delta
        held = scope.local.get(key, scope.base.get(key, MISSING))
        if held is not MISSING and declared.reducer:
            value = declared.reducer(declared.copy(visible(held)), value)
        scope.put((key, "set", self._stored(key, value), freeze(delta), delta_is_typed))

    def __repr__(self) -> str:
        return f"Scope({self.path!r})"


def calling_run() -> Run | None:
    """The run whose own task is executing this code. To wait for that run from here would be to hang."""
    caller = current_scope.get()
    return caller.frame.run if caller and caller.strand.task is asyncio.current_task() else None
