"""Parsing labelled scenes in several ways, and scoring each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evgram.belief import Floats
from evgram.datasets import LABELLED, Dataset, Entry
from evgram.experiments.failures import Failures
from evgram.experiments.keys import folders_key, model_key, scene_key, unique_key
from evgram.experiments.scores import Evaluation
from evgram.experiments.tally import Scored, Truth
from evgram.grammar import Annealing
from evgram.model import Method, Model
from evgram.parallel import Jobs, attempts
from evgram.scene import Scene, Segments
from evgram.sources.fusion import Heard
from evgram.stages import digest, recall


@dataclass(frozen=True, eq=False)
class Variant:
    """One way to parse: a model, the settings of `Model.parse`, and a fault in the sensors."""

    model: Model
    method: Method = "evidential"
    annealing: Annealing | None = None
    f: int | None = 15
    fault: Callable[[Scene], Scene] | None = None
    segments: int | None = None

    def key(self) -> str:
        if self.fault:
            return unique_key()
        settings = self.method, self.annealing, self.f, self.segments
        return digest(model_key(self.model), folders_key(self.model), settings)


def evaluate(
    model: Model,
    dataset: Dataset,
    methods: Sequence[Method] = ("local", "evidential"),
    jobs: Jobs = -1,
    progress: bool = True,
    without: str | Iterable[str] = (),
    **settings: Any,
) -> Evaluation:
    """Parse every frame by each method, with these settings of `Model.parse`, and score it."""
    model = model.without(*([without] if isinstance(without, str) else without))
    return compare({m: Variant(model, m, **settings) for m in methods}, dataset, jobs, progress)


def compare(
    variants: Mapping[str, Variant], dataset: Dataset, jobs: Jobs = -1, progress: bool = True
) -> Evaluation:
    """Score each variant on every frame. The evidence of a source that they share is found once.

    Where the models' classes differ from the dataset's, those that they share are scored. A frame
    that fails is left out, with a warning.
    """
    if dataset.classes is None or not len(dataset):
        raise ValueError(f"{dataset.name} has no labels to score against. {LABELLED}")
    classes, *others = (variant.model.classes for variant in variants.values())
    if any(other != classes for other in others):
        raise ValueError("The models that are compared must have the same classes.")
    scored = Scored.of(dataset.classes, classes)
    key = digest([variant.key() for variant in variants.values()], dataset.classes.members)

    def score(entry: Entry) -> list[dict[str, Floats]]:
        scene = entry.read()
        return recall("scores", lambda: _score(scene, variants, scored), key, scene_key(scene))

    counts: dict[str, Floats] = {}
    failures, title = Failures(dataset), "Scoring" if progress else None
    for i, frame in failures.sift(attempts(score, dataset.entries, title, jobs)):
        for name, one in frame[0].items():
            if name not in counts:
                counts[name] = np.zeros((len(dataset), len(frame), *one.shape), one.dtype)
            counts[name][i] = [variant[name] for variant in frame]
    failures.report()
    if failed := failures.by_frame():
        kept = [i for i in range(len(dataset)) if i not in failures.causes]
        dataset, counts = dataset.subset(kept), {name: x[kept] for name, x in counts.items()}
    frames = (
        dataset.names,
        [entry.stretch or entry.group or entry.name for entry in dataset.entries],
    )
    return Evaluation(scored.names, scored.things, list(variants), *frames, counts, failed)


def _score(
    scene: Scene, variants: Mapping[str, Variant], scored: Scored
) -> list[dict[str, Floats]]:
    counts = {}
    for fault, count in dict.fromkeys((one.fault, one.segments) for one in variants.values()):
        segments = Segments.of(fault(scene) if fault else scene, count=count)
        heard: dict[int, Heard] = {}
        truth = Truth.of(segments, scored)
        for name, variant in variants.items():
            if (variant.fault, variant.segments) != (fault, count):
                continue
            model = variant.model.having_heard(segments, heard)
            parse = model.parse_segments(segments, variant.method, variant.annealing, variant.f)
            counts[name] = truth.tally(parse)
    return [counts[name] for name in variants]
