"""Counting what one parse got right and wrong."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.datasets.classes import coarser
from evgram.experiments.metrics import histograms, match_things
from evgram.parse import Parse
from evgram.scene import VOID, Classes, Ints, Segments
from evgram.scene.scene import resample
from evgram.scene.segments import sum_by

SHARED_STAGES = "segments", "stereo", "sources"  # every method needs these, so they are not timed


@dataclass(frozen=True, eq=False)
class Scored:
    """The classes that are scored: those that the truth and a model share."""

    names: list[str]
    things: list[bool]
    from_truth: Ints  # by label; `len(names)` is void
    from_model: Ints  # by label; `len(names)` is a class that the truth lacks

    @classmethod
    def of(cls, true: Classes, predicted: Classes) -> Scored:
        theirs = {name.casefold() for name in predicted.names}
        both = {name.casefold(): name for name in true.names if name.casefold() in theirs}

        def shared(name: str) -> str:
            return both.get(name.casefold()) or both.get(coarser(name), coarser(name))

        truths, guesses = ([*map(shared, classes.names)] for classes in (true, predicted))
        if true == predicted:  # which may differ in case alone
            truths = guesses = true.names
        names = [name for name in dict.fromkeys(truths) if name in guesses]
        if not names:
            raise ValueError(f"The model's classes {predicted.names} are none of {true.names}.")
        from_truth, from_model = (
            np.array([names.index(name) if name in names else len(names) for name in labels])
            for labels in (truths + [""] * (VOID + 1 - len(truths)), guesses)
        )
        things = [true.members[truths.index(name)].thing for name in names]
        return cls(names, things, from_truth, from_model)


@dataclass(frozen=True, eq=False)
class Truth:
    """A frame's true regions: each numbered thing, and the rest of each class."""

    scored: Scored
    overlap: Ints  # (segments, regions) pixels
    classes: Ints  # (regions,)
    numbered: NDArray[np.bool_]  # (regions,)

    @classmethod
    def of(cls, segments: Segments, scored: Scored) -> Truth:
        scene = segments.original
        if scene.labels is None:
            raise ValueError(f"Frame {scene.name} has no labels to score against.")
        size, codes = len(scored.names) + 1, scored.from_truth[scene.labels]
        if scene.instances is not None:
            codes += size * np.array([*scored.things, False])[codes] * scene.instances.astype(int)
        codes, regions = np.unique(codes, return_inverse=True)
        cells = resample(segments.ids, scene.shape).astype(np.int64) * len(codes) + regions
        overlap = np.bincount(cells.ravel(), minlength=len(segments) * len(codes))
        return cls(scored, overlap.reshape(len(segments), -1), codes % size, codes >= size)

    @cached_property
    def counts(self) -> Floats:
        """Each segment's pixels of each scored class, and a last column of zeros."""
        size = len(self.scored.names) + 1
        return sum_by(self.classes, self.overlap.T, size).T * (np.arange(size) < size - 1)

    def tally(self, parse: Parse) -> dict[str, Floats]:
        """The counts that `Evaluation` holds for one frame and one method."""
        counts, size, from_model = self.counts, self.counts.shape[1], self.scored.from_model
        labels, pixels = from_model[parse.segment_classes], counts.sum(axis=1)
        wrong = pixels - counts[np.arange(len(labels)), labels]
        contour = parse.fused.contour()
        softmax = contour / contour.sum(axis=1, keepdims=True)
        doubts = parse.segment_ignorance, parse.segment_conflict, 1 - softmax.max(axis=1)
        given = np.eye(len(parse.classes))[parse.segment_classes]  # is in every set
        members = (
            np.column_stack([x[:, from_model == c].max(axis=1, initial=0) for c in range(size)])
            for x in (np.maximum(contour, given), np.maximum(softmax, given))
        )
        objects = sum_by(parse.segment_objects, self.overlap, len(parse.object_classes))
        found = from_model[parse.object_classes]
        return {
            "confusion": sum_by(labels, counts, size).T,
            "matches": match_things(objects, found, self.classes, self.numbered, size - 1),
            "doubt": np.array([histograms(doubt, pixels, wrong) for doubt in doubts], np.float32),
            "sets": np.array([histograms(x, pixels[:, None], counts) for x in members], np.float32),
            "seconds": np.array(sum(t for n, t in parse.seconds.items() if n not in SHARED_STAGES)),
        }
