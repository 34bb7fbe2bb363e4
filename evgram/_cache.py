"""A disk cache for the costly stages of the work, and a stopwatch to time them.

An entry is one file, named by a hash of all that its result depends on. It is renamed into place
when it is complete, so runs share the cache without locks, and any entry can be deleted at any
time. `joblib.Memory` and diskcache are not used because neither has checksums, and diskcache's
SQLite index cannot be shared between machines.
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
from typing import Any

import cv2
import joblib
import platformdirs

# Each partition has a share of the size limit, so that frames never evict experiments' results.
PARTITIONS = {"stages": 0.8, "experiments": 0.2}
FRONT_ENDS = {
    "probes",
    "teaching",
    "viz",
    "widgets",
    "workbench",
    "cli",
}  # no result depends on their code
LIBRARIES = "numba numpy onnxruntime pyproj scikit-learn scipy shapely torch transformers"
_ENTRIES, _MAPS = f"*/{'[0-9a-f]' * 40}.*", f"maps/{'[0-9a-f]' * 24}.osm"


def digest(*values: Any) -> str:
    """A hash of the content of the values, which may hold arrays."""
    return joblib.hash(values, "sha1")


def _source_hash(root: Path) -> str:
    modules = sorted(path.relative_to(root).parts for path in root.rglob("*.py"))
    used = [parts for parts in modules if Path(parts[0]).stem not in FRONT_ENDS]
    return digest([root.joinpath(*parts).read_text("utf-8") for parts in used])


SOURCE_HASH = _source_hash(Path(__file__).parent)
_VERSIONS = [found.version for name in LIBRARIES.split() for found in distributions(name=name)]
CODE_HASH = digest(SOURCE_HASH, sys.version, cv2.__version__, _VERSIONS)


def cache_folder() -> Path:
    folder = os.environ.get("EVGRAM_CACHE") or platformdirs.user_cache_dir("evgram")
    return Path(folder).expanduser().resolve()


def cache_limit() -> float:
    """The size limit in bytes."""
    text = os.environ.get("EVGRAM_CACHE_LIMIT") or "5"
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e9
    raise ValueError(f"EVGRAM_CACHE_LIMIT is a number of gigabytes, such as 2.5; got {text!r}.")


def cached[**P, T](stage: str, *key: Any) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Cache a function's results by its arguments, its module's source and any further `key`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        module = Path(inspect.getfile(inspect.unwrap(function)))
        code = digest(function.__qualname__, module.read_bytes(), key)

        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
            return memoize(stage, lambda: function(*args, **kwargs), code, args, kwargs)

        return wrapper

    return decorate


def memoize[T](
    stage: str,
    compute: Callable[[], T],
    *key: Any,
    partition: str = "stages",
    store_if: Callable[[T], bool] = lambda _: True,
) -> T:
    """Load the result for `key`, or compute and store it. A faulty cache only costs time."""
    if not (capacity := cache_limit() * PARTITIONS[partition]):
        return compute()
    path = cache_folder() / partition / stage / f"{digest(CODE_HASH, key)}.pickle"
    with suppress(OSError):
        stored = memoryview(path.read_bytes())  # a checksum of four bytes, and then a pickle
        if len(stored) > 4 and stored[:4] == zlib.crc32(stored[4:]).to_bytes(4):
            with suppress(OSError):
                os.utime(path)  # marks it as recently used
            return pickle.loads(stored[4:])
    if store_if(result := compute()):
        with suppress(OSError):
            _store(path, pickle.dumps(result, pickle.HIGHEST_PROTOCOL), capacity)
    return result


def _store(path: Path, content: bytes, capacity: float) -> None:
    if len(content) > capacity / 2:
        return
    # Eviction lists every file. So only some writes evict, picked at random by their hash: about
    # ten of them in the time that a tenth of the capacity takes to fill.
    if int(path.stem, 16) / 16**40 < 100 * len(content) / capacity:
        free = 0.9 * capacity - len(content)
        for _, size, entry in sorted(_files(path.parents[1], _ENTRIES), reverse=True):
            if (free := free - size) < 0:
                entry.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        scratch.write_bytes(zlib.crc32(content).to_bytes(4) + content)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _files(folder: Path, pattern: str) -> Iterator[tuple[float, int, Path]]:
    """The time of last use, the size and the path of each file that matches."""
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):  # another run has just evicted it
            status = path.stat()
            yield status.st_mtime, status.st_size, path


def contents() -> dict[Path, int]:
    """The size of each entry and downloaded map. Its folder is named after its stage."""
    patterns = [_MAPS, *(f"{partition}/{_ENTRIES}" for partition in PARTITIONS)]
    return {path: size for one in patterns for _, size, path in _files(cache_folder(), one)}


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    """Add the time that the block takes to `seconds[stage]`."""
    start = time.perf_counter()
    yield
    seconds[stage] = seconds.get(stage, 0.0) + time.perf_counter() - start
