"""What the numbers or colours of label images stand for, and class lists that say so."""

from __future__ import annotations

import colorsys
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from evgram.datasets.classes import usual
from evgram.files import reading
from evgram.scene import VOID, Class, Classes, Ints
from evgram.scene.classes import PLACES
from evgram.scene.images import open_image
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
    "number": {"number", "id", "index", "value", "class id", "label id"},
    "colour": {"colour", "color", "rgb", "hex"},
    "red": {"r", "red"},
    "green": {"g", "green"},
    "blue": {"b", "blue"},
    "kind": {"kind", "type", "thing", "isthing", "is thing", "thing stuff", "thing or stuff"},
    "place": {"place"},
}

_HEX = r"#[0-9a-fA-F]{6}\b"
_WHOLE = r"-?\d+(?:\.0*)?"
_RUN = rf"{_WHOLE}(?: {_WHOLE})*"
_WORDS = re.compile(  # a name, with whatever stands around it between spaces
    rf"(?:({_RUN}) )?(.+?)(?: ({_RUN}|{_HEX}))?(?: (things?|stuff)(?: ({'|'.join(PLACES)}))?)?"
    rf"(?: ({_RUN}|{_HEX}))?",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Legend:
    """Both mappings lead to indices into `classes`, or to VOID. A colour is 0xRRGGBB."""

    classes: Classes
    numbers: Mapping[int, int]
    colours: Mapping[int, int]
    numbered: bool = True  # or else the numbers are places in the list
    lenient: bool = False  # whether all that is not listed is void

    def read(self, path: Path) -> NDArray[np.uint8]:
        """Each pixel's class. Thin traces of other colours, as between two regions, are void."""
        codes, coloured = self._codes(path)
        known = {0: VOID, -1: VOID, **self.colours} if coloured else {VOID: VOID, **self.numbers}
        keys = np.array(sorted(known))
        at = keys.searchsorted(codes).clip(max=len(keys) - 1)
        labels = np.array([known[key] for key in keys], np.uint8)[at]
        labels[unknown := keys[at] != codes] = VOID
        if coloured and unknown.any() and not self.lenient:
            solid = cv2.erode(unknown.view(np.uint8), np.ones((5, 5), np.uint8)).astype(bool)
            unknown = unknown if unknown.mean() > 0.1 else solid
        if unknown.any() and not self.lenient:
            code = int(np.sort(codes[unknown])[unknown.sum() // 2])
            what = f"colour {tuple(code.to_bytes(3))}" if coloured else f"index {code}"
            raise ValueError(
                f"{path}: the {what} is not in the class list. Add it, if only as void."
            )
        return labels

    def check_count(self, paths: Iterable[Path]) -> None:
        """A title above a bare list of names shifts every index, so the last goes unused."""
        last = max(index for index, label in self.numbers.items() if label != VOID)
        for path in paths:
            codes, coloured = self._codes(path)
            if coloured or (codes[codes != VOID] >= last).any():
                return
        raise ValueError(
            f"No label has the index {last}, of {self.classes.names[self.numbers[last]]!r}. If the "
            f"list's first line is a title, put # before it. If not, number the lines, from 0."
        )

    def _codes(self, path: Path) -> tuple[Ints, bool]:
        """Each pixel's number or colour, and whether they are colours. Transparent is −1."""
        with open_image(path, "a label image") as image:
            if image.format == "JPEG" or image.mode == "F":
                raise ValueError("JPEG and floats blur labels. Save it as PNG.")
            if image.mode not in ("P", "RGB", "RGBA", "LA") or (
                image.mode == "P" and not self.colours
            ):
                return np.asarray(image).astype(np.int32), False
            rgba = np.asarray(image.convert("RGBA"))
            colours = (rgba.view(">u4")[..., 0] >> 8).astype(np.int32)
            listed = np.isin(colours, [*self.colours]).all() if image.mode != "RGB" else False
            if image.mode == "P" and self.numbered and not listed:
                return np.asarray(image).astype(np.int32), False
        grey = image.mode != "P" and (colours % 0x010101 == 0).all()
        if grey and not np.isin(colours, [*self.colours]).all():  # indices, in three channels
            return np.where(rgba[..., 3] > 0, rgba[..., 0], VOID).astype(np.int32), False
        return np.where((rgba[..., 3] > 0) | self.lenient, colours, -1), True


class _Line(NamedTuple):
    name: str
    number: int | None = None
    colour: int | None = None
    kind: str = ""
    place: str = ""


def read_legend(path: Path, labels: Iterable[Path] | None = None) -> Legend:
    """A class list. Where a title could pass for a class, it is checked against the `labels`."""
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
    if table and len(table.columns) > 1:
        cells, read = dict(_titled(table)), _from_columns
    else:
        cells, read = dict(_untitled(text)), _from_cells
    lines: dict[int, _Line] = {}
    faults: dict[int, ValueError] = {}
    for at, row in cells.items():
        try:
            with on_line(at):
                lines[at] = read(row)
        except ValueError as error:
            faults[at] = error
    if not lines:
        raise next(iter(faults.values()), ValueError("it lists no class."))
    first = min(lines) if read is _from_columns else _first_class(lines, cells)
    sure = read is _from_columns or any(x not in (None, "") for x in lines[first][1:])
    for at, fault in faults.items():
        if at > first or lines[first].number is None or read is _from_columns:
            raise fault
    return {at: line for at, line in lines.items() if at >= first}, sure


def _first_class(lines: dict[int, _Line], cells: Mapping[int, list[str]]) -> int:
    """The lines above it are a title: they lack what every class has."""
    last = lines[max(lines)]

    def marked(at: int) -> bool:
        line = lines[at]
        if last.number is not None:
            leads = [bool(re.match(r"-?\d", cells[n][0])) for n in (at, max(lines))]
            return line.number is not None and leads[0] == leads[1]
        if last.colour is not None:
            return line.colour is not None
        return plain(line.name) not in COLUMNS["name"] and line.number is None

    return next((at for at in lines if marked(at)), min(lines))


def _titled(table: Table) -> Iterable[tuple[int, list[str]]]:
    columns = [table.column(key) for key in COLUMNS]
    return ((line, [column[line] for column in columns]) for line in table.rows)


def _from_columns(cells: list[str]) -> _Line:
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


def _untitled(text: str) -> Iterable[tuple[int, list[str]]]:
    """Each line's cells. A colour on a line of its own belongs to the name above, as in UniZG."""
    rows: dict[int, list[str]] = {}
    for at, line in enumerate(text.split("\n"), 1):
        if len(line) > 1000:
            raise ValueError(f"line {at} is too long for a class.")
        line = split(re.sub(r"^\s*[-*•] ", "", line), rf"(?!{_HEX})#|^```")[0]
        cells = [" ".join(cell.split()) for cell in split(line, r"[,;:=|\t()\[\]]|->")]
        if not (cells := [cell for cell in cells if cell]) or (
            line.endswith(":") and not cells[1:]
        ):
            continue
        if rows and re.fullmatch(rf"\d+ \d+ \d+|{_HEX}", " ".join(cells)):
            rows[next(reversed(rows))] += cells
        else:
            rows[at] = cells
    return rows.items()


def _from_cells(cells: list[str]) -> _Line:
    """The first text is the name. Before and after it, one number is its own and three a colour."""
    name, sides, words = None, [list[str](), list[str]()], list[str]()
    for cell in cells:
        bare = unquote(cell)
        if re.fullmatch(rf"{_RUN}|{_HEX}", bare):
            sides[name is not None] += bare.split()
        elif name is not None:
            words += bare.split()
        elif (bare != cell or sides[0]) and not re.search(r"\d \d+ \d|#| (thing|stuff)", cell):
            name = bare
        elif found := _WORDS.fullmatch(cell):
            before, name, *after = (part or "" for part in found.groups())
            name, words = unquote(name), " ".join(after).split()
            sides[0] += before.split()
    if name is None:
        raise ValueError("it needs a name.")
    line = _Line(name)
    for word in words:
        if re.fullmatch(rf"{_WHOLE}|{_HEX}", word):
            sides[1].append(word)
        elif plain(word) in KINDS:
            line = line._replace(kind=KINDS[plain(word)])
        elif plain(word) in PLACES:
            line = line._replace(place=plain(word))
        else:
            raise ValueError(
                f"{word!r} is not thing, stuff, void, {', '.join(PLACES)} or a colour."
            )
    for side in sides:
        shades, numbers = [x for x in side if "#" in x], [x for x in side if "#" not in x]
        if len(numbers) > 2:
            shades, numbers = [*shades, " ".join(numbers[-3:])], numbers[:-3]
        if (
            len(numbers) + (line.number is not None) > 1
            or len(shades) + (line.colour is not None) > 1
        ):
            raise ValueError("a class has one number and one colour. Quote a name that has digits.")
        line = line._replace(number=int(float(numbers[0]))) if numbers else line
        line = line._replace(colour=_colour(shades[0])) if shades else line
    return line


def _colour(text: str) -> int:
    if re.fullmatch(_HEX, text := text.strip()) or re.fullmatch(_HEX, f"#{text}"):
        return int(text.removeprefix("#"), 16)
    with suppress(ValueError):
        parts = [number(part) for part in re.split(r"[\s,;]+", text.strip("()[] "))]
        if len(parts) == 3 and all(part.is_integer() for part in parts):
            return int.from_bytes(bytes(map(int, parts)))
    raise ValueError(f"{text!r} is not a colour: three whole numbers to 255, or #rrggbb.")


def _legend(lines: Mapping[int, _Line]) -> Legend:
    """Lines of one name are one class."""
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
