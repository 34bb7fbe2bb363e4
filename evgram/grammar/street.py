"""The attributes of streets, which read the depth, the map, and the shapes in the fused evidence.

A *patch* is a run of segments whose evidence favours the same classes, such as "pole or sign". It
is known before the parse, so a segment's value does not depend on the object that it joins. Each
function takes a `Problem` and gives each segment a number, with NaN for unknown.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from evgram.belief import Floats
from evgram.grammar.attributes import LEAST, MEAN, METRES, MOST, Attribute
from evgram.scene import Ints, Segments, components, sum_by

DISTANCE = "distance to "  # and the name of a class
APART = 0.5  # the weight of evidence for two objects at which a patch ends
FOOT = 1.0  # metres above the ground, up to which a thing counts as standing there
FAR = 20.0  # metres along the ground, past which distances are not told apart
KERB_RANGE = 25.0  # metres, past which stereo cannot see a kerb
CROSSFALL = 0.005  # a sideways rise that is gentler than this is no step
CELL = 0.2  # metres along the side of a cell, seen from above


class _View:
    """A problem's segments and evidence, with what several attributes share."""

    def __init__(self, problem: Any) -> None:
        self.problem, self.symbols = problem, problem.grammar.symbols
        self.segments: Segments = problem.segments

    @cached_property
    def favoured(self) -> NDArray[np.bool_]:
        """Each segment's most plausible classes, or none if that is most of them."""
        contour, classes = self.problem.contour, np.arange(len(self.symbols.classes))
        best = contour >= 0.99 * contour.max(axis=1, keepdims=True)
        best = best @ (self.symbols.shown[:, None] == classes)
        return best & (best.sum(axis=1, keepdims=True) <= len(classes) / 2)

    @cached_property
    def kinds(self) -> Ints:
        """A number that is equal for segments with the same `favoured` classes."""
        packed = np.ascontiguousarray(np.packbits(self.favoured, axis=1))
        return np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]

    @cached_property
    def places(self) -> Floats:
        """Metres to the right of the camera and ahead of it: (segments, 2)."""
        camera, points = self.segments.scene.camera, self.segments.points
        return (camera.level(points) if camera else points)[:, ::2]

    @cached_property
    def across(self) -> Floats:
        return self.runs(self.segments.ids)

    def runs(self, ids: Ints) -> Floats:
        """The geometric mean length of the patch along each segment's rows of `ids`, in pixels."""
        image, starts = self.kinds.astype(np.int32)[ids], np.ones(ids.shape, bool)
        starts[:, 1:] = image[:, 1:] != image[:, :-1]
        lengths = np.diff(np.flatnonzero(starts), append=ids.size)
        logs = np.bincount(ids.ravel(), np.log(lengths).repeat(lengths))
        return np.exp(logs / self.segments.area)

    @cached_property
    def mapped(self) -> Floats:
        none = np.full((len(self.segments), 2), np.nan)
        return self.problem.mapped() if self.problem.mapped else none


_view_of = lru_cache(maxsize=1)(_View)


def _measure(function: Callable[[_View], Floats], problem: Any) -> Floats:
    if not isinstance(problem.segments, Segments):
        return np.full(len(problem.segments), np.nan)
    return function(_view_of(problem))


def _local_width(view: _View) -> Floats:
    return view.across / view.segments.scale


def _local_pixel_width(view: _View) -> Floats:
    return view.across * view.segments.zoom


def _slenderness(view: _View) -> Floats:
    """How many times taller than wide the patch is, through each segment."""
    return view.runs(np.ascontiguousarray(view.segments.ids.T)) / view.across


def _patch_aspect(view: _View) -> Floats:
    """The whole patch's height over its width."""
    edges, area = view.segments.edges, view.segments.area
    joined = np.equal(*view.kinds[edges.T])
    if view.problem.links is not None:  # such as two people that a detector tells apart
        joined &= view.problem.links > -APART
    patches = components(len(area), edges[joined])

    def spread(place: Floats) -> Floats:
        away = place - (np.bincount(patches, area * place) / np.bincount(patches, area))[patches]
        return sum_by(patches, away**2 + area / 12, patches.max() + 1, area)  # each as a square

    across, down = (spread(place) for place in view.segments.centre.T)
    return np.sqrt(down / across)[patches]


def _top_height(view: _View) -> Floats:
    """Metres from the ground to the top of what stands at a segment, found by climbing it."""
    segments, camera = view.segments, view.segments.scene.camera
    contact = segments.sides[:, 0] - segments.sides[:, 1]
    upper, lower = np.where(contact > 0, segments.edges.T, segments.edges.T[::-1])
    disparity, row = segments.scale * (camera.baseline if camera else 1), segments.centre[:, 1]
    # A step up keeps to one patch, and to one depth within stereo's error. Holes are climbed over.
    apart = np.abs(disparity[upper] - disparity[lower]) > 0.5 + 0.03 * disparity[lower]
    alike = view.kinds[upper] == view.kinds[lower]
    steps = np.flatnonzero(alike & ~apart & (np.abs(contact) > 1) & (row[upper] < row[lower]))
    steps = steps[np.argsort(np.abs(contact[steps]), kind="stable")]
    above, top = np.arange(len(segments)), segments.elevation
    above[lower[steps]] = upper[steps]  # the longest contact is written last
    for _ in range(10):  # each round doubles the climb
        top, above = np.fmax(top, top[above]), above[above]
    return top


def _kerb_step(view: _View) -> Floats:
    """Metres above the gutter, which is the lowest road between a segment and the camera's line."""
    (x, z), height = view.places.T, view.segments.elevation
    near = (np.abs(x) < FAR) & (z > 0) & (z < KERB_RANGE)
    paved = near & (view.favoured @ view.symbols.classes.called("road"))
    # Take away the slope, bend and twist of the lane ahead, by a robust fit.
    terms = np.column_stack([np.ones_like(x), x, z / 10, (z / 10) ** 2, x * z / 10])
    lane = paved & (np.abs(x) < 2)
    weights = np.ones(lane.sum())
    for _ in range(4):
        weighted = terms[lane].T * weights
        fit = np.linalg.solve(weighted @ terms[lane] + np.eye(5) / 2, weighted @ height[lane])
        level = height - terms @ fit
        weights = 1 / (1 + (level[lane] / 0.02) ** 2)
    # Average the rest on a grid of (side, range, offset), and sweep outwards for the lowest so far.
    shape = 2, round(KERB_RANGE / CELL) + 1, round(FAR / CELL) + 1
    index = np.where(near, [x > 0, z / CELL, np.abs(x) / CELL], 0).astype(int)
    cells = np.ravel_multi_index(tuple(index), shape)
    total, count = (
        uniform_filter(np.bincount(cells, w, np.prod(shape)).reshape(shape), (1, 11, 3))
        for w in (np.where(paved, level, 0), paved * 1.0)
    )
    fall = CROSSFALL * CELL * np.arange(shape[2])
    gutter = np.fmin.accumulate(total / np.where(count > 1e-6, count, np.nan) - fall, axis=2) + fall
    return np.where(near, level - gutter.ravel()[cells], np.nan)


def _distance(name: str, view: _View) -> Floats:
    """Metres along the ground to the nearest foot of a patch that may be of a class."""
    from scipy.spatial import KDTree  # slow to import

    wanted = np.isin(view.symbols.classes.names, [*view.symbols.members(name)])
    feet = view.places[(view.favoured @ wanted) & (view.segments.elevation < FOOT)]
    known, found = np.isfinite(view.places[:, 1]), np.full(len(view.places), np.nan)
    found[known] = KDTree(feet).query(view.places[known], distance_upper_bound=FAR)[0]
    return np.minimum(found, FAR)


def _offset(view: _View) -> Floats:
    return np.abs(view.places[:, 0])


def _range(view: _View) -> Floats:
    return view.places[:, 1]


def _mapped(layer: int, view: _View) -> Floats:
    return view.mapped[:, layer]


def _attribute(name: str, function: Any, read: int, unit: str, *cuts: float) -> Attribute:
    return Attribute(name, cuts, unit=unit, read=read, measure=partial(_measure, function))


@lru_cache  # so that two rules about one distance have one attribute
def distance_to(name: str) -> Attribute:
    return _attribute(DISTANCE + name, partial(_distance, name), LEAST, "m", 0.5, 1, 2, 3, 5, 10)


_RATIOS, _SIGNED = (0.5, 1, 1.5, 2, 3, 5, 10), (-2, -1, 0, 1, 2, 4, 8)
ATTRIBUTES = (
    _attribute("local width", _local_width, MEAN, "m", 0.15, *METRES),
    _attribute("local pixel width", _local_pixel_width, MEAN, "px"),
    _attribute("slenderness", _slenderness, MEAN, "", *_RATIOS),
    _attribute("patch aspect", _patch_aspect, MEAN, "", *_RATIOS),
    _attribute("top height", _top_height, MOST, "m", *METRES),
    _attribute("kerb step", _kerb_step, MEAN, "m", 0, 0.015, 0.03, 0.05, 0.1),
    _attribute("offset", _offset, MEAN, "m", 1, 2, 3, 5, 8),
    _attribute("range", _range, MEAN, "m", 5, 10, 20, 40),
    _attribute(DISTANCE + "mapped building", partial(_mapped, 0), LEAST, "m", *_SIGNED),
    _attribute(DISTANCE + "mapped road", partial(_mapped, 1), LEAST, "m", *_SIGNED),
)
LEARNED = ("elevation", *(one.name for one in ATTRIBUTES if one.cuts and one.name != "range"))
