"""Running the work: a disk cache for costly stages, a stopwatch, and frames in parallel."""

import functools
import inspect
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import joblib
import platformdirs
from tqdm.auto import tqdm

P = ParamSpec("P")
T = TypeVar("T")
Each = Callable[
    [Callable[[Any], Any], Sequence[Any], str], Iterator[Any]
]  # `each`, with its jobs set

SHELVES = {"stages": "4G", "experiments": "1G"}  # apart, so that frames never crowd out results
SHOWING = {"probes", "viz", "widgets", "workbench", "cli"}  # packages that no result depends on


def cache_folder() -> Path:
    folder = os.environ.get("EVGRAM_CACHE") or platformdirs.user_cache_dir("evgram")
    return Path(folder).expanduser().resolve()


def _memory(shelf: str) -> joblib.Memory:
    return joblib.Memory(cache_folder() / shelf, compress=1, verbose=0)


def cached(*uses: Any) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Keep a function's results on disk, keyed by its arguments, its module and what it `uses`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        code = function.__qualname__, version(function, *uses)

        @functools.wraps(function)
        def stage(*args: P.args, **kwargs: P.kwargs) -> T:
            return recall(lambda: function(*args, **kwargs), code, args, kwargs)

        return stage

    return decorate


def recall(compute: Callable[[], T], *key: Any, shelf: str = "stages") -> T:
    """The result that is on disk under this key, or else a new one, which is then kept."""
    return _memory(shelf).cache(_run, ignore=["compute"])(compute, joblib.hash(key))


def _run(compute: Callable[[], T], key: str) -> T:
    return compute()


def version(*uses: Any) -> str:
    """A key for code: a library counts by its version, a package of evgram by all its source,
    and a function or class by the source of its module."""

    def source(used: Any) -> list[bytes]:
        path = Path(inspect.getfile(used))
        files = sorted(path.parent.rglob("*.py")) if hasattr(used, "__path__") else [path]
        return [file.read_bytes() for file in files if file.parent.name not in SHOWING]

    return joblib.hash([getattr(used, "__version__", None) or source(used) for used in uses])


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    """Add the time that the block takes to `seconds[stage]`."""
    start = time.perf_counter()
    yield
    seconds[stage] = seconds.get(stage, 0.0) + time.perf_counter() - start


def each(
    function: Callable[[Any], T], items: Sequence[Any], title: str | None, jobs: int = -1
) -> Iterator[T]:
    """Map over items, in order, on `jobs` processes (-1: one a core). A title shows progress."""
    jobs = max(1, min(joblib.effective_n_jobs(jobs), len(items)))
    for shelf, limit in SHELVES.items():
        _memory(shelf).reduce_size(bytes_limit=limit)  # drops what was used longest ago
    tasks = (joblib.delayed(_work)(function, item, cache_folder(), os.getpid()) for item in items)
    results = joblib.Parallel(jobs, return_as="generator")(tasks)
    yield from tqdm(results, title, len(items), leave=False, disable=None if title else True)


def runner(jobs: int, progress: bool) -> Each:
    """`each` on so many processes, with or without progress bars."""
    return lambda function, items, title: each(function, items, title if progress else None, jobs)


def _work(function: Callable[[Any], T], item: Any, cache: Path, caller: int) -> T:
    if os.getpid() != caller:  # a worker is reused, and keeps the environment that it started with
        os.environ["EVGRAM_CACHE"] = str(cache)
    return function(item)
