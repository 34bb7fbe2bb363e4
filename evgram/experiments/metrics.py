"""Scores of labellings, from counts that add up over frames. Their leading axes are kept."""

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.scene import VOID, Ints, sum_by

LEVELS, LEVELS_A_DECADE = 800, 100  # of the histograms of values from 1 down to 1e-8


def ratio(part: NDArray, whole: NDArray) -> Floats:
    """Divide, with NaN where the whole is 0."""
    return part / np.where(whole > 0, whole, np.nan)


def mean(values: Floats) -> Floats:
    """The mean over the last axis, of the values that are not NaN."""
    return ratio(np.nansum(values, axis=-1), np.isfinite(values).sum(axis=-1))


def pixel_accuracy(truth: Ints, labels: Ints) -> float:
    """The share of the pixels that these labels get right, of those whose truth is not void."""
    return float(np.mean((labels == truth)[truth != VOID]))


def confusion(counts: Ints | Floats, labels: Ints) -> Floats:
    """Pixels by (true class, predicted class), from each segment's true pixel counts and label."""
    return sum_by(labels, counts, counts.shape[1]).T


def iou(matrix: Ints | Floats) -> Floats:
    """Intersection over union by class, from pixel counts (true class, predicted class).

    It is NaN for a class that is neither present nor predicted.
    """
    hits = np.diagonal(matrix, axis1=-2, axis2=-1)
    return ratio(hits, matrix.sum(axis=-2) + matrix.sum(axis=-1) - hits)


def class_accuracy(matrix: Ints | Floats) -> Floats:
    """The share of each class's pixels that were labelled right; NaN for one that is absent."""
    return ratio(np.diagonal(matrix, axis1=-2, axis2=-1), matrix.sum(axis=-1))


def match_things(
    overlap: Ints | Floats, found: Ints, true: Ints, counted: NDArray[np.bool_], classes: int
) -> Floats:
    """Match predicted objects to true ones, by the panoptic rules of Cityscapes.

    `overlap` is (predicted, true) pixels, and `found` and `true` are their classes. A true class
    past the last is void, and a true region that is not `counted` is stuff or a crowd. Returns
    (4, classes): the summed IoU of the matches, the matches, the false and the missed objects.
    """
    area, same = overlap.sum(axis=1), found[:, None] == true
    void = overlap[:, true >= classes].sum(axis=1)
    shared = overlap * (same & counted)
    ious = shared / np.maximum((area - void)[:, None] + overlap.sum(axis=0) - shared, 1)
    matched = ious > 0.5
    excused = void + (overlap * (same & ~counted)).sum(axis=1) > area / 2
    sums = [
        (found, (ious * matched).sum(axis=1)),
        (found, matched.any(axis=1)),
        (found, ~matched.any(axis=1) & ~excused & (area > 0)),
        (true, counted & ~matched.any(axis=0)),
    ]
    return np.array([np.bincount(of, values, classes)[:classes] for of, values in sums])


def panoptic_quality(matches: Floats) -> Floats:
    """The PQ of each class, from sums of `match_things`. NaN if it has no numbered object."""
    ious, hits, false, missed = np.moveaxis(matches, -2, 0)
    return ratio(ious, (hits + (false + missed) / 2) * (hits + missed > 0))


def level(values: Floats | float) -> Ints:
    """The bin of values from 0 to 1, on a logarithmic scale. The largest come first."""
    decades = -np.log10(np.clip(values, 1e-300, 1))
    return np.minimum(decades * LEVELS_A_DECADE, LEVELS - 1).astype(int)


def histograms(values: Floats, pixels: Ints | Floats, marked: Ints | Floats) -> Floats:
    """Count all pixels, and the marked ones among them, by the `level` of their value."""
    bins = level(values).ravel()
    counts = (np.broadcast_to(x, values.shape).astype(float).ravel() for x in (pixels, marked))
    return np.array([np.bincount(bins, count, LEVELS) for count in counts])


def marked_among_first(counts: Floats, amount: Floats | float) -> Floats:
    """Count the marked pixels among the `amount` of highest value. Ties are shared evenly."""
    pixels, marked = np.moveaxis(counts, -2, 0)
    taken = np.clip(np.expand_dims(amount, -1) - (pixels.cumsum(axis=-1) - pixels), 0, pixels)
    return (marked * taken / np.maximum(pixels, 1)).sum(axis=-1)


def error_on_surest(doubt: Floats, coverage: float) -> Floats:
    """The error on this share of the pixels, from `histograms` of doubt with the wrong marked."""
    kept = coverage * doubt[..., 0, :].sum(axis=-1)
    return ratio(marked_among_first(doubt[..., ::-1], kept), kept)


def auroc(doubt: Floats) -> Floats:
    """How often a wrong pixel is more in doubt than a right one, from the same histograms."""
    pixels, wrong = np.moveaxis(doubt, -2, 0)
    right = pixels - wrong
    pairs = (right * (wrong.cumsum(axis=-1) - wrong / 2)).sum(axis=-1)
    return ratio(pairs, right.sum(axis=-1) * wrong.sum(axis=-1))
