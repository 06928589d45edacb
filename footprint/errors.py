"""Every error that the package raises on purpose."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .result import Result


class FootprintError(Exception):
    """The root of all our errors."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Whatever its constructor takes, it can come back from a pool of processes."""
        return _blank, (type(self),), {**vars(self), "args": self.args}


def _blank(kind: type[Exception]) -> Exception:
    return kind.__new__(kind)


class InvalidUsage(FootprintError, ValueError):
    """A call or a definition that can't work as written."""


class InvalidChart(InvalidUsage):
    """`build()` found a malformed chart."""


class InvalidValue(FootprintError, TypeError):
    """A value that would not read the same after a restore."""


class ReadOnly(FootprintError, TypeError):
    """An attempt to change recorded data in place."""


class MissingKey(FootprintError, KeyError):
    """A read of a key that nothing wrote."""

    __str__ = Exception.__str__


class MissingExtra(FootprintError, ImportError):
    """An optional dependency isn't installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs the {extra!r} extra: install agentfootprint[{extra}].")


class WriteClash(FootprintError):
    """Concurrent branches wrote one key in ways that don't combine."""


class Conflict(FootprintError):
    """Someone else got there first."""


class Diverged(FootprintError):
    """Today's code doesn't match the recording."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


class NotFound(FootprintError, LookupError):
    """No such run within the caller's identity."""


class InvalidAnswer(FootprintError, ValueError):
    """An answer that fits no open pause. The run stays paused."""


class NotDone(FootprintError):
    """The output of a run that has none yet."""


class Denied(FootprintError):
    """A person refused this effect."""


class OutcomeUnknown(FootprintError):
    """Raise it from an effect that may or may not have acted, to put that effect in doubt."""


class ResultLost(InvalidValue, OutcomeUnknown):
    """An effect acted, but its result can't be recorded. So an effect around it is in doubt."""


class EffectFailed(FootprintError):
    """A recorded failure whose own exception class isn't loaded in this process."""


class StoreError(FootprintError):
    """The store can't be reached or written."""


class DamagedRecord(FootprintError, ValueError):
    """Stored data is damaged, cut off, or in a newer format."""


class RunFailed(FootprintError):
    """A run ended in an exception, which is the `__cause__`. `result` holds the work so far."""

    def __init__(self, message: str, result: Result[Any]) -> None:
        super().__init__(message)
        self.result = result
