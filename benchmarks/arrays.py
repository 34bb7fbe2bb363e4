"""Belief functions on large arrays, beside ECoLaF and scikit-learn, on one core.

It needs the extras `peers` and `deep`. The inputs are random.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from belief import quickest
from measure import Target
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import evgram as eg


def row(ours: Callable[[], Any], theirs: Callable[[], Any]) -> dict[str, float]:
    seconds = quickest({"evgram (s)": (ours, [()]), "peer (s)": (theirs, [()])}, 5)
    return seconds | {"ratio": seconds["peer (s)"] / seconds["evgram (s)"]}


def dense(classes: int, shape: tuple[int, int]) -> dict[str, float]:
    """Three maps of masses on single classes and Ω, each discounted by its distance to the rest."""
    import torch
    from Dempster_Shafer_utils import Dempster_layer, Discounting_layer

    torch.set_num_threads(1)
    frame = eg.Frame(range(classes))
    masses = np.random.default_rng(0).dirichlet([0.5] * (classes + 1), (3, *shape))
    maps = [eg.MassBatch(frame, [*frame, frame], one) for one in masses]
    tensor = torch.tensor(masses, dtype=torch.float32).permute(3, 0, 1, 2)[None].contiguous()
    discounting = Discounting_layer(classes, 3)

    def ours() -> eg.MassBatch:
        conflicts = np.zeros((3, *shape))
        for pair in itertools.combinations(range(3), 2):
            conflicts[[*pair]] += maps[pair[0]].distance(maps[pair[1]]) * discounting.const / 2
        trust = zip(maps, np.sqrt(1 - conflicts**2), strict=True)
        return eg.combine(*(one.discount(reliability=share) for one, share in trust))

    def theirs() -> Any:
        with torch.no_grad():
            return Dempster_layer()(discounting(tensor)[0])[0]

    np.testing.assert_allclose(ours()[frame], theirs()[-1], atol=1e-4)
    return row(ours, theirs)


def neighbours(items: int, features: int, classes: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=2 * items)
    x = rng.normal(size=(2 * items, features)) + rng.normal(size=(classes, features))[y]
    ours, theirs = (
        kind(5).fit(x[::2], y[::2]) for kind in (eg.EvidentialKNN, KNeighborsClassifier)
    )
    return row(lambda: ours.predict(x[1::2]), lambda: theirs.predict(x[1::2]))


def measure() -> tuple[pd.DataFrame, list[Target]]:
    with threadpool_limits(1):
        fused = {f"dense maps, {n} classes": dense(n, (375, 1242)) for n in (3, 11, 19)}
        sizes = (200, 4, 3), (20_000, 2, 10), (10_000, 20, 10), (5000, 100, 100)
        near = {"k-NN, {} items × {}, {} classes".format(*x): neighbours(*x) for x in sizes}
    least = [min(one["ratio"] for one in rows.values()) for rows in (fused, near)]
    return pd.DataFrame(fused | near).T, [
        Target("Dense maps, against ECoLaF", least[0], 2, at_least=True),
        Target("The evidential k-NN's time, over the plain one's", 1 / least[1], 1.3),
    ]
