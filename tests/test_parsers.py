"""Seeded properties of each parser: what is written comes back, and damage is never a crash."""

import csv
import io
import warnings
from datetime import datetime, timedelta, timezone
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_cameras import SCANS

import evgram as eg
from evgram import text
from evgram.datasets.classlist import IGNORED, parse_legend, read_legend
from evgram.grammar import Grammar, notation
from evgram.maps import read_osm
from evgram.maps.times import read_times
from evgram.maps.trackfiles import degrees, read_fixes
from evgram.scene import Class, Classes
from evgram.scene.calibration import read_calibration
from evgram.scene.classes import STREET
from evgram.scene.scans import read_scan
from evgram.scene.streetmap import metres
from evgram.sources.external import read_labels

LETTERS = st.sampled_from([*"abXY éß路=+<>&$_'\",;:#(){}|.-01", " or ", "not "])
NAMES = st.lists(LETTERS, min_size=1, max_size=6).map("".join).map(lambda x: " ".join(x.split()))
LISTS = st.lists(NAMES.filter(bool), min_size=2, max_size=5, unique_by=str.casefold)
REALS = st.floats(-1e6, 1e6)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def save(content, name="a.txt"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return save


@st.composite
def spreadsheets(draw):
    """A way to save rows: its separator, decimal mark, quoting, line end, title and empty rows."""
    separator, mark = draw(st.sampled_from(",;\t")), draw(st.sampled_from(".,"))
    style = {"delimiter": separator, "lineterminator": draw(st.sampled_from(["\n", "\r\n", "\r"]))}
    style["quoting"] = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    top, gap = draw(st.sampled_from(["", "\ufeff", "Saved by me\n\n"])), draw(st.integers(1, 9))
    case, spare = draw(st.sampled_from([str.lower, str.upper, str.title])), draw(st.integers(0, 2))

    def write(header, rows):
        rows = [[repr(x).replace(".", mark) if type(x) is float else x for x in r] for r in rows]
        rows = [[*map(case, header)], *rows]
        rows.insert(gap, [""] * len(header))
        csv.writer(buffer := io.StringIO(), **style).writerows(r + [""] * spare for r in rows)
        return top + buffer.getvalue()

    return write


@given(REALS, st.sampled_from(["{!r}", "{:.17e}", " {:+.17G} "]), st.sampled_from(".,"))
def test_numbers(value, form, mark):
    assert text.number(form.format(value).replace(".", mark).replace("-", "−")) == value


@given(LISTS)
def test_quoted_names(names):
    assert [*map(text.unquote, text.split("; ".join(map(text.quote, names)), "[,;]"))] == names


@given(st.integers(0, 179), st.integers(0, 59), st.integers(0, 599), st.sampled_from("EW"))
def test_angles(whole, minutes, tenths, side):
    exact = (whole + Fraction(minutes, 60) + Fraction(tenths, 36_000)) * (-1) ** (side == "W")
    for cell in f"{whole}°{minutes}'{tenths / 10}\"{side}", f"{side} {float(abs(exact)):.12f}°":
        assert degrees(cell, "EW") == pytest.approx(exact, abs=1e-11)


@given(st.integers(1, 300), st.integers(0, 11), st.sampled_from(["", " "]))
def test_lengths_in_tags(count, inches, space):
    assert metres(f"{count}'{space}{inches}\"") == pytest.approx(0.0254 * (12 * count + inches))
    assert metres(f"{count},5{space}m") == count + 0.5


@given(
    st.datetimes(datetime(2001, 1, 1), datetime(2040, 1, 1)),
    st.lists(st.integers(1, 5000), min_size=1, max_size=6),
    st.sampled_from(
        [
            *("%Y-%m-%dT%H:%M:%S%z", "%Y/%m/%d %H:%M:%S", "%Y:%m:%d %H:%M:%S", "%Y%m%d%H%M%S"),
            *(
                "%d.%m.%Y %H:%M:%S",
                "%d/%m/%y %H:%M:%S",
                "%m/%d/%Y %I:%M:%S %p",
                "%d %b %Y %H:%M:%S",
            ),
        ]
    ),
)
def test_dates(first, steps, spelling):
    zone = timezone(timedelta(hours=5.5 * spelling.endswith("%z")))
    first, seconds = first.replace(microsecond=0, tzinfo=zone), [0, *np.cumsum(steps).tolist()]
    times = read_times([(first + timedelta(seconds=s)).strftime(spelling) for s in seconds])
    assert times.seconds.tolist() == seconds
    assert times.after(read_times([f"{first.timestamp() - 7:.0f}"])) == 7


@given(
    st.lists(st.tuples(st.floats(1, 80), st.floats(-180, 180)), min_size=1, max_size=4),
    spreadsheets(),
    st.permutations(range(4)),
)
def test_tracks(save, places, write, order):
    rows = [["time", "lat", "lon", "note"], *([n / 2, *p, "a, b; é"] for n, p in enumerate(places))]
    header, *rows = ([row[at] for at in order] for row in rows)
    track = read_fixes(save(write(header, rows)))[0]
    assert np.column_stack([track.latitude, track.longitude]).tolist() == [*map(list, places)]
    assert track.seconds.tolist() == [n / 2 for n in range(len(places))]


@given(st.floats(300, 3000), st.floats(-0.4, 0.4).filter(bool), st.floats(-40, 40), spreadsheets())
def test_cameras(save, focal, k1, tilt, write):
    rows = [["focal", focal], ["centre", 640.5, 360.0], ["distortion", k1, 0.0, 0.0, 0.0]]
    camera = read_calibration(save(write(["name", "value"], [*rows, ["tilt", tilt]]))).camera
    assert (camera.focal, camera.centre, camera.lens.coefficients[0]) == (focal, (640.5, 360), k1)
    assert camera.tilt == pytest.approx(np.radians(tilt))


@given(st.lists(st.tuples(*[st.floats(-99, 99)] * 3).filter(any), max_size=5), spreadsheets())
def test_scans(save, points, write):
    assert read_scan(save(write("xyz", points), "a.csv")).tolist() == [*map(list, points)]


@given(LISTS.filter(lambda names: IGNORED.isdisjoint(names)), spreadsheets(), st.randoms())
def test_class_lists(save, names, write, random):
    numbers, things = random.sample(range(255), len(names)), [random.random() < 0.5 for _ in names]
    rows = [
        [n, name, "thing" if t else "stuff"]
        for n, name, t in zip(numbers, names, things, strict=True)
    ]
    typed = "\n".join(f"{n} {text.quote(name)} {kind}" for n, name, kind in rows)
    for legend in read_legend(save(write(["id", "name", "kind"], rows))), parse_legend(typed):
        assert (legend.classes.names, legend.classes.things.tolist()) == (names, things)
        assert [*legend.numbers] == numbers


@given(st.lists(st.text("abcé路", min_size=1, max_size=5), min_size=1, max_size=5), spreadsheets())
def test_a_segmenters_labels(save, names, write):
    assert read_labels(save(write(["id", "name"], enumerate(names))))[0] == dict(enumerate(names))


@st.composite
def masses(draw, frame):
    counts = draw(st.dictionaries(st.integers(1, frame.full), st.integers(1, 999), min_size=1))
    return eg.Mass.from_bits(frame, {bits: n / sum(counts.values()) for bits, n in counts.items()})


@given(LISTS, st.data(), spreadsheets())
def test_mass_tables(save, names, data, write):
    mass = data.draw(masses(frame := eg.Frame(names)))
    mass.to_csv(path := save(""))
    assert eg.Mass.from_csv(frame, path) == eg.Mass.from_json(mass.to_json()) == mass
    rows = [[cell, float(m)] for cell, m in mass.to_pandas()["mass"].items()]
    assert eg.Mass.from_csv(frame, save(write(["set", "mass"], rows))) == mass
    eg.MassBatch.stack([mass, mass]).to_csv(path)
    assert eg.MassBatch.from_csv(frame, path)[1] == mass


@given(LISTS, st.data())
def test_grammars(names, data):
    grammar = Grammar(Classes(tuple(Class(name, (1, 2, 3)) for name in names)))
    for rule in (
        ("scene", (), "class"),
        ("relation", names[:2], "distance"),
        ("shape", names[:1], "width"),
    ):
        frame = grammar.attribute(*rule[::2]).frame if rule[1] else grammar.classes.frame
        grammar = grammar.with_rule(*rule, data.draw(masses(frame)))
    again = notation.read(notation.write(grammar))
    assert again.classes == grammar.classes
    for a, b in zip(again.written, grammar.written, strict=True):
        assert (a.given, dict(a.mass.focal)) == (b.given, pytest.approx(dict(b.mass.focal)))


@given(st.integers(5, 60), st.integers(5, 60), st.floats(-70, 70), st.floats(-179, 179), NAMES)
def test_maps(save, width, depth, latitude, longitude, kind):
    from xml.sax.saxutils import quoteattr

    import pyproj

    geod, nodes = pyproj.Geod(ellps="WGS84"), ""
    for n, (east, north) in enumerate([(0, 0), (width, 0), (width, depth), (0, depth)]):
        lon, lat, _ = geod.fwd(*geod.fwd(longitude, latitude, 90, east)[:2], 0, north)
        nodes += f'<node id="{n}" lat="{lat!r}" lon="{lon!r}"/>'
    ring = "".join(f'<nd ref="{n % 4}"/>' for n in range(5))
    way = f'<way id="1">{ring}<tag k="building" v={quoteattr(kind)}/></way>'
    found = read_osm(
        save(f"<osm>{nodes}{way}</osm>", f"{width} {latitude} {hash(way + nodes)}.osm")
    )
    assert (found.shapes[0].area, found.kinds[0]) == (pytest.approx(width * depth, rel=0.003), kind)


FRAME = eg.Frame(["road", "car"])
SOUND = {
    "track.csv": (
        read_fixes,
        "time,lat,lon,heading\n2024-03-05 10:00:01,49.1,8.4,5\n2024-03-05 10:00:02,49.2,8.4,6",
    ),
    "track.gpx": (
        read_fixes,
        '<gpx><trkpt lat="49" lon="8"><time>2024-03-05T10:00:01Z</time></trkpt></gpx>',
    ),
    "camera.txt": (
        lambda p: read_calibration(p).camera_for((480, 640)),
        "size: 640 480\nK = [500,0,320, 0,500,240, 0,0,1]\nk1 -0,1\ntilt=2",
    ),
    "classes.txt": (read_legend, "0 road stuff ground 1 2 3\n1 car thing #102030\n2 void"),
    "labels.txt": (read_labels, "0 road\n1 hedge = fence, tree"),
    "rules.txt": (
        lambda p: Grammar.load(p, Grammar(STREET)),
        "subclasses(car): a = 0.5; b = 1/4\nshape(a) size: 75 to 400 = 9%\nweights: edge = 1",
    ),
    "mass.csv": (lambda p: eg.Mass.from_csv(FRAME, p), "set,mass\n{road, car},0.5\ncar,50%"),
    "batch.csv": (lambda p: eg.MassBatch.from_csv(FRAME, p), "road;Ω\n0,5;0,5\n1;0"),
    "map.osm": (
        read_osm,
        '<osm><node id="1" lat="49" lon="8"><tag k="natural" v="tree"/></node></osm>',
    ),
    **{name: (read_scan, content) for name, content in SCANS.items()},
}
NOISE = st.sampled_from([*'\n\0 ,;:="#-.019e(){}<>é', "nan", "1e999", "9" * 30]).map(str.encode)


@pytest.mark.parametrize("name", SOUND)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), NOISE), min_size=1, max_size=3))
def test_a_damaged_file_is_read_or_refused_in_our_words(save, name, edits):
    read, content = SOUND[name]
    read(save(content, name))
    content = save(content, name).read_bytes()
    for share, length, noise in edits:
        at = int(share * len(content))
        content = content[:at] + noise + content[at + length :]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            read(save(content, name))
        except ValueError as error:
            assert name in str(error)
            assert not isinstance(error.__cause__, IndexError | AttributeError | ArithmeticError)
