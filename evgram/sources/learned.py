"""Sources that are trained: features, one-against-all SVMs, and evidential calibration."""

from dataclasses import dataclass, field

import numpy as np

from evgram.belief import Floats, OneAgainstAll
from evgram.scene import Classes, Segments
from evgram.sources.features import encode

SCORES = np.linspace(-4, 3, 29)  # the SVM scores at which a calibration is tabulated


@dataclass(frozen=True, eq=False)
class Learned:
    """One of `lbp`, `gabor`, `sift`, `position` and `geometry`, as `training` fits it."""

    name: str
    vocabulary: Floats = field(repr=False)  # (words, descriptor values)
    svm: Floats = field(repr=False)  # (features + 1, classes), the intercepts last
    calibration: Floats = field(repr=False)  # (2, classes, SCORES): logits of m(yes) and m(no)

    def evidence(self, segments: Segments, classes: Classes) -> OneAgainstAll:
        return self.judge(encode(self.name, segments, self.vocabulary), classes)

    def judge(self, features: Floats, classes: Classes) -> OneAgainstAll:
        """The evidence in features (items, features). A row with NaN is vacuous."""
        scores = features @ self.svm[:-1] + self.svm[-1]
        known = np.isfinite(scores[:, :1])
        # `np.interp` for each class, with no search, as the steps are even.
        steps = ((np.where(known, scores, 0) - SCORES[0]) / (SCORES[1] - SCORES[0])).clip(
            0, len(SCORES) - 1
        )
        below = np.minimum(steps.astype(np.intp), len(SCORES) - 2)
        cells, rest = below + len(SCORES) * np.arange(len(classes)), steps - below
        yes, no = (
            known / (1 + np.exp(-side.take(cells) * (1 - rest) - side.take(cells + 1) * rest))
            for side in self.calibration
        )
        return OneAgainstAll(classes.frame, yes, np.minimum(no, 1 - yes))
