"""Tracks from KITTI's OXTS folders, CSV tables and GPX files."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree as ET

import numpy as np

from evgram.belief import Floats
from evgram.files import check_bytes, reading
from evgram.maps.times import Times, read_times
from evgram.maps.track import Track
from evgram.text import MAX_TABLE, NUMBER, UNITS, Table, by_line, find_table, number, read_text


def _titles(names: str) -> set[str]:
    return {f"{kind}{name}" for kind in ("", "gps", "gps ", "utc ") for name in names.split(", ")}


CLOCK = {
    "time": _titles("time, timestamp, time stamp, datetime, date time, time utc, utc, seconds, t"),
    "date": _titles("date"),
}
COLUMNS = CLOCK | {
    "latitude": _titles("latitude, lat, latitude n s"),
    "longitude": _titles("longitude, lon, lng, long, longitude e w"),
    "latitude's side": _titles("n s, ns, latitude ref, latituderef, lat ref, lat dir"),
    "longitude's side": _titles("e w, ew, longitude ref, longituderef, lon ref, lon dir"),
    "heading": _titles("heading, course, bearing"),  # clockwise from true north
    "accuracy": _titles("accuracy, horizontal accuracy, hacc"),
}
BLANKS = "", "na", "n/a", "#n/a", "nan", "null"

_ANGLE = re.compile(rf"({NUMBER})[°o\ufffd]?(?:(?<=\D)({NUMBER})['′](?:({NUMBER})[\"'′]+)?)?")


def read_track(path: str | Path) -> Track:
    """A `.gpx` file, a table of fixes, or a KITTI drive's folder."""
    return read_fixes(path)[0]


def read_fixes(path: str | Path) -> tuple[Track, Times]:
    """The track, and its times on the receiver's clock."""
    path = Path(path).expanduser()
    if path.is_dir():
        return _read_oxts(path / "oxts" if (path / "oxts").is_dir() else path)
    with reading(path, "a GPS track"):
        times, fixes = _read_gpx(path) if path.suffix.lower() == ".gpx" else _read_table(path)
        fixes[:2, (fixes[:2] == 0).all(axis=0)] = np.nan  # what a receiver logs with no fix
        steps, moves = np.diff(times.seconds), np.diff(fixes[:2]).any(axis=0)
        if np.sum(moves & (steps == 0)) > len(steps) / 3 and not np.any(
            abs(steps[steps != 0]) < 10
        ):
            raise ValueError(
                "its times are rounded, so that many fixes share one. Keep the seconds."
            )
        if (steps <= 0).all() and (last := times.seconds[-1]):  # the newest comes first
            starts = tuple(start + last for start in times.starts)
            times = times._replace(seconds=times.seconds[::-1] - last, starts=starts)
            fixes = fixes[:, ::-1]
        return Track(times.seconds, *fixes), times


def read_oxts_record(path: Path) -> list[float]:
    """Its 30 values. The last five are whole numbers, which some files write with decimals."""
    with reading(path, "an OXTS record"):
        if len(values := read_text(path).split()) != 30:
            raise ValueError(f"it holds {len(values)} numbers, not 30.")
        return [float(value.replace(",", ".")) for value in values]


def _read_oxts(folder: Path) -> tuple[Track, Times]:
    """One fix a frame, at 10 Hz if there are no timestamps. An absent record is unmeasured."""
    paths = {int(p.stem): p for p in (folder / "data").glob("*.txt") if p.stem.isdecimal()}
    if not paths:
        raise FileNotFoundError(f"{folder}: no OXTS records in data/.")
    times = Times(np.arange(max(paths) + 1) / 10)
    if (stamps := folder / "timestamps.txt").exists():
        with reading(stamps, "KITTI's timestamps"):
            lines = [line.strip() for line in read_text(stamps).splitlines() if line.strip()]
            if len(lines) < len(times.seconds):
                raise ValueError(f"it has {len(lines)} lines, for {len(times.seconds)} frames.")
            dates = np.array(lines, "datetime64[ns]").astype(np.int64)
            seconds = np.maximum.accumulate((dates - dates[0]) / 1e9)
            times = Times(seconds, (dates[0] / 1e9,), "date")
    records = np.full((len(times.seconds), 30), np.nan)
    for frame, path in paths.items():
        records[frame] = read_oxts_record(path)
    records[records[:, -1] == -1, 23] = np.nan  # an outage, filled in with no known accuracy
    with reading(folder, "a GPS track"):
        return Track(times.seconds, *records[:, [0, 1, 5, 23]].T), times


def _read_gpx(path: Path) -> tuple[Times, Floats]:
    check_bytes(path.stat().st_size, MAX_TABLE)
    points = ET.parse(path).findall(".//{*}trkpt")
    if not points:
        raise ValueError("it has no <trkpt>; a route or waypoints are not a track.")
    fixes = np.array([[number(p.attrib[name]) for p in points] for name in ("lat", "lon")])
    return read_times([point.findtext("{*}time", "") for point in points]), fixes


def _read_table(path: Path) -> tuple[Times, Floats]:
    table = find_table(read_text(path, errors="replace"), COLUMNS, ["latitude", "longitude"])
    if table is None:
        raise ValueError("no line names the columns latitude and longitude.")
    digit = re.compile(r"\d").search
    rows = {line: row for line, row in table.rows.items() if digit("".join(row))}
    if not (table := table._replace(rows=rows)).rows:  # a row of units has no digit
        raise ValueError("it needs one or more fixes.")

    def values(key: str, kind: str, read: Callable[[str], float]) -> Floats:
        if table.unit(key) not in UNITS[kind]:
            raise ValueError(f"the {key} cannot be in {table.unit(key)}.")
        sides = table.column(f"{key}'s side")
        cells = {
            n: "" if x.lower() in BLANKS else x + sides[n] for n, x in table.column(key).items()
        }
        found = by_line(lambda cell: read(cell) if cell else np.nan, cells)
        return UNITS[kind][table.unit(key)] * np.array(found)

    latitude = values("latitude", "angle", lambda cell: degrees(cell, "NS"))
    longitude = values("longitude", "angle", lambda cell: degrees(cell, "EW"))
    heading = values("heading", "angle", degrees)
    yaw = np.where(heading == -1, np.nan, np.radians(90 - heading))  # a phone's "unknown"
    accuracy = values("accuracy", "length", number)
    return times_in(table), np.array([latitude, longitude, yaw, accuracy])


def times_in(table: Table) -> Times:
    """From the columns of `CLOCK`."""
    if table.columns.keys().isdisjoint(CLOCK):
        raise ValueError(f"it needs a column time, but has {table.header}.")
    pairs = zip(table.column("date").values(), table.column("time").values(), strict=True)
    return read_times([f"{date} {time}" for date, time in pairs], table.unit("time"))


def degrees(cell: str, sides: str = "") -> float:
    """Decimal degrees, or degrees, minutes and seconds. The second of the `sides` is negative.

    >>> degrees("33° 52' 30\\" S", "NS"), degrees("8,25°")
    (-33.875, 8.25)
    """
    with suppress(ValueError):
        return number(cell)
    text = "".join(unicodedata.normalize("NFKC", cell).replace("−", "-").split())
    side = next((side for side in sides if side in (text[:1].upper(), text[-1:].upper())), "")
    if not (found := _ANGLE.fullmatch(text.strip(side + side.lower()))):
        return number(cell)  # for its error
    whole, minutes, seconds = (number(part or "0") for part in found.groups())
    negative = found[1].startswith("-")
    if not (0 <= minutes < 60 and 0 <= seconds <= 60) or (negative and side and side == sides[0]):
        raise ValueError(f"{cell!r} is not an angle.")
    size = abs(whole) + minutes / 60 + seconds / 3600
    return -size if negative or (side and side == sides[1]) else size
