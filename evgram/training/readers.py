"""Training the sources that read the fusion, on models that never saw the frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from evgram._parallel import Workers
from evgram.belief import Floats
from evgram.datasets import Dataset
from evgram.grammar.learning import PAPER, Example, Observations, observe
from evgram.grammar.rules import Kind
from evgram.maps import faults
from evgram.model import Model, fuse
from evgram.networks import fit_perceptrons
from evgram.scene import Classes, Ints, Scene, sum_by
from evgram.scene.light import grey
from evgram.sources.base import FREQUENCY, Fusion
from evgram.sources.context import ContextNetwork, describe_parts, propose_objects
from evgram.sources.map import AlignedMap, MapSource, added_contour, network_inputs, reliability_of
from evgram.training.sources import draw_samples, true_counts

CONTEXT_SAMPLES, MAP_SAMPLES, MAX_SAMPLES_A_FRAME = 200_000, 300_000, 1500
CONTEXT_UNITS, MAP_UNITS, STEPS = 128, 64, 2400
OF_PROPOSALS: tuple[Kind, ...] = "relation", "shape"  # the rules that also count proposed objects
ENSEMBLE = 3  # networks that see every fold
LEAST_DISTRUST = -20, 1, 2, 1, 0, 0  # so that a map which fits worse is always trusted less

Table = dict[str, Floats]  # a row for each sampled segment


def fit_context(
    dataset: Dataset,
    held_out: Sequence[Model],
    shares: Floats,
    sources: Sequence[str],
    workers: Workers,
) -> tuple[list[Observations], list[ContextNetwork]]:
    """Observe the objects that a quick parse proposes, and learn to judge their parts.

    Returns the observations, and a network for each fold that leaves it out, followed by the one
    for all folds. With no `sources` to read, there are no networks. Every second frame is also seen
    without its depth or without one source, and the others in grey, so that the networks learn to
    do without those.
    """
    views = [(i, fault) for fault in range(1 + bool(sources)) for i in range(len(dataset))]
    folds, count = dataset.folds(), min(CONTEXT_SAMPLES // len(views) + 1, MAX_SAMPLES_A_FRAME)

    def sample(view: tuple[int, int]) -> tuple[Observations, Floats, Ints]:
        (i, fault), rng = view, np.random.default_rng(view)
        scene, model = dataset[i], held_out[folds[i]]
        has_depth = scene.right is not None or scene.disparity is not None
        if fault and i % 2:
            scene = replace(scene, image=grey(scene.image))
        elif fault and has_depth and rng.random() < 0.5:
            scene = scene.without_depth()
        elif fault:
            model = model.without(rng.choice(sources))
        fusion = fuse(model, scene)
        counts = true_counts(fusion.segments, model.classes)
        problem, objects = propose_objects(fusion, model.grammar, model.source_names)
        seen = observe(
            Example(problem, objects, counts), {kind: PAPER[kind] for kind in OF_PROPOSALS}
        )
        if not sources:
            return seen, np.zeros((0, 0)), np.zeros(0, int)
        parts, features = describe_parts(fusion, problem, objects, sources)
        rows, y = draw_samples(sum_by(parts, counts, len(features)), shares, count, rng)
        return seen, features[rows].astype(np.float16), y

    seen, features, y = zip(*workers.map(sample, views, "Proposed objects"), strict=True)
    if not sources:
        return list(seen), []
    fold = np.repeat([folds[i] for i, _ in views], list(map(len, y)))
    masks = [fold != k for k in [*range(len(held_out)), *[-1] * ENSEMBLE]]
    samples = np.vstack(features), np.concatenate(y), masks, len(shares)
    networks = fit_perceptrons(*samples, CONTEXT_UNITS, STEPS, workers)
    every = ContextNetwork(**vars(networks), sources=tuple(sources))
    by_fold = [every.select([k]) for k in range(len(held_out))]
    return list(seen[: len(dataset)]), [*by_fold, every.select(slice(-ENSEMBLE, None))]


def fit_map(
    dataset: Dataset, held_out: Sequence[Model], shares: Floats, workers: Workers
) -> MapSource:
    """Learn from each frame as it is, and with a fault. Too few maps give a vacuous source."""
    folds, count = dataset.folds(), min(MAP_SAMPLES // len(dataset) // 2 + 1, MAX_SAMPLES_A_FRAME)
    lenders = np.random.default_rng(0).permutation(len(dataset))  # of a wrong map, for each frame

    def sample(i: int) -> list[Table]:
        scene, model, rng = dataset[i], held_out[folds[i]], np.random.default_rng(i)
        if scene.map is None or scene.pose is None or not len(scene.map):
            return []
        sound = fuse(model, scene)

        def misplaced(wrong: Scene) -> Fusion:
            return replace(sound, segments=sound.segments.with_map_of(wrong))

        match i % 6:
            case 0 | 1:
                faulty = misplaced(faults.displaced(scene, 2 * 10 ** rng.random(), rng))
            case 2:
                faulty = misplaced(faults.transplanted(scene, dataset[lenders[i]]))
            case 3:
                faulty = misplaced(faults.thinned(scene, rng.uniform(0.3, 1), rng))
            case _:
                faulty = fuse(model, scene.without_depth())
        return [table for one in (sound, faulty) if (table := _sample(one, shares, count, rng))]

    frames = workers.map(sample, range(len(dataset)), "Map features")
    views = [(view, fold) for frame, fold in zip(frames, folds, strict=True) for view in frame]
    if len({fold for view, fold in views if len(view["class"])}) < 2:
        return MapSource()
    table = {key: np.concatenate([view[key] for view, _ in views]) for key in views[0][0]}
    fold = np.concatenate([np.full(len(view["class"]), fold) for view, fold in views])
    return _fit_map_source(table, fold, held_out[0].classes, workers)


def _sample(fusion: Fusion, shares: Floats, count: int, rng: np.random.Generator) -> Table:
    """Draw some segments, more often where the other sources are in doubt."""
    if (aligned := AlignedMap.of(fusion)) is None:
        return {}
    view = aligned.view
    doubt = 1.05 - view.shares.max(axis=1, keepdims=True)
    rows, y = draw_samples(true_counts(fusion.segments, fusion.classes) * doubt, shares, count, rng)
    return {
        "class": y,
        "context": view.context()[rows].astype(np.float16),
        "features": view.features(aligned.plan, aligned.fit)[rows].astype(np.float16),
        # The other sources' probabilities, for the class frequencies of these samples.
        "others": (view.shares[rows] + 1e-5) * shares ** (0.5 - fusion.discounts[FREQUENCY].weight),
        "misfit": np.tile(aligned.misfit, (len(y), 1)),
        "spread": np.full(len(y), aligned.spread),
    }


def _fit_map_source(table: Table, fold: Ints, classes: Classes, workers: Workers) -> MapSource:
    """The networks see every frame. The reliability is fitted on networks that left out a fold."""
    context, features, others = table["context"], table["features"], table["others"]
    y, left_out = table["class"].astype(int), np.unique(fold).tolist()
    both = np.vstack([network_inputs(context, features, mapped) for mapped in (True, False)])
    masks = [np.tile(fold != k, 2) for k in [*left_out, *[-1] * ENSEMBLE]]
    offset = np.tile(np.log(others, dtype=np.float32), (2, 1))
    samples = both, np.tile(y, 2), masks, len(classes)
    networks = fit_perceptrons(*samples, MAP_UNITS, STEPS, workers, offset)
    contours = np.ones(others.shape)
    for n, k in enumerate(left_out):
        rows, unseen = fold == k, networks.select([n])
        contours[rows] = added_contour(unseen, context[rows], features[rows], others[rows], classes)

    def loss(distrust: Floats) -> float:
        reliability = reliability_of(distrust, table["misfit"], table["spread"])[:, None]
        fused = others * (1 - reliability * (1 - contours))
        likelihoods = fused[np.arange(len(y)), y] / fused.sum(axis=1)
        return -np.log(likelihoods).mean() + 1e-5 * distrust @ distrust

    best = minimize(loss, np.maximum(LEAST_DISTRUST, 0), bounds=[(x, None) for x in LEAST_DISTRUST])
    return MapSource(networks.select(slice(-ENSEMBLE, None)), best.x)
