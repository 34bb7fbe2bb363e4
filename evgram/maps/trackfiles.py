"""Reading tracks from KITTI's OXTS folders, tables and GPX files, and reading times."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self
from xml.etree import ElementTree as ET

import numpy as np

from evgram.belief import Floats
from evgram.files import check_bytes, reading
from evgram.maps.track import Track
from evgram.text import MAX_TABLE, NUMBER, UNITS, Table, by_line, find_table, number, read_text


def _titles(names: str) -> set[str]:
    return {f"{kind}{name}" for kind in ("", "gps", "gps ", "utc ") for name in names.split(", ")}


TIME_COLUMNS = {
    "time": _titles("time, timestamp, time stamp, datetime, date time, time utc, utc, seconds, t"),
    "date": _titles("date"),
}
COLUMNS = TIME_COLUMNS | {
    "latitude": _titles("latitude, lat, latitude n s"),
    "longitude": _titles("longitude, lon, lng, long, longitude e w"),
    "latitude's side": _titles("n s, ns, latitude ref, latituderef, lat ref, lat dir"),
    "longitude's side": _titles("e w, ew, longitude ref, longituderef, lon ref, lon dir"),
    "heading": _titles("heading, course, bearing"),  # clockwise from true north
    "accuracy": _titles("accuracy, horizontal accuracy, hacc"),
}
BLANKS = "", "na", "n/a", "#n/a", "nan", "null"

_ANGLE = re.compile(rf"({NUMBER})[°o\ufffd]?(?:(?<=\D)({NUMBER})['′](?:({NUMBER})[\"'′]+)?)?")


class Times(NamedTuple):
    """A list of times. Dates count from 1970, times of day from midnight, and counts from 0."""

    seconds: Floats  # since the first time
    starts: tuple[float, ...] = (0.0,)  # the first time; several, if its date is ambiguous
    kind: Literal["date", "time of day", "count"] = "count"
    zoned: bool = False  # times with no zone are taken as UTC

    def after(self, other: Self) -> float:
        """Seconds from `other`'s first time to this one's. Counts start at the clock's first."""
        if (self.kind == "count") != (other.kind == "count"):
            return self.starts[0] if self.kind == "count" else -other.starts[0]
        lags = [own - theirs for own in self.starts for theirs in other.starts]
        if "time of day" in (self.kind, other.kind):
            lags = [(lag + DAY / 2) % DAY - DAY / 2 for lag in lags]
        return min(lags, key=abs)


def read_track(path: str | Path) -> Track:
    """Return the `Track` of the GPS fixes in a file, with times counted from the first.

    Parameters
    ----------
    path : str or Path
        A ``.gpx`` file, a KITTI drive's folder, or a table of up to 100 MB. A table has the
        columns ``time``, ``latitude`` and ``longitude``, and optionally ``heading`` (degrees
        clockwise from true north) and ``accuracy`` (metres).
    """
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
        coarse = not np.any(abs(steps[steps != 0]) < 10)
        if coarse and np.sum(moves & (steps == 0)) > len(steps) / 3:
            raise ValueError("its times are rounded, so many fixes share one. Keep the seconds.")
        if (steps <= 0).all() and (last := times.seconds[-1]):  # the newest comes first
            starts = tuple(start + last for start in times.starts)
            times = times._replace(seconds=times.seconds[::-1] - last, starts=starts)
            fixes = fixes[:, ::-1]
        return Track(times.seconds, *fixes), times


def read_oxts_record(path: Path) -> list[float]:
    """Read a record's 30 values. Some files write the last five, integers, with decimals."""
    with reading(path, "an OXTS record"):
        if len(values := read_text(path).split()) != 30:
            raise ValueError(f"it holds {len(values)} numbers, not 30.")
        return [float(value.replace(",", ".")) for value in values]


def _read_oxts(folder: Path) -> tuple[Track, Times]:
    """Read a fix for each frame, at 10 Hz if there are no timestamps. Missing ones are NaN."""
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
        written = table.column(key).items()
        cells = {n: "" if x.lower() in BLANKS else x + sides[n] for n, x in written}
        found = by_line(lambda cell: read(cell) if cell else np.nan, cells)
        return UNITS[kind][table.unit(key)] * np.array(found)

    latitude = values("latitude", "angle", lambda cell: degrees(cell, "NS"))
    longitude = values("longitude", "angle", lambda cell: degrees(cell, "EW"))
    heading = values("heading", "angle", degrees)
    yaw = np.where(heading == -1, np.nan, np.radians(90 - heading))  # a phone's "unknown"
    accuracy = values("accuracy", "length", number)
    return _times_in(table), np.array([latitude, longitude, yaw, accuracy])


def read_time_list(path: Path, frames: Sequence[str]) -> Times:
    """Read a table of frames and times, or one time on each line in the frames' order."""
    columns = TIME_COLUMNS | {"frame": {"frame", "file", "filename", "file name", "image", "name"}}
    with reading(path, "the frames' times"):
        text = read_text(path, errors="replace")
        if table := find_table(text, columns, ["time"]):
            times = _times_in(table)
        else:
            lines = [line for line in text.split("\n") if line.strip(" ;,")]
            times = read_times([line.strip(' "\t;,') for line in lines])
        if table and "frame" in table.columns:
            rows, numbers = dict[str | int, int](), dict[str, int]()
            for row, cell in enumerate(table.column("frame").values()):
                name = re.sub(r".*[/\\]|\.[a-zA-Z]\w+$", "", cell)
                if rows.setdefault(int(name) if name.isdecimal() else name.lower(), row) != row:
                    raise ValueError(f"it lists the frame {cell} twice.")
            for name in frames:  # also match by number, as a spreadsheet drops leading zeros
                digits = re.search(r"(\d+)\D*$", name)
                at = rows.get(name.lower(), rows.get(int(digits[1]) if digits else ""))
                if at is None:
                    raise ValueError(f"it has no row for the frame {name}.")
                numbers[name] = at
            return times._replace(seconds=times.seconds[[*numbers.values()]])
        if len(times.seconds) != len(frames):
            raise ValueError(f"it has {len(times.seconds)} times, for {len(frames)} frames.")
        return times


def _times_in(table: Table) -> Times:
    """Read a table's times, joining its date column to its time column."""
    if table.columns.keys().isdisjoint(TIME_COLUMNS):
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
        return number(cell)  # which raises the usual error
    whole, minutes, seconds = (number(part or "0") for part in found.groups())
    negative = found[1].startswith("-")
    if not (0 <= minutes < 60 and 0 <= seconds <= 60) or (negative and side and side == sides[0]):
        raise ValueError(f"{cell!r} is not an angle.")
    size = abs(whole) + minutes / 60 + seconds / 3600
    return -size if negative or (side and side == sides[1]) else size


DAY = 86_400.0
SPREADSHEET_1970 = 25_569  # the serial number of 1 January 1970 in a spreadsheet

# A date and a time in a file's name, an EXIF tag or a run of digits.
_STAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_:.]?(0[1-9]|1[0-2])[-_:.]?([0-3]\d)[-_T ]?"
    r"([0-2]\d)[-_:.]?([0-5]\d)[-_:.]?([0-5]\d)(\.\d+|[-_]?\d{3}(?:\d{3})?(?!\d))?(?!\d)"
)
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d\d)?", re.IGNORECASE)
_SERIAL = re.compile(r"^(\d{5})(?:\.0*)?(?= \d+:)")  # a spreadsheet's day, before a time
_OFFSET = re.compile(r" ?\(?(?:utc|gmt) ?([-+])(\d\d?):?(\d\d)?\)?(?: \(.*\))?$", re.IGNORECASE)
_ZONE = re.compile(r":\d\d(\.\d+)? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d(:?\d\d)?)$", re.IGNORECASE)


def find_timestamp(text: str) -> str | None:
    """Find a date and time in a text such as a file's name, and write it as ISO 8601.

    >>> find_timestamp("VID_20240305_100001_250")
    '2024-03-05T10:00:01.250'
    """
    if not (found := _STAMP.search(text)):
        return None
    fraction = f".{found[7].lstrip('-_.')}" if found[7] else ""
    return "{}-{}-{}T{}:{}:{}".format(*found.groups()) + fraction


def read_times(cells: Sequence[str], unit: str = "") -> Times:
    """Read times that are all written alike: as numbers, times of day, or dates with times."""
    texts = [" ".join(cell.split()) for cell in cells]
    texts = [re.sub(r"(?<=\d),(?=\d+\S*$)", ".", text) if "," in text else text for text in texts]
    if not texts or "" in texts:
        raise ValueError(f"time {texts.index('') + 1} is blank." if texts else "it has no times.")
    if _STAMP.match(texts[0]) and not re.match(r"\d{4}-\d\d-\d\d.\d\d:", texts[0]):
        texts = [_STAMP.sub(lambda found: str(find_timestamp(found[0])), text) for text in texts]
    if _OFFSET.search(texts[0]):  # pandas would take GMT+1 for an hour behind, as POSIX does
        iso = "{}{:0>2}:{}"
        texts = [_OFFSET.sub(lambda zone: iso.format(*zone.groups("00")), text) for text in texts]
    if _SERIAL.match(texts[0]):
        day_zero = np.datetime64(-SPREADSHEET_1970, "D")
        texts = [_SERIAL.sub(lambda day: str(day_zero + int(day[1])), text) for text in texts]
    if re.fullmatch(NUMBER, texts[0]):
        _require(texts, NUMBER)
        return _from_numbers(np.array([text.replace(",", ".") for text in texts], float), unit)
    # A date alone is no time, and 12:34.5 is all that Excel keeps of a time with a fraction.
    _require(texts, r"(?!\d+:\d\d\.\d+$).*\d(:\d\d|T\d{6}).*")
    return _from_dates(texts)


def _require(texts: list[str], pattern: str) -> None:
    if wrong := next(filterfalse(re.compile(pattern).fullmatch, texts), None):
        raise _no_time(wrong)


def _no_time(text: str) -> ValueError:
    return ValueError(f"{text[:60]!r} is not a time, such as 2024-03-05 10:00:01.5 or 12.5.")


def _from_numbers(values: Floats, unit: str) -> Times:
    if not np.isfinite(values).all():
        raise ValueError("a time is infinite.")
    first, step = values[0], abs(np.median(np.diff(values))) if len(values) > 1 else 0
    if not unit and 20_000 < first < 80_000 and 0 < step < 0.002:  # a spreadsheet's days
        start = round((first - SPREADSHEET_1970) * DAY, 3)
        return Times((DAY * (values - first)).round(3), (start,), "date")
    skips = np.ptp(values // 100) and step < 10 and (values % 100 < 60).all()
    if not unit and skips and 1000 < first < 240_000:
        raise ValueError("its times look like hhmmss. Write them as 10:00:01, or as seconds.")
    # If the numbers count from 1970, their size tells their unit.
    scales = [UNITS["time"].get(unit, 1)] if unit else [1, 1e-3, 1e-6, 1e-9]
    dated = [scale for scale in scales if 3e8 < first * scale < 5e9]
    scale = (dated or scales)[0]
    seconds = (scale * (values - first)).round(3)
    return Times(seconds, (float(first * scale),), "date" if dated else "count", bool(dated))


def _from_dates(texts: list[str]) -> Times:
    import pandas as pd  # slow to import

    daily, zoned = bool(_CLOCK.fullmatch(texts[0])), bool(_ZONE.search(texts[0]))
    dates, readings = [f"1970-01-01 {text}" for text in texts] if daily else texts, []
    orders = ["year"] if re.match(r"\d{4}", dates[0]) else ["month", "day"]
    for first in orders + ["year"] * bool(re.match(r"\d\d\D\d\d\D\d\d\D", dates[0])):
        order: dict[str, Any] = {"dayfirst": first == "day", "yearfirst": first == "year"}
        stamps = pd.to_datetime(dates, format="mixed", utc=True, errors="coerce", **order)
        if stamps.isna().any():
            raise _no_time(texts[stamps.isna().argmax()])
        readings.append(((stamps - stamps[0]).total_seconds().to_numpy(), stamps[0].timestamp()))
    # Take the shortest drive: with day and month swapped, midnight would jump by weeks.
    seconds = min((seconds for seconds, _ in readings), key=np.ptp)
    starts = tuple(start for other, start in readings if np.ptp(other) == np.ptp(seconds))
    if daily:
        return Times(np.unwrap(seconds, period=DAY), starts, "time of day", zoned)
    return Times(seconds, starts, "date", zoned)
