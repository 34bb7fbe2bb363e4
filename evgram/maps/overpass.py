"""Downloading maps from an Overpass server, and finding places by name.

OSMnx finds the places. It is not asked for the map, because it retries a busy server without end
and takes a failed query for an empty one.
"""

import hashlib
import http.client
import math
import time
import urllib.error
import urllib.parse
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from urllib.request import Request, urlopen
from xml.etree import ElementTree as ET

import numpy as np

from evgram._cache import cache_folder
from evgram.files import byte_progress, staged
from evgram.maps.osm import MAX_BYTES, parse_osm, read_osm
from evgram.maps.track import Box, box_around
from evgram.scene.streetmap import KEYS, StreetMap

MAX_AREA = 100.0  # km² in one download
MAX_WAIT = 600.0  # seconds: a server that asks for a longer pause is given up
OVERPASS = "https://overpass-api.de/api/interpreter"


class MapDownloadError(OSError):
    """The server gave no map. An area in which nothing is mapped is not an error."""


def box_of(place: str, margin: float = 200) -> Box:
    """Return the box around a place, as a dict of `download`'s four keywords for its edges.

    OSMnx asks OpenStreetMap's Nominatim, which so learns the name.

    Parameters
    ----------
    place : str
        A district, a street or an address, such as "Weststadt, Karlsruhe".
    margin : float
        Metres to add on each side.
    """
    import osmnx  # slow to import

    cached, osmnx.settings.use_cache = osmnx.settings.use_cache, False  # or it writes ./cache
    try:
        west, south, east, north = osmnx.geocode_to_gdf(place, which_result=1).total_bounds
    finally:
        osmnx.settings.use_cache = cached
    return box_around(np.array([south, north]), np.array([west, east]), margin)


def download(
    *,
    west: float,
    south: float,
    east: float,
    north: float,
    url: str = OVERPASS,
    timeout: float = 180,
    tries: int = 3,
    pause: float = 30,
    refresh: bool = False,
) -> StreetMap:
    """Return the `StreetMap` of a box from an Overpass server, which so learns where that is.

    If nothing is mapped there, the map is blank, with a warning.

    Parameters
    ----------
    west, south, east, north : float
        The edges in degrees, around at most 100 km². ``**track.box()`` gives those of a drive, and
        ``**box_of(name)`` those of a place.
    url : str
        The server's address.
    timeout : float
        The seconds that each try may take.
    tries : int
        How often to ask a busy or silent server, before raising `MapDownloadError`.
    pause : float
        The seconds to wait before the second try. Each later wait is longer by as much, and a
        server can ask for more by its ``Retry-After``.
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
    boxes: list[Box], path: Path, url: str, timeout: float = 180, tries: int = 3, pause: float = 30
) -> None:
    """Write the map inside some boxes as one `.osm` file, if the whole of it arrives."""
    query = f"[out:xml][timeout:{math.ceil(timeout)}];({_statements(boxes)});(._;>;);out;"
    reply = _post(url, query, timeout, tries, pause)
    try:
        parse_osm(reply, ".osm")  # cached, so that reading the file parses nothing again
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
    asked = 0.0
    for attempt in range(tries):
        time.sleep(max(pause * attempt, asked))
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
            failure, asked = error, _wait_asked_by(error)
            if asked > MAX_WAIT:
                raise MapDownloadError(f"{url} is busy. Try again in {asked:.0f} s.") from error
        except (OSError, http.client.HTTPException) as error:
            failure = error
        else:
            if len(reply) <= MAX_BYTES:
                return bytes(reply)
            raise MapDownloadError(f"The map is over {MAX_BYTES:,} bytes. Ask for a smaller box.")
    raise MapDownloadError(f"{url} gave no map in {tries} tries: {failure}")


def _wait_asked_by(error: urllib.error.HTTPError) -> float:
    """The seconds in a reply's Retry-After, which may be a date."""
    from urllib3 import Retry
    from urllib3.exceptions import InvalidHeader

    with suppress(InvalidHeader):
        return Retry().parse_retry_after(error.headers.get("Retry-After", "0"))
    return 0
