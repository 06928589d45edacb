"""A thread: a conversation with a coding agent, as a chart whose turns are effects that act."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from footprint import (
    Deny,
    Flowchart,
    Identity,
    InMemoryStore,
    InvalidUsage,
    InvalidValue,
    Scope,
    Store,
)
from footprint.asking import approval
from footprint.codec import digest
from footprint.effects import Effect, perform
from footprint.frozen import freeze, thaw
from footprint.store import StoreLike, open_store
from footprint.threads import resolved

from ..messages import Media, Message
from ..runnable import Runnable
from ..transcript import is_messages, text_of
from .attempt import Attempt
from .bookmark import Bookmark, hold_bookmark
from .claude import Claude
from .runtime import Runtime
from .secrets import Mask
from .turn import Permission, RuntimeRecord, TurnFailed

if TYPE_CHECKING:
    from ..models.protocol import Provider

Approver: TypeAlias = Callable[[Permission], bool | Deny | Awaitable[bool | Deny | None] | None]
"""Answers a permission request at once. None leaves it to a person: the run pauses."""

MAX_REFUSALS = 10


class Thread(Runnable[str]):
    """Maps a prompt to the agent's answer, and keeps its context from one prompt to the next.

    Each identity has its own context. It is found again by `name` in `store`, or in the store of the run
    that calls the thread. A `fresh` thread starts with none, and shares it with no other.
    """

    def __init__(
        self,
        runtime: Runtime,
        name: str | None = None,
        *,
        store: StoreLike | None = None,
        approve: Approver | None = None,
        on_record: Callable[[RuntimeRecord], object] | None = None,
        fresh: bool = False,
        mask: Mask | None = None,
    ) -> None:
        self.runtime, self.mask = runtime, mask or Mask(runtime)
        self.given_store = None if store is None else open_store(store)
        self._approve, self._is_fresh = approve, fresh
        self._memory = InMemoryStore()
        self._borrowed: Store | None = None
        """The store of the last run that called the thread."""
        self.working: set[asyncio.Task[str]] = set()
        chart = (
            Flowchart.create(name or runtime.kind).redact(self.mask).stage(self._converse, name="converse")
        )
        if on_record:
            chart.on(RuntimeRecord, on_record)
        super().__init__(replace(chart.plan("answer"), start=_prompt_as_state), self.given_store)

    def as_model(self) -> Provider:
        """Claude Code, with this thread's options, as the model of an agent or a phase."""
        from .claude_model import ClaudeModel

        if not isinstance(self.runtime, Claude):
            raise InvalidUsage(
                f"Only a Claude thread can be a model. Use a {self.runtime.kind} one as a stage or a tool."
            )

        async def permit(permission: Permission) -> bool:
            return await self.ask_approver(Permission(permission.tool, self.mask(permission.args))) is True

        return ClaudeModel(self.runtime, self.name, self.mask, permit)

    async def reset(self, *, identity: Identity | None = None) -> None:
        """Start the next prompt in a new session."""
        for store in (None, self.store, self._borrowed):
            async with self._bookmark(store, identity or Identity()) as bookmark:
                await bookmark.move(None, is_saved=False)

    async def aclose(self) -> None:
        """End the turns in progress, which are then in doubt, and wait until their processes are gone."""
        for task in (working := list(self.working)):
            task.cancel()
        await asyncio.gather(*working, return_exceptions=True)

    async def _converse(self, scope: Scope) -> None:
        """No process outlasts a pause. So a request ends the agent's turn, and the verdict starts one."""
        prompt, granted, refusals = scope["input"], list[Permission](), 0
        scope["session"] = None
        while True:
            scope["request"] = None
            answer = await self._turn(scope, prompt, granted)
            if (request := thaw(scope["request"])) is None:
                scope["answer"] = answer
                return
            tool, args, refusal = request["tool"], request["args"], request["refusal"]
            if refusal is None:
                verdict, value = await approval(scope, tool, args, lambda: True, lambda _: None)
            elif (refusals := refusals + 1) < MAX_REFUSALS:
                verdict, value = "deny", refusal
            else:
                raise TurnFailed(f"{self.name} still asks for permission after {MAX_REFUSALS} refusals.")
            if verdict == "approve":
                action = Permission(tool, args if value is None else thaw(value))
                prompt = _approved(action)
                granted = [action, *(Permission(*had) for had in request["unspent"])]
            else:
                prompt, granted = _denied(tool, value), []

    async def _turn(self, scope: Scope, prompt: str, granted: list[Permission]) -> str:
        def keep(answer: Any) -> Any:
            if not isinstance(answer, str | None):
                raise InvalidValue("a turn's result is the agent's answer, as text")
            return scope.frame.scrub(answer or "")

        detail = freeze({"args": {"prompt": prompt}})
        effect = Effect(
            self.name, "turn", "acts", digest(prompt), detail, timeout=self.runtime.timeout, keep=keep
        )

        async def body(inner: Scope) -> str:
            run = inner.frame.run
            store, owner = run.saver.store if run.saver else None, run.journal.owner
            if store is None and owner.conversation and run.inbox:
                store = run.inbox.store  # beside the conversation, so that they are deleted together
            self._borrowed = store or self._borrowed
            async with self._bookmark(store, owner) as bookmark:
                attempt = Attempt(self, inner, bookmark, prompt, granted)
                try:
                    return await attempt.run()
                finally:
                    effect.usage = attempt.turn.usage.row()

        answer: str = await perform(scope, effect, body)
        return answer

    def _bookmark(self, store_of_run: Store | None, owner: Identity) -> AbstractAsyncContextManager[Bookmark]:
        store = None if self._is_fresh else self.given_store or store_of_run
        place = [self.runtime.kind, self.runtime.directory()]
        return hold_bookmark(store or self._memory, owner, self.name, place)

    async def ask_approver(self, permission: Permission) -> bool | Deny | None:
        verdict = await resolved(self._approve(permission)) if self._approve else None
        if not isinstance(verdict, bool | Deny | None):
            raise InvalidUsage(f"approve= returns True, False, Deny(reason) or None, not {verdict!r:.80}.")
        return verdict


def _prompt_as_state(prompt: object, _: object) -> Mapping[str, Any]:
    """Data, such as an earlier step's typed output, becomes JSON, as it does for an agent."""
    parts = prompt if isinstance(prompt, list | tuple) else [prompt]
    if is_messages(prompt) or any(isinstance(part, Media | Message) for part in parts):
        raise InvalidUsage(
            "A thread takes a prompt, not messages or media. Name a file in the prompt instead."
        )
    if prompt is None or not (text := text_of(prompt)).strip():
        raise InvalidUsage("A thread takes a prompt: text that isn't blank.")
    return {"input": text}


def _approved(action: Permission) -> str:
    return (
        "Your last action was held for approval and did not run. The user has now approved it, exactly as "
        "follows. Do it, then go on with the task.\n"
        f"{action.tool} {json.dumps(action.args, ensure_ascii=False)}"
    )


def _denied(tool: str, reason: str) -> str:
    return (
        f"The user refused your last action ({tool}), so it did not run. Don't try it in another way. "
        f"Go on without it, or say why you can't.{reason and f' Their reason: {reason}'}"
    )
