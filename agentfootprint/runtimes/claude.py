"""Claude Code, through the Claude Agent SDK."""

from __future__ import annotations

import asyncio
import os
import shlex
import signal
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from ..models.usage import anthropic_usage
from .runtime import Runtime
from .turn import Permission, Turn, TurnFailed

if TYPE_CHECKING:
    from claude_agent_sdk import ResultMessage

_AS_GIVEN = {
    "model",
    "permission_mode",
    "tools",
    "allowed_tools",
    "disallowed_tools",
    "max_turns",
    "effort",
}


class Claude(Runtime):
    kind = "claude"

    permission_mode: (
        Literal["default", "acceptEdits", "plan", "dontAsk", "auto", "bypassPermissions"] | None
    ) = None
    tools: list[str] | None = None
    """The built-in tools that exist. By default, all."""
    allowed_tools: list[str] = Field(default=[])
    """Rules for what needs no approval, such as `Bash(git diff:*)`."""
    disallowed_tools: list[str] = Field(default=[])
    max_turns: int | None = None
    effort: str | None = None
    config: dict[str, Any] = Field(default={}, repr=False)
    """Other fields of `ClaudeAgentOptions`."""

    async def take(self, turn: Turn) -> str:
        return (await self.converse(turn)).result or ""

    async def converse(self, turn: Turn, *, interrupt: bool = True, **overrides: Any) -> ResultMessage:
        """Run one turn, with more `ClaudeAgentOptions`. With `interrupt`, a refused permission ends it."""
        self.require("claude_agent_sdk", "claude")
        import claude_agent_sdk as sdk

        stopped = False

        async def can_use_tool(name: str, args: dict[str, Any], _: object) -> sdk.PermissionResult:
            nonlocal stopped
            if await turn.permit(Permission(name, args)):
                return sdk.PermissionResultAllow()
            stopped = interrupt
            return sdk.PermissionResultDeny(message="The user has not approved this.", interrupt=interrupt)

        stderr: deque[str] = deque(maxlen=10)
        environment = self.environment(ANTHROPIC_API_KEY=self.api_key, ANTHROPIC_BASE_URL=self.base_url)
        result = None
        with self._launcher(environment) as launcher:
            ours = {"cli_path": launcher, "env": environment, "cwd": self.directory(), "resume": turn.session}
            options = sdk.ClaudeAgentOptions(
                **{**self._options(), **ours, **overrides}, can_use_tool=can_use_tool, stderr=stderr.append
            )
            try:
                async with sdk.ClaudeSDKClient(options) as client, _stopped_if_cancelled(launcher):
                    if turn.prompt:  # a session that waits for a tool's result goes on by itself
                        await client.query(turn.prompt)
                    async for message in client.receive_response():
                        if isinstance(message, sdk.SystemMessage) and message.subtype == "init":
                            await turn.begin(message.data["session_id"])
                        turn.emit({"type": type(message).__name__, **asdict(message)})
                        result = message
            except sdk.ClaudeSDKError as error:
                raise ConnectionError("\n".join([str(error), *stderr])) from None
        if not isinstance(result, sdk.ResultMessage):
            raise ConnectionError("\n".join(["Claude Code ended without a result.", *stderr]))
        turn.usage += anthropic_usage(result.usage or {})
        if result.is_error and not stopped:
            raise TurnFailed(result.result or "; ".join(result.errors or [result.subtype]))
        return result

    def _options(self) -> dict[str, Any]:
        appended = {"append": self.instructions} if self.instructions else {}
        return {
            **self.model_dump(include=_AS_GIVEN),
            "system_prompt": {"type": "preset", "preset": "claude_code", **appended},
            "verbatim_prompts": True,  # or an `@path` or `/command` in someone's text would be obeyed
            "max_buffer_size": 64 * 2**20,
            **self.config,
        }

    @contextmanager
    def _launcher(self, environment: dict[str, str]) -> Iterator[Path]:
        """The SDK takes a program and not a command, so the command goes into a script."""
        bundled = Path(str(files("claude_agent_sdk") / "_bundled" / "claude"))
        program = bundled if bundled.exists() else "claude"
        command = self.command(program, environment, install="npm install -g @anthropic-ai/claude-code")
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "claude")
            script.write_text(f'#!/bin/sh\necho $$ >"$0.pid"\nexec {shlex.join(command)} "$@"\n', "utf-8")
            script.chmod(0o700)
            yield script


@asynccontextmanager
async def _stopped_if_cancelled(launcher: Path) -> AsyncIterator[None]:
    """After a cancellation, the SDK would let Claude Code go on working for five seconds."""
    try:
        yield
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            os.kill(int(launcher.with_suffix(".pid").read_text()), signal.SIGTERM)
        raise
