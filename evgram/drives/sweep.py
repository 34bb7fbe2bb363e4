"""What one frame says of the cells around it, seen from above.

A plan has x to the right and z ahead, in metres from the camera. Cells are counted east and north
from the origin of a UTM zone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.maps.projection import axes_of, on_ground, place_of
from evgram.parse import Parse
from evgram.scene import VOID, Camera, Ints, Pose
from evgram.scene.camera import unproject
from evgram.scene.depth import fit_ground, height_above
from evgram.scene.streetmap import Grid

# The layers of evidence. Those of the classes follow them.
FREE, OCCUPIED = 0, 1
CLEAR, WALL = 2, 3  # sight passes over the cell, higher than cars; a building stands on it
LAYERS = 4

LOW, TALL, HIGH = 0.35, 1.9, 2.6  # metres above the ground: kerbs, cars, and what overhangs
SECTORS = 720  # around the camera
LOOSE = 0.3  # metres of error in a pose, above which the map corrects it

WALL_POINTS = 30  # the correlated points of the walls in view count as this many


class Sensor(NamedTuple):
    reach: float  # metres
    mass: float  # of what it sees nearby; it falls to a third at its reach


LIDAR, STEREO, ONE_CAMERA = Sensor(40, 0.95), Sensor(30, 0.9), Sensor(20, 0.8)


@dataclass(frozen=True, eq=False)
class Sweep:
    """Simple masses about some cells."""

    place: Floats  # the camera's easting, northing and yaw
    cells: Ints  # (cells, 2)
    masses: Floats  # (cells, `LAYERS` + classes)


def sweep(parse: Parse, grid: Grid, cell: float) -> Sweep:
    """From the LiDAR, or else from stereo, or else from the ground plane."""
    camera, classes = parse.segments.scene.camera, parse.classes
    assert camera
    ground = np.isin(classes.names, classes.placed("ground"))
    flat = np.isin(classes.names, classes.placed("ground", "either"))
    sensor, points, plane = _points(parse, ground)

    plan, up = points[:, ::2], height_above(plane, points)
    label, belief = _labels_at(parse, points)
    sky = np.append(np.isin(classes.names, classes.placed("sky")), False)[label]
    plan, up, label, belief = (x[~sky & (up > -1)] for x in (plan, up, label, belief))
    away = np.hypot(*plan.T)
    built = np.append(classes.called("building"), False)[label] & (belief > 0.3)
    wall = built if sensor is ONE_CAMERA else built & (up > (TALL if sensor is LIDAR else HIGH))
    place = place_of(grid, _pose(parse, plan[wall & (away < sensor.reach)], sensor), camera)

    side, axes = int(sensor.reach / cell) + 1, axes_of(place[2])
    corner, shape = np.floor(place[:2] / cell).astype(int) - side, (2 * side + 1,) * 2
    centres = ((np.indices(shape).reshape(2, -1).T + corner + 0.5) * cell - place[:2]) @ axes.T
    ranges = np.hypot(*centres.T)
    masses = np.zeros((len(centres), LAYERS + len(classes)), np.float32)
    near = away < sensor.reach
    at = np.floor((plan @ axes + place[:2]) / cell).astype(int) - corner
    at = np.ravel_multi_index(tuple(at.T), shape, mode="clip")
    least = 0.5 + 60 * cell / ranges.clip(3) if sensor is STEREO else 2 if sensor is LIDAR else 1

    def filled(chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The cells with more of these points than a stray match gives."""
        return np.bincount(at[chosen & near], minlength=len(centres)) >= least

    def in_sight(blocking: NDArray[np.bool_], seen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The cells between the nearest and the farthest point `seen`, before all that blocks."""
        sector, own = _sectors(plan), _sectors(centres)
        first, last, block = np.full((3, SECTORS), [[np.inf], [0], [np.inf]])
        np.minimum.at(first, sector[seen], away[seen])
        np.maximum.at(last, sector[seen], away[seen])
        solid = blocking & (filled(blocking)[at] | ~near)
        np.minimum.at(block, sector[solid], away[solid])
        block = np.min([np.roll(block, n) for n in (-1, 0, 1)], axis=0) - cell
        return (ranges >= first[own]) & (ranges <= np.minimum(last, block)[own])

    low = up < LOW + 0.005 * away
    standing = ~low & (up < HIGH)
    occupied = filled(standing)
    beside = cv2.dilate(occupied.reshape(shape).astype(np.uint8), np.ones((3, 3))).ravel() > 0
    free = (in_sight(standing, low) | filled(low)) & ~beside
    over = in_sight((up > TALL) & (up < HIGH + 1), up < HIGH + 1)
    clear = free if sensor is ONE_CAMERA else over
    masses[:, :LAYERS] = np.column_stack([free, occupied, clear, filled(wall)])

    # An occupied cell has the classes of its points. A free one has that of its pixel.
    voting = standing & near & (label >= 0)
    np.add.at(masses, (at[voting], LAYERS + label[voting]), belief[voting])
    counts = np.bincount(at[standing & near], minlength=len(centres))
    masses[:, LAYERS:] *= (occupied / np.maximum(counts, 1))[:, None] * ~ground
    x, z = centres[open_cells := np.flatnonzero((free | filled(low)) & ~occupied)].T
    label, belief = _labels_at(parse, np.column_stack([x, plane @ [x, z, np.ones(len(x))], z]))
    masses[open_cells, LAYERS + label.clip(0)] = belief * np.append(flat, False)[label]

    fading = (1 - (ranges / sensor.reach) ** 2 * 2 / 3) * (ranges < sensor.reach)
    masses *= sensor.mass * fading[:, None]
    kept = np.flatnonzero(masses.any(axis=1))
    return Sweep(place, np.column_stack(np.unravel_index(kept, shape)) + corner, masses[kept])


def _pose(parse: Parse, walls: Floats, sensor: Sensor) -> Pose:
    """The frame's pose. A loose one is moved until the walls (n, 2) in view meet the map's."""
    pose, aligned = parse.scene.pose, parse.sighting
    assert pose
    exact = np.trace(np.array(pose.covariance)[:2, :2]) < 2 * LOOSE**2
    if exact or not aligned or aligned.fit.walls < 0.5:
        return pose
    if sensor is ONE_CAMERA or len(walls) < 50:
        return aligned.pose
    # The alignment allows for the map's own error, and so leaves more play than a survey can bear.
    rng, shifts = np.random.default_rng(0), aligned.fit.shifts
    walls, mean, spread = rng.choice(walls, 300), shifts.mean(axis=0), shifts.std(axis=0) + 1e-4
    best = np.zeros((1, 3))
    for scale in 1, 0.4, 0.15:
        tried = best.mean(axis=0) + scale * rng.normal(size=(150, 3))
        gaps = np.nan_to_num(aligned.plan.look_up(walls, mean + spread * tried)[..., 0], nan=9)
        cost = (
            WALL_POINTS * (gaps**2 / (gaps**2 + LOOSE**2)).mean(axis=1) + (tried**2).sum(axis=1) / 2
        )
        best = tried[np.argsort(cost)[:8]]
    return aligned.plan.pose(mean + spread * best, aligned.view.camera)


def _sectors(plan: Floats) -> Ints:
    return (np.arctan2(*plan.T) * SECTORS / (2 * np.pi) % SECTORS).astype(int) % SECTORS


def _points(parse: Parse, ground: NDArray[np.bool_]) -> tuple[Sensor, Floats, Floats]:
    """The best sensor, its points (n, 3) in the level frame, and the ground plane there."""
    segments, scene, camera = parse.segments, parse.segments.scene, parse.segments.scene.camera
    assert camera
    level = np.array([0, 0, camera.height])
    if scene.lidar is not None and len(scene.lidar):
        points = camera.level(scene.lidar[np.isfinite(scene.lidar).all(axis=1)])
        points = points[np.hypot(points[:, 0], points[:, 2]) > 3]  # the rest is the vehicle
        return LIDAR, points, level if (plane := fit_ground(points, camera)) is None else plane
    if segments.disparity is not None:
        v, u = np.nonzero(segments.disparity[::3, ::3] > 0.5)
        depth = camera.focal * camera.baseline / segments.disparity[3 * v, 3 * u]
        points = camera.level(unproject(camera, 3.0 * np.column_stack([u, v]), depth))
        return STEREO, points, level if segments.ground is None else segments.ground
    pixels = np.append(ground, False)[_indices(parse)][segments.ids]
    return ONE_CAMERA, _on_the_plane(camera, pixels), level


def _on_the_plane(camera: Camera, ground: NDArray[np.bool_]) -> Floats:
    """Pixels of the ground lie on a level road, and whatever is just above them stands on it."""
    v, u = np.nonzero(ground[1:, ::2])
    x, z = on_ground(camera.rays(np.column_stack([2.0 * u, v + 1])), camera.height).T
    feet = ~ground[v, 2 * u]
    points = np.column_stack([x, camera.height - 2 * LOW * feet, z])
    return points[np.isfinite(z)]


def _indices(parse: Parse) -> Ints:
    """Each segment's label, or −1."""
    return np.where(parse.segment_labels == VOID, -1, parse.segment_classes)


def _labels_at(parse: Parse, points: Floats) -> tuple[Ints, Floats]:
    """The label and its belief at points of the level frame. Outside the image they are −1, 0."""
    ids, camera = parse.segments.ids, parse.segments.scene.camera
    assert camera
    own = points @ camera.levelling
    with np.errstate(divide="ignore", invalid="ignore"):
        pixels = np.rint(camera.project(own))
    inside = (own[:, 2] > 0.5) & ((pixels >= 0) & (pixels < ids.shape[::-1])).all(axis=1)
    segment = np.full(len(points), -1)
    segment[inside] = ids[*pixels[inside].astype(int).T[::-1]]
    return np.append(_indices(parse), -1)[segment], np.append(parse.segment_beliefs, 0)[segment]
