"""The map around a camera: seen from above as a `Plan`, and projected into the image.

A plan has x to the right and z ahead, in metres, from where the pose puts the camera. A shift
(x, z, turn) is another pose in those coordinates; its turn is anticlockwise, in radians.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.kernels import kernel
from evgram.scene import Camera, Pose
from evgram.scene.streetmap import CANOPIES, MAJOR_ROADS, SERVICE_ROADS, Grid, StreetMap, areas_near

LAYERS = "nothing", "vegetation", "rail", "sidewalk", "road", "building"  # later ones lie on top
SAMPLES = 32  # poses drawn to blur the map
REACH = 150.0  # metres: nothing farther is drawn
NEAR = 0.5  # metres: the near plane
# The raster of the ground: a cell's side in metres, the first cell's x and z, and the shape.
CELL, CORNER, SIZE = 0.25, np.array([-70.0, -20.0]), (560, 560)

# The ground types in that raster. Each is a layer of the map, or only some of its kinds.
MARKS = {
    "sidewalk": ("sidewalk", None),
    "vegetation": ("vegetation", None),
    "rail": ("rail", None),
    "major road": ("road", [f"{kind}{link}" for kind in MAJOR_ROADS for link in ("", "_link")]),
    "service road": ("road", list(SERVICE_ROADS)),
    "housing": ("land use", ["residential"]),
    "business": ("land use", ["commercial", "industrial", "retail"]),
}


@dataclass(frozen=True, eq=False)
class Plan:
    """The part of a map around a camera, in the camera's own coordinates."""

    areas: StreetMap  # those within REACH
    place: Floats  # the camera's easting, northing and yaw on the map's grid
    covariance: Floats  # (3, 3) of a shift

    @classmethod
    def of(cls, street_map: StreetMap, pose: Pose, camera: Camera) -> Self:
        place, turn = place_of(street_map.grid, pose, camera), np.eye(3)
        turn[:2, :2] = axes_of(place[2])
        on_grid = np.isfinite(place).all()
        areas = areas_near(street_map, place[:2], REACH) if on_grid else street_map[:0]
        return cls(areas, place, turn @ np.array(pose.covariance) @ turn.T)

    def pose(self, shifts: Floats, camera: Camera) -> Pose:
        """The mean and covariance of shifts (n, 3), as a pose of the camera's vehicle."""
        moves = np.column_stack([shifts[:, :2] @ axes_of(self.place[2]), shifts[:, 2]])
        place = self.place + moves.mean(axis=0) - [0, 0, camera.pan]
        ahead, left = camera.offset
        place[:2] -= np.array([-left, ahead]) @ axes_of(place[2])
        return self.areas.grid.pose(place, np.cov(moves.T))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Shifts (count, 3) drawn from the pose's covariance, in opposite pairs."""
        half = rng.multivariate_normal(np.zeros(3), self.covariance, (count + 1) // 2)
        return np.vstack([half, -half])[:count]

    @cached_property
    def shapes(self) -> NDArray[np.object_]:
        """The areas' polygons in the plan's frame."""
        origin, axes = self.place[:2], axes_of(self.place[2])
        return shapely.transform(self.areas.shapes, lambda points: (points - origin) @ axes.T)

    @cached_property
    def walls(self) -> Floats:
        """The walls (n, 6): x and z of each end, then the heights of the underside and top."""
        built = self.areas.layers == "building"
        rings, building = shapely.get_rings(self.shapes[built], return_index=True)
        points, ring = shapely.get_coordinates(rings, return_index=True)
        heights = self.areas.heights[built][building[ring[1:]]]
        return np.hstack([points[:-1], points[1:], heights])[ring[:-1] == ring[1:]]

    @cached_property
    def _rings(self) -> tuple[list[NDArray[np.int32]], NDArray[np.intp]]:
        """Each ring in sixteenths of a cell, and the area that it belongs to."""
        rings, area = shapely.get_rings(self.shapes, return_index=True)
        points, ring = shapely.get_coordinates(rings, return_index=True)
        cells = np.rint(16 * (points - CORNER) / CELL).astype(np.int32)
        return np.split(cells, np.flatnonzero(np.diff(ring)) + 1), area

    def _paint(self, layer: str, kinds: list[str] | None = None) -> NDArray[np.uint8]:
        chosen = (self.areas.layers == layer) & ~np.isin(self.areas.kinds, [*CANOPIES])
        chosen &= np.isin(self.areas.kinds, kinds) if kinds else True
        mask, (rings, area) = np.zeros(SIZE, np.uint8), self._rings
        for a in np.flatnonzero(chosen):  # one at a time, or overlaps would cancel
            own = rings[area.searchsorted(a) : area.searchsorted(a, "right")]
            cv2.fillPoly(mask, own, (1,), shift=4)
        return mask

    @cached_property
    def distances(self) -> Floats:
        """The signed distance to a building and to a road, negative inside: (rows, columns, 2)."""

        def signed(mask: NDArray[np.uint8]) -> Floats:
            outside, inside = (cv2.distanceTransform(m, cv2.DIST_L2, 3) for m in (1 - mask, mask))
            # The cells that an outline passes through are painted, and so lie at 0.
            return CELL * (outside - np.maximum(inside - 1, 0)).clip(-200, 200)

        return np.dstack([signed(self._paint(layer)) for layer in ("building", "road")])

    @cached_property
    def marks(self) -> NDArray[np.uint8]:
        """A raster of bit masks, in which bit k is set on the kth ground type of `MARKS`."""
        bits = [self._paint(*mark) << k for k, mark in enumerate(MARKS.values())]
        return np.bitwise_or.reduce(bits)

    def look_up(self, points: Floats, shifts: Floats) -> Floats:
        """`distances` at points (n, 2) seen from each shift: (shifts, n, 2). NaN off the raster."""
        return _remap(self.distances, points, shifts, cv2.INTER_LINEAR, np.nan)

    def marked(self, points: Floats, shifts: Floats) -> Floats:
        """For what share of the shifts each point lies on each of `MARKS`: (n, marks)."""
        bits = _remap(self.marks, points, shifts, cv2.INTER_NEAREST, 0)
        counts = [(bits >> k & 1).sum(axis=0, dtype=np.uint16) for k in range(len(MARKS))]
        return np.column_stack(counts) / np.float32(len(shifts))

    def cast(self, rays: Floats, height: float, shifts: Floats, endless: bool = False) -> Floats:
        """The depth z at which each ray meets a wall, or infinity: (shifts, rays).

        A ray (x / z, rise / z) leaves the camera, which is `height` above the ground. With
        `endless`, only the walls that stand on the ground count, and they have no top or underside.
        """
        walls = self.walls
        if endless:
            walls = walls[walls[:, 4] == 0]
            walls[:, 4:] = -np.inf, np.inf
        order = np.argsort(rays[:, 0])
        depths = np.full((len(shifts), len(rays)), REACH)
        slopes, rises = np.ascontiguousarray(rays[order].T, float)
        _cast(walls, slopes, rises, float(height), np.ascontiguousarray(shifts), depths)
        depths = np.where(depths < REACH, depths, np.inf).astype(np.float32)
        return depths.take(np.argsort(order), axis=1)


def place_of(grid: Grid, pose: Pose, camera: Camera) -> Floats:
    """The camera's easting, northing and yaw on the grid."""
    place, (ahead, left) = grid.place(pose), camera.offset
    return place + np.append(np.array([-left, ahead]) @ axes_of(place[2]), camera.pan)


def axes_of(yaw: float) -> Floats:
    """The directions to the right and ahead, as rows."""
    return np.array([[np.sin(yaw), -np.cos(yaw)], [np.cos(yaw), np.sin(yaw)]])


def _remap(raster: NDArray, points: Floats, shifts: Floats, method: int, outside: float) -> NDArray:
    """Sample a raster at points (n, 2), as seen from each shift."""
    cos, sin = np.cos(shifts[:, 2]), np.sin(shifts[:, 2])
    rows = np.array([[cos, -sin, shifts[:, 0] - CORNER[0]], [sin, cos, shifts[:, 1] - CORNER[1]]])
    known = np.vstack([np.nan_to_num(points.T, nan=1e5).clip(-1e5, 1e5), np.ones(len(points))])
    maps = (rows.mT / CELL).astype(np.float32) @ known.astype(np.float32)
    parts = np.array_split(maps, len(points) // 30_000 + 1, axis=2)  # OpenCV's limit is 32,767
    read = [cv2.remap(raster, x, z, method, borderValue=(outside,) * 4) for x, z in parts]
    return np.hstack(read)


@kernel()
def _cast(
    walls: Floats, slopes: Floats, rises: Floats, height: float, shifts: Floats, depths: Floats
) -> None:
    """Lower `depths` (shifts, rays) to the nearest walls. The rays are sorted by slope."""
    for s in range(len(shifts)):
        x, z, cos, sin = shifts[s, 0], shifts[s, 1], np.cos(shifts[s, 2]), np.sin(shifts[s, 2])
        nearest = depths[s]
        for w in range(len(walls)):
            ax, az, bx, bz = walls[w, 0] - x, walls[w, 1] - z, walls[w, 2] - x, walls[w, 3] - z
            x0, z0 = ax * cos + az * sin, az * cos - ax * sin
            x1, z1 = bx * cos + bz * sin, bz * cos - bx * sin
            if z0 > z1:
                x0, z0, x1, z1 = x1, z1, x0, z0
            if z1 <= NEAR:
                continue
            if z0 < NEAR:  # clip the wall at the near plane
                x0, z0 = x0 + (x1 - x0) * (NEAR - z0) / (z1 - z0), NEAR
            first = np.searchsorted(slopes, min(x0 / z0, x1 / z1))
            last = np.searchsorted(slopes, np.nextafter(max(x0 / z0, x1 / z1), np.inf))
            dx, dz, base, top = x1 - x0, z1 - z0, walls[w, 4], walls[w, 5]
            for i in range(np.uint64(first), np.uint64(last)):
                depth = (z0 * dx - x0 * dz) / (dx - slopes[i] * dz)
                up = height + rises[i] * depth
                hit = (depth < nearest[i]) & (depth > 0) & (up >= base) & (up <= top)
                nearest[i] = depth if hit else nearest[i]


class Projection(NamedTuple):
    """The map as seen from one pose. `project` explains the fields."""

    layers: NDArray[np.uint8]
    depth: Floats


def on_ground(rays: Floats, height: float) -> Floats:
    """Where each ray meets the ground, as x and z; NaN if it does not, within reach."""
    depth = height / np.maximum(-rays[:, 1], 1e-9)
    depth[(depth > REACH) | (depth < NEAR)] = np.nan
    return np.column_stack([rays[:, 0] * depth, depth])


def grid_of(shape: tuple[int, int], step: int = 1) -> Floats:
    """Every `step`th pixel of an image: (rows, columns, 2)."""
    return np.dstack(np.meshgrid(*(np.arange(step // 2, n, step) for n in shape[::-1]))) * 1.0


def project(
    street_map: StreetMap, pose: Pose, camera: Camera, shape: tuple[int, int]
) -> Projection:
    """Draw the map as a camera sees it, with flat ground, from 0.5 m to 150 m ahead.

    Parameters
    ----------
    street_map, pose, camera : StreetMap, Pose and Camera
        The map, the vehicle's pose, which is taken as exact, and the camera with its mounting.
    shape : tuple of int
        The image's rows and columns.

    Returns
    -------
    layers : (rows, columns) ndarray of uint8
        The nearest surface at each pixel, as an index into `LAYERS`.
    depth : (rows, columns) ndarray
        Metres ahead to the nearest wall or the ground, or infinity. The two are a named tuple.
    """
    plan, seen = Plan.of(street_map, pose, camera), camera.rays(grid_of(shape).reshape(-1, 2))
    ground, layers = on_ground(seen, camera.height), np.zeros(len(seen), np.uint8)
    for index, layer in enumerate(LAYERS[1:-1], 1):
        area = shapely.union_all(plan.shapes[plan.areas.layers == layer])
        layers[shapely.contains_xy(area, ground)] = index
    wall = plan.cast(seen, camera.height, np.zeros((1, 3)))[0]
    layers[np.isfinite(wall)] = LAYERS.index("building")
    return Projection(layers.reshape(shape), np.fmin(wall, ground[:, 1]).reshape(shape))


def blurred(
    street_map: StreetMap, pose: Pose, camera: Camera, pixels: Floats, samples: int = SAMPLES
) -> Floats:
    """Return how often each pixel shows each of `LAYERS`, as shares of shape (..., 6).

    The map's projection is averaged over poses drawn from the pose's covariance. The ground is
    read from a raster of 0.25 m, which reaches 120 m ahead and 70 m to each side.

    Parameters
    ----------
    street_map, pose, camera : StreetMap, Pose and Camera
        As for `project`.
    pixels : (..., 2) ndarray
        The pixels (u, v) to look at.
    samples : int
        How many poses to draw. The draw is seeded.
    """
    plan = Plan.of(street_map, pose, camera)
    shifts = plan.sample(samples, np.random.default_rng(0))
    return shares(plan, camera, pixels.reshape(-1, 2), shifts).reshape(*pixels.shape[:-1], -1)


def shares(plan: Plan, camera: Camera, pixels: Floats, shifts: Floats) -> Floats:
    """The share of the shifts from which each pixel shows each layer: (pixels, LAYERS)."""
    seen = camera.rays(pixels)
    ground = on_ground(seen, camera.height)
    marks = _remap(plan.marks, ground, shifts, cv2.INTER_NEAREST, 0)
    layers = np.zeros_like(marks)
    for index, layer in enumerate(LAYERS[1:-2], 1):
        layers[marks >> list(MARKS).index(layer) & 1 > 0] = index
    layers[plan.look_up(ground, shifts)[..., 1] <= 0] = LAYERS.index("road")
    layers[np.isfinite(plan.cast(seen, camera.height, shifts))] = LAYERS.index("building")
    return np.column_stack([(layers == index).mean(axis=0) for index in range(len(LAYERS))])
