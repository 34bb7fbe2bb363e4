"""From descriptors to one feature vector a segment, through a vocabulary that k-means learns."""

from collections.abc import Callable

import numpy as np

from evgram.belief import Floats
from evgram.scene import Ints, Segments
from evgram.scene.scene import resample
from evgram.sources import geometry, texture

# For each learned source: its descriptors, and the size of its vocabulary. LBP needs none.
DESCRIPTORS: dict[str, tuple[Callable[[Segments], Floats], int]] = {
    "gabor": (lambda segments: texture.gabor(segments.lab), 192),
    "sift": (lambda segments: texture.colour_sift(segments.lab), 192),
    "position": (geometry.position, 48),
    "geometry": (geometry.geometry, 192),
}


def encode(name: str, segments: Segments, vocabulary: Floats) -> Floats:
    """The features of a learned source: (segments, features), NaN where its sensor is missing.

    Dense descriptors become bags of words. A segment's own descriptor becomes its closeness to
    each word, which makes a linear classifier a kernel machine.
    """
    if name == "lbp":
        return bag_of_words(texture.lbp(segments.lab), texture.LBP_WORDS, segments)
    descriptors = DESCRIPTORS[name][0](segments).astype(np.float32, copy=False)
    flat = descriptors.reshape(-1, descriptors.shape[-1])
    closeness = flat @ vocabulary.T
    closeness -= (vocabulary**2).sum(axis=1) / 2
    if descriptors.ndim == 3:
        words = closeness.argmax(axis=1).reshape(*descriptors.shape[:2], 1)
        return bag_of_words(words, len(vocabulary), segments)
    weights = np.exp(np.maximum(closeness - closeness.max(axis=1, keepdims=True), -60) / 2)
    return weights / np.linalg.norm(weights, axis=1, keepdims=True)


def bag_of_words(words: Ints, size: int, segments: Segments) -> Floats:
    """Histograms of a (rows, columns, n) grid of words, near each segment and farther around.

    They are square-rooted, so that a dot product is the Hellinger kernel: (segments, 2 × size).
    """
    cells = resample(segments.ids, words.shape[:2])[..., None].astype(np.int64) * size + words
    counts = np.bincount(cells.ravel(), minlength=len(segments) * size).reshape(-1, size)
    own, around = counts.astype(np.float32), segments.neighbourhood
    ring = around @ own
    bags = own + ring, around @ (around @ (around @ ring))
    return np.hstack([np.sqrt(bag / (bag.sum(axis=1, keepdims=True) + 1e-6)) for bag in bags])
