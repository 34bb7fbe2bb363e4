"""The source `map`: what OpenStreetMap adds to the other sources' evidence."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from evgram.belief import Consonant, Floats
from evgram.maps.alignment import Alignment, align
from evgram.maps.plan import Plan
from evgram.maps.projection import SAMPLES
from evgram.scene import Classes, Pose, Scene, Segments
from evgram.sources.map_features import TRUSTED_DEPTH, View
from evgram.sources.perceptron import Perceptrons

MAP = "map"  # its name as a source
NEEDS = "building", "road"  # classes, to align the map by
HALVING_SPREAD = 5.0  # metres of doubt about the position, at which the reliability is halved


@dataclass(frozen=True, eq=False)
class Sighting:
    """A map, aligned with what the other sources see."""

    view: View
    plan: Plan
    fit: Alignment

    @classmethod
    def of(
        cls, scene: Scene, segments: Segments, classes: Classes, others: Floats
    ) -> Sighting | None:
        """`others` is their contour. None without a camera, a pose or anything mapped nearby."""
        camera = segments.scene.camera
        if scene.map is None or scene.pose is None or camera is None:
            return None
        if classes.things.all() or not all(classes.called(name).any() for name in NEEDS):
            return None
        plan = Plan.of(scene.map, scene.pose, camera)
        if not np.isin(plan.areas.layers, NEEDS).any():
            return None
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
        low = (
            height + sight[:, 1] * np.minimum(wall, TRUSTED_DEPTH) < 5
        )  # heights are mostly guessed
        through = (depth > wall + slack) & (wall < TRUSTED_DEPTH) & low
        return missing, through.mean(axis=0) * (1 - view.share("building"))


@dataclass(frozen=True, eq=False)
class MapSource:
    """Networks judge each segment twice: with the map's features, and with those blanked out.

    The ratio of the two is what the map adds, so nothing of the other sources counts twice. It is
    the contour of a consonant mass function, which is discounted by the pose's spread and by how
    badly the map fits. A source that was trained with no map has no networks, and is vacuous.
    """

    networks: Perceptrons | None = None
    distrust: Floats | None = field(default=None, repr=False)  # weights of `Sighting.misfit`

    def reliability(self, sighting: Sighting) -> float:
        return (
            0.0
            if self.distrust is None
            else float(trust(self.distrust, sighting.misfit, sighting.spread))
        )

    def evidence(
        self, sighting: Sighting | None, segments: Segments, classes: Classes
    ) -> Consonant:
        if sighting is None or self.networks is None:
            return Consonant(classes.frame, np.ones((len(segments), len(classes))))
        features = sighting.view.features(sighting.plan, sighting.fit)
        view = sighting.view
        contour = added(self.networks, view.context(), features, view.shares, classes)
        return Consonant(classes.frame, 1 - self.reliability(sighting) * (1 - contour))


def trust(distrust: Floats, misfit: Floats, spread: Floats | float) -> Floats:
    return expit(-misfit @ distrust) / (1 + (spread / HALVING_SPREAD) ** 2)


def inputs(context: Floats, features: Floats, mapped: bool) -> Floats:
    """What the networks read, with the map's features or without."""
    shown = features if mapped else np.full_like(features, np.nan)
    return np.hstack([context, shown, np.full((len(context), 1), mapped, context.dtype)])


def added(
    networks: Perceptrons, context: Floats, features: Floats, shares: Floats, classes: Classes
) -> Floats:
    """The contour of what the map adds to the other sources' probabilities `shares`.

    A map knows nothing of things. Each gets the mean ratio of the stuff, which leaves it as it was.
    """
    with_map, without = (networks.scores(inputs(context, features, m)) for m in (True, False))
    ratios, stuff = np.exp(with_map - without), (shares + 1e-12) * ~classes.things
    ratios[:, classes.things] = np.average(ratios, 1, stuff, keepdims=True)
    return ratios / ratios.max(axis=1, keepdims=True)
