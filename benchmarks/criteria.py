"""How far the two criteria differ, on crops of real frames that show several classes."""

import time

import numpy as np
import pandas as pd

import evgram as eg
from evgram.belief import Consonant
from evgram.grammar import Annealing, Problem, search
from evgram.grammar.graph import Graph
from evgram.scene import Scene, Segments
from evgram.scene.segments import sum_by
from evgram.stages import each

SIDE = 32  # pixels


def compare(scene: Scene) -> dict[str, float]:
    """Parse the most mixed of 100 random crops, its segments joined into a few parts."""
    model = eg.Model.load("unizg")
    parse = model.parse(scene)
    corners = np.random.default_rng(0).integers(np.subtract(scene.shape, SIDE), size=(100, 2))
    windows = [np.s_[v : v + SIDE, u : u + SIDE] for v, u in corners]
    window = max(windows, key=lambda w: len(np.unique(parse.labels[w])))
    crop = Scene("crop", scene.image[window])
    kept, ids = np.unique(parse.segments.ids[window], return_inverse=True)
    (parts,) = Graph.of(Segments(crop, ids)).parts(np.zeros(len(kept), int), rounds=1)
    count = parts.max() + 1
    pooled = sum_by(parts, np.log(parse.fused.contour()[kept]), count)
    problem = Problem(
        model.grammar, Segments(crop, parts[ids]), Consonant.from_log(model.classes.frame, pooled)
    )

    row, found = {"segments": count}, {}
    for criterion in "bound", "conflict":
        start = time.perf_counter()
        found[criterion], energies = search(problem, Annealing(criterion=criterion))
        row |= {f"{criterion}: seconds": time.perf_counter() - start, criterion: min(energies)}
    weight = found["bound"].network().conflict_weight(15)
    labels = [g.propagate().objects.contour().argmax(axis=1)[g.objects] for g in found.values()]
    return row | {
        "same partition": np.array_equal(*(graph.objects for graph in found.values())),
        "same labels": np.array_equal(*labels),
        "bound − W, of the bound's parse": row["bound"] - weight,
        "W of the bound's parse − least W": weight - row["conflict"],
    }


if __name__ == "__main__":
    entries = eg.datasets.load("unizg:test").entries
    table = pd.DataFrame(each(lambda entry: compare(entry.read()), entries, "Crops")).astype(float)
    print(f"{len(table)} crops\n{table.agg(['mean', 'median', 'min', 'max']).T.round(3)}")
