"""Small neural networks, as plain arrays that a model file can hold."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.special import log_softmax

from evgram.belief import Floats


@dataclass(frozen=True, eq=False)
class Perceptrons:
    """An average of networks that each have one hidden layer."""

    mean: Floats = field(repr=False)  # (features,)
    spread: Floats = field(repr=False)  # (features,)
    hidden: Floats = field(repr=False)  # (networks, features + 1, units), the biases last
    output: Floats = field(repr=False)  # (networks, units + 1, classes)

    def scores(self, features: Floats) -> Floats:
        """Log-probabilities, from the networks' mean scores: (items, classes). NaN is unknown.

        New features go last, so that networks from before them read only the first.
        """
        scores = np.empty((len(features), self.output.shape[2]))
        hidden, output = (
            np.hstack([*self.hidden], dtype=np.float32),
            np.vstack([*self.output[:, :-1]]),
        )
        for rows in blocks(len(features)):
            units = (
                standardise(features[rows, : len(self.mean)], self.mean, self.spread) @ hidden[:-1]
            )
            units += hidden[-1]
            scores[rows] = np.maximum(units, 0, out=units) @ output
        return log_softmax((scores + self.output[:, -1].sum(axis=0)) / len(self.output), axis=1)


def blocks(rows: int) -> Iterator[slice]:
    """So few rows at a time that their features stay in the processor's cache."""
    return (slice(start, start + 512) for start in range(0, rows, 512))


def standardise(features: Floats, mean: Floats, spread: Floats) -> Floats:
    """In standard deviations from the mean, which also stands in for what is unknown."""
    x = features - mean
    x /= spread
    np.clip(x, -5, 5, out=x)
    x[np.isnan(x)] = 0
    return x
