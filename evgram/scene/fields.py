"""The named values in a camera file. Libraries parse YAML, JSON, TOML and XML for them.

People type the rest, one name with its numbers on each line. They also add such lines to the
files that calibration tools write.
"""

import difflib
import json
import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple
from xml.etree import ElementTree as ET

import numpy as np

from evgram.tables import cells_of, find_table
from evgram.text import NUMBER, number, on_line, plain
from evgram.titles import Quantity, Title, read_title, words_of

# Where a file is JSON or XML, from its first bracket to its last.
_DOCUMENT = re.compile(r"^[ \t]*(\[?\s*\{.*\}\s*\]?|<[?\w].*>)", re.MULTILINE | re.DOTALL)
_NESTED = re.compile(r"^%YAML|: *\{|^\w+:( +!\S+)? *\n +\w+:", re.MULTILINE)
_NOT_YAML = re.compile(r"^(?:[^\W\d][^:\n]*|%.*|```.*)$", re.MULTILINE)
_NEXT_NAME = re.compile(r"(?:,|(?<=\d) )(?= *[^\W\d][\w ()]{0,40}[:=])")
_TYPED = re.compile(
    r"""[\s"'*-]*([^\W\d][^:=;,\t|]{0,80}?)["']?(?:\s*[:=;,\t|]|\s+(?=[-+.\d])|$)"""
)
_COLUMNS = {
    "name": Quantity("name, parameter, key, setting"),
    "value": Quantity("value"),
    "unit": Quantity("unit, units"),
}
_MATRIX = {"rows", "cols", "dt", "type id"}  # beside `data`, in OpenCV's and ROS's matrices


class Entry(NamedTuple):
    line: int  # 0 if unknown
    path: list[str]  # its name, after those of the sections around it
    parts: list[str]  # of its value


class Field(NamedTuple):
    line: int
    title: Title
    text: str


def _entries(text: str, suffix: str, quantities: Mapping[str, Quantity]) -> Iterator[Entry]:
    if suffix == ".toml":
        document = json.dumps(tomllib.loads(text), default=str, ensure_ascii=False)
        yield from (entry._replace(line=0) for entry in _from_yaml(document))
        return
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if found := _DOCUMENT.search(text):
        above = "\n" * text.count("\n", 0, found.start(1))
        if found[1].startswith("<"):
            yield from _from_xml(ET.fromstring(found[1]), [])
        else:  # YAML takes JSON, and the slips that people make in it, but no escaped emoji
            yield from _from_yaml(
                above + re.sub(r"(?<![^\s,])//.*|\\u[dD][89a-fA-F]\w\w", "", found[1])
            )
        text = text.replace(found[1], "\n" * found[1].count("\n"))
    elif _NESTED.search(text):
        yield from _from_yaml(_NOT_YAML.sub("", text).replace(":[", ": ["))
        text = "\n".join(row * bool(_NOT_YAML.match(row)) for row in text.split("\n"))
    yield from _from_lines(text, quantities)


def _from_yaml(text: str) -> list[Entry]:
    """Its events are read, and no objects built, so that tags and aliases can do no harm."""
    import yaml

    found = list[Entry]()
    keys = list[str | None]()  # of each open collection: "" in a list, and None before a key
    for event in yaml.parse(text.expandtabs(2), yaml.CBaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            keys.append(None if isinstance(event, yaml.MappingStartEvent) else "")
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            keys.pop()
        elif isinstance(event, yaml.ScalarEvent) and keys[-1:] == [None]:
            keys[-1] = event.value or "?"
            line = event.start_mark.line + 1 if event.start_mark else 0
            found.append(Entry(line, [*filter(None, keys[-4:])], []))
            continue
        elif isinstance(event, yaml.NodeEvent) and found:
            found[-1].parts.append(getattr(event, "value", "alias"))
        if keys and keys[-1]:
            keys[-1] = None
    return [entry for entry in found if entry.parts]


def _from_xml(element: ET.Element, above: list[str]) -> Iterator[Entry]:
    path = [*above, element.tag.rpartition("}")[2]]
    unit = [element.attrib.pop(name) for name in ("unit", "units") if name in element.attrib]
    yield from (Entry(0, [*path, name], [value]) for name, value in element.items())
    if not len(element) or element[0].tag == "_":  # the items of one of OpenCV's lists
        yield from [Entry(0, path, [*element.itertext(), *unit])] * any(element.itertext())
    else:
        for child in element:
            yield from _from_xml(child, path)


def _from_lines(text: str, quantities: Mapping[str, Quantity]) -> list[Entry]:
    text = re.sub(r"(?m)#.*|//.*|```.*|^%.*", "", text)
    if table := find_table(text, _COLUMNS, ["name", "value"], ",;\t"):
        table.factor("value")  # which refuses a unit for them all
        at, rest = table.columns, len(table.header)  # further numbers have no titles
        places = [at[key] for key in ("value", "unit") if key in at]
        if rest > 2 or at["name"]:  # or else its lines are as good as typed ones
            return [
                Entry(line, [row[at["name"]]], [*(row[n] for n in places), *row[rest:]])
                for line, row in table.rows.items()
            ]
    found = list[Entry]()
    rows = {at: row.rstrip() for at, row in enumerate(text.split("\n"), 1) if row.strip(" ,;\t")}
    for mark in ",;\t" if len(rows) > 1 else "":  # a row of names, above a row of their values
        names, values = (cells_of(row, mark) for row in [*rows.values()][-2:])
        titled = sum(bool(read_title(name, quantities)) for name in names) > 1
        if len(names) == len(values) and titled and not any(map(re.compile(NUMBER).match, names)):
            return [Entry(max(rows), [a], [b]) for a, b in zip(names, values, strict=True) if a]
    for line, row in rows.items():
        for piece in _NEXT_NAME.split(row) if not re.fullmatch(r"\s*\[+\D+\]+", row) else ():
            if name := _TYPED.match(piece):
                found.append(Entry(line, [name[1]], [piece[name.end() :]]))
            elif found:  # a further row of a matrix or a list
                found[-1].parts.append(piece)
    return found


class Fields(dict[str, list[Field]]):
    """A file's values by quantity, or else by name. It records which are read, to report slips."""

    def __init__(
        self, text: str, suffix: str, quantities: Mapping[str, Quantity], skip: Collection[str] = ()
    ) -> None:
        """The sections whose names are in `skip` describe something else."""
        self._quantities, self._read, self.sections = quantities, set[str](), set[str]()
        for line, path, parts in _entries(text, suffix, quantities):
            *sections, name = re.split(r"\.(?=[^\W\d])", ".".join(path))
            if plain(name) in _MATRIX or not {*map(plain, sections)}.isdisjoint(skip):
                continue
            name = sections.pop() if sections and plain(name) in ("data", "value") else name
            self.sections.update(sections)
            value = _with_unit_names(" ".join(" ".join(parts).split()).strip(" ,;"))
            more = words_of(re.sub(NUMBER, " ", value)) if re.search(r"\d", value) else ()
            title = read_title(name, quantities, more)
            title = title or Title(name, plain(name), dict.fromkeys(more))
            self.setdefault(title.key, []).append(Field(line, title, value))

    def words(self, key: str) -> str:
        self._read.add(key)
        return " ".join(plain(field.text) for field in self.get(key, []))

    def numbers(self, key: str, *counts: int) -> list[float]:
        """Its numbers in metres, degrees or pixels. `counts` says how many there may be."""
        self._read.add(key)
        first, *others = (_numbers(field, counts) for field in self[key])
        if any(other != first for other in others):
            lines = " and ".join(str(field.line) for field in self[key] if field.line)
            where = f"lines {lines} each" if lines else "several entries"
            raise ValueError(f"{where} give `{key}`. Keep one camera in a file.")
        return first

    def number(self, key: str, default: float) -> float:
        return self.numbers(key, 1)[0] if key in self else default

    def matrix(self, key: str, rows: int, columns: int) -> np.ndarray:
        return np.reshape(self.numbers(key, rows * columns), (rows, columns))

    def pair(self, key: str, *parts: str) -> tuple[float, float] | None:
        """Two numbers, given under one name or under a name each."""
        if key not in self and self.keys().isdisjoint(parts):
            return None
        first, second = (
            self.numbers(key, 2) if key in self else (self.numbers(x, 1)[0] for x in parts)
        )
        return first, second

    def move(self, old: str, new: str, test: str) -> None:
        """Move the fields whose text matches a pattern from one key to another."""
        for field in [one for one in self.get(old, []) if re.fullmatch(test, one.text)]:
            self.setdefault(new, []).append(field)
            self[old].remove(field)
        if not self.get(old):
            self.pop(old, None)

    def check_all_read(self, remarks: Collection[str], telling: Collection[str] | None) -> None:
        """Refuse unread numbers. In a tool's file, do so only for a slip or a `telling` word.

        Lines above the first one that was read are taken for a title.
        """
        first = min((self[key][0].line for key in self._read & self.keys()), default=np.inf)
        known = [name for key, one in self._quantities.items() for name in (key, *one.ranks)]
        for key, (field, *_) in self.items():
            if key in self._read or key in remarks or not re.match(rf"\W*{NUMBER}", field.text):
                continue
            near = difflib.get_close_matches(key, known, 1, 0.8) * (not telling or len(key) < 9)
            near += [word for word in key.split() if word in (telling or known)]
            with on_line(field.line):
                if key in self._quantities:
                    raise ValueError(f"`{field.title.text}` clashes with another line.")
                if near or (not telling and field.line >= first):
                    cure = f"Did you mean `{near[0]}`?" if near else "Put # before it."
                    raise ValueError(f"`{key}` is not known. {cure}")


def _with_unit_names(text: str) -> str:
    """Spell out the marks for feet and inches, which are not quotes, and drop the x of 640x480."""
    for mark, unit in ('"', "inches"), ("”", "inches"), ("′′", "inches"), ("'", "ft"), ("′", "ft"):
        if text.count(mark) == 1:
            text = re.sub(rf"(?<=\d){mark}", f" {unit} ", text)
    return re.sub(r"(?<=\d) ?[x×] ?(?=\d)", " ", text.replace('"""', " inches"))


def _numbers(field: Field, counts: Collection[int]) -> list[float]:
    """A comma may be decimal, so the ways to cut the text are tried, with the likeliest first."""
    text = re.sub(r"(?![eE][-+]?\d)[^\W\d]+", " ", field.text)
    bare = re.sub(r"""[][()"'|;:=°]|(?<!\S)- """, " ", text).strip(", \t")
    decimal, listed = re.sub(r",(?!\d)|(?<!\d),", " ", bare).split(), bare.replace(",", " ").split()
    readings = [decimal, listed]
    if re.fullmatch(rf"\W*\({NUMBER}\)\W*", text) and len(decimal) == 1:  # (5) may mean −5
        readings = [listed] * (len(listed) > 1)
    elif (
        "." in bare
        or (len(decimal) == 1 and "[" in text)
        or re.search(r",\d+,\d", bare.replace(", ", " "))
    ):
        readings = [listed]
    elif field.title.key == "offset":  # whose 1,5 is not 1 and 5
        readings = [decimal]
    with on_line(field.line):
        factor = field.title._replace(text=f"{field.title.text} = {field.text[:60]}").factor
        if cells := next((one for one in readings if len(one) in counts), None):
            return [factor * number(cell) for cell in cells]
        count = " or ".join(map(str, counts))
        what = "number" if count == "1" else "numbers, with spaces between them"
        raise ValueError(f"`{field.title.key}` takes {count} {what}; got {field.text[:60]!r}.")
