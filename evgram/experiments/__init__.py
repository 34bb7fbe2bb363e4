"""Scoring models, and parsing whole datasets."""

from evgram.experiments.evaluation import Variant, compare, evaluate
from evgram.experiments.results import Comparison, Evaluation, Report
from evgram.experiments.runs import Run

__all__ = ["Comparison", "Evaluation", "Report", "Run", "Variant", "compare", "evaluate"]
