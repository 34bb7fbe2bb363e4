"""Mass functions as text, HTML, pandas and JSON; and the figures."""

import io
import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from exact import as_sets, assert_masses, letters, random_masses
from PIL import Image

from evgram import Frame, Mass, MassBatch, Network, ProductFrame, viz
from evgram.belief.batch import SparseBatch
from evgram.scene.classes import known_class

ABC = Frame([*"abc"])
AWKWARD = Frame(["<b>&", "a, b", "a", "b", 'say "hi"', " ", "", "Ω", "$\\x$", "{a}", "=1+1", "é\n"])
FRAMES = [
    AWKWARD,
    Frame([0, 1.5, "two", None, (3, (4, 5))]),
    Frame(np.arange(150)),
    ProductFrame({"x": ABC, "y": ProductFrame({"z": [0, 1]})}),
]


def samples(frame):
    rng = np.random.default_rng(0)
    single = {frozenset([label]): 1 / (len(frame) + 1) for label in frame}
    items = [Mass(frame, random_masses(rng, frame, 9)) for _ in range(3)]
    items += [items[0] & items[1], Mass(frame, single | {frozenset(): 1 / (len(frame) + 1)})]
    batch = MassBatch.stack(items)
    return items, batch, SparseBatch.of(batch)


@pytest.mark.parametrize("frame", FRAMES)
def test_json_comes_back_exactly(frame):
    items, *batches = samples(frame)
    assert [Mass.from_json(mass.to_json()) for mass in items] == items
    for batch in batches:
        assert [*MassBatch.from_json(batch.to_json().encode())] == items


def test_json_of_format_1_opens():
    text = """{"format": 1, "frame": {"x": ["a", "b"]}, "focal_sets": [[["a"]], [["a"], ["b"]]],
        "masses": %s, "removed_conflict_weight": 0.5}"""
    mass = Mass.from_json(text % "[0.25, 0.75]")
    assert (mass.marginal("x")["a"], mass.conflict_weight) == (0.25, 0.5)
    for rows in "[[0.25, 0.75]]", '[{"1": 0.75, "0": 0.25}]':
        assert [*MassBatch.from_json(text % rows)] == [mass]


@pytest.mark.parametrize("frame", FRAMES)
def test_pandas_comes_back_through_a_csv_file(frame):
    def saved(table):
        return pd.read_csv(io.StringIO(table.to_csv()), index_col=0)

    items, *batches = samples(frame)
    for mass in items:
        for table in mass.to_pandas()["mass"], saved(mass.to_pandas("bel", "pl")):
            assert_masses(Mass.from_pandas(frame, table), as_sets(mass))
    for batch in batches:
        for found, mass in zip(
            MassBatch.from_pandas(frame, saved(batch.to_pandas())), items, strict=True
        ):
            assert_masses(found, as_sets(mass))


def test_a_table_as_people_type_it():
    text = 'Set, MASS\na,0.25\n,\n"a , b",0.25\n{C},0.25\n Ω ,0.25\n'
    mass = Mass.from_pandas(ABC, pd.read_csv(io.StringIO(text)))
    assert mass == letters(ABC, a=0.25, ab=0.25, c=0.25, abc=0.25)
    assert mass.to_pandas("bel", "pl", "q").loc["{a, b}"].tolist() == [0.25, 0.5, 0.75, 0.5]


def test_costs_in_a_table_follow_their_names():
    costs = pd.DataFrame({"c": [0, 9], "b": [1, 0], "a": [1, 0]}, ["stop", "go"])
    mass = letters(ABC, a=0.7, bc=0.3)
    assert mass.expected_loss(costs) == pytest.approx([0.85, 1.35])
    assert (mass.decide(costs=costs), mass.decide("plausibility", costs=costs)) == ("stop", "go")


def edited(**changes):
    return json.dumps(json.loads(letters(ABC, a=1).to_json()) | changes)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Mass.from_json("[]"), "needs an object"),
        (lambda: Mass.from_json(edited(format=2)), "Upgrade evgram"),
        (lambda: Mass.from_json(edited(masses=[1.4])), "not 1.4"),
        (lambda: Mass.from_json(edited(masses=[0.5, 0.5])), "1 focal sets but 2"),
        (lambda: Mass.from_json(edited(focal_sets=[["A"]])), "Did you mean 'a'"),
        (lambda: MassBatch.from_json(edited()), "with Mass.from_json"),
        (lambda: MassBatch.from_json(edited(masses=[{"-1": 1}])), "index"),
        (lambda: Mass.from_pandas(ABC, pd.Series({"a": "0,5", "b": "0,5"})), "decimal"),
        (lambda: Mass.from_pandas(ABC, pd.DataFrame({"set;mass": ["a;1"]})), "separator"),
        (lambda: Mass.from_pandas(ABC, pd.DataFrame({"set": [np.nan], "mass": [1]})), "blank"),
        (lambda: Mass.from_pandas(Frame([1, "1"]), pd.Series({"{1}": 1})), "Two labels"),
    ],
)
def test_bad_tables_and_texts_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_html_holds_the_numbers_and_their_bars():
    page = ElementTree.fromstring(letters(ABC, a=0.5, ab=0.3, abc=0.2)._repr_html_())
    rows = {row[0].text: row for row in page.iterfind(".//tbody/tr")}
    assert list(rows) == ["{a}", "{a, b}", "Ω", "{b}", "{c}"]
    assert [cell.text for cell in rows["{a, b}"][1:4]] == ["0.3", "0.8", "1"]
    assert "width:80.0%" in rows["{a, b}"][4][0][0].get("style")


def test_labels_stay_text():
    items, batch, _ = samples(AWKWARD)
    for evidence in items[-1], batch:
        assert "<b>&" in "".join(ElementTree.fromstring(evidence._repr_html_()).itertext())
    network = Network({"$\\y$": items[0].on("$\\x$")})
    compared = viz.plot_masses({"$\\x$": items[0], "_two": items[1]})
    assert [text.get_text() for text in compared.legends[0].get_texts()] == ["$\\x$", "_two"]
    for figure in items[-1].plot(), batch.plot(), network.plot(), compared:
        assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_plot_shows_masses_beliefs_and_plausibilities():
    left, right = letters(ABC, a=0.5, ab=0.3, abc=0.2).plot().axes
    widths = [[bar.get_width() for bar in bars] for bars in left.containers + right.containers]
    assert np.array(widths) == pytest.approx(
        np.array([[0.5, 0.3, 0.2], [1, 0.5, 0.2], [0.5, 0, 0]])
    )


def test_large_values_print_short():
    frame = Frame(f"class {n}" for n in range(150))
    mass = Mass(frame, random_masses(np.random.default_rng(0), frame, 3000))
    batch = MassBatch.stack([mass] * 50)
    for text in repr(mass), repr(batch), mass._repr_html_():
        assert "more" in text
        assert len(text) < 20_000


def test_a_chart_keeps_columns_of_the_same_name_apart():
    table = pd.DataFrame([[1, 2], [3, 4]], columns=["gain", "gain"])
    for figure in viz.plot_lines(table, xscale="log"), viz.plot_bars(table):
        assert [text.get_text() for text in figure.legends[0].get_texts()] == ["gain", "gain"]
    assert viz.plot_lines(table, xscale="log").axes[0].get_xscale() == "log"


def test_a_class_has_its_own_colour_in_a_chart_and_its_synonyms_do_not():
    figure = viz.plot_lines(pd.DataFrame([[1, 2, 3]], columns=["Car", "truck", "bus"]))
    colours = [line.get_color() for line in figure.axes[0].lines]
    assert colours == [known_class("car").hex, "C1", "C2"]


def test_the_figure_of_a_parse_is_its_sheet_at_twice_the_resolution(parse):
    shown = Image.open(io.BytesIO(parse._repr_jpeg_()))
    drawn = Image.open(io.BytesIO(parse.plot()._repr_jpeg_()))
    assert drawn.size == shown.size
    assert np.abs(np.asarray(drawn, float) - np.asarray(shown, float)).mean() < 6
    assert parse.plot().axes[0].images[0].get_size() == (2 * shown.height, 2 * shown.width)


@pytest.mark.parametrize(
    ("code", "slow"),
    [
        ("import evgram.sheet", {"matplotlib", "pandas"}),
        ("eg.Mass.vacuous(eg.Frame([1, 2])).plot()", {"cv2", "numba", "pandas", "evgram.parse"}),
        ("eg.viz.plot_stacks({'a': 'b'})", {"pandas", "evgram.parse"}),
    ],
)
def test_a_drawing_loads_only_what_it_needs(code, slow):
    script = f"import sys, evgram as eg\n{code}\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert ("evgram.sheet" if "sheet" in code else "evgram.viz") in loaded
    assert slow.isdisjoint(loaded)
