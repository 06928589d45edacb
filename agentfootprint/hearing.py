"""Messages that were sent to a run while it went on."""

from __future__ import annotations

from collections.abc import Sequence

from footprint import Scope
from footprint.frozen import FrozenDict, FrozenList
from footprint.state import State, visible

from . import keys
from .context.context import Context
from .messages import Entry
from .spec import Working

NONCE = "sent"
"""Tells equal messages apart, in whichever inbox they waited."""


async def hear(scope: Scope, last_chance: bool = False) -> Sequence[Entry]:
    """Those that came since the run last looked."""
    run = scope.frame.run
    if scope.frame.parent:
        return ()
    if run.inbox and last_chance:
        await run.inbox.lock()
    sent = await run.inbox.read("message") if run.inbox else ()
    if not sent and not run.replay:
        return ()
    if run.replay and not any(write[0] == keys.HEARD for write in scope.frame.expected_writes()):
        return ()
    known = scope.get(keys.HEARD, ())
    heard = scope.observe(keys.HEARD, FrozenList([*known, *_beyond(known, sent)]))
    news = await _screened(scope, heard[len(known) :])
    if news and run.inbox and last_chance:
        await run.inbox.unlock()
    return news


def take_over(state: State, sent: Sequence[Entry]) -> State:
    """Keep, for the conversation's next run, those that an unfinished one never took in."""
    unheard = _beyond(visible(state.get(keys.HEARD, ())), sent)
    return {keys.LEFT_UNHEARD: FrozenList([*state.get(keys.LEFT_UNHEARD, ()), *unheard])} if unheard else {}


async def left_unheard(scope: Scope) -> Sequence[Entry]:
    if not scope.base.get(keys.LEFT_UNHEARD):
        return ()
    waiting = scope[keys.LEFT_UNHEARD]
    scope.put((keys.LEFT_UNHEARD, "set", FrozenList()))
    return await _screened(scope, waiting)


def _beyond(known: Sequence[Entry], sent: Sequence[Entry]) -> list[Entry]:
    nonces = {entry.get(NONCE) for entry in known}
    return [entry for entry in sent if entry.get(NONCE) not in nonces]


async def _screened(scope: Scope, sent: Sequence[Entry]) -> Sequence[Entry]:
    news: list[Entry] = [FrozenDict({k: v for k, v in entry.items() if k != NONCE}) for entry in sent]
    for screen in Working.of(scope).spec.screens:
        news = [kept for entry in news if (kept := await screen(Context(scope), entry))]
    return news
