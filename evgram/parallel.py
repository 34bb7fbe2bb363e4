"""Mapping a function over frames or folds through joblib: here, on processes, or on a cluster.

A task has one thread wherever it runs, so its sums are rounded alike for any number of workers.
"""

import itertools
import os
import pickle
import platform
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import cv2
import joblib
from threadpoolctl import ThreadpoolController, threadpool_limits

from evgram import stages
from evgram.startup import start_worker

T = TypeVar("T")
Jobs = int | str  # so many processes, −1 for one a core, or the address of a Dask scheduler
Each = Callable[[Callable[[Any], Any], Sequence[Any], str], Iterator[Any]]  # from `runner`

HOPELESS = 10  # a run stops if this many items fail in the same words before any succeeds
_IN_TASK = ContextVar("in a task", default=False)


@dataclass(frozen=True)
class Failure:
    """Why one item has no result."""

    message: str


DIED = Failure("its worker process died. If memory ran out, try fewer jobs.")


def each(
    function: Callable[[Any], T], items: Sequence[Any], title: str | None, jobs: Jobs = -1
) -> Iterator[T]:
    """Map over items, in order. A title shows progress."""
    early, turn = dict[int, Any](), 0
    for index, result in _finishing(function, items, title, jobs):
        if result is DIED:
            raise OSError(f"{title or 'Work'}, item {index + 1} of {len(items)}: {DIED.message}")
        early[index] = result
        while turn in early:
            yield early.pop(turn)
            turn += 1


def attempts(
    function: Callable[[Any], T], items: Sequence[Any], title: str | None, jobs: Jobs = -1
) -> Iterator[tuple[int, T | Failure]]:
    """Each item's index and result, as they finish. One that fails does not stop the others."""

    def attempt(item: Any) -> T | Failure:
        try:
            return function(item)
        except (ValueError, OSError, ModuleNotFoundError) as error:
            return Failure(str(error))
        except Exception as error:
            return Failure(f"{type(error).__name__}: {error}")

    first: list[Failure | None] = []
    for index, result in _finishing(attempt, items, title, jobs):
        if len(first) < HOPELESS:
            first.append(result if isinstance(result, Failure) else None)
            if first[0] and first == first[:1] * HOPELESS:
                raise ValueError(first[0].message)
        yield index, result


def runner(jobs: Jobs, progress: bool, key: str | None = None) -> Each:
    """`each` on these workers, with or without progress bars.

    With a `key` to all that the calls and their order depend on, every result is cached. The same
    calls then resume where they stopped.
    """
    calls = itertools.count()

    def run(function: Callable[[Any], T], items: Sequence[Any], title: str) -> Iterator[T]:
        call, shown = next(calls), title if progress else None
        if key is None:
            return each(function, items, shown, jobs)

        def recall(job: tuple[int, Any]) -> T:
            return stages.recall("training", lambda: function(job[1]), key, title, call, job[0])

        return each(recall, list(enumerate(items)), shown, jobs)

    return run


def task_threads() -> AbstractContextManager[Any]:
    """Within a task, one thread for every library. Enter it again after loading another."""
    return threadpool_limits(1 if _IN_TASK.get() else None)


def one_thread() -> AbstractContextManager[Any]:
    """For linear algebra. On a frame's small matrices, more threads are also slower."""
    return _libraries().limit(limits=1, user_api="blas")


_libraries = lru_cache(ThreadpoolController)


def _finishing(
    function: Callable[[Any], T], items: Sequence[Any], title: str | None, jobs: Jobs
) -> Iterator[tuple[int, T | Failure]]:
    if jobs == 0:
        raise ValueError("jobs is 1 or more, -1 for one a core, or a Dask scheduler's address.")
    stages.cache_limit()  # a bad setting is refused once, and not for each item
    here = not isinstance(jobs, str) and min(joblib.effective_n_jobs(jobs), len(items)) <= 1
    results = _here(function, items) if here else _elsewhere(function, items, jobs)
    if title and len(items) > 1:
        from tqdm.auto import tqdm

        return iter(tqdm(results, title, len(items), leave=False, disable=None))
    return results


def _call(function: Callable[[Any], T], item: Any) -> T:
    before = _IN_TASK.set(True)
    try:
        with task_threads():
            return function(item)
    finally:
        _IN_TASK.reset(before)


def _here(function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[tuple[int, T]]:
    for index, item in enumerate(items):
        yield index, _call(function, item)


class _Work(NamedTuple):
    """What the tasks of one call share."""

    function: bytes  # pickled once, and unpickled once by each worker
    source: str
    host: str
    process: int
    cache: dict[str, str]  # the caller's settings, for workers on its own host


def _elsewhere(
    function: Callable[[Any], T], items: Sequence[Any], jobs: Jobs
) -> Iterator[tuple[int, T | Failure]]:
    """A worker's death fails all that are running, so one of those is then tried alone."""
    cache = {
        "EVGRAM_CACHE": str(stages.cache_folder()),
        "EVGRAM_CACHE_LIMIT": str(stages.cache_limit() / 1e9),
    }
    work = _Work(cloudpickle.dumps(function), stages.SOURCE, platform.node(), os.getpid(), cache)
    left, alone = dict(enumerate(items)), False
    with _workers(jobs, len(items)) as settings:
        while left:
            batch = [*left][: 1 if alone else None]
            tasks = (joblib.delayed(_do)((work, index, items[index])) for index in batch)
            pool = joblib.Parallel(**settings, batch_size=1, return_as="generator_unordered")
            try:
                for index, result in pool(tasks):
                    del left[index]
                    yield index, result
                alone = False
            except BrokenExecutor:
                if alone:
                    del left[batch[0]]
                    yield batch[0], DIED
                alone = not alone


@contextmanager
def _workers(jobs: Jobs, tasks: int) -> Iterator[dict[str, Any]]:
    """The settings of `joblib.Parallel`."""
    if not isinstance(jobs, str):
        # joblib renews a worker whose memory has grown, as after loading torch. Nothing is lost.
        warnings.filterwarnings("ignore", "A worker stopped while")
        yield {"n_jobs": min(joblib.effective_n_jobs(jobs), tasks), "initializer": start_worker}
        return
    from evgram.cluster import connect

    with connect(jobs) as backend:
        yield {"n_jobs": -1, "backend": backend}


def _do(task: tuple[_Work, int, Any]) -> tuple[int, Any]:
    work, index, item = task
    if work.source != stages.SOURCE:
        raise ValueError(
            f"The worker on {platform.node()} runs another version of evgram than the caller. "
            "Install the same one on both, and start them again."
        )
    if (work.host, work.process) != (platform.node(), os.getpid()):
        cv2.setNumThreads(1)
        if work.host == platform.node():  # a worker is reused, and outlives the caller's settings
            os.environ.update(work.cache)
    return index, _call(_unpickle(work.function), item)


_unpickle = lru_cache(maxsize=1)(pickle.loads)
