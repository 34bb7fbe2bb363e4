"""Frames of discernment, their subsets, and the maps between a coarse frame and a fine one.

Inside evgram a subset is a bit set: a Python integer in which bit i stands for label i.
"""

import difflib
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, reduce
from typing import Any

import numpy as np

from evgram.belief.transforms import Indicators, from_indicators, to_indicators

Subset = Any  # one label, an iterable of labels, or the frame itself

MAX_PRODUCT_SIZE = 2**20


class Frame:
    """A frame of discernment: hypotheses of which exactly one is true, in a fixed order.

    Wherever a call takes a subset, give one label, several labels, the frame itself, or ``()``
    for the empty set. A string is always one label.

    Parameters
    ----------
    labels : iterable of hashable
        One or more distinct labels.

    Examples
    --------
    >>> Frame(["road", "sidewalk", "car"]).bits(["road", "car"])
    5
    """

    def __init__(self, labels: Iterable[Hashable]) -> None:
        if isinstance(labels, str):
            raise TypeError(f"A frame takes a list of labels, not the one string {labels!r}.")
        self._labels = tuple(labels)
        if not self._labels or len(set(self._labels)) < len(self._labels):
            raise ValueError(f"A frame needs one or more distinct labels; got {self._labels}.")
        self._identify(self._labels, len(self._labels))

    def _identify(self, key: tuple[Any, ...], size: int) -> None:
        self._key, self._hash, self._size = key, hash(key), size
        self._known: dict[Hashable, int] = {}  # the subsets that `bits` has been asked for

    @property
    def labels(self) -> tuple[Any, ...]:
        """The labels, in order."""
        return self._labels

    @cached_property
    def full(self) -> int:
        """The bit set of the whole frame, Ω."""
        return (1 << self._size) - 1

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {label: i for i, label in enumerate(self.labels)}

    def index(self, label: Hashable) -> int:
        """Return the position of a label, from 0.

        Parameters
        ----------
        label : hashable
            One of the labels. Any other raises a `ValueError` that suggests the nearest.
        """
        if label not in self._positions:
            known = {str(known).lower(): known for known in self.labels[:10_000]}
            near = difflib.get_close_matches(str(label).lower(), known, n=1, cutoff=0.5)
            hint = f"Did you mean {known[near[0]]!r}?" if near else "Use one of its labels."
            raise ValueError(f"{label!r} is not in {self!r}. {hint}") from None
        return self._positions[label]

    def bits(self, subset: Subset) -> int:
        """Return a subset as a bit set: a number whose bit i is set if label i is in it.

        Parameters
        ----------
        subset : label, iterable of labels or Frame
            The subset.
        """
        try:
            return self._known[subset]
        except KeyError, TypeError:
            if not isinstance(subset, str | int | tuple | frozenset | Frame):  # it may change
                return self.bits(frozenset(subset if hasattr(subset, "__iter__") else [subset]))
        if len(self._known) * self._size > 2**20:
            self._known.clear()
        self._known[subset] = bits = self._encode(subset)
        return bits

    def _encode(self, subset: Subset) -> int:
        positions = self._positions
        if isinstance(subset, Frame) and subset == self:
            return self.full
        if isinstance(subset, str | int) or (isinstance(subset, tuple) and subset in positions):
            return 1 << self.index(subset)
        if self._size > 4096:  # setting bits one by one would copy a long integer each time
            inside = np.zeros((1, self._size), bool)
            inside[0, [self.index(label) for label in subset]] = True
            return from_indicators(inside)[0]
        bits = 0
        for label in subset:
            bits |= 1 << (positions[label] if label in positions else self.index(label))
        return bits

    def members(self, bits: int) -> tuple[Any, ...]:
        """Return the labels in a bit set, as a tuple in the frame's order.

        Parameters
        ----------
        bits : int
            A bit set, as `bits` gives it.
        """
        return tuple(itertools.compress(self.labels, map(int, f"{bits:b}"[::-1])))

    def subsets(self) -> Iterator[tuple[Any, ...]]:
        """Return an iterator over ∅, {a}, {b}, {a, b}, {c} and so on, as in `Mass.table`."""
        return map(self.members, range(self.full + 1))

    def describe(self, bits: int) -> str:
        """Return a bit set as "∅", "Ω" or a text like "{road, car}", of 16 labels at most.

        Parameters
        ----------
        bits : int
            A bit set, as `bits` gives it.
        """
        if bits in (0, self.full):
            return "Ω" if bits else "∅"
        labels = self.members(bits)
        more = f", and {len(labels) - 16:,} more" if len(labels) > 16 else ""
        return "{" + ", ".join(map(str, labels[:16])) + more + "}"

    def __len__(self) -> int:
        return self._size

    def __contains__(self, label: object) -> bool:
        return label in self._positions

    def __iter__(self) -> Iterator[Any]:
        return iter(self.labels)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Frame) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:  # without the caches, so equal frames pickle alike
        return Frame, (self.labels,)

    def __repr__(self) -> str:
        return f"Frame({list(self.labels)})"


class ProductFrame(Frame):
    """The joint frame of named variables, whose labels are tuples of theirs.

    Parameters
    ----------
    variables : mapping of str to Frame
        Each variable's frame, or its labels. The product may have up to 2²⁰ elements.

    Examples
    --------
    >>> dice = ProductFrame({"x": range(1, 7), "y": range(1, 7)})
    >>> sorted(dice.where(lambda x, y: x + y == 7, x=[1, 2]))
    [(1, 6), (2, 5)]
    """

    def __init__(self, variables: Mapping[str, Iterable[Hashable]]) -> None:
        self.variables = {name: as_frame(labels) for name, labels in variables.items()}
        self.shape = tuple(map(len, self.variables.values()))
        self._identify(tuple(self.variables.items()), math.prod(self.shape))
        if self._size > MAX_PRODUCT_SIZE:
            raise ValueError(
                f"The product of {list(variables)} has {self._size:,} elements, "
                f"past the limit of {MAX_PRODUCT_SIZE:,}."
            )

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        """Every tuple of the variables' labels. The last variable changes fastest."""
        return tuple(itertools.product(*self.variables.values()))

    def where(
        self, holds: Callable[..., object] | None = None, /, **subsets: Subset
    ) -> frozenset[tuple[Any, ...]]:
        """Return the frozenset of tuples that meet some conditions, as a key for a mass.

        Parameters
        ----------
        holds : callable, optional
            A test. Parameters that are named after variables get those variables' labels. If none
            is, it gets one label for each variable, in the frame's order.
        **subsets : label or iterable of labels
            The labels that each named variable may take. Join alternatives with ``|``.
        """
        self._check_names(subsets)
        axes = (f.members(f.bits(subsets.get(name, f))) for name, f in self.variables.items())
        tuples = itertools.product(*axes)
        return frozenset(tuples if holds is None else filter(self._by_name(holds), tuples))

    def _by_name(self, holds: Callable[..., object]) -> Callable[[tuple[Any, ...]], object]:
        """A test of one label for each variable, as a test of their tuple."""
        order = {name: i for i, name in enumerate(self.variables)}
        given = inspect.signature(holds).parameters.values()
        named = {one.name: order[one.name] for one in given if one.name in order}
        if [*named.values()] == [i for i, one in enumerate(given) if one.name in order]:
            with suppress(TypeError):  # no name is out of its place, so the places may decide
                inspect.signature(holds).bind(*order)
                return lambda labels: holds(*labels)
        spare = (x for x in given if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD))
        self._check_names(one.name for one in spare if one.default is one.empty)
        return lambda labels: holds(**{name: labels[i] for name, i in named.items()})

    def _check_names(self, names: Iterable[str]) -> None:
        if unknown := [name for name in names if name not in self.variables]:
            raise ValueError(f"{unknown} are not among the variables {list(self.variables)}.")

    def _carry(self, sets: Collection[int], target: ProductFrame) -> list[int]:
        """Project bit sets on the variables shared with `target`, and then extend them to it."""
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


class Refinement:
    """A map from a coarse frame to a finer one. Call it on a `Mass` or a `MassBatch`.

    Parameters
    ----------
    coarse, fine : Frame or iterable of labels
        The two frames.
    images : mapping of label to subset
        The fine labels that each coarse one stands for. By default, a label that is in both
        frames stands for itself. The images must cover the fine frame, and may overlap.

    Examples
    --------
    >>> Refinement(["ground", "sky"], ["road", "grass", "sky"], {"ground": ["road", "grass"]})
    Refinement(ground → {road, grass}, sky → {sky})
    """

    def __init__(
        self, coarse: Iterable[Hashable], fine: Iterable[Hashable], images: Mapping[Any, Subset]
    ) -> None:
        self.coarse, self.fine = as_frame(coarse), as_frame(fine)
        if any(label not in images for label in self.coarse):
            self.coarse.bits(images.keys())  # raises if the label is missing through a misspelling
        self._images = [
            self.fine.bits(images.get(label, [label] if label in self.fine else []))
            for label in self.coarse
        ]
        if missing := [a for a, image in zip(self.coarse, self._images, strict=True) if not image]:
            raise ValueError(f"The refinement does not say what {missing} stand for.")
        self._covers = to_indicators(self._images, len(self.fine))  # (coarse, fine)
        if uncovered := self.fine.full ^ reduce(operator.or_, self._images):
            raise ValueError(f"The refinement leaves out {self.fine.describe(uncovered)}.")

    def __call__[E: Any](self, evidence: E) -> E:
        _check_domain(evidence.frame, self.coarse)
        return evidence._move(self.fine, _images_of(evidence._sets, self._covers))

    @property
    def inverse(self) -> Coarsening:
        """The way back to the coarse frame."""
        return Coarsening(self.fine, self.coarse, self.images)

    @property
    def images(self) -> dict[Any, frozenset[Any]]:
        """The fine labels of each coarse one."""
        pairs = zip(self.coarse, self._images, strict=True)
        return {label: frozenset(self.fine.members(bits)) for label, bits in pairs}

    def then(self, finer: Refinement) -> Refinement:
        """Return this refinement followed by another, as one step.

        Parameters
        ----------
        finer : Refinement
            One that starts from this one's fine frame.
        """
        _check_domain(finer.coarse, self.fine)
        images = map(frozenset, map(finer.fine.members, _images_of(self._images, finer._covers)))
        return Refinement(self.coarse, finer.fine, dict(zip(self.coarse, images, strict=True)))

    def __repr__(self) -> str:
        pairs = zip(self.coarse, map(self.fine.describe, self._images), strict=True)
        return f"Refinement({', '.join(f'{label} → {image}' for label, image in pairs)})"


class Coarsening:
    """A map from a fine frame to a coarser one. Call it on a `Mass` or a `MassBatch`.

    The call is the outer reduction: each focal set goes to the groups that it touches.

    Parameters
    ----------
    fine, coarse : Frame or iterable of labels
        The two frames.
    groups : mapping of label to subset
        The fine labels under each coarse one, as the `images` of a `Refinement`.
    """

    def __init__(
        self, fine: Iterable[Hashable], coarse: Iterable[Hashable], groups: Mapping[Any, Subset]
    ) -> None:
        self.inverse = Refinement(coarse, fine, groups)
        self.fine, self.coarse = self.inverse.fine, self.inverse.coarse

    def __call__[E: Any](self, evidence: E) -> E:
        _check_domain(evidence.frame, self.fine)
        return evidence._move(self.coarse, _images_of(evidence._sets, self.inverse._covers.T))

    def inner[E: Any](self, evidence: E) -> E:
        """Return the inner reduction: each set goes to the groups wholly in it, or else to ∅.

        Parameters
        ----------
        evidence : Mass or MassBatch
            Masses on the fine frame.
        """
        return self(evidence.negate()).negate()._with(_removed=evidence._removed)

    def __repr__(self) -> str:
        return repr(self.inverse).replace("Refinement", "Coarsening", 1).replace(" → ", " ← ")


def _images_of(sets: Collection[int], links: Indicators) -> list[int]:
    """For each set, all the labels that its members link to. `links` is (from, to)."""
    return from_indicators(to_indicators(sets, len(links)) @ links.astype(np.float32) > 0)


def _check_domain(found: Frame, frame: Frame) -> None:
    if found != frame:
        raise ValueError(f"This map applies to {frame!r}, not to {found!r}. Is its .inverse meant?")


def as_frame(labels: Iterable[Hashable]) -> Frame:
    return labels if isinstance(labels, Frame) else Frame(labels)


def check_same(one: Frame, other: Frame) -> None:
    """Refuse to mix evidence on two frames."""
    if one == other:
        return
    cure = "Refine or extend both to one frame first."
    if not isinstance(one, ProductFrame) and set(one) == set(other):
        cure = "Only the order differs: carry the second over with b.refine(a.frame)."
    raise ValueError(f"Cannot combine evidence on {one!r} and {other!r}. {cure}")
