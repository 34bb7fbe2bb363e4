"""Dempster's rule over very many sources, by commonalities.

The commonality q(A) is the mass of the sets that contain A. Commonalities multiply under Dempster's
rule, so their logarithms add, and thousands of sources take a sum and cannot underflow.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evgram.belief import faint
from evgram.belief.batch import Batch, Consonant, MassBatch
from evgram.belief.checks import Floats, check_surviving
from evgram.belief.frame import Frame, Subset
from evgram.belief.mass import Mass
from evgram.belief.transforms import Indicators, from_indicators, to_indicators

Items = NDArray[np.integer[Any]]

LEADERS = 4  # `from_commonality` is exact on so many labels, which have 15 subsets
FAINTEST = 600.0  # exp(−FAINTEST) is the least plausibility above 0 that a `Mass` is given
CERTAIN = 1e6  # the weight of a mass of 1: finite, so that weights can be subtracted


@dataclass(frozen=True, eq=False)
class Separable:
    """A `Batch` in which each item is Dempster's combination of some simple mass functions.

    One of weight w has the mass 1 − exp(−w) on its set, and the rest on Ω.
    """

    frame: Frame
    sets: Indicators  # (sets, labels)
    weights: Floats  # (items, sets), from 0 to `CERTAIN`

    @cached_property
    def costs(self) -> Floats:
        """−log pl of each label, with the conflict left in: (items, labels)."""
        return self.weights @ ~self.sets

    def contour(self) -> Floats:
        """The plausibility of each label, scaled to a highest value of 1."""
        return np.exp(self.costs.min(axis=1, keepdims=True) - self.costs)

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, item: int) -> Mass:
        frame, weights = self.frame, self.weights[item].tolist()
        simple = (
            {bits: -np.expm1(-weight), frame.full: np.exp(-weight)}
            for bits, weight in zip(from_indicators(self.sets), weights, strict=True)
            if weight and bits != frame.full
        )
        masses = (Mass.from_bits(frame, {a: m for a, m in one.items() if m}) for one in simple)
        return reduce(operator.and_, masses, Mass.vacuous(frame))


class Witness(NamedTuple):
    """One source of a `Pooled` batch."""

    masses: Batch
    reliability: float | Floats = 1.0  # for all the items, or for each: (items,)


@dataclass(frozen=True, eq=False)
class Pooled:
    """A `Batch` that stands for Dempster's combination of several, which keep their focal sets."""

    frame: Frame
    items: int
    witnesses: tuple[Witness, ...]

    @cached_property
    def log_contour(self) -> Floats:
        """(items, labels), up to a constant for each item."""
        total = np.zeros((self.items, len(self.frame)), order="F")
        for masses, reliability in self.witnesses:
            total += _log_discounted(masses.contour(), reliability)
        return total

    def contour(self) -> Floats:
        """The plausibility of each label, scaled to a highest value of 1."""
        return Consonant.from_log(self.frame, self.log_contour).contour()

    def __len__(self) -> int:
        return self.items

    def __getitem__(self, item: int) -> Mass:
        masses = (
            masses[item].discount(reliability=float(np.broadcast_to(share, self.items)[item]))
            for masses, share in self.witnesses
        )
        return reduce(operator.and_, masses, Mass.vacuous(self.frame))


@dataclass(frozen=True, eq=False)
class Discounted:
    """A `Batch` that moves a share of each item's masses to Ω, as its source does not know it."""

    masses: Batch  # what the source says if the item is of one of the labels
    unknown: Floats  # (items,)

    @property
    def frame(self) -> Frame:
        return self.masses.frame

    def contour(self) -> Floats:
        return 1 - (1 - self.unknown[:, None]) * (1 - self.masses.contour())

    def __len__(self) -> int:
        return len(self.unknown)

    def __getitem__(self, item: int) -> Mass:
        return self.masses[item].discount(reliability=1 - float(self.unknown[item]))


def if_known(batch: Batch) -> Batch:
    """The masses without the share that is `Discounted`."""
    return batch.masses if isinstance(batch, Discounted) else batch


@dataclass(frozen=True, eq=False)
class Mixture:
    """A `Batch` in which each item is a weighted average of its group's masses and its own."""

    groups: Batch | Any  # with `bel` and `pl`, as `own` has
    group: Items  # (items,)
    own: Batch | Any
    share: Floats  # (items,) the weight of the group

    @property
    def frame(self) -> Frame:
        return self.groups.frame

    def contour(self) -> Floats:
        return self._mix(self.groups.contour(), self.own.contour())

    def bel(self, subset: Subset) -> Floats:
        return self._mix(self.groups.bel(subset), self.own.bel(subset))  # type: ignore[union-attr]

    def pl(self, subset: Subset) -> Floats:
        return self._mix(self.groups.pl(subset), self.own.pl(subset))  # type: ignore[union-attr]

    def _mix(self, of_groups: Floats, own: Floats) -> Floats:
        return (self.share * of_groups[self.group].T + (1 - self.share) * own.T).T

    def __len__(self) -> int:
        return len(self.group)

    def __getitem__(self, item: int) -> Mass:
        share, focal = float(self.share[item]), dict[int, Any]()
        for mass, weight in (
            (self.groups[int(self.group[item])], share),
            (self.own[item], 1 - share),
        ):
            for bits, value in mass.focal.items() if weight else ():
                focal[bits] = focal.get(bits, 0.0) + weight * value
        return Mass.from_bits(self.frame, focal)


def listed(batch: Batch) -> MassBatch:
    """Any batch, with its focal sets listed."""
    if not isinstance(batch, Separable):
        return batch if isinstance(batch, MassBatch) else MassBatch.stack(batch)
    frame, found = batch.frame, MassBatch.vacuous(batch.frame, len(batch))
    for bits, rest in zip(from_indicators(batch.sets), np.exp(-batch.weights.T), strict=True):
        found &= MassBatch(frame, [frame.members(bits), frame], np.column_stack([1 - rest, rest]))
    return found


def _log_discounted(values: Floats, reliability: float | Floats) -> Floats:
    """Discount plausibilities or commonalities (items, sets), and take their logarithm."""
    share = np.reshape(reliability, (-1, 1))
    return faint.log(share * values + (1 - share))


def log_commonality(batch: Batch, items: Items, sets: Indicators) -> Floats:
    """log q of some non-empty sets, on the scale of the batch's contour: (items, sets).

    A batch that does not list its focal sets counts as consonant.
    """
    if isinstance(batch, Pooled):
        total = -batch.log_contour[items].max(axis=1, keepdims=True) + np.zeros(len(sets))
        for masses, reliability in batch.witnesses:
            share = reliability[items] if isinstance(reliability, np.ndarray) else reliability
            total += _log_discounted(np.exp(log_commonality(masses, items, sets)), share)
        return total
    if isinstance(batch, Separable):
        weights = batch.weights[items] @ _escapes(sets, batch.sets)
        return batch.costs[items].min(axis=1, keepdims=True) - weights
    if isinstance(batch, MassBatch):
        rows = np.column_stack([column[items] for column in batch.focal.values()])
        values = rows @ ~_escapes(sets, to_indicators(batch.focal, len(batch.frame)))
    else:
        values = np.where(sets, batch.contour()[items, None], 1).min(axis=2)
    return _log_discounted(values, 1.0)


def _escapes(sets: Indicators, focal: Indicators) -> Indicators:
    """Whether each set has a label outside each focal set: (focal, sets)."""
    return (~focal).astype(np.float32) @ sets.T.astype(np.float32) > 0


def from_commonality(frame: Frame, contour: Floats, log_q: Callable[[Indicators], Floats]) -> Mass:
    """The mass function with this log contour and these log commonalities, with few focal sets.

    They are every subset of the `LEADERS` most plausible labels, each longer run of the most
    plausible, and the other singletons. So it is exact for Bayesian and consonant evidence, and on
    a small frame. Its contour is always exact up to scale. The conflict is kept as a weight.
    """
    order = np.argsort(-contour, kind="stable")
    check_surviving((best := contour[order[0]]) > -CERTAIN / 2)
    order = order[contour[order] > -CERTAIN / 2]
    ranked, to_masses = _family(len(order))
    sets = np.zeros((len(ranked), len(frame)), bool)
    sets[:, order] = ranked
    logs = log_q(sets) - best
    logs = np.where(ranked.sum(axis=1) == 1, np.maximum(logs, -FAINTEST), logs)
    masses = to_masses @ (q := np.exp(logs))
    if (total := masses.clip(0).sum()) > (room := np.exp(min(-best, FAINTEST))) * (1 + 1e-9):
        # The singletons count shared mass twice. Nested sets have the same contour with less mass.
        nested = np.exp(np.where(sets, contour - best, 0).min(axis=1).clip(-FAINTEST))
        masses = to_masses @ (q := nested + (q - nested) * max(room - 1, 0) / (total - 1))
    kept = masses > 1e-12 * q  # the rest is rounding error
    total = masses[kept].sum()
    focal = dict(zip(from_indicators(sets[kept]), (masses[kept] / total).tolist(), strict=True))
    return Mass.from_bits(frame, focal, max(-float(best + np.log(total)), 0.0))


@cache
def _family(labels: int) -> tuple[Indicators, Floats]:
    """The sets of `from_commonality`, by rank, and the matrix from commonalities to masses."""

    def sets() -> Iterator[int]:
        yield from range(1, 1 << min(labels, LEADERS))
        for rank in range(LEADERS, labels):
            yield from (1 << rank, (2 << rank) - 1)

    family = to_indicators([*sets()], labels)
    return family, np.linalg.inv(~_escapes(family, family).T).round()


def carry(batch: Batch, frame: Frame, images: Indicators, spared: Any = False) -> Batch:
    """Move evidence to another frame, in which each old label stands for a set: (old, new).

    The sets may overlap. The evidence says nothing against the new labels in the mask `spared`.
    """
    if batch.frame == frame:
        return batch
    if isinstance(batch, Pooled):
        moved = (Witness(carry(masses, frame, images, spared), r) for masses, r in batch.witnesses)
        return Pooled(frame, len(batch), tuple(moved))
    if isinstance(batch, Separable):
        return Separable(frame, batch.sets @ images | spared, batch.weights)
    if isinstance(batch, MassBatch):
        sets = to_indicators(batch.focal, len(batch.frame)) @ images | spared
        return batch._move(frame, (bits or frame.full for bits in from_indicators(sets)))
    old = batch.contour()
    new = np.column_stack([old[:, sources].max(axis=1, initial=0) for sources in images.T])
    return Consonant(frame, np.where(spared, old.max(axis=1, keepdims=True), new))
