"""Finding a table in a text, below whatever title it has, and reading its rows."""

import csv
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import product
from operator import itemgetter
from typing import Any

from evgram.text import on_line
from evgram.titles import Quantity, Title, read_title

MAX_TITLE = 50  # the most lines that may stand above a table's header

Rows = dict[int, list[str]]  # by line number


@dataclass
class Table:
    header: list[str]
    rows: Rows  # none is shorter than the header
    quantities: Mapping[str, Quantity]

    def __post_init__(self) -> None:
        titles = (read_title(text, self.quantities) for text in self.header)
        found = [(title.doubt, at, title) for at, title in enumerate(titles) if title]
        self.titles, self.columns = dict[str, Title](), dict[str, int]()  # by quantity
        for doubt, at, title in sorted(found):
            first = self.titles.setdefault(title.key, title)
            used = self.columns.setdefault(title.key, at)
            tied = used != at and doubt == first.doubt and not doubt[0]
            if tied and any(row[at] != row[used] for row in self.rows.values()):
                both = f"{first.text!r} and {title.text!r}"
                raise ValueError(f"several columns could be the {title.key}: {both}. Rename one.")

    def with_units(self) -> Table:
        """If a row with no number stands below the header, add its cells to the titles."""
        line, first = next(iter(self.rows.items()), (0, ["0"]))
        if any(re.match(r"\W*(\d|nan?\b|null)", cell, re.IGNORECASE) for cell in first):
            return self
        header = [
            f"{x} ({unit})" if unit else x for x, unit in zip(self.header, first, strict=False)
        ]
        return Table(header, {at: x for at, x in self.rows.items() if at != line}, self.quantities)

    def factor(self, key: str) -> float:
        return self.titles[key].factor if key in self.titles else 1

    def read[T](
        self, read: Callable[..., T], *columns: str | int, dropped: dict[str, int] | None = None
    ) -> dict[int, T]:
        """Give each row's cells to `read`, as `by_line` does. A column that it lacks is blank."""
        width = len(self.header)
        places = [x if isinstance(x, int) else self.columns.get(x, width) for x in columns]
        cells = itemgetter(*places, width)

        def read_row(row: list[str]) -> T:
            if len(row) > width:
                raise ValueError(
                    f"it has {len(row)} cells, and the header {width}. A cell that holds the "
                    "separator, such as a decimal comma, needs double quotes."
                )
            return read(*cells([*row, ""])[:-1])

        return by_line(read_row, self.rows, dropped)


def by_line[T](
    read: Callable[[Any], T], lines: Mapping[int, Any], dropped: dict[str, int] | None = None
) -> dict[int, T]:
    """Apply `read` to the content of each numbered line. An error names the line.

    With `dropped`, bad lines are counted there and left out, unless most lines are bad.
    """
    found, first = {}, None
    for count, (line, content) in enumerate(lines.items(), 1):
        try:
            found[line] = read(content)
        except ValueError as error:
            first = first or (line, error)
            if dropped is None or count - len(found) > len(lines) / 2:
                with on_line(first[0]):
                    raise first[1] from None
    if first and dropped is not None:
        dropped[f"damaged record|s, from number {first[0]} on"] = len(lines) - len(found)
    return found


def find_table(
    text: str,
    quantities: Mapping[str, Quantity],
    needs: Collection[str],
    separators: str = ",;\t| ",
) -> Table | None:
    """Find a line that names every quantity in `needs`, and take the rows below it."""
    top = text.split("\n", MAX_TITLE)[:MAX_TITLE]
    for separator, (start, line) in product(separators, enumerate(top)):
        if re.search(r"[^\W\d]", line) and (separator in line or len(needs) == 1):
            header = cells_of(line[:100_000].removeprefix("# ").strip(" "), separator)
            named = {title.key for x in header if (title := read_title(x, quantities))}
            if named >= {*needs}:
                return table_below(text.split("\n"), start, separator, header, quantities)
    return None


def cells_of(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def table_below(
    lines: list[str],
    start: int,
    separator: str,
    header: list[str],
    quantities: Mapping[str, Quantity],
) -> Table:
    """Empty rows, remarks after #, and empty cells past the last title are passed over."""
    width = max((at + 1 for at, title in enumerate(header) if title.strip()), default=0)
    below = (f"{line}\n" for line in lines[start + 1 :])
    rows, reader = {}, csv.reader(below, delimiter=separator, skipinitialspace=True)
    for row in reader:
        row = [*map(str.strip, row)]
        if any(row) and not (
            row[0][:1] in ("#", "`") and re.match("```|#( |$)", separator.join(row))
        ):
            fits = row[:width] + [""] * (width - len(row))
            rows[start + 1 + reader.line_num] = row if any(row[width:]) else fits
    return Table([title.strip() for title in header[:width]], rows, quantities)
