"""Training a model. Whatever is fitted on another stage's output sees out-of-fold output only."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from evgram import stages
from evgram.datasets import Dataset
from evgram.grammar.classifier import CLASSIFIER
from evgram.grammar.counting import learn
from evgram.model import Model
from evgram.sources import SOURCE_SETS, Discount
from evgram.training.objects import fit_classifiers, fit_weights, study_proposals
from evgram.training.sources import fit_sources

MIN_FRAMES = 3  # one for each fold


def train(dataset: Dataset, sources: str, jobs: int, progress: bool) -> Model:
    """See `Model.fit`."""
    if sources not in SOURCE_SETS:
        raise ValueError(f"Unknown set of sources {sources!r}. Choose from {list(SOURCE_SETS)}.")
    if (classes := dataset.classes) is None:
        raise ValueError(f"{dataset.name} has no labels to train on.")
    if len(dataset) < MIN_FRAMES:
        raise ValueError(f"{dataset.name}: training needs {MIN_FRAMES} frames, not {len(dataset)}.")

    def each(function: Callable[[Any], Any], items: Sequence[Any], title: str) -> Iterator[Any]:
        return stages.each(function, items, title if progress else None, jobs)

    fitted = fit_sources(dataset, classes, SOURCE_SETS[sources], each)
    grammar = learn(classes, fitted.observations)
    discounts = fitted.discounts | {CLASSIFIER: Discount(reliability=0.9999)}
    held_out = [Model(grammar, fold, discounts) for fold in fitted.held_out]

    reads = fitted.spoke if sources == "default" else ()  # the paper has no object classifier
    proposed, features, y, fold = study_proposals(dataset, held_out, fitted.shares, reads, each)
    grammar, classifier = learn(classes, fitted.observations + proposed), None
    held_out = [model.with_grammar(grammar) for model in held_out]
    if reads:
        classifier, by_fold = fit_classifiers(features, y, fold, reads, len(classes), each)
        held_out = [replace(m, classifier=c) for m, c in zip(held_out, by_fold, strict=True)]

    grammar = replace(grammar, weights=fit_weights(dataset, held_out, each))
    return Model(grammar, fitted.sources, discounts, classifier, dataset.name, dataset.licence)
