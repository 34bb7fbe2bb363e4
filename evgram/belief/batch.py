"""Many mass functions on one frame: with listed focal sets, or in two compact forms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from evgram.belief.evidence import Evidence, Floats, TotalConflictError, check_masses
from evgram.belief.frame import Frame, Subset, to_indicators
from evgram.belief.mass import Mass, combine


class Batch(Protocol):
    """One mass function for each item. `batch[i]` lists the focal sets of item i."""

    @property
    def frame(self) -> Frame: ...
    def contour(self) -> Floats: ...
    def __len__(self) -> int: ...
    def __getitem__(self, item: int, /) -> Mass: ...


class MassBatch(Evidence):
    """Mass functions that share their focal sets; `masses` is (items, focal sets).

    >>> frame = Frame(["road", "car"])
    >>> MassBatch(frame, ["road", frame], [[0.75, 0.25], [0, 1]]).contour().tolist()
    [[1.0, 0.25], [1.0, 1.0]]
    """

    def __init__(self, frame: Frame, focal_sets: Sequence[Subset], masses: ArrayLike) -> None:
        values = np.array(masses, dtype=float)
        if values.ndim != 2 or values.shape[1] != len(focal_sets):
            raise ValueError(f"masses must be (items, {len(focal_sets)}); got {values.shape}.")
        check_masses(values, "Each item's masses")
        self.frame, self.focal, self._removed = frame, {}, 0.0
        for subset, column in zip(focal_sets, values.T / values.sum(axis=1), strict=True):
            bits = frame.bits(subset)
            self.focal[bits] = self.focal.get(bits, 0.0) + column

    @classmethod
    def vacuous(cls, frame: Frame, items: int) -> MassBatch:
        """Total ignorance about every item."""
        return cls.from_bits(frame, {frame.full: np.ones(items)})

    @classmethod
    def stack(cls, masses: Sequence[Mass]) -> MassBatch:
        """One item for each of these mass functions, which share a frame."""
        if len({mass.frame for mass in masses}) != 1:
            raise ValueError("A batch needs one or more mass functions, all on one frame.")
        focal: dict[int, Floats] = defaultdict(lambda: np.zeros(len(masses)))
        for item, mass in enumerate(masses):
            for bits, value in mass.focal.items():
                focal[bits][item] = value
        return cls.from_bits(masses[0].frame, dict(focal), np.array([m._removed for m in masses]))

    def _total(self, keep: Callable[[int], object]) -> Any:
        return sum((mass for bits, mass in self.focal.items() if keep(bits)), np.zeros(len(self)))

    def __len__(self) -> int:
        return len(next(iter(self.focal.values())))

    def __getitem__(self, item: int) -> Mass:
        focal = {bits: float(mass[item]) for bits, mass in self.focal.items() if mass[item]}
        removed = np.broadcast_to(self._removed, len(self))[item]
        return Mass.from_bits(self.frame, focal, float(removed))

    def __repr__(self) -> str:
        return f"MassBatch({len(self)} items on {', '.join(map(self.frame.describe, self.focal))})"


@dataclass(frozen=True, eq=False)
class OneAgainstAll:
    """Dempster's combination of one binary trial for each label, without listing its focal sets.

    Trial c puts `support[:, c]` on {c}, `doubt[:, c]` on the other labels, and the rest on the
    frame. Both are (items, labels). The combination has up to 2^labels focal sets, yet its
    contour, conflict and ignorance are exact and cost O(labels).
    """

    frame: Frame
    support: Floats
    doubt: Floats

    def _terms(self) -> tuple[Floats, Floats]:
        """The contour before normalisation, and the mass that survives."""
        ones = np.ones((len(self), 1))
        silent = 1 - self.support
        before = np.cumprod(np.hstack([ones, silent[:, :-1]]), axis=1)
        after = np.cumprod(np.hstack([ones, silent[:, :0:-1]]), axis=1)[:, ::-1]
        others_silent = before * after
        # Either one trial speaks for its label, or none does and not all of them speak against.
        one = (self.support * others_silent).sum(axis=1)
        surviving = one + np.maximum(silent.prod(axis=1) - self.doubt.prod(axis=1), 0)
        if not surviving.all():
            raise TotalConflictError(f" at item {surviving.argmin()}")
        return (1 - self.doubt) * others_silent, surviving

    def contour(self) -> Floats:
        contour, surviving = self._terms()
        return np.minimum(contour / surviving[:, None], 1)

    @property
    def conflict_weight(self) -> Floats:
        """W = −log(1 − K) between the trials: (items,)."""
        return -np.log(self._terms()[1])

    @property
    def ignorance(self) -> Floats:
        """m(Ω): (items,)."""
        return (1 - self.support - self.doubt).prod(axis=1) / self._terms()[1]

    def __len__(self) -> int:
        return len(self.support)

    def __getitem__(self, item: int) -> Mass:
        trials = []
        for label, yes, no in zip(self.frame, self.support[item], self.doubt[item], strict=True):
            others = frozenset(self.frame) - {label}
            trials.append(
                Mass(self.frame, {label: yes, others: no, self.frame: max(1 - yes - no, 0)})
            )
        return combine(*trials)


@dataclass(frozen=True, eq=False)
class Consonant:
    """Mass functions with nested focal sets, each held as its contour.

    `plausibility` is (items, labels), and the highest value of each row is 1.
    """

    frame: Frame
    plausibility: Floats

    @classmethod
    def from_log(cls, frame: Frame, log_contour: Floats) -> Consonant:
        """From log-plausibilities that are known up to a constant for each item."""
        best = log_contour.max(axis=1, keepdims=True)
        if np.isneginf(best).any():
            raise TotalConflictError(f" at item {best.argmin()}")
        return cls(frame, np.exp(log_contour - best))

    def contour(self) -> Floats:
        return self.plausibility

    def pl(self, subset: Subset) -> Floats:
        """The plausibility of a subset: (items,)."""
        return self._highest(self.frame.bits(subset))

    def bel(self, subset: Subset) -> Floats:
        """The belief in a subset: (items,)."""
        return 1 - self._highest(self.frame.full & ~self.frame.bits(subset))

    def _highest(self, bits: int) -> Floats:
        inside = to_indicators([bits], len(self.frame))[0]
        return self.plausibility[:, inside].max(axis=1, initial=0)

    def __len__(self) -> int:
        return len(self.plausibility)

    def __getitem__(self, item: int) -> Mass:
        return Mass.consonant(self.frame, self.plausibility[item])
