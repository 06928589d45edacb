"""Deleting data completely, and pruning it by age, on any store.

Each function takes a store, its location, or an agent or chart that uses it.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import Any, TypeAlias, TypeVar

from footprint.conversation import conversation_log
from footprint.errors import Conflict, InvalidUsage, NotFound
from footprint.identity import NOBODY, Identity, check_id
from footprint.in_memory import DefaultStore
from footprint.inbox import Inbox
from footprint.leases import Leases, new_id
from footprint.runnable import Runnable
from footprint.scope import calling_run
from footprint.store import Log, LogInfo, Store, StoreLike, open_store, scan

from ..memory import memory_stores_of

__all__ = ["delete_conversation", "delete_run", "delete_tenant", "delete_user", "prune", "scrub_files"]

T = TypeVar("T")
Target: TypeAlias = StoreLike | Runnable[Any, Any]

_AT_ONCE = 128
_UNFINISHED = ("running", "paused")


async def delete_run(
    target: Target, run_id: str, *, identity: Identity | None = None, scrub: bool = True
) -> None:
    """Delete a run and the memories that it made. Its conversation goes on without it."""
    check_id("run_id", run_id)
    store, within = _store_of(target), identity or NOBODY
    if not (found := await store.find("run", within=within, id=run_id)):
        raise NotFound(f"There is no run {run_id!r} for {within}. Pass the identity= that started it.")
    log = found[0].log
    _refuse_from_inside(store, lambda run: _head_of(run).key == _head_of(log).key)
    await _cancel_here(target, lambda run: run.key == log.key)
    await _cancel(store, found[0])
    async with Leases(store) as leases:
        if log.owner.conversation:
            conversation = conversation_log(log.owner, log.runnable)
            await leases.wait_for(conversation)
            rows = await store.read(conversation)
            if any(row[1] == run_id for row in rows):  # the mark makes other processes drop their copy
                await store.append(conversation, len(rows), [["deleted", run_id, new_id()]])
        await leases.wait_for(log)
        await _forget(store, log)
        await _remove(store, log, leases)
    if scrub:
        await scrub_files(store)


async def delete_conversation(target: Target, identity: Identity, *, scrub: bool = True) -> int:
    """Delete a conversation with every agent, and the memories made in it. Returns how many runs went."""
    if not isinstance(identity, Identity) or identity.conversation is None:
        raise InvalidUsage("delete_conversation() needs an Identity(conversation=...).")
    return await _delete_within(target, identity, scrub)


async def clear_conversation(store: Store, conversation: Log) -> None:
    """For `Session.clear`: one agent's part of a conversation, once no run of it is live."""
    _refuse_from_inside(store, lambda run: _head_of(run).key == conversation.key)
    async with Leases(store) as leases:
        await leases.wait_for(conversation)
        members = await _members(store, conversation)
        for each in members:
            if each.log.kind == "run":
                await _forget(store, each.log)
        for thread in await store.find("thread", within=conversation.owner):
            await leases.wait_for(thread.log)
            await store.delete(thread.log)
        await _remove_group(store, conversation, members, leases)


async def delete_user(target: Target, identity: Identity, *, scrub: bool = True) -> int:
    """Delete all that the identity's user has in its tenant. Returns how many runs went."""
    if not isinstance(identity, Identity) or identity.user is None:
        raise InvalidUsage("delete_user() needs an Identity(tenant=..., user=...).")
    return await _delete_within(target, replace(identity, conversation=None), scrub)


async def delete_tenant(target: Target, tenant: str, *, scrub: bool = True) -> int:
    """Delete all that a tenant and its users have. Returns how many runs went."""
    check_id("tenant", tenant)
    return await _delete_within(target, Identity(tenant), scrub)


async def prune(
    target: Target,
    older_than: timedelta,
    *,
    within: Identity | None = None,
    unfinished: bool = False,
    scrub: bool = True,
) -> int:
    """Delete the runs and conversations last written before that long ago. Returns how many runs went.

    A conversation goes whole or not at all. What is live stays, and so do memories. Paused runs and
    those of dead workers stay unless `unfinished` is set. Without `within`, it covers every tenant.
    """
    if not isinstance(older_than, timedelta) or older_than < timedelta(0):
        raise InvalidUsage(f"older_than takes an age, such as timedelta(days=30), not {older_than!r:.80}.")
    store, cutoff = _store_of(target), time.time() - older_than.total_seconds()

    def is_due(*members: LogInfo) -> bool:
        return all(
            each.updated <= cutoff and (unfinished or each.status not in _UNFINISHED) for each in members
        )

    async def prune_group(head: Log) -> int:
        if head.kind == "conversation" and not is_due(*await _alone(store, head)):
            return 0  # it is in use, so don't hold it up or list its runs
        async with Leases(store) as leases:
            if not await leases.take(head) or not is_due(*(members := await _members(store, head))):
                return 0
            for log in _running(members):
                if not await leases.take(log):
                    return 0
            return await _remove_group(store, head, members, leases) if members else 0

    count, heads = 0, set[Log]()
    for kind in ("run", "conversation"):  # the second finds those whose runs were all deleted
        async for each in scan(store, kind, within=within):
            if is_due(each):
                heads.add(_head_of(each.log))
            if len(heads) == _AT_ONCE:
                count += sum(await _for_each(prune_group, heads))
                heads.clear()
    count += sum(await _for_each(prune_group, heads))
    if count and scrub:
        await scrub_files(store)
    return count


async def scrub_files(target: Target) -> None:
    """Erase the bytes that deleted data left in SQLite files. It rewrites each file, and writers wait."""
    store = _store_of(target)
    for each in (store, *memory_stores_of(store)):  # a SQLite store's file is also its memories' file
        if hasattr(each, "scrub"):
            await each.scrub()


def _store_of(target: Target) -> Store:
    return target.store if isinstance(target, Runnable) else open_store(target)


def _refuse_from_inside(store: Store, waits_for: Callable[[Log], bool]) -> None:
    """Deleting stops a run or waits for it. That run's own call would hang, or be cut off half-way."""
    if (run := calling_run()) is None:
        return
    is_same = getattr(run.store, "location", run.store) == getattr(store, "location", store)
    if is_same and waits_for(run.journal.log):
        raise InvalidUsage(
            f"Run {run.journal.run_id!r} can't delete itself or from its own conversation while it goes on. "
            "Note the request, say in ctx.state, and delete once the run has returned."
        )


async def _delete_within(target: Target, within: Identity, scrub: bool) -> int:
    store = _store_of(target)
    _refuse_from_inside(store, lambda run: within.reaches(run.owner))

    async def delete_group(group: tuple[Log, list[LogInfo]]) -> int:
        async with Leases(store) as leases:
            await leases.wait_for(group[0])
            return await _remove_group(store, *group, leases)

    await _cancel_here(target, lambda run: within.reaches(run.owner))
    count = 0
    for _ in range(2):  # the second pass takes what the runs wrote while they were being stopped
        found = await store.find(within=within)
        await _for_each(lambda each: _cancel(store, each), found)
        count += sum(await _for_each(delete_group, _groups(found)))
    for memories in memory_stores_of(store):
        await memories.forget(within)
    if scrub:
        await scrub_files(store)
    return count


def _head_of(log: Log) -> Log:
    """The log whose lease any writer of this one holds, unless that is a fork."""
    return conversation_log(log.owner, log.runnable) if log.kind == "run" and log.owner.conversation else log


async def _alone(store: Store, log: Log) -> list[LogInfo]:
    return await store.find(log.kind, within=log.owner, id=log.id)


async def _members(store: Store, head: Log) -> list[LogInfo]:
    """A run, or a conversation and its runs, as they stand."""
    runs = await store.find("run", within=head.owner, runnable=head.runnable) if head.kind != "run" else []
    return [*await _alone(store, head), *runs]


def _running(members: Sequence[LogInfo]) -> list[Log]:
    """A live fork among them holds its own lease, and not its conversation's."""
    return [each.log for each in members if each.log.kind == "run" and each.status == "running"]


def _groups(found: Sequence[LogInfo]) -> list[tuple[Log, list[LogInfo]]]:
    """The logs that go together, each group under its head."""
    groups: dict[Any, tuple[Log, list[LogInfo]]] = {}
    # An inbox waits for its run, which has yet to read the request to stop.
    inboxes = {replace(each.log, kind="inbox").key for each in found if each.log.kind == "run"}
    for each in found:
        if each.log.key not in inboxes:
            head = _head_of(each.log)
            groups.setdefault(head.key, (head, []))[1].append(each)
    return list(groups.values())


async def _cancel(store: Store, found: LogInfo) -> None:
    """Ask a live run to stop. Whoever then waits for its lease knows that it writes nothing more."""
    if found.log.kind == "run" and found.status == "running":
        async with Leases(store) as leases:
            await Inbox(store, found.log, leases).ask_to_cancel(found.length)


async def _cancel_here(target: Target, is_meant: Callable[[Log], bool]) -> None:
    """Without a store of its own a live run reads no requests, and may not be listed until it pauses."""
    if isinstance(target, Runnable) and isinstance(target.store, DefaultStore):
        for log in filter(is_meant, [run.journal.log for run in list(target.live.values())]):
            with suppress(Conflict, NotFound):  # it finished meanwhile
                await target.cancel(log.id, identity=log.owner)


async def _forget(store: Store, run: Log) -> None:
    """Before the run is removed, so that a failure leaves a run to name again."""
    for memories in memory_stores_of(store):
        await memories.forget(run.owner, run.id)


async def _remove_group(store: Store, head: Log, members: Sequence[LogInfo], leases: Leases) -> int:
    async def remove(log: Log) -> None:
        async with Leases(store) as own:
            await _remove(store, log, own)

    for log in _running(members):
        await leases.wait_for(log)
    await _for_each(remove, [each.log for each in members if each.log.key != head.key])
    await _remove(store, head, leases)
    return sum(each.log.kind == "run" for each in members)


async def _remove(store: Store, log: Log, leases: Leases) -> None:
    if log.kind == "run":
        inbox = replace(log, kind="inbox")
        await leases.wait_for(inbox)  # so that a message is either deleted or refused
        await store.delete(inbox)
        await store.delete(replace(log, kind="rating"))
    await store.delete(log)


async def _for_each(work: Callable[[Any], Awaitable[T]], items: Iterable[Any]) -> list[T]:
    """Enough at once to share commits. After a failure nothing more starts, and nothing is left running."""
    results: list[T] = []
    remaining = iter(items)
    while some := list(islice(remaining, _AT_ONCE)):
        for outcome in await asyncio.gather(*map(work, some), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            results.append(outcome)
    return results
