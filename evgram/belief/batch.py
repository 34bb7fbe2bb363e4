"""Many mass functions on one frame, in four forms of storage.

`MassBatch` has every operation, and turns into a `SparseBatch` when most of its masses are 0.
`Consonant` and `OneAgainstAll` do not list their focal sets, and answer only a few questions.
`Discount` weakens the contours that any of them gives.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evgram.belief import checks, io, products
from evgram.belief.checks import Floats, Focal, check_surviving
from evgram.belief.frame import Frame, Subset, as_frame, check_same
from evgram.belief.mass import Evidence, Mass
from evgram.belief.transforms import PerSet, Words, alone, from_words, to_indicators, to_words

if TYPE_CHECKING:
    import pandas as pd

    from evgram.belief.compiled import Ragged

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

    It has the operations of a `Mass`, which broadcasts over it. Items are the first axis of every
    answer. ``batch[3]`` is one item, and a slice, a mask or a list of indices gives a batch.
    ``batch["road"]`` is each item's mass on a set; if the labels are integers, use `mass`.

    Parameters
    ----------
    frame : Frame or iterable of labels
        The frame of discernment.
    focal_sets : sequence of subsets
        The set of each column of `masses`.
    masses : array_like, shape (items, focal sets)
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
        columns = np.array(np.transpose(masses), float, order="C")
        if columns.ndim != 2 or len(columns) != len(sets):
            raise ValueError(f"masses must be (items, {len(sets)}); got {columns.T.shape}.")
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
    def vacuous(cls, frame: Frame, items: int) -> MassBatch:
        """Return total ignorance about every item, which has all the mass on Ω.

        Parameters
        ----------
        frame : Frame
            The frame of discernment.
        items : int
            The number of items.
        """
        return cls.from_bits(frame, {frame.full: np.ones(items)})

    @classmethod
    def stack(cls, masses: Iterable[Mass] | Batch) -> MassBatch:
        """Return a batch with an item for each mass function. Their focal sets may differ.

        Parameters
        ----------
        masses : iterable of Mass, or Batch
            One or more, all on one frame. A large batch of mostly zeros does not store them.
        """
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
            ragged = _starts(counts), to_words(column, len(frame))[ids], values
            return SparseBatch(frame, ragged, removed)
        columns = np.zeros((len(column), len(items)))
        columns[ids, np.repeat(np.arange(len(items)), counts)] = values
        return cls.from_bits(frame, dict(zip(column, columns, strict=True)), removed)

    @property
    def focal_sets(self) -> list[tuple[Any, ...]]:
        """The set of each column of `masses`."""
        return [self.frame.members(bits) for bits in self._sets]

    @property
    def masses(self) -> Floats:
        """A copy of the masses, of shape (items, focal sets)."""
        return np.array([*self.focal.values()]).T

    def to_pandas(self) -> pd.DataFrame:
        """Return a DataFrame with a row for each item, and a column for each focal set."""
        import pandas as pd

        return pd.DataFrame(self.masses, columns=io.write_sets(self.frame, self._sets))

    def to_csv(self, path: str | Path) -> None:
        """Write a row for each item, and a column for each focal set.

        Parameters
        ----------
        path : str or Path
            The file to write or replace.
        """
        io.write_csv(path, io.write_sets(self.frame, self._sets), self.masses.tolist())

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
        if least < products.UNDERFLOW and normalise:
            least = self._smallest() * other._smallest()
            if least < products.UNDERFLOW:
                return self._conjoin_logs(other)
        a, b, labels = self.focal, other.focal, len(self.frame)
        pairs = len(a) * len(b)
        if pairs * len(self) > 2**24 and _density(self) * _density(other) < SPARSE:
            return SparseBatch.of(self)._conjoin(other, normalise)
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
        return self if len(self.focal) <= f else SparseBatch.of(self)._cut(f, summarise)

    def __len__(self) -> int:
        return self._shape[0]

    def __iter__(self) -> Iterator[Mass]:
        return map(self._item, range(len(self)))

    @overload
    def __getitem__(self, key: int) -> Mass: ...
    @overload
    def __getitem__(self, key: Any) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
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
        sets = io.listed(map(self.frame.describe, self._sets), len(self._sets))
        return f"MassBatch({len(self)} items on {sets})"

    def _repr_html_(self) -> str:
        """Each label's interval from belief to plausibility, for the first items."""
        head, labels = self[:10], self.frame.labels[: io.MAX_ROWS]
        bel, pl = head._expect(alone), head.contour()
        rows = [
            [str(i), *(io.html_bar(bel[i, c], pl[i, c], 56) for c in range(len(labels)))]
            for i in range(len(head))
        ]
        note = f"{len(head)} of {len(self):,} items, {len(labels)} of {len(self.frame):,} labels."
        return io.html_table(["item", *map(io.html_text, labels)], rows, f"{note} {io.BAR_LEGEND}")


class SparseBatch(MassBatch):
    """A `MassBatch` that stores only the masses above 0, as a ragged batch of `compiled`.

    The operations that are not overridden here work on `focal`, which fills in the zeros.
    Numba and SciPy are slow to import, so the methods that need them load them.
    """

    _sparse = True

    def __init__(self, frame: Frame, ragged: Ragged, removed: Any) -> None:
        self.frame, self._ragged, self._removed = frame, ragged, removed
        self._starts, self._words, self._masses = ragged

    @classmethod
    def of(cls, evidence: Evidence) -> SparseBatch:
        """Convert any batch, or a single mass function as one item."""
        if isinstance(evidence, SparseBatch):
            return evidence
        masses = np.array([*evidence.focal.values()]).reshape(len(evidence.focal), -1).T
        items, ids = np.nonzero(masses > 0)
        starts = _starts(np.bincount(items, minlength=len(masses)))
        words = to_words(evidence.focal, len(evidence.frame))[ids]
        return cls(evidence.frame, (starts, words, masses[items, ids]), evidence._removed)

    @classmethod
    def from_bits(cls, frame: Frame, focal: Focal, removed: Any = 0.0) -> Any:
        return MassBatch.from_bits(frame, focal, removed)

    @property
    def _shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (len(self._starts) - 1,)

    @cached_property
    def _table(self) -> tuple[list[int], Any]:
        """The distinct focal sets, and the masses as a sparse matrix (items, those sets)."""
        from scipy.sparse import csr_array

        from evgram.belief.compiled import distinct

        sets, ids = distinct(self._words, len(self.frame))
        matrix = csr_array((self._masses, ids, self._starts), (len(self), len(sets)))
        return from_words(sets), matrix

    @property
    def _sets(self) -> list[int]:
        return self._table[0]

    @cached_property
    def focal(self) -> Focal:  # type: ignore[override]
        checks.check_size(len(self._sets), self._focal_limit)
        return dict(zip(self._sets, self._table[1].T.toarray(order="C"), strict=True))

    def _total(self, factors: Any) -> Floats:
        """Each item's sum of its stored masses times these factors."""
        return np.add.reduceat(self._masses * factors, self._starts[:-1])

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
        return np.array(item_by_item(lambda pair: pair[0].distance(pair[1]), [self, other]))

    def _expect(self, per_set: PerSet, *arguments: Any) -> Any:
        (sets, matrix), labels = self._table, len(self.frame)
        step = max(1, 2**24 // labels)  # sets whose indicators are held at once
        if len(sets) <= step:
            return matrix @ per_set(to_indicators(sets, labels), *arguments)
        columns, blocks = matrix.tocsc(), (slice(i, i + step) for i in range(0, len(sets), step))
        return sum(
            columns[:, b] @ per_set(to_indicators(sets[b], labels), *arguments) for b in blocks
        )

    def normalise(self) -> Self:
        return self if self._words.any(axis=1).all() else self.condition(self.frame)

    def negate(self) -> Any:
        words = self._words ^ self._row(self.frame)
        return SparseBatch(self.frame, (self._starts, words, self._masses), 0.0)

    def _conjoin(self, other: Evidence, normalise: bool) -> SparseBatch:
        from evgram.belief.compiled import conjoin_each

        self._check_with(other)
        second, labels = self.of(other), len(self.frame)
        pairs, limit = np.diff(self._starts) * np.diff(second._starts), checks.focal_limit(labels)
        checks.check_pairs(int(pairs.max(initial=0)))
        most = np.minimum(pairs, min(1 << labels, limit))
        room = max(checks.MAX_CELLS // (1 + self._words.shape[1]), 2 * len(self._masses))
        ragged, totals = conjoin_each(
            self._ragged, second._ragged, labels, most, room, not normalise
        )
        checks.check_size(int(np.diff(ragged[0]).max(initial=0)), limit)
        if len(totals) < len(self):
            raise checks.FocalLimitError(f"The result would pass the limit of {room:,} masses.")
        removed = self._removed + other._removed
        if normalise:
            check_surviving(totals)
            removed = removed - np.log(np.minimum(totals, 1))
        return SparseBatch(self.frame, ragged, removed)

    def _cut(self, f: int, summarise: bool) -> SparseBatch:
        from evgram.belief.compiled import cut_each

        if np.diff(self._starts).max(initial=0) <= f:
            return self
        return SparseBatch(self.frame, cut_each(self._ragged, f, summarise), self._removed)

    def _merged(self, frame: Frame, ragged: Ragged) -> Any:
        """Add up the masses that an item has on equal sets."""
        return SparseBatch(frame, ragged, self._removed)._conjoin(Mass.vacuous(frame), False)

    def _move(self, frame: Frame, targets: Iterable[int]) -> Self:
        words = to_words(list(targets), len(frame))[self._table[1].indices]
        return self._merged(frame, (self._starts, words, self._masses))

    def _transfer(self, share: Any, keep: int, add: int) -> Self:
        mask, extra = to_words([keep, add], len(self.frame))
        words = np.hstack([self._words, self._words & mask | extra]).reshape(-1, len(mask))
        stays = np.repeat(self._zero + share, np.diff(self._starts))
        masses = self._masses[:, None] * np.column_stack([stays, 1 - stays])
        return self._merged(self.frame, (2 * self._starts, words, masses.ravel()))

    def _item(self, i: int) -> Mass:
        own = slice(self._starts[i], self._starts[i + 1])
        focal = dict(zip(from_words(self._words[own]), self._masses[own].tolist(), strict=True))
        return Mass.from_bits(self.frame, focal, self._removed_at(i))

    def _items(self, chosen: NDArray[np.intp]) -> SparseBatch:
        starts = _starts(counts := np.diff(self._starts)[chosen])
        own = np.repeat(self._starts[chosen] - starts[:-1], counts) + np.arange(starts[-1])
        ragged = starts, self._words[own], self._masses[own]
        return SparseBatch(self.frame, ragged, self._removed_at(chosen))

    def to_json(self) -> str:
        index = {bits: i for i, bits in enumerate(self._sets)}
        rows = [{index[bits]: mass for bits, mass in item.focal.items()} for item in self]
        return io.write_json(self.frame, self._sets, rows, self._removed)


def item_by_item(function: Callable[[list[Any]], Any], sources: Sequence[Any]) -> list[Any]:
    """Call a function of several mass functions on each item of these batches or single ones."""
    items = max(len(source) for source in sources if source._batched)
    return [function([s[i] if s._batched else s for s in sources]) for i in range(items)]


def _starts(counts: Any) -> NDArray[np.int64]:
    return np.append(0, np.cumsum(counts))


def _density(evidence: Evidence) -> float:
    """The share of the masses that are above 0, in a sample of the items."""
    if not evidence._batched:
        return 1.0
    step = max(1, evidence._shape[0] // 32)
    return float(np.mean([column[::step] > 0 for column in evidence.focal.values()]))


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
        with np.errstate(divide="ignore"):
            return self.weight * np.log(self.reliability * contour + (1 - self.reliability))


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
        ones, unsupported = np.ones((len(self), 1)), 1 - self.support
        before = np.cumprod(np.hstack([ones, unsupported[:, :-1]]), axis=1)
        after = np.cumprod(np.hstack([ones, unsupported[:, :0:-1]]), axis=1)[:, ::-1]
        no_other = before * after  # the chance that no other trial supports its label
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
