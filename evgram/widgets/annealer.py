"""The search, as it runs."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter

from evgram.grammar import Annealing, search
from evgram.grammar.search import BONDS, SCHEDULES, Sweep
from evgram.parse import Parse
from evgram.pictures import tint
from evgram.viz import Picture
from evgram.viz.charts import tidy_axes
from evgram.viz.palette import add_key, class_colours, outline, thin
from evgram.widgets.live import CONTROL, Live, image_panel

MAX_RUNS, MAX_SWEEPS = 5, 400
CHARTS = "Conflict, as segments move", "Then as parts do, under all rules", "Objects"
PICTURES = 80  # of the second round, at most: a long run skips sweeps


@dataclass(eq=False)
class Run:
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


class _Stopped(Exception):
    pass


class Annealer(Live):
    """Searches a parse's evidence again under your settings, and keeps the last five runs."""

    def __init__(self, parse: Parse, annealing: Annealing | None = None) -> None:
        self._problem, self.runs = parse.require_graph().problem, list[Run]()
        self._stopping, self._busy = threading.Event(), threading.Lock()
        self.settings = _controls()
        self.start, self.stop = (
            widgets.Button(description="Run"),
            widgets.Button(description="Stop"),
        )
        self.start.button_style, self.stop.disabled = "primary", True
        self.shown = widgets.Dropdown(description="show run", **CONTROL)
        self.sweep = widgets.IntSlider(max=0, description="scrub", **CONTROL)
        controls = list(self.settings.values())
        super().__init__(
            controls[:3],
            controls[3:6],
            controls[6:],
            [self.shown, self.sweep, self.start, self.stop],
        )
        self._image = thin(parse.segments.scene.image, 700)
        self._ids = thin(parse.segments.ids, 700)
        self._lay_out()
        self.start.on_click(self._start)
        self.stop.on_click(lambda _: self._stopping.set())
        self.shown.observe(self._browse, "value")
        self.sweep.observe(self._browse, "value")
        self.run(annealing or Annealing(), live=False)

    def run(self, annealing: Annealing, live: bool = True) -> Run:
        """Search, and return when it has ended or is stopped. `live` draws it on the way."""
        if annealing.criterion != "bound" or annealing.sweeps > MAX_SWEEPS:
            raise ValueError(f"The widget takes the criterion 'bound', up to {MAX_SWEEPS} sweeps.")
        with self._busy, self.showing_errors():
            run = Run(self.runs[-1].number + 1 if self.runs else 1, annealing)
            self.runs = [*self.runs, run][-MAX_RUNS:]
            for name, control in self.settings.items():
                control.value = getattr(annealing, name)
            self.shown.options, self.shown.value = [(str(r), r) for r in self.runs], run
            self._stopping.clear()
            self._enable(running=True)
            try:
                with suppress(_Stopped):
                    watch = partial(self._watch, run, live)
                    run.energy = min(search(self._problem, annealing, watch=watch)[1])
                self._list_runs()
                self._go_to_end(run)
            finally:
                self._enable(running=False)
        return run

    def _watch(self, run: Run, live: bool, sweep: Sweep) -> None:
        labels, objects = sweep.labels.astype(np.uint8), sweep.objects.astype(np.int16)
        run.sweeps.append(sweep._replace(labels=labels, objects=objects))
        run.counts.append(int(objects.max()) + 1)
        if self._stopping.is_set():
            raise _Stopped
        if live and (len(run.sweeps) - 1) % (run.settings.sweeps // PICTURES + 1) == 0:
            if len(run.sweeps) == 1:
                self._list_runs()
            self._go_to_end(run)

    def _start(self, _: widgets.Button) -> None:
        with self.showing_errors():
            annealing = Annealing(**{name: c.value for name, c in self.settings.items()})
        self.start.disabled = True
        threading.Thread(target=self.run, args=[annealing], daemon=True).start()

    def _enable(self, running: bool) -> None:
        self.stop.disabled = not running
        self.start.disabled = self.shown.disabled = self.sweep.disabled = running

    def _browse(self, change: dict[str, Any]) -> None:
        """Another run or sweep was chosen. While a run draws, it is that run which chose."""
        if self._busy.acquire(blocking=False):
            try:
                if change["owner"] is self.shown:
                    self._go_to_end(self.shown.value)
                else:
                    self.refresh()
            finally:
                self._busy.release()

    def _go_to_end(self, run: Run) -> None:
        with self.sweep.hold_sync():
            self.sweep.max = self.sweep.value = len(run.sweeps) - 1
        self.refresh()

    def _lay_out(self) -> None:
        self.figure = figure = Picture((11, 5.6), dpi=100)
        ax, self._panel = image_panel(figure, (0.01, 0.59, 0.6, 0.36), "", self._ids.shape)
        self._caption = ax.text(0, 1.03, "", size=11, transform=ax.transAxes)
        key = class_colours(self._problem.grammar.classes)
        add_key(figure, key, loc="upper center", bbox_to_anchor=(0.5, 0.595), fontsize=9)
        self._charts = []
        for k, title in enumerate(CHARTS):
            ax = tidy_axes(figure.add_axes((0.06 + k / 3, 0.09, 0.26, 0.37), xlabel="sweep"), title)
            ax.set(xlim=(0, 1), ylim=(0, 0.1))
            self._charts.append(ax)
        self._lines = [[ax.plot([])[0] for ax in self._charts] for _ in range(MAX_RUNS)]
        self._points = [ax.plot([], "ko", ms=5)[0] for ax in self._charts]
        self._legend = figure.legend([], [])

    def _list_runs(self) -> None:
        """The legend, and room on the charts for every run."""
        self._legend.remove()
        ends = ("unfinished" if r.energy is None else f"least: {r.energy:.1f}" for r in self.runs)
        self._legend = self.figure.legend(
            [Line2D([], [], color=f"C{run.number - 1}") for run in self.runs],
            [f"{run}\n{end}" for run, end in zip(self.runs, ends, strict=True)],
            loc="upper left",
            bbox_to_anchor=(0.615, 0.97),
            frameon=False,
            fontsize=9,
        )
        most = max(run.settings.sweeps for run in self.runs)
        curves = zip(*(run.curves() for run in self.runs), strict=True)
        lengths = most // 4 + 2, most, most + most // 4 + 3
        for ax, length, drawn in zip(self._charts, lengths, curves, strict=True):
            ax.set_xlim(0, length)
            if values := [value for curve in drawn for value in curve]:
                low, high = min(values), max(values)
                wide = high > 10 * low > 0  # so that one hot run does not flatten the others
                room = 0.2 * low if wide else 0.06 * (high - low or high) + 1e-9
                ax.set(yscale="log" if wide else "linear", ylim=(low - room, high + room))
                ax.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        lines = (line for own in self._lines for line in own)
        self.animate(self._panel, self._caption, *lines, *self._points)

    def _make_room(self, ax: Axes, values: Sequence[float]) -> None:
        """While a run goes on. Generously, since new limits cost a whole redraw."""
        low, high = ax.get_ylim()
        if values and not low <= min(values) <= max(values) <= high:
            low, high = min(low, *values), max(high, *values)
            ax.set_ylim(max(low - (high - low) / 2, low / 2), high + (high - low) / 2)
            self.animate(*self._moving)

    def draw(self) -> None:
        for run, lines in zip(self.runs, self._lines, strict=False):
            for ax, line, values in zip(self._charts, lines, run.curves(), strict=True):
                line.set(data=(range(len(values)), values), color=f"C{run.number - 1}")
                self._make_room(ax, values)
        run, n = self.shown.value, self.sweep.value
        curves, sweep = run.curves(), run.sweeps[n]
        for point, values, at in zip(self._points, curves, (n, n - len(curves[0]), n), strict=True):
            point.set_data(*([[at], [values[at]]] if 0 <= at < len(values) else [[], []]))
        colours = self._problem.grammar.classes.palette[sweep.labels][self._ids]
        self._panel.set_data(outline(tint(self._image, colours), sweep.objects[self._ids]))
        self._caption.set_text(
            f"Sweep {n}: {sweep.move} at T = {sweep.temperature:.2f}, {run.counts[n]} objects"
        )


def _controls() -> dict[str, widgets.ValueWidget]:
    """One for each field of `Annealing` that may be set."""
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
