"""Words, numbers and tables as people type them and spreadsheets save them."""

import csv
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from evgram.files import check_bytes

T = TypeVar("T")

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


def by_line(read: Callable[[Any], T], lines: Mapping[int, Any]) -> list[T]:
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
