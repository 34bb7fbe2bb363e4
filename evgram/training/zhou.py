"""Training Zhou's prior and its three integrations, on out-of-fold outputs of the parser."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from evgram.baselines import zhou
from evgram.belief import Floats
from evgram.datasets import Dataset, Entry
from evgram.experiments.metrics import iou
from evgram.maps import prior
from evgram.maps.prior import MaxEntropy
from evgram.model import Model
from evgram.parallel import Each
from evgram.scene import Segments
from evgram.scene.segments import sum_by
from evgram.training.networks import draw
from evgram.training.sources import truth
from evgram.training.stacked import fit_stacked, hierarchies

PRIOR_SAMPLES, TUNING_SAMPLES, SAMPLES = 30_000, 300_000, 60_000
GAMMAS, BALANCES = (0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1), (0, 0.5, 1)


def fit_integrations(
    dataset: Dataset, held_out: Sequence[Model], shares: Floats, each: Each
) -> tuple[zhou.Integrations, dict[str, MaxEntropy]]:
    """The integrations, and the prior as each solver fits it. The first uses that of L-BFGS."""
    folds, classes = dataset.folds(), len(shares)

    def study(job: tuple[int, Entry]) -> dict[str, Any]:
        (seed, entry), model = job, held_out[folds[job[0]]]
        segments, rng = Segments.of(scene := entry.read()), np.random.default_rng(seed)
        counts, contour = (
            truth(segments, model.classes),
            model.fuse(segments, {})[-1].contour() + 1e-30,
        )
        parser = np.log(contour / contour.sum(axis=1, keepdims=True))
        drawn, y = draw(counts, shares, min(SAMPLES // len(dataset) + 1, 1500), rng)
        some = rng.permutation(np.flatnonzero(counts.any(axis=1)))[: TUNING_SAMPLES // len(dataset)]
        return {
            "features": prior.features(scene, segments).astype(np.float16),
            "drawn": (drawn, y, zhou.context(segments, parser)[drawn]),
            "some": (some, counts[some], parser[some]),
        }

    frames = list(each(study, [*enumerate(dataset.entries)], "Map priors"))
    features = np.vstack([frame["features"][frame["some"][0]] for frame in frames])
    counts, parser = (np.vstack([frame["some"][n] for frame in frames]) for n in (1, 2))
    fold = np.repeat(folds, [len(frame["some"][0]) for frame in frames])
    step = len(fold) // PRIOR_SAMPLES + 1
    few = features[::step], (counts / counts.sum(axis=1, keepdims=True))[::step]
    solved = {solver: MaxEntropy.fit(*few, solver) for solver in ("lbfgs", "iis")}
    without = [MaxEntropy.fit(*(x[fold[::step] != k] for x in few)) for k in range(folds.max() + 1)]
    priors = [
        without[k].log_probabilities(f.pop("features")) for f, k in zip(frames, folds, strict=True)
    ]

    tuning = np.vstack([logs[frame["some"][0]] for logs, frame in zip(priors, frames, strict=True)])

    def mean_iou(setting: tuple[float, float]) -> float:
        scores = zhou.product(parser, tuning - setting[1] * np.log(shares), setting[0])
        return float(np.nanmean(iou(sum_by(scores.argmax(axis=1), counts, classes))))

    gamma, balance = max(itertools.product(GAMMAS, BALANCES), key=mean_iou)

    y, context = (np.concatenate([frame["drawn"][n] for frame in frames]) for n in (1, 2))
    at_drawn = np.vstack(
        [logs[frame["drawn"][0]] for logs, frame in zip(priors, frames, strict=True)]
    )
    inputs = context, np.hstack([context, at_drawn])
    reweighters = {
        "logistic": [
            make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=300)) for _ in inputs
        ],
        "boosted": [
            HistGradientBoostingClassifier(
                max_iter=60,
                max_leaf_nodes=15,
                l2_regularization=10,
                early_stopping=False,
                random_state=0,
            )
            for _ in inputs
        ],
    }
    fitted = {
        name: (a.fit(inputs[0], y), b.fit(inputs[1], y)) for name, (a, b) in reweighters.items()
    }

    plain = hierarchies(dataset, held_out, shares, each)
    mapped = [(h.with_prior(np.exp(logs)), d) for (h, d), logs in zip(plain, priors, strict=True)]
    machines = fit_stacked(plain, folds, classes, each), fit_stacked(mapped, folds, classes, each)
    return zhou.Integrations(solved["lbfgs"], shares, gamma, balance, fitted, machines), solved
