"""Superpixels, their adjacency graph, and what is measured on each."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

from evgram._cache import timed
from evgram.belief import Floats
from evgram.kernels import kernel
from evgram.scene.camera import unproject
from evgram.scene.classes import VOID
from evgram.scene.depth import find_disparity, fit_ground, fit_surface, height_above, pixel_moments
from evgram.scene.light import grey, neutral
from evgram.scene.scene import Scene, nearest, resample
from evgram.scene.slic import slic

Ints = NDArray[np.integer[Any]]

SEGMENT_PIXELS = 1242 * 375 / 9000  # so that a KITTI frame has 9000 segments
MAX_PIXELS = 750_000  # a larger image is scaled down to this, unless more segments are asked for
MAX_SEGMENTS = 250_000
MAX_PIECES = 2  # into which a map of regions cuts a segment, on average
COLOURLESS = 0.5  # the mean size of a* and b* below which an image is grey
FARTHEST = 150.0  # metres: stereo cannot tell larger depths apart


def _to_lab(image: NDArray[np.uint8]) -> Floats:
    """RGB to CIELAB."""
    rgb = np.divide(image, 255, dtype=np.float32, order="C")
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab, rgb), np.float32)


def _ranks(keys: Ints) -> Ints:
    """Number the distinct keys from 0, in their order."""
    return (np.cumsum(np.bincount(keys.ravel()) > 0) - 1)[keys]


def _cut(ids: Ints, regions: Ints) -> Ints:
    """Cut each segment by regions. Past `MAX_PIECES`, the smallest pieces stay with the largest."""
    regions = _ranks(regions.astype(np.intp) - regions.min())
    pieces = _ranks(ids * (regions.max() + 1) + regions)
    sizes = np.bincount(pieces.ravel())
    segment, by_size = np.empty_like(sizes), np.argsort(sizes, kind="stable")
    segment[pieces] = ids
    largest = np.empty(ids.max() + 1, np.intp)
    largest[segment[by_size]] = by_size
    joined, crumbs = np.arange(len(sizes)), by_size[: -MAX_PIECES * len(largest)]
    joined[crumbs] = largest[segment[crumbs]]
    return _ranks(joined)[pieces]


@dataclass(frozen=True, eq=False, repr=False)
class Segments:
    """A scene cut into superpixels, and what is measured on each. `Segments.of` cuts one.

    Each measurement is made on first use. Those that need depth are NaN where it is unknown.

    Parameters
    ----------
    scene : Scene
        The scene as it is parsed, which may be scaled down.
    ids : (rows, columns) ndarray of int
        The segment of each pixel of `scene`, numbered from 0 with no gaps.
    disparity : (rows, columns) ndarray, optional
        Disparity in pixels, with NaN for unknown.
    unscaled : Scene, optional
        The scene before it was scaled down.
    balanced : bool
        Whether colours are measured with the white balance and the exposure undone.
    """

    scene: Scene
    ids: Ints
    disparity: Floats | None = None
    unscaled: Scene | None = None
    balanced: bool = False

    @classmethod
    def of(
        cls,
        scene: Scene,
        seconds: dict[str, float] | None = None,
        count: int | None = None,
        along: Iterable[Ints] = (),
        balanced: bool = False,
    ) -> Self:
        """Return the segments that SLIC cuts, with the disparity of the stereo pair if any.

        Parameters
        ----------
        scene : Scene
            The scene. It is scaled down to 750,000 pixels, or 52 a segment if that is more.
        seconds : dict, optional
            The time taken is added to its keys "segments" and "stereo".
        count : int, optional
            About how many segments to cut: at most 250,000, and one for every 4 pixels. By
            default there is one for every 52 pixels, which is 9000 on a KITTI frame.
        along : iterable of (rows, columns) ndarray of int
            Maps of regions that span the image, at any resolution. The segments are also cut along
            their borders.
        balanced : bool
            Whether to undo the white balance and the exposure, as trained models do.
        """
        seconds = {} if seconds is None else seconds
        most = min(MAX_SEGMENTS, int(np.prod(scene.shape)) // 4)
        if count is not None and not 1 <= count <= most:
            raise ValueError(f"{scene.name} can be cut into 1 to {most:,} segments, not {count:,}.")
        with timed(seconds, "segments"):
            small = scene.shrunk(max(MAX_PIXELS, round((count or 0) * SEGMENT_PIXELS)))
            count = count or round(np.prod(small.shape) / SEGMENT_PIXELS)
            image = neutral(small.image) if balanced else small.image
            ids: Ints = slic(lab := _to_lab(image), count).astype(np.intp)
            for regions in along:
                ids = _cut(ids, resample(regions, small.shape))
            if small.mask is not None and not small.mask.all():  # what it leaves out is the last
                ids = _ranks(np.where(small.mask, ids, ids.max() + 1))
        with timed(seconds, "stereo"):
            disparity = find_disparity(small)
            if disparity is not None and small.mask is not None:
                disparity[~small.mask] = np.nan
        vars(segments := cls(small, ids, disparity, scene, balanced)).update(image=image, lab=lab)
        return segments

    def without_colour(self) -> Self:
        """Return the same segments of the scene's image in grey."""
        return replace(self, scene=replace(self.scene, image=grey(self.scene.image)))

    def without_disparity(self) -> Self:
        """Return the same segments with no depth from stereo."""
        kept = "area", "centre", "image", "lab", "colour", "_contacts", "neighbourhood"
        vars(result := replace(self, disparity=None)).update(
            {name: value for name, value in vars(self).items() if name in kept}
        )
        return result

    def with_map_of(self, other: Scene) -> Self:
        """Return the same segments with another map and pose. Nothing is cut or measured again.

        Parameters
        ----------
        other : Scene
            The scene whose `map` and `pose` to take. Nothing else of it is read.
        """
        result = replace(self)
        vars(result).update(  # no measurement depends on the map or the pose
            vars(self),
            scene=replace(self.scene, map=other.map, pose=other.pose),
            unscaled=replace(self.original, map=other.map, pose=other.pose),
        )
        return result

    @property
    def original(self) -> Scene:
        """The scene as it was given, at its full size."""
        return self.unscaled or self.scene

    @property
    def zoom(self) -> float:
        """How many pixels of the `original` one of `scene` spans, along a side."""
        return self.original.shape[1] / self.scene.shape[1]

    @cached_property
    def masked(self) -> bool:
        """Whether the last segment is all that the scene's `mask` leaves out. It has no edges."""
        mask = self.scene.mask
        return mask is not None and np.array_equal(~mask, self.ids == len(self) - 1)

    def _at(self, row: int | Ints, column: int | Ints) -> Any:
        """The segments at pixels of the `original` scene."""
        rows, columns = map(nearest, self.ids.shape, self.original.shape)
        return self.ids[rows[row], columns[column]]

    def __len__(self) -> int:
        return len(self.area)

    def __repr__(self) -> str:
        return f"Segments({len(self)} of {self.scene.name})"

    def _total(self, image: NDArray[Any]) -> Floats:
        """Each segment's sum of values that broadcast to the shape of `ids`."""
        return np.bincount(self.ids.ravel(), np.broadcast_to(image, self.ids.shape).ravel()) * 1.0

    def mean(self, grid: NDArray[Any]) -> Floats:
        """Return the mean of an array over each segment, as (segments, n).

        Parameters
        ----------
        grid : (rows, columns, n) ndarray
            Values that span the whole image, at any resolution.
        """
        size = grid.shape[0] * grid.shape[1]
        cells = resample(np.arange(size).reshape(grid.shape[:2]), self.ids.shape).ravel()
        pixels = np.ones(len(cells), np.float32), (self.ids.ravel(), cells)
        return coo_array(pixels, (len(self), size)) @ grid.reshape(size, -1) / self.area[:, None]

    @cached_property
    def area(self) -> Ints:
        """Each segment's number of pixels."""
        return np.bincount(self.ids.ravel())

    @cached_property
    def centre(self) -> Floats:
        """Each segment's mean pixel (u, v): (segments, 2)."""
        v, u = np.ogrid[: self.ids.shape[0], : self.ids.shape[1]]
        return np.column_stack([self._total(u), self._total(v)]) / self.area[:, None]

    @cached_property
    def image(self) -> NDArray[np.uint8]:
        """The scene's RGB image, in neutral light if the segments are `balanced`."""
        return neutral(self.scene.image) if self.balanced else self.scene.image

    @cached_property
    def lab(self) -> Floats:
        """The `image` in CIELAB: (rows, columns, 3)."""
        return _to_lab(self.image)

    @cached_property
    def colourless(self) -> bool:
        """Whether the `image` is grey."""
        return bool(np.abs(self.lab[::8, ::8, 1:]).mean() < COLOURLESS)

    @cached_property
    def colour(self) -> Floats:
        """The mean CIELAB colour: (segments, 3)."""
        return np.column_stack([self._total(self.lab[..., i]) / self.area for i in range(3)])

    @cached_property
    def _contacts(self) -> tuple[Ints, Ints]:
        ids, columns, keys = np.asarray(self.ids, np.int64).ravel(), self.ids.shape[1], []
        for side, step in enumerate([columns, 1]):
            differs = ids[:-step] != ids[step:]
            differs[columns - 1 :: columns] &= not side  # a row's end does not touch the next row
            a, b = ids[pixels := np.flatnonzero(differs)], ids[pixels + step]
            pair = np.minimum(a, b) * len(self) + np.maximum(a, b)
            keys.append(4 * pair + 2 * side + (a > b))
        keys_seen, counts = np.unique(np.concatenate(keys), return_counts=True)
        pairs, edge = np.unique(keys_seen // 4, return_inverse=True)
        sides = np.zeros((len(pairs), 4), int)
        sides[edge, keys_seen % 4] = counts
        return np.column_stack(np.divmod(pairs, len(self))), sides

    @cached_property
    def edges(self) -> Ints:
        """The pairs i < j of segments that touch: (edges, 2)."""
        return self._contacts[0][self._contacts[0][:, 1] < len(self) - self.masked]

    @cached_property
    def sides(self) -> Ints:
        """For each edge, along how many pixels i is above, below, left of and right of j."""
        return self._contacts[1][self._contacts[0][:, 1] < len(self) - self.masked]

    @cached_property
    def perimeter(self) -> Floats:
        """The length of each segment's outline in pixels, the image's border included."""
        pairs, sides = self._contacts
        inner = np.bincount(pairs.ravel(), sides.sum(axis=1).repeat(2), len(self))
        border = np.concatenate([*self.ids[[0, -1]], *self.ids.T[[0, -1]]])
        return inner + np.bincount(border, minlength=len(self)) * 1.0

    @cached_property
    def neighbourhood(self) -> csr_array:
        """The matrix that averages each segment with its neighbours: (segments, segments)."""
        own = np.arange(len(self))
        i, j = np.vstack([self.edges, self.edges[:, ::-1], np.column_stack([own, own])]).T
        return coo_array(((1 / np.bincount(i))[i].astype(np.float32), (i, j))).tocsr()

    @cached_property
    def coverage(self) -> Floats:
        """The share of each segment's pixels that have a disparity."""
        if self.disparity is None:
            return np.zeros(len(self))
        return self._total(np.isfinite(self.disparity)) / self.area

    @cached_property
    def points(self) -> Floats:
        """Each segment's centre at its median depth, in the camera frame: (segments, 3)."""
        if self.disparity is None or (camera := self.scene.camera) is None:
            return np.full((len(self), 3), np.nan)
        known = np.isfinite(self.disparity)
        disparity = medians(self.ids[known], self.disparity[known], len(self))
        disparity[self.coverage < 0.25] = np.nan
        scale = camera.focal * camera.baseline
        return unproject(camera, self.centre, scale / np.maximum(disparity, scale / FARTHEST))

    @cached_property
    def scale(self) -> Floats:
        """How many pixels a metre spans, at each segment's depth."""
        return (self.scene.camera.focal if self.scene.camera else np.nan) / self.points[:, 2]

    @cached_property
    def ground(self) -> Floats | None:
        """The ground y = a x + b z + c in the level frame, as (a, b, c), if stereo sees it."""
        camera = self.scene.camera
        return fit_ground(camera.level(self.points), camera) if camera else None

    @cached_property
    def elevation(self) -> Floats:
        """Metres above `ground`, or above a level road under the camera if there is none."""
        if (camera := self.scene.camera) is None:
            return np.full(len(self), np.nan)
        plane = np.array([0, 0, camera.height]) if self.ground is None else self.ground
        return height_above(plane, camera.level(self.points))

    @cached_property
    def surface(self) -> Floats:
        """The slant and roughness of each segment, alone and with neighbours: (segments, 6)."""
        if self.disparity is None or (camera := self.scene.camera) is None:
            return np.full((len(self), 6), np.nan)
        own = pixel_moments(self.disparity, self.ids, camera)
        return np.hstack([fit_surface(own, camera), fit_surface(self.neighbourhood @ own, camera)])

    def pixel_counts(self, labels: Ints, classes: int) -> Ints:
        """Return the number of pixels of each class in each segment, as (segments, classes).

        Parameters
        ----------
        labels : (rows, columns) ndarray of int
            Each pixel's class, in the shape of `ids`. Void pixels are not counted.
        classes : int
            The number of classes.
        """
        known = (labels != VOID) & (self.ids < len(self) - self.masked)
        if (highest := labels[known].max(initial=0)) >= classes:
            raise ValueError(f"{self.scene.name}: label {highest} is past the {classes} classes.")
        cells = self.ids[known].astype(np.int64) * classes + labels[known]
        return np.bincount(cells, minlength=len(self) * classes).reshape(-1, classes)


def medians(groups: Ints, values: Floats, count: int) -> Floats:
    """The median of the values in each of `count` groups; NaN where there is none."""
    low = float(values.min(initial=0))
    span = float(values.max(initial=0)) - low + 1
    ordered = groups * np.float64(span)
    ordered += values - low
    ordered.sort()  # by group, then by value
    sizes = np.bincount(groups, minlength=count)
    present, start = np.flatnonzero(sizes), (np.cumsum(sizes) - sizes)[sizes > 0]
    middle = ordered[start + (sizes[present] - 1) // 2] + ordered[start + sizes[present] // 2]
    result = np.full(count, np.nan)
    result[present] = middle / 2 - present * span + low
    return result


def components(count: int, edges: Ints, values: Ints | None = None) -> Ints:
    """Number the connected components of a graph from 0, in the order of their first nodes.

    Given the nodes' `values`, only the edges (n, 2) between equal ones count.
    """
    numbers, values = np.arange(count), np.zeros(count, int) if values is None else values
    _join(*(np.require(x, np.int64, ["C", "W"]) for x in (edges, values)), numbers)
    return numbers


@kernel()
def _join(edges: Ints, values: Ints, parent: Ints) -> None:
    """Union-find, in which each node points to an earlier one. SciPy's setup costs more."""
    for e in range(len(edges)):
        i, j = edges[e, 0], edges[e, 1]
        while values[i] == values[j] and parent[i] != parent[j]:  # Rem's algorithm
            if parent[i] < parent[j]:
                i, j = j, i
            above, parent[i] = parent[i], parent[j]
            i = above
    count = 0
    for i in range(len(parent)):
        first = parent[i] == i
        parent[i] = count if first else parent[parent[i]]
        count += first


def sum_by(
    groups: Ints, values: NDArray[Any], count: int, weights: NDArray[Any] | None = None
) -> Floats:
    """Add up the rows of `values` (n, columns) that share a group: (count, columns)."""
    rows = np.arange(len(groups) + 1)
    kind = np.float32 if values.dtype == np.float32 else float  # spares a copy of the values
    weights = np.ones(len(groups), kind) if weights is None else weights.astype(kind)
    return csr_array((weights, groups, rows), (len(groups), count)).T @ values
