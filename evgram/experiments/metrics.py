"""Scores of labellings, from one confusion matrix that is summed over all frames."""

import numpy as np

from evgram.belief import Floats
from evgram.scene import VOID, Ints


def confusion(truth: Ints, labels: Ints, classes: int) -> Ints:
    """Pixel counts, (true class, predicted class). Pixels whose truth is void do not count."""
    known = truth != VOID
    cells = truth[known].astype(np.int64) * classes + labels[known]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def iou(matrix: Ints | Floats) -> Floats:
    """Intersection over union by class; NaN for one that is neither present nor predicted."""
    hits = np.diag(matrix)
    with np.errstate(invalid="ignore"):
        return hits / (matrix.sum(axis=0) + matrix.sum(axis=1) - hits)


def class_accuracy(matrix: Ints | Floats) -> Floats:
    """The share of each class's pixels that were labelled right; NaN for one that is absent."""
    with np.errstate(invalid="ignore"):
        return np.diag(matrix) / matrix.sum(axis=1)


def auroc(right: Ints, wrong: Ints) -> float:
    """How often a wrong pixel scores higher than a right one, from histograms of their scores."""
    pairs = float(right.sum()) * float(wrong.sum())
    return float(wrong @ (np.cumsum(right) - right / 2) / pairs) if pairs else np.nan
