"""A map by its bounding boxes, from an Overpass server. Nothing else in evgram sends a position.

OSMnx's own download retries a busy server without end, and takes a failed query for an empty one.
So the request is made here.
"""

import hashlib
import http.client
import math
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from evgram.files import staged
from evgram.maps import tags
from evgram.maps.osm import MAX_BYTES, read_osm, unpack
from evgram.maps.streetmap import StreetMap
from evgram.stages import cache_folder

OVERPASS = "https://overpass-api.de/api/interpreter"
MAX_AREA = 100.0  # km²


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
    """The map inside a box, in degrees. It is cached, until you ask to `refresh` it.

    Each try may take `timeout` seconds. A busy or silent server is tried again after `pause`.
    """
    box = {"west": west, "south": south, "east": east, "north": north}
    name = hashlib.sha256(f"{url} {_wanted([box])}".encode()).hexdigest()[:24]
    path = cache_folder() / "maps" / f"{name}.osm"
    if refresh or not path.exists():
        save_map([box], path, url, timeout, tries, pause)
    return read_osm(path)


def save_map(
    boxes: Sequence[Mapping[str, float]],
    path: Path,
    url: str = OVERPASS,
    timeout: float = 180,
    tries: int = 3,
    pause: float = 15,
) -> None:
    """Write the map inside some boxes as one `.osm` file, if the whole of it arrives."""
    query = f"[out:xml][timeout:{math.ceil(timeout)}];({_wanted(boxes)});(._;>;);out;"
    reply = _ask(url, query, timeout, tries, pause)
    try:
        unpack(reply, ".osm")  # cached, so that reading the file parses nothing again
    except (
        ValueError,
        SyntaxError,
        KeyError,
    ) as error:  # ElementTree's ParseError is a SyntaxError
        raise MapDownloadError(f"{url} sent no whole map: {error}") from error
    with staged(path) as scratch:
        scratch.write_bytes(reply)


def _wanted(boxes: Sequence[Mapping[str, float]]) -> str:
    """Overpass's statements for what is of use in the boxes."""
    area, wanted = 0.0, ""
    for box in boxes:
        south, west, north, east = edges = [box[x] for x in ("south", "west", "north", "east")]
        if not (-180 <= west < east <= 180 and -90 <= south < north <= 90):
            raise ValueError(f"A box needs west < east and south < north, in degrees; got {box}.")
        area += (
            111.2**2 * (east - west) * (north - south) * math.cos(math.radians(south + north) / 2)
        )
        wanted += "".join(
            f"nwr[{key}]({','.join(f'{x:.6f}' for x in edges)});" for key in tags.KEYS
        )
    if area > MAX_AREA:
        raise ValueError(
            f"The box, or the track, covers {area:,.0f} km², past the limit of {MAX_AREA:g}."
        )
    return wanted


def _ask(url: str, query: str, timeout: float, tries: int, pause: float) -> bytes:
    from tqdm.auto import tqdm

    body = urllib.parse.urlencode({"data": query}).encode()
    request = urllib.request.Request(url, body, {"User-Agent": f"evgram/{version('evgram')}"})
    failure: object = "no try was allowed"
    for attempt in range(tries):
        time.sleep(pause * attempt)
        deadline, reply = time.monotonic() + timeout, bytearray()
        bar = tqdm(desc="Map", unit="B", unit_scale=True, leave=False, disable=None)
        try:
            with bar, urllib.request.urlopen(request, timeout=timeout) as response:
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
            if len(reply) > MAX_BYTES:
                raise MapDownloadError(
                    f"The map is over {MAX_BYTES:,} bytes. Ask for a smaller box."
                )
            return bytes(reply)
    raise MapDownloadError(f"{url} gave no map in {tries} tries: {failure}")
