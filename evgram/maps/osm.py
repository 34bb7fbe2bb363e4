"""Reading OpenStreetMap's XML, JSON and PBF, and giving each feature its shape.

OSMnx is not used for this. It takes 2.6 times as long, after 3 seconds to import, and it reads
neither PBF nor Overpass's `out geom`.
"""

import bz2
import gc
import gzip
import io
import json
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree import ElementTree as ET

import numpy as np
import shapely

from evgram._cache import cached
from evgram.belief import Floats
from evgram.files import check_bytes, reading, report
from evgram.scene.streetmap import ID, KEYS, Grid, StreetMap, Tags, from_shapes, is_area, is_drawn

MAX_BYTES, MAX_PBF = 300_000_000, 30_000_000  # of XML, unpacked, and of PBF, which is as much map
_TOO_LARGE = "Cut out the area that you need, as `osmium extract` does."
_BOOKKEEPING = {"type", "source", "created_by", "note", ID}  # tags that say nothing of a feature

Element = dict[str, Any]  # a node, a way or a relation, as in Overpass's JSON


def read_osm(path: str | Path, partial: bool = False) -> StreetMap:
    """Read a map from a file of OpenStreetMap's data. Tunnels are left out.

    Parameters
    ----------
    path : str or Path
        An ``.osm.pbf`` file of up to 30 MB; or XML or Overpass's JSON, plain or packed as ``.bz2``
        or ``.gz``, of up to 300 MB unpacked.
    partial : bool
        Features that lack a node or a way are left out. Set this to drop the warning about them.

    Returns
    -------
    StreetMap
        The map, in the UTM zone at its middle. If nothing is mapped, it is blank, with a warning.
    """
    path = Path(path).expanduser().resolve()
    with reading(path, "OpenStreetMap data"):
        status = path.stat()
        street_map, dropped = _read(path, status.st_size, status.st_mtime_ns)
    report(path, {"feature|s with a node or a way missing": 0 if partial else dropped})
    if not len(street_map):
        warnings.warn(f"{path}: nothing is mapped here, so the map will say nothing.", stacklevel=2)
    return street_map


@lru_cache(maxsize=4)  # the frames of a drive share one map
def _read(path: Path, size: int, changed: int) -> tuple[StreetMap, int]:
    check_bytes(size, MAX_PBF if path.suffix.lower() == ".pbf" else MAX_BYTES, _TOO_LARGE)
    return parse_osm(path.read_bytes(), path.suffix.lower())


@cached("osm")
def parse_osm(content: bytes, suffix: str) -> tuple[StreetMap, int]:
    """The map in a file's bytes, and how many features were left out for lack of their parts."""
    if suffix in (".bz2", ".gz"):
        with (bz2 if suffix == ".bz2" else gzip).open(io.BytesIO(content)) as file:
            content = file.read(MAX_BYTES + 1)
    check_bytes(len(content), MAX_BYTES, _TOO_LARGE)
    read = _from_pbf if suffix == ".pbf" else _from_json if b"{" in content[:4] else _from_xml
    resume = gc.enable if gc.isenabled() else gc.disable
    gc.disable()  # it would spend a third of the time seeking cycles in vain
    try:
        return _Elements(read(content)).street_map()
    finally:
        resume()


def _from_json(content: bytes) -> list[Element]:
    _check_remark((reply := json.loads(content)).get("remark", ""))
    return reply["elements"]


def _check_remark(remark: str) -> None:
    if "error" in remark.lower():
        raise ValueError(f"the query behind it failed: {remark.strip()}")


def _from_xml(content: bytes) -> Iterator[Element]:
    for _, one in (events := ET.iterparse(io.BytesIO(content))):
        if one.tag in ("node", "way", "relation"):
            if one.get("action") != "delete" and one.get("visible") != "false":
                yield _from_element(one) | {"type": one.tag}
            one.clear()
        elif one.tag == "remark":
            _check_remark(one.text or "")
    if (root := events.root.tag) != "osm":  # type: ignore[attr-defined]
        raise ValueError(f"its root is <{root}>, not <osm>.")


def _from_element(one: ET.Element) -> Element:
    if not len(one):
        return one.attrib
    return one.attrib | {
        "tags": {tag.get("k"): tag.get("v", "") for tag in one.findall("tag")},
        "geometry": [nd.attrib for nd in one.findall("nd")],
        "members": [*map(_from_element, one.findall("member"))],
    }


def _from_pbf(content: bytes) -> Iterator[Element]:
    import osmium

    # Nodes with no tags stay inside osmium, which gives their places to the ways.
    file = osmium.FileProcessor(osmium.io.FileBuffer(content, "pbf")).with_locations()
    (drawn := osmium.filter.KeyFilter(*KEYS)).enable_for(osmium.osm.NODE)
    one: Any
    for one in file.with_filter(drawn):
        element = {"id": one.id, "tags": dict(one.tags)}
        if one.is_node():
            yield element | {"type": "node", "lat": one.lat, "lon": one.lon}
        elif one.is_way():
            places = ((nd.ref, nd.location) for nd in one.nodes)
            nodes = [
                {"ref": n} | ({"lat": x.lat, "lon": x.lon} if x.valid() else {}) for n, x in places
            ]
            yield element | {"type": "way", "geometry": nodes}
        else:
            members = [
                {"type": "way", "ref": x.ref, "role": x.role} for x in one.members if x.type == "w"
            ]
            yield element | {"type": "relation", "members": members}


class _Elements:
    """Elements by their ids. Overpass may print one twice, with only a part of it each time."""

    def __init__(self, elements: Iterable[Element]) -> None:
        self.places: dict[Any, tuple[Any, Any]] = {}  # each node's latitude and longitude
        self.ways: dict[Any, list[Any]] = {}  # their nodes
        self.relations: dict[Any, list[tuple[Any, str]]] = {}  # their ways, with roles
        self.tags: dict[tuple[str, Any], dict[str, str]] = {}
        for one in elements:
            kind, number = one["type"], one.get("id")
            if tags := one.get("tags"):
                self.tags[kind, number] = tags | {ID: f"{kind}/{number}"}
            if kind == "node":
                self._node(number, one)
            elif kind == "way":
                self._way(number, one)
            elif ways := [x for x in one.get("members", ()) if x.get("type") == "way"]:
                self.relations[number] = [
                    (self._way(x.get("ref"), x), x.get("role", "")) for x in ways
                ]

    def _node(self, number: Any, node: Element) -> Any:
        """With `out geom`, ways carry the places of their nodes, which may have no ids."""
        if node.get("lat") not in (None, "") and node.get("lon") not in (None, ""):
            place = node["lat"], node["lon"]
            self.places[number := place if number is None else number] = place
        return number

    def _way(self, number: Any, way: Element) -> Any:
        nodes = [self._node(x.get("ref"), x) if x else None for x in way.get("geometry", ())]
        if nodes or way.get("nodes"):
            self.ways[number] = nodes or way["nodes"]
        return number

    def street_map(self) -> tuple[StreetMap, int]:
        latitude, longitude = np.array([*self.places.values()], float).reshape(-1, 2).T
        if not ((np.abs(latitude) <= 90) & (np.abs(longitude) <= 180)).all():
            raise ValueError("a node's latitude is past ±90°, or its longitude past ±180°.")
        grid = Grid.amid(latitude=latitude, longitude=longitude)
        shapes, wanted = self._shapes(grid.to_plane(latitude=latitude, longitude=longitude))
        tags: list[Tags] = [self.tags[key] for key in shapes]
        return from_shapes(grid, [*shapes.values()], tags), len(wanted - shapes.keys())

    def _shapes(self, points: Floats) -> tuple[dict[tuple[str, Any], Any], set[tuple[str, Any]]]:
        """The shape of each whole feature that is drawn, and all that should have been."""
        relations = self._multipolygons()
        wanted = {key for key, tags in self.tags.items() if key[0] != "relation" and is_drawn(tags)}
        members = {way for parts in relations.values() for way, _ in parts}
        row_of = {node: row for row, node in enumerate(self.places)}
        ways = ((i, x) for i, x in self.ways.items() if i in members or ("way", i) in wanted)
        rows = {i: [*map(row_of.get, nodes)] for i, nodes in ways}
        rows = {i: nodes for i, nodes in rows.items() if len(nodes) > 1 and None not in nodes}
        owners = np.repeat(np.arange(len(rows)), np.fromiter(map(len, rows.values()), int))
        corners = points[np.fromiter(chain.from_iterable(rows.values()), int)]
        lines = shapely.linestrings(corners, indices=owners) if rows else np.empty(0, object)

        nodes = (key for key in self.tags if key[0] == "node" and key in wanted)
        shapes = {key: shapely.Point(points[row_of[key[1]]]) for key in nodes if key[1] in row_of}
        line_of = dict(zip(rows, lines, strict=True))
        for number, parts in relations.items():
            wanted.add(key := ("relation", number))
            if all(way in rows for way, _ in parts):
                shapes[key] = shapely.build_area(shapely.union_all([line_of[i] for i, _ in parts]))
                for own in (self.tags.get(("way", i), {}) for i, role in parts if role != "inner"):
                    for name, _ in own.items() & self.tags[key].items():
                        del own[name]  # or the way would fill the yard
        tags = [self.tags.get(("way", i), {}) for i in rows]
        closed = [
            len(n) > 3 and n[0] == n[-1] and is_area(x)
            for n, x in zip(rows.values(), tags, strict=True)
        ]
        if any(closed):
            corners, owners = shapely.get_coordinates(lines[closed], return_index=True)
            lines[closed] = shapely.polygons(shapely.linearrings(corners, indices=owners))
        drawn = ((("way", i), line) for i, line in zip(rows, lines, strict=True))
        return shapes | {key: line for key, line in drawn if key in wanted}, wanted

    def _multipolygons(self) -> dict[Any, list[tuple[Any, str]]]:
        """Those that are drawn. Until 2017, one with no tags could leave them to its outer ways."""
        found: dict[Any, list[tuple[Any, str]]] = {}
        for number, parts in self.relations.items():
            if (tags := self.tags.get(("relation", number), {})).get("type") == "multipolygon":
                outer = [self.tags.get(("way", i), {}) for i, role in parts if role != "inner"]
                if tags.keys() <= _BOOKKEEPING and outer:
                    shared = {
                        k: v for k, v in outer[0].items() if all(x.get(k) == v for x in outer)
                    }
                    if is_area(shared):
                        tags |= shared | tags
                if is_drawn(tags):
                    found[number] = parts
        return found
