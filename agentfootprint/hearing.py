"""Messages that were sent to a run while it went on."""

from __future__ import annotations

from collections.abc import Sequence

from footprint import Scope
from footprint.frozen import FrozenDict, FrozenList
from footprint.state import visible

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
    news = await _take(scope, keys.HEARD, sent)
    if news and run.inbox and last_chance:
        await run.inbox.unlock()
    return news


async def left_unheard(scope: Scope) -> Sequence[Entry]:
    """Those that the conversation's last run accepted, and then never took in."""
    run, sent = scope.frame.run, []
    if scope.frame.parent:
        return ()
    if (before := run.unfinished_before) and run.inbox:
        heard = visible(before.final_state().get(keys.HEARD, ()))
        sent = [entry for entry in await run.inbox.of(before.log).read("message") if entry not in heard]
    return await _take(scope, keys.LEFT_UNHEARD, sent) if sent or run.replay else ()


async def _take(scope: Scope, key: str, sent: Sequence[Entry]) -> Sequence[Entry]:
    """Record under `key` those that it doesn't hold yet, and return what the screens leave of them."""
    frame, known = scope.frame, scope.get(key, ())
    if frame.run.replay and not any(write[0] == key for write in frame.expected_writes()):
        return ()
    nonces = {entry.get(NONCE) for entry in known}
    everything = FrozenList([*known, *(entry for entry in sent if entry.get(NONCE) not in nonces)])
    news: Sequence[Entry] = [
        FrozenDict({name: value for name, value in entry.items() if name != NONCE})
        for entry in scope.observe(key, everything)[len(known) :]
    ]
    for screen in Working.of(scope).spec.screens:
        news = [kept for entry in news if (kept := await screen(Context(scope), entry))]
    return news
