"""Claude Code as a model: our loop runs our tools, on whatever login Claude Code has.

Our tools are offered through the SDK's in-process MCP server. A hook defers each call to one, which ends
Claude Code's turn, so the call returns to our loop like any model's. The next request resumes the session
and hands the result over. Each request forks its session, so a retry or a fork starts from the same point.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from footprint.errors import InvalidUsage, OutcomeUnknown

from ..messages import Message, ToolCall
from ..models.errors import ProviderError, Unavailable
from ..models.protocol import Capabilities, Reply, Request
from .claude import Claude
from .secrets import Mask
from .turn import Permission, RuntimeRecord, Turn, TurnFailed

if TYPE_CHECKING:
    from claude_agent_sdk import ResultMessage

SERVER = "app"
PREFIX = f"mcp__{SERVER}__"


class ClaudeModel:
    capabilities = Capabilities(bound_reasoning=True, output_schema=True, schema_with_tools=True)
    price = None

    def __init__(
        self, runtime: Claude, thread: str, mask: Mask, permit: Callable[[Permission], Awaitable[bool]]
    ) -> None:
        env = {"ENABLE_TOOL_SEARCH": "false", **runtime.env}  # or our tools would hide behind a search
        self._runtime = runtime.model_copy(update={"env": env})
        self._thread, self._mask, self._permit = thread, mask, permit
        self.name = f"claude-code/{runtime.model or 'default'}"
        self.acts = runtime.tools != [] or bool(runtime.config.get("mcp_servers"))

    async def complete(self, request: Request) -> Reply:
        self._runtime.require("claude_agent_sdk", "claude")
        head = sha256(request.system.encode(errors="replace")).hexdigest()[:16]
        session, news = self._place(request.messages, head)
        waiting = news[0] if session and news and news[0].role == "tool" else None
        said: list[str] = []

        def emit(record: dict[str, Any]) -> None:
            record = self._mask(record)
            request.stream.emit(RuntimeRecord.type, runtime="claude", thread=self._thread, record=record)
            if record["type"] == "AssistantMessage" and not record["parent_tool_use_id"]:
                said.extend(block["text"] for block in record["content"] if "text" in block)

        prompt = "" if waiting else _spelled(news) or "Go on."
        turn = Turn(prompt=prompt, session=session, begin=_ignore, emit=emit, permit=self._permit)
        options = self._options(request, waiting, _spelled(news[1:]) if waiting else "")
        result = await self._converse(turn, options)
        calls = []
        if call := result.deferred_tool_use:
            calls = [ToolCall(call.name.removeprefix(PREFIX), self._mask(call.input), call.id)]
            text = "\n".join(said)
        elif result.structured_output is not None:
            text = json.dumps(self._mask(result.structured_output), ensure_ascii=False)
        else:
            text = self._mask(result.result or "")
        request.stream.token(text)
        native = {"provider": self.name, "session": result.session_id, "head": head}
        return Reply(text, calls, turn.usage, native=native)

    async def _converse(self, turn: Turn, options: dict[str, Any]) -> ResultMessage:
        """It fails as any model does, so that retries and fallbacks apply, unless it may have acted."""
        runtime, fork = self._runtime, bool(turn.session)
        kind: type[Exception]
        try:
            async with asyncio.timeout(runtime.timeout):
                return await runtime.converse(turn, interrupt=False, fork_session=fork, **options)
        except TurnFailed as error:
            kind, reason = ProviderError, str(error)
        except (ConnectionError, TimeoutError) as error:
            kind = OutcomeUnknown if self.acts else Unavailable
            reason = str(error) or f"it took more than {runtime.timeout} s."
        # Raised outside the handler, so that no chain leads back to an error with a secret in it.
        raise kind(f"{self.name}: {self._mask(reason)}")

    def _place(self, messages: Sequence[Message], head: str) -> tuple[str | None, Sequence[Message]]:
        """The session that holds the conversation so far, if there is one, and the messages that it lacks."""
        for index in reversed(range(len(messages))):
            if messages[index].role == "assistant":
                native = messages[index].native or {}
                if (native.get("provider"), native.get("head")) == (self.name, head):
                    return native["session"], messages[index + 1 :]
                break
        return None, messages

    def _options(self, request: Request, waiting: Message | None, context: str) -> dict[str, Any]:
        import claude_agent_sdk as sdk
        from jsonschema.exceptions import best_match  # type: ignore[import-untyped,unused-ignore]
        from jsonschema.validators import validator_for  # type: ignore[import-untyped,unused-ignore]

        async def defer(call: Any, call_id: str | None, _: Any) -> Any:
            # The SDK checks arguments when it takes a result, so a misfit must never reach our tool.
            _, schema = specs[call["tool_name"].removeprefix(PREFIX)]
            if misfit := best_match(validator_for(schema)(schema).iter_errors(call["tool_input"])):
                decision = {"permissionDecision": "deny", "permissionDecisionReason": misfit.message}
            else:
                decision = {
                    "permissionDecision": "allow" if waiting and call_id == waiting.call_id else "defer"
                }
            return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}

        async def hand_over(_: Any) -> dict[str, Any]:
            assert waiting is not None
            texts = filter(None, [_text(waiting), context])
            return {
                "content": [{"type": "text", "text": text} for text in texts],
                "is_error": waiting.is_error,
            }

        specs = {
            spec.name: (spec.description, {"properties": {}, **spec.parameters}) for spec in request.tools
        }
        if waiting:  # its tool may have been withdrawn since
            specs.setdefault(waiting.name, ("No longer available.", {"type": "object", "properties": {}}))
        tools = [sdk.tool(name, *spec)(hand_over) for name, spec in specs.items()]
        config = self._runtime.config
        hooks = config.get("hooks", {})
        ours = sdk.HookMatcher(f"{PREFIX}.*", [defer])
        system = "\n\n".join(filter(None, [self._runtime.instructions, request.system]))
        preset = {"type": "preset", "preset": "claude_code", "append": system}
        schema = request.output_schema
        return {
            "system_prompt": preset if self.acts else system,
            "mcp_servers": {
                **config.get("mcp_servers", {}),
                SERVER: sdk.create_sdk_mcp_server(SERVER, tools=tools),
            },
            "hooks": {**hooks, "PreToolUse": [*hooks.get("PreToolUse", ()), ours]},
            "output_format": schema and {"type": "json_schema", "schema": dict(schema)},
        }


async def _ignore(session: str) -> None:
    """The session comes with the result, and travels in the reply."""


def _text(message: Message) -> str:
    if not all(isinstance(part, str) for part in message.parts):
        raise InvalidUsage("Claude Code as a model takes only text. Save the file, and give its path.")
    return message.text


def _spelled(messages: Sequence[Message]) -> str:
    """Messages as one prompt. A history that no session holds goes as JSON, so no text forges a turn."""
    if all(message.role == "user" for message in messages):
        return "\n\n".join(map(_text, messages))
    history = [
        {
            "role": message.role,
            "text": _text(message),
            "calls": [[call.name, call.args] for call in message.calls],
        }
        for message in messages
    ]
    return (
        f"You are the assistant in this conversation. Continue it.\n{json.dumps(history, ensure_ascii=False)}"
    )
