"""Live pictures for JupyterLab, each of which takes your own scene, model or masses.

A widget's `figure` is its Matplotlib figure. An error shows under the picture, and is raised too.
"""

from evgram.widgets.annealer import Annealer
from evgram.widgets.live import FocalSlider, GammaSlider, Inspector, Mixer

__all__ = ["Annealer", "FocalSlider", "GammaSlider", "Inspector", "Mixer"]
