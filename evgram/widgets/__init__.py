"""Live pictures for JupyterLab, each of which takes your own scene, model or masses.

Those that draw charts have them as a Matplotlib `figure`. An error shows under the picture.
"""

from evgram.widgets.annealer import Annealer
from evgram.widgets.editor import RuleEditor
from evgram.widgets.focal import FocalSlider
from evgram.widgets.gamma import GammaSlider
from evgram.widgets.inspector import Inspector
from evgram.widgets.mixer import Mixer
from evgram.widgets.teacher import Teacher
from evgram.widgets.viewer import Viewer

__all__ = ["Annealer", "FocalSlider", "GammaSlider", "Inspector", "Mixer"]
__all__ += ["RuleEditor", "Teacher", "Viewer"]
