"""The `serve` command."""

from __future__ import annotations

import asyncio
import gc
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import Annotated, Any

import typer

from footprint import InvalidUsage, Runnable
from footprint.errors import MissingExtra

from .loading import Deps, load_deps, load_object, load_runnable
from .terminal import tell

_LOOPBACK = ["127.0.0.1", "localhost", "::1"]


def serve(
    target: Annotated[str, typer.Argument(help="An agent, a chart or an AgentApp, as module:attribute.")],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    deps: Deps = None,
    mcp: Annotated[bool, typer.Option("--mcp", help="Be an MCP server on stdin and stdout instead.")] = False,
) -> None:
    """Serve an agent over HTTP, with server-sent events and AG-UI."""
    collect_less_often()
    with redirect_stdout(sys.stderr):  # before there is a loop, since a module may run one of its own
        for name in filter(None, (target, deps)):
            load_object(name)
    # Deps are made on the loop that will use them, as a pool of connections needs.
    with suppress(KeyboardInterrupt):
        asyncio.run(_over_stdio(target, deps) if mcp else _over_http(target, deps, host, port))


def collect_less_often() -> None:
    """For a command that owns its process. Call it before loading the user's code, which may set its own.

    With hundreds of live runs, Python's defaults spend half the CPU on searching them for cycles. The last
    number keeps full collections frequent, without which garbage would pile up between them.
    """
    gc.set_threshold(10_000, 10, 2)


async def _over_stdio(target: str, deps: str | None) -> None:
    from ..integrations.mcp import mcp_server, serve_stdio

    with redirect_stdout(sys.stderr):  # stdout is the protocol's
        server = mcp_server(_runnable(target, deps), deps=await _deps_for(deps))
    await serve_stdio(server)


async def _over_http(target: str, deps: str | None, host: str, port: int) -> None:
    try:
        import uvicorn
        from starlette.applications import Starlette
        from starlette.middleware.trustedhost import TrustedHostMiddleware
    except ImportError as error:
        raise MissingExtra("serve", "http") from error
    from ..integrations.http import AgentApp

    app: Any = load_object(target)
    if not isinstance(app, Starlette):
        app = AgentApp(_runnable(target, deps), deps=await _deps_for(deps))
        if host not in _LOOPBACK:
            tell(f"Warning: anyone who reaches {host} can run this agent. Serve an AgentApp with identity=.")
    elif deps:
        raise InvalidUsage(f"{target!r} is an app, which supplies its own deps. Leave out --deps.")
    if host in _LOOPBACK:  # or a web page could reach it under a name of its own that points here
        app = TrustedHostMiddleware(app, ["127.0.0.1", "localhost", "[::1]"])
    # Streams would otherwise hold up the shutdown for as long as their runs last.
    await uvicorn.Server(uvicorn.Config(app, host, port, timeout_graceful_shutdown=5)).serve()


async def _deps_for(name: str | None) -> Callable[[Any], Any] | None:
    given = await load_deps(name)
    return (lambda request: given) if name else None


def _runnable(target: str, deps: str | None) -> Runnable[Any]:
    if (runnable := load_runnable(target)).needs_deps and not deps:
        raise InvalidUsage(f"{target!r} needs deps. Name them with --deps module:attribute.")
    return runnable
