"""The scores of several methods on the same frames, with intervals over stretches of road."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from evgram.belief import Floats
from evgram.belief.display import without_maths
from evgram.experiments import metrics
from evgram.experiments.metrics import class_accuracy, iou, mean, ratio
from evgram.scene import Ints

if TYPE_CHECKING:
    import pandas as pd

RESAMPLES, MIN_STRETCHES, BOOTSTRAP_SEED = 1000, 5, 0
DOUBTS = "ignorance", "conflict", "softmax"
ALL = "all"  # in the column `class`, for a measure of every class

Measures = dict[tuple[str, str], Floats]  # by measure and class


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `tally` counted in each frame. Add two to pool their frames. Scores are percentages."""

    classes: Sequence[str]
    things: Sequence[bool]
    methods: Sequence[str]
    frames: Sequence[str]
    stretches: Sequence[str]  # of each frame
    counts: Mapping[str, Floats]  # each is (frames, methods, ...)
    failed: Mapping[str, str] = field(default_factory=dict)  # why a frame is left out

    def __add__(self, other: Evaluation) -> Evaluation:
        if (self.classes, self.methods) != (other.classes, other.methods):
            raise ValueError("Evaluations add up only if they share their classes and methods.")
        return replace(
            self,
            frames=[*self.frames, *other.frames],
            failed={**self.failed, **other.failed},
            stretches=[*self.stretches, *other.stretches],
            counts={key: np.concatenate([x, other.counts[key]]) for key, x in self.counts.items()},
        )

    def subset(self, frames: Sequence[str]) -> Evaluation:
        """The frames with these names."""
        rows = [self.frames.index(name) for name in frames]
        counts = {key: x[rows] for key, x in self.counts.items()}
        stretches = [self.stretches[row] for row in rows]
        return replace(self, frames=list(frames), stretches=stretches, counts=counts)

    def table(self) -> pd.DataFrame:
        """For reading: a row for each measure, and a column for each method."""
        import pandas as pd  # slow to import, and `evgram parse` has no use for it

        once, columns = np.ones((1, len(self.frames)), int), {}
        for method in self.methods:
            columns[method] = {
                measure if name == ALL else f"{measure} of {name}": values[0]
                for (measure, name), values in self._measures(method, once).items()
                if measure != "class accuracy"
            }
        return pd.DataFrame(columns).rename_axis("measure")

    def scores(self) -> pd.DataFrame:
        """Rows of method, measure, class, value, and the `low` and `high` of a 95% interval.

        The bootstrap draws whole stretches of road. With fewer than five, there is no interval.
        """
        import pandas as pd

        tables = [_tidy(self._resampled(method), method=method) for method in self.methods]
        return pd.concat(tables, ignore_index=True)

    def gains(self, method: str, over: str) -> pd.DataFrame:
        """One method's `scores` minus another's. Both are scored on the same draws."""
        ours, theirs = self._resampled(method), self._resampled(over)
        return _tidy({key: ours[key] - theirs[key] for key in ours}, method=method, over=over)

    def abstention(self, coverages: Sequence[float] = (100, 95, 90, 80, 70, 50)) -> pd.DataFrame:
        """Rows of method, the doubt that ranks the pixels, the share kept, and its error."""
        import pandas as pd

        rows = [
            (method, name, coverage, 100 * float(metrics.error_on_surest(doubt, coverage / 100)))
            for method, doubts in zip(self.methods, self._total("doubt"), strict=True)
            for name, doubt in zip(DOUBTS, doubts, strict=True)
            for coverage in coverages
        ]
        return pd.DataFrame(rows, columns=["method", "doubt", "coverage", "error"])

    def label_sets(self, levels: Sequence[float] = (0.5, 0.2, 0.1, 0.05, 0.01)) -> pd.DataFrame:
        """For `Parse.label_sets` at each level: the mean size, and how often the truth is inside.

        `softmax coverage` is that of the likeliest classes, in sets of the same mean size.
        """
        import pandas as pd

        rows, pixels = [], self._total("confusion")[0].sum()
        for method, (ours, softmax) in zip(self.methods, self._total("sets"), strict=True):
            for level in levels:
                members, true = ours[:, : max(int(metrics.level(level)), 1)].sum(axis=1)
                baseline = metrics.marked_among_first(softmax, members)
                rows.append(
                    (method, level, *np.array([members, 100 * true, 100 * baseline]) / pixels)
                )
        columns = ["method", "level", "size", "coverage", "softmax coverage"]
        return pd.DataFrame(rows, columns=columns)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The three tidy tables, by name."""
        return {name: getattr(self, name)() for name in ("scores", "abstention", "label_sets")}

    def _total(self, key: str) -> Floats:
        return self.counts[key].sum(axis=0, dtype=float)

    def _resampled(self, method: str) -> Measures:
        """On the frames as they are, and then on each resample."""
        names, stretch = np.unique(self.stretches, return_inverse=True)
        count, rng = len(names), np.random.default_rng(BOOTSTRAP_SEED)
        drawn = rng.multinomial(count, np.ones(count) / count, RESAMPLES * (count >= MIN_STRETCHES))
        return self._measures(method, np.vstack([np.ones(count, int), drawn])[:, stretch])

    def _measures(self, method: str, copies: Ints) -> Measures:
        """One value for each row of `copies`, which says how often each frame counts."""
        if method not in self.methods:
            raise ValueError(f"There is no method {method!r}. Choose from {list(self.methods)}.")
        own = {key: x[:, self.methods.index(method)] for key, x in self.counts.items()}
        matrix, matches, doubt = (
            np.tensordot(copies * 1.0, own[key], 1) for key in ("confusion", "matches", "doubt")
        )
        ious, accuracy = iou(matrix)[:, :-1], class_accuracy(matrix)[:, :-1]
        quality, numbered = metrics.panoptic_quality(matches), own["matches"][:, 1::2].any((0, 1))
        found = {("IoU", name): x for name, x in zip(self.classes, ious.T, strict=True)}
        found |= {("class accuracy", n): x for n, x in zip(self.classes, accuracy.T, strict=True)}
        found |= {("PQ", self.classes[c]): quality[:, c] for c in np.flatnonzero(numbered).tolist()}
        overall = {
            "mean IoU": mean(ious),
            "mean class accuracy": mean(accuracy),
            "mean accuracy of things": mean(accuracy[:, np.array(self.things)]),
            **({"mean PQ": mean(quality)} if numbered.any() else {}),
            "pixel accuracy": ratio(matrix.trace(axis1=1, axis2=2), matrix.sum(axis=(1, 2))),
            "error on the surest 80%": metrics.error_on_surest(doubt[:, 0], 0.8),
        }
        for name, area in zip(DOUBTS, metrics.auroc(doubt).T, strict=True):
            overall[f"errors found by {name} (AUROC)"] = area
        found |= {(measure, ALL): x for measure, x in overall.items()}
        seconds = np.array([np.median(own["seconds"].repeat(row)) for row in copies])
        return {key: 100 * x for key, x in found.items()} | {("milliseconds", ALL): 1000 * seconds}

    def __repr__(self) -> str:
        return self.table().round(1).to_string(index_names=False, na_rep="-")

    def _repr_html_(self) -> str:
        return without_maths(self.table().round(1).to_html(index_names=False, na_rep="-"))


def _tidy(measures: Measures, **columns: str) -> pd.DataFrame:
    import pandas as pd

    rows = []
    for key, values in measures.items():
        drawn = values[1:][np.isfinite(values[1:])]
        interval = np.percentile(drawn, [2.5, 97.5]) if len(drawn) else [np.nan] * 2
        rows.append((*columns.values(), *key, values[0], *interval))
    return pd.DataFrame(rows, columns=[*columns, "measure", "class", "value", "low", "high"])
