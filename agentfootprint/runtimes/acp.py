"""Coding agents whose headless interface is the Agent Client Protocol."""

from __future__ import annotations

import os
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .runtime import Runtime
from .turn import Permission, Turn, TurnFailed

if TYPE_CHECKING:
    from acp.connection import Connection

CHUNKS = ("agent_message_chunk", "agent_thought_chunk")


class AcpRuntime(Runtime):
    @abstractmethod
    def launch(self, scratch: Path) -> tuple[Sequence[str], dict[str, str]]:
        """The command that serves the protocol on stdio, and its variables. `scratch` lasts for the turn."""

    async def take(self, turn: Turn) -> str:
        self.require("acp", "acp")
        from acp import RequestError, spawn_stdio_transport
        from acp.connection import Connection

        client = _Client(turn)
        with (
            tempfile.TemporaryDirectory() as scratch,
            Path(scratch, "stderr").open("w+", errors="replace") as log,
        ):
            command, variables = self.launch(Path(scratch))
            cwd, env = self.directory(), {**os.environ, **variables}
            spawned = spawn_stdio_transport(*command, env=env, cwd=cwd, stderr=log.fileno())
            async with (
                spawned as (reader, writer, process),
                Connection(client.handle, writer, reader) as connection,
            ):
                try:
                    return await client.converse(connection, cwd)
                except RequestError as error:
                    raise TurnFailed(f"{error} {error.data or ''}".strip()) from None
                except ConnectionError as error:
                    log.seek(0)
                    raise ConnectionError("".join([f"{error}\n", *log.readlines()[-10:]])) from None
                finally:
                    if process.returncode is None:
                        process.terminate()


class _Client:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.is_live = False  # loading a session replays its history, which isn't this turn's
        self.is_stopped = False
        self.chunk_kind, self.chunks = "", list[str]()
        self.answer = ""

    async def converse(self, connection: Connection, cwd: str) -> str:
        self.connection = connection
        send, session = connection.send_request, self.turn.session
        hello = await send("initialize", {"protocolVersion": 1, "clientCapabilities": {}})
        place = {"cwd": cwd, "mcpServers": []}
        if session is None:
            session = (await send("session/new", place))["sessionId"]
        else:
            can_resume = "resume" in hello.get("agentCapabilities", {}).get("sessionCapabilities", {})
            await send("session/resume" if can_resume else "session/load", {"sessionId": session, **place})
        await self.turn.begin(session)
        self.is_live = True
        # A prompt that starts with a slash would run as a command.
        label = "Message: " if self.turn.prompt.lstrip().startswith("/") else ""
        prompt = [{"type": "text", "text": label + self.turn.prompt}]
        result = await send("session/prompt", {"sessionId": session, "prompt": prompt})
        self._flush()
        self.turn.emit({"type": "result", **result})
        if result["stopReason"] != "end_turn" and not self.is_stopped:
            raise TurnFailed(f"The turn ended early: {result['stopReason']}.")
        return self.answer

    async def handle(self, method: str, params: Any, is_notification: bool) -> Any:
        from acp import RequestError

        if method == "session/request_permission":
            return {"outcome": await self._decide(params)}
        if not is_notification:
            raise RequestError.method_not_found(method)
        if method == "session/update" and self.is_live:
            self._update(params["update"])
        return None

    def _update(self, update: dict[str, Any]) -> None:
        kind = update["sessionUpdate"]
        if kind != self.chunk_kind:
            self._flush()
        if kind in CHUNKS:
            self.chunk_kind = kind
            self.chunks.append(update["content"].get("text", ""))
        elif kind != "available_commands_update":  # a menu for editors, the same on every turn
            self.turn.emit({"type": kind, **update})

    def _flush(self) -> None:
        """Emit a run of chunks as one record, since a secret that is cut in two could not be masked."""
        if text := "".join(self.chunks):
            content = {"type": "text", "text": text}
            self.turn.emit({"type": self.chunk_kind, "sessionUpdate": self.chunk_kind, "content": content})
            if self.chunk_kind == "agent_message_chunk":
                self.answer = text
        self.chunks.clear()

    async def _decide(self, params: dict[str, Any]) -> dict[str, Any]:
        self._flush()
        call = params["toolCall"]
        once = [option["optionId"] for option in params["options"] if option["kind"] == "allow_once"]
        permission = Permission(
            call.get("kind") or "other",
            call.get("rawInput") or {"title": call.get("title")},
            call["toolCallId"],
        )
        if await self.turn.permit(permission) and once:
            return {"outcome": "selected", "optionId": once[0]}
        self.is_stopped = True
        await self.connection.send_notification("session/cancel", {"sessionId": params["sessionId"]})
        return {"outcome": "cancelled"}
