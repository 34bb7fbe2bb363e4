"""A map as areas in one UTM zone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.maps import tags as osm
from evgram.maps.grid import Grid

CREDIT = "© OpenStreetMap contributors"


@dataclass(frozen=True, eq=False, repr=False)
class StreetMap:
    """Each array has one entry for each area. Roads, paths and rails have their widths."""

    grid: Grid
    shapes: NDArray[np.object_]  # Shapely polygons, in metres on the grid
    layers: NDArray[np.str_]  # building, road, sidewalk, rail, vegetation or land use
    kinds: NDArray[np.str_]  # the type of road, building or land use, as OpenStreetMap tags it
    heights: Floats  # (areas, 2): a building's underside and top, in metres above the ground

    @classmethod
    def from_features(cls, features: Any, grid: Grid | None = None) -> StreetMap:
        """From the GeoDataFrame that OSMnx's `features_from_bbox` or its like returns."""
        longitude, latitude = shapely.get_coordinates(features.geometry.to_crs(4326).to_numpy()).T
        grid = grid or Grid.amid(latitude=latitude, longitude=longitude)
        columns, values = features.columns.to_numpy(), features.to_numpy()
        tags = [
            {k: v for k, v in zip(columns[known], row[known], strict=True) if type(v) is str}
            for row, known in zip(values, features.notna().to_numpy(), strict=True)
        ]
        return cls.from_shapes(grid, features.geometry.to_crs(grid.epsg).to_numpy(), tags)

    @classmethod
    def from_shapes(cls, grid: Grid, shapes: Sequence[Any], tags: Sequence[osm.Tags]) -> StreetMap:
        """From Shapely geometries on the grid, and the OpenStreetMap tags of each."""
        valid = shapely.make_valid(np.array(shapes, object))
        features = zip(valid, shapely.area(valid) > 0, tags, strict=True)
        whole = cls.of(grid, [area for feature in features for area in _areas(*feature)])
        for _ in range(2):  # a collection may hold multipolygons
            parts, rows = shapely.get_parts(whole.shapes, return_index=True)
            whole = replace(whole[rows], shapes=parts)
        return whole[shapely.area(whole.shapes) > 0]

    @classmethod
    def of(cls, grid: Grid, rows: list[tuple[Any, ...]]) -> StreetMap:
        """From rows of polygon, layer, kind and heights. With none, the map is blank."""
        shapes, layers, kinds, heights = zip(*rows, strict=True) if rows else [()] * 4
        arrays = np.array(shapes, object), np.array(layers, str), np.array(kinds, str)
        return cls(grid, *arrays, np.array(heights, float).reshape(-1, 2))

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def near(self, point: Floats, reach: float) -> StreetMap:
        """The areas that may come within `reach` metres of a point, along either axis."""
        return self[np.sort(self._tree.query(shapely.box(*(point - reach), *(point + reach))))]

    def __getitem__(self, rows: Any) -> StreetMap:
        """Some of the areas, by a mask or indices; or a layer, by its name."""
        rows = self.layers == rows if isinstance(rows, str) else rows
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)[1:]})

    def __len__(self) -> int:
        return len(self.shapes)

    def __reduce__(self) -> tuple[Any, ...]:  # quicker than a polygon at a time, and with no tree
        packed = shapely.to_ragged_array(self.shapes) if len(self) else None
        return _unpack, (self.grid, packed, self.layers, self.kinds, self.heights)

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {layer}" for layer, n in Counter(self.layers.tolist()).items())
        return f"StreetMap({counts or 'blank'}; EPSG:{self.grid.epsg})"


def _unpack(grid: Grid, packed: Any, *arrays: Any) -> StreetMap:
    return StreetMap(
        grid, shapely.from_ragged_array(*packed) if packed else np.empty(0, object), *arrays
    )


def _areas(shape: Any, solid: bool, tags: osm.Tags) -> Iterator[tuple[Any, ...]]:
    """What one feature covers, as rows of `of`. Lines and points are widened."""

    def wide(metres: float) -> Any:
        return shape if solid else shape.buffer(metres / 2, quad_segs=3)

    flat = 0.0, 0.0
    if osm.is_hidden(tags):
        return
    if osm.is_set(tags, "building") and solid:
        yield shape, "building", tags["building"], osm.heights(tags)
        return
    if "highway" in tags and shape.length and (width := osm.width(tags)) > 0:
        kind = tags["highway"]
        yield wide(width), "sidewalk" if kind in osm.PATHS else "road", kind, flat
        for side in osm.sidewalks(tags) if shape.geom_type == "LineString" else ():
            middle = shape.offset_curve(side * (width + osm.SIDEWALK) / 2)
            yield middle.buffer(osm.SIDEWALK / 2, cap_style="flat"), "sidewalk", "sidewalk", flat
    if tags.get("railway") in osm.RAILS and shape.length:
        yield wide(3), "rail", tags["railway"], flat
    if green := [tags[key] for key, kinds in osm.GREEN.items() if tags.get(key) in kinds]:
        yield wide(1.5 if green[0] == "hedge" else 6), "vegetation", green[0], flat
    elif "landuse" in tags and solid:
        yield shape, "land use", tags["landuse"], flat
