"""What the map adds, as our source and by Zhou's integrations, when it is right and when not."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import pandas as pd

from evgram._keys import readable
from evgram._parallel import Jobs, Workers
from evgram.baselines import Hierarchy
from evgram.datasets import Dataset, Entry
from evgram.experiments import Comparison, Report
from evgram.experiments.evaluation import stretches_of
from evgram.experiments.metrics import iou, mean
from evgram.experiments.results import ALL, intervals, resamples
from evgram.maps import faults, prior
from evgram.maps.prior import MaxEntropy
from evgram.model import Model, fuse, interpret
from evgram.priors import Integrations, fit_integrations
from evgram.scene import Ints, Scene, Segments, resample
from evgram.sources.map import MAP
from evgram.studies.folds import remember
from evgram.training import train
from evgram.training.sources import true_counts

OURS = "map source"
SOUND, BLIND = "none", "no depth"  # two of the faults

Results = dict[tuple[str, str], Comparison]  # by method and fault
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


@dataclass(frozen=True, eq=False)
class MapStudy:
    """What a study of the map found in each frame."""

    frames: Mapping[str, Results]  #: by frame, then by (method, fault): a `Comparison` with no map
    priors: Mapping[str, MaxEntropy] = field(default_factory=dict)  #: by solver
    distances: pd.DataFrame = field(default_factory=pd.DataFrame)  #: of each from the truth
    stretches: Mapping[str, str] = field(default_factory=dict)  #: of road, by frame

    def report(self) -> Report:
        """Pool the frames into tables.

        Returns
        -------
        Report
            With `gains`, their 95% `intervals`, and `faults`; `scores`, `changes` and `confusion`
            on Zhou's five classes; `frames`; and for the priors, `losses` and `distances`.
        """
        frames = self.frames
        methods, faults = map(dict.fromkeys, zip(*next(iter(frames.values())), strict=True))
        sound = {name: found[OURS, SOUND] for name, found in frames.items()}
        setting = {name: "residential" if x.residential else "urban" for name, x in sound.items()}
        settings = {"all": list(frames)} | _grouped(setting.__getitem__, frames)
        groups = settings | _grouped(lambda name: name.rpartition("_")[0], frames)

        def pooled(method: str, names: Iterable[str], fault: str = SOUND) -> Comparison:
            tried = (frames[name].get((method, fault)) for name in names)
            return reduce(operator.add, filter(None, tried))

        def on_five(table: Callable[[Comparison], pd.DataFrame], *rows: str) -> pd.DataFrame:
            keys = itertools.product(methods, settings)
            parts = {(m, s): table(pooled(m, settings[s]).coarsened()) for m, s in keys}
            return pd.concat(parts, names=["method", "frames", *rows]).reset_index()

        gains = pd.DataFrame(
            {"method": m, "group": group, "frames": len(names), **pooled(m, names).gain()}
            for m, (group, names) in itertools.product(methods, groups.items())
        )
        means = pd.DataFrame(
            {"method": m, "fault": f, **pooled(m, frames, f).scores().loc["mean", "IoU"]}
            for m, f in itertools.product(methods, faults)
        )
        accuracies = pd.DataFrame(
            [(n, setting[n], m, *frames[n][m, SOUND].accuracy()) for n in frames for m in methods],
            columns=["frame", "setting", "method", "before", "after"],
        )
        scores = on_five(lambda one: one.scores().stack(0, future_stack=True), "class", "measure")
        tables = {"gains": gains, "faults": means, "frames": accuracies, "scores": scores}
        tables["intervals"] = pd.concat(map(self._intervals, methods), ignore_index=True)
        tables["changes"] = on_five(Comparison.changes, "class")
        tables["confusion"] = on_five(Comparison.confusion_difference, "class")
        if self.priors:
            losses = pd.DataFrame({name: pd.Series(x.losses) for name, x in self.priors.items()})
            tables["losses"] = losses.set_axis(losses.index + 1).reset_index(names="iteration")
            tables["distances"] = self.distances.reset_index(names="frame")
        ours = gains[gains.method == OURS].drop(columns="method").set_index("group")
        by_fault = means.set_index(["fault", "method"]).eval("after - before").unstack(sort=False)
        title = f"The gain in IoU from the map, on {len(frames)} frames"
        return Report(title, tables, [ours, by_fault])

    def _intervals(self, method: str) -> pd.DataFrame:
        """The gain in IoU from a sound map, by a bootstrap over whole stretches of road."""
        sound = [found[method, SOUND] for found in self.frames.values()]
        copies = resamples([self.stretches.get(name, name) for name in self.frames])
        before, after = (
            np.tensordot(copies * 1.0, [one.counts.sum(axis) for one in sound], 1)
            for axis in (2, 1)
        )
        gains = 100 * (iou(after) - iou(before))
        found = {("IoU", name): x for name, x in zip(sound[0].classes, gains.T, strict=True)}
        found["mean IoU", ALL] = mean(np.where(before.any(axis=2), gains, np.nan))
        return intervals(found, method=method, over="no map")


def study_maps(
    training: Dataset,
    test: Dataset,
    elsewhere: Dataset,
    zhou: bool = True,
    fault_step: int = 1,
    jobs: Jobs = -1,
    progress: bool = True,
) -> MapStudy:
    """Return a `MapStudy`: train a model, and score it with sound maps, faulty ones and none.

    Parameters
    ----------
    training, test : Dataset
        Labelled frames with maps.
    elsewhere : Dataset
        Frames whose maps and poses stand for those of the wrong town.
    zhou : bool
        Whether to train and score Zhou's integrations too.
    fault_step : int
        The faults are tried on one in so many frames.
    jobs, progress : int or str, bool
        As in `Model.fit`.
    """
    workers = Workers(jobs, progress)
    training, known = readable(training, jobs, progress)
    test, new = readable(test, jobs, progress)
    elsewhere, lent = readable(elsewhere, jobs, progress, labelled=False)

    def fit() -> tuple[Model, Integrations | None, dict[str, MaxEntropy]]:
        trained = train(training, "default", jobs, progress, baselines=False)
        if not zhou:
            return trained.model, None, {}
        return trained.model, *fit_integrations(training, trained.held_out, trained.shares, workers)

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
    scored = remember(lambda: workers.map(score, list(enumerate(test.entries)), "Scoring"), *key)
    results, distances = zip(*scored, strict=True)
    frames = dict(zip(test.names, results, strict=True))
    stretches = dict(zip(test.names, stretches_of(test), strict=True))
    return MapStudy(frames, priors, pd.DataFrame(list(distances), test.names), stretches)


def study_folds(
    dataset: Dataset, fault_step: int = 6, jobs: Jobs = -1, progress: bool = True
) -> MapStudy:
    """Return the `study_maps` of every fold in turn, without Zhou's integrations.

    Parameters
    ----------
    dataset : Dataset
        Labelled frames with maps. The other folds train the model, and lend the wrong maps.
    fault_step, jobs, progress : int, int or str, bool
        As in `study_maps`.
    """
    frames: dict[str, Results] = {}
    for rest, test in dataset.splits():
        frames |= study_maps(rest, test, rest, False, fault_step, jobs, progress).frames
    stretches = dict(zip(dataset.names, stretches_of(dataset), strict=True))
    return MapStudy(dict(sorted(frames.items())), stretches=stretches)


def _compare(
    model: Model, integrations: Integrations | None, views: Mapping[str, Scene]
) -> Iterator[tuple[tuple[str, str], Comparison]]:
    """Compare each method with its control, on scenes that differ only in their pose and map."""
    scene = next(iter(views.values()))
    segments = (unmapped := fuse(model.without(MAP), scene)).segments
    hierarchy = Hierarchy.of(unmapped) if integrations else None

    def labels(view: Scene | None) -> dict[str, Ints]:
        fusion = unmapped
        if view and model.map:
            fusion = replace(unmapped, segments=segments.with_map_of(view))
            reading = model.map.read_fusion(fusion, model.grammar)
            fusion = fusion.add(MAP, reading, model.discounts[MAP])
        found = {OURS: interpret(fusion, model.grammar).segment_classes}
        if integrations and hierarchy:
            found |= integrations.labels(unmapped, hierarchy, view)
        return {name: x[resample(segments.ids, scene.shape)] for name, x in found.items()}

    controls = labels(None)
    for fault, view in views.items():
        for method, after in labels(view).items():
            maps = np.asarray(scene.labels), controls[method], after
            yield (method, fault), Comparison.of(model.classes, *maps)


def _distances(priors: Mapping[str, MaxEntropy], scene: Scene, model: Model) -> dict[str, float]:
    """The mean Euclidean distance from each prior to a segment's true shares of the classes."""
    segments = Segments.of(scene)
    counts, features = true_counts(segments, model.classes), prior.features(scene, segments)
    counts, features = counts[known := counts.any(axis=1)], features[known]
    true = counts / counts.sum(axis=1, keepdims=True)
    gaps = {name: np.exp(fit.log_probabilities(features)) - true for name, fit in priors.items()}
    return {name: float(np.linalg.norm(gap, axis=1).mean()) for name, gap in gaps.items()}


def _grouped(key: Callable[[str], str], names: Iterable[str]) -> dict[str, list[str]]:
    return {k: list(group) for k, group in itertools.groupby(sorted(names, key=key), key)}
