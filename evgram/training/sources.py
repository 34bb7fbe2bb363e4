"""Training the plain sources and their discounts, on out-of-fold outputs and balanced classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logit
from sklearn.cluster import KMeans

from evgram._parallel import Workers
from evgram.belief import Floats
from evgram.belief.calibration import calibrate
from evgram.belief.pooling import if_known
from evgram.datasets import Dataset, Entry
from evgram.experiments.evaluation import Scored, Truth
from evgram.grammar.learning import Example, Observations, majority, no_evidence, observe
from evgram.model import Model, run_on
from evgram.scene import Classes, Ints, Scene, Segments
from evgram.sources.base import FREQUENCY_WEIGHT, Discount, Frequency, Source, own_reliability
from evgram.sources.deep import DEEP, Deep
from evgram.sources.familiar import gist
from evgram.sources.learned import DENSE, SCORES, WORDS, Learned, describe, encode, words_of
from evgram.training.familiar import of_gists

VOCABULARY_FRAMES = 40
MAX_SAMPLES, MAX_DISCOUNT_SAMPLES = 120_000, 150_000  # segments, over all frames
GREY = " in grey"  # after the name of a source that reads colour, for its twin that does not
GIST = " gist"  # after the name of a source, for its view of a whole frame
SVM_PENALTY = 1e-4
FITTED_RELIABILITY = 0.999
BESIDE_DEEP = 0.45  # the weight of the class frequencies, which the decoders have partly learned
UNSEEN_SHARE = 1e-9  # of the pixels, for a class that has no example


class Fitted(NamedTuple):
    """What `fit_sources` finds."""

    sources: list[tuple[Source, ...]]  # for each fold, those that never saw it; then those of all
    discounts: dict[str, Discount]
    informative: tuple[str, ...]  # the sources that were not vacuous on all these frames
    shares: Floats  # of the pixels, by class
    observations: list[Observations]  # of each frame's true objects


def true_counts(segments: Segments, classes: Classes) -> Ints:
    """The true pixel counts: (segments, classes)."""
    if segments.scene.labels is None:
        raise ValueError(f"Frame {segments.scene.name} has no labels to train on.")
    return segments.pixel_counts(segments.scene.labels, len(classes))


def draw_samples(
    counts: Floats | Ints, shares: Floats, size: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Draw rows and classes from pixel counts (rows, classes), favouring the rare classes.

    A class that has the share p of the pixels is drawn in proportion to √p.
    """
    odds = (counts / np.sqrt(shares)).ravel()
    cells = rng.choice(len(odds), size, p=odds / odds.sum()) if odds.any() else np.zeros(0, int)
    return np.divmod(cells, len(shares))


def fit_sources(
    dataset: Dataset,
    classes: Classes,
    names: Mapping[str, Source | None],
    workers: Workers,
    deep: Deep | None,
) -> Fitted:
    """Fit the sources that are None. `deep` comes with a decoder that leaves out each fold."""
    folds, learned = dataset.folds(), [x for x, one in names.items() if one is None and x != DEEP]
    learned += [name + GREY for name in learned if name in DENSE]
    some = dataset.entries[:: -(-len(dataset) // VOCABULARY_FRAMES)]
    described = workers.map(lambda entry: _descriptors(entry.read(), classes), some, "Vocabularies")
    sizes = {name: WORDS.get(name.removesuffix(GREY), 0) for name in learned}
    samples = [(sizes[name], [one[name] for one in described if name in one]) for name in learned]
    words = workers.map(lambda job: _vocabulary(*job), samples, "Words")
    vocabularies = dict(zip(learned, words, strict=True))

    sources = {name: one for name, one in names.items() if one is not None}
    held_out = [dict(sources) for _ in range(folds.max() + 1)]
    if deep:
        sources[DEEP] = deep
        for k, ready in enumerate(held_out):
            ready[DEEP] = deep.only(k)
    common = classes, vocabularies, MAX_SAMPLES // len(dataset)
    views = [(e, [*held_out[k].values()]) for e, k in zip(dataset.entries, folds, strict=True)]
    sampled = workers.map(lambda view: _sample(*common, view[0].read(), view[1]), views, "Features")
    gists = {
        name: np.vstack([one.pop(name + GIST) for one, _ in sampled])
        for name in learned
        if name.removesuffix(GREY) in DENSE
    }
    frames = np.repeat(np.arange(len(dataset)), [len(one["class"]) for one, _ in sampled])
    table = {key: np.concatenate([one.pop(key) for one, _ in sampled]) for key in [*sampled[0][0]]}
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
    fits = workers.map(lambda job: _fit(*job), jobs, "SVMs")
    for name, (svms, calibration) in zip(learned, fits, strict=True):
        kind = name.removesuffix(GREY)
        known = of_gists(gists[name], folds) if name in gists else None
        source = Learned(kind, vocabularies[name], svms.mean(axis=0), calibration, None, known)
        sources[name] = source
        features, table[name] = table[name], np.ones((len(y), len(classes)))
        for fold, svm in enumerate(svms):
            held_out[fold][name] = unseen = replace(
                source, svm=svm, prototypes=known and known.without(fold)
            )
            rows = folds[frames] == fold
            table[name][rows] = unseen.classify(features[rows], classes).contour()
    for own, name in product([sources, *held_out], DENSE.keys() & learned):
        own[name] = replace(own[name], grey=own.pop(name + GREY))  # type: ignore[type-var]

    informative = tuple(name for name in names if np.ptp(table[name], axis=1).max() > 1e-3)
    discounts = dict.fromkeys(names, Discount())
    discounts |= _fit_weights({name: table[name] for name in informative}, y, weight)
    # A class that was never seen keeps a trace of plausibility, so that a new source can raise it.
    frequency = Frequency(shares := np.maximum(pixels / pixels.sum(), UNSEEN_SHARE))
    discounts[frequency.name] = Discount(1, BESIDE_DEEP if deep else FREQUENCY_WEIGHT)
    by_fold = [(*one.values(), frequency) for one in [*held_out, sources]]
    return Fitted(by_fold, discounts, informative, shares, [seen for _, seen in sampled])


def _descriptors(scene: Scene, classes: Classes) -> dict[str, Floats]:
    """Descriptors at 800 segments, drawn so that the rare classes get words too."""
    segments = Segments.of(scene, balanced=True)
    label = true_counts(segments, classes).argmax(axis=1)
    odds = np.bincount(label)[label] ** -0.5
    picked = np.random.default_rng(0).choice(len(segments), 800, p=odds / odds.sum())
    grey = segments.without_colour()
    found = {name + GREY: describe(name, grey)[picked] for name in DENSE}
    return found | {name: describe(name, segments)[picked] for name in WORDS}


def _vocabulary(size: int, described: Sequence[Floats]) -> Floats:
    if not size:
        return np.zeros((0, 0), np.float32)
    # Rounding hides the last bit of OpenCV's filters, which differs between processes.
    values = np.vstack(described).astype(np.float16).astype(np.float32)
    known = np.unique(values[np.isfinite(values).all(axis=1)], axis=0)
    if not len(known):  # no frame has this sensor
        return np.zeros((1, values.shape[1]), np.float32)
    return KMeans(min(size, len(known)), max_iter=30, random_state=0).fit(known).cluster_centers_


def _sample(
    classes: Classes,
    vocabularies: dict[str, Floats],
    budget: int,
    scene: Scene,
    ready: Sequence[Source],
) -> tuple[dict[str, Any], Observations]:
    """Sample each class's segments, weighted by the pixels they stand for. Observe true objects."""
    ready = [run_on(source, scene) for source in ready]
    borders = (source.regions(scene) for source in ready if hasattr(source, "regions"))
    grey = (segments := Segments.of(scene, along=borders, balanced=True)).without_colour()
    counts = true_counts(segments, classes)
    label = majority(counts, segments.area)
    sizes = np.bincount(label[label >= 0], minlength=len(classes))
    quota = sizes**0.4 + 4 * (sizes > 0)
    quota = np.minimum(sizes, np.ceil(quota * min(budget / max(quota.sum(), 1), 8))).astype(int)
    rng = np.random.default_rng(0)
    drawn = [rng.permutation(np.flatnonzero(label == c))[:n] for c, n in enumerate(quota)]
    picked = np.concatenate(drawn)
    y = label[picked]
    table = {"class": y, "pixels": counts.sum(axis=0)[y] / quota[y]}
    for name, vocabulary in vocabularies.items():
        seen = grey if name.endswith(GREY) else segments
        kind = name.removesuffix(GREY)
        table[name] = encode(kind, seen, vocabulary)[picked].astype(np.float16)
        if kind in DENSE:
            table[name + GIST] = gist(words_of(kind, seen, vocabulary), len(vocabulary), seen)
    for source in ready:
        table[source.name] = if_known(source.evidence(segments, classes)).contour()[picked]
    return table, observe(Example.true(no_evidence(classes, segments), counts))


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


def fit_svms(features: Floats, y: Ints, weight: Floats, classes: int) -> Floats:
    """Minimise the weighted mean squared hinge loss plus SVM_PENALTY × ‖w‖², for each class.

    Returns (features + 1, classes), the intercepts last. This is the problem of scikit-learn's
    LinearSVC. Solving all classes at once, on whitened features, takes a ninth of its time.
    """
    centre = features.mean(axis=0, dtype=np.float32)
    x = np.column_stack([features - centre, np.ones(len(y), np.float32)])
    signs = np.where(y[:, None] == np.arange(classes), 1, -1).astype(np.float32)
    share = (weight / weight.sum()).astype(np.float32)[:, None]
    curvature = x.T @ (x * share) + SVM_PENALTY * np.eye(x.shape[1])
    whiten = np.linalg.inv(np.linalg.cholesky(curvature)).T

    def loss(flat: Floats) -> tuple[float, Floats]:
        w = whiten @ flat.reshape(-1, classes)
        slack = np.maximum(1 - signs * (x @ w.astype(np.float32)), 0)
        gradient = 2 * (SVM_PENALTY * w - x.T @ (share * slack * signs))
        value = (share * slack**2).sum(dtype=float) + SVM_PENALTY * (w**2).sum()
        return value, (whiten.T @ gradient).ravel()

    start = np.zeros(x.shape[1] * classes)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60, "ftol": 1e-6})
    w = whiten @ best.x.reshape(-1, classes)
    w[-1] -= centre @ w[:-1]
    return w


def _fit_weights(contours: dict[str, Floats], y: Ints, weight: Floats) -> dict[str, Discount]:
    """The weights that make the fusion likeliest, on balanced classes."""
    logs = np.array([Discount(FITTED_RELIABILITY).log_contour(c) for c in contours.values()])
    weight, rows = weight / weight.sum(), np.arange(len(y))

    def loss(powers: Floats) -> tuple[float, Floats]:
        fused = log_softmax(np.tensordot(powers, logs, 1), axis=1)
        expected = np.einsum("snc,nc->sn", logs, np.exp(fused))
        return -weight @ fused[rows, y], (expected - logs[:, rows, y]) @ weight

    best = minimize(loss, np.full(len(logs), 0.5), jac=True, bounds=[(0, 1)] * len(logs))
    powers = zip(contours, best.x.round(3).tolist(), strict=True)
    return {name: Discount(FITTED_RELIABILITY, power) for name, power in powers}


def fit_discount(model: Model, name: str, dataset: Dataset, workers: Workers) -> Discount:
    """The discount under which one of a model's sources adds most to the others' evidence."""
    if dataset.classes is None or not len(dataset):
        raise ValueError(f"{dataset.name} has no labels to fit a discount on.")
    scored = Scored.of(dataset.classes, model.classes)
    pools = scored.from_model[:, None] == np.arange(len(scored.names))
    others = [one for one in model.source_names if one != name]
    count = MAX_DISCOUNT_SAMPLES // len(dataset) + 1

    def sample(entry: Entry) -> tuple[Floats, ...]:
        both = model.at(scene := entry.read())
        segments = both.cut(scene)
        counts = Truth.of(segments, scored).counts[:, :-1]
        rows = np.random.default_rng(0).permutation(len(segments))[:count]
        new = both.without(*others).fuse(segments).sources[name].contour()
        own = both.without(name).fuse(segments)
        return counts[rows], own.masses.contour()[rows], new[rows], own.unfamiliar[rows]

    samples = workers.map(sample, dataset.entries, "Discount")
    counts, own, new, unfamiliar = map(np.concatenate, zip(*samples, strict=True))
    if not counts.any():
        raise ValueError(f"{dataset.name} has no labelled pixel of the model's classes.")
    counts *= (counts.sum(axis=0) + 1) ** (FREQUENCY_WEIGHT - 1)  # as the model weighs classes
    counts /= counts.sum()

    def discount(x: Floats) -> Discount:
        return Discount(1 - 10 ** float(x[0]), float(x[1]))

    def loss(x: Floats) -> float:
        # The model's own temperature is free, or the source would be used to correct it.
        logs = discount(x).log_contour(new)
        trust = own_reliability(np.exp(logs), unfamiliar)[:, None]
        logs = logs + np.log(trust * own + (1 - trust) + 1e-30)
        fused = np.exp(log_softmax(x[2] * logs, axis=1))
        return -float((counts * np.log(fused @ pools + 1e-30)).sum())

    best = minimize(loss, [-2, 1, 0.8], bounds=[(-4, -0.1), (0, 8), (0.05, 2)])
    return discount(best.x.round(3))
