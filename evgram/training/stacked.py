"""Training the stacked machine, a level at a time."""

from collections.abc import Sequence

import numpy as np

from evgram.baselines.stacked import LEVELS, READS, Hierarchy, StackedMachine
from evgram.belief import Floats
from evgram.datasets import Dataset, Entry
from evgram.model import Model
from evgram.parallel import Each
from evgram.scene import Ints, Segments
from evgram.scene.segments import sum_by
from evgram.sources.fusion import discounted, gather
from evgram.training.networks import draw, fit_networks, pick
from evgram.training.sources import truth

SAMPLES, MAX_SAMPLES_A_FRAME = 80_000, 1500
UNITS, STEPS = 96, 900
MAX_FRAMES = 400  # their hierarchies stay in memory

Labelled = tuple[Hierarchy, list[tuple[Ints, Ints]]]  # and for each level, some regions and classes


def hierarchies(
    dataset: Dataset,
    held_out: Sequence[Model],
    shares: Floats,
    each: Each,
    sources: Sequence[str] = READS,
    step: int = 1,
) -> list[Labelled]:
    """Of every `step`th frame."""
    count = min(SAMPLES * step // len(dataset) + 1, MAX_SAMPLES_A_FRAME)

    def study(job: tuple[int, Entry]) -> Labelled:
        (seed, entry), model, classes = job, held_out[folds[job[0]]], len(shares)
        segments, rng = Segments.of(entry.read()), np.random.default_rng(seed)
        opinions = discounted(gather(model.sources, segments, model.classes), model.discounts)
        hierarchy = Hierarchy.of(segments, opinions, classes, sources)
        counts = truth(segments, model.classes)
        sums = (sum_by(level.regions, counts, len(level.features)) for level in hierarchy.levels)
        return hierarchy, [draw(level, shares, count, rng) for level in sums]

    folds = dataset.folds()
    return list(each(study, [*enumerate(dataset.entries)][::step], "Hierarchies"))


def fit_stacked(
    frames: Sequence[Labelled], folds: Ints, classes: int, each: Each
) -> StackedMachine:
    """At each level, one network leaves out each fold. Those give the next level its context."""
    above: list[Floats | None] = [None] * len(frames)
    machine = []
    for depth in range(LEVELS):
        levels, drawn = zip(*((h.levels[depth], d[depth]) for h, d in frames), strict=True)
        views = zip(levels, above, drawn, strict=True)
        features = np.vstack(
            [level.inputs(a)[rows].astype(np.float16) for level, a, (rows, _) in views]
        )
        y = np.concatenate([labels for _, labels in drawn])
        fold = np.repeat(folds, [len(labels) for _, labels in drawn])
        masks = [fold != k for k in range(folds.max() + 1)]
        networks = fit_networks(
            features, y, masks, classes, each, "Stacked machine", UNITS, steps=STEPS
        )
        views = zip(levels, above, folds, strict=True)
        above = [pick(networks, [k]).scores(level.inputs(a)) for level, a, k in views]
        machine.append(networks)
    return StackedMachine(tuple(machine))
