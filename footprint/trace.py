"""A run's recording, which opens without the code that made it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from .errors import DamagedRecord, InvalidUsage, MissingKey
from .events import Event, EventView
from .imported import MAX_TRACE_BYTES, suspecting_damage
from .journal import Journal
from .limits import Usage, usage_of
from .pauses import pause_of
from .records import (
    FORMAT,
    Ask,
    Commit,
    Enter,
    Exit,
    Finish,
    Record,
    RowReader,
    RowWriter,
    Status,
    check_format,
    ends_stage,
    frame_of,
    name_at,
)
from .state import State, apply, public_state, visible

if TYPE_CHECKING:
    from .narrative import Narrator
    from .why import Explanation

_LAST_SECOND = 2**37  # within the years that a datetime holds
View = TypeVar("View", bound=Callable[..., Any])


def view(method: View) -> View:
    """For what reads a trace's records: if those came from outside, its failure is a `DamagedRecord`."""

    @wraps(method)
    def checked(trace: Trace, /, *args: Any, **options: Any) -> Any:
        with suspecting_damage(trace.journal.imported):
            return method(trace, *args, **options)

    return cast(View, checked)


class Trace:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        if not isinstance(data, Mapping) or not isinstance(data.get("records"), list) or "format" not in data:
            raise DamagedRecord(
                "This is no checkpoint or trace. Pass what checkpoint() or save() made, whole."
            )
        check_format(data["format"])
        if not data["records"] or len(data["records"]) != data.get("length"):
            raise DamagedRecord(
                f"It is cut off: it has {len(data['records'])} of {data.get('length')} records."
            )
        journal = Journal(RowReader(imported=True).read(data["records"]), imported=True)
        with suspecting_damage(imported=True):
            _check(journal)
        return cls(journal)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_TRACE_BYTES:
                raise DamagedRecord(f"{path} is over {MAX_TRACE_BYTES:,} bytes. Read the run from its store.")
            try:
                data = json.load(file)
            except (ValueError, RecursionError) as error:
                raise DamagedRecord(f"{path} is damaged or cut off, or is no trace: {error}") from None
        return cls.from_dict(data)

    @view
    def to_dict(self) -> dict[str, Any]:
        rows = RowWriter().write(self.journal.standalone())
        return {"format": FORMAT, "length": len(rows), "records": rows}

    def save(self, path: str | os.PathLike[str]) -> None:
        draft = f"{os.fspath(path)}.{os.getpid()}.tmp"  # so that a failed write spoils no earlier file
        with open(draft, "w", encoding="utf-8") as file:
            file.write(json.dumps(self.to_dict(), ensure_ascii=False, separators=(",", ":")))
        os.replace(draft, path)

    @property
    def records(self) -> Sequence[Record]:
        return self.journal.records

    @property
    def run_id(self) -> str:
        return self.journal.run_id

    @property
    def name(self) -> str:
        return self.journal.opening.name

    @property
    def status(self) -> Status:
        return self.journal.status

    @cached_property
    @view
    def usage(self) -> Usage:
        """What this run spent. A fork doesn't count what it copied."""
        return usage_of(self.records[self.journal.copied :])

    @cached_property
    @view
    def events(self) -> list[Event]:
        return EventView(self.records, self.run_id).after(-1)

    @cached_property
    def steps(self) -> list[str]:
        """The paths of the run's own stages, in order. Step 1 is the first."""
        return [r.path for r in self.records if ends_stage(r)]

    @cached_property
    def output_key(self) -> str | None:
        return next((r.key for r in reversed(self.records) if type(r) is Exit and not r.path), None)

    @property
    @view
    def output(self) -> Any:
        """The output as plain data, or None if the run isn't done."""
        if self.status != "done":
            return None
        state = self.journal.final_state()
        return public_state({}, state) if self.output_key is None else visible(state[self.output_key])

    def states(self) -> Iterator[tuple[Record, State]]:
        """Each Enter and Commit, at any depth, with its frame's state just after it. That dict is reused."""
        frames: dict[str, State] = {}
        for record in self.records:
            if type(record) is Enter:
                state = dict(record.state) if record.path else self.journal.initial_state()
                if record.info.get("shared"):
                    state = dict(frames[enclosing_frame(record.path)])
                frames[record.path and record.path + "/"] = state
                yield record, state
            elif type(record) is Commit:
                apply(state := frames[frame_of(record.path)], record.writes)
                yield record, state

    @view
    def state_at(self, step: int | str) -> dict[str, Any]:
        """The state after a step: its number (0 is the start, -1 the last), its path or its stage's name."""
        if isinstance(step, int):
            if not -len(self.steps) <= step <= len(self.steps):
                raise InvalidUsage(f"This run has steps 0 to {len(self.steps)}, not {step}.")
            step = self.steps[step - (step > 0)] if step else ""
        elif not any(record.path == step for record in self.records):
            named = [r.path for r in self.records if type(r) is Commit and name_at(r.path) == step]
            step = named[-1] if named else step
        for record, state in self.states():
            if record.path == step:
                return public_state({}, state)
        raise MissingKey(f"No stage {step!r} committed in this run. trace.steps lists them.")

    @view
    def why(self, key: str | None = None) -> Explanation:
        """The reads, writes, checks and decisions that led to a key's last value, or to the output."""
        from .why import explain

        return explain(self, key)

    @view
    def narrative(self) -> str:
        """The whole run in order, a line for each thing that happened."""
        return self.narrator().story()

    def narrator(self) -> Narrator:
        from .narrative import Narrator

        return Narrator(self)

    @view
    def to_html(self, **options: Any) -> str:
        """One self-contained page that shows the run."""
        from importlib.metadata import entry_points

        page: str = entry_points(group="footprint.views")["html"].load()(self, **options)
        return page

    def _repr_html_(self) -> str:
        """For notebooks: the page, in a frame that keeps it and the notebook apart."""
        from html import escape

        return (
            f'<iframe title="Trace" sandbox="allow-scripts" srcdoc="{escape(self.to_html())}" '
            'style="width: 100%; height: 720px; border: 1px solid #8884; border-radius: 8px"></iframe>'
        )

    def __repr__(self) -> str:
        return f"Trace({self.name!r}, run {self.run_id}, {self.status}, {len(self.records)} records)"


def _check(journal: Journal) -> None:
    """Try what any run that goes on from this journal will show in its result, or write to a store."""
    public_state({}, journal.final_state())
    usage_of([*journal.records, Finish("", 0, usage=Usage(cost=0).row())])
    journal.pauses()
    for record in journal.records:
        if not 0 <= record.time < _LAST_SECOND:
            raise ValueError(f"the time at {record.path!r} is out of range")
        if type(record) is Ask:
            pause_of(record)
        rows = (*record.writes, *record.checks) if isinstance(record, Commit | Finish) else ()
        if not all(isinstance(row, list) for row in rows):
            raise TypeError(f"a write or a check at {record.path!r} is no list")


def enclosing_frame(path: str) -> str:
    """The prefix of the frame whose stage holds the effect, lane or subflow at `path`."""
    return frame_of(path[: path.rfind("#")])
