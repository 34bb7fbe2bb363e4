"""A user's own functions as attributes and relations, with checks on what they return."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from evgram.belief import Floats
from evgram.grammar.attributes import MEAN, POOLS, Attribute, both_ways


def attribute(
    name: str, function: Callable, pool: str, cuts: Sequence[float], taken: Collection[str]
) -> Attribute:
    if pool not in POOLS:
        raise ValueError(f"Unknown pool {pool!r}. Choose from {list(POOLS)}.")
    measure = partial(_at_terminals, name, function)
    return Attribute(name, _checked(name, function, cuts, taken), read=POOLS[pool], measure=measure)


def relation(
    name: str, function: Callable, signed: bool, cuts: Sequence[float], taken: Collection[str]
) -> Attribute:
    steps = _checked(name, function, cuts, taken)
    measure = partial(_at_edges, name, function, signed)
    return Attribute(name, both_ways(steps) if signed else steps, (), "", signed, MEAN, measure)


def _checked(name: str, function: Any, cuts: Sequence[float], taken: Collection[str]) -> tuple:
    if not re.fullmatch(r"\w+( \w+)*", name) or name != name.lower() or name in taken:
        raise ValueError(f"An attribute needs a new name, of lower-case words; got {name!r}.")
    if not (callable(function) and np.isfinite(cuts).all()):
        raise ValueError(f"The attribute {name!r} needs a function, and cuts that are finite.")
    return tuple(sorted({*map(float, cuts)}))


def _values(name: str, found: Any, count: int, each: str) -> Floats:
    if (values := np.asarray(found, float)).shape != (count,) or np.isinf(values).any():
        raise ValueError(
            f"{name!r} must give one number or NaN for each of the {count:,} {each}, and none that "
            f"is infinite. It gave the shape {values.shape}."
        )
    return values


def _at_terminals(name: str, function: Callable, problem: Any) -> Floats:
    return _values(name, function(problem.segments), len(problem.segments), "terminals")


def _at_edges(name: str, function: Callable, signed: bool, problem: Any) -> Floats:
    ends = problem.segments.edges.T
    forth, back = (
        _values(name, function(problem.segments, *pair), ends.shape[1], "pairs")
        for pair in (ends, ends[::-1])
    )
    if not np.allclose(forth, -back if signed else back, equal_nan=True):
        raise ValueError(
            f"Swapping i and j must {'only change the sign of' if signed else 'not change'} the "
            f"relation {name!r}. Give signed={not signed} if that is meant, or use a ratio's log."
        )
    return forth
