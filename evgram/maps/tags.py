"""What OpenStreetMap's tags say of a feature's layer and size. Lengths are in metres."""

import math
import re
from collections.abc import Mapping

Tags = Mapping[str, str]

LEVEL, ROOF = 3.0, 2.0  # the height of a storey, and what a roof adds to the storeys
HEIGHT, SHED_HEIGHT = 9.0, 3.0  # of a building with no height or levels
LANE, SIDEWALK = 3.25, 2.0

SHEDS = {"garage", "garages", "shed", "hut", "carport", "roof", "kiosk", "greenhouse"}
MAJOR_ROADS = {"motorway": 8.0, "trunk": 7.5, "primary": 7.0, "secondary": 7.0, "tertiary": 6.5}
MINOR_ROADS = {"residential": 5.5, "unclassified": 5.5, "road": 5.5, "living_street": 5.0}
SERVICE_ROADS = {"service": 3.5, "track": 3.0, "busway": 3.5}
PATHS = {"footway": 2.0, "path": 1.5, "cycleway": 2.0, "steps": 2.0, "pedestrian": 4.0}
RAILS = {"rail", "tram", "light_rail", "narrow_gauge", "subway"}
GREEN = {
    "landuse": {"forest", "grass", "meadow", "farm", "farmland", "orchard", "vineyard"}
    | {"allotments", "village_green", "cemetery", "recreation_ground"},
    "natural": {"wood", "scrub", "heath", "grassland", "tree", "tree_row"},
    "leisure": {"park", "garden"},
    "barrier": {"hedge"},
}
KEYS = "building", "highway", "railway", *GREEN  # a feature of use has one of these

_LENGTH = re.compile(r"(\d+(?:\.\d*)?) ?(m|met(?:er|re)s?|ft|feet|'|) ?(?:(\d+(?:\.\d*)?) ?\")?")


def metres(text: str | None) -> float:
    """A length as mappers write it, or NaN.

    >>> [round(metres(text), 4) for text in ["30'", "12 m", "11'4\\"", "0,8", "tall"]]
    [9.144, 12.0, 3.4544, 0.8, nan]
    """
    if not (text and (found := _LENGTH.fullmatch(text.strip().lower().replace(",", ".")))):
        return math.nan
    number, unit, inches = found.groups()
    if unit in ("ft", "feet", "'"):
        return 0.3048 * float(number) + 0.0254 * float(inches or 0)
    return math.nan if inches else float(number)


def _first(*lengths: float) -> float:
    return next((length for length in lengths if length > 0), math.nan)


def is_of_use(tags: Tags) -> bool:
    return not tags.keys().isdisjoint(KEYS)


def is_area(tags: Tags) -> bool:
    """Whether a closed way is a surface. A road, a railway or a row of trees is just a loop."""
    loop = "highway" in tags or "railway" in tags or tags.get("natural") == "tree_row"
    surface = not tags.keys().isdisjoint(["area", "amenity", "building", "landuse", "leisure"])
    return tags.get("area") != "no" and (surface or not loop)


def is_set(tags: Tags, key: str) -> bool:
    return tags.get(key, "no") != "no"


def is_hidden(tags: Tags) -> bool:
    """Whether it lies in a tunnel or under the ground."""
    sunk = "building" in tags and tags.get("layer", "").startswith("-")
    return is_set(tags, "tunnel") or tags.get("location") == "underground" or sunk


def heights(tags: Tags) -> tuple[float, float]:
    """A building's underside and top."""
    storeys = _first(metres(tags.get("building:levels")))
    top = _first(
        metres(tags.get("height")),
        metres(tags.get("building:height")),
        LEVEL * storeys + _first(LEVEL * metres(tags.get("roof:levels")), ROOF),
        SHED_HEIGHT if tags["building"] in SHEDS else HEIGHT,
    )
    base = _first(
        metres(tags.get("min_height")),
        metres(tags.get("building:min_height")),
        LEVEL * metres(tags.get("building:min_level")),
    )
    return base if base < top else 0.0, top


def width(tags: Tags) -> float:
    """Of a road or path, from kerb to kerb. NaN for a highway that is neither."""
    kind = tags["highway"].removesuffix("_link")
    usual = (MAJOR_ROADS | MINOR_ROADS | SERVICE_ROADS | PATHS).get(kind, math.nan)
    given = (metres(tags.get(key)) for key in ("width:carriageway", "width"))
    return _first(*given, LANE * metres(tags.get("lanes")), usual) + 0 * usual


def sidewalks(tags: Tags) -> list[int]:
    """The sides of a road that have one: 1 is left of its direction, and −1 right."""
    sides = {1: "left", -1: "right"}
    return [
        sign
        for sign, side in sides.items()
        if tags.get("sidewalk") in (side, "both", "yes")
        or "yes" in (tags.get(f"sidewalk:{side}"), tags.get("sidewalk:both"))
    ]
