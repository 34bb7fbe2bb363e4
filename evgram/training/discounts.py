"""Fitting discounts by likelihood, on outputs for frames that the sources were not trained on."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from evgram.belief import Floats
from evgram.datasets import Dataset, Entry
from evgram.experiments.tally import Scored, Truth
from evgram.model import Model
from evgram.parallel import Each
from evgram.scene import Ints, Segments
from evgram.sources import Discount, Source
from evgram.sources.fusion import FREQUENCY_WEIGHT, gather

FITTED_RELIABILITY = 0.999
SEGMENTS = 150_000  # at most, over all frames


def fit_discounts(contours: dict[str, Floats], y: Ints, weight: Floats) -> dict[str, Discount]:
    """The weights that make the fusion likeliest, on balanced classes."""
    logs = np.array([Discount(FITTED_RELIABILITY).log_contour(c) for c in contours.values()])
    weight, rows = weight / weight.sum(), np.arange(len(y))

    def loss(powers: Floats) -> tuple[float, Floats]:
        fused = log_softmax(np.tensordot(powers, logs, 1), axis=1)
        expected = np.einsum("snc,nc->sn", logs, np.exp(fused))
        return -weight @ fused[rows, y], (expected - logs[:, rows, y]) @ weight

    best = minimize(loss, np.full(len(logs), 0.5), jac=True, bounds=[(0, 1)] * len(logs))
    powers = zip(contours, best.x.round(3).tolist(), strict=True)
    return {name: Discount(FITTED_RELIABILITY, power) for name, power in powers}


def fit_discount(model: Model, source: Source, dataset: Dataset, each: Each) -> Discount:
    """The discount under which one more source adds most to a model's evidence."""
    if dataset.classes is None or not len(dataset):
        raise ValueError(f"{dataset.name} has no labels to fit a discount on.")
    scored = Scored.of(dataset.classes, model.classes)
    pools = scored.from_model[:, None] == np.arange(len(scored.names))

    def sample(entry: Entry) -> tuple[Floats, Floats, Floats]:
        segments = Segments.of(entry.read())
        counts = Truth.of(segments, scored).counts[:, :-1]
        rows = np.random.default_rng(0).permutation(len(segments))[: SEGMENTS // len(dataset) + 1]
        said = gather([source], segments, model.classes)[source.name].contour()
        return counts[rows], model.fuse(segments, {})[-1].contour()[rows], said[rows]

    counts, own, said = map(np.vstack, zip(*each(sample, dataset.entries, "Discount"), strict=True))
    if not counts.any():
        raise ValueError(f"{dataset.name} has no labelled pixel of the model's classes.")
    counts *= (counts.sum(axis=0) + 1) ** (FREQUENCY_WEIGHT - 1)  # as the model weighs classes
    counts, own = counts / counts.sum(), np.log(own + 1e-30)

    def discount(x: Floats) -> Discount:
        return Discount(1 - 10 ** float(x[0]), float(x[1]))

    def loss(x: Floats) -> float:
        # The model's own temperature is free, or the source would be used to correct it.
        fused = np.exp(log_softmax(x[2] * (own + discount(x).log_contour(said)), axis=1))
        return -float((counts * np.log(fused @ pools + 1e-30)).sum())

    best = minimize(loss, [-2, 1, 0.8], bounds=[(-4, -0.1), (0, 8), (0.05, 2)])
    return discount(best.x.round(3))
