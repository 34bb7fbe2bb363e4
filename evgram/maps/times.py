"""Times as receivers, cameras and spreadsheets write them."""

import re
from collections.abc import Sequence
from datetime import timedelta, timezone, tzinfo
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np

from evgram.belief import Floats
from evgram.files import reading
from evgram.tables import Table, find_table
from evgram.text import NUMBER, read_text
from evgram.titles import OFFSET, REGION, SECONDS, ZONE, Quantity, Title, factors

DAY = 86_400.0
SPREADSHEET_1970 = 25_569  # the serial number of 1 January 1970 in a spreadsheet

_CLOCKS = factors({"utc gmt z zulu local format iso unix epoch posix elapsed since 1970": 1})
TIME_COLUMNS = {
    "time": Quantity(
        "time utc, utc time; date time; time; time stamp; utc; unix time, epoch; seconds; t",
        SECONDS,
        _CLOCKS,
    ),
    "date": Quantity("date", _CLOCKS),
    "zone": Quantity("time zone, tz; utc offset, gmt offset, time offset; zone"),
}

# A date and a time in a file's name, an EXIF tag or a run of digits.
_STAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_:.]?(0[1-9]|1[0-2])[-_:.]?([0-3]\d)[-_T ]?"
    r"([0-2]\d)[-_:.]?([0-5]\d)[-_:.]?([0-5]\d)(\.\d+|[-_]?\d{3}(?:\d{3})?(?!\d))?(?!\d)"
)
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d\d)?", re.IGNORECASE)
_ZONED = re.compile(r":\d\d(\.\d+)? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d(:?\d\d)?)$", re.IGNORECASE)
# A date alone is no time, and 12:34.5 is all that Excel keeps of a time with a fraction.
_TIME = re.compile(r"(?!\d+:\d\d\.\d+$).*\d(:\d\d|T\d{6}).*")
# What pandas misreads or refuses: a decimal comma; GMT+1, which it would take for an hour behind;
# a spreadsheet's day before a time; and a stamp that is not ISO 8601's.
_RESPELT: dict[str, Any] = {
    r"(?<=\d),(?=\d+\S*$)": ".",
    rf"(?i) ?\(?{OFFSET}\)?(?: \(.*\))?$": lambda zone: "{}{:0>2}:{}".format(*zone.groups("00")),
    r"^(\d{5})(?:\.0*)?(?= \d+:)": lambda x: str(np.datetime64(int(x[1]) - SPREADSHEET_1970, "D")),
    rf"^(?!\d{{4}}-\d\d-\d\d.\d\d:){_STAMP.pattern}": lambda found: find_timestamp(found[0]),
}


class Times(NamedTuple):
    """A list of times. Dates count from 1970, times of day from midnight, and counts from 0."""

    seconds: Floats  # since the first time; NaN for one that cannot be read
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

    def only(self, seconds: Floats) -> Self:
        """Other times on the same clock, counted from the first of them."""
        starts = tuple(start + seconds[0] for start in self.starts)
        return self._replace(seconds=(seconds - seconds[0]).round(6), starts=starts)


def find_timestamp(text: str) -> str | None:
    """Find a date and time in a text such as a file's name, and write it as ISO 8601.

    >>> find_timestamp("VID_20240305_100001_250")
    '2024-03-05T10:00:01.250'
    """
    if not (found := _STAMP.search(text)):
        return None
    fraction = f".{found[7].lstrip('-_.')}" if found[7] else ""
    return "{}-{}-{}T{}:{}:{}".format(*found.groups()) + fraction


def read_time_list(path: Path, frames: Sequence[str]) -> Times:
    """Read a table of frames and times, or one time on each line in the frames' order."""
    columns = TIME_COLUMNS | {"frame": Quantity("file, file name; image; frame; name")}
    with reading(path, "the frames' times"):
        text = read_text(path)
        tables = (find_table(text, columns, needs) for needs in (["frame", "time"], ["time"]))
        if not (table := next(filter(None, tables), None)):
            rows = enumerate((line.strip(' "\t;,') for line in text.split("\n")), 1)
            table = Table(["time"], {at: [row] for at, row in rows if row}, columns)
        times = times_in(table := table.with_units())
        if "frame" in table.columns:
            times = times._replace(seconds=times.seconds[_rows_of(frames, table)])
        if len(times.seconds) != len(frames):
            raise ValueError(f"it has {len(times.seconds)} times, for {len(frames)} frames.")
        if np.isnan(times.seconds).any():
            raise ValueError(
                f"the frame {frames[int(np.isnan(times.seconds).argmax())]} has no time."
            )
        return times


def _rows_of(frames: Sequence[str], table: Table) -> list[int]:
    """Match by name, or else by number, as a spreadsheet drops leading zeros."""
    rows, found = dict[str | int, int](), []
    for row, cell in enumerate(table.read(str, "frame").values()):
        name = re.sub(r".*[/\\]|\.[a-zA-Z]\w+$|\.0$", "", cell)
        if rows.setdefault(int(name) if name.isdecimal() else name.lower(), row) != row:
            raise ValueError(f"it lists the frame {cell} twice.")
    for name in frames:
        digits = re.search(r"(\d+)\D*$", name)
        if (at := rows.get(name.lower(), rows.get(int(digits[1]) if digits else ""))) is None:
            raise ValueError(f"it has no row for the frame {name}.")
        found.append(at)
    return found


def times_in(table: Table) -> Times:
    """Read a table's times, with the dates and zones that stand beside them or in their titles."""
    titles = [table.titles[key] for key in ("time", "date") if key in table.titles]
    if not titles:
        raise ValueError(f"it needs a column time, but has {table.header}.")
    table.factor("date")

    def joined(date: str, time: str) -> str:
        if not date or (":" not in date and not _CLOCK.match(time) and ":" in time):
            return time
        return date if _TIME.match(date) and not _CLOCK.match(time) else f"{date[:30]} {time}"

    heading = " ".join(title.text for title in titles)
    zone = re.search(rf"(?i){ZONE}", heading.replace("−", "-"))
    zone = zone or re.search("(?i)utc|gmt|local", heading)
    cells, zones = table.read(joined, "date", "time"), table.read(str, "zone")
    title = titles[0]._replace(text=heading)
    return read_times([*cells.values()], title, [x or (zone and zone[0]) for x in zones.values()])


def read_times(
    cells: Sequence[str], title: Title | None = None, zones: Sequence[Any] = ()
) -> Times:
    """Read times that are written alike: as numbers, times of day, or dates with times."""
    title, texts = title or Title("", "time"), [" ".join(cell.split()) for cell in cells]
    if not (filled := [*filter(None, texts)]):
        raise ValueError("it has no times.")
    samples = filled[:: len(filled) // 9 + 1]
    respelt = {r"^(\d\d?)(\d\d)(\d\d\b)": r"\1:\2:\3"} if "hhmmss" in title.text.lower() else {}
    for pattern, spelling in (_RESPELT | respelt).items():
        if any(map((compiled := re.compile(pattern)).search, samples)):
            texts, samples = ([compiled.sub(spelling, x) for x in xs] for xs in (texts, samples))
    counted = sum(bool(re.fullmatch(NUMBER, x)) for x in samples) > len(samples) / 2
    unit = title.factor if title.factor != 1 or title.qualifiers.keys() & SECONDS.keys() else None
    times = _from_numbers(texts, unit) if counted else _from_dates(texts, title.text.lower())
    if np.isfinite(times.seconds).sum() <= (len(filled) - 1) / 2:
        wrong = next(x for x, s in zip(texts, times.seconds, strict=True) if x and np.isnan(s))
        raise ValueError(f"{wrong[:60]!r} is not a time, such as 2024-03-05 10:00:01.5 or 12.5.")
    return _in_zones(times, zones) if any(zones) and times.kind != "count" else times


def _from_numbers(texts: list[str], unit: float | None) -> Times:
    import pandas as pd  # slow to import

    values = np.array(pd.to_numeric([x.replace(",", ".") for x in texts], errors="coerce"), float)
    values[np.isinf(values)] = np.nan
    if not len(known := values[np.isfinite(values)]):
        return Times(values)
    first, usual = known[0], np.median(known)
    step = abs(np.median(np.diff(known))) if len(known) > 1 else 0
    if not unit and 20_000 < usual < 80_000 and 0 < step < 0.002:  # a spreadsheet's days
        start = round((first - SPREADSHEET_1970) * DAY, 3)
        return Times((DAY * (values - first)).round(3), (start,), "date")
    skips = np.ptp(known // 100) and step < 10 and (known % 100 < 60).all()
    if not unit and skips and 1000 < usual < 240_000:
        raise ValueError("its times look like hhmmss. Say so in their title, or add (s) to it.")
    # If the numbers count from 1970, their size tells their unit.
    scales = [unit] if unit else [1, 1e-3, 1e-6, 1e-9]
    dated = [scale for scale in scales if 3e8 < usual * scale < 5e9]
    scale = (dated or scales)[0]
    seconds = (scale * (values - first)).round(3)
    return Times(seconds, (float(first * scale),), "date" if dated else "count", bool(dated))


def _from_dates(texts: list[str], title: str) -> Times:
    import pandas as pd

    texts = [text if _TIME.fullmatch(text) else "" for text in texts]
    sample = (filled := [*filter(None, texts)] or [""])[len(filled) // 2]
    daily, readings = bool(_CLOCK.fullmatch(sample)), []
    dates = [text and f"1970-01-01 {text}" for text in texts] if daily else texts
    orders = ["y"] if daily or re.match(r"\d{4}", sample) else ["m", "d"]
    orders += ["y"] * bool(re.match(r"\d\d\D\d\d\D\d\d\D", sample))
    stated = re.search("(yy|dd|mm)(?=[-/.]?(yy|dd|mm))", title)
    for first in [x for x in orders if stated and x in stated[0]] or orders:
        order: dict[str, Any] = {"dayfirst": first == "d", "yearfirst": first == "y"}
        stamps = pd.to_datetime(dates, format="mixed", utc=True, errors="coerce", **order)
        if stamps.isna().all():
            return Times(np.full(len(texts), np.nan))
        start = stamps.dropna()[0]
        readings.append(((stamps - start).total_seconds().to_numpy(copy=True), start.timestamp()))
    # Take the shortest drive: with day and month swapped, midnight would jump by weeks.
    spans = [np.nanmax(seconds) - np.nanmin(seconds) for seconds, _ in readings]
    shortest = [one for one, span in zip(readings, spans, strict=True) if span == min(spans)]
    (seconds, *_), starts = zip(*shortest, strict=True)
    if daily:
        known = np.isfinite(seconds)
        seconds[known] = np.unwrap(seconds[known], period=DAY)
    return Times(seconds, starts, "time of day" if daily else "date", bool(_ZONED.search(sample)))


def _in_zones(times: Times, zones: Sequence[Any]) -> Times:
    """Move times that have no zone of their own to UTC. An hour that occurs twice is no time."""
    import pandas as pd

    if times.zoned:
        return times
    ahead = np.full((len(times.starts), len(zones)), np.nan)
    for name in filter(None, {*zones}):
        zone, rows = _zone(name, times.kind == "date"), np.array(zones) == name
        for own, start in zip(ahead, times.starts, strict=True):
            local = pd.to_datetime(start + times.seconds[rows].round(), unit="s")
            utc = local.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").tz_convert(None)
            own[rows] = (local - utc).total_seconds()
    first = ahead[:, np.isfinite(ahead[0]).argmax()]
    return Times(times.seconds - ahead[0] + first[0], (*(times.starts - first),), times.kind, True)


def _zone(name: str, dated: bool) -> tzinfo:
    found = re.fullmatch(r"(?i)(?:utc|gmt|z)? ?(?:([-+]|(?=0))(\d\d?)(?::?(\d\d)|\.0)?)?", name)
    if found:
        sign, hours, minutes = found.groups("0")
        offset = timedelta(hours=int(hours), minutes=int(minutes))
        return timezone(-offset if sign == "-" else offset)
    if dated and re.fullmatch(f"(?i){REGION}", name):
        return ZoneInfo(name)
    raise ValueError(f"the zone {name!r} is not understood. Write an offset, such as UTC+1.")
