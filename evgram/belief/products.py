"""The conjunctive product of two mass functions, each a dict from bit set to mass.

`by_pairs` is the definition. The other functions give the same masses, faster for some inputs.
None subtracts, so a small mass keeps its precision and a set that cannot arise gets no mass.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evgram.belief import checks
from evgram.belief.checks import Floats, Focal, check_pairs, check_size
from evgram.belief.transforms import Lattice, Step, dense, transform

_BLOCK = 2**18  # values worked on at once
_EIGHT_SETS, _EIGHT_ZEROS = tuple(range(8)), (0.0,) * 8

# A label is outside A ∩ B if it is outside A, or inside A and outside B; else it is inside.
_FIRST: Step = ((1, 0), (0, 1), (0, 1))
_SECOND: Step = ((1, 1), (1, 0), (0, 1))
_MEET: Step = ((1, 1, 0), (0, 0, 1))


def by_pairs(a: Focal, b: Focal, keep_conflict: bool) -> Focal:
    """The product of each pair of masses goes to the intersection of their sets."""
    if len(a) > len(b):
        a, b = b, a
    product: Focal = {}
    every, wide, no_shortcut = b.items(), None, keep_conflict or len(b) < 6
    for first, x in a.items():
        if no_shortcut or first.bit_count() != 1:
            for second, y in every:
                if (bits := first & second) or keep_conflict:
                    if bits in product:
                        product[bits] += x * y
                    else:
                        product[bits] = x * y
            continue
        # A singleton can only stay itself, and meets no other singleton.
        if wide is None:
            wide = [item for item in every if item[0].bit_count() > 1]
        met = b.get(first)
        for second, y in wide:
            if first & second:
                met = y if met is None else met + y
        if met is not None:
            product[first] = product[first] + x * met if first in product else x * met
    return product


def check_product(a: Collection[int], b: Collection[int], limit: int) -> None:
    """Refuse a product that is too large, before any arithmetic."""
    check_pairs(len(a) * len(b))
    if len(a) * len(b) > limit:
        reached: set[int] = set()
        for bits in a:
            reached.update(map(bits.__and__, b))
            check_size(len(reached), limit)


def of_floats(a: Focal, b: Focal, labels: int, normalise: bool) -> tuple[Focal, float]:
    """The product of single mass functions by the quickest way, and the sum it is divided by."""
    pairs = len(a) * len(b)
    if labels <= 3 and 4 * pairs > 1 << 2 * labels:  # over a quarter of all possible pairs
        table = _three_labels(a, b)
        if normalise:
            table[0] = 0.0
        total, product = sum(table), {}
        for bits, mass in enumerate(table):
            if mass:
                product[bits] = mass / total
        return product, total
    if pairs > 2048 and labels <= 18 and pairs > 3**labels:
        product = by_labels(a, b, labels, (), not normalise)
    elif (
        (pairs > 128 + len(a) + len(b) or pairs > 512)
        and labels < 64
        and not (normalise and _few_members(a, labels) and _few_members(b, labels))
    ):
        check_pairs(pairs)
        sets, masses = _by_arrays(
            np.fromiter(a, np.int64, len(a)),
            np.fromiter(a.values(), float, len(a)),
            np.fromiter(b, np.int64, len(b)),
            np.fromiter(b.values(), float, len(b)),
            labels,
        )
        if normalise and len(sets) and not sets[0]:
            sets, masses = sets[1:], masses[1:]
        total = float(np.add.reduce(masses))
        return dict(zip(sets.tolist(), (masses / total).tolist(), strict=True)), total
    else:
        if pairs > 2048:
            check_product(a, b, checks.focal_limit(labels))
        product = by_pairs(a, b, not normalise)
    total = sum(product.values())
    if total and total != 1:
        for bits in product:
            product[bits] /= total
    return product, total


def _few_members(focal: Focal, labels: int) -> bool:
    """Whether its sets have no more members in all than the singletons and the frame have."""
    return len(focal) <= labels + 1 and sum(map(int.bit_count, focal)) <= 2 * labels


def _three_labels(a: Focal, b: Focal) -> list[float]:
    """For up to three labels, where a loop costs more than its sums: the mass of each bit set."""
    x0, x1, x2, x3, x4, x5, x6, x7 = map(a.get, _EIGHT_SETS, _EIGHT_ZEROS)
    y0, y1, y2, y3, y4, y5, y6, y7 = map(b.get, _EIGHT_SETS, _EIGHT_ZEROS)
    conflict = x1 * (y2 + y4 + y6) + x2 * (y1 + y4 + y5) + x4 * (y1 + y2 + y3)
    return [
        x0 + (x1 + x2 + x3 + x4 + x5 + x6 + x7) * y0 + conflict + x3 * y4 + x5 * y2 + x6 * y1,
        x1 * (y1 + y3 + y5 + y7) + x3 * (y1 + y5) + x5 * (y1 + y3) + x7 * y1,
        x2 * (y2 + y3 + y6 + y7) + x3 * (y2 + y6) + x6 * (y2 + y3) + x7 * y2,
        x3 * (y3 + y7) + x7 * y3,
        x4 * (y4 + y5 + y6 + y7) + x5 * (y4 + y6) + x6 * (y4 + y5) + x7 * y4,
        x5 * (y5 + y7) + x7 * y5,
        x6 * (y6 + y7) + x7 * y6,
        x7 * y7,
    ]


def _by_arrays(
    a: NDArray[np.int64], x: Floats, b: NDArray[np.int64], y: Floats, labels: int
) -> tuple[NDArray[np.int64], Floats]:
    """For many focal sets, all pairs at once in NumPy. The sets come out in increasing order."""
    masses: Any
    if len(a) > 1 and len(a) * len(b) > _BLOCK:
        halves = (_by_arrays(a[half::2], x[half::2], b, y, labels) for half in (0, 1))
        sets, masses = map(np.concatenate, zip(*halves, strict=True))
    else:
        sets, masses = (a[:, None] & b).ravel(), x[:, None].dot(y[None]).ravel()
    if 1 << labels < 8 * len(sets):
        masses = np.bincount(sets, masses)
        sets = masses.nonzero()[0]
        masses = masses[sets]
    else:
        order, starts = sets.argsort(), np.empty(len(sets), bool)
        sets, starts[0] = sets[order], True
        np.not_equal(sets[1:], sets[:-1], starts[1:])
        first = starts.nonzero()[0]
        sets, masses = sets[first], np.add.reduceat(masses[order], first)
    check_size(len(sets), checks.MAX_FOCAL_SETS)
    return sets, masses


def by_labels(
    a: Focal, b: Focal, labels: int, shape: tuple[int, ...], keep_conflict: bool
) -> Focal:
    """For masses on most subsets, one label at a time: 3^labels products in place of 4^labels."""
    x, y = (dense(focal, labels, shape).reshape(-1, 1 << labels) for focal in (a, b))
    rows = max(1, _BLOCK // 3**labels)
    for start in range(0, len(x), rows):
        block = slice(start, start + rows)
        x[block] = _convolve(x[block], y[block], labels)
    x[:, 0] *= keep_conflict
    return Lattice(labels).nonzero(x.reshape(*shape, 1 << labels))


def _convolve(x: Floats, y: Floats, labels: int) -> Floats:
    if 3**labels <= _BLOCK:
        cases = transform(_FIRST, x, labels) * transform(_SECOND, y, labels)
        return transform(_MEET, cases, labels)
    (x0, x1), (y0, y1) = np.hsplit(x, 2), np.hsplit(y, 2)  # without and with the last label
    outside = _convolve(x0, y0 + y1, labels - 1) + _convolve(x1, y0, labels - 1)
    return np.hstack([outside, _convolve(x1, y1, labels - 1)])
