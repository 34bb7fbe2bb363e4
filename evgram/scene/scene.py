"""What the sensors recorded at one instant."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.scene.camera import Camera, Pose, scale_camera

if TYPE_CHECKING:  # Shapely and pyproj are slow to import
    from evgram.scene.streetmap import StreetMap

MIN_SIDE, MAX_SIDE = 32, 65_535  # pixels
MAX_IMAGE = 2**28


def check_shape(rows: int, columns: int) -> None:
    if rows * columns > MAX_IMAGE or max(rows, columns) > MAX_SIDE:
        raise ValueError(
            f"An image of {columns:,}×{rows:,} is past the limit of {MAX_IMAGE:,} pixels, or "
            f"{MAX_SIDE:,} a side. Scale it down."
        )


@dataclass(frozen=True, eq=False)
class Scene:
    """An image, and whatever else was recorded with it. Only the image is needed.

    Parameters
    ----------
    name : str
        The frame's name, as used in messages and in the names of result files.
    image : (rows, columns, 3) ndarray of uint8
        The left camera's RGB image. Each side has 32 to 65,535 pixels.
    camera : Camera, optional
        The camera that took `image`. Depth and the map need it.
    right : (rows, columns, 3) ndarray of uint8, optional
        The right image of a rectified stereo pair.
    disparity : (rows, columns) ndarray, optional
        Disparity in pixels, used in place of `right`. NaN, 0 or less is unknown.
    lidar : (points, 3) ndarray, optional
        A scan in the camera frame: x right, y down and z forward, in metres.
    pose : Pose, optional
        Where the vehicle was.
    labels, instances : (rows, columns) ndarray of int, optional
        The truth, which only training and scoring read: each pixel's class index (uint8, with
        255 for unknown), and the number of the object that it shows (0 for none).
    map : StreetMap, optional
        The map around `pose`.
    mask : (rows, columns) ndarray of bool, optional
        False on the pixels to leave out, such as the car's own bonnet. They get the label 255.
    """

    name: str
    image: NDArray[np.uint8] = field(repr=False)
    camera: Camera | None = None
    right: NDArray[np.uint8] | None = field(default=None, repr=False)
    disparity: Floats | None = field(default=None, repr=False)
    lidar: Floats | None = field(default=None, repr=False)
    pose: Pose | None = None
    labels: NDArray[np.uint8] | None = field(default=None, repr=False)
    instances: NDArray[np.integer] | None = field(default=None, repr=False)
    map: StreetMap | None = field(default=None, repr=False)
    mask: NDArray[np.bool_] | None = field(default=None, repr=False)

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
        for name, array in self._rasters().items():
            if array.shape != (self.image.shape if name in ("image", "right") else self.shape):
                raise ValueError(
                    f"{self.name}: '{name}' has shape {array.shape}, the image {self.shape}."
                )
        if self.mask is not None and not (self.mask.dtype == bool and self.mask.any()):
            raise ValueError(
                f"{self.name}: the mask must be of bool, and True on the pixels to parse."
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
        """The image's rows and columns."""
        return self.image.shape[0], self.image.shape[1]

    def located(self) -> tuple[StreetMap, Pose, Camera]:
        """Return the `map`, the `pose` and the `camera`, or raise ValueError if one is missing."""
        if self.map is None or self.pose is None or self.camera is None:
            raise ValueError(f"{self.name} needs a map, a pose and a camera for this.")
        return self.map, self.pose, self.camera

    def without_depth(self) -> Scene:
        """Return a copy with no right image, disparity or LiDAR."""
        return replace(self, right=None, disparity=None, lidar=None)

    def shrunk(self, pixels: int) -> Scene:
        """Return the scene scaled down, with its camera, disparity and truth.

        Parameters
        ----------
        pixels : int
            About how many pixels the image should have. A smaller scene is returned as it is.
        """
        if (scale := self._scale(pixels)) == 1:
            return self
        shape = self.shrunk_shape(pixels)
        changes: dict[str, Any] = {
            name: cv2.resize(array, shape[::-1], interpolation=cv2.INTER_AREA)
            if array.ndim == 3
            else resample(array, shape)
            for name, array in self._rasters().items()
        }
        if self.disparity is not None:
            changes["disparity"] = changes["disparity"] * scale
        if self.camera:
            changes["camera"] = scale_camera(self.camera, scale)
        return replace(self, **changes)

    def shrunk_shape(self, pixels: int) -> tuple[int, int]:
        """Return the rows and columns that `shrunk` would give.

        Parameters
        ----------
        pixels : int
            As in `shrunk`.
        """
        scale = self._scale(pixels)
        return round(self.shape[0] * scale), round(self.shape[1] * scale)

    def _scale(self, pixels: int) -> float:
        return min(max(np.sqrt(pixels / np.prod(self.shape)), MIN_SIDE / min(self.shape)), 1)

    def _rasters(self) -> dict[str, NDArray[Any]]:
        names = "image", "right", "disparity", "labels", "instances", "mask"
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def nearest(old: int, new: int) -> NDArray[np.intp]:
    """When a side of `old` pixels is scaled to `new`, the old pixel nearest to each new one."""
    return (2 * np.arange(new) + 1) * old // (2 * new)


def resample(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Scale an array to (rows, columns) by the nearest pixel. If it fits, it is not copied."""
    for axis in (0, 1) if shape[0] < len(array) else (1, 0):  # rows are the quicker to copy
        if shape[axis] != array.shape[axis]:
            array = array.take(nearest(array.shape[axis], shape[axis]), axis)
    return array
