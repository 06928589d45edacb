"""What a recording is good for: ablation, questions, training data and audit."""

from .ablation import ablate, decision_of
from .audit import Chain, Verdict, export_audit, read_audit, verify
from .comparison import diff
from .influence import Ablation, Influence
from .questions import Answer, Citation, Unanswered, ask
from .ratings import Rating, rate, rating
from .training import Exported, export

__all__ = [
    "Ablation",
    "Answer",
    "Chain",
    "Citation",
    "Exported",
    "Influence",
    "Rating",
    "Unanswered",
    "Verdict",
    "ablate",
    "ask",
    "decision_of",
    "diff",
    "export",
    "export_audit",
    "rate",
    "rating",
    "read_audit",
    "verify",
]
