"""A map as areas in one UTM zone, and how OpenStreetMap's tags give their layers and sizes."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.scene.camera import Pose

CREDIT = "© OpenStreetMap contributors"

Tags = Mapping[str, str]
ID = "@id"  # the tag that holds an element's type and number

# Sizes in metres, for features whose tags give none. Roads and paths are listed by width.
LEVEL, ROOF = 3.0, 2.0  # the height of a storey, and what a roof adds to the storeys
HEIGHT, SHED_HEIGHT = 9.0, 3.0  # of a building with no height or levels
CANOPY = 1.0  # the thickness of a roof that has no walls
LANE, SIDEWALK = 3.25, 2.0

CANOPIES = {"roof", "carport", "canopy"}  # they have no walls
SHEDS = {"garage", "garages", "shed", "hut", "kiosk", "greenhouse", *CANOPIES}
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
SURFACES = {"amenity", "building", "landuse", "leisure"}  # keys that make a closed way an area
KEYS = "building", "highway", "railway", *GREEN  # only features with one of these keys are drawn

_LENGTH = re.compile(r"(\d+(?:\.\d*)?) ?(m|met(?:er|re)s?|ft|feet|'|) ?(?:(\d+(?:\.\d*)?) ?\")?")


@dataclass(frozen=True)
class Grid:
    """One UTM zone: eastings and northings in metres. Points past its edge stay in its plane."""

    epsg: int

    @classmethod
    def at(cls, *, latitude: float, longitude: float) -> Self:
        return cls((32601 if latitude >= 0 else 32701) + int((longitude + 180) % 360 // 6))

    @classmethod
    def amid(cls, *, latitude: Floats, longitude: Floats) -> Self:
        """The zone at the middle of these places, or any zone if there are none."""
        if not len(latitude):
            return cls.at(latitude=0, longitude=0)
        west, east = longitude.min(), longitude.max()
        middle = (west + east) / 2 if east - west < 180 else east  # across the date line
        return cls.at(latitude=float(latitude.min() + latitude.max()) / 2, longitude=float(middle))

    def to_plane(self, *, latitude: Any, longitude: Any) -> Floats:
        """Turn degrees of WGS 84 into points (..., 2) of easting and northing."""
        return np.stack(_projection(self.epsg)(longitude, latitude), axis=-1)

    def to_degrees(self, points: Floats) -> tuple[Any, Any]:
        """Points (..., 2) to their latitudes and longitudes."""
        return _projection(self.epsg)(points[..., 0], points[..., 1], inverse=True)[::-1]

    def geojson(self, shape: Any) -> dict[str, Any]:
        """A Shapely geometry on the grid as GeoJSON's, which has the longitude first."""
        shape = shapely.transform(
            shape, lambda x: np.column_stack(self.to_degrees(x)[::-1]).round(7)
        )
        return shapely.orient_polygons(shape).__geo_interface__

    def convergence(self, *, latitude: Any, longitude: Any) -> Any:
        """The radians to add to a yaw from true east, to measure it from the grid's east."""
        factors = _projection(self.epsg).get_factors(longitude, latitude)
        return np.radians(factors.meridian_convergence)

    def place(self, pose: Pose) -> Floats:
        """A pose's easting, northing and yaw on the grid."""
        where = {"latitude": pose.latitude, "longitude": pose.longitude}
        return np.append(self.to_plane(**where), pose.yaw + self.convergence(**where))

    def pose(self, place: Floats, covariance: Floats) -> Pose:
        """The inverse of `place`."""
        latitude, longitude = map(float, self.to_degrees(place[:2]))
        yaw = place[2] - self.convergence(latitude=latitude, longitude=longitude)
        return Pose(latitude, longitude, float(yaw), tuple(map(tuple, covariance.tolist())))


@cache
def _projection(epsg: int) -> Any:
    import pyproj  # slow to import

    return pyproj.Proj(f"EPSG:{epsg}")


@dataclass(frozen=True, eq=False, repr=False)
class StreetMap:
    """A map as a list of areas. `read_osm` and `download` make one.

    ``street_map["building"]`` is one layer. A mask or indices also select areas.
    """

    grid: Grid  #: The map's UTM zone, whose code is ``grid.epsg``.
    shapes: NDArray[np.object_]  #: Shapely polygons in metres on the grid. Roads have their widths.
    layers: NDArray[np.str_]  #: "building", "road", "sidewalk", "rail", "vegetation" or "land use".
    kinds: NDArray[np.str_]  #: The type of road, building or land use, as OpenStreetMap tags it.
    heights: Floats  #: A building's underside and top, in metres above the ground: (areas, 2).
    ids: NDArray[np.str_]  #: Each area's element in OpenStreetMap, such as "way/25", or "".

    @classmethod
    def from_features(cls, features: Any, grid: Grid | None = None) -> StreetMap:
        """Return a map of those of OSMnx's features that evgram draws.

        Parameters
        ----------
        features : geopandas.GeoDataFrame
            What ``osmnx.features_from_bbox`` or ``features_from_point`` returns.
        grid : Grid, optional
            Another map's `grid`, to use in place of the zone at the middle of the features.
        """
        longitude, latitude = shapely.get_coordinates(features.geometry.to_crs(4326).to_numpy()).T
        grid = grid or Grid.amid(latitude=latitude, longitude=longitude)
        columns, values = features.columns.to_numpy(), features.to_numpy()
        tags = [
            {k: v for k, v in zip(columns[known], row[known], strict=True) if type(v) is str}
            for row, known in zip(values, features.notna().to_numpy(), strict=True)
        ]
        if features.index.nlevels == 2:  # OSMnx's index is the element's type and number
            tags = [
                own | {ID: "{}/{}".format(*key)}
                for own, key in zip(tags, features.index, strict=True)
            ]
        return from_shapes(grid, features.geometry.to_crs(grid.epsg).to_numpy(), tags)

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def __getitem__(self, rows: Any) -> Self:
        """Some of the areas, by a mask or indices; or a layer, by its name."""
        rows = self.layers == rows if isinstance(rows, str) else rows
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)[1:]})

    def __len__(self) -> int:
        return len(self.shapes)

    def __reduce__(self) -> tuple[Any, ...]:  # one array pickles faster than many polygons
        packed = shapely.to_ragged_array(self.shapes) if len(self) else None
        return _unpickle, (self.grid, packed, self.layers, self.kinds, self.heights, self.ids)

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {layer}" for layer, n in Counter(self.layers.tolist()).items())
        return f"StreetMap({counts or 'blank'}; EPSG:{self.grid.epsg})"


def _unpickle(grid: Grid, packed: Any, *arrays: Any) -> StreetMap:
    shapes = shapely.from_ragged_array(*packed) if packed else np.empty(0, object)
    return StreetMap(grid, shapes, *arrays)


def areas_near(street_map: StreetMap, point: Floats, reach: float) -> StreetMap:
    """The areas whose bounding boxes come within `reach` metres of a point, along both axes."""
    square = shapely.box(*(point - reach), *(point + reach))
    return street_map[np.sort(street_map._tree.query(square))]


def from_shapes(grid: Grid, shapes: Sequence[Any], tags: Sequence[Tags]) -> StreetMap:
    """Make a map from Shapely geometries on the grid, and the OpenStreetMap tags of each."""
    valid = shapely.make_valid(np.array(shapes, object))
    features = zip(valid, shapely.area(valid) > 0, tags, strict=True)
    areas = [(*area, one[2].get(ID, "")) for one in features for area in _areas(*one)]
    shapes, layers, kinds, heights, ids = zip(*areas, strict=True) if areas else [()] * 5
    arrays = np.array(shapes, object), np.array(layers, str), np.array(kinds, str)
    whole = StreetMap(grid, *arrays, np.array(heights, float).reshape(-1, 2), np.array(ids, str))
    for _ in range(2):  # a collection may hold multipolygons
        parts, rows = shapely.get_parts(whole.shapes, return_index=True)
        whole = replace(whole[rows], shapes=parts)
    return whole[shapely.area(whole.shapes) > 0]


def _areas(shape: Any, solid: bool, tags: Tags) -> Iterator[tuple[Any, ...]]:
    """A feature's areas as polygon, layer, kind and heights. Lines and points are widened."""

    def widened(width: float, fills: bool = True) -> Any:
        line = shape.boundary if solid and not fills else shape
        return shape if solid and fills else line.buffer(width / 2, quad_segs=3)

    # A road or a hedge that shares its way with an area runs round it.
    shared, flat = not SURFACES.isdisjoint(tags), (0.0, 0.0)
    filled = tags.get("area") == "yes" or tags.get("type") == "multipolygon"
    sunk = "underground" in (tags.get("location"), tags.get("parking"))  # a `layer` only orders
    if sunk or tags.get("tunnel", "no") != "no":
        return
    if tags.get("building", "no") != "no" and solid:
        yield shape, "building", tags["building"], _heights(tags)
        return
    if "highway" in tags and shape.length and (width := _width(tags)) > 0:
        kind = tags["highway"]
        layer = "sidewalk" if kind in PATHS else "road"
        yield widened(width, filled or not shared), layer, kind, flat
        for side in _sidewalks(tags) if shape.geom_type == "LineString" else ():
            middle = shape.offset_curve(side * (width + SIDEWALK) / 2)
            yield middle.buffer(SIDEWALK / 2, cap_style="flat"), "sidewalk", "sidewalk", flat
    if tags.get("railway") in RAILS and shape.length:
        yield widened(3, filled or not shared), "rail", tags["railway"], flat
    green = [tags[key] for key, kinds in GREEN.items() if tags.get(key) in kinds]
    if green == ["hedge"]:
        yield widened(1.5, filled and not shared), "vegetation", "hedge", flat
    if green and green != ["hedge"]:
        yield widened(6), "vegetation", green[0], flat
    elif "landuse" in tags and solid:
        yield shape, "land use", tags["landuse"], flat


def metres(text: str | None) -> float:
    """A length as mappers write it, or NaN. Of a list such as 3;4, the largest.

    >>> [round(metres(text), 4) for text in ["30'", "12 m", "11'4\\"", "0,8", "tall"]]
    [9.144, 12.0, 3.4544, 0.8, nan]
    """
    if text and ";" in text:
        return float(np.fmax.reduce([*map(metres, text.split(";"))]))
    if not (text and (found := _LENGTH.fullmatch(text.strip().lower().replace(",", ".")))):
        return math.nan
    number, unit, inches = found.groups()
    if unit in ("ft", "feet", "'"):
        return 0.3048 * float(number) + 0.0254 * float(inches or 0)
    return math.nan if inches else float(number)


def _first_known(*lengths: float) -> float:
    return next((length for length in lengths if length > 0), math.nan)


def is_drawn(tags: Tags) -> bool:
    return not tags.keys().isdisjoint(KEYS)


def is_area(tags: Tags) -> bool:
    """Whether a closed way is a surface. A road, a railway or a row of trees is just a loop."""
    loop = "highway" in tags or "railway" in tags or tags.get("natural") == "tree_row"
    surface = "area" in tags or not SURFACES.isdisjoint(tags)
    return tags.get("area") != "no" and (surface or not loop)


def _heights(tags: Tags) -> tuple[float, float]:
    """A building's underside and top."""
    storeys = _first_known(metres(tags.get("building:levels")))
    top = _first_known(
        metres(tags.get("height")),
        metres(tags.get("building:height")),
        LEVEL * storeys + _first_known(LEVEL * metres(tags.get("roof:levels")), ROOF),
        SHED_HEIGHT if tags["building"] in SHEDS else HEIGHT,
    )
    base = _first_known(
        metres(tags.get("min_height")),
        metres(tags.get("building:min_height")),
        LEVEL * metres(tags.get("building:min_level")),
        top - min(CANOPY, top / 4) if tags["building"] in CANOPIES else math.nan,
    )
    return base if base < top else 0.0, top


def _width(tags: Tags) -> float:
    """The width of a road or path, from kerb to kerb. NaN for a highway that is neither."""
    kind = tags["highway"].removesuffix("_link")
    usual = (MAJOR_ROADS | MINOR_ROADS | SERVICE_ROADS | PATHS).get(kind, math.nan)
    given = (metres(tags.get(key)) for key in ("width:carriageway", "width"))
    width = _first_known(*given, LANE * metres(tags.get("lanes")), usual)
    return math.nan if math.isnan(usual) else width


def _sidewalks(tags: Tags) -> list[int]:
    """The sides of a road that have a sidewalk: 1 is left of its direction, and −1 right."""
    return [
        sign
        for sign, side in [(1, "left"), (-1, "right")]
        if tags.get("sidewalk") in (side, "both", "yes")
        or "yes" in (tags.get(f"sidewalk:{side}"), tags.get("sidewalk:both"))
    ]
