"""Two sources' masses, and what each rule makes of them."""

from typing import Any

import ipywidgets as widgets

from evgram.belief import Frame, Mass, TotalConflictError, combine
from evgram.belief.frame import check_same
from evgram.belief.io import shorten
from evgram.viz import plot_stacks
from evgram.widgets.live import Live

RULES = (
    "conjunctive",
    "dempster",
    "yager",
    "dubois-prade",
    "pcr6",
    "disjunctive",
    "cautious",
    "average",
)
MAX_SETS = 7  # of a source; D1 cuts a larger one


class Mixer(Live):
    """A slider for each focal set of two sources; on up to three labels, for every set.

    The frame Ω takes what is left. Past a sum of 1, the other sliders of that source give way.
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
            cut = f", cut from {len(given.focal)} sets" * (len(given.focal) > MAX_SETS)
            title = widgets.HTML(f"<b>The {name}</b>{cut}", layout={"align_self": "center"})
            columns.append(widgets.VBox([title, *self.sliders[name].values()]))
        super().__init__(columns)
        self.refresh()

    def _slider(self, bits: int, mass: float) -> widgets.FloatSlider:
        name = self._frame.describe(bits)
        look = {"style": {"description_width": "14em"}, "layout": {"width": "34em"}}
        slider = widgets.FloatSlider(
            mass, max=1, step=0.01, description=shorten(name, 28), tooltip=name, **look
        )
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
        self.refresh()

    @property
    def sources(self) -> dict[str, Mass]:
        masses = {}
        for name, sliders in self.sliders.items():
            focal = {bits: slider.value for bits, slider in sliders.items()}
            focal[self._frame.full] = max(round(1 - sum(focal.values()), 12), 0)
            masses[name] = Mass.from_bits(self._frame, {a: m for a, m in focal.items() if m})
        return masses

    @property
    def results(self) -> dict[str, Mass | str]:
        """Each rule's result, or why it has none."""
        sources, results = self.sources.values(), dict[str, Mass | str]()
        for rule in RULES:
            try:
                undefined = rule == "cautious" and not all(m.ignorance for m in sources)
                results[rule] = (
                    "undefined: it needs some mass on Ω in each source"
                    if undefined
                    else combine(*sources, rule=rule)
                )
            except TotalConflictError:
                results[rule] = "undefined: the conflict is total"
        return results

    def draw(self) -> None:
        conflict = combine(*self.sources.values(), rule="conjunctive").conflict
        rows = 2 if len(self._frame) <= 3 else 6  # so that the picture keeps its size
        self.figure = plot_stacks(self.sources | self.results, f"Conflict: {conflict:.4g}", rows)
