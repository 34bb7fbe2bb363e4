"""The costly stages of the work: a cache of their results on disk, and a stopwatch.

An entry is one file, named by all that its result depends on, and renamed into place when whole.
So runs can share the cache with no lock, and any entry can be deleted at any time.
"""

import functools
import inspect
import math
import os
import pickle
import sys
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

import cv2
import joblib
import platformdirs

P = ParamSpec("P")
T = TypeVar("T")

LIMIT = 5.0  # gigabytes, unless EVGRAM_CACHE_LIMIT says
SHELVES = {"stages": 0.8, "experiments": 0.2}  # shares of it, so that frames never oust results
SHOWING = {"probes", "viz", "widgets", "workbench", "cli"}  # packages that no result depends on
LIBRARIES = "numba numpy pyproj scikit-image scikit-learn scipy shapely torch transformers"
_ENTRY = "[0-9a-f]" * 40 + ".*"


class Stored(NamedTuple):
    used: float  # when it was last read or written
    size: int  # bytes
    path: Path


def digest(*values: Any) -> str:
    return joblib.hash(values, "sha1")


def _sources() -> list[str]:
    paths = sorted(Path(__file__).parent.rglob("*.py"), key=lambda path: path.parts)
    return [path.read_text("utf-8") for path in paths if path.parent.name not in SHOWING]


SOURCE = digest(_sources())
_VERSIONS = [found.version for name in LIBRARIES.split() for found in distributions(name=name)]
CODE = digest(SOURCE, sys.version, cv2.__version__, _VERSIONS)


def cache_folder() -> Path:
    folder = os.environ.get("EVGRAM_CACHE") or platformdirs.user_cache_dir("evgram")
    return Path(folder).expanduser().resolve()


def cache_limit() -> float:
    """In bytes."""
    text = os.environ.get("EVGRAM_CACHE_LIMIT") or str(LIMIT)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e9
    raise ValueError(f"EVGRAM_CACHE_LIMIT is a number of gigabytes, such as 2.5; got {text!r}.")


def cached(stage: str, *uses: Any) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`recall` a function's results by its arguments, its module's source, and what it `uses`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        code = digest(
            function.__qualname__,
            Path(inspect.getfile(inspect.unwrap(function))).read_bytes(),
            uses,
        )

        @functools.wraps(function)
        def remembering(*args: P.args, **kwargs: P.kwargs) -> T:
            return recall(stage, lambda: function(*args, **kwargs), code, args, kwargs)

        return remembering

    return decorate


def recall(
    stage: str,
    compute: Callable[[], T],
    *key: Any,
    shelf: str = "stages",
    whole: Callable[[T], bool] = lambda _: True,
) -> T:
    """The result that is on disk for this key and this `CODE`, or else a new one, which is kept.

    One that is not `whole` is not kept. A cache that is damaged, full or read-only only costs time.
    """
    if not (room := cache_limit() * SHELVES[shelf]):
        return compute()
    path = cache_folder() / shelf / stage / f"{digest(CODE, key)}.pickle"
    with suppress(OSError):
        content = memoryview(path.read_bytes())
        if len(content) > 4 and content[:4] == _checksum(content[4:]):
            result = pickle.loads(content[4:])
            with suppress(OSError):
                os.utime(path)
            return result
    result = compute()
    if whole(result):
        with suppress(OSError):
            _keep(path, pickle.dumps(result, pickle.HIGHEST_PROTOCOL), room)
    return result


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _keep(path: Path, content: bytes, room: float) -> None:
    if len(content) > room / 2:
        return
    # Trimming lists the whole shelf. So it is done by lot, about ten times as the last tenth fills.
    if int(path.stem, 16) / 16**40 < 100 * len(content) / room:
        trim(path.parents[1], 0.9 * room - len(content))
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        scratch.write_bytes(_checksum(content) + content)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _entries(folder: Path, pattern: str) -> list[Stored]:
    found = []
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):  # another run has just trimmed it
            status = path.stat()
            found.append(Stored(status.st_mtime, status.st_size, path))
    return found


def trim(shelf: Path, room: float) -> None:
    """Drop what was used longest ago, until the rest fits in so many bytes."""
    for entry in sorted(_entries(shelf, f"*/{_ENTRY}"), reverse=True):
        if (room := room - entry.size) < 0:
            entry.path.unlink(missing_ok=True)


def contents() -> dict[str, list[Stored]]:
    """The entries of each stage, and the maps that were downloaded. Other files are not ours."""
    found: dict[str, list[Stored]] = {}
    for pattern in [*(f"{shelf}/*/{_ENTRY}" for shelf in SHELVES), f"maps/{'[0-9a-f]' * 24}.osm"]:
        for entry in _entries(cache_folder(), pattern):
            found.setdefault(entry.path.parent.name, []).append(entry)
    return dict(sorted(found.items()))


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    """Add the time that the block takes to `seconds[stage]`."""
    start = time.perf_counter()
    yield
    seconds[stage] = seconds.get(stage, 0.0) + time.perf_counter() - start
