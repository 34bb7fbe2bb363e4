"""Training the map source, on top of models that never saw the frame or any map."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from evgram.belief import Floats
from evgram.datasets import Dataset, Entry
from evgram.maps import faults
from evgram.model import Model
from evgram.parallel import Each
from evgram.scene import Classes, Ints, Scene, Segments
from evgram.sources.fusion import FREQUENCY_WEIGHT
from evgram.sources.map import MapSource, Sighting, added, inputs, trust
from evgram.sources.perceptron import Perceptrons, standardise
from evgram.training.networks import draw, moments, pick
from evgram.training.sources import truth

SAMPLES = 300_000
MAX_SAMPLES_A_VIEW = 1500
UNITS, PENALTY, STEPS, RATE = 64, 0.004, 2400, 0.002
LEAST_DISTRUST = -20, 1, 2, 1, 0, 0  # so that a worse fit is always trusted less

Table = dict[str, Floats]


def fit_map(dataset: Dataset, held_out: Sequence[Model], shares: Floats, each: Each) -> MapSource:
    """Each frame is seen as it is, and with a fault. With too few maps, the source is vacuous."""
    folds, count = dataset.folds(), min(SAMPLES // len(dataset) // 2 + 1, MAX_SAMPLES_A_VIEW)
    strangers = np.random.default_rng(0).permutation(len(dataset))
    jobs = [
        (entry, dataset.entries[strangers[i]], folds[i], i)
        for i, entry in enumerate(dataset.entries)
    ]

    def study(job: tuple[Entry, Entry, int, int]) -> list[Table]:
        entry, stranger, fold, seed = job
        return _views(entry, stranger, held_out[fold], seed, shares, count)

    frames = list(each(study, jobs, "Map features"))
    views = [(view, fold) for frame, fold in zip(frames, folds, strict=True) for view in frame]
    if len({fold for view, fold in views if len(view["class"])}) < 2:
        return MapSource()
    table = {key: np.concatenate([view[key] for view, _ in views]) for key in views[0][0]}
    fold = np.concatenate([np.full(len(view["class"]), fold) for view, fold in views])
    return _fit_table(table, fold, held_out[0].classes, each)


def _fit_table(table: Table, fold: Ints, classes: Classes, each: Each) -> MapSource:
    """Networks that saw every frame; and the reliability, from networks that each missed a fold."""
    context, features, y = table["context"], table["features"], table["class"].astype(int)
    both = np.vstack([inputs(context, features, mapped) for mapped in (True, False)])
    left_out = np.unique(fold).tolist()
    mean, spread = moments(both)
    data = (
        both,
        mean,
        spread,
        np.tile(np.log(table["others"], dtype=np.float32), (2, 1)),
        np.tile(y, 2),
    )
    jobs = [(np.tile(fold != k, 2), seed) for seed, k in enumerate([*left_out, -1, -1, -1])]
    layers = each(lambda job: _correction(*job), [(*data, *job) for job in jobs], "Map source")
    networks = Perceptrons(mean, spread, *map(np.array, zip(*layers, strict=True)))
    contours = np.ones((len(y), len(classes)))
    for n, k in enumerate(left_out):
        rows, network = fold == k, pick(networks, [n])
        contours[rows] = added(
            network, context[rows], features[rows], table["others"][rows], classes
        )

    def loss(distrust: Floats) -> float:
        reliability = trust(distrust, table["misfit"], table["spread"])[:, None]
        fused = table["others"] * (1 - reliability * (1 - contours))
        return (
            -np.log(fused[np.arange(len(y)), y] / fused.sum(axis=1)).mean()
            + 1e-5 * distrust @ distrust
        )

    best = minimize(loss, np.maximum(LEAST_DISTRUST, 0), bounds=[(x, None) for x in LEAST_DISTRUST])
    return MapSource(pick(networks, slice(-3, None)), best.x)


def _correction(
    features: Floats, mean: Floats, spread: Floats, offset: Floats, y: Ints, rows: Ints, seed: int
) -> tuple[Floats, Floats]:
    """A network whose scores add to `offset`, which scikit-learn's cannot do. Fitted by Adam."""
    rng, rows, ones = (
        np.random.default_rng(seed),
        np.flatnonzero(rows),
        np.ones((256, 1), np.float32),
    )
    hidden = rng.normal(0, len(mean) ** -0.5, (len(mean) + 1, UNITS)).astype(np.float32)
    layers = hidden, np.zeros((UNITS + 1, offset.shape[1]), np.float32)
    states = [np.zeros((3, *layer.shape), np.float32) for layer in layers]
    for step in range(1, STEPS + 1):
        batch = rows[rng.integers(len(rows), size=256)]
        x = np.hstack([standardise(features[batch], mean, spread), ones])
        units = np.hstack([np.maximum(x @ hidden, 0), ones])
        error = softmax(offset[batch] + units @ layers[1], axis=1)
        error[np.arange(256), y[batch]] -= 1
        gradients = x.T @ (error @ layers[1].T * (units > 0))[:, :-1], units.T @ error
        for layer, gradient, (first, second, late) in zip(layers, gradients, states, strict=True):
            gradient = gradient / 256 + PENALTY * layer
            first += 0.1 * (gradient - first)
            second += 0.01 * (gradient**2 - second)
            layer -= RATE * first / (np.sqrt(second / (1 - 0.99**step)) + 1e-8)
            layer[np.abs(layer) < 1e-9] = 0  # subnormal numbers are slow
            late += layer * (step > STEPS // 2) / (STEPS // 2)
    return states[0][2].astype(np.float16), states[1][2]


def _views(
    entry: Entry, stranger: Entry, model: Model, seed: int, shares: Floats, count: int
) -> list[Table]:
    scene, rng = entry.read(), np.random.default_rng(seed)
    if scene.map is None or scene.pose is None or not len(scene.map):
        return []
    segments = Segments.of(scene)
    views = [(scene, segments, others := model.fuse(segments, {})[-1].contour())]
    match seed % 6:
        case 0 | 1:
            views.append((faults.displaced(scene, 2 * 10 ** rng.random(), rng), segments, others))
        case 2:
            views.append((faults.transplanted(scene, stranger.read()), segments, others))
        case 3:
            views.append((faults.thinned(scene, rng.uniform(0.3, 1), rng), segments, others))
        case _:
            scene = scene.without_depth()
            segments = Segments.of(scene)
            views.append((scene, segments, model.fuse(segments, {})[-1].contour()))
    tables = (_sample(*view, model, shares, count, rng) for view in views)
    return [table for table in tables if table]


def _sample(
    scene: Scene,
    segments: Segments,
    others: Floats,
    model: Model,
    shares: Floats,
    count: int,
    rng: np.random.Generator,
) -> Table:
    """Some segments, drawn more often where the other sources are in doubt."""
    if (sighting := Sighting.of(scene, segments, model.classes, others)) is None:
        return {}
    view = sighting.view
    doubt = 1.05 - view.shares.max(axis=1, keepdims=True)
    rows, y = draw(truth(segments, model.classes) * doubt, shares, count, rng)
    return {
        "class": y,
        "context": view.context()[rows].astype(np.float16),
        "features": view.features(sighting.plan, sighting.fit)[rows].astype(np.float16),
        "others": (view.shares[rows] + 1e-5) * shares ** (0.5 - FREQUENCY_WEIGHT),  # as drawn
        "misfit": np.tile(sighting.misfit, (len(y), 1)),
        "spread": np.full(len(y), sighting.spread),
    }
