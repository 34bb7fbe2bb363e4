"""Discounting a contour."""

from dataclasses import dataclass

import numpy as np

from evgram.belief.checks import Floats


@dataclass(frozen=True)
class Discount:
    """How far a source is trusted: its contour pl becomes (1 − reliability (1 − pl)) ^ weight.

    Parameters
    ----------
    reliability : float
        Classical discounting, from 0 to 1, which keeps one source from ruling a class out alone.
    weight : float
        The share of its evidence that is its own: two copies at ½ count as one source.
    """

    reliability: float = 0.9
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not (0 <= self.reliability <= 1 and 0 <= self.weight < np.inf):
            raise ValueError(f"{self} needs a reliability from 0 to 1 and a weight of 0 or more.")

    def log_contour(self, contour: Floats) -> Floats:
        """Return the logarithm of a discounted contour. Under Dempster's rule, these add up.

        Parameters
        ----------
        contour : (items, labels) ndarray
            The plausibility of each label.
        """
        if not self.weight:
            return np.zeros_like(contour)
        with np.errstate(divide="ignore"):
            return self.weight * np.log(self.reliability * contour + (1 - self.reliability))
