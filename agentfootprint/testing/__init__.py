"""Help for testing agents. The pytest plugin, and the suites for providers and stores, are submodules."""

from .cassettes import Cassette
from .evaluation import Case, Report, evaluate
from .models import Captured, call_every_tool, capture
from .offline import RealProviderReached, no_real_providers, real_providers
from .scorers import Sample, Score, called, contains, equals, judge, scoring
from .snapshots import assert_snapshot, snapshot_of

__all__ = [
    "Captured",
    "Case",
    "Cassette",
    "RealProviderReached",
    "Report",
    "Sample",
    "Score",
    "assert_snapshot",
    "call_every_tool",
    "called",
    "capture",
    "contains",
    "equals",
    "evaluate",
    "judge",
    "no_real_providers",
    "real_providers",
    "scoring",
    "snapshot_of",
]
