"""Zhou's map prior: learning it from frames, and the ways to bring it into a parser."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from evgram._parallel import Jobs, Workers
from evgram.baselines import Hierarchy, StackedMachine
from evgram.belief import Floats
from evgram.datasets import Dataset, Entry
from evgram.experiments.metrics import confusion, iou, mean
from evgram.maps.prior import MaxEntropy, Solver, features
from evgram.model import Model, fuse
from evgram.scene import Classes, Ints, Scene, Segments, coarser, resample
from evgram.sources.base import FREQUENCY_WEIGHT, Fusion
from evgram.storage import SHIPPED
from evgram.training.methods import fit_stacked, hierarchies
from evgram.training.sources import draw_samples, true_counts

PRIOR_SAMPLES, TUNING_SAMPLES, SAMPLES, MAX_SAMPLES_A_FRAME = 30_000, 300_000, 60_000, 1500
GAMMAS = tuple(n / 10 for n in range(31))  # of a curve
TUNED_GAMMAS, TUNED_BALANCES = (0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1), (0, 0.5, 1)
REWEIGHTERS = {  # for Zhou's Algorithm 1
    "logistic": make_pipeline(StandardScaler(), LogisticRegression(alpha=10, max_iter=300)),
    "boosted": HistGradientBoostingClassifier(
        max_iter=60, max_leaf_nodes=15, l2_regularization=10, early_stopping=False, random_state=0
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """A maximum-entropy prior on each segment's class, given the map and its place in the image."""

    model: MaxEntropy  #: The weights.
    names: Sequence[str]  #: Its classes, which are matched to a model's by name.

    @classmethod
    def fit(cls, dataset: Dataset, solver: Solver = "lbfgs", jobs: Jobs = 1) -> Self:
        """Return a prior that is learned from frames, on their dataset's classes.

        Parameters
        ----------
        dataset : Dataset
            Labelled frames with maps.
        solver : {"lbfgs", "iis"}
            As in `MaxEntropy.fit`.
        jobs : int or str
            As in `Model.fit`.
        """
        if (classes := dataset.classes) is None or not len(dataset):
            raise ValueError(f"{dataset.name} has no labels to train on.")

        def sample(entry: Entry) -> tuple[Floats, Floats]:
            segments = Segments.of(scene := entry.read().without_depth())
            counts = true_counts(segments, classes)
            rows = np.random.default_rng(0).permutation(np.flatnonzero(counts.any(axis=1)))
            rows = rows[: min(PRIOR_SAMPLES // len(dataset) + 1, MAX_SAMPLES_A_FRAME)]
            shares = counts[rows] / counts[rows].sum(axis=1, keepdims=True)
            return features(scene, segments)[rows], shares

        samples = Workers(jobs).map(sample, dataset.entries, "Sampling")
        seen, true = map(np.vstack, zip(*samples, strict=True))
        return cls(MaxEntropy.fit(seen, true, solver), classes.names)

    @classmethod
    def _shipped(cls, name: str) -> Self:
        weights = pd.read_csv(SHIPPED / "priors" / f"{name}.csv")
        return cls(MaxEntropy(weights.to_numpy(), np.zeros(0)), list(weights))

    def table(self) -> pd.DataFrame:
        """Return the weights, with a row for each feature and a column for each class."""
        return pd.DataFrame(self.model.weights, columns=list(self.names))

    def _logs(self, scene: Scene, segments: Segments, classes: Classes) -> Floats:
        """Log-probabilities (segments, classes). A class that it lacks gets an even share."""
        logs = self.model.log_probabilities(features(scene, segments))
        known = dict(zip(self.names, logs.T, strict=True))
        if not {*classes.names} & {*known}:
            raise ValueError(f"The prior knows none of {classes.names}. Use one from Prior.fit.")
        even = np.full(len(logs), -np.log(len(known)))
        return np.column_stack([known.get(c, known.get(coarser(c), even)) for c in classes.names])

    def __repr__(self) -> str:
        return f"Prior({len(self.model.weights)} features, {len(self.names)} classes)"


@dataclass(frozen=True, eq=False, repr=False)
class PriorMix:
    """Zhou's log-linear model on one scene: a parser's probabilities times a prior to a power γ."""

    scene: Scene  #: The scene, with the pose that the prior reads.
    segments: Segments  #: Its superpixels.
    classes: Classes  #: The model's classes.
    parser: Floats  #: The plain sources' log-probabilities, with no context network or map.
    prior: Prior  #: The prior.
    counts: Ints | None  #: Each segment's true pixels by class, if the scene has labels.
    town: str = "unizg"  #: The dataset whose shipped priors suit it.

    @classmethod
    def of(cls, scene: Scene, model: Model, prior: Prior | None = None) -> Self:
        """Return the mix of a scene's plain sources with a prior, for any γ.

        Parameters
        ----------
        scene : Scene
            It needs a map, a pose and a camera.
        model : Model
            Its plain sources are the parser.
        prior : Prior, optional
            By default, a shipped one.
        """
        scene.located()
        fusion, classes = fuse(replace(model, readers=()), scene), model.classes
        segments, parser = fusion.segments, _log_shares(fusion)
        counts = None if scene.labels is None else true_counts(segments, classes)
        known = scene.name if model.trained_on == "nothing" else model.trained_on
        town = "street" if "synthetic" in known else "unizg"
        return cls(scene, segments, classes, parser, prior or Prior._shipped(town), counts, town)

    def without_map(self) -> Self:
        """Return the same evidence with a shipped prior that knows only the place in the image."""
        prior = Prior._shipped(f"{self.town}-unmapped")
        return replace(self, scene=replace(self.scene, map=None), prior=prior)

    def with_noise(
        self, metres: float, admitted: bool = True, ahead: float = 0, degrees: float = 0
    ) -> Self:
        """Return the same evidence, with the prior of a spoiled pose.

        Parameters
        ----------
        metres : float
            How far to move it to the vehicle's right.
        admitted : bool
            Whether its covariance grows to match.
        ahead, degrees : float
            How many metres to move it forward, and how far to turn it to the left.
        """
        street_map, pose, _ = self.scene.located()
        grid = street_map.grid
        place = grid.place(pose)
        sin, cos, turn = np.sin(place[2]), np.cos(place[2]), np.radians(degrees)
        place += [metres * sin + ahead * cos, ahead * sin - metres * cos, turn]
        errors = [metres**2 + ahead**2] * 2 + [turn**2]
        spread = np.add(pose.covariance, admitted * np.diag(errors))
        return replace(self, scene=replace(self.scene, pose=grid.pose(place, spread)))

    @cached_property
    def logs(self) -> Floats:
        """The prior's log-probabilities: (segments, classes)."""
        return self.prior._logs(self.scene, self.segments, self.classes)

    def decide(self, gamma: float) -> Ints:
        """Return each segment's class, as an index.

        Parameters
        ----------
        gamma : float
            The power of the prior.
        """
        return (self.parser + gamma * self.logs).argmax(axis=1)

    def labels(self, gamma: float) -> Ints:
        """Return each pixel's class, as an index.

        Parameters
        ----------
        gamma : float
            The power of the prior.
        """
        return self.decide(gamma)[resample(self.segments.ids, self.scene.shape)].astype(np.uint8)

    def curve(self, gammas: Iterable[float] = GAMMAS) -> pd.DataFrame:
        """Measure the effect of γ.

        Parameters
        ----------
        gammas : iterable of float
            The powers to try.

        Returns
        -------
        DataFrame
            For each γ, the percentage of the pixels `changed` and, if there are true labels, the
            `pixel accuracy` and the `mean IoU`.
        """
        return pooled_curve([self], gammas)


def pooled_curve(mixes: Iterable[PriorMix], gammas: Iterable[float] = GAMMAS) -> pd.DataFrame:
    """Return `PriorMix.curve` for the pixels of several scenes together.

    Parameters
    ----------
    mixes : iterable of PriorMix
        One for each scene.
    gammas : iterable of float
        The powers to try.
    """
    index, changed, pixels, matrices = pd.Index(gammas, name="γ"), [], 0, []
    for mix in mixes:
        decided = np.array([mix.decide(gamma) for gamma in index])
        changed.append((decided != mix.decide(0)) @ mix.segments.area)
        pixels += int(mix.segments.area.sum())
        if mix.counts is not None:
            matrices.append([confusion(mix.counts, x) for x in decided])
    columns = {"changed": np.sum(changed, axis=0) / pixels}
    if matrices and (total := np.sum(matrices, axis=0)).any():
        columns["pixel accuracy"] = total.trace(axis1=1, axis2=2) / total.sum(axis=(1, 2))
        columns["mean IoU"] = mean(iou(total))
    return 100 * pd.DataFrame(columns, index)


@dataclass(frozen=True, eq=False)
class Integrations:
    """Zhou's integrations, trained. Each pair holds a control with no prior, and one with it."""

    prior: MaxEntropy
    shares: Floats  # of the training pixels, by class
    gamma: float
    balance: float  # the power of the class frequencies that the product takes out of the prior
    reweighters: Mapping[str, Sequence[Any]]  # pairs of scikit-learn classifiers
    machines: Sequence[StackedMachine]

    def labels(self, fusion: Fusion, hierarchy: Hierarchy, scene: Scene | None) -> dict[str, Ints]:
        """Each integration's class for each segment, from evidence that has no map in it.

        The prior reads the map and the pose of `scene`. With None, each gives its control.
        """
        parser, frequencies, mapped = _log_shares(fusion), np.log(self.shares), scene is not None
        scores, inputs = {"product": parser}, _neighbourhood(fusion)
        if scene is not None:
            prior = self.prior.log_probabilities(features(scene, fusion.segments))
            scores["product"] = parser + self.gamma * (prior - self.balance * frequencies)
            inputs, hierarchy = np.hstack([inputs, prior]), hierarchy.with_prior(np.exp(prior))
        for name, pair in self.reweighters.items():
            classifier, scores[name] = pair[mapped], np.full(parser.shape, -np.inf)
            scores[name][:, classifier.classes_] = np.log(classifier.predict_proba(inputs) + 1e-12)
            scores[name] += (FREQUENCY_WEIGHT - 0.5) * frequencies  # `draw_samples` left ½ of them
        scores["stacked"] = self.machines[mapped].scores(hierarchy) + FREQUENCY_WEIGHT * frequencies
        return {name: x.argmax(axis=1) for name, x in scores.items()}


def fit_integrations(
    dataset: Dataset, held_out: Sequence[Model], shares: Floats, workers: Workers
) -> tuple[Integrations, dict[str, MaxEntropy]]:
    """Train them on out-of-fold evidence. Also returns the prior as each solver fits it."""
    folds, count = dataset.folds(), min(SAMPLES // len(dataset) + 1, MAX_SAMPLES_A_FRAME)

    def sample(i: int) -> dict[str, Any]:
        """Segments `drawn` for the reweighters, and `even` ones for the prior and the product."""
        fusion, rng = fuse(held_out[folds[i]], dataset[i]), np.random.default_rng(i)
        counts = true_counts(fusion.segments, fusion.classes)
        drawn, y = draw_samples(counts, shares, count, rng)
        even = rng.permutation(np.flatnonzero(counts.any(axis=1)))[: TUNING_SAMPLES // len(dataset)]
        return {
            "features": features(fusion.segments.original, fusion.segments).astype(np.float16),
            "drawn": drawn,
            "class": y,
            "inputs": _neighbourhood(fusion)[drawn],
            "even": even,
            "counts": counts[even],
            "parser": _log_shares(fusion)[even],
            "fold": np.full(len(even), folds[i]),
        }

    def at(rows: str, arrays: Iterable[Floats]) -> Floats:
        return np.vstack([x[frame[rows]] for x, frame in zip(arrays, frames, strict=True)])

    frames = workers.map(sample, range(len(dataset)), "Map priors")
    y, inputs, counts, parser, fold = (
        np.concatenate([frame[key] for frame in frames])
        for key in ("class", "inputs", "counts", "parser", "fold")
    )
    few = slice(None, None, len(fold) // PRIOR_SAMPLES + 1)
    seen = at("even", (frame["features"] for frame in frames))[few]
    true = (counts / counts.sum(axis=1, keepdims=True))[few]
    solved = {solver: MaxEntropy.fit(seen, true, solver) for solver in ("lbfgs", "iis")}
    unseen = [MaxEntropy.fit(seen[fold[few] != k], true[fold[few] != k]) for k in np.unique(folds)]
    logs = [unseen[k].log_probabilities(frames[i].pop("features")) for i, k in enumerate(folds)]
    even = at("even", logs)

    def mean_iou(setting: tuple[float, float]) -> float:
        scores = parser + setting[0] * (even - setting[1] * np.log(shares))
        return float(mean(iou(confusion(counts, scores.argmax(axis=1)))))

    gamma, balance = max(itertools.product(TUNED_GAMMAS, TUNED_BALANCES), key=mean_iou)
    both = inputs, np.hstack([inputs, at("drawn", logs)])
    reweighters = {name: [clone(one).fit(x, y) for x in both] for name, one in REWEIGHTERS.items()}
    plain = hierarchies(dataset, range(len(dataset)), held_out, shares, workers)
    mapped = [(h.with_prior(np.exp(x)), drawn) for (h, drawn), x in zip(plain, logs, strict=True)]
    machines = [fit_stacked(one, folds, len(shares), workers) for one in (plain, mapped)]
    return Integrations(solved["lbfgs"], shares, gamma, balance, reweighters, machines), solved


def _log_shares(fusion: Fusion) -> Floats:
    """The fused evidence as log-probabilities: (segments, classes)."""
    contour = fusion.masses.contour() + 1e-30
    return np.log(contour / contour.sum(axis=1, keepdims=True))


def _neighbourhood(fusion: Fusion) -> Floats:
    """What Algorithm 1 reads beside the prior: own and neighbouring shares, place and size."""
    segments, parser = fusion.segments, _log_shares(fusion)
    area = segments.area[:, None]
    around = (segments.neighbourhood @ (area * np.exp(parser))) / (segments.neighbourhood @ area)
    u, v = (segments.centre / segments.ids.shape[::-1]).T
    return np.column_stack(
        [np.maximum(parser, -12), np.log(around + 1e-5), np.abs(u - 0.5), v, np.log(area)]
    ).astype(np.float32)
