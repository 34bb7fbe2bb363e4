"""The widget that explains a pixel's label, with sources turned down and sensors spoiled."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from html import escape
from typing import Any

import cv2
import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure

from evgram.belief.io import html_bar, html_text, without_maths
from evgram.datasets import Dataset
from evgram.experiments.evaluation import fuser
from evgram.maps.faults import displaced
from evgram.model import Model, interpret
from evgram.parse import Parse
from evgram.probes import Explanation, explain
from evgram.scene import Scene
from evgram.scene.depth import find_disparity
from evgram.sheet import Pixels, outline
from evgram.viz.charts import BAD, GOOD
from evgram.widgets.live import look, row
from evgram.widgets.viewer import Viewer

MAX_RULES = 7


def _depth_shifted(scene: Scene, strength: float) -> Scene:
    if (disparity := find_disparity(scene)) is None:
        return scene
    shifted = np.roll(disparity, -round(strength * len(disparity) / 5), axis=0)
    return replace(scene, right=None, disparity=shifted)


def _lidar_tilted(scene: Scene, strength: float) -> Scene:
    turn = cv2.Rodrigues(np.array([np.radians(10 * strength), 0, 0]))[0]
    return scene if scene.lidar is None else replace(scene, lidar=scene.lidar @ turn.T)


def _noisy(scene: Scene, strength: float) -> Scene:
    noise = np.random.default_rng(0).normal(0, 60 * strength, scene.image.shape)
    return replace(scene, image=(scene.image + noise).clip(0, 255).astype(np.uint8))


# Each takes a strength from 0 to 1, and returns the same scene if it lacks that sensor.
FAULTS: dict[str, Callable[[Scene, float], Scene]] = {
    "none": lambda scene, _: scene,
    "noise in the image": _noisy,
    "depth shifted up": _depth_shifted,
    "LiDAR tilted by up to 10°": _lidar_tilted,
    "GPS off by up to 20 m": lambda scene, x: displaced(scene, 20 * x, np.random.default_rng(0)),
}


class Inspector(Viewer):
    """Explain the label of the pixel that you click. Turn sources down, or spoil a sensor.

    Parameters
    ----------
    scene : Scene, Dataset or Parse
        What to inspect. A `Parse` has no switches.
    model : Model, optional
        The model that parses the frames.
    pixel : tuple of int, optional
        The row and column to start at. By default, where the largest thing is most in doubt.
    chart : sequence of float, optional
        As in `Viewer`.
    """

    def __init__(
        self,
        scene: Scene | Dataset | Parse,
        model: Model | None = None,
        pixel: tuple[int, int] | None = None,
        chart: Sequence[float] | None = None,
    ) -> None:
        self._open(scene, model, chart)
        names = model.source_names if model and not self._given else []
        tight = {"indent": False, "layout": {"width": "auto"}}
        self.switches = {name: widgets.Checkbox(True, description=name, **tight) for name in names}
        rivals = [("the next best?", ""), *((f"{x}?", x) for x in self._classes.names)]
        self.rival = widgets.Dropdown(options=rivals, value="", description="why not", **look(15))
        self.source = widgets.Dropdown(options=names, description="weight of", **look(15))
        self.weight = widgets.FloatSlider(1, max=1, step=0.05, readout_format=".0%", **look(15))
        self.fault = widgets.Dropdown(options=[*FAULTS], description="fault", **look(15))
        self.strength = widgets.FloatSlider(0.5, max=1, step=0.05, readout_format=".0%", **look(15))
        self.weight.continuous_update = self.strength.continuous_update = False
        self._shares, self._reasons = dict.fromkeys(names, 1.0), widgets.HTML()
        self._fuser, self._parse = lru_cache(2)(self._fuser_of), lru_cache(8)(self._parse_of)
        self.explanation: Explanation | None = None
        changing = [self.source, self.weight, self.fault, self.strength] * bool(names)
        self.picture.layout.max_height = "200px"
        side = widgets.VBox([self.rival, *changing], layout={"flex": "none"})
        middle = widgets.HBox([self._screen, side], layout={"grid_gap": "8px"})
        switches = row(*self.switches.values())
        self._arrange(*self._bars, middle, switches, self.verdict, self._reasons)
        self._follow(*self.switches.values(), self.rival, self.fault, self.strength)
        self.source.observe(
            lambda x: setattr(self.weight, "value", self._shares[x["new"]]), "value"
        )
        self.weight.observe(self._weighed, "value")
        self.parse = self._parses()[0]
        self._select(*pixel or _in_doubt(self.parse))

    @property
    def figure(self) -> Figure | None:
        """The explanation as a Matplotlib figure, if the pixel has a label."""
        return self.explanation.plot() if self.explanation else None

    def _weighed(self, change: dict[str, Any]) -> None:
        self._shares[self.source.value] = change["new"]
        self._refresh()

    def _fuser_of(self, frame: int, fault: str, strength: float) -> tuple[Model, Callable, bool]:
        """The model for one frame, a way to fuse it quickly, and whether the fault could apply."""
        scene = FAULTS[fault](self._scene(frame), strength)
        model = self._model.at(scene)
        return model, fuser(model.cut(scene)), scene is not self._scene(frame)

    def _parse_of(
        self, state: tuple[int, str, float], shares: tuple[tuple[str, float], ...]
    ) -> Parse:
        model, fuse, _ = self._fuser(*state)
        discounts = dict(model.discounts)
        for name, share in shares:
            discounts[name] = replace(discounts[name], weight=discounts[name].weight * share)
        kept = replace(model, discounts=discounts).without(*(x for x, share in shares if not share))
        return interpret(fuse(kept), model.grammar)

    def _parses(self) -> tuple[Parse, Parse | None]:
        if self._given:
            return self._given, None
        shares = ((name, self._shares[name] * box.value) for name, box in self.switches.items())
        self._lessened, sound = tuple(x for x in shares if x[1] < 1), (self.frame.value, "none", 0)
        faulty = self.fault.value != "none"
        self._state = (sound[0], self.fault.value, self.strength.value) if faulty else sound
        before = self._parse(sound, ()) if faulty or self._lessened else None
        return self._parse(self._state, self._lessened), before

    def _picture(self, image: Any) -> tuple[Pixels, str]:
        self.explanation, (picture, key) = None, super()._picture(image)
        if self.pixel and self.parse.objects[self.pixel]:
            self.explanation = explain(self.parse, *self.pixel, self.rival.value or None)
            weighed = self.explanation.weighed[self._shown(self.parse.segments.ids)]
            picture = outline(picture, weighed, "yellow")
        return picture, key

    def _describe(self) -> None:
        why, said = self.explanation, self._score(self.parse)
        if self._before:
            less = [f"{x} at {share:.0%}" if share else f"no {x}" for x, share in self._lessened]
            less += [self.fault.value] * (self.fault.value != "none")
            said = f"With {', '.join(less)}, {self._changed():.1%} of the pixels change. {said}"
            if self.fault.value != "none" and not self._fuser(*self._state)[2]:
                said += " This frame lacks the sensor for that fault."
        self._say(said)
        silent = "This pixel has no label: it is masked, or no source speaks of it."
        reasons = _reasons(why) if why else silent if self.pixel else "Click a pixel."
        self._reasons.value = without_maths(reasons)


def _reasons(why: Explanation) -> str:
    """The headline, and tables of the sources and of the rules."""
    pair = f"{html_text(why.label)} ◂▸ {html_text(why.rival)}"
    sources = [
        (html_text(name), _bar(weight), f"{weight:+z.1f}", html_text(why.notes[name]))
        for name, weight in why.weights.items()
    ]
    weights = [*why.rules.head(MAX_RULES).items()]
    if rest := why.rules[MAX_RULES:].sum():
        weights.append(("the other rules", rest))
    rules = [(html_text(name), _bar(x), f"{x:+z.1f}") for name, x in weights]
    for name in why.label, why.rival:
        low, high = why.after.bel(name), why.after.pl(name)
        title = f"<b>Belief in {html_text(name)}</b>"
        rules.append((title, html_bar(low, high, 80), f"{low:.2f} to {high:.2f}"))
    tables = _table(f"Sources here: {pair}", sources), _table("Rules, inside the outline", rules)
    headline = f"<b>Row {why.row}, column {why.column}.</b> {escape(repr(why))}"
    side_by_side = "display:flex;flex-wrap:wrap;gap:0 16px;align-items:start"
    return f'{headline}<div style="{side_by_side}">{"".join(tables)}</div>'


def _bar(weight: float) -> str:
    """Green to the left for the label, and red to the right for its rival. It is full at 5."""
    length = 8 * min(abs(weight), 5)
    place = f"margin-left:{40 - length if weight > 0 else 40:.0f}px;width:{length:.0f}px"
    style = f"{place};height:9px;background:{GOOD if weight > 0 else BAD}"
    return f'<div style="width:80px"><div style="{style}"></div></div>'


def _table(title: str, rows: Sequence[Sequence[str]]) -> str:
    lines = ("".join(f"<td>{cell}</td>" for cell in cells) for cells in rows)
    return f'<table><tr><th colspan="4">{title}</th></tr><tr>{"</tr><tr>".join(lines)}</tr></table>'


def _in_doubt(parse: Parse) -> tuple[int, int]:
    if not len(parse.object_classes):
        return 0, 0
    largest = parse.table().sort_values(["thing", "pixels"]).index[-1]
    doubt = np.where(parse.objects == largest, parse.ignorance, -1)
    pixels = np.argwhere(doubt == doubt.max())
    return tuple(pixels[len(pixels) // 2].tolist())
