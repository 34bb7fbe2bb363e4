"""The parser against enumeration, on scenes of a few segments."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from exact import as_sets, assert_masses, brute_force, connected_partitions, random_masses
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow
from scipy.special import softmax

from evgram import Mass, MassBatch, TotalConflictError, combine
from evgram.belief import Consonant
from evgram.grammar import Annealing, Grammar, ParseGraph, Problem, Weights, propagation, search
from evgram.grammar.graph import first_of
from evgram.grammar.learning import PAPER
from evgram.grammar.moves import local_cost
from evgram.grammar.search import BONDS, SCHEDULES, Chain, ConflictChain
from evgram.scene import Camera, Class, Classes, Scene, Segments

CLASSES = Classes(
    (Class("road", (0, 0, 0)), Class("car", (0, 0, 0), True), Class("wall", (0, 0, 0)))
)
TWO = Classes(CLASSES.members[:2])
ROW = [[0, 1, 1, 2]]
LOOP = [[0, 0, 1], [2, 3, 3]]  # 0 and 3 touch; 1 and 2 do not
CHAIN_AND_LOOP = [[0, 1, 1, 2], [3, 3, 4, 4]]


def random_problem(layout, seed, classes=CLASSES, strength=0.3):
    """Random evidence and random rules of every kind, on a scene with random colours and depths."""
    rng, ids = np.random.default_rng(seed), np.kron(layout, np.ones((32, 20), int))
    count, frame = ids.max() + 1, classes.frame
    image = rng.integers(100, 135, (count, 3), np.uint8)[ids]
    scene = Scene("tiny", image, Camera(300, (30, 20), 0.5))
    segments = Segments(scene, ids, rng.uniform(18, 20, count)[ids])
    grammar = Grammar(classes, weights=Weights(boundary_cost=0.2, composition=0.9))
    grammar = grammar.with_subclasses("car", {"side": 0.4, "rear": 0.3})
    given = {
        "inside": [(name,) for name in frame],
        "shape": [("side",), ("rear",)],
        "boundary": list(itertools.combinations_with_replacement(frame, 2)),
        "relation": list(itertools.combinations_with_replacement(frame, 2)),
    }
    for kind, attributes in PAPER.items():
        for names, attribute in itertools.product(given[kind], attributes):
            contour = rng.uniform(1 - strength, 1, len(attribute.frame))
            grammar = grammar.with_rule(
                kind, names, attribute.name, Mass.consonant(attribute.frame, contour)
            )
    evidence = MassBatch.stack([Mass(frame, random_masses(rng, frame, 2)) for _ in range(count)])
    return Problem(grammar, segments, evidence)


def partitions(problem):
    found = connected_partitions(len(problem.segments), problem.segments.edges.tolist())
    return [ParseGraph(problem, np.array(objects)) for objects in found]


def readings(graph):
    return itertools.product(range(len(graph.problem.frame)), repeat=len(graph))


def energies(problem):
    """Every parse's energy, by objects and segment classes. Touching stuff differs in class."""
    found, things = {}, problem.grammar.classes.things
    for graph in partitions(problem):
        for classes in readings(graph):
            if all(classes[i] != classes[j] or things[classes[i]] for i, j in graph.pairs):
                found[tuple(graph.objects), tuple(np.array(classes)[graph.objects])] = graph.energy(
                    classes
                )
    return found


def distance(visits, exact):
    """Total variation between the visits and a distribution."""
    assert visits.keys() <= exact.keys()
    return sum(abs(visits[state] / visits.total() - p) for state, p in exact.items()) / 2


@pytest.mark.parametrize("objects", [[0, 0, 0], [0, 0, 1], [0, 1, 1]])
@pytest.mark.parametrize("seed", range(2))
def test_propagation_equals_brute_force(objects, seed):
    graph = ParseGraph(random_problem(ROW, seed, TWO), objects)
    conflict, marginals = brute_force(graph.network())
    beliefs = graph.propagate(f=None)
    assert beliefs.exact
    for kind, batch in [("object", beliefs.objects), ("segment", beliefs.segments)]:
        for i in range(len(batch)):
            assert_masses(batch[i], marginals[f"{kind} {i}"])
            assert batch[i].unnormalise().conflict == pytest.approx(conflict)


@pytest.mark.parametrize("seed", range(3))
def test_a_large_scene_carries_the_focal_sets_of_its_sources_and_rules(seed, monkeypatch):
    grammar = Grammar(CLASSES, weights=Weights(composition=0.9))
    grammar = grammar.with_rule("scene", (), "class", {"road": 0.1, ("car", "wall"): 0.2})
    grammar = grammar.with_rule("shape", "car", "size", {"under 75": 0.3})
    grammar = grammar.with_rule("throughout", "wall", "row", {"under 30": 0.4})
    graph = ParseGraph(replace(random_problem(LOOP, seed), grammar=grammar), [0, 0, 0, 0])
    exact = as_sets(graph.propagate(f=None).objects[0])
    monkeypatch.setattr(propagation, "MAX_EXACT_SEGMENTS", 0)
    pooled = graph.propagate(f=None)
    assert not pooled.exact
    assert len(exact) > len(CLASSES)  # more than a consonant mass function has
    assert_masses(pooled.objects[0], exact)


@pytest.mark.parametrize(("layout", "classes"), [(ROW, CLASSES), (LOOP, TWO)])
@pytest.mark.parametrize("seed", range(3))
def test_the_two_bounds_on_conflict_hold(layout, classes, seed):
    gaps = []
    for graph in partitions(random_problem(layout, seed, classes)):
        plausibilities = np.exp([-graph.energy(reading) for reading in readings(graph)])
        surviving = np.exp(-graph.network().conflict_weight())
        assert plausibilities.max() * (1 - 1e-9) <= surviving <= plausibilities.sum() * (1 + 1e-9)
        gaps.append(surviving / plausibilities.max())
    assert max(gaps) > 1.001  # so the lower bound is not met trivially


@pytest.mark.parametrize(
    ("move", "temperature", "slack", "relations"),
    [
        ("merge", 1, None, True),
        ("split", 0.6, None, True),
        ("split", 0.6, None, False),
        ("compete", 1, 0.3, True),
    ],
)
def test_each_move_visits_parse_graphs_with_boltzmann_frequencies(
    move, temperature, slack, relations
):
    problem = random_problem(LOOP, 1, strength=0.6)
    written = tuple(x for x in problem.grammar.written if relations or x.kind != "relation")
    problem = replace(problem, grammar=replace(problem.grammar, written=written))
    assert problem.rules.ruled.tolist() == [relations, True, relations]
    exact = energies(problem)
    shares = dict(zip(exact, softmax(-np.array([*exact.values()]) / temperature), strict=True))
    graph = problem.graph._replace(
        affinity=problem.graph.affinity ** (30 if move == "merge" else 1)
    )
    chain = Chain(graph, CLASSES.things, problem.rules, np.zeros(4, int))
    if slack:  # a small slack brings the first stage of acceptance in
        chain._slack = np.array([slack, 0])
    owners = Counter()
    for _ in range(100_000):
        chain.sweep(move, temperature)
        owners[tuple(chain.state.owner.tolist()), tuple(chain.state.label.tolist())] += 1
    visits = Counter()
    for (owner, label), count in owners.items():
        visits[tuple(graph.components(np.array(owner))), label] += count
    assert len(exact) > 100
    assert distance(visits, shares) < 0.02


def test_the_conflict_chain_visits_partitions_with_boltzmann_frequencies():
    problem = random_problem(LOOP, 1, TWO)
    weights = {tuple(g.objects): g.network().conflict_weight() for g in partitions(problem)}
    shares = dict(zip(weights, softmax(-np.array([*weights.values()]) / 0.7), strict=True))
    chain, visits = (
        ConflictChain(problem.graph, problem.rules, lambda o: weights[tuple(o)]),
        Counter(),
    )
    states = {weight: objects for objects, weight in weights.items()}
    for move in list(BONDS) * 5000:
        chain.sweep(move, 0.7)
        visits[states[chain.energy()]] += 1
    assert distance(visits, shares) < 0.025


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("seed", range(4))
def test_annealing_finds_the_lowest_energy(schedule, seed):
    problem = random_problem(CHAIN_AND_LOOP, seed, strength=0.7)
    exact = energies(problem)
    graph, trace = search(problem, Annealing(600, hot=2, schedule=schedule, seed=seed))
    assert min(trace) == pytest.approx(min(exact.values()))
    assert tuple(graph.objects) == min(exact, key=exact.get)[0]


@pytest.mark.parametrize("seed", range(4))
def test_annealing_finds_the_least_conflict(seed):
    problem = random_problem(LOOP, seed, TWO, strength=0.7)
    best = min(partitions(problem), key=lambda graph: graph.network().conflict_weight())
    graph, _ = search(problem, Annealing(criterion="conflict", seed=seed), f=None)
    assert graph.objects.tolist() == best.objects.tolist()


def test_the_chain_and_the_parse_graph_agree_on_a_larger_scene():
    problem = random_problem(np.arange(120).reshape(10, 12), 0, strength=0.6)
    chain = Chain(problem.graph, CLASSES.things, problem.rules, problem.graph.unary.argmin(axis=1))
    for move in list(BONDS) * 10:
        chain.sweep(move, 1.0)
        objects = problem.graph.components(chain.state.owner)
        things = CLASSES.things[chain.state.label]
        assert len(set(objects[things])) == len(set(chain.state.owner[things]))  # each is connected
        assert chain.energy() == pytest.approx(
            ParseGraph(problem, objects).energy(first_of(objects, chain.state.label))
        )


@pytest.mark.parametrize("seed", range(3))
def test_graph_cuts_only_lower_the_energy_and_coarsening_keeps_it(seed):
    problem, sweeps = random_problem(np.arange(300).reshape(15, 20), seed, strength=0.9), []
    search(problem, Annealing(sweeps=4, hot=2, cold=2), watch=sweeps.append)
    (before, cut), graph = sweeps[1:3], problem.graph
    assert cut.move == "expand"
    assert cut.energy < before.energy
    for parts, coarse in graph.parts(before.labels, 2):
        labels = first_of(parts, before.labels)
        assert local_cost(coarse, labels, labels) == pytest.approx(before.energy)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_the_least_potts_energy_of_two_classes(seed):
    """That is a minimum cut, which SciPy finds in whole numbers."""
    rng, stuff = np.random.default_rng(seed), Classes(CLASSES.members[::2])
    segments = random_problem(np.arange(300).reshape(15, 20), 0).segments
    costs = rng.integers(20, size=(300, 2))
    costs -= costs.min(axis=1, keepdims=True)
    grammar = Grammar(stuff, weights=Weights(boundary_cost=0.4, composition=1))
    problem = Problem(grammar, segments, Consonant(stuff.frame, np.exp(-costs / 10)))
    room = np.zeros((302, 302), np.int32)
    room[*segments.edges.T] = room.T[*segments.edges.T] = 4
    room[300, :300], room[:300, 301] = costs.T
    least = maximum_flow(csr_array(room), 300, 301).flow_value / 10
    assert min(search(problem)[1]) == pytest.approx(least)


def test_a_search_is_repeatable_and_its_seed_matters():
    problem = random_problem(np.arange(300).reshape(15, 20), 0)
    one, again, other = (search(problem, Annealing(sweeps=8, seed=seed))[1] for seed in (1, 1, 2))
    assert one == again != other


def test_a_written_relation_reads_from_its_first_class_to_its_second():
    ids = np.kron([[0], [1]], np.ones((32, 32), int))
    segments = Segments(Scene("stack", np.zeros((64, 32, 3), np.uint8)), ids)
    for given, value in [(("car", "road"), "above"), (("road", "car"), "below")]:
        grammar = Grammar(TWO).with_rule("relation", given, "orientation", {value: 0.9})
        graph = ParseGraph(Problem(grammar, segments, MassBatch.vacuous(TWO.frame, 2)), [0, 1])
        assert graph.energy([0, 1]) - graph.energy([1, 0]) == pytest.approx(np.log(10))


@pytest.mark.parametrize("once", [True, False])
def test_written_rules_combine_by_dempsters_rule_once_or_for_each_segment(once):
    problem = random_problem(ROW, 0)
    before = ParseGraph(problem, [0, 0, 0]).propagate(None).objects[0]
    written = Mass(CLASSES.frame, {("car", "wall"): 0.7, CLASSES.frame: 0.3})
    problem = replace(
        problem, grammar=problem.grammar.with_rule("scene", (), "class", written, once)
    )
    after = ParseGraph(problem, [0, 0, 0]).propagate(None).objects[0].contour()
    expected = combine(before, *[written] * (1 if once else 3)).contour()
    assert after / after.max() == pytest.approx(expected / expected.max())


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (("shapes", "car", "height", {}), "Unknown kind"),
        (("shape", "cars", "height", {}), "Did you mean 'car'"),
        (("relation", "car", "topology", {}), "given 2 classes"),
        (("shape", "car", "weight", {}), "not 'weight'"),
        (("relation", ("car", "road"), "orientation", {"abov": 1}), "Did you mean 'above'"),
        (("relation", ("car", "road"), "orientation", {"above": 90}), "sum to 1"),
    ],
)
def test_a_bad_rule_is_named(rule, message):
    with pytest.raises(ValueError, match=message):
        Grammar(CLASSES).with_rule(*rule)


def test_the_conflict_criterion_refuses_a_large_scene():
    problem = random_problem(np.arange(60).reshape(6, 10), 0)
    problem = replace(problem, evidence=Consonant(CLASSES.frame, np.ones((60, 3))))
    with pytest.raises(ValueError, match="up to 40 segments"):
        search(problem, Annealing(criterion="conflict"))


@pytest.mark.parametrize("f", [2, 15])
def test_no_focal_limit_lets_a_parse_break_a_certain_rule(f):
    problem = random_problem(np.arange(300).reshape(15, 20), 0)
    grammar = problem.grammar.with_rule("shape", "wall", "size", {"under 75": 1})
    graph = ParseGraph(replace(problem, grammar=grammar), np.arange(300))
    assert graph.propagate(f).objects.pl("wall").max() == 0


def test_rules_that_contradict_each_other_are_an_error():
    problem = random_problem(ROW, 0)
    grammar = problem.grammar.with_rule("scene", (), "class", {"car": 1})
    grammar = grammar.with_rule("scene", (), "class", {"road": 1})
    with pytest.raises(TotalConflictError, match="leave object 0 no class"):
        search(replace(problem, grammar=grammar))[0].propagate()
