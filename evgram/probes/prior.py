"""Zhou's log-linear model on one scene: local fusion times a map prior to the power γ."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from evgram.baselines.zhou import product
from evgram.belief import Floats
from evgram.datasets import Dataset, Entry
from evgram.datasets.classes import coarser
from evgram.experiments.metrics import iou, mean
from evgram.maps import prior
from evgram.maps.prior import MaxEntropy, Solver
from evgram.model import SHIPPED, Model
from evgram.parallel import Jobs, each
from evgram.scene import Classes, Ints, Scene, Segments
from evgram.scene.scene import resample
from evgram.scene.segments import sum_by
from evgram.training.sources import truth

SAMPLES = 30_000
GAMMAS = tuple(n / 10 for n in range(31))


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """A maximum-entropy prior, and the names of its classes."""

    model: MaxEntropy
    names: Sequence[str]

    @classmethod
    def fit(cls, dataset: Dataset, solver: Solver = "lbfgs", jobs: Jobs = 1) -> Prior:
        """From labelled frames with maps."""
        if (classes := dataset.classes) is None or not len(dataset):
            raise ValueError(f"{dataset.name} has no labels to train on.")

        def sample(entry: Entry) -> tuple[Floats, Floats]:
            segments = Segments.of(scene := entry.read().without_depth())
            counts = truth(segments, classes)
            rows = np.random.default_rng(0).permutation(np.flatnonzero(counts.any(axis=1)))
            rows = rows[: min(SAMPLES // len(dataset) + 1, 1500)]
            shares = counts[rows] / counts[rows].sum(axis=1, keepdims=True)
            return prior.features(scene, segments)[rows], shares

        features, shares = zip(*each(sample, dataset.entries, None, jobs), strict=True)
        return cls(MaxEntropy.fit(np.vstack(features), np.vstack(shares), solver), classes.names)

    @classmethod
    def suiting(cls, model: Model) -> Prior:
        """A shipped prior: the synthetic street's for a model of that, or else UniZG's."""
        name = "street" if "(synthetic)" in model.trained_on else "unizg"
        weights = pd.read_csv(SHIPPED / "priors" / f"{name}.csv")
        return cls(MaxEntropy(weights.to_numpy(), np.zeros(0)), list(weights))

    def table(self) -> pd.DataFrame:
        """The weights, with a row for each feature and a column for each class."""
        return pd.DataFrame(self.model.weights, columns=list(self.names))

    def logs(self, scene: Scene, segments: Segments, classes: Classes) -> Floats:
        """Log-probabilities (segments, classes). A class that it lacks gets an even share."""
        logs = self.model.log_probabilities(prior.features(scene, segments))
        known = dict(zip(self.names, logs.T, strict=True))
        if not {*classes.names} & {*known}:
            raise ValueError(f"The prior knows none of {classes.names}. Use one from Prior.fit.")
        even = np.full(len(logs), -np.log(len(known)))
        return np.column_stack(
            [known.get(name, known.get(coarser(name), even)) for name in classes.names]
        )

    def __repr__(self) -> str:
        return f"Prior({len(self.model.weights)} features, {len(self.names)} classes)"


@dataclass(frozen=True, eq=False, repr=False)
class PriorMix:
    """`parser` holds the log-contours of local fusion with no map: (segments, classes)."""

    scene: Scene
    segments: Segments
    classes: Classes
    parser: Floats
    prior: Prior
    counts: Ints | None  # each segment's true pixels by class, if the scene has labels

    @classmethod
    def of(cls, scene: Scene, model: Model, prior: Prior | None = None) -> PriorMix:
        scene.located()
        segments, classes = Segments.of(scene), model.classes
        parser = np.log(replace(model, classifier=None).fuse(segments, {})[-1].contour() + 1e-30)
        counts = None if scene.labels is None else truth(segments, classes)
        return cls(scene, segments, classes, parser, prior or Prior.suiting(model), counts)

    def with_noise(self, metres: float, admitted: bool = True) -> PriorMix:
        """With the position so far to the right. If `admitted`, its covariance grows to match."""
        street_map, pose, _ = self.scene.located()
        grid = street_map.grid
        place = grid.place(pose)
        place[:2] += metres * np.array([np.sin(place[2]), -np.cos(place[2])])
        spread = np.add(pose.covariance, np.diag([1, 1, 0]) * admitted * metres**2)
        return replace(self, scene=replace(self.scene, pose=grid.pose(place, spread)))

    @cached_property
    def logs(self) -> Floats:
        """The prior's log-probabilities: (segments, classes)."""
        return self.prior.logs(self.scene, self.segments, self.classes)

    def decide(self, gamma: float) -> Ints:
        """Each segment's class."""
        return product(self.parser, self.logs, gamma).argmax(axis=1)

    def labels(self, gamma: float) -> Ints:
        """Each pixel's class."""
        return self.decide(gamma)[resample(self.segments.ids, self.scene.shape)].astype(np.uint8)

    def curve(self, gammas: Iterable[float] = GAMMAS) -> pd.DataFrame:
        """For each γ, in percent: the pixels changed and, given labels, the two scores."""
        return pooled_curve([self], gammas)


def pooled_curve(mixes: Iterable[PriorMix], gammas: Iterable[float] = GAMMAS) -> pd.DataFrame:
    """`PriorMix.curve` over the pixels of several scenes together."""
    index, changed, pixels, matrices = pd.Index(gammas, name="γ"), [], 0, []
    for mix in mixes:
        decided = np.array([mix.decide(gamma) for gamma in index])
        changed.append((decided != mix.decide(0)) @ mix.segments.area)
        pixels += mix.segments.area.sum()
        if mix.counts is not None:
            matrices.append([sum_by(x, mix.counts, len(mix.classes)).T for x in decided])
    columns = {"changed": np.sum(changed, axis=0) / pixels}
    if matrices and (total := np.sum(matrices, axis=0)).any():
        columns["pixel accuracy"] = total.trace(axis1=1, axis2=2) / total.sum(axis=(1, 2))
        columns["mean IoU"] = mean(iou(total))
    return 100 * pd.DataFrame(columns, index)
