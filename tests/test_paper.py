"""The two worked examples of Bordes et al., through the code that parses frames."""

from fractions import Fraction

import numpy as np
import pytest
from exact import assert_masses

from evgram import Mass, MassBatch, estimate
from evgram.grammar import Annealing, Grammar, ParseGraph, Problem, Weights, search
from evgram.grammar.graph import Graph
from evgram.grammar.learning import learn, observe
from evgram.scene import Class, Classes, Scene, Segments


def blank(ids):
    return Segments(Scene("example", np.zeros((*ids.shape, 3), np.uint8)), ids)


def test_section_3_3_2_a_rule_is_learned_from_four_scenes():
    """Three pedestrians stand in front of a building, which surrounds them, and one beside it."""
    classes = Classes((Class("pedestrian", (255, 0, 0), thing=True), Class("building", (0, 0, 0))))
    occluding, adjacent = np.ones((2, 60, 60), int)
    occluding[25:35, 25:35] = adjacent[:, :30] = 0
    seen = []
    for ids in [occluding] * 3 + [adjacent]:
        segments = blank(ids)
        seen.append(observe(Graph.of(segments), np.arange(2), segments.pixel_counts(ids, 2)))
    grammar = learn(classes, seen, form="one-against-all")
    (rule,) = (r for r in grammar.rules("relation", "pedestrian") if r.attribute == "topology")

    every = frozenset(rule.mass.frame)
    expected = {
        ("inside",): Fraction(6, 11),
        ("adjacent",): Fraction(1, 11),  # the paper prints 0.093
        every - {"inside"}: Fraction(1, 22),
        every - {"adjacent"}: Fraction(3, 22),
        every - {"inside", "adjacent"}: Fraction(3, 22),
        every: Fraction(1, 22),
    }
    assert_masses(rule.mass, expected)
    assert_masses(
        estimate(rule.mass.frame, {"inside": 3, "adjacent": 1}, "one-against-all"), expected
    )


def test_section_4_2_belief_goes_up_to_a_vehicle_and_back_down():
    """A part of a pedestrian (POP) or of a vehicle (POV) is a segment of that class."""
    classes = Classes(tuple(Class(name, (0, 0, 0), thing=True) for name in ["P", "V", "other"]))
    frame, grammar = classes.frame, Grammar(classes, weights=Weights(composition=1))
    compactness = grammar.attribute("shape", "compactness")
    grammar = (
        grammar.with_rule("scene", (), "class", {("P", "V"): 1})
        .with_rule("shape", "P", "compactness", {compactness.between(0.3, 0.5): 1})
        .with_rule("shape", "V", "compactness", {compactness.between(0.7, 1): 1})
    )
    parts = [Mass(frame, {"P": 0.4, frame: 0.6}), Mass(frame, {("P", "V"): 0.5, frame: 0.5})]
    problem = Problem(
        grammar, blank(np.tile(np.arange(110) // 55, (42, 1))), MassBatch.stack(parts)
    )
    region = ParseGraph(problem, [0, 0])
    assert region.shapes[0, 1] == pytest.approx(0.8, abs=1e-3)

    beliefs = region.propagate()
    assert_masses(beliefs.objects[0].unnormalise(), {"": 0.4, "V": 0.6})
    assert_masses(beliefs.segments[0], {"V": 1})
    assert_masses(beliefs.segments[1], {"V": 1})
    for criterion in "bound", "conflict":
        found, energies = search(problem, Annealing(criterion=criterion))
        assert found.objects.tolist() == [0, 0]
        assert min(energies) == pytest.approx(-np.log(0.6))
