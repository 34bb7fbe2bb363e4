"""Measures of how uncertain one mass function is, and of how far two conflict.

An entropy takes the focal sets (sets, labels) and their normalised masses (items, sets), in bits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from evgram.belief import transforms
from evgram.belief.checks import Floats, check_pairs
from evgram.belief.transforms import Indicators, evenly, members

BLOCK = 256  # focal sets that are compared with all the others at once


def _surprise(masses: Floats, of: Floats) -> Floats:
    """−Σ masses × log₂ of, along the last axis."""
    return -(masses * np.log2(np.where(masses > 0, of, 1))).sum(axis=-1)


def _shannon(weights: Floats) -> Floats:
    probabilities = weights / weights.sum(axis=-1, keepdims=True)
    return _surprise(probabilities, probabilities)


def _support(share: Callable[[Floats, Floats, Floats], Any]) -> Callable[..., Floats]:
    """−Σ m(A) log₂ Σ m(B) share(A, B), where the share takes the sizes of A ∩ B, A and B."""

    def entropy(sets: Indicators, masses: Floats) -> Floats:
        check_pairs(len(sets) ** 2)
        rows, total = members(sets), np.zeros(len(masses))
        sizes = rows.sum(axis=1)
        for block in (slice(start, start + BLOCK) for start in range(0, len(sets), BLOCK)):
            shares = share(rows @ rows[block].T, sizes[block], sizes[:, None])
            total += _surprise(masses[:, block], masses @ shares)
        return total

    return entropy


def _deng(sets: Indicators, masses: Floats) -> Floats:
    sizes = sets.sum(axis=1)
    return _surprise(masses, masses) + masses @ (sizes + np.log2(1 - 0.5**sizes))


def _jirousek_shenoy(sets: Indicators, masses: Floats) -> Floats:
    return _shannon(masses @ members(sets)) + masses @ np.log2(sets.sum(axis=1))


def _aggregate(sets: Indicators, masses: Floats) -> Floats:
    """The highest entropy of a probability above the belief, by Harmanec and Klir's steps.

    The set with the most belief for its size shares that evenly, and its labels then leave.
    """
    labels, items = sets.shape[1], np.arange(len(masses))
    focal = dict(zip(transforms.from_indicators(sets), masses.T, strict=True))
    belief = transforms.to_table(transforms.dense(focal, labels, items.shape), "bel", labels)
    subsets, taken, total = np.arange(1 << labels), 0 * items, np.zeros(len(items))
    for _ in range(labels):
        sizes = np.bitwise_count(subsets & ~taken[:, None])
        added = belief[items[:, None], subsets | taken[:, None]] - belief[items, taken, None]
        best = (added / np.maximum(sizes, 1)).argmax(axis=1)
        mass = added[items, best, None]
        total += _surprise(mass, mass / np.maximum(sizes[items, best, None], 1))
        taken |= best
    return total


ENTROPIES: dict[str, Callable[[Indicators, Floats], Floats]] = {
    "pignistic": lambda sets, masses: _shannon(masses @ evenly(sets)),
    "aggregate": _aggregate,
    "jirousek-shenoy": _jirousek_shenoy,
    "deng": _deng,
    "pal": lambda sets, masses: _surprise(masses, masses / sets.sum(axis=1)),
    "nguyen": lambda _, masses: _surprise(masses, masses),
    "dissonance": _support(lambda shared, a, b: shared > 0),
    "confusion": _support(lambda shared, a, b: shared == b),
    "discord": _support(lambda shared, a, b: shared / b),
    "strife": _support(lambda shared, a, b: shared / a),
}


def _cosine(a: Floats, b: Floats) -> Floats:
    return np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))


CONFLICTS: dict[str, Callable[[Any, Any], Any]] = {  # of two normalised mass functions
    "dempster": lambda a, b: a._conjoin(b, False).conflict,
    "contour": lambda a, b: 1 - (a.contour() * b.contour()).max(axis=-1),
    "pignistic": lambda a, b: np.abs(a.pignistic() - b.pignistic()).sum(axis=-1) / 2,
    "cosine": lambda a, b: np.maximum(1 - _cosine(a.contour(), b.contour()), 0),
}
