"""The widget that shows the search as it runs."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.axes import Axes

from evgram.belief.io import without_maths
from evgram.experiments.metrics import pixel_accuracy
from evgram.grammar import Annealing
from evgram.grammar.search import BONDS, SCHEDULES, Sweep
from evgram.model import interpret
from evgram.parse import Parse
from evgram.sheet import outline, tint
from evgram.viz.beliefs import class_colours
from evgram.viz.charts import Picture, add_key, chart_axes
from evgram.viz.scenes import thin
from evgram.widgets.inspector import Inspector
from evgram.widgets.live import Live, look

MAX_RUNS, MAX_SWEEPS = 5, 400
SEEDS = 3  # a run repeats its search with the seeds that follow its own
CHARTS = "Cost, as segments move", "Then as parts do"
SPREAD = "The least cost, for each seed"
PICTURES = 80  # a run with more sweeps than this draws only some of them


@dataclass(eq=False)
class Run:
    """The record of one search."""

    number: int
    settings: Annealing
    sweeps: list[Sweep] = field(default_factory=list)
    energies: list[float] = field(default_factory=list)  # the least that each seed found
    accuracies: list[float] = field(default_factory=list)  # if the scene has true labels
    parse: Parse | None = None  # of its own seed, unless it was stopped

    def curves(self) -> list[Sequence[float]]:
        """The energies while segments move and then while parts do."""
        starts = [n for n, sweep in enumerate(self.sweeps) if sweep.move == "start"]
        turn, energies = [*starts, None, None][1], [sweep.energy for sweep in self.sweeps]
        return [energies[:turn], energies[turn:] if turn else []]

    def __str__(self) -> str:
        s = self.settings
        return (
            f"{self.number}: {s.schedule}, {s.hot:.2g} to {s.cold:.2g}, {s.sweeps} sweeps, "
            f"{s.merge:g}:{s.split:g}:{s.compete:g}, "
            f"{'with' if s.cuts else 'no'} cut, seed {s.seed}"
        )


class Annealer(Live):
    """Watch the search under your settings. Stop it, scrub back, and compare the last five runs.

    Each run tries three seeds, so that a real difference can be told from luck.

    Parameters
    ----------
    parse : Parse
        A parse by the method "evidential", whose evidence is searched again.
    annealing : evgram.grammar.Annealing, optional
        The settings of the first run, with the criterion "bound" and at most 400 sweeps. By default
        it has no graph cut, as in the paper. That cut levels most differences between schedules.
    """

    def __init__(self, parse: Parse, annealing: Annealing | None = None) -> None:
        self._fusion, self._grammar = parse.fusion, parse.require_graph().problem.grammar
        self.runs, self._stopping, self._busy = list[Run](), threading.Event(), threading.Lock()
        self.settings, small = _controls(), {"layout": {"width": "auto"}}
        self.start = widgets.Button(description="Run", button_style="primary", **small)
        self.stop = widgets.Button(description="Stop", disabled=True, **small)
        self.inspect = widgets.Button(description="Inspect", **small)
        self.shown = widgets.Dropdown(description="show run", **look(9))
        self.beside = widgets.Dropdown(description="beside", **look(8))
        self.sweep = widgets.IntSlider(max=0, description="scrub", **look(22))
        controls, self._below = list(self.settings.values()), widgets.VBox()
        playback = self.start, self.stop, self.shown, self.beside, self.sweep, self.inspect
        super().__init__(controls[:5], controls[5:], playback)
        self.children += (self._below,)
        self._image = thin(parse.segments.scene.image, 700)
        self._ids = thin(parse.segments.ids, 700)
        self._lay_out()
        self.start.on_click(self._start)
        self.stop.on_click(lambda _: self._stopping.set())
        self.inspect.on_click(self._inspect)
        for control in self.shown, self.beside, self.sweep:
            control.observe(self._browse, "value")
        self._run(annealing or Annealing(cuts=False), live=False)

    def _run(self, annealing: Annealing, live: bool = True) -> None:
        """Search until the end or until Stop is pressed. If `live`, draw the search on the way."""
        if annealing.criterion != "bound" or annealing.sweeps > MAX_SWEEPS:
            raise ValueError(f"The widget takes the criterion 'bound', up to {MAX_SWEEPS} sweeps.")
        with self._busy, self._showing_errors():
            # The same settings give the same run, which then takes its own place.
            numbers = {one.settings: one.number for one in self.runs}
            run = Run(numbers.get(annealing, max(numbers.values(), default=0) + 1), annealing)
            self.runs = [*(one for one in self.runs if one.settings != annealing), run][-MAX_RUNS:]
            for name, control in self.settings.items():
                control.value = getattr(annealing, name)
            for choice, chosen in (self.shown, run), (self.beside, self.runs[-2:][0]):
                choice.options, choice.value = [(str(r.number), r) for r in self.runs], chosen
            self._stopping.clear()
            self._enable(running=True)
            try:
                with suppress(InterruptedError):
                    for n in range(SEEDS):
                        self._search(run, replace(annealing, seed=annealing.seed + n), live)
                self._list_runs()
                self._go_to_end(run)
            finally:
                self._enable(running=False)

    def _search(self, run: Run, annealing: Annealing, live: bool) -> None:
        watch = partial(self._watch, None if run.parse else run, live)
        parse = interpret(self._fusion, self._grammar, annealing, watch=watch)
        run.parse = run.parse or parse
        run.energies.append(min(parse.energies))
        if (truth := parse.scene.labels) is not None:
            run.accuracies.append(100 * pixel_accuracy(truth, parse.labels))

    def _watch(self, run: Run | None, live: bool, sweep: Sweep) -> None:
        if run:
            labels, objects = sweep.labels.astype(np.uint8), sweep.objects.astype(np.int16)
            run.sweeps.append(sweep._replace(labels=labels, objects=objects))
        if self._stopping.is_set():
            raise InterruptedError
        if run and live and (len(run.sweeps) - 1) % (run.settings.sweeps // PICTURES + 1) == 0:
            if len(run.sweeps) == 1:
                self._list_runs()
            self._go_to_end(run)

    def _start(self, _: widgets.Button) -> None:
        if self.start.disabled:  # the second half of a double click
            return
        with self._showing_errors():
            annealing = Annealing(**{name: c.value for name, c in self.settings.items()})
        self.start.disabled = True
        threading.Thread(target=self._run, args=[annealing], daemon=True).start()

    def _inspect(self, _: widgets.Button) -> None:
        if parse := self.shown.value.parse:
            self._below.children = [Inspector(parse)]

    def _enable(self, running: bool) -> None:
        self.stop.disabled = not running
        for control in self.shown, self.beside, self.sweep, self.inspect, self.start:
            control.disabled = running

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
        self.figure = figure = Picture((10, 3.9), dpi=100)
        boxes = (0.01, 0.55, 0.48, 0.37), (0.51, 0.55, 0.48, 0.37)
        self._panels = [self._panel("", box, self._ids.shape) for box in boxes]
        self._captions = [
            figure.text(0, 1.04, "", size=11, transform=ax.transAxes) for ax in figure.axes
        ]
        add_key(figure, class_colours(self._grammar.classes), top=0.56)
        for k, title in enumerate([*CHARTS, SPREAD]):
            ax = chart_axes(figure.add_axes((0.07 + k / 3, 0.11, 0.25, 0.28)), title)
            ax.set(xlabel="sweep", xlim=(0, 1), ylim=(0, 0.1))
        *self._charts, self._spread = figure.axes[2:]
        self._lines = [[ax.plot([])[0] for ax in self._charts] for _ in range(MAX_RUNS)]
        self._points = [ax.plot([], "ko", ms=5)[0] for ax in self._charts]
        self._moving += [*self._captions, *(line for ax in self._charts for line in ax.lines)]

    def _list_runs(self) -> None:
        """Draw the spread over the seeds, and make room for all the runs on the charts."""
        self._spread.clear()
        chart_axes(self._spread, SPREAD)
        for n, run in enumerate(self.runs):
            self._spread.plot([n] * len(run.energies), run.energies, f"C{run.number - 1}o")
        self._spread.set_xticks(range(len(self.runs)), [str(run.number) for run in self.runs])
        self._spread.set(xlabel="run", xlim=(-0.5, len(self.runs) - 0.5))
        most = max(run.settings.sweeps for run in self.runs)
        curves = zip(*(run.curves() for run in self.runs), strict=True)
        lengths = most // 4 + 2, most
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
        for point, values, at in zip(self._points, curves, (n, n - len(curves[0])), strict=True):
            point.set_data(*([[at], [values[at]]] if 0 <= at < len(values) else [[], []]))
        other = self.beside.value
        steps = (
            f"Run {run.number}, sweep {n}, T = {sweep.temperature:.2f}",
            f"Run {other.number}, at its end",
        )
        for k, one in enumerate([sweep, other.sweeps[-1]]):
            colours = self._grammar.classes.palette[one.labels][self._ids]
            self._panels[k].set_data(outline(tint(self._image, colours), one.objects[self._ids]))
            self._captions[k].set_text(f"{steps[k]}: {one.objects.max() + 1} objects")
        said = [f"Run {x}: {_outcome(x)}" for x in dict.fromkeys([run, other])]
        self.verdict.value = without_maths("<br>".join([*said, _judge(run, other)]))


def _outcome(run: Run) -> str:
    if len(run.energies) < SEEDS:
        return "unfinished."
    said = f"cost {min(run.energies):.1f} to {max(run.energies):.1f}"
    if run.accuracies:
        said += f", and {min(run.accuracies):.1f} to {max(run.accuracies):.1f}% right"
    return f"{said}."


def _judge(run: Run, other: Run) -> str:
    """Two runs differ if the gap between their seeds' costs is wider than the spread of each."""
    if run is other or min(len(run.energies), len(other.energies)) < SEEDS:
        return "To compare, change a setting and press Run."
    low, high = sorted([run, other], key=lambda one: np.mean(one.energies))
    if min(high.energies) - max(low.energies) > max(np.ptp(low.energies), np.ptp(high.energies)):
        return f"<b>Run {low.number} ends lower than run {high.number}, by more than luck.</b>"
    return "<b>These runs differ by no more than their seeds do, so that may be luck.</b>"


def _controls() -> dict[str, widgets.ValueWidget]:
    """A control for each field of `Annealing` that the user may set. A slider would round them."""
    temperature = {"min": 0, "max": 1000, "step": 0.01}
    controls = {
        "schedule": widgets.Dropdown(options=list(SCHEDULES), **look(14)),
        **{end: widgets.BoundedFloatText(**temperature, **look(8)) for end in ("hot", "cold")},
        "sweeps": widgets.IntSlider(min=1, max=MAX_SWEEPS, **look(22)),
        "cuts": widgets.Checkbox(indent=False, **look(9)),
        **{move: widgets.BoundedFloatText(max=100, step=0.5, **look(9)) for move in BONDS},
        "seed": widgets.BoundedIntText(max=10**9, **look(9)),
    }
    for name, control in controls.items():
        control.description = "graph cut" if name == "cuts" else name
    return controls
