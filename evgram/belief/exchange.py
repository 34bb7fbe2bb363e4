"""Masses to and from tables of views, pandas and JSON."""

from __future__ import annotations

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from evgram.belief import moebius
from evgram.belief.checks import Floats
from evgram.belief.frame import Frame, ProductFrame, Subset
from evgram.belief.products import Focal
from evgram.text import quote, split, unquote

if TYPE_CHECKING:
    import pandas as pd

    from evgram.belief.mass import Mass
    from evgram.belief.views import Views

FORMAT = 1  # of the JSON text


def read_table(frame: Frame, values: Any, view: moebius.View, ndim: int) -> Focal:
    """The masses behind a view: an array by bit set, or a mapping from subsets."""
    labels = len(frame)
    if isinstance(values, Mapping):
        values = _tabulate(frame, values, view)
    table = np.array(values, float)
    if table.ndim != ndim or table.shape[-1] != 1 << labels or not np.isfinite(table).all():
        raise ValueError(
            f"A table has {ndim} axes, the last with a finite number for each of the 2^{labels} "
            f"subsets; got the shape {table.shape}. Those of batches are (items, subsets)."
        )
    return moebius.Lattice(labels).focal(moebius.from_table(table, view, labels))


def _tabulate(frame: Frame, values: Mapping[Subset, float], view: moebius.View) -> Floats:
    """Masses that are left out are 0, and weights 1. Other views may leave out ∅ and Ω."""
    given = {frame.bits(subset): value for subset, value in values.items()}
    table = moebius.dense({}, len(frame), ()) + {"m": 0, "w": 1, "v": 1}.get(view, np.nan)
    if view in ("bel", "pl", "b", "q"):
        table[[0, -1]] = (1, np.nan) if view == "q" else (0, 1)
    table[list(given)] = list(given.values())
    if np.isnan(table).any():
        raise ValueError(f"Give {view} of {frame.describe(int(np.isnan(table).argmax()))} too.")
    return table


def read_weights(
    frame: Frame, weights: Mapping[Subset, Any], log: bool, shape: tuple[int, ...]
) -> Focal:
    """The masses that have these canonical weights, and 1 on every other set."""
    logs = {frame.bits(subset): np.array(w, float) for subset, w in weights.items()}
    logs = logs if log else {bits: moebius.log_of_weights(w) for bits, w in logs.items()}
    sets = moebius.lattice(logs, len(frame), shape)
    return sets.focal(sets.weighed(sets.spread(logs, shape)))


def write_sets(frame: Frame, sets: Iterable[int]) -> list[str]:
    """Sets as `Frame.describe` writes them, with quotes where a label needs them."""

    def quoted(label: object) -> str:
        text = str(label)
        plain = text and text == text.strip() and not set(text) & set(',;|{}"\t\r\n')
        return text if plain else quote(text)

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
            raise ValueError(
                "A set is blank. Write ∅ or {} for the empty set, and Ω for the frame."
            )
        pieces = [text] if text in exact and not set(text) & set(',"') else split(text, "[,;\n]")
        return frame.bits([label(unquote(piece)) for piece in pieces if text.strip()])

    return [read(cell) for cell in cells]


def numbers(table: pd.DataFrame | pd.Series) -> Floats:
    try:
        return table.to_numpy(float, na_value=np.nan)
    except ValueError as error:
        raise ValueError(
            f"A mass is not a number ({error}). For decimal commas, use from_csv, or decimal=','."
        ) from None


def to_rows(mass: Mass, views: Sequence[str]) -> pd.DataFrame:
    import pandas as pd

    if unknown := [view for view in views if view not in ("bel", "pl", "q")]:
        raise ValueError(f"Unknown views {unknown}. Choose from 'bel', 'pl' and 'q'.")
    rows = mass.items()
    columns = {view: [getattr(mass, view)([*labels]) for labels, _ in rows] for view in views}
    index = pd.Index(write_sets(mass.frame, (bits for bits, _ in mass._ranked())), name="set")
    return pd.DataFrame({"mass": [value for _, value in rows], **columns}, index)


def read_rows(frame: Frame, table: pd.DataFrame | pd.Series) -> tuple[list[int], Floats]:
    """The sets and masses in a table's rows. Empty rows are skipped."""
    if table.ndim == 1:
        return read_sets(frame, table.index), numbers(table)
    table = table.dropna(how="all").rename(columns=lambda name: str(name).strip().lower())
    if "mass" not in table or ("set" not in table and table.index.dtype.kind == "i"):
        raise ValueError(
            "The table needs a column 'mass', and the sets in a column 'set' or as text in its "
            f"index; it has the columns {list(table.columns)}. Check its separator and header row."
        )
    return read_sets(frame, table.get("set", table.index)), numbers(table["mass"])


def to_json(evidence: Views, masses: list[Any]) -> str:
    """`masses` follows the focal sets. A batch has rows, which are lists or {index: mass}."""

    def encode(frame: Frame) -> Any:
        if isinstance(frame, ProductFrame):
            return {name: encode(member) for name, member in frame.variables.items()}
        return frame.labels

    def plain(value: Any) -> Any:
        if not isinstance(value, np.generic | np.ndarray):
            raise TypeError(f"JSON holds labels that are text, numbers or tuples; not {value!r}.")
        return value.tolist()

    content = {
        "format": FORMAT,
        "frame": encode(evidence.frame),
        "focal_sets": [evidence.frame.members(bits) for bits in evidence._sets],
        "masses": masses,
        "removed_conflict_weight": evidence._removed,
    }
    return json.dumps(content, default=plain, allow_nan=False)


def read_json(text: str | bytes, batch: bool) -> tuple[Frame, list[int], list[Any], Floats]:
    """The frame, focal sets, masses and removed weight of conflict."""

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
        raise ValueError(
            f"The JSON text has format {content['format']}. Upgrade evgram to read it."
        )
    masses, removed = content["masses"], np.array(content.get("removed_conflict_weight", 0), float)
    if batch != (not masses or isinstance(masses[0], list | dict)):
        raise ValueError(f"Read this JSON text with {'Mass' if batch else 'MassBatch'}.from_json.")
    frame = decode(content["frame"])
    sets = [frame.bits(a if isinstance(a, str) else [*frozen(a)]) for a in content["focal_sets"]]
    if not batch and len(sets) != len(masses):
        raise ValueError(f"The JSON text has {len(sets)} focal sets but {len(masses)} masses.")
    if not ((removed > -1e-9) & (removed < np.inf)).all():
        raise ValueError(f"A weight of conflict is finite, and 0 or more; got {removed}.")
    return frame, sets, masses, removed
