"""Learning from the objects that the parser proposes on out-of-fold evidence."""

from collections.abc import Sequence

import numpy as np

from evgram.belief import Floats
from evgram.datasets import Dataset, Entry
from evgram.grammar.classifier import ObjectClassifier, describe
from evgram.grammar.counting import Observations, observe
from evgram.model import Model
from evgram.parallel import Each
from evgram.scene import Ints, Scene, Segments
from evgram.scene.segments import sum_by
from evgram.training.networks import draw, fit_networks, pick
from evgram.training.sources import truth

SAMPLES = 150_000
MAX_SAMPLES_A_FRAME = 1500
UNITS, STEPS = 128, 2400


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
    jobs = [(dataset.entries[i], folds[i], i, fault) for i, fault in views]

    def study(job: tuple[Entry, int, int, bool]) -> tuple[Observations, Floats, Ints]:
        entry, fold, seed, fault = job
        return _study(entry.read(), held_out[fold], seed, fault, sources, shares, count)

    seen, features, y = zip(*each(study, jobs, "Proposed objects"), strict=True)
    fold = np.repeat([folds[i] for i, _ in views], list(map(len, y)))
    return list(seen[: len(dataset)]), np.vstack(features), np.concatenate(y), fold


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
    rows, y = draw(sum_by(parts, counts, len(features)), shares, count, rng)
    return seen, features[rows].astype(np.float16), y


def fit_classifiers(
    features: Floats, y: Ints, fold: Ints, sources: Sequence[str], classes: int, each: Each
) -> tuple[ObjectClassifier, list[ObjectClassifier]]:
    """The classifier, of three networks that saw every frame; and one without each fold."""
    folds = fold.max() + 1
    rows = [fold != k for k in [*range(folds), -1, -1, -1]]
    networks = fit_networks(features, y, rows, classes, each, "Object classifier", UNITS, STEPS)
    final, *by_fold = (
        ObjectClassifier(**vars(pick(networks, which)), sources=tuple(sources))
        for which in [[-3, -2, -1], *([k] for k in range(folds))]
    )
    return final, by_fold
