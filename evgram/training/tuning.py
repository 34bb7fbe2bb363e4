"""Choosing each method's settings, from grids of one size, by the mean IoU out of fold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evgram.baselines import CRF
from evgram.belief import Floats
from evgram.datasets import Dataset, Entry
from evgram.experiments.metrics import iou, mean
from evgram.grammar import Annealing, Problem, Weights
from evgram.grammar.classifier import CLASSIFIER
from evgram.grammar.search import settle
from evgram.model import Model
from evgram.parallel import Each
from evgram.scene import Segments
from evgram.scene.segments import sum_by
from evgram.sources.fusion import fuse
from evgram.training.sources import truth

FRAMES = 120
BRIEF = Annealing(sweeps=4)  # then graph cuts: annealing alone hides the harm of strong smoothing
WEIGHTS = [  # from strong evidence, which needs little smoothing, to weak
    Weights(edge=0.5, boundary_cost=0.1, contact=0.3),
    *(Weights(edge=0.3, boundary_cost=cost) for cost in (0.3, 0.6, 1.2)),
    *(Weights(edge=0.6, boundary_cost=cost) for cost in (1.2, 2.4)),
]
GRIDS: dict[str, Sequence[Any]] = {
    "evidential": WEIGHTS,
    "stochastic": WEIGHTS,
    "crf": [CRF(strength) for strength in (0.7, 1.5, 2.5, 4, 6, 9)],
}


def tune(
    dataset: Dataset,
    held_out: Sequence[Model],
    each: Each,
    grids: Mapping[str, Sequence[Any]] = GRIDS,
) -> dict[str, Any]:
    """The best of each method's grid, on models that never saw the frame."""
    frames = list(zip(dataset.entries, dataset.folds(), strict=True))[:: -(-len(dataset) // FRAMES)]
    tried = list(each(lambda job: _try(job[0], held_out[job[1]], grids), frames, "Tuning"))
    scores = {method: mean(iou(np.sum([one[method] for one in tried], axis=0))) for method in grids}
    return {method: grid[int(scores[method].argmax())] for method, grid in grids.items()}


def tuned(model: Model, dataset: Dataset, held_out: Sequence[Model], each: Each) -> Model:
    """The model with the best weights for its evidential grammar."""
    weights = tune(dataset, held_out, each, {"evidential": WEIGHTS})["evidential"]
    return model.with_grammar(replace(model.grammar, weights=weights))


def _try(entry: Entry, model: Model, grids: Mapping[str, Sequence[Any]]) -> dict[str, Floats]:
    """For each method, a confusion matrix for each setting."""
    segments, matrices = Segments.of(entry.read()), {}
    (_, opinions, fused), counts = model.fuse(segments, {}), truth(segments, model.classes)
    for method, grid in grids.items():
        if method == "crf":
            local = {name: opinion for name, opinion in opinions.items() if name != CLASSIFIER}
            contour = fuse(local, segments, model.classes).contour()
            found = [crf.labels(segments, contour) for crf in grid]
        else:
            grammar = model.grammar.stochastic() if method == "stochastic" else model.grammar
            problems = (Problem(replace(grammar, weights=w), segments, fused) for w in grid)
            found = [settle(problem, BRIEF).state.label for problem in problems]
        matrices[method] = np.array([sum_by(x, counts, len(model.classes)).T for x in found])
    return matrices
