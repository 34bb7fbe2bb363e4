"""Telling one thing from the next. Each cell names the box of its thing, and cells agree or not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import cv2
import numpy as np
from scipy.special import expit

from evgram.belief import Floats
from evgram.scene import Ints, resample

CELLS = 4  # a decoder gives outputs for so many cells along each side of a patch
BOX = 5  # outputs: the logs of the patches to the left, top, right and bottom, and the IoU's logit
AGREE = 0.4  # the IoU above which two boxes are of one thing
FILL, FEWEST = 0.25, 8  # a thing needs the cells of this share of its box, and so many of them
LEAST = 0.5  # and this score
DETECTED = 0.8  # the score of a box that a detector is sure of
TRIES = 200  # boxes of one class, which bounds the time on an image that is no street
WITNESSES = 6  # a thing's score counts so many times as evidence of its borders, which are short
STRAY = 0.15  # what is left of a class's probability in a cell that is in none of its things


def iou(a: Floats, b: Floats) -> Floats:
    """Of boxes (4, ...) that broadcast, each as left, top, right and bottom."""
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(min=0).prod(axis=0)
    return shared / ((a[2:] - a[:2]).prod(axis=0) + (b[2:] - b[:2]).prod(axis=0) - shared)


def _area(box: Floats) -> float:
    return float((box[2:] - box[:2]).prod())


def _proposals(boxes: Floats, scores: Floats, detected: Floats) -> list[tuple[Floats, float]]:
    """Those of a detector's boxes (4, n) that some cells bear out, and then the cells' own."""
    borne = (x for x in detected.T[..., None] if (iou(boxes, x) > AGREE).sum() > _area(x) / 10)
    kept: list[tuple[Floats, float]] = []
    for box, score in chain(((box, DETECTED) for box in borne), _modes(boxes, scores)):
        if all(iou(box, other) < AGREE for other, _ in kept):
            kept.append((box, score))
    return kept


def _modes(boxes: Floats, scores: Floats) -> Iterator[tuple[Floats, float]]:
    """The boxes (4, 1) on which many of these (4, cells) agree, each with their mean score."""
    for _ in range(TRIES):
        if not len(scores):
            return
        box = boxes[:, [best := scores.argmax()]]
        for _ in range(2):
            (near := iou(boxes, box) > AGREE)[best] = True
            box = np.average(boxes[:, near], 1, scores[near] ** 2 + 1e-9, keepdims=True)
        if near.sum() >= max(FEWEST, FILL * _area(box)) and scores[near].mean() > LEAST:
            yield box, float(scores[near].mean())
        boxes, scores = boxes[:, ~near], scores[~near]


@dataclass(frozen=True, eq=False)
class Things:
    """The things that an image's cells propose. The grammar decides which of them are objects."""

    numbers: Ints  # (rows, columns) each cell's thing, from 1, or 0
    classes: Ints  # (things + 1,)
    scores: Floats  # (things + 1,) about the IoU of its box with the true one

    @classmethod
    def of(cls, probabilities: Floats, outputs: Floats, classes: Mapping[int, Floats]) -> Self:
        """Group cells, from their (rows, columns, classes) and (rows, columns, BOX).

        Each of the `classes` to group has a detector's boxes (4, n), as shares of the sides.
        """
        labels, found = probabilities.argmax(axis=2), [(-1, 0.0)]
        numbers = np.zeros(labels.shape, np.uint16)
        size = np.tile(labels.shape[::-1], 2)[:, None]
        for c, detected in classes.items():
            v, u = cells = np.nonzero(labels == c)
            sides = CELLS * np.exp(outputs[cells].T[:4].clip(-6, 6)) * [[-1], [-1], [1], [1]]
            boxes = (np.array([u, v, u, v]) + 0.5 + sides).astype(np.float32)
            best = np.full(len(v), 0.1)  # a cell whose box fits none of the things is in none
            scores = expit(outputs[v, u, 4]) * probabilities[v, u, c]
            for box, score in _proposals(boxes, scores, detected * size):
                better = (fit := iou(boxes, box)) > best
                numbers[v[better], u[better]], best[better] = len(found), fit[better]
                found.append((c, score))
        # A thing's pixels can lie in the cells next to its own.
        grown = np.where(np.isin(labels, [*classes]), numbers, cv2.dilate(numbers, np.ones((3, 3))))
        return cls(grown, *map(np.array, zip(*found, strict=True)))

    def support(self, classes: Sequence[int]) -> Floats:
        """How plausible each of these classes is at each cell: (rows, columns, classes)."""
        return np.where(self.classes[self.numbers][..., None] == classes, 1, STRAY)

    def at(self, labels: Ints) -> Ints:
        """The thing of each pixel of a map of labels, or 0."""
        numbers = resample(self.numbers, labels.shape)
        return numbers * (self.classes[numbers] == labels)

    def links(self, ends: Ints) -> Floats:
        """From the things at the ends of edges (2, edges), masses for one object, or for two."""
        masses = 1 - (1 - self.scores[ends].min(axis=0)) ** WITNESSES
        return np.where(np.equal(*ends), masses, -masses * np.equal(*self.classes[ends]))
