"""The verbs that every chart, agent and composition has."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, ClassVar, Generic, TypeAlias, TypedDict, Unpack, cast, get_args

from typing_extensions import TypeVar

from .conversation import Conversations
from .errors import Conflict, DamagedRecord, InvalidUsage, NotFound
from .events import Event, EventView
from .handle import Handle
from .hold import Hold, Options
from .identity import NOBODY, Identity, check_id
from .imported import suspecting_damage
from .in_memory import DefaultStore
from .inbox import Inbox
from .journal import Journal
from .leases import Leases, new_id
from .limits import NO_LIMITS, Limits
from .mermaid import to_mermaid
from .plan import Plan
from .records import Status
from .result import Result
from .run import Run
from .store import Log, Store, scan
from .trace import Trace

Output = TypeVar("Output", covariant=True, default=Any)
R = TypeVar("R", covariant=True, default=Any)
Recording: TypeAlias = Trace | Mapping[str, Any]

_UNSTORED = 2**53


class Common(TypedDict, total=False):
    identity: Identity | None
    deps: Any
    """Reaches stages and tools, and is never stored."""
    model: Any
    """Replaces the model of each agent that isn't inside another."""
    limits: Limits | Mapping[str, Any] | None


class Runnable(Generic[Output, R]):
    """Maps an input to an output. It holds no run state, so one can serve any number of users at once."""

    result_type: ClassVar[type[Result[Any]]] = Result

    def __init__(self, plan: Plan, store: Store | None = None) -> None:
        self.plan = plan
        self.store: Store = DefaultStore() if store is None else store
        self.conversations = Conversations(self.store)
        self.live: dict[Any, Run] = {}
        self.needs_deps = plan.needs_deps()

    @property
    def name(self) -> str:
        return self.plan.name

    def run(
        self, input: Any = None, *, state: Any = None, run_id: str | None = None, **common: Unpack[Common]
    ) -> Handle[R]:
        """Start a run. A `run_id` that is already in the store is a Conflict."""
        hold, given = self._hold(**common), run_id is not None
        check_id("run_id", run_id := new_id() if run_id is None else run_id)
        return Handle(run_id, hold, partial(hold.start, input, state, run_id, given))

    def run_sync(
        self, input: Any = None, *, state: Any = None, run_id: str | None = None, **common: Unpack[Common]
    ) -> R:
        return self.run(input, state=state, run_id=run_id, **common).sync()

    def resume(
        self, run: str | Recording, answers: Mapping[str, Any] | None = None, **common: Unpack[Common]
    ) -> Handle[R]:
        """Answer pauses, by id, of a run given by its id or its checkpoint."""
        return self._go_on(run, {} if answers is None else answers, common)

    def recover(self, run: str | Recording, **common: Unpack[Common]) -> Handle[R]:
        """Go on after a crash, a failure or a limit."""
        return self._go_on(run, None, common)

    def replay(self, trace: Recording, **common: Unpack[Common]) -> Handle[R]:
        """Run today's code against a recording, offline. Raises Diverged at the first difference."""
        journal, hold = _journal(trace), self._hold(offline=True, **common)
        work = partial(hold.replay, Journal(list(journal.records), journal.base, journal.imported))
        return Handle(journal.run_id, hold, partial(_reading, journal, work))

    def fork(
        self,
        trace: Recording,
        *,
        at: int = 1,
        without: Sequence[str] = (),
        results: Mapping[str, Any] | None = None,
        **common: Unpack[Common],
    ) -> Handle[R]:
        """A new live run from iteration `at` (a chart's step), without some injections or with other results.

        A call that the parent made gets the parent's result. Any other that isn't read-only needs approval.
        """
        journal, hold, run_id = _journal(trace), self._hold(**common), new_id()
        without = [without] if isinstance(without, str) else list(without)
        work = partial(hold.fork, journal, run_id, at, without, results or {})
        return Handle(run_id, hold, partial(_reading, journal, work))

    async def get(self, run_id: str, *, identity: Identity | None = None) -> R:
        """A run as it stands."""
        return await self._read(await self.locate(run_id, identity))

    async def runs(
        self,
        *,
        status: Status | None = None,
        identity: Identity | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[R]:
        """This runnable's runs, oldest first: at most `limit`, from beyond the run whose id is `after`.

        A damaged one is logged and left out.
        """
        within = _checked(identity)
        if status not in (None, *get_args(Status)):
            raise InvalidUsage(f"status= is one of {', '.join(get_args(Status))}, not {status!r:.80}.")
        if limit is not None and (type(limit) is not int or limit < 1):
            raise InvalidUsage(f"limit= is a whole number, 1 or more, not {limit!r:.80}.")
        results: list[R] = []
        async for log in self._listed(within, status, await self.locate(after, within) if after else None):
            try:
                result = await self._read(log)
            except (Conflict, NotFound):  # it finished or was deleted meanwhile
                continue
            except DamagedRecord as error:
                logging.getLogger("footprint").error("%s", error)
                continue
            if status in (None, cast(Result[Any], result).status):
                results.append(result)
            if len(results) == limit:
                break
        return results

    async def events(self, run_id: str, *, after: int = -1, identity: Identity | None = None) -> list[Event]:
        """The recorded events whose `seq` is above `after`."""
        journal = await self._journal(await self.locate(run_id, identity))
        return EventView(journal.records, run_id).after(after)

    async def cancel(self, run_id: str, *, identity: Identity | None = None) -> R:
        """Stop a running or paused run, wherever it is, and wait until it has."""
        log = await self.locate(run_id, identity)
        await Hold(self, Options(identity)).cancel(log)
        return await self._read(log)

    def to_mermaid(self) -> str:
        return to_mermaid(self.plan)

    def check_deps(self, deps: Any) -> None:
        if deps is None and (plan := self.needs_deps):
            name = getattr(plan.deps_type, "__name__", plan.deps_type)
            raise InvalidUsage(f"{plan.name!r} needs deps. Pass deps=<a {name}>; they are never stored.")

    async def locate(self, run_id: str, identity: Identity | None) -> Log:
        """The run's log, if this identity reaches it."""
        check_id("run_id", run_id)
        within = _checked(identity)
        if (live := self.live.get(Log("run", run_id, within).key)) and within.reaches(live.journal.log.owner):
            return live.journal.log
        if found := await self.store.find("run", within=within, id=run_id):
            return found[0].log
        hint = " Without a .store(), only unfinished runs are kept." * isinstance(self.store, DefaultStore)
        raise NotFound(f"There is no run {run_id!r} for {within}. Pass the identity= that started it.{hint}")

    async def deliver(self, run_id: str, message: Any, identity: Identity | None) -> None:
        """Put a frozen value in the inbox of a run that is running or paused."""
        log = await self.locate(run_id, identity)
        async with Leases(self.store) as leases:
            inbox = Inbox(self.store, log, leases)
            await inbox.lock()
            found = await self.store.find("run", within=log.owner, id=run_id)
            goes_on = log.key in self.live or any(info.status in ("running", "paused") for info in found)
            if not goes_on or self.plan.output in (await self._journal(log)).final_state():
                raise Conflict(
                    f"Run {run_id!r} has ended, or has its output. Start a new run with this message."
                )
            await inbox.put("message", message)

    def _hold(
        self,
        identity: Identity | None = None,
        deps: Any = None,
        model: Any = None,
        limits: Limits | Mapping[str, Any] | None = None,
        offline: bool = False,
        **unknown: Any,
    ) -> Hold:
        if unknown:
            raise InvalidUsage(f"Unknown option {min(unknown)}=. Use identity=, deps=, model= or limits=.")
        _checked(identity)
        if not offline:
            self.check_deps(deps)
        return Hold(self, Options(identity, deps, model, NO_LIMITS.updated(limits)))

    def _go_on(self, run: str | Recording, answers: Mapping[str, Any] | None, common: Common) -> Handle[R]:
        hold = self._hold(**common)
        if isinstance(run, str):
            return Handle(run, hold, partial(hold.go_on, run, answers))
        journal = _journal(run)
        work = partial(hold.go_on, Journal(journal.standalone()), answers)
        return Handle(journal.run_id, hold, partial(_reading, journal, work))

    async def _listed(self, within: Identity, status: Status | None, after: Log | None) -> AsyncIterator[Log]:
        """Stored and live runs in the store's order. Those that it doesn't have yet are the newest."""

        async def position(log: Log, unstored: int) -> int:
            found = await self.store.find("run", within=log.owner, id=log.id)
            return found[0].position if found else _UNSTORED + unstored

        live = [run.journal.log for run in list(self.live.values()) if within.reaches(run.journal.log.owner)]
        positions = await asyncio.gather(*(position(log, n) for n, log in enumerate(live)))
        places = {log.key: at for log, at in zip(live, positions, strict=True)}
        start = (places.get(after.key) or await position(after, -1)) if after else 0
        waiting = sorted((log for log in live if places[log.key] > start), key=lambda log: -places[log.key])
        async for info in scan(
            self.store, "run", within=within, runnable=self.name, status=status, after=start
        ):
            while waiting and places[waiting[-1].key] <= info.position:
                yield waiting.pop()
            if info.log.key not in places:
                yield info.log
        for log in reversed(waiting):
            yield log

    async def _journal(self, log: Log) -> Journal:
        if live := self.live.get(log.key):
            return Journal(list(live.journal.records), live.journal.base)
        if journal := await self.conversations.load(log):
            return journal
        raise NotFound(f"Run {log.id!r} is no longer stored.")

    async def _read(self, log: Log) -> R:
        journal = await self._journal(log)
        return cast(R, self.result_type(journal, self.plan if log.runnable == self.name else None))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def _checked(identity: Identity | None) -> Identity:
    if not isinstance(identity, Identity | None):
        raise InvalidUsage(
            f"identity= takes an Identity(tenant=, user=, conversation=), not {identity!r:.80}."
        )
    return identity or NOBODY


async def _reading(journal: Journal, work: Callable[[], Awaitable[Any]]) -> Any:
    with suspecting_damage(journal.imported):
        return await work()


def _journal(recording: Recording) -> Journal:
    if isinstance(recording, str | PathLike):
        raise InvalidUsage("Pass a trace: result.trace, Trace.load(path) or (await get(run_id)).trace.")
    if isinstance(recording, Result):
        return recording.journal
    return (recording if isinstance(recording, Trace) else Trace.from_dict(recording)).journal
