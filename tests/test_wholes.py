"""Wholes against enumeration, on graphs of a few terminals."""

import itertools
from collections import Counter

import numpy as np
import pytest
from exact import assert_masses, brute_force, connected_partitions, random_masses
from scipy.special import softmax

from evgram import Frame, Mass, MassBatch
from evgram.belief import Consonant
from evgram.grammar import Annealing, ParseGraph, Problem, Terminals, notation, propagation, search
from evgram.grammar.objects import leaves, renumbered
from evgram.grammar.search import BONDS, WholeChain

PAIRS = """
class(a): thing
class(b): stuff
weights: composition = 0.9; boundary_cost = 0.3
whole(pair): a and b = 0.3
relation(a, b in pair) side: left = 0.5
shape(pair) size: under 2.5 = 0.2
"""
NESTED = PAIRS + "whole(row): pair and a = 0.2\n"
OPTIONAL = PAIRS.replace("a and b =", "a and b and maybe a =")
RIVALS = """
class(a): thing
class(b): thing
weights: composition = 0.9
whole(left): a and b = 0.3
whole(right): a and b = 0.4
relation(a, b in left) side: left = 0.6
relation(a, b in right) side: right = 0.5
"""


def random_problem(text, count, seed):
    rng, grammar = np.random.default_rng(seed), notation.read(text)
    frame = grammar.classes.frame
    evidence = MassBatch.stack([Mass(frame, random_masses(rng, frame, 2)) for _ in range(count)])
    return Problem(grammar, Terminals.chain(np.zeros(count)), evidence)


def forests(grammar, nodes):
    """Every way to group a row of (tree, path) into wholes, as lists of roots."""
    found = {tuple(nodes)}
    for start, end in itertools.combinations(range(len(nodes) + 1), 2):
        trees, paths = zip(*nodes[start:end], strict=True)
        if len(trees) > 1 and len({path[:-1] for path in paths}) == 1 and (above := paths[0][:-1]):
            whole, names = grammar.wholes[above[-1][-1]], Counter(path[-1][0] for path in paths)
            if Counter(whole.parts) <= names <= Counter(whole.slots):
                found |= forests(grammar, [*nodes[:start], (trees, above), *nodes[end:]])
    return found


def energies(problem):
    """Every parse tree's energy, by its objects, their roles and its wholes."""
    found, symbols = {}, problem.grammar.symbols
    for objects in connected_partitions(len(problem.segments), problem.segments.edges.tolist()):
        for roles in itertools.product(range(len(symbols.roles)), repeat=max(objects) + 1):
            if any(r == s and not symbols.things[r] for r, s in itertools.pairwise(roles)):
                continue
            nodes = [(n, symbols.roles[role]) for n, role in enumerate(roles)]
            for roots in forests(problem.grammar, nodes):
                wholes = tuple(tree for tree, _ in roots if isinstance(tree, tuple))
                found[objects, roles, wholes] = ParseGraph(problem, objects, wholes).energy(roles)
    return found


def state_of(chain):
    objects = chain.graph.components(chain.state.owner)
    roles = chain.state.label[np.unique(objects, return_index=True)[1]]
    wholes = sorted(renumbered(chain.wholes, objects), key=leaves)
    return tuple(objects.tolist()), tuple(roles.tolist()), tuple(wholes)


@pytest.mark.parametrize("text", [NESTED, OPTIONAL], ids=["nested", "optional"])
def test_the_chain_visits_parse_trees_with_boltzmann_frequencies(text):
    problem = random_problem(text, 3, seed=1)
    exact = energies(problem)
    shares = dict(zip(exact, softmax(-np.array([*exact.values()]) / 0.6), strict=True))
    start = np.ones(3, int)
    chain, visits = WholeChain(problem, np.arange(3), problem.graph, start, start), Counter()
    for move in list(BONDS) * 2500:
        chain.sweep(move, 0.6)
        visits[state := state_of(chain)] += 1
        assert chain.energy() == pytest.approx(exact[state])

    def by_wholes(weights):
        sums = Counter()
        for (objects, _, wholes), weight in weights.items():
            sums[objects, wholes] += weight / sum(weights.values())
        return sums

    expected, found = by_wholes(shares), by_wholes(visits)
    assert sum(share for (_, wholes), share in expected.items() if wholes) > 0.15
    assert sum(abs(found[key] - share) for key, share in expected.items()) / 2 < 0.04
    assert sum(abs(visits[x] / visits.total() - p) for x, p in shares.items()) / 2 < 0.1


@pytest.mark.parametrize("text", [NESTED, OPTIONAL, RIVALS], ids=["nested", "optional", "rivals"])
@pytest.mark.parametrize("seed", range(2))
def test_annealing_finds_the_parse_tree_of_lowest_energy(text, seed):
    problem = random_problem(text, 4, seed)
    _, trace = search(problem, Annealing(sweeps=300, seed=seed))
    assert min(trace) == pytest.approx(min(energies(problem).values()))


@pytest.mark.parametrize("seed", range(3))
def test_propagation_through_a_whole_equals_brute_force(seed):
    graph = ParseGraph(random_problem(RIVALS, 2, seed), [0, 1], [(0, 1)])
    # The subclass variables only repeat the objects', and would make the joint frame too large.
    network = graph.network()
    network = type(network)(m for m in network.masses if "subclass" not in str(m.frame.variables))
    conflict, marginals = brute_force(network)
    beliefs = graph.propagate(f=None)
    for n in range(2):
        assert_masses(beliefs.roles[n], marginals[f"object {n}"])
    assert beliefs.wholes[0, 1].unnormalise().conflict == pytest.approx(conflict)


def test_a_wholes_masses_are_those_of_dempsters_rule_by_hand():
    """Its parts are sure, so only the two relations tell `left` from `right`."""
    grammar = notation.read(RIVALS.replace("= 0.9", "= 1"))
    for order, name, belief in ("ab", "left", 0.75), ("ba", "right", 0.84):
        sure = MassBatch.stack([Mass(grammar.classes.frame, {x: 1}) for x in order])
        graph = ParseGraph(Problem(grammar, Terminals.chain([0, 0]), sure), [0, 1], [(0, 1)])
        # The broken rule counts for both terminals: 1 − 0.5² and 1 − 0.4².
        assert_masses(graph.tree()[0].mass, {(name,): belief, ("left", "right"): 1 - belief})


def test_messages_give_a_whole_the_masses_that_elimination_does(monkeypatch):
    graph = ParseGraph(random_problem(RIVALS, 3, 0), [0, 0, 1], [(0, 1)])
    exact = graph.propagate(None).wholes[0, 1]
    monkeypatch.setattr(propagation, "MAX_EXACT_SEGMENTS", 0)
    assert graph.propagate(None).wholes[0, 1].contour() == pytest.approx(exact.contour(), abs=0.02)


def spelled(text, letters):
    """The trees of a row of terminals, each of which is surely the class or part of its letter."""
    grammar = notation.read(text)
    frame = Frame(grammar.symbols.observable)
    evidence = Consonant(frame, np.equal.outer([*letters], frame.labels) * 0.999 + 0.001)
    graph, _ = search(Problem(grammar, Terminals.chain(np.zeros(len(letters))), evidence))
    return " ".join(repr(root) for root in graph.tree() if root.name != "_")


TRAINS = """
class(_): stuff
class(train): thing
part(e): stuff
part(c): stuff
part(f): stuff
part(w): stuff
part(v): stuff
weights: composition = 0.999
either(load): coach or freight
whole(coach): c and w
whole(freight): f and w
whole(train): e and load and maybe v
"""


@pytest.mark.parametrize("copies", [1, 12], ids=["few terminals", "many"])
def test_wholes_nest_with_alternatives_and_optional_parts(copies):
    letters = "".join(letter * 4 for letter in "_ecw_efwv_") * copies
    trains = "train(e, coach(c, w)) train(e, freight(f, w), v)"
    assert spelled(TRAINS, letters) == " ".join([trains] * copies)


def test_wholes_of_classes_nest_deeply_and_may_stop_at_any_level():
    text = "class(_): stuff\nclass(a): stuff\nclass(b): stuff\nwhole(w1): a and b\n"
    text += "".join(f"whole(w{n + 1}): w{n} and {'ba'[n % 2]}\n" for n in range(1, 5))
    found = spelled(text, "ababab_ab").split(") w")
    assert [found[0][:2], found[0].count("w"), found[1]] == ["w5", 5, "1(a, b)"]


def test_a_grammar_that_is_too_deep_or_unfolds_too_far_is_refused():
    for count, slots, message in (3000, "w{} and a", "up to 200"), (12, "w{0} and v{0}", "1,000"):
        lines = ["class(a): thing", "class(b): thing", "whole(w0): a and b", "whole(v0): a and a"]
        lines += [f"whole({x}{n + 1}): {slots.format(n)}" for n in range(count) for x in "wv"]
        with pytest.raises(ValueError, match=rf"line \d+: .*{message}"):
            notation.read("\n".join(lines))
