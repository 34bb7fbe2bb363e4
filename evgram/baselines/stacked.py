"""A hierarchical inference machine: regions are labelled from coarse to fine.

Each level reads its regions' features, and what the level above made of each region's parent and
of the parents of its neighbours. It sees as much of its surroundings as the object classifier does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array, vstack
from scipy.special import softmax

from evgram.belief import Floats
from evgram.grammar.attributes import ABOVE, LENGTH
from evgram.grammar.classifier import own_features, pool
from evgram.grammar.context import around
from evgram.grammar.graph import Graph, first_of
from evgram.scene import Ints, Segments
from evgram.sources.fusion import FREQUENCY
from evgram.sources.perceptron import Perceptrons

LEVELS = 4  # with regions of about 130, 40, 13 and 4 segments
READS = "lbp", "gabor", "sift", "geometry"


class Level(NamedTuple):
    regions: Ints  # (segments,)
    features: Floats  # (regions, features)
    context: csr_array  # (4 × regions, parents): the parent; those below, above and beside
    around: Floats  # (regions, features)

    def inputs(self, above: Floats | None) -> Floats:
        """The features, with the log-probabilities of the level above as context."""
        if above is None:
            return np.hstack([self.features, self.around])
        shares = self.context @ softmax(above, axis=1)
        return np.hstack(
            [self.features, *np.split(np.sqrt(shares), 4), self.around], dtype=np.float32
        )


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Nested regions of one scene, coarsest first."""

    levels: tuple[Level, ...]
    area: Ints  # (segments,)

    @classmethod
    def of(
        cls,
        segments: Segments,
        opinions: Mapping[str, Floats],
        classes: int,
        sources: Sequence[str] = READS,
    ) -> Hierarchy:
        """`opinions` are the local sources' discounted log-contours. `sources` are read apart."""
        zero, graph = np.zeros((len(segments), classes)), Graph.of(segments)
        shares = softmax(sum((o for n, o in opinions.items() if n != FREQUENCY), zero), axis=1)
        own = np.hstack(
            [np.sqrt(shares), own_features(segments, [opinions.get(n, zero) for n in sources])]
        )
        surroundings = np.hstack(around(segments, softmax(sum(opinions.values(), zero), axis=1)))
        levels, parents = [], np.zeros(len(segments), int)
        for regions, coarse in graph.parts(parents, LEVELS)[::-1]:
            parent = first_of(regions, parents)
            shape, length = (len(parent), parent.max() + 1), coarse.boundary[:, LENGTH]
            above, total = (
                coarse.boundary[:, ABOVE],
                np.bincount(coarse.source, length, len(parent)),
            )
            sides = np.maximum(above, 0), np.maximum(-above, 0), length - np.abs(above)
            cells = coarse.source, parent[coarse.target]
            context = [coo_array((np.ones(len(parent)), (np.arange(len(parent)), parent)), shape)]
            context += [coo_array((side / total[coarse.source], cells), shape) for side in sides]
            size = np.log(np.bincount(regions, segments.area))
            features = np.column_stack([pool(segments.area, regions, own), size]).astype(np.float16)
            outside = pool(segments.area, regions, surroundings).astype(np.float16)
            links = vstack(context, "csr", np.float32)
            levels.append(Level(regions.astype(np.int32), features, links, outside))
            parents = regions
        return cls(tuple(levels), segments.area)

    def with_prior(self, prior: Floats) -> Hierarchy:
        """With a prior's probabilities (segments, classes) as more features at each level."""

        def extended(level: Level) -> Level:
            pooled = np.log(pool(self.area, level.regions, prior) + 1e-4)
            return level._replace(features=np.hstack([level.features, pooled], dtype=np.float16))

        return replace(self, levels=tuple(map(extended, self.levels)))


@dataclass(frozen=True, eq=False)
class StackedMachine:
    """Networks for each level, each trained on out-of-fold outputs of the level above."""

    networks: tuple[Perceptrons, ...]
    sources: tuple[str, ...] = READS  # those that it reads apart, as well as fused

    def scores(self, hierarchy: Hierarchy) -> Floats:
        """Each segment's log-probabilities, on balanced classes."""
        scores = None
        for networks, level in zip(self.networks, hierarchy.levels, strict=True):
            scores = networks.scores(level.inputs(scores))
        return np.asarray(scores)[level.regions]
