"""Learning rules: count what true and proposed objects are like, then `estimate` masses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from evgram.belief import Consonant, Floats, Frame, MassBatch, estimate
from evgram.belief.learn import Estimator
from evgram.grammar import street
from evgram.grammar.attributes import AREA, EDGE, RELATION, SHAPE, Attribute, both_ways, code
from evgram.grammar.graph import Graph, Layout
from evgram.grammar.problem import Problem, at_edges, at_nodes, distinct, measured
from evgram.grammar.rules import OF_OBJECTS, Grammar, Kind, Rule
from evgram.grammar.terminals import Parsable
from evgram.scene import VOID, Classes, Ints, Scene, Segments, resample, sum_by

EXAMPLES_A_SUBCLASS, MAX_SUBCLASSES = 60, 3
STEPS, EXAMPLES_FOR_STEPS = 8, 20  # an attribute with no cuts gets so many values, by its quantiles

Survey = Mapping[Kind, Sequence[Attribute]]  # the attributes that are counted, by the kind of rule
Observations = dict[Kind, Ints]  # rows of two classes, the attributes' codes, and a count

PAPER: Survey = {
    "inside": EDGE[:3],
    "boundary": EDGE[:3],
    "relation": RELATION[:3],
    "shape": SHAPE[:5],
}


class Example(NamedTuple):
    """A parse graph to learn from."""

    problem: Problem
    objects: Ints  # (terminals,)
    counts: Floats | Ints  # (terminals, classes) true pixels

    @classmethod
    def true(cls, problem: Problem, counts: Floats | Ints) -> Example:
        """The objects are the runs of one true class, parted by instance where that is known."""
        terminals, instance = problem.segments, np.zeros(len(counts), int)
        if isinstance(terminals, Segments) and (instances := terminals.scene.instances) is not None:
            both = terminals.ids.astype(np.int64) << 32 | instances
            cells, sizes = np.unique(both, return_counts=True)
            cells = cells[np.argsort(sizes, kind="stable")]
            instance[cells >> 32] = cells & 0xFFFFFFFF  # the commonest is written last
        truth = instance * (counts.shape[1] + 1) + majority(counts, terminals.area)
        return cls(problem, Graph.of(terminals).components(truth), counts)


def majority(pixel_counts: Floats | Ints, area: Floats | Ints) -> Ints:
    """The class that holds at least half of each region, or −1."""
    return np.where(2 * pixel_counts.max(axis=1) >= area, pixel_counts.argmax(axis=1), -1)


def no_evidence(classes: Classes, terminals: Parsable) -> Problem:
    return Problem(Grammar(classes), terminals, MassBatch.vacuous(classes.frame, len(terminals)))


def _measure(example: Example, survey: Survey) -> Iterator[tuple[Kind, Ints, Ints, list[Floats]]]:
    """For each kind of rule, the two classes of all that it is about, and the attributes' values.

    An object counts under the class that most of its pixels have.
    """
    (problem, objects, counts), layout = example, Layout.of(survey["shape"], survey["relation"])
    coarse = (graph := measured(problem, layout)).coarsen(objects)
    label = majority(sum_by(objects, counts, len(coarse.region)), coarse.region[:, AREA])
    i, j = objects[graph.source], objects[graph.target]
    sides = coarse.boundary, coarse.region[coarse.source], coarse.region[coarse.target]
    for kind, attributes in survey.items():
        if kind == "shape":
            yield kind, label, label, [layout.of_regions(x, coarse.region) for x in attributes]
        elif kind == "relation":
            ends = label[coarse.source], label[coarse.target]
            yield kind, *ends, [layout.of_pairs(x, *sides) for x in attributes]
        elif kind == "throughout":
            yield kind, label[objects], label[objects], [at_nodes(problem, x) for x in attributes]
        else:
            these = (i == j) == (kind == "inside")
            values = [at_edges(problem, x)[these] for x in attributes]
            yield kind, label[i[these]], label[j[these]], values


def observe(example: Example, survey: Survey = PAPER) -> Observations:
    """Count the values of each attribute."""
    seen: Observations = {}
    for kind, first, second, values in _measure(example, survey):
        codes = (code(one.cuts, x) for one, x in zip(survey[kind], values, strict=True))
        rows = np.column_stack([first, second, *codes])[(first >= 0) & (second >= 0)]
        number, one_of_each = distinct([*rows.T])
        seen[kind] = np.column_stack([rows[one_of_each], np.bincount(number)]).astype(np.int32)
    return seen


def learn(
    grammar: Grammar,
    seen: Sequence[Observations],
    survey: Survey = PAPER,
    form: Estimator = "multinomial",
) -> Grammar:
    """A grammar with new learned rules. What was never seen gets no rule, nor stuff a shape.

    Things get new subclasses, unless the written part of the grammar names the old ones.
    """
    classes, symbols, rules = grammar.classes, grammar.symbols, list[Rule]()
    slots = (whole.slots for whole in grammar.wholes.values())
    named = chain(
        grammar.wholes, *slots, *grammar.either.values(), *(x.given for x in grammar.written)
    )
    kept = {lineage[0] for name in named if len(lineage := symbols.lineage(name)) > 1}
    kept |= {rule.given[0] for rule in grammar.written if rule.kind == "specification"}
    kept |= {part.name for part in grammar.parts} - {*classes.names}
    subclasses = {k: v for k, v in grammar.subclasses.items() if symbols.lineage(k)[0] in kept}
    rows = {kind: np.vstack([one[kind] for one in seen if kind in one]) for kind in survey}

    def rule(kind: Kind, given: tuple[str, ...], name: str, frame: Frame, counts: Floats) -> None:
        if counts.any():
            mass = estimate(frame, dict(zip(frame, counts, strict=True)), form)
            rules.append(Rule(kind, given, name, mass, once=kind in OF_OBJECTS and bool(given)))

    def count(kind: Kind, given: tuple[str, ...], table: Ints, copies: int = 1) -> None:
        for a, attribute in enumerate(survey[kind]):
            counts = _counts(table, 2 + a, len(attribute.frame)) / copies
            rule(kind, given, attribute.name, attribute.frame, counts)

    for c, member in enumerate(classes):
        own, given = {kind: table[table[:, 0] == c] for kind, table in rows.items()}, (member.name,)
        count("inside", given, own["inside"], copies=2)  # seen from both sides
        beside = sum(_counts(own[kind], 1, len(classes)) for kind in ("inside", "boundary"))
        rule("contact", given, "neighbour", classes.frame, np.asarray(beside))
        for d in range(c, len(classes)):
            for kind in ("boundary", "relation"):
                count(
                    kind, (*given, classes.names[d]), own[kind][own[kind][:, 1] == d], 1 + (c == d)
                )
        if "throughout" in survey:
            count("throughout", given, own["throughout"])
        if member.thing and len(own["shape"]):
            groups = [own["shape"]] if member.name in kept else list(_cluster(own["shape"]))
            titles = tuple(f"{member.name} {n + 1}" for n in range(len(groups)))
            if len(groups) > 1:
                subclasses[member.name] = titles
                sizes = np.array([group[:, -1].sum() for group in groups])
                rule("specification", given, "subclass", Frame(titles), sizes)
            for title, group in zip(titles if len(groups) > 1 else given, groups, strict=True):
                count("shape", (title,), group)
    if "throughout" in survey:  # those rules are likelihoods, and this is their prior
        rule("scene", (), "class", classes.frame, _counts(rows["throughout"], 0, len(classes)))
    return replace(grammar, subclasses=subclasses, learned=tuple(rules))


def survey_of(grammar: Grammar, attributes: Sequence[str] | None = None) -> Survey:
    """The paper's attributes, the grammar's own, and those for `throughout` rules."""
    if attributes is None:
        attributes = [*street.LEARNED, *(one.name for one in grammar.attributes)]
    names = [attributes] if isinstance(attributes, str) else attributes
    edges, pairs = (*EDGE, *grammar.relations), (*RELATION, *grammar.relations)
    each = [grammar.attribute("throughout", name) for name in names]
    if lacking := [x.name for x in each if not x.cuts and x not in grammar.attributes]:
        raise ValueError(f"{lacking[0]!r} has no steps to count by. Only written rules can use it.")
    shapes = *PAPER["shape"], *grammar.attributes
    return {
        "inside": edges,
        "boundary": edges,
        "relation": pairs,
        "shape": shapes,
        "throughout": each,
    }


def fit(grammar: Grammar, examples: Iterable[Any], attributes: Sequence[str] | None) -> Grammar:
    """See `Grammar.fit`."""
    stream = (_example(grammar, one) for one in examples)
    if not (first := list(islice(stream, EXAMPLES_FOR_STEPS))):
        raise ValueError("There are no examples to learn from.")
    grammar = _with_steps(grammar, first, survey_of(grammar, attributes))
    survey = survey_of(grammar, attributes)
    seen = [observe(example, survey) for example in chain(first, stream)]
    if not any(len(one["shape"]) for one in seen):
        raise ValueError("The examples have no labels to learn from.")
    return learn(grammar, seen, survey)


def _example(grammar: Grammar, given: Any) -> Example:
    classes = grammar.classes
    terminals, labels = (Segments.of(given), given.labels) if isinstance(given, Scene) else given
    problem = terminals if isinstance(terminals, Problem) else None
    terminals = problem.segments if problem else terminals
    if labels is None:
        raise ValueError(f"{terminals} has no labels to learn from.")
    if isinstance(terminals, Segments) and np.ndim(labels) == 2:
        counts = terminals.pixel_counts(resample(labels, terminals.ids.shape), len(classes))
    else:
        index = np.array([classes.frame.index(x) if isinstance(x, str) else x for x in labels])
        known = np.isin(index, [-1, *range(len(classes)), VOID])
        if index.shape != (len(terminals),) or not known.all():
            raise ValueError(f"Give each of the {len(terminals)} terminals a class, or −1.")
        counts = (index[:, None] == np.arange(len(classes))) * terminals.area[:, None]
    truth = Consonant(classes.frame, (counts == counts.max(axis=1, keepdims=True)) * 1.0)
    return Example.true(problem or Problem(grammar, terminals, truth), counts)


def _with_steps(grammar: Grammar, examples: Sequence[Example], survey: Survey) -> Grammar:
    """Give cuts to those of the grammar's own attributes and relations that have none."""
    if all(one.cuts for one in (*grammar.attributes, *grammar.relations)):
        return grammar
    samples: dict[tuple[Attribute, Kind], list[Floats]] = {}
    for kind, _, _, values in (found for one in examples for found in _measure(one, survey)):
        for attribute, x in zip(survey[kind], values, strict=True):
            samples.setdefault((attribute, kind), []).append(x[np.isfinite(x)])

    def stepped(attribute: Attribute) -> Attribute:
        found = (np.concatenate(x) for (one, _), x in samples.items() if one == attribute)
        ranked = [np.percentile(x, range(101)) for x in found if len(x)]  # kinds count alike
        if attribute.cuts or not ranked:
            return attribute
        cuts = np.quantile(ranked, np.linspace(0, 1, STEPS + 1)[1:-1])
        rounded = sorted({float(f"{cut:.3g}") for cut in cuts})
        steps = both_ways([x for x in rounded if x >= 0]) if attribute.signed else tuple(rounded)
        return replace(attribute, cuts=steps)

    own = (tuple(map(stepped, some)) for some in (grammar.attributes, grammar.relations))
    return replace(grammar, attributes=next(own), relations=next(own))


def _counts(table: Ints, column: int, size: int) -> Floats:
    known = table[table[:, column] >= 0]
    return np.bincount(known[:, column], known[:, -1], size) * 1.0


def _cluster(shapes: Ints) -> Iterator[Ints]:
    """Split a class's shapes into subclasses by k-means, smallest objects first."""
    from sklearn.cluster import KMeans  # slow to import, and only training needs it

    values = np.ma.masked_less(shapes[:, 2:-1], 0)
    points = np.where(values.mask, values.mean(axis=0).filled(0), values)
    count = min(int(shapes[:, -1].sum() // EXAMPLES_A_SUBCLASS), len(np.unique(points, axis=0)))
    means = KMeans(np.clip(count, 1, MAX_SUBCLASSES), n_init=3, random_state=0)
    groups = means.fit_predict(points, sample_weight=shapes[:, -1])
    return (shapes[groups == group] for group in np.argsort(means.cluster_centers_[:, 0]))
