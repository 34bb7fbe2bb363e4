"""Taking what has no evidence, and what is of no known class, out of a method's objects."""

import numpy as np
from numpy.typing import NDArray

from evgram.grammar import ParseGraph
from evgram.grammar.propagation import Beliefs
from evgram.scene import Ints, sum_by
from evgram.scene.segments import components
from evgram.sources.base import Fusion

EDGE, CORE = 0.5, 0.9  # how unfamiliar all of an unknown object is, and its core
LEAST_CORE = 0.002  # as a share of the image


def set_apart(
    fusion: Fusion,
    objects: Ints,
    classes: Ints,
    graph: ParseGraph | None = None,
    beliefs: Beliefs | None = None,
) -> tuple[Ints, Ints, NDArray[np.bool_]]:
    """Each segment's object or −1, each object's best class, and whether it is unknown."""
    void = fusion.unknown - fusion.unexplained > 1 - 1e-9
    if graph and beliefs:
        void &= not graph.problem.grammar.written  # a written rule is evidence too
        void |= (np.ptp(beliefs.objects.contour(), axis=1) < 1e-12)[graph.objects]  # as with f = 1
    void[-1] |= fusion.segments.masked
    regions, count, area = _unknown_regions(fusion, void), len(classes), fusion.segments.area
    every = np.where(regions < 0, objects, count + regions)
    numbers, kept = np.unique(every[~void], return_inverse=True)
    every[void], every[~void] = -1, kept
    best = sum_by(kept, fusion.masses.contour()[~void], len(numbers), area[~void]).argmax(axis=1)
    unknown = numbers >= count
    return every, np.where(unknown, best, classes.take(numbers, mode="clip")), unknown


def _unknown_regions(fusion: Fusion, void: NDArray[np.bool_]) -> Ints:
    """A number for each connected region that is of no known class, and −1 for other segments."""
    segments, odd = fusion.segments, (fusion.unexplained > EDGE) & ~void
    regions = components(len(odd), segments.edges[odd[segments.edges].all(axis=1)])
    cores = np.bincount(regions, segments.area * (odd & (fusion.unexplained > CORE)))
    return np.where(cores[regions] > LEAST_CORE * segments.ids.size, regions, -1)
