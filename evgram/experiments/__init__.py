"""Scores, evaluations and runs over whole datasets."""

from evgram.experiments.evaluation import Evaluation, evaluate
from evgram.experiments.runs import parse_to_folder

__all__ = ["Evaluation", "evaluate", "parse_to_folder"]
