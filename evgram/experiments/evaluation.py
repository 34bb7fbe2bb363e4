"""Parsing labelled scenes in several ways, and counting what each got right and wrong."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evgram import baselines
from evgram._cache import digest, memoize
from evgram._keys import folders_key, model_key, scene_key, unique_key
from evgram._parallel import Jobs, Workers, one_thread
from evgram.belief import Floats
from evgram.datasets import LABELLED, Dataset, Entry
from evgram.experiments.metrics import confusion, histograms, match_things
from evgram.experiments.results import Evaluation
from evgram.grammar import Annealing
from evgram.model import Method, Model, ask, cutters, run_on
from evgram.parse import Parse
from evgram.scene import VOID, Classes, Ints, Scene, Segments, coarser, resample, sum_by
from evgram.sources.base import MAP, Answer, Fusion
from evgram.sources.external import External
from evgram.sources.ground import UNTRAINED


@dataclass(frozen=True, eq=False)
class Variant:
    """One way to parse, for `compare`.

    Parameters
    ----------
    model : Model
        The model, with any sources added or left out.
    method, annealing, f : str, Annealing, int
        As in `Model.parse`.
    fault : callable, optional
        A function that spoils each scene first, such as ``Scene.without_depth``.
    segments : int, optional
        As in `Model.parse`.
    """

    model: Model
    method: Method = "evidential"
    annealing: Annealing | None = None
    f: int | None = 15
    fault: Callable[[Scene], Scene] | None = None
    segments: int | None = None

    def _key(self) -> str:
        if self.fault:
            return unique_key()
        settings = self.method, self.annealing, self.f, self.segments
        return digest(model_key(self.model), folders_key(self.model), settings)


def evaluate(
    model: Model,
    dataset: Dataset,
    methods: Sequence[Method] = ("local", "evidential"),
    jobs: Jobs = -1,
    progress: bool = True,
    without: str | Iterable[str] = (),
    annealing: Annealing | None = None,
    f: int | None = 15,
    segments: int | None = None,
) -> Evaluation:
    """Return the `Evaluation` of several methods of one model, all on the same evidence.

    Each source that was added to the model is also scored alone, by its most plausible classes.

    Parameters
    ----------
    model : Model
        The model.
    dataset : Dataset
        Labelled frames.
    methods : sequence of str
        From those of `Model.parse`.
    jobs, progress : int or str, bool
        As in `Model.fit`.
    without, annealing, f, segments : optional
        As in `Model.parse`.
    """
    model = model.without(*([without] if isinstance(without, str) else without))
    variants = {str(m): Variant(model, m, annealing, f, segments=segments) for m in methods}
    blank = Model.blank(model.classes).without(*UNTRAINED, MAP)
    for source in (source for source in model.sources if source.name in model.added):
        with warnings.catch_warnings(action="ignore"):  # its unknown labels were named before
            alone = blank.with_source(source)
        variants[f"{source.name} alone"] = Variant(alone, "local", segments=segments)
    return compare(variants, dataset, jobs, progress)


def compare(
    variants: Mapping[str, Variant], dataset: Dataset, jobs: Jobs = -1, progress: bool = True
) -> Evaluation:
    """Return the `Evaluation` of any ways of parsing. A frame that fails is left out of all.

    Parameters
    ----------
    variants : mapping
        Each `Variant` by a name. Their models must have the same classes.
    dataset : Dataset
        Labelled frames. If its classes differ from the models', those that they share by name or
        by synonym are scored.
    jobs, progress : int or str, bool
        As in `Model.fit`.
    """
    if dataset.classes is None or not len(dataset):
        raise ValueError(f"{dataset.name} has no labels to score against. {LABELLED}")
    classes, *others = (variant.model.classes for variant in variants.values())
    if any(other != classes for other in others):
        raise ValueError("The models that are compared must have the same classes.")
    scored = Scored.of(dataset.classes, classes)
    key = digest([variant._key() for variant in variants.values()], dataset.classes.members)

    def score(entry: Entry) -> list[dict[str, Floats]]:
        scene = entry.read()
        return memoize("scores", lambda: _score(scene, variants, scored), key, scene_key(scene))

    counts: dict[str, Floats] = {}
    kept, failed = [], dict[str, str]()
    for i, frame in Workers(jobs, progress).map_frames(score, dataset.entries, "Scoring", failed):
        kept.append(i)
        for name, one in frame[0].items():
            if name not in counts:
                counts[name] = np.zeros((len(dataset), len(frame), *one.shape), one.dtype)
            counts[name][i] = [variant[name] for variant in frame]
    if failed:
        kept.sort()
        dataset, counts = dataset.subset(kept), {name: x[kept] for name, x in counts.items()}
    frames = dataset.names, stretches_of(dataset)
    return Evaluation(scored.names, scored.things, list(variants), *frames, counts, failed)


def stretches_of(dataset: Dataset) -> list[str]:
    """What the bootstrap draws. Neighbours may be near duplicates, so n frames of one drive, or of
    no known drives, are cut into √n stretches, and at least the five that an interval needs.
    """
    if len({*(known := [one.stretch or one.group for one in dataset.entries])}) > 1:
        return [stretch or name for stretch, name in zip(known, dataset.names, strict=True)]
    count = max(math.ceil(math.sqrt(len(dataset))), 5)
    firsts: dict[int, str] = {}  # each is named by a frame, as the folds' results are joined later
    return [firsts.setdefault(n * count // len(known), x) for n, x in enumerate(dataset.names)]


def fuser(segments: Segments) -> Callable[[Model], Fusion]:
    """`Model.fuse` on these segments, which runs a source once however many models share it."""
    answers: dict[Any, tuple[Answer, Any]] = {}  # each keeps its source, whose id is in its key

    @lru_cache(maxsize=1)
    def fuse(model: Model) -> Fusion:
        grammar, sources = model.grammar, []
        for source in model.sources:
            key = (
                id(source),
                repr([grammar.wholes, grammar.parts, grammar.either])
                * isinstance(source, External),
            )
            if key not in answers:
                with one_thread():
                    answers[key] = ask(source, segments, grammar), source
            sources.append(answers[key][0])
        return replace(model, sources=tuple(sources)).fuse(segments)

    return fuse


@dataclass(frozen=True, eq=False)
class Scored:
    """The classes that are scored: those that the truth and a model share."""

    names: list[str]
    things: list[bool]
    from_truth: Ints  # by label; `len(names)` is void
    from_model: Ints  # by label; `len(names)` is a class that the truth lacks

    @classmethod
    def of(cls, true: Classes, predicted: Classes) -> Self:
        theirs = {name.casefold() for name in predicted.names}
        both = {name.casefold(): name for name in true.names if name.casefold() in theirs}

        kinds = [*map(coarser, true.names)]
        # Where the truth does not divide a kind, its class is all of it: CamVid's tree has grass.
        whole = {coarser(x): x for x in both.values() if kinds.count(coarser(x)) == 1}

        def shared(name: str) -> str:
            return both.get(name.casefold()) or (both | whole).get(coarser(name), coarser(name))

        truths, guesses = ([*map(shared, classes.names)] for classes in (true, predicted))
        if true == predicted:  # which may differ in case alone
            truths = guesses = true.names
        names = [name for name in dict.fromkeys(truths) if name in guesses]
        if not names:
            raise ValueError(f"The model's classes {predicted.names} are none of {true.names}.")
        from_truth, from_model = (
            np.array([names.index(name) if name in names else len(names) for name in labels])
            for labels in (truths + [""] * (VOID + 1 - len(truths)), guesses)
        )
        things = [true.members[truths.index(name)].thing for name in names]
        return cls(names, things, from_truth, from_model)


@dataclass(frozen=True, eq=False)
class Truth:
    """A frame's true regions: each numbered thing, and the rest of each class."""

    scored: Scored
    overlap: Ints  # (segments, regions) pixels
    classes: Ints  # (regions,)
    numbered: NDArray[np.bool_]  # (regions,)

    @classmethod
    def of(cls, segments: Segments, scored: Scored) -> Self:
        scene = segments.original
        if scene.labels is None:
            raise ValueError(f"Frame {scene.name} has no labels to score against.")
        size, codes = len(scored.names) + 1, scored.from_truth[scene.labels]
        if scene.instances is not None:
            codes += size * np.array([*scored.things, False])[codes] * scene.instances.astype(int)
        codes = codes if scene.mask is None else np.where(scene.mask, codes, size - 1)
        codes, regions = np.unique(codes, return_inverse=True)
        cells = resample(segments.ids, scene.shape).astype(np.int64) * len(codes) + regions
        overlap = np.bincount(cells.ravel(), minlength=len(segments) * len(codes))
        return cls(scored, overlap.reshape(len(segments), -1), codes % size, codes >= size)

    @cached_property
    def counts(self) -> Floats:
        """Each segment's pixels of each scored class, and a last column of zeros."""
        size = len(self.scored.names) + 1
        return sum_by(self.classes, self.overlap.T, size).T * (np.arange(size) < size - 1)

    def tally(self, parse: Parse) -> dict[str, Floats]:
        """The counts that `Evaluation` holds for one frame and one method."""
        counts, size, from_model = self.counts, self.counts.shape[1], self.scored.from_model
        labels = np.where(parse.segment_labels == VOID, size - 1, from_model[parse.segment_classes])
        pixels = counts.sum(axis=1)
        wrong = pixels - counts[np.arange(len(labels)), labels]
        contour = parse.fused.contour()
        softmax = (known := parse.fusion.masses.contour()) / known.sum(axis=1, keepdims=True)
        doubts = parse.segment_ignorance, parse.segment_conflict, 1 - softmax.max(axis=1)
        given = np.eye(len(parse.classes))[parse.segment_classes]  # the label is in every set
        members = (
            np.column_stack([x[:, from_model == c].max(axis=1, initial=0) for c in range(size)])
            for x in (np.maximum(contour, given), np.maximum(softmax, given))
        )
        parsed = parse.segment_objects >= 0
        objects = sum_by(
            parse.segment_objects[parsed], self.overlap[parsed], len(parse.object_classes)
        )
        found = np.where(parse.unknown_objects, size - 1, from_model[parse.object_classes])
        return {
            "confusion": confusion(counts, labels),
            "matches": match_things(objects, found, self.classes, self.numbered, size - 1),
            "doubt": np.array([histograms(doubt, pixels, wrong) for doubt in doubts], np.float32),
            "sets": np.array([histograms(x, pixels[:, None], counts) for x in members], np.float32),
            "seconds": np.array(sum(parse.seconds.values()) - sum(parse.fusion.seconds.values())),
        }


def _score(
    scene: Scene, variants: Mapping[str, Variant], scored: Scored
) -> list[dict[str, Floats]]:
    """Each variant's counts on one frame. Those that cut it alike share their sources' answers."""
    groups: dict[Any, list[str]] = {}
    for name, one in variants.items():
        cut = one.segments, one.model.balanced, *map(id, cutters(one.model))
        groups.setdefault((one.fault, *cut), []).append(name)
    counts, loaded = {}, dict[Any, Any]()
    for (fault, count, *_), names in groups.items():
        view, models = fault(scene) if fault else scene, {}
        for model in dict.fromkeys(variants[name].model for name in names):
            for x in model.sources:
                if (fault, id(x)) not in loaded:
                    loaded[fault, id(x)] = run_on(x, view)
            sources = tuple(loaded[fault, id(x)] for x in model.sources)
            models[model] = replace(model, sources=sources).at(view)
        segments = models[model].cut(view, count=count)
        truth, fuse = Truth.of(segments, scored), fuser(segments)
        for name in names:
            one = variants[name]
            label = baselines.choose(one.model, one.method, one.annealing, one.f)
            counts[name] = truth.tally(label(fuse(models[one.model])))
    return [counts[name] for name in variants]
