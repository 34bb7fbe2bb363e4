"""The parser. A frame goes one way, in `Model.parse`:

scene → segments → sources → fusion → sources that read the fusion → search → propagation → parse
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from evgram._cache import timed
from evgram._parallel import Jobs, one_thread
from evgram.belief import Batch, Consonant, Mass, Subset, check_limit
from evgram.belief.pooling import Discounted, carry
from evgram.belief.rules import rule_name
from evgram.grammar import Annealing, Grammar, Problem, Weights, notation, search
from evgram.grammar.rules import Kind, refine
from evgram.grammar.search import Watch
from evgram.parse import UNLIKE, Parse
from evgram.scene import Class, Classes, Ints, Scene, Segments
from evgram.sources import Discount, Fusion, FusionReader, Source
from evgram.sources.base import MAP, TIME, Answer, Combination, Unnamed
from evgram.sources.confidence import Confidence
from evgram.sources.conflict import discount_conflicting
from evgram.sources.context import CONTEXT
from evgram.sources.deep import DEEP, Decoded, Deep
from evgram.sources.dinov2 import locate
from evgram.sources.external import Detector, External, Segmenter, lend
from evgram.sources.ground import UNTRAINED, Places
from evgram.sources.map import MapSource
from evgram.unknown import set_apart

if TYPE_CHECKING:
    from evgram.datasets import Dataset
    from evgram.drives import Survey

Method = Literal["evidential", "stochastic", "crf", "stacked", "local"]

RELIABILITY = 0.99  # of a source that is added, unless it is given or fitted
BLANK = Weights(composition=0.999)  # its sources are discounted already


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Sources of evidence, their discounts, and a grammar.

    Get one from `load`, `blank` or `fit`. It never changes: methods that alter it return a copy.

    Examples
    --------
    >>> import evgram as eg
    >>> parse = eg.Model.load("street").parse(eg.datasets.load("street")[0])
    >>> parse.labels.shape, parse.label_at(360, 620)
    ((375, 1242), 'road')
    """

    grammar: Grammar  #: the classes and the rules
    sources: tuple[Source, ...]  #: the sources that look at the segments
    discounts: Mapping[str, Discount]  #: how far each source is trusted, by its name
    readers: tuple[FusionReader, ...] = ()  #: the sources that then read the fusion, in order
    trained_on: str = ""  #: the name of the training data
    licence: str = ""  #: the terms that the data passes on to the model
    baselines: Mapping[str, Any] = field(default_factory=dict)  #: what the other methods learned
    added: tuple[str, ...] = ()  #: the names of the sources that `with_source` added
    rule: Combination = "dempster"  #: by which those are combined with each other
    balanced: bool = False  #: whether it undoes an image's white balance and exposure
    confidence: Confidence = field(default_factory=Confidence)  #: its record on held-out frames

    def parse(
        self,
        scene: Scene,
        method: Method = "evidential",
        without: str | Iterable[str] = (),
        annealing: Annealing | None = None,
        f: int | None = 15,
        segments: int | None = None,
    ) -> Parse:
        """Return the `Parse` of a scene: its labels, its objects, and their uncertainty.

        It warns of a picture that is unlike the streets that the model was trained on.

        Parameters
        ----------
        scene : Scene
            An image, with whatever else was recorded.
        method : {"evidential", "stochastic", "crf", "stacked", "local"}
            The evidential grammar, or a baseline on the same evidence: the grammar with
            probabilities for rules, a Potts model, a hierarchical inference machine, or each
            segment's most plausible class. For the last three, an object is a connected region.
        without : str or iterable of str
            Sources to leave out, from `source_names`.
        annealing : Annealing, optional
            The schedule and the seed of the search.
        f : int or None
            The limit on focal sets in propagation.
        segments : int, optional
            About how many superpixels to cut. The shipped models are trained on the default, one
            for every 52 pixels, and are less accurate far from it.
        """
        if not isinstance(scene, Scene):
            raise TypeError(f"parse takes a Scene, not a {type(scene).__name__}; see eg.datasets.")
        check_limit(f)
        model = self.without(*([without] if isinstance(without, str) else without))
        from evgram import baselines

        parse = baselines.choose(model, method, annealing, f)(fuse(model, scene, segments))
        if parse.strange:
            warnings.warn(f"{scene.name} is {UNLIKE}", stacklevel=2)
        return parse

    def parse_drive(
        self,
        dataset: Dataset,
        method: Method = "evidential",
        annealing: Annealing | None = None,
        segments: int | None = None,
    ) -> Iterator[tuple[Parse, Ints]]:
        """Return an iterator over each frame's `Parse`, with the source ``time``, and lasting ids.

        The ids are an array with one for each object, so ``ids[parse.objects - 1]`` maps them. A
        thing keeps its id while it is in view. Stuff has ids from 50,001, anew in each frame.

        Parameters
        ----------
        dataset : Dataset
            Frames that have times: a video, a raw drive, or any that were loaded with `fps`.
        method, annealing, segments : optional
            As in `parse`.
        """
        from evgram import baselines
        from evgram.drives.clip import Clip, is_timed

        if not is_timed(dataset.entries):
            raise ValueError(f"{dataset.name} is no drive of timed frames. Load it with `fps`.")
        label = baselines.choose(self, method, annealing)
        return Clip(self, label, segments).follow(dataset.entries)

    def survey(
        self, dataset: Dataset, cell: float = 0.5, jobs: Jobs = -1, progress: bool = True
    ) -> Survey:
        """Return the `Survey` of a drive: the street from above, and where its map is wrong.

        Parameters
        ----------
        dataset : Dataset
            Frames with a camera and a pose. Those that lack one are left out, with a warning.
        cell : float
            The side of a cell in metres, from 0.2 to 2.
        jobs, progress : int or str, bool
            As in `fit`.
        """
        from evgram.drives.survey import survey

        return survey(self, dataset, cell, jobs, progress)

    def at(self, scene: Scene) -> Model:
        """Return the model for one scene, with its networks run and its files read, once.

        Parameters
        ----------
        scene : Scene
            The only scene that the new model is good for.
        """
        sources = {
            one.name: replace(one, model=one.model.at(scene))
            if isinstance(one, Inherited)
            else run_on(one, scene)
            for one in self.sources
        }
        if isinstance(seen := sources.get(DEEP), Decoded) and seen.deep.things:
            # A box is a poor outline, so the cells, which know their own boxes, choose among them.
            for name in (one.name for one in cutters(self) if isinstance(one, Detector)):
                sources[name], boxes = lend(sources[name], scene, self.classes)  # type: ignore[arg-type]
                sources[DEEP] = seen = replace(seen, detected=(*seen.detected, *boxes))
        return replace(self, sources=tuple(sources.values()))

    def cut(
        self, scene: Scene, seconds: dict[str, float] | None = None, count: int | None = None
    ) -> Segments:
        """Return a scene's superpixels, cut along the borders that its sources see.

        Parameters
        ----------
        scene, seconds, count : Scene, dict, int
            As in `Segments.of`.
        """
        borders = (source.regions(scene) for source in cutters(self))
        return Segments.of(scene, seconds, count, borders, self.balanced)

    def fuse(self, segments: Segments, seconds: dict[str, float] | None = None) -> Fusion:
        """Return the fused evidence of the sources, and then of those that read the fusion.

        Parameters
        ----------
        segments : Segments
            A scene, cut into superpixels.
        seconds : dict, optional
            The time of each stage is added to it.
        """
        seconds = {} if seconds is None else seconds
        fusion = Fusion(segments, self.classes, seconds, rule=self.rule, confidence=self.confidence)
        with one_thread():
            for source in self.sources:
                with timed(fusion.seconds, "sources"):
                    answer = ask(source, segments, self.grammar)
                    answer = replace(answer, own=source.name not in self.added)
                    fusion = fusion.add(source.name, answer, self.discounts[source.name])
            with timed(fusion.seconds, "sources"):
                fusion = discount_conflicting(fusion)
            for reader in self.readers:
                with timed(fusion.seconds, reader.name):
                    reading = reader.read_fusion(fusion, self.grammar)
                    fusion = fusion.add(reader.name, reading, self.discounts[reader.name])
        return fusion

    @property
    def classes(self) -> Classes:
        """The classes that it labels."""
        return self.grammar.classes

    @property
    def source_names(self) -> list[str]:
        """The names of the `sources` and the `readers`."""
        return [source.name for source in self.sources] + [reader.name for reader in self.readers]

    @property
    def map(self) -> MapSource | None:
        """The source ``map``. Its ``reliability(parse.sighting)`` is how far a map was trusted."""
        return next((reader for reader in self.readers if isinstance(reader, MapSource)), None)

    def without(self, *names: str) -> Model:
        """Return the model without some sources.

        Parameters
        ----------
        *names : str
            From `source_names`, or from those of the model that this one was refined from. The
            other sources can still read a dropped one's sensor.
        """
        unknown = [name for name in names if name not in self.source_names]
        sources = tuple(source for source in self.sources if source.name not in names)
        if unknown and sources and isinstance(coarse := sources[0], Inherited):
            sources = replace(coarse, model=coarse.model.without(*unknown)), *sources[1:]
        elif unknown:
            known = ", ".join(self.source_names)
            raise ValueError(f"The model has no source {unknown[0]!r}. It has {known}.")
        readers = tuple(reader for reader in self.readers if reader.name not in names)
        added = tuple(name for name in self.added if name not in names)
        return replace(self, sources=sources, readers=readers, added=added)

    def with_source(
        self, source: Source | FusionReader, reliability: float = RELIABILITY, weight: float = 1.0
    ) -> Model:
        """Return the model with a source of your own added.

        Parameters
        ----------
        source : Source or FusionReader
            Such as a `Segmenter` or a `Detector`. A model file cannot hold it.
        reliability, weight : float
            How far to trust it, as in `Discount`.
        """
        if source.name in [*self.source_names, CONTEXT, TIME]:
            raise ValueError(f"The name {source.name!r} is taken by another source.")
        if isinstance(source, Segmenter):
            source.check_labels(self.grammar.symbols.vocabulary)
        discounts = {**self.discounts, source.name: Discount(reliability, weight)}
        if isinstance(source, FusionReader):
            return replace(self, readers=(*self.readers, source), discounts=discounts)
        sources, added = (*self.sources, source), (*self.added, source.name)
        return replace(self, sources=sources, discounts=discounts, added=added)

    def with_fusion(self, rule: Combination) -> Model:
        """Return the model with another rule for combining the sources that you added.

        Their combination then meets the model's own evidence under Dempster's rule.

        Parameters
        ----------
        rule : str or callable
            A rule of `combine`, such as ``"cautious"`` for sources that share evidence. A function
            takes each source's discounted `MassBatch` as an argument, and returns one.
        """
        return replace(self, rule=rule if callable(rule) else rule_name(rule))

    def with_fitted_source(
        self, source: Source, dataset: Dataset, jobs: Jobs = -1, progress: bool = True
    ) -> Model:
        """Return the model with a source of your own, under the discount with which it helps most.

        Parameters
        ----------
        source : Source
            As in `with_source`.
        dataset : Dataset
            Labelled frames that the source was not trained on. On the model's own training frames,
            where the model is too good, the fit errs towards distrust.
        jobs, progress : int or str, bool
            As in `fit`.
        """
        from evgram import training

        return training.add_source(self, source, dataset, jobs, progress)

    def with_calibration(self, dataset: Dataset, jobs: Jobs = -1, progress: bool = True) -> Model:
        """Return the model with its beliefs and sets of labels calibrated on these frames.

        Do this for another town or camera, and after adding or dropping a source. No label changes.

        Parameters
        ----------
        dataset : Dataset
            Labelled frames that the model was not trained on, like those that it is to parse. Up to
            120 are read. Their classes are matched as in `compare`.
        jobs, progress : int or str, bool
            As in `fit`.
        """
        from evgram import training

        return training.calibrate(self, dataset, jobs, progress)

    def with_rule(
        self,
        kind: Kind,
        given: str | Sequence[str],
        attribute: str,
        masses: Mapping[Subset, float] | Mass,
        once: bool = False,
    ) -> Model:
        """Return the model with a written rule added. This needs no training.

        Parameters
        ----------
        kind, given, attribute, masses, once : str, sequence of str, str, mapping, bool
            As in `Grammar.with_rule`, such as ``"shape", "car", "height", {"under 4": 0.9}``.
        """
        return self.with_grammar(self.grammar.with_rule(kind, given, attribute, masses, once))

    def with_rules(self, path: str | Path) -> Model:
        """Return the model with the rules of a text file added.

        Parameters
        ----------
        path : str or Path
            A file with a rule on each line, or ``"common-sense"`` for evgram's rules of streets. A
            file that declares classes replaces the whole grammar.
        """
        return self.with_grammar(notation.load(path, self.grammar))

    def with_grammar(self, grammar: Grammar) -> Model:
        """Return the model with another grammar.

        Parameters
        ----------
        grammar : Grammar
            It must have the model's classes, in their order.
        """
        if grammar.classes.names != self.classes.names:
            raise ValueError(f"The grammar must have the model's classes, {self.classes.names}.")
        return replace(self, grammar=grammar)

    def with_fitted_grammar(
        self, dataset: Dataset, attributes: Sequence[str] | None = None
    ) -> Model:
        """Return the model with its rules learned anew, on its own evidence. No source is trained.

        Parameters
        ----------
        dataset : Dataset
            One or more labelled frames, with the model's classes.
        attributes : sequence of str, optional
            As in `Grammar.fit`.
        """
        if dataset.classes is None or dataset.classes.names != self.classes.names:
            raise ValueError(f"{dataset.name} must be labelled with {self.classes.names}.")

        def example(scene: Scene) -> tuple[Problem, Any]:
            return fuse(self, scene).problem(self.grammar), scene.labels

        return replace(self, grammar=self.grammar.fit(map(example, dataset), attributes))

    def with_backbone(self, backbone: str | Path) -> Model:
        """Return the model with the DINOv2 of its source ``deep`` taken from elsewhere.

        Parameters
        ----------
        backbone : str or Path
            A folder, or a name on the Hugging Face Hub, with the weights that it was trained on.
        """
        if not any(isinstance(source, Deep) for source in self.sources):
            raise ValueError("A backbone needs a model with the source 'deep', such as general.")
        place = locate(backbone)
        moved = (replace(s, backbone=place) if isinstance(s, Deep) else s for s in self.sources)
        return replace(self, sources=tuple(moved))

    def refine(self, name: str, into: Sequence[Class]) -> Model:
        """Split a class into finer ones, which inherit its rules and need no training.

        Parameters
        ----------
        name : str
            The class to split.
        into : sequence of Class
            Two or more new classes.

        Returns
        -------
        Model
            Its source ``inherited`` is all of this model's evidence. Its source ``places`` tells
            the new classes apart if their `place` differs; if not, the ignorance there is 1.
        """
        grammar, parents = refine(self.grammar, name, into)
        sources = Inherited(self, parents), Places(parents)
        discounts = {sources[0].name: Discount(1), sources[1].name: Discount()}
        crf = {method: x for method, x in self.baselines.items() if method == "crf"}
        origin = self.trained_on, self.licence
        return Model(grammar, sources, discounts, (), *origin, crf, balanced=self.balanced)

    @classmethod
    def blank(cls, classes: Classes | Iterable[str]) -> Model:
        """Return a model that has learned nothing, for your own sources and rules.

        It has the sources that need no training: the ground plane, the horizon, and the map's
        distances for rules to read.

        Parameters
        ----------
        classes : Classes or iterable of str
            What it is to label. Names are read as `Classes.of` reads them.
        """
        classes = classes if isinstance(classes, Classes) else Classes.of(classes)
        grammar = Grammar(classes, weights=BLANK)
        discounts = dict.fromkeys(UNTRAINED, Discount())
        discounts |= {Unnamed.name: Discount(0.3), MAP: Discount(1)}
        return cls(grammar, (*UNTRAINED.values(),), discounts, (Unnamed(), MapSource()), "nothing")

    @classmethod
    def fit(
        cls,
        dataset: Dataset | Sequence[Dataset],
        sources: str | Sequence[str | Source] = "default",
        jobs: Jobs = -1,
        progress: bool = True,
        backbone: str | Path | None = None,
    ) -> Model:
        """Return a trained model, with its baselines. An interrupted training resumes.

        Parameters
        ----------
        dataset : Dataset or sequence of Dataset
            Three or more labelled frames. Several datasets may have different classes. The model
            then has the finest of them, and a coarser label stands for a set.
        sources : {"default", "paper", "deep"} or sequence
            A set of sources, as the manual's docs/improving.md lists them. Or a list of the names
            of evgram's sources, and of your own as objects, whose weights are then fitted too.
        jobs : int or str
            The number of processes, −1 for one on each core, or a Dask scheduler's address.
            The model is the same for any number.
        progress : bool
            Whether to show progress bars.
        backbone : str or Path, optional
            The DINOv2 of ``"deep"``: a name on the Hugging Face Hub, or a folder.
        """
        from evgram import training

        return training.train(dataset, sources, jobs, progress, backbone).model

    @classmethod
    def load(cls, name: str | Path) -> Model:
        """Return a shipped or saved model. No code from its file is run.

        Parameters
        ----------
        name : str or Path
            A file, or a shipped model: ``general``, ``street``, ``unizg``, ``kitti2015``,
            ``unizg-deep`` or ``kitti2015-deep``. For a model with no training, see `blank`.
        """
        from evgram import storage

        return storage.load(name)

    def save(self, path: str | Path) -> None:
        """Write the model as one file of arrays and text, whole or not at all.

        Parameters
        ----------
        path : str or Path
            The file, which is replaced if it exists.
        """
        from evgram import storage

        storage.save(self, path)

    def __repr__(self) -> str:
        return f"Model({', '.join(self.source_names)}; {self.grammar}; from {self.trained_on})"


def fuse(model: Model, scene: Scene, count: int | None = None) -> Fusion:
    """Cut a scene into about so many segments, and fuse the evidence about them."""
    with timed(seconds := dict[str, float](), "sources"):
        model = model.at(scene)
    return model.fuse(model.cut(scene, seconds, count), seconds)


def interpret(
    fusion: Fusion,
    grammar: Grammar,
    annealing: Annealing | None = None,
    f: int | None = 15,
    watch: Watch | None = None,
) -> Parse:
    """Search for the best parse graph of the fused evidence, and propagate beliefs through it."""
    seconds = dict(fusion.seconds)
    with one_thread():
        with timed(seconds, "search"):
            graph, energies = search(fusion.problem(grammar), annealing, f, watch)
        with timed(seconds, "propagation"):
            beliefs = graph.propagate(f)
            objects, classes = graph.labelled(beliefs, fusion.groups)
    found = set_apart(fusion, objects, classes, graph, beliefs)
    return Parse(fusion, beliefs.segments, *found, seconds, graph, energies, beliefs)


def cutters(model: Model) -> list[Any]:
    """The sources that see borders, and that are trusted at all."""
    trusted = {name for name, one in model.discounts.items() if one.reliability and one.weight}
    coarse = [x for one in model.sources if isinstance(one, Inherited) for x in cutters(one.model)]
    return coarse + [x for x in model.sources if x.name in trusted and hasattr(x, "regions")]


def run_on(source: Source, scene: Scene) -> Source:
    """The source for one scene, with its slow work done."""
    return source.at(scene) if isinstance(source, External | Deep) else source


def ask(source: Source, segments: Segments, grammar: Grammar) -> Answer:
    """All that a plain source says. A segmenter or a detector may also name the grammar's parts."""
    if isinstance(source, Answer):
        return source
    classes, symbols, finer = grammar.classes, grammar.symbols, None
    if isinstance(source := run_on(source, segments.original), External):
        classes = symbols.vocabulary
    masses = source.evidence(segments, classes)
    if classes is not grammar.classes:
        finer, masses = masses, carry(masses, grammar.classes.frame, symbols.shown_as(masses.frame))
    links = np.asarray(source.links(segments, classes), float) if hasattr(source, "links") else None
    edges = segments.edges.shape[:1]
    if links is not None and not (links.shape == edges and np.all(abs(links) <= 1)):
        raise ValueError(f"{source.name!r} must give each edge one link, from −1 to 1.")
    groups = source.groups(segments) if isinstance(source, Decoded) else None
    return Answer(source.name, masses, finer, links, groups)


@dataclass(frozen=True, eq=False)
class Inherited:
    """A coarser model as a source for a refined one. It says nothing of how a class divides."""

    model: Model
    parents: tuple[int, ...]  # the coarse class of each fine one
    name: str = "inherited"

    def evidence(self, segments: Segments, classes: Classes) -> Batch:
        fusion = self.model.fuse(segments)
        masses = Consonant(classes.frame, fusion.masses.contour()[:, self.parents])
        return Discounted(masses, fusion.unexplained)
