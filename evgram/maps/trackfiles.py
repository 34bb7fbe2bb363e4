"""Reading tracks from tables, GPX files, NMEA logs and KITTI's OXTS folders."""

import io
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree as ET

import numpy as np

from evgram.belief import Floats
from evgram.files import reading, report
from evgram.maps.fixes import course_held, in_order, outliers, steps_of
from evgram.maps.times import TIME_COLUMNS, Times, times_in
from evgram.maps.track import Track
from evgram.tables import Table, by_line, find_table
from evgram.text import NUMBER, number, plain, read_text
from evgram.titles import DEGREES, METRES, Quantity, factors, words_of

_COORDINATE = DEGREES | factors({"signed dd dms": 1, "e7": 1e-7})
COLUMNS = TIME_COLUMNS | {
    "latitude": Quantity("latitude, lat", _COORDINATE, factors({"n north": 1, "s south": -1})),
    "longitude": Quantity(
        "longitude, lon, lng, long", _COORDINATE, factors({"e east": 1, "w west": -1})
    ),
    "heading": Quantity(
        "heading; course, bearing", DEGREES, factors({"true north from clockwise cw 0 360": 1})
    ),
    "accuracy": Quantity("accuracy, h acc", METRES, {"horizontal": 1}),
    "speed": Quantity("speed; velocity"),  # only a speed of 0 matters, so its unit does not
}
BLANKS = "", "na", "n/a", "#n/a", "nan", "null"
ROUTE_SPEED = 10.0  # m/s, by which fixes that have no times are spaced

_ANGLE = re.compile(rf"({NUMBER})[°o]?(?:(?<=\D)({NUMBER})['′](?:({NUMBER})[\"'′]+)?)?")
_SIDES = re.compile(r"(?:([ns])(?:orth|outh)?)? ?(?:([ew])(?:ast|est)?)?", re.IGNORECASE)
_SENTENCE = r"\$\w\w{},[^$*\n]*(?:\*\w\w)?"


def read_track(path: str | Path) -> Track:
    """Return the `Track` of the GPS fixes in a file, with times counted from the first.

    Damaged records, fixes with no time and outliers are left out, and counted in a warning.

    Parameters
    ----------
    path : str or Path
        A GPX file, an NMEA log, a KITTI drive's folder, or a table, of up to 100 MB. A table has
        the columns ``time``, ``latitude`` and ``longitude``, and optionally ``heading`` (degrees
        clockwise from true north) and ``accuracy`` (metres).
    """
    return read_fixes(path)[0]


def read_fixes(path: str | Path, timed: bool = True) -> tuple[Track, Times]:
    """The track, and its times on the receiver's clock. If not `timed`, a route will do."""
    path, dropped = Path(path).expanduser(), dict[str, int]()
    with reading(path, "a GPS track"):
        if path.is_dir():
            times, fixes = _read_oxts(path / "oxts" if (path / "oxts").is_dir() else path, dropped)
        else:
            times, fixes = _read_fixes(_table(read_text(path), dropped), timed, dropped)
        track = Track(times.seconds, *fixes)
    report(path, dropped)
    return track, times


def _table(text: str, dropped: dict[str, int]) -> Table:
    if re.match(r"\s*<[?!\w]", text):
        return _from_gpx(text, dropped)
    for kind in "RMC", "GGA":  # the second has no date
        if sentences := re.findall(_SENTENCE.format(kind), text):
            return _from_nmea(sentences, dropped)
    if table := find_table(text, COLUMNS, ["latitude", "longitude"]):
        return table.with_units()
    near = re.search(r"(?i)\w*lat[^,;\t|\n]*", text[:5000])
    hint = f" If {near[0][:40]!r} is the latitude, call it that." if near else ""
    raise ValueError(f"no line names the columns latitude and longitude.{hint}")


def _from_gpx(text: str, dropped: dict[str, int]) -> Table:
    points: dict[str, list[list[str]]] = {"trkpt": [], "rtept": []}
    try:
        for _, element in ET.iterparse(io.StringIO(text.lstrip())):
            if (name := element.tag[-5:]) in points:
                inside = {child.tag.rpartition("}")[2]: child.text or "" for child in element}
                place = (element.get(x, "") * (inside.get("fix") != "none") for x in ("lat", "lon"))
                points[name].append([inside.get("time", ""), *place])
                element.clear()
    except ET.ParseError as error:  # as when a logger loses power
        if not points["trkpt"]:
            raise
        dropped[f"broken end, from line {error.position[0]} on"] = 1
    if not (rows := points["trkpt"] or points["rtept"]):
        raise ValueError("it has no <trkpt>; waypoints are not a track.")
    return Table(["time", "lat", "lon"], dict(enumerate(rows, 1)), COLUMNS)


def _from_nmea(sentences: list[str], dropped: dict[str, int]) -> Table:
    import pynmea2

    def cells(sentence: str) -> list[str]:
        fix: Any = pynmea2.parse(sentence, check=checked)
        names = "datestamp", "timestamp", "latitude", "longitude", "true_course", "spd_over_grnd"
        found = [str(x) if (x := getattr(fix, name, None)) is not None else "" for name in names]
        return found if fix.is_valid and fix.lat_dir and fix.lon_dir else found[:2] + [""] * 4

    checked = "*" in sentences[0]
    rows = by_line(cells, dict(enumerate(sentences, 1)), dropped)
    return Table(["date", "time", "lat", "lon", "course", "speed"], rows, COLUMNS)


def _read_fixes(table: Table, timed: bool, dropped: dict[str, int]) -> tuple[Times, Floats]:
    """The times, and the latitude, longitude, yaw and accuracy of each fix (4, fixes)."""
    north, east, turn, metres = map(table.factor, ["latitude", "longitude", "heading", "accuracy"])

    def coordinate(cell: str, side: str, sides: str, factor: float, limit: int) -> float:
        if cell.lower() in BLANKS:
            return np.nan
        value = degrees(
            cell + "".join(x for x in sides if x in _sides(side)) if side else cell, sides
        )
        if factor < 0 and value < 0:
            raise ValueError(f"{cell} is negative, and its title names the hemisphere too.")
        if abs(value * factor) > limit:
            raise ValueError(f"{cell} is past ±{limit}°. Give degrees.")
        return value * factor

    def fix(*cells: str) -> list[float]:
        latitude, north_or_south, longitude, east_or_west, heading, accuracy, speed = cells
        return [
            coordinate(latitude, north_or_south, "NS", north, 90),
            coordinate(longitude, east_or_west, "EW", east, 180),
            np.nan if heading.lower() in (*BLANKS, "-1", "-1.0") else turn * degrees(heading),
            np.nan if accuracy.lower() in BLANKS else metres * number(accuracy),
            bool(speed) and not speed.strip("0.,"),
        ]

    first, second = _side_columns(table)
    columns = "latitude", first, "longitude", second, "heading", "accuracy", "speed"
    if not (records := table.read(fix, *columns, dropped=dropped)):
        raise ValueError("it needs one or more fixes.")
    table.rows = {line: table.rows[line] for line in records}
    fixes = np.array([*records.values()]).T
    missed = np.isnan(fixes[:2]).any(axis=0) | (fixes[:2] == 0).all(axis=0)
    fixes[:2, missed], dropped["fix|es with no position"] = np.nan, missed.sum()
    try:
        times = times_in(table)
    except ValueError:
        if timed:
            raise
        fixes = fixes[:, ~missed]
        way = np.cumsum([0, *np.linalg.norm(steps_of(*fixes[:2]), axis=1)])
        return Times(way / ROUTE_SPEED), fixes[:2]
    order, seconds = in_order(times, *fixes[:2])
    dropped["fix|es with no time, or a wild one"] = len(missed) - len(order)
    latitude, longitude, heading, accuracy, stopped = fixes[:, order]
    wild = outliers(seconds, latitude, longitude, accuracy)
    latitude[wild] = longitude[wild] = heading[wild] = np.nan
    dropped["outlier|s"] = int(wild.sum())
    yaw = np.radians(90 - course_held(seconds, latitude, longitude, heading, stopped > 0))
    return times.only(seconds), np.array([latitude, longitude, yaw, accuracy])


def _side_columns(table: Table) -> list[int | str]:
    """The columns that hold the hemispheres of the latitude and of the longitude, if any do.

    Their cells tell them. One alone also needs a fitting title, as W could be the way of travel.
    """
    found: list[int | str] = ["", ""]
    for at in range(len(table.header)):
        cells = (row[at] for row in table.rows.values() if row[at])
        sides = [_sides(cell) for cell, _ in zip(cells, range(20), strict=False)]
        for axis, letters in enumerate(["NS", "EW"]):
            if sum(not {*letters}.isdisjoint(x) for x in sides) > len(sides) / 2:
                fits = _names_a_side(table.header[at])
                found[axis] = at if fits or found[axis] == "" else found[axis]
    named = [at != "" and _names_a_side(table.header[int(at)]) for at in found]
    paired = "" not in found and found[0] != found[1]
    return [at if fits or paired else "" for at, fits in zip(found, named, strict=True)]


def _names_a_side(title: str) -> bool:
    return not words_of(title) or bool(
        re.search(r"lat|lon|lng|hemi|side|ref|north|east|\b(n ?s|e ?w)\b", plain(title))
    )


def _sides(cell: str) -> str:
    return "".join(found.groups("")).upper() if (found := _SIDES.fullmatch(cell)) else ""


def degrees(cell: str, sides: str = "") -> float:
    """Decimal degrees, or degrees, minutes and seconds. The second of the `sides` is negative.

    >>> degrees("33° 52' 30\\" S", "NS"), degrees("8,25°")
    (-33.875, 8.25)
    """
    with suppress(ValueError):
        return number(cell)
    text = "".join(unicodedata.normalize("NFKC", cell).replace("−", "-").split())
    side = next((side for side in sides if side in (text[:1].upper(), text[-1:].upper())), "")
    if not (found := _ANGLE.fullmatch(text.strip(side + side.lower()).replace("deg", "°"))):
        return number(cell)  # which raises the usual error
    whole, minutes, seconds = (number(part or "0") for part in found.groups())
    negative = found[1].startswith("-")
    if not (0 <= minutes < 60 and 0 <= seconds <= 60) or (negative and side and side == sides[0]):
        raise ValueError(f"{cell!r} is not an angle.")
    size = abs(whole) + minutes / 60 + seconds / 3600
    return -size if negative or (side and side == sides[1]) else size


def read_oxts_record(path: Path) -> list[float]:
    """Read a record's 30 values. Some files write the last five, integers, with decimals."""
    with reading(path, "an OXTS record"):
        if len(values := read_text(path).split()) != 30:
            raise ValueError(f"it holds {len(values)} numbers, not 30.")
        return [float(value.replace(",", ".")) for value in values]


def _read_oxts(folder: Path, dropped: dict[str, int]) -> tuple[Times, Floats]:
    """Read a fix for each frame, at 10 Hz if there are no timestamps. Missing ones are NaN."""
    paths = {int(p.stem): p for p in (folder / "data").glob("*.txt") if p.stem.isdecimal()}
    if not paths:
        raise ValueError("it has no OXTS records in data/.")
    times = Times(np.arange(count := max(paths) + 1) / 10)
    if (stamps := folder / "timestamps.txt").exists():
        lines = [*map(str.strip, read_text(stamps).rstrip().split("\n"))]
        if len(filled := [*filter(None, lines)]) >= count:  # or else a blank is a dropped record's
            lines = filled
        if len(lines) < count:
            raise ValueError(f"{stamps.name} has {len(lines)} lines, for {count} frames.")
        dates = np.array(filled, "datetime64[ns]").astype(np.int64)
        known = np.flatnonzero([*map(bool, lines)])
        seconds = np.interp(np.arange(len(lines)), known, (dates - dates[0]) / 1e9)
        times = Times(np.maximum.accumulate(seconds), (dates[0] / 1e9,), "date")
    records = np.full((len(times.seconds), 30), np.nan)
    for frame, values in by_line(read_oxts_record, paths, dropped).items():
        records[frame] = values
    records[records[:, -1] == -1, 23] = np.nan  # an outage, filled in with no known accuracy
    return times, records[:, [0, 1, 5, 23]].T
