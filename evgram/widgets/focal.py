"""The limit f on focal sets."""

import ipywidgets as widgets
import numpy as np
from matplotlib.ticker import FormatStrFormatter

from evgram.parse import Parse
from evgram.pictures import tint
from evgram.probes import FocalLimit
from evgram.scene.segments import sum_by
from evgram.viz import Picture
from evgram.viz.charts import tidy_axes
from evgram.viz.palette import BAD, add_key, class_colours, outline, rgb, thin
from evgram.viz.stacks import draw_stacks
from evgram.widgets.live import CONTROL, Live, image_panel

FLOOR = 1e-6  # errors are drawn from here up


class FocalSlider(Live):
    """Propagation on a parse under the limit f, against the result with no limit."""

    def __init__(self, parse: Parse) -> None:
        self._probe, self._parse = FocalLimit(parse), parse
        reference = self._probe.reference
        doubt = np.sort(reference.contour, axis=1)[:, -2]  # the plausibility of the runner-up
        names = [parse.classes.names[c] for c in reference.classes]
        self.f = widgets.IntSlider(
            3, min=1, max=60, description="f", layout={"width": "35em"}, **CONTROL
        )
        self.object = widgets.Dropdown(
            options=[(f"{o + 1}: {names[o]}", o) for o in np.argsort(-doubt).tolist()],
            description="object",
            tooltip="The most doubtful come first",
            **CONTROL,
        )
        super().__init__([self.f, self.object])
        self._image, self._objects = thin(parse.scene.image, 640), thin(parse.objects, 640) - 1
        self._unlimited = f"f = {reference.f}" if reference.f else "no limit"
        places = np.indices(self._objects.shape)[::-1].reshape(2, -1).T
        sizes = np.bincount(self._objects.ravel(), minlength=len(names))[:, None]
        with np.errstate(invalid="ignore"):  # an object may be too small to show
            self._centres = sum_by(self._objects.ravel(), places, len(names)) / sizes
        self._lay_out()
        self.follow(self.f, self.object)

    def _lay_out(self) -> None:
        self.figure = figure = Picture((11, 6.2), dpi=100)
        titles = (
            "Labels, and the chosen object",
            f"Labels that differ from those with {self._unlimited}",
        )
        self._panels = [
            image_panel(figure, (0.01 + k / 2, 0.69, 0.48, 0.26), title, self._objects.shape)[1]
            for k, title in enumerate(titles)
        ]
        self._rings = [
            panel.axes.plot(
                [], "o", ms=14, mfc="none", mec=colour, mew=1.5, scalex=False, scaley=False
            )[0]
            for panel, colour in zip(self._panels, ["yellow", BAD], strict=True)
        ]
        self._colours = class_colours(self._parse.classes)
        add_key(figure, self._colours, loc="upper center", bbox_to_anchor=(0.5, 0.7), fontsize=9)
        self._masses = figure.add_axes((0.14, 0.46, 0.84, 0.13))
        table, self._marks = self._probe.table(), {}
        slowest = 1000 * self._probe.reference.seconds
        charts = {
            "largest error": f"Largest error in a plausibility, against {self._unlimited}",
            "milliseconds": f"Milliseconds ({self._unlimited}: {slowest:.0f})",
        }
        for k, (measure, title) in enumerate(charts.items()):
            ax = tidy_axes(figure.add_axes((0.06 + k / 2, 0.08, 0.42, 0.26)), title)
            ax.loglog(table[measure].clip(lower=FLOOR), ".-")
            ax.minorticks_off()
            ax.set(xlabel="f", xticks=table.index, ylim=ax.get_ylim() * np.array([0.5, 3]))
            for axis in ax.xaxis, ax.yaxis:
                axis.set_major_formatter(FormatStrFormatter("%g"))
            value = ax.text(0.5, 0.9, "", ha="center", color="C1", transform=ax.transAxes)
            self._marks[measure] = ax.plot([], "C1o")[0], value
        marks = (artist for pair in self._marks.values() for artist in pair)
        self.animate(*self._panels, *self._rings, self._masses, *marks)

    def draw(self) -> None:
        f, chosen, reference = self.f.value, self.object.value, self._probe.reference
        cut = self._probe.cut(f)
        labels = tint(self._image, self._parse.classes.palette[cut.classes][self._objects])
        differ, grey = cut.classes != reference.classes, self._image[..., 1:2] // 2 + 110
        self._panels[0].set_data(outline(labels, self._objects == chosen, "yellow"))
        self._panels[1].set_data(np.where(differ[self._objects, None], rgb(BAD), grey))
        for ring, ringed in zip(self._rings, ([chosen], differ), strict=True):
            ring.set_data(*self._centres[ringed].T)
        pair = {f"f = {f}": cut.masses[chosen], self._unlimited: reference.masses[chosen]}
        self._masses.clear()
        self._masses.set_title(f"The masses of object {chosen + 1}", loc="left", fontsize=11)
        counted = {f"{name}: {len(mass.focal)} sets": mass for name, mass in pair.items()}
        draw_stacks(self._masses, counted, self._colours)
        measured = self._probe.measure(cut)
        for measure, (point, value) in self._marks.items():
            point.set_data([f], [max(measured[measure], FLOOR)])
            value.set_text(f"{measured[measure]:.3g} at f = {f}")
