"""The sources that need no training: ground from stereo, ground from LiDAR, and the horizon."""

from dataclasses import dataclass

import numpy as np

from evgram.belief import Consonant, Floats, Frame, MassBatch
from evgram.scene import Classes, Segments, medians
from evgram.scene.depth import fit_ground, height_above
from evgram.sources.base import Source

GROUND = Frame(["ground", "not ground"])
LAYERS = Frame(["ground", "upright", "sky"])


def ground_masses(distance: Floats, near: Floats | float, far: Floats | float) -> MassBatch:
    """Evidence on `GROUND` from distances d to the ground plane, in metres. NaN is vacuous.

    Below `near`, m(ground) = exp(−(d / (near − d))²). Past `far`, m(not ground) =
    exp(−(far / (d − far))²).
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        ground = np.where(distance < near, np.exp(-((distance / (near - distance)) ** 2)), 0)
        other = np.where(distance > far, np.exp(-((far / (distance - far)) ** 2)), 0)
    masses = np.column_stack([ground, other, 1 - ground - other])
    return MassBatch(GROUND, [*GROUND, GROUND], masses)


def _on_ground(distance: Floats, depth: Floats) -> MassBatch:
    """`ground_masses` with a threshold that grows with depth, as sensor and plane both err more."""
    threshold = 0.2 + 0.008 * depth
    return ground_masses(distance, threshold, threshold)


def _refine(evidence: MassBatch, classes: Classes) -> MassBatch:
    places = {
        "ground": classes.placed("ground", "either"),
        "not ground": classes.placed("upright", "either", "sky"),
        "upright": classes.placed("upright", "either"),
        "sky": classes.placed("sky"),
    }
    # A layer with no class in it says nothing, rather than contradicting every class.
    images = {layer: names or classes.frame for layer, names in places.items()}
    return evidence.refine(classes.frame, images)


@dataclass(frozen=True)
class StereoGround:
    """Ground or not, by the distance from a plane in the disparity map."""

    name: str = "stereo"

    def evidence(self, segments: Segments, classes: Classes) -> MassBatch:
        if segments.ground is None:
            return MassBatch.vacuous(classes.frame, len(segments))
        masses = _on_ground(np.abs(segments.elevation), segments.points[:, 2])
        return _refine(masses.discount(reliability=segments.coverage), classes)


@dataclass(frozen=True)
class LidarGround:
    """Ground or not, by the distance of the returns in each segment from a plane in the scan."""

    name: str = "lidar"

    def evidence(self, segments: Segments, classes: Classes) -> MassBatch:
        scan, camera = segments.scene.lidar, segments.scene.camera
        if scan is None or camera is None:
            return MassBatch.vacuous(classes.frame, len(segments))
        scan = scan[np.isfinite(scan).all(axis=1) & (scan[:, 2] > 0)]
        if (plane := fit_ground(level := camera.level(scan), camera)) is None:
            return MassBatch.vacuous(classes.frame, len(segments))
        far = scan[:, 2] > 1
        pixels = np.rint(camera.project(scan[far]))
        seen = ((pixels >= 0) & (pixels < segments.scene.shape[::-1])).all(axis=1)
        columns, rows = pixels[seen].astype(int).T
        ids, ahead = segments.ids[rows, columns], level[far][seen]
        distance = medians(ids, np.abs(height_above(plane, ahead)), len(segments))
        depth = medians(ids, ahead[:, 2], len(segments))
        return _refine(_on_ground(distance, depth), classes)


@dataclass(frozen=True)
class Horizon:
    """No ground lies above the horizon, and no sky below it.

    The road may slope and the car may pitch, so the evidence grows with the angle from the level.
    """

    name: str = "horizon"

    def evidence(self, segments: Segments, classes: Classes) -> MassBatch:
        if (camera := segments.scene.camera) is None:
            return MassBatch.vacuous(classes.frame, len(segments))
        angle = np.degrees(np.arctan(camera.rays(segments.centre)[:, 1]))
        sure = -np.expm1(-((angle / 1.5) ** 2))
        masses = np.column_stack([sure * (angle > 0), sure * (angle <= 0), 1 - sure])
        focal_sets = [("upright", "sky"), ("ground", "upright"), LAYERS]
        return _refine(MassBatch(LAYERS, focal_sets, masses), classes)


UNTRAINED: dict[str, Source] = {s.name: s for s in (StereoGround(), LidarGround(), Horizon())}


@dataclass(frozen=True)
class Places:
    """For a refined model: what the sources above say of how a class divides, and nothing else."""

    parents: tuple[int, ...]  # the coarse class of each fine one
    name: str = "places"

    def evidence(self, segments: Segments, classes: Classes) -> Consonant:
        contours = (source.evidence(segments, classes).contour() for source in UNTRAINED.values())
        contour = np.prod([0.001 + one for one in contours], axis=0)
        siblings = np.equal.outer(self.parents, self.parents)
        best = np.column_stack([contour[:, row].max(axis=1) for row in siblings])
        return Consonant(classes.frame, contour / best)
