"""Class lists, as people type them and as datasets and labelling tools ship them."""

import colorsys
import difflib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from evgram.datasets.classes import usual
from evgram.datasets.legend import Legend
from evgram.files import reading
from evgram.scene import VOID, Class, Classes
from evgram.scene.classes import PLACES
from evgram.text import (
    MAX_LIST,
    Table,
    find_table,
    number,
    on_line,
    plain,
    read_text,
    split,
    unquote,
)

IGNORED = {"void", "ignore", "ignored", "unlabeled", "unlabelled"}
KINDS = {"thing": "thing", "things": "thing", "stuff": "stuff"} | dict.fromkeys(IGNORED, "void")
FLAGS = dict.fromkeys(["yes", "y", "true", "1", "1 0", "x"], "thing")
FLAGS |= dict.fromkeys(["no", "n", "false", "0", "0 0"], "stuff")
COLUMNS = {
    "name": {"name", "names", "class", "classes", "label", "labels", "class name", "label name"},
    "number": {"number", "id", "index", "value", "class id", "label id", "trainid", "train id"},
    "colour": {"colour", "color", "rgb", "hex"},
    "red": {"r", "red"},
    "green": {"g", "green"},
    "blue": {"b", "blue"},
    "kind": {"kind", "type", "thing", "isthing", "is thing", "thing stuff", "thing or stuff"},
    "place": {"place"},
}

_HEX = re.compile(r"#[0-9a-fA-F]{6}\b")
_WHOLE = re.compile(r"-?\d+(?:\.0*)?")


class _Line(NamedTuple):
    name: str
    number: int | None = None
    colour: int | None = None
    kind: str = ""
    place: str = ""


def read_legend(path: Path, labels: Iterable[Path] | None = None) -> Legend:
    """Where a title could pass for a class, the list is checked against the `labels`."""
    with reading(path, "a class list"):
        lines, sure = _lines(read_text(path, MAX_LIST))
        legend = _legend(lines)
        if labels is not None and not sure:
            legend.check_count(labels)
        return legend


def parse_legend(text: str, lenient: bool = False) -> Legend:
    return replace(_legend(_lines(text)[0]), lenient=lenient)


def _lines(text: str) -> tuple[dict[int, _Line], bool]:
    """Each class's line by its number, and whether a title would have been told from them."""
    if re.match(r"\s*[\[{]\s*[\"{]", text):
        raise ValueError("it is JSON. Write a line for each class, such as `0 road stuff`.")
    table = find_table(re.sub("(?m)^# .*", "", text), COLUMNS, ["name"], True, ",;\t|")
    lines: dict[int, _Line] = {}
    if table and len(table.columns) > 1:
        _check_columns(table)
        columns = [table.column(key) for key in COLUMNS]
        for at in table.rows:
            with on_line(at):
                lines[at] = _from_columns(*(column[at] for column in columns))
        return lines, True
    for at, cells in _below_title(_rows(text)).items():
        with on_line(at):
            lines[at] = _from_cells(cells)
    return lines, any(line != _Line(line.name) for line in [*lines.values()][:1])


def _check_columns(table: Table) -> None:
    """Numbers under a title that we do not know must not give way to the order of the rows."""
    others = {*range(len(table.header))} - {*table.columns.values()}
    for at in () if "number" in table.columns else others:
        cells = [row[at].strip() for row in table.rows.values() if at < len(row)]
        numbers = all(map(_WHOLE.fullmatch, cells)) and len({*cells}) == len(cells) > 2
        if numbers and cells != [*map(str, range(len(cells)))]:
            raise ValueError(f"if the column {table.header[at]!r} holds the indices, call it id.")


def _from_columns(*cells: str) -> _Line:
    name, index, colour, red, green, blue, kind, place = cells
    if kind and plain(kind) not in KINDS | FLAGS:
        raise ValueError(f"{kind!r} is not thing, stuff or void.")
    if place and plain(place) not in PLACES:
        raise ValueError(f"{place!r} is none of the places {', '.join(PLACES)}.")
    if index and not number(index).is_integer():
        raise ValueError(f"{index!r} is not a whole number.")
    shade = _colour(colour or f"{red} {green} {blue}") if colour + red + green + blue else None
    kind = (KINDS | FLAGS).get(plain(kind), "")
    return _Line(name, int(number(index)) if index else None, shade, kind, plain(place))


def _rows(text: str) -> dict[int, list[str]]:
    """Each line's cells. A colour on a line of its own belongs to the name above, as in UniZG."""
    rows: dict[int, list[str]] = {}
    for at, line in enumerate(text.split("\n"), 1):
        line = split(re.sub(r"^\s*[-*•] ", "", line), rf"(?!{_HEX.pattern})#|^```")[0]
        cells = [cell for cell in split(line, r"[,;:=|\t()\[\]]|->") if cell]
        if rows and re.fullmatch(rf"\d+ +\d+ +\d+|{_HEX.pattern}", " ".join(cells)):
            rows[next(reversed(rows))] += cells
        elif cells[line.endswith(":") :]:  # "Classes:" is a title
            rows[at] = cells
    return rows


def _below_title(rows: dict[int, list[str]]) -> dict[int, list[str]]:
    """A title is a header's word, or lacks the number or colour that the last class has."""

    def marks(cells: list[str]) -> tuple[bool, bool, bool]:
        """Whether it starts with a number, whether it has one, and whether it has a colour."""
        with suppress(ValueError):
            line, leads = _from_cells(cells), bool(_WHOLE.match(cells[0].strip('"')))
            return leads, line.number is not None, line.colour is not None
        return bool(_WHOLE.match(cells[0])), False, False

    last = marks([*rows.values()][-1]) if rows else (False,) * 3
    for at, cells in rows.items():
        leads, numbered, coloured = marks(cells)
        if last[0] or last[1]:
            title = leads != last[0] or not (leads or numbered)
        else:
            title = numbered or coloured < last[2] or plain(cells[0]) in COLUMNS["name"]
        if not title:
            return {line: cells for line, cells in rows.items() if line >= at}
    return rows


def _from_cells(cells: list[str]) -> _Line:
    """The first text is the name. On either side, one number is its own and three are a colour."""
    before, name, after = list[str](), "", list[str]()
    for cell in cells:
        words = unquote(cell).split()
        if name or all(map(_is_numeric, words)):
            (after if name else before).extend(words)
        else:
            name = _name_in(split(cell, r"\s+"), before, after)
    if not name or name.lower() in ("true", "false", "yes", "no"):
        raise ValueError("it needs a name.")
    traits: dict[str, Any] = {}
    for trait, value in [*_numbers(before), *_numbers(after), *_words(after)]:
        if traits.setdefault(trait, value) != value:
            raise ValueError(f"{name!r} has more than one {trait}. Quote a name that holds digits.")
    return _Line(name, **traits)


def _is_numeric(word: str) -> bool:
    return bool(_WHOLE.fullmatch(word) or _HEX.fullmatch(word))


def _name_in(words: list[str], before: list[str], after: list[str]) -> str:
    """Move what stands around a name to `before` and `after`. "Open sky" is all name."""
    while _is_numeric(words[0]) and words[1:]:
        before.append(words.pop(0))
    ends = (n for n, word in enumerate(words) if n and (_is_numeric(word) or word.lower() in KINDS))
    end = next(ends, len(words))
    if end == len(words) > 1 and difflib.get_close_matches(
        words[-1].lower(), ["thing", "stuff"], 1, 0.79
    ):
        end -= 1  # a slip, for `_words` to name
    after.extend(words[end:])
    return unquote(" ".join(words[:end]))


def _numbers(words: list[str]) -> Iterable[tuple[str, int]]:
    wholes = [word for word in words if _WHOLE.fullmatch(word)]
    yield from (("colour", _colour(word)) for word in words if _HEX.fullmatch(word))
    if len(wholes) > 2:
        yield "colour", _colour(" ".join(wholes[-3:]))
        del wholes[-3:]
    yield from (("number", int(float(word))) for word in wholes)


def _words(words: list[str]) -> Iterable[tuple[str, str]]:
    for word in (word for word in words if not _is_numeric(word)):
        if plain(word) not in (*KINDS, *PLACES):
            raise ValueError(
                f"{word!r} is not thing, stuff, void, {', '.join(PLACES)} or a colour. If it is "
                "part of the name, put that in double quotes."
            )
        yield ("kind", KINDS[plain(word)]) if plain(word) in KINDS else ("place", plain(word))


def _colour(text: str) -> int:
    if _HEX.fullmatch("#" + (digits := text.strip().removeprefix("#"))):
        return int(digits, 16)
    with suppress(ValueError):
        parts = [number(part) for part in re.split(r"[\s,;]+", text.strip("()[] "))]
        if len(parts) == 3 and all(part.is_integer() for part in parts):
            return int.from_bytes(bytes(map(int, parts)))
    raise ValueError(f"{text!r} is not a colour: three whole numbers to 255, or #rrggbb.")


def _legend(lines: Mapping[int, _Line]) -> Legend:
    """Lines of one name are one class."""
    if not lines:
        raise ValueError("it lists no class.")
    numbered = any(line.number is not None for line in lines.values())
    members: dict[str, tuple[int, Class]] = {}
    numbers, colours, shared = dict[int, int](), dict[int, int](), set[int]()
    for place, (at, line) in enumerate(lines.items()):
        label, key = VOID, line.name.casefold()
        with on_line(at):
            if not line.name or not line.name.replace("\u200d", "").isprintable():
                raise ValueError(f"{line.name!r} is no name for a class.")
            if line.kind != "void" and (line.kind or plain(line.name) not in IGNORED):
                if len(members) == VOID and key not in members:
                    raise ValueError(f"the list is past the limit of {VOID} classes.")
                label = members.setdefault(key, (len(members), _class(line, len(members))))[0]
            if numbered and line.number is None:
                raise ValueError(f"{line.name!r} has no number, though other lines do.")
            index = place if line.number is None else line.number
            if abs(index) > 2**16 or numbers.setdefault(index, label) != label:
                raise ValueError(f"the number {index} is taken, or past 16 bits.")
            if line.colour is not None and colours.setdefault(line.colour, label) != label:
                if not numbered:
                    raise ValueError(f"the colour of {line.name!r} is taken.")
                shared.add(line.colour)
    colours = {colour: label for colour, label in colours.items() if colour not in shared}
    return Legend(Classes(tuple(one for _, one in members.values())), numbers, colours, numbered)


def _class(line: _Line, index: int) -> Class:
    """What the line leaves out is as usual for its name, or else says nothing of where it is."""
    hue: Any = tuple(round(x) for x in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.65, 220))
    like = usual(line.name) or Class("", hue, place="upright" if line.kind == "thing" else "either")
    colour: Any = like.colour if like.name == plain(line.name) else hue
    if line.colour is not None:
        colour = tuple(line.colour.to_bytes(3))
    place: Any = line.place or like.place
    return Class(line.name, colour, line.kind == "thing" if line.kind else like.thing, place)
