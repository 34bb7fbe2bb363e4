"""A camera, its lens, and the pose of the vehicle that carries it."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from evgram.belief import Floats

WIDEST = np.radians(85)  # the largest angle from the optical axis that a lens model covers


@dataclass(frozen=True)
class Lens:
    """A lens's distortion, in OpenCV's models. It bends the rays; images are never warped.

    Parameters
    ----------
    coefficients : tuple of float
        k1, k2, p1, p2, optionally followed by k3, or by k3 to k6. For a fisheye, k1 to k4.
    fisheye : bool
        Whether to use OpenCV's fisheye model.
    """

    coefficients: tuple[float, ...]
    fisheye: bool = False

    def __post_init__(self) -> None:
        counts = (4,) if self.fisheye else (4, 5, 8)
        if len(self.coefficients) not in counts or not np.isfinite(self.coefficients).all():
            raise ValueError(f"{self} needs {' or '.join(map(str, counts))} finite coefficients.")

    def _distort(self, rays: Floats) -> Floats:
        """Bend rays (x / z, y / z). They are NaN past the radius at which the model folds back."""
        radius = np.hypot(*rays.T)
        bent = rays * self._radial(radius)[:, None]
        bent = bent if self.fisheye else bent + self._tangential(rays)
        return np.where(radius[:, None] > self._radii[0][-1], np.nan, bent)

    def _undistort(self, seen: Floats) -> Floats:
        """Invert the radial part by a table, and the small tangential part by iteration.

        OpenCV's iteration on both diverges in the corners of a wide lens.
        """

        def radially(points: Floats) -> Floats:
            radius = np.maximum(np.hypot(*points.T), 1e-12)
            return points * (np.interp(radius, *self._radii[::-1]) / radius)[:, None]

        rays = radially(seen)
        for _ in range(0 if self.fisheye else 4):
            rays = radially(seen - self._tangential(rays))
        return rays

    @cached_property
    def _radii(self) -> tuple[Floats, Floats]:
        """A table of true and distorted radii, up to where the distorted one stops growing."""
        true = np.tan(np.linspace(0, WIDEST, 4096))
        bent = true * self._radial(true)
        end = np.append(np.diff(bent) > 0, False).argmin() + 1
        return true[:end], bent[:end]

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
    """A camera on a vehicle. Its frame has x to the right, y down and z forward, in metres.

    Parameters
    ----------
    focal : float
        The focal length along a row, in pixels.
    centre : tuple of float
        The principal point (u, v): column and row, with the top left pixel's centre at (0, 0).
    baseline, height : float
        Metres to the right camera (any length, if there is none), and metres above the road.
    offset : tuple of float
        Metres ahead and to the left of the vehicle's pose. Only the map reads it.
    pan, tilt, roll : float
        Radians to the left of the pose's yaw, upward, and with the right side down. Only the map
        reads `pan`. The other two are at most π/4.
    aspect : float
        The focal length along a column divided by `focal`, that is, fy / fx.
    lens : Lens, optional
        The distortion. Leave it out for a pinhole camera or a rectified image.

    Examples
    --------
    >>> Camera(720, (620, 180), baseline=0.54).project(np.array([[1.0, 0.0, 10.0]]))
    array([[692., 180.]])
    """

    focal: float
    centre: tuple[float, float]
    baseline: float
    height: float = 1.65
    offset: tuple[float, float] = (0.0, 0.0)
    pan: float = 0.0
    tilt: float = 0.0
    roll: float = 0.0
    aspect: float = 1.0
    lens: Lens | None = None

    def __post_init__(self) -> None:
        lengths = self.focal, self.baseline, self.height, self.aspect
        mounting = *self.offset, self.pan, self.tilt, self.roll
        if not (np.isfinite([*lengths, *self.centre, *mounting]).all() and min(lengths) > 0):
            raise ValueError(f"A camera's focal, baseline and height must be positive; got {self}.")
        if max(abs(self.tilt), abs(self.roll)) > np.pi / 4:
            raise ValueError(f"A camera's tilt and roll are in radians, up to π/4; got {self}.")

    @property
    def levelling(self) -> Floats:
        """The rotation (3, 3) that undoes tilt and roll, so that y points straight down."""
        tilt, roll = (cv2.Rodrigues(a)[0] for a in np.diag([self.tilt, 0.0, self.roll])[::2])
        return np.asarray(tilt @ roll, float)

    def level(self, points: Floats) -> Floats:
        """Return the points with tilt and roll undone, so that y points straight down.

        Parameters
        ----------
        points : (n, 3) ndarray
            Points in the camera frame.
        """
        return points @ self.levelling.T if self.tilt or self.roll else points

    def project(self, points: Floats) -> Floats:
        """Return the pixels (u, v) of points, as (n, 2). Outside the lens's view they are NaN.

        Parameters
        ----------
        points : (n, 3) ndarray
            Points in front of the camera, in its frame.
        """
        rays = points[:, :2] / points[:, 2:]
        seen = self.lens._distort(rays) if self.lens else rays
        return seen * (self.focal, self.focal * self.aspect) + self.centre

    def rays(self, pixels: Floats) -> Floats:
        """Return how far each pixel's ray goes to the right and up, for each metre ahead: (n, 2).

        Parameters
        ----------
        pixels : (n, 2) ndarray
            Pixels (u, v). The camera's tilt and roll are undone.
        """
        x, y, z = self.level(unproject(self, pixels, np.ones(len(pixels)))).T
        return np.column_stack([x, -y]) / np.maximum(z, 1e-6)[:, None]


def unproject(camera: Camera, pixels: Floats, depth: Floats) -> Floats:
    """The inverse of `project`: the points (n, 3) at pixels (n, 2) whose z is `depth` (n,)."""
    rays = (pixels - camera.centre) / (camera.focal, camera.focal * camera.aspect)
    rays = camera.lens._undistort(rays) if camera.lens else rays
    return np.column_stack([rays, np.ones(len(pixels))]) * depth[:, None]


def scale_camera(camera: Camera, scale: float) -> Camera:
    """The camera of the same image, resized by this factor."""
    u, v = (np.add(camera.centre, 0.5) * scale - 0.5).tolist()
    return replace(camera, focal=camera.focal * scale, centre=(u, v))


@dataclass(frozen=True)
class Pose:
    """A vehicle's position and direction on the Earth, and how sure they are.

    Parameters
    ----------
    latitude, longitude : float
        Degrees of WGS 84.
    yaw : float
        Radians, anticlockwise from true east.
    covariance : (3, 3) tuple of float
        Of metres east, metres north and the yaw. By default, a standard deviation is 2 m and 2°.
    """

    latitude: float
    longitude: float
    yaw: float
    covariance: tuple[tuple[float, ...], ...] = ((4, 0, 0), (0, 4, 0), (0, 0, 0.0012))

    def __post_init__(self) -> None:
        if not (abs(self.latitude) <= 90 and abs(self.longitude) <= 180 and np.isfinite(self.yaw)):
            raise ValueError(f"A pose has a latitude, a longitude and a finite yaw; got {self}.")
        spread = np.array(self.covariance, float)
        if not (
            spread.shape == (3, 3)
            and np.allclose(spread, spread.T)
            and np.linalg.eigvalsh(spread)[0] > -1e-9
        ):
            raise ValueError(f"A pose's covariance is 3 × 3, symmetric and not negative: {spread}.")
