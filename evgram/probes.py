"""Questions to ask of one parse: why a pixel has its label, and what f and γ do."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from evgram.belief import Floats, Mass, MassBatch
from evgram.grammar import ParseGraph
from evgram.grammar.attributes import RELATION, SHAPE, codes
from evgram.parse import Parse
from evgram.priors import Prior, PriorMix, pooled_curve
from evgram.scene import Ints

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Explanation", "FocalLimit", "Prior", "PriorMix", "explain", "pooled_curve"]

UNITS = {"size": " pixels", "compactness": ""}  # the other shapes are in metres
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
    rival: str  #: The object's next best class, while its neighbours keep theirs.
    sources: Mapping[str, Mass]  #: Each source's masses about the segment, before discounting.
    before: Mass  #: The segment's fused evidence.
    after: Mass  #: The same after propagation.
    evidence: float  #: The weight of the sources, over all of the object's segments.
    rules: pd.Series  #: Each rule's weight. With `evidence`, they add up to the rival's extra cost.

    def plot(self) -> Figure:
        """Return a figure of the object, the sources' masses, the rules and the beliefs."""
        from evgram.viz.grammar import plot_explanation

        return plot_explanation(self)

    def _repr_jpeg_(self) -> bytes:
        return self.plot()._repr_jpeg_()  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        size = np.count_nonzero(self.parse.segment_objects == self.object - 1)
        return (
            f"Object {self.object} ({size} segments) is {self.label} rather than {self.rival}: "
            f"the sources weigh {self.evidence:+.1f}, and the rules {self.rules.sum():+.1f}."
        )


def explain(parse: Parse, row: int, column: int) -> Explanation:
    """Return the `Explanation` of one pixel's label, which shows itself in a notebook.

    Parameters
    ----------
    parse : Parse
        A parse by one of the grammars.
    row, column : int
        The pixel, counted from the top left.
    """
    graph, segment = parse.require_graph(), parse.segment_at(row, column)
    own = int(graph.objects[segment])
    evidence = graph.problem.graph.unary[graph.objects == own].sum(axis=0)
    terms = [
        ("the edges inside it", graph.graph.unary[own] - evidence),
        *_shapes(graph, own),
        *_neighbours(graph, own, parse.object_classes),
    ]
    costs = pd.DataFrame([cost for _, cost in terms], [name for name, _ in terms])
    costs, label = costs.groupby(level=0).sum(), int(parse.object_classes[own])
    rival = int((costs.sum() + evidence).drop(label).idxmin())
    weights = costs[rival] - costs[label]
    weights = weights[weights.abs() > 1e-9].sort_values(key=abs, ascending=False)
    sources = {name: batch[segment] for name, batch in parse.sources.items()}
    names = parse.classes.names[label], parse.classes.names[rival]
    masses = parse.fused[segment], parse.beliefs[segment]
    lead = float(evidence[rival] - evidence[label])
    place = row, column, segment, own + 1
    return Explanation(parse, *place, *names, sources, *masses, lead, weights)


def _shapes(graph: ParseGraph, own: int) -> Iterator[tuple[str, Floats]]:
    """Costs by class, each under that class's best subclass."""
    rules = graph.problem.rules
    members = rules.parent == np.arange(len(graph.problem.frame))[:, None]
    best = np.where(members, graph.subclass_costs[own], np.inf).argmin(axis=1)
    yield "its subclass", rules.subclass[best]
    observed = codes(rules.shape_cuts, graph.shapes)[own]
    for attribute, table, code in zip(SHAPE, rules.shape, observed, strict=True):
        if code >= 0:
            value = attribute.frame.labels[code] + UNITS.get(attribute.name, " m")
            yield f"shape: {attribute.name} {value}", table[code, best]


def _neighbours(graph: ParseGraph, own: int, classes: Ints) -> Iterator[tuple[str, Floats]]:
    """Costs by class, given the class of each object that touches this one."""
    rules, names = graph.problem.rules, graph.problem.frame.labels
    observed = codes(rules.relation_cuts, graph.relations)
    for pair, side in np.argwhere(graph.pairs == own):
        other = classes[graph.pairs[pair, 1 - side]]
        boundary = graph.pair_costs[pair].take(other, axis=1 - side)
        for attribute, table, code in zip(RELATION, rules.relation, observed[pair], strict=True):
            if code >= 0:
                cost = table[code].take(other, axis=1 - side)
                boundary = boundary - cost
                word = attribute.frame.labels[-1 - code if side else code]
                yield f"relation to {names[other]}: {word}", cost
        yield f"boundary with {names[other]}", boundary


@dataclass(frozen=True, eq=False)
class Cut:
    """The objects' masses after propagation under one limit."""

    f: int | None
    masses: MassBatch
    seconds: float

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
        """The `cut` with no limit; or, above 12 classes, with f = 250."""
        return self.cut(None if len(self.parse.classes) <= MAX_UNLIMITED_CLASSES else LARGE_LIMIT)

    def cut(self, f: int | None) -> Cut:
        """Return the objects' `masses` and `classes` under one limit, and the `seconds` taken.

        Parameters
        ----------
        f : int or None
            The most focal sets that a combination keeps.
        """
        start = time.perf_counter()
        masses = self.parse.require_graph().propagate(f).objects
        return Cut(f, masses, time.perf_counter() - start)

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
