"""Scores, evaluations and runs over whole datasets."""

from evgram.experiments.comparison import Comparison
from evgram.experiments.evaluation import Variant, compare, evaluate
from evgram.experiments.report import Report
from evgram.experiments.runs import Run
from evgram.experiments.scores import Evaluation

__all__ = [
    "Comparison",
    "Evaluation",
    "Report",
    "Run",
    "Variant",
    "compare",
    "evaluate",
]
