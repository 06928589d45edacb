"""What a journal already holds, indexed by path for the walk that continues or replays it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .errors import Conflict, InvalidAnswer
from .frozen import freeze
from .pauses import recorded_answer
from .records import (
    Ask,
    Begin,
    Claim,
    Commit,
    End,
    Enter,
    Exit,
    Finish,
    Note,
    Record,
    Suspend,
    ends_stage,
    frame_of,
)

_ALWAYS_NEEDED = (Claim, End, Ask)


@dataclass(slots=True, eq=False, repr=False)
class PastEffect:
    begin: Begin
    attempts: int = 1
    finish: Finish | None = None
    suspended: bool = False
    """Safe to enter again."""
    woken: bool = False
    """A pause inside it was answered since it was suspended."""


def doubt_path(effect: str, attempt: int) -> str:
    return f"{effect}/?in_doubt~{attempt}"


class Past:
    version = 0
    """Goes up whenever `inside` may have changed."""

    def __init__(self) -> None:
        self.commits: dict[str, list[Commit]] = defaultdict(list)
        """By frame, in order."""
        self.opened: dict[str, str] = {}
        """By frame, the last stage that has records inside it."""
        self.inside: dict[str, dict[str, None]] = defaultdict(dict)
        """By scope, the effects, subflows and branches that today's code must reach."""
        self.effects: dict[str, PastEffect] = {}
        self.entered: dict[str, Enter] = {}
        self.exited: set[str] = set()
        self.asks: dict[str, Ask] = {}
        self.notes: dict[str, Note] = {}
        self.open: dict[str, Ask] = {}
        """The pauses that wait for an answer, by id."""
        self.asked_inside: dict[str, dict[str, None]] = {}
        """By scope, the id of each pause at any depth inside it, open or not."""
        self.answers: dict[str, Any] = {}
        self.limits: dict[str, Any] = {}
        self.stops: set[tuple[str, str]] = set()
        """Which frame reached which limit."""
        self.asks_by_id: dict[str, Ask] = {}
        self._seen = 0

    @classmethod
    def of(cls, records: Sequence[Record], *, whole: bool = False) -> Past:
        """Only a replay looks inside the stages that committed, so others skip that part."""
        past = cls()
        settled = 0 if whole else len(records)
        while settled and not ends_stage(records[settled - 1]):
            settled -= 1
        for record in records[:settled]:
            if ends_stage(record):
                past.commits[""].append(record)
            elif type(record) in _ALWAYS_NEEDED or record.path.startswith("@"):
                past._add(record)
        past._seen = settled
        past.catch_up(records)
        return past

    def catch_up(self, records: Sequence[Record]) -> None:
        for record in records[self._seen :]:
            self._add(record)
        self._seen = len(records)
        self.version += 1

    def reopen(self, names: Iterable[str]) -> None:
        """Forget answers that were refused, and failures that are to be tried again."""
        for name in names:
            if name in self.answers:
                del self.answers[name]
                self.open[name] = self.asks_by_id[name]
            elif (effect := self.effects.get(name)) and not self._was_left_in_doubt(name, effect):
                effect.finish, effect.suspended, effect.woken = None, True, True
                self.inside[name.rpartition("/")[0]].pop(name, None)
                self.version += 1

    def _was_left_in_doubt(self, path: str, effect: PastEffect) -> bool:
        """Its failure is a person's refusal to run it again, and it may have acted."""
        ask = self.asks.get(doubt_path(path, effect.attempts))
        return ask is not None and self.answers.get(ask.id, [None])[0] == "deny"

    def is_cut_short(self, path: str) -> bool:
        """Whether the recording stops in mid-work at `path`, as when a sibling failed."""
        while path:
            effect = self.effects.get(path)
            if (effect and not effect.finish) or path in self.asks:
                return True
            if path in self.entered:
                return path not in self.exited
            path = path.rpartition("/")[0]
        return False

    def locate(self, ask: Ask) -> None:
        path = ask.path
        while path := path.rpartition("/")[0]:
            self.asked_inside.setdefault(path, {})[ask.id] = None

    def raised_limits(self, prefix: str) -> dict[str, Any]:
        """Those that came with a claim. A subflow takes only the ones at which it stopped."""
        return {
            name: most for name, most in self.limits.items() if not prefix or (prefix, name) in self.stops
        }

    def _add(self, record: Record) -> None:
        path = record.path
        match record:
            case Commit():
                self.commits[frame_of(path)].append(record)
                self._place(path, needed=True)
            case Begin():
                earlier = self.effects.get(path)
                self.effects[path] = PastEffect(record, earlier.attempts + 1 if earlier else 1)
                self._place(path, needed=record.safety != "read_only")
            case Finish() if effect := self.effects.get(path):
                effect.finish = record
                if record.error:
                    self.reopen(record.error.get("reopened", ()))
            case Suspend() if effect := self.effects.get(path):
                effect.suspended = True
            case Enter() if path:
                self.entered[path] = record
                self._place(path, needed=True)
            case Exit():
                self.exited.add(path)
            case Ask():
                self.asks[path] = self.open[record.id] = self.asks_by_id[record.id] = record
                self.locate(record)
                self._place(path, needed=False)
            case Note():
                self.notes[path] = record
                if record.type == "run.limit":
                    self.stops.add((record.data["frame"], record.data["reason"]))
                self._place(path, needed=False)
            case Claim():
                self.limits.update(record.limits or {})
                for pause_id, answer in (record.answers or {}).items():
                    self._answer(pause_id, answer)
            case End():
                self.reopen(record.reopened)
                self.open = {id: self.asks_by_id[id] for id in record.pauses}

    def _answer(self, pause_id: str, answer: Any) -> None:
        self.answers[pause_id] = answer
        self.open.pop(pause_id, None)
        path = self.asks_by_id[pause_id].path
        while path := path.rpartition("/")[0]:
            if effect := self.effects.get(path):
                effect.woken = True

    def _place(self, path: str, *, needed: bool) -> None:
        """Tell each enclosing stage and scope that it has a record inside."""
        while path:
            parent, _, last = path.rpartition("/")
            if "#" in last:
                if not last.startswith("@"):
                    self.opened[frame_of(path)] = path
            elif needed and (
                (effect := self.effects.get(path)) is None or effect.begin.safety != "read_only"
            ):
                self.inside[parent][path] = None
            path = parent


def accepted_answers(past: Past, answers: Mapping[str, Any], scrub: Callable[[Any], Any]) -> dict[str, Any]:
    """The answers as a claim holds them, if each is for an open pause and of its kind."""
    if not isinstance(answers, Mapping):
        raise InvalidAnswer(f"Answers go by pause id, as in {{pause.id: True}}. Open: {list(past.open)}.")
    accepted = {}
    for pause_id, answer in answers.items():
        if pause_id not in past.open:
            if pause_id in past.asks_by_id:
                raise Conflict(f"Pause {pause_id!r} was already answered or withdrawn.")
            raise InvalidAnswer(f"This run has no pause {pause_id!r}. Open: {list(past.open)}.")
        verdict, value = recorded_answer(past.open[pause_id], answer)
        accepted[pause_id] = freeze([verdict, scrub(value)])
    return accepted
