from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import evgram as eg
from evgram.baselines import CRF, solve_potts
from evgram.grammar import Grammar, Rule
from evgram.scene import Camera, Scene, Segments
from evgram.scene.classes import STREET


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


@pytest.mark.parametrize("method", ["local", "crf", "stacked", "stochastic"])
def test_every_method_gets_the_same_evidence_and_uses_it(method, model, street, parse):
    other = model.parse(street, method)
    assert list(other.sources) == list(parse.sources) == model.source_names
    assert (other.fused.contour() == parse.fused.contour()).all()
    assert (other.labels != parse.labels).any()
    assert (other.labels == parse.local_labels).all() == (method == "local")
    assert (other.graph is not None) == (method == "stochastic")
    for source in "objects", "map":
        assert (model.parse(street, method, without=source).labels != other.labels).any()


@pytest.mark.parametrize("method", ["crf", "stacked", "stochastic"])
def test_each_baseline_improves_on_the_plain_sources(method, model, street):
    local, other = (model.parse(street, name, without="objects") for name in ("local", method))
    assert np.mean(other.labels != street.labels) < 0.9 * np.mean(local.labels != street.labels)


def test_a_method_that_the_model_lacks_is_refused(model, street):
    with pytest.raises(ValueError, match="no stacked machine"):
        replace(model, baselines={}).parse(street, "stacked")
    with pytest.raises(ValueError, match="Unknown method 'best'"):
        model.parse(street, "best")
