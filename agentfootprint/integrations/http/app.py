"""The ASGI app: its routes, and who may use them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, create_model

from footprint import Conflict, Deny, Identity, InvalidAnswer, InvalidUsage, NotFound, Result, Runnable
from footprint.errors import MissingExtra, StoreError
from footprint.identity import ANONYMOUS
from footprint.pauses import Pause
from footprint.records import Status
from footprint.threads import resolved

try:
    from starlette.applications import Starlette
    from starlette.exceptions import HTTPException
    from starlette.requests import ClientDisconnect, Request
    from starlette.responses import Response, StreamingResponse
    from starlette.routing import Route
except ImportError as error:
    raise MissingExtra("Serving over HTTP", "http") from error

from . import bodies
from .ag_ui import RunInput, Translator
from .buffer import Buffer
from .feed import PAST_ALL_TOKENS, START, Cursor, Entry, Feed, Frames, Position, position_of
from .public import Json
from .runs import Runs, logger
from .sse import dumps

_STATUSES = {NotFound: 404, Conflict: 409, InvalidAnswer: 422}
_STREAM_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_ANSWERS, _RUN_INPUT = TypeAdapter(bodies.Answers), TypeAdapter(RunInput)
_NOTHING, _LISTING = TypeAdapter(bodies.Closed), TypeAdapter(bodies.Listing)


class AgentApp(Starlette):
    """Serves an agent, a composition or a chart. Run it with any ASGI server, or mount it in FastAPI.

    Args:
        identity: From a request to its sender's Identity. None refuses the request with 401.
        deps: From a request to the run's deps.
        may_answer: `(request, pause, answer)` says whether this client may give this answer.
        input_type: Validates `input` as this type, in place of text and parts.
        expose: Patterns of event types that clients get with all their fields, such as "tool.end".
        max_body: The most bytes in a request's body.
        buffer_bytes: About how much memory the events of runs that are at rest may take.
        keep_seconds: How long those events are kept.
        shutdown_seconds: How long live runs may go on at shutdown before they are stopped.
    """

    def __init__(
        self,
        agent: Runnable[Any],
        *,
        identity: Callable[[Request], Identity | Awaitable[Identity | None] | None] | None = None,
        deps: Callable[[Request], Any] | None = None,
        may_answer: Callable[[Request, Pause, Any], bool | Awaitable[bool]] = bodies.plain_answers_only,
        input_type: Any = None,
        expose: Sequence[str] = (),
        max_body: int = 1 << 20,
        buffer_bytes: int = 32 << 20,
        keep_seconds: float = 300,
        shutdown_seconds: float = 10,
    ) -> None:
        if not isinstance(agent, Runnable):
            raise InvalidUsage(f"AgentApp serves a built agent, composition or chart, not {agent!r:.80}.")
        for name, given in {"identity": identity, "deps": deps, "may_answer": may_answer}.items():
            if given is not None and not callable(given):
                raise InvalidUsage(f"{name}= takes a function of the request, such as lambda request: ...")
        if agent.needs_deps and deps is None:
            raise InvalidUsage(f"{agent.needs_deps.name!r} needs deps. Pass deps=lambda request: ...")
        self.agent, self._identity, self._deps, self._may_answer = agent, identity, deps, may_answer
        self._max_body, self._shutdown_seconds = max_body, shutdown_seconds
        self._takes_text = input_type is None
        start = create_model("Start", __base__=bodies.Closed, input=(input_type or bodies.Content, ...))
        self._start_body: TypeAdapter[Any] = TypeAdapter(start)
        self._runs = Runs(
            agent, [expose] if isinstance(expose, str) else expose, Buffer(buffer_bytes, keep_seconds)
        )
        routes = [
            Route("/runs", self._start, methods=["POST"]),
            Route("/ag-ui", self._ag_ui, methods=["POST"]),
            Route("/runs/{id}/events", self._events),
            Route("/runs/{id}/answers", self._answer, methods=["POST"]),
            Route("/runs/{id}/recover", self._recover, methods=["POST"]),
            Route("/runs/{id}/cancel", self._cancel, methods=["POST"]),
            Route("/runs/{id}/pauses", self._pauses_of_run),
            Route("/runs/{id}", self._get),
            Route("/runs", self._list),
            Route("/pauses", self._pauses),
        ]
        refusals = dict.fromkeys([HTTPException, ClientDisconnect, StoreError, *_STATUSES], _refuse)
        super().__init__(routes=routes, exception_handlers=refusals, lifespan=self.lifespan)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Holds the agent open. A mounted app isn't told of shutdown, so give this to the outer one."""
        async with AsyncExitStack() as stack:
            if isinstance(self.agent, AbstractAsyncContextManager):
                await stack.enter_async_context(self.agent)
            stack.push_async_callback(self._runs.close, self._shutdown_seconds)
            yield

    async def _start(self, request: Request) -> Response:
        who = await self._who(request)
        given = (await bodies.read(request, self._start_body, self._max_body)).input
        input = bodies.user_message(given) if self._takes_text else given
        feed = await self._runs.start(input, who, await self._deps_for(request))
        return self._accepted(request, _admitted(feed), START)

    async def _events(self, request: Request) -> Response:
        feed = await self._runs.find(request.path_params["id"], await self._who(request))
        last = request.headers.get("last-event-id") or request.query_params.get("after")
        if (after := position_of(last) if last else START) is None:
            raise HTTPException(400, "Last-Event-ID must be the id of an event of this run.")
        goes_on = feed.writers or feed.summary["status"] == "running"
        if goes_on and after[2] == PAST_ALL_TOKENS:  # it has been told of a crash
            goes_on = feed.writers or not await self._runs.has_crashed(feed.run_id, feed.owner)
        if not (goes_on or Cursor(feed, after).is_behind):
            return Response(status_code=204)  # which tells an EventSource not to connect again
        return self._stream(feed, after, Frames(feed.view))

    async def _answer(self, request: Request) -> Response:
        who, run_id = await self._who(request), request.path_params["id"]
        given = (await bodies.read(request, _ANSWERS, self._max_body)).answers
        feed = await self._runs.find(run_id, who)
        pauses = bodies.pauses_named(given, await self._runs.open_pauses(feed))
        answers = {id: bodies.answer_of(pause, given[id]) for id, pause in pauses.items()}
        return self._accepted(request, feed, await self._resume(request, feed, pauses, answers))

    async def _recover(self, request: Request) -> Response:
        who = await self._who(request)
        await bodies.read(request, _NOTHING, self._max_body)  # JSON, which no other site's form can send
        feed = await self._runs.find(request.path_params["id"], who)
        feed, after = await self._runs.recover(feed, await self._deps_for(request))
        return self._accepted(request, _admitted(feed), after)

    async def _cancel(self, request: Request) -> Response:
        feed = await self._runs.find(request.path_params["id"], await self._who(request))
        await self._runs.cancel(feed)
        return _json(await self._runs.summary(feed))

    async def _get(self, request: Request) -> Response:
        return _json(await self._summary(request))

    async def _pauses_of_run(self, request: Request) -> Response:
        return _json({"pauses": (await self._summary(request))["pauses"]})

    async def _list(self, request: Request) -> Response:
        return _json(await self._page(request))

    async def _pauses(self, request: Request) -> Response:
        page = await self._page(request, "paused")
        pauses = [{"run_id": run["run_id"], **pause} for run in page.pop("runs") for pause in run["pauses"]]
        return _json({"pauses": pauses, **page})

    async def _ag_ui(self, request: Request) -> Response:
        who = await self._who(request)
        body = await bodies.read(request, _RUN_INPUT, self._max_body)
        who = who if who.conversation else _in_conversation(who, body.thread_id)
        if not body.resume:
            feed = await self._runs.start(body.new_message(), who, await self._deps_for(request))
            return self._stream(_admitted(feed), START, Translator(body, feed))

        paused: list[Result[Any]] = await self.agent.runs(status="paused", identity=who)
        if not (paused := [result for result in paused if not result.journal.fork]):
            raise Conflict("This thread has no open interrupt.")
        entries = {entry.interrupt_id: entry for entry in body.resume}
        pauses, answers = bodies.pauses_named(entries, paused[-1].pauses), dict[str, Any]()
        for id, pause in pauses.items():
            entry = entries[id]
            answers[id] = bodies.answer_of(pause, entry.payload) if entry.status == "resolved" else Deny()
        feed = await self._runs.find(paused[-1].run_id, who)
        if any(pauses[id].kind == "question" and isinstance(answers[id], Deny) for id in pauses):
            after = feed.last
            await self._runs.cancel(feed)  # the run can't go on without that answer
        else:
            after = await self._resume(request, feed, pauses, answers)
        return self._stream(feed, after, Translator(body, feed, after))

    async def _who(self, request: Request) -> Identity:
        """The host's word, which `?conversation=` can only narrow."""
        who = await resolved(self._identity(request)) if self._identity else ANONYMOUS
        if who is None:
            raise HTTPException(401, "Sign in first.")
        if not isinstance(who, Identity):
            raise InvalidUsage(f"The identity function returns an Identity or None, not {who!r:.80}.")
        who = ANONYMOUS if who == Identity() else who
        conversation = request.query_params.get("conversation")
        return who if who.conversation or conversation is None else _in_conversation(who, conversation)

    async def _deps_for(self, request: Request) -> Any:
        return await resolved(self._deps(request)) if self._deps else None

    async def _summary(self, request: Request) -> Json:
        return await self._runs.summary(
            await self._runs.find(request.path_params["id"], await self._who(request))
        )

    async def _page(self, request: Request, status: Status | None = None) -> Json:
        if (who := await self._who(request)) == ANONYMOUS:
            raise HTTPException(403, "Without sign-in, only one conversation is listed. Add ?conversation=.")
        query = bodies.checked(_LISTING, dict(request.query_params), "The query")
        return await self._runs.page(who, status or query.status, query.after, query.limit)

    async def _resume(
        self, request: Request, feed: Feed, pauses: Mapping[str, Pause], answers: Mapping[str, Any]
    ) -> Position:
        for id, pause in pauses.items():
            if not await resolved(self._may_answer(request, pause, answers[id])):
                raise HTTPException(403, f"You may not give that answer to pause {id!r}.")
        return await self._runs.resume(feed, answers, await self._deps_for(request))

    def _accepted(self, request: Request, feed: Feed, after: Position) -> Response:
        if "text/event-stream" in request.headers.get("accept", ""):
            return self._stream(feed, after, Frames(feed.view))
        last = None if after == START else "-".join(map(str, after))
        return _json({"run_id": feed.run_id, "after": last}, 202)

    def _stream(self, feed: Feed, after: Position, spell: Callable[[Sequence[Entry]], str]) -> Response:
        headers = {**_STREAM_HEADERS, "X-Run-Id": feed.run_id}
        return StreamingResponse(self._runs.follow(feed, after, spell), 200, headers, "text/event-stream")


def _admitted(feed: Feed) -> Feed:
    if (seconds := feed.summary.get("retry_after")) is not None:
        headers = {"Retry-After": str(seconds), "X-Run-Id": feed.run_id}
        raise HTTPException(429, f"Too many requests. Try again in {seconds} s.", headers)
    return feed


def _in_conversation(who: Identity, conversation: str) -> Identity:
    try:
        return replace(who, conversation=conversation)
    except InvalidUsage as error:
        raise HTTPException(422, str(error)) from None


def _json(data: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(data), status, {"Cache-Control": "no-store", **(headers or {})}, "application/json")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, StoreError):
        logger.error("%s", error)
        return _json({"error": "The store can't be reached. Try again."}, 503)
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
    return _json({"error": str(error)}, status)
