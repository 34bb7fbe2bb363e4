"""A camera, its lens and its mounting.

The camera frame has x to the right, y down and z forward, in metres. Pixels are (u, v): column
and row, with the centre of the top left pixel at (0, 0).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from evgram.belief import Floats

WIDEST = np.radians(85)  # from the axis: rays beyond it are taken to lie on it


@dataclass(frozen=True)
class Lens:
    """OpenCV's distortion: k1, k2, p1, p2, then any of k3 to k6; or a fisheye's k1 to k4.

    It moves rays (x / z, y / z), each (n, 2).
    """

    coefficients: tuple[float, ...]
    fisheye: bool = False

    def __post_init__(self) -> None:
        counts = (4,) if self.fisheye else (4, 5, 8)
        if len(self.coefficients) not in counts or not np.isfinite(self.coefficients).all():
            raise ValueError(f"{self} needs {' or '.join(map(str, counts))} finite coefficients.")

    def distort(self, rays: Floats) -> Floats:
        """NaN past the radius at which the model folds back into the image."""
        return np.where(np.hypot(*rays.T)[:, None] > self._radii[0][-1], np.nan, self._bend(rays))

    def undistort(self, seen: Floats) -> Floats:
        """The radial part is inverted by a table, and the small tangential part by iteration.

        OpenCV's iteration on both diverges in the corners of a wide lens.
        """

        def radially(points: Floats) -> Floats:
            radius = np.maximum(np.hypot(*points.T), 1e-12)
            return points * (np.interp(radius, *self._radii[::-1]) / radius)[:, None]

        rays = radially(seen)
        for _ in range(4 * (not self.fisheye)):
            rays = radially(seen - self._tangential(rays))
        return rays

    @cached_property
    def _radii(self) -> tuple[Floats, Floats]:
        """True and distorted radii, as far as both grow."""
        true = np.tan(np.linspace(0, WIDEST, 4096))
        bent = true * self._radial(true)
        end = np.append(np.diff(bent) > 0, False).argmin() + 1
        return true[:end], bent[:end]

    def _bend(self, rays: Floats) -> Floats:
        bent = rays * self._radial(np.hypot(*rays.T))[:, None]
        return bent if self.fisheye else bent + self._tangential(rays)

    def _radial(self, radius: Floats) -> Floats:
        if self.fisheye:
            angle = np.arctan(radius := np.maximum(radius, 1e-12))
            return angle * np.polyval([*self.coefficients[::-1], 1], angle**2) / radius
        k1, k2, _, _, k3, k4, k5, k6 = (*self.coefficients, 0, 0, 0, 0)[:8]
        return np.polyval([k3, k2, k1, 1], radius**2) / np.polyval([k6, k5, k4, 1], radius**2)

    def _tangential(self, rays: Floats) -> Floats:
        slant = np.array(self.coefficients[3:1:-1])  # p2, p1
        return 2 * rays * (rays @ slant)[:, None] + np.outer((rays**2).sum(axis=1), slant)


@dataclass(frozen=True)
class Camera:
    """A camera on a vehicle. Only the map reads `offset` and `pan`."""

    focal: float  # pixels, along a row
    centre: tuple[float, float]  # principal point (u, v)
    baseline: float  # metres to the right camera; any length will do if there is none
    height: float = 1.65  # metres above the road
    offset: tuple[float, float] = (0.0, 0.0)  # metres ahead and to the left of the pose
    pan: float = 0.0  # radians to the left of the pose's yaw
    tilt: float = 0.0  # radians upward
    roll: float = 0.0  # radians, with the right side down
    aspect: float = 1.0  # the focal length along a column, over `focal`
    lens: Lens | None = None  # None for a pinhole, or a rectified image

    def __post_init__(self) -> None:
        lengths = self.focal, self.baseline, self.height, self.aspect
        mounting = *self.offset, self.pan, self.tilt, self.roll
        if not (np.isfinite([*lengths, *self.centre, *mounting]).all() and min(lengths) > 0):
            raise ValueError(f"A camera's focal, baseline and height must be positive; got {self}.")
        if max(abs(self.tilt), abs(self.roll)) > np.pi / 4:
            raise ValueError(f"A camera's tilt and roll are in radians, up to π/4; got {self}.")

    @property
    def levelling(self) -> Floats:
        """The rotation (3, 3) from the camera frame to the level one, whose y points down."""
        tilt, roll = (cv2.Rodrigues(a)[0] for a in np.diag([self.tilt, 0.0, self.roll])[::2])
        return np.asarray(tilt @ roll, float)

    def level(self, points: Floats) -> Floats:
        """Points (n, 3) of the camera frame, in the level frame."""
        return points @ self.levelling.T if self.tilt or self.roll else points

    def project(self, points: Floats) -> Floats:
        """Points (n, 3) in front of the camera, to pixels (n, 2). NaN is outside the lens."""
        rays = points[:, :2] / points[:, 2:]
        return (self.lens.distort(rays) if self.lens else rays) * self._focals + self.centre

    def unproject(self, pixels: Floats, depth: Floats) -> Floats:
        """Pixels (n, 2) at depths z (n,), to points (n, 3)."""
        rays = (pixels - self.centre) / self._focals
        rays = self.lens.undistort(rays) if self.lens else rays
        return np.column_stack([rays, np.ones(len(pixels))]) * depth[:, None]

    def rays(self, pixels: Floats) -> Floats:
        """The ray of each pixel (n, 2) in the level frame, as x / z and rise / z."""
        x, y, z = self.level(self.unproject(pixels, np.ones(len(pixels)))).T
        return np.column_stack([x, -y]) / np.maximum(z, 1e-6)[:, None]

    def scaled(self, scale: float) -> Camera:
        """The camera of the same image at another size."""
        u, v = (np.add(self.centre, 0.5) * scale - 0.5).tolist()
        return replace(self, focal=self.focal * scale, centre=(u, v))

    @property
    def _focals(self) -> tuple[float, float]:
        return self.focal, self.focal * self.aspect
