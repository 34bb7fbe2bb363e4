"""The two worked examples of Bordes et al., through the code that parses frames."""

from fractions import Fraction

import numpy as np
import pytest
from exact import assert_masses

from evgram import Frame, Mass, MassBatch, estimate
from evgram.grammar import Grammar, ParseGraph, Problem, search
from evgram.grammar.learning import Example, learn, no_evidence, observe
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
        counts = segments.pixel_counts(ids, 2)
        seen.append(observe(Example.true(no_evidence(classes, segments), counts)))
    grammar = learn(Grammar(classes), seen, form="one-against-all")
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
    grammar, frame = Grammar.load("pop-pov"), Frame(["P", "V", "POP", "POV"])
    parts = [Mass(frame, {"POP": 0.4, frame: 0.6}), Mass(frame, {("POP", "POV"): 0.5, frame: 0.5})]
    halves = blank(np.tile(np.arange(110) // 55, (42, 1)))
    problem = Problem(grammar, halves, MassBatch.stack(parts))
    assert ParseGraph(problem, [0, 0]).shapes[0, 1] == pytest.approx(0.8, abs=1e-3)

    found, energies = search(problem)
    (region,) = found.tree()
    assert repr(region) == "V(POV, POV)"
    assert_masses(region.mass.unnormalise(), {"": 0.4, "V": 0.6})
    for part in region.parts:
        assert_masses(part.mass, {("POV",): 1})
    assert min(energies) == pytest.approx(-np.log(0.6))
