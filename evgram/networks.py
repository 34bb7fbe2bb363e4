"""Small neural networks and their trainer. They are plain arrays, which a model file can hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import cv2
import numpy as np
from scipy.special import log_softmax, softmax

from evgram._parallel import Workers
from evgram.belief import Floats
from evgram.scene import Ints

BATCH, RATE, WEIGHT_DECAY = 256, 0.002, 0.004
MAX_EPOCHS, MIN_STEPS = 20, 48  # so that a few frames are not learned by heart
BLOCK = 512  # so few items are scored at a time that they stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Perceptrons:
    """An ensemble of networks that each have one hidden layer."""

    mean: Floats = field(repr=False)  # (features,)
    spread: Floats = field(repr=False)  # (features,)
    hidden: Floats = field(repr=False)  # (networks, features + 1, units), the biases last
    output: Floats = field(repr=False)  # (networks, units + 1, classes)

    def scores(self, features: Floats) -> Floats:
        """Log-probabilities (items, classes), from features in which NaN is unknown.

        Some stored networks were trained on fewer features, and read only the first ones.
        """
        scores = np.empty((len(features), self.output.shape[2]))
        hidden = np.hstack([*self.hidden], dtype=np.float32)
        output = np.vstack([*self.output[:, :-1]])
        for start in range(0, len(features), BLOCK):
            block = features[start : start + BLOCK, : len(self.mean)]
            units = _standardise(block, self.mean, self.spread) @ hidden[:-1]
            units += hidden[-1]
            scores[start : start + BLOCK] = np.maximum(units, 0, out=units) @ output
        return log_softmax((scores + self.output[:, -1].sum(axis=0)) / len(self.output), axis=1)

    def select(self, members: slice | list[int]) -> Self:
        """The ensemble of only these networks."""
        return replace(self, hidden=self.hidden[members], output=self.output[members])


def fit_perceptrons(
    features: Floats,
    y: Ints,
    masks: Sequence[Ints],
    classes: int,
    units: int,
    steps: int,
    workers: Workers,
    offset: Floats | None = None,
) -> Perceptrons:
    """Train one network on the rows of each mask.

    With an `offset` (items, classes) of log-probabilities, the networks learn a correction to it.
    Without one, their scores are those for balanced classes.
    """
    known = np.isfinite(some := features[:: len(features) // 20_000 + 1].astype(np.float32))
    count = known.sum(axis=0, dtype=np.float32).clip(1)
    mean = np.where(known, some, 0).sum(axis=0) / count
    spread = np.sqrt(np.square(np.where(known, some - mean, 0)).sum(axis=0) / count).clip(0.01)
    # The samples travel with the jobs, where joblib shares them, and not inside a function.
    shared = features, mean, spread, y, offset, (units, classes), steps
    jobs = [(*shared, np.flatnonzero(mask), seed) for seed, mask in enumerate(masks)]
    layers = workers.map(lambda job: _fit(*job), jobs, "Networks")
    return Perceptrons(mean, spread, *map(np.array, zip(*layers, strict=True)))


def _fit(
    features: Floats,
    mean: Floats,
    spread: Floats,
    y: Ints,
    offset: Floats | None,
    shape: tuple[int, int],
    steps: int,
    rows: Ints,
    seed: int,
) -> tuple[Floats, Floats]:
    """Minimise the cross-entropy by Adam. Returns the weights, averaged over the later steps."""
    steps = min(steps, max(MAX_EPOCHS * len(rows) // BATCH, MIN_STEPS))
    rng, ones = np.random.default_rng(seed), np.ones((BATCH, 1), np.float32)
    hidden = rng.normal(0, len(mean) ** -0.5, (len(mean) + 1, shape[0])).astype(np.float32)
    output = rng.normal(0, shape[0] ** -0.5, (shape[0] + 1, shape[1])).astype(np.float32)
    states = [np.zeros((3, *layer.shape), np.float32) for layer in (hidden, output)]
    for step in range(1, steps + 1):
        batch = rows[rng.integers(len(rows), size=BATCH)]
        x = np.hstack([_standardise(features[batch], mean, spread), ones])
        units = np.hstack([np.maximum(x @ hidden, 0), ones])
        error = softmax(units @ output + (0 if offset is None else offset[batch]), axis=1)
        error[np.arange(BATCH), y[batch]] -= 1
        error /= BATCH
        gradients = x.T @ (error @ output.T * (units > 0))[:, :-1], units.T @ error
        for layer, gradient, state in zip((hidden, output), gradients, states, strict=True):
            momentum, variance, average = state
            gradient[:-1] += WEIGHT_DECAY * layer[:-1]
            momentum += 0.1 * (gradient - momentum)
            variance += 0.01 * (gradient**2 - variance)
            layer -= RATE * momentum / (np.sqrt(variance / (1 - 0.99**step)) + 1e-8)
            layer[np.abs(layer) < 1e-9] = 0  # subnormal numbers are slow
            if step > steps // 2:
                average += layer / (steps - steps // 2)
    hidden, output = (average for *_, average in states)
    if offset is None:  # divide by the class frequencies; a class with no example stays improbable
        counts = np.bincount(y[rows], minlength=shape[1])
        output[-1] -= np.log(np.where(counts, counts, len(rows)))
    return hidden.astype(np.float16), output


def _standardise(features: Floats, mean: Floats, spread: Floats) -> Floats:
    """In standard deviations from the mean, which also stands in for what is unknown."""
    x: Any = cv2.multiply(features, 1, dtype=cv2.CV_32F)  # NumPy is slow to convert half floats
    x -= mean
    x /= spread
    cv2.patchNaNs(x, 0)
    return np.clip(x, -5, 5, out=x)
