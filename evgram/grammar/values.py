"""Sets of values in words, such as ``not above`` or ``under 0.35 m ± 0.1``, as focal sets.

A soft threshold is one whose place is uncertain: its mass is shared among nested ranges.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from evgram.belief import Frame
from evgram.grammar.attributes import Attribute, cut_at
from evgram.text import NUMBER, number, plain, split, unquote

EVERYTHING = "anything", "any", "Ω".casefold()
PLACES = 8  # at which a soft threshold may lie

_UNITS = {"m": "m", "metres": "m", "meters": "m", "px": "px", "pixels": "px"}
_LENGTH = rf"({NUMBER})\s*([^\W\d]*?)"
_RANGE = re.compile(
    rf"(?:(under|<)|(over|>)|{_LENGTH}\s*(?:to|–))\s*{_LENGTH}(?:\s*(?:±|\+/?-)\s*{_LENGTH})?"
)


class UnknownNameError(ValueError):
    """A rule names something that its grammar lacks. An optional rule is then passed over."""


class _Range(NamedTuple):
    """The numbers above `low` and up to `high`. Each end may be off by up to `soft`."""

    low: float
    high: float
    soft: float = 0.0

    def at(self, place: int) -> tuple[float, float]:
        if not (wider := self.soft * ((2 * place + 1) / PLACES - 1)):
            return self.low, self.high
        return float(f"{self.low - wider:.10g}"), float(f"{self.high + wider:.10g}")


def among(text: str, labels: Iterable[Any]) -> Any:
    """A label as it is, or in another letter case if that names only one."""
    frame, name = Frame(dict.fromkeys(labels)), unquote(text)
    alike = [label for label in frame if plain(label) == plain(name) != ""]
    try:
        return (
            alike[0] if len(alike) == 1 and name not in frame else frame.labels[frame.index(name)]
        )
    except ValueError as error:
        raise UnknownNameError(error) from None


def _members(text: str) -> tuple[bool, list[str]]:
    """Whether a set is the complement of some values, and those values."""
    if plain(text) in EVERYTHING and not text.startswith('"'):
        return True, []
    if found := re.match(r"not\s+", text, re.IGNORECASE):
        negated, values = _members(text[found.end() :])
        return not negated, values
    return False, split(re.sub(r"^\{(.*)\}$", r"\1", text), r"\sor\s|\||,(?!\d)|(?<!\d),")


def named_set(text: str, frame: Frame, groups: Callable[[str], Iterable[str]], names: Any) -> int:
    """The bit set of some names. One of `names` that is not in the frame stands for its group."""
    if text in frame:
        return frame.bits(text)
    negated, values = _members(text)
    found = (among(value, [*frame, *names]) for value in values)
    bits = frame.bits([x for name in found for x in groups(name) if x in frame])
    return frame.full ^ bits if negated else bits


def measured_sets(
    masses: Mapping[str, Any], attribute: Attribute
) -> tuple[tuple[float, ...], dict[int, Any]]:
    """The rule's own cuts, or none if it keeps to the attribute's steps; and its focal sets."""
    sets = {text: _members(text) for text in masses}
    values = {value for _, members in sets.values() for value in members}
    ranges = {value: _range(value, attribute) for value in values}
    stepped = {value: _on_steps(one, attribute) for value, one in ranges.items()}
    if own := None in stepped.values():
        ends = {end for one in ranges.values() for n in range(PLACES) for end in one.at(n)}
        attribute = cut_at(attribute, tuple(sorted(ends - {-math.inf, math.inf})))
    frame, focal = attribute.frame, dict[int, Any]()
    for text, (negated, members) in sets.items():
        chosen = [ranges[value] if own else stepped[value] or ranges[value] for value in members]
        places = range(PLACES if any(one.soft for one in chosen) else 1)
        for n in places:
            bits = frame.bits([x for one in chosen for x in attribute.between(*one.at(n))])
            bits = frame.full ^ bits if negated else bits
            if not bits:
                raise ValueError(f"{text!r} is empty, or is narrower than its softness.")
            focal[bits] = focal.get(bits, 0) + masses[text] / len(places)
    return attribute.cuts * own, focal


def _range(value: str, attribute: Attribute) -> _Range:
    if not (found := _RANGE.fullmatch(value.lower().replace("−", "-"))):
        if not attribute.words:
            raise ValueError(
                f"{value!r} is no range such as `under 2`, `1 to 3` or `over 2 ± 0.5`."
            )
        intervals = pairwise([-math.inf, *attribute.cuts, math.inf])
        try:
            word = among(value, attribute.words)
        except UnknownNameError as error:  # a slip, which is an error in an optional rule too
            raise ValueError(error) from None
        return _Range(*dict(zip(attribute.words, intervals, strict=True))[word])
    under, over, *lengths = found.groups()
    for unit in filter(None, lengths[1::2]):
        if _UNITS.get(unit, unit) != attribute.unit:
            own = f"is in {attribute.unit}" if attribute.unit else "has no unit"
            raise ValueError(f"{attribute.name} {own}, so {value!r} cannot be in {unit}.")
    if re.search(r"[1-9]\d*,\d{3}(?!\d)", value):
        raise ValueError(f"the comma in {value!r} may mark thousands or decimals. Leave it out.")
    start, end, soft = (number(text or "0") for text in lengths[::2])
    if soft < 0 or not (under or over or start <= end):
        raise ValueError(
            f"{value!r} must rise from its first number, with a softness of 0 or more."
        )
    if under:
        return _Range(-math.inf, math.nextafter(end, -math.inf), soft)
    return (
        _Range(end, math.inf, soft) if over else _Range(math.nextafter(start, -math.inf), end, soft)
    )


def _on_steps(one: _Range, attribute: Attribute) -> _Range | None:
    """The range between the attribute's own steps that this is, if any."""
    steps = [-math.inf, *attribute.cuts, math.inf]
    ends = [step for end in one[:2] for step in steps if math.isclose(step, end, abs_tol=1e-300)]
    return _Range(*ends) if len(ends) == 2 and ends[0] < ends[1] and not one.soft else None
