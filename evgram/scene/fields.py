"""A text of names, each followed by its numbers, in whichever notation."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from evgram.belief import Floats
from evgram.text import NUMBER, UNITS, name_and_unit, number, on_line, plain

_BREAK = re.compile(r"""[{}]|</\w+>|(?:,|(?<=\d) )(?= *["']?[^\W\d]\w{0,40}["']? *[:=])""")
_NAME = re.compile(r"""[\s"'*-]*([^\W\d][^:=;,\t|]{0,80}?)["']?(?:\s*[:=;,\t|]|\s+(?=[-+.\d])|$)""")
_UNIT = re.compile(r"(?<![^\W\d])[^\W\d]{2,}|m\b")
_MATRIX = "type id", "rows", "cols", "dt"  # beside `data`, in OpenCV's and ROS's matrices


class Field(NamedTuple):
    line: int
    unit: str  # from its name
    text: str


class Fields(dict[str, list[Field]]):
    """By name, in plain words. It keeps track of those that were read, to find the misspelt."""

    def __init__(self, known: Collection[str]) -> None:
        self._known, self._read = known, set[str]()

    @classmethod
    def of(cls, text: str, names: Mapping[str, str]) -> Fields:
        """`names` lists the other spellings of each name, between commas."""
        usual = {other: name for name, others in names.items() for other in others.split(", ")}
        fields, current = cls(names.keys() | usual.keys()), list[Field]()
        for line, row in enumerate(text.split("\n"), 1):
            row = re.sub(r"#.*|//.*|```.*|<[?!].*|^%.*|!!\S+", "", row)
            for piece in _BREAK.split(re.sub(r"<(\w+)[^<>]*>", r"{\1:", row)):
                found = _NAME.match(piece := piece.rstrip())
                name, unit = name_and_unit(found[1]) if found else ("data", "")
                rest = piece[found.end() :] if found else piece
                if name == "data" and current and not re.fullmatch(r"\s*\[+\D+\]+", rest):
                    current[-1] = current[-1]._replace(text=f"{current[-1].text} {rest}")
                elif name not in ("data", "", *_MATRIX):
                    current = fields.setdefault(usual.get(name, name), [])
                    current.append(Field(line, unit, rest))
        return fields

    def words(self, name: str) -> str:
        self._read.add(name)
        return " ".join(plain(field.text) for field in self.get(name, []))

    def numbers(self, name: str, kind: str, *counts: int) -> list[float]:
        """One of these counts of numbers, in metres, degrees or pixels."""
        self._read.add(name)
        first, *others = (_numbers(name, field, kind, counts) for field in self[name])
        if any(other != first for other in others):
            lines = " and ".join(str(field.line) for field in self[name])
            raise ValueError(f"lines {lines} each give `{name}`. Keep one camera in a file.")
        return first

    def number(self, name: str, kind: str, default: float) -> float:
        return self.numbers(name, kind, 1)[0] if name in self else default

    def matrix(self, name: str, rows: int, columns: int) -> Floats:
        return np.reshape(self.numbers(name, "length", rows * columns), (rows, columns))

    def pair(self, name: str, parts: tuple[str, str], kind: str) -> tuple[float, float] | None:
        """Two numbers under one name, or under a name each."""
        if self.keys().isdisjoint([name, *parts]):
            return None
        whole = name in self
        a, b = (
            self.numbers(name, kind, 2) if whole else (self.numbers(p, kind, 1)[0] for p in parts)
        )
        return a, b

    def rename(self, old: str, new: str, test: Callable[[float], bool]) -> None:
        """Move those of a name's fields that are one bare number, which passes a test."""
        for field in [*self.get(old, [])]:
            with suppress(ValueError):
                if test(*_numbers(old, field, "pixels", [1])):
                    self.setdefault(new, []).append(field)
                    self[old].remove(field)
        if not self.get(old):
            self.pop(old, None)

    def check_all_read(self, remarks: Collection[str], strict: bool) -> None:
        """Refuse numbers that were not used. Unless `strict`, only those that look misspelt.

        Lines above the first that was read are a title.
        """
        first = min((self[name][0].line for name in self._read & self.keys()), default=np.inf)
        for name, (field, *_) in self.items():
            numeric = re.match(rf"[\s\[(\"']*{NUMBER}", field.text)
            if name in self._read or name in remarks or not numeric:
                continue
            near = difflib.get_close_matches(name, self._known, 1, 0.8)
            near += [word for word in name.split() if strict and word in self._known]
            if name in self._known:
                raise ValueError(f"line {field.line}: `{name}` clashes with another line.")
            if (near and (strict or len(name) < 9)) or (strict and field.line > first):
                cure = f"Did you mean `{near[0]}`?" if near else "Put # before it."
                raise ValueError(f"line {field.line}: `{name}` is not known. {cure}")


def _numbers(name: str, field: Field, kind: str, counts: Collection[int]) -> list[float]:
    given = field.text.strip(" ,;\t")
    units = ({*map(plain, _UNIT.findall(given))} | {field.unit}) - {""} or {""}
    with on_line(field.line):
        if len(units) == 1 and units <= UNITS[kind].keys():
            for cells in _readings(_UNIT.sub(" ", given), lengths=kind == "length"):
                if len(cells) in counts:
                    return [UNITS[kind][min(units)] * number(cell) for cell in cells]
        count = " or ".join(map(str, counts))
        unit = {"length": " in metres", "angle": " in degrees", "pixels": " in pixels"}.get(
            kind, ""
        )
        what = f"number{unit}" if count == "1" else f"numbers{unit}, with spaces between them"
        raise ValueError(f"`{name}` takes {count} {what}; got {given[:60]!r}.")


def _readings(text: str, lengths: bool) -> list[list[str]]:
    """The ways to cut a text into numbers, the likelier first. A comma may be a decimal one."""
    bare = re.sub(r"""[][()"'|;:=°\ufffd]|(?<!\S)- """, " ", text).strip(", \t")
    decimal = re.sub(r",(?!\d)|(?<!\d),", " ", bare).split()
    listed = bare.replace(",", " ").split()
    if re.fullmatch(rf"\W*\({NUMBER}\)\W*", text) and len(decimal) == 1:  # an accountant's minus?
        return [listed] * (len(listed) > 1)
    packed = len(decimal) == 1 and "[" in text
    if "." in bare or packed or any(cell.count(",") > 1 for cell in decimal):
        return [listed]
    return [decimal] if lengths and len(listed) == 2 else [decimal, listed]  # 1,5 is not 1 and 5
