import itertools
import math

import numpy as np
import pytest
from exact import as_sets, assert_masses, brute_force, random_masses

from evgram import Frame, Mass, Network, ProductFrame
from evgram.belief.network import pass_messages


@pytest.mark.parametrize("seed", range(6))
def test_elimination_equals_brute_force_on_a_network_with_loops(seed):
    rng = np.random.default_rng(seed)
    frames = {name: Frame(range(size)) for name, size in zip("vwxyz", [2, 2, 3, 2, 3], strict=True)}
    scopes = [
        ProductFrame({n: frames[n] for n in scope}) for scope in ["wx", "yx", "zyw", "x", "z", "v"]
    ]
    network = Network(Mass(scope, random_masses(rng, scope, 2)) for scope in scopes)
    conflict, marginals = brute_force(network)
    assert network.conflict_weight() == pytest.approx(-math.log(1 - conflict))
    assert network.conflict() == pytest.approx(conflict)
    for name, found in network.marginals().items():
        assert_masses(network.marginal(name), marginals[name])
        assert_masses(found, marginals[name])
        assert found.unnormalise().conflict == pytest.approx(conflict)


@pytest.mark.parametrize("parent", [lambda i: i - 1, lambda i: 0], ids=["chain", "star"])
def test_every_marginal_of_a_large_tree(parent):
    links = (ProductFrame({f"x{parent(i)}": [0, 1], f"x{i}": [0, 1]}) for i in range(1, 400))
    network = Network(Mass(x, {x.where(lambda a, b: a == b): 0.99, x: 0.01}) for x in links)
    found = network.observe(x399=1).marginals()
    steps = [399 - i if parent(2) else (i < 399) * (1 + (i > 0)) for i in range(400)]
    assert [found[f"x{i}"][1] for i in range(400)] == pytest.approx(0.99 ** np.array(steps))


@pytest.mark.parametrize("labels", [3, 70])
@pytest.mark.parametrize("seed", range(4))
def test_messages_equal_elimination_on_a_forest(labels, seed):
    rng, frame = np.random.default_rng(seed), Frame(range(labels))
    order = rng.permutation(7)  # its last variable stands alone
    edges = np.array([(order[rng.integers(i)], order[i]) for i in range(1, 6)])
    unary = rng.choice([0.1, 0.5, 1], (7, labels))
    pairwise = rng.choice([0.2, 1], (5, labels, labels), p=[1 - 1 / labels, 1 / labels])
    masses = [Mass.consonant(frame, contour).on(str(i)) for i, contour in enumerate(unary)]
    for (i, j), contour in zip(edges, pairwise, strict=True):
        masses.append(Mass.consonant(ProductFrame({str(i): frame, str(j): frame}), contour))
    for i, marginal in itertools.islice(
        enumerate(
            pass_messages(
                [Mass.consonant(frame, x).normalise() for x in unary], edges, pairwise, None
            )
        ),
        7 if labels < 9 else 1,
    ):
        assert_masses(marginal, as_sets(Network(masses).marginal(str(i))))


def test_messages_keep_the_focal_limit_on_loops():
    rng, frame = np.random.default_rng(0), Frame(range(8))
    edges = np.array(list(itertools.combinations(range(6), 2)))
    for marginal in pass_messages(
        [Mass.consonant(frame, x).normalise() for x in rng.random((6, 8))],
        edges,
        rng.random((15, 8, 8)),
        4,
    ):
        assert 1 <= len(marginal.items()) <= 4
        assert marginal.pl(frame) == pytest.approx(1)


def test_total_conflict_has_infinite_weight():
    frame = Frame(["a", "b"])
    assert Network(Mass(frame, {label: 1}).on("x") for label in frame).conflict_weight() == math.inf
