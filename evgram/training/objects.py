"""Learning from the objects that the parser proposes on out-of-fold evidence."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import skimage
import sklearn
from sklearn.neural_network import MLPClassifier

import evgram
from evgram.belief import Floats
from evgram.datasets import Dataset, Entry
from evgram.experiments.metrics import iou
from evgram.grammar import Problem, Weights
from evgram.grammar.classifier import PROPOSAL_ANNEALING, ObjectClassifier, describe, standardise
from evgram.grammar.counting import Observations, observe
from evgram.grammar.search import propose
from evgram.model import Model
from evgram.scene import Ints, Scene, Segments
from evgram.scene.segments import sum_by
from evgram.stages import cached
from evgram.training.sources import Each, truth

SAMPLES = 150_000
MAX_SAMPLES_A_FRAME = 1500
TUNING_FRAMES = 90
UNITS, PENALTY, STEPS = 128, 1.0, 2400  # of each network; a step sees 256 samples


def study_proposals(
    dataset: Dataset, held_out: Sequence[Model], shares: Floats, sources: Sequence[str], each: Each
) -> tuple[list[Observations], Floats, Ints, Ints]:
    """Observations of proposed objects; and the features, classes and folds of some of their parts.

    Parts are described only if there are `sources` for a classifier to read. Every second frame
    is then also seen with a fault, so that the classifier learns to do without depth or a source.
    """
    views = [(i, False) for i in range(len(dataset))]
    views += [(i, True) for i in range(0, len(dataset), 2) if sources]
    folds, count = dataset.folds(), min(SAMPLES // len(views) + 1, MAX_SAMPLES_A_FRAME)
    jobs = [(dataset.entries[i], held_out[folds[i]], i, fault) for i, fault in views]

    def study(job: tuple[Entry, Model, int, bool]) -> tuple[Observations, Floats, Ints]:
        return _study(job[0].read(), *job[1:], sources, shares, count)

    seen, features, y = zip(*each(study, jobs, "Proposed objects"), strict=True)
    fold = np.repeat([folds[i] for i, _ in views], list(map(len, y)))
    return list(seen[: len(dataset)]), np.vstack(features), np.concatenate(y), fold


@cached(evgram, cv2, skimage)
def _study(
    scene: Scene,
    model: Model,
    seed: int,
    fault: bool,
    sources: Sequence[str],
    shares: Floats,
    count: int,
) -> tuple[Observations, Floats, Ints]:
    """One frame's share of `study_proposals`. Rare classes are drawn more often than they occur."""
    rng = np.random.default_rng([seed, fault])
    if fault and (scene.right is not None or scene.disparity is not None) and rng.random() < 0.5:
        scene = scene.without_depth()
    elif fault:
        model = model.without(rng.choice(sources))
    segments = Segments.of(scene)
    counts, opinions = truth(segments, model.classes), model.fuse(segments, {})[1]
    problem, objects = model.propose(segments, opinions)
    seen = observe(problem.graph.unpriced(), objects, counts, edges=False)
    if not sources:
        return seen, np.zeros((0, 0)), np.zeros(0, int)
    parts, features = describe(problem, objects, opinions, sources)
    odds = (sum_by(parts, counts, len(features)) / np.sqrt(shares)).ravel()
    cells = rng.choice(len(odds), count, p=odds / odds.sum()) if odds.any() else np.zeros(0, int)
    rows, y = np.divmod(cells, len(shares))
    return seen, features[rows].astype(np.float16), y


def fit_classifiers(
    features: Floats, y: Ints, fold: Ints, sources: Sequence[str], classes: int, each: Each
) -> tuple[ObjectClassifier, list[ObjectClassifier]]:
    """The classifier, of three networks that saw every frame; and one without each fold."""
    known = np.ma.masked_invalid(features[:: len(y) // 20_000 + 1].astype(np.float32))
    mean, spread = (x.filled(0).astype(np.float32) for x in (known.mean(axis=0), known.std(axis=0)))
    spread = np.maximum(spread, 0.01)
    left_out = [*range(fold.max() + 1), -1, -2, -3]
    jobs = [
        (features, mean, spread, y, fold != k, classes, seed) for seed, k in enumerate(left_out)
    ]
    networks = each(lambda job: _network(*job), jobs, "Object classifier")
    hidden, output = map(np.array, zip(*networks, strict=True))
    final = ObjectClassifier(tuple(sources), mean, spread, hidden[-3:], output[-3:])
    return final, [replace(final, hidden=hidden[[k]], output=output[[k]]) for k in left_out[:-3]]


@cached(sklearn, standardise)
def _network(
    features: Floats, mean: Floats, spread: Floats, y: Ints, rows: Ints, classes: int, seed: int
) -> tuple[Floats, Floats]:
    """One network's layers, with the biases moved to balanced classes."""
    rng, rows = np.random.default_rng(seed), np.flatnonzero(rows)
    outputs = np.arange(max(classes, 3))  # with two, scikit-learn would use a single output
    network = MLPClassifier((UNITS,), alpha=PENALTY, batch_size=256, random_state=seed)
    layers, rounds = [], 24
    for _ in range(rounds):
        batch = rng.choice(rows, 256 * STEPS // rounds)
        network.partial_fit(standardise(features[batch], mean, spread), y[batch], classes=outputs)
        layers.append(
            [np.vstack(pair) for pair in zip(network.coefs_, network.intercepts_, strict=True)]
        )
    # The mean of the later weights has less of the steps' noise than the last ones.
    hidden, output = (np.mean(layer, axis=0) for layer in zip(*layers[rounds // 2 :], strict=True))
    counts = np.bincount(y[rows], minlength=classes)
    output = output[:, :classes]
    output[-1] -= np.log(np.where(counts, counts, len(rows)))
    return hidden.astype(np.float16), output.astype(np.float32)


def fit_weights(dataset: Dataset, held_out: Sequence[Model], each: Each) -> Weights:
    """The weight of the edge rules and the cost of a boundary that give the best mean IoU."""
    grid = [Weights(edge=e, boundary_cost=e * cost) for e in (0.15, 0.3) for cost in (2, 3, 6)]
    frames = zip(dataset.entries, dataset.folds(), strict=True)
    jobs = [(entry, held_out[fold]) for entry, fold in frames][:: -(-len(dataset) // TUNING_FRAMES)]

    def try_grid(job: tuple[Entry, Model]) -> Floats:
        model, segments = job[1], Segments.of(job[0].read())
        fused, counts = model.fuse(segments, {})[-1], truth(segments, model.classes)
        matrices = []
        for weights in grid:
            problem = Problem(replace(model.grammar, weights=weights), segments, fused)
            labels = propose(problem, PROPOSAL_ANNEALING)[0]
            matrices.append(sum_by(labels, counts, len(model.classes)).T)
        return np.array(matrices)

    matrices = np.sum(list(each(try_grid, jobs, "Rule weights")), axis=0)
    return grid[int(np.argmax([np.nanmean(iou(matrix)) for matrix in matrices]))]
