"""Models that each leave out one fold, and scoring on the folds that they left out."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Self

from evgram._cache import memoize
from evgram._keys import readable
from evgram._parallel import Jobs, Workers
from evgram.datasets import Dataset, Entry
from evgram.experiments import Evaluation, Variant, compare
from evgram.model import Model
from evgram.sources.context import CONTEXT
from evgram.sources.deep import DEEP
from evgram.sources.dinov2 import BACKBONE, load_backbone
from evgram.storage import SHIPPED
from evgram.training import Trained, train
from evgram.training.methods import fit_methods

MIN_FRAMES = 5  # so that any two folds have enough to train on


def _lacks_no_frame(result: object) -> bool:
    return not (isinstance(result, Evaluation) and result.failed)


def remember[T](compute: Callable[[], T], *key: Any) -> T:
    """Cache a whole step of an experiment, apart from the many entries of its frames."""
    return memoize("experiments", compute, *key, partition="experiments", store_if=_lacks_no_frame)


def check_folds(dataset: Dataset) -> None:
    if len(dataset) < MIN_FRAMES:
        raise ValueError(f"{dataset.name} has {len(dataset)} frames; folds need {MIN_FRAMES}.")


def check_step(step: int) -> None:
    if step < 1:
        raise ValueError(f"The step between frames must be 1 or more; got {step}.")


@dataclass(frozen=True, eq=False)
class Fold:
    trained: Trained  # on the other folds
    alone: Model  # the same without the context network, with every method tuned for that
    test: Dataset

    @property
    def model(self) -> Model:
        return self.trained.model


@dataclass(frozen=True, eq=False)
class Folds:
    """The experiments on one dataset and one set of sources share these, through the cache."""

    folds: list[Fold]
    key: str
    jobs: Jobs
    progress: bool

    @classmethod
    def of(cls, dataset: Dataset, sources: str, jobs: Jobs, progress: bool) -> Self:
        dataset, frames = readable(dataset, jobs, progress)
        check_folds(dataset)
        backbone = load_backbone(BACKBONE).fingerprint if sources == DEEP else None
        key = f"{frames} {sources} {backbone}"
        folds = [
            Fold(*remember(partial(_train, rest, sources, jobs, progress), key, k), test)
            for k, (rest, test) in enumerate(dataset.splits())
        ]
        return cls(folds, key, jobs, progress)

    def score(
        self,
        variants: Callable[[Fold], Mapping[str, Variant]],
        step: int = 1,
        only: Callable[[Entry], bool] = lambda _: True,
    ) -> Evaluation:
        """Score each fold's variants on one in `step` of its frames. They are cached by name."""
        check_step(step)
        parts, shipped = [], [path.read_bytes() for path in sorted(SHIPPED.glob("*.npz"))]
        for fold in self.folds:
            frames = [i for i, entry in enumerate(fold.test.entries) if only(entry)][::step]
            ways, test = variants(fold), fold.test.subset(frames)
            if frames:
                run = partial(compare, ways, test, self.jobs, self.progress)
                parts.append(remember(run, self.key, list(ways), test.names, shipped))
        return reduce(operator.add, parts)


def _train(dataset: Dataset, sources: str, jobs: Jobs, progress: bool) -> tuple[Trained, Model]:
    trained = train(dataset, sources, jobs, progress)
    if CONTEXT not in trained.model.source_names:
        return trained, trained.model
    model, *held_out = (one.without(CONTEXT) for one in (trained.model, *trained.held_out))
    return trained, fit_methods(model, dataset, held_out, trained.shares, Workers(jobs, progress))
