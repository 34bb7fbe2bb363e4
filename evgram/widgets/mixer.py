"""The widget that combines two sources by eight rules."""

from typing import Any

import ipywidgets as widgets
import numpy as np

from evgram.belief import Frame, Mass, TotalConflictError, combine
from evgram.belief.frame import check_same
from evgram.belief.io import shorten
from evgram.viz.beliefs import plot_stacks
from evgram.widgets.live import Live

RULES = "conjunctive dempster yager dubois-prade pcr6 disjunctive cautious average"
MAX_SETS = 7  # focal sets of a source
LOOK = {"style": {"description_width": "13em"}, "layout": {"width": "32em"}}


class Mixer(Live):
    """Set two sources' masses with sliders, and see eight rules of combination side by side.

    Ω takes the mass that is left. Past a sum of 1 the other sliders of that source give way,
    starting with the one that you moved longest ago.

    Parameters
    ----------
    first, second : Mass, optional
        Two mass functions on one frame; by default, a toy pair. Each is cut to 7 focal sets and
        rounded to hundredths. On a frame of up to three labels, every set gets a slider.
    """

    def __init__(self, first: Mass | None = None, second: Mass | None = None) -> None:
        if first is None and second is None:
            toy = Frame(["road", "sidewalk", "car"])
            first = Mass(toy, {("road", "sidewalk"): 0.8, toy: 0.2})
            second = Mass(toy, {"road": 0.3, "car": 0.5, toy: 0.2})
        if not (isinstance(first, Mass) and isinstance(second, Mass)):
            raise TypeError("Give two mass functions, or none. A batch's item is batch[i].")
        check_same(frame := first.frame, second.frame)
        self._frame, columns = frame, []
        self._giving_way = False  # while the mixer itself moves the sliders
        self.sliders: dict[str, dict[int, widgets.FloatSlider]] = {}  # by source and bit set
        self._rests: dict[str, widgets.FloatSlider] = {}  # which show the mass on Ω
        for name, given in {"first source": first, "second source": second}.items():
            focal = _in_hundredths(given.normalise().approximate(MAX_SETS))
            others = range(1, frame.full) if len(frame) <= 3 else [] if len(focal) > 1 else [1]
            sets = sorted({*focal, *others} - {frame.full}, key=lambda a: (a.bit_count(), a))
            self.sliders[name] = {a: self._slider(a, focal.get(a, 0)) for a in sets}
            self._rests[name] = widgets.FloatSlider(
                max=1, step=0.01, description="Ω", disabled=True, **LOOK
            )
            cut = f", cut from {len(given.focal)} sets" if len(given.focal) > MAX_SETS else ""
            title = widgets.HTML(f"<b>The {name}</b>{cut}", layout={"align_self": "center"})
            columns.append(widgets.VBox([title, *self.sliders[name].values(), self._rests[name]]))
        self._order = [slider for own in self.sliders.values() for slider in own.values()][::-1]
        super().__init__(columns)
        self._refresh()

    def _slider(self, bits: int, mass: float) -> widgets.FloatSlider:
        name = self._frame.describe(bits)
        slider = widgets.FloatSlider(mass, max=1, step=0.01, tooltip=name, **LOOK)
        slider.description = shorten(name, 26)
        slider.observe(self._moved, "value")
        return slider

    def _moved(self, change: dict[str, Any]) -> None:
        """Every value stays on a step, or the browser would round it and send that back."""
        if self._giving_way:
            return
        own = next([*s.values()] for s in self.sliders.values() if change["owner"] in s.values())
        self._order.append(self._order.pop(self._order.index(change["owner"])))
        excess = sum(round(100 * slider.value) for slider in own) - 100
        self._giving_way = True
        try:
            for slider in (one for one in self._order if one in own):
                given = min(max(excess, 0), round(100 * slider.value))
                slider.value, excess = (round(100 * slider.value) - given) / 100, excess - given
        finally:
            self._giving_way = False
        self._refresh()

    def _draw(self) -> None:
        self.sources = {}
        for name, sliders in self.sliders.items():
            focal = {bits: slider.value for bits, slider in sliders.items()}
            rest = abs(round(1 - sum(focal.values()), 2))
            self._rests[name].value = focal[self._frame.full] = rest
            self.sources[name] = Mass.from_bits(self._frame, {a: m for a, m in focal.items() if m})
        first, second = self.sources.values()
        self.results = {rule: _combined(first, second, rule) for rule in RULES.split()}
        self._say(f"The conflict is {combine(first, second, rule='conjunctive').conflict:.4g}.")
        rows = 2 if len(self._frame) <= 3 else 4  # of the legend, so the picture keeps its size
        self.figure = plot_stacks(self.sources | self.results, key_rows=rows, size=(8.8, 3.3))


def _in_hundredths(mass: Mass) -> dict[int, float]:
    """Rounded so that they still sum to 1, and so that Ω keeps some mass if it had any."""
    exact = 100 * np.array([*mass.focal.values()])
    exact[np.equal([*mass.focal], mass.frame.full) & (exact < 1)] = 1
    counts = np.diff(np.round(100 * exact.cumsum() / exact.sum()), prepend=0)
    return {
        bits: count / 100 for bits, count in zip(mass.focal, counts.tolist(), strict=True) if count
    }


def _combined(first: Mass, second: Mass, rule: str) -> Mass | str:
    """The rule's result, or why it has none."""
    if rule == "cautious" and not (first.ignorance and second.ignorance):
        return "undefined: it needs some mass on Ω in each source"
    try:
        return combine(first, second, rule=rule)
    except TotalConflictError:
        return "undefined: the conflict is total"
