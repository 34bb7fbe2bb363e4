"""Where each segment lies in the map: against the walls along its ray, and in plan view."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d

from evgram.belief import Floats
from evgram.maps.alignment import Alignment, Seen
from evgram.maps.plan import REACH, Plan
from evgram.maps.projection import on_ground
from evgram.scene import Camera, Classes, Segments
from evgram.scene.segments import sum_by

TRUSTED_DEPTH = 45.0  # metres: farther points do not help to align the map


@dataclass(frozen=True, eq=False)
class View:
    """The segments as rays and points above the ground, with the other sources' probabilities."""

    segments: Segments
    camera: Camera
    classes: Classes
    shares: Floats  # (segments, classes)

    @cached_property
    def sight(self) -> tuple[Floats, float]:
        """Each segment's ray, and the camera's height: over stereo's ground, if it finds one."""
        rays = self.camera.rays(self.segments.centre)
        if self.segments.ground is None:
            return rays, self.camera.height
        (a, b, c), (x, rise) = self.segments.ground, rays.T
        return np.column_stack([x, a * x + b + rise]), c

    @cached_property
    def points(self) -> Floats:
        """Each segment in plan view, by its depth: (segments, 2)."""
        return self.camera.level(self.segments.points)[:, ::2]

    @cached_property
    def feet(self) -> Floats:
        """The same if it lay on the ground."""
        return on_ground(*self.sight)

    @cached_property
    def known(self) -> np.ndarray:
        return np.isfinite(self.points[:, 1])

    @cached_property
    def places(self) -> Floats:
        """`points` where there is depth, and `feet` elsewhere."""
        return np.where(self.known[:, None], self.points, self.feet)

    @cached_property
    def tolerance(self) -> Floats:
        """In metres. Stereo errs with the square of the depth."""
        return 0.7 + 0.0012 * np.nan_to_num(self.places[:, 1]) ** 2

    def share(self, name: str) -> Floats:
        return self.shares @ self.classes.called(name)

    def seen(self) -> Seen:
        """What can align the map: near points with depth; without it, what lies on the ground."""
        flat = self.shares @ np.isin(self.classes.names, self.classes.placed("ground"))
        rows = (self.known | (flat > 0.7)) & (self.places[:, 1] < TRUSTED_DEPTH)
        roadside = 1 - self.share("road") - self.shares @ self.classes.things
        roadside *= ~(self.segments.elevation > 2)  # trees hang over roads
        columns = (
            self.places,
            self.tolerance,
            self.share("building") * self.known,
            self.share("road"),
            roadside,
        )
        return Seen(*(column[rows] for column in columns))

    def context(self) -> Floats:
        """What is known without the map: (segments, features)."""
        around, (x, z) = self.segments.neighbourhood, self.points.T
        geometry = np.arcsinh(self.segments.elevation / 0.3), np.log(z), np.arcsinh(np.abs(x) / 2)
        return np.column_stack(
            [
                np.log(self.shares + 1e-5),
                np.sqrt(around @ (around @ self.shares)),
                *geometry,
                self.known,
                np.abs(self.sight[0][:, 0]),
                self.sight[0][:, 1],
            ]
        ).astype(np.float32)

    def features(self, plan: Plan, fit: Alignment) -> Floats:
        """What the map adds, as means over the sampled poses: (segments, features)."""
        building, road = _distances(plan, self.points, fit.shifts)
        near_wall = building / self.tolerance.astype(np.float32)
        with_depth = [
            *(np.tanh(d) for d in (near_wall, building / 2.5, building / 7)),
            *(1 / (1 + d * d) for d in (near_wall, building / 3, (road - 2) / 2)),
            *(np.tanh(road / scale) for scale in (0.7, 2.5, 8)),
        ]
        (sight, height), depth = self.sight, self.points[:, 1].astype(np.float32)
        wall = np.minimum(plan.cast(sight, height, fit.shifts, endless=True), REACH)
        # In front of its wall, a segment is something that hides the building.
        gap = np.float32(self.camera.focal * self.camera.baseline) * (1 / depth - 1 / wall)
        with_depth += [np.tanh(gap / 2), np.tanh(gap / 8), (wall < REACH) / (1 + gap * gap / 4)]
        with_depth += [np.tanh((wall - depth) / 3)]
        # Without depth, a wall along the ray can only say "a building, or something nearer".
        wall, rise = wall[:, ~self.known], sight[~self.known, 1].astype(np.float32)
        met, up = wall < REACH, np.float32(height) + rise * wall
        blind = np.full((len(depth), 5), np.nan)
        blind[~self.known] = _means(
            [met, np.log(wall), *(met * np.tanh(up / s) for s in (1, 6, 15))]
        )
        built, paved = _distances(plan, self.feet, fit.shifts)
        return np.hstack(
            [
                np.where(self.known[:, None], _means(with_depth), np.nan),
                blind,
                _means([np.tanh(paved / 0.7), np.tanh(paved / 3), np.tanh(built / 2)]),
                plan.marked(self.places, fit.shifts),
                self._along_the_road(np.median(road[:5], axis=0)),
            ],
            dtype=np.float32,
        )

    def _along_the_road(self, offset: Floats) -> Floats:
        """The class shares of all that has the same side, height and distance from the road."""
        rows = self.known & (offset < 15) & (self.points[:, 1] < TRUSTED_DEPTH)
        lane = ((offset[rows] + 5) / 0.25).astype(int).clip(0, 79)
        band = np.digitize(self.segments.elevation[rows], [0.25, 0.9, 1.7, 3])
        cells = np.ravel_multi_index((self.points[rows, 0] > 0, band, lane), (2, 5, 80))
        totals = sum_by(cells, self.shares[rows], 800).reshape(10, 80, -1)
        totals = gaussian_filter1d(totals, 1.2, axis=1).reshape(800, -1)[cells]
        result = np.full(self.shares.shape, np.nan)
        result[rows] = np.sqrt(totals / totals.sum(axis=1, keepdims=True))
        return result


def _distances(plan: Plan, points: Floats, shifts: Floats) -> Floats:
    """To buildings and to roads: (2, shifts, points). A point off the plan is far from both."""
    return np.ascontiguousarray(np.moveaxis(np.fmin(plan.look_up(points, shifts), 50), 2, 0))


def _means(values: list[np.ndarray]) -> Floats:
    """Some (shifts, points) arrays, as (points, arrays)."""
    return np.array([x.mean(axis=0, dtype=np.float32) for x in values]).T
