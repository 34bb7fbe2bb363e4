"""Other people's labels, and which of a model's classes each stands for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evgram.files import reading
from evgram.scene import Classes
from evgram.text import MAX_LIST, plain, read_text

Meanings = Mapping[str, str | Sequence[str]]  # from a label to one or more classes

LIST = "classes.txt"
REST = "background", "other", "rest"  # these stand for the classes that no other label does

# A label that is no class of the model stands for those of these that are.
SYNONYMS = {
    label: classes.split()
    for labels, classes in {
        "person, child": "pedestrian",
        "rider, bicyclist": "cyclist bicyclist",
        "cyclist": "bicyclist bike",
        "bicycle, motorcycle, motorbike, motorcyclescooter, bike": "bike cyclist",
        "truck, bus, train, van, caravan, trailer, vehicle, truck bus, suvpickuptruck": "car",
        "traffic sign, traffic light, stop sign, trafficlight, signsymbol": "sign",
        "wall": "building fence",
        "house, bridge, tunnel, archway": "building",
        "guard rail": "fence",
        "column pole": "pole",
        "vegetation, tree, plant": "tree vegetation",
        "vegetationmisc": "vegetation tree grass",
        "terrain, grass": "grass vegetation",
        "lanemkgsdriv, lanemkgsnondriv": "road",
        "pavement": "sidewalk",
        "rail track": "railway",
    }.items()
    for label in labels.split(", ")
}


def interpret(labels: Iterable[str], meanings: Meanings, classes: Classes) -> list[list[str]]:
    """The classes of each label: by `meanings`, by its name, or by a synonym. It may have none."""
    known, stated = {plain(name): name for name in classes.names}, {}

    def look_up(name: str) -> list[str]:
        names = [plain(name)] if plain(name) in known else SYNONYMS.get(plain(name), [])
        return [known[name] for name in names if name in known]

    for label, meaning in meanings.items():
        names = [meaning] if isinstance(meaning, str) else meaning
        if unknown := [name for name in names if not look_up(name)]:
            raise ValueError(
                f"The label {label!r} is said to be {unknown[0]!r}, which is none of the model's "
                f"classes: {', '.join(classes.names)}."
            )
        stated[plain(label)] = [found for name in names for found in look_up(name)]
    return [stated.get(plain(label), look_up(label)) for label in labels]


def read_labels(path: Path) -> tuple[list[str] | dict[int, str], dict[str, list[str]]]:
    """A line a label: its number if any, its name, and the classes that it stands for if any.

    Where lines are numbered, those above the first are a title or a header.
    """
    numbered: dict[int, str] = {}
    names, meanings = list[str](), dict[str, list[str]]()
    with reading(path, "a list of the labels, one a line"):
        for line, text in enumerate(read_text(path, MAX_LIST).splitlines(), 1):
            text = re.sub(r"^\W*(\d+)(\.0*)?\s", r"\1,", text.partition("#")[0])
            cells = [cell.strip().strip("\"'").strip() for cell in re.split(r"[=,;:|\t]|->", text)]
            if not (cells := [cell for cell in cells if cell]):
                continue
            numbers = [cell for cell in cells if re.fullmatch(r"\d+(\.0*)?", cell)]
            if len(numbers) == 1 < len(cells) and int(float(numbers[0])) not in numbered:
                meanings = meanings if numbered else {}
                cells.remove(numbers[0])
                numbered[int(float(numbers[0]))] = cells[0]
            elif numbered:
                raise ValueError(f"line {line} needs a label, and one number of its own.")
            names.append(cells[0])
            meanings |= {cells[0]: cells[1:]} if cells[1:] else {}
        if not names:
            raise ValueError("it is empty.")
    return numbered or names, meanings
