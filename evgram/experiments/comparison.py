"""Zhou's analyses of two labellings of the same frames: before a prior, and after."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from evgram.experiments.metrics import class_accuracy, iou
from evgram.scene import VOID, Classes, Ints

if TYPE_CHECKING:
    import pandas as pd

ZHOU = {
    "sky": ["sky"],
    "tree": ["vegetation", "tree"],
    "floor": ["road", "sidewalk", "railway", "grass"],
    "building": ["building", "fence"],
    "vehicle": ["car"],
}
OTHER = "other"  # after coarsening: void as the truth, and wrong as a label


@dataclass(frozen=True, eq=False)
class Comparison:
    """Pixel counts, summed over frames. Add two to pool their frames."""

    classes: Sequence[str]
    counts: Ints  # (true class, class before, class after)

    @classmethod
    def of(cls, classes: Classes, truth: Ints, before: Ints, after: Ints) -> Comparison:
        """From three label maps."""
        known, shape = truth != VOID, (len(classes),) * 3
        cells = np.ravel_multi_index((truth[known], before[known], after[known]), shape)
        return cls(classes.names, np.bincount(cells, minlength=len(classes) ** 3).reshape(shape))

    def __add__(self, other: Comparison) -> Comparison:
        return Comparison(self.classes, self.counts + other.counts)

    def coarsened(self, groups: Mapping[str, Sequence[str]] = ZHOU) -> Comparison:
        """On groups of classes; by default, Zhou's five."""
        member = np.array([[name in group for group in groups.values()] for name in self.classes])
        truth = np.column_stack([member, np.zeros(len(member), int)])
        label = np.column_stack([member, ~member.any(axis=1)])
        counts = np.einsum("tba,tu,bc,ad->ucd", self.counts, truth, label, label, optimize=True)
        return Comparison([*groups, OTHER], counts)

    def scores(self) -> pd.DataFrame:
        """IoU, precision and recall in percent, with their means over the classes that occur."""
        import pandas as pd

        columns = {}
        for when, matrix in ("before", self.counts.sum(axis=2)), ("after", self.counts.sum(axis=1)):
            columns["IoU", when] = iou(matrix)
            columns["precision", when] = class_accuracy(matrix.T)
            columns["recall", when] = class_accuracy(matrix)
        table = 100 * pd.DataFrame(columns, self.classes).drop(OTHER, errors="ignore")
        table.loc["mean"] = table[table["recall", "before"].notna()].mean()
        return table[["IoU", "precision", "recall"]]

    def gain(self) -> pd.Series:
        """The IoU after minus that before, by class and on average."""
        scores = self.scores()["IoU"]
        return scores["after"] - scores["before"]

    def accuracy(self) -> tuple[float, float]:
        """The percentage of the pixels that are right, before and after."""
        before, after = (self.counts.sum(axis).trace() / self.counts.sum() for axis in (2, 1))
        return 100 * float(before), 100 * float(after)

    def confusion_difference(self) -> pd.DataFrame:
        """Pixels after minus before, with a row for each true class and a column for each label."""
        import pandas as pd

        difference = self.counts.sum(axis=1) - self.counts.sum(axis=2)
        return pd.DataFrame(difference, self.classes, self.classes).drop(OTHER, errors="ignore")

    def changes(self) -> pd.DataFrame:
        """For each true class: its percentage of the pixels, and those whose label changed."""
        import pandas as pd

        truth, before, after = np.indices(self.counts.shape)
        kinds = {
            "corrected": after == truth,
            "spoiled": before == truth,
            "still wrong": (before != truth) & (after != truth),
        }
        columns = {
            k: (self.counts * (x & (before != after))).sum(axis=(1, 2)) for k, x in kinds.items()
        }
        share = 100 * self.counts.sum(axis=(1, 2)) / self.counts.sum()
        return pd.DataFrame({"share": share, **columns}, self.classes).drop(OTHER, errors="ignore")

    @property
    def residential(self) -> bool:
        """Whether the truth shows more vegetation than buildings. If not, it is urban."""
        pixels = dict(zip(self.classes, self.counts.sum(axis=(1, 2)), strict=True))
        return bool(sum(pixels.get(name, 0) for name in ZHOU["tree"]) > pixels.get("building", 0))

    def __repr__(self) -> str:
        return self.scores().round(1).to_string(na_rep="-")
