"""Reading OpenStreetMap's XML, from a file or from an Overpass server.

The XML is read as a stream, in a fifth of OSMnx's time. The request is also made here, because
OSMnx retries a busy server without end, and takes a failed query for an empty one.
"""

import bz2
import gc
import gzip
import hashlib
import http.client
import io
import json
import math
import time
import urllib.error
import urllib.parse
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from html import escape
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import Request, urlopen
from xml.etree import ElementTree as ET

import numpy as np
import shapely

from evgram._cache import cache_folder, cached
from evgram.belief import Floats
from evgram.files import byte_progress, check_bytes, reading, staged
from evgram.maps.track import Box
from evgram.scene.streetmap import ID, KEYS, Grid, StreetMap, Tags, from_shapes, is_area, is_drawn

MAX_BYTES = 300_000_000  # of XML, unpacked
MAX_AREA = 100.0  # km² in one download
OVERPASS = "https://overpass-api.de/api/interpreter"
_TOO_LARGE = "Cut out the area that you need."
_MAPPED = "node", "way", "relation"


def read_osm(path: str | Path, partial: bool = False) -> StreetMap:
    """Read a map from a file of OpenStreetMap's XML. Tunnels are left out.

    Parameters
    ----------
    path : str or Path
        An ``.osm`` file, plain or packed as ``.bz2`` or ``.gz``, of up to 300 MB unpacked.
    partial : bool
        Features that lack a node or a way are left out. Set this to drop the warning about them.

    Returns
    -------
    StreetMap
        The map, in the UTM zone at its middle. If nothing is mapped, it is blank, with a warning.
    """
    path = Path(path).expanduser().resolve()
    with reading(path, "OpenStreetMap XML"):
        status = path.stat()
        street_map, dropped = _read(path, status.st_size, status.st_mtime_ns)
    if dropped and not partial:
        message = f"{path}: {dropped} features lack a node or a way, and are left out."
        warnings.warn(message, stacklevel=2)
    if not len(street_map):
        warnings.warn(f"{path}: nothing is mapped here, so the map will say nothing.", stacklevel=2)
    return street_map


@lru_cache(maxsize=4)  # the frames of a drive share one map
def _read(path: Path, size: int, changed: int) -> tuple[StreetMap, int]:
    if path.suffix.lower() == ".pbf":
        raise ValueError("convert it first, as with `osmium cat map.osm.pbf -o map.osm`.")
    check_bytes(size, MAX_BYTES, _TOO_LARGE)
    return _parse(path.read_bytes(), path.suffix.lower())


@contextmanager
def _without_gc() -> Iterator[None]:
    """Pause garbage collection, which would spend a third of the time seeking cycles in vain."""
    resume = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    try:
        yield
    finally:
        resume()


@cached("osm")
@_without_gc()
def _parse(content: bytes, suffix: str) -> tuple[StreetMap, int]:
    """The map in a file's bytes, and how many features were left out for lack of their parts."""
    if suffix in (".bz2", ".gz"):
        with (bz2 if suffix == ".bz2" else gzip).open(io.BytesIO(content)) as file:
            content = file.read(MAX_BYTES + 1)
    check_bytes(len(content), MAX_BYTES, _TOO_LARGE)
    if content.lstrip()[:1] == b"{":  # Overpass may send an error or an empty reply as JSON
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
    return from_shapes(grid, shapes, tags), dropped


class _Element(NamedTuple):
    parts: list[Any]  # a way's nodes, or a relation's ways with their roles
    tags: dict[str, str]


class _Elements:
    """A target for the XML parser that collects elements by id, except the deleted ones."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}  # from a node's id to its row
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
        elif name == "tag" and self._row is None:
            self._open.tags[get("k", "")] = get("v", "")
        elif name == "tag" and self._row is not None:
            self.node_tags.setdefault(self._row, {})[get("k", "")] = get("v", "")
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
    """The shape and tags of each drawn feature, and how many others lack a part."""
    relations = [r for r in found.relations.values() if r.tags.get("type") == "multipolygon"]
    for relation in relations:
        outer = [found.ways[i] for i, role in relation.parts if role != "inner" and i in found.ways]
        if not is_drawn(relation.tags) and outer:  # until 2017, the outer way could carry the tags
            relation.tags.update(outer[0].tags)
    relations = [relation for relation in relations if is_drawn(relation.tags)]
    for kind, elements in ("way", found.ways), ("relation", found.relations):
        for number, element in elements.items():
            element.tags[ID] = f"{kind}/{number}"
    members = {way for relation in relations for way, _ in relation.parts}
    wanted = {i: way for i, way in found.ways.items() if i in members or is_drawn(way.tags)}
    rows = {i: [*map(found.rows.get, way.parts)] for i, way in wanted.items()}
    rows = {i: nodes for i, nodes in rows.items() if len(nodes) > 1 and None not in nodes}
    owners = np.repeat(np.arange(len(rows)), np.fromiter(map(len, rows.values()), int))
    corners = points[np.fromiter(chain.from_iterable(rows.values()), int)]
    lines = shapely.linestrings(corners, indices=owners) if rows else np.empty(0, object)

    nodes = {row: tags for row, tags in found.node_tags.items() if is_drawn(tags)}
    shapes, tags = [*shapely.points(points[[*nodes]])], list[Tags](nodes.values())
    line_of = dict(zip(rows, lines, strict=True))
    whole = [r for r in relations if r.parts and all(way in rows for way, _ in r.parts)]
    for relation in whole:
        outline = shapely.union_all([line_of[i] for i, _ in relation.parts])
        shapes.append(shapely.build_area(outline))
        tags.append(relation.tags)
        for own in (wanted[way].tags for way, role in relation.parts if role != "inner"):
            for key, _ in own.items() & relation.tags.items():  # or the way would fill the yard
                del own[key]

    closed = [len(n) > 3 and n[0] == n[-1] and is_area(wanted[i].tags) for i, n in rows.items()]
    if any(closed):
        corners, owners = shapely.get_coordinates(lines[closed], return_index=True)
        lines[closed] = shapely.polygons(shapely.linearrings(corners, indices=owners))
    dropped = len(wanted) - len(rows) + len(relations) - len(whole)
    return [*shapes, *lines], tags + [wanted[i].tags for i in rows], dropped


class MapDownloadError(OSError):
    """The server gave no map. An area in which nothing is mapped is not an error."""


def download(
    *,
    west: float,
    south: float,
    east: float,
    north: float,
    url: str = OVERPASS,
    timeout: float = 180,
    tries: int = 3,
    pause: float = 15,
    refresh: bool = False,
) -> StreetMap:
    """Return the `StreetMap` of a box from an Overpass server, which so learns where that is.

    If nothing is mapped there, the map is blank, with a warning.

    Parameters
    ----------
    west, south, east, north : float
        The edges in degrees, around at most 100 km². ``**track.box()`` gives those of a drive.
    url : str
        The server's address.
    timeout : float
        The seconds that each try may take.
    tries : int
        How often to ask a busy or silent server, before raising `MapDownloadError`.
    pause : float
        The seconds to wait before the second try. Each later wait is longer by as much.
    refresh : bool
        Whether to download a map again that is in the cache. A failure is never cached.
    """
    box = {"west": west, "south": south, "east": east, "north": north}
    name = hashlib.sha256(f"{url} {_statements([box])}".encode()).hexdigest()[:24]
    path = cache_folder() / "maps" / f"{name}.osm"
    if refresh or not path.exists():
        save_map([box], path, url, timeout, tries, pause)
    return read_osm(path)


def save_map(
    boxes: list[Box], path: Path, url: str, timeout: float = 180, tries: int = 3, pause: float = 15
) -> None:
    """Write the map inside some boxes as one `.osm` file, if the whole of it arrives."""
    query = f"[out:xml][timeout:{math.ceil(timeout)}];({_statements(boxes)});(._;>;);out;"
    reply = _post(url, query, timeout, tries, pause)
    try:
        _parse(reply, ".osm")  # cached, so that reading the file parses nothing again
    except (ValueError, KeyError, ET.ParseError) as error:
        raise MapDownloadError(f"{url} sent no whole map: {error}") from error
    with staged(path) as scratch:
        scratch.write_bytes(reply)


def _statements(boxes: list[Box]) -> str:
    """Overpass's statements that select the drawn features in the boxes, which are checked."""
    area, wanted = 0.0, ""
    for box in boxes:
        south, west, north, east = edges = [box[x] for x in ("south", "west", "north", "east")]
        if not (-180 <= west < east <= 180 and -90 <= south < north <= 90):
            raise ValueError(f"A box needs west < east and south < north, in degrees; got {box}.")
        narrowing = math.cos(math.radians(south + north) / 2)
        area += 111.2**2 * (east - west) * (north - south) * narrowing
        bounds = ",".join(f"{edge:.6f}" for edge in edges)
        wanted += "".join(f"nwr[{key}]({bounds});" for key in KEYS)
    if area > MAX_AREA:
        raise ValueError(
            f"The box, or the track, covers {area:,.0f} km², past the limit of {MAX_AREA:g}."
        )
    return wanted


def _post(url: str, query: str, timeout: float, tries: int, pause: float) -> bytes:
    body = urllib.parse.urlencode({"data": query}).encode()
    request = Request(url, body, {"User-Agent": f"evgram/{version('evgram')}"})
    failure: object = "no try was allowed"
    for attempt in range(tries):
        time.sleep(pause * attempt)
        deadline, reply = time.monotonic() + timeout, bytearray()
        try:
            with byte_progress("Map") as bar, urlopen(request, timeout=timeout) as response:
                while len(reply) <= MAX_BYTES and (chunk := response.read1(1 << 20)):
                    reply += chunk
                    bar.update(len(chunk))
                    if time.monotonic() > deadline:
                        raise TimeoutError("timed out")
        except urllib.error.HTTPError as error:
            if error.code != 429 and error.code < 500:
                raise MapDownloadError(f"{url} refused the query: {error}") from error
            failure = error
        except (OSError, http.client.HTTPException) as error:
            failure = error
        else:
            if len(reply) <= MAX_BYTES:
                return bytes(reply)
            raise MapDownloadError(f"The map is over {MAX_BYTES:,} bytes. Ask for a smaller box.")
    raise MapDownloadError(f"{url} gave no map in {tries} tries: {failure}")
