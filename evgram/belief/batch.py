"""Many mass functions on one frame, in four forms of storage.

`MassBatch` has every operation, and turns into a `SparseBatch` when most of its masses are 0.
`Consonant` and `OneAgainstAll` do not list their focal sets, and answer only a few questions.
`Discount` weakens the contours that any of them gives.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evgram.belief import checks, faint, io, products
from evgram.belief.checks import Floats, Focal, check_surviving
from evgram.belief.faint import LOG_UNDERFLOW, UNDERFLOW, Faint
from evgram.belief.frame import Frame, Subset, as_frame, check_same
from evgram.belief.mass import Evidence, Mass
from evgram.belief.measures import ENTROPIES
from evgram.belief.transforms import PerSet, Words, alone, from_words, to_indicators, to_words

if TYPE_CHECKING:
    import pandas as pd

    from evgram.belief.compiled import Ragged

Indices = NDArray[np.intp]

SPARSE = 1 / 8  # a large batch is stored sparsely if a lower share of its masses is above 0


class Batch(Protocol):
    """What every form of batch offers. ``batch[i]`` is the `Mass` of item i."""

    @property
    def frame(self) -> Frame:
        """The frame of discernment."""

    def contour(self) -> Floats:
        """Return the plausibility of each label, as an array (items, labels)."""

    def __len__(self) -> int: ...
    def __getitem__(self, item: int, /) -> Mass: ...


class MassBatch(Evidence):
    """A mass function for each of many items, on one frame.

    It has the operations of a `Mass`, which broadcasts over it. The items may have any `shape`,
    such as a grid, and come first in every answer. They are indexed as those of an array are.
    ``batch["road"]`` is each item's mass on a set; if the labels are integers, use `mass`.

    Parameters
    ----------
    frame : Frame or iterable of labels
        The frame of discernment.
    focal_sets : sequence of subsets
        The set of each column of `masses`.
    masses : array_like, shape (items..., focal sets)
        Rows that sum to 1, within 1e-6. They are copied.

    Examples
    --------
    >>> frame = Frame(["road", "car"])
    >>> MassBatch(frame, ["road", frame], [[0.75, 0.25], [0, 1]]).contour().tolist()
    [[1.0, 0.25], [1.0, 1.0]]
    """

    _batched = True

    def __init__(self, frame: Frame, focal_sets: Sequence[Subset], masses: ArrayLike) -> None:
        self.frame = as_frame(frame)
        self._fill([self.frame.bits(subset) for subset in focal_sets], masses)

    def _fill(self, sets: list[int], masses: ArrayLike) -> Self:
        if (given := np.asarray(masses)).ndim < 2 or given.shape[-1] != len(sets):
            raise ValueError(f"masses must be (items, {len(sets)}); got {given.shape}.")
        columns = np.array(np.moveaxis(given, -1, 0), float, order="C")
        self._least, self.focal = checks.check_and_rescale(columns), {}
        for bits, column in zip(sets, columns, strict=True):
            self.focal[bits] = self.focal[bits] + column if bits in self.focal else column
        return self

    @classmethod
    def _checked(cls, frame: Frame, sets: list[int], masses: Any) -> Any:
        if not len(masses) or not isinstance(masses[0], dict):
            return cls.from_bits(frame, {})._fill(sets, masses)
        named = {str(i): bits for i, bits in enumerate(sets)}  # the JSON rows of a sparse batch
        if unknown := set().union(*masses) - named.keys():
            raise ValueError(f"No focal set has the index {min(unknown)}.")
        return cls.stack(Mass._checked(frame, [named[i] for i in m], [*m.values()]) for m in masses)

    @classmethod
    def vacuous(cls, frame: Frame, items: int | tuple[int, ...]) -> MassBatch:
        """Return total ignorance about every item, which has all the mass on Ω.

        Parameters
        ----------
        frame : Frame
            The frame of discernment.
        items : int or tuple of int
            The number of items, or their shape.
        """
        return cls.from_bits(frame, {frame.full: np.ones(items)})

    @classmethod
    def from_dicts(cls, frame: Frame, masses: Iterable[Mapping[Subset, float]]) -> MassBatch:
        """Return a batch whose items have focal sets of their own, faster than `stack` does.

        Parameters
        ----------
        frame : Frame or iterable of labels
            The frame of discernment.
        masses : iterable of mappings of subset to float
            The masses of each item, as `Mass` takes them.

        Examples
        --------
        >>> MassBatch.from_dicts(["a", "b"], [{"a": 1}, {"b": 0.5, ("a", "b"): 0.5}]).pl("a")
        array([1. , 0.5])
        """
        frame, rows = as_frame(frame), [*masses]
        if not all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
            raise TypeError("Give a mapping from subset to mass for each item. Or use stack.")
        if not rows:
            return cls.vacuous(frame, 0)
        keys, subsets = _numbered(itertools.chain.from_iterable(rows))
        ids, sets = _numbered(map(frame.bits, subsets))
        ids, owners = ids[keys], _owners(rows)
        values = np.fromiter(itertools.chain.from_iterable(row.values() for row in rows), float)
        least = np.ones(len(rows))
        with np.errstate(invalid="ignore"):
            np.minimum.at(least, owners, values)
        checks.check_least(least)
        if checks.check_totals(totals := np.bincount(owners, values, len(rows))):
            values /= totals[owners]
        if len(sets) < len(subsets) or not least.all():  # a set may be given twice, or no mass
            cells, merged = np.unique((owners * len(sets) + ids)[values > 0], return_inverse=True)
            owners, ids = np.divmod(cells, len(sets))
            values = np.bincount(merged, values[values > 0])
        return _gathered(frame, owners, ids, sets, values, 0.0)

    @classmethod
    def stack(cls, masses: Iterable[Mass] | Iterable[MassBatch] | Batch) -> MassBatch:
        """Return a batch with an item for each mass function. Their focal sets may differ.

        Parameters
        ----------
        masses : iterable of Mass, or Batch
            One or more, all on one frame. A large batch of mostly zeros does not store them.
            Batches of one shape are stacked along a new first axis.
        """
        items: list[Any] = [*masses]  # type: ignore[misc]
        if not items and hasattr(masses, "frame"):
            return cls.vacuous(masses.frame, 0)
        if items and all(isinstance(batch, MassBatch) for batch in items):
            return cls.concatenate(batch.reshape(1, *batch.shape) for batch in items)
        if not items or not all(isinstance(mass, Mass) for mass in items):
            raise ValueError("A batch needs one or more of Mass, all on one frame.")
        frame = items[0].frame
        for mass in items:
            if mass.frame is not frame:
                check_same(frame, mass.frame)
        focal = [mass.focal for mass in items]
        ids, sets = _numbered(itertools.chain.from_iterable(focal))
        values = np.fromiter(itertools.chain(*map(dict.values, focal)), float, len(ids))
        removed = np.array([mass._removed for mass in items], float)
        logs = None
        if any(mass._faint for mass in items):
            logs = np.array([faint.log(m) for x in items for m in (x._faint or x.focal).values()])
        return _gathered(frame, _owners(focal), ids, sets, values, removed, logs)

    @classmethod
    def concatenate(cls, batches: Iterable[MassBatch], axis: int = 0) -> MassBatch:
        """Return batches joined end to end. Their focal sets may differ.

        Parameters
        ----------
        batches : iterable of MassBatch
            One or more on one frame, whose shapes differ only along `axis`.
        axis : int
            The axis of the items along which to join them.
        """
        if not (given := [*batches]) or not all(isinstance(one, MassBatch) for one in given):
            raise ValueError("Give one or more of MassBatch. For single masses, use stack.")
        frame, flat = given[0].frame, [one.reshape(-1) for one in given]
        for one in given:
            check_same(frame, one.frame)
        starts = _starts([*map(len, flat)])
        order = np.concatenate([x._numbers + n for x, n in zip(given, starts, strict=False)], axis)
        if not order.size:
            return cls.vacuous(frame, order.shape)
        if any(one._sparse or one._faint for one in flat):
            return cls.stack(itertools.chain(*flat))._items(order)
        sets = dict.fromkeys(itertools.chain(*(one.focal for one in flat)))
        checks.check_size(len(sets), checks.focal_limit(len(frame), order.size))
        focal = {a: np.concatenate([x.focal.get(a, x._zero) for x in flat]) for a in sets}
        removed = np.concatenate([one._zero + one._removed for one in flat])
        return MassBatch.from_bits(frame, focal, removed)._items(order)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the items."""
        return self._shape

    def reshape(self, *shape: Any) -> MassBatch:
        """Return the same items in another shape.

        Parameters
        ----------
        *shape : int
            The length of each axis, or one tuple of them. One length may be −1, as in NumPy.
        """
        numbers = self._numbers.reshape(*shape)
        return self if numbers.shape == self.shape else self._items(np.atleast_1d(numbers))

    @property
    def _numbers(self) -> Indices:
        """Each item's position in the flattened batch."""
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    @property
    def focal_sets(self) -> list[tuple[Any, ...]]:
        """The set of each column of `masses`."""
        return [self.frame.members(bits) for bits in self._sets]

    @property
    def masses(self) -> Floats:
        """A copy of the masses, of shape (items..., focal sets)."""
        return np.moveaxis(np.array([*self.focal.values()]), 0, -1)

    def to_pandas(self) -> pd.DataFrame:
        """Return a DataFrame with a row for each item, and a column for each focal set."""
        import pandas as pd

        from evgram.belief.tables import Table

        index = pd.MultiIndex.from_product([*map(range, self.shape)]) if self.shape[1:] else None
        return Table(self.reshape(-1).masses, index, io.write_sets(self.frame, self._sets))

    def to_csv(self, path: str | Path) -> None:
        """Write a row for each item, and a column for each focal set.

        Parameters
        ----------
        path : str or Path
            The file to write or replace.
        """
        io.write_csv(path, io.write_sets(self.frame, self._sets), self.reshape(-1).masses.tolist())

    def _stored(self) -> io.Stored:
        flat = self.reshape(-1)
        logs = {n: x._faint_logs for n, x in enumerate(flat) if x._faint} if self._is_faint else {}
        return io.Stored(self.frame, [*self._sets], flat._rows(), self._removed, logs, self.shape)

    def _rows(self) -> list[Any]:
        return self.masses.tolist()

    def _restored(self, stored: io.Stored) -> Any:
        new, logs = self, stored.logs
        if logs:
            new = self.stack(x._with_logs(logs[n]) if n in logs else x for n, x in enumerate(self))
        return new.reshape(stored.shape or -1)

    @property
    def _is_faint(self) -> bool:
        return bool(self._faint)

    @property
    def _shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return next(iter(self.focal.values())).shape

    @property
    def _zero(self) -> Floats:
        return np.zeros(self._shape)

    def _conjoin(self, other: Evidence, normalise: bool) -> Any:
        self._check_with(other)
        if other._sparse:
            return other._conjoin(self, normalise)
        least = self._least * other._least
        if least < UNDERFLOW and (least := self._smallest() * other._smallest()) < UNDERFLOW:
            return self._conjoin_faint(other, normalise)
        a, b, labels = self.focal, other.focal, len(self.frame)
        pairs = len(a) * len(b)
        if pairs * math.prod(self.shape) > 2**24 and _density(self) * _density(other) < SPARSE:
            return SparseBatch.of(self)._conjoin(other, normalise)
        if labels <= 16 and 3 * 3**labels < pairs and 1 << labels <= self._focal_limit:
            focal = products.by_labels(a, b, labels, self._shape, not normalise)
        else:
            products.check_product(a, b, self._focal_limit)
            focal = products.by_pairs(a, b, not normalise)
        removed, focal = self._removed + other._removed, focal or {self.frame.full: self._zero}
        if normalise:
            surviving = reduce(operator.iadd, focal.values(), self._zero)
            check_surviving(surviving)
            for column in focal.values():
                column /= surviving
            removed = removed - np.log(np.minimum(surviving, 1))
        return MassBatch.from_bits(self.frame, focal, removed)._with(_least=least)

    def _smallest(self) -> float:
        least = (x.min(initial=1) or x.min(where=x > 0, initial=1) for x in self.focal.values())
        return 0.0 if self._faint else float(min(least))

    def _cut(self, f: int, summarise: bool) -> MassBatch:
        if len(self.focal) <= f or 0 in self.shape:  # a sparse batch always has items
            return self
        return SparseBatch.of(self)._cut(f, summarise)

    def __len__(self) -> int:
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        if self.shape[1:]:
            return map(self._items, self._numbers)
        return map(self._item, range(len(self)))

    @overload
    def __getitem__(self, key: int) -> Mass: ...
    @overload
    def __getitem__(self, key: Any) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer) and not self.shape[1:]:
            return self._item(range(len(self))[key])
        parts = key if isinstance(key, tuple) and key and self.shape[1:] else (key,)
        if not all(map(_is_index, parts)):
            return self.mass(key)
        chosen = self._numbers[key]
        return self._items(chosen) if chosen.ndim else self._item(int(chosen))

    def _item(self, i: int) -> Mass:
        """One item, by its position in the flattened batch. So are those of `_items` chosen."""
        focal = {bits: mass for bits, column in self.focal.items() if (mass := column.item(i))}
        mass = Mass.from_bits(self.frame, focal, self._removed_at(i))
        logs = ((bits, x.log.item(i)) for bits, x in (self._faint or {}).items())
        return _with_logs(mass, logs) if self._faint else mass

    def _items(self, chosen: Indices) -> MassBatch:
        focal = {bits: column.take(chosen) for bits, column in self.focal.items()}
        exact = {bits: Faint(x.log.take(chosen)) for bits, x in (self._faint or {}).items()}
        return self._with(focal=focal, _faint=exact or None, _removed=self._removed_at(chosen))

    def _removed_at(self, items: Any) -> Any:
        removed = np.take(self._removed, items) if np.ndim(self._removed) else self._removed
        return removed if isinstance(removed, np.ndarray) else float(removed)

    def __repr__(self) -> str:
        sets = io.listed(map(self.frame.describe, self._sets), len(self._sets))
        return f"MassBatch({io.count(self.shape)} items on {sets})"

    def _repr_html_(self) -> str:
        """Each label's interval from belief to plausibility, for the first items."""
        numbers, labels = self._numbers.ravel(), self.frame.labels[: io.MAX_ROWS]
        head = self._items(numbers[:10])
        bel, pl = head._expect(alone), head.contour()
        rows = [
            [str(i), *(io.html_bar(bel[i, c], pl[i, c], 56) for c in range(len(labels)))]
            for i in range(len(head))
        ]
        note = (
            f"{len(head)} of {len(numbers):,} items, {len(labels)} of {len(self.frame):,} labels."
        )
        return io.html_table(["item", *map(io.html_text, labels)], rows, f"{note} {io.BAR_LEGEND}")


class SparseBatch(MassBatch):
    """A `MassBatch` that stores only the masses above 0, as a ragged batch of `compiled`.

    The operations that are not overridden here work on `focal`, which fills in the zeros.
    Faint masses have `logs` beside them, and are worked on one item at a time.
    Numba and SciPy are slow to import, so the methods that need them load them.
    """

    _sparse = True

    def __init__(
        self,
        frame: Frame,
        ragged: Ragged,
        removed: Any,
        shape: tuple[int, ...] = (),
        logs: Floats | None = None,
    ) -> None:
        self.frame, self._ragged, self._removed, self._logs = frame, ragged, removed, logs
        self._starts, self._words, self._masses = ragged
        self._layout = shape or (len(self._starts) - 1,)

    @classmethod
    def of(cls, evidence: Evidence) -> SparseBatch:
        """Convert any batch, or a single mass function as one item."""
        if isinstance(evidence, SparseBatch):
            return evidence
        masses = np.array([*evidence.focal.values()]).reshape(len(evidence.focal), -1).T
        items, ids = np.nonzero(masses > 0)
        starts = _starts(np.bincount(items, minlength=len(masses)))
        words = to_words(evidence.focal, len(evidence.frame))[ids]
        return cls(
            evidence.frame, (starts, words, masses[items, ids]), evidence._removed, evidence._shape
        )

    @classmethod
    def from_bits(cls, frame: Frame, focal: Focal, removed: Any = 0.0) -> Any:
        return MassBatch.from_bits(frame, focal, removed)

    @property
    def _shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._layout

    @property
    def _is_faint(self) -> bool:
        return self._logs is not None

    def _smallest(self) -> float:
        return 0.0 if self._is_faint else float(self._masses.min(where=self._masses > 0, initial=1))

    @property
    def conflict_weight(self) -> Floats:
        if self._is_faint:
            return self._each(lambda mass: mass.conflict_weight)
        return super().conflict_weight

    def _log_contour(self) -> Floats:
        return self._each(Mass._log_contour) if self._is_faint else super()._log_contour()

    def entropy(self, kind: str = "pignistic") -> Floats:
        checks.choose(ENTROPIES, kind, "entropy")
        return self._each(lambda mass: mass.entropy(kind))

    def _each(self, function: Callable[..., Any], *others: Any) -> Any:
        return item_by_item(lambda items: function(*items), [self, *others])

    @cached_property
    def _table(self) -> tuple[list[int], Any]:
        """The distinct focal sets, and the masses as a sparse matrix (items, those sets)."""
        from scipy.sparse import csr_array

        from evgram.belief.compiled import distinct

        sets, ids = distinct(self._words, len(self.frame))
        matrix = csr_array((self._masses, ids, self._starts), (len(self._starts) - 1, len(sets)))
        return from_words(sets), matrix

    @property
    def _sets(self) -> list[int]:
        return self._table[0]

    @cached_property
    def focal(self) -> Focal:  # type: ignore[override]
        checks.check_size(len(self._sets), self._focal_limit)
        columns = self._table[1].T.toarray(order="C").reshape(len(self._sets), *self.shape)
        return dict(zip(self._sets, columns, strict=True)) or {self.frame.full: self._zero}

    def _total(self, factors: Any) -> Floats:
        """Each item's sum of its stored masses times these factors."""
        return np.add.reduceat(self._masses * factors, self._starts[:-1]).reshape(self.shape)

    def _row(self, subset: Subset) -> Words:
        return to_words([self.frame.bits(subset)], len(self.frame))

    def mass(self, subset: Subset) -> Floats:
        return self._total((self._words == self._row(subset)).all(axis=1))

    def bel(self, subset: Subset) -> Floats:
        shared = self._words & self._row(subset)
        return self._total((shared == self._words).all(axis=1) & shared.any(axis=1))

    def pl(self, subset: Subset) -> Floats:
        return self._total((self._words & self._row(subset)).any(axis=1))

    def q(self, subset: Subset) -> Floats:
        given = self._row(subset)
        return self._total((self._words & given == given).all(axis=1))

    def nonspecificity(self) -> Floats:
        return self._total(np.log2(np.bitwise_count(self._words).sum(axis=1).clip(1)))

    def distance(self, other: Evidence) -> Floats:
        self._check_with(other)
        return self._each(Mass.distance, other)

    def _expect(self, per_set: PerSet, *arguments: Any) -> Any:
        (sets, matrix), labels = self._table, len(self.frame)
        step = max(1, 2**24 // labels)  # sets whose indicators are held at once
        if len(sets) <= step:
            found = matrix @ per_set(to_indicators(sets, labels), *arguments)
        else:
            columns = matrix.tocsc()
            blocks = (np.s_[i : i + step] for i in range(0, len(sets), step))
            found = sum(
                columns[:, b] @ per_set(to_indicators(sets[b], labels), *arguments) for b in blocks
            )
        return found.reshape(*self.shape, found.shape[1])

    def normalise(self) -> Self:
        return self if self._words.any(axis=1).all() else self.condition(self.frame)

    def negate(self) -> Any:
        words = self._words ^ self._row(self.frame)
        return SparseBatch(
            self.frame, (self._starts, words, self._masses), 0.0, self.shape, self._logs
        )

    def _conjoin(self, other: Evidence, normalise: bool) -> Any:
        from evgram.belief.compiled import conjoin_each

        self._check_with(other)
        if self._smallest() * other._smallest() < UNDERFLOW:
            return self._each(lambda a, b: a._conjoin(b, normalise), other)
        second, labels = self.of(other), len(self.frame)
        pairs, limit = np.diff(self._starts) * np.diff(second._starts), checks.focal_limit(labels)
        checks.check_pairs(int(pairs.max(initial=0)))
        most = np.minimum(pairs, min(1 << labels, limit))
        room = max(checks.MAX_CELLS // (1 + self._words.shape[1]), 2 * len(self._masses))
        ragged, totals = conjoin_each(
            self._ragged, second._ragged, labels, most, room, not normalise
        )
        checks.check_size(int(np.diff(ragged[0]).max(initial=0)), limit)
        if len(totals) < len(pairs):
            raise checks.FocalLimitError(f"The result would pass the limit of {room:,} masses.")
        removed = self._removed + other._removed
        if normalise:
            check_surviving(totals := totals.reshape(self.shape))
            removed = removed - np.log(np.minimum(totals, 1))
        return SparseBatch(self.frame, ragged, removed, self.shape)

    def _cut(self, f: int, summarise: bool) -> SparseBatch:
        from evgram.belief.compiled import cut_each

        if np.diff(self._starts).max(initial=0) <= f:
            return self
        return SparseBatch(
            self.frame, cut_each(self._ragged, f, summarise), self._removed, self.shape
        )

    def _merged(self, frame: Frame, ragged: Ragged) -> Any:
        """Add up the masses that an item has on equal sets."""
        repeating = SparseBatch(frame, ragged, self._removed, self.shape)
        return repeating._conjoin(Mass.vacuous(frame), False)

    def _move(self, frame: Frame, targets: Iterable[int]) -> Self:
        if self._smallest() < UNDERFLOW:
            moved = dict(zip(self._sets, targets, strict=True))
            return self._each(lambda mass: mass._move(frame, [moved[a] for a in mass.focal]))
        words = to_words(list(targets), len(frame))[self._table[1].indices]
        return self._merged(frame, (self._starts, words, self._masses))

    def _transfer(self, share: Any, keep: int, add: int) -> Self:
        shares = (self._zero + share).ravel()
        if self._smallest() * shares.min(where=shares > 0, initial=1e-16) < UNDERFLOW:
            each = iter(shares.tolist())
            return self._each(lambda mass: mass._transfer(next(each), keep, add))
        mask, extra = to_words([keep, add], len(self.frame))
        words = np.hstack([self._words, self._words & mask | extra]).reshape(-1, len(mask))
        stays = np.repeat(shares, np.diff(self._starts))
        masses = self._masses[:, None] * np.column_stack([stays, 1 - stays])
        return self._merged(self.frame, (2 * self._starts, words, masses.ravel()))

    def _item(self, i: int) -> Mass:
        own = slice(self._starts[i], self._starts[i + 1])
        focal = dict(zip(from_words(self._words[own]), self._masses[own].tolist(), strict=True))
        mass = Mass.from_bits(self.frame, focal, self._removed_at(i))
        if self._logs is None:
            return mass
        return _with_logs(mass, zip(focal, self._logs[own].tolist(), strict=True))

    def _items(self, chosen: Indices) -> MassBatch:
        if not (flat := chosen.ravel()).size:
            return self.vacuous(self.frame, chosen.shape)
        starts = _starts(counts := np.diff(self._starts)[flat])
        own = np.repeat(self._starts[flat] - starts[:-1], counts) + np.arange(starts[-1])
        ragged = starts, self._words[own], self._masses[own]
        logs = None if self._logs is None else self._logs[own]
        return SparseBatch(self.frame, ragged, self._removed_at(chosen), chosen.shape, logs)

    def _rows(self) -> list[Any]:
        index = {bits: i for i, bits in enumerate(self._sets)}
        return [{index[bits]: mass for bits, mass in item.focal.items()} for item in self]


def item_by_item(function: Callable[[list[Any]], Any], sources: Sequence[Any]) -> Any:
    """Call a function of several mass functions on each item of these batches or single ones.

    Its results are joined into a batch or an array.
    """
    shape = next(source.shape for source in sources if source._batched)
    items = range(math.prod(shape))
    found = [function([s._item(i) if s._batched else s for s in sources]) for i in items]
    if isinstance(found[0], Mass):
        return MassBatch.stack(found).reshape(shape)
    return np.reshape(found, shape + np.shape(found[0]))


def _numbered[T](values: Iterable[T]) -> tuple[Indices, list[T]]:
    """The index of each value among the distinct ones, and those in their first order."""
    index = defaultdict[T, int](itertools.count().__next__)
    return np.fromiter(map(index.__getitem__, values), np.intp), [*index]


def _owners(items: Sequence[Sized]) -> Indices:
    """The item of each mass, when the items lie end to end."""
    return np.repeat(np.arange(len(items)), [*map(len, items)])


def _gathered(
    frame: Frame,
    owners: Indices,
    ids: Indices,
    sets: list[int],
    masses: Floats,
    removed: Any,
    logs: Floats | None = None,
) -> MassBatch:
    """The batch in which item owners[i] has masses[i] on sets[ids[i]], sparse if that pays."""
    items = int(owners[-1]) + 1
    if items * len(sets) > max(2**22, len(masses) / SPARSE):
        ragged = _starts(np.bincount(owners)), to_words(sets, len(frame))[ids], masses
        return SparseBatch(frame, ragged, removed, logs=logs)

    def spread(values: Floats, rest: float) -> Floats:
        columns = np.full((len(sets), items), rest)
        columns[ids, owners] = values
        return columns

    new = MassBatch.from_bits(frame, dict(zip(sets, spread(masses, 0.0), strict=True)), removed)
    if logs is not None:
        new._faint = dict(zip(sets, map(Faint, spread(logs, -np.inf)), strict=True))
    return new


def _is_index(key: Any) -> bool:
    """Whether a key chooses items, as opposed to labels."""
    if isinstance(key, list) or hasattr(key, "dtype"):
        return np.asarray(key).dtype.kind in "biu" or not np.size(key)
    return key is ... or isinstance(key, int | slice)


def _with_logs(mass: Mass, logs: Iterable[tuple[int, float]]) -> Mass:
    """An item with those of its stored logarithms that a float would lose."""
    needed = {bits: log for bits, log in logs if -np.inf < log < LOG_UNDERFLOW}
    return mass._with_logs(needed) if needed else mass


def _starts(counts: Any) -> NDArray[np.int64]:
    return np.append(0, np.cumsum(counts))


def _density(evidence: Evidence) -> float:
    """The share of the masses that are above 0, in a sample of the items."""
    if not evidence._batched:
        return 1.0
    step = max(1, math.prod(evidence._shape) // 32)
    return float(np.mean([column.flat[::step] > 0 for column in evidence.focal.values()]))


@dataclass(frozen=True, eq=False)
class Consonant:
    """A `Batch` of mass functions with nested focal sets, each stored as its contour."""

    frame: Frame  #: the frame of discernment
    plausibility: Floats  #: (items, labels) the contours, each with a highest value of 1

    @classmethod
    def from_log(cls, frame: Frame, log_contour: Floats) -> Consonant:
        """Return the batch with these log contours, each scaled to a highest plausibility of 1.

        Parameters
        ----------
        frame : Frame
            The frame of discernment.
        log_contour : ndarray, shape (items, labels)
            The logarithms, up to a constant for each item.
        """
        best = log_contour.max(axis=1, keepdims=True)
        check_surviving(~np.isneginf(best[:, 0]))
        return cls(frame, np.exp(log_contour - best))

    def contour(self) -> Floats:
        """Return `plausibility` itself, not a copy."""
        return self.plausibility

    def pl(self, subset: Subset) -> Floats:
        """Return each item's plausibility of a set: the highest of a label inside it.

        Parameters
        ----------
        subset : label, iterable of labels or Frame
            The set.
        """
        inside = to_indicators([self.frame.bits(subset)], len(self.frame))[0]
        return self.plausibility[:, inside].max(axis=1, initial=0)

    def bel(self, subset: Subset) -> Floats:
        """Return each item's belief in a set: 1 less the plausibility of its complement.

        Parameters
        ----------
        subset : label, iterable of labels or Frame
            The set.
        """
        return 1 - self.pl([*self.frame.members(self.frame.full ^ self.frame.bits(subset))])

    def __len__(self) -> int:
        return len(self.plausibility)

    def __getitem__(self, item: int) -> Mass:
        return Mass.consonant(self.frame, self.plausibility[item])


@dataclass(frozen=True)
class Discount:
    """How far a source is trusted: its contour pl becomes (1 − reliability (1 − pl)) ^ weight.

    Parameters
    ----------
    reliability : float
        Classical discounting, from 0 to 1, which keeps one source from ruling a class out alone.
    weight : float
        The share of its evidence that is its own: two copies at ½ count as one source.
    """

    reliability: float = 0.9
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not (0 <= self.reliability <= 1 and 0 <= self.weight < np.inf):
            raise ValueError(f"{self} needs a reliability from 0 to 1 and a weight of 0 or more.")

    def log_contour(self, contour: Floats) -> Floats:
        """Return the logarithm of a discounted contour. Under Dempster's rule, these add up.

        Parameters
        ----------
        contour : (items, labels) ndarray
            The plausibility of each label.
        """
        if not self.weight:
            return np.zeros_like(contour)
        return self.weight * faint.log(self.reliability * contour + (1 - self.reliability))


@dataclass(frozen=True, eq=False)
class OneAgainstAll:
    """A `Batch` in which each item is Dempster's combination of one binary trial for each label.

    That has up to 2 ** labels focal sets, yet its exact contour takes time linear in the labels.
    """

    frame: Frame  #: the frame of discernment
    support: Floats  #: (items, labels) each trial's mass on its own label
    doubt: Floats  #: (items, labels) its mass on the set of all the others; the rest is on Ω

    def contour(self) -> Floats:
        """Return the plausibility of each label, as an array (items, labels)."""
        unsupported = np.asfortranarray(1 - self.support)
        no_other = np.ones_like(unsupported)  # the chance that no other trial supports its label
        for labels in range(len(self.frame)), range(len(self.frame))[::-1]:
            so_far = np.ones(len(self))
            for label in labels:
                no_other[:, label] *= so_far
                so_far *= unsupported[:, label]
        # Either just one trial supports its label, or none does and not all of them doubt theirs.
        one = (self.support * no_other).sum(axis=1)
        surviving = one + np.maximum(unsupported.prod(axis=1) - self.doubt.prod(axis=1), 0)
        check_surviving(surviving)
        return np.minimum((1 - self.doubt) * no_other / surviving[:, None], 1)

    def trials(self) -> list[MassBatch]:
        """Return one source for each label. ``combine(*trials, f=15)`` approximates the batch."""
        rest = np.maximum(1 - self.support - self.doubt, 0)
        masses, frame = np.stack([self.support.T, self.doubt.T, rest.T], axis=2), self.frame
        return [
            MassBatch(frame, [[label], set(frame) - {label}, frame], trial)
            for label, trial in zip(frame, masses, strict=True)
        ]

    def __len__(self) -> int:
        return len(self.support)

    def __getitem__(self, item: int) -> Mass:
        one = OneAgainstAll(self.frame, self.support[[item]], self.doubt[[item]])
        return reduce(operator.and_, (trial[0] for trial in one.trials())).normalise()
