"""Small neural networks, as plain arrays that a model file can hold."""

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
        """The mean log-probability of each class: (items, classes). NaN is an unknown feature.

        New features go last, so that networks from before them read only the first.
        """
        x = standardise(features[:, : len(self.mean)], self.mean, self.spread)
        units = np.maximum(x @ self.hidden[:, :-1] + self.hidden[:, -1:], 0)
        scores = log_softmax(units @ self.output[:, :-1] + self.output[:, -1:], axis=2)
        return scores.mean(axis=0, dtype=float)


def standardise(features: Floats, mean: Floats, spread: Floats) -> Floats:
    """In standard deviations from the mean, which also stands in for what is unknown."""
    return np.nan_to_num(np.clip((features - mean) / spread, -5, 5), copy=False)
