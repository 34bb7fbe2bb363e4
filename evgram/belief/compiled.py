"""Numba kernels: the approximations, and the products of sparse batches and of messages.

A packed mass function is its focal sets as `Words`, and their masses. A ragged batch is the row
at which each item starts, (items + 1,), followed by all its items packed end to end.

The kernels that every parse needs are handed their arrays, because making one is slow to compile.
"""

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from evgram.belief.checks import Floats
from evgram.belief.transforms import Words
from evgram.kernels import kernel

Packed = tuple[Words, Floats]
Ragged = tuple[NDArray[np.int64], Words, Floats]
Slots = NDArray[np.int32]  # a hash table of row numbers, −1 where free


@kernel(forceinline=True)
def _overlap(a: Words, i: int, b: Words, j: int) -> int:
    """How many elements row i of `a` and row j of `b` share."""
    count = 0
    for w in range(a.shape[1]):
        word = a[i, w] & b[j, w]
        while word:
            word &= word - np.uint64(1)
            count += 1
    return count


@register_jitable(forceinline=True)
def _slots(rows: int) -> Slots:
    size = 8
    while size < 4 * rows:
        size *= 2
    return np.full(size, -1, np.int32)


@kernel(forceinline=True)
def _find(sets: Words, count: int, slots: Slots) -> int:
    """Find the first row that equals row `count`. If the set is new, enter it in `slots`."""
    code, mask = np.uint64(0), np.uint64(len(slots) - 1)
    for w in range(sets.shape[1]):
        code = (code ^ sets[count, w]) * np.uint64(0x9E3779B97F4A7C15)
        code ^= code >> np.uint64(32)
    slot = code * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & mask
    while slots[slot] >= 0:
        row, differ = slots[slot], np.uint64(0)
        for w in range(sets.shape[1]):
            differ |= sets[row, w] ^ sets[count, w]
        if not differ:
            return row
        slot = slot + np.uint64(1) & mask
    slots[slot] = count
    return count


@kernel(forceinline=True)
def _add(sets: Words, masses: Floats, count: int, slots: Slots, mass: float) -> int:
    """Give `mass` to the set in row `count`, or to an earlier equal row. Return the new count."""
    masses[count] = 0
    row = _find(sets, count, slots)
    masses[row] += mass
    return count + (row == count)


@kernel(allocates=True)
def distinct(sets: Words, labels: int) -> tuple[Words, NDArray[np.int32]]:
    """The distinct rows, and the index of each row among them."""
    most = min(len(sets), 1 << min(labels, 62))
    found, slots = np.empty((most + 1, sets.shape[1]), np.uint64), _slots(most)
    ids, count = np.empty(len(sets), np.int32), 0
    for i in range(len(sets)):
        for w in range(sets.shape[1]):
            found[count, w] = sets[i, w]
        ids[i] = _find(found, count, slots)
        count += ids[i] == count
    return found[:count], ids


@register_jitable
def d1(sets: Words, masses: Floats, order: NDArray, f: int) -> Packed:
    """Bauer's D1: keep the f − 1 heaviest sets beside the core, and share out the others.

    A dropped set goes in equal parts to the smallest kept sets that contain it. If none does, the
    smallest kept sets that meet it and are at least as large take the share of it that they cover,
    in proportion to their overlap. What they leave uncovered goes round again, at last to the core.
    The core is the union of the sets, so a label that was impossible stays so.
    There are more than f sets, none is empty, and `order` ranks them from the heaviest.
    """
    kept, out = np.zeros((f + 1, sets.shape[1]), np.uint64), np.zeros(f)
    count = _share_out(sets, masses, order, kept, out, np.zeros(f), np.zeros(f))
    return kept[:count], out[:count]


@kernel()
def _share_out(
    sets: Words,
    masses: Floats,
    order: NDArray,
    kept: Words,
    out: Floats,
    sizes: Floats,
    share: Floats,
) -> int:
    """Write `d1` to `kept` and `out`, and count its sets. Row f of `kept` is what is uncovered."""
    f, words = len(out), sets.shape[1]
    for a in range(len(sets)):
        for w in range(words):
            kept[f - 1, w] |= sets[a, w]
    whole, count = _overlap(kept, f - 1, kept, f - 1), 0
    for a in order:
        size, mass = _overlap(sets, a, sets, a), masses[a]
        if size < whole and count < f - 1:
            for w in range(words):
                kept[count, w] = sets[a, w]
            out[count], sizes[count] = mass, size
            count += 1
            continue
        for w in range(words):
            kept[f, w] = sets[a, w]
        left = size
        while left:
            contained = False
            for k in range(count):
                share[k] = _overlap(kept, f, kept, k)
                contained |= share[k] == left
            smallest, total = float(whole), 0.0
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
                        kept[f, w] &= ~kept[k, w]
            uncovered = _overlap(kept, f, kept, f)
            for k in range(count):
                if sizes[k] == smallest:
                    out[k] += mass * (1 - uncovered / left) * share[k] / total
            mass, left = mass * uncovered / left, uncovered
    return count + (out[f - 1] > 0)


@kernel(allocates=True)
def _summarise(sets: Words, masses: Floats, order: NDArray, f: int) -> Packed:
    """Keep the f − 1 heaviest sets, and give the other masses to the union of their sets."""
    kept, out, slots = sets[order[:f]], masses[order[:f]], _slots(f)
    for a in order[f:]:
        for w in range(sets.shape[1]):
            kept[f - 1, w] |= sets[a, w]
        out[f - 1] += masses[a]
    count = 0
    for k in range(f):  # the union may be one of the kept sets
        count = _add(kept, out, k, slots, out[k])
    return kept[:count], out[:count]


@kernel(allocates=True)
def cut(mass: Packed, f: int, summarise: bool) -> Packed:
    """At most f non-empty focal sets. The empty set keeps its mass."""
    sets, masses = mass
    empty = np.array([not _overlap(sets, i, sets, i) for i in range(len(masses))])
    rows = np.flatnonzero(~empty & (masses > 0))
    kept, out = sets[rows], masses[rows]
    if len(rows) > f:
        order = np.argsort(-out, kind="mergesort")
        kept, out = _summarise(kept, out, order, f) if summarise else d1(kept, out, order, f)
    return np.concatenate((kept, sets[empty])), np.concatenate((out, masses[empty]))


@kernel(allocates=True)
def cut_each(batch: Ragged, f: int, summarise: bool) -> Ragged:
    """`cut` for each item."""
    starts, sets, masses = batch
    size = min(len(masses), (len(starts) - 1) * (f + 1))
    ends, kept, out = np.zeros_like(starts), np.empty_like(sets[:size]), np.empty(size)
    for i in range(len(starts) - 1):
        own = slice(starts[i], starts[i + 1])
        new_sets, new_masses = cut((sets[own], masses[own]), f, summarise)
        ends[i + 1] = ends[i] + len(new_masses)
        for k in range(len(new_masses)):
            out[ends[i] + k] = new_masses[k]
            for w in range(sets.shape[1]):
                kept[ends[i] + k, w] = new_sets[k, w]
    return ends, kept[: ends[-1]], out[: ends[-1]]


@kernel()
def _conjoin(
    a: Packed, b: Packed, out: Packed, keep_conflict: bool, table: Floats, slots: Slots
) -> tuple[int, float]:
    """Write the product to `out`, scaled to a sum of 1. Return its size and its former sum.

    For few labels, masses add up in `table`, which has a 0 for every set. If it is empty, the
    sets are hashed in `slots`, five times slower. Filling every row of `out` stops the work.
    """
    (first, x), (second, y), (sets, masses) = a, b, out
    count, total = np.int64(0), 0.0
    if len(table):
        table[0] = not keep_conflict  # a set is listed only when its mass rises from 0
    for j in range(len(y)):
        other, share = second[j, 0], y[j]
        for i in range(len(x)):
            bits, mass = first[i, 0] & other, x[i] * share
            sets[np.uint64(count), 0] = bits  # an unsigned index needs no test for wrapping
            if len(table):
                before = table[bits]
                table[bits] = before + mass
                count += (before == 0) & (mass > 0)
                continue
            for w in range(1, sets.shape[1]):
                sets[count, w] = first[i, w] & second[j, w]
                bits |= sets[count, w]
            if mass and (bits or keep_conflict):
                count = _add(sets, masses, count, slots, mass)
                if count == len(masses):
                    return count, 1.0
    for k in range(count):
        if len(table):
            masses[k], table[sets[k, 0]] = table[sets[k, 0]], 0
        total += masses[k]
    for k in range(count):
        masses[k] /= total
    return int(count), total


@kernel(allocates=True)
def conjoin_each(
    a: Ragged, b: Ragged, labels: int, most: NDArray[np.int64], room: int, keep_conflict: bool
) -> tuple[Ragged, Floats]:
    """Each item's product, and the total that it has been divided by. `b` may have one item.

    It stops early, and returns fewer items, after one that has more than its `most` focal sets,
    or once the items so far suggest that all of them would need more than `room` rows.
    """
    size = min(most.sum(), room + most.max()) + 1 if len(most) else 0
    sets, masses = np.empty((size, a[1].shape[1]), np.uint64), np.empty(size)
    starts, totals, items = np.zeros_like(a[0]), np.zeros(len(most)), 0
    table = np.zeros(1 << labels if labels <= 18 else 0)
    for i in range(len(most)):
        if starts[i] > room * min(1, 1 / 16 + i / len(most)):
            break
        j = min(i, len(b[0]) - 2)
        first = a[1][a[0][i] : a[0][i + 1]], a[2][a[0][i] : a[0][i + 1]]
        second = b[1][b[0][j] : b[0][j + 1]], b[2][b[0][j] : b[0][j + 1]]
        free = slice(starts[i], starts[i] + most[i] + 1)
        out, slots = (sets[free], masses[free]), _slots(0 if len(table) else most[i])
        count, totals[i] = _conjoin(first, second, out, keep_conflict, table, slots)
        starts[i + 1], items = starts[i] + count, i + 1
        if count > most[i]:
            break
    return (starts[: items + 1], sets[: starts[items]], masses[: starts[items]]), totals[:items]


def dempster(a: Packed, b: Packed) -> Packed:
    """Dempster's rule. Total conflict leaves no focal set."""
    size = len(a[1]) * len(b[1]) + 1
    sets, masses = np.empty((size, a[0].shape[1]), np.uint64), np.empty(size)
    count, _ = _conjoin(b, a, (sets, masses), False, np.empty(0), _slots(size))
    return sets[:count].copy(), masses[:count].copy()  # a view would keep the whole buffer


def message(belief: Packed, contour: Floats) -> Packed:
    """What a belief about x says of y, through the consonant rule with this (x, y) contour.

    Given x ∈ A, the rule is consonant on y, with the highest of the rows of A as its contour.
    The result is not normalised: the mass that it lacks is conflict.
    """
    highest = np.zeros((len(belief[1]), contour.shape[1]))
    _highest(belief[0], contour, highest)
    sets = np.empty((highest.size + 1, belief[0].shape[1]), np.uint64)
    order, masses = np.argsort(-highest, kind="stable"), np.empty(len(sets))
    count = _nest(
        belief[1], highest, order, sets, masses, np.empty_like(sets[0]), _slots(len(sets))
    )
    return sets[:count].copy(), masses[:count].copy()


@kernel()
def _highest(sets: Words, contour: Floats, out: Floats) -> None:
    for a in range(len(sets)):
        for x in range(len(contour)):
            if sets[a, x // 64] >> np.uint64(x % 64) & np.uint64(1):
                for y in range(contour.shape[1]):
                    out[a, y] = max(out[a, y], contour[x, y])


@kernel()
def _nest(
    shares: Floats,
    contours: Floats,
    order: NDArray,
    sets: Words,
    masses: Floats,
    nested: Words,
    slots: Slots,
) -> int:
    """Write the mixture of these contours' consonant mass functions, and count its sets."""
    count, labels = np.int64(0), contours.shape[1]  # a literal 0 would compile `_add` twice
    for a in range(len(shares)):
        for w in range(len(nested)):
            nested[w] = 0
        for rank in range(labels):
            y = order[a, rank]
            nested[y // 64] |= np.uint64(1) << np.uint64(y % 64)
            below = contours[a, order[a, rank + 1]] if rank + 1 < labels else 0.0
            mass = shares[a] * (contours[a, y] - below)
            if mass:
                for w in range(len(nested)):
                    sets[count, w] = nested[w]
                count = _add(sets, masses, count, slots, mass)
    return int(count)
