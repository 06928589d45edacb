"""An agent's run, told in words."""

from __future__ import annotations

from collections.abc import Iterator

import footprint
from footprint.narrative import Narrator, call_text, check_text, shown
from footprint.records import Commit, Enter, Finish, Note, Record, frame_of, name_at

from . import keys
from .messages import message_of
from .requests import composed, facts_of, statuses


class AgentNarrator(Narrator):
    """Tells what models saw and did, and leaves out the loop's own bookkeeping."""

    def __init__(self, trace: footprint.Trace) -> None:
        super().__init__(trace)
        self._agents = {
            r.path and r.path + "/" for r in self.records if type(r) is Enter and r.info["kind"] == "agent"
        }
        self._context: dict[str, list[str]] = {}
        seqs = {id(record): seq for seq, record in enumerate(self.records)}
        before: dict[str, dict[str, bool]] = {}
        for record, state, _ in composed(trace):
            was = before.setdefault(frame_of(record.path), {})
            if was and not any(write[0] in (keys.ACTIVE, keys.EVIDENCE) for write in record.writes):
                continue
            for each in statuses(*facts_of(record, state, trace, seqs[id(record)])):
                if each.active != was.get(each.id, False) and each.kind not in ("tool", "system"):
                    line = f"{each.kind} {each.id!r} {'came in' if each.active else 'went out'}: {each.why}"
                    self._context.setdefault(record.path, []).append(line)
                was[each.id] = each.active

    def lines(self, record: Record) -> Iterator[str]:
        if type(record) is Enter and record.info["kind"] == "agent":
            asked = message_of(record.state[keys.INPUT][-1]).content
            yield f"{record.name} was given {shown(asked)}"
        elif not (type(record) is Note and record.type in ("tool.start", "tool.end")):
            yield from super().lines(record)

    def commit(self, record: Commit) -> Iterator[str]:
        if frame_of(record.path) not in self._agents:
            yield from super().commit(record)
        elif record.path in self._context or name_at(record.path) == "compose":
            yield from self._context.get(record.path, ())
        elif record.checks:
            yield f"{name_at(record.path)} checked {' and '.join(map(check_text, record.checks))}"

    def finish(self, record: Finish) -> Iterator[str]:
        kind = begin.kind if (begin := self.begins.get(record.path)) else ""
        if kind == "model" and not record.error:
            iteration = record.path.rpartition("#")[2].partition("/")[0]
            calls = ", ".join(call_text(call["name"], call["args"]) for call in record.value.get("calls", ()))
            deed = f"called {calls}" if calls else f"answered {shown(record.value['content'])}"
            yield f"iteration {iteration}: the model {deed}"
        elif kind == "content" and not record.error:
            content = record.value[0] or (record.value[1] or {}).get("content")
            yield from [f"{name_at(record.path)} supplied {shown(content)}"] if content else ()
        else:
            yield from super().finish(record)
