"""Masses to and from tables, CSV files and JSON, and the pieces of their display."""

from __future__ import annotations

import csv
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from html import escape
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from evgram import tables
from evgram import text as texts
from evgram.belief import transforms
from evgram.belief.checks import Floats, Focal
from evgram.belief.faint import LOG_UNDERFLOW
from evgram.belief.frame import Frame, ProductFrame, Subset
from evgram.belief.transforms import View
from evgram.files import staged
from evgram.titles import Quantity

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1  # of the JSON text
MAX_LISTED = 32  # sets in a repr
MAX_ROWS = 20  # sets or labels in an HTML table or a plot
BAR_LEGEND = "Bars are solid up to belief, pale up to plausibility."
_COLUMNS = {
    "set": Quantity("set, focal set, subset"),
    "mass": Quantity("mass; m", {"percent": 0.01, "a": 1, "0": 1, "1": 1}),  # as in m(A), or (0-1)
}


def read_table(frame: Frame, values: Any, view: View, batch: bool) -> Focal:
    """The masses behind a view: an array by bit set, or a mapping from subsets."""
    labels = len(frame)
    if isinstance(values, Mapping):
        values = _tabulate(frame, values, view)
    table = np.array(values, float)
    fits = (table.ndim > 1) == batch and table.shape[-1:] == (1 << labels,)
    if not fits or not np.isfinite(table).all():
        raise ValueError(
            f"A table's last axis has a finite number for each of the 2^{labels} "
            f"subsets; got the shape {table.shape}. Those of batches are (items, subsets)."
        )
    return transforms.Lattice(labels).focal(transforms.from_table(table, view, labels))


def _tabulate(frame: Frame, values: Mapping[Subset, float], view: View) -> Floats:
    """Masses that are left out are 0, and weights 1. Other views may leave out ∅ and Ω."""
    given = {frame.bits(subset): value for subset, value in values.items()}
    table = transforms.dense({}, len(frame), ()) + {"m": 0, "w": 1, "v": 1}.get(view, np.nan)
    if view in ("bel", "pl", "b", "q"):
        table[[0, -1]] = (1, np.nan) if view == "q" else (0, 1)
    table[list(given)] = list(given.values())
    if np.isnan(table).any():
        raise ValueError(f"Give {view} of {frame.describe(int(np.isnan(table).argmax()))} too.")
    return table


def read_weights(frame: Frame, weights: Mapping[Subset, Any], log: bool, batch: bool) -> Focal:
    """The masses that have these canonical weights, and 1 on every other set."""
    shape = np.broadcast_shapes(*map(np.shape, weights.values())) if batch else ()
    if batch and not shape:
        raise ValueError(f"The weights of a batch are (items,); got the shape {shape}.")
    logs = {frame.bits(subset): np.array(w, float) for subset, w in weights.items()}
    logs = logs if log else {bits: transforms.log_of_weights(w) for bits, w in logs.items()}
    sets = transforms.lattice(logs, len(frame), shape)
    return sets.focal(sets.from_log_weights(sets.array(logs, shape)))


def in_order(values: Any, frame: Frame, what: str) -> Any:
    """One value for each label: a sequence as it is, or a mapping put in the frame's order."""
    if not hasattr(values, "keys"):
        return values
    if (given := set(values.keys())) != frame._positions.keys():
        missing = set(range(len(frame))) - set(map(frame.index, given))
        raise ValueError(f"Give a {what} for {frame.labels[min(missing)]!r} too.")
    return [values[label] for label in frame.labels]


def read_costs(costs: Any, frame: Frame) -> tuple[Sequence[Any], Floats]:
    """The acts, and their costs (acts, labels). Named columns may come in any order."""
    acts = frame.labels
    if hasattr(costs, "columns"):
        costs = costs.to_dict("index")
    if named := isinstance(costs, Mapping):
        acts, costs = tuple(costs), [in_order(row, frame, "cost") for row in costs.values()]
    matrix = np.asarray(costs, float)
    if matrix.shape != (len(acts), len(frame)) or not np.isfinite(matrix).all():
        hint = "" if named else " To have other acts than the labels, map each act to its row."
        raise ValueError(
            f"Costs need a row for each of {len(acts)} acts, with a finite number for each of "
            f"{len(frame)} true labels; got the shape {matrix.shape}.{hint}"
        )
    return acts, matrix


def write_sets(frame: Frame, sets: Iterable[int]) -> list[str]:
    """Sets as `Frame.describe` writes them, with quotes where a label needs them."""

    def quoted(label: object) -> str:
        text = str(label)
        plain = text and text == text.strip() and not set(text) & set(',;|{}"\t\r\n')
        return text if plain else texts.quote(text)

    return [
        "{" + ", ".join(map(quoted, frame.members(bits))) + "}"
        if 0 < bits < frame.full
        else frame.describe(bits)
        for bits in sets
    ]


def read_sets(frame: Frame, cells: Iterable[Subset]) -> list[int]:
    """The inverse of `write_sets`. Braces may be left out, and a cell may hold a subset itself.

    A label may be in any letter case, if that names only one.
    """

    def folded(text: str) -> str:
        return unicodedata.normalize("NFKC", text).strip().casefold()

    exact, loose = defaultdict(list), defaultdict(list)
    for known in frame:
        exact[str(known)].append(known)
        loose[folded(str(known))].append(known)

    def label(text: str) -> Any:
        found = exact.get(text) or exact.get(text.strip()) or loose.get(folded(text), [text])
        if len(found) > 1:
            raise ValueError(f"Two labels are written {text!r}. Give this set as a tuple.")
        return found[0]

    def read(cell: Subset) -> int:
        if isinstance(cell, float) and np.isnan(cell):  # how pandas reads an empty cell
            cell = ""
        if not isinstance(cell, str):
            return frame.bits(cell)
        text = cell.strip()
        if text in ("Ω", "∅") or (folded(text) in ("ω", "omega") and folded(text) not in loose):
            return 0 if text == "∅" else frame.full
        if braced := text.startswith("{") and text.endswith("}"):
            text = text[1:-1]
        if text in exact and not braced:
            return frame.bits([label(text)])
        if not text and not braced:
            raise ValueError("A set is blank. Write ∅ or {} for the empty set, Ω for the frame.")
        whole = text in exact and not set(text) & set(',"')
        pieces = [text] if whole else texts.split(text, "[,;\n]")
        return frame.bits([label(texts.unquote(piece)) for piece in pieces if text.strip()])

    return [read(cell) for cell in cells]


def _numbers(table: pd.DataFrame | pd.Series) -> Floats:
    try:
        return table.to_numpy(float, na_value=np.nan)
    except ValueError as error:
        raise ValueError(
            f"A mass is not a number ({error}). For decimal commas, use from_csv, or decimal=','."
        ) from None


def read_pandas(
    frame: Frame, table: pd.DataFrame | pd.Series, batch: bool
) -> tuple[list[int], Floats]:
    """The sets and masses in a table's rows, or for a batch in its columns."""
    if batch:
        return read_sets(frame, table.columns), _numbers(table)
    if table.ndim == 1:
        return read_sets(frame, table.index), _numbers(table)
    table = table.dropna(how="all").rename(columns=lambda name: str(name).strip().lower())
    if "mass" not in table or ("set" not in table and table.index.dtype.kind == "i"):
        raise ValueError(
            "The table needs a column 'mass', and the sets in a column 'set' or as text in its "
            f"index; it has the columns {list(table.columns)}. Check its separator and header row."
        )
    return read_sets(frame, table.get("set", table.index)), _numbers(table["mass"])


class Stored(NamedTuple):
    """What the JSON text of a mass function or a batch holds."""

    frame: Frame
    sets: list[int]
    masses: Any  # as `sets` are ordered; a batch has rows, which are lists or {index: mass}
    removed: Any  # the weight of conflict
    logs: dict[int, Focal]  # of the faint masses, by row
    shape: tuple[int, ...] = ()  # of a batch with several axes


def write_json(stored: Stored) -> str:
    frame, sets, masses, removed, logs, shape = stored

    def encode(frame: Frame) -> Any:
        if isinstance(frame, ProductFrame):
            return {name: encode(member) for name, member in frame.variables.items()}
        return frame.labels

    def plain(value: Any) -> Any:
        if not isinstance(value, np.generic | np.ndarray):
            raise TypeError(f"JSON holds labels that are text, numbers or tuples; not {value!r}.")
        return value.tolist()

    content: dict[str, Any] = {
        "format": FORMAT,
        "frame": encode(frame),
        "focal_sets": [frame.members(bits) for bits in sets],
        "masses": masses,
        "removed_conflict_weight": removed,
    }
    if logs:
        index = {bits: i for i, bits in enumerate(sets)}
        content["faint"] = [(n, index[a], x) for n, row in logs.items() for a, x in row.items()]
    if len(shape) > 1:
        content["shape"] = shape
    return json.dumps(content, default=plain, allow_nan=False)


def read_json(text: str | bytes, batch: bool) -> Stored:
    def frozen(label: Any) -> Any:
        return tuple(map(frozen, label)) if isinstance(label, list) else label

    def decode(frame: Any) -> Frame:
        if isinstance(frame, dict):
            return ProductFrame({name: decode(member) for name, member in frame.items()})
        return Frame(frozen(frame))

    content = json.loads(text)
    if not isinstance(content, dict) or not {"frame", "focal_sets", "masses"} <= content.keys():
        raise ValueError("The JSON text needs an object with 'frame', 'focal_sets' and 'masses'.")
    if float(content.get("format", FORMAT)) > FORMAT:
        raise ValueError(f"The JSON has format {content['format']}. Upgrade evgram to read it.")
    masses, removed = content["masses"], np.array(content.get("removed_conflict_weight", 0), float)
    if batch != (not masses or isinstance(masses[0], list | dict)):
        raise ValueError(f"Read this JSON text with {'Mass' if batch else 'MassBatch'}.from_json.")
    frame = decode(content["frame"])
    sets = [frame.bits(a if isinstance(a, str) else [*frozen(a)]) for a in content["focal_sets"]]
    if not batch and len(sets) != len(masses):
        raise ValueError(f"The JSON text has {len(sets)} focal sets but {len(masses)} masses.")
    if not ((removed > -1e-9) & (removed < np.inf)).all():
        raise ValueError(f"A weight of conflict is finite, and 0 or more; got {removed}.")
    logs = defaultdict[int, Focal](dict)
    for row, column, log in content.get("faint", ()):
        known = row in range(len(masses) if batch else 1) and column in range(len(sets))
        if not (known and -np.inf < log < LOG_UNDERFLOW):
            raise ValueError(f"{[row, column, log]} is no faint mass's row, set and logarithm.")
        logs[row][sets[column]] = float(log)
    masses = np.empty((0, len(sets))) if batch and not masses else masses
    return Stored(frame, sets, masses, removed, logs, tuple(content.get("shape", ())))


def write_csv(path: str | Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Write UTF-8 with the mark that Excel needs. No set can start like a formula."""
    path = Path(path).expanduser()
    with staged(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def read_csv_rows(frame: Frame, path: Path) -> tuple[list[int], Floats]:
    """The sets and masses in the columns of those names."""
    if (table := tables.find_table(_csv_text(path), _COLUMNS, _COLUMNS)) is None:
        raise ValueError("no line names the columns set and mass.")
    sets = table.read(lambda cell: read_sets(frame, [cell])[0], "set")
    masses = table.read(partial(_mass, unit=table.factor("mass")), "mass")
    return [*sets.values()], np.array([*masses.values()])


def read_csv_columns(frame: Frame, path: Path) -> tuple[list[int], Floats]:
    """The sets in the line above the numbers, and the masses (items, sets). A blank one is 0."""
    lines = _csv_text(path).split("\n")
    filled = [n for n, line in enumerate(lines[: 2 * tables.MAX_TITLE]) if line.strip(" \t,;|")]
    numeric = (at for at, n in enumerate(filled) if _is_numeric(lines[n]))
    if not filled:
        raise ValueError("it is empty.")
    start = filled[max(next(numeric, len(filled)) - 1, 0)]
    marks = (mark for mark in "\t;|," if len(texts.split(lines[start], re.escape(mark))) > 1)
    header = tables.cells_of(lines[start], separator := next(marks, ";"))
    titled = [at for at, title in enumerate(header) if title.strip()]  # not an index
    with texts.on_line(start + 1):
        sets = read_sets(frame, [header[at] for at in titled])
    table = tables.table_below(lines, start, separator, header, {})
    masses = table.read(lambda *cells: [_mass(cell or "0") for cell in cells], *titled)
    return sets, np.reshape([*masses.values()], (len(masses), len(sets)))


def _is_numeric(line: str) -> bool:
    cells = re.findall(r'[^\s,;|"%/]+', line)
    return sum(bool(re.fullmatch(texts.NUMBER, cell)) for cell in cells) > len(cells) / 2


def _csv_text(path: Path) -> str:
    """Read a file, and quote each set in braces, so that its commas do not split the cell."""
    bare = rf'{texts.QUOTED}|(?<![^\s,;|])(\{{[^{{}}"\n]*\}})(?![^\s,;|])'
    text = texts.read_text(path)
    return re.sub(bare, lambda found: f'"{found[1]}"' if found[1] else found[0], text)


def _mass(cell: str, unit: float = 1) -> float:
    """A decimal number, a percentage or a fraction."""
    if cell[-1:] == "%":
        return texts.number(cell[:-1]) / 100
    if "/" in cell and (fraction := re.fullmatch(r"(\d+) ?/ ?([1-9]\d*)", cell)):
        return texts.number(fraction[1]) / texts.number(fraction[2])
    return texts.number(cell) * unit


def count(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))


def listed(parts: Iterable[str], count: int) -> str:
    """Join the first of `count` parts, and say how many more there are."""
    more = f", and {count - MAX_LISTED:,} more" if count > MAX_LISTED else ""
    return ", ".join(islice(parts, MAX_LISTED)) + more


def without_maths(html: str) -> str:
    """Keep a notebook from typesetting what stands between two dollar signs in a name."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def shorten(value: object, width: int) -> str:
    text = str(value)
    return text if len(text) <= width else text[: width - 1] + "…"


def html_text(value: object) -> str:
    return escape(shorten(value, 80))


def html_bar(bel: float, pl: float, width: int) -> str:
    parts = "".join(
        f'<div style="float:left;height:100%;width:{share:.1%};background:{colour}"></div>'
        for share, colour in [(bel, "#2a78c2"), (max(pl - bel - 1e-3, 0), "#2a78c255")]
    )
    style = f"width:{width}px;height:12px;background:#8883"
    return f'<div title="{bel:.4g} to {pl:.4g}" style="{style}">{parts}</div>'


def html_table(header: Iterable[str], rows: Iterable[Iterable[str]], note: str) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        joined = "".join(f'<{tag} style="text-align:left">{cell}</{tag}>' for cell in cells)
        return f"<tr>{joined}</tr>"

    body = "".join(line("td", row) for row in rows)
    return without_maths(
        f'<table style="margin:0"><thead>{line("th", header)}</thead><tbody>{body}</tbody></table>'
        f'<small style="opacity:0.7">{note}</small>'
    )
