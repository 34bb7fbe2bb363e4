"""Sets and masses as arrays, and the linear transforms between masses and their other views.

Arrays of masses are (sets,) for one mass function, and (items..., sets) for a batch.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, reduce
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from evgram.belief import checks
from evgram.belief.checks import MAX_CELLS, SUM_TOLERANCE, Floats, Focal

Words = NDArray[np.uint64]  # bit sets as rows of 64-bit words, the lowest word first
Indicators = NDArray[np.bool_]  # bit sets as rows with one boolean for each label
View = Literal["m", "bel", "pl", "q", "b", "w", "v"]
Step = tuple[tuple[int, ...], ...]  # a small matrix that acts on one label: (outside, inside)
PerSet = Callable[..., Any]  # takes focal sets as indicators, and gives a row for each

MAX_TABLE_LABELS = 24
MAX_LATTICE = 2048
ROUNDING = 1e-14  # of a transform, as a share of the values that it sums

SUPERSETS: Step = ((1, 1), (0, 1))
SUPERSETS_INVERSE: Step = ((1, -1), (0, 1))
SUBSETS: Step = ((1, 0), (1, 1))


def to_words(sets: Collection[int], labels: int) -> Words:
    words = -(-labels // 64)
    if words == 1:
        return np.fromiter(sets, "<u8", len(sets)).reshape(-1, 1)
    raw = bytearray().join(bits.to_bytes(8 * words, "little") for bits in sets)
    return np.frombuffer(raw, "<u8").reshape(len(sets), words)


def from_words(rows: NDArray[Any]) -> list[int]:
    if rows.shape[1] == 1:
        return rows[:, 0].tolist()
    return [int.from_bytes(row.tobytes(), "little") for row in rows]


def to_indicators(sets: Collection[int], labels: int) -> Indicators:
    octets = to_words(sets, labels).view(np.uint8)
    return np.unpackbits(octets, axis=1, count=labels, bitorder="little").view(np.bool_)


def from_indicators(rows: Indicators) -> list[int]:
    return from_words(np.packbits(rows, axis=1, bitorder="little"))


def transform(step: Step, values: Floats, labels: int) -> Floats:
    """Apply `step` to each label in turn: its Kronecker power, along the last axis."""
    if labels <= 4:
        return values.dot(_power(step, labels))
    items = values.shape[:-1]
    values = values.reshape(-1, values.shape[-1]).T
    for done in range(0, labels, 4):  # take the four leading labels, and put them last
        block = _power(step, min(4, labels - done))
        values = values.reshape(len(block), -1).T @ block
    return values.reshape(*items, len(step) ** labels)


@cache
def _power(step: Step, labels: int) -> Floats:
    return reduce(np.kron, [np.array(step, float).T] * labels).copy()


def dense(focal: Focal, labels: int, shape: tuple[int, ...]) -> Floats:
    """The mass of every subset, indexed by its bits."""
    if labels > MAX_TABLE_LABELS or math.prod(shape) << labels > MAX_CELLS:
        raise ValueError(
            f"A table holds every subset: up to {MAX_TABLE_LABELS} labels and {MAX_CELLS:,} "
            "values. Ask for the subsets that you need, with bel, pl, q or weights."
        )
    table = np.zeros((1 << labels, *shape))
    for bits, mass in focal.items():
        table[bits] = mass
    return np.moveaxis(table, 0, -1) if shape else table


class Lattice:
    """All the subsets of a frame, with Ω last, and the transforms of arrays over them."""

    def __init__(self, labels: int) -> None:
        self.labels = labels
        self.sets: Sequence[int] = range(1 << labels)

    def array(self, focal: Focal, shape: tuple[int, ...]) -> Floats:
        return dense(focal, self.labels, shape)

    def zeta(self, values: Floats) -> Floats:
        """For each set, the sum over its supersets. Masses become commonalities."""
        return transform(SUPERSETS, values, self.labels)

    def _invert(self, sums: Floats) -> Floats:
        return transform(SUPERSETS_INVERSE, sums, self.labels)

    def moebius(self, sums: Floats, floor: float = 0) -> Floats:
        """The inverse of `zeta`. A value no larger than its own rounding error becomes 0."""
        terms = self._invert(sums)
        terms[np.abs(terms) <= ROUNDING * self.zeta(np.abs(sums) + floor)] = 0
        return terms

    def log_weights(self, masses: Floats) -> Floats:
        """The logarithms of the canonical weights w, with w(Ω) = 1. They need some mass on Ω."""
        log_weights = -self.moebius(np.log(self.zeta(masses)), floor=1)
        log_weights[..., -1] = 0
        return log_weights

    def from_log_weights(self, log_weights: Floats) -> Floats:
        """The masses that have these weights."""
        logs = self.zeta(log_weights)
        return self.moebius(np.exp(logs[..., :1] - logs))

    def normal_from_log_weights(self, log_weights: Floats) -> tuple[Floats, Floats]:
        """The same masses normalised, and the weight of their conflict, which may be very large."""
        logs = self.zeta(log_weights)
        logs = logs[..., :1] - logs
        if not self.sets[0]:
            logs[..., 0] = logs[..., 1:].max(axis=-1)
        masses = self.moebius(np.exp(logs - logs[..., :1]))
        masses[..., 0] *= self.sets[0] > 0
        total = masses.sum(axis=-1)
        return masses / total[..., None], -logs[..., 0] - np.log(total)

    def focal(self, masses: Floats) -> Focal:
        """List the focal sets of masses that came out of a transform, if they are masses."""
        least, totals = masses.min(initial=0), masses.sum(axis=-1, keepdims=True)
        if not (least >= -SUM_TOLERANCE and (np.abs(totals - 1) <= SUM_TOLERANCE).all()):
            raise ValueError(
                "These values come from no mass function: the masses would have a sum of "
                f"{totals.flat[np.abs(totals - 1).argmax()]:g} and a lowest value of {least:g}."
            )
        masses = np.maximum(masses, 0)
        return self.nonzero(masses / masses.sum(axis=-1, keepdims=True))

    def nonzero(self, values: Floats) -> Focal:
        """The sets whose value is not 0 for some item, and their values."""
        used = np.flatnonzero(values.any(axis=(*range(values.ndim - 1),)))
        used = used if values.size else np.array([len(self.sets) - 1])  # no items, but a shape
        checks.check_size(len(used), checks.focal_limit(self.labels))
        columns = values[used].tolist() if values.ndim == 1 else np.moveaxis(values, -1, 0)[used]
        return dict(zip(map(self.sets.__getitem__, used.tolist()), columns, strict=True))


class Intersections(Lattice):
    """Only the intersections of some focal sets. All other sets have mass 0 and weight 1."""

    def __init__(self, labels: int, sets: Iterable[int]) -> None:
        self.labels, self.sets = labels, sorted(sets)
        rows = to_indicators(self.sets, labels).astype(np.float32)
        self._contains = 1.0 * (rows @ rows.T == rows.sum(axis=1))
        self._inverse = np.linalg.inv(self._contains).round()

    def array(self, focal: Focal, shape: tuple[int, ...]) -> Floats:
        return np.stack([np.broadcast_to(focal.get(bits, 0.0), shape) for bits in self.sets], -1)

    def zeta(self, values: Floats) -> Floats:
        return values @ self._contains

    def _invert(self, sums: Floats) -> Floats:
        return sums @ self._inverse


def lattice(focal_sets: Iterable[int], labels: int, shape: tuple[int, ...]) -> Lattice:
    """The cheaper of the two lattices that hold these sets."""
    cells = math.prod(shape) << labels or 1 << labels
    if labels <= 4 or cells <= 2**12:
        return Lattice(labels)
    most = MAX_LATTICE if cells > 2**20 else 64
    closed = {(1 << labels) - 1}
    for bits in set(focal_sets):
        closed |= {bits & other for other in closed}
        if len(closed) > most:
            if labels > MAX_TABLE_LABELS or cells > MAX_CELLS // 8:
                raise checks.FocalLimitError(
                    f"The focal sets have over {MAX_LATTICE:,} intersections."
                )
            return Lattice(labels)
    return Intersections(labels, closed)


def to_table(masses: Floats, view: View, labels: int) -> Floats:
    """Turn `dense` masses into a view. The masses may be overwritten."""
    match view:
        case "bel":
            masses.T[0] = 0
            return transform(SUBSETS, masses, labels)
        case "pl":
            inside = transform(SUBSETS, masses, labels).T
            return (inside[-1] - inside[::-1]).T
        case "q":
            return transform(SUPERSETS, masses, labels)
        case "b":
            return transform(SUBSETS, masses, labels)
        case "w":
            check_has_weights(masses.T[-1])
            return weights_of_log(Lattice(labels).log_weights(masses))
        case "v":  # reversing a table takes each set to its complement
            check_has_weights(masses.T[0], disjunctive=True)
            return to_table(masses[..., ::-1], "w", labels)[..., ::-1]
        case "m":
            return masses
    raise ValueError(f"Unknown view {view!r}. Choose from {get_args(View)}.")


def from_table(table: Floats, view: View, labels: int) -> Floats:
    """The inverse of `to_table`."""
    subsets = Lattice(labels)
    match view:
        case "bel":
            return from_table(table + (1 - table[..., -1:]), "b", labels)
        case "pl":
            return from_table(1 - table[..., ::-1], "b", labels)
        case "q":
            return subsets.moebius(table)
        case "b":
            return subsets.moebius(table[..., ::-1], floor=0.1)[..., ::-1]
        case "w":
            return subsets.from_log_weights(log_of_weights(table))
        case "v":
            return from_table(table[..., ::-1], "w", labels)[..., ::-1]
    return to_table(table, view, labels)


def log_of_weights(weights: Floats) -> Floats:
    if not ((weights > 0) & (weights < np.inf)).all():
        raise ValueError("Canonical weights must be finite and above 0.")
    return np.log(weights)


def weights_of_log(logs: Floats) -> Floats:
    if np.abs(logs).max(initial=0) > 700:
        raise ValueError("A canonical weight is past the range of a float. Use weights(log=True).")
    return np.exp(logs)


def check_has_weights(mass: Any, disjunctive: bool = False) -> None:
    """Refuse a `mass` of 0 on Ω, or for the disjunctive weights on ∅."""
    if not (mass.all() if isinstance(mass, np.ndarray) else mass):
        raise ValueError(
            "The bold rule and the weights v need some mass on ∅ in every source. "
            "For normalised sources, use the disjunctive rule."
            if disjunctive
            else "The cautious rule and the weights w need some mass on the frame in every source. "
            "Discount first, as in mass.discount(reliability=0.99)."
        )


def members(sets: Indicators) -> Floats:
    """1 for each label in a set. Summed with the masses, that is the contour."""
    return sets.astype(float)


def evenly(sets: Indicators) -> Floats:
    """An equal share for each label in a set. Summed with the masses, that is BetP."""
    rows = members(sets)
    return rows / np.maximum(np.add.reduce(rows, 1, keepdims=True), 1)


def alone(sets: Indicators) -> Floats:
    """1 for a label that is alone in its set. Summed with the masses, that is its belief."""
    rows = members(sets)
    return rows * (np.add.reduce(rows, 1, keepdims=True) == 1)


def hurwicz_cost(sets: Indicators, costs: Floats, pessimism: float) -> Floats:
    """The worst and the best cost of each act inside each set, mixed: (sets, acts)."""
    every, inside = np.broadcast_to(costs, (len(sets), *costs.shape)), sets[:, None]
    worst = pessimism and pessimism * every.max(2, where=inside, initial=costs.min())
    best = 1 - pessimism and (1 - pessimism) * every.min(2, where=inside, initial=costs.max())
    return np.asarray(worst + best)


@cache
def for_all_subsets(per_set: PerSet, labels: int) -> Floats:
    return per_set(to_indicators(range(1 << labels), labels))


def jousselme(sets: Indicators, gap: Floats) -> Any:
    """The distance between mass functions whose masses differ by `gap`: (sets, items)."""
    rows = np.column_stack([sets, ~sets.any(axis=1)]).astype(float)  # ∅ resembles only itself
    sizes, square = rows.sum(axis=1), 0.0
    for start in range(0, len(sets), 256):
        block = slice(start, start + 256)
        shared = rows[block] @ rows.T
        jaccard = shared / (sizes[block, None] + sizes - shared)
        square += np.einsum("si,si->i", gap[block], jaccard @ gap)
    return np.sqrt(np.maximum(square, 0) / 2)
