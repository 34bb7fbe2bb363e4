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
STEEPEST = 50.0  # slope b of a sigmoid


def calibrate(scores: Floats, yes: Floats, no: Floats, at: Floats, platt: bool = True) -> Floats:
    """Return m(yes), m(no) and the probability û, as (3, k), for the k scores `at`.

    `yes` and `no` count the positive and the negative examples that had each of `scores`. With
    `platt`, labels of 1 and 0 count as (n₊ + 1) / (n₊ + 2) and 1 / (n₋ + 2), so examples of one
    kind alone give total ignorance.
    """
    scores, yes, no = (x[yes + no > 0] for x in (scores, yes, no))
    positives, negatives, total, target = yes.sum(), no.sum(), yes + no, yes
    if platt and not (positives and negatives):
        return np.outer([0, 0, (positives + 1) / (positives + negatives + 2)], np.ones(len(at)))
    if platt:
        target = yes * (positives + 1) / (positives + 2) + no / (negatives + 2)
    line = np.array([np.ones(len(scores)), scores])  # (a, b) @ line is the logit at each score
    level, pull = line @ (2 * target - total), (line * total).T

    def likelihood(logits: Floats) -> Floats:
        return log_expit(logits) @ total - logits @ (total - target)

    def profile(score: Floats, logits: Floats) -> Floats:
        """The best log-likelihood of the sigmoids that take these logits at these scores."""
        slope = np.zeros(len(logits))
        for step in STEEPEST / 2 ** np.arange(1, 24):  # bisect, as it is concave in the slope
            halves = np.column_stack([logits - slope * score, slope]) @ (line / 2)
            by_a, by_b = (level - np.tanh(halves) @ pull).T  # tanh is the quicker sigmoid
            slope += np.sign(by_b - score * by_a) * step
        return likelihood(np.column_stack([logits - slope * score, slope]) @ line)

    def loss(ab: Floats) -> tuple[Floats, Floats]:
        logits = ab[0] + ab[1] * scores
        excess = total * expit(logits) - target
        return -likelihood(logits), np.array([excess.sum(), excess @ scores])

    best = minimize(loss, [0.0, 0.0], jac=True, tol=1e-9)
    centres, masses = np.clip(best.x[0] + best.x[1] * at, -25, 25), []
    for sign in 1, -1:
        logits, widths = _quadrature(sign * centres)
        cases = np.array([np.repeat(at, logits.shape[1]), sign * logits.ravel()])
        blocks = np.array_split(cases, cases.shape[1] * len(scores) // 2**15 + 1, axis=1)
        found = np.concatenate([profile(*block) for block in blocks]).reshape(logits.shape)
        implausible = np.maximum(-np.expm1(found + best.fun), 0)
        masses.append(expit(sign * centres) * np.average(implausible, 1, widths))
    return np.array([*masses, expit(centres)])


def _quadrature(tops: Floats) -> tuple[Floats, Floats]:
    """For each top, logits up to it, finest near it and near 0, and the width in u of each."""
    near = tops[:, None] - np.append(0, np.geomspace(0.01, 50, 11))
    ends = np.sort(np.hstack([near, np.minimum(tops[:, None], [-9, -6, -4, -2, 0, 2, 4, 6, 9])]))
    half = np.diff(ends)[..., None] / 2
    logits = ends[:, :-1, None] + half * (_NODES + 1)
    widths = half * _WEIGHTS * expit(logits) * expit(-logits)
    return logits.reshape(len(tops), -1), widths.reshape(len(tops), -1)
