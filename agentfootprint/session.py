"""The short way to hold a conversation."""

from __future__ import annotations

from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Generic, Self

from footprint import Handle, Identity, InvalidUsage
from footprint.conversation import conversation_log
from footprint.state import State, public_state, visible

from . import keys
from .context.prompt import Prompt
from .messages import Message
from .middleware.hooks import AgentContext, held_open
from .result import Output, Result

if TYPE_CHECKING:
    from .agent import Agent


class Session(Generic[Output]):
    """One conversation with one agent. Under `async with`, session hooks run once around all its turns."""

    def __init__(self, agent: Agent[Any, Output], identity: Identity, deps: Any) -> None:
        if not isinstance(identity, Identity) or identity.conversation is None:
            raise InvalidUsage("A session needs an Identity(conversation=...).")
        self.agent, self.identity = agent, identity
        self._common: dict[str, Any] = {"identity": identity, "deps": deps}
        self._log = conversation_log(identity, agent.name)
        self._stack = AsyncExitStack()

    def run(self, input: Any, **options: Any) -> Handle[Result[Output]]:
        return self.agent.run(input, **self._common | options)

    def run_sync(self, input: Any, **options: Any) -> Result[Output]:
        return self.run(input, **options).sync()

    def resume(self, run: Any, answers: Any, **options: Any) -> Handle[Result[Output]]:
        return self.agent.resume(run, answers, **self._common | options)

    async def history(self) -> list[Message]:
        return Prompt().fold(visible((await self._state()).get(keys.TRANSCRIPT, ()))).history

    async def state(self) -> dict[str, Any]:
        return public_state(self.agent.plan.schema, await self._state())

    async def clear(self) -> None:
        """Delete the conversation with its runs and the memories that they made, once no run is live."""
        from .stores.care import clear_conversation  # which loads memory, and so is slow to import

        await clear_conversation(self.agent.store, self._log)
        self.agent.conversations.forget(self._log)

    async def __aenter__(self) -> Self:
        hooks = self.agent.spec.hooks["session"]
        await self._stack.enter_async_context(held_open(hooks, AgentContext(self.agent, self.identity)))
        self.agent.open_sessions.append(self.identity)
        self._stack.callback(self.agent.open_sessions.remove, self.identity)
        return self

    async def __aexit__(self, *details: Any) -> None:
        await self._stack.__aexit__(*details)

    async def _state(self) -> State:
        return (await self.agent.conversations.history(self._log)).state
