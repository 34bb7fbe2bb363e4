"""One mass function, and the rules that combine evidence."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from evgram.belief.evidence import Evidence, check_masses
from evgram.belief.frame import Frame, Subset, from_words, to_words


class Mass(Evidence):
    """A mass function. Each key is a label, a tuple of labels, or the frame.

    >>> frame = Frame(["road", "sidewalk", "car"])
    >>> lidar = Mass(frame, {("road", "sidewalk"): 0.8, frame: 0.2})
    >>> lidar & Mass(frame, {"road": 0.5, frame: 0.5})
    Mass({road}: 0.5, {road, sidewalk}: 0.4, Ω: 0.1)
    """

    def __init__(self, frame: Frame, masses: Mapping[Subset, float]) -> None:
        values = np.array(list(masses.values()), dtype=float)
        check_masses(values)
        self.frame, self.focal, self._removed = frame, {}, 0.0
        for subset, mass in zip(masses, (values / values.sum()).tolist(), strict=True):
            bits = frame.bits(subset)
            if mass:
                self.focal[bits] = self.focal.get(bits, 0.0) + mass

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
        values = np.ravel(contour)
        if len(values) != len(frame) or not np.all((values >= 0) & (values <= 1)):
            raise ValueError(f"A contour has {len(frame)} values from 0 to 1; got {values}.")
        focal, bits, level = {}, 0, 1.0
        for plausibility, i in sorted(
            ((v, i) for i, v in enumerate(values.tolist())), reverse=True
        ):
            if level > plausibility:
                focal[bits] = level - plausibility
            bits, level = bits | 1 << i, plausibility
        return cls.from_bits(frame, focal | {bits: level} if level else focal)

    def approximate(self, f: int | None) -> Mass:
        """Cut down to at most `f` non-empty focal sets by Bauer's D1. None is no limit."""
        check_limit(f)
        focal = {bits: mass for bits, mass in self.focal.items() if bits and mass}
        if f is None or len(focal) <= f:
            return self
        from evgram.belief.packed import d1  # numba is slow to import

        sets, masses = d1(to_words(list(focal), len(self.frame)), np.array(list(focal.values())), f)
        focal = dict(zip(from_words(sets), masses.tolist(), strict=True))
        conflict = {0: self.conflict} if self.conflict else {}
        return self.from_bits(self.frame, focal | conflict, self._removed)

    def decide(self) -> Any:
        """The most plausible label; the first in the frame if several tie."""
        return self.frame.labels[int(self.contour().argmax())]

    def items(self) -> list[tuple[tuple[Any, ...], float]]:
        """The focal sets, as tuples of labels, with their masses, heaviest first."""
        return [(self.frame.members(bits), mass) for bits, mass in self._ranked()]

    def _ranked(self) -> list[tuple[int, float]]:
        focal = ((bits, float(mass)) for bits, mass in self.focal.items() if mass)
        return sorted(focal, key=lambda item: (-item[1], item[0]))

    def _total(self, keep: Callable[[int], object]) -> float:
        return sum((mass for bits, mass in self.focal.items() if keep(bits)), 0.0)

    def __getitem__(self, subset: Subset) -> float:
        return float(self.focal.get(self.frame.bits(subset), 0.0))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mass) and self._value() == other._value()

    def __hash__(self) -> int:
        return hash(self._value())

    def _value(self) -> tuple[Frame, frozenset[tuple[int, float]], float]:
        return self.frame, frozenset(item for item in self.focal.items() if item[1]), self._removed

    def __str__(self) -> str:
        return ", ".join(f"{self.frame.describe(bits)}: {m:.4g}" for bits, m in self._ranked())

    def __repr__(self) -> str:
        return f"Mass({self})"


def combine(*sources: Evidence, rule: Literal["dempster", "conjunctive"] = "dempster") -> Any:
    """Combine independent mass functions or batches on one frame.

    The conjunctive rule leaves the conflict on the empty set. Dempster's rule normalises at each
    step, and adds up what it removes in the result's `conflict_weight`.

    >>> frame = Frame(["a", "b"])
    >>> a, b = Mass(frame, {"a": 0.8, frame: 0.2}), Mass(frame, {"b": 0.6, frame: 0.4})
    >>> combine(a, b, rule="conjunctive")
    Mass(∅: 0.48, {a}: 0.32, {b}: 0.12, Ω: 0.08)
    """
    if not sources or not all(isinstance(source, Evidence) for source in sources):
        raise TypeError("combine takes one or more Mass or MassBatch; unpack a list with *.")
    if rule == "dempster":
        return reduce(Evidence.__and__, sources[1:], sources[0].normalise())
    if rule == "conjunctive":
        return reduce(Evidence.conjoin, sources)
    raise ValueError(f"Unknown rule {rule!r}. Choose 'dempster' or 'conjunctive'.")


def check_limit(f: int | None) -> None:
    """Refuse a focal limit that leaves no focal set."""
    if f is not None and f < 1:
        raise ValueError(f"The focal limit f is at least 1, or None for no limit; got {f}.")
