"""The classes of the datasets, in one palette."""

from evgram.scene import Class, Classes
from evgram.sources.labels import SYNONYMS
from evgram.text import plain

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

_COARSER = {"tree": "vegetation", "grass": "vegetation", "bicyclist": "cyclist", "bike": "cyclist"}


def usual(name: str) -> Class | None:
    """The class of ours that has this name, or that it is a synonym of."""
    return _KNOWN.get(plain(name)) or _KNOWN.get(SYNONYMS.get(plain(name), [""])[0])


def coarser(name: str) -> str:
    """The class on which two lists are compared, where only one of them has this name."""
    return _COARSER.get(known.name, known.name) if (known := usual(name)) else name


def _pick(names: str) -> Classes:
    return Classes(tuple(_KNOWN[name] for name in names.split()))


UNIZG = _pick("sky building road sidewalk fence vegetation pole car sign pedestrian cyclist")
KITTI2015 = _pick(
    "building tree sky car bike sign road pedestrian fence sidewalk bicyclist railway grass pole"
)
STREET = _pick("sky building road sidewalk fence vegetation pole car sign pedestrian")
