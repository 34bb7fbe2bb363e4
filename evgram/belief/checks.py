"""The limits on what is computed, and the errors for input that makes no sense."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Focal = dict[int, Any]  # from bit set to mass, which is a float, or (items,) in a batch

SUM_TOLERANCE = 1e-6  # masses whose sum is this near 1 are accepted, and rescaled
ROUNDED = 1e-14  # a sum this near 1 needs no rescaling
MAX_FOCAL_SETS = 2**18  # in one mass function
MAX_CELLS = 2**28  # items × focal sets of one batch: 2 GB of masses
MAX_PAIRS = 2**30  # of focal sets, in one step


class TotalConflictError(ValueError):
    """The evidence leaves no hypothesis possible, so Dempster's rule is undefined."""

    def __str__(self) -> str:
        where = "".join(self.args)  # such as " at item 3"
        return (
            f"The evidence is in total conflict{where}. "
            "Discount a source, as in mass.discount(reliability=0.99)."
        )


class FocalLimitError(ValueError):
    """The exact result is too large to compute. The option `f` approximates it.

    A result may have 2¹⁸ focal sets, or 2³¹ / labels if that is fewer. A batch may have 2²⁸ masses,
    but always 256 focal sets. One step of a rule may go through 2³⁰ pairs of focal sets.
    """

    def __str__(self) -> str:
        return (
            f"{self.args[0]} Approximate it with the option f, as in combine(..., f=15), "
            "or cut its inputs with .approximate(f=15)."
        )


def focal_limit(labels: int, items: int = 1) -> int:
    """How many focal sets fit in a result. Wide frames and long batches leave room for fewer."""
    return min(MAX_FOCAL_SETS, 8 * MAX_CELLS // labels, max(MAX_CELLS // (items or 1), 256))


def check_size(focal_sets: int, limit: int) -> None:
    if focal_sets > limit:
        raise FocalLimitError(f"The result would pass the limit of {limit:,} focal sets.")


def check_pairs(pairs: int) -> None:
    if pairs > MAX_PAIRS:
        raise FocalLimitError(f"{pairs:,} pairs of focal sets are past the limit of {MAX_PAIRS:,}.")


def check_limit(f: int | None) -> None:
    """Refuse a focal limit that leaves no focal set."""
    if f is not None and not (isinstance(f, int | np.integer) and f >= 1):
        raise ValueError(f"The focal limit f is a whole number, at least 1, or None; got {f!r}.")


def choose[T](options: Mapping[str, T], name: str, what: str) -> T:
    """The option of this name, in any letter case and with spaces or underscores for hyphens."""
    if (key := "-".join(str(name).lower().replace("_", " ").split())) not in options:
        raise ValueError(f"Unknown {what} {name!r}. Choose from {', '.join(options)}.")
    return options[key]


def check_surviving(survives: Any) -> None:
    """Refuse total conflict, given whether any mass is off ∅: one truth value, or (items,)."""
    if isinstance(survives, np.ndarray):
        if not survives.all():
            raise TotalConflictError(_at(survives.argmin(), survives.shape))
    elif not survives:
        raise TotalConflictError


def _at(item: Any, shape: tuple[int, ...]) -> str:
    """Where an item of a flattened batch is, in words. A single mass function has no shape."""
    return f" at item {', '.join(map(str, np.unravel_index(item, shape)))}" if shape else ""


def check_least(least: Floats) -> None:
    """Refuse a mass that is negative or NaN, given the least of each item."""
    if not (valid := least >= 0).all():
        mass, at = least.flat[valid.argmin()], _at(valid.argmin(), least.shape)
        raise ValueError(
            f"Masses must be numbers from 0 to 1; got {mass}{at}. "
            "Give an unknown mass to the frame."
        )


def check_totals(totals: Floats) -> bool:
    """Refuse an item whose masses do not sum to 1. Return whether they need rescaling."""
    error = np.abs(totals - 1)
    if (worst := error.max(initial=0)) > SUM_TOLERANCE:
        total, at = totals.flat[error.argmax()], _at(error.argmax(), totals.shape)
        cure = "Put what is unknown on the frame" if total < 1 else "Divide by the sum"
        raise ValueError(f"Masses must sum to 1, not {total:.7g}{at}. {cure}.")
    return bool(worst > ROUNDED)


def check_and_rescale(masses: Floats) -> float:
    """Check masses (focal sets[, items]), scale them in place to sum to 1, and return the least."""
    check_least(least := masses.min(axis=0, initial=1))
    if check_totals(totals := masses.sum(axis=0)):
        masses /= totals
    return float(least.min(initial=1))
