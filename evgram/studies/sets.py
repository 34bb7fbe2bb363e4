"""The claims of Bordes et al. in a setting where rules must decide.

The only evidence is the true labels, merged into sets such as "road or sidewalk". So all that
tells the classes of a set apart is the grammar's.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evgram._keys import readable
from evgram._parallel import Jobs, Workers
from evgram.datasets import Dataset
from evgram.experiments import Evaluation, Report, Variant, compare
from evgram.grammar import Annealing
from evgram.grammar.search import SCHEDULES
from evgram.model import Model
from evgram.scene import VOID, Classes, Scene
from evgram.sources import Segmenter
from evgram.studies.bordes import (
    LARGE_LIMIT,
    WRITTEN,
    by_claim,
    drop_rules,
    estimates,
    judge,
    judge_rules,
)
from evgram.studies.folds import check_folds, check_step, remember

SETS = (
    ("building", "fence"),
    ("road", "sidewalk"),
    ("pole", "sign"),
    ("pedestrian", "cyclist", "bicyclist", "bike"),
)
COMMONEST = "the commonest class"
SIZES = 1, 5, 20  # frames that the rules are learned from
LIMITS = 2, 5, LARGE_LIMIT
SEEDS = 3


def sets_of(classes: Classes) -> dict[str, list[str]]:
    """The classes of each set, by its name. A class that is in none of `SETS` is one by itself."""
    joined = ([name for name in names if name in classes.names] for names in SETS)
    set_of = {name: names for names in joined for name in names}
    sets = (set_of.get(name, [name]) for name in classes.names)
    return {" or ".join(names): names for names in sets}


class TrueSets(Segmenter):
    """A segmenter that reads a scene's true labels, and tells only the set that each is in."""

    def __init__(
        self, classes: Classes, meanings: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        sets, number = sets_of(classes), np.full(VOID + 1, VOID, np.uint8)
        for n, names in enumerate(sets.values()):
            number[[*map(classes.frame.index, names)]] = n
        super().__init__(number.take, list(sets), meanings or sets, "sets")

    def _load(self, scene: Scene) -> NDArray[np.uint8]:
        return self.found(scene.labels)


def commonest(dataset: Dataset, classes: Classes) -> dict[str, list[str]]:
    """For each set, the class that has the most pixels in these frames."""
    labels = (scene.labels for scene in dataset if scene.labels is not None)
    counts = np.sum([np.bincount(x.ravel(), minlength=VOID + 1) for x in labels], axis=0)
    pixels = dict(zip(classes.names, counts, strict=False))
    return {
        label: [max(names, key=pixels.__getitem__)] for label, names in sets_of(classes).items()
    }


def study_rules(dataset: Dataset, step: int = 6, jobs: Jobs = -1, progress: bool = True) -> Report:
    """Measure what rules decide when the evidence speaks only of sets, and judge the claims.

    The model is `Model.blank`, and its source is the true labels merged into sets. Its rules are
    those of ``common-sense``, or are learned from a few frames of the other two folds.

    Parameters
    ----------
    dataset : Dataset
        Five or more labelled frames.
    step : int
        One in so many frames is scored.
    jobs, progress : int or str, bool
        As in `Model.fit`.

    Returns
    -------
    Report
        With the tables `scores`, `gains`, `schedules` and `verdicts`.
    """
    dataset, key = readable(dataset, jobs, progress)
    check_folds(dataset)
    check_step(step)
    assert dataset.classes
    blank = Model.blank(dataset.classes).with_source(TrueSets(dataset.classes))

    def score(fold: int, rest: Dataset, test: Dataset) -> Evaluation:
        variants = _written(blank, test) | dict(_learned(blank, rest, fold, Workers(jobs, False)))
        return compare(variants, test, jobs, progress)

    first, *others = (
        remember(partial(score, fold, rest, test[::step]), key, "rules", fold, step)
        for fold, (rest, test) in enumerate(dataset.splits())
    )
    found = sum(others, first)
    table, searches = found.table().T, _searches()
    schedules = pd.DataFrame(
        (one.schedule, one.cuts, one.seed, *table.loc[name, ["mean IoU", "milliseconds"]])
        for name, one in searches.items()
    ).set_axis(["schedule", "graph cuts", "seed", "mean IoU", "milliseconds"], axis=1)
    rules = [name for name in found.methods if name not in searches]
    gains = pd.concat([found.gains(x, WRITTEN) for x in rules if x != WRITTEN], ignore_index=True)
    verdicts = pd.DataFrame(_verdicts(found))
    spread = schedules.groupby(["graph cuts", "schedule"])["mean IoU"].agg(["min", "mean", "max"])
    summary = [table.loc[rules, ["mean IoU", "milliseconds"]], spread, by_claim(verdicts)]
    tables = {
        "scores": found.scores(),
        "gains": gains,
        "schedules": schedules,
        "verdicts": verdicts,
    }
    title = (
        f"{dataset.name}, {len(found.frames)} frames, from true labels that are merged into sets"
    )
    return Report(title, tables, summary)


def _written(blank: Model, frames: Dataset) -> dict[str, Variant]:
    model, classes = blank.with_rules(WRITTEN), blank.classes
    guess = Model.blank(classes).with_source(TrueSets(classes, commonest(frames, classes)))
    variants = {
        COMMONEST: Variant(guess, "local"),
        WRITTEN: Variant(model),
        "no map": Variant(model.without("map")),
        "no depth": Variant(model, fault=Scene.without_depth),
    }
    for kind in dict.fromkeys(rule.kind for rule in model.grammar.written):
        variants[f"no {kind} rules"] = Variant(drop_rules(model, (kind,)))
    variants |= {f"f = {f}": Variant(model, f=f) for f in LIMITS}
    return variants | {name: Variant(model, annealing=one) for name, one in _searches().items()}


def _searches() -> dict[str, Annealing]:
    return {
        f"{schedule}, {'with' if cuts else 'no'} graph cuts, seed {seed}": Annealing(
            schedule=schedule, seed=seed, cuts=cuts
        )
        for cuts in (True, False)
        for schedule in SCHEDULES
        for seed in range(SEEDS)
    }


def _learned(
    blank: Model, frames: Dataset, seed: int, workers: Workers
) -> Iterator[tuple[str, Variant]]:
    order = np.random.default_rng(seed).permutation(len(frames))

    def fit(size: int) -> Any:
        return blank.with_fitted_grammar(frames.subset(order[:size])).grammar

    for size, grammar in zip(SIZES, workers.map(fit, SIZES, "Rules"), strict=True):
        for name, one in estimates(grammar).items():
            yield f"{name}, from {size}", Variant(blank.with_grammar(one))


def _verdicts(found: Evaluation) -> Iterator[dict[str, Any]]:
    yield from judge_rules(found, (f"from {size}" for size in SIZES), WRITTEN)
    yield judge(found, "Written rules help with no training", WRITTEN, COMMONEST)
