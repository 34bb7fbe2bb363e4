"""Grammars and mass tables as text."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import evgram as eg
from evgram.cli import main
from evgram.grammar import Grammar, notation
from evgram.scene import Class

DATA = Path(__file__).parent / "data"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text):
    Path("a.txt").write_bytes(text.encode())
    return "a.txt"


def assert_same(one, other):
    for field in "classes", "subclasses", "weights", "parts", "wholes", "either":
        assert getattr(one, field) == getattr(other, field)
    assert len(one.written) == len(other.written)
    for a, b in zip(one.rules(), other.rules(), strict=True):
        assert replace(a, mass=None) == replace(b, mass=None)
        assert dict(a.mass.focal) == pytest.approx(dict(b.mass.focal), rel=2e-14, abs=0)


@pytest.mark.parametrize("name", ["street", "unizg", "kitti2015-deep"])
def test_a_trained_grammar_is_exported_whole(name):
    model = eg.Model.load(name).with_rule("scene", (), "class", {("road", "sky"): 1 / 3})
    grammar = model.refine(
        "car", [Class('a "b", or #c', (1, 2, 3), True), Class("any", (4, 5, 6))]
    ).grammar
    for one in model.grammar, grammar:
        one.save("a.txt")
        assert_same(Grammar.load("a.txt"), one)


def test_an_edited_export_replaces_the_grammar(model, street, parse, capsys):
    assert main(["grammar", "street", "--out", "a.txt"]) == main(["grammar", "street"]) == 0
    text = Path("a.txt").read_text("utf-8")
    assert capsys.readouterr().out.endswith(text)
    assert (model.with_rules("a.txt").parse(street).objects == parse.objects).all()
    write(text + "scene: not car = 1")
    assert main(["parse", "--grammar", "a.txt", "--step", "3", "--out", "out"]) == 0
    found = json.loads(Path("out/run.json").read_bytes())["frames"][street.name]["objects"]
    assert {*parse.table()["class"]} - {*found.values()} == {"car"}
    with pytest.raises(ValueError, match="the model's classes"):
        eg.Model.load("unizg").with_rules("a.txt")


def test_a_stored_grammar_of_format_1_opens_whole():
    grammar = Grammar.load(DATA / "grammar-1.txt")
    assert_same(grammar, eg.Model.load(DATA / "grammar-1.npz").grammar)


def test_a_stored_grammar_of_format_2_opens_whole():
    grammar = Grammar.load(DATA / "grammar-2.txt")
    assert_same(grammar, eg.Model.load(DATA / "format-4.npz").grammar)
    assert notation.write(grammar) == (DATA / "grammar-2.txt").read_text("utf-8")
    assert grammar.wholes["signpost"].slots == ("pole", "sign", "sign")


def test_only_the_rules_of_format_1_count_once(model):
    rule = "shape(car) size: under 400 = 0.9"
    old, new = (model.with_rules(write(x)).grammar.written[0] for x in (f"format: 1\n{rule}", rule))
    assert (old.once, old.attribute, new.once, new.attribute) == (
        True,
        "scaled size",
        False,
        "size",
    )


def test_only_optional_lines_are_passed_over(model):
    text = """
    optional whole(tram): cabin and car
    optional shape(tram) height: under 4 = 0.9
    shape(car) height: under 4 = 0.9
    optional
    either(animal): cow or pedestrian
    shape(car) weight: under 4 = 0.9
    """
    grammar = model.with_rules(write(text)).grammar
    assert [rule.given for rule in grammar.written] == [("car",)]
    assert (grammar.wholes, grammar.either) == ({}, {"animal": ("pedestrian",)})


@pytest.mark.parametrize(
    "text",
    [
        "relation(car, road) orientation: above = 0.8; above or beside = 0.1\n"
        "subclasses(pedestrian): adult = 0.3; child = 0.1\n"
        "shape(child) height: 0.5 to 1.5 = 1\ncontact(sky) neighbour: not road = 0.75\n",
        "\ufeffMy rules (2024), v2\r\n\r\n"
        "Relation (Car; ROAD) Orientation : Above=0,8, {above, beside} = 10 %;;\r\n"
        ";;\r\nSHAPE(Child) height: 0,5 m to 1 m | 1 to 1,5 = 1  # metres\r\n"
        '"subclasses(pedestrian): adult = 3/10; child = 1e-1"\r\n'
        'contact("sky"): NOT road = .75; any = .25',
    ],
)
def test_rules_as_people_write_them(text, model):
    height, known = model.grammar.attribute("shape", "height"), model.grammar
    known = known.with_subclasses("pedestrian", {"adult": 0.3, "child": 0.1})
    known = known.with_rule(
        "relation", ("car", "road"), "orientation", {"above": 0.8, ("above", "beside"): 0.1}
    )
    known = known.with_rule("shape", "child", "height", {height.between(0.5, 1.5): 1})
    known = known.with_rule(
        "contact", "sky", "neighbour", {tuple({*model.classes.names} - {"road"}): 0.75}
    )
    grammar = model.with_rules(write(text)).grammar
    assert grammar.learned == known.learned
    assert list(map(str, grammar.written)) == list(map(str, known.written))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no rule"),
        ("car is above road\nscene: car = 0.1", "line 1: write a rule as"),
        ("relaton(car, road) orientation: above = 0.9", "line 1.*Did you mean 'relation'"),
        ("scene: car = 0.1\nand so on", "line 2"),
        ("relation(car, raod) orientation: above = 0.9", "Did you mean 'road'"),
        ("relation(car) orientation: above = 0.9", "given 2 classes"),
        ("relation(car, road): above = 0.9", "measures one of"),
        ("relation(car, road) orientation: above", "needs a mass"),
        ("relation(car, road) orientation: above = 0.9 below = 0.1", "then `;`"),
        ("relation(car, road) orientation: above = 90", "add up to 90"),
        ("scene: car = 0.1; Car = 0.2", "twice"),
        ("scene: car = 1/0", "not a number"),
        ("shape(car) height: under 180 cm = 0.9", "is in m, so"),
        ("shape(car) height: 3 to 1 = 0.9", "must rise"),
        ("shape(car) size: under 1,000 = 0.9", "thousands or decimals"),
        ("\nshape(bus) height: under 4 = 0.9", "line 2.*'bus'"),
        ("\nshape(car) weight: under 4 = 0.9", "line 2.*not 'weight'"),
        ("optional relation(car, road) orientation: abov = 0.9", "Did you mean 'above'"),
        ("\nwhole(car): wheel and body", "line 2.*'wheel'"),
        ("\nwhole(car): car and road", "line 2: The grammar loops"),
        ("whole(a): car and b\nwhole(b): road and a", r"line 2: the grammar loops.*\[1, 2\]"),
        ("whole(car): sign and pole\nwhole(sign): car and pole", "line 2: The grammar loops"),
        ("either(a): car or b\neither(b): a or road", "line 2: the grammar loops"),
        ("whole(post): sign or pole", "line 1: write"),
        ("part(a): thing\nwhole(b): a and a", "line 2.*could get no label"),
        ("whole(post): sign and pole\nrelation(car, pole in post) side: left = 1", "no part of"),
        ("weights: edges = 1", "Did you mean 'edge'"),
        (f"format: {notation.FORMAT + 1}", "newer evgram"),
    ],
)
def test_a_doubtful_rule_is_refused_with_its_line(text, cause, model):
    with pytest.raises(ValueError, match=f"a.txt: .*{cause}"):
        model.with_rules(write(text))


FRAME = eg.Frame(["road", "Straße", "=car"])
MASS = eg.Mass(FRAME, {("road", "Straße"): 0.625, "=car": 0.125, FRAME: 0.25})


@pytest.mark.parametrize(
    "text",
    [
        "set,mass\n{road, Straße},0.625\n=car,0.125\nΩ,0.25",
        "\ufeffLidar, day 2\r\n\r\nMass;Focal set;Note\r\n0,625;ROAD, STRASSE;x\r\n;;\r\n"
        "12,5 %;=car;\r\n,25;omega;",
        'Set\tm\n"road; Straße"\t6.25E-01\n=car\t.125\n{road,Straße,=car}\t.25\n',
    ],
)
def test_a_mass_table_as_people_save_it(text):
    assert eg.Mass.from_csv(FRAME, write(text)) == MASS


def test_masses_go_through_csv_exactly_and_no_cell_is_a_formula():
    batch = eg.MassBatch.stack([MASS, eg.Mass(FRAME, {"road": 1 / 3, FRAME: 2 / 3})])
    MASS.to_csv("a.csv")
    batch.to_csv("b.csv")
    assert eg.Mass.from_csv(FRAME, "a.csv") == MASS
    assert [*eg.MassBatch.from_csv(FRAME, "b.csv")] == [*batch]
    assert "{=car}" in Path("a.csv").read_text("utf-8")
    typed = write("Two items\r\n;Road, Straße;Ω;\r\n0;0,5;50%;\r\n;;\r\n1;;1;")
    assert np.array_equal(eg.MassBatch.from_csv(FRAME, typed).bel(["road", "Straße"]), [0.5, 0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("road,1", "no line names"),
        ("set,mass\nroad,0,5\nΩ,0,5", "line 2: it has 3 cells"),
        ("set,mass\nroad,0.5\nTotal,0.5", "line 3: 'Total' is not in"),
        ("set,mass\nroad,\nΩ,1", "line 2"),
        ("set,mass\nroad,0.5", "sum to 1"),
    ],
)
def test_a_doubtful_mass_table_is_refused(text, cause):
    with pytest.raises(ValueError, match=f"a.txt: .*{cause}"):
        eg.Mass.from_csv(FRAME, write(text))
