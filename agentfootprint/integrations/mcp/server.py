"""Any runnable as an MCP server with one tool."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from mcp import MCPError, stdio_server, types
from mcp.server import Server, ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ConfigDict, ValidationError, create_model

from footprint import Conflict, Handle, Identity, InvalidAnswer, InvalidUsage, NotFound, Result, Runnable
from footprint.codec import jsonable
from footprint.threads import resolved

from ...transcript import text_of
from .forms import Declined, answer_of, form_of

logger = logging.getLogger("agentfootprint")
_Request = ServerRequestContext[Any, Any]


def mcp_server(
    agent: Runnable[Any],
    *,
    name: str | None = None,
    description: str | None = None,
    identity: Callable[[_Request], Identity | Awaitable[Identity | None] | None] | None = None,
    deps: Callable[[_Request], Any] | None = None,
    input_type: Any = str,
    elicit: bool = True,
) -> Server[Any]:
    """The SDK's server: pass it to `serve_stdio`, or serve its `.streamable_http_app()`.

    Args:
        name: The tool's name, by default the agent's. It takes one argument, `input`.
        identity: From the SDK's request context to the caller's Identity. None refuses the call.
        deps: From that context to the run's deps.
        input_type: The type of `input`.
        elicit: Put the run's pauses to the client's user. If False, they wait for the host to resume them.
    """
    if not isinstance(agent, Runnable):
        raise InvalidUsage(f"mcp_server serves a built agent, composition or chart, not {agent!r:.80}.")
    if not all(given is None or callable(given) for given in (identity, deps)):
        raise InvalidUsage("identity= and deps= take a function of the request, such as lambda ctx: ...")
    if agent.needs_deps and deps is None:
        raise InvalidUsage(f"{agent.needs_deps.name!r} needs deps. Pass deps=lambda ctx: ...")
    arguments = create_model("Arguments", __config__=ConfigDict(extra="forbid"), input=(input_type, ...))
    tool = types.Tool(
        name=name or re.sub(r"[^A-Za-z0-9_-]", "_", agent.name),
        description=description or f"Hand a task to {agent.name}, which sees nothing but this input.",
        input_schema=arguments.model_json_schema(),
    )

    async def list_tools(request: _Request, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool])

    async def call_tool(
        request: _Request, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.name != tool.name:
            raise MCPError(types.INVALID_PARAMS, f"There is no such tool. This server has {tool.name!r}.")
        try:
            input = dict(arguments.model_validate(params.arguments or {}))["input"]
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:3]]
            return _error(f"Invalid arguments. {'; '.join(faults)}.")
        if isinstance(input, str) and not input.strip():
            return _error("The input is empty.")
        try:
            who = await resolved(identity(request)) if identity else Identity()
            if who is None:
                return _error("Sign in first.")
            given = await resolved(deps(request)) if deps else None
            return await _Call(agent, request, who, given, elicit).make(input, params)
        except NotFound:
            return _error("There is no such run.")
        except Conflict:  # its text shows the pauses, which may be for the host alone
            return _error("This conversation waits for a person's answer, or has gone on without this call.")
        except InvalidAnswer as error:
            return _error(str(error))
        except Exception:
            logger.exception("A call to %s failed.", tool.name)
            return _error("The run failed.")

    @contextlib.asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        async with (
            agent if isinstance(agent, contextlib.AbstractAsyncContextManager) else contextlib.nullcontext()
        ):
            yield

    return Server(agent.name, lifespan=lifespan, on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio(server: Server[Any] | Runnable[Any]) -> None:
    """Serve on this process's stdin and stdout until the client leaves."""
    server = server if isinstance(server, Server) else mcp_server(server)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


class _Call:
    def __init__(self, agent: Runnable[Any], request: _Request, who: Identity, deps: Any, elicit: bool):
        self._agent, self._request, self._who, self._deps = agent, request, who, deps
        offered = (request.session.client_capabilities or types.ClientCapabilities()).elicitation
        self._elicit = elicit and offered is not None and (offered.form is not None or offered.url is None)
        self._steps = 0

    async def make(
        self, input: Any, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.request_state is None:
            result = await self._watch(self._agent.run(input, identity=self._who, deps=self._deps))
        else:
            result = await self._agent.get(params.request_state, identity=self._who)
            if (
                not self._elicit
                or result.status != "paused"
                or result.journal.log.runnable != self._agent.name
            ):
                raise NotFound
            result = await self._answer(result, params.input_responses or {})
        while result.status == "paused" and self._elicit:
            forms = {pause.id: form_of(pause) for pause in result.pauses}
            if self._request.protocol_version in MODERN_PROTOCOL_VERSIONS:
                requests: Any = {id: types.ElicitRequest(params=form) for id, form in forms.items()}
                return types.InputRequiredResult(input_requests=requests, request_state=result.run_id)
            ask, request_id = self._request.session.elicit_form, self._request.request_id
            replies = {id: await ask(f.message, f.requested_schema, request_id) for id, f in forms.items()}
            result = await self._answer(result, replies)
        return self._outcome(result)

    async def _answer(self, result: Result[Any], replies: Mapping[str, Any]) -> Result[Any]:
        try:
            answers = {p.id: answer_of(p, replies[p.id]) for p in result.pauses if p.id in replies}
        except Declined:
            cancelled: Result[Any] = await self._agent.cancel(result.run_id, identity=self._who)
            return cancelled
        if not answers:
            return result
        return await self._watch(
            self._agent.resume(result.run_id, answers, identity=self._who, deps=self._deps)
        )

    async def _watch(self, handle: Handle[Any]) -> Result[Any]:
        """Report progress, which also keeps the client's timeout from running out."""
        async with handle:
            async for event in handle:
                if event.type in ("model.start", "tool.start"):
                    self._steps += 1
                    doing = f"Calling {event.name}" if event.type == "tool.start" else "Thinking"
                    await self._request.session.report_progress(self._steps, message=doing)
        result: Result[Any] = handle.result
        return result

    def _outcome(self, result: Result[Any]) -> types.CallToolResult:
        if result.status == "paused":
            return _error(f"Run {result.run_id} is paused until a person answers. It hasn't finished.")
        if result.status != "done":
            return _error(f"The run stopped before it had an answer: {result.reason}.")
        output = jsonable(result.output) if self._agent.plan.output else "Done."  # never the whole state
        structured: dict[str, Any] = {"structured_content": output} if isinstance(output, dict) else {}
        return types.CallToolResult(content=[types.TextContent(text=text_of(output))], **structured)


def _error(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
