"""What each source, each kind of rule and each setting is worth."""

from dataclasses import replace

import pandas as pd

from evgram.datasets import Dataset
from evgram.experiments import Variant
from evgram.experiments.report import Report
from evgram.grammar import Annealing
from evgram.grammar.annealing import SCHEDULES
from evgram.model import Model
from evgram.parallel import Jobs
from evgram.studies.benchmark import ALONE, OURS
from evgram.studies.criteria import compare_criteria
from evgram.studies.folds import Fold, Folds, remember

LIMITS, SWEEPS = (2, 3, 5, 10, 30), (5, 10, 20, 160)
RULES = {
    "edge": ("inside", "boundary"),  # an edge costs the ratio of these two
    "contact": ("contact",),
    "relation": ("relation",),
    "shape": ("shape",),
    "specification": ("specification",),
}


def ablate(
    dataset: Dataset, sources: str = "paper", step: int = 8, jobs: Jobs = -1, progress: bool = True
) -> Report:
    """One change at a time, with no retraining, on every `step`th frame of the three folds.

    Sources are taken from the whole parser. Rules and settings are changed in the grammar with no
    object classifier, which would mask them. Another seed shows the noise of the search.
    """
    folds = Folds.of(dataset, sources, jobs, progress)
    found = folds.score(_variants, step)
    gains = pd.concat(
        found.gains(name, OURS if name.startswith("without") else ALONE)
        for name in found.methods
        if name not in (OURS, ALONE)
    ).reset_index(drop=True)

    def on_crops() -> pd.DataFrame:
        tables = (compare_criteria(f.model, f.test[::step], jobs, progress) for f in folds.folds)
        return pd.concat(tables, ignore_index=True)

    crops = remember(on_crops, folds.key, "crops", step)
    table = found.table().T
    shown = table.filter(["mean IoU", "mean class accuracy", "PQ of car", "milliseconds"])
    change = gains[gains.measure == "mean IoU"].set_index("method")[["value", "low", "high"]]
    summary = [
        shown.join(change.rename(columns={"value": "change in mean IoU"})),
        crops.drop(columns="frame").astype(float).agg(["mean", "max"]).T.map("{:.3g}".format),
    ]
    title = f"{dataset.name}, {len(found.frames)} frames in three folds, with the {sources} sources"
    return Report(title, {"scores": found.scores(), "gains": gains, "criteria": crops}, summary)


def _variants(fold: Fold) -> dict[str, Variant]:
    model, alone = fold.model, fold.alone
    searches = {f"{n} sweeps": Annealing(sweeps=n) for n in SWEEPS}
    searches |= {
        f"{s} schedule": Annealing(schedule=s) for s in SCHEDULES if s != Annealing.schedule
    }
    return {
        OURS: Variant(model),
        **{f"without {name}": Variant(model.without(name)) for name in model.source_names},
        ALONE: Variant(alone),
        **{f"no {name} rules": Variant(_drop(alone, kinds)) for name, kinds in RULES.items()},
        "no rules": Variant(_drop(alone, sum(RULES.values(), ()))),
        **{f"f = {f}": Variant(alone, f=f) for f in LIMITS},
        **{name: Variant(alone, annealing=search) for name, search in searches.items()},
        "another seed": Variant(alone, annealing=Annealing(seed=1)),
    }


def _drop(model: Model, kinds: tuple[str, ...]) -> Model:
    kept = tuple(rule for rule in model.grammar.learned if rule.kind not in kinds)
    return model.with_grammar(replace(model.grammar, learned=kept))
