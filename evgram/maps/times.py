"""Times as loggers, cameras and spreadsheets write them, and the lag between two lists of them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import filterfalse
from typing import Any, Literal, NamedTuple

import numpy as np

from evgram.belief import Floats
from evgram.text import NUMBER, UNITS

DAY = 86_400.0
SPREADSHEET_1970 = 25_569  # the day on which a spreadsheet's count reaches that year

# A date and a time in a file's name, an EXIF tag or a run of digits.
STAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_:.]?(0[1-9]|1[0-2])[-_:.]?([0-3]\d)[-_T ]?"
    r"([0-2]\d)[-_:.]?([0-5]\d)[-_:.]?([0-5]\d)(\.\d+|[-_]?\d{3}(?:\d{3})?(?!\d))?(?!\d)"
)
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d\d)?", re.IGNORECASE)
_SERIAL = re.compile(r"^(\d{5})(?:\.0*)?(?= \d+:)")  # a spreadsheet's day, before a time
_OFFSET = re.compile(r" ?\(?(?:utc|gmt) ?([-+])(\d\d?):?(\d\d)?\)?(?: \(.*\))?$", re.IGNORECASE)
_ZONE = re.compile(r":\d\d(\.\d+)? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d(:?\d\d)?)$", re.IGNORECASE)


class Times(NamedTuple):
    """Dates count from 1970, times of day from midnight, and a count from a start of its own."""

    seconds: Floats  # from the first
    starts: tuple[float, ...] = (0.0,)  # of the first: one for each order that its date may have
    kind: Literal["date", "time of day", "count"] = "count"
    zoned: bool = False  # times with no zone are taken as UTC

    def after(self, other: Times) -> float:
        """The seconds from the other's first to this one's. A count starts at a clock's first."""
        if (self.kind == "count") != (other.kind == "count"):
            return self.starts[0] if self.kind == "count" else -other.starts[0]
        lags = [own - theirs for own in self.starts for theirs in other.starts]
        if "time of day" in (self.kind, other.kind):
            lags = [(lag + DAY / 2) % DAY - DAY / 2 for lag in lags]
        return min(lags, key=abs)


def spell_out(text: str) -> str | None:
    """The `STAMP` in a text, as ISO 8601.

    >>> spell_out("VID_20240305_100001_250")
    '2024-03-05T10:00:01.250'
    """
    if not (found := STAMP.search(text)):
        return None
    fraction = f".{found[7].lstrip('-_.')}" if found[7] else ""
    return "{}-{}-{}T{}:{}:{}".format(*found.groups()) + fraction


def read_times(cells: Sequence[str], unit: str = "") -> Times:
    """Times in one spelling: numbers, times of day, or dates with their times."""
    texts = [" ".join(cell.split()) for cell in cells]
    texts = [re.sub(r"(?<=\d),(?=\d+\S*$)", ".", text) if "," in text else text for text in texts]
    if not texts or "" in texts:
        raise ValueError(f"time {texts.index('') + 1} is blank." if texts else "it has no times.")
    if STAMP.match(texts[0]) and not re.match(r"\d{4}-\d\d-\d\d.\d\d:", texts[0]):
        texts = [STAMP.sub(lambda found: str(spell_out(found[0])), text) for text in texts]
    if _OFFSET.search(texts[0]):  # pandas would take GMT+1 for an hour behind, as POSIX does
        texts = [_OFFSET.sub(_as_iso, text) for text in texts]
    if _SERIAL.match(texts[0]):
        texts = [_SERIAL.sub(lambda day: _date_of(int(day[1])), text) for text in texts]
    if re.fullmatch(NUMBER, texts[0]):
        _require(texts, NUMBER)
        return _counted(np.array([text.replace(",", ".") for text in texts], float), unit)
    # A date alone is no time, and 12:34.5 is all that Excel keeps of a time with a fraction.
    _require(texts, r"(?!\d+:\d\d\.\d+$).*\d(:\d\d|T\d{6}).*")
    return _dated(texts)


def _as_iso(offset: re.Match[str]) -> str:
    return "{}{:0>2}:{}".format(*offset.groups("00"))


def _date_of(day: int) -> str:
    return str(np.datetime64(day - SPREADSHEET_1970, "D"))


def _require(texts: list[str], pattern: str) -> None:
    if wrong := next(filterfalse(re.compile(pattern).fullmatch, texts), None):
        raise _no_time(wrong)


def _no_time(text: str) -> ValueError:
    return ValueError(f"{text[:60]!r} is not a time, such as 2024-03-05 10:00:01.5 or 12.5.")


def _counted(values: Floats, unit: str) -> Times:
    if not np.isfinite(values).all():
        raise ValueError("a time is infinite.")
    first, step = values[0], abs(np.median(np.diff(values))) if len(values) > 1 else 0
    if not unit and 20_000 < first < 80_000 and 0 < step < 0.002:  # a spreadsheet's days
        start = round((first - SPREADSHEET_1970) * DAY, 3)
        return Times((DAY * (values - first)).round(3), (start,), "date")
    skips = np.ptp(values // 100) and step < 10 and (values % 100 < 60).all()
    if not unit and skips and 1000 < first < 240_000:
        raise ValueError("its times look like hhmmss. Write them as 10:00:01, or as seconds.")
    # Since 1970, the size of a number tells its unit.
    scales = [UNITS["time"].get(unit, 1)] if unit else [1, 1e-3, 1e-6, 1e-9]
    dated = [scale for scale in scales if 3e8 < first * scale < 5e9]
    scale = (dated or scales)[0]
    seconds = (scale * (values - first)).round(3)
    return Times(seconds, (float(first * scale),), "date" if dated else "count", bool(dated))


def _dated(texts: list[str]) -> Times:
    import pandas as pd

    daily, zoned = bool(_CLOCK.fullmatch(texts[0])), bool(_ZONE.search(texts[0]))
    dates, readings = [f"1970-01-01 {text}" for text in texts] if daily else texts, []
    orders = ["year"] if re.match(r"\d{4}", dates[0]) else ["month", "day"]
    for first in orders + ["year"] * bool(re.match(r"\d\d\D\d\d\D\d\d\D", dates[0])):
        order: dict[str, Any] = {"dayfirst": first == "day", "yearfirst": first == "year"}
        stamps = pd.to_datetime(dates, format="mixed", utc=True, errors="coerce", **order)
        if stamps.isna().any():
            raise _no_time(texts[stamps.isna().argmax()])
        readings.append(((stamps - stamps[0]).total_seconds().to_numpy(), stamps[0].timestamp()))
    # Past midnight, the wrong order of day and month skips weeks.
    seconds = min((seconds for seconds, _ in readings), key=np.ptp)
    starts = tuple(start for other, start in readings if np.ptp(other) == np.ptp(seconds))
    if daily:
        return Times(np.unwrap(seconds, period=DAY), starts, "time of day", zoned)
    return Times(seconds, starts, "date", zoned)
