"""Many mass functions on one frame."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evgram.belief import display, exchange, moebius, products, tables
from evgram.belief.checks import Floats, check_surviving, rescale
from evgram.belief.evidence import Evidence
from evgram.belief.frame import Frame, Subset, as_frame, check_same
from evgram.belief.mass import Mass
from evgram.belief.products import FAINT, Focal
from evgram.files import reading

if TYPE_CHECKING:
    import pandas as pd

    from evgram.belief.sparse import SparseBatch
    from evgram.viz import Picture

SPARSE = 1 / 8  # with a lower share of masses above 0, large jobs go item by item


class Batch(Protocol):
    """One mass function for each item. `batch[i]` lists the focal sets of item i."""

    @property
    def frame(self) -> Frame: ...
    def contour(self) -> Floats: ...
    def __len__(self) -> int: ...
    def __getitem__(self, item: int, /) -> Mass: ...


class MassBatch(Evidence):
    """Mass functions that share their focal sets; `masses` is (items, focal sets).

    A batch has the operations of a `Mass`, and gives an answer for each item.

    >>> frame = Frame(["road", "car"])
    >>> MassBatch(frame, ["road", frame], [[0.75, 0.25], [0, 1]]).contour().tolist()
    [[1.0, 0.25], [1.0, 1.0]]
    """

    def __init__(self, frame: Frame, focal_sets: Sequence[Subset], masses: ArrayLike) -> None:
        self.frame = as_frame(frame)
        self._fill([self.frame.bits(subset) for subset in focal_sets], masses)

    def _fill(self, sets: list[int], masses: ArrayLike) -> MassBatch:
        columns = np.array(np.transpose(masses), float, order="C")
        if columns.ndim != 2 or len(columns) != len(sets):
            raise ValueError(f"masses must be (items, {len(sets)}); got {columns.T.shape}.")
        self._least, self.focal = rescale(columns), {}
        for bits, column in zip(sets, columns, strict=True):
            self.focal[bits] = self.focal[bits] + column if bits in self.focal else column
        return self

    @classmethod
    def vacuous(cls, frame: Frame, items: int) -> MassBatch:
        """Total ignorance about every item."""
        return MassBatch.from_bits(frame, {frame.full: np.ones(items)})

    @classmethod
    def stack(cls, masses: Iterable[Mass] | Batch) -> MassBatch:
        """One item for each of these mass functions. They may have different focal sets."""
        items: list[Mass] = [*masses]  # type: ignore[misc]
        if not items or not all(isinstance(mass, Mass) for mass in items):
            raise ValueError("A batch needs one or more of Mass, all on one frame.")
        frame = items[0].frame
        for mass in items:
            if mass.frame is not frame:
                check_same(frame, mass.frame)
        focal = [mass.focal for mass in items]
        counts, sets = [*map(len, focal)], [*itertools.chain(*focal)]
        values = np.fromiter(itertools.chain(*map(dict.values, focal)), float, len(sets))
        removed = np.array([mass._removed for mass in items], float)
        column = dict(zip(dict.fromkeys(sets), itertools.count()))
        ids = np.fromiter(map(column.__getitem__, sets), np.int64, len(sets))
        if len(items) * len(column) > max(2**22, len(sets) / SPARSE):
            return _sparse().gather(frame, counts, list(column), ids, values, removed)
        columns = np.zeros((len(column), len(items)))
        columns[ids, np.repeat(np.arange(len(items)), counts)] = values
        return MassBatch.from_bits(frame, dict(zip(column, columns, strict=True)), removed)

    @classmethod
    def from_table(cls, frame: Frame, values: ArrayLike, view: moebius.View = "m") -> MassBatch:
        """The inverse of `table`; `values` is (items, subsets)."""
        return MassBatch.from_bits(frame, exchange.read_table(frame, values, view, 2))

    @classmethod
    def from_weights(
        cls, frame: Frame, weights: Mapping[Subset, ArrayLike], *, log: bool = False
    ) -> MassBatch:
        """The inverse of `weights`."""
        shape = np.broadcast_shapes(*map(np.shape, weights.values()))
        if len(shape) != 1:
            raise ValueError(f"The weights of a batch are (items,); got the shape {shape}.")
        return MassBatch.from_bits(frame, exchange.read_weights(frame, weights, log, shape))

    @classmethod
    def from_pandas(cls, frame: Frame, table: pd.DataFrame) -> MassBatch:
        """From a table with a row for each item, and a column for each focal set."""
        frame = as_frame(frame)
        sets = exchange.read_sets(frame, table.columns)
        return MassBatch.from_bits(frame, {})._fill(sets, exchange.numbers(table))

    @classmethod
    def from_csv(cls, frame: Frame, path: str | Path) -> MassBatch:
        """From a file of that layout, however a spreadsheet saved it."""
        empty = MassBatch.from_bits(frame := as_frame(frame), {})
        with reading(path := Path(path).expanduser(), tables.WHAT):
            return empty._fill(*tables.read_columns(frame, path))

    @classmethod
    def from_json(cls, text: str | bytes) -> MassBatch:
        """The inverse of `to_json`."""
        frame, sets, rows, removed = exchange.read_json(text, batch=True)
        if rows and isinstance(rows[0], dict):
            named = {str(i): bits for i, bits in enumerate(sets)}
            if unknown := set().union(*rows) - named.keys():
                raise ValueError(f"No focal set has the index {min(unknown)}.")
            own = (([named[i] for i in row], [*row.values()]) for row in rows)
            batch = cls.stack(Mass._checked(frame, *row) for row in own)
        else:
            batch = MassBatch.from_bits(frame, {})._fill(sets, rows or np.empty((0, len(sets))))
        return batch._with(_removed=batch._zero + removed)

    def to_pandas(self) -> pd.DataFrame:
        """A row for each item, and a column for each focal set."""
        import pandas as pd

        return pd.DataFrame(self.masses, columns=exchange.write_sets(self.frame, self._sets))

    def to_csv(self, path: str | Path) -> None:
        """Write what `to_pandas` gives."""
        header = exchange.write_sets(self.frame, self._sets)
        tables.write(Path(path).expanduser(), header, self.masses.tolist())

    def to_json(self) -> str:
        """The frame, the masses and the weights of conflict, as text."""
        return exchange.to_json(self, self.masses.tolist())

    @property
    def focal_sets(self) -> list[tuple[Any, ...]]:
        """The set of each column of `masses`."""
        return [self.frame.members(bits) for bits in self._sets]

    @property
    def masses(self) -> Floats:
        """A copy of the masses: (items, focal sets)."""
        return np.array([*self.focal.values()]).T

    def plot(self) -> Picture:
        """The belief and the plausibility of each label, for each item."""
        from evgram.viz.beliefs import plot_batch

        return plot_batch(self)

    @property
    def _shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return next(iter(self.focal.values())).shape

    @property
    def _zero(self) -> Floats:
        return np.zeros(self._shape)

    def _conjoin(self, other: Evidence, normalise: bool) -> Any:
        self._check_with(other)
        if other._itemwise:
            return other._conjoin(self, normalise)
        least = self._least * other._least
        if least < FAINT and normalise and (least := self._smallest() * other._smallest()) < FAINT:
            return self._conjoin_faint(other)
        a, b, labels = self.focal, other.focal, len(self.frame)
        pairs = len(a) * len(b)
        if pairs * len(self) > 2**24 and _density(self) * _density(other) < SPARSE:
            return _sparse().of(self)._conjoin(other, normalise)
        if labels <= 16 and 3 * 3**labels < pairs and 1 << labels <= self._focal_limit:
            focal = products.by_labels(a, b, labels, self._shape, not normalise)
        else:
            products.check_product(a, b, self._focal_limit)
            focal = products.by_pairs(a, b, not normalise)
        removed = self._removed + other._removed
        if normalise:
            surviving = sum(focal.values(), self._zero)
            check_surviving(surviving)
            for column in focal.values():
                column /= surviving
            removed = removed - np.log(np.minimum(surviving, 1))
        return MassBatch.from_bits(self.frame, focal, removed)._with(_least=least)

    def _smallest(self) -> float:
        if self._logs:
            return float(np.exp(min(x[x > -np.inf].min(initial=0) for x in self._logs.values())))
        return float(min(x[x > 0].min(initial=1) for x in self.focal.values()))

    def _log_masses(self) -> Focal:
        with np.errstate(divide="ignore"):
            return self._logs or {bits: np.log(mass) for bits, mass in self.focal.items()}

    def _cut(self, f: int, summarise: bool) -> MassBatch:
        return _sparse().of(self)._cut(f, summarise)

    def __len__(self) -> int:
        return self._shape[0]

    def __iter__(self) -> Iterator[Mass]:
        return map(self._item, range(len(self)))

    @overload
    def __getitem__(self, key: int) -> Mass: ...
    @overload
    def __getitem__(self, key: Any) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        """An item; some items, by slice, index array or mask; or the masses of a set of labels."""
        if isinstance(key, int | np.integer):
            return self._item(range(len(self))[key])
        listed = isinstance(key, list) or hasattr(key, "dtype")
        if isinstance(key, slice) or (listed and np.asarray(key).dtype.kind in "biu"):
            return self._items(np.arange(len(self))[key])
        return self.mass(key)

    def _item(self, i: int) -> Mass:
        focal = {bits: mass for bits, column in self.focal.items() if (mass := column.item(i))}
        mass = Mass.from_bits(self.frame, focal, self._removed_at(i))
        if self._logs:
            mass._logs = {bits: x.item(i) for bits, x in self._logs.items() if x[i] > -np.inf}
            mass.focal = dict.fromkeys(mass._logs, 0.0) | focal
        return mass

    def _items(self, chosen: NDArray[np.intp]) -> MassBatch:
        focal, logs = ({a: x[chosen] for a, x in d.items()} for d in (self.focal, self._logs or {}))
        return self._with(focal=focal, _logs=logs, _removed=self._removed_at(chosen))

    def _removed_at(self, items: Any) -> Any:
        removed = self._removed[items] if isinstance(self._removed, np.ndarray) else self._removed
        return removed if isinstance(removed, np.ndarray) else float(removed)

    def __repr__(self) -> str:
        sets = display.listed(map(self.frame.describe, self._sets), len(self._sets))
        return f"MassBatch({len(self)} items on {sets})"

    def _repr_html_(self) -> str:
        return display.batch_html(self)


def _density(evidence: Evidence) -> float:
    """The share of the masses that are above 0, in a sample of the items."""
    if not evidence._shape:
        return 1.0
    step = max(1, evidence._shape[0] // 32)
    return float(np.mean([column[::step] > 0 for column in evidence.focal.values()]))


def _sparse() -> type[SparseBatch]:
    from evgram.belief.sparse import SparseBatch  # numba and SciPy are slow to import

    return SparseBatch
