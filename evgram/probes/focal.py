"""What the limit f on focal sets costs in accuracy, and saves in time."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from evgram.belief import Floats, MassBatch
from evgram.parse import Parse
from evgram.scene import Ints

MAX_UNLIMITED_CLASSES, AMPLE = 12, 250  # with more classes, no limit can take over a minute


@dataclass(frozen=True, eq=False)
class Cut:
    """The objects' masses after propagation under one limit."""

    f: int | None
    masses: MassBatch
    seconds: float

    @cached_property
    def contour(self) -> Floats:
        return self.masses.contour()

    @property
    def classes(self) -> Ints:
        return self.contour.argmax(axis=1)


@dataclass(frozen=True, eq=False)
class FocalLimit:
    """Propagation on one parse graph, again and again."""

    parse: Parse

    @cached_property
    def reference(self) -> Cut:
        """With no limit; or, above 12 classes, with f = 250."""
        return self.cut(None if len(self.parse.classes) <= MAX_UNLIMITED_CLASSES else AMPLE)

    def cut(self, f: int | None) -> Cut:
        start = time.perf_counter()
        masses = self.parse.require_graph().propagate(f).objects
        return Cut(f, masses, time.perf_counter() - start)

    def errors(self, cut: Cut) -> Floats:
        """For each object, the largest change in a class's plausibility from the reference."""
        return np.abs(cut.contour - self.reference.contour).max(axis=1)

    def measure(self, cut: Cut) -> dict[str, float]:
        errors = self.errors(cut)
        return {
            "largest error": errors.max(),
            "mean error": errors.mean(),
            "objects relabelled": int(np.count_nonzero(cut.classes != self.reference.classes)),
            "milliseconds": 1000 * cut.seconds,
        }

    def table(self, limits: Iterable[int] = (1, 2, 3, 5, 8, 15, 30, 60)) -> pd.DataFrame:
        """A row of `measure` for each limit."""
        rows = {f: self.measure(self.cut(f)) for f in limits}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("f")
