"""What the notebooks stand on: their data, experiments and exercises, and a way to run them."""

from evgram.workbench.bench import Bench, use
from evgram.workbench.exercises import check
from evgram.workbench.experiments import Experiments

__all__ = ["Bench", "Experiments", "check", "use"]
