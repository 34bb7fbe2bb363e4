"""What the title of a column or a value says: which quantity it is, and how it is qualified.

Every reader keeps one rule. A word that qualifies a value in use, such as a unit, a hemisphere or
a direction, is understood or is refused by name. It is understood as a factor: west is −1.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from evgram.text import plain

MAX_WORDS = 12  # a longer text is a remark, and no title

Factors = dict[str, float]


def factors(words: Mapping[str, float]) -> Factors:
    """Give each of the words between spaces its factor."""
    return {word: factor for alike, factor in words.items() for word in alike.split()}


METRES = factors(
    {"metres metre meter meters m": 1, "km": 1000, "ft foot feet": 0.3048, "in inch inches": 0.0254}
    | {"cm centimetres centimeters": 0.01, "mm millimetres millimeters": 0.001}
)
DEGREES = factors({"degrees degree degs deg": 1, "rad rads radian radians": 180 / math.pi})
SECONDS = factors(
    {"s sec secs second seconds": 1, "min mins minute minutes": 60, "h hour hours": 3600}
    | {"ms msec msecs milli millis millisecond milliseconds": 1e-3}
    | {"us μs usec micros microseconds": 1e-6, "ns nsec nanos nanoseconds": 1e-9}
)
PIXELS = factors({"pixels pixel px": 1})
UNITS = {*METRES, *DEGREES, *SECONDS, *PIXELS, "percent"}
DIRECTIONS = {*"nsew", "north", "south", "east", "west", "up", "down", "left", "right"}
NEUTRAL = {"gps", "gnss", "location", "position", "camera", "value", "angle", "decimal", "of"}
# Outside brackets, any other word makes the title that of another quantity, as "heading error" is.
_QUALIFYING = UNITS | DIRECTIONS | NEUTRAL | {"magnetic", "local", "bgr"}

OFFSET = r"(?:utc|gmt) ?([-+])(\d\d?):?(\d\d)?"
REGION = r"(?:africa|america|asia|atlantic|australia|europe|indian|pacific|us)/[\w/-]+"
ZONE = rf"{OFFSET}|[-+]\d\d:\d\d|{REGION}"
_SPELLINGS = {
    rf"(?i){ZONE}": " utc ",  # `read_times` finds these in the title
    r"(?i)(?<![a-z])(?:(?:yyyy|yy|mm|dd|hh|ss)[-/:.t]?){2,}(?:ms|[sf0]*)z?|iso ?8601": " format ",
    r"(?i)(?<![a-z])(?:n\+?/s|e\+?/w|wgs ?84)(?![a-z])": " signed ",
    r"(?<!\w)-(?=[NSEW]\b)": " minus ",
    r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{3})|(?<=^gps)": " ",  # GPSLatitude, hAcc
    "[°º]": " deg ",
    "%": " percent ",
}


@lru_cache(maxsize=4096)
def words_of(title: str) -> tuple[str, ...]:
    """A title's words. "In" stays only at the end, where it means inches.

    >>> words_of("GPSLongitude (°W)"), words_of("height in cm")
    (('gps', 'longitude', 'deg', 'w'), ('height', 'cm'))
    """
    for pattern, spelling in _SPELLINGS.items():
        title = re.sub(pattern, spelling, title)
    return tuple(re.sub(r"\bin (?=\w)", "", plain(title)).split())


class Quantity:
    """Its names, with commas between equal ones and semicolons before those that are less sure."""

    def __init__(self, names: str, *qualifiers: Factors) -> None:
        groups = enumerate(names.replace(" ", "").split(";"))
        self.ranks = {name: rank for rank, group in groups for name in group.split(",")}
        self.factors = {word: factor for one in qualifiers for word, factor in one.items()}
        self.unit = next((x for x in ("metres", "degrees", "pixels") if x in self.factors), "")


class Title(NamedTuple):
    text: str
    key: str  # of its quantity
    qualifiers: Mapping[str, float | None] = {}  # None for a word that is not understood
    rank: int = 0
    unit: str = ""  # the usual one

    @property
    def doubt(self) -> tuple[int, int, int]:
        """Of several titles for one quantity, the one with the least is used."""
        return [*self.qualifiers.values()].count(None), self.rank, len(self.qualifiers)

    @property
    def factor(self) -> float:
        """What turns a value into metres, degrees or seconds, counted in evgram's direction."""
        for word, factor in self.qualifiers.items():
            if factor is None:
                cure = f" Give it in {self.unit}, with no other word." * bool(self.unit)
                raise ValueError(f"{word!r} is not understood in {self.text!r}.{cure}")
        for kind in UNITS, DIRECTIONS:
            among = {x: word for word, x in self.qualifiers.items() if _kind(word, x) is kind}
            if len(among) > 1:
                raise ValueError(f"{self.text!r} has both {' and '.join(among.values())}.")
        return math.prod({x for x in self.qualifiers.values() if x})


def _kind(word: str, factor: float | None) -> set[str] | None:
    """The letter s is a second, unless it turns a value round."""
    return DIRECTIONS if factor == -1 else next((x for x in (UNITS, DIRECTIONS) if word in x), None)


def read_title(
    text: str, quantities: Mapping[str, Quantity], more: Sequence[str] = ()
) -> Title | None:
    """The quantity that a title names, if any. The words in `more` stood beside its value."""
    if len(text) > 20 * MAX_WORDS or len(words := words_of(text)) > MAX_WORDS:
        return None
    unbracketed, found = len(words_of(re.split(r"[(\[]", text)[0])), []
    for start, end in combinations(range(len(words) + 1), 2):
        name, outside = "".join(words[start:end]), {*words[:start], *words[end:]}
        outside &= {*words[:unbracketed]}
        for key, one in quantities.items():
            if name in one.ranks and outside - _QUALIFYING <= one.factors.keys():
                rest: Iterable[str] = *words[:start], *words[end:], *more
                qualifiers = {word: one.factors.get(word) for word in rest if word not in NEUTRAL}
                found.append(Title(text, key, qualifiers, one.ranks[name], one.unit))
    return min(found, key=lambda title: title.doubt, default=None)
