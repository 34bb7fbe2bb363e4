"""What a learned source remembers of its training data, to tell how far a new input is from it."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from evgram.belief import Floats
from evgram.belief.prototypes import Reach, squared_distances
from evgram.scene import Ints, Segments, resample

BANDS = 3  # of rows, in a `gist`


@dataclass(frozen=True, eq=False)
class Prototypes:
    """Some training examples. The nearest one supports the source, as in the evidential k-NN."""

    points: Floats | Ints = field(repr=False)  # (prototypes, features)
    folds: Ints = field(repr=False)  # (prototypes,) the fold that each is from
    reach: Reach
    sway: float = 0.0  # how much a weight of evidence of 1 lowers the log of a squared distance

    def without(self, fold: int) -> Self:
        """The prototypes of the other folds."""
        others = self.folds != fold
        return replace(self, points=self.points[others], folds=self.folds[others])

    def distances(self, points: Floats) -> Floats:
        """The squared distance from each of (items, features) to the nearest prototype."""
        return squared_distances(points, self.points.astype(np.float32)).min(axis=1)

    def angles(self, points: Floats | Ints) -> Floats:
        """The same between directions, from the prototypes' mean and in their spread."""
        mean, spread = (f(self.points, axis=0, dtype=np.float32) for f in (np.mean, np.std))
        new, known = ((x - mean) / np.maximum(spread, 1) for x in (points, self.points))
        new, known = (x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-9) for x in (new, known))
        return squared_distances(new, known).min(axis=1)


def gist(words: Ints, size: int, segments: Segments) -> Floats:
    """The square-rooted bag of a grid's words in each of `BANDS` bands of rows: (1, values).

    Each patch of a kitchen has the words of some street, so only the layout tells them apart.
    """
    cells = words + size * (BANDS * np.arange(len(words)) // len(words))[:, None, None]
    if segments.masked:
        cells = cells[resample(segments.ids, words.shape[:2]) < len(segments) - 1]
    bags = np.bincount(cells.ravel(), minlength=BANDS * size).reshape(BANDS, size)
    shares = bags / np.maximum(bags.sum(axis=1, keepdims=True), 1)
    return np.sqrt(shares, dtype=np.float32).reshape(1, -1)
