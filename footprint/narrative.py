"""Records in words."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .events import error_text
from .records import Ask, Begin, Claim, Commit, End, Enter, Finish, Note, Record, Suspend, name_at

if TYPE_CHECKING:
    from .trace import Trace

_short = reprlib.Repr()
_short.maxstring = _short.maxother = _short.maxlong = 160
_short.maxlevel, _short.maxdict, _short.maxlist = 3, 8, 8
_short.repr_FrozenDict, _short.repr_FrozenList = _short.repr_dict, _short.repr_list  # type: ignore[attr-defined]
shown = _short.repr

_VERBS = {
    "set": "wrote {} = {}",
    "grow": "extended {} with {}",
    "append": "appended to {}: {}",
    "add": "added to {}: {}",
}
_VERDICTS = {
    "approve": "approved",
    "deny": "denied",
    "retry": "to be retried",
    "completed": "declared complete",
}


def check_text(check: Sequence[Any]) -> str:
    key, op, threshold, actual, passed = check
    return f"{key} {shown(actual)} {op} {shown(threshold)}{'' if passed else ' is false'}"


def call_text(name: str, args: Any) -> str:
    if not isinstance(args, dict):
        return f"{name}({shown(args) if args else ''})"
    return f"{name}({', '.join(shown(v) if k.isdigit() else f'{k}={shown(v)}' for k, v in args.items())})"


class Narrator:
    def __init__(self, trace: Trace) -> None:
        self.records = records = trace.records
        self.begins = {r.path: r for r in records if type(r) is Begin}
        self.asks = {r.id: r for r in records if type(r) is Ask}
        self.answers = {id: a for r in records if type(r) is Claim for id, a in (r.answers or {}).items()}

    def story(self) -> str:
        told = [
            "  " * max(record.path.count("#") - 1, 0) + line
            for record in self.records
            for line in self.lines(record)
        ]
        return "\n".join(told if type(self.records[-1]) is End else [*told, *self._under_way()])

    def _under_way(self) -> Iterator[str]:
        latest = {r.path: r for r in self.records if isinstance(r, Begin | Finish | Suspend)}
        for path, record in latest.items():
            if type(record) is Begin and record.kind != "model":
                yield f"{call_text(name_at(path), (record.detail or {}).get('args'))} began, and hasn't ended"
        yield "The run is still going, or its worker died"

    def lines(self, record: Record) -> Iterator[str]:
        match record:
            case Enter() if not record.info.get("shared"):
                given = ", ".join(
                    f"{key.lstrip('@')} = {shown(value)}" for key, value in record.state.items()
                )
                yield f"{record.name} started{' with ' * bool(given)}{given}"
            case Commit():
                yield from self.commit(record)
            case Finish():
                yield from self.finish(record)
            case Ask():
                yield self.ask(record)
            case Note() if not record.is_private:
                yield f"{record.type}: {shown(dict(record.data))}"
            case End():
                tense = "is" if record is self.records[-1] else "was"
                yield f"The run {tense} {record.status}{f' ({record.reason})' if record.reason else ''}"

    def commit(self, record: Commit) -> Iterator[str]:
        name = name_at(record.path)
        deeds = [
            _VERBS[op].format(key, shown(value)) for key, op, value, *_ in record.writes if key[0] != "@"
        ]
        if name.startswith("loop_to_") and record.outcome is not None:
            target = name.removeprefix("loop_to_")
            name, deeds = "the loop", [*deeds, f"went back to {target}" if record.outcome else "ended"]
        elif record.outcome is not None:
            deeds.append(f"chose {shown(record.outcome)}")
        because = f", because {' and '.join(map(check_text, record.checks))}" if record.checks else ""
        reads = [key for key in record.reads if key[0] != "@"]
        read = f" (it read {', '.join(reads)})" if reads and not because else ""
        yield f"{name} {'; '.join(deeds) or 'ran'}{because}{read}"

    def finish(self, record: Finish) -> Iterator[str]:
        begin = self.begins.get(record.path)
        call = call_text(name_at(record.path), ((begin and begin.detail) or {}).get("args"))
        checked = f", having checked {' and '.join(map(check_text, record.checks))}" if record.checks else ""
        ending = (
            f"failed with {shown(error_text(record))}" if record.error else f"returned {shown(record.value)}"
        )
        if begin and record.error and self._was_left_in_doubt(record):
            ending = "may have acted, and was not run again"
        yield f"{call} {ending}{checked}"

    def _was_left_in_doubt(self, record: Finish) -> bool:
        doubts = (ask.path for ask in self.asks.values() if ask.kind == "in_doubt")
        is_denied = error_text(record).startswith("Denied:")
        return is_denied and any(path.rpartition("/")[0] == record.path for path in doubts)

    def ask(self, record: Ask) -> str:
        detail = record.detail
        if record.kind == "question":
            what = f"the question {shown(detail['question'])}"
        else:
            state = "needed approval" if record.kind == "approval" else "was in doubt"
            what = f"{call_text(detail['tool'], detail['args'])} {state}, and"
        if record.id not in self.answers:
            return f"{what} waits for an answer"
        verdict, value = self.answers[record.id]
        given = "" if value in (None, "") and verdict != "answer" else f": {shown(value)}"
        return f"{what} was {_VERDICTS.get(verdict, 'answered')}{given}"
