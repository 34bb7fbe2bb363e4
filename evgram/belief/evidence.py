"""What one mass function and a batch have in common: operations that move mass between sets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evgram.belief.frame import Frame, ProductFrame, Subset, to_indicators

Floats = NDArray[np.floating[Any]]

SUM_TOLERANCE = 1e-6


class TotalConflictError(ValueError):
    """The evidence leaves no hypothesis possible, so Dempster's rule is undefined."""

    def __init__(self, where: str = "") -> None:
        super().__init__(where)  # kept as the argument, so that the error survives pickling

    def __str__(self) -> str:
        return (
            f"The evidence is in total conflict{self.args[0]}. "
            "Discount a source, as in mass.discount(reliability=0.99)."
        )


class Evidence(ABC):
    """Masses on listed focal sets. A mass is a float in a `Mass`, and (items,) in a `MassBatch`.

    `focal` maps bit sets to masses, and is not to be changed.
    """

    frame: Frame
    focal: dict[int, Any]
    _removed: Any  # weight of the conflict that normalisation has already taken out

    @classmethod
    def from_bits(cls, frame: Frame, focal: dict[int, Any], removed: Any = 0.0) -> Self:
        """Build from bit sets, with no checks."""
        new = cls.__new__(cls)
        new.frame, new.focal, new._removed = frame, focal, removed
        return new

    @abstractmethod
    def _total(self, keep: Callable[[int], object]) -> Any:
        """The sum of the masses of the focal sets that pass a test."""

    def bel(self, subset: Subset) -> Any:
        """Belief: the mass of the non-empty sets inside `subset`."""
        outside = ~self.frame.bits(subset)
        return self._total(lambda bits: bits and not bits & outside)

    def pl(self, subset: Subset) -> Any:
        """Plausibility: the mass of the sets that meet `subset`."""
        return self._total(self.frame.bits(subset).__and__)

    def contour(self) -> Floats:
        """The plausibility of each label: (labels,), or (items, labels) for a batch."""
        masses = np.array(list(self.focal.values()))
        return masses.T @ to_indicators(list(self.focal), len(self.frame))

    @property
    def conflict(self) -> Any:
        """The mass of the empty set, K."""
        return self._total(lambda bits: not bits)

    @property
    def conflict_weight(self) -> Any:
        """W = −log(1 − K), added up over every combination behind this result."""
        with np.errstate(divide="ignore"):
            return self._removed - np.log(self._total(bool))

    def normalise(self) -> Self:
        """Drop the empty set, and divide by the mass that survives."""
        surviving = self._total(bool)
        if not np.all(surviving):
            items = np.flatnonzero(surviving == 0)
            raise TotalConflictError(f" at item {items[0]}" if np.ndim(surviving) else "")
        focal = {bits: mass / surviving for bits, mass in self.focal.items() if bits}
        return self.from_bits(self.frame, focal, self._removed - np.log(surviving))

    def unnormalise(self) -> Self:
        """Put all the conflict that was normalised away back on the empty set."""
        share = np.exp(-self._removed)
        focal = {bits: mass * share for bits, mass in self.focal.items()}
        focal[0] = focal.get(0, 0.0) - np.expm1(-self._removed) + 0 * self.conflict
        return self.from_bits(self.frame, focal)

    def discount(self, *, reliability: float | Floats | Mapping[Any, float]) -> Self:
        """Keep the share `reliability` of the evidence, and move the rest to the whole frame.

        A batch also takes one reliability for each item. A mapping of label (or set of labels) to
        reliability discounts by context: how far to trust the source when the truth lies there.
        """
        if not isinstance(reliability, Mapping):
            return self._widen(self.frame.full, reliability)
        result = self
        for context, share in reliability.items():
            result = result._widen(self.frame.bits(context), share)
        return result

    def _widen(self, context: int, reliability: Any) -> Self:
        if not np.all((reliability >= 0) & (reliability <= 1)):
            raise ValueError(f"A reliability lies between 0 and 1; got {reliability}.")
        if np.ndim(reliability) and np.shape(reliability) != np.shape(self.conflict):
            raise ValueError(f"Give one reliability, or one an item; got {np.shape(reliability)}.")
        focal = {bits: mass * reliability for bits, mass in self.focal.items()}
        for bits, mass in self.focal.items():
            focal[bits | context] = focal.get(bits | context, 0.0) + mass * (1 - reliability)
        return self.from_bits(self.frame, focal, self._removed)

    def refine(self, frame: Frame, images: Mapping[Any, Subset]) -> Self:
        """Carry the masses to a finer frame, given the subset of it that each label stands for.

        The subsets must cover the finer frame. They may overlap: vegetation can lie on the ground
        or stand above it.
        """
        if missing := [label for label in self.frame if label not in images]:
            raise ValueError(f"The refinement does not say what {missing} stand for.")
        fine = [frame.bits(images[label]) for label in self.frame]

        def image(bits: int) -> int:
            result = 0
            for i, subset in enumerate(fine):
                result |= subset if bits >> i & 1 else 0
            return result

        if uncovered := frame.full & ~image(self.frame.full):
            raise ValueError(f"The refinement leaves out {frame.describe(uncovered)}.")
        return self._move(frame, [image(bits) for bits in self.focal])

    def condition(self, subset: Subset) -> Self:
        """Dempster's conditioning on the truth lying in `subset`."""
        given = self.frame.bits(subset)
        return self._move(self.frame, [bits & given for bits in self.focal]).normalise()

    def on(self, variable: str) -> Self:
        """The same masses as evidence about a named variable, ready for `extend` or a network."""
        return self.from_bits(ProductFrame({variable: self.frame}), self.focal, self._removed)

    def extend(self, frame: ProductFrame) -> Self:
        """The vacuous extension to more variables (Bordes, Eq. 6)."""
        frame.check(self._product.variables)
        if frame == self.frame:
            return self
        return self._move(frame, self._product.carry(list(self.focal), frame))

    def project(self, *variables: str) -> Self:
        """Marginalise on some variables (Bordes, Eq. 5). The result is on their product frame."""
        self._product.check(variables)
        frame = ProductFrame({name: self._product.variables[name] for name in variables})
        return self._move(frame, self._product.carry(list(self.focal), frame))

    def marginal(self, variable: str) -> Self:
        """Marginalise on one variable. The result is on that variable's own frame."""
        focal = self.project(variable).focal
        return self.from_bits(self._product.variables[variable], focal, self._removed)

    def decondition(self, frame: ProductFrame, **given: Subset) -> Self:
        """Turn evidence that holds if `given` does into evidence that is vacuous otherwise.

        This is Bordes's Eq. 8: a focal set A given B becomes (B × A) ∪ (not B × Ω).
        """
        elsewhere = frame.full & ~frame.bits(frame.where(**given))
        extended = self.extend(frame)
        return extended._move(frame, [bits | elsewhere for bits in extended.focal])

    @property
    def _product(self) -> ProductFrame:
        if not isinstance(self.frame, ProductFrame):
            raise ValueError("This evidence has no named variable. Name one with .on('x').")
        return self.frame

    def _move(self, frame: Frame, targets: Sequence[int]) -> Self:
        """Send the mass of each focal set to its target."""
        focal: dict[int, Any] = {}
        for bits, mass in zip(targets, self.focal.values(), strict=True):
            focal[bits] = focal.get(bits, 0.0) + mass
        return self.from_bits(frame, focal, self._removed)

    def __and__(self, other: Evidence) -> Any:
        """Dempster's rule."""
        return self.conjoin(other).normalise() if isinstance(other, Evidence) else NotImplemented

    def conjoin(self, other: Evidence) -> Any:
        """The conjunctive rule (Bordes, Eq. 2). A single mass function broadcasts over a batch."""
        if self.frame != other.frame:
            raise ValueError(
                f"Cannot combine evidence on {self.frame!r} and {other.frame!r}. "
                "Refine or extend both to one frame first."
            )
        shapes = np.shape(self.conflict), np.shape(other.conflict)
        if all(shapes) and shapes[0] != shapes[1]:
            raise ValueError(f"Cannot combine batches of {shapes[0][0]} and {shapes[1][0]} items.")
        focal: dict[int, Any] = {}
        for a, mass_a in self.focal.items():
            for b, mass_b in other.focal.items():
                focal[a & b] = focal.get(a & b, 0.0) + mass_a * mass_b
        kind = other if shapes[1] else self
        return kind.from_bits(self.frame, focal, self._removed + other._removed)


def check_masses(masses: Floats, what: Hashable = "Masses") -> None:
    """Refuse masses (..., focal sets) that are negative, not finite, or do not sum to 1."""
    if not np.all(masses >= 0):
        raise ValueError(f"{what} must be numbers from 0 to 1; got {masses[~(masses >= 0)][0]}.")
    totals = np.atleast_1d(masses.sum(axis=-1))
    if (wrong := np.abs(totals - 1) > SUM_TOLERANCE).any():
        raise ValueError(
            f"{what} must sum to 1, not {totals[wrong][0]:g}. Put what is unknown on the frame."
        )
