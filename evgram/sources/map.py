"""The source `map`: what OpenStreetMap adds to the other sources' evidence.

The pose is first corrected until the map agrees with the fusion. Each segment is then located in
the map, and networks turn that into evidence, which is discounted by how badly the map still fits.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

from evgram.belief import Consonant, Floats
from evgram.grammar import Grammar
from evgram.maps.alignment import Alignment, Seen, align
from evgram.maps.projection import REACH, SAMPLES, Plan, on_ground
from evgram.networks import Perceptrons
from evgram.scene import Camera, Classes, Pose, Segments, sum_by
from evgram.sources.base import MAP, Fusion, Reading

ALIGNING = "building", "road"  # the classes by which the map is aligned
HALVING_SPREAD = 5.0  # metres of doubt about the position, at which the reliability is halved
LEAST_FIT = 0.2, 0.4  # the shares of the buildings and of the road in view that must be mapped
POSES = 12  # of the sampled ones, over which the features are averaged
TRUSTED_DEPTH = 45.0  # metres: farther points do not help to align the map


@dataclass(frozen=True, eq=False)
class MapSource:
    """Networks judge each segment twice: with the map's features, and with those blanked out.

    The ratio of the two is what the map adds, so nothing of the other sources counts twice. It is
    the contour of a consonant mass function, which is discounted by the pose's spread and by how
    badly the map fits. A source that was trained with no map has no networks, and is vacuous.
    """

    networks: Perceptrons | None = None
    distrust: Floats | None = field(default=None, repr=False)  # weights of `AlignedMap.misfit`

    @property
    def name(self) -> str:
        return MAP

    def reliability(self, aligned: AlignedMap) -> float:
        """How far an aligned map, such as `parse.sighting`, is trusted: from 0 to 1."""
        if self.distrust is None:
            return 0.0
        return float(reliability_of(self.distrust, aligned.misfit, aligned.spread))

    def read_fusion(self, fusion: Fusion, grammar: Grammar) -> Reading:
        aligned, classes = AlignedMap.of(fusion), fusion.classes
        contour = np.ones((len(fusion.segments), len(classes)))
        if aligned and self.networks:
            view, features = aligned.view, aligned.view.features(aligned.plan, aligned.fit)
            added = added_contour(self.networks, view.context(), features, view.shares, classes)
            contour = 1 - self.reliability(aligned) * (1 - added)
        return Reading(Consonant(classes.frame, contour), details=aligned)


def reliability_of(distrust: Floats, misfit: Floats, spread: Floats | float) -> Floats:
    return expit(-misfit @ distrust) / (1 + (spread / HALVING_SPREAD) ** 2)


def network_inputs(context: Floats, features: Floats, mapped: bool) -> Floats:
    """What the networks read, with the map's features or without."""
    shown = features if mapped else np.full_like(features, np.nan)
    return np.hstack([context, shown, np.full((len(context), 1), mapped, context.dtype)])


def added_contour(
    networks: Perceptrons, context: Floats, features: Floats, shares: Floats, classes: Classes
) -> Floats:
    """The contour of what the map adds to the other sources' probabilities `shares`.

    A map knows nothing of things. Each gets the mean ratio of the stuff, which leaves it as it was.
    """
    inputs = (network_inputs(context, features, mapped) for mapped in (True, False))
    with_map, without = map(networks.scores, inputs)
    ratios, stuff = np.exp(with_map - without), (shares + 1e-12) * ~classes.things
    ratios[:, classes.things] = np.average(ratios, 1, stuff, keepdims=True)
    return ratios / ratios.max(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class AlignedMap:
    """A map, aligned with what the other sources see."""

    view: View
    plan: Plan
    fit: Alignment

    @classmethod
    def of(cls, fusion: Fusion) -> AlignedMap | None:
        """Align the scene's map. It is None with no camera, no pose or nothing mapped nearby."""
        segments, classes = fusion.segments, fusion.classes
        scene, camera = segments.original, segments.scene.camera
        if scene.map is None or scene.pose is None or camera is None:
            return None
        if classes.things.all() or not all(classes.called(name).any() for name in ALIGNING):
            return None
        plan = Plan.of(scene.map, scene.pose, camera)
        if not np.isin(plan.areas.layers, ALIGNING).any():
            return None
        others = fusion.masses.contour()
        view = View(segments, camera, classes, others / others.sum(axis=1, keepdims=True))
        return cls(view, plan, align(plan, view.seen(), SAMPLES))

    @property
    def pose(self) -> Pose:
        """The corrected pose, with the covariance that is left."""
        return self.plan.pose(self.fit.shifts, self.view.camera)

    @property
    def spread(self) -> float:
        """How far the sampled poses scatter a point 20 m ahead, in metres.

        It is at least a third of the given pose's: from far off, samples can agree on a wrong fit.
        """
        (x, z, turn), ahead = self.fit.shifts.T, np.array([[1, 0, -20], [0, 1, 0]])
        given = np.trace(ahead @ self.plan.covariance @ ahead.T)
        return float(np.sqrt(max(np.var(x - 20 * turn) + np.var(z), given / 9)))

    @property
    def misfit(self) -> Floats:
        """The terms of the reliability: 1, then measures that grow as the map fits worse."""
        moved = np.log1p(np.linalg.norm(self.fit.shifts[:, :2].mean(axis=0)))
        fit, blind = self.fit, 1 - self.view.known.mean()
        return np.array([1, 1 - fit.walls, 1 - fit.roads, 10 * fit.hidden, moved, blind])

    def distances(self) -> Floats:
        """Metres from each segment to a mapped building and to a mapped road: (segments, 2).

        They are negative inside. They are NaN without depth, and for a layer that explains too
        little of what is seen, since that layer is missing or misplaced.
        """
        found = self.plan.look_up(self.view.points, self.fit.shifts).mean(axis=0)
        return np.where(np.greater([self.fit.walls, self.fit.roads], LEAST_FIT), found, np.nan)

    def disagreement(self) -> tuple[Floats, Floats]:
        """For each segment, from 0 to 1: a building that the map lacks, and one that is gone.

        The first is a building seen far from any mapped wall. The second is anything else seen
        well behind a mapped wall. Both need depth.
        """
        view, shifts = self.view, self.fit.shifts
        depth, slack = view.points[:, 1], 2 * view.tolerance + 1
        away = self.plan.look_up(view.points, shifts)[..., 0] > slack
        missing = away.mean(axis=0) * view.share("building") * (depth < TRUSTED_DEPTH)
        wall, (sight, height) = self.plan.cast(*view.sight, shifts), view.sight
        # Most heights in a map are guessed, so only the lowest 5 m of a wall count.
        low = height + sight[:, 1] * np.minimum(wall, TRUSTED_DEPTH) < 5
        through = (depth > wall + slack) & (wall < TRUSTED_DEPTH) & low
        return missing, through.mean(axis=0) * (1 - view.share("building"))


@dataclass(frozen=True, eq=False)
class View:
    """The segments as rays and points above the ground, with the other sources' probabilities."""

    segments: Segments
    camera: Camera
    classes: Classes
    shares: Floats  # (segments, classes)

    @cached_property
    def sight(self) -> tuple[Floats, float]:
        """Each segment's ray and the camera's height, over stereo's ground if it finds one."""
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
        """Where each segment would be in plan view if it lay on the ground."""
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
        """The likely error of `places`, in metres. It grows with the square of the depth."""
        return 0.7 + 0.0012 * np.nan_to_num(self.places[:, 1]) ** 2

    def share(self, name: str) -> Floats:
        return self.shares @ self.classes.called(name)

    def seen(self) -> Seen:
        """The near segments that can align the map: those with depth, and those on the ground."""
        flat = self.shares @ np.isin(self.classes.names, self.classes.placed("ground"))
        rows = (self.known | (flat > 0.7)) & (self.places[:, 1] < TRUSTED_DEPTH)
        roadside = 1 - self.share("road") - self.shares @ self.classes.things
        roadside *= ~(self.segments.elevation > 2)  # trees hang over roads
        building = self.share("building") * self.known
        columns = self.places, self.tolerance, building, self.share("road"), roadside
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
        shifts = fit.shifts[:POSES]
        building, road = _distances(plan, self.points, shifts)
        near_wall = building / self.tolerance.astype(np.float32)
        with_depth = [
            *(np.tanh(d) for d in (near_wall, building / 2.5, building / 7)),
            *(1 / (1 + d * d) for d in (near_wall, building / 3, (road - 2) / 2)),
            *(np.tanh(road / scale) for scale in (0.7, 2.5, 8)),
        ]
        (sight, height), depth = self.sight, self.points[:, 1].astype(np.float32)
        wall = np.minimum(plan.cast(sight, height, shifts, endless=True), REACH)
        # In front of its wall, a segment is something that hides the building.
        gap = np.float32(self.camera.focal * self.camera.baseline) * (1 / depth - 1 / wall)
        with_depth += [np.tanh(gap / 2), np.tanh(gap / 8), (wall < REACH) / (1 + gap * gap / 4)]
        with_depth += [np.tanh((wall - depth) / 3)]
        # Without depth, a wall along the ray can only say "a building, or something nearer".
        wall, rise = wall[:, ~self.known], sight[~self.known, 1].astype(np.float32)
        met, up = wall < REACH, np.float32(height) + rise * wall
        blind = np.full((len(depth), 5), np.nan)
        heights = (met * np.tanh(up / scale) for scale in (1, 6, 15))
        blind[~self.known] = _means([met, np.log(wall), *heights])
        built, paved = _distances(plan, self.feet, shifts)
        return np.hstack(
            [
                np.where(self.known[:, None], _means(with_depth), np.nan),
                blind,
                _means([np.tanh(paved / 0.7), np.tanh(paved / 3), np.tanh(built / 2)]),
                plan.marked(self.places, shifts),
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
    """Metres to a building and to a road: (2, shifts, points). Off the plan, both are far."""
    return np.ascontiguousarray(np.moveaxis(np.fmin(plan.look_up(points, shifts), 50), 2, 0))


def _means(values: list[np.ndarray]) -> Floats:
    """Average each (shifts, points) array over the sampled poses: (points, arrays)."""
    return np.array([x.mean(axis=0, dtype=np.float32) for x in values]).T
