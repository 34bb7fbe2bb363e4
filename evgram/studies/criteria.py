"""How far the two criteria differ, on crops of frames that show several classes."""

import time
from typing import Any

import numpy as np
import pandas as pd

from evgram.belief import Consonant
from evgram.datasets import Dataset
from evgram.grammar import Annealing, Problem, search
from evgram.grammar.graph import Graph
from evgram.model import Model
from evgram.parallel import Jobs, runner
from evgram.scene import Scene, Segments
from evgram.scene.segments import MAX_PIXELS, sum_by

SIDE = 32  # pixels
CRITERIA: tuple[Any, ...] = "bound", "conflict"


def compare_criteria(
    model: Model, dataset: Dataset, jobs: Jobs = -1, progress: bool = True
) -> pd.DataFrame:
    """A row for each frame. The criterion `conflict` is too costly for whole ones."""
    each = runner(jobs, progress)
    return pd.DataFrame(each(lambda e: _compare(model, e.read()), dataset.entries, "Crops"))


def _compare(model: Model, scene: Scene) -> dict[str, Any]:
    """Parse the most mixed of 100 random crops, its segments joined into a few parts."""
    scene = scene.shrunk(MAX_PIXELS)
    parse = model.parse(scene)
    corners = np.random.default_rng(0).integers(np.subtract(scene.shape, SIDE - 1), size=(100, 2))
    windows = [np.s_[v : v + SIDE, u : u + SIDE] for v, u in corners]
    window = max(windows, key=lambda w: len(np.unique(parse.labels[w])))
    crop = Scene("crop", scene.image[window])
    kept, ids = np.unique(parse.segments.ids[window], return_inverse=True)
    ((parts, _),) = Graph.of(Segments(crop, ids)).parts(np.zeros(len(kept), int), rounds=1)
    count = parts.max() + 1
    pooled = sum_by(parts, np.log(parse.fused.contour()[kept]), count)
    problem = Problem(
        model.grammar, Segments(crop, parts[ids]), Consonant.from_log(model.classes.frame, pooled)
    )

    row: dict[str, Any] = {"frame": scene.name, "segments": count}
    found = {}
    for criterion in CRITERIA:
        start = time.perf_counter()
        found[criterion], energies = search(problem, Annealing(criterion=criterion))
        row |= {f"{criterion}: seconds": time.perf_counter() - start, criterion: min(energies)}
    weight = found["bound"].network().conflict_weight(15)
    labels = [g.propagate().objects.contour().argmax(axis=1)[g.objects] for g in found.values()]
    return row | {
        "same partition": np.array_equal(found["bound"].objects, found["conflict"].objects),
        "same labels": np.array_equal(*labels),
        "bound − W, of the bound's parse": row["bound"] - weight,
        "W of the bound's parse − least W": weight - row["conflict"],
    }
