"""Undoing a camera's white balance and exposure, so that a street's colours are its own."""

import cv2
import numpy as np
from numpy.typing import NDArray

MAX_TINT, MAX_GAIN = 1.5, 4.0  # the most by which one channel, and all three, are scaled
CLIPPED = 0.98  # of a channel's highest value, above which the true one is unknown


def neutral(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """An RGB image with each channel scaled, so that the light is white and reaches 255."""
    some = image[::4, ::4].astype(np.float32)
    highest = np.maximum(some.max(axis=(0, 1)), 1)
    tint = _tint(some, ((some < CLIPPED * highest) & (some > 0.03 * highest)).all(axis=2))
    gains = np.exp(np.median(tint) - tint).clip(1 / MAX_TINT, MAX_TINT)
    gains *= 255 / max(float(np.median(np.percentile(some, 99.5, axis=(0, 1)))), 255 / MAX_GAIN)
    levels = np.arange(256)[:, None, None]
    scaled = cv2.LUT(image, (levels * gains).round().clip(0, 255).astype(np.uint8))
    # A clipped channel was at least as bright as the others, or a white sky would take a tint.
    clipped = cv2.LUT(image, np.where(levels >= CLIPPED * highest, 255, 0).astype(np.uint8))
    red, green, blue = cv2.split(scaled)
    brightest = cv2.merge([cv2.max(cv2.max(red, green), blue)] * 3)
    return np.asarray(cv2.max(scaled, cv2.min(brightest, clipped)), np.uint8)


def _tint(image: NDArray[np.float32], usable: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The log of the light's colour: the mean of that of the road ahead and that of the edges.

    Both are grey on average. The second is van de Weijer, Gevers and Gijsenij's (2007).
    """
    ahead = np.s_[len(image) * 3 // 5 :, image.shape[1] // 4 : -image.shape[1] // 4]
    road, paired = image[ahead][usable[ahead]], usable[1:] & usable[:-1]
    if not len(road) or not paired.any():
        return np.zeros(3)
    edges = np.abs(np.diff(image, axis=0))[paired].mean(axis=0) + 0.01
    return (np.median(np.log(road / road[:, [1]]), axis=0) + np.log(edges / edges[1])) / 2


def grey(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """An RGB image as a camera without colour would take it."""
    return np.asarray(cv2.merge([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)] * 3), np.uint8)
