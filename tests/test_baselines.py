from itertools import product

import numpy as np
import pytest

import evgram as eg
from evgram.baselines import CRF
from evgram.baselines.crf import solve_potts
from evgram.datasets.classes import STREET
from evgram.grammar import Grammar, Rule
from evgram.scene import Camera, Scene, Segments


@pytest.mark.parametrize("seed", range(30))
def test_no_expansion_move_improves_on_the_graph_cuts(seed):
    """With two classes, that makes the labelling the best of all."""
    rng, nodes, classes = np.random.default_rng(seed), 8, 2 + seed % 3
    edges = np.argwhere(np.triu(rng.random((nodes, nodes)) < 0.45, 1))
    unary, weights = (
        rng.integers(30, size=(nodes, classes)) / 10,
        rng.integers(15, size=len(edges)) / 10,
    )

    def energy(labels):
        cut = labels[..., edges[:, 0]] != labels[..., edges[:, 1]]
        return unary[np.arange(nodes), labels].sum(axis=-1) + cut @ weights

    labels, moves = solve_potts(unary, edges, weights), np.array([*product([0, 1], repeat=nodes)])
    for alpha in range(classes):
        assert energy(labels) <= energy(np.where(moves, alpha, labels)).min() + 1e-9
    assert classes > 2 or energy(labels) == pytest.approx(energy(moves).min())


@pytest.mark.parametrize("cue", ["colour", "depth"])
@pytest.mark.parametrize("step", [2, 4])
def test_the_crf_puts_a_boundary_where_colour_or_depth_changes(cue, step):
    ids = np.tile(np.arange(6).repeat(8), (32, 1))
    image = np.dstack([np.where((ids >= step) & (cue == "colour"), 200, 60)] * 3).astype(np.uint8)
    disparity = np.where((ids >= step) & (cue == "depth"), 10.0, 40.0)
    segments = Segments(Scene("strip", image, Camera(700, (24, 16), 0.5)), ids, disparity)
    contour = np.array([[1, 0], *[[1, 1]] * 4, [0, 1]])
    assert CRF(1.0).labels(segments, contour).tolist() == [0] * step + [1] * (6 - step)


def test_the_stochastic_grammar_has_relative_frequencies():
    frame = Grammar(STREET).attribute("relation", "orientation").frame
    rule = Rule(
        "relation", ("car", "road"), "orientation", eg.estimate(frame, {"above": 6, "beside": 2})
    )
    grammar = Grammar(STREET, learned=(rule,)).with_rule("scene", (), "class", {"car": 0.5})
    for add_one, shares in (False, [0, 2 / 8, 6 / 8]), (True, [1 / 11, 3 / 11, 7 / 11]):
        stochastic = grammar.stochastic(add_one)
        assert [stochastic.learned[0].mass[v] for v in frame] == pytest.approx(shares, abs=1e-8)
        assert stochastic.written == grammar.written


@pytest.mark.parametrize("method", ["crf", "stochastic"])
def test_each_baseline_improves_on_local_fusion(method, model, street, parse):
    local, other = (model.parse(street, name) for name in ("local", method))
    assert np.mean(other.labels != street.labels) < 0.9 * np.mean(local.labels != street.labels)
    assert (other.labels != parse.labels).any()
    assert ("objects" in other.sources) == (other.graph is not None) == (method == "stochastic")
