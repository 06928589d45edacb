"""Where a composition's fork begins."""

from collections.abc import Mapping, Sequence
from typing import Any

from footprint import InvalidUsage
from footprint.fork import Cut, up_to_step
from footprint.journal import Journal
from footprint.records import Commit, Record

from .. import keys
from ..fork import require_known


def fork_at_step(records: list[Record], at: int, without: Sequence[str], results: Mapping[str, Any]) -> Cut:
    """Each agent beyond the cut starts afresh, so leaving an injection out needs no change to the records."""
    if results:
        raise InvalidUsage(
            "results= takes the call ids of one agent, and a composition's agents each number their own. "
            "To try a decision without a tool's result, use ablate(composition, trace, of=<an agent's name>)."
        )
    writes = (write for record in records if type(record) is Commit for write in record.writes)
    known = [row[0] for write in writes if write[0] == keys.CATALOG for row in write[2]]
    inherited = Journal(records).fork.get("without", ())  # whose agents this run may not have reached
    require_known("injection", (id for id in without if id not in inherited), known)
    return up_to_step(records, at, (), {})
