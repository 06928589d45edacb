"""One hold on a run: claim it, walk it, and let it go."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import time
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from .conversation import read_journal
from .errors import (
    Conflict,
    DamagedRecord,
    Diverged,
    InvalidAnswer,
    NotFound,
    RunFailed,
    StoreError,
)
from .failures import clean_twin, describe
from .fork import Inheritance, up_to_step
from .frame import Frame
from .frozen import freeze, plain, scrubber
from .identity import NOBODY, Identity
from .in_memory import DefaultStore
from .inbox import Inbox
from .journal import Journal, Saver, close_run
from .leases import Leases, uninterrupted
from .limits import NO_LIMITS, Limits
from .listeners import Listener
from .past import Past, accepted_answers
from .records import FORMAT, Claim, End, Enter, Record
from .resting import Tender, ending_of, until_rest
from .run import Run
from .state import State
from .store import Log
from .turns import Turn

if TYPE_CHECKING:
    from .result import Result
    from .runnable import Runnable

_RAISED_AS_THEMSELVES = (Conflict, Diverged, NotFound, InvalidAnswer)


class Options(NamedTuple):
    identity: Identity | None = None
    deps: Any = None
    model: Any = None
    limits: Limits = NO_LIMITS


class Hold:
    def __init__(self, runnable: Runnable[Any], options: Options) -> None:
        self.runnable, self.plan, self.store, self.options = runnable, runnable.plan, runnable.store, options
        self.identity = options.identity or NOBODY
        self.leases = Leases(self.store)
        self.listener: Listener | None = None
        self.result: Result[Any] | None = None
        self._private = isinstance(self.store, DefaultStore)
        self._scrub = scrubber(self.plan.redactors)
        self._id_is_known = True
        self._turn: Turn | None = None

    async def start(self, input: Any, state: Any, run_id: str, id_was_given: bool) -> Result[Any]:
        self._id_is_known = id_was_given
        async with self.leases:
            turn = await self._take_turn(self.identity)
            base = await turn.begin(run_id) if turn else {}
            info = self._opening_facts(run_id, self.identity) | ({"inherits": True} if base else {})
            first = self.plan.initial_state(self._scrub, input, state, base)
            if turn and turn.unfinished and self.plan.take_over:
                sent = await Inbox(self.store, turn.unfinished.log, self.leases).read("message")
                first |= self.plan.take_over(turn.unfinished.final_state(), sent)
            journal = Journal([Enter("", time(), self.plan.name, first, info)], base)
            saver = await self._create(journal, save=id_was_given or bool(turn))
            if turn:
                await turn.join(journal)
            return await self._walk(self._new_run(journal, Past()), saver, announce_from=0)

    async def fork(
        self, parent: Journal, run_id: str, at: int, without: Sequence[str], results: Mapping[str, Any]
    ) -> Result[Any]:
        self._check_owner(parent)
        if (name := parent.opening.name) != self.plan.name:
            raise Diverged(f"Run {parent.run_id!r} belongs to {name!r}, not to {self.plan.name!r}.")
        records = parent.standalone()
        without = list(dict.fromkeys([*parent.fork.get("without", ()), *without]))
        results = {call_id: self._scrub(plain(value)) for call_id, value in results.items()}
        cut = (self.plan.fork or up_to_step)(records, at, without, results)
        kept = [replace(r, limits=None) if type(r) is Claim else r for r in cut.kept if type(r) is not End]
        facts = {"parent": parent.run_id, "at": at, "without": without, "start": len(kept)}
        facts |= {"cut": len(cut.kept), "results": list(results), "given": list(cut.given)}
        opening = replace(
            cast(Enter, kept[0]), info=self._opening_facts(run_id, parent.log.owner) | {"fork": freeze(facts)}
        )
        journal = Journal([opening, *kept[1:]])
        self._id_is_known = False
        async with self.leases:
            past = Past.of(journal.records)
            past.open.clear()
            saver = await self._create(journal, save=False)
            run = self._new_run(journal, past)
            run.inheritance = Inheritance(journal.records, facts, records[len(cut.kept) :])
            return await self._walk(run, saver, announce_from=len(kept))

    async def go_on(self, target: str | Journal, answers: Mapping[str, Any] | None) -> Result[Any]:
        """Resume with `answers`, or recover if there are none."""
        log = await self.runnable.locate(target, self.identity) if isinstance(target, str) else target.log
        if not isinstance(target, str):
            self._check_owner(target, self.identity)
        if log.runnable != self.plan.name:
            raise Diverged(f"Run {log.id!r} belongs to {log.runnable!r}, not to {self.plan.name!r}.")
        async with self.leases:
            known = target if isinstance(target, Journal) else None
            head = known or (await read_journal(self.store, log, 1) if log.owner.conversation else None)
            turn = await self._take_turn(head.owner if head else log.owner)  # so a fork takes none
            await self.leases.wait_for(log)
            journal, saved = await self._latest(log, known)
            if journal.status == "done":
                if answers is not None:
                    raise Conflict(f"Run {log.id!r} has already finished.")
                return self._finish(await self.runnable.conversations.load(log) or journal, None)
            if turn:
                await turn.go_on(journal)
            past = Past.of(journal.records)
            accepted = accepted_answers(past, answers or {}, self._scrub)
            claimed_at = len(journal.records)
            journal.add(self._claim(accepted))
            saver = Saver(journal, self.store, saved)
            await saver.save()
            if turn:
                await turn.join(journal)
            run = self._new_run(journal, past)
            run.unchecked, run.unused = set(accepted), set(accepted)
            if journal.fork:
                run.inheritance = await self._inheritance(journal)
            return await self._walk(run, saver, announce_from=claimed_at)

    async def replay(self, journal: Journal) -> Result[Any]:
        self._check_owner(journal)
        options = self.options
        run = Run(
            journal, Past.of(journal.records, whole=True), deps=options.deps, model=options.model, replay=True
        )
        frame = Frame(run, self.plan)
        error, interrupted = await until_rest(run, frame)
        if interrupted or not isinstance(error, Exception | None):
            raise error or asyncio.CancelledError
        if run.aborted:
            raise run.aborted
        if run.unless_cut_short and not run.reached_end:
            raise run.unless_cut_short
        if error and journal.status != "failed":
            raise Diverged(f"Today's code fails where the recording doesn't: {describe(error)}") from error
        if self.listener:
            run.audience.join(self.listener)
            for seq, record in enumerate(journal.records):
                run.audience.announce(record, seq)
            await run.audience.close()
        result = self._finish(journal, None)
        if journal.status == "failed":
            raise RunFailed(f"The recorded run failed: {result.reason}", result) from error
        return result

    async def cancel(self, log: Log) -> None:
        if live := self.runnable.live.get(log.key):
            live.loop.call_soon_threadsafe(live.halt, "cancelled")
        async with self.leases:
            if not live and not await self.leases.take(log):
                await Inbox(self.store, log, self.leases).ask_to_cancel(len(await self.store.read(log)))
            await self.leases.wait_for(log)
            journal = await read_journal(self.store, log)
            if journal and journal.status in ("running", "paused"):
                await close_run(journal, self.store, self.leases.holder, "cancelled")

    def _opening_facts(self, run_id: str, owner: Identity) -> dict[str, Any]:
        who = [owner.tenant, owner.user, owner.conversation]
        facts = {"format": FORMAT, "run": run_id, "owner": who, "kind": self.plan.kind}
        return {**facts, "shape": self.plan.shape} if self.plan.shape else facts

    def _claim(self, answers: Mapping[str, Any] | None = None) -> Claim:
        return Claim("", time(), self.leases.holder, answers or None, self.options.limits.given() or None)

    def _check_owner(self, journal: Journal, identity: Identity | None = None) -> None:
        identity = identity or self.options.identity
        if identity and not identity.reaches(journal.log.owner):
            raise NotFound(
                f"Run {journal.run_id!r} isn't within {identity}. Pass the identity= that started it."
            )

    async def _create(self, journal: Journal, save: bool) -> Saver:
        journal.add(self._claim())
        saver = Saver(journal, self.store)
        try:
            if not await self.leases.take(journal.log):
                raise Conflict
            if save or not self._private:
                await saver.save()
        except Conflict:
            raise Conflict(
                f"Run {journal.run_id!r} already exists. Use another run_id, or recover() it."
            ) from None
        return saver

    async def _take_turn(self, owner: Identity) -> Turn | None:
        if owner.conversation:
            self._turn = Turn(self.runnable, owner, self.leases)
            await self._turn.wait()
        return self._turn

    async def _latest(self, log: Log, checkpoint: Journal | None) -> tuple[Journal, int]:
        """The store's copy of the run, unless the checkpoint only adds to it; and how much is stored."""
        stored = await read_journal(self.store, log)
        if stored is None:
            if checkpoint is None:
                raise NotFound(f"Run {log.id!r} was deleted.")
            return Journal(list(checkpoint.records)), 0
        self._check_owner(stored, self.identity)
        count = len(stored.records)
        if checkpoint and list(map(_mark, stored.records)) == list(map(_mark, checkpoint.records[:count])):
            stored.records += checkpoint.records[count:]
        return stored, count

    def _new_run(self, journal: Journal, past: Past) -> Run:
        past.catch_up(journal.records)
        run = Run(journal, past, deps=self.options.deps, model=self.options.model)
        run.inbox = Inbox(self.store, journal.log, self.leases)
        return run

    async def _inheritance(self, fork: Journal) -> Inheritance:
        """For a fork that goes on. It holds nothing of what its parent did later, so it asks the store."""
        parent = None
        with contextlib.suppress(Conflict, DamagedRecord):
            parent = await read_journal(self.store, Log("run", fork.fork["parent"], fork.owner))
        is_own = parent and parent.owner.user == fork.owner.user
        return Inheritance(
            fork.records, fork.fork, parent.records[fork.fork["cut"] :] if parent and is_own else ()
        )

    async def _walk(self, run: Run, saver: Saver, announce_from: int) -> Result[Any]:
        run.store = self.store
        journal, frame = run.journal, Frame(run, self.plan)
        claimed, run.audience.scrub = len(journal.records), frame.scrub
        with frame.watching("") as watching:
            for listener in (*self.plan.listeners, *watching, *filter(None, [self.listener])):
                run.audience.join(listener)
            for seq in range(announce_from, len(journal.records)) if run.audience.listeners else ():
                run.audience.announce(journal.records[seq], seq)
            run.saver, tender = (None, None) if self._private else (saver, Tender(run, claimed))
            self.runnable.live[journal.log.key] = run
            try:
                error, interrupted = await until_rest(run, frame)
                if tender:
                    tender.stop()
                with contextlib.suppress(*(Conflict, StoreError) * interrupted):  # Ctrl-C outranks them
                    await self._let_go(run, saver, error)
            finally:
                del self.runnable.live[journal.log.key]
                await self.leases.__aexit__()
                await run.audience.close()
        result = self._finish(journal, frame.state)
        if interrupted or not isinstance(error, Exception | None):
            raise asyncio.CancelledError if interrupted or error is None else error
        if run.aborted or isinstance(error, _RAISED_AS_THEMSELVES):
            raise run.aborted or error  # type: ignore[misc]
        if error:
            cause = error if not frame.redactors else clean_twin(error, frame.scrub)
            raise RunFailed(
                f"Run {journal.run_id} of {self.plan.name!r} failed: {result.reason}", result
            ) from cause
        return result

    async def _let_go(self, run: Run, saver: Saver, error: BaseException | None) -> None:
        journal = run.journal
        if isinstance(run.aborted, Conflict):
            return
        if isinstance(error, Exception | None):  # anything else is a crash, which leaves no end
            ending = ending_of(run, error)
            ending.reason = self._scrub(ending.reason)
            journal.records.append(ending)
        done = journal.status == "done"
        if done and isinstance(self.store, DefaultStore) and not self._turn:
            self.store.retire(journal.log, keep_id=self._id_is_known)
        else:
            with contextlib.suppress(*[StoreError] * isinstance(run.aborted, StoreError)):
                await uninterrupted(saver.save)
        if journal.ending and journal.watcher:  # only now, so that whoever hears of the end can rely on it
            journal.watcher(journal.ending, len(journal.records) - 1)
        if done and run.inbox:
            await run.inbox.discard()

    def _finish(self, journal: Journal, state: State | None) -> Result[Any]:
        if self._turn and state is not None and journal.status == "done":
            self._turn.finish(journal, state)
        self.result = result = self.runnable.result_type(journal, self.plan, state)
        if state is not None and journal.status == "done" and self.plan.output in self.plan.schema:
            with contextlib.suppress(Exception):  # now, as its validators may not pass later
                _ = result.output
        return result


def _mark(record: Record) -> tuple[Any, ...]:
    return record.tag, record.path, getattr(record, "holder", None)
