"""Reading OpenStreetMap's XML, through OSMnx."""

import bz2
import gzip
import io
import tempfile
import warnings
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree as ET

import pyproj
import shapely

from evgram.files import reading
from evgram.maps import tags
from evgram.maps.grid import Grid
from evgram.maps.streetmap import StreetMap
from evgram.stages import cached

MAX_BYTES = 300_000_000  # of XML, unpacked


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


@cached("osm", shapely.__version__, pyproj.__version__, version("osmnx"))
def unpack(content: bytes, suffix: str) -> tuple[StreetMap, int]:
    """The map in a file's bytes, and how many features were left out for lack of their parts."""
    if suffix in (".bz2", ".gz"):
        with (bz2 if suffix == ".bz2" else gzip).open(io.BytesIO(content)) as file:
            content = file.read(MAX_BYTES + 1)
    _check_size(len(content))
    import osmnx  # slow to import, and of no use once a map is cached

    root = ET.fromstring(content)
    if root.tag != "osm":
        raise ValueError(f"its root is <{root.tag}>, not <osm>.")
    if "error" in (remark := root.findtext("remark", "")):
        raise ValueError(f"the query behind it failed: {remark.strip()}")
    whole, dropped = _mend(root)
    if whole.find("node") is None:
        return StreetMap.of(Grid.at(latitude=0, longitude=0), []), dropped
    with tempfile.TemporaryDirectory() as folder:
        ET.ElementTree(whole).write(path := Path(folder) / "map.osm", "utf-8")
        features = osmnx.features_from_xml(path)
    return StreetMap.from_features(features), dropped


def _mend(root: ET.Element) -> tuple[ET.Element, int]:
    """Only the features of use, each with all its parts. OSMnx drops or trips over the others."""
    nodes, ways, relations = (
        {e.get("id"): e for e in root.iterfind(kind) if _is_current(e)}
        for kind in ("node", "way", "relation")
    )
    nodes = {id_: node for id_, node in nodes.items() if node.get("lat") and node.get("lon")}

    def refs(way: ET.Element | None) -> list[str | None]:
        found = [] if way is None else [nd.get("ref") for nd in way.iterfind("nd")]
        return found if len(found) > 1 and all(ref in nodes for ref in found) else []

    kept_relations, members, dropped = [], set[str | None](), 0
    for relation in (r for r in relations.values() if _tags(r).get("type") == "multipolygon"):
        rings = {m.get("ref"): m.get("role") for m in relation.iterfind("member[@type='way']")}
        outer = [ways[ref] for ref, role in rings.items() if role != "inner" and ref in ways]
        if not _of_use(relation) and outer:  # until 2017, the outer way could carry the tags
            relation.extend(outer[0].findall("tag"))
        if not _of_use(relation):
            continue
        if not rings or not all(refs(ways.get(ref)) for ref in rings):
            dropped += 1
            continue
        kept_relations.append(relation)
        members |= rings.keys()
        for way in outer:  # or its own copy of the tags would fill the courtyard
            for tag in [
                t for t in way.iterfind("tag") if _tags(relation).get(t.get("k", "")) == t.get("v")
            ]:
                way.remove(tag)
    wanted = [way for id_, way in ways.items() if id_ in members or _of_use(way)]
    kept_ways = [way for way in wanted if refs(way)]
    used = {ref for way in kept_ways for ref in refs(way)}
    whole = ET.Element("osm", version="0.6")
    whole.extend(node for id_, node in nodes.items() if id_ in used or _of_use(node))
    whole.extend(kept_ways + kept_relations)
    return whole, dropped + len(wanted) - len(kept_ways)


def _is_current(element: ET.Element) -> bool:
    return element.get("action") != "delete" and element.get("visible") != "false"


def _tags(element: ET.Element) -> dict[str, str]:
    return {tag.get("k", ""): tag.get("v", "") for tag in element.iterfind("tag")}


def _of_use(element: ET.Element) -> bool:
    return len(element) > 0 and not _tags(element).keys().isdisjoint(tags.KEYS)
