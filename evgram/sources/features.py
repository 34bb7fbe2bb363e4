"""From descriptors to one feature vector a segment, through a vocabulary that k-means learns."""

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.scene import Ints, Segments
from evgram.scene.scene import resample
from evgram.scene.segments import to_lab
from evgram.sources import geometry, texture
from evgram.stages import cached

DENSE = {"gabor": texture.gabor, "sift": texture.colour_sift}
BY_SEGMENT = {"position": geometry.position, "geometry": geometry.geometry}
WORDS = {"gabor": 192, "sift": 192, "position": 48, "geometry": 192}  # LBP has its own


def encode(name: str, segments: Segments, vocabulary: Floats) -> Floats:
    """The features of a learned source: (segments, features), NaN where its sensor is missing.

    Dense descriptors become bags of words. A segment's own descriptor becomes its closeness to
    each word, which makes a linear classifier a kernel machine.
    """
    if name == "lbp":
        return bag_of_words(texture.lbp(segments.lab), texture.LBP_WORDS, segments)
    if name in DENSE:
        words = _quantise(name, segments.scene.image, vocabulary)
        return bag_of_words(words, len(vocabulary), segments)
    closeness = _closeness(BY_SEGMENT[name](segments), vocabulary)
    weights = np.exp(np.maximum(closeness - closeness.max(axis=1, keepdims=True), -60) / 2)
    return weights / np.linalg.norm(weights, axis=1, keepdims=True)


def describe(name: str, segments: Segments) -> Floats:
    """The descriptor at the centre of each segment: (segments, values)."""
    if name in BY_SEGMENT:
        return BY_SEGMENT[name](segments)
    grid = DENSE[name](segments.lab)
    u, v = (segments.centre / segments.ids.shape[::-1] * grid.shape[1::-1]).astype(int).T
    return grid[v, u]


@cached("words")
def _quantise(name: str, image: NDArray[np.uint8], vocabulary: Floats) -> Ints:
    """The nearest word at each point of a descriptor's grid: (rows, columns, 1)."""
    grid = DENSE[name](to_lab(image))
    # A row at a time, the distances stay in the processor's cache.
    return np.array([_closeness(row, vocabulary).argmax(axis=1) for row in grid], np.int16)[
        ..., None
    ]


def _closeness(descriptors: Floats, vocabulary: Floats) -> Floats:
    """−½ the squared distance to each word, up to a constant for each descriptor."""
    closeness = descriptors.astype(np.float32, copy=False) @ vocabulary.T
    closeness -= (vocabulary**2).sum(axis=1) / 2
    return closeness


def bag_of_words(words: Ints, size: int, segments: Segments) -> Floats:
    """Histograms of a (rows, columns, n) grid of words, near each segment and farther around.

    They are square-rooted, so that a dot product is the Hellinger kernel: (segments, 2 × size).
    """
    cells = resample(segments.ids, words.shape[:2])[..., None].astype(np.int64) * size + words
    counts = np.bincount(cells.ravel(), minlength=len(segments) * size).reshape(-1, size)
    own, around = counts.astype(np.float32), segments.neighbourhood
    ring = around @ own
    own += ring
    features = np.empty((len(segments), 2, size), np.float32)
    for scale, bag in enumerate([own, around @ (around @ (around @ ring))]):
        bag /= bag.sum(axis=1, keepdims=True) + 1e-6
        np.sqrt(bag, out=features[:, scale])
    return features.reshape(len(segments), -1)
