"""Evidential calibration: from a classifier's score to a mass function on {yes, no}.

Fit p(s) = sigmoid(a + b s). For a score s, pl(u) is the best likelihood of any (a, b) with
p(s) = u, over the best of all. With û the fitted p(s), m(yes) = û − ∫₀^û pl and
m(no) = 1 − û − ∫_û^1 pl. The fewer examples there are, the more is left to ignorance.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from evgram.belief.checks import Floats

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)


def calibrate(scores: Floats, yes: Floats, no: Floats, at: Floats, platt: bool = True) -> Floats:
    """Return m(yes), m(no) and the probability û, as (3, k), for the k scores `at`.

    `yes` and `no` count the positive and the negative examples that had each of `scores`. With
    `platt`, labels of 1 and 0 count as (n₊ + 1) / (n₊ + 2) and 1 / (n₋ + 2), so examples of one
    kind alone give total ignorance.
    """
    positives, negatives, total, target = yes.sum(), no.sum(), yes + no, yes
    if platt and not (positives and negatives):
        return np.outer([0, 0, (positives + 1) / (positives + negatives + 2)], np.ones(len(at)))
    if platt:
        target = yes * (positives + 1) / (positives + 2) + no / (negatives + 2)

    def likelihood(logits: Floats) -> Floats:
        return log_expit(logits) @ target + log_expit(-logits) @ (total - target)

    def profile(score: float, logits: Floats) -> Floats:
        """The best log-likelihood of the sigmoids that take each of these logits at `score`."""
        low, high = np.full(len(logits), -50.0), np.full(len(logits), 50.0)
        for _ in range(24):  # bisect on the slope, in which the log-likelihood is concave
            slope = (low + high) / 2
            fitted = logits[:, None] + slope[:, None] * (scores - score)
            rising = (target - total * expit(fitted)) @ (scores - score) > 0
            low, high = np.where(rising, slope, low), np.where(rising, high, slope)
        return likelihood(fitted)

    def loss(ab: Floats) -> tuple[Floats, Floats]:
        logits = ab[0] + ab[1] * scores
        excess = total * expit(logits) - target
        return -likelihood(logits), np.array([excess.sum(), excess @ scores])

    best = minimize(loss, [0.0, 0.0], jac=True, tol=1e-9)
    result = np.empty((3, len(at)))
    for i, score in enumerate(at):
        centre = np.clip(best.x[0] + best.x[1] * score, -25, 25)
        result[2, i] = expit(centre)
        for side, sign in enumerate([1, -1]):
            logits, widths = _quadrature(sign * centre)
            implausible = np.maximum(-np.expm1(profile(score, sign * logits) + best.fun), 0)
            result[side, i] = expit(sign * centre) * np.average(implausible, weights=widths)
    return result


def _quadrature(top: float) -> tuple[Floats, Floats]:
    """Logits up to `top`, finest near it and near 0, and the width in u that each stands for."""
    ends = np.r_[top, top - np.geomspace(0.01, 50, 11), -9, -6, -4, -2, 0, 2, 4, 6, 9]
    ends = np.unique(ends[ends <= top])
    half = np.diff(ends)[:, None] / 2
    logits = (ends[:-1, None] + half * (_NODES + 1)).ravel()
    return logits, (half * _WEIGHTS).ravel() * expit(logits) * expit(-logits)
