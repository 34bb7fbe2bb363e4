"""What the sensors recorded at one instant.

The camera frame has x to the right, y down and z forward, in metres. Pixels are (u, v): column
and row, with the centre of the top left pixel at (0, 0).
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from evgram.belief import Floats

if TYPE_CHECKING:
    from evgram.maps import StreetMap

MIN_SIDE = 32  # pixels


@dataclass(frozen=True)
class Camera:
    """A rectified pinhole camera on a vehicle. Only the map reads `offset` and the three angles."""

    focal: float  # pixels
    centre: tuple[float, float]  # principal point (u, v)
    baseline: float  # metres to the right camera; any length will do if there is none
    height: float = 1.65  # metres above the road
    offset: tuple[float, float] = (0.0, 0.0)  # metres ahead and to the left of the pose
    pan: float = 0.0  # radians to the left of the pose's yaw
    tilt: float = 0.0  # radians upward
    roll: float = 0.0  # radians, with the right side down

    def __post_init__(self) -> None:
        lengths = self.focal, self.baseline, self.height
        mounting = *self.offset, self.pan, self.tilt, self.roll
        if not (np.isfinite([*lengths, *self.centre, *mounting]).all() and min(lengths) > 0):
            raise ValueError(f"A camera's focal, baseline and height must be positive; got {self}.")
        if max(abs(self.tilt), abs(self.roll)) > np.pi / 4:
            raise ValueError(f"A camera's tilt and roll are in radians, up to π/4; got {self}.")

    @property
    def levelling(self) -> Floats:
        """The rotation (3, 3) from the camera frame to one whose y points straight down."""
        tilt, roll = (cv2.Rodrigues(a)[0] for a in np.diag([self.tilt, 0.0, self.roll])[::2])
        return np.asarray(tilt @ roll, float)

    def project(self, points: Floats) -> Floats:
        """Points (n, 3) in front of the camera, to pixels (n, 2)."""
        return self.focal * points[:, :2] / points[:, 2:] + self.centre

    def unproject(self, pixels: Floats, depth: Floats) -> Floats:
        """Pixels (n, 2) at depths z (n,), to points (n, 3)."""
        rays = np.column_stack([(pixels - self.centre) / self.focal, np.ones(len(pixels))])
        return rays * depth[:, None]


@dataclass(frozen=True)
class Pose:
    """A GPS fix, in degrees of WGS 84, and the yaw in radians, anticlockwise from true east."""

    latitude: float
    longitude: float
    yaw: float
    # Of metres east, metres north and the yaw. By default, 2 m and 2° are one standard deviation.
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


@dataclass(frozen=True, eq=False)
class Scene:
    """An image, and whatever else is known. Only training and scoring read the truth."""

    name: str
    image: NDArray[np.uint8] = field(repr=False)  # (rows, columns, 3) RGB, the left camera
    camera: Camera | None = None
    right: NDArray[np.uint8] | None = field(default=None, repr=False)  # rectified with `image`
    disparity: Floats | None = field(default=None, repr=False)  # pixels; NaN or ≤ 0 is unknown
    lidar: Floats | None = field(default=None, repr=False)  # (points, 3) in the camera frame
    pose: Pose | None = None
    labels: NDArray[np.uint8] | None = field(default=None, repr=False)  # true class, or VOID
    instances: NDArray[np.integer] | None = field(default=None, repr=False)  # true thing, or 0
    map: StreetMap | None = field(default=None, repr=False)  # of use with a pose and a camera

    def __post_init__(self) -> None:
        for name, image in [("image", self.image), ("right image", self.right)]:
            if image is not None and (image.dtype != np.uint8 or image.shape[2:] != (3,)):
                raise ValueError(
                    f"{self.name}: the {name} must be uint8 of shape (rows, columns, 3); "
                    f"got {image.dtype} of shape {image.shape}."
                )
        rows, columns = self.shape
        if min(self.shape) < MIN_SIDE:
            raise ValueError(
                f"{self.name}: the image is {columns}×{rows}; each side needs {MIN_SIDE} pixels."
            )
        for name, array in self._pictures().items():
            if array.shape != (self.image.shape if name in ("image", "right") else self.shape):
                raise ValueError(
                    f"{self.name}: '{name}' has shape {array.shape}, the image {self.shape}."
                )
        if self.lidar is not None and self.lidar.shape[1:] != (3,):
            raise ValueError(f"{self.name}: 'lidar' must be (points, 3); got {self.lidar.shape}.")
        depth = self.right, self.disparity, self.lidar
        if self.camera is None and any(sensor is not None for sensor in depth):
            raise ValueError(f"{self.name}: a right image, disparity or LiDAR needs a camera.")

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.image.shape[0], self.image.shape[1]

    def without_depth(self) -> Scene:
        """The scene as one camera saw it."""
        return replace(self, right=None, disparity=None, lidar=None)

    def shrunk(self, pixels: int) -> Scene:
        """The scene scaled down to about this many pixels, if it has more."""
        scale = max(np.sqrt(pixels / np.prod(self.shape)), MIN_SIDE / min(self.shape))
        if scale >= 1:
            return self
        shape = round(self.shape[0] * scale), round(self.shape[1] * scale)
        changes: dict[str, Any] = {
            name: cv2.resize(array, shape[::-1], interpolation=cv2.INTER_AREA)
            if array.ndim == 3
            else resample(array, shape)
            for name, array in self._pictures().items()
        }
        if self.disparity is not None:
            changes["disparity"] = changes["disparity"] * scale
        if camera := self.camera:
            u, v = (np.add(camera.centre, 0.5) * scale - 0.5).tolist()
            changes["camera"] = replace(camera, focal=camera.focal * scale, centre=(u, v))
        return replace(self, **changes)

    def _pictures(self) -> dict[str, NDArray[Any]]:
        names = "image", "right", "disparity", "labels", "instances"
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def nearest(old: int, new: int) -> NDArray[np.intp]:
    """For each pixel along a side that is scaled to a new length, the nearest of the old."""
    return (2 * np.arange(new) + 1) * old // (2 * new)


def resample(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Scale an array to (rows, columns), taking the nearest pixel. At its own size, it is as is."""
    for axis in (0, 1) if shape[0] < len(array) else (1, 0):  # rows are the quicker to copy
        if shape[axis] != array.shape[axis]:
            array = array.take(nearest(array.shape[axis], shape[axis]), axis)
    return array
