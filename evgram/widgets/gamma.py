"""The weight γ of a map prior, and the noise of the pose."""

from functools import lru_cache

import ipywidgets as widgets
import pandas as pd

from evgram.model import Model
from evgram.pictures import tint
from evgram.priors import GAMMAS
from evgram.probes import Prior, PriorMix
from evgram.scene import Scene
from evgram.viz import Picture
from evgram.viz.charts import tidy_axes
from evgram.viz.palette import BETWEEN, CHANGES, add_key, changes, class_colours, thin
from evgram.widgets.live import Live, image_panel

SIDE = 640  # pixels of a panel, at most


class GammaSlider(Live):
    """Local fusion times a map prior to the power γ. The scene needs a map, a pose and a camera.

    Without true labels, the curve is the share of the pixels that change.
    """

    def __init__(self, scene: Scene, model: Model, prior: Prior | None = None) -> None:
        wide = {"style": {"description_width": "initial"}, "layout": {"width": "27em"}}
        self.gamma = widgets.FloatSlider(0.5, max=GAMMAS[-1], step=0.05, description="γ", **wide)
        self.noise = widgets.FloatSlider(
            0, max=20, step=0.5, description="pose noise, m", readout_format=".1f", **wide
        )
        self.admitted = widgets.Checkbox(
            True, description="its covariance admits it", indent=False, layout={"width": "auto"}
        )
        super().__init__([self.gamma, self.noise, self.admitted])
        self._sound = PriorMix.of(scene, model, prior)
        self._noisy = lru_cache(16)(self._with_noise)
        small = self._sound.segments.scene
        self._image, self._ids = thin(small.image, SIDE), thin(self._sound.segments.ids, SIDE)
        self._truth = None if small.labels is None else thin(small.labels, SIDE)
        self._before = self._sound.decide(0)[self._ids]
        self._lay_out(self._noisy(0.0, True)[1])
        self.follow(self.gamma, self.noise, self.admitted)

    def _with_noise(self, metres: float, admitted: bool) -> tuple[PriorMix, pd.Series]:
        mix = self._sound.with_noise(metres, admitted)
        curve = mix.curve()
        return mix, curve["pixel accuracy" if "pixel accuracy" in curve else "changed"]

    def _lay_out(self, sound: pd.Series) -> None:
        self.figure = figure = Picture((11, 5), dpi=100)
        panels = {
            "The prior's likeliest class": (0.01, 0.61),
            "Labels": (0.51, 0.61),
            "Changed from γ = 0": (0.01, 0.1),
        }
        self._panels = [
            image_panel(figure, (*corner, 0.48, 0.33), title, self._ids.shape)[1]
            for title, corner in panels.items()
        ]
        key = {"changed": BETWEEN} if self._truth is None else CHANGES
        add_key(figure, key, loc="lower left")
        classes = class_colours(self._sound.classes)
        add_key(figure, classes, loc="upper center", bbox_to_anchor=(0.5, 0.61), fontsize=9)
        self._ax = ax = tidy_axes(figure.add_axes((0.57, 0.1, 0.41, 0.35)), f"% {sound.name}")
        ax.plot(sound, "--", color="0.5", label="with no noise")
        (self._curve,), (self._point,) = ax.plot(sound, label="with this noise"), ax.plot([], "C1o")
        self._value = ax.text(1, 1.05, "", ha="right", color="C1", transform=ax.transAxes)
        ax.set(xlabel="γ", xlim=(0, GAMMAS[-1]), ylim=ax.get_ylim())
        ax.legend(loc="lower left", frameon=False, fontsize=9)
        self.animate(*self._panels, self._curve, self._point, self._value)

    def draw(self) -> None:
        gamma, (mix, curve) = self.gamma.value, self._noisy(self.noise.value, self.admitted.value)
        labels, palette = mix.decide(gamma)[self._ids], mix.classes.palette
        pictures = (
            tint(self._image, palette[mix.logs.argmax(axis=1)][self._ids]),
            tint(self._image, palette[labels]),
            changes(self._image, self._before, labels, self._truth),
        )
        for panel, picture in zip(self._panels, pictures, strict=True):
            panel.set_data(picture)
        value = mix.curve([gamma])[curve.name].iloc[0]
        self._curve.set_ydata(curve)
        self._point.set_data([gamma], [value])
        self._value.set_text(f"{value:.2f} at γ = {gamma:.2f}")
        low, high = self._ax.get_ylim()
        if curve.min() < low or curve.max() > high:
            self._ax.set_ylim(min(low, curve.min() - 1), max(high, curve.max() + 0.2))
            self.animate(*self._moving)
