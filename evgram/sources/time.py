"""The source `time`: what the frames just before and after say of the same points.

Frames see the same things again and err alike, so their evidence is averaged and not combined.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

from evgram.belief import Consonant, Floats
from evgram.scene import Ints, resample
from evgram.sources.base import Fusion, Reading

PIXELS = 120_000  # at which the optical flow is found
HALF_LIFE = 1.0  # seconds after which a frame counts half
MISFIT = 24.0  # grey levels by which a point may differ from its match, to count 1 / e
ALIKE = 0.5  # the correlation of two frames' detail, once matched, below which they are unrelated


@dataclass(frozen=True, eq=False)
class Moment:
    """A frame's fused evidence, and when it was taken."""

    fusion: Fusion
    seconds: float

    @cached_property
    def grey(self) -> NDArray[np.uint8]:
        scene = self.fusion.segments.scene
        grey = cv2.cvtColor(scene.image, cv2.COLOR_RGB2GRAY)
        size = scene.shrunk_shape(PIXELS)[::-1]
        return np.asarray(cv2.resize(grey, size, interpolation=cv2.INTER_AREA), np.uint8)

    @cached_property
    def ids(self) -> Ints:
        """The segment of each pixel of `grey`."""
        return resample(self.fusion.segments.ids, self.grey.shape).astype(np.int32)

    @cached_property
    def shares(self) -> Floats:
        """Each segment's probabilities: (segments, classes)."""
        contour = self.fusion.masses.contour() + 1e-12
        return contour / contour.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Match:
    """Where the pixels of one moment's `grey` are in that of another."""

    other: Moment
    places: Floats  # (rows, columns, 2) column and row
    fit: Floats  # (rows, columns) from 0 to 1

    @classmethod
    def of(cls, own: Moment, other: Moment) -> Match | None:
        """By optical flow. It is None across a cut, or between unrelated pictures."""
        if own.grey.shape != other.grey.shape:
            return None
        finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        flow = finder.calc(own.grey, other.grey, None)  # type: ignore[call-overload]
        places = flow + np.dstack([*np.indices(own.grey.shape, np.float32)[::-1]])
        here, there = own.grey.astype(np.float32), other.grey.astype(np.float32)
        there = _at(there, places, cv2.INTER_LINEAR, np.nan)
        inside = np.isfinite(there)
        there = np.where(inside, there, here)
        a, b = ((x - cv2.blur(x, (9, 9)))[inside] for x in (here, there))
        if inside.mean() < 0.5 or not a @ b > ALIKE * np.sqrt((a @ a) * (b @ b)):
            return None
        error = here - there
        misfit = cv2.blur(np.abs(error - np.median(error[::4, ::4])), (5, 5))  # exposure may change
        return cls(other, places, inside * np.exp(-((misfit / MISFIT) ** 2)))


def _at(image: NDArray, places: Floats, method: int, outside: float) -> NDArray:
    return cv2.remap(image, places, None, method, borderValue=outside)


def read_time(own: Moment, matches: Sequence[Match]) -> Reading:
    """What turns a frame's evidence into its weighted average with that of the matched frames."""
    total, count = own.shares.copy(), len(own.shares)
    area = np.maximum(np.bincount(own.ids.ravel(), minlength=count), 1)
    for match in matches:
        other = match.other
        ids = _at(other.ids.astype(np.float32), match.places, cv2.INTER_NEAREST, 0).astype(np.int32)
        trust = 0.5 ** (abs(other.seconds - own.seconds) / HALF_LIFE) * (1 - other.fusion.unknown)
        trust[-1] *= not other.fusion.segments.masked
        overlap = coo_array(
            (match.fit.ravel(), (own.ids.ravel(), ids.ravel())), (count, len(trust))
        )
        total += overlap.tocsr() @ (trust[:, None] * other.shares) / area[:, None]
    return Reading(Consonant.from_log(own.fusion.classes.frame, np.log(total / own.shares)))
