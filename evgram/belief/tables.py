"""Mass tables in CSV files, as people type them and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from evgram.belief.checks import Floats
from evgram.belief.exchange import read_sets
from evgram.belief.frame import Frame
from evgram.files import staged
from evgram.text import (
    MAX_TITLE,
    NUMBER,
    QUOTED,
    by_line,
    find_table,
    number,
    on_line,
    read_text,
    rows_below,
    split,
)

COLUMNS = {"set": {"set", "focal set", "subset"}, "mass": {"mass", "m"}}
WHAT = "a table of masses"


def write(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """With the mark by which Excel knows UTF-8. A set starts with a brace, and is no formula."""
    with staged(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def read_rows(frame: Frame, path: Path) -> tuple[list[int], Floats]:
    """The sets and masses in the columns of those names."""
    if (table := find_table(_text(path), COLUMNS, COLUMNS)) is None:
        raise ValueError("no line names the columns set and mass.")
    sets = by_line(lambda cell: read_sets(frame, [cell])[0], table.column("set"))
    return sets, np.array(by_line(_mass, table.column("mass")))


def read_columns(frame: Frame, path: Path) -> tuple[list[int], Floats]:
    """The sets in the line above the numbers, and the masses (items, sets). A blank one is 0."""
    lines = _text(path).split("\n")
    filled = [n for n, line in enumerate(lines[: 2 * MAX_TITLE]) if line.strip(" \t,;|")]
    numeric = (at for at, n in enumerate(filled) if _is_numeric(lines[n]))
    if not filled:
        raise ValueError("it is empty.")
    start = filled[max(next(numeric, len(filled)) - 1, 0)]
    separator = next(
        (mark for mark in "\t;|," if len(split(lines[start], re.escape(mark))) > 1), ";"
    )
    header = next(csv.reader([lines[start]], delimiter=separator, skipinitialspace=True))
    titled = [at for at, title in enumerate(header) if title.strip()]  # not an index
    with on_line(start + 1):
        sets = read_sets(frame, [header[at] for at in titled])
    rows = rows_below(lines, start, separator, header)
    masses = by_line(lambda row: [_mass(row[at].strip() or "0") for at in titled], rows)
    return sets, np.reshape(masses, (len(rows), len(sets)))


def _is_numeric(line: str) -> bool:
    cells = re.findall(r'[^\s,;|"%]+', line)
    return sum(bool(re.fullmatch(NUMBER, cell)) for cell in cells) > len(cells) / 2


def _text(path: Path) -> str:
    """With quotes around each set in braces, whose commas a person would leave bare."""
    bare = rf'{QUOTED}|(?<![^\s,;|])(\{{[^{{}}"\n]*\}})(?![^\s,;|])'
    return re.sub(bare, lambda found: f'"{found[1]}"' if found[1] else found[0], read_text(path))


def _mass(cell: str) -> float:
    return number(cell[:-1]) / 100 if cell[-1:] == "%" else number(cell)
