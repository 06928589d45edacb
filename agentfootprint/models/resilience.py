"""Retries, fallbacks and a circuit breaker, as providers that wrap providers."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from footprint.errors import FootprintError, InvalidUsage
from footprint.events import Event
from footprint.failures import describe

from .errors import ProviderError, Unavailable
from .protocol import Price, Provider, Reply, Request
from .router import each_route, single
from .schema_prompt import asking_for
from .wrapper import Wrapper, acts, capabilities_of, close_all, name_of, priced, require_at_least

When: TypeAlias = Callable[[Exception], bool]

ATTEMPTS, DELAY, MAX_DELAY = 3, 0.5, 60.0


class ModelRetried(Event, type="model.retry"):
    """An attempt at a model call failed, and another follows in `delay` seconds."""

    model: str
    attempt: int
    error: str
    delay: float


class FellBack(Event, type="model.fallback"):
    """A model failed, and the next one is asked."""

    model: str
    to: str
    error: str


class CircuitChanged(Event, type="model.circuit"):
    """A model is skipped for a while ("open"), or is back in use ("closed")."""

    model: str
    state: Literal["open", "closed"]


class CircuitOpen(Unavailable):
    """The model has failed so often that it isn't being called for now."""


def is_transient(error: Exception) -> bool:
    """Whether the same request may work later."""
    if isinstance(error, ProviderError):
        return error.transient
    return isinstance(error, ConnectionError | TimeoutError)


def is_model_failure(error: Exception) -> bool:
    """Whether the model failed, and not the run around it or the way that it was set up."""
    return isinstance(error, ProviderError) or not isinstance(error, FootprintError)


class Retrying(Wrapper):
    retries = True

    def __init__(self, inner: Provider, attempts: int, delay: float, max_delay: float, when: When) -> None:
        super().__init__(inner)
        self._attempts, self._delay, self._max_delay, self._when = attempts, delay, max_delay, when

    async def complete(self, request: Request) -> Reply:
        attempt, backoff = 1, self._delay
        while True:
            try:
                return await self.inner.complete(request)
            except Exception as error:
                asked = getattr(error, "retry_after", None) or 0
                if attempt >= self._attempts or asked > self._max_delay or not self._when(error):
                    raise
                # Jitter keeps runs that failed together from coming back together.
                wait = max(asked, min(backoff, self._max_delay) * random.uniform(0.75, 1))
                request.stream.reset()
                request.stream.emit(
                    "model.retry", model=self.name, attempt=attempt, error=describe(error), delay=wait
                )
            await asyncio.sleep(wait)
            attempt, backoff = attempt + 1, backoff * 2


class Breaker(Wrapper):
    def __init__(self, inner: Provider, failures: int, cooldown: float) -> None:
        super().__init__(inner)
        self._threshold, self._cooldown = failures, cooldown
        self._failures = 0
        self._open_until = 0.0

    async def complete(self, request: Request) -> Reply:
        if self._failures >= self._threshold:
            if (left := self._open_until - time.monotonic()) > 0:
                message = f"{self.name} failed {self._failures} times in a row, and rests for {left:.0f} s."
                raise CircuitOpen(message, retry_after=left)
            self._open_until = time.monotonic() + self._cooldown  # this call is the only trial
        try:
            reply = await self.inner.complete(request)
        except Exception as error:
            if is_transient(error):  # one user's bad request says nothing about the service
                self._failed(request)
            raise
        if self._failures >= self._threshold:
            request.stream.emit("model.circuit", model=self.name, state="closed")
        self._failures = 0
        return reply

    def _failed(self, request: Request) -> None:
        self._failures += 1
        self._open_until = time.monotonic() + self._cooldown
        if self._failures == self._threshold:
            request.stream.emit("model.circuit", model=self.name, state="open")


class Fallback(Wrapper):
    def __init__(self, chain: Sequence[Provider], when: When) -> None:
        super().__init__(chain[0])
        for provider in chain[:-1]:
            _refuse_if_it_acts(provider)
        self.chain, self._when = chain, when
        self.acts = acts(chain[-1])
        self.retries = any(getattr(provider, "retries", False) for provider in chain)

    @property
    def price(self) -> Price | None:
        """Unknown if any model's is, since a cost limit couldn't then be kept."""
        prices = [getattr(provider, "price", None) for provider in self.chain]
        return prices[0] if all(prices) else None

    async def complete(self, request: Request) -> Reply:
        errors: list[Exception] = []
        for provider, following in zip(self.chain, [*self.chain[1:], None], strict=True):
            try:
                reply = await (_stand_in(provider, request) if errors else provider.complete(request))
            except Exception as error:
                # If a model acts, its own error must surface: that is what puts the call in doubt.
                if acts(provider) or not self._when(error):
                    raise
                errors.append(error)
                if following is not None:
                    request.stream.reset()
                    names = {"model": name_of(provider), "to": name_of(following)}
                    request.stream.emit("model.fallback", **names, error=describe(error))
            else:
                return priced(reply, provider)
        raise self._most_hopeful(errors)

    def _most_hopeful(self, errors: list[Exception]) -> Exception:
        """A transient error if there is one, since the chain as a whole may then work later."""
        chosen = next(filter(is_transient, errors), errors[0])
        for provider, error in zip(self.chain, errors, strict=True):
            if error is not chosen:
                chosen.add_note(f"{name_of(provider)} failed too: {type(error).__name__}")
        return chosen

    async def aclose(self) -> None:
        await close_all(self.chain)


class StandIn(Wrapper):
    async def complete(self, request: Request) -> Reply:
        return await _stand_in(self.inner, request)


async def _stand_in(provider: Provider, request: Request) -> Reply:
    """Have `provider` answer a request that was laid out for another model."""
    can = capabilities_of(provider)
    request = request.rewritten(can)
    if request.output_schema and not (can.output_schema and (can.schema_with_tools or not request.tools)):
        system = asking_for(request.system, request.output_schema)
        request = replace(request, system=system, output_schema=None)
    reply = priced(await provider.complete(request), provider)
    # Reasoning that is bound to this one-off layout would be refused in any later request.
    native = None if can.bound_reasoning else reply.native
    return replace(reply, model=reply.model or name_of(provider), native=native)


def _refuse_if_it_acts(provider: Provider) -> None:
    if acts(provider):
        raise InvalidUsage(
            f"{name_of(provider)} changes the world as it works, so a retry or fallback after it could act "
            "twice. Use it alone, or as the last fallback."
        )


def retrying(provider: Provider, attempts: int = ATTEMPTS, delay: float = DELAY) -> Provider:
    """`provider` with retries, unless it has its own or a second try could act twice."""
    if getattr(provider, "retries", False) or acts(provider):
        return provider
    return Retrying(provider, attempts, delay, MAX_DELAY, is_transient)


def with_retry(
    model: str | Provider,
    *,
    attempts: int = ATTEMPTS,
    delay: float = DELAY,
    max_delay: float = MAX_DELAY,
    when: When = is_transient,
) -> Provider:
    """Call `model` up to `attempts` times in all. This replaces the default retries; 1 turns them off.

    The wait starts at `delay` seconds and doubles, and is never less than the service asks for. If it
    asks for more than `max_delay`, the call fails at once.
    """
    require_at_least(1, attempts=attempts)
    require_at_least(0, delay=delay, max_delay=max_delay)

    def wrap(provider: Provider) -> Provider:
        if attempts > 1:
            _refuse_if_it_acts(provider)
        inner = provider.inner if isinstance(provider, Retrying) else provider
        return Retrying(inner, attempts, delay, max_delay, when)

    return each_route(model, wrap)


def with_fallback(
    model: str | Provider, *fallbacks: str | Provider, when: When = is_model_failure
) -> Provider:
    """Ask each model in turn until one answers. Every call starts again from the first."""
    if not fallbacks:
        raise InvalidUsage("with_fallback needs a model to fall back to: with_fallback(first, second).")
    others = [single(fallback) for fallback in fallbacks]
    return each_route(model, lambda first: Fallback([first, *others], when))


def resilient(
    model: str | Provider,
    *fallbacks: str | Provider,
    attempts: int = ATTEMPTS,
    delay: float = DELAY,
    failures: int = 3,
    cooldown: float = 30.0,
) -> Provider:
    """Retry each model, then fall back to the next.

    After `failures` calls in a row have used up their attempts, a model is skipped for `cooldown` seconds,
    and then gets one trial call. Every run that uses the returned provider shares that count.
    """
    require_at_least(1, attempts=attempts, failures=failures)
    require_at_least(0, delay=delay, cooldown=cooldown)

    def guarded(provider: Provider) -> Provider:
        return Breaker(retrying(provider, attempts, delay), failures, cooldown)

    others = [guarded(single(fallback)) for fallback in fallbacks]
    return each_route(model, lambda first: Fallback([guarded(first), *others], is_model_failure))
