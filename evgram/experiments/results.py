"""What scoring returns. Scores are percentages, from counts that are summed over all frames."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from evgram.belief import Floats
from evgram.belief.io import without_maths
from evgram.experiments import metrics
from evgram.experiments.metrics import class_accuracy, iou, mean, ratio
from evgram.files import staged
from evgram.scene import VOID, Classes, Ints

RESAMPLES, MIN_STRETCHES, BOOTSTRAP_SEED = 1000, 5, 0
DOUBTS = "ignorance", "conflict", "softmax"
ALL = "all"  # in the column `class`, for a measure of every class

Measures = dict[tuple[str, str], Floats]  # by measure and class

ZHOU = {
    "sky": ["sky"],
    "tree": ["vegetation", "tree"],
    "floor": ["road", "sidewalk", "railway", "grass"],
    "building": ["building", "fence"],
    "vehicle": ["car"],
}
OTHER = "other"  # after coarsening: void as the truth, and wrong as a label


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The scores of several methods on the same frames. Add two to pool their frames."""

    classes: Sequence[str]  #: The names of the classes that are scored.
    things: Sequence[bool]  #: Which of them can be counted.
    methods: Sequence[str]  #: The names of the methods or variants.
    frames: Sequence[str]  #: The names of the frames.
    stretches: Sequence[str]  #: Each frame's stretch of road. The bootstrap draws whole stretches.
    counts: Mapping[str, Floats]  #: The arrays (frames, methods, ...) behind the scores.
    failed: Mapping[str, str] = field(default_factory=dict)  #: Why each missing frame is left out.

    def __add__(self, other: Self) -> Self:
        if (self.classes, self.methods) != (other.classes, other.methods):
            raise ValueError("Evaluations add up only if they share their classes and methods.")
        return replace(
            self,
            frames=[*self.frames, *other.frames],
            failed={**self.failed, **other.failed},
            stretches=[*self.stretches, *other.stretches],
            counts={key: np.concatenate([x, other.counts[key]]) for key, x in self.counts.items()},
        )

    def subset(self, frames: Sequence[str]) -> Self:
        """Return the scores on only some frames.

        Parameters
        ----------
        frames : sequence of str
            Their names.
        """
        rows = [self.frames.index(name) for name in frames]
        counts = {key: x[rows] for key, x in self.counts.items()}
        stretches = [self.stretches[row] for row in rows]
        return replace(self, frames=list(frames), stretches=stretches, counts=counts)

    def table(self) -> pd.DataFrame:
        """Return the main scores, with a row for each measure and a column for each method."""
        once, columns = np.ones((1, len(self.frames)), int), {}
        for method in self.methods:
            columns[method] = {
                measure if name == ALL else f"{measure} of {name}": values[0]
                for (measure, name), values in self._measures(method, once).items()
                if measure != "class accuracy"
            }
        return pd.DataFrame(columns).rename_axis("measure")

    def scores(self) -> pd.DataFrame:
        """List every score, with its 95% interval.

        Returns
        -------
        DataFrame
            Rows of `method`, `measure`, `class`, `value`, `low` and `high`. With fewer than five
            stretches of road, there is no interval.
        """
        tables = [intervals(self._resampled(method), method=method) for method in self.methods]
        return pd.concat(tables, ignore_index=True)

    def gains(self, method: str, over: str) -> pd.DataFrame:
        """Return one method's `scores` minus another's, on the same bootstrap draws.

        Parameters
        ----------
        method, over : str
            The gain is that of `method` over `over`.
        """
        ours, theirs = self._resampled(method), self._resampled(over)
        return intervals({key: ours[key] - theirs[key] for key in ours}, method=method, over=over)

    def abstention(self, coverages: Sequence[float] = (100, 95, 90, 80, 70, 50)) -> pd.DataFrame:
        """Measure the error on the surest pixels.

        Parameters
        ----------
        coverages : sequence of float
            The percentages of the pixels to keep.

        Returns
        -------
        DataFrame
            Rows of `method`, the kind of `doubt` that ranks the pixels, `coverage` and `error`.
        """
        rows = [
            (method, name, coverage, 100 * float(metrics.error_on_surest(doubt, coverage / 100)))
            for method, doubts in zip(self.methods, self._total("doubt"), strict=True)
            for name, doubt in zip(DOUBTS, doubts, strict=True)
            for coverage in coverages
        ]
        return pd.DataFrame(rows, columns=["method", "doubt", "coverage", "error"])

    def label_sets(self, levels: Sequence[float] = (0.5, 0.2, 0.1, 0.05, 0.01)) -> pd.DataFrame:
        """Measure how often `Parse.label_sets` holds the truth.

        Parameters
        ----------
        levels : sequence of float
            The levels to try.

        Returns
        -------
        DataFrame
            Rows of `method`, `level`, the mean `size`, the `coverage`, and the `softmax coverage`
            of the likeliest classes in sets of the same mean size.
        """
        rows, pixels = [], self._total("confusion")[0].sum()
        for method, (ours, softmax) in zip(self.methods, self._total("sets"), strict=True):
            for level in levels:
                members, true = ours[:, : max(int(metrics.level(level)), 1)].sum(axis=1)
                baseline = metrics.marked_among_first(softmax, members)
                means = np.array([members, 100 * true, 100 * baseline]) / pixels
                rows.append((method, level, *means))
        columns = ["method", "level", "size", "coverage", "softmax coverage"]
        return pd.DataFrame(rows, columns=columns)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return `scores`, `abstention` and `label_sets`, by those names."""
        return {name: getattr(self, name)() for name in ("scores", "abstention", "label_sets")}

    def _total(self, key: str) -> Floats:
        return self.counts[key].sum(axis=0, dtype=float)

    def _resampled(self, method: str) -> Measures:
        """The measures on the frames as they are, and then on each bootstrap resample."""
        if method not in self._drawn:
            self._drawn[method] = self._measures(method, self._copies)
        return self._drawn[method]

    @cached_property
    def _drawn(self) -> dict[str, Measures]:
        return {}

    @cached_property
    def _copies(self) -> Ints:
        return resamples(self.stretches)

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


def resamples(stretches: Sequence[str]) -> Ints:
    """How often each frame counts: once in the first row, and as drawn in each later one."""
    names, stretch = np.unique(stretches, return_inverse=True)
    count, rng = len(names), np.random.default_rng(BOOTSTRAP_SEED)
    drawn = rng.multinomial(count, np.ones(count) / count, RESAMPLES * (count >= MIN_STRETCHES))
    return np.vstack([np.ones(count, int), drawn])[:, stretch]


def intervals(measures: Measures, **columns: str) -> pd.DataFrame:
    """A tidy table of measures that have one value for each row of `resamples`."""
    rows = []
    for key, values in measures.items():
        drawn = values[1:][np.isfinite(values[1:])]
        interval = np.percentile(drawn, [2.5, 97.5]) if len(drawn) else [np.nan] * 2
        rows.append((*columns.values(), *key, values[0], *interval))
    return pd.DataFrame(rows, columns=[*columns, "measure", "class", "value", "low", "high"])


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two labellings of the same pixels, for Zhou's analyses. Add two to pool their frames."""

    classes: Sequence[str]  #: The names of the classes.
    counts: Ints  #: Pixels by (true class, class before, class after).

    @classmethod
    def of(cls, classes: Classes, truth: Ints, before: Ints, after: Ints) -> Self:
        """Return the counts of one frame.

        Parameters
        ----------
        classes : Classes
            What the labels are indices into.
        truth, before, after : ndarray
            Label maps of one shape. Pixels whose truth is void do not count.
        """
        known, shape = truth != VOID, (len(classes),) * 3
        cells = np.ravel_multi_index((truth[known], before[known], after[known]), shape)
        return cls(classes.names, np.bincount(cells, minlength=len(classes) ** 3).reshape(shape))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.classes, self.counts + other.counts)

    def coarsened(self, groups: Mapping[str, Sequence[str]] = ZHOU) -> Self:
        """Return the counts for groups of classes. A true class that is in no group is void.

        Parameters
        ----------
        groups : mapping
            The members of each new class. By default, Zhou's five: sky, tree, floor, building and
            vehicle.
        """
        member = np.array([[name in group for group in groups.values()] for name in self.classes])
        truth = np.column_stack([member, np.zeros(len(member), int)])
        label = np.column_stack([member, ~member.any(axis=1)])
        counts = np.einsum("tba,tu,bc,ad->ucd", self.counts, truth, label, label, optimize=True)
        return type(self)([*groups, OTHER], counts)

    def scores(self) -> pd.DataFrame:
        """Return the IoU, precision and recall before and after, by class and on average."""
        columns = {}
        for when, matrix in ("before", self.counts.sum(axis=2)), ("after", self.counts.sum(axis=1)):
            columns["IoU", when] = iou(matrix)
            columns["precision", when] = class_accuracy(matrix.T)
            columns["recall", when] = class_accuracy(matrix)
        table = 100 * pd.DataFrame(columns, self.classes).drop(OTHER, errors="ignore")
        table.loc["mean"] = table[table["recall", "before"].notna()].mean()
        return table[["IoU", "precision", "recall"]]

    def gain(self) -> pd.Series:
        """Return the IoU after minus that before, by class and on average."""
        scores = self.scores()["IoU"]
        return scores["after"] - scores["before"]

    def accuracy(self) -> tuple[float, float]:
        """Return the percentage of the pixels that are right, before and after."""
        before, after = (self.counts.sum(axis).trace() / self.counts.sum() for axis in (2, 1))
        return 100 * float(before), 100 * float(after)

    def confusion_difference(self) -> pd.DataFrame:
        """Return the pixels after minus those before, by true class (rows) and label (columns)."""
        difference = self.counts.sum(axis=1) - self.counts.sum(axis=2)
        return pd.DataFrame(difference, self.classes, self.classes).drop(OTHER, errors="ignore")

    def changes(self) -> pd.DataFrame:
        """Return each true class's share, and its pixels corrected, spoiled or still wrong."""
        truth, before, after = np.indices(self.counts.shape)
        kinds = {
            "corrected": after == truth,
            "spoiled": before == truth,
            "still wrong": (before != truth) & (after != truth),
        }
        changed = self.counts * (before != after)
        columns = {kind: (changed * cells).sum(axis=(1, 2)) for kind, cells in kinds.items()}
        share = 100 * self.counts.sum(axis=(1, 2)) / self.counts.sum()
        return pd.DataFrame({"share": share, **columns}, self.classes).drop(OTHER, errors="ignore")

    @property
    def residential(self) -> bool:
        """Whether the truth shows more vegetation than buildings. If not, it is urban."""
        pixels = dict(zip(self.classes, self.counts.sum(axis=(1, 2)), strict=True))
        return bool(sum(pixels.get(name, 0) for name in ZHOU["tree"]) > pixels.get("building", 0))

    def __repr__(self) -> str:
        return self.scores().round(1).to_string(na_rep="-")


@dataclass(frozen=True, eq=False)
class Report:
    """What an experiment found. It shows its summary, and ``report["scores"]`` is one table."""

    title: str  #: What was measured, and on which frames.
    tables: Mapping[str, pd.DataFrame]  #: Tidy tables, by name.
    summary: Sequence[pd.DataFrame] = ()  #: The tables that it shows.
    about: Mapping[str, Any] = field(default_factory=dict)  #: Versions and seeds, for about.json.

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.tables[name]

    def save(self, folder: str | Path) -> None:
        """Write each table as ``<name>.csv``. An apostrophe keeps text from being a formula.

        Parameters
        ----------
        folder : str or Path
            It is made if need be.
        """
        formula = re.compile(r"^(?=[=+\-@\t\r])")
        for name, table in self.tables.items():
            with staged(Path(folder).expanduser() / f"{name}.csv") as scratch:
                header = [formula.sub("'", str(column)) for column in table]
                safe = table.replace(formula, "'", regex=True)
                safe.to_csv(scratch, header=header, index=False, float_format="%.6g")
        if self.about:
            with staged(Path(folder).expanduser() / "about.json") as scratch:
                scratch.write_text(json.dumps(self.about, indent=1) + "\n", "utf-8")

    def __repr__(self) -> str:
        shown = (table.round(1).to_string(na_rep="-", index_names=False) for table in self.summary)
        return "\n\n".join([self.title, *shown])

    def _repr_html_(self) -> str:
        shown = (table.round(1).to_html(na_rep="-", index_names=False) for table in self.summary)
        return without_maths(f"<p>{escape(self.title)}</p>{''.join(shown)}")
