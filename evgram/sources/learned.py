"""The classical learned sources: descriptors, visual words, SVMs and evidential calibration."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from evgram._cache import memoize
from evgram.belief import Batch, Floats, OneAgainstAll
from evgram.belief.pooling import Discounted
from evgram.kernels import kernel
from evgram.scene import Classes, Ints, Segments, resample
from evgram.sources import descriptors
from evgram.sources.familiar import Prototypes, gist

DENSE = {"gabor": descriptors.gabor, "sift": descriptors.colour_sift}
BY_SEGMENT = {"position": descriptors.position, "geometry": descriptors.geometry}
WORDS = {"gabor": 192, "sift": 192, "position": 48, "geometry": 192}  # LBP's words are fixed
SCORES = np.linspace(-4, 3, 29)  # the SVM scores at which a calibration is tabulated


@dataclass(frozen=True, eq=False)
class Learned:
    """One of `lbp`, `gabor`, `sift`, `position` and `geometry`, as `training` fits it."""

    name: str
    vocabulary: Floats = field(repr=False)  # (words, descriptor values)
    svm: Floats = field(repr=False)  # (features + 1, classes), the intercepts last
    calibration: Floats = field(repr=False)  # (2, classes, SCORES): logits of m(yes) and m(no)
    grey: Learned | None = field(default=None, repr=False)  # the same, trained without colour
    prototypes: Prototypes | None = None  # the `gist` of some training frames, for `DENSE` words

    def evidence(self, segments: Segments, classes: Classes) -> Batch:
        source = self.grey if self.grey and segments.colourless else self
        if not (known := source.prototypes):
            return source.classify(encode(self.name, segments, source.vocabulary), classes)
        words = words_of(self.name, segments, source.vocabulary), len(source.vocabulary), segments
        unknown = known.reach.unknown(known.distances(gist(*words)))
        return Discounted(
            source.classify(bag_of_words(*words), classes), unknown.repeat(len(segments))
        )

    def classify(self, features: Floats, classes: Classes) -> OneAgainstAll:
        """Turn (items, features) into calibrated evidence. A row with NaN is vacuous."""
        scores = np.asfortranarray(features @ self.svm[:-1], np.float32) + self.svm[-1]
        known = np.isfinite(scores[:, :1])
        # `np.interp` for each class, with no search, as the steps are even.
        steps = (scores.T - float(SCORES[0])) / float(SCORES[1] - SCORES[0])
        steps = np.fmin(np.fmax(steps, 0), len(SCORES) - 1)  # NaN is 0
        rest = steps - (below := np.floor(steps))
        cells = below.astype(np.intp) + len(SCORES) * np.arange(len(classes))[:, None]
        logits = self.calibration.astype(np.float32)
        yes, no = (
            known / np.add(1, np.exp(-side.take(cells) - slope.take(cells) * rest).T, dtype=float)
            for side, slope in zip(logits, np.diff(logits, append=np.float32(0)), strict=True)
        )
        return OneAgainstAll(classes.frame, yes, np.minimum(no, 1 - yes))


def encode(name: str, segments: Segments, vocabulary: Floats) -> Floats:
    """The features of a learned source: (segments, features), NaN where its sensor is missing.

    Dense descriptors become bags of words. A segment's own descriptor becomes its closeness to
    each word, which makes a linear classifier a kernel machine.
    """
    if name == "lbp":
        return bag_of_words(descriptors.lbp(segments.lab), descriptors.LBP_WORDS, segments)
    if name in DENSE:
        return bag_of_words(words_of(name, segments, vocabulary), len(vocabulary), segments)
    weights = _closeness_to(vocabulary)(BY_SEGMENT[name](segments))
    weights -= weights.max(axis=1, keepdims=True)
    weights /= 2
    np.exp(np.maximum(weights, -30, out=weights), out=weights)
    weights /= np.sqrt(np.vecdot(weights, weights))[:, None]
    return weights


def words_of(name: str, segments: Segments, vocabulary: Floats) -> Ints:
    """The nearest word at each point of a dense descriptor's grid: (rows, columns, 1)."""

    def quantise() -> Ints:
        # A row at a time, the distances stay in the processor's cache.
        closeness = _closeness_to(vocabulary)
        rows = [closeness(row).argmax(axis=1) for row in DENSE[name](segments.lab)]
        return np.array(rows, np.int16)[..., None]

    return memoize("words", quantise, name, segments.image, vocabulary)


def describe(name: str, segments: Segments) -> Floats:
    """The descriptor at the centre of each segment: (segments, values)."""
    if name in BY_SEGMENT:
        return BY_SEGMENT[name](segments)
    grid = DENSE[name](segments.lab)
    u, v = (segments.centre / segments.ids.shape[::-1] * grid.shape[1::-1]).astype(int).T
    return grid[v, u]


def _closeness_to(vocabulary: Floats) -> Callable[[Floats], Floats]:
    """A function of descriptors: −½ the squared distance to each word, up to a constant."""
    words = np.ascontiguousarray(vocabulary.T, np.float32)
    offsets = ((vocabulary**2).sum(axis=1) / -2).astype(np.float32)
    return lambda points: np.add(found := np.asarray(points, np.float32) @ words, offsets, found)


def bag_of_words(words: Ints, size: int, segments: Segments) -> Floats:
    """Histograms of a (rows, columns, n) grid of words, near each segment and farther around.

    They are square-rooted, so that a dot product is the Hellinger kernel: (segments, 2 × size).
    """
    ids, around = resample(segments.ids, words.shape[:2]), segments.neighbourhood
    bag, spare = np.zeros((2, len(segments), size), np.float32)
    for plane in np.moveaxis(words, 2, 0):
        np.add.at(bag.reshape(-1), (ids * np.intp(size) + plane).ravel(), np.float32(1))
    features = np.empty((len(segments), 2 * size), np.float32)
    for ring in range(4):
        _average(around.indptr, around.indices, bag, spare)
        if not ring:
            _root(np.add(bag, spare, out=bag), features, 0)
        bag, spare = spare, bag
    _root(bag, features, size)
    return features


@kernel()
def _average(start: Ints, members: Ints, bags: Floats, out: Floats) -> None:
    """Compute `neighbourhood @ bags` in place, which spares allocating a large array."""
    for i in range(len(bags)):
        share = np.float32(1 / (start[i + 1] - start[i]))
        for w in range(bags.shape[1]):
            out[i, w] = 0
        for n in range(start[i], start[i + 1]):
            bag, mean = bags[members[n]], out[i]
            for w in range(len(bag)):
                mean[w] += share * bag[w]


@kernel(fastmath=True)
def _root(bags: Floats, out: Floats, column: int) -> None:
    """Normalise each bag, and write its square roots into `out`, starting at `column`."""
    for i in range(len(bags)):
        bag, roots, total = bags[i], out[i, column:], np.float32(1e-6)
        for w in range(len(bag)):
            total += bag[w]
        for w in range(len(bag)):
            roots[w] = np.sqrt(bag[w] / total)
