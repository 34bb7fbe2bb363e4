from .evaluation import Variant, compare, evaluate
from .results import Comparison, Evaluation, Report
from .runs import Run

__all__ = ["Comparison", "Evaluation", "Report", "Run", "Variant", "compare", "evaluate"]
