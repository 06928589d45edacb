"""Exceptions on their way into the journal and back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .errors import EffectFailed


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def recorded(error: BaseException) -> dict[str, Any]:
    kind = type(error)
    codes = {k: v for k, v in vars(error).items() if type(v) in (int, bool) and not k.startswith("_")}
    return {"type": kind.__qualname__, "module": kind.__module__, "message": str(error), "codes": codes}


def revived(data: Mapping[str, Any]) -> Exception:
    """An exception that the same `except` clause catches. Nothing is imported and no `__init__` runs."""
    message = data["message"]
    for kind in _loaded(Exception):
        if (kind.__qualname__, kind.__module__) == (data["type"], data["module"]):
            members = {"__str__": lambda _: message, "__repr__": lambda _: f"{data['type']}({message!r})"}
            try:
                twin: Any = type(kind.__name__, (kind,), {**members, "__module__": __name__})
                error: Exception = twin.__new__(twin)
            except TypeError:  # a final class, or one that can't be made empty
                break
            error.args = (message,)
            vars(error).update(data["codes"])
            return error
    return EffectFailed(f"{data['type']}: {message}")


def redacted(error: Exception, scrub: Callable[[str], str]) -> Exception:
    """`error` itself, unless it or a cause says what must be redacted: then a clean twin with no causes."""
    from traceback import format_exception

    if scrub(told := "".join(format_exception(error, limit=0))) == told:
        return error
    return clean_twin(error, scrub)


def clean_twin(error: Exception, scrub: Callable[[str], str]) -> Exception:
    """Of the same type, with its codes and a redacted message, and nothing else."""
    twin = revived({**recorded(error), "message": scrub(str(error))})
    blame(twin, *blamed(error))
    return twin


def _loaded(root: type[Exception]) -> Iterator[type[Exception]]:
    yield root
    for kind in reversed(root.__subclasses__()):  # a class defined again outranks its stale twin
        yield from _loaded(kind)


def blame(error: BaseException, *paths: str) -> None:
    """Remember which failed effects `error` carries, so that going on after it tries them again."""
    vars(error)["_failed_effects"] = [*vars(error).get("_failed_effects", ()), *paths]


def blamed(error: BaseException) -> list[str]:
    paths: dict[str, None] = {}
    todo: list[BaseException | None] = [error]
    seen: set[int] = set()
    while todo:
        if (current := todo.pop()) is not None and id(current) not in seen:
            seen.add(id(current))
            paths.update(dict.fromkeys(vars(current).get("_failed_effects", ())))
            todo.append(current.__cause__ or current.__context__)
            if isinstance(current, BaseExceptionGroup):
                todo += current.exceptions
    return list(paths)


def is_revived(error: BaseException) -> bool:
    """Whether it comes from the journal, and so has been reported before."""
    return type(error).__module__ == __name__ or isinstance(error, EffectFailed)
