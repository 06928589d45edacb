"""Running a set of cases, and scoring each."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Unpack

from footprint import Flowchart, InvalidUsage, Result, RunFailed, Scope
from footprint.runnable import Common, Runnable

from ..context.context import Context
from .scorers import Sample, Score, Scored, Scorer, ScorerErrored, Scoring, calls_in


@dataclass(frozen=True, slots=True)
class Case:
    input: Any
    expected: Any = None


@dataclass(frozen=True, slots=True)
class Outcome:
    case: Case
    result: Result[Any]
    scores: Mapping[str, Score]
    """By scorer. A scorer that failed, or a run that gave no output, scores zero."""

    @property
    def passed(self) -> bool:
        return all(score.passed for score in self.scores.values())


@dataclass(frozen=True, slots=True, repr=False)
class Report:
    outcomes: Sequence[Outcome]

    @property
    def passed(self) -> bool:
        return all(outcome.passed for outcome in self.outcomes)

    @property
    def means(self) -> dict[str, float]:
        values = defaultdict(list)
        for outcome in self.outcomes:
            for name, score in outcome.scores.items():
                values[name].append(score.value)
        return {name: fmean(each) for name, each in values.items()}

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        means = ", ".join(f"{name} {mean:.2f}" for name, mean in self.means.items())
        lines = [
            f"{sum(each.passed for each in self.outcomes)} of {len(self.outcomes)} cases passed: {means}"
        ]
        lines += [
            f"{each.case.input!r:.80} failed {name}{': ' * bool(score.reason)}{score.reason}"
            for each in self.outcomes
            for name, score in each.scores.items()
            if not score.passed
        ]
        return "\n".join(lines)


async def evaluate(
    runnable: Runnable[Any],
    cases: Iterable[Case | str],
    *scorers: Scorer,
    concurrency: int = 4,
    recorder: Any = None,
    **common: Unpack[Common],
) -> Report:
    """Run each case and score it, in one journal a case. `recorder` hears their events."""
    grader, given = Scoring(scorers), [case if isinstance(case, Case) else Case(case) for case in cases]
    if not given or isinstance(cases, str) or concurrency < 1:
        raise InvalidUsage("evaluate() needs a list of one or more cases, and a concurrency of 1 or more.")
    slots = asyncio.Semaphore(concurrency)

    async def outcome(case: Case) -> Outcome:
        async def attempt(scope: Scope) -> None:
            output = await scope.call(runnable, case.input)
            scope.frame.run.model = None  # `model=` is for what is tested, and a judge keeps its own
            await grader.grade(Context(scope), Sample(case.input, output, calls_in(scope), case.expected))

        chart = Flowchart.create("eval", deps_type=runnable.needs_deps and runnable.needs_deps.deps_type)
        for redact in runnable.plan.redactors:  # else the journal and a judge would get the case as it is
            chart.redact(redact)
        if recorder:
            chart.recorder(recorder)
        async with slots:
            try:
                result = await chart.stage(attempt).build().run(**common)
            except RunFailed as failure:
                result = failure.result
        return Outcome(case, result, _scores(result, grader.scorers))

    return Report(await asyncio.gather(*map(outcome, given)))


def _scores(result: Result[Any], names: Iterable[str]) -> dict[str, Score]:
    why = f"the run is {result.status}{f' ({result.reason})' if result.reason else ''}"
    scores = dict.fromkeys(names, Score(0, why, False))
    for event in (event for event in result.trace.events if event.path.count("#") == 1):
        if isinstance(event, Scored):
            scores[event.scorer] = Score(event.score, event.reason, event.passed)
        elif isinstance(event, ScorerErrored):
            scores[event.scorer] = Score(0, event.error, False)
    return scores
