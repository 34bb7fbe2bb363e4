"""Calibrating a model's beliefs and sets of labels, on frames that it never saw."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from evgram._parallel import Workers
from evgram.belief import Floats
from evgram.datasets import Dataset
from evgram.experiments.evaluation import Scored, Truth
from evgram.model import Model, fuse, interpret
from evgram.sources.confidence import COVERAGES, PLAIN, Confidence, credence

FRAMES, SAMPLES = 120, 120_000  # pixels, over all frames
PULL = 1e-3  # towards the plain weights, for a source that is never wrong on these frames


def fit_confidence(models: Sequence[Model], dataset: Dataset, workers: Workers) -> Confidence:
    """The likeliest weights, and the conformal thresholds. Each frame has its own model."""
    classes = models[0].classes
    scored = Scored.of(dataset.classes or classes, classes)
    frames = np.unique(np.linspace(0, len(dataset) - 1, FRAMES).astype(int)).tolist()
    distinct = [*dict.fromkeys(models)]
    jobs = [(i, distinct.index(models[i])) for i in frames]

    def sample(job: tuple[int, int]) -> tuple[Floats, ...]:
        """Some pixels' clues, conditions and unknown, their true classes, and their weights."""
        parse = interpret(fuse(model := distinct[job[1]], dataset[job[0]]), model.grammar)
        counts = Truth.of(parse.segments, scored).counts
        cells = np.flatnonzero(counts)
        drawn = np.random.default_rng(job[0]).permutation(cells)[: SAMPLES // len(frames)]
        rows, true = np.divmod(drawn, counts.shape[1])
        pixels = counts[rows, true] * len(cells) / max(len(drawn), 1)
        seen = (x[rows] for x in (*parse._clues(), parse.fusion.unknown))
        return *seen, scored.from_model == true[:, None], pixels

    samples = workers.map(sample, jobs, "Calibration")
    clues, conditions, unknown, true, pixels = map(np.concatenate, zip(*samples, strict=True))
    if not len(pixels):
        raise ValueError(f"{dataset.name} has no labelled pixel of the model's classes.")
    shares = pixels / pixels.sum()

    def loss(flat: Floats) -> tuple[float, Floats]:
        found = Confidence(weights := flat.reshape(PLAIN.shape)).probabilities(clues, conditions)
        right = (found * true).sum(axis=1, keepdims=True) + 1e-12
        excess = np.vecmat(found * (1 - true / right), clues)
        moved = weights - PLAIN
        slope = excess.T @ (conditions * shares[:, None]) + 2 * PULL * moved
        return -shares @ np.log(right[:, 0]) + PULL * (moved**2).sum(), slope.ravel()

    best = minimize(
        loss, PLAIN.ravel(), jac=True, bounds=[(0, None)] * PLAIN.size, options={"maxiter": 40}
    )
    weights = best.x.reshape(PLAIN.shape).round(4)
    scores = credence(Confidence(weights).probabilities(clues, conditions), unknown)
    # A set covers a pixel if it has any of the classes that its true label stands for.
    scores = (scores * true).max(axis=1)
    return Confidence(
        weights, np.quantile(scores, 1 - COVERAGES, weights=shares, method="inverted_cdf")
    )
