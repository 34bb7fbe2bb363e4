"""Grammars and rules as text, one statement a line. docs/improving.md describes it."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, get_args

from evgram.belief import Frame, Mass
from evgram.belief.checks import ROUNDED, SUM_TOLERANCE
from evgram.files import reading, staged
from evgram.grammar.attributes import Attribute
from evgram.grammar.rules import MEASURED, NAMED, Grammar, Kind, Rule, Weights, frame_of
from evgram.scene import Class, Classes
from evgram.scene.classes import PLACES
from evgram.text import NUMBER, number, on_line, plain, quote, read_text, split, unquote

FORMAT = 1
EXAMPLE = "relation(car, road) orientation: above = 0.9"
WORDS = Frame(["format", "class", "subclasses", "weights", *get_args(Kind)])
EVERYTHING = "anything", "any", "Ω".casefold()

_HEAD = re.compile(r"(learned\s+)?(\w+)\s*(?:\((.*)\))?\s*(\w*)", re.IGNORECASE)
_AMOUNT = re.compile(rf"({NUMBER})\s*(?:(%)|/\s*({NUMBER}))?\s*(?:[;,\t]|$)")
_UNIT = r"\s*(?:m|px|pixels)?"
_RANGE = re.compile(rf"(?:(under|<)|(over|>)|({NUMBER}){_UNIT}\s*(?:to|–))\s*({NUMBER}){_UNIT}")


class _Statement(NamedTuple):
    line: int
    learned: bool
    word: Any
    given: list[str]
    attribute: str
    body: str


def load(path: str | Path, base: Grammar | None = None) -> Grammar:
    with reading(path := Path(path).expanduser(), "a grammar"):
        return read(read_text(path), base)


def save(grammar: Grammar, path: str | Path) -> None:
    with staged(Path(path).expanduser()) as scratch:
        scratch.write_text(write(grammar), "utf-8")


def write(grammar: Grammar) -> str:
    """The whole grammar, to 14 digits. Learned masses are written as the counts behind them."""
    title = "# An evgram grammar. What a rule's masses lack of 1 is ignorance."
    lines = [title, f"format: {FORMAT}", ""]
    for one in grammar.classes:
        traits = "thing" if one.thing else "stuff", one.place, " ".join(map(str, one.colour))
        lines.append(f"class({_name(one.name)}): {'; '.join(traits)}")
    for name, kinds in grammar.subclasses.items():
        lines.append(f"subclasses({_name(name)}): {'; '.join(map(_name, kinds))}")
    weights = (f"{name} = {float(value)!r}" for name, value in asdict(grammar.weights).items())
    lines += ["", f"weights: {'; '.join(weights)}", "", "# Written rules count in full."]
    lines += [*map(_rule_text, grammar.written), "", "# Learned rules count by the weights."]
    return "\n".join([*lines, *(f"learned {_rule_text(rule)}" for rule in grammar.learned), ""])


def _name(name: str) -> str:
    if re.search(r"[\r\n]", name):
        raise ValueError(f"The name {name!r} holds a line break, and cannot be written as text.")
    bare = re.fullmatch(r"[\w.]+( [\w.]+)*", name) and plain(name) not in EVERYTHING
    return name if bare and not {"or", "not"} & {*name.lower().split()} else quote(name)


def _rule_text(rule: Rule) -> str:
    frame = rule.mass.frame
    masses = {bits: float(mass) for bits, mass in sorted(rule.mass.focal.items())}
    ignorance = masses.pop(frame.full, 0.0)
    total = round(2 / ignorance) / 2 if ignorance > 1e-12 else 1  # an edge may count for a half

    def amount(mass: float) -> str:
        count = round(2 * mass * total) / 2
        counted = len(repr(mass)) > 6 and math.isclose(count / total, mass, rel_tol=ROUNDED)
        return f"{count:.15g}/{total:.15g}" if counted else repr(mass)

    amounts = {" or ".join(map(_name, frame.members(b))): amount(m) for b, m in masses.items()}
    rest = 1 - sum(_amount(text)[0] for text in amounts.values())
    if not (amounts and math.isclose(rest, ignorance, rel_tol=ROUNDED)):
        amounts[EVERYTHING[0]] = repr(ignorance)
    given = f"({', '.join(map(_name, rule.given))})" if rule.given else ""
    body = "; ".join(f"{values} = {mass}" for values, mass in amounts.items())
    return f"{rule.kind}{given} {rule.attribute}: {body}"


def read(text: str, base: Grammar | None = None) -> Grammar:
    """A text that declares classes is a whole grammar. Any other adds its rules to `base`."""
    statements = list(_statements(text, base))
    if not statements:
        raise ValueError(f"it holds no rule, such as `{EXAMPLE}`.")
    members = []
    for statement in statements:
        with on_line(statement.line):
            if statement.word == "format" and number(statement.body) > FORMAT:
                raise ValueError(f"format {statement.body} is from a newer evgram. Upgrade evgram.")
            members += [_class(statement)] if statement.word == "class" else []
    if (grammar := Grammar(Classes(tuple(members))) if members else base) is None:
        raise ValueError("it declares no class, so add it to a model, by `model.with_rules`.")
    for statement in statements:
        with on_line(statement.line):
            grammar = _declare(grammar, statement)
    rules: dict[bool, list[Rule]] = {True: [*grammar.learned], False: [*grammar.written]}
    for statement in statements:
        if statement.word in get_args(Kind):
            with on_line(statement.line):
                rules[statement.learned].append(_rule(grammar, statement))
    return replace(grammar, learned=tuple(rules[True]), written=tuple(rules[False]))


def _statements(text: str, base: Grammar | None) -> Iterator[_Statement]:
    """A line above the first is a title, unless it could be a rule that was written wrongly."""
    telling = {*WORDS, "learned", *(map(plain, base.classes.names) if base else ())}
    titled = True
    for line, row in enumerate(text.split("\n"), 1):
        row = split(unquote(row.strip().rstrip(";,\t")), "#|^```")[0].strip(";,\t ")
        head, *body = split(row, ":")
        found = _HEAD.fullmatch(head)
        sound = found and len(body) == 1 and plain(found[2]) in WORDS
        harmless = not re.search(r"=\s*[\d.,]", row) and telling.isdisjoint(plain(row).split())
        if not row or (titled and harmless and not sound):
            continue
        with on_line(line):
            if not found or len(body) != 1:
                raise ValueError(f"write a rule as `{EXAMPLE}`; start a remark or title with #.")
            given = split(found[3], "[,;]") if found[3] and found[3].strip() else []
            word, titled = _among(found[2], WORDS), False
        yield _Statement(line, bool(found[1]), word, given, found[4], body[0])


def _among(text: str, frame: Frame) -> Any:
    """A label as it is, or in another letter case if that names only one."""
    if (name := unquote(text)) in frame:
        return name
    alike = [label for label in frame if plain(label) == plain(name) != ""]
    return alike[0] if len(alike) == 1 else frame.labels[frame.index(name)]


def _class(statement: _Statement) -> Class:
    words = re.sub(r"\d", "", plain(statement.body)).split()
    colour: Any = tuple(map(int, re.findall(r"\d+", statement.body))) or (128, 128, 128)
    places = [word for word in words if word not in ("thing", "stuff")] or ["upright"]
    sound = len(words) - len(places) < 2 and len(places) == 1 and places[0] in PLACES
    if not (sound and len(statement.given) == 1 and len(colour) == 3 and max(colour) < 256):
        raise ValueError(
            f"write a class as `class(car): thing; upright; 20 50 190`. Places: {PLACES}."
        )
    return Class(unquote(statement.given[0]), colour, "thing" in words, places[0])  # type: ignore[arg-type]


def _declare(grammar: Grammar, statement: _Statement) -> Grammar:
    """Apply a statement that sets weights or subclasses. Other statements change nothing."""
    if statement.word == "weights":
        names = Frame(asdict(grammar.weights))
        given = {_among(name, names): float(x) for name, x in _entries(statement.body)}
        return replace(grammar, weights=Weights(**asdict(grammar.weights) | given))
    if statement.word != "subclasses":
        return grammar
    if len(statement.given) != 1:
        raise ValueError("write them as `subclasses(pedestrian): adult = 0.3; child = 0.1`.")
    name = _among(statement.given[0], grammar.classes.frame)
    if len(split(statement.body, "=")) > 1:
        shares = {unquote(kind): float(share) for kind, share in _entries(statement.body)}
        return grammar.with_subclasses(name, shares)
    subclasses = map(unquote, split(statement.body, "[;,]"))
    new = grammar.with_subclasses(name, dict.fromkeys(subclasses, 0))
    return replace(new, written=new.written[:-1])


def _rule(grammar: Grammar, statement: _Statement) -> Rule:
    kind, names = statement.word, grammar.classes.frame
    if kind == "shape":
        names = Frame(dict.fromkeys([*names, *grammar.subclass_frame]))
    given = tuple(_among(name, names) for name in statement.given)
    attribute = statement.attribute.lower().replace("color", "colour").replace("bor", "bour")
    frame = frame_of(grammar, kind, given, attribute := attribute or NAMED.get(kind, ""))
    measured = grammar.attribute(kind, attribute) if kind in MEASURED else None
    masses: dict[int, Fraction] = {}
    for values, mass in _entries(statement.body):
        if not (bits := _subset(values, frame, measured)) or bits in masses or mass < 0:
            raise ValueError(f"{values!r} is empty, or is given twice, or has a mass below 0.")
        masses[bits] = mass
    if (rest := 1 - sum(masses.values())) < -SUM_TOLERANCE:
        raise ValueError(f"its masses add up to {float(1 - rest):g}, which is over 1.")
    if rest > (ROUNDED if frame.full in masses else 0):
        masses[frame.full] = masses.get(frame.full, Fraction()) + rest
    focal = {frozenset(frame.members(bits)): float(mass) for bits, mass in masses.items()}
    return Rule(kind, given, attribute, Mass(frame, focal))


def _entries(body: str) -> Iterable[tuple[str, Fraction]]:
    """Each `name = amount`. A semicolon or a comma stands between two."""
    name, *pieces = split(body, "=")
    for piece in pieces:
        amount, rest = _amount(piece)
        yield name, amount
        name = rest.strip(";, \t")
    if name or not pieces:
        raise ValueError(f"{name!r} needs a mass, as in `above = 0.9`.")


def _amount(text: str) -> tuple[Fraction, str]:
    """The number, percentage or ratio with which a text starts, and the rest of the text."""
    if not (found := _AMOUNT.match(text)) or not (whole := number(found[3] or "1")):
        raise ValueError(f"{text[:60]!r} is not a number such as 0.9, 90% or 9/10, then `;`.")
    amount = Fraction(repr(number(found[1]))) / Fraction(repr(whole)) / (100 if found[2] else 1)
    return amount, text[found.end() :]


def _subset(text: str, frame: Frame, attribute: Attribute | None) -> int:
    """The bit set of values that are joined by `or`, or of the others after `not`."""
    if text in frame:
        return frame.bits(text)
    if plain(text) in EVERYTHING and not text.startswith('"'):
        return frame.full
    if found := re.match(r"not\s+", text, re.IGNORECASE):
        return frame.full & ~_subset(text[found.end() :], frame, attribute)
    labels = list[str]()
    for value in split(re.sub(r"^\{(.*)\}$", r"\1", text), r"\sor\s|\||,(?!\d)|(?<!\d),"):
        found = _RANGE.fullmatch(value.lower())
        if not (found and attribute and not attribute.words):
            labels.append(_among(value, frame))
            continue
        end = number(found[4])
        low, high = (end, float("inf")) if found[2] else (number(found[3] or "0"), end)
        if not {low, high} <= {0, *attribute.cuts, float("inf")} or low >= high:
            cuts = ", ".join(f"{cut:g}" for cut in attribute.cuts)
            raise ValueError(
                f"{value!r} must rise from one step of {attribute.name} to another: {cuts}."
            )
        labels += attribute.between(low, high)
    return frame.bits(labels)
