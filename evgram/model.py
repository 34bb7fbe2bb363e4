"""A model joins sources, their discounts, a grammar, an object classifier and the map source."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from evgram import storage
from evgram.baselines import CRF, Hierarchy, StackedMachine
from evgram.belief import Batch, Consonant, Floats
from evgram.belief.checks import check_limit
from evgram.grammar import Annealing, Grammar, Problem, Rule, Weights, search
from evgram.grammar.classifier import (
    CLASSIFIER,
    PROPOSAL_ANNEALING,
    PROPOSAL_WEIGHTS,
    ObjectClassifier,
)
from evgram.grammar.graph import Graph, first_of
from evgram.grammar.refining import refine
from evgram.grammar.search import propose
from evgram.parallel import Jobs, one_thread, runner
from evgram.parse import Parse
from evgram.scene import Class, Classes, Ints, Scene, Segments
from evgram.sources import Discount, Source
from evgram.sources.deep import Deep, locate
from evgram.sources.fusion import FREQUENCY, Frequency, Heard, discounted, fuse, gather
from evgram.sources.ground import Horizon, LidarGround, StereoGround
from evgram.sources.learned import Learned
from evgram.sources.map import MAP, MapSource, Sighting
from evgram.sources.perceptron import Perceptrons
from evgram.sources.refined import Inherited, Places
from evgram.stages import digest, timed

if TYPE_CHECKING:
    from evgram.datasets import Dataset

SHIPPED = Path(__file__).parent / "models"

Method = Literal["evidential", "stochastic", "crf", "local", "stacked"]
Fusion = tuple[dict[str, Batch], dict[str, Floats], Consonant]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained parser. It never changes: the `with` methods return a new one."""

    grammar: Grammar
    sources: tuple[Source, ...]
    discounts: Mapping[str, Discount]  # by source
    classifier: ObjectClassifier | None = None
    trained_on: str = ""  # the dataset's name
    licence: str = ""
    map: MapSource | None = None
    # For the methods of these names:
    stacked: StackedMachine | None = None
    crf: CRF = CRF()  # noqa: RUF009
    stochastic: Weights | None = None  # or else those of the grammar

    @property
    def classes(self) -> Classes:
        return self.grammar.classes

    @property
    def source_names(self) -> list[str]:
        later = [CLASSIFIER] * bool(self.classifier) + [MAP] * bool(self.map)
        return [source.name for source in self.sources] + later

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        sources: str = "default",
        jobs: Jobs = -1,
        progress: bool = True,
        backbone: str | Path | None = None,
    ) -> Model:
        """Train on labelled scenes, with the source set `default`, `paper` or `deep`.

        `jobs` is the number of processes, −1 for one a core, or the address of a Dask scheduler.
        `backbone` is the DINOv2 of `deep`: a name on the Hugging Face Hub, or a folder.
        """
        from evgram.training import train

        return train(dataset, sources, jobs, progress, backbone).model

    @classmethod
    def load(cls, name: str | Path) -> Model:
        """A shipped model by its name, such as `unizg` or `unizg-deep`, or a model file."""
        shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.npz"))}
        path = shipped.get(name.lower() if isinstance(name, str) else "", Path(name).expanduser())
        if not path.exists():
            raise FileNotFoundError(f"{name}: no such model file. Shipped: {', '.join(shipped)}.")
        return storage.load(path, cls, _STORED)

    def save(self, path: str | Path) -> None:
        """Write one file of arrays and text, whole or not at all."""
        storage.save(Path(path).expanduser(), self, _STORED)

    def fingerprint(self) -> str:
        """A key to all that `save` would write."""
        text, arrays = storage.flatten(self, _STORED)
        return digest(text, [(x.dtype.str, x.shape, x.tobytes()) for x in arrays.values()])

    def with_rule(self, *args: Any, **kwargs: Any) -> Model:
        """Add a written rule, as `Grammar.with_rule` takes it."""
        return self.with_grammar(self.grammar.with_rule(*args, **kwargs))

    def with_rules(self, path: str | Path) -> Model:
        """Add the rules of a text file. One that declares classes replaces the whole grammar."""
        return self.with_grammar(Grammar.load(path, onto=self.grammar))

    def with_grammar(self, grammar: Grammar) -> Model:
        if grammar.classes.names != self.classes.names:
            raise ValueError(f"The grammar must have the model's classes, {self.classes.names}.")
        return replace(self, grammar=grammar)

    def with_source(self, source: Source, reliability: float = 0.9, weight: float = 1.0) -> Model:
        """Add a source of your own, discounted as `Discount` describes."""
        if source.name in [*self.source_names, CLASSIFIER]:
            raise ValueError(f"The name {source.name!r} is taken by another source.")
        discounts = {**self.discounts, source.name: Discount(reliability, weight)}
        return replace(self, sources=(*self.sources, source), discounts=discounts)

    def with_fitted_source(
        self, source: Source, dataset: Dataset, jobs: Jobs = -1, progress: bool = True
    ) -> Model:
        """Add a source, discounted by its record on labelled frames that it was not trained on."""
        from evgram.training.discounts import fit_discount

        self.with_source(source)  # refuses a name that is taken before the work, not after it
        discount = fit_discount(self, source, dataset, runner(jobs, progress))
        return self.with_source(source, discount.reliability, discount.weight)

    def with_backbone(self, backbone: str | Path) -> Model:
        """Take the source `deep`'s DINOv2 from elsewhere, such as a folder with a copy of it."""
        if not any(isinstance(source, Deep) for source in self.sources):
            raise ValueError("A backbone needs a model with the source 'deep', such as unizg-deep.")
        moved = (
            replace(s, backbone=locate(backbone)) if isinstance(s, Deep) else s
            for s in self.sources
        )
        return replace(self, sources=tuple(moved))

    def refine(self, name: str, into: Sequence[Class]) -> Model:
        """Split a class into finer ones, with no training. This model becomes a source."""
        grammar, parents = refine(self.grammar, name, into)
        sources = Inherited(self, parents), Places(parents)
        discounts = {sources[0].name: Discount(1), sources[1].name: Discount()}
        return Model(grammar, sources, discounts, None, self.trained_on, self.licence, crf=self.crf)

    def without(self, *names: str) -> Model:
        """Drop sources by name."""
        if unknown := [name for name in names if name not in self.source_names]:
            raise ValueError(
                f"The model has no source {unknown[0]!r}. It has {', '.join(self.source_names)}."
            )
        sources = tuple(source for source in self.sources if source.name not in names)
        classifier = None if CLASSIFIER in names else self.classifier
        return replace(
            self, sources=sources, classifier=classifier, map=None if MAP in names else self.map
        )

    def having_heard(self, segments: Segments, heard: dict[int, Heard]) -> Model:
        """The model for these segments alone. Each source speaks once, into `heard`, by its id."""
        for source in self.sources:
            if id(source) not in heard:
                heard[id(source)] = Heard(*gather([source], segments, self.classes).popitem())
        return replace(self, sources=tuple(heard[id(source)] for source in self.sources))

    def parse(
        self,
        scene: Scene,
        method: Method = "evidential",
        without: str | Iterable[str] = (),
        annealing: Annealing | None = None,
        f: int | None = 15,
        segments: int | None = None,
    ) -> Parse:
        """Label a scene and find its objects.

        `without` names sources to leave out, and `f` is the limit on focal sets. The method `local`
        stops after local fusion; `crf`, `stacked` and `stochastic` are the other baselines.
        `segments` is about how many to cut, if not one for every 52 pixels.
        """
        if not isinstance(scene, Scene):
            raise TypeError(f"parse takes a Scene, not a {type(scene).__name__}; see eg.datasets.")
        model = self.without(*([without] if isinstance(without, str) else without))
        check_limit(f)
        model._for(method)  # refuses a wrong one before the work
        seconds: dict[str, float] = {}
        cut = Segments.of(scene, seconds, segments)
        return model.parse_segments(cut, method, annealing, f, seconds)

    def parse_segments(
        self,
        segments: Segments,
        method: Method = "evidential",
        annealing: Annealing | None = None,
        f: int | None = 15,
        seconds: dict[str, float] | None = None,
    ) -> Parse:
        """`parse`, for a scene that is already cut into segments."""
        check_limit(f)
        model, seconds = self._for(method), {} if seconds is None else seconds
        with one_thread():
            scene, fusion = segments.original, model.fuse(segments, seconds)
            return model.interpret(scene, segments, fusion, method, annealing, f, seconds)

    def _for(self, method: Method) -> Model:
        """The parts of the model that a method uses."""
        match method:
            case "evidential":
                return self
            case "stochastic":
                weights = self.stochastic or self.grammar.weights
                return self.with_grammar(replace(self.grammar.stochastic(), weights=weights))
            case "crf" | "local":
                return replace(self, classifier=None)
            case "stacked" if self.stacked:
                return replace(self, classifier=None, map=None)
            case "stacked":
                raise ValueError("This model has no stacked machine. Train it again to get one.")
        raise ValueError(f"Unknown method {method!r}. Choose from {get_args(Method)}.")

    def interpret(
        self,
        scene: Scene,
        segments: Segments,
        fusion: Fusion,
        method: Method = "evidential",
        annealing: Annealing | None = None,
        f: int | None = 15,
        seconds: dict[str, float] | None = None,
    ) -> Parse:
        """The rest of `parse`, after `fuse`. Only this reads the scene's pose and map."""
        seconds = {} if seconds is None else seconds
        (sources, opinions, fused), sighting = self.add_map(scene, segments, fusion, seconds)
        if method == "stacked" and self.stacked:
            with timed(seconds, "stacked"):
                levels = Hierarchy.of(segments, opinions, len(self.classes), self.stacked.sources)
                scores = self.stacked.scores(levels)
                fused = Consonant.from_log(self.classes.frame, scores + opinions.get(FREQUENCY, 0))
        evidence = scene, self.classes, segments, sources, opinions, fused, sighting
        if method not in ("evidential", "stochastic"):
            with timed(seconds, "search" if method == "crf" else "labels"):
                pl = fused.contour()
                labels = self.crf.labels(segments, pl) if method == "crf" else pl.argmax(axis=1)
                objects = Graph.of(segments).components(labels)
            return Parse(*evidence, fused, objects, first_of(objects, labels), None, [], seconds)
        with timed(seconds, "search"):
            graph, energies = search(Problem(self.grammar, segments, fused), annealing, f)
        with timed(seconds, "propagation"):
            beliefs = graph.propagate(f)
            decided = beliefs.objects.contour().argmax(axis=1)
        return Parse(*evidence, beliefs.segments, graph.objects, decided, graph, energies, seconds)

    def fuse(self, segments: Segments, seconds: dict[str, float]) -> Fusion:
        """The evidence of all but the map, the same as discounted log-contours, and its fusion.

        The object classifier speaks for the sources that it has read, or they would count twice.
        """
        with timed(seconds, "sources"):
            sources = gather(self.sources, segments, self.classes)
            opinions = counted = discounted(sources, self.discounts)
        if self.classifier:
            read = {n: o for n, o in opinions.items() if n in (*self.classifier.sources, FREQUENCY)}
            with timed(seconds, "search"):
                problem, objects = self.propose(segments, read)
            with timed(seconds, CLASSIFIER):
                sources[CLASSIFIER] = self.classifier.evidence(problem, objects, read)
                opinions |= discounted({CLASSIFIER: sources[CLASSIFIER]}, self.discounts)
            counted = {n: o for n, o in opinions.items() if n not in self.classifier.sources}
        return sources, opinions, fuse(counted, segments, self.classes)

    def add_map(
        self, scene: Scene, segments: Segments, fusion: Fusion, seconds: dict[str, float]
    ) -> tuple[Fusion, Sighting | None]:
        """What `fuse` gave, with the map's evidence; and the map as it was aligned."""
        if not self.map:
            return fusion, None
        sources, opinions, fused = fusion
        with timed(seconds, MAP):
            sighting = Sighting.of(scene, segments, self.classes, fused.contour())
            sources = {**sources, MAP: self.map.evidence(sighting, segments, self.classes)}
            opinions = opinions | discounted({MAP: sources[MAP]}, self.discounts)
            if opinions[MAP].any():
                others = Discount(1).log_contour(fused.contour())
                fused = Consonant.from_log(self.classes.frame, opinions[MAP] + others)
        return (sources, opinions, fused), sighting

    def propose(self, segments: Segments, opinions: Mapping[str, Floats]) -> tuple[Problem, Ints]:
        """A first, quick parse under the learned rules: its problem, and each segment's object."""
        grammar = replace(self.grammar, written=(), weights=PROPOSAL_WEIGHTS)
        problem = Problem(grammar, segments, fuse(opinions, segments, self.classes))
        return problem, problem.graph.components(propose(problem, PROPOSAL_ANNEALING).state.label)

    def __repr__(self) -> str:
        return f"Model({', '.join(self.source_names)}; {self.grammar}; from {self.trained_on})"


# What a model file may hold. These names, and the names of their fields, are part of the format.
_STORED = {
    "model": Model,
    "grammar": Grammar,
    "classes": Classes,
    "class": Class,
    "rule": Rule,
    "weights": Weights,
    "discount": Discount,
    "classifier": ObjectClassifier,
    "learned": Learned,
    "frequency": Frequency,
    "stereo": StereoGround,
    "lidar": LidarGround,
    "horizon": Horizon,
    "map": MapSource,
    "perceptrons": Perceptrons,
    "stacked": StackedMachine,
    "crf": CRF,
    "deep": Deep,
    "inherited": Inherited,
    "places": Places,
}
