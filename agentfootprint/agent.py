"""Agents, and single model calls."""

from __future__ import annotations

from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Self, overload

from typing_extensions import TypeForm, TypeVar

from footprint import Identity, InvalidUsage, Store
from footprint.around import Around
from footprint.conversation import CARRIERS
from footprint.frozen import FrozenDict, scrubber
from footprint.leases import new_id
from footprint.plan import Plan

from . import keys
from .carry import carry
from .hearing import NONCE
from .middleware.hooks import AgentContext, TurnContext, held_open, onion
from .models.protocol import Provider
from .models.wrapper import close_all
from .runnable import Runnable
from .session import Session
from .spec import AgentSpec
from .transcript import input_entries

if TYPE_CHECKING:
    from .builder import AgentBuilder

Deps = TypeVar("Deps", default=Any)
Output = TypeVar("Output", covariant=True, default=str)
D = TypeVar("D", default=Any)
T = TypeVar("T")

CARRIERS["agent"] = carry


class Agent(Runnable[Output], Generic[Deps, Output]):
    def __init__(self, plan: Plan, store: Store | None = None, **unknown: Any) -> None:
        if unknown or not isinstance(plan, Plan):
            raise InvalidUsage(f'Make one with {type(self).__name__}.create("provider/model").build().')
        self.spec: AgentSpec = plan.spec
        wrapped = self.spec.hooks["turn"] or self.spec.hooks["session"]
        super().__init__(replace(plan, around=self._turn) if wrapped else plan, store)
        self.open_sessions: list[Identity] = []

    @overload
    @classmethod
    def create(
        cls,
        model: str | Provider,
        *,
        name: str = ...,
        deps_type: type[D] | None = None,
        state: type | None = None,
    ) -> AgentBuilder[D, str]: ...
    @overload
    @classmethod
    def create(
        cls,
        model: str | Provider,
        *,
        output_type: TypeForm[T],
        name: str = ...,
        deps_type: type[D] | None = None,
        state: type | None = None,
    ) -> AgentBuilder[D, T]: ...
    @classmethod
    def create(
        cls,
        model: str | Provider,
        *,
        output_type: Any = str,
        name: str | None = None,
        deps_type: Any = None,
        state: type | None = None,
    ) -> AgentBuilder[Any, Any]:
        """`model` is "provider/model" or a Provider. `state` declares the types of keys in `ctx.state`."""
        from .builder import AgentBuilder

        default_name = "llm_call" if issubclass(cls, LLMCall) else "agent"
        return AgentBuilder(cls, model, default_name if name is None else name, output_type, deps_type, state)

    def session(self, identity: Identity | None = None, *, deps: Deps | None = None) -> Session[Output]:
        """A conversation: the one that `identity` names, or else a new one."""
        return Session(self, identity or Identity(conversation=new_id()), deps)

    async def send(self, run_id: str, message: Any, *, identity: Identity | None = None) -> None:
        """Give a running or paused run a user's message, from any process. It lands at the next iteration."""
        entries = input_entries(message, scrubber(self.plan.redactors))
        if len(entries) > 1 or entries[0]["role"] != "user":
            raise InvalidUsage("send() takes one user message: text or parts.")
        await self.deliver(run_id, FrozenDict({**entries[0], NONCE: new_id()}), identity)

    async def __aenter__(self) -> Self:
        """Runs agent hooks, and closes providers and tool providers at the end. So for sub-agents."""
        async with AsyncExitStack() as stack:
            sources = [p for injection in self.spec.composer.changing for p in injection.providers]
            if not self._entered:
                stack.push_async_callback(close_all, (self.spec.provider, *sources))
            for tool in () if self._entered else self.spec.composer.tools.values():
                if isinstance(tool.subflow, Runnable):
                    await stack.enter_async_context(tool.subflow)
            await stack.enter_async_context(held_open(self.spec.hooks["agent"], AgentContext(self)))
            self._entered.append(stack.pop_all())
        return self

    async def _turn(self, around: Around) -> Any:
        frame, hooks = around.frame, self.spec.hooks
        outputs: list[Any] = []

        async def proceed() -> Any:
            outputs.append(await around.proceed())
            return outputs[0]

        async def turn() -> Any:
            output = await onion(hooks["turn"], TurnContext(around), proceed)
            if output is None and not outputs and keys.OUTPUT not in frame.state:
                raise InvalidUsage("A turn hook must `return await next()`, or return an output of its own.")
            outputs.append(outputs[0] if output is None and outputs else output)

        identity = frame.identity
        alone = identity.conversation and not frame.run.replay and identity not in self.open_sessions
        await onion(hooks["session"] if alone else (), AgentContext(self, identity), turn)
        if not outputs:
            raise InvalidUsage("A session hook returned without calling next().")
        return outputs[-1]


class LLMCall(Agent[Deps, Output]):
    """An agent without tools: one call, and more only to revise an invalid output."""
