"""Zhou's prior: a maximum-entropy model of the class, given the projected map and the position."""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
import scipy  # which loads `optimize` on first use
from scipy.special import log_softmax, softmax

from evgram.belief import Floats
from evgram.maps.projection import LAYERS, MARKS, SAMPLES, Plan, on_ground, shares
from evgram.scene import Ints, Scene, Segments

__all__ = ["MaxEntropy"]

Solver = Literal["lbfgs", "iis"]

KINDS = [list(MARKS).index(name) for name in ("major road", "service road", "housing", "business")]


def features(scene: Scene, segments: Segments) -> Floats:
    """Each segment's blurred map layers, road type, land use and place in the image, from 0 to 1.

    With no map or pose, every segment shows the layer "nothing".
    """
    layers: Floats
    kinds: Floats
    layers, kinds = np.eye(len(LAYERS))[[0] * len(segments)], np.zeros((len(segments), len(KINDS)))
    if scene.map is not None and scene.pose is not None and (camera := segments.scene.camera):
        plan = Plan.of(scene.map, scene.pose, camera)
        shifts = plan.sample(SAMPLES, np.random.default_rng(0))
        layers = shares(plan, camera, segments.centre, shifts)
        feet = np.nan_to_num(on_ground(camera.rays(segments.centre), camera.height))
        kinds = plan.marked(feet, shifts)[:, KINDS]  # above the horizon, those at the camera
    u, v = (segments.centre / segments.ids.shape[::-1]).T
    crossed = _cross(layers, _hats(v, 4)), _cross(_hats(u, 7), _hats(v, 7))
    return np.hstack([*crossed, kinds], dtype=np.float32)


def _hats(values: Floats, count: int) -> Floats:
    """Share each value, from 0 to 1, between the two nearest of `count` evenly spaced knots."""
    return np.maximum(1 - np.abs(values[:, None] * (count - 1) - np.arange(count)), 0)


def _cross(a: Floats, b: Floats) -> Floats:
    return (a[:, :, None] * b[:, None]).reshape(len(a), -1)


@dataclass(frozen=True, eq=False)
class MaxEntropy:
    """The maximum-entropy model p(class | f) ∝ exp(f · weights[:, class])."""

    weights: Floats = field(repr=False)  #: The parameters: (features, classes).
    losses: Floats = field(repr=False)  #: The mean −log-likelihood after each iteration of the fit.

    def log_probabilities(self, features: Floats) -> Floats:
        """Return the logarithm of the probability of each class: (items, classes).

        Parameters
        ----------
        features : (items, features) ndarray
            As in `fit`.
        """
        return log_softmax(features @ self.weights, axis=1)

    @classmethod
    def fit(
        cls, features: Floats, truth: Floats, solver: Solver = "lbfgs", iterations: int = 100
    ) -> Self:
        """Return the model whose weights match each feature's mean under each class.

        Parameters
        ----------
        features : (items, features) ndarray
            None may be negative.
        truth : (items, classes) ndarray
            Shares that sum to 1. A trace of every class is added, so that a feature which was never
            seen with a class gets a finite weight.
        solver : {"lbfgs", "iis"}
            L-BFGS, or improved iterative scaling.
        iterations : int
            The most that the solver takes.
        """
        if solver not in ("lbfgs", "iis") or not (features >= 0).all():
            raise ValueError("The solver is 'lbfgs' or 'iis', and no feature may be negative.")
        features = features.astype(float)
        truth = (1 - 1e-4) * truth + 1e-4 / truth.shape[1]
        observed, losses = features.T @ truth / len(truth), []

        def loss(flat: Floats) -> tuple[float, Floats]:
            logs = log_softmax(features @ flat.reshape(observed.shape), axis=1)
            gradient = features.T @ np.exp(logs) / len(truth) - observed
            return -np.vdot(truth, logs) / len(truth), gradient.ravel()

        weights = np.zeros(observed.shape)
        if solver == "lbfgs":
            best = scipy.optimize.minimize(
                loss,
                weights.ravel(),
                jac=True,
                method="L-BFGS-B",
                options={"maxiter": iterations, "ftol": 0, "gtol": 1e-9},
                callback=lambda intermediate_result: losses.append(intermediate_result.fun),
            )
            return cls(best.x.reshape(observed.shape), np.array(losses))
        totals, group = np.unique(np.ceil(features.sum(axis=1) * 8 - 1e-4) / 8, return_inverse=True)
        for _ in range(iterations):
            weights = weights + _scaling_step(features, weights, observed, totals, group)
            losses.append(loss(weights)[0])
        return cls(weights, np.array(losses))


def _scaling_step(
    features: Floats, weights: Floats, observed: Floats, totals: Floats, group: Ints
) -> Floats:
    """Improved iterative scaling: solve E[f exp(δ f#)] = f's observed mean, by Newton's method.

    f# is an item's sum of features, rounded up to one of `totals`, which keeps the step safe.
    """
    model = softmax(features @ weights, axis=1) / len(features)
    expected = np.array([features[group == g].T @ model[group == g] for g in range(len(totals))])
    step, seen = np.zeros(weights.shape), observed > 0
    for _ in range(8):
        terms = (expected * np.exp(step * totals[:, None, None]))[:, seen]
        found = terms.sum(axis=0)
        step[seen] -= np.log(found / observed[seen]) * found / (totals @ terms)
    return step
