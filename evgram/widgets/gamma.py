"""The widget for the power γ of a map prior."""

from functools import lru_cache

import ipywidgets as widgets
import numpy as np
import pandas as pd

from evgram.model import Model
from evgram.priors import GAMMAS
from evgram.probes import Prior, PriorMix
from evgram.scene import Scene
from evgram.sheet import tint
from evgram.viz.beliefs import class_colours
from evgram.viz.charts import BETWEEN, CHANGES, Picture, add_key, chart_axes
from evgram.viz.scenes import changes, thin
from evgram.widgets.live import SIDE, Live, look

SLIGHT = 0.3  # points of accuracy that decide nothing


class GammaSlider(Live):
    """Multiply local fusion by a map prior to the power γ, and move and turn the pose.

    A second curve is that of a prior with no map, which knows only the place in the image.

    Parameters
    ----------
    scene : Scene
        It needs a map, a pose and a camera. With true labels the curve is the accuracy, and
        without them it is the share of the pixels that change.
    model : Model
        It gives the local fusion. γ decides most where that says only "road or sidewalk".
    prior : evgram.probes.Prior, optional
        By default, a shipped one. Its classes are matched to the model's by name.
    """

    def __init__(self, scene: Scene, model: Model, prior: Prior | None = None) -> None:
        def slider(name: str, most: float, step: float) -> widgets.FloatSlider:
            style = {"description": name, "readout_format": ".1f", **look(21)}
            return widgets.FloatSlider(0, min=-most, max=most, step=step, **style)

        self.gamma = widgets.FloatSlider(0.3, max=GAMMAS[-1], step=0.05, **look(30))
        self.gamma.description = "γ"
        self.noise, self.ahead = slider("m to the right", 20, 0.5), slider("m ahead", 20, 0.5)
        self.turn = slider("° to the left", 45, 1)
        self.admitted = widgets.Checkbox(
            True, description="the pose's covariance admits the error", indent=False, **look(25)
        )
        self._pose = self.noise, self.admitted, self.ahead, self.turn
        super().__init__([self.gamma, self.admitted], [self.noise, self.ahead, self.turn])
        self._clean, self._noisy = PriorMix.of(scene, model, prior), lru_cache(16)(self._with_noise)
        self._unmapped, small = self._clean.without_map(), self._clean.segments.scene
        self._image, self._ids = thin(small.image, SIDE), thin(self._clean.segments.ids, SIDE)
        self._truth = None if small.labels is None else thin(small.labels, SIDE)
        self._before = self._clean.decide(0)[self._ids]
        self._lay_out(self._noisy(0.0, True, 0.0, 0.0)[1])
        self._follow(self.gamma, *self._pose)
        self._refresh()

    def _with_noise(
        self, right: float, admitted: bool, ahead: float, turn: float
    ) -> tuple[PriorMix, pd.Series]:
        mix = self._clean.with_noise(right, admitted, ahead, turn)
        curve = mix.curve()
        return mix, curve["pixel accuracy" if "pixel accuracy" in curve else "changed"]

    def _lay_out(self, curve: pd.Series) -> None:
        self.figure = figure = Picture((10, 4.7), dpi=100)
        shape = self._ids.shape
        self._prior = self._panel("The prior's likeliest class", (0.01, 0.61, 0.48, 0.33), shape)
        self._labels = self._panel("Labels", (0.51, 0.61, 0.48, 0.33), shape)
        self._changes = self._panel("Changed from γ = 0", (0.01, 0.1, 0.48, 0.33), shape)
        add_key(figure, {"changed": BETWEEN} if self._truth is None else CHANGES, loc="lower left")
        add_key(figure, class_colours(self._clean.classes), top=0.61)
        self._ax = ax = chart_axes(figure.add_axes((0.57, 0.1, 0.41, 0.35)), f"% {curve.name}")
        ax.plot(self._unmapped.curve()[curve.name], ":", color="C3", label="no map")
        ax.plot(curve, "--", color="0.5", label="the given pose")
        (self._curve,), (self._point,) = ax.plot(curve, label="this pose"), ax.plot([], "C1o")
        self._value = ax.text(1, 1.05, "", ha="right", color="C1", transform=ax.transAxes)
        ax.set(xlabel="γ", xlim=(0, GAMMAS[-1]), ylim=ax.get_ylim())
        ax.legend(loc="best", frameon=False, fontsize=9)
        self._moving += [self._curve, self._point, self._value]

    def _draw(self) -> None:
        gamma, (mix, curve) = self.gamma.value, self._noisy(*(x.value for x in self._pose))
        labels, palette = mix.decide(gamma)[self._ids], mix.classes.palette
        self._prior.set_data(tint(self._image, palette[mix.logs.argmax(axis=1)][self._ids]))
        self._labels.set_data(tint(self._image, palette[labels]))
        self._changes.set_data(changes(self._image, self._before, labels, self._truth))
        value = mix.curve([gamma])[curve.name].iloc[0]
        self._judge(mix, gamma, value, curve)
        self._curve.set_ydata(curve)
        self._point.set_data([gamma], [value])
        self._value.set_text(f"{value:.2f} at γ = {gamma:.2f}")
        low, high = self._ax.get_ylim()
        if curve.min() < low or curve.max() > high:
            self._ax.set_ylim(min(low, curve.min() - 1), max(high, curve.max() + 0.2))
            self._background = None

    def _judge(self, mix: PriorMix, gamma: float, value: float, curve: pd.Series) -> None:
        if curve.name == "changed":
            apart = np.mean(mix.decide(gamma) != self._unmapped.decide(gamma))
            other = f"With no map, it would label {apart:.1%} of the segments otherwise."
            self._say(f"The prior changes {value:.1f}% of the pixels. {other}")
            return
        control = self._unmapped.curve([gamma])[curve.name].iloc[0]
        said = f"At γ = {gamma:.2f}, {value:.1f}% is right, against {curve[0]:.1f}% with no prior "
        said += f"and {control:.1f}% with no map."
        if abs(value - control) < SLIGHT:
            self._say(f"{said} The map decides next to nothing here.")
        else:
            self._say(f"{said} The map's own share is {value - control:+.1f}.")
