"""What effects consume, and how much a run may."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from typing import Any

from .errors import InvalidUsage
from .records import Finish, Record


@dataclass(frozen=True, slots=True)
class Usage:
    """`input_tokens` counts all input, cached or not. `cost` is in US dollars; None means unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def row(self) -> tuple[Any, ...]:
        cost = self.cost if self.cost is None else float(self.cost) or 0
        return self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens, cost

    def __add__(self, other: Usage) -> Usage:
        pairs = zip(self.row(), other.row(), strict=True)
        total: list[Any] = [None if a is None or b is None else a + b for a, b in pairs]
        return Usage(*total)


def usage_of(records: Iterable[Record], prefix: str = "") -> Usage:
    """The sum over the effects whose paths start with `prefix`."""
    rows = [r.usage for r in records if type(r) is Finish and r.usage and r.path.startswith(prefix)]
    total: list[Any] = [None if None in column else sum(column) for column in zip(*rows, strict=True)]
    return Usage(*total) if total else Usage(cost=0.0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Reaching a limit stops the run with that limit's name as the reason. None leaves the default."""

    iterations: int | None = None
    """Model calls by each agent (50)."""
    revisions: int | None = None
    """Times in a row that a model is sent back over invalid output or arguments (3)."""
    steps: int | None = None
    """Passes through each loop of a chart (100,000)."""
    cost: float | None = None
    """US dollars, sub-agents included."""
    tokens: int | None = None
    """Input and output tokens, sub-agents included."""
    seconds: float | None = None
    """Running time since the run was last started, resumed or recovered."""

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if isinstance(value, Decimal):
                object.__setattr__(self, name, value := float(value))
            if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
                raise InvalidUsage(f"The limit {name}={value!r} must be a number, zero or more.")

    def given(self) -> dict[str, Any]:
        return {name: value for name in _NAMES if (value := getattr(self, name)) is not None}

    def updated(self, changes: Limits | Mapping[str, Any] | None) -> Limits:
        given = changes.given() if isinstance(changes, Limits) else changes
        if not given:
            return self
        if not isinstance(given, Mapping):
            raise InvalidUsage(f"Limits go by name, as in Limits(iterations=5), not {given!r:.80}.")
        if unknown := set(given) - set(_NAMES):
            raise InvalidUsage(f"Unknown limit {min(unknown)!r}. The limits are {', '.join(_NAMES)}.")
        return replace(self, **given)


_NAMES = [field.name for field in fields(Limits)]
NO_LIMITS = Limits()


class Budget:
    """The limits of one run or subflow, and what has been spent under its path."""

    def __init__(self, limits: Limits, prefix: str, start: int) -> None:
        self.limits = limits
        self.prefix = prefix
        self._counted = start
        self._tokens = 0
        self._cost = 0.0

    def exhausted(self, records: Sequence[Record]) -> str | None:
        """The name of the spending limit that has been reached, if any."""
        cost, tokens = self.limits.cost, self.limits.tokens
        if cost is None and tokens is None:
            return None
        for record in records[self._counted :]:
            if type(record) is Finish and record.usage and record.path.startswith(self.prefix):
                usage = Usage(*record.usage)
                self._tokens += usage.total_tokens
                self._cost += usage.cost or 0
        self._counted = len(records)
        if cost is not None and self._cost >= cost:
            return "cost"
        return "tokens" if tokens is not None and self._tokens >= tokens else None
