"""The context network, which is the source `objects`.

A quick first parse groups the segments into objects, which are cut into nested parts. Networks then
judge each smallest part by the evidence about it, about the larger parts that hold it, and around
it. So they can also correct an object that has swallowed its neighbour.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

from evgram.belief import Consonant, Floats
from evgram.grammar import Annealing, Grammar, Problem, Weights
from evgram.grammar.attributes import ABOVE, AREA, LENGTH, PERIMETER, UU, VV, U, V
from evgram.grammar.graph import Graph, first_of, measure_objects
from evgram.grammar.search import propose
from evgram.networks import Perceptrons
from evgram.scene import Ints, Segments, sum_by
from evgram.sources.base import FREQUENCY, Fusion, Reading
from evgram.sources.descriptors import geometry, position

CONTEXT = "objects"  # its name as a source

# The first parse smooths little, so that small objects survive to be judged.
PROPOSAL_WEIGHTS = Weights(edge=0.25, contact=0.15, boundary_cost=0.2, composition=0.999)
PROPOSAL_ANNEALING = Annealing(sweeps=15, hot=0.6)
SEPARATE = "lbp", "gabor", "sift", "geometry"  # sources that are features by themselves too
STRIDE = 4  # pixels between the points of the grid on which the surroundings are looked up
BANDS = 0.25, 0.8, 1.4, 2.1, 3.0, 4.5  # metres above the ground


@dataclass(frozen=True, eq=False)
class ContextNetwork(Perceptrons):
    """Networks on the features of `describe_parts`. They replace the sources that they read."""

    sources: tuple[str, ...]  # those that it was trained on

    @property
    def name(self) -> str:
        return CONTEXT

    def read_fusion(self, fusion: Fusion, grammar: Grammar) -> Reading:
        problem, objects = propose_objects(fusion, grammar, self.sources)
        parts, features = describe_parts(fusion, problem, objects, self.sources)
        masses = Consonant.from_log(fusion.classes.frame, self.scores(features)[parts])
        return Reading(masses, replaces=self.sources)


def propose_objects(
    fusion: Fusion, grammar: Grammar, sources: Collection[str]
) -> tuple[Problem, Ints]:
    """Parse these sources' evidence quickly. Returns the problem, and each segment's object."""
    logs = {name: x for name, x in fusion.log_contours.items() if name in (*sources, FREQUENCY)}
    learned = _edges_of(grammar)
    problem = Problem(learned, fusion.segments, replace(fusion, log_contours=logs).masses)
    return problem, problem.graph.components(propose(problem, PROPOSAL_ANNEALING).state.label)


@lru_cache(maxsize=4)
def _edges_of(grammar: Grammar) -> Grammar:
    """The rules that the first parse reads, as in training: those that were learned about edges."""
    kept = tuple(x for x in grammar.learned if x.kind in ("inside", "boundary", "contact"))
    return Grammar(grammar.classes, learned=kept, weights=PROPOSAL_WEIGHTS)


def describe_parts(
    fusion: Fusion, problem: Problem, objects: Ints, sources: Sequence[str]
) -> tuple[Ints, Floats]:
    """The smallest part of each segment, and the features of those parts: (parts, features)."""
    segments, graph = fusion.segments, Graph.of(fusion.segments)
    shares = softmax(-problem.graph.unary, axis=1)
    own = own_features(fusion, [name for name in sources if name in SEPARATE]).astype(np.float32)
    levels = [*graph.parts(objects, rounds=3), (objects, graph.coarsen(objects))]
    parts = levels[0][0]
    near, far = (pool(segments.area, parts, x) for x in surroundings(segments, shares))
    columns = [near]
    for groups, coarse in levels:
        region = [pool(segments.area, groups, own), _outline(segments, coarse, groups, shares)]
        columns.append(np.hstack(region, dtype=np.float32)[first_of(parts, groups)])
    colourless = np.full((len(far), 1), segments.colourless)
    return parts, np.hstack([*columns, far, colourless], dtype=np.float32)


def own_features(fusion: Fusion, sources: Sequence[str]) -> Floats:
    """What these sources say of each segment, and its colour, place and geometry."""
    segments, vacuous = fusion.segments, np.zeros((len(fusion.segments), len(fusion.classes)))
    log_contours = (fusion.log_contours.get(name, vacuous) for name in sources)
    return np.column_stack(
        [
            *(logs - logs.mean(axis=1, keepdims=True) for logs in log_contours),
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
    described = shares[coarse.target], in_front, coarse.affinity, np.ones(len(length))
    other = np.column_stack(described)
    for side in np.maximum(above, 0), np.maximum(-above, 0), length - np.abs(above):
        totals = sum_by(coarse.source, other, len(shapes), side)
        columns.append(totals / coarse.region[:, [PERIMETER]])
    return np.hstack(columns)


def surroundings(segments: Segments, shares: Floats) -> tuple[Floats, Floats]:
    """What lies near each segment, and what lies far from it, as two (segments, features) arrays.

    Here and below, `shares` holds the probability of each class: (segments, classes).
    """
    near = nearby_classes(segments, shares), same_spot(segments, shares), relief(segments)
    far = whole_lines(segments, shares), down_the_street(segments, shares)
    return np.hstack(near, dtype=np.float32), np.hstack(far, dtype=np.float32)


def _at(segments: Segments, grid: NDArray, du: Floats | float, dv: Floats | float) -> NDArray:
    """The values of a grid at an offset, in pixels, from each segment's centre."""
    v, u = (
        np.fmin(np.fmax((centre + offset) / STRIDE, 0), size - 1).astype(np.intp)  # NaN is 0
        for centre, offset, size in zip(segments.centre.T[::-1], (dv, du), grid.shape, strict=False)
    )
    return grid.reshape(-1, *grid.shape[2:]).take(v * grid.shape[1] + u, axis=0)


def _grid(segments: Segments, values: Floats) -> Floats:
    cells = segments.ids[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
    return values.astype(np.float32).take(cells, 0)


def _blur(grid: Floats, window: tuple[int, int]) -> Floats:
    parts = np.array_split(grid, -(-grid.shape[2] // 128), axis=2)  # OpenCV's limit on channels
    return np.dstack([cv2.blur(part, window) for part in parts])


def _inward(segments: Segments) -> Floats:
    """+1 or −1: the way to the image's middle column, where the road usually is."""
    return np.sign(segments.scene.shape[1] / 2 - segments.centre[:, 0])


def nearby_classes(segments: Segments, shares: Floats) -> Floats:
    """The class shares at each segment, above it, below it and to each side, at two scales."""
    grid, inward, columns = _grid(segments, shares), _inward(segments), []
    for side, reach in [(5, 20), (15, 60)]:
        blurred = _blur(grid, (side, side))
        sideways = 1.5 * reach * inward
        columns += [_at(segments, blurred, 0, dv) for dv in (0, -reach, reach)]
        columns += [_at(segments, blurred, du, 0) for du in (sideways, -sideways)]
    return np.sqrt(np.abs(np.hstack(columns)))


def relief(segments: Segments) -> Floats:
    """Steps in depth and elevation at set distances in metres: what stands out, and kerbs."""
    depth, elevation = np.log(segments.points[:, 2]), segments.elevation
    depths, elevations, columns = _grid(segments, depth), _grid(segments, elevation), []
    for metres in (0.15, 0.4, 1, 2.5):
        r = np.clip(metres * segments.scale, 6, 300)
        left, right, above, below = (
            np.tanh(5 * (_at(segments, depths, du, dv) - depth))
            for du, dv in [(-r, 0 * r), (r, 0 * r), (0 * r, -r), (0 * r, r)]
        )
        columns += [np.fmin(left, right), np.fmax(left, right), above, below]
    for metres in (0.5, 1.5, 3):
        r = np.clip(metres * segments.scale, 6, 400) * _inward(segments)
        columns += [np.tanh(8 * (_at(segments, elevations, du, 0) - elevation)) for du in (r, -r)]
    return np.column_stack(columns)


def same_spot(segments: Segments, shares: Floats) -> Floats:
    """What stands on the same spot of ground: how full each band of height is, and its classes."""
    known = np.isfinite(segments.scale)
    result = np.full((len(segments), 2, len(BANDS) + 1 + shares.shape[1]), np.nan, np.float32)
    area, elevation = segments.area[known], segments.elevation[known]
    # The plan has cells 10 pixels wide and 6% deep, as stereo errs in proportion to depth.
    size = segments.scene.shape[1] // 10 + 1, 80
    spot = segments.centre[known, 0] / 10, (np.log(segments.points[known, 2]) - 0.5) / 0.06
    cells = np.ravel_multi_index(tuple(np.array(spot, int)), size, mode="clip")
    bands = np.eye(len(BANDS) + 1)[np.digitize(elevation, BANDS)]
    heights = bands * (area / segments.scale[known] / 10)[:, None]
    standing = shares[known] * (area / 50 * (elevation > BANDS[0]))[:, None]
    plan = sum_by(cells, np.hstack([heights, standing]), size[0] * size[1])
    for n, width in enumerate([0.8, 3]):
        smooth = gaussian_filter(plan.reshape(*size, -1), (width, 0.8, 0)).reshape(plan.shape)
        heights, standing = np.split(smooth[cells], [len(BANDS) + 1], axis=1)
        standing = standing / (standing.sum(axis=1, keepdims=True) + 0.05)
        result[known, n] = np.hstack([np.sqrt(heights), standing])
    return result.reshape(len(segments), -1)


def whole_lines(segments: Segments, shares: Floats) -> Floats:
    """The class shares from here to the top, the bottom, the nearer side and the middle column."""
    grid = _grid(segments, shares)[::2, ::2]
    rows, columns = grid.shape[:2]
    u, v = np.minimum(segments.centre // (2 * STRIDE), (columns - 1, rows - 1)).astype(int).T
    down = np.cumulative_sum(_blur(grid, (3, 1)), axis=0, include_initial=True)
    along = np.cumulative_sum(_blur(grid, (1, 3)), axis=1, include_initial=True)
    left = u < columns // 2
    spans = [(down[v + 1, u], v + 1), (down[-1, u] - down[v, u], rows - v)]
    for start, end in (u + left, np.where(left, 0, columns)), (u + ~left, columns // 2):
        spans.append((along[v, start] - along[v, end], start - end))
    means = [total / count.astype(np.float32)[:, None] for total, count in spans]
    return np.sqrt(np.abs(np.hstack(means)))


def down_the_street(segments: Segments, shares: Floats) -> Floats:
    """The classes farther and nearer along the street, and 1.5 m to each side. It needs no depth.

    A straight street's verges run to the vanishing point, and on flat ground the row is a scale.
    """
    camera, grid = segments.scene.camera, _blur(_grid(segments, shares), (3, 3))
    vanishing = np.divide(segments.scene.shape[::-1], 2)
    if camera:
        vanishing = np.nan_to_num(camera.project(camera.levelling[2:])[0])
    du, dv = (segments.centre - vanishing).T
    scale = np.maximum(dv, 8) / (camera.height if camera else 1.65)  # pixels a metre
    seen = [
        np.mean([_at(segments, grid, du * step, dv * step) for step in steps], axis=0)
        for steps in [(-0.55, -0.4, -0.25, -0.1), (0.12, 0.3, 0.6, 1)]
    ]
    seen += [_at(segments, grid, metres * scale * np.sign(du), 0) for metres in (-1.5, 1.5)]
    place = np.arcsinh(np.abs(du) / scale / 2), np.arcsinh(dv / 20), np.arctan2(dv, np.abs(du))
    return np.hstack([np.sqrt(np.abs(np.hstack(seen))), np.transpose(place)], dtype=np.float32)
