"""Tuning the grammar and fitting the baselines, all on the same out-of-fold evidence."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evgram._parallel import Workers
from evgram.baselines import CRF, LEVELS, Hierarchy, StackedMachine
from evgram.belief import Floats
from evgram.datasets import Dataset
from evgram.experiments.metrics import confusion, iou, mean
from evgram.grammar import Annealing, Grammar, Problem, Weights
from evgram.grammar.search import settle
from evgram.model import Model, fuse
from evgram.networks import fit_perceptrons
from evgram.scene import Ints, sum_by
from evgram.sources.context import CONTEXT, SEPARATE
from evgram.sources.deep import DEEP
from evgram.training.confidence import fit_confidence
from evgram.training.sources import draw_samples, true_counts

TUNING_FRAMES = 120
BRIEF = Annealing(sweeps=4)  # then graph cuts: annealing alone hides the harm of strong smoothing
WEIGHTS = [  # from strong evidence, which needs little smoothing, to weak
    Weights(edge=0.2, twin=0.2, contact=0.03, boundary_cost=0.05),
    Weights(edge=0.5, contact=0.1, boundary_cost=0.1),
    Weights(edge=0.3, contact=0.15, boundary_cost=0.3),
    Weights(edge=0.5, contact=0.15, boundary_cost=0.3),
    Weights(edge=0.5, contact=0.25, boundary_cost=0.4),
    Weights(edge=0.6, contact=0.35, boundary_cost=0.6),
    Weights(edge=0.8, contact=0.5, boundary_cost=1.2),
]
GRIDS: dict[str, Sequence[Any]] = {  # every method gets as many tries
    "evidential": WEIGHTS,
    "stochastic": WEIGHTS,
    "crf": [CRF(strength) for strength in (0.3, 0.7, 1.5, 2.5, 4, 6, 9)],
}

# For the stacked machine. The hierarchies of its frames stay in memory.
MAX_FRAMES, SAMPLES, MAX_SAMPLES_A_FRAME = 400, 80_000, 1500
UNITS, STEPS = 96, 900

Labelled = tuple[Hierarchy, list[tuple[Ints, Ints]]]  # with each level's samples and their classes


def fit_methods(
    model: Model,
    dataset: Dataset,
    held_out: Sequence[Model],
    shares: Floats,
    workers: Workers,
    baselines: bool = True,
) -> Model:
    """The model with the best weights for its grammar, its calibration and, if asked, baselines."""
    best = _tune(dataset, held_out, list(GRIDS) if baselines else ["evidential"], workers)
    grammar = replace(model.grammar, weights=best.pop("evidential"))
    if baselines:
        sources = (*SEPARATE, DEEP) if DEEP in model.source_names else SEPARATE
        some = range(0, len(dataset), -(-len(dataset) // MAX_FRAMES))
        frames = hierarchies(dataset, some, held_out, shares, workers, sources)
        machine = fit_stacked(frames, dataset.folds()[some], len(shares), workers)
        best["stacked"] = replace(machine, sources=sources)
    tuned = [replace(held_out[k], grammar=grammar) for k in dataset.folds()]
    confidence = fit_confidence(tuned, dataset, workers)
    return replace(model, grammar=grammar, baselines=best, confidence=confidence)


def _tune(
    dataset: Dataset, held_out: Sequence[Model], methods: Sequence[str], workers: Workers
) -> dict[str, Any]:
    """The setting in each method's grid that has the highest mean IoU."""
    tried = slice(-1) if DEEP in held_out[0].source_names else slice(1, None)  # it is the stronger
    folds, grids = dataset.folds(), {method: GRIDS[method][tried] for method in methods}

    def with_setting(grammar: Grammar, method: str) -> list[Any]:
        grammar = grammar.stochastic() if method == "stochastic" else grammar
        return [x if method == "crf" else replace(grammar, weights=x) for x in grids[method]]

    tries = [[with_setting(model.grammar, method) for method in methods] for model in held_out]

    def try_settings(i: int) -> Ints:
        """A confusion matrix for each method and setting."""
        fusion = fuse(model := held_out[folds[i]], dataset[i])
        segments, fused = fusion.segments, fusion.masses
        counts = true_counts(segments, model.classes)

        def labels(one: CRF | Grammar) -> Ints:
            if isinstance(one, CRF):
                return one.labels(segments, fused.contour())
            return settle(Problem(one, segments, fused), BRIEF).state.label

        return np.array([[confusion(counts, labels(x)) for x in row] for row in tries[folds[i]]])

    frames = range(0, len(dataset), -(-len(dataset) // TUNING_FRAMES))
    scores = mean(iou(np.sum(workers.map(try_settings, frames, "Tuning"), axis=0)))
    return {m: grids[m][best] for m, best in zip(methods, scores.argmax(axis=1), strict=True)}


def hierarchies(
    dataset: Dataset,
    frames: Sequence[int],
    held_out: Sequence[Model],
    shares: Floats,
    workers: Workers,
    sources: Sequence[str] = SEPARATE,
) -> list[Labelled]:
    """Describe these frames for the stacked machine, and sample regions to train it on.

    Every third frame goes without the context network, so that the machine works either way.
    """
    folds, count = dataset.folds(), min(SAMPLES // len(frames) + 1, MAX_SAMPLES_A_FRAME)

    def describe(job: tuple[int, int]) -> Labelled:
        n, i = job
        model, rng = held_out[folds[i]], np.random.default_rng(i)
        if n % 3 == 2 and CONTEXT in model.source_names:
            model = model.without(CONTEXT)
        hierarchy = Hierarchy.of(fusion := fuse(model, dataset[i]), sources)
        counts = true_counts(fusion.segments, model.classes)
        sums = (sum_by(level.regions, counts, len(level.features)) for level in hierarchy.levels)
        return hierarchy, [draw_samples(level, shares, count, rng) for level in sums]

    return workers.map(describe, list(enumerate(frames)), "Hierarchies")


def fit_stacked(
    frames: Sequence[Labelled], folds: Ints, classes: int, workers: Workers
) -> StackedMachine:
    """At each level, one network leaves out each fold. Those give the next level its context."""
    above: list[Floats | None] = [None] * len(frames)
    machine = []
    for depth in range(LEVELS):
        levels, drawn = zip(*((h.levels[depth], d[depth]) for h, d in frames), strict=True)
        views = zip(levels, above, drawn, strict=True)
        inputs = [level.inputs(a)[rows].astype(np.float16) for level, a, (rows, _) in views]
        features = np.vstack(inputs)
        y = np.concatenate([labels for _, labels in drawn])
        fold = np.repeat(folds, [len(labels) for _, labels in drawn])
        masks = [fold != k for k in range(folds.max() + 1)]
        networks = fit_perceptrons(features, y, masks, classes, UNITS, STEPS, workers)
        views = zip(levels, above, folds, strict=True)
        above = [networks.select([k]).scores(level.inputs(a)) for level, a, k in views]
        machine.append(networks)
    return StackedMachine(tuple(machine))
