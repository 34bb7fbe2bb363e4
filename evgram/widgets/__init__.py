"""Live pictures for JupyterLab. Each is one call, and takes your own scene and model."""

from evgram.widgets.annealer import Annealer
from evgram.widgets.focal import FocalSlider
from evgram.widgets.gamma import GammaSlider
from evgram.widgets.inspector import Inspector
from evgram.widgets.mixer import Mixer

__all__ = ["Annealer", "FocalSlider", "GammaSlider", "Inspector", "Mixer"]
