"""Alpha-expansion: one minimum cut finds the best set of nodes to give a class, in one jump."""

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.scene import Ints

TRIFLE = 1e-9  # of cost: less is rounding


def expand(
    labels: Ints, unary: Floats, edges: Ints, tables: Floats, kinds: Ints, weights: Floats
) -> Ints:
    """Improve `labels` until no expansion of any class lowers their cost.

    `unary` is (nodes, classes). Edge e = (i, j) costs weights[e] × tables[kinds[e], class of i,
    class of j]. Where that breaks the triangle inequality, a jump is judged by an upper bound.
    """
    labels, tails = np.array(labels, np.int64), edges.ravel()  # arc 2e runs from i, 2e + 1 from j
    arcs = np.argsort(tails, kind="stable")
    start = np.searchsorted(tails[arcs], np.arange(len(labels) + 1))
    gain, room = np.empty(len(labels)), np.empty(len(tails))
    alpha = settled = 0
    while settled < unary.shape[1]:
        _price(labels, alpha, unary, tails, tables, kinds, weights, gain, room)
        moved = np.zeros(len(labels), bool)
        _cut(start, arcs, tails, gain, room, moved, *np.full((3, len(labels)), -1))
        labels[moved] = alpha
        alpha, settled = (alpha + 1) % unary.shape[1], 1 if moved.any() else settled + 1
    return labels


@njit(cache=True)
def _price(
    labels: Ints,
    alpha: int,
    unary: Floats,
    tails: Ints,
    tables: Floats,
    kinds: Ints,
    weights: Floats,
    gain: Floats,
    room: Floats,
) -> None:
    """Fill in what a node gains by taking `alpha`, and what an arc costs if just one end does."""
    for i in range(len(labels)):
        gain[i] = unary[i, labels[i]] - unary[i, alpha]
    for e in range(len(kinds)):
        i, j, k = tails[2 * e], tails[2 * e + 1], kinds[e]
        neither, both = tables[k, labels[i], labels[j]], tables[k, alpha, alpha]
        only_i, only_j = tables[k, alpha, labels[j]], tables[k, labels[i], alpha]
        link = (only_i + only_j - neither - both) / 2
        gain[i] -= weights[e] * (only_i - neither - link)
        gain[j] -= weights[e] * (only_j - neither - link)
        room[2 * e] = room[2 * e + 1] = weights[e] * max(link, 0.0)


@njit(cache=True)
def _cut(
    start: Ints,
    arcs: Ints,
    tails: Ints,
    gain: Floats,
    room: Floats,
    moved: NDArray[np.bool_],
    queue: Ints,
    via: Ints,
    seen: Ints,
) -> None:
    """Send each gain along arcs with `room`, to the nearest losses, and mark where some is left.

    That is a maximum flow whose work stays near the gains, which are few in a good labelling.
    """
    search = 0
    for root in range(len(gain)):
        while gain[root] > TRIFLE and not moved[root]:
            search += 1
            queue[0], seen[root], head, end, blocked = root, search, 0, 1, False
            while head < end and gain[root] > TRIFLE and not blocked:
                i, head = queue[head], head + 1
                if gain[i] < -TRIFLE:
                    blocked = _send(root, i, tails, via, gain, room)
                for a in range(start[i], start[i + 1]):
                    j = tails[arcs[a] ^ 1]
                    if room[arcs[a]] > TRIFLE and seen[j] != search and not moved[j]:
                        queue[end], via[j], seen[j], end = j, arcs[a], search, end + 1
            if gain[root] > TRIFLE and not blocked:  # no loss is in reach of these nodes
                for n in range(end):
                    moved[queue[n]] = True


@register_jitable
def _send(root: int, sink: int, tails: Ints, via: Ints, gain: Floats, room: Floats) -> bool:
    """Send all that the path `via` allows. Return whether that filled one of its arcs."""
    narrowest, i = np.inf, sink
    while i != root:
        narrowest, i = min(narrowest, room[via[i]]), tails[via[i]]
    flow, i = min(narrowest, gain[root], -gain[sink]), sink
    while i != root:
        room[via[i]] -= flow
        room[via[i] ^ 1] += flow
        i = tails[via[i]]
    gain[root] -= flow
    gain[sink] += flow
    return narrowest - flow <= TRIFLE
