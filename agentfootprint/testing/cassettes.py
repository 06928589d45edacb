"""Record a run once, and replay it from then on. A cassette is a saved trace."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar, Unpack, get_args

from footprint import Diverged, InvalidUsage, NotFound, Pause, Runnable
from footprint.blocking import block_on
from footprint.frozen import same, scrubber
from footprint.runnable import Common
from footprint.threads import resolved

from ..result import Trace
from .offline import real_providers

Mode = Literal["once", "never", "always"]
R = TypeVar("R")


class Cassette:
    """`record` says when to run for real: "once" if the file is missing, "never" or "always"."""

    def __init__(self, path: str | os.PathLike[str], *, record: Mode = "once") -> None:
        if record not in get_args(Mode):
            raise InvalidUsage(f"record= is one of {', '.join(get_args(Mode))}, not {record!r}.")
        self.path, self.record = Path(path), record

    async def run(
        self,
        runnable: Runnable[Any, R],
        input: Any = None,
        *,
        state: Any = None,
        answer: Callable[[Pause], Any] | None = None,
        **common: Unpack[Common],
    ) -> R:
        """Replay the recording, or else make it. While it is made, `answer(pause)` answers each pause."""
        if self.record != "always" and self.path.exists():
            return await self._replay(runnable, input, state, common)
        if self.record == "never":
            raise NotFound(f"There is no cassette {self.path}, and recording is off. Record and commit it.")
        with real_providers():
            result: Any = await runnable.run(input, state=state, **common)
            while answer and result.status == "paused":
                answers = {pause.id: await resolved(answer(pause)) for pause in result.pauses}
                result = await runnable.resume(result.run_id, answers, **common)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        result.trace.save(self.path)
        recorded: R = result
        return recorded

    def run_sync(self, runnable: Runnable[Any, R], input: Any = None, **options: Any) -> R:
        return block_on(self.run(runnable, input, **options))

    async def _replay(self, runnable: Runnable[Any, R], input: Any, state: Any, common: Common) -> R:
        trace, plan = Trace.load(self.path), runnable.plan
        recorded = trace.journal.opening.state
        try:
            # A replay starts from the recorded input, so it would never notice another.
            for key, value in plan.initial_state(scrubber(plan.redactors), input, state, recorded).items():
                if not same(value, recorded.get(key)):
                    raise Diverged(f"The recording's {key.lstrip('@')} is {recorded.get(key)!r:.200}.")
            return await runnable.replay(trace, **common)
        except Diverged as error:
            cure = f"If the change is meant, delete {self.path} to record it again."
            raise Diverged(f"{error}\n{cure}", error.path) from None
