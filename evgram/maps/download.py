"""A map by its bounding box, from an Overpass server. Nothing else in evgram sends a position.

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
from importlib.metadata import version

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
    if not (-180 <= west < east <= 180 and -90 <= south < north <= 90):
        raise ValueError(
            f"A box needs west < east and south < north, in degrees; got west={west}, "
            f"south={south}, east={east}, north={north}."
        )
    area = 111.2**2 * (east - west) * (north - south) * math.cos(math.radians((south + north) / 2))
    if area > MAX_AREA:
        raise ValueError(f"The box covers {area:,.0f} km², past the limit of {MAX_AREA:g}.")
    box = ",".join(f"{degrees:.6f}" for degrees in (south, west, north, east))
    wanted = "".join(f"nwr[{key}]({box});" for key in tags.KEYS)
    name = hashlib.sha256(f"{url} {wanted}".encode()).hexdigest()[:24]
    path = cache_folder() / "maps" / f"{name}.osm"
    if refresh or not path.exists():
        query = f"[out:xml][timeout:{math.ceil(timeout)}];({wanted});(._;>;);out;"
        reply = _ask(url, query, timeout, tries, pause)
        try:
            unpack(reply, path.suffix)  # cached, so that reading the file parses nothing again
        except (ValueError, SyntaxError) as error:  # ElementTree's ParseError is a SyntaxError
            raise MapDownloadError(f"{url} sent no whole map: {error}") from error
        with staged(path) as scratch:
            scratch.write_bytes(reply)
    return read_osm(path)


def _ask(url: str, query: str, timeout: float, tries: int, pause: float) -> bytes:
    body = urllib.parse.urlencode({"data": query}).encode()
    request = urllib.request.Request(url, body, {"User-Agent": f"evgram/{version('evgram')}"})
    failure: object = "no try was allowed"
    for attempt in range(tries):
        time.sleep(pause * attempt)
        deadline, reply = time.monotonic() + timeout, bytearray()
        try:
            with urllib.request.urlopen(request, timeout=timeout) as response:
                while len(reply) <= MAX_BYTES and (chunk := response.read1(1 << 20)):
                    reply += chunk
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
