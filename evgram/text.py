"""Words, numbers, tables and named values, as people type them and programs save them."""

import csv
import difflib
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evgram.files import check_bytes

MAX_TABLE, MAX_LIST = 100_000_000, 1_000_000  # bytes: of a track or rules; of a camera or classes
MAX_TITLE = 50  # the most lines that may stand above a table's header

NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
QUOTED = r'"(?:[^"]|"")*"'
UNITS: dict[str, dict[str, float]] = {  # in metres, degrees or seconds
    "length": {"": 1, "m": 1, "metres": 1, "meters": 1, "cm": 0.01, "mm": 0.001, "ft": 0.3048},
    "angle": {"": 1, "deg": 1, "degrees": 1, "rad": 180 / math.pi, "radians": 180 / math.pi},
    "time": {"": 1, "s": 1, "sec": 1, "seconds": 1, "min": 60, "ms": 1e-3, "us": 1e-6, "ns": 1e-9},
    "pixels": {"": 1, "px": 1, "pixels": 1},
    "pure": {"": 1},
}
_SPELLINGS = {"μs": "us", "millis": "ms", "milliseconds": "ms", "minutes": "min", "feet": "ft"}


def read_text(path: Path, limit: int = MAX_TABLE, errors: str = "strict") -> str:
    """Read a UTF-8 file. If only its numbers matter, `errors="replace"` lets other bytes pass."""
    check_bytes(path.stat().st_size, limit)
    text = path.read_text("utf-8-sig", errors)
    if text.count("\0") > len(text) / 4:
        raise ValueError("it is binary, or its encoding is UTF-16. Save it as UTF-8 text.")
    return unicodedata.normalize("NFC", text)


def plain(words: str) -> str:
    """Lower-case words with single spaces, so that "Traffic_Sign" matches "traffic sign"."""
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", words).casefold()))


def number(cell: str) -> float:
    """A finite number, with a decimal point or a decimal comma."""
    text = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or "_" in text:
        raise ValueError(f"{cell.strip()[:60]!r} is not a decimal number.")
    return value


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def unquote(text: str) -> str:
    text = text.strip()
    return text[1:-1].replace('""', '"') if re.fullmatch(QUOTED, text) else text


def split(text: str, separator: str) -> list[str]:
    """Split at a regular expression, except inside double quotes. The quotes are kept."""
    found = re.finditer(f"{QUOTED}|(?P<cut>{separator})", text, re.IGNORECASE)
    ends = [0, *(end for match in found if match["cut"] for end in match.span()), len(text)]
    return [text[start:end].strip() for start, end in zip(ends[::2], ends[1::2], strict=True)]


def name_and_unit(title: str) -> tuple[str, str]:
    """Separate a column's title into its name and its unit. Remarks in brackets are dropped.

    >>> name_and_unit("Heading [rad]"), name_and_unit("time_ms"), name_and_unit("Time (UTC)")
    (('heading', 'rad'), ('time', 'ms'), ('time', ''))
    """
    words, name = plain(title).split(), plain(re.split(r"[(\[]", title)[0])
    unit = _SPELLINGS.get(words[-1], words[-1]) if len(words) > 1 else ""
    if not any(unit in units for units in UNITS.values()):
        return name, ""
    return name.removesuffix(f" {words[-1]}") if unit else name, unit


@contextmanager
def on_line(line: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from None


def by_line[T](read: Callable[[Any], T], lines: Mapping[int, Any]) -> list[T]:
    """Apply `read` to the content of each numbered line. An error names the line."""
    found = []
    for line, content in lines.items():
        try:
            found.append(read(content))
        except ValueError:
            with on_line(line):
                raise
    return found


class Table(NamedTuple):
    header: list[str]
    columns: dict[str, int]  # the position of each wanted column that was found
    rows: dict[int, list[str]]  # by line number

    def column(self, key: str) -> dict[int, str]:
        """A column's cells by line number. They are blank if the table lacks the column."""
        if (at := self.columns.get(key)) is None:
            return dict.fromkeys(self.rows, "")
        return {line: row[at].strip() for line, row in self.rows.items()}

    def unit(self, key: str) -> str:
        return name_and_unit(self.header[self.columns[key]])[1] if key in self.columns else ""


def find_table(
    text: str,
    titles: Mapping[str, Collection[str]],
    needs: Collection[str],
    ragged: bool = False,
    separators: str = ",;\t| ",
) -> Table | None:
    """Find the first line that names every column in `needs`, and read the table below it.

    `titles` lists the accepted titles of each column. Rows may end early only if `ragged`.
    """
    lines = text.split("\n")
    for start, separator in ((n, s) for n in range(min(len(lines), MAX_TITLE)) for s in separators):
        header: list[str] = next(
            _reader([lines[start][:100_000].removeprefix("# ").strip(" ")], separator), []
        )
        names = [{plain(title), name_and_unit(title)[0]} for title in header]
        found = {
            key: [at for at, name in enumerate(names) if not name.isdisjoint(known)]
            for key, known in titles.items()
        }
        if all(found[key] for key in needs):
            break
    else:
        return None
    if twice := [key for key, places in found.items() if len(places) > 1]:
        raise ValueError(f"several columns could be the {twice[0]}. Rename all but one.")
    columns = {key: places[0] for key, places in found.items() if places}
    return Table(header, columns, rows_below(lines, start, separator, header, ragged))


def rows_below(
    lines: list[str], start: int, separator: str, header: list[str], ragged: bool = False
) -> dict[int, list[str]]:
    """The rows under a header, by line number. Empty ones, and remarks after #, are passed over."""
    width = max((at + 1 for at, title in enumerate(header) if title.strip()), default=0)
    rows, reader = {}, _reader((f"{line}\n" for line in lines[start + 1 :]), separator)
    for row in reader:
        line, joined = start + 1 + reader.line_num, "".join(row).strip()
        if not joined or (joined[0] in "#`" and re.match("```|#( |$)", separator.join(row))):
            continue
        if "".join(row[width:]).strip() or (len(row) < width and not ragged):
            raise ValueError(
                f"line {line} has {len(row)} cells, and the header {width}. A cell that holds "
                "the separator, such as a decimal comma, needs double quotes."
            )
        rows[line] = row[:width] + [""] * (width - len(row))
    return rows


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


_BREAK = re.compile(r"""[{}]|</\w+>|(?:,|(?<=\d) )(?= *["']?[^\W\d]\w{0,40}["']? *[:=])""")
_NAME = re.compile(r"""[\s"'*-]*([^\W\d][^:=;,\t|]{0,80}?)["']?(?:\s*[:=;,\t|]|\s+(?=[-+.\d])|$)""")
_UNIT = re.compile(r"(?<![^\W\d])[^\W\d]{2,}|m\b")
_IN_UNITS = {"length": " in metres", "angle": " in degrees", "pixels": " in pixels"}
_MATRIX = "type id", "rows", "cols", "dt"  # beside `data`, in OpenCV's and ROS's matrices


class Field(NamedTuple):
    line: int
    unit: str  # if its name ends in one
    text: str


class Fields(dict[str, list[Field]]):
    """A text's values by name. It records which were read, to report misspelt names."""

    def __init__(self, text: str, names: Mapping[str, str]) -> None:
        """Parse a text. `names` gives the other spellings of each name, between commas."""
        usual = {other: name for name, others in names.items() for other in others.split(", ")}
        self._known, self._read, current = names.keys() | usual.keys(), set[str](), list[Field]()
        for line, row in enumerate(text.split("\n"), 1):
            row = re.sub(r"#.*|//.*|```.*|<[?!].*|^%.*|!!\S+", "", row)
            for piece in _BREAK.split(re.sub(r"<(\w+)[^<>]*>", r"{\1:", row)):
                found = _NAME.match(piece := piece.rstrip())
                name, unit = name_and_unit(found[1]) if found else ("data", "")
                rest = piece[found.end() :] if found else piece
                if name == "data" and current and not re.fullmatch(r"\s*\[+\D+\]+", rest):
                    current[-1] = current[-1]._replace(text=f"{current[-1].text} {rest}")
                elif name not in ("data", "", *_MATRIX):
                    current = self.setdefault(usual.get(name, name), [])
                    current.append(Field(line, unit, rest))

    def words(self, name: str) -> str:
        self._read.add(name)
        return " ".join(plain(field.text) for field in self.get(name, []))

    def numbers(self, name: str, kind: str, *counts: int) -> list[float]:
        """A name's numbers in metres, degrees or pixels. `counts` says how many there may be."""
        self._read.add(name)
        first, *others = (_numbers(name, field, kind, counts) for field in self[name])
        if any(other != first for other in others):
            lines = " and ".join(str(field.line) for field in self[name])
            raise ValueError(f"lines {lines} each give `{name}`. Keep one camera in a file.")
        return first

    def number(self, name: str, kind: str, default: float) -> float:
        return self.numbers(name, kind, 1)[0] if name in self else default

    def matrix(self, name: str, rows: int, columns: int) -> np.ndarray:
        return np.reshape(self.numbers(name, "length", rows * columns), (rows, columns))

    def pair(self, name: str, parts: tuple[str, str], kind: str) -> tuple[float, float] | None:
        """Two numbers, given under one name or under a name each."""
        if name in self:
            first, second = self.numbers(name, kind, 2)
            return first, second
        if self.keys().isdisjoint(parts):
            return None
        return self.numbers(parts[0], kind, 1)[0], self.numbers(parts[1], kind, 1)[0]

    def rename(self, old: str, new: str, test: Callable[[float], bool]) -> None:
        """Rename the fields called `old` that hold a single number which passes `test`."""
        for field in [*self.get(old, [])]:
            with suppress(ValueError):
                if test(*_numbers(old, field, "pixels", [1])):
                    self.setdefault(new, []).append(field)
                    self[old].remove(field)
        if not self.get(old):
            self.pop(old, None)

    def check_all_read(self, remarks: Collection[str], strict: bool) -> None:
        """Refuse unread numbers: all of them if `strict`, or else those that look misspelt.

        Lines above the first one that was read are taken for a title.
        """
        first = min((self[name][0].line for name in self._read & self.keys()), default=math.inf)
        for name, (field, *_) in self.items():
            numeric = re.match(rf"[\s\[(\"']*{NUMBER}", field.text)
            if name in self._read or name in remarks or not numeric:
                continue
            near = difflib.get_close_matches(name, self._known, 1, 0.8)
            near += [word for word in name.split() if strict and word in self._known]
            if name in self._known:
                raise ValueError(f"line {field.line}: `{name}` clashes with another line.")
            if (near and (strict or len(name) < 9)) or (strict and field.line > first):
                cure = f"Did you mean `{near[0]}`?" if near else "Put # before it."
                raise ValueError(f"line {field.line}: `{name}` is not known. {cure}")


def _numbers(name: str, field: Field, kind: str, counts: Collection[int]) -> list[float]:
    given = field.text.strip(" ,;\t")
    units = ({*map(plain, _UNIT.findall(given))} | {field.unit}) - {""} or {""}
    with on_line(field.line):
        if len(units) == 1 and units <= UNITS[kind].keys():
            for cells in _readings(_UNIT.sub(" ", given), lengths=kind == "length"):
                if len(cells) in counts:
                    return [UNITS[kind][min(units)] * number(cell) for cell in cells]
        count = " or ".join(map(str, counts))
        unit = _IN_UNITS.get(kind, "")
        what = f"number{unit}" if count == "1" else f"numbers{unit}, with spaces between them"
        raise ValueError(f"`{name}` takes {count} {what}; got {given[:60]!r}.")


def _readings(text: str, lengths: bool) -> list[list[str]]:
    """The ways to cut a text into numbers, likeliest first, since a comma may be decimal."""
    bare = re.sub(r"""[][()"'|;:=°\ufffd]|(?<!\S)- """, " ", text).strip(", \t")
    decimal = re.sub(r",(?!\d)|(?<!\d),", " ", bare).split()
    listed = bare.replace(",", " ").split()
    if re.fullmatch(rf"\W*\({NUMBER}\)\W*", text) and len(decimal) == 1:  # (5) may mean −5
        return [listed] * (len(listed) > 1)
    packed = len(decimal) == 1 and "[" in text
    if "." in bare or packed or any(cell.count(",") > 1 for cell in decimal):
        return [listed]
    return [decimal] if lengths and len(listed) == 2 else [decimal, listed]  # 1,5 is not 1 and 5
