"""The widget that shows the search as it runs."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.axes import Axes

from evgram.grammar import Annealing, search
from evgram.grammar.search import BONDS, SCHEDULES, Sweep
from evgram.parse import Parse
from evgram.sheet import outline, tint
from evgram.viz.beliefs import class_colours
from evgram.viz.charts import Picture, add_key, chart_axes
from evgram.viz.scenes import thin
from evgram.widgets.live import CONTROL, Live

MAX_RUNS, MAX_SWEEPS = 5, 400
CHARTS = "Conflict, as segments move", "Then as parts do, under all rules", "Objects"
PICTURES = 80  # a run with more sweeps than this draws only some of them


@dataclass(eq=False)
class Run:
    """The record of one search."""

    number: int
    settings: Annealing
    sweeps: list[Sweep] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # of objects, after each sweep
    energy: float | None = None  # of its best parse graph, unless it was stopped

    def curves(self) -> list[Sequence[float]]:
        """The energies while segments move and then while parts do, and the count of objects."""
        starts = [n for n, sweep in enumerate(self.sweeps) if sweep.move == "start"]
        turn, energies = [*starts, None, None][1], [sweep.energy for sweep in self.sweeps]
        return [energies[:turn], energies[turn:] if turn else [], self.counts]

    def __str__(self) -> str:
        s = self.settings
        return (
            f"{self.number}: {s.schedule}, {s.hot:.2g} to {s.cold:.2g}, {s.sweeps} sweeps, "
            f"{s.merge:g}:{s.split:g}:{s.compete:g}, seed {s.seed}"
        )


class Annealer(Live):
    """Watch the search under your settings. Stop it, scrub back, and compare the last five runs.

    Parameters
    ----------
    parse : Parse
        A parse by the method "evidential", whose evidence is searched again.
    annealing : evgram.grammar.Annealing, optional
        The settings of the first run, with the criterion "bound" and at most 400 sweeps.
    """

    def __init__(self, parse: Parse, annealing: Annealing | None = None) -> None:
        self._problem, self.runs = parse.require_graph().problem, list[Run]()
        self._stopping, self._busy = threading.Event(), threading.Lock()
        self.settings = _controls()
        self.start = widgets.Button(description="Run", button_style="primary")
        self.stop = widgets.Button(description="Stop", disabled=True)
        self.shown = widgets.Dropdown(description="show run", **CONTROL)
        self.sweep = widgets.IntSlider(max=0, description="scrub", **CONTROL)
        controls = list(self.settings.values())
        playback = self.shown, self.sweep, self.start, self.stop
        super().__init__(controls[:3], controls[3:6], controls[6:], playback)
        self._image = thin(parse.segments.scene.image, 700)
        self._ids = thin(parse.segments.ids, 700)
        self._lay_out()
        self.start.on_click(self._start)
        self.stop.on_click(lambda _: self._stopping.set())
        self.shown.observe(self._browse, "value")
        self.sweep.observe(self._browse, "value")
        self._run(annealing or Annealing(), live=False)

    def _run(self, annealing: Annealing, live: bool = True) -> None:
        """Search until the end or until Stop is pressed. If `live`, draw the search on the way."""
        if annealing.criterion != "bound" or annealing.sweeps > MAX_SWEEPS:
            raise ValueError(f"The widget takes the criterion 'bound', up to {MAX_SWEEPS} sweeps.")
        with self._busy, self._showing_errors():
            run = Run(self.runs[-1].number + 1 if self.runs else 1, annealing)
            self.runs = [*self.runs, run][-MAX_RUNS:]
            for name, control in self.settings.items():
                control.value = getattr(annealing, name)
            self.shown.options, self.shown.value = [(str(r), r) for r in self.runs], run
            self._stopping.clear()
            self._enable(running=True)
            try:
                with suppress(InterruptedError):
                    watch = partial(self._watch, run, live)
                    run.energy = min(search(self._problem, annealing, watch=watch)[1])
                self._list_runs()
                self._go_to_end(run)
            finally:
                self._enable(running=False)

    def _watch(self, run: Run, live: bool, sweep: Sweep) -> None:
        labels, objects = sweep.labels.astype(np.uint8), sweep.objects.astype(np.int16)
        run.sweeps.append(sweep._replace(labels=labels, objects=objects))
        run.counts.append(int(objects.max()) + 1)
        if self._stopping.is_set():
            raise InterruptedError
        if live and (len(run.sweeps) - 1) % (run.settings.sweeps // PICTURES + 1) == 0:
            if len(run.sweeps) == 1:
                self._list_runs()
            self._go_to_end(run)

    def _start(self, _: widgets.Button) -> None:
        with self._showing_errors():
            annealing = Annealing(**{name: c.value for name, c in self.settings.items()})
        self.start.disabled = True
        threading.Thread(target=self._run, args=[annealing], daemon=True).start()

    def _enable(self, running: bool) -> None:
        self.stop.disabled = not running
        self.start.disabled = self.shown.disabled = self.sweep.disabled = running

    def _browse(self, change: dict[str, Any]) -> None:
        """Show the run or sweep that the user chose. A search under way draws for itself."""
        if self._busy.acquire(blocking=False):
            try:
                if change["owner"] is self.shown:
                    self._go_to_end(self.shown.value)
                else:
                    self._refresh()
            finally:
                self._busy.release()

    def _go_to_end(self, run: Run) -> None:
        with self.sweep.hold_sync():
            self.sweep.max = self.sweep.value = len(run.sweeps) - 1
        self._refresh()

    def _lay_out(self) -> None:
        self.figure = figure = Picture((11, 5.6), dpi=100)
        self._labels = self._panel("", (0.01, 0.59, 0.6, 0.36), self._ids.shape)
        self._caption = figure.text(0, 1.03, "", size=11, transform=figure.axes[0].transAxes)
        add_key(figure, class_colours(self._problem.grammar.classes), top=0.595)
        for k, title in enumerate(CHARTS):
            ax = chart_axes(figure.add_axes((0.06 + k / 3, 0.09, 0.26, 0.37)), title)
            ax.set(xlabel="sweep", xlim=(0, 1), ylim=(0, 0.1))
        self._charts = figure.axes[1:]
        self._lines = [[ax.plot([])[0] for ax in self._charts] for _ in range(MAX_RUNS)]
        self._points = [ax.plot([], "ko", ms=5)[0] for ax in self._charts]
        self._moving += [self._caption, *(line for ax in self._charts for line in ax.lines)]

    def _list_runs(self) -> None:
        """Write the legend of the runs anew, and make room for all of them on the charts."""
        del self.figure.legends[1:]  # the first is that of the classes
        ends = ("unfinished" if r.energy is None else f"least: {r.energy:.1f}" for r in self.runs)
        key = {f"{r}\n{end}": f"C{r.number - 1}" for r, end in zip(self.runs, ends, strict=True)}
        add_key(self.figure, key, 0.97, ncols=1, loc="upper left", bbox_to_anchor=(0.615, 0.97))
        most = max(run.settings.sweeps for run in self.runs)
        curves = zip(*(run.curves() for run in self.runs), strict=True)
        lengths = most // 4 + 2, most, most + most // 4 + 3
        for ax, length, drawn in zip(self._charts, lengths, curves, strict=True):
            ax.set_xlim(0, max(length, *map(len, drawn)))  # wholes take a further round
            if values := [value for curve in drawn for value in curve]:
                low, high = min(values), max(values)
                wide = high > 10 * low > 0  # so that one hot run does not flatten the others
                room = 0.2 * low if wide else 0.06 * (high - low or high) + 1e-9
                ax.set(yscale="log" if wide else "linear", ylim=(low - room, high + room))
                ax.yaxis.set_major_formatter("{x:g}")
        self._background = None

    def _make_room(self, ax: Axes, values: Sequence[float]) -> None:
        """Widen the limits to fit the values, and by a lot, since it costs a whole redraw."""
        low, high = ax.get_ylim()
        if values and not low <= min(values) <= max(values) <= high:
            low, high = min(low, *values), max(high, *values)
            ax.set_ylim(max(low - (high - low) / 2, low / 2), high + (high - low) / 2)
            self._background = None

    def _draw(self) -> None:
        for run, lines in zip(self.runs, self._lines, strict=False):
            for ax, line, values in zip(self._charts, lines, run.curves(), strict=True):
                line.set(data=(range(len(values)), values), color=f"C{run.number - 1}")
                self._make_room(ax, values)
        run, n = self.shown.value, self.sweep.value
        curves, sweep = run.curves(), run.sweeps[n]
        for point, values, at in zip(self._points, curves, (n, n - len(curves[0]), n), strict=True):
            point.set_data(*([[at], [values[at]]] if 0 <= at < len(values) else [[], []]))
        colours = self._problem.grammar.classes.palette[sweep.labels][self._ids]
        self._labels.set_data(outline(tint(self._image, colours), sweep.objects[self._ids]))
        step = f"Sweep {n}: {sweep.move} at T = {sweep.temperature:.2f}"
        self._caption.set_text(f"{step}, {run.counts[n]} objects")


def _controls() -> dict[str, widgets.ValueWidget]:
    """A control for each field of `Annealing` that the user may set."""
    controls = {
        "schedule": widgets.Dropdown(options=list(SCHEDULES)),
        "hot": widgets.FloatLogSlider(min=-2, max=1, step=0.005, readout_format=".2g"),
        "cold": widgets.FloatLogSlider(min=-2, max=1, step=0.005, readout_format=".2g"),
        **{move: widgets.FloatSlider(max=5, step=0.5, readout_format=".1f") for move in BONDS},
        "sweeps": widgets.IntSlider(min=1, max=MAX_SWEEPS),
        "seed": widgets.BoundedIntText(max=10**9),
    }
    for name, control in controls.items():
        control.description, control.style = name, CONTROL["style"]
    return controls
