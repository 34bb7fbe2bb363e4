"""The search for the best parse graph: first over segments, then over parts of objects."""

import math
from dataclasses import replace

import numpy as np

from evgram.grammar.annealing import Annealing, Chain, ConflictChain, Sweep, Watch
from evgram.grammar.expansion import expand
from evgram.grammar.graph import first_of
from evgram.grammar.parse_graph import MAX_EXACT_SEGMENTS, ParseGraph, Problem
from evgram.scene import Ints

FEW_SEGMENTS = 200  # up to this many, every rule is priced at every move of a segment
MAX_PARTS = 1200  # about: pricing the objects takes time by their square. A round joins 3.6 to one


def propose(problem: Problem, annealing: Annealing, watch: Watch | None = None) -> Chain:
    """Anneal under the segment rules alone, from each segment's own best class.

    Things that touch are not told apart.
    """
    label = problem.graph.unary.argmin(axis=1)
    stuff = np.zeros(len(problem.frame), bool)
    chain = Chain(problem.graph, stuff, problem.rules, label, annealing.seed, object_rules=False)
    for step in chain.run(annealing):
        if watch:
            watch(chain.report(*step, chain.energy()))
    return chain


def settle(problem: Problem, annealing: Annealing, watch: Watch | None = None) -> Chain:
    """`propose`, and then graph cuts, which move the large regions that annealing is slow to."""
    chain, graph = propose(problem, annealing, watch), problem.graph
    tables, diagonal = graph.across.copy(), np.arange(len(problem.frame))
    tables[:, diagonal, diagonal] = graph.inside
    once = graph.source < graph.target
    edges = np.column_stack([graph.target[once], graph.source[once]])
    costs = graph.unary, edges, tables, graph.kind[once], np.ones(len(edges))
    chain.state.label[:] = chain.state.owner[:] = expand(chain.state.label, *costs)
    if watch:
        watch(chain.report("expand", 0.0, chain.energy()))
    return chain


def search(
    problem: Problem,
    annealing: Annealing | None = None,
    f: int | None = 15,
    watch: Watch | None = None,
) -> tuple[ParseGraph, list[float]]:
    """The best parse graph that annealing finds, and the criterion after each of the last sweeps.

    Shapes and relations cost a pass over each object that a move changes. So in a large scene the
    segment rules settle first, in a run a quarter as long; then parts of about 13 segments move
    under all the rules, starting half as hot. `f` is the focal limit of the criterion `conflict`.
    `watch` is shown each segment's class and object after every sweep of both runs.
    """
    annealing = annealing or Annealing()
    graph = problem.graph
    parts: Ints = np.arange(len(problem.segments))
    label = graph.unary.argmin(axis=1)
    if annealing.criterion == "conflict":
        if len(parts) > MAX_EXACT_SEGMENTS:
            raise ValueError(
                f"The criterion 'conflict' takes up to {MAX_EXACT_SEGMENTS} segments, not "
                f"{len(parts)}. Use 'bound', or crop the scene."
            )

        def weight(objects: Ints) -> float:
            return ParseGraph(problem, objects).network().conflict_weight(f)

        chain: Chain = ConflictChain(graph, problem.rules, weight, annealing.seed)
    else:
        things = problem.grammar.classes.things
        if len(parts) > FEW_SEGMENTS:
            first = settle(problem, replace(annealing, sweeps=-(-annealing.sweeps // 4)), watch)
            label = first.state.label
            if not (things.any() or problem.rules.most):  # there is nothing more to price
                return ParseGraph(problem, graph.components(label)), [first.energy()]
            rounds = max(2, math.ceil(math.log(len(parts) / MAX_PARTS, 3.6)))
            parts, graph = graph.parts(label, rounds)[-1]
            label = first_of(parts, label)
            annealing = replace(annealing, hot=(annealing.hot + annealing.cold) / 2)
        chain = Chain(graph, things, problem.rules, label, annealing.seed)

    def by_segment(sweep: Sweep) -> None:
        if watch:
            watch(sweep._replace(labels=sweep.labels[parts], objects=sweep.objects[parts]))

    objects, energies = chain.anneal(annealing, by_segment if watch else None)
    return ParseGraph(problem, objects[parts]), energies
