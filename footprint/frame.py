"""One execution of one plan, and the walk that runs, resumes, recovers, replays and forks it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from time import time
from types import NoneType
from typing import Any

from .around import Around
from .codec import digest
from .differences import refuse_difference
from .errors import Diverged, InvalidUsage, MissingKey
from .failures import redacted
from .frozen import scrubber
from .identity import Identity
from .limits import Budget
from .listeners import Listener, Watched
from .plan import Node, Plan
from .records import Commit, Exit, ends_stage
from .run import Run, Strand
from .scope import Scope
from .state import State, Write, apply, as_deltas, from_deltas

DEFAULT_STEPS = 100_000
MAX_NESTING = 32


class Frame:
    path = prefix = ""
    selected: Sequence[Any] = ()
    """The labels that the last selector chose."""
    memo: Any = None
    """What this kind of runnable keeps between its stages."""
    state: State
    strand: Strand
    budget: Budget

    def __init__(self, run: Run, plan: Plan, caller: Scope | None = None, *, shared: bool = False) -> None:
        self.run, self.plan, self.caller = run, plan, caller
        self.parent = parent = caller.frame if caller else None
        self.depth: int = parent.depth + 1 if parent else 0
        if self.depth > MAX_NESTING:
            raise InvalidUsage(
                f"Subflows are nested more than {MAX_NESTING} deep at {plan.name!r}. Use a loop."
            )
        self.schema: Mapping[str, Any] = (
            {**plan.schema, **parent.schema} if parent and shared else plan.schema
        )
        self.redactors: Sequence[Callable[[str], str]] = [
            *(parent.redactors if parent else ()),
            *plan.redactors,
        ]
        self.scrub = scrubber(self.redactors)
        self.guarded = bool(self.schema or self.redactors)
        self.written: list[Write] | None = [] if shared else None
        self._recorded: list[Commit] = []
        """The commits that the walk has yet to pass, last first."""

    @property
    def identity(self) -> Identity:
        owner = self.run.journal.owner
        return replace(owner, conversation=None) if self.parent and self.written is None else owner

    @property
    def deps(self) -> Any:
        if self.run.deps is None and self.plan.deps_type is not None:
            raise InvalidUsage(f"{self.plan.name!r} reads its deps here. Pass deps=... to this call too.")
        return self.run.deps

    def chain(self) -> Iterator[Frame]:
        """This frame and those around it."""
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.parent

    def key_for(self, path: str) -> str:
        return digest([self.run.journal.owner.tenant, self.run.journal.run_id, path], 16)

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"kind": self.plan.kind}
        if self.written is not None:
            facts["shared"] = True
        if self.plan.shape and (self.written is None or len(self.plan.nodes) > 1):
            facts["shape"] = self.plan.shape
        return facts

    def output(self) -> Any:
        return self.plan.output_of(self.state)

    @contextmanager
    def listening(self, path: str) -> Iterator[None]:
        audience, listeners = self.run.audience, () if self.run.replay else self.plan.listeners
        with self.watching(path) as watching:
            added = [audience.join(replace(listener, under=path)) for listener in (*listeners, *watching)]
            try:
                yield
            finally:
                for listener in added:
                    audience.leave(listener)

    def watching(self, path: str) -> AbstractContextManager[Sequence[Listener]]:
        run, plan = self.run, self.plan
        if run.replay or not plan.watchers:
            return nullcontext(())
        start = len(run.journal.records) if path and path not in run.past.entered else 0
        return run.audience.watched(plan.watchers, Watched(run.journal, path, plan.name, plan.kind, start))

    async def execute(self, path: str, state: State, strand: Strand) -> None:
        run, past = self.run, self.run.past
        self.path, self.prefix, self.state, self.strand = path, path and path + "/", state, strand
        self._recorded = past.commits.get(self.prefix, [])[::-1]
        start = len(run.journal.records) if path and path not in past.entered else run.journal.copied
        self.budget = Budget(self.plan.limits.updated(past.raised_limits(self.prefix)), self.prefix, start)
        seconds = None if run.replay else self.budget.limits.seconds
        timer = None if seconds is None else run.loop.call_later(seconds, self._out_of_time)
        failure = None
        try:
            await (Around(self).execute() if self.plan.around else self.walk())
        except Exception as error:
            if not self.plan.redactors or (failure := redacted(error, self.scrub)) is error:
                raise
        finally:
            self.memo = None  # it refers back to us, and a cycle would keep the whole journal alive
            if timer:
                timer.cancel()
        if failure:  # outside the handler, so that no chain leads back to the original
            raise failure
        if run.replay and self._recorded:
            self._refuse(self._recorded[-1].path)
        if self.plan.output is not None and self.written is None and self.plan.output not in state:
            raise MissingKey(f"{self.plan.name!r} ended, and no stage wrote its output {self.plan.output!r}.")
        if path not in past.exited:
            run.record(Exit(path, time(), self.plan.output))

    async def walk(self) -> None:
        run, nodes, state, strand, prefix = self.run, self.plan.nodes, self.state, self.strand, self.prefix
        visits = [0] * len(nodes)
        at = self._catch_up(visits)
        owner = self
        while owner.parent and owner.written is not None and owner.budget.limits.steps is None:
            owner = owner.parent
        steps = DEFAULT_STEPS if owner.budget.limits.steps is None else owner.budget.limits.steps
        plain = not (run.replay or self.written is not None)
        add, end = run.journal.add, len(nodes)
        writes: Sequence[Write]
        while at < end:
            node = nodes[at]
            visits[at] = visit = visits[at] + 1
            path = f"{prefix}{node.name}#{visit}"
            scope = Scope(self, strand, path, state)
            if run.halted:
                await strand.park()
            # A stage that failed left no commit, so the next one may be that of a hook which caught it.
            if run.replay and self._recorded and self._recorded[-1].path not in (path, prefix + "@after#1"):
                self._refuse(self._recorded[-1].path, path)
            outcome = node.fn(scope)
            if outcome is not None and hasattr(outcome, "__await__"):
                outcome = await outcome
            if (kind := node.kind) == "stage":
                if outcome is not None and type(outcome) is dict:
                    raise InvalidUsage(f"{path} returned a dict, which is lost. Write scope[key] = value.")
                outcome, at = None, node.next
            elif kind == "loop":
                outcome = bool(outcome)
                at = node.targets[True] if outcome else node.next
                if outcome and visit >= steps:
                    await scope.stop("steps", frame=owner)
            elif kind == "decide":
                at = node.targets[outcome := _label(node, outcome, path)]
            else:
                self.selected = outcome = _labels(node, outcome, path)
                at = node.next
            if plain and not (run.open or run.past.inside or run.closing):  # `commit`, without its rare cases
                scope.sealed, writes = True, ()
                if scope.writes:
                    writes = as_deltas(state, scope.writes)
                    state.update(scope.local)
                add(Commit(path, now := time(), tuple(scope.reads), writes, outcome, scope.checks))
                if now > run.breathe_at:
                    await run.breathe()
            else:
                await self.commit(scope, outcome)

    async def commit(self, scope: Scope, outcome: Any = None) -> None:
        run = self.run
        if run.closing or run.paused_inside(scope.path):
            await self.strand.park()
        scope.sealed = True
        if not run.replay or self._recorded:
            scope.refuse_unreached(scope.unreached())
        record = Commit(
            scope.path, time(), tuple(scope.reads), as_deltas(self.state, scope.writes), outcome, scope.checks
        )
        if run.replay:
            if not self._recorded:
                await run.past_the_end(self.strand, scope.path, "a stage")
            self._compare(self._recorded.pop(), record)
        self.state.update(scope.local)
        if self.written is not None:
            self.written += scope.writes
        run.record(record)
        if record.time > run.breathe_at:
            await run.breathe()

    def expected_writes(self) -> Sequence[Write]:
        return self._recorded[-1].writes if self._recorded else ()

    def restore(self, path: str) -> bool:
        """Apply the stage's recorded commit, if that comes next."""
        if not self._recorded or self._recorded[-1].path != path:
            return False
        writes = self._recorded.pop().writes
        if self.written is not None:
            self.written += from_deltas(self.state, writes)
        apply(self.state, writes)
        return True

    def _catch_up(self, visits: list[int]) -> int:
        """Apply the stages that committed, and return where the walk goes on."""
        run, nodes, recorded = self.run, self.plan.nodes, self._recorded
        opened = run.past.opened.get(self.prefix)
        if not recorded and not opened:
            return 0
        skip = len(self.prefix)
        if not run.replay:
            self.restore(self.prefix + "@before#1")
        paths = [commit.path for commit in reversed(recorded) if commit.path[skip] != "@"]
        if run.replay:  # only what a fork copied is taken as given
            copied = run.journal.records[: 0 if self.path else run.journal.copied]
            paths = paths[: sum(ends_stage(r) and r.path[0] != "@" for r in copied)]
        elif opened and opened not in paths:
            paths.append(opened)
        known, at = {path[skip:].partition("#")[0] for path in paths}, 0
        for path in paths:
            while (
                at < len(nodes) and nodes[at].name not in known
            ):  # a stage added since applies only from here on
                at = nodes[at].next
            if at == len(nodes) or path[skip:] != f"{nodes[at].name}#{visits[at] + 1}":
                self._refuse(path)
            outcome = recorded[-1].outcome if recorded else None
            if not self.restore(path):
                return at
            visits[at] += 1
            if nodes[at].kind == "select":
                self.selected = outcome or ()
            if (following := nodes[at].after(outcome)) is None:
                self._refuse(f"{path} -> {outcome}")
            at = following or 0
        finished = not run.replay and (self.path in run.past.exited or recorded)
        return len(nodes) if finished else at

    def _refuse(self, recorded: str, today: str = "") -> None:
        instead = f" It goes to {today} instead." if today else " Go on with the code that started this run."
        self.run.abort(
            Diverged(
                f"The journal has stage {recorded}, which today's code doesn't reach.{instead}", recorded
            )
        )

    def _compare(self, recorded: Commit, today: Commit) -> None:
        def facts(commit: Commit) -> dict[str, Any]:
            writes: dict[str, Any] = {}
            for key, _, value, *_ in commit.writes:
                writes.setdefault(key, []).append(value)
            checks = [" ".join(map(repr, check)) for check in commit.checks]
            return {"chose": commit.outcome, "wrote": writes, "checked": checks}

        refuse_difference(self.run, today.path, "result", facts(recorded), facts(today))

    def _out_of_time(self) -> None:
        if not self.run.halted:
            Scope(self, self.strand, self.prefix + "@time#1", {}).note(
                "run.limit", {"reason": "seconds", "frame": self.prefix}
            )
            self.run.halt("seconds")


def _labels(node: Node, outcome: Any, path: str) -> list[Any]:
    if isinstance(outcome, Mapping):
        outcome = [label for label, is_chosen in outcome.items() if is_chosen]
    several = isinstance(outcome, Iterable) and not isinstance(outcome, str)
    chosen = {
        _label(node, one, path) for one in (outcome if several else () if outcome is None else [outcome])
    }
    return [label for label in node.targets if label in chosen]


def _label(node: Node, outcome: Any, path: str) -> Any:
    label = getattr(outcome, "value", outcome)  # an enum is recorded by its value
    if not isinstance(label, (str, int, NoneType)) or label not in node.targets:
        raise InvalidUsage(f"{path} chose {outcome!r:.80}, but its branches are {list(node.targets)}.")
    return label
