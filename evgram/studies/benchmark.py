"""Bordes's comparison of methods (5.3), by three-fold cross-validation over whole drives."""

import pandas as pd

from evgram.datasets import Dataset
from evgram.experiments import Variant
from evgram.experiments.report import Report, by_claim, judge
from evgram.model import Method
from evgram.parallel import Jobs
from evgram.studies.folds import Fold, Folds

OURS: Method = "evidential"
ALONE = "rules alone"
BASELINES: tuple[Method, ...] = "local", "crf", "stochastic", "stacked"


def cross_validate(
    dataset: Dataset, sources: str = "paper", step: int = 1, jobs: Jobs = -1, progress: bool = True
) -> Report:
    """Every method on the same sources, each tuned on the folds that it is trained on.

    `rules alone` is the evidential grammar as the paper has it, with no object classifier.
    """
    folds = Folds.of(dataset, sources, jobs, progress)
    found = folds.score(_methods, step)
    parts = {"all": found}
    stereo = {entry.name for entry in dataset.entries if entry.stereo}
    if stereo & {*found.frames} and {*found.frames} - stereo:
        parts["with stereo"] = found.subset([name for name in found.frames if name in stereo])
        parts["without stereo"] = found.subset([n for n in found.frames if n not in stereo])
    fold = {name: k for k, one in enumerate(folds.folds) for name in one.test.names}
    verdicts = pd.DataFrame(
        judge(found, "Table 1", method, over, measure)
        for method, overs in [(OURS, BASELINES), (ALONE, BASELINES[:2])]
        for over in overs
        for measure in ("mean IoU", "mean class accuracy", "mean accuracy of things")
    )
    tables = {
        "abstention": found.abstention(),
        "label_sets": found.label_sets(),
        "scores": pd.concat(
            [x.scores().assign(frames=name) for name, x in parts.items()], ignore_index=True
        ),
        "gains": pd.concat(
            [found.gains(OURS, over) for over in (*BASELINES, ALONE)], ignore_index=True
        ),
        "verdicts": verdicts,
        "frames": pd.DataFrame(
            {
                "frame": found.frames,
                "fold": [*map(fold.get, found.frames)],
                "stretch": found.stretches,
            }
        ),
    }
    title = f"{dataset.name}, {len(found.frames)} frames in three folds, with the {sources} sources"
    return Report(title, tables, [found.table(), by_claim(verdicts)])


def _methods(fold: Fold) -> dict[str, Variant]:
    variants: dict[str, Variant] = {
        method: Variant(fold.model, method) for method in (*BASELINES, OURS)
    }
    return variants | {ALONE: Variant(fold.alone)}
