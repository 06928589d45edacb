"""One call to a model, as an effect."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from time import time
from typing import Any

from footprint import Event, Scope
from footprint.effects import Effect, perform

from .context.prompt import Prompt
from .events import Reasoning, StreamReset, Token
from .messages import Entry
from .models.protocol import Provider, Reply, Request, Stream
from .models.wrapper import acts, priced
from .transcript import Scrub, reply_entry


class LiveStream(Stream):
    """Turns a provider's progress into events. Under redaction, text waits until the reply is whole."""

    def __init__(self, scope: Scope, held: bool = False) -> None:
        self._scope, self._audience = scope, scope.frame.run.audience
        self._held = held or bool(scope.frame.redactors)
        self.streamed = False

    def token(self, text: str) -> None:
        if self._audience.listeners and text and not self._held:
            self.streamed = True
            self.publish(Token(text=text))

    def reasoning(self, text: str) -> None:
        if self._audience.listeners and text and not self._held:
            self.publish(Reasoning(text=text))

    def reset(self) -> None:
        self.streamed = False
        self.publish(StreamReset())

    def emit(self, type: str, /, **data: Any) -> None:
        self._scope.emit(type, **data)

    def publish(self, event: Event) -> None:
        if not self._scope.sealed:
            event.run_id, event.path, event.time = self._scope.run_id, self._scope.path, time()
            self._audience.publish(event)


def effect_for(provider: Provider, amended: Any = None, timeout: float | None = None) -> Effect:
    return Effect("model", "model", "acts" if acts(provider) else "read_only", "", amended, 0, timeout)


def send(
    scope: Scope,
    provider: Provider,
    request: Request,
    prompt: Prompt,
    effect: Effect,
    screens: Sequence[Callable[[Reply], Awaitable[Reply]]] = (),
    stand_in: str = "",
) -> Awaitable[Entry]:
    """The reply's transcript entry. `stand_in` names a model that a hook put in place of the agent's."""
    effect.keep = partial(_entry, provider, prompt, scope.frame.scrub)
    return perform(scope, effect, partial(_complete, provider, request, effect, screens, stand_in))


def _entry(provider: Provider, prompt: Prompt, scrub: Scrub, answer: Reply | str) -> Entry:
    reply = answer if type(answer) is Reply else priced(answer, provider)  # a person's, for a call in doubt
    return reply_entry(reply, prompt.call_ids, scrub)


async def _complete(
    provider: Provider,
    request: Request,
    effect: Effect,
    screens: Sequence[Callable[[Reply], Awaitable[Reply]]],
    stand_in: str,
    inner: Scope,
) -> Reply:
    request.stream = stream = LiveStream(inner, bool(screens))
    try:
        reply = await provider.complete(request)
    except BaseException:  # a timeout comes as a cancellation
        if stream.streamed:
            stream.reset()
        raise
    reply = priced(reply, provider)
    effect.usage = reply.usage.row()
    if screens or stand_in:
        reply = replace(reply, model=reply.model or stand_in)
        for screen in screens:
            reply = await screen(reply)
    if reply.text and not stream.streamed and inner.frame.run.audience.listeners:
        stream.publish(Token(text=inner.frame.scrub(reply.text)))
    return reply
