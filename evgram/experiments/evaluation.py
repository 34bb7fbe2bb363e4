"""Parsing labelled scenes in several ways, and scoring each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evgram.belief import Batch, Floats
from evgram.datasets import Dataset
from evgram.experiments.scores import Evaluation
from evgram.experiments.tally import Scored, Truth
from evgram.grammar import Annealing
from evgram.model import Method, Model
from evgram.scene import Classes, Scene, Segments
from evgram.sources.fusion import gather
from evgram.stages import runner


@dataclass(frozen=True, eq=False)
class Variant:
    """One way to parse: a model, the settings of `Model.parse`, and a fault in the sensors."""

    model: Model
    method: Method = "evidential"
    annealing: Annealing | None = None
    f: int | None = 15
    fault: Callable[[Scene], Scene] | None = None


def evaluate(
    model: Model,
    dataset: Dataset,
    methods: Sequence[Method] = ("local", "evidential"),
    jobs: int = -1,
    progress: bool = True,
    without: str | Iterable[str] = (),
    **settings: Any,
) -> Evaluation:
    """Parse every frame by each method, with these settings of `Model.parse`, and score it."""
    model = model.without(*([without] if isinstance(without, str) else without))
    return compare({m: Variant(model, m, **settings) for m in methods}, dataset, jobs, progress)


def compare(
    variants: Mapping[str, Variant], dataset: Dataset, jobs: int = -1, progress: bool = True
) -> Evaluation:
    """Score each variant on every frame. The evidence of a source that they share is found once.

    Where the models' classes differ from the dataset's, those that they share are scored.
    """
    if dataset.classes is None or not len(dataset):
        raise ValueError(f"{dataset.name} has no labels to score against.")
    classes, *others = (variant.model.classes for variant in variants.values())
    if any(other != classes for other in others):
        raise ValueError("The models that are compared must have the same classes.")
    scored, each = Scored.of(dataset.classes, classes), runner(jobs, progress)
    frames = list(each(lambda e: _score(e.read(), variants, scored), dataset.entries, "Scoring"))
    counts = {key: np.array([[one[key] for one in row] for row in frames]) for key in frames[0][0]}
    stretches = [entry.stretch or entry.group or entry.name for entry in dataset.entries]
    return Evaluation(scored.names, scored.things, list(variants), dataset.names, stretches, counts)


def _score(
    scene: Scene, variants: Mapping[str, Variant], scored: Scored
) -> list[dict[str, Floats]]:
    counts = {}
    for fault in dict.fromkeys(variant.fault for variant in variants.values()):
        segments, heard = Segments.of(fault(scene) if fault else scene), dict[int, _Heard]()
        truth = Truth.of(segments, scored)
        for name, variant in variants.items():
            if variant.fault != fault:
                continue
            model = variant.model
            for source in model.sources:
                if id(source) not in heard:
                    (said,) = gather([source], segments, model.classes).items()
                    heard[id(source)] = _Heard(*said)
            model = replace(model, sources=tuple(heard[id(source)] for source in model.sources))
            parse = model.parse_segments(segments, variant.method, variant.annealing, variant.f)
            counts[name] = truth.tally(parse)
    return [counts[name] for name in variants]


@dataclass(frozen=True, eq=False)
class _Heard:
    """A source that repeats what another said of the same segments."""

    name: str
    said: Batch

    def evidence(self, segments: Segments, classes: Classes) -> Batch:
        return self.said
