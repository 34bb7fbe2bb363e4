"""The widget for the limit f on focal sets."""

from typing import Any

import ipywidgets as widgets
import numpy as np
from scipy.ndimage import center_of_mass

from evgram.belief.io import shorten
from evgram.grammar.objects import leaves
from evgram.parse import Parse
from evgram.probes import FocalLimit
from evgram.sheet import outline, tint
from evgram.viz.beliefs import class_colours, draw_stacks
from evgram.viz.charts import BAD, Picture, add_key, chart_axes, titled
from evgram.viz.scenes import changes, thin
from evgram.widgets.live import SIDE, Live, look

FLOOR = 1e-6  # a smaller error is drawn as this, since the scale is logarithmic
KEYS = 8  # focal sets in the key under the masses
SLIGHT = 0.01  # a change of a plausibility that decides nothing


class FocalSlider(Live):
    """Limit propagation to f focal sets, and see the masses, the labels, the error and the time.

    Parameters
    ----------
    parse : Parse
        A parse by the method "evidential". Errors are measured against propagation with no limit
        or, above 12 classes and parts, with f = 250.
    """

    def __init__(self, parse: Parse) -> None:
        self._probe, self._classes = FocalLimit(parse), parse.classes
        reference = self._probe.reference
        doubt = np.sort(reference.contour, axis=1)[:, -2]  # the plausibility of the runner-up
        names = [parse.classes.names[c] for c in reference.classes]
        self.f = widgets.IntSlider(3, 1, 60, description="f", **look(30))
        objects: list[tuple[str, Any]] = [
            (f"{o + 1}: {names[o]}", o) for o in np.argsort(-doubt).tolist()
        ]
        for tree, mass in reference.wholes.items():
            parts = " and ".join(f"{part + 1}: {names[part]}" for part in leaves(tree))
            place = 0 if max(mass.focal.values()) < 1 - SLIGHT else len(objects)
            objects.insert(place, (f"the whole of {parts}", tree))
        self.object = widgets.Dropdown(options=objects, description="object", **look(30))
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
        self._refresh()

    def _lay_out(self) -> None:
        self.figure = figure = Picture((10, 5.4), dpi=100)
        differ = f"Labels that differ from those with {self._unlimited}"
        self._panels, self._rings, self._marks = [], [], {}
        for k, title in enumerate(["Labels, and the chosen object", differ]):
            panel = self._panel(title, (0.01 + k / 2, 0.69, 0.48, 0.26), self._objects.shape)
            ring: dict[str, Any] = {"ms": 14, "mfc": "none", "mec": ["yellow", BAD][k], "mew": 1.5}
            self._rings += panel.axes.plot([], "o", scalex=False, scaley=False, **ring)
            self._panels.append(panel)
        add_key(figure, class_colours(self._classes), top=0.7)
        self._masses = figure.add_axes((0.16, 0.48, 0.82, 0.1))
        self._moving += [*self._rings, self._masses]
        table, slowest = self._probe.table(), 1000 * self._probe.reference.seconds
        charts = {
            "largest error": "Largest error in a plausibility",
            "milliseconds": f"Milliseconds ({self._unlimited}: {slowest:.0f})",
        }
        for k, (measure, title) in enumerate(charts.items()):
            ax = chart_axes(figure.add_axes((0.07 + k / 2, 0.09, 0.41, 0.21)), title)
            ax.loglog(table[measure].clip(lower=FLOOR), ".-")
            ax.minorticks_off()
            ax.set(xlabel="f", xticks=table.index, ylim=ax.get_ylim() * np.array([0.5, 3]))
            for axis in ax.xaxis, ax.yaxis:
                axis.set_major_formatter("{x:g}")
            value = ax.text(1, 1.06, "", ha="right", color="C1", transform=ax.transAxes)
            self._marks[measure] = ax.plot([], "C1o")[0], value
            self._moving += self._marks[measure]

    def _draw(self) -> None:
        f, chosen, reference = self.f.value, self.object.value, self._probe.reference
        cut, members = self._probe.cut(f), leaves(chosen)
        labels, exact = cut.classes[self._objects], reference.classes[self._objects]
        picture = tint(self._image, self._classes.palette[labels])
        self._panels[0].set_data(outline(picture, np.isin(self._objects, members), "yellow"))
        self._panels[1].set_data(changes(self._image, exact, labels, truth=exact))
        self._rings[0].set_data(*self._centres[members].T)
        self._rings[1].set_data(*self._centres[cut.classes != reference.classes].T)
        whole = chosen in cut.wholes
        both = (x.wholes[chosen] if whole else x.masses[chosen] for x in (cut, reference))
        pair = dict(zip([f"f = {f}", self._unlimited], both, strict=True))
        counted = {f"{name}: {len(mass.focal)} sets": mass for name, mass in pair.items()}
        self._masses.clear()
        titled(self._masses, f"The masses of {self.object.label}")
        key = draw_stacks(self._masses, counted, class_colours(self._classes))
        key = {shorten(name, 28): colour for name, colour in [*key.items()][:KEYS]}
        below: dict[str, Any] = {
            "loc": "upper left",
            "bbox_to_anchor": (-0.18, -0.3),
            "fontsize": 8,
        }
        add_key(self._masses, key, ncols=-(-len(key) // 2), labelspacing=0.2, **below)
        measured = self._probe._measure(cut)
        moved, error = int(measured["objects relabelled"]), measured["largest error"]
        said = f"{moved} of {len(cut.classes)} objects change their label"
        said += f", with {np.mean(labels != exact):.2%} of the pixels"
        said = said if moved else "no label changes"
        said = f"At f = {f}, {said}. A plausibility moves by up to {error:.2f}."
        self._say(said + " Here this limit decides nothing." * bool(not moved and error < SLIGHT))
        for measure, (point, value) in self._marks.items():
            point.set_data([f], [max(measured[measure], FLOOR)])
            value.set_text(f"{measured[measure]:.3g} at f = {f}")
