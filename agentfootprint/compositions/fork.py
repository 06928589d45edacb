"""Where a composition's fork begins."""

from collections.abc import Mapping, Sequence
from typing import Any

from footprint import InvalidUsage
from footprint.fork import Cut, up_to_step
from footprint.journal import Journal
from footprint.records import Commit, Record

from .. import keys


def fork_at_step(records: list[Record], at: int, without: Sequence[str], results: Mapping[str, Any]) -> Cut:
    """Each agent beyond the cut starts afresh, so leaving an injection out needs no change to the records."""
    if results:
        raise InvalidUsage(
            "results= takes the call ids of one agent, and a composition's agents each number their own. "
            "To try a decision without a tool's result, use ablate(composition, trace, of=<an agent's name>)."
        )
    writes = (write for record in records if type(record) is Commit for write in record.writes)
    known = dict.fromkeys(row[0] for write in writes if write[0] == keys.CATALOG for row in write[2])
    inherited = Journal(records).fork.get("without", ())  # whose agents this run may not have reached
    if unknown := [id for id in without if id not in known and id not in inherited]:
        raise InvalidUsage(f"This run has no injection {unknown[0]!r}. It has: {', '.join(known) or 'none'}.")
    return up_to_step(records, at, (), {})
