"""Fitting `Perceptrons`."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from sklearn.neural_network import MLPClassifier

from evgram.belief import Floats
from evgram.parallel import Each
from evgram.scene import Ints
from evgram.sources.perceptron import Perceptrons, standardise

PENALTY = 1.0
MAX_PASSES = 20


def fit_networks(
    features: Floats,
    y: Ints,
    rows: Sequence[Ints],
    classes: int,
    each: Each,
    title: str,
    units: int,
    steps: int,
) -> Perceptrons:
    """One network for each mask of `rows`. A step sees 256 samples."""
    mean, spread = moments(features)
    jobs = [
        (features, mean, spread, y, mask, classes, seed, units, min(steps, _enough(mask)))
        for seed, mask in enumerate(rows)
    ]
    hidden, output = map(np.array, zip(*each(lambda job: _network(*job), jobs, title), strict=True))
    return Perceptrons(mean, spread, hidden, output)


def _enough(rows: Ints) -> int:
    """The steps after which a few frames' samples have nothing more to teach."""
    return max(MAX_PASSES * int(np.count_nonzero(rows)) // 256, 48)


def moments(features: Floats) -> tuple[Floats, Floats]:
    """The mean and the spread of each feature's known values."""
    known = np.ma.masked_invalid(features[:: len(features) // 20_000 + 1].astype(np.float32))
    mean, spread = (x.filled(0).astype(np.float32) for x in (known.mean(axis=0), known.std(axis=0)))
    return mean, np.maximum(spread, 0.01)


def pick(networks: Perceptrons, which: slice | list[int]) -> Perceptrons:
    return replace(networks, hidden=networks.hidden[which], output=networks.output[which])


def draw(
    counts: Floats | Ints, shares: Floats, size: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Rows and classes, by pixel counts (rows, classes) over the root of each class's share."""
    odds = (counts / np.sqrt(shares)).ravel()
    cells = rng.choice(len(odds), size, p=odds / odds.sum()) if odds.any() else np.zeros(0, int)
    return np.divmod(cells, len(shares))


@contextmanager
def _interruptible() -> Iterator[None]:
    """scikit-learn answers Ctrl-C with a warning, and would hand us a network that is cut short."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Training interrupted")
        try:
            yield
        except UserWarning as warning:
            raise warning.__context__ or warning from None


def _network(
    features: Floats,
    mean: Floats,
    spread: Floats,
    y: Ints,
    rows: Ints,
    classes: int,
    seed: int,
    units: int,
    steps: int,
) -> tuple[Floats, Floats]:
    """One network's layers, with the biases moved to balanced classes."""
    rng, rows = np.random.default_rng(seed), np.flatnonzero(rows)
    outputs = np.arange(max(classes, 3))  # with two, scikit-learn would use a single output
    network = MLPClassifier((units,), alpha=PENALTY, batch_size=256, random_state=seed)
    layers, rounds = [], 24
    for _ in range(rounds):
        batch = rng.choice(rows, 256 * steps // rounds)
        with _interruptible():
            network.partial_fit(
                standardise(features[batch], mean, spread), y[batch], classes=outputs
            )
        layers.append(
            [np.vstack(pair) for pair in zip(network.coefs_, network.intercepts_, strict=True)]
        )
    # The mean of the later weights has less of the steps' noise than the last ones.
    hidden, output = (np.mean(layer, axis=0) for layer in zip(*layers[rounds // 2 :], strict=True))
    counts = np.bincount(y[rows], minlength=classes)
    output = output[:, :classes]
    output[-1] -= np.log(np.where(counts, counts, len(rows)))
    return hidden.astype(np.float16), output.astype(np.float32)
