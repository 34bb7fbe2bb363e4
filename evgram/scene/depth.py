"""Disparity from a stereo pair, and planes: the ground, and each segment's surface."""

import cv2
import numpy as np
from numpy.typing import NDArray

from evgram._cache import cached
from evgram.belief import Floats
from evgram.kernels import kernel
from evgram.scene.camera import Camera
from evgram.scene.scene import Scene

NEAREST = 3.0  # metres: stereo matching looks no nearer than this
MAX_TILT = np.radians(12)  # the steepest plane that may be taken for the ground


def find_disparity(scene: Scene) -> Floats | None:
    """The given disparity, or else that of the stereo pair, in pixels. NaN is unknown."""
    if scene.disparity is not None:
        known = (scene.disparity > 0) & (scene.disparity < scene.shape[1])
        return np.where(known, scene.disparity, np.nan).astype(np.float32)
    if scene.right is None or scene.camera is None:
        return None
    largest = min(scene.camera.focal * scene.camera.baseline / NEAREST, scene.shape[1])
    sixteenths = _match(scene.image, scene.right, 16 * max(1, round(largest / 16)))
    return np.where(sixteenths >= 0, sixteenths / 16, np.nan).astype(np.float32)


@cached("stereo")
def _match(left: NDArray[np.uint8], right: NDArray[np.uint8], largest: int) -> NDArray[np.int16]:
    """Semi-global matching. The disparity is in sixteenths of a pixel, negative where unknown."""
    block = 5
    matcher = cv2.StereoSGBM.create(
        numDisparities=largest,
        blockSize=block,
        P1=8 * block**2,
        P2=48 * block**2,
        disp12MaxDiff=1,
        preFilterCap=31,
        uniquenessRatio=8,
        speckleWindowSize=120,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    # The matcher skips as many columns as the largest disparity, so pad the images by that.
    pair = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (left, right)]
    padded = [np.pad(grey, [(0, 0), (largest, 0)]) for grey in pair]
    sixteenths = np.asarray(matcher.compute(padded[0], padded[1]), np.int16)[:, largest:]
    sixteenths[sixteenths > 16 * np.arange(left.shape[1])] = -1  # matched to the padding
    return sixteenths


def fit_ground(points: Floats, camera: Camera) -> Floats | None:
    """The ground among points (n, 3) of the level frame, by RANSAC, or None if there is none.

    The plane (a, b, c) is y = a x + b z + c, so c is near the camera's height.
    """
    x, y, z = points.T
    near = points[(np.abs(x) < 8) & (y > camera.height / 3) & (z > 0) & (z < 30)]
    if len(near) < 30:
        return None
    rng = np.random.default_rng(0)
    near = rng.permutation(near)[:2000]
    design, y = np.column_stack([near[:, 0], near[:, 2], np.ones(len(near))]), near[:, 1]
    triples = rng.integers(len(near), size=(200, 3))
    planes = (np.linalg.pinv(design[triples]) @ y[triples, None])[..., 0]
    level = np.hypot(planes[:, 0], planes[:, 1]) < np.tan(MAX_TILT)
    planes = planes[level & (np.abs(planes[:, 2] / camera.height - 1) < 0.25)]
    inliers = np.abs(planes @ design.T - y) < 0.05
    if inliers.sum(axis=1).max(initial=0) < 20:
        return None
    best = inliers[inliers.sum(axis=1).argmax()]
    return np.linalg.lstsq(design[best], y[best])[0]


def height_above(plane: Floats, points: Floats) -> Floats:
    """The signed distance of points (n, 3) from a plane of `fit_ground`, in metres."""
    a, b, c = plane
    return (a * points[:, 0] + b * points[:, 2] + c - points[:, 1]) / np.sqrt(1 + a * a + b * b)


def pixel_moments(disparity: Floats, ids: NDArray[np.integer], camera: Camera) -> Floats:
    """Each segment's sums of 1, u, v, d and their products, where d is known: (segments, 10)."""
    sums, (u, v) = np.zeros((ids.max() + 1, 10)), map(float, camera.centre)
    _add_moments(np.asarray(disparity, np.float32), np.asarray(ids, np.intp), u, v, sums)
    return sums


@kernel()
def _add_moments(
    disparity: Floats, ids: NDArray[np.intp], u0: float, v0: float, out: Floats
) -> None:
    for row in range(ids.shape[0]):
        for column in range(ids.shape[1]):
            u, v, d = column - u0, row - v0, np.float64(disparity[row, column])
            terms = 1.0, u, v, d, u * u, u * v, u * d, v * v, v * d, d * d
            for n in range(len(terms) if np.isfinite(d) else 0):
                out[ids[row, column], n] += terms[n]


def fit_surface(moments: Floats, camera: Camera) -> Floats:
    """The sideways and upward parts of each surface's normal, and its log roughness.

    A plane in space is a plane d = a u + b v + c in disparity, fitted here by least squares.
    """
    with np.errstate(invalid="ignore"):
        u, v, d, uu, uv, ud, vv, vd, dd = moments[:, 1:].T / moments[:, 0]
    uu, uv, vv = uu - u * u + 0.1, uv - u * v, vv - v * v + 0.1
    ud, vd, dd = ud - u * d, vd - v * d, dd - d * d
    a, b = np.array([vv * ud - uv * vd, uu * vd - uv * ud]) / (uu * vv - uv * uv)
    length = np.sqrt(a * a + b * b + ((d - a * u - b * v) / camera.focal) ** 2) + 1e-3
    roughness = np.log(np.maximum(dd - a * ud - b * vd, 0) + 0.02)
    return np.column_stack([np.abs(a) / length, b / length, roughness])
