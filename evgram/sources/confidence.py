"""Beliefs that hold, and sets of labels that cover the truth, from a model's record on new frames.

Propagation takes an object's segments as independent witnesses, which they are not. So what it and
the sources say of each class is weighed by how often that proved right.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from evgram.belief import Floats
from evgram.scene import Ints, Segments, sum_by

COVERAGES = np.linspace(0, 1, 1001)  # at which the conformal thresholds are kept
DOUBT = 0.005  # left on Ω everywhere, for errors that no record shows
FLOOR = 1e-6  # below which probabilities are not told apart
DOUBTFUL = 0.4  # the mean doubt of a frame from which it counts as wholly doubtful
# The weights of a model with no record. They are a little below those that the shipped models fit.
PLAIN = np.transpose([[0.25, 0.5, 0.1, 0.3, 0.15], [0.15, 0.35, 0.1, 0.3, 0.15]])


@dataclass(frozen=True, eq=False)
class Confidence:
    """A logistic model of which class is right. All classes share its weights."""

    weights: Floats = field(default_factory=PLAIN.copy, repr=False)  # (`clues`, `conditions`)
    thresholds: Floats | None = field(default=None, repr=False)  # of probability, by `COVERAGES`

    def probabilities(self, clues: Floats, conditions: Floats) -> Floats:
        """Each segment's probabilities (segments, classes), if it is of a known class."""
        return softmax(np.matvec(clues, conditions @ self.weights.T), axis=1)

    def threshold(self, coverage: float) -> float:
        """The `credence` that this share of the pixels' true classes reach."""
        if not 0 < coverage < 1:
            raise ValueError(f"The coverage is a share, above 0 and below 1; got {coverage}.")
        if self.thresholds is None:
            raise ValueError("A coverage needs labelled frames. Call `model.with_calibration`.")
        return float(self.thresholds[np.searchsorted(COVERAGES, coverage - 1e-9)])


def clues(segments: Segments, fused: Floats, objects: Ints, after: Floats, prior: Floats) -> Floats:
    """What speaks for each class of each segment, as logarithms: (segments, classes, 5).

    The clues are its own evidence, that around it, that of its object, its plausibility after
    propagation, and its frequency. `fused` and `after` are contours, and `prior` is the log of one.
    """
    own, area = fused / fused.sum(axis=1, keepdims=True), segments.area
    around = segments.neighbourhood @ (segments.neighbourhood @ own)
    whole = sum_by(objects, own, objects.max() + 1, area / np.bincount(objects, area)[objects])
    against = -np.log(np.maximum(after / after.max(axis=1, keepdims=True), 1e-300))
    logs = [np.log(x + FLOOR) for x in (own, around, whole[objects])]
    return np.stack([*logs, -np.log1p(against), np.maximum(prior, -10)], axis=2, dtype=np.float32)


def conditions(segments: Segments, fused: Floats) -> Floats:
    """How far the whole frame is clear, and how far doubtful, as two shares.

    In another town much is in doubt, and the rest is then less often right than it seems.
    """
    doubt = np.average(1 - fused.max(axis=1) / fused.sum(axis=1), weights=segments.area)
    return np.tile([1 - (share := min(doubt / DOUBTFUL, 1)), share], (len(segments), 1))


def credence(probabilities: Floats, unknown: Floats) -> Floats:
    """The probabilities, with the `unknown` share of each segment spread evenly."""
    return probabilities + unknown[:, None] * (1 / probabilities.shape[1] - probabilities)


def contour_of(probabilities: Floats, unknown: Floats) -> Floats:
    """The sharpest consonant masses whose beliefs the probabilities reach (Dubois and Prade).

    A class's plausibility is the probability of it and of all that are no likelier. The result is
    discounted by `unknown`.
    """
    order = np.argsort(probabilities, axis=1)
    ordered = np.take_along_axis(probabilities, order, axis=1)
    totals, contour = ordered.cumsum(axis=1), np.empty_like(ordered)
    for n in reversed(range(ordered.shape[1] - 1)):  # classes that tie are as plausible
        tied = ordered[:, n] >= ordered[:, n + 1] * (1 - 1e-6)
        totals[tied, n] = totals[tied, n + 1]
    np.put_along_axis(contour, order, totals / totals[:, -1:], axis=1)
    return 1 - (1 - DOUBT) * (1 - unknown[:, None]) * (1 - contour)
