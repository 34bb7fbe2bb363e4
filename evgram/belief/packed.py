"""Compiled kernels on packed mass functions: focal sets (sets, words) and their masses (sets,).

A focal set is a row of 64-bit words, as `frame.to_words` makes them. None of them is empty.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evgram.belief.evidence import Floats

Words = NDArray[np.uint64]
Packed = tuple[Words, Floats]


@njit(cache=True, inline="always")
def _overlap(a: Words, i: int, b: Words, j: int) -> int:
    """How many elements row i of `a` and row j of `b` share."""
    count = 0
    for w in range(a.shape[1]):
        word = a[i, w] & b[j, w]
        while word:
            word &= word - np.uint64(1)
            count += 1
    return count


@njit(cache=True, inline="always")
def _add(sets: Words, masses: Floats, count: int, mass: float) -> int:
    """Give `mass` to the set in row `count`, or to an earlier equal row. Return the new count."""
    for i in range(count + 1):
        w = 0
        while w < sets.shape[1] and sets[i, w] == sets[count, w]:
            w += 1
        if w == sets.shape[1]:
            masses[i] += mass
            break
    return max(count, i + 1)


@njit(cache=True)
def d1(sets: Words, masses: Floats, f: int) -> Packed:
    """Bauer's D1: keep the f − 1 heaviest sets beside the core, and share out the others.

    A dropped set goes in equal parts to the smallest kept sets that contain it. If none does, the
    smallest kept sets that meet it and are at least as large take the share of it that they cover,
    in proportion to their overlap. What they leave uncovered goes round again, at last to the core.
    The core is the union of the sets, so a label that was impossible stays so.
    """
    if len(masses) <= f:
        return sets, masses
    words = sets.shape[1]
    kept, out, sizes = np.zeros((f, words), np.uint64), np.zeros(f), np.zeros(f, np.int64)
    for a, w in np.ndindex(len(sets), words):
        kept[f - 1, w] |= sets[a, w]
    whole = _overlap(kept, f - 1, kept, f - 1)
    rest, share = np.empty((1, words), np.uint64), np.zeros(f)
    count = 0
    for a in np.argsort(-masses, kind="mergesort"):
        size, mass = _overlap(sets, a, sets, a), masses[a]
        if size < whole and count < f - 1:
            for w in range(words):
                kept[count, w] = sets[a, w]
            out[count], sizes[count] = mass, size
            count += 1
            continue
        for w in range(words):
            rest[0, w] = sets[a, w]
        left = size
        while left:
            contained = False
            for k in range(count):
                share[k] = _overlap(rest, 0, kept, k)
                contained |= share[k] == left
            smallest, total = whole, 0.0
            for k in range(count):
                if share[k] < left if contained else sizes[k] < size:
                    share[k] = 0
                if share[k] and sizes[k] < smallest:
                    smallest, total = sizes[k], 0.0
                if sizes[k] == smallest:
                    total += share[k]
            if not total:
                out[f - 1] += mass
                break
            for k in range(count):
                if share[k] and sizes[k] == smallest:
                    for w in range(words):
                        rest[0, w] &= ~kept[k, w]
            uncovered = _overlap(rest, 0, rest, 0)
            for k in range(count):
                if sizes[k] == smallest:
                    out[k] += mass * (1 - uncovered / left) * share[k] / total
            mass, left = mass * uncovered / left, uncovered
    count += out[f - 1] > 0
    return kept[:count], out[:count]


@njit(cache=True)
def dempster(a: Packed, b: Packed, f: int) -> Packed:
    """Dempster's rule, cut to f focal sets. Total conflict leaves no focal set."""
    size, words = len(a[1]) * len(b[1]), a[0].shape[1]
    sets, masses = np.empty((size, words), np.uint64), np.zeros(size)
    count, surviving = 0, 0.0
    for i in range(len(a[1])):
        for j in range(len(b[1])):
            mass, empty = a[1][i] * b[1][j], True
            for w in range(words):
                sets[count, w] = a[0][i, w] & b[0][j, w]
                empty &= sets[count, w] == 0
            if mass and not empty:
                count = _add(sets, masses, count, mass)
                surviving += mass
    for i in range(count):
        masses[i] /= surviving
    return d1(sets[:count], masses[:count], f)


@njit(cache=True)
def relay(belief: Packed, contour: Floats, f: int) -> Packed:
    """What a belief about x says of y, through the consonant rule with this (x, y) contour.

    Given x ∈ A, the rule is consonant on y, with the highest of the rows of A as its contour.
    The result is not normalised: the mass that it lacks is conflict.
    """
    rows, labels = contour.shape
    size, words = len(belief[1]) * labels + 1, belief[0].shape[1]
    sets, masses = np.zeros((size, words), np.uint64), np.zeros(size)
    count, nested = 0, np.zeros(words, np.uint64)
    for a in range(len(belief[1])):
        highest = np.zeros(labels)
        for x in range(rows):
            if belief[0][a, x // 64] >> np.uint64(x % 64) & np.uint64(1):
                for y in range(labels):
                    highest[y] = max(highest[y], contour[x, y])
        order = np.argsort(-highest, kind="mergesort")
        nested[:] = 0
        for rank, y in enumerate(order):
            nested[y // 64] |= np.uint64(1) << np.uint64(y % 64)
            below = highest[order[rank + 1]] if rank + 1 < labels else 0.0
            mass = belief[1][a] * (highest[y] - below)
            if mass:
                for w in range(words):
                    sets[count, w] = nested[w]
                count = _add(sets, masses, count, mass)
    return d1(sets[:count], masses[:count], f)
