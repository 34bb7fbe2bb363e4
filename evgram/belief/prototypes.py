"""Evidence from the distance to examples (Denœux 1995, 2000).

A prototype at the distance d supports its classes by α exp(−(γ d²)^β), and leaves the rest on Ω. So
an item that is far from all of them gets total ignorance.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from evgram.belief.batch import MassBatch
from evgram.belief.checks import Floats
from evgram.belief.frame import Frame


def squared_distances(points: Floats, prototypes: Floats) -> Floats:
    """From each point to each prototype: (points, prototypes)."""
    squared = points @ (-2 * prototypes.T)
    squared += np.vecdot(prototypes, prototypes)
    squared += np.vecdot(points, points)[:, None]
    return np.maximum(squared, 0, out=squared)


def support(squared: Floats, gamma: Floats | float, beta: float = 1.0) -> Floats:
    """How far prototypes at these squared distances are believed, from 1 down to 0."""
    with np.errstate(over="ignore"):
        return np.exp(-((squared * gamma) ** beta))


def weights_of(supports: Floats, memberships: Floats) -> Floats:
    """Dempster's rule on prototypes: log pl(class) / m(Ω), as (items, classes).

    `supports` is (items, prototypes), below 1. Each is shared among the classes by the
    `memberships`, which are ([items,] prototypes, classes).
    """
    return np.log1p((supports / (1 - supports))[..., None] * memberships).sum(axis=1)


def masses_of(frame: Frame, weights: Floats) -> MassBatch:
    """The masses, on single classes and on Ω, that have these `weights_of`."""
    most = weights.max(axis=1, keepdims=True)
    masses = np.hstack([-np.exp(weights - most) * np.expm1(-weights), np.exp(-most)])
    return MassBatch(frame, [*frame, frame], masses / masses.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Reach:
    """How far from its training data a source is still believed: the γ and β of `support`."""

    gamma: float
    beta: float

    @classmethod
    def between(cls, near: float, far: float, least: float) -> Self:
        """The reach that leaves `least` on Ω at the squared distance `near`, and ½ at `far`."""
        beta = np.log(np.log(2) / -np.log1p(-least)) / np.log(far / near)
        return cls(float(np.log(2) ** (1 / beta) / far), float(beta))

    def unknown(self, squared: Floats) -> Floats:
        """The mass on Ω, at these squared distances from the nearest prototype."""
        return 1 - support(squared.astype(float), self.gamma, self.beta)
