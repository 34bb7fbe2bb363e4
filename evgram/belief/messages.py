"""Message passing, for networks whose loops make variable elimination too costly."""

from itertools import accumulate

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from evgram.belief.bitsets import Words, from_words, to_words
from evgram.belief.checks import Floats, TotalConflictError, check_limit
from evgram.belief.frame import Frame
from evgram.belief.mass import Mass
from evgram.belief.packed import Packed, d1, dempster, relay


def pass_messages(
    frame: Frame, unary: Floats, edges: NDArray[np.integer], pairwise: Floats, f: int | None
) -> list[Mass]:
    """The marginal of each variable in a network of consonant mass functions on one frame.

    `unary` (variables, labels) and `pairwise` (edges, labels, labels) are contours, and `edges`
    (edges, 2) lists distinct pairs of variables. Messages go once to the root of a breadth-first
    order and once back, each cut to `f` focal sets by D1. On a tree with no limit, that is exact.
    """
    check_limit(f)
    vacuous: Packed = (to_words([frame.full], len(frame)), np.ones(1))

    def limit(sets: Words, masses: Floats) -> Packed:
        if f is None or len(masses) <= f:
            return sets, masses
        return d1(sets, masses, np.argsort(-masses, kind="stable"), f)

    def fuse(a: Packed, b: Packed) -> Packed:
        return limit(*dempster(a, b))

    def send(belief: Packed, contour: Floats) -> Packed:
        return limit(*relay(belief, contour))

    rules: list[dict[int, Floats]] = [{} for _ in unary]
    for (i, j), contour in zip(edges.tolist(), pairwise, strict=True):
        rules[i][j], rules[j][i] = np.ascontiguousarray(contour), np.ascontiguousarray(contour.T)
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(len(unary),) * 2).tocsr()
    leaves_first = reverse_cuthill_mckee(graph).tolist()

    own = [send(vacuous, np.array([contour])) for contour in unary]
    beliefs, from_above = list(own), [vacuous] * len(own)
    upward: dict[tuple[int, int], Packed] = {}
    done = set()
    for i in leaves_first:
        done.add(i)
        for j in sorted(rules[i].keys() - done):
            upward[i, j] = send(beliefs[i], rules[i][j])
            beliefs[j] = fuse(beliefs[j], upward[i, j])

    for i in reversed(leaves_first):
        children = [j for j in rules[i] if (j, i) in upward]
        before = list(accumulate((upward[j, i] for j in children), fuse, initial=from_above[i]))
        # A variable's own evidence comes last, where repeated cuts cannot wear it down.
        beliefs[i], after = fuse(before.pop(), own[i]), vacuous
        for j in reversed(children):
            without_j = fuse(fuse(before.pop(), after), own[i])
            from_above[j] = fuse(from_above[j], send(without_j, rules[i][j]))
            after = fuse(after, upward[j, i])

    if not all(len(masses) for _, masses in beliefs):
        raise TotalConflictError
    return [
        Mass.from_bits(frame, dict(zip(from_words(sets), masses.tolist(), strict=True)))
        for sets, masses in beliefs
    ]
