"""What the map adds, as our source and by Zhou's integrations, when it is right and when not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from evgram.baselines import Hierarchy, Integrations
from evgram.datasets import Dataset, Entry
from evgram.experiments import Comparison
from evgram.experiments.keys import readable
from evgram.grammar.classifier import CLASSIFIER
from evgram.maps import faults, prior
from evgram.maps.prior import MaxEntropy
from evgram.model import Model
from evgram.parallel import Jobs, runner
from evgram.scene import Scene, Segments
from evgram.scene.scene import resample
from evgram.sources.map import MAP
from evgram.studies.folds import remember
from evgram.studies.map_results import OURS, SOUND, MapStudy, Results
from evgram.training import train
from evgram.training.sources import truth
from evgram.training.zhou import fit_integrations

BLIND = "no depth"

Fault = Callable[[Scene, Scene, np.random.Generator], Scene]  # of a scene, given one from elsewhere
FAULTS: dict[str, Fault] = {
    SOUND: lambda scene, *_: scene,
    "pose 2 m off": lambda scene, _, rng: faults.displaced(scene, 2, rng),
    "pose 5 m off": lambda scene, _, rng: faults.displaced(scene, 5, rng),
    "pose 20 m off": lambda scene, _, rng: faults.displaced(scene, 20, rng),
    "another town": lambda scene, other, _: faults.transplanted(scene, other),
    "half the buildings": lambda scene, _, rng: faults.thinned(scene, 0.5, rng),
    BLIND: lambda scene, *_: scene.without_depth(),
}


def study_maps(
    training: Dataset,
    test: Dataset,
    elsewhere: Dataset,
    zhou: bool = True,
    fault_step: int = 1,
    jobs: Jobs = -1,
    progress: bool = True,
) -> MapStudy:
    """Train, then score `test` with the map and without, and under each of `FAULTS`.

    `elsewhere` lends the maps of another town. Faults are tried on every `fault_step`th frame.
    """
    each = runner(jobs, progress)
    lends_its_own = elsewhere is training
    training, known = readable(training, jobs, progress)
    test, new = readable(test, jobs, progress)
    elsewhere, lent = (
        (training, known) if lends_its_own else readable(elsewhere, jobs, progress, labelled=False)
    )

    def fit() -> tuple[Model, Integrations | None, dict[str, MaxEntropy]]:
        trained = train(training, "default", jobs, progress, baselines=False)
        if not zhou:
            return trained.model, None, {}
        return trained.model, *fit_integrations(training, trained.held_out, trained.shares, each)

    model, integrations, priors = remember(fit, "maps", known, zhou)

    def score(job: tuple[int, Entry]) -> tuple[Results, dict[str, float]]:
        rng, scene = np.random.default_rng(job[0]), job[1].read()
        other = elsewhere[int(rng.integers(len(elsewhere)))]
        names = list(FAULTS) if job[0] % fault_step == 0 else [SOUND]
        views = {name: FAULTS[name](scene, other, rng) for name in names}
        blind = {BLIND: views.pop(BLIND)} if BLIND in views else {}
        results = (x for v in (views, blind) if v for x in _compare(model, integrations, v))
        return dict(results), _distances(priors, scene, model) if priors else {}

    key = known, new, lent, zhou, fault_step
    scored = remember(lambda: list(each(score, list(enumerate(test.entries)), "Scoring")), *key)
    results, distances = zip(*scored, strict=True)
    frames = dict(zip(test.names, results, strict=True))
    return MapStudy(frames, priors, pd.DataFrame(list(distances), test.names))


def study_folds(
    dataset: Dataset, fault_step: int = 6, jobs: Jobs = -1, progress: bool = True
) -> MapStudy:
    """Our source alone, on each fold in turn. The other folds train it, and lend the wrong maps."""
    frames: dict[str, Results] = {}
    for rest, test in dataset.splits():
        frames |= study_maps(rest, test, rest, False, fault_step, jobs, progress).frames
    return MapStudy(dict(sorted(frames.items())))


def _compare(
    model: Model, integrations: Integrations | None, views: Mapping[str, Scene]
) -> Iterator[tuple[tuple[str, str], Comparison]]:
    """The results of scenes that differ only in their pose and map."""
    scene = next(iter(views.values()))
    segments = Segments.of(scene)
    truth(segments, model.classes)  # refuses a frame with no labels
    _, opinions, fused = fusion = model.fuse(segments, {})
    if integrations:
        parser = log_softmax(np.log(fused.contour() + 1e-30), axis=1)
        local = {name: opinion for name, opinion in opinions.items() if name != CLASSIFIER}
        hierarchy = Hierarchy.of(segments, local, len(model.classes))

    def labels(view: Scene | None) -> dict[str, np.ndarray]:
        reader = model if view else model.without(MAP)
        found = {OURS: reader.interpret(view or scene, segments, fusion).labels}
        if integrations:
            features = prior.features(view, segments) if view else None
            for name, scores in integrations.scores(segments, parser, hierarchy, features).items():
                found[name] = scores.argmax(axis=1)[resample(segments.ids, scene.shape)]
        return found

    controls = labels(None)
    for fault, view in views.items():
        for method, after in labels(view).items():
            maps = np.asarray(scene.labels), controls[method], after
            yield (method, fault), Comparison.of(model.classes, *maps)


def _distances(priors: Mapping[str, MaxEntropy], scene: Scene, model: Model) -> dict[str, float]:
    """The mean Euclidean distance from each prior to a segment's true shares of the classes."""
    segments = Segments.of(scene)
    counts, features = truth(segments, model.classes), prior.features(scene, segments)
    counts, features = counts[known := counts.any(axis=1)], features[known]
    true = counts / counts.sum(axis=1, keepdims=True)
    gaps = {name: np.exp(fit.log_probabilities(features)) - true for name, fit in priors.items()}
    return {name: float(np.linalg.norm(gap, axis=1).mean()) for name, gap in gaps.items()}
