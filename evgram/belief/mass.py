"""One mass function."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from evgram.belief import display, exchange, moebius, tables
from evgram.belief.bitsets import from_words, to_words
from evgram.belief.checks import ROUNDED, rescale
from evgram.belief.decisions import in_order
from evgram.belief.evidence import Evidence
from evgram.belief.frame import Frame, Subset, as_frame
from evgram.files import reading

if TYPE_CHECKING:
    import pandas as pd

    from evgram.viz import Picture


class Mass(Evidence):
    """A mass function. Each key is a label, a tuple of labels, or the frame.

    >>> frame = Frame(["road", "sidewalk", "car"])
    >>> lidar = Mass(frame, {("road", "sidewalk"): 0.8, frame: 0.2})
    >>> lidar & Mass(frame, {"road": 0.5, frame: 0.5})
    Mass({road}: 0.5, {road, sidewalk}: 0.4, Ω: 0.1)
    """

    def __init__(self, frame: Frame, masses: Mapping[Subset, float]) -> None:
        self.frame = frame = frame if isinstance(frame, Frame) else Frame(frame)
        known = frame._known
        self.focal = focal = {known[subset]: float(mass) for subset, mass in masses.items()}
        if len(focal) == len(masses) and -ROUNDED < sum(focal.values()) - 1 < ROUNDED:
            self._least = min(focal.values())
            if self._least > 0:
                return
        # Something is wrong or untidy: a set given twice, a mass of 0, or a rounded sum.
        sets, values = ([*map(known.__getitem__, masses.keys())], [m for _, m in masses.items()])
        self.focal, self._least = self._checked(frame, sets, values).focal, 0.0

    @classmethod
    def vacuous(cls, frame: Frame) -> Mass:
        """Total ignorance."""
        return cls.from_bits(frame, {frame.full: 1.0})

    @classmethod
    def consonant(cls, frame: Frame, contour: ArrayLike) -> Mass:
        """The mass function with nested focal sets that has this contour.

        Whatever the highest plausibility lacks of 1 is conflict.

        >>> Mass.consonant(Frame(["a", "b", "c"]), [1, 0.25, 0])
        Mass({a}: 0.75, {a, b}: 0.25)
        """
        values = np.ravel(in_order(contour, frame, "plausibility")).tolist()
        if len(values) != len(frame) or not all(0 <= value <= 1 for value in values):
            raise ValueError(f"A contour has {len(frame)} values from 0 to 1; got {values}.")
        focal, bits, level = {}, 0, 1.0
        for plausibility, i in sorted(zip(values, range(len(values)), strict=True), reverse=True):
            if level > plausibility:
                focal[bits] = level - plausibility
            bits, level = bits | 1 << i, float(plausibility)
        return cls.from_bits(frame, focal | {bits: level} if level else focal)

    @classmethod
    def from_pignistic(cls, frame: Frame, probabilities: ArrayLike) -> Mass:
        """The least committed mass function that has this pignistic probability.

        >>> Mass.from_pignistic(Frame(["a", "b"]), [0.7, 0.3])
        Mass(Ω: 0.6, {a}: 0.4)
        """
        values = in_order(probabilities, frame, "probability")
        if len(values) != len(frame):
            raise ValueError(f"Give {len(frame)} probabilities; got {len(values)}.")
        singletons = Mass(frame, dict(zip(frame.labels, values, strict=True))).focal
        ranked = sorted(singletons, key=singletons.__getitem__, reverse=True)
        levels = [*map(singletons.__getitem__, ranked), 0.0]
        focal, bits = {}, 0
        for i, label in enumerate(ranked):
            bits |= label
            if step := levels[i] - levels[i + 1]:
                focal[bits] = (i + 1) * step
        return cls.from_bits(frame, focal)

    @classmethod
    def from_table(
        cls, frame: Frame, values: ArrayLike | Mapping[Subset, float], view: moebius.View = "m"
    ) -> Mass:
        """The inverse of `table`. `values` may also map subsets to their values."""
        return cls.from_bits(frame, exchange.read_table(frame, values, view, 1))

    @classmethod
    def from_weights(
        cls, frame: Frame, weights: Mapping[Subset, float], *, log: bool = False
    ) -> Mass:
        """The inverse of `weights`."""
        return cls.from_bits(frame, exchange.read_weights(frame, weights, log, ()))

    @classmethod
    def from_pandas(cls, frame: Frame, table: pd.DataFrame | pd.Series) -> Mass:
        """From a Series of masses by set, or a table with the columns `set` and `mass`."""
        frame = as_frame(frame)
        return cls._checked(frame, *exchange.read_rows(frame, table))

    @classmethod
    def from_csv(cls, frame: Frame, path: str | Path) -> Mass:
        """From a file with the columns `set` and `mass`, however a spreadsheet saved it."""
        frame = as_frame(frame)
        with reading(path := Path(path).expanduser(), tables.WHAT):
            return cls._checked(frame, *tables.read_rows(frame, path))

    @classmethod
    def from_json(cls, text: str | bytes) -> Mass:
        """The inverse of `to_json`."""
        frame, sets, masses, removed = exchange.read_json(text, batch=False)
        return cls._checked(frame, sets, masses)._with(_removed=float(removed))

    @classmethod
    def _checked(cls, frame: Frame, sets: list[int], masses: ArrayLike) -> Mass:
        rescale(values := np.array(masses, float))
        focal: dict[int, float] = {}
        for bits, mass in zip(sets, values.tolist(), strict=True):
            if mass:
                focal[bits] = focal.get(bits, 0.0) + mass
        return cls.from_bits(frame, focal)

    def to_pandas(self, *views: str) -> pd.DataFrame:
        """The focal sets, heaviest first, with their mass and any of "bel", "pl" and "q"."""
        return exchange.to_rows(self, views)

    def to_csv(self, path: str | Path) -> None:
        """Write the focal sets and their masses, heaviest first."""
        sets, masses = zip(*self._ranked(), strict=True)
        rows = zip(exchange.write_sets(self.frame, sets), masses, strict=True)
        tables.write(Path(path).expanduser(), tables.COLUMNS, rows)

    def to_json(self) -> str:
        """The frame, the masses and the weight of conflict, as text."""
        return exchange.to_json(self, list(self.focal.values()))

    def items(self) -> list[tuple[tuple[Any, ...], float]]:
        """The focal sets, as tuples of labels, with their masses, heaviest first."""
        return [(self.frame.members(bits), mass) for bits, mass in self._ranked()]

    def plot(self) -> Picture:
        """The masses, beside each label's interval from belief to plausibility."""
        from evgram.viz.beliefs import plot_masses

        return plot_masses(self)

    def _ranked(self) -> list[tuple[int, float]]:
        focal = ((bits, float(mass)) for bits, mass in self.focal.items() if mass)
        return sorted(focal, key=lambda item: (-item[1], item[0]))

    def _cut(self, f: int, summarise: bool) -> Mass:
        from evgram.belief.packed import cut  # numba is slow to import

        packed = to_words(self.focal, len(self.frame)), np.array([*self.focal.values()], float)
        sets, masses = cut(packed, f, summarise)
        focal = dict(zip(from_words(sets), masses.tolist(), strict=True))
        return self.from_bits(self.frame, focal, self._removed)

    def __getitem__(self, subset: Subset) -> float:
        return self.focal.get(self.frame.bits(subset), 0.0)

    def __iter__(self) -> Any:
        raise TypeError("A Mass is not a sequence. Its focal sets and masses are in .items().")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mass) and self._value() == other._value()

    def __hash__(self) -> int:
        return hash(self._value())

    def _value(self) -> tuple[Any, ...]:
        masses = frozenset(item for item in self.focal.items() if item[1])
        faint = frozenset(item for item in (self._logs or {}).items() if not self.focal[item[0]])
        return self.frame, masses, faint, self._removed

    def __str__(self) -> str:
        ranked, describe = self._ranked(), self.frame.describe
        return display.listed((f"{describe(bits)}: {m:.4g}" for bits, m in ranked), len(ranked))

    def __repr__(self) -> str:
        return f"Mass({self})"

    def _repr_html_(self) -> str:
        return display.mass_html(self)
