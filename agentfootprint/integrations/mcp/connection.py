"""Connections to one server, and the calls on them. Everything here runs on the home loop."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeAlias

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from footprint import FootprintError, OutcomeUnknown
from footprint.leases import new_id

from ...stores.forking import inherited, watch_forks
from ...tools import ToolError

ANSWER_SECONDS = 3600.0
"""How long a call is held open for a person's answer."""
ATTRIBUTION_SECONDS = 5.0
MAX_TOOLS = 10_000
_HTTP_ERROR = "Server returned an error response"  # the SDK's words for a status that isn't the server's own

Round: TypeAlias = dict[str, Any]
"""What a server wants first: `questions` by key, and its `state` or the `ticket` of an open call."""
Opener: TypeAlias = Callable[..., AbstractAsyncContextManager[Client]]


class MCPUnavailable(FootprintError):
    """An MCP server can't be started, reached or understood."""


class CallLost(Exception):
    """The call that asked a question is no longer open."""


class _Call:
    def __init__(self) -> None:
        self.news: asyncio.Queue[types.CallToolResult | Round | Exception | None] = asyncio.Queue()
        """Progress as None, a Round, and last the result or an exception."""
        self.answer: asyncio.Future[types.ElicitResult] | None = None
        self.task: asyncio.Task[None]
        self.expiry: asyncio.TimerHandle | None = None


class Connection:
    """One task opens it and closes it."""

    def __init__(self, open: Opener, on_change: Callable[[], None]) -> None:
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.calls: dict[str, _Call] = {}
        self._on_change, self._closing = on_change, asyncio.Event()
        self.task = asyncio.create_task(self._hold(open))

    async def close(self, gently: bool) -> None:
        """Gently, calls under way get their chance first: to cut one off would put it in doubt."""
        while gently and (busy := [c.task for c in self.calls.values() if not (c.answer or c.task.done())]):
            await asyncio.wait(busy, timeout=1)
        self._closing.set()
        if not self.client.done():
            self.task.cancel()
        await asyncio.wait([self.task])

    async def _hold(self, open: Opener) -> None:
        failure: BaseException = ConnectionError("it was closed")
        try:
            async with open(elicitation_callback=self._elicit, message_handler=self._hear) as client:
                self.client.set_result(client)
                await self._closing.wait()
        except Exception as error:
            failure = error
        finally:
            if not self.client.done():
                self.client.set_exception(failure)
                self.client.exception()  # there may be nobody left to hear of it
            for call in self.calls.values():
                call.task.cancel()
                call.news.put_nowait(ConnectionError("the connection closed"))

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_change()

    async def _elicit(self, context: object, params: Any) -> types.ElicitResult | types.ErrorData:
        """Before protocol 2026-07-28 a question doesn't name its call.

        So it is passed on only when one call is left: a guess could show one user's question to another.
        """
        if params.mode != "form":
            return types.ElicitResult(action="decline")
        loop = asyncio.get_running_loop()
        deadline = loop.time() + ATTRIBUTION_SECONDS
        askers = {ticket: call for ticket, call in self.calls.items() if not call.answer}
        while len(askers := {t: c for t, c in askers.items() if not c.task.done()}) > 1 and (
            (left := deadline - loop.time()) > 0
        ):
            tasks = [call.task for call in askers.values()]
            await asyncio.wait(tasks, timeout=left, return_when=asyncio.FIRST_COMPLETED)
        if len(askers) != 1 or any(call.answer for call in askers.values()):
            message = "The client can't tell which call this question belongs to. Make the call on its own."
            return types.ErrorData(code=types.INVALID_REQUEST, message=message)
        [(ticket, call)] = askers.items()
        call.answer = loop.create_future()
        call.news.put_nowait({"ticket": ticket, "questions": {"": _question(params)}})
        try:
            return await call.answer
        finally:
            call.answer = None


class Link:
    """A server, through whichever connection works."""

    def __init__(self, open: Opener, label: str, timeout: float, connect_timeout: float, refresh: float):
        self._open, self._label = open, label
        self._timeout, self._connect_timeout, self._refresh = timeout, connect_timeout, refresh
        self._connection: Connection | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._listing: asyncio.Task[list[types.Tool]] | None = None
        self._fresh_until = 0.0
        """Zero once the list, or the connection itself, is in question."""
        watch_forks(self)

    def before_fork(self) -> None:
        """The parent's connection goes on."""

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            inherited.append((self._connection, self._listing, self._closing))
            self._connection, self._listing, self._closing = None, None, set()

    async def tools(self) -> list[types.Tool]:
        """Concurrent runs share one listing. It also shows that the server is alive, or replaces it."""
        now = asyncio.get_running_loop().time()
        if self._listing is None or (self._listing.done() and now >= self._fresh_until):
            self._fresh_until = now + self._refresh
            self._listing = asyncio.create_task(self._list())
        return await asyncio.shield(self._listing)

    async def call(
        self, name: str, args: dict[str, Any], asked: Round, answers: Mapping[str, types.ElicitResult]
    ) -> types.CallToolResult | Round:
        """Make a call, or go on with the one that `asked`."""
        if ticket := asked.get("ticket"):
            if not self._connection or not (call := self._connection.calls.get(ticket)):
                raise CallLost
            if call.answer and not call.answer.done():
                call.answer.set_result(answers[""])
            elif call.news.empty() or call.task.cancelled():
                self._end(self._connection, ticket)
                raise CallLost
            return await self._next(self._connection, ticket)
        options = {"input_responses": dict(answers) or None, "request_state": asked.get("state")}
        try:
            return await self._send(name, args, options)
        except SessionNotFoundError:  # the server restarted, and refused the call unread
            return await self._send(name, args, options)

    async def close(self) -> None:
        if self._connection:
            self._drop(self._connection, gently=False)
        if self._closing:
            await asyncio.wait(self._closing)

    def _stale(self) -> None:
        self._fresh_until = 0

    def _drop(self, connection: Connection, gently: bool = True) -> None:
        self._stale()
        if self._connection is connection:
            self._connection = None
            self._closing.add(task := asyncio.create_task(connection.close(gently)))
            task.add_done_callback(self._closing.discard)

    async def _list(self) -> list[types.Tool]:
        if self._connection:
            with contextlib.suppress(MCPUnavailable):
                return await self._list_on(self._connection)
        self._connection = self._connection or Connection(self._open, self._stale)
        self._fresh_until = asyncio.get_running_loop().time() + self._refresh
        return await self._list_on(self._connection)

    async def _list_on(self, connection: Connection) -> list[types.Tool]:
        tools: dict[str, types.Tool] = {}
        cursors: dict[str | None, None] = {}
        cursor = None
        # A server that is at work on a call may answer nothing else until it is done.
        patience = max(self._connect_timeout, self._timeout * bool(connection.calls))
        try:
            async with asyncio.timeout(patience):
                client = await asyncio.shield(connection.client)
                while cursor not in cursors and client.server_capabilities.tools is not None:
                    cursors[cursor] = None
                    page = await client.list_tools(cursor=cursor)
                    tools |= {tool.name: tool for tool in page.tools}
                    if len(tools) > MAX_TOOLS:
                        raise ValueError(f"it lists more than {MAX_TOOLS:,} tools")
                    cursor = page.next_cursor or None
            return list(tools.values())
        except Exception as error:
            self._drop(connection)
            cause = f"no answer in {patience:g} s" if isinstance(error, TimeoutError) else _cause(error)
            raise MCPUnavailable(
                f"Can't use the MCP server {self._label}: {cause}. Check that it starts and can be reached; "
                "the next run tries again."
            ) from error

    async def _send(self, name: str, args: dict[str, Any], options: Any) -> types.CallToolResult | Round:
        if not self._connection or not self._fresh_until or not self._connection.client.done():
            await self.tools()
        if not (connection := self._connection):
            raise MCPUnavailable(f"The MCP server {self._label} was closed.")
        call, session = _Call(), connection.client.result().session

        async def progress(*_: Any, **__: Any) -> None:
            call.news.put_nowait(None)

        async def send() -> None:
            try:
                outcome = await session.call_tool(
                    name, args, progress_callback=progress, allow_input_required=True, **options
                )
                call.news.put_nowait(
                    _round(outcome) if isinstance(outcome, types.InputRequiredResult) else outcome
                )
            except Exception as error:
                call.news.put_nowait(error)

        connection.calls[ticket := new_id()] = call
        call.task = asyncio.create_task(send())
        return await self._next(connection, ticket)

    async def _next(self, connection: Connection, ticket: str) -> types.CallToolResult | Round:
        call, news = connection.calls[ticket], None
        if call.expiry:
            call.expiry.cancel()
        try:
            while news is None:
                news = await asyncio.wait_for(call.news.get(), self._timeout)
        except TimeoutError:
            self._stale()
            raise OutcomeUnknown(
                f"The MCP server {self._label} was silent for {self._timeout:g} s."
            ) from None
        finally:
            if isinstance(news, dict) and "ticket" in news:
                call.expiry = call.task.get_loop().call_later(ANSWER_SECONDS, self._end, connection, ticket)
            else:
                self._end(connection, ticket)
        if not isinstance(news, Exception):
            return news
        if isinstance(news, SessionNotFoundError):
            self._drop(connection)
        if isinstance(news, ToolError | SessionNotFoundError):
            raise news
        if (
            isinstance(news, MCPError)
            and not isinstance(news, ConnectionClosedError)
            and news.message != _HTTP_ERROR
        ):
            raise ToolError(news.message) from news
        self._stale()  # the next listing shows whether the connection still works
        raise OutcomeUnknown(f"The MCP server {self._label} gave no result: {_cause(news)}.") from news

    def _end(self, connection: Connection, ticket: str) -> None:
        if call := connection.calls.pop(ticket, None):
            call.task.cancel()
            if call.answer and not call.answer.done():
                call.answer.set_result(types.ElicitResult(action="cancel"))


def _question(params: types.ElicitRequestFormParams) -> dict[str, Any]:
    return {"message": params.message, "schema": params.requested_schema}


def _round(result: types.InputRequiredResult) -> Round:
    questions = {}
    for key, request in (result.input_requests or {}).items():
        if not isinstance(request.params, types.ElicitRequestFormParams):
            raise ToolError(f"The tool needs {request.method} in a form that this client doesn't offer.")
        questions[key] = _question(request.params)
    return {"state": result.request_state, "questions": questions}


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).rstrip(".") or type(error).__name__
