"""Scoring a model on labelled scenes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from evgram.datasets import Dataset, Entry
from evgram.datasets.classes import COARSER
from evgram.experiments.metrics import auroc, class_accuracy, confusion, iou
from evgram.model import Model
from evgram.scene import VOID, Classes, Ints
from evgram.stages import each

if TYPE_CHECKING:
    import pandas as pd

LEVELS = 1000  # of ignorance and conflict, for the area under their ROC curves


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Counts summed over frames. Add two to pool their frames."""

    classes: list[str]
    methods: Sequence[str]
    confusion: Ints  # (methods, true class, predicted class); the last is any that the truth lacks
    doubt: Ints  # (methods, ignorance or conflict, right or wrong, LEVELS) pixels

    def __add__(self, other: Evaluation) -> Evaluation:
        totals = self.confusion + other.confusion, self.doubt + other.doubt
        return Evaluation(self.classes, self.methods, *totals)

    def table(self) -> pd.DataFrame:
        """Percentages: a row for each measure, a column for each method."""
        import pandas as pd  # slow to import, and `evgram parse` has no use for it

        columns = {}
        for method, matrix, doubt in zip(self.methods, self.confusion, self.doubt, strict=True):
            by_class = iou(matrix)[:-1]
            columns[method] = {
                **{f"IoU of {name}": x for name, x in zip(self.classes, by_class, strict=True)},
                "mean IoU": np.nanmean(by_class),
                "mean class accuracy": np.nanmean(class_accuracy(matrix)),
                "pixel accuracy": matrix.trace() / matrix.sum(),
                "errors found by ignorance (AUROC)": auroc(*doubt[0]),
                "errors found by conflict (AUROC)": auroc(*doubt[1]),
            }
        return 100 * pd.DataFrame(columns).rename_axis("measure")

    def __repr__(self) -> str:
        return self.table().round(1).to_string(index_names=False, na_rep="-")

    def _repr_html_(self) -> str:
        return self.table().round(1).to_html(index_names=False, na_rep="-")


def evaluate(
    model: Model,
    dataset: Dataset,
    methods: Sequence[str] = ("local", "evidential"),
    jobs: int = -1,
    progress: bool = True,
    **settings: Any,
) -> Evaluation:
    """Parse every frame by each method, with these settings of `Model.parse`, and score the labels.

    Where the model's classes differ from the dataset's, those that they share are scored.
    """
    if dataset.classes is None or not len(dataset):
        raise ValueError(f"{dataset.name} has no labels to score against.")
    names, from_truth, from_model = _common(dataset.classes, model.classes)

    def score(entry: Entry) -> Evaluation:
        scene, matrices, doubts = entry.read(), [], []
        if scene.labels is None:
            raise ValueError(
                f"Frame {entry.name} of {dataset.name} has no labels to score against."
            )
        truth = from_truth[scene.labels]
        known = truth != VOID
        for method in methods:
            parse = model.parse(scene, method=method, **settings)  # type: ignore[arg-type]
            labels = from_model[parse.labels]
            matrices.append(confusion(truth, labels, len(names) + 1))
            for values in parse.ignorance, parse.conflict:
                cells = np.rint(values * (LEVELS - 1)).astype(int) + LEVELS * (labels != truth)
                doubts.append(np.bincount(cells[known], minlength=2 * LEVELS))
        return Evaluation(
            names, methods, np.array(matrices), np.reshape(doubts, (-1, 2, 2, LEVELS))
        )

    frames = each(score, dataset.entries, "Scoring" if progress else None, jobs)
    return sum(frames, next(frames))


def _common(true: Classes, predicted: Classes) -> tuple[list[str], Ints, Ints]:
    """The classes to score, and look-up tables to them from true and from predicted labels."""
    both = set(true.names) & set(predicted.names)
    truths, guesses = (
        [n if n in both else COARSER.get(n, n) for n in c.names] for c in (true, predicted)
    )
    names = [name for name in dict.fromkeys(truths) if name in guesses]
    if not names:
        raise ValueError(f"The model's classes {predicted.names} are none of {true.names}.")
    from_truth = np.full(VOID + 1, VOID)
    from_truth[: len(true)] = [names.index(name) if name in names else VOID for name in truths]
    return (
        names,
        from_truth,
        np.array([names.index(n) if n in names else len(names) for n in guesses]),
    )
