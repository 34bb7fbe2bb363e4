"""A picture that is redrawn in place when a control changes, and four widgets made of it."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from html import escape
from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd
from ipyevents import Event
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from PIL import Image
from scipy.ndimage import center_of_mass

from evgram.belief import Frame, Mass, TotalConflictError, combine
from evgram.belief.frame import check_same
from evgram.belief.io import shorten
from evgram.experiments.evaluation import fuser
from evgram.model import Model, interpret
from evgram.parse import Parse
from evgram.priors import GAMMAS
from evgram.probes import FocalLimit, Prior, PriorMix, explain
from evgram.scene import Scene
from evgram.sheet import outline, tint
from evgram.viz.beliefs import class_colours, draw_stacks, plot_stacks
from evgram.viz.charts import BAD, BETWEEN, CHANGES, Picture, add_key, chart_axes, titled
from evgram.viz.scenes import changes, thin

CONTROL: dict[str, Any] = {"style": {"description_width": "6.5em"}}  # so that labels line up
RULES = "conjunctive dempster yager dubois-prade pcr6 disjunctive cautious average"
MAX_SETS = 7  # focal sets of a source in the mixer
SIDE = 640  # the most pixels along a side of a panel
FLOOR = 1e-6  # a smaller error is drawn as this, since the scale is logarithmic


class Live(widgets.VBox):
    """Rows of controls above a picture of `figure`, which a subclass's `_draw` sets or changes.

    A redraw runs inside the message that asked for it. Until the kernel is idle again, the browser
    sends no other from that control and keeps only its latest value. So stale work never queues.
    """

    figure: Figure

    def __init__(self, *rows: Sequence[widgets.Widget]) -> None:
        self.picture = widgets.Image(format="jpeg", layout={"align_self": "flex-start"})
        self.error, self.redraws = widgets.HTML(), 0
        self._moving: list[Artist] = []  # if there are any, only these are drawn anew
        self._background: Any = None  # the rest of the figure: set it to None when that changes
        boxes = (widgets.HBox(list(row), layout={"flex_flow": "row wrap"}) for row in rows)
        super().__init__([*boxes, self.picture, self.error])

    def _draw(self) -> None:
        raise NotImplementedError

    def _follow(self, *controls: widgets.Widget) -> None:
        """Draw now, and whenever one of these changes."""
        for control in controls:
            control.observe(self._refresh, "value")
        self._refresh()

    def _refresh(self, *_: Any) -> None:
        with self._showing_errors():
            self._draw()
            image = Image.fromarray(self._render()).convert("RGB")
            image.save(encoded := io.BytesIO(), "jpeg", quality=88, subsampling=0)
            self.picture.value = encoded.getvalue()
            self.redraws += 1

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        """An error is shown under the picture, and raised too, so that an unattended run fails."""
        try:
            yield
        except Exception as error:
            text = escape(f"{type(error).__name__}: {error}")
            self.error.value = f'<b class="mathjax_ignore" style="color:{BAD}">{text}</b>'
            raise
        self.error.value = ""

    def _render(self) -> np.ndarray:
        canvas = FigureCanvasAgg(self.figure)
        if self._background is None or not self._moving:
            for artist in self._moving:
                artist.set_visible(False)
            canvas.draw()
            self._background = canvas.copy_from_bbox(self.figure.bbox)
        canvas.restore_region(self._background)
        for artist in self._moving:
            artist.set_visible(True)
            self.figure.draw_artist(artist)
        return np.asarray(canvas.buffer_rgba())

    def _panel(self, title: str, box: Any, shape: tuple[int, ...]) -> AxesImage:
        """Add an RGB picture whose pixels `_draw` sets. The box is as in `Figure.add_axes`."""
        ax = self.figure.add_axes(box, frameon=False, xticks=[], yticks=[], anchor="NW")
        panel = titled(ax, title).imshow(np.zeros((*shape, 3), np.uint8), interpolation="nearest")
        self._moving.append(panel)
        return panel

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """The picture is sent too, for readers that run no widgets, such as GitHub."""
        still = base64.b64encode(self.picture.value).decode()
        return super()._repr_mimebundle_(**options) | {"image/jpeg": still}

    def __repr__(self) -> str:
        return f"{type(self).__name__}: run this cell for the live widget"


class Inspector(Live):
    """Explain the label of the pixel that you click, and parse again if you switch a source off.

    Parameters
    ----------
    scene, model : Scene and Model
        The scene to parse, and the model that parses it.
    pixel : tuple of int, optional
        The row and column to start at. By default, where the largest thing is most in doubt.
    """

    def __init__(self, scene: Scene, model: Model, pixel: tuple[int, int] | None = None) -> None:
        look = {"indent": False, "layout": {"width": "auto", "margin": "0 1em 0 0"}}
        names = model.source_names
        self.switches = {name: widgets.Checkbox(True, description=name, **look) for name in names}
        self._status = widgets.Label()
        super().__init__(list(self.switches.values()), [self._status])
        fuse = fuser((model := model.at(scene)).cut(scene))
        self._parse = lru_cache(8)(lambda off: interpret(fuse(model.without(*off)), model.grammar))
        self._whole: Parse = self._parse(())
        self._pixel = pixel or _in_doubt(self._whole)
        self.explanation = explain(self._whole, *self._pixel)  # refuses a pixel with no label
        self._clicks = Event(source=self.picture, watched_events=["click"])
        self._clicks.on_dom_event(self._clicked)
        self._follow(*self.switches.values())

    def _select(self, row: int, column: int) -> None:
        self._whole.segment_at(row, column)  # refuses a pixel outside the image
        self._pixel = row, column
        self._refresh()

    def _clicked(self, event: dict[str, Any]) -> None:
        spot = event["dataX"], self.figure.bbox.height - event["dataY"]
        for ax in self.figure.axes[:2]:
            if ax.bbox.contains(*spot):
                pixel = np.rint(ax.transData.inverted().transform(spot)[::-1]).astype(int)
                self._select(*pixel.clip(0, np.add(self._whole.scene.shape, -1)).tolist())

    def _draw(self) -> None:
        off = tuple(name for name, switch in self.switches.items() if not switch.value)
        parse = self._parse(off)
        if not parse.objects[self._pixel]:
            self._status.value = "This pixel has no label: it is masked, or no source speaks of it."
            return
        self.explanation = explain(parse, *self._pixel)
        self.figure = self.explanation.plot()
        share = np.mean(parse.labels != self._whole.labels)
        self._status.value = (
            f"Without {', '.join(off)}, {share:.1%} of the pixels have another label."
            if off
            else "Click a pixel in either picture, or switch a source off."
        )


def _in_doubt(parse: Parse) -> tuple[int, int]:
    if not len(parse.object_classes):
        return 0, 0
    largest = parse.table().sort_values(["thing", "pixels"]).index[-1]
    doubt = np.where(parse.objects == largest, parse.ignorance, -1)
    pixels = np.argwhere(doubt == doubt.max())
    return tuple(pixels[len(pixels) // 2].tolist())


class Mixer(Live):
    """Set two sources' masses with sliders, and see eight rules of combination side by side.

    Ω takes the mass that is left. Past a sum of 1, the other sliders of that source give way.

    Parameters
    ----------
    first, second : Mass, optional
        Two mass functions on one frame; by default, a toy pair. D1 cuts each to 7 focal sets.
        Each focal set gets a slider, and on a frame of up to three labels every set does.
    """

    def __init__(self, first: Mass | None = None, second: Mass | None = None) -> None:
        if first is None and second is None:
            toy = Frame(["road", "sidewalk", "car"])
            first = Mass(toy, {("road", "sidewalk"): 0.8, toy: 0.2})
            second = Mass(toy, {"road": 0.3, "car": 0.5, toy: 0.2})
        if not (isinstance(first, Mass) and isinstance(second, Mass)):
            raise TypeError("Give two mass functions, or none. A batch's item is batch[i].")
        check_same(frame := first.frame, second.frame)
        self._frame, self._balancing = frame, False
        self.sliders: dict[str, dict[int, widgets.FloatSlider]] = {}  # by source and bit set
        columns = []
        for name, given in {"first source": first, "second source": second}.items():
            focal = given.normalise().approximate(MAX_SETS).focal
            others = range(1, frame.full) if len(frame) <= 3 else [] if len(focal) > 1 else [1]
            sets = sorted({*focal, *others} - {frame.full}, key=lambda a: (a.bit_count(), a))
            self.sliders[name] = {a: self._slider(a, focal.get(a, 0)) for a in sets}
            cut = f", cut from {len(given.focal)} sets" if len(given.focal) > MAX_SETS else ""
            title = widgets.HTML(f"<b>The {name}</b>{cut}", layout={"align_self": "center"})
            columns.append(widgets.VBox([title, *self.sliders[name].values()]))
        super().__init__(columns)
        self._refresh()

    def _slider(self, bits: int, mass: float) -> widgets.FloatSlider:
        name = self._frame.describe(bits)
        look = {"style": {"description_width": "14em"}, "layout": {"width": "34em"}}
        slider = widgets.FloatSlider(mass, max=1, step=0.01, tooltip=name, **look)
        slider.description = shorten(name, 28)
        slider.observe(self._moved, "value")
        return slider

    def _moved(self, change: dict[str, Any]) -> None:
        if self._balancing:
            return
        own = next(s.values() for s in self.sliders.values() if change["owner"] in s.values())
        others = [slider for slider in own if slider is not change["owner"]]
        room, taken = 1 - change["new"], sum(slider.value for slider in others)
        self._balancing = True
        for slider in others if taken > room else ():
            slider.value *= room / taken
        self._balancing = False
        self._refresh()

    def _draw(self) -> None:
        self.sources = {}
        for name, sliders in self.sliders.items():
            focal = {bits: slider.value for bits, slider in sliders.items()}
            focal[self._frame.full] = max(round(1 - sum(focal.values()), 12), 0)
            self.sources[name] = Mass.from_bits(self._frame, {a: m for a, m in focal.items() if m})
        first, second = self.sources.values()
        self.results = {rule: _combined(first, second, rule) for rule in RULES.split()}
        conflict = combine(first, second, rule="conjunctive").conflict
        rows = 2 if len(self._frame) <= 3 else 6  # of the legend, so the picture keeps its size
        self.figure = plot_stacks(self.sources | self.results, f"Conflict: {conflict:.4g}", rows)


def _combined(first: Mass, second: Mass, rule: str) -> Mass | str:
    """The rule's result, or why it has none."""
    if rule == "cautious" and not (first.ignorance and second.ignorance):
        return "undefined: it needs some mass on Ω in each source"
    try:
        return combine(first, second, rule=rule)
    except TotalConflictError:
        return "undefined: the conflict is total"


class FocalSlider(Live):
    """Limit propagation to f focal sets, and see the masses, the labels, the error and the time.

    Parameters
    ----------
    parse : Parse
        A parse by the method "evidential". Errors are measured against propagation with no limit
        or, above 12 classes, with f = 250.
    """

    def __init__(self, parse: Parse) -> None:
        self._probe, self._classes = FocalLimit(parse), parse.classes
        reference = self._probe.reference
        doubt = np.sort(reference.contour, axis=1)[:, -2]  # the plausibility of the runner-up
        names = [parse.classes.names[c] for c in reference.classes]
        self.f = widgets.IntSlider(3, 1, 60, description="f", layout={"width": "35em"}, **CONTROL)
        objects = [(f"{o + 1}: {names[o]}", o) for o in np.argsort(-doubt).tolist()]
        self.object = widgets.Dropdown(options=objects, description="object", **CONTROL)
        self.object.tooltip = "The most doubtful come first"
        super().__init__([self.f, self.object])
        self._image = thin(parse.scene.image, SIDE)
        self._objects = thin(parse.paint(parse.require_graph().objects), SIDE)  # parts count too
        self._unlimited = f"f = {reference.f}" if reference.f else "no limit"
        with np.errstate(invalid="ignore"):  # an object may be too small to show
            centres = center_of_mass(np.ones(self._objects.shape), self._objects, range(len(names)))
        self._centres = np.fliplr(centres)
        self._lay_out()
        self._follow(self.f, self.object)

    def _lay_out(self) -> None:
        self.figure = figure = Picture((11, 6.2), dpi=100)
        differ = f"Labels that differ from those with {self._unlimited}"
        self._panels, self._rings, self._marks = [], [], {}
        for k, title in enumerate(["Labels, and the chosen object", differ]):
            panel = self._panel(title, (0.01 + k / 2, 0.69, 0.48, 0.26), self._objects.shape)
            ring: dict[str, Any] = {"ms": 14, "mfc": "none", "mec": ["yellow", BAD][k], "mew": 1.5}
            self._rings += panel.axes.plot([], "o", scalex=False, scaley=False, **ring)
            self._panels.append(panel)
        add_key(figure, class_colours(self._classes), top=0.7)
        self._masses = figure.add_axes((0.14, 0.46, 0.84, 0.13))
        self._moving += [*self._rings, self._masses]
        table, slowest = self._probe.table(), 1000 * self._probe.reference.seconds
        charts = {
            "largest error": f"Largest error in a plausibility, against {self._unlimited}",
            "milliseconds": f"Milliseconds ({self._unlimited}: {slowest:.0f})",
        }
        for k, (measure, title) in enumerate(charts.items()):
            ax = chart_axes(figure.add_axes((0.06 + k / 2, 0.08, 0.42, 0.26)), title)
            ax.loglog(table[measure].clip(lower=FLOOR), ".-")
            ax.minorticks_off()
            ax.set(xlabel="f", xticks=table.index, ylim=ax.get_ylim() * np.array([0.5, 3]))
            for axis in ax.xaxis, ax.yaxis:
                axis.set_major_formatter("{x:g}")
            value = ax.text(0.5, 0.9, "", ha="center", color="C1", transform=ax.transAxes)
            self._marks[measure] = ax.plot([], "C1o")[0], value
            self._moving += self._marks[measure]

    def _draw(self) -> None:
        f, chosen, reference = self.f.value, self.object.value, self._probe.reference
        cut = self._probe.cut(f)
        labels, exact = cut.classes[self._objects], reference.classes[self._objects]
        picture = tint(self._image, self._classes.palette[labels])
        self._panels[0].set_data(outline(picture, self._objects == chosen, "yellow"))
        self._panels[1].set_data(changes(self._image, exact, labels, truth=exact))
        self._rings[0].set_data(*self._centres[[chosen]].T)
        self._rings[1].set_data(*self._centres[cut.classes != reference.classes].T)
        pair = {f"f = {f}": cut.masses[chosen], self._unlimited: reference.masses[chosen]}
        counted = {f"{name}: {len(mass.focal)} sets": mass for name, mass in pair.items()}
        self._masses.clear()
        titled(self._masses, f"The masses of object {chosen + 1}")
        draw_stacks(self._masses, counted, class_colours(self._classes))
        measured = self._probe._measure(cut)
        for measure, (point, value) in self._marks.items():
            point.set_data([f], [max(measured[measure], FLOOR)])
            value.set_text(f"{measured[measure]:.3g} at f = {f}")


class GammaSlider(Live):
    """Multiply local fusion by a map prior to the power γ, and move the pose to the right.

    Parameters
    ----------
    scene : Scene
        It needs a map, a pose and a camera. With true labels the curve is the accuracy, and
        without them it is the share of the pixels that change.
    model : Model
        It gives the local fusion.
    prior : evgram.probes.Prior, optional
        By default, a shipped one. Its classes are matched to the model's by name.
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
        self._clean, self._noisy = PriorMix.of(scene, model, prior), lru_cache(16)(self._with_noise)
        small = self._clean.segments.scene
        self._image, self._ids = thin(small.image, SIDE), thin(self._clean.segments.ids, SIDE)
        self._truth = None if small.labels is None else thin(small.labels, SIDE)
        self._before = self._clean.decide(0)[self._ids]
        self._lay_out(self._noisy(0.0, True)[1])
        self._follow(self.gamma, self.noise, self.admitted)

    def _with_noise(self, metres: float, admitted: bool) -> tuple[PriorMix, pd.Series]:
        mix = self._clean.with_noise(metres, admitted)
        curve = mix.curve()
        return mix, curve["pixel accuracy" if "pixel accuracy" in curve else "changed"]

    def _lay_out(self, curve: pd.Series) -> None:
        self.figure = figure = Picture((11, 5), dpi=100)
        shape = self._ids.shape
        self._prior = self._panel("The prior's likeliest class", (0.01, 0.61, 0.48, 0.33), shape)
        self._labels = self._panel("Labels", (0.51, 0.61, 0.48, 0.33), shape)
        self._changes = self._panel("Changed from γ = 0", (0.01, 0.1, 0.48, 0.33), shape)
        add_key(figure, {"changed": BETWEEN} if self._truth is None else CHANGES, loc="lower left")
        add_key(figure, class_colours(self._clean.classes), top=0.61)
        self._ax = ax = chart_axes(figure.add_axes((0.57, 0.1, 0.41, 0.35)), f"% {curve.name}")
        ax.plot(curve, "--", color="0.5", label="with no noise")
        (self._curve,), (self._point,) = ax.plot(curve, label="with this noise"), ax.plot([], "C1o")
        self._value = ax.text(1, 1.05, "", ha="right", color="C1", transform=ax.transAxes)
        ax.set(xlabel="γ", xlim=(0, GAMMAS[-1]), ylim=ax.get_ylim())
        ax.legend(loc="lower left", frameon=False, fontsize=9)
        self._moving += [self._curve, self._point, self._value]

    def _draw(self) -> None:
        gamma, (mix, curve) = self.gamma.value, self._noisy(self.noise.value, self.admitted.value)
        labels, palette = mix.decide(gamma)[self._ids], mix.classes.palette
        self._prior.set_data(tint(self._image, palette[mix.logs.argmax(axis=1)][self._ids]))
        self._labels.set_data(tint(self._image, palette[labels]))
        self._changes.set_data(changes(self._image, self._before, labels, self._truth))
        value = mix.curve([gamma])[curve.name].iloc[0]
        self._curve.set_ydata(curve)
        self._point.set_data([gamma], [value])
        self._value.set_text(f"{value:.2f} at γ = {gamma:.2f}")
        low, high = self._ax.get_ylim()
        if curve.min() < low or curve.max() > high:
            self._ax.set_ylim(min(low, curve.min() - 1), max(high, curve.max() + 0.2))
            self._background = None
