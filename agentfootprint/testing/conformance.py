"""Running a conformance suite."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


async def run_checks(
    subject: object,
    checks: Iterable[Callable[[T], Awaitable[None]]],
    new_trial: Callable[[], T],
    clean_up: Callable[[T], Awaitable[object]] | None = None,
) -> None:
    """Give each check a trial of its own, and raise one `AssertionError` that names all that failed."""
    failures: dict[str, Exception] = {}
    for check in checks:
        trial = new_trial()
        try:
            await check(trial)
        except Exception as error:
            failures[check.__name__.replace("_", " ")] = error
        if clean_up:
            with suppress(Exception):
                await clean_up(trial)
    if failures:
        lines = [f"- {promise}: {type(error).__name__}: {error}" for promise, error in failures.items()]
        message = "\n".join([f"{type(subject).__name__} fails these checks:", *lines])
        raise AssertionError(message) from next(iter(failures.values()))


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"expected {expected!r:.300}, got {actual!r:.300}")
