"""`agentfootprint worker`."""

from __future__ import annotations

import asyncio
import contextlib
import signal
from typing import Annotated

import typer

from .loading import Deps, load_deps, load_runnable
from .serve import collect_less_often
from .terminal import tell


def worker(
    agents: Annotated[
        list[str], typer.Argument(help="Each agent, chart or composition, as module:attribute.")
    ],
    address: Annotated[str | None, typer.Option(help="host:port. The default is $TEMPORAL_ADDRESS.")] = None,
    task_queue: str = "agentfootprint",
    deps: Deps = None,
) -> None:
    """Work on runs from Temporal until interrupted. Runs in hand then pass to another worker."""
    from ..integrations.temporal import serve

    collect_less_often()
    runnables = [load_runnable(name) for name in agents]

    async def work() -> None:
        serving = asyncio.ensure_future(
            serve(*runnables, temporal=address, task_queue=task_queue, deps=await load_deps(deps))
        )
        with contextlib.suppress(NotImplementedError):  # Windows has no SIGTERM to handle
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
        tell(f"Working on {', '.join(each.name for each in runnables)} from the queue {task_queue!r}.")
        await serving

    with contextlib.suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(work())
