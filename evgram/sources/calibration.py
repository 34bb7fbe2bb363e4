"""Evidential calibration: from a classifier's score to a mass function on {yes, no}.

Fit p(s) = sigmoid(a + b s). For a score s, pl(u) is the best likelihood of any (a, b) with
p(s) = u, over the best of all. With û the fitted p(s), m(yes) = û − ∫₀^û pl and
m(no) = 1 − û − ∫_û^1 pl. The fewer examples there are, the more is left to ignorance.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from evgram.belief import Floats


def calibrate(scores: Floats, yes: Floats, no: Floats, at: Floats) -> tuple[Floats, Floats]:
    """m(yes) and m(no) at the scores `at`, from `yes` and `no` examples at each of `scores`."""
    positives, negatives = yes.sum(), no.sum()
    if not positives or not negatives:
        return np.zeros(len(at)), np.zeros(len(at))
    total = yes + no
    target = yes * (positives + 1) / (positives + 2) + no / (negatives + 2)  # Platt's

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

    best = minimize(lambda ab: -likelihood(ab[0] + ab[1] * scores), [0.0, 0.0])
    steps = np.sinh(np.linspace(0, np.arcsinh(20 / 0.05), 100)) * 0.05  # in logits, finest near û
    masses = np.zeros((2, len(at)))
    for i, score in enumerate(at):
        for side, sign in enumerate([1, -1]):
            logits = best.x[0] + best.x[1] * score - sign * steps
            implausible = np.maximum(-np.expm1(profile(score, logits) + best.fun), 0)
            masses[side, i] = -np.trapezoid(implausible, expit(sign * logits))
    return masses[0], masses[1]
