"""The notebooks' data, experiments and exercises, and a way to run the notebooks."""

from evgram.workbench.bench import use
from evgram.workbench.exercises import check, judge
from evgram.workbench.experiments import Experiments

__all__ = ["Experiments", "check", "judge", "use"]
