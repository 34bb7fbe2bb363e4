import itertools
import math

import numpy as np
import pytest
from exact import as_sets, assert_masses, brute_force, random_masses

from evgram import Frame, Mass, Network, ProductFrame
from evgram.belief.messages import pass_messages


@pytest.mark.parametrize("seed", range(6))
def test_elimination_equals_brute_force_on_a_network_with_loops(seed):
    rng = np.random.default_rng(seed)
    frames = {name: Frame(range(size)) for name, size in zip("wxyz", [2, 3, 2, 3], strict=True)}
    scopes = [
        ProductFrame({n: frames[n] for n in scope}) for scope in ["wx", "yx", "zyw", "x", "z"]
    ]
    network = Network(Mass(scope, random_masses(rng, scope, 2)) for scope in scopes)
    conflict, marginals = brute_force(network)
    assert network.conflict_weight() == pytest.approx(-math.log(1 - conflict))
    for name in frames:
        assert_masses(network.marginal(name), marginals[name])


def test_almonds_captain():
    frames = {"A": Frame(range(7)), "D": Frame(range(4)), "S": Frame(range(4))}

    def on(names, *focal):
        frame = ProductFrame({name: frames.get(name, Frame([0, 1])) for name in names})
        masses = {frozenset(t for t in frame if holds(*t)): value for holds, value in focal}
        return Mass(frame, masses | {frame: max(0, 1 - sum(masses.values()))})

    network = Network(
        [
            on("ADS", (lambda a, d, s: a == d + s, 1)),
            on("DLFM", (lambda d, *causes: d == sum(causes), 1)),
            on("SWR", (lambda s, w, r: s == w + r, 0.9)),
            on("FW", (lambda f, w: f == w, 0.8)),
            on("MR", (lambda m, r: r or not m, 0.1), (lambda m, r: not (r and m), 0.7)),
            on("MR", (lambda m, r: r or m, 0.2), (lambda m, r: m or not r, 0.2)),
            on("L", (lambda x: x, 0.3), (lambda x: not x, 0.5)),
            on("F", (lambda x: x, 0.2), (lambda x: not x, 0.6)),
            on("M", (lambda x: not x, 1)),
        ]
    )
    arrival = network.marginal("A")
    assert len(arrival.items()) == 21
    assert arrival[0, 1] == pytest.approx(0.15768)
    assert arrival.contour() == pytest.approx([0.4592, 0.73336, 0.64144, 0.44992, 0.214, 0.02, 0])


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
        enumerate(pass_messages(frame, unary, edges, pairwise, None)), 7 if labels < 9 else 1
    ):
        assert_masses(marginal, as_sets(Network(masses).marginal(str(i))))


def test_messages_keep_the_focal_limit_on_loops():
    rng, frame = np.random.default_rng(0), Frame(range(8))
    edges = np.array(list(itertools.combinations(range(6), 2)))
    for marginal in pass_messages(frame, rng.random((6, 8)), edges, rng.random((15, 8, 8)), 4):
        assert 1 <= len(marginal.items()) <= 4
        assert marginal.pl(frame) == pytest.approx(1)


def test_total_conflict_has_infinite_weight():
    frame = Frame(["a", "b"])
    assert Network(Mass(frame, {label: 1}).on("x") for label in frame).conflict_weight() == math.inf
