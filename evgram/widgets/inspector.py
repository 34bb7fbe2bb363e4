"""Why this label? A click on the picture asks."""

from functools import lru_cache
from typing import Any

import ipywidgets as widgets
import numpy as np
from ipyevents import Event

from evgram.experiments.evaluation import fuser
from evgram.model import Model, interpret
from evgram.parse import Parse
from evgram.probes import Explanation, explain
from evgram.scene import Scene, Segments
from evgram.widgets.live import Live


class Inspector(Live):
    """Explains the pixel that was last clicked, and parses again when a source is switched.

    It starts at `pixel`, a row and a column; or else where the largest thing is most in doubt.
    """

    explanation: Explanation

    def __init__(self, scene: Scene, model: Model, pixel: tuple[int, int] | None = None) -> None:
        self.switches = {
            name: widgets.Checkbox(True, description=name, indent=False, layout={"width": "auto"})
            for name in model.source_names
        }
        for switch in self.switches.values():
            switch.layout.margin = "0 1em 0 0"
        self.changed = widgets.Label()
        super().__init__(list(self.switches.values()), [self.changed])
        fuse = fuser(Segments.of(scene))
        self._parse = lru_cache(8)(lambda off: interpret(fuse(model.without(*off)), model.grammar))
        self._whole: Parse = self._parse(())
        self._pixel = pixel or _in_doubt(self._whole)
        self._clicks = Event(source=self.picture, watched_events=["click"])
        self._clicks.on_dom_event(self._clicked)
        self.follow(*self.switches.values())

    def select(self, row: int, column: int) -> None:
        """What a click does."""
        self._whole.segment_at(row, column)  # refuses a pixel that is not there
        self._pixel = row, column
        self.refresh()

    def _clicked(self, event: dict[str, Any]) -> None:
        spot = event["dataX"], self.figure.bbox.height - event["dataY"]
        for ax in self.figure.axes[:2]:
            if ax.bbox.contains(*spot):
                pixel = ax.transData.inverted().transform(spot)[::-1]
                self.select(
                    *np.rint(pixel)
                    .clip(0, np.add(self._whole.scene.shape, -1))
                    .astype(int)
                    .tolist()
                )

    def draw(self) -> None:
        off = tuple(name for name, switch in self.switches.items() if not switch.value)
        parse = self._parse(off)
        self.explanation = explain(parse, *self._pixel)
        self.figure = self.explanation.plot()
        share = np.mean(parse.labels != self._whole.labels)
        self.changed.value = (
            f"Without {', '.join(off)}, {share:.1%} of the pixels have another label."
            if off
            else "Click a pixel in either picture, or switch a source off."
        )


def _in_doubt(parse: Parse) -> tuple[int, int]:
    largest = parse.table().sort_values(["thing", "pixels"]).index[-1]
    doubt = np.where(parse.objects == largest, parse.ignorance, -1)
    pixels = np.argwhere(doubt == doubt.max())
    row, column = pixels[len(pixels) // 2].tolist()
    return row, column
