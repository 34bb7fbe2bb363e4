"""Learning rules: count what true and proposed objects are like, then apply Dempster's model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evgram.belief import Floats, Frame, estimate
from evgram.belief.learn import Estimator
from evgram.grammar.attributes import RELATION, SHAPE, codes, cut_table
from evgram.grammar.energy import edge_codes
from evgram.grammar.graph import Graph, measure_objects
from evgram.grammar.rules import MEASURED, Grammar, Kind, Rule
from evgram.scene import Classes, Ints, Segments, sum_by

EXAMPLES_A_SUBCLASS, MAX_SUBCLASSES = 60, 3


@dataclass(frozen=True)
class Observations:
    """What one or more parse graphs show. Rows are (class, ..., attribute codes, how many)."""

    inside: Ints  # class, class, `EDGE`, count
    boundary: Ints  # class, other class, `EDGE`, count
    relation: Ints  # class, other class, `RELATION`, count
    shape: Ints  # class, class, `SHAPE`, count


def majority(pixel_counts: Floats | Ints, area: Floats | Ints) -> Ints:
    """The class that holds at least half of each region, or −1."""
    return np.where(2 * pixel_counts.max(axis=1) >= area, pixel_counts.argmax(axis=1), -1)


def true_objects(segments: Segments, graph: Graph, truth: Ints, classes: Classes) -> Ints:
    """Group segments of one true class (−1 for none) into objects, by instance where known."""
    instance = np.zeros(len(segments), int)
    if (instances := segments.scene.instances) is not None:
        both = segments.ids.astype(np.int64) << 32 | instances
        cells, counts = np.unique(both, return_counts=True)
        cells = cells[np.argsort(counts, kind="stable")]
        instance[cells >> 32] = cells & 0xFFFFFFFF  # the commonest is written last
    return graph.components(instance * (len(classes) + 1) + truth)


def observe(
    graph: Graph, objects: Ints, pixel_counts: Floats | Ints, edges: bool = True
) -> Observations:
    """What these objects are like, each counted under the class that most of its pixels have."""
    coarse = graph.coarsen(objects)
    count = len(coarse.region)
    label = majority(sum_by(objects, pixel_counts, count), coarse.region[:, 0])
    shapes, relations = measure_objects(coarse)
    i, j = objects[graph.source], objects[graph.target]
    observed = edge_codes(graph.kind)
    within, between = (i == j) & edges, (i != j) & edges
    return Observations(
        _tally(label[i[within]], label[j[within]], observed[within]),
        _tally(label[i[between]], label[j[between]], observed[between]),
        _tally(label[coarse.source], label[coarse.target], codes(cut_table(RELATION), relations)),
        _tally(label, label, codes(cut_table(SHAPE), shapes)),
    )


def _tally(first: Ints, second: Ints, observed: Ints) -> Ints:
    rows = np.column_stack([first, second, observed + 1])[(first >= 0) & (second >= 0)]
    sizes = rows.max(axis=0, initial=0) + 1
    cells, counts = np.unique(np.ravel_multi_index(tuple(rows.T), sizes), return_counts=True)
    first, second, *values = np.unravel_index(cells, sizes)
    return np.column_stack([first, second, *np.subtract(values, 1), counts]).astype(np.int32)


def learn(
    classes: Classes, seen: Sequence[Observations], form: Estimator = "multinomial"
) -> Grammar:
    """A grammar from observations. What was never seen gets no rule, and stuff has no shape."""
    names, rules, subclasses = classes.names, list[Rule](), {}
    rows = {kind: np.vstack([getattr(one, kind) for one in seen]) for kind in MEASURED}

    def rule(kind: Kind, given: tuple[str, ...], name: str, frame: Frame, counts: Floats) -> None:
        if counts.any():
            mass = estimate(frame, dict(zip(frame, counts, strict=True)), form)
            rules.append(Rule(kind, given, name, mass))

    def measured(kind: Kind, given: tuple[str, ...], table: Ints, copies: int = 1) -> None:
        for a, attribute in enumerate(MEASURED[kind]):
            counts = _counts(table, 2 + a, len(attribute.frame)) / copies
            rule(kind, given, attribute.name, attribute.frame, counts)

    for c, member in enumerate(classes):
        own = {kind: table[table[:, 0] == c] for kind, table in rows.items()}
        measured("inside", (member.name,), own["inside"], copies=2)  # seen from both sides
        neighbours = _counts(own["boundary"], 1, len(classes))
        rule("contact", (member.name,), "neighbour", classes.frame, neighbours)
        for d in range(c, len(classes)):
            for kind in ("boundary", "relation"):
                towards = own[kind][own[kind][:, 1] == d]
                measured(kind, (member.name, names[d]), towards, 1 + (c == d))
        if member.thing and len(own["shape"]):
            groups = list(_cluster(own["shape"]))
            titles = [f"{member.name} {n + 1}" for n in range(len(groups))]
            if len(groups) > 1:
                subclasses[member.name] = tuple(titles)
                sizes = np.array([group[:, -1].sum() for group in groups])
                rule("specification", (member.name,), "subclass", Frame(titles), sizes)
            for title, group in zip(
                subclasses.get(member.name, [member.name]), groups, strict=True
            ):
                measured("shape", (title,), group)
    return Grammar(classes, subclasses, tuple(rules))


def _counts(table: Ints, column: int, size: int) -> Floats:
    known = table[table[:, column] >= 0]
    return np.bincount(known[:, column], known[:, -1], size) * 1.0


def _cluster(shapes: Ints) -> Iterator[Ints]:
    """Split a class's shapes into subclasses by k-means, smallest objects first."""
    from sklearn.cluster import KMeans  # slow to import, and only training needs it

    values = np.ma.masked_less(shapes[:, 2:-1], 0)
    points = np.where(values.mask, values.mean(axis=0).filled(0), values)
    count = min(shapes[:, -1].sum() // EXAMPLES_A_SUBCLASS, len(np.unique(points, axis=0)))
    means = KMeans(np.clip(count, 1, MAX_SUBCLASSES), n_init=3, random_state=0)
    groups = means.fit_predict(points, sample_weight=shapes[:, -1])
    return (shapes[groups == group] for group in np.argsort(means.cluster_centers_[:, 0]))
