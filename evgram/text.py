"""Text, words and numbers, as people type them and programs save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evgram.files import check_bytes, check_packed

MAX_TABLE, MAX_LIST = 100_000_000, 1_000_000  # bytes: of a track or rules; of a camera or classes
ENCODINGS = "utf-8", "cp1252", "latin-1"  # the last fills the five gaps of Windows-1252
WORKBOOKS = b"PK\3\4", b"\xd0\xcf\x11\xe0"  # the first bytes of .xlsx and .ods, and of .xls

NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
QUOTED = r'"(?:[^"]|"")*"'


def read_text(path: Path, limit: int = MAX_TABLE) -> str:
    """Read UTF-8, UTF-16 or Windows-1252; or a workbook, with a tab between its cells."""
    from bs4 import UnicodeDammit  # it tries encodings in order, where a detector would guess

    check_bytes(path.stat().st_size, limit)
    if (content := path.read_bytes()).startswith(WORKBOOKS):
        text = _first_sheet(path)
    else:  # given no bytes, it would log that it failed
        text = UnicodeDammit(content or b"\n", user_encodings=ENCODINGS).unicode_markup or ""
    if text.count("\0") > len(text) / 4:
        raise ValueError("it is not text. Save it as UTF-8.")
    return unicodedata.normalize("NFC", io.StringIO(text, newline=None).read())


def _first_sheet(path: Path) -> str:
    from python_calamine import load_workbook

    check_packed(path, MAX_TABLE)
    with path.open("rb") as file, load_workbook(file) as book:
        sheets = (book.get_sheet_by_name(x, load_merged_cells=False) for x in book.sheet_names)
        rows = next(filter(None, (sheet.to_python(False) for sheet in sheets)), None)
    csv.writer(text := io.StringIO(), "excel-tab").writerows(rows or [])
    return text.getvalue()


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


@contextmanager
def on_line(line: int) -> Iterator[None]:
    """Add a line's number to an error. It is 0 if the format's library does not tell it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {line}: {error}" if line else error) from None
