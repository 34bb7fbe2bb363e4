"""The methods that the evidential grammar is compared with. All start from the same `Fusion`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self, get_args

import numpy as np
from scipy.sparse import coo_array, csr_array, vstack
from scipy.special import softmax

from evgram._cache import timed
from evgram._parallel import one_thread
from evgram.belief import Consonant, Floats
from evgram.grammar import Annealing
from evgram.grammar.attributes import ABOVE, LENGTH, colour_step, depth_step
from evgram.grammar.expansion import expand
from evgram.grammar.graph import Graph, first_of
from evgram.model import Method, Model, interpret
from evgram.networks import Perceptrons
from evgram.parse import Parse
from evgram.scene import Ints, Segments
from evgram.sources.base import FREQUENCY, Discount, Fusion
from evgram.sources.context import SEPARATE, own_features, pool, surroundings
from evgram.unknown import set_apart

MAX_COST = 1000.0  # of a class in the CRF
LEVELS = 4  # of the stacked machine, with regions of about 130, 40, 13 and 4 segments


def choose(
    model: Model, method: Method, annealing: Annealing | None = None, f: int | None = 15
) -> Callable[[Fusion], Parse]:
    """A method as a function of the evidence, with the settings that training fitted for it."""
    match method:
        case "evidential":
            return partial(interpret, grammar=model.grammar, annealing=annealing, f=f)
        case "stochastic":
            weights = model.baselines.get(method, model.grammar.weights)
            grammar = replace(model.grammar.stochastic(), weights=weights)
            return partial(interpret, grammar=grammar, annealing=annealing, f=f)
        case "crf":
            return model.baselines.get(method, CRF()).parse
        case "stacked" if method in model.baselines:
            return model.baselines[method].parse
        case "stacked":
            raise ValueError("This model has no stacked machine. Train it again to get one.")
        case "local":
            return local
    raise ValueError(f"Unknown method {method!r}. Choose from {get_args(Method)}.")


def local(fusion: Fusion) -> Parse:
    """Give each segment its most plausible class."""
    with timed(seconds := dict(fusion.seconds), "labels"):
        return _regions(fusion, fusion.masses, fusion.masses.contour().argmax(axis=1), seconds)


def _regions(fusion: Fusion, beliefs: Consonant, labels: Ints, seconds: dict[str, float]) -> Parse:
    """The parse whose objects are the connected regions of one label."""
    objects = Graph.of(fusion.segments).components(labels)
    return Parse(fusion, beliefs, *set_apart(fusion, objects, first_of(objects, labels)), seconds)


@dataclass(frozen=True)
class CRF:
    """A Potts model, solved by graph cuts. It stands in for the ALE of Bordes's comparison.

    Neighbours pay for different labels, and pay less across a step in colour or in depth.
    """

    strength: float = 4.0  # the cost of an edge between two labels, where nothing changes
    colour: float = 10.0  # the step in CIELAB that divides it by e
    depth: float = 0.3  # the same for the 3D distance, as a share of the depth
    floor: float = 0.03  # the share of it that no step takes away
    reliability: float = 0.95  # of each segment's evidence

    def __post_init__(self) -> None:
        scales = self.colour > 0 and self.depth > 0
        if not (scales and 0 <= self.strength <= MAX_COST and 0 <= self.floor <= 1):
            raise ValueError(
                f"{self} needs positive steps, a strength up to {MAX_COST:g} and a floor up to 1."
            )

    def parse(self, fusion: Fusion) -> Parse:
        with timed(seconds := dict(fusion.seconds), "search"):
            labels = self.labels(fusion.segments, fusion.masses.contour())
            return _regions(fusion, fusion.masses, labels, seconds)

    def labels(self, segments: Segments, contour: Floats) -> Ints:
        """A class for each segment, from its fused contour (segments, classes)."""
        gap, step = np.abs(np.nan_to_num(depth_step(segments)[1])), colour_step(segments)
        alike = np.exp(-step / self.colour - gap / self.depth)
        weights = self.strength * (self.floor + (1 - self.floor) * alike)
        unary = np.minimum(-Discount(self.reliability).log_contour(contour), MAX_COST)
        return solve_potts(unary, segments.edges, weights)


def solve_potts(unary: Floats, edges: Ints, weights: Floats) -> Ints:
    """`unary` is (nodes, classes), and each of `edges` (edges, 2) costs its weight if it is cut."""
    unlike, kinds = 1 - np.eye(unary.shape[1])[None], np.zeros(len(edges), np.int64)
    return expand(unary.argmin(axis=1), np.ascontiguousarray(unary), edges, unlike, kinds, weights)


class Level(NamedTuple):
    """The regions of one level of a `Hierarchy`."""

    regions: Ints  # (segments,)
    features: Floats  # (regions, features)
    context: csr_array  # (4 × regions, parents): the parent; those below, above and beside
    around: Floats  # (regions, features)

    def inputs(self, above: Floats | None) -> Floats:
        """The features, with the log-probabilities of the level above as context."""
        if above is None:
            return np.hstack([self.features, self.around])
        shares = self.context @ softmax(above, axis=1)
        context = np.split(np.sqrt(shares), 4)
        return np.hstack([self.features, *context, self.around], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Nested regions of one scene, coarsest first."""

    levels: tuple[Level, ...]
    area: Ints  # (segments,)

    @classmethod
    def of(cls, fusion: Fusion, sources: Sequence[str] = SEPARATE) -> Self:
        """Describe the regions by the fused evidence, and by these sources separately."""
        segments, graph = fusion.segments, Graph.of(fusion.segments)
        others = {name: x for name, x in fusion.log_contours.items() if name != FREQUENCY}
        balanced, shares = (
            one.masses.contour() / one.masses.contour().sum(axis=1, keepdims=True)
            for one in (replace(fusion, log_contours=others), fusion)
        )
        own = np.hstack([np.sqrt(balanced), own_features(fusion, sources)])
        around = np.hstack(surroundings(segments, shares))
        levels, parents = [], np.zeros(len(segments), int)
        for regions, coarse in graph.parts(parents, LEVELS)[::-1]:
            parent = first_of(regions, parents)
            shape, length = (len(parent), parent.max() + 1), coarse.boundary[:, LENGTH]
            above = coarse.boundary[:, ABOVE]
            total = np.bincount(coarse.source, length, len(parent))
            sides = np.maximum(above, 0), np.maximum(-above, 0), length - np.abs(above)
            cells = coarse.source, parent[coarse.target]
            context = [coo_array((np.ones(len(parent)), (np.arange(len(parent)), parent)), shape)]
            context += [coo_array((side / total[coarse.source], cells), shape) for side in sides]
            size = np.log(np.bincount(regions, segments.area))
            features = np.column_stack([pool(segments.area, regions, own), size]).astype(np.float16)
            outside = pool(segments.area, regions, around).astype(np.float16)
            links = vstack(context, "csr", np.float32)
            levels.append(Level(regions.astype(np.int32), features, links, outside))
            parents = regions
        return cls(tuple(levels), segments.area)

    def with_prior(self, prior: Floats) -> Self:
        """Add a prior's probabilities (segments, classes) to the features of each level."""

        def extended(level: Level) -> Level:
            pooled = np.log(pool(self.area, level.regions, prior) + 1e-4)
            return level._replace(features=np.hstack([level.features, pooled], dtype=np.float16))

        return replace(self, levels=tuple(map(extended, self.levels)))


@dataclass(frozen=True, eq=False)
class StackedMachine:
    """A hierarchical inference machine, which labels regions from coarse to fine.

    Each level reads its regions' features, and what the level above made of each region's parent
    and of its neighbours' parents. It sees the same surroundings as the context network.
    """

    networks: tuple[Perceptrons, ...]
    sources: tuple[str, ...] = SEPARATE  # those that it reads separately, as well as fused

    def parse(self, fusion: Fusion) -> Parse:
        with one_thread(), timed(seconds := dict(fusion.seconds), "stacked"):
            scores = self.scores(Hierarchy.of(fusion, self.sources))
            scores += fusion.log_contours.get(FREQUENCY, 0)
            beliefs = Consonant.from_log(fusion.classes.frame, scores)
            return _regions(fusion, beliefs, scores.argmax(axis=1), seconds)

    def scores(self, hierarchy: Hierarchy) -> Floats:
        """Each segment's log-probabilities, on balanced classes."""
        scores = None
        for networks, level in zip(self.networks, hierarchy.levels, strict=True):
            scores = networks.scores(level.inputs(scores))
        return np.asarray(scores)[level.regions]
