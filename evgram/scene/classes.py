"""The classes that a scene is labelled with, and those that evgram knows by name."""

import colorsys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Frame
from evgram.text import plain

VOID = 255  # the label of a pixel whose class is not known
IGNORED = {"void", "ignore", "ignored", "unlabeled", "unlabelled"}  # names for it

Place = Literal["ground", "upright", "either", "sky"]
PLACES = get_args(Place)


@dataclass(frozen=True)
class Class:
    """One class of a labelling.

    Parameters
    ----------
    name : str
        Its label in the frame of discernment.
    colour : tuple of int
        Red, green and blue in pictures, from 0 to 255.
    thing : bool
        Whether it can be counted and has a shape, as a car. Otherwise it is stuff, as road.
    place : {"upright", "ground", "either", "sky"}
        Where it is found. The ground and horizon sources read this.
    """

    name: str
    colour: tuple[int, int, int]
    thing: bool = False
    place: Place = "upright"

    @property
    def hex(self) -> str:
        """Its colour as "#rrggbb"."""
        return f"#{bytes(self.colour).hex()}"


@dataclass(frozen=True)
class Classes:
    """The classes of a dataset or a model. Iterating gives each `Class`.

    Parameters
    ----------
    members : tuple of Class
        2 to 255 classes with different names. A pixel's label is an index into them.
    """

    members: tuple[Class, ...]

    def __post_init__(self) -> None:
        if not 2 <= len(self.frame) <= VOID:
            raise ValueError(f"There must be 2 to {VOID} classes; got {len(self)}.")

    @classmethod
    def of(cls, names: Iterable[str], things: Iterable[str] = ()) -> Classes:
        """Return classes by name. Those of streets, such as "car", get their usual traits.

        Parameters
        ----------
        names : iterable of str
            In order.
        things : iterable of str
            Other names that are things. The rest are stuff.
        """
        names, things = Frame(names).labels, {*things}
        if unknown := things - {*names}:
            raise ValueError(f"The thing {min(unknown)!r} is none of the classes.")
        return cls(tuple(usual_class(x, n, x in things or None) for n, x in enumerate(names)))

    @cached_property
    def frame(self) -> Frame:
        """The frame of discernment, whose labels are the classes' names."""
        return Frame(self.names)

    @property
    def names(self) -> list[str]:
        """The classes' names, in order."""
        return [member.name for member in self]

    @property
    def things(self) -> NDArray[np.bool_]:
        """A mask of the classes that are things."""
        return np.array([member.thing for member in self])

    @property
    def palette(self) -> NDArray[np.uint8]:
        """The RGB colour of each label, (256, 3). Void is black."""
        palette = np.zeros((256, 3), np.uint8)
        palette[: len(self)] = [member.colour for member in self]
        return palette

    def called(self, name: str) -> NDArray[np.bool_]:
        """Return a mask of the classes that have a name, whatever their letter case.

        Parameters
        ----------
        name : str
            The name, in lower case.
        """
        return np.array([member.name.casefold() == name for member in self])

    def placed(self, *places: str) -> list[str]:
        """Return the names of the classes that occur in any of these places.

        Parameters
        ----------
        *places : str
            Values of `Class.place`.
        """
        return [member.name for member in self if member.place in places]

    def __iter__(self) -> Iterator[Class]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)


# The classes of the public datasets, in one palette.
_KNOWN = {
    member.name: member
    for member in [
        Class("sky", (110, 170, 220), place="sky"),
        Class("building", (150, 90, 70)),
        Class("road", (128, 64, 128), place="ground"),
        Class("sidewalk", (230, 150, 220), place="ground"),
        Class("railway", (90, 90, 90), place="ground"),
        Class("fence", (205, 175, 140)),
        Class("vegetation", (85, 140, 45), place="either"),
        Class("tree", (85, 140, 45)),
        Class("grass", (160, 225, 130), place="ground"),
        Class("pole", (225, 225, 225)),
        Class("car", (20, 50, 190), thing=True),
        Class("sign", (250, 220, 0), thing=True),
        Class("pedestrian", (230, 20, 50), thing=True),
        Class("cyclist", (255, 130, 0), thing=True),
        Class("bicyclist", (255, 130, 0), thing=True),
        Class("bike", (0, 210, 200), thing=True),
    ]
}

# Other datasets' names. A name that is no class of a model stands for those listed that are.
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
_COARSER = {"tree": "vegetation", "grass": "vegetation", "bicyclist": "cyclist", "bike": "cyclist"}


def known_class(name: str) -> Class | None:
    """The built-in class with this name or synonym, if there is one."""
    return _KNOWN.get(plain(name)) or _KNOWN.get(SYNONYMS.get(plain(name), [""])[0])


def usual_class(name: str, index: int, thing: bool | None = None) -> Class:
    """A class with the traits of the built-in one of its name, or else with neutral ones."""
    hue: Any = tuple(map(round, distinct_colour(index, 0.65, 220)))
    like = known_class(name) or Class("", hue, place="upright" if thing else "either")
    colour = like.colour if like.name == plain(name) else hue
    return Class(name, colour, like.thing if thing is None else thing, like.place)


def coarser(name: str) -> str:
    """The broader class under which to compare two datasets, if only one has this name."""
    return _COARSER.get(known.name, known.name) if (known := known_class(name)) else name


def distinct_colour(index: int, saturation: float, brightness: float) -> tuple[float, ...]:
    """An RGB colour. Each index turns the hue by the golden angle, so that no hue comes twice."""
    return colorsys.hsv_to_rgb(index * 0.618 % 1, saturation, brightness)


def _pick(names: str) -> Classes:
    return Classes(tuple(_KNOWN[name] for name in names.split()))


UNIZG = _pick("sky building road sidewalk fence vegetation pole car sign pedestrian cyclist")
KITTI2015 = _pick(
    "building tree sky car bike sign road pedestrian fence sidewalk bicyclist railway grass pole"
)
STREET = _pick("sky building road sidewalk fence vegetation pole car sign pedestrian")
