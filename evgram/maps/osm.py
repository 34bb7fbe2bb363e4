"""Reading OpenStreetMap's XML as a stream, which takes a fifth of OSMnx's time."""

import bz2
import gc
import gzip
import io
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from html import escape
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree as ET

import numpy as np
import shapely

from evgram.belief import Floats
from evgram.files import reading
from evgram.maps.grid import Grid
from evgram.maps.streetmap import StreetMap
from evgram.maps.tags import Tags, is_area, is_of_use
from evgram.stages import cached

MAX_BYTES = 300_000_000  # of XML, unpacked
_MAPPED = "node", "way", "relation"


def read_osm(path: str | Path, partial: bool = False) -> StreetMap:
    """A map from an `.osm` file, plain or packed as `.bz2` or `.gz`.

    Features that lack some of their parts are left out, with a warning unless `partial` is set.
    """
    path = Path(path).expanduser().resolve()
    with reading(path, "OpenStreetMap XML"):
        status = path.stat()
        street_map, dropped = _read(path, status.st_size, status.st_mtime_ns)
    if dropped and not partial:
        warnings.warn(
            f"{path}: {dropped} features lack a node or a way, and are left out.", stacklevel=2
        )
    if not len(street_map):
        warnings.warn(f"{path}: nothing is mapped here, so the map will say nothing.", stacklevel=2)
    return street_map


@lru_cache(maxsize=4)  # the frames of a drive share one map
def _read(path: Path, size: int, changed: int) -> tuple[StreetMap, int]:
    if path.suffix.lower() == ".pbf":
        raise ValueError("convert it first, as with `osmium cat map.osm.pbf -o map.osm`.")
    _check_size(size)
    return unpack(path.read_bytes(), path.suffix.lower())


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES:,} bytes. Cut out the area that you need.")


@contextmanager
def _uncollected() -> Iterator[None]:
    """A map is a million small objects with no cycle. Seeking one takes a third of the time."""
    resume = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    try:
        yield
    finally:
        resume()


@cached("osm")
@_uncollected()
def unpack(content: bytes, suffix: str) -> tuple[StreetMap, int]:
    """The map in a file's bytes, and how many features were left out for lack of their parts."""
    if suffix in (".bz2", ".gz"):
        with (bz2 if suffix == ".bz2" else gzip).open(io.BytesIO(content)) as file:
            content = file.read(MAX_BYTES + 1)
    _check_size(len(content))
    if content.lstrip()[:1] == b"{":  # Overpass's other notation
        reply = json.loads(content)
        if reply["elements"]:
            raise ValueError("it is JSON. Ask Overpass for XML, by [out:xml].")
        content = f"<osm><remark>{escape(reply.get('remark', ''))}</remark></osm>".encode()
    parser = ET.XMLParser(target=(found := _Elements()))
    parser.feed(content)
    parser.close()
    if "error" in found.remark.lower():
        raise ValueError(f"the query behind it failed: {found.remark.strip()}")
    latitude, longitude = np.reshape(found.degrees, (-1, 2)).T
    if not ((np.abs(latitude) <= 90) & (np.abs(longitude) <= 180)).all():
        raise ValueError("a node's latitude is past ±90°, or its longitude past ±180°.")
    grid = Grid.amid(latitude=latitude, longitude=longitude)
    shapes, tags, dropped = _features(found, grid.to_plane(latitude=latitude, longitude=longitude))
    return StreetMap.from_shapes(grid, shapes, tags), dropped


class _Element(NamedTuple):
    parts: list[Any]  # a way's nodes, or a relation's ways with their roles
    tags: dict[str, str]


class _Elements:
    """What the XML parser finds, by id. What an editor has deleted is passed over."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}  # of each node
        self.degrees: list[float] = []  # each row's latitude and longitude
        self.node_tags: dict[int, dict[str, str]] = {}
        self.ways: dict[str, _Element] = {}
        self.relations: dict[str, _Element] = {}
        self.remark, self._name = "", ""
        self._row: int | None = None
        self._open = _Element([], {})

    def start(self, name: str, attributes: dict[str, str]) -> None:
        if not self._name and name != "osm":
            raise ValueError(f"its root is <{name}>, not <osm>.")
        self._name, get = name, attributes.get
        if name == "nd" and "ref" in attributes:
            self._open.parts.append(attributes["ref"])
        elif name == "tag":
            tags = (
                self._open.tags if self._row is None else self.node_tags.setdefault(self._row, {})
            )
            tags[get("k", "")] = get("v", "")
        elif name == "member" and get("type") == "way":
            self._open.parts.append((get("ref"), get("role")))
        elif name in (*_MAPPED, "area", "changeset", "count"):  # all of these can have tags
            self._row, self._open = None, _Element([], {})
            if name not in _MAPPED or get("action") == "delete" or get("visible") == "false":
                return
            if name != "node":
                (self.ways if name == "way" else self.relations)[get("id", "")] = self._open
            elif get("lat") and get("lon"):
                self._row = self.rows[get("id", "")] = len(self.degrees) // 2
                self.degrees += float(attributes["lat"]), float(attributes["lon"])

    def data(self, text: str) -> None:
        if self._name == "remark":
            self.remark += text


def _features(found: _Elements, points: Floats) -> tuple[list[Any], list[Tags], int]:
    """The shape and tags of each feature of use, and how many more lack a part."""
    relations = [r for r in found.relations.values() if r.tags.get("type") == "multipolygon"]
    for relation in relations:
        outer = [found.ways[i] for i, role in relation.parts if role != "inner" and i in found.ways]
        if not is_of_use(relation.tags) and outer:  # until 2017, the outer way could carry the tags
            relation.tags.update(outer[0].tags)
    relations = [relation for relation in relations if is_of_use(relation.tags)]
    members = {way for relation in relations for way, _ in relation.parts}
    wanted = {i: way for i, way in found.ways.items() if i in members or is_of_use(way.tags)}
    rows = {i: [*map(found.rows.get, way.parts)] for i, way in wanted.items()}
    rows = {i: nodes for i, nodes in rows.items() if len(nodes) > 1 and None not in nodes}
    owners = np.repeat(np.arange(len(rows)), np.fromiter(map(len, rows.values()), int))
    corners = points[np.fromiter(chain.from_iterable(rows.values()), int)]
    lines = shapely.linestrings(corners, indices=owners) if rows else np.empty(0, object)

    nodes = {row: tags for row, tags in found.node_tags.items() if is_of_use(tags)}
    shapes, tags = [*shapely.points(points[[*nodes]])], list[Tags](nodes.values())
    line_of = dict(zip(rows, lines, strict=True))
    whole = [r for r in relations if r.parts and all(way in rows for way, _ in r.parts)]
    for relation in whole:
        shapes.append(
            shapely.build_area(shapely.union_all([line_of[i] for i, _ in relation.parts]))
        )
        tags.append(relation.tags)
        for own in (wanted[way].tags for way, role in relation.parts if role != "inner"):
            for key, _ in own.items() & relation.tags.items():  # or it would fill the courtyard
                del own[key]

    closed = [len(n) > 3 and n[0] == n[-1] and is_area(wanted[i].tags) for i, n in rows.items()]
    if any(closed):
        corners, owners = shapely.get_coordinates(lines[closed], return_index=True)
        lines[closed] = shapely.polygons(shapely.linearrings(corners, indices=owners))
    dropped = len(wanted) - len(rows) + len(relations) - len(whole)
    return [*shapes, *lines], tags + [wanted[i].tags for i in rows], dropped
