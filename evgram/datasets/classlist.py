"""Reading class lists as people type them and tools ship them, and label images by those lists.

A `Legend` is what a list says. The lists of public datasets that ship none are at the end.
"""

import difflib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evgram import text as texts
from evgram.files import reading
from evgram.scene import VOID, Class, Classes, Ints
from evgram.scene.classes import IGNORED, PLACES, known_class, usual_class
from evgram.scene.images import open_image
from evgram.tables import Table, by_line, find_table
from evgram.text import number, on_line, plain, split, unquote
from evgram.titles import Quantity, factors

TRANSPARENT = -1  # stands for the colour of a transparent pixel
_VOID_COLOURS = {0x000000: VOID, TRANSPARENT: VOID}  # unless they are listed
KINDS = {"thing": "thing", "things": "thing", "stuff": "stuff"} | dict.fromkeys(IGNORED, "void")
FLAGS = dict.fromkeys(["yes", "y", "true", "1", "1 0", "x"], "thing")
FLAGS |= dict.fromkeys(["no", "n", "false", "0", "0 0"], "stuff")
LABELME = ["__ignore__", "_background_"]  # it numbers a list that starts so from −1
_BYTE = factors({"0 255": 1})
COLUMNS = {
    "name": Quantity("name, names, class, classes, label, labels, class name, label name"),
    "number": Quantity("number, id, index, class id, label id, train id, pixel value, value"),
    "colour": Quantity("colour, color, rgb, hex, bgr", _BYTE, factors({"rgb bgr hex r g b": 1})),
    "red": Quantity("r, red", _BYTE),
    "green": Quantity("g, green", _BYTE),
    "blue": Quantity("b, blue", _BYTE),
    "kind": Quantity("kind, type, thing, is thing, thing stuff, thing or stuff"),
    "place": Quantity("place"),
}

_HEX = re.compile(r"#[0-9a-fA-F]{6}\b")
_INTEGER = re.compile(r"-?\d+(?:\.0*)?")


@dataclass(frozen=True, eq=False)
class Legend:
    """From the numbers or colours (0xRRGGBB) of label images to class indices, or to VOID."""

    classes: Classes
    numbers: Mapping[int, int]
    colours: Mapping[int, int]
    numbered: bool = True  # False if the list gave no numbers, so that line positions stand in
    lenient: bool = False  # whether unlisted values are void, and not an error

    def read(self, path: Path) -> NDArray[np.uint8]:
        """Read a label image. Thin traces of unlisted colours, as between regions, are void."""
        codes, coloured = self._codes(path)
        known = {**_VOID_COLOURS, **self.colours} if coloured else {VOID: VOID, **self.numbers}
        keys = np.array(sorted(known), np.int32)
        at = keys.searchsorted(codes).clip(max=len(keys) - 1)
        labels = np.array([known[key] for key in keys], np.uint8)[at]
        labels[unknown := keys[at] != codes] = VOID
        if self.lenient:
            return labels
        if coloured and 0 < unknown.mean() < 0.1:
            unknown = cv2.erode(unknown.view(np.uint8), np.ones((5, 5), np.uint8)).astype(bool)
        if unknown.any():
            code = int(np.sort(codes[unknown])[unknown.sum() // 2])
            what = f"colour {tuple(code.to_bytes(3))}" if coloured else f"index {code}"
            cure = "Add it, if only as void."
            raise ValueError(f"{path}: the {what} is not in the class list. {cure}")
        return labels

    def check_count(self, paths: Iterable[Path]) -> None:
        """Refuse a list whose last class no label uses: a title may have shifted the indices."""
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
        """Each pixel's number or colour, and whether they are colours."""
        with open_image(path, "a label image") as image:
            if image.format == "JPEG" or image.mode == "F":
                raise ValueError("JPEG and floats blur labels. Save it as PNG.")
            palette = image.mode == "P"
            if len(image.getbands()) == 1 and not (palette and self._is_read_by_colour(image)):
                return np.asarray(image).astype(np.int32), False
            rgba = np.asarray(image.convert("RGBA"))
        colours, opaque = (rgba.view(">u4")[..., 0] >> 8).astype(np.int32), rgba[..., 3] > 0
        grey = not palette and all((rgba[..., 0] == rgba[..., i]).all() for i in (1, 2))
        if grey and not np.isin(colours, [*self.colours]).all():  # indices, in three channels
            return np.where(opaque, rgba[..., 0], VOID).astype(np.int32), False
        return colours if self.lenient else np.where(opaque, colours, TRANSPARENT), True

    def _is_read_by_colour(self, image: Image.Image) -> bool:
        """Programs reorder palettes, so a palette image is read by colour whenever it can be."""
        if not (self.colours and self.numbered):
            return bool(self.colours)
        palette = bytes(image.getpalette() or [])
        indices = np.flatnonzero(image.histogram())
        used = [int.from_bytes(palette[3 * n : 3 * n + 3]) for n in indices]
        return len({*used} & self.colours.keys()) == len(used)


class _Line(NamedTuple):
    name: str
    number: int | None = None
    colour: int | None = None
    kind: str = ""
    place: str = ""


def read_legend(path: Path, labels: Iterable[Path] | None = None) -> Legend:
    """Read a class list. If a title could pass for a class, check it against the `labels`."""
    with reading(path, "a class list"):
        lines, sure = _lines(texts.read_text(path, texts.MAX_LIST))
        legend = _legend(lines)
        if labels is not None and not sure:
            legend.check_count(labels)
        return legend


def parse_legend(text: str, lenient: bool = False) -> Legend:
    return replace(_legend(_lines(text)[0]), lenient=lenient)


def _lines(text: str) -> tuple[dict[int, _Line], bool]:
    """The classes by line number, and whether a title could have been told from them."""
    if re.match(r"\s*[\[{]\s*[\"{]", text):
        raise ValueError("it is JSON. Write a line for each class, such as `0 road stuff`.")
    bare = re.sub("(?m)^# .*", "", text)
    tables = (find_table(bare, COLUMNS, ["name"], mark) for mark in ",;\t|")
    if table := next((one for one in tables if one and len(one.columns) > 1), None):
        return _from_table(table), True
    if find_table(bare, COLUMNS, ["number", "kind"], ",;\t|"):
        raise ValueError("it needs a name for each class, in a column called name.")
    lines = by_line(_from_cells, _below_title(_rows(text)))
    if [line.name for line in lines.values()][:2] == LABELME:
        del lines[min(lines)]
    first = next(iter(lines.values()), _Line(""))
    usual = known_class(first.name) or plain(first.name) in (*IGNORED, "background")
    return lines, first != _Line(first.name) or bool(usual)


def _from_table(table: Table) -> dict[int, _Line]:
    """Read the rows, unless their indices seem to stand in a column with an unknown title."""
    others = {*range(len(table.header))} - {*table.columns.values()}
    for at in () if "number" in table.columns else others:
        cells = [row[at] for row in table.rows.values()]
        numbers = all(map(_INTEGER.fullmatch, cells)) and len({*cells}) == len(cells) > 2
        if numbers and [*map(number, cells)] != [*range(len(cells))]:
            raise ValueError(f"if the column {table.header[at]!r} holds the indices, call it id.")
    for key in "number", "colour", "red", "green", "blue":
        table.factor(key)  # which refuses a word such as "from 1"
    title = table.titles["colour"].text if "colour" in table.titles else ""
    return table.read(partial(_from_columns, bgr="bgr" in plain(title).replace(" ", "")), *COLUMNS)


def _from_columns(*cells: str, bgr: bool) -> _Line:
    name, index, colour, red, green, blue, kind, place = cells
    if kind and plain(kind) not in KINDS | FLAGS:
        raise ValueError(f"{kind!r} is not thing, stuff or void.")
    if place and plain(place) not in PLACES:
        raise ValueError(f"{place!r} is none of the places {', '.join(PLACES)}.")
    if index and not number(index).is_integer():
        raise ValueError(f"{index!r} is not a whole number.")
    shade = _colour(colour or f"{red} {green} {blue}") if colour + red + green + blue else None
    if shade and bgr:
        shade = int.from_bytes(shade.to_bytes(3), "little")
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
    """Drop title lines: a header's word, or one without the last line's number or colour."""

    def marks(cells: list[str]) -> tuple[bool, bool, bool]:
        """Whether it starts with a number, whether it has one, and whether it has a colour."""
        with suppress(ValueError):
            line, leads = _from_cells(cells), bool(_INTEGER.match(cells[0].strip('"')))
            return leads, line.number is not None, line.colour is not None
        return bool(_INTEGER.match(cells[0])), False, False

    last = marks([*rows.values()][-1]) if rows else (False,) * 3
    for at, cells in rows.items():
        leads, numbered, coloured = marks(cells)
        if last[0] or last[1]:
            title = leads != last[0] or not (leads or numbered)
        else:
            title = numbered or coloured < last[2] or _is_header(cells[0])
        if not title:
            return {line: cells for line, cells in rows.items() if line >= at}
    return rows


def _is_header(cell: str) -> bool:
    return plain(cell).replace(" ", "") in COLUMNS["name"].ranks


def _from_cells(cells: list[str]) -> _Line:
    """The first text is the name. Around it, one number is the index and three are a colour."""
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
    return bool(_INTEGER.fullmatch(word) or _HEX.fullmatch(word))


def _name_in(words: list[str], before: list[str], after: list[str]) -> str:
    """Return the name among words, and move the others to `before` and `after`."""
    while _is_numeric(words[0]) and words[1:]:
        before.append(words.pop(0))
    ends = (n for n, word in enumerate(words) if n and (_is_numeric(word) or word.lower() in KINDS))
    end = next(ends, len(words))
    last, kinds = words[-1].lower(), ["thing", "stuff"]
    if end == len(words) > 1 and difflib.get_close_matches(last, kinds, 1, 0.79):
        end -= 1  # a misspelling, which `_words` will report
    after.extend(words[end:])
    return unquote(" ".join(words[:end]))


def _numbers(words: list[str]) -> Iterable[tuple[str, int]]:
    integers = [word for word in words if _INTEGER.fullmatch(word)]
    yield from (("colour", _colour(word)) for word in words if _HEX.fullmatch(word))
    if len(integers) > 2:
        yield "colour", _colour(" ".join(integers[-3:]))
        del integers[-3:]
    yield from (("number", int(float(word))) for word in integers)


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
    """Build the legend. Lines with the same name are one class."""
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
    """Fill in what a line leaves out: from the built-in class of that name, or neutrally."""
    like: Any = usual_class(line.name, index, line.kind == "thing" if line.kind else None)
    colour = like.colour if line.colour is None else tuple(line.colour.to_bytes(3))
    return replace(like, colour=colour, place=line.place or like.place)


def builtin_legend(name: str) -> Legend:
    """The class list of a public dataset. Some of CamVid's frames hold stray colours."""
    if name == "train ids":  # Cityscapes' scored classes, numbered from 0
        legend = builtin_legend("cityscapes")
        return replace(legend, numbers={n: n for n in range(len(legend.classes))})
    return parse_legend(_BUILT_IN[name].replace(";", "\n"), lenient=name == "camvid")


_BUILT_IN = {
    # The 19 classes that Cityscapes scores. Those with instances are things.
    "cityscapes": "7 road #804080; 8 sidewalk #f423e8; 11 building #464646; 12 wall #66669c;"
    "13 fence #be9999; 17 pole #999999; 19 traffic light #faaa1e stuff;"
    "20 traffic sign #dcdc00 stuff; 21 vegetation #6b8e23; 22 terrain #98fb98; 23 sky #4682b4;"
    "24 person #dc143c; 25 rider #ff0000; 26 car #00008e; 27 truck #000046; 28 bus #003c64;"
    "31 train #005064; 32 motorcycle #0000e6; 33 bicycle #770b20;"
    + ";".join(f"{n} void" for n in [*range(7), 9, 10, 14, 15, 16, 18, 29, 30]),
    "camvid": "Animal #408040 thing; Archway #c00080; Bicyclist #0080c0; Bridge #008040;"
    "Building #800000; Car #400080; CartLuggagePram #4000c0 thing; Child #c08040;"
    "Column_Pole #c0c080; Fence #404080; LaneMkgsDriv #8000c0; LaneMkgsNonDriv #c00040;"
    "Misc_Text #808040; MotorcycleScooter #c000c0; OtherMoving #804040 thing;"
    "ParkingBlock #40c080; Pedestrian #404000; Road #804080; RoadShoulder #8080c0;"
    "Sidewalk #0000c0; SignSymbol #c08080; Sky #808080; SUVPickupTruck #4080c0;"
    "TrafficCone #000040 thing; TrafficLight #004040; Train #c04080; Tree #808000;"
    "Truck_Bus #c080c0; Tunnel #400040; VegetationMisc #c0c000; Wall #40c000",
    # The copy of CamVid that came with SegNet.
    "segnet": "0 sky; 1 building; 2 pole; 3 road; 4 sidewalk; 5 tree stuff either; 6 sign; 7 fence;"
    "8 car; 9 pedestrian; 10 bicyclist; 11 void",
}
