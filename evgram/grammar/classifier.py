"""The object classifier: one more source, which judges the objects of a first, quick parse.

It looks at each small part together with the larger parts and the whole object that hold it, so
it can also correct an object that swallowed its neighbour.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from evgram.belief import Consonant, Floats
from evgram.grammar import context
from evgram.grammar.annealing import Annealing
from evgram.grammar.attributes import ABOVE, AREA, LENGTH, PERIMETER, UU, VV, U, V
from evgram.grammar.graph import Graph, first_of, measure_objects
from evgram.grammar.parse_graph import Problem
from evgram.grammar.rules import Weights
from evgram.scene import Ints, Segments
from evgram.scene.segments import sum_by
from evgram.sources.geometry import geometry, position
from evgram.sources.perceptron import Perceptrons

CLASSIFIER = "objects"  # its name as a source

# The first parse smooths little, so that small objects live to be judged.
PROPOSAL_WEIGHTS = Weights(edge=0.25, contact=0.15, boundary_cost=0.2, composition=0.999)
PROPOSAL_ANNEALING = Annealing(sweeps=15, hot=0.6)
READ_APART = "lbp", "gabor", "sift", "geometry"  # the others are read through the fusion alone


@dataclass(frozen=True, eq=False)
class ObjectClassifier(Perceptrons):
    """Networks that read what `describe` gives."""

    sources: tuple[str, ...] = ()  # those that it was trained to read

    def evidence(
        self, problem: Problem, objects: Ints, log_contours: Mapping[str, Floats]
    ) -> Consonant:
        """Each segment's mass function: the consonant one of its part's class likelihoods."""
        parts, features = describe(problem, objects, log_contours, self.sources)
        return Consonant.from_log(problem.frame, self.scores(features)[parts])


def describe(
    problem: Problem, objects: Ints, log_contours: Mapping[str, Floats], sources: Sequence[str]
) -> tuple[Ints, Floats]:
    """The smallest part of each segment, and the features of those parts: (parts, features)."""
    segments, graph = problem.segments, problem.graph.unpriced()
    shares = softmax(-problem.graph.unary, axis=1)
    opinions = [log_contours.get(name, 0 * shares) for name in sources if name in READ_APART]
    own = own_features(segments, opinions).astype(np.float32)
    levels = [*graph.parts(objects, rounds=3), (objects, graph.coarsen(objects))]
    parts = levels[0][0]
    near, far = (pool(segments.area, parts, x) for x in context.around(segments, shares))
    columns = [near]
    for groups, coarse in levels:
        region = [pool(segments.area, groups, own), _outline(segments, coarse, groups, shares)]
        columns.append(np.hstack(region, dtype=np.float32)[first_of(parts, groups)])
    return parts, np.hstack([*columns, far], dtype=np.float32)


def own_features(segments: Segments, log_contours: Sequence[Floats]) -> Floats:
    """What some sources say of each segment, and its colour, place and geometry."""
    return np.column_stack(
        [
            *(opinion - opinion.mean(axis=1, keepdims=True) for opinion in log_contours),
            np.arcsinh(segments.colour / [40, 4, 4]),
            position(segments),
            geometry(segments),
            np.isfinite(segments.scale),
        ]
    )


def pool(area: Ints, groups: Ints, values: Floats) -> Floats:
    """The mean of the segments' known values over each group's pixels."""
    count, weights = int(groups.max()) + 1, area / np.bincount(groups, area)[groups]
    means = sum_by(groups, values, count, weights)
    gappy = np.flatnonzero(~np.isfinite(means).all(axis=0))
    known = np.isfinite(some := values.take(gappy, axis=1))
    totals = sum_by(groups, np.where(known, some, 0), count, area)
    with np.errstate(invalid="ignore"):
        means[:, gappy] = totals / sum_by(groups, known.astype(totals.dtype), count, area)
    return means


def _outline(segments: Segments, coarse: Graph, groups: Ints, shares: Floats) -> Floats:
    """Each group's class shares and shape, and what is below, above and beside it."""
    shares = pool(segments.area, groups, shares)
    shapes, relations = measure_objects(coarse)
    means = coarse.region / coarse.region[:, [AREA]]
    variances = means[:, [UU, VV]] - means[:, [U, V]] ** 2
    extent = np.full((2, len(shapes)), np.nan)
    np.fmin.at(extent[0], groups, segments.elevation)
    np.fmax.at(extent[1], groups, segments.elevation)
    columns = [shares, np.log(shapes[:, :4]), np.log(variances), np.arcsinh(2 * extent.T)]

    length, above = coarse.boundary[:, LENGTH], coarse.boundary[:, ABOVE]
    in_front = np.tanh(np.nan_to_num(relations[:, 1]) / 2)
    other = np.column_stack(
        [shares[coarse.target], in_front, coarse.affinity, np.ones(len(length))]
    )
    for side in np.maximum(above, 0), np.maximum(-above, 0), length - np.abs(above):
        columns.append(
            sum_by(coarse.source, other, len(shapes), side) / coarse.region[:, [PERIMETER]]
        )
    return np.hstack(columns)
