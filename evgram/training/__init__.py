"""Training a model. Whatever is fitted on another stage's output sees out-of-fold output only."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from evgram._cache import digest
from evgram._keys import readable, unique_key
from evgram._parallel import Jobs, Workers
from evgram.belief import Floats, Frame, Mass
from evgram.datasets import LABELLED, Dataset
from evgram.grammar import Grammar, Rule
from evgram.grammar.learning import Observations, learn
from evgram.model import Model
from evgram.scene import Classes
from evgram.sources import Discount, Source
from evgram.sources.base import FREQUENCY, MAP
from evgram.sources.context import CONTEXT
from evgram.sources.deep import DEEP, Deep
from evgram.sources.dinov2 import BACKBONE, load_backbone, need_torch
from evgram.sources.ground import UNTRAINED
from evgram.training.confidence import fit_confidence
from evgram.training.joint import Joint
from evgram.training.methods import fit_methods
from evgram.training.readers import fit_context, fit_map
from evgram.training.sources import UNSEEN_SHARE, fit_discount, fit_sources

MIN_FRAMES = 3  # one for each fold

_GROUND, _TEXTURE = ("stereo", "lidar", "horizon"), ("lbp", "gabor", "sift")
SOURCE_SETS = {
    "paper": (*_GROUND, *_TEXTURE, CONTEXT),
    "default": (*_GROUND, *_TEXTURE, "position", "geometry", CONTEXT, MAP),
    # Beside DINOv2 the other sources add nothing, and texture and the context network do harm.
    "deep": (*_GROUND, "geometry", DEEP, MAP),
}


@dataclass(frozen=True)
class Trained:
    """A model, and what experiments need of its training."""

    model: Model
    held_out: list[Model]  # for each fold, a model with no map that never saw it
    shares: Floats  # of the pixels, by class
    observations: list[tuple[Observations, Observations]]  # each frame's true and proposed objects


def train(
    datasets: Dataset | Sequence[Dataset],
    sources: str | Sequence[str | Source],
    jobs: Jobs,
    progress: bool,
    backbone: str | Path | None = None,
    baselines: bool = True,
) -> Trained:
    """See `Model.fit`. The map comes last, so the rest of a model does not depend on it."""
    chosen = _choose(sources)
    if backbone and DEEP not in chosen:
        raise ValueError(f"A backbone is for the sources 'deep', not {sources!r}.")
    if DEEP in chosen:
        need_torch("Training the source 'deep'")
    weights = load_backbone(backbone or BACKBONE).fingerprint if DEEP in chosen else None
    key = [
        name if one is None or name in UNTRAINED else unique_key() for name, one in chosen.items()
    ]
    if not (given := [datasets] if isinstance(datasets, Dataset) else datasets):
        raise ValueError("Give one or more datasets to train on.")
    parts, frames = zip(*(readable(one, jobs, progress) for one in given), strict=True)
    for one in parts:
        if len(one) < MIN_FRAMES:
            raise ValueError(f"{one.name}: training needs {MIN_FRAMES} frames, not {len(one)}.")
    joint = Joint.of(parts)
    workers = Workers(jobs, progress, digest(frames, key, weights, baselines))
    deep, dataset = None, joint.exact()
    if DEEP in chosen:
        from evgram.training.deep import fit_deep

        deep, dataset = fit_deep(joint, backbone or BACKBONE, workers)
    unmapped = dataset.changed(lambda scene: replace(scene, map=None, pose=None))
    base = _train_parser(unmapped, joint.classes, chosen, workers, deep)
    model = fit_methods(base.model, unmapped, base.held_out, base.shares, workers, baselines)
    if MAP in chosen:
        reader = fit_map(dataset, base.held_out, base.shares, workers)
        model = model.with_source(reader, reliability=1)
    return replace(base, model=model)


def add_source(model: Model, source: Source, dataset: Dataset, jobs: Jobs, progress: bool) -> Model:
    """See `Model.with_fitted_source`."""
    model = model.with_source(source)
    discount = fit_discount(model, source.name, dataset, Workers(jobs, progress))
    return replace(model, discounts={**model.discounts, source.name: discount})


def calibrate(model: Model, dataset: Dataset, jobs: Jobs, progress: bool) -> Model:
    """See `Model.with_calibration`."""
    if dataset.classes is None or not len(dataset):
        raise ValueError(f"{dataset.name} has no labels to calibrate on. {LABELLED}")
    confidence = fit_confidence([model] * len(dataset), dataset, Workers(jobs, progress))
    return replace(model, confidence=confidence)


def _choose(sources: str | Sequence[str | Source]) -> dict[str, Source | None]:
    """Each source by its name: as it is if it needs no training, and else None."""
    if isinstance(sources, str) and sources not in SOURCE_SETS:
        raise ValueError(f"Unknown set of sources {sources!r}. Choose from {list(SOURCE_SETS)}.")
    known, chosen = Frame(dict.fromkeys(chain(*SOURCE_SETS.values()))), dict[str, Source | None]()
    for one in SOURCE_SETS[sources] if isinstance(sources, str) else sources:
        if isinstance(one, str):
            chosen[known.labels[known.index(one)]] = UNTRAINED.get(one)
        elif not hasattr(one, "evidence") or one.name in {*known, *chosen, FREQUENCY}:
            raise ValueError(f"{one!r} needs a method `evidence`, and a name that is not taken.")
        else:
            chosen[one.name] = one
    if not chosen.keys() - {CONTEXT, MAP}:
        raise ValueError("Give one or more sources that look at the segments.")
    return chosen


def _train_parser(
    dataset: Dataset,
    classes: Classes,
    sources: Mapping[str, Source | None],
    workers: Workers,
    deep: Deep | None,
) -> Trained:
    """Fit the sources, the rules and the context network."""
    plain = {name: one for name, one in sources.items() if name not in (CONTEXT, MAP)}
    fitted = fit_sources(dataset, classes, plain, workers, deep)
    grammar = learn(Grammar(classes), fitted.observations)
    discounts = fitted.discounts | {CONTEXT: Discount(reliability=0.9999)}
    held_out = [Model(grammar, fold, discounts, balanced=True) for fold in fitted.sources[:-1]]

    reads = fitted.informative if CONTEXT in sources else ()
    proposed, networks = fit_context(dataset, held_out, fitted.shares, reads, workers)
    grammar = _against_unseen(
        learn(Grammar(classes), fitted.observations + proposed), fitted.shares
    )
    origin = dataset.name, dataset.licence
    *held_out, model = (
        Model(grammar, own, discounts, tuple(networks[k : k + 1]), *origin, balanced=True)
        for k, own in enumerate(fitted.sources)
    )
    observations = list(zip(fitted.observations, proposed, strict=True))
    return Trained(model, held_out, fitted.shares, observations)


def _against_unseen(grammar: Grammar, shares: Floats) -> Grammar:
    """Add a rule against the classes that have no example, which a new source can still outweigh.

    No learned rule speaks against such a class, so it could fill the seam between two others.
    """
    frame = grammar.classes.frame
    seen = tuple(name for name, share in zip(frame, shares, strict=True) if share > UNSEEN_SHARE)
    if len(seen) == len(frame):
        return grammar
    rule = Rule("scene", (), "class", Mass(frame, {seen: 1 - 1e-6, frame: 1e-6}), once=True)
    return replace(grammar, learned=(*grammar.learned, rule))
