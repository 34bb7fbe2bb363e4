"""Evidential networks, solved by variable elimination (Bordes 2.4 and 4.4)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

from evgram.belief.evidence import TotalConflictError
from evgram.belief.frame import Frame, ProductFrame
from evgram.belief.mass import Mass


class Network:
    """Independent mass functions, each on a `ProductFrame` of a few named variables.

    With a focal limit `f`, each combination is cut to f focal sets by D1. Without, it is exact.

    >>> yes_no = Frame(["yes", "no"])
    >>> joint = ProductFrame({"rain": yes_no, "wet": yes_no})
    >>> rule = Mass(yes_no, {"yes": 1}).on("wet").decondition(joint, rain="yes")
    >>> rain = Mass(yes_no, {"yes": 0.75, yes_no: 0.25}).on("rain")
    >>> Network([rule, rain]).marginal("wet")
    Mass({yes}: 0.75, Ω: 0.25)
    """

    def __init__(self, masses: Iterable[Mass]) -> None:
        self.masses = tuple(masses)
        self.variables: dict[str, Frame] = {}
        for mass in self.masses:
            for name, frame in _scope(mass).items():
                if self.variables.setdefault(name, frame) != frame:
                    raise ValueError(f"The variable {name!r} is given two different frames.")

    def marginal(self, variable: str, f: int | None = None) -> Mass:
        """All the evidence about one variable, normalised. `.unnormalise()` shows the conflict."""
        if variable not in self.variables:
            raise ValueError(f"{variable!r} is not among the variables {list(self.variables)}.")
        return self._solve(variable, f).marginal(variable)

    def conflict_weight(self, f: int | None = None) -> float:
        """W = −log(1 − K) of the whole network. Total conflict is infinite."""
        try:
            return float(self._solve(None, f).conflict_weight)
        except TotalConflictError:
            return math.inf

    def _solve(self, keep: str | None, f: int | None) -> Mass:
        masses = list(self.masses)
        sizes = {name: len(frame) for name, frame in self.variables.items()}
        for name, _ in elimination_order(map(_scope, masses), sizes, keep):
            bucket = tuple(mass for mass in masses if name in _scope(mass))
            masses = [mass for mass in masses if name not in _scope(mass)]
            masses.append(_eliminate(bucket, name, f))
        return _eliminate(tuple(masses), None, f)


def elimination_order(
    scopes: Iterable[Iterable[str]], sizes: Mapping[str, int], keep: str | None = None
) -> Iterable[tuple[str, int]]:
    """Each variable but `keep`, fewest neighbours first, and the size of the frame it needs."""
    around = {name: {name} for name in sizes}
    for scope in map(set, scopes):
        for name in scope:
            around[name] |= scope
    while candidates := [name for name in around if name != keep]:
        name = min(candidates, key=lambda candidate: len(around[candidate]))
        clique = around.pop(name)
        yield name, math.prod(sizes[member] for member in clique)
        for other in clique - {name}:
            around[other] = (around[other] | clique) - {name}


@lru_cache(maxsize=1024)  # a network that differs a little from the last reuses most steps
def _eliminate(masses: tuple[Mass, ...], name: str | None, f: int | None) -> Mass:
    """Combine mass functions, on a frame that grows as needed, and marginalise one variable out."""
    result = Mass.vacuous(ProductFrame({}))
    for mass in sorted(masses, key=lambda mass: len(mass.frame)):
        frame = ProductFrame(_scope(result) | _scope(mass))
        result = (result.extend(frame) & mass.approximate(f).extend(frame)).approximate(f)
    return result.project(*(variable for variable in _scope(result) if variable != name))


def _scope(mass: Mass) -> dict[str, Frame]:
    return mass._product.variables
