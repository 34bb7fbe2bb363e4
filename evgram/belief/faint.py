"""Masses that are too small for a float.

Rounded to 0, such a mass would be lost to all later evidence. So a mass function that has one also
keeps all its masses as `Faint` numbers, and the usual arithmetic runs on those.
"""

import math
from typing import Any

import numpy as np

UNDERFLOW = 1e-290  # a mass below this is faint
LOG_UNDERFLOW = math.log(UNDERFLOW)


def log(mass: Any) -> Any:
    """The logarithm of a float, an array or a `Faint`. That of 0 is −∞."""
    if type(mass) is Faint:
        return mass.log
    if isinstance(mass, np.ndarray):
        with np.errstate(divide="ignore"):
            return np.log(mass)
    return math.log(mass) if mass else -math.inf


class Faint:
    """A mass, or an array of masses, that is stored as its logarithm and so cannot underflow."""

    __slots__ = ("log",)
    __array_ufunc__ = None  # so that an array leaves the arithmetic to this class

    def __init__(self, log: Any) -> None:
        self.log = log

    def __mul__(self, other: Any) -> Faint:
        return Faint(self.log + log(other))

    def __truediv__(self, other: Any) -> Faint:
        return Faint(self.log - log(other))

    def __add__(self, other: Any) -> Faint:
        x, y = self.log, log(other)
        if not (isinstance(x, float) and isinstance(y, float)):
            return Faint(np.logaddexp(x, y))
        x, y = (x, y) if x > y else (y, x)  # NumPy is slow on single numbers
        return Faint(x + math.log1p(math.exp(y - x)) if y > -math.inf else x)

    __rmul__, __radd__ = __mul__, __add__


def as_faint(focal: dict[int, Any]) -> dict[int, Faint]:
    return {bits: Faint(log(mass)) for bits, mass in focal.items()}


def rounded(focal: dict[int, Any]) -> tuple[dict[int, Any], dict[int, Faint] | None]:
    """Masses as floats or arrays, and also as `Faint` numbers if any of them needs that."""
    exact = as_faint(focal)
    if all(isinstance(mass.log, float) for mass in exact.values()):
        exact = {bits: mass for bits, mass in exact.items() if mass.log > -math.inf}
        plain = {bits: math.exp(mass.log) for bits, mass in exact.items()}
        return plain, exact if min(plain.values()) < UNDERFLOW else None
    logs = np.array(np.broadcast_arrays(*(mass.log for mass in exact.values())))
    plain = dict(zip(exact, np.exp(logs), strict=True))
    needed = ((logs < LOG_UNDERFLOW) & (logs > -np.inf)).any()
    return plain, dict(zip(exact, map(Faint, logs), strict=True)) if needed else None
