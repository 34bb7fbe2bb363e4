"""What the sensors recorded at one instant."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.scene.camera import Camera

if TYPE_CHECKING:
    from evgram.maps import StreetMap

MIN_SIDE, MAX_SIDE = 32, 65_535  # pixels
MAX_IMAGE = 2**28


def check_shape(rows: int, columns: int) -> None:
    if rows * columns > MAX_IMAGE or max(rows, columns) > MAX_SIDE:
        raise ValueError(
            f"An image of {columns:,}×{rows:,} is past the limit of {MAX_IMAGE:,} pixels, or "
            f"{MAX_SIDE:,} a side. Scale it down."
        )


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
        check_shape(rows, columns)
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
        if self.right is not None and self.camera and self.camera.lens:
            raise ValueError(
                f"{self.name}: a stereo pair must be rectified, so its camera has no distortion."
            )

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.image.shape[0], self.image.shape[1]

    def located(self) -> tuple[StreetMap, Pose, Camera]:
        """The map, the pose and the camera, or an error if one of them is missing."""
        if self.map is None or self.pose is None or self.camera is None:
            raise ValueError(f"{self.name} needs a map, a pose and a camera for this.")
        return self.map, self.pose, self.camera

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
        if self.camera:
            changes["camera"] = self.camera.scaled(scale)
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
