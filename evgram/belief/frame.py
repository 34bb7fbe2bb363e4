"""Frames of discernment, and their subsets as bit sets: bit i stands for label i."""

from __future__ import annotations

import difflib
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Subset = Any  # one label, an iterable of labels, or the frame itself

MAX_PRODUCT_SIZE = 2**20


class Frame:
    """Mutually exclusive hypotheses, in a fixed order.

    >>> Frame(["road", "sidewalk", "car"]).bits(["road", "car"])
    5
    """

    def __init__(self, labels: Iterable[Hashable]) -> None:
        if isinstance(labels, str):
            raise TypeError(f"A frame takes a list of labels, not the one string {labels!r}.")
        self._labels = tuple(labels)
        if not self._labels or len(set(self._labels)) < len(self._labels):
            raise ValueError(f"A frame needs one or more distinct labels; got {self._labels}.")
        self._key: tuple[Any, ...] = self._labels
        self._size = len(self._labels)

    @property
    def labels(self) -> tuple[Any, ...]:
        return self._labels

    @cached_property
    def full(self) -> int:
        """The bit set of the whole frame, Ω."""
        return (1 << self._size) - 1

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {label: i for i, label in enumerate(self.labels)}

    def index(self, label: Hashable) -> int:
        if label not in self._positions:
            near = difflib.get_close_matches(str(label).lower(), map(str, self.labels), n=1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise ValueError(f"{label!r} is not in {self!r}.{hint}")
        return self._positions[label]

    def bits(self, subset: Subset) -> int:
        """The bit set of a subset. A string is one label."""
        if isinstance(subset, Frame) and subset == self:
            return self.full
        single = isinstance(subset, str) or not isinstance(subset, Iterable)
        if single or (isinstance(subset, tuple) and subset in self._positions):
            return 1 << self.index(subset)
        return sum({1 << self.index(label) for label in subset})

    def members(self, bits: int) -> tuple[Any, ...]:
        """The labels in a bit set."""
        return tuple(label for i, label in enumerate(self.labels) if bits >> i & 1)

    def describe(self, bits: int) -> str:
        """A bit set as people write it: ∅, Ω or {road, car}."""
        if bits in (0, self.full):
            return "Ω" if bits else "∅"
        return "{" + ", ".join(map(str, self.members(bits))) + "}"

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return iter(self.labels)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Frame) and self._key == other._key)

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:  # equal frames pickle, and so hash, alike
        return Frame, (self.labels,)

    def __repr__(self) -> str:
        return f"Frame({list(self.labels)})"


class ProductFrame(Frame):
    """The joint frame of named variables. Its labels are tuples, the last variable running fastest.

    >>> ProductFrame({"x": Frame(["a", "b"]), "y": Frame([0, 1])}).labels
    (('a', 0), ('a', 1), ('b', 0), ('b', 1))
    """

    def __init__(self, variables: Mapping[str, Frame]) -> None:
        self.variables = dict(variables)
        self.shape = tuple(map(len, self.variables.values()))
        self._key = tuple(self.variables.items())
        self._size = math.prod(self.shape)
        if self._size > MAX_PRODUCT_SIZE:
            raise ValueError(
                f"The product of {list(variables)} has {self._size:,} elements, "
                f"past the limit of {MAX_PRODUCT_SIZE:,}."
            )

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        return tuple(itertools.product(*self.variables.values()))

    def where(self, **subsets: Subset) -> frozenset[tuple[Any, ...]]:
        """The tuples whose named variables lie in the given subsets. Join several with `|`."""
        self.check(subsets)
        axes = (f.members(f.bits(subsets.get(name, f))) for name, f in self.variables.items())
        return frozenset(itertools.product(*axes))

    def check(self, names: Iterable[str]) -> None:
        """Refuse names that are not variables of this frame."""
        if unknown := [name for name in names if name not in self.variables]:
            raise ValueError(f"{unknown} are not among the variables {list(self.variables)}.")

    def carry(self, sets: Sequence[int], target: ProductFrame) -> list[int]:
        """Project bit sets on the variables shared with `target`, then extend them to it."""
        shared = [name for name in target.variables if name in self.variables]
        if clash := [n for n in shared if self.variables[n] != target.variables[n]]:
            raise ValueError(f"The variable {clash[0]!r} is given two different frames.")
        cells = to_indicators(sets, len(self)).reshape(len(sets), *self.shape)
        axes = [list(self.variables).index(name) + 1 for name in shared]
        cells = np.moveaxis(cells, axes, range(1, len(axes) + 1))
        kept = [len(frame) if name in shared else 1 for name, frame in target.variables.items()]
        projected = np.asarray(cells.reshape(len(sets), *kept, -1).any(axis=-1))
        extended = np.broadcast_to(projected, (len(sets), *target.shape))
        return from_indicators(extended.reshape(len(sets), -1))

    def __reduce__(self) -> tuple[Any, ...]:
        return ProductFrame, (self.variables,)

    def __repr__(self) -> str:
        return f"ProductFrame({self.variables})"


def to_words(sets: Sequence[int], size: int) -> NDArray[np.uint64]:
    """Bit sets as rows of 64-bit words, lowest first: (sets, words)."""
    words = -(-size // 64)
    raw = bytearray().join(bits.to_bytes(8 * words, "little") for bits in sets)
    return np.frombuffer(raw, "<u8").reshape(len(sets), words)


def from_words(rows: NDArray[Any]) -> list[int]:
    """The inverse of `to_words`, for words of any width."""
    return [int.from_bytes(row.tobytes(), "little") for row in rows]


def to_indicators(sets: Sequence[int], size: int) -> NDArray[np.bool_]:
    """Bit sets as rows of booleans: (sets, size)."""
    octets = to_words(sets, size).view(np.uint8)
    return np.unpackbits(octets, axis=1, count=size, bitorder="little").view(np.bool_)


def from_indicators(rows: NDArray[np.bool_]) -> list[int]:
    """The inverse of `to_indicators`."""
    return from_words(np.packbits(rows, axis=1, bitorder="little"))
