"""How large a prompt and its exchanges are. Each message is measured once, however long the run."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from ...messages import Media, Message
from ...models.media import is_text_file
from ..prompt import Prompt

BYTES_PER_TOKEN = 4
_IMAGE_TOKENS = 1500
_FILE_BYTES_PER_TOKEN = 30
_WORTH_CLEARING = 50


def tokens_in(text: str) -> int:
    """An estimate, since the model's own tokenizer isn't at hand."""
    return -(-len(text if text.isascii() else text.encode(errors="replace")) // BYTES_PER_TOKEN)


def _media_tokens(media: Media) -> int:
    if media.type == "image" or media.data is None:
        return _IMAGE_TOKENS
    return len(media.data) // (BYTES_PER_TOKEN if is_text_file(media) else _FILE_BYTES_PER_TOKEN)


def _tokens(message: Message) -> int:
    tokens = sum(tokens_in(p) if isinstance(p, str) else _media_tokens(p) for p in message.parts)
    for call in message.calls:
        tokens += tokens_in(f"{call.name}{call.args}")
    if message.native or message.added:
        tokens += tokens_in(f"{message.native}{message.added}")
    return tokens + 3


class Gauge:
    """The size of the whole prompt."""

    def __init__(self) -> None:
        self._tokens = self._counted = 0
        self._intact: int | None = 0
        """What the rewrites since the last count have left as it was, if there were any."""

    def rewind(self, intact: int) -> None:
        self._intact = intact if self._intact is None else min(intact, self._intact)

    def _start(self, prompt: Prompt, intact: int) -> None:
        head = prompt.head
        self._tokens = tokens_in(f"{head.get('system')}{head.get('tools')}{head.get('output')}")
        self._counted, self._intact = 0, None
        if intact:
            opening = prompt.messages[: len(head.get("messages", ()))]
            self._tokens += sum(map(_tokens, opening)) + Outline.of(prompt).before[intact]
            self._counted = len(opening) + intact

    @staticmethod
    def tokens(prompt: Prompt) -> int:
        gauge: Gauge = prompt.memo.get(Gauge) or prompt.memo.setdefault(Gauge, Gauge())
        if gauge._intact is not None:
            gauge._start(prompt, gauge._intact)
        total = gauge._tokens
        for count, message in enumerate(prompt.messages[gauge._counted :], gauge._counted + 1):
            total += 0 if message.passing else message.cached(_tokens, _tokens)
            if message.role == "assistant":  # what follows the last reply may still move
                gauge._tokens, gauge._counted = total, count
        return total


class Outline:
    """`prompt.kept` as exchanges. One is a reply, with what prompted it and the results of its calls."""

    def __init__(self) -> None:
        self.before = [0]
        """For each position, the tokens before it."""
        self.replies: list[int] = []
        self.ends: list[int] = []
        """For each exchange, the position after it."""
        self.large_results: list[int] = []
        self.questions: set[int] = set()
        """A cut may fall before these too, so that a message too large to answer can be left behind."""
        self._folded = 0

    @staticmethod
    def of(prompt: Prompt) -> Outline:
        outline: Outline = prompt.memo.get(Outline) or prompt.memo.setdefault(Outline, Outline())
        if outline._folded != prompt.folded:
            outline._extend(prompt.shown)
            outline._folded = prompt.folded
        return outline

    def rewind(self, intact: int) -> None:
        exchanges = bisect_left(self.replies, intact)
        del self.replies[exchanges:], self.ends[exchanges:]
        if not intact:
            self.questions.clear()

    def _extend(self, shown: Sequence[Message]) -> None:
        start = self.unseen  # what follows the last reply may have been shortened since
        del self.before[start + 1 :], self.large_results[bisect_left(self.large_results, start) :]
        for at, message in enumerate(shown[start:], start):
            tokens = message.cached(_tokens, _tokens)
            self.before.append(self.before[-1] + tokens)
            if message.role == "assistant":
                self.replies.append(at)
                self.ends.append(at + 1)
            elif message.role == "tool":
                self.ends[-1] = at + 1
                if tokens > _WORTH_CLEARING:
                    self.large_results.append(at)
            elif not message.injection:
                self.questions.add(at)

    @property
    def total(self) -> int:
        return self.before[-1]

    @property
    def unseen(self) -> int:
        """Where the entries begin that the model hasn't yet answered."""
        return self.replies[-1] + 1 if self.replies else 0

    def size(self, at: int) -> int:
        return self.before[at + 1] - self.before[at]

    def age(self, at: int) -> int:
        """1 for an entry of the last exchange, 2 for one of the exchange before, and so on."""
        return len(self.ends) - bisect_left(self.ends, at + 1)

    def cut_leaving(self, exchanges: int) -> int:
        """Where the last `exchanges` begin."""
        return self.ends[-exchanges - 1] if len(self.ends) > exchanges else 0

    def cut_within(self, tokens: float) -> int:
        """The earliest cut that leaves at most `tokens`, or else only what the model must answer now."""
        cuts = sorted({0, *self.ends, *self.questions} - {len(self.before) - 1})
        return next((cut for cut in cuts if self.total - self.before[cut] <= tokens), cuts[-1])
