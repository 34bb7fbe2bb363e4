"""Training a model. Whatever is fitted on another stage's output sees out-of-fold output only."""

from dataclasses import dataclass, replace
from pathlib import Path

from evgram.baselines.stacked import READS
from evgram.belief import Floats, Mass
from evgram.datasets import Dataset
from evgram.experiments.keys import readable
from evgram.grammar import Grammar, Rule
from evgram.grammar.classifier import CLASSIFIER
from evgram.grammar.counting import Observations, learn
from evgram.model import Model
from evgram.parallel import Each, Jobs, runner
from evgram.sources import SOURCE_SETS, Discount
from evgram.sources.deep import BACKBONE, DEEP, load_backbone
from evgram.sources.map import MAP
from evgram.stages import digest
from evgram.training.map import fit_map
from evgram.training.objects import fit_classifiers, study_proposals
from evgram.training.sources import UNSEEN_SHARE, fit_sources
from evgram.training.stacked import MAX_FRAMES, fit_stacked, hierarchies
from evgram.training.tuning import tune, tuned

MIN_FRAMES = 3  # one for each fold


@dataclass(frozen=True)
class Trained:
    model: Model
    held_out: list[Model]  # for each fold, a model with no map that never saw it
    shares: Floats  # of the pixels, by class
    observations: list[tuple[Observations, Observations]]  # each frame's true and proposed objects


def train(
    dataset: Dataset,
    sources: str,
    jobs: Jobs,
    progress: bool,
    backbone: str | Path | None = None,
    baselines: bool = True,
) -> Trained:
    """See `Model.fit`. The map comes last, so the rest of a model does not depend on it.

    Without `baselines` there is no stacked machine, and only the evidential grammar is tuned.
    """
    if sources not in SOURCE_SETS:
        raise ValueError(f"Unknown set of sources {sources!r}. Choose from {list(SOURCE_SETS)}.")
    if backbone and sources != DEEP:
        raise ValueError(f"A backbone is for the sources 'deep', not {sources!r}.")
    weights = load_backbone(backbone or BACKBONE).fingerprint if sources == DEEP else None
    dataset, frames = readable(dataset, jobs, progress)
    each = runner(jobs, progress, digest(frames, sources, weights, baselines))
    unmapped = dataset.changed(lambda scene: replace(scene, map=None, pose=None))
    base = _train_parser(unmapped, sources, each, backbone or BACKBONE)
    if baselines:
        model = _with_baselines(base, unmapped, each)
    else:
        model = tuned(base.model, unmapped, base.held_out, each)
    if sources != "paper":
        source = fit_map(dataset, base.held_out, base.shares, each)
        model = replace(model, map=source, discounts={**model.discounts, MAP: Discount(1)})
    return replace(base, model=model)


def _train_parser(dataset: Dataset, sources: str, each: Each, backbone: str | Path) -> Trained:
    """The sources, the rules and the object classifier."""
    if (classes := dataset.classes) is None:
        raise ValueError(f"{dataset.name} has no labels to train on.")
    if len(dataset) < MIN_FRAMES:
        raise ValueError(f"{dataset.name}: training needs {MIN_FRAMES} frames, not {len(dataset)}.")
    deep = None
    if sources == DEEP:
        from evgram.training.deep import fit_deep

        deep = fit_deep(dataset, len(classes), backbone, each)
    fitted = fit_sources(dataset, classes, SOURCE_SETS[sources], each, deep)
    grammar = learn(classes, fitted.observations)
    discounts = fitted.discounts | {CLASSIFIER: Discount(reliability=0.9999)}
    held_out = [Model(grammar, fold, discounts) for fold in fitted.held_out]

    reads = () if deep else fitted.spoke  # out of fold, a classifier only spoils DINOv2's evidence
    proposed, features, y, fold = study_proposals(dataset, held_out, fitted.shares, reads, each)
    grammar = _against_unseen(learn(classes, fitted.observations + proposed), fitted.shares)
    classifier = None
    held_out = [model.with_grammar(grammar) for model in held_out]
    if reads:
        classifier, by_fold = fit_classifiers(features, y, fold, reads, len(classes), each)
        held_out = [replace(m, classifier=c) for m, c in zip(held_out, by_fold, strict=True)]
    model = Model(grammar, fitted.sources, discounts, classifier, dataset.name, dataset.licence)
    observations = list(zip(fitted.observations, proposed, strict=True))
    return Trained(model, held_out, fitted.shares, observations)


def _against_unseen(grammar: Grammar, shares: Floats) -> Grammar:
    """A class with no example has no rule against it, and could fill the seam between two others.

    So each of its objects gets a cost, which a new source can still outweigh.
    """
    frame = grammar.classes.frame
    seen = tuple(name for name, share in zip(frame, shares, strict=True) if share > UNSEEN_SHARE)
    if len(seen) == len(frame):
        return grammar
    rule = Rule("scene", (), "class", Mass(frame, {seen: 1 - 1e-6, frame: 1e-6}))
    return replace(grammar, learned=(*grammar.learned, rule))


def _with_baselines(base: Trained, dataset: Dataset, each: Each) -> Model:
    """The model with its stacked machine, and with every method tuned."""
    reads = (*READS, DEEP) if DEEP in base.model.source_names else READS
    step = -(-len(dataset) // MAX_FRAMES)
    frames = hierarchies(dataset, base.held_out, base.shares, each, reads, step)
    stacked = fit_stacked(frames, dataset.folds()[::step], len(base.shares), each)
    stacked = replace(stacked, sources=reads)
    del frames
    best = tune(dataset, base.held_out, each)
    grammar = replace(base.model.grammar, weights=best["evidential"])
    return replace(
        base.model, grammar=grammar, stacked=stacked, crf=best["crf"], stochastic=best["stochastic"]
    )
