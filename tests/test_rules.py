"""What written and learned rules decide, on small graphs and on the synthetic street."""

from dataclasses import replace

import numpy as np
import pytest
from scenes import dataset_of, small

import evgram as eg
from evgram import MassBatch
from evgram.belief import Consonant
from evgram.experiments import Variant, compare
from evgram.grammar import Grammar, ParseGraph, Problem, Terminals, Weights, search
from evgram.grammar.problem import at_nodes
from evgram.scene import Camera, Classes, Scene, Segments
from evgram.scene.classes import KITTI2015, STREET, UNIZG
from evgram.sources import Segmenter
from evgram.studies.sets import TrueSets, commonest


def grid(rows, columns, side=8, **scene):
    ids = np.kron(np.arange(rows * columns).reshape(rows, columns), np.ones((side, side), int))
    return Segments(Scene("grid", np.zeros((*ids.shape, 3), np.uint8), **scene), ids)


def labels_of(problem):
    graph, _ = search(problem)
    objects, classes = graph.labelled(graph.propagate())
    return classes[objects]


@pytest.mark.parametrize("things", [(), ("a", "b")], ids=["stuff", "things"])
@pytest.mark.parametrize(
    ("rival", "winner"), [(1, "b"), (0.5, "b"), (0.02, "a")], ids=["a set", "weak", "strong"]
)
@pytest.mark.parametrize("rule", [("shape", "row", "over 500"), ("shape", "size", "under 30")])
def test_a_mass_of_09_overturns_a_large_object_unless_its_evidence_is_strong(
    rule, rival, winner, things
):
    classes, segments = Classes.of([*"abc"], things), grid(20, 30)
    evidence = Consonant(classes.frame, np.tile([1, rival * 0.99, 0], (600, 1)))
    grammar = Grammar(classes, weights=Weights(composition=0.99))
    kind, attribute, values = rule
    for once, expected in (False, winner), (True, "a"):
        written = grammar.with_rule(kind, "a", attribute, {values: 0.9}, once)
        found = labels_of(Problem(written, segments, evidence))
        assert {classes.names[c] for c in found} == {expected}


def test_a_soft_threshold_fades_over_its_range():
    classes = Classes.of([*"ab"])
    grammar = Grammar(classes).with_attribute("level", lambda terminals: terminals.data)
    grammar = grammar.with_rule("throughout", "a", "level", {"under 1.8 ± 0.4": 0.8})
    levels = Terminals([1.3, 1.6, 1.8, 2.0, 2.3, np.nan], [])
    problem = Problem(grammar, levels, MassBatch.vacuous(classes.frame, 6))
    assert problem.throughout.contour()[:, 0] == pytest.approx([1, 0.8, 0.6, 0.4, 0.2, 1])


@pytest.mark.parametrize(("pool", "value"), [("mean", 3), ("sum", 9), ("least", 1), ("most", 6)])
def test_an_attribute_of_ones_own_is_pooled_over_an_object(pool, value):
    classes, signal = Classes.of([*"ab"]), Terminals.chain([1, 6, np.nan, 2])
    grammar = Grammar(classes).with_attribute("level", lambda terminals: terminals.data, pool)
    for values, cost in (f"{value - 0.1} to {value + 0.1}", 0), (f"over {value + 0.1}", 4):
        written = grammar.with_rule("shape", "a", "level", {values: 0.5})
        graph = ParseGraph(Problem(written, signal, MassBatch.vacuous(classes.frame, 4)), [0] * 4)
        assert graph.energy([0]) - graph.energy([1]) == pytest.approx(cost * np.log(2))


@pytest.mark.parametrize(
    ("attribute", "values"),
    [("side", "left"), ("rise", "under 0"), ("level difference", "under 0")],
)
def test_a_relation_tells_which_of_two_objects_is_which(attribute, values):
    classes = Classes.of([*"ab"])
    grammar = Grammar(classes).with_attribute("level", lambda terminals: terminals.data)
    grammar = grammar.with_relation("rise", lambda signal, i, j: signal.data[i] - signal.data[j])
    grammar = grammar.with_rule("relation", ("a", "b"), attribute, {values: 0.9})
    problem = Problem(grammar, Terminals.chain([0, 1, 5, 6]), MassBatch.vacuous(classes.frame, 4))
    graph = ParseGraph(problem, [0, 0, 1, 1])
    assert graph.energy([1, 0]) - graph.energy([0, 1]) == pytest.approx(2 * np.log(10))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: g.with_attribute("height", len), "new name"),
        (lambda g: g.with_attribute("x", lambda t: t.data, "median"), "Unknown pool"),
        (lambda g: g.with_attribute("x", lambda t: t.data[1:]), "each of the 3 terminals"),
        (lambda g: g.with_relation("x", lambda t, i, j: i + j), "Give signed=False"),
    ],
)
def test_a_bad_function_is_named(change, message):
    classes, signal = Classes.of([*"ab"]), Terminals.chain([1, 2, 3])
    with pytest.raises(ValueError, match=message):
        grammar = change(Grammar(classes))
        kind = "inside" if grammar.relations else "shape"
        grammar = grammar.with_rule(kind, "a", "x", {"over 1": 0.5})
        search(Problem(grammar, signal, MassBatch.vacuous(classes.frame, 3)))


def test_pixels_are_those_of_the_users_image_and_not_of_the_scaled_one():
    image = np.zeros((1500, 2400, 3), np.uint8)
    box = np.zeros(image.shape[:2], int)
    box[300:900, 1200:1500] = 1
    model = eg.Model.blank(Classes.of(["ground", "tall", "wide"]))
    model = model.with_source(Segmenter(box, ["ground", "box"], {"box": ["tall", "wide"]}))
    model = model.with_rule("scene", (), "class", {"not tall": 0.2})
    rules = [
        ("size", "170000 to 190000"),
        ("pixel height", "580 to 620"),
        ("local pixel width", "290 to 310"),
        ("aspect", "1.9 to 2.1"),
        ("column", "1340 to 1360"),
        ("row", "590 to 610"),
    ]
    parse = model.parse(Scene("large", image))
    assert parse.segments.zoom > 1.5
    assert parse.label_at(600, 1350).startswith("wide")
    for attribute, values in rules:
        grammar = model.grammar.with_rule("shape", "wide", attribute, {f"not {values}": 0.9})
        graph = ParseGraph(parse.fusion.problem(grammar), parse.graph.objects)
        assert graph.propagate().objects[parse.objects[600, 1350] - 1].decide() == "tall", attribute


def test_the_attributes_of_streets_are_in_metres():
    """A board 2 m wide stands 10 m ahead on flat ground, and reaches a height of 3 m."""
    camera = Camera(400, (199.5, 99.5), 0.5)
    v, u = np.indices((240, 400))
    board = (abs(u - 279.5) < 40) & (v >= 40) & (v < 160)
    ground = (v > 100) & ~board
    disparity = np.where(board, 20, np.where(ground, (v - 99.5) / 3, np.nan))
    image = np.random.default_rng(0).integers(100, 110, (240, 400, 3), np.uint8)
    scene = Scene("board", image, camera, disparity=disparity)
    model = eg.Model.blank(["sky", "road", "fence"])
    model = model.with_source(Segmenter(ground + 2 * board, model.classes.names))
    parse = model.parse(scene)
    on_board, on_road = parse.segment_at(150, 280), parse.segment_at(200, 200)
    x, _, z = parse.segments.points[on_road]
    for name, segment, expected in [
        ("local width", on_board, 2),
        ("top height", on_board, 3),
        ("range", on_board, 10),
        ("offset", on_board, 2),
        ("distance to fence", on_road, np.hypot(1 - x, 10 - z)),
    ]:
        values = at_nodes(parse.graph.problem, model.grammar.attribute("shape", name))
        assert values[segment] == pytest.approx(expected, abs=0.2), name


def waves(seed, length=400):
    rng = np.random.default_rng(seed)
    truth = np.repeat(np.arange(length // 20) % 3, 20)
    return Terminals.chain(truth + rng.normal(0, 0.5, length)), truth


def test_a_grammar_is_learned_from_labelled_signals_with_no_source():
    classes = Classes.of(["low", "middle", "high"])
    grammar = Grammar(classes).with_attribute("level", lambda signal: signal.data)
    grammar, (signal, truth) = grammar.fit(map(waves, range(3))), waves(3)
    found = labels_of(Problem(grammar, signal, MassBatch.vacuous(classes.frame, len(signal))))
    assert np.mean(found == truth) > np.mean(signal.data.round().clip(0, 2) == truth) + 0.1


def test_learned_rules_about_ones_own_attributes_go_through_text(tmp_path):
    classes, (signal, _) = Classes.of(["low", "middle", "high"]), waves(3)
    own = Grammar(classes).with_attribute("level", lambda signal: signal.data)
    own = own.with_relation("rise", lambda signal, i, j: signal.data[i] - signal.data[j])
    (grammar := own.fit(map(waves, range(3)))).save(tmp_path / "a.txt")
    before, after = (
        labels_of(Problem(one, signal, MassBatch.vacuous(classes.frame, len(signal))))
        for one in (grammar, Grammar.load(tmp_path / "a.txt", onto=own))
    )
    assert (before == after).all()
    with pytest.raises(ValueError, match=r"line \d+: .*not 'rise'"):
        Grammar.load(tmp_path / "a.txt")


def test_learned_rules_keep_a_thin_thing_and_remove_a_speck_of_a_broad_one():
    classes, segments = Classes.of(["wall", "tree", "pole"]), grid(20, 30)
    truth = np.zeros((20, 30), int)
    truth[:, 15:], truth[:, 7] = 1, 2
    weights = Weights(edge=0, contact=0.3, boundary_cost=0.1)
    grammar = Grammar(classes, weights=weights).fit([(segments, truth.ravel())], attributes=[])
    grammar = replace(grammar, learned=tuple(grammar.rules("contact")))
    seen = truth.copy()
    seen[:, 3] = 1  # as thin as the pole, and as sure
    evidence = Consonant(classes.frame, 0.4 + 0.6 * np.eye(3)[seen.ravel()])
    assert (labels_of(Problem(grammar, segments, evidence)) == truth.ravel()).all()


@pytest.fixture(scope="module")
def sets():
    return eg.Model.blank(STREET).with_source(TrueSets(STREET))


def test_written_and_learned_rules_split_the_sets_of_a_segmenter(sets):
    frames = eg.datasets.load("street")[:2]
    guess = eg.Model.blank(STREET).with_source(TrueSets(STREET, commonest(frames, STREET)))
    variants = {
        "guess": Variant(guess, "local"),
        "written": Variant(sets.with_rules("common-sense")),
        "learned": Variant(sets.with_fitted_grammar(eg.datasets.load("street:train")[::16])),
    }
    scores = compare(variants, frames, jobs=1).table().loc["mean IoU"]
    assert min(scores.written, scores.learned) > scores.guess + 15


def test_a_fitted_grammar_is_saved_with_its_model(tmp_path):
    grammar = Grammar(STREET).fit(dataset_of(small(0, 4)))
    eg.Model.blank(STREET).with_grammar(grammar).save(tmp_path / "a.npz")
    assert eg.Model.load(tmp_path / "a.npz").grammar.learned == grammar.learned
    assert grammar.rules("throughout", "fence")


@pytest.mark.parametrize("classes", [UNIZG, KITTI2015, Classes.of(["sky", "sea"])])
def test_common_sense_suits_any_classes_and_a_bare_image(classes):
    model = eg.Model.blank(classes).with_rules("common-sense")
    assert bool(model.grammar.wholes) == (len(classes) > 2)
    parse = model.parse(Scene("bare", small(0, 4).image))
    assert np.isfinite(parse.belief()).all()


@pytest.mark.real_data
def test_common_sense_makes_eleven_classes_of_seven_sets_on_real_frames():
    frames = eg.datasets.load("unizg:train")[::24]
    model = eg.Model.blank(UNIZG).with_source(TrueSets(UNIZG)).with_rules("common-sense")
    table = compare(
        {"map": Variant(model), "none": Variant(model.without("map"))}, frames, 1
    ).table()
    assert table["map"]["mean IoU"] > 75
    assert table["map"]["IoU of sidewalk"] > table["none"]["IoU of sidewalk"] + 2
