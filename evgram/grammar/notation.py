"""Grammars and rules as text, one statement a line. docs/grammars.md describes it."""

import difflib
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple, get_args

from evgram.belief import Frame
from evgram.belief.checks import ROUNDED
from evgram.files import reading, staged
from evgram.grammar.rules import NAMED, Grammar, Kind, Rule, Weights, from_format_1, make_rule
from evgram.grammar.values import EVERYTHING, UnknownNameError, among
from evgram.scene import Class, Classes
from evgram.scene.classes import PLACES, usual_class
from evgram.text import NUMBER, number, on_line, plain, quote, read_text, split, unquote

FORMAT = 2
SHIPPED = Path(__file__).with_name("shipped")
EXAMPLE = "relation(car, road) orientation: above = 0.9"
NODES = "part", "subclasses", "either", "whole"  # the statements that make the And/Or graph
WORDS = Frame(["format", "class", "weights", *NODES, *get_args(Kind)])
MARKS = "optional", "learned", "once"  # these may stand before a statement

_HEAD = re.compile(rf"((?:(?:{'|'.join(MARKS)})\s+)*)(\w+)\s*(?:\((.*)\))?\s*(.*)", re.IGNORECASE)
_AMOUNT = re.compile(rf"({NUMBER})\s*(?:(%)|/\s*({NUMBER}))?\s*(?:[;,\t]|$)")
_COMMON = {"part", "whole", "either", "throughout"}  # words of ours that a title may hold
_RESERVED = {"or", "not", "and", "maybe", "in"}  # a name with such a word goes in quotes


class _Statement(NamedTuple):
    line: int
    marks: set[str]
    word: Any
    given: list[str]
    attribute: str
    body: str


def shipped(name: str | Path) -> Path | None:
    """The file of one of evgram's own grammars, unless the user has a file of that name."""
    found = (one for one in SHIPPED.glob("*.txt") if plain(one.stem) == plain(str(name)))
    return None if Path(name).is_file() else next(found, None)


def load(path: str | Path, base: Grammar | None = None) -> Grammar:
    with reading(file := shipped(path) or Path(path).expanduser(), "a grammar"):
        return read(read_text(file), base)


def save(grammar: Grammar, path: str | Path) -> None:
    with staged(Path(path).expanduser()) as scratch:
        scratch.write_text(write(grammar), "utf-8")


def write(grammar: Grammar) -> str:
    """The whole grammar, to 14 digits. Learned masses are written as the counts behind them."""
    title = "# An evgram grammar. What a rule's masses lack of 1 is ignorance."
    lines = [title, f"format: {FORMAT}", ""]
    for one in grammar.classes:
        traits = "thing" if one.thing else "stuff", one.place, " ".join(map(str, one.colour))
        lines.append(f"class({spelt(one.name)}): {'; '.join(traits)}")
    lines += [f"part({spelt(x.name)}): {'thing' if x.thing else 'stuff'}" for x in grammar.parts]
    for name, kinds in grammar.subclasses.items():
        lines.append(f"subclasses({spelt(name)}): {'; '.join(map(spelt, kinds))}")
    for name, members in grammar.either.items():
        lines.append(f"either({spelt(name)}): {' or '.join(map(spelt, members))}")
    for name, whole in grammar.wholes.items():
        parts = [*map(spelt, whole.parts), *(f"maybe {spelt(part)}" for part in whole.optional)]
        lines.append(f"whole({spelt(name)}): {' and '.join(parts)} = {float(whole.mass)!r}")
    weights = (f"{name} = {float(value)!r}" for name, value in asdict(grammar.weights).items())
    lines += ["", f"weights: {'; '.join(weights)}", "", "# Written rules count in full."]
    lines += [*map(_rule_text, grammar.written), "", "# Learned rules count by the weights."]
    return "\n".join([*lines, *(f"learned {_rule_text(rule)}" for rule in grammar.learned), ""])


def spelt(name: str) -> str:
    if re.search(r"[\r\n]", name):
        raise ValueError(f"The name {name!r} holds a line break, and cannot be written as text.")
    bare = re.fullmatch(r"[\w.]+( [\w.]+)*", name) and plain(name) not in EVERYTHING
    return name if bare and _RESERVED.isdisjoint(name.lower().split()) else quote(name)


def _rule_text(rule: Rule) -> str:
    names = [*map(spelt, rule.given)]
    given = f"({' in '.join([', '.join(names[:2]), *names[2:]])})" if names else ""
    return f"{'once ' * rule.once}{rule.kind}{given} {rule.attribute}: {rule.text or _masses(rule)}"


def _masses(rule: Rule) -> str:
    frame, spell = rule.mass.frame, spelt if rule.kind in NAMED else str
    masses = {bits: float(mass) for bits, mass in sorted(rule.mass.focal.items())}
    ignorance = masses.pop(frame.full, 0.0)
    total = round(2 / ignorance) / 2 if ignorance > 1e-12 else 1  # an edge may count for a half

    def amount(mass: float) -> str:
        count = round(2 * mass * total) / 2
        counted = len(repr(mass)) > 6 and math.isclose(count / total, mass, rel_tol=ROUNDED)
        return f"{count:.15g}/{total:.15g}" if counted else repr(mass)

    amounts = {" or ".join(map(spell, frame.members(b))): amount(m) for b, m in masses.items()}
    rest = 1 - sum(_amount(text)[0] for text in amounts.values())
    if not (amounts and math.isclose(rest, ignorance, rel_tol=ROUNDED)):
        amounts[EVERYTHING[0]] = repr(ignorance)
    return "; ".join(f"{values} = {mass}" for values, mass in amounts.items())


def read(text: str, base: Grammar | None = None, titled: bool = True) -> Grammar:
    """A text that declares classes is a whole grammar. Any other adds its rules to `base`."""
    statements = list(_statements(text, base, titled))
    if not statements:
        raise ValueError(f"it holds no rule, such as `{EXAMPLE}`.")
    members, old = list[Class](), False
    for statement in statements:
        with on_line(statement.line):
            if statement.word == "format" and number(statement.body) > FORMAT:
                raise ValueError(f"format {statement.body} is from a newer evgram. Upgrade evgram.")
            old |= statement.word == "format" and number(statement.body) < FORMAT
            members += [_class(statement, len(members))] if statement.word == "class" else []
    if members:
        own = {"attributes": base.attributes, "relations": base.relations} if base else {}
        grammar = Grammar(Classes(tuple(members)), **own)  # type: ignore[arg-type]
    elif base is None:
        raise ValueError("it declares no class, so add it to a model, by `model.with_rules`.")
    else:
        grammar = base
    grammar = _nodes(grammar, [one for one in statements if one.word in NODES], old)
    rules: dict[bool, list[Rule]] = {True: [*grammar.learned], False: [*grammar.written]}
    for statement in statements:
        with on_line(statement.line), _if_known(statement):
            if statement.word == "weights":
                weights = asdict(grammar.weights)
                weights |= {among(name, weights): float(x) for name, x in _entries(statement.body)}
                grammar = replace(grammar, weights=Weights(**weights))
            elif statement.word in get_args(Kind):
                rule = _rule(grammar, statement)
                rules["learned" in statement.marks].append(from_format_1(rule) if old else rule)
    return replace(grammar, learned=tuple(rules[True]), written=tuple(rules[False]))


def _if_known(statement: _Statement) -> suppress:
    return suppress(*[UnknownNameError] * ("optional" in statement.marks))


def _statements(text: str, base: Grammar | None, titled: bool) -> Iterator[_Statement]:
    """A line above the first is a title, unless it could be a rule that was written wrongly."""
    telling = {*WORDS, "learned", *(map(plain, base.classes.names) if base else ())} - _COMMON
    marked = set[str]()
    for line, row in enumerate(text.split("\n"), 1):
        row = split(unquote(row.strip().rstrip(";,\t")), "#|^```")[0].strip(";,\t ")
        if plain(row) == "optional":  # alone on a line, it marks all that follow
            titled, marked = False, {"optional"}
            continue
        head, *body = split(row, ":")
        found = _HEAD.fullmatch(head)
        if not row or (titled and _is_title(row, telling)):
            continue
        with on_line(line):
            if not found or len(body) != 1:
                raise ValueError(f"write a rule as `{EXAMPLE}`; start a remark or title with #.")
            given = split(found[3], "[,;]") if found[3] and found[3].strip() else []
            word, titled = among(found[2], WORDS), False
        yield _Statement(line, marked | {*found[1].lower().split()}, word, given, found[4], body[0])


def _is_title(row: str, telling: set[str]) -> bool:
    """It has no word of a rule, nor a rule's punctuation, nor nearly a statement's first word."""
    start = re.match(r"(\w+).*[:(=]", row)
    misspelt = start and difflib.get_close_matches(start[1].lower(), [*WORDS, *MARKS], 1, 0.75)
    like_a_rule = re.search(r"=|\w\(|\)\s*\w+\s*:", row.strip("= "))
    return not (misspelt or like_a_rule) and telling.isdisjoint(plain(row).split())


def _class(statement: _Statement, index: int) -> Class:
    words = re.sub(r"\d", "", plain(statement.body)).split()
    colour: Any = tuple(map(int, re.findall(r"\d+", statement.body)))
    colour = colour or usual_class("".join(statement.given), index).colour
    places = [word for word in words if word not in ("thing", "stuff")] or ["upright"]
    sound = len(words) - len(places) < 2 and len(places) == 1 and places[0] in PLACES
    if not (sound and len(statement.given) == 1 and len(colour) == 3 and max(colour) < 256):
        raise ValueError(
            f"write a class as `class(car): thing; upright; 20 50 190`. Places: {PLACES}."
        )
    return Class(unquote(statement.given[0]), colour, "thing" in words, places[0])  # type: ignore[arg-type]


def _nodes(grammar: Grammar, statements: list[_Statement], old: bool) -> Grammar:
    """Add the nodes, each after those that it names."""
    listed: dict[int, list[str]] = {}
    declared: dict[str, int] = {}  # the line of each new name
    for one in statements:
        with on_line(one.line):
            if len(one.given) != 1 or one.attribute:
                raise ValueError(f"{one.word} is about one name, as in `{one.word}(car): …`.")
            listed[one.line] = _listed(one)
    known = {*map(plain, grammar.symbols.names)}
    for one in sorted(statements, key=lambda one: one.word == "whole"):
        for name in map(plain, listed[one.line] if one.word == "subclasses" else one.given):
            if name not in known or one.word == "subclasses":
                declared.setdefault(name, one.line)

    def needs(one: _Statement) -> set[int]:
        names = map(plain, one.given + listed[one.line] * (one.word != "subclasses"))
        return {declared[name] for name in names if name in declared} - {one.line}

    try:
        order = [*TopologicalSorter({one.line: needs(one) for one in statements}).static_order()]
    except CycleError as error:
        lines = sorted({*error.args[1]})
        raise ValueError(f"line {lines[-1]}: the grammar loops, through lines {lines}.") from None
    by_line, passed = {one.line: one for one in statements}, set[int]()
    for one in map(by_line.__getitem__, order):
        passed.add(one.line)
        with on_line(one.line), _if_known(one):
            if declared.get(plain(one.given[0])) in passed - {one.line}:
                raise UnknownNameError(f"{one.given[0]!r} is from a line that was passed over.")
            grammar = _node(grammar, one, listed[one.line], old)
            passed.remove(one.line)
    _check_labels(grammar, [one for one in statements if one.word == "whole"])
    return grammar


def _listed(statement: _Statement) -> list[str]:
    """The names in the body of a node's statement, with their quotes."""
    if statement.word == "subclasses":
        shared = len(split(statement.body, "=")) > 1
        return [x for x, _ in _entries(statement.body)] if shared else split(statement.body, "[;,]")
    names = split(split(statement.body, "=")[0], r"\s(?:and|or)\s|[;,]")
    return [re.sub(r"(?i)^maybe\s+", "", name) for name in names] * (statement.word != "part")


def _node(grammar: Grammar, statement: _Statement, names: list[str], old: bool) -> Grammar:
    name, body, known = unquote(statement.given[0]), statement.body, grammar.symbols.names
    with suppress(UnknownNameError):
        name = among(statement.given[0], known)
    joins = {word for word in ("and", "or") if len(split(body, rf"\s{word}\s")) > 1}
    match statement.word:
        case "part" if plain(body) in ("thing", "stuff"):
            return grammar.with_part(name, plain(body) == "thing")
        case "subclasses" if len(split(body, "=")) > 1:
            shares = {unquote(kind): float(share) for kind, share in _entries(body)}
            return grammar.with_subclasses(name, shares, old or "once" in statement.marks)
        case "subclasses":
            new = grammar.with_subclasses(name, dict.fromkeys(map(unquote, names), 0))
            return replace(new, written=new.written[:-1])
        case "either" if "and" not in joins and len(split(body, "=")) == 1:
            members = []
            for member in names:
                with _if_known(statement):
                    members.append(among(member, known))
            return grammar.with_either(name, members or [among(names[0], known)])
        case "whole" if "or" not in joins:
            ((parts, mass),) = _entries(body) if len(split(body, "=")) > 1 else [(body, 0.5)]
            maybe = [bool(re.match(r"(?i)maybe\s", x)) for x in split(parts, r"\sand\s|[;,]")]
            needed, optional = (
                [x for x, m in zip(names, maybe, strict=True) if m == wanted]
                for wanted in (False, True)
            )
            return grammar.with_whole(name, needed, optional, float(mass))
    raise ValueError(
        "write `part(wheel): thing`, `either(vehicle): car or bus`, or "
        "`whole(cyclist): person and bicycle and maybe helmet = 0.5`."
    )


def _check_labels(grammar: Grammar, wholes: list[_Statement]) -> None:
    """Blame the outermost whole for a part that could get no label."""
    lines = {plain(one.given[0]): one.line for one in wholes}
    with on_line(max(lines.values(), default=1)):
        roles = grammar.symbols.roles
    for role in roles:
        with on_line(lines.get(plain(role[0][0]), 1)):
            grammar.symbols.class_of(role)


def _rule(grammar: Grammar, statement: _Statement) -> Rule:
    kind, given = statement.word, statement.given
    if kind == "relation" and given and unquote(given[-1]) not in grammar.symbols.names:
        given = [*given[:-1], *split(given[-1], r"\sin\s")]
    attribute = " ".join(statement.attribute.lower().split()) or NAMED.get(kind, "")
    attribute = {"color": "colour", "neighbor": "neighbour"}.get(attribute, attribute)
    masses = dict(entries := list(_entries(statement.body)))
    if len(masses) < len(entries):
        raise ValueError("one of its sets is given twice.")
    return make_rule(grammar, kind, given, attribute, masses, "once" in statement.marks)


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
