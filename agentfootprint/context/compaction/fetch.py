"""The tool that gives back what compaction took out. It is offered only once something has been."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...messages import Message, Part
from ...models.media import with_files_read
from ...tools import Tool, ToolError
from ..context import Context
from ..prompt import Prompt

PAGE = 8000


async def fetch_result(ctx: Context[Any], number: int, offset: int = 0, length: int = PAGE) -> Any:
    """Read an earlier tool result that was cleared or cut short.

    Args:
        number: Given in the note that stands in for it.
        offset: The first character to read.
        length: How many characters.
    """
    results = _results(ctx.messages)
    if not 1 <= number <= len(results):
        raise ToolError(f"There is no result {number}. They are numbered from 1 to {len(results)}.")
    result = with_files_read(results[number - 1])
    text, end = result.text, offset + length
    if not 0 <= offset <= len(text) or length < 1:
        raise ToolError(f"Result {number} has {len(text)} characters. Ask for a part of those.")
    page = text[offset:end]
    if end < len(text):
        page += f"\n[{len(text) - end} more characters: {FETCH.name}(number={number}, offset={end})]"
    media: list[Part] = [part for part in result.parts if not isinstance(part, str)]
    return [page, *media] if media and not offset else page


FETCH: Tool[..., Any] = Tool(fetch_result, read_only=True)


class Numbering:
    """Each original result with its number, by call id. An id that a given history repeats has None."""

    def __init__(self) -> None:
        self.results: dict[str, tuple[int, Message] | None] = {}
        self._read = self._count = 0

    def rewind(self, intact: int) -> None:
        """No rewrite changes the history."""

    @staticmethod
    def of(prompt: Prompt) -> Mapping[str, tuple[int, Message] | None]:
        self: Numbering = prompt.memo.setdefault(Numbering, Numbering())
        for result in _results(prompt.history[self._read :]):
            self._count += 1
            self.results[result.call_id] = None if result.call_id in self.results else (self._count, result)
        self._read = len(prompt.history)
        return self.results


def _results(history: Sequence[Message]) -> list[Message]:
    return [message for message in history if message.role == "tool"]
