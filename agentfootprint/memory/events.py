"""What memory and retrieval report."""

import logging
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager

from footprint import Event, InvalidUsage, Scope
from footprint.errors import MissingExtra
from footprint.failures import describe, is_revived

logger = logging.getLogger("agentfootprint.memory")


class MemoryRecalled(Event, type="memory.recall"):
    """Memories were put in the prompt. `runs` are the runs that made them."""

    memory: str
    ids: Sequence[str]
    runs: Sequence[str | None]


class MemoryWritten(Event, type="memory.write"):
    """A finished run was remembered."""

    memory: str
    added: Sequence[str]
    removed: Sequence[str]


class MemoryFailed(Event, type="error.memory"):
    """A recall or a write failed, and the run went on without it."""

    memory: str
    operation: str
    error: str


class EmbeddingStarted(Event, type="embedding.start"):
    """Texts went to an embedder during a run: a query, or else things to store."""

    model: str
    texts: int
    query: bool


class EmbeddingEnded(Event, type="embedding.end"):
    """Their vectors came back."""

    model: str
    texts: int
    dimensions: int
    seconds: float


class EmbeddingErrored(Event, type="error.embedding"):
    """The embedder failed."""

    model: str
    error: str


def report(
    scope: Scope, memory: str, operation: str, problem: Exception | str, known: Container[str] = ()
) -> str:
    """Record a problem, and return its text. One that is already `known` is no cause for another warning."""
    text = problem if isinstance(problem, str) else describe(problem)
    if isinstance(problem, str) or not is_revived(problem):
        level = logging.DEBUG if text in known else logging.WARNING
        logger.log(level, "The %s of %s met a problem: %s", operation, memory, scope.frame.scrub(text))
    scope.emit(MemoryFailed.type, memory=memory, operation=operation, error=text)
    return text


@contextmanager
def surviving_outages(scope: Scope, memory: str) -> Iterator[None]:
    """Around a recall. A mistake in the set-up still fails the run, which has done no work yet."""
    try:
        yield
    except (InvalidUsage, MissingExtra):
        raise
    except Exception as error:
        report(scope, memory, "recall", error)
