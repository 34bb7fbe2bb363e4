"""Questions to ask of one parse: why a pixel has its label, and what f and γ do."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evgram.belief import Floats, Mass, MassBatch
from evgram.grammar import ParseGraph
from evgram.grammar.attributes import Attribute, code
from evgram.grammar.energy import prior_costs, relations_of, weighted
from evgram.grammar.objects import leaves
from evgram.grammar.problem import terminal_costs
from evgram.parse import Parse
from evgram.priors import Prior, PriorMix, pooled_curve
from evgram.scene import Ints, components

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["Explanation", "FocalLimit", "Prior", "PriorMix", "explain", "pooled_curve"]

MAX_UNLIMITED_CLASSES, LARGE_LIMIT = 12, 250  # with more classes, no limit can take over a minute


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The reasons for one pixel's label. A weight is log(pl(label) / pl(rival))."""

    parse: Parse  #: The parse that is explained.
    row: int  #: The pixel's row.
    column: int  #: The pixel's column.
    segment: int  #: The pixel's segment.
    object: int  #: Its id in ``parse.objects``.
    label: str  #: The object's class.
    rival: str  #: The class that it is weighed against, while its neighbours keep theirs.
    segments: Ints  #: Those weighed: the object's, or the patch of it that favours the rival.
    sources: Mapping[str, Mass]  #: Each source's masses about the segment, before discounting.
    before: Mass  #: The segment's fused evidence.
    after: Mass  #: The same after propagation.
    evidence: float  #: The weight of the sources, over all of those segments.
    rules: pd.Series  #: Each rule's weight. With `evidence`, they add up to the rival's extra cost.
    overruled: bool  #: Whether the sources favour the rival at this pixel.

    @property
    def weighed(self) -> NDArray[np.bool_]:
        """Whether each segment of the parse is one of the `segments`."""
        return np.isin(np.arange(len(self.parse.segments)), self.segments)

    @cached_property
    def weights(self) -> pd.Series:
        """Each source's weight at the pixel's own segment, once it is discounted."""
        label, rival = map(self.parse.classes.frame.index, [self.label, self.rival])
        logs = self.parse.fusion.log_contours.items()
        return pd.Series(
            {name: x[self.segment, label] - x[self.segment, rival] for name, x in logs}
        )

    @cached_property
    def notes(self) -> dict[str, str]:
        """What each source favours at the pixel, why it is silent, or where it is counted."""
        fusion, scene, notes = self.parse.fusion, self.parse.scene, {}
        depth, names = fusion.segments.disparity, np.array(fusion.classes.names)
        sensors = {
            "lidar": ("LiDAR", scene.lidar),
            "horizon": ("camera", scene.camera),
            "map": ("map", scene.map),
        }
        sensors |= dict.fromkeys(["stereo", "geometry"], ("depth", depth))
        for name, logs in fusion.log_contours.items():
            best = names[logs[self.segment] > logs[self.segment].max() - 0.01]
            sensor, measured = sensors.get(name, ("", True))
            silent = f"this frame has no {sensor}" if measured is None else "says nothing here"
            favoured = " or ".join(best) if len(best) < 4 else f"{len(best)} classes"
            notes[name] = silent if len(best) == len(names) else f"favours {favoured}"
        for name, reading in fusion.readings.items():
            if replaced := [x for x in reading.replaces if x in notes]:
                speaking = (x for x in replaced if fusion.log_contours[x].any())
                notes |= {x: f"{notes[x]} (in {name})" for x in speaking}
                also = "" if depth is None else " and depth"
                notes[name] += f"; it holds those {len(replaced)}{also}"
        return notes

    def plot(self, *, ax: Axes | None = None, size: tuple[float, float] | None = None) -> Figure:
        """Return a figure of the object, the sources' masses, the rules and the beliefs.

        Parameters
        ----------
        ax, size : optional
            As in `viz.plot_lines`.
        """
        from evgram.viz.grammar import plot_explanation

        return plot_explanation(self, ax=ax, size=size)

    def _repr_jpeg_(self) -> bytes:
        return self.plot()._repr_jpeg_()  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        whole = np.count_nonzero(self.parse.segment_objects == self.object - 1)
        unknown = "unknown, or else " * bool(self.parse.unknown_objects[self.object - 1])
        total = f"the sources weigh {self.evidence:+.1f}, and the rules {self.rules.sum():+.1f}."
        if not self.overruled:
            return (
                f"Object {self.object} ({whole} segments) is {unknown}{self.label} "
                f"rather than {self.rival}: {total}"
            )
        close = self.evidence + self.rules.sum() < 0
        return (
            f"Here the sources favour {self.rival}, but the label is {unknown}{self.label}. On the "
            f"{len(self.segments)} segments that would be {self.rival}, {total}"
        ) + " The search has missed a cheaper parse." * bool(close)


def explain(parse: Parse, row: int, column: int, rival: str | None = None) -> Explanation:
    """Return the `Explanation` of one pixel's label, which shows itself in a notebook.

    Parameters
    ----------
    parse : Parse
        A parse by one of the grammars.
    row, column : int
        The pixel, counted from the top left.
    rival : str, optional
        The class of which to ask "why not?". By default it is the one, other than the label, that
        the sources favour most at this pixel.
    """
    graph, segment = parse.require_graph(), parse.segment_at(row, column)
    if parse.segment_objects[segment] < 0:
        raise ValueError(f"Pixel ({row}, {column}) has no label: it is masked, or has no evidence.")
    problem, own = graph.problem, int(graph.objects[segment])
    label = int(parse.segment_classes[segment])
    roles = (parse.propagated or graph.propagate()).roles.contour().argmax(axis=1)
    shown, members = problem.grammar.symbols.shown, graph.objects == own

    @cache
    def costs() -> pd.DataFrame:
        terms = *_segments(graph, own), *_shapes(graph, own), *_neighbours(graph, own, roles)
        return _costs(terms)

    if shown[role := int(roles[own])] != label:
        role = int((costs().sum() + problem.doubt[members].sum(axis=0))[shown == label].idxmin())
    asked = label if rival is None else parse.classes.frame.index(rival)
    rivals = np.flatnonzero(shown != label if asked == label else shown == asked)
    doubt = problem.doubt - problem.doubt[:, [role]]
    other = int(rivals[doubt[segment, rivals].argmin()])
    if overruled := bool(doubt[segment, other] < -1e-6):
        inside = members & (doubt[:, other] < 0)
        edges = problem.segments.edges
        patches = components(len(inside), edges[inside[edges].all(axis=1)])
        members = patches == patches[segment]
    lead, chosen = float(doubt[members, other].sum()), roles.copy()
    chosen[own], whole = role, np.array_equal(members, graph.objects == own)
    weights = costs()[other] - costs()[role] if whole else _cut_out(graph, members, chosen, other)
    weights = weights[weights.abs() > 1e-6].sort_values(key=abs, ascending=False)
    sources = {name: batch[segment] for name, batch in parse.sources.items()}
    names = parse.classes.names[label], parse.classes.names[shown[other]]
    masses = parse.fused[segment], parse.beliefs[segment]
    place = row, column, segment, int(parse.segment_objects[segment]) + 1
    return Explanation(
        parse, *place, *names, np.flatnonzero(members), sources, *masses, lead, weights, overruled
    )


def _costs(terms: Sequence[tuple[str, Floats]]) -> pd.DataFrame:
    """A row for each name, and a column for each role."""
    return pd.DataFrame([x for _, x in terms], [name for name, _ in terms]).groupby(level=0).sum()


def _cut_out(graph: ParseGraph, patch: Any, roles: Ints, rival: int) -> pd.Series:
    """What the rules would charge for making a part of an object one of its own, as the rival."""
    new, role = len(graph), roles[graph.objects[patch][0]]
    cut = ParseGraph(graph.problem, np.where(patch, new, graph.objects))
    after = np.append(roles, rival)
    each = _costs([*_segments(cut, new)][1:])  # its edges are counted with the boundary
    relations = (term for term in _neighbours(cut, new, after) if term[0].startswith("relation"))
    weights = pd.concat([each[rival] - each[role], _costs([*_shapes(cut, new), *relations])[rival]])
    evidence = graph.problem.doubt[patch].sum(axis=0)
    rise = cut.priced.energy(after) - graph.priced.energy(roles) - evidence[rival] + evidence[role]
    weights["a new boundary around it"] = rise - weights.sum()
    return weights


def _segments(graph: ParseGraph, own: int) -> Iterator[tuple[str, Floats]]:
    """Costs by role, of the rules about an object's segments and edges."""
    problem, members = graph.problem, graph.objects == own
    grammar, count = problem.grammar, members.sum()
    yield "the edges inside it", graph.graph.unary[own] - problem.graph.unary[members].sum(axis=0)
    yield "how common its class is", count * prior_costs(grammar)
    free = own not in leaves(tuple(graph.wholes))
    yield "a part needs its whole", count * problem.strays * free
    learned = problem.throughout.costs[members].sum(axis=0)
    for rule in (rule for rule in grammar.written if rule.kind == "throughout"):
        cost = terminal_costs(problem, rule)[members].sum() * grammar.symbols.within(rule.given[0])
        learned = learned - cost
        yield f"throughout: {rule.attribute}", cost
    yield "throughout: learned rules", learned


def _shapes(graph: ParseGraph, own: int) -> Iterator[tuple[str, Floats]]:
    """Costs by role, each under that role's best subclass."""
    problem, priced = graph.problem, graph.priced
    grammar, region = problem.grammar, priced.graph.region[own]
    members = problem.rules.parent == np.arange(len(problem.frame))[:, None]
    best = np.where(members, priced.path_costs[own], np.inf).argmin(axis=1)
    yield "its subclass", problem.rules.subclass[best] @ [1, priced.counts[own]]
    for rule, power in weighted(grammar, "shape"):
        attribute = grammar.attribute("shape", rule.attribute)
        value = _in_words(attribute, problem.layout.of_regions(attribute, region))
        cost = power * priced.shape_cost(rule, region) * grammar.symbols.are(rule.given[0])[best]
        yield f"shape: {attribute.name} {value}", cost


def _neighbours(graph: ParseGraph, own: int, roles: Ints) -> Iterator[tuple[str, Floats]]:
    """Costs by role, given the role of each object that touches this one."""
    problem, priced = graph.problem, graph.priced
    attributes = relations_of(problem.grammar)
    for pair in priced.outer_pairs(graph.wholes):
        for side in np.flatnonzero(graph.pairs[pair] == own):
            other, flip = int(graph.pairs[pair, 1 - side]), 1 - side
            name = problem.frame.labels[roles[other]]
            yield f"boundary with {name}", priced.boundary_costs[pair].take(roles[other], axis=flip)
            sides = priced.boundary(own, other), priced.region(own), priced.region(other)
            times = [1, priced.counts[[own, other]].min()]
            for attribute, table in zip(attributes, problem.rules.relation, strict=True):
                value = problem.layout.of_pairs(attribute, *sides)
                words = _in_words(problem.grammar.attribute("relation", attribute.name), value)
                cost = table[code(attribute.cuts, value), :, roles[other]] @ times
                yield f"relation to {name}: {words}", cost


def _in_words(attribute: Attribute, value: Floats) -> str:
    if attribute.words and np.isfinite(value):
        return attribute.words[code(attribute.cuts, value)]
    return f"{value:.{3 if abs(value) < 1000 else 9}g} {attribute.unit}".strip()


@dataclass(frozen=True, eq=False)
class Cut:
    """The objects' masses after propagation under one limit."""

    f: int | None
    masses: MassBatch
    seconds: float
    wholes: Mapping[Any, Mass]

    @cached_property
    def contour(self) -> Floats:
        return self.masses.contour()

    @property
    def classes(self) -> Ints:
        return self.contour.argmax(axis=1)


@dataclass(frozen=True, eq=False)
class FocalLimit:
    """What the limit f on focal sets costs in accuracy, and saves in time.

    Parameters
    ----------
    parse : Parse
        Beliefs are propagated through its parse graph again for each limit.
    """

    parse: Parse

    @cached_property
    def reference(self) -> Cut:
        """The `cut` with no limit; or, above 12 classes and parts, with f = 250."""
        roles = len(self.parse.require_graph().problem.frame)
        return self.cut(None if roles <= MAX_UNLIMITED_CLASSES else LARGE_LIMIT)

    def cut(self, f: int | None) -> Cut:
        """Return the objects' `masses` and `classes` under one limit, and the `seconds` taken.

        Parameters
        ----------
        f : int or None
            The most focal sets that a combination keeps.
        """
        start = time.perf_counter()
        beliefs = self.parse.require_graph().propagate(f)
        return Cut(f, beliefs.objects, time.perf_counter() - start, beliefs.wholes)

    def table(self, limits: Iterable[int] = (1, 2, 3, 5, 8, 15, 30, 60)) -> pd.DataFrame:
        """Return each limit's errors in plausibility, its objects relabelled, and its time.

        Parameters
        ----------
        limits : iterable of int
            The values of f.
        """
        rows = {f: self._measure(self.cut(f)) for f in limits}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("f")

    def _measure(self, cut: Cut) -> dict[str, float]:
        errors = np.abs(cut.contour - self.reference.contour).max(axis=1)
        return {
            "largest error": errors.max(),
            "mean error": errors.mean(),
            "objects relabelled": int(np.count_nonzero(cut.classes != self.reference.classes)),
            "milliseconds": 1000 * cut.seconds,
        }
