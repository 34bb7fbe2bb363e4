"""Training the local sources and their discounts, on out-of-fold outputs and balanced classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.cluster import KMeans

from evgram.belief import Floats
from evgram.belief.calibration import calibrate
from evgram.datasets import Dataset
from evgram.grammar.counting import Observations, majority, observe, true_objects
from evgram.grammar.graph import Graph
from evgram.parallel import Each
from evgram.scene import Classes, Ints, Scene, Segments
from evgram.sources import Discount, Source
from evgram.sources.deep import DEEP, Deep
from evgram.sources.features import WORDS, describe, encode
from evgram.sources.fusion import FREQUENCY_WEIGHT, Frequency
from evgram.sources.ground import UNTRAINED
from evgram.sources.learned import SCORES, Learned
from evgram.training.discounts import fit_discounts
from evgram.training.svm import fit_svms

VOCABULARY_FRAMES = 40
MAX_SAMPLES = 120_000
UNSEEN_SHARE = 1e-9


@dataclass(frozen=True)
class Fitted:
    """Sources trained on every frame, and for each fold those that never saw it."""

    sources: tuple[Source, ...]
    held_out: list[tuple[Source, ...]]
    discounts: dict[str, Discount]
    spoke: tuple[str, ...]  # the sources that had something to say of these frames
    shares: Floats  # of the pixels, by class
    observations: list[Observations]  # of each frame's true objects


def truth(segments: Segments, classes: Classes) -> Ints:
    """The true pixel counts: (segments, classes)."""
    if segments.scene.labels is None:
        raise ValueError(f"Frame {segments.scene.name} has no labels to train on.")
    return segments.pixel_counts(segments.scene.labels, len(classes))


def fit_sources(
    dataset: Dataset, classes: Classes, names: Sequence[str], each: Each, deep: Deep | None
) -> Fitted:
    """`deep` is trained already, with one decoder that leaves out each fold."""
    folds, learned = dataset.folds(), [name for name in names if name not in (*UNTRAINED, DEEP)]
    some = dataset.entries[:: -(-len(dataset) // VOCABULARY_FRAMES)]
    described = list(each(lambda entry: _descriptors(entry.read(), classes), some, "Vocabularies"))
    samples = [(name, [one[name] for one in described if name in one]) for name in learned]
    words = each(lambda job: _vocabulary(*job), samples, "Words")
    vocabularies = dict(zip(learned, words, strict=True))

    sources = {name: UNTRAINED[name] for name in names if name in UNTRAINED}
    held_out = [dict(sources) for _ in range(folds.max() + 1)]
    if deep:
        sources[DEEP] = deep
        for k, ready in enumerate(held_out):
            ready[DEEP] = replace(deep, decoders=(deep.decoders[k],), shares=deep.shares[[k]])
    known = classes, vocabularies, MAX_SAMPLES // len(dataset)
    views = [(e, [*held_out[k].values()]) for e, k in zip(dataset.entries, folds, strict=True)]
    sampled = list(each(lambda view: _sample(*known, view[0].read(), view[1]), views, "Features"))
    frames = np.repeat(np.arange(len(dataset)), [len(one["class"]) for one, _ in sampled])
    table = {
        key: np.concatenate([one.pop(key) for one, _ in sampled]) for key in list(sampled[0][0])
    }
    y, pixels = table["class"], np.bincount(table["class"], table["pixels"], len(classes))
    if np.count_nonzero(pixels) < 2:
        raise ValueError(
            f"{dataset.name}: the labels show fewer than two classes. A segment counts only where "
            "one class fills half of it, so label whole regions."
        )
    if len(labelled := np.unique(folds[frames])) < 2:
        lacking = dataset.entries[np.argmax(folds != labelled[0])].name
        raise ValueError(
            f"{dataset.name}: only one fold has labelled segments, and training needs two. Label "
            f"more frames, such as {lacking}, or leave out those whose labels are void."
        )
    weight = table["pixels"] / pixels[y]

    jobs = [(table[name], y, weight, frames, folds, len(classes)) for name in learned]
    fits = each(lambda job: _fit(*job), jobs, "SVMs")
    for name, (svms, calibration) in zip(learned, fits, strict=True):
        sources[name] = source = Learned(name, vocabularies[name], svms.mean(axis=0), calibration)
        features, table[name] = table[name], np.ones((len(y), len(classes)))
        for fold, svm in enumerate(svms):
            held_out[fold][name] = unseen = replace(source, svm=svm)
            rows = folds[frames] == fold
            table[name][rows] = unseen.judge(features[rows], classes).contour()

    spoke = tuple(name for name in names if np.ptp(table[name], axis=1).max() > 1e-3)
    discounts = fit_discounts({name: table[name] for name in spoke}, y, weight)
    # A class that was never seen keeps a trace of plausibility, so that a new source can raise it.
    frequency = Frequency(shares := np.maximum(pixels / pixels.sum(), UNSEEN_SHARE))
    return Fitted(
        (*sources.values(), frequency),
        [(*fold.values(), frequency) for fold in held_out],
        dict.fromkeys(names, Discount())
        | discounts
        | {frequency.name: Discount(1, FREQUENCY_WEIGHT)},
        spoke,
        shares,
        [observations for _, observations in sampled],
    )


def _descriptors(scene: Scene, classes: Classes) -> dict[str, Floats]:
    """Descriptors at 800 segments, drawn so that the rare classes get words too."""
    segments = Segments.of(scene)
    label = truth(segments, classes).argmax(axis=1)
    odds = np.bincount(label)[label] ** -0.5
    picked = np.random.default_rng(0).choice(len(segments), 800, p=odds / odds.sum())
    return {name: describe(name, segments)[picked] for name in WORDS}


def _vocabulary(name: str, described: Sequence[Floats]) -> Floats:
    if name not in WORDS:
        return np.zeros((0, 0), np.float32)
    values = np.vstack(described).astype(np.float32)
    known = np.unique(values[np.isfinite(values).all(axis=1)], axis=0)
    if not len(known):  # no frame has this sensor
        return np.zeros((1, values.shape[1]), np.float32)
    words = min(WORDS[name], len(known))
    return KMeans(words, max_iter=30, random_state=0).fit(known).cluster_centers_


def _sample(
    classes: Classes,
    vocabularies: dict[str, Floats],
    budget: int,
    scene: Scene,
    ready: Sequence[Source],
) -> tuple[dict[str, Any], Observations]:
    """A few segments of each class, with the pixels that each stands for; and the true objects."""
    segments = Segments.of(scene)
    counts = truth(segments, classes)
    label = majority(counts, segments.area)
    sizes = np.bincount(label[label >= 0], minlength=len(classes))
    quota = sizes**0.4 + 4 * (sizes > 0)
    quota = np.minimum(sizes, np.ceil(quota * min(budget / max(quota.sum(), 1), 8))).astype(int)
    rng = np.random.default_rng(0)
    picked = np.concatenate(
        [rng.permutation(np.flatnonzero(label == c))[:n] for c, n in enumerate(quota)]
    )
    y = label[picked]
    table = {"class": y, "pixels": counts.sum(axis=0)[y] / quota[y]}
    for name, vocabulary in vocabularies.items():
        table[name] = encode(name, segments, vocabulary)[picked].astype(np.float16)
    for source in ready:
        table[source.name] = source.evidence(segments, classes).contour()[picked]
    graph = Graph.of(segments)
    return table, observe(graph, true_objects(segments, graph, label, classes), counts)


def _fit(
    features: Floats, y: Ints, weight: Floats, frames: Ints, folds: Ints, classes: int
) -> tuple[Floats, Floats]:
    """The SVMs that leave out each fold, and the calibration of their out-of-fold scores."""
    known = np.isfinite(features[:, 0])
    features, y, weight, frames = features[known], y[known], weight[known], frames[known]
    svms = np.zeros((folds.max() + 1, features.shape[1] + 1, classes), np.float32)
    scores = np.zeros((len(y), classes))
    for fold, svm in enumerate(svms):
        rest = folds[frames] != fold
        if rest.any():
            svm[:] = fit_svms(features[rest], y[rest], weight[rest], classes)
        scores[~rest] = features[~rest] @ svm[:-1] + svm[-1]

    masses = np.zeros((2, classes, len(SCORES)))
    bins = np.digitize(scores, (SCORES[1:] + SCORES[:-1]) / 2)
    for c in np.unique(y):
        # Neighbouring segments are near copies, so a class counts once for each frame it is in.
        count = weight * len(np.unique(frames[y == c])) / weight[y == c].sum()
        yes, no = (np.bincount(bins[:, c], count * side, len(SCORES)) for side in (y == c, y != c))
        masses[:, c] = calibrate(SCORES, yes * 1.0, no * 1.0, SCORES)[:2]
    return svms, logit(masses.clip(1e-9, 1 - 1e-9))
