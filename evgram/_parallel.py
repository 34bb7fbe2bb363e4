"""Mapping a function over frames or folds: in this process, on joblib's processes, or on Dask.

A task has one thread wherever it runs, so its sums are rounded alike for any number of workers.
Dask is called directly, because joblib's backend for it hangs on a task that kills its workers.
"""

import os
import pickle
import platform
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import batched, islice
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import cv2
import joblib
from threadpoolctl import ThreadpoolController, threadpool_limits

from evgram import _cache
from evgram.startup import start_worker

Jobs = int | str  # a number of processes, −1 for one for each core, or a Dask scheduler's address
_Pool = Callable[[Iterable[Callable[[], Any]]], Iterator[Any]]  # gives results as they finish

CLUSTER = 8  # the workers among which a short drive is shared, if their number is unknown
MAX_SAME_FAILURES = 10  # a run stops if this many of its first frames fail with the same message
SCHEDULER_TIMEOUT, WORKER_TIMEOUT = 10, 60  # seconds
_cores = ContextVar("the cores that this task has to itself, or 0 outside tasks", default=0)
_thread_pools = lru_cache(ThreadpoolController)


class _Failure(NamedTuple):
    message: str


@dataclass
class Workers:
    """Where to run tasks, and whether to show progress bars.

    Given a `key` to all that the calls of `map` and their order depend on, every result is cached,
    so that the same calls later resume where they stopped.
    """

    jobs: Jobs = -1
    progress: bool = False
    key: str | None = None
    _calls: int = 0

    def map[T](self, function: Callable[[Any], T], items: Sequence[Any], title: str) -> list[T]:
        """The results in the order of the items. An error in one of them stops the rest."""
        self._calls += 1
        key = self.key and (self.key, title, self._calls)

        def run(job: tuple[int, Any]) -> T:
            compute = partial(function, job[1])
            return _cache.memoize("training", compute, key, job[0]) if key else compute()

        results: list[Any] = [None] * len(items)
        finished = self._as_completed(run, [*enumerate(items)])
        for index, result in self.shown(finished, title, len(items)):
            if isinstance(result, _Failure):
                raise OSError(f"{title}, item {index + 1} of {len(items)}: {result.message}")
            results[index] = result
        return results

    def map_frames[T](
        self,
        work: Callable[[Any], T],
        frames: Sequence[Any],
        title: str,
        failed: dict[str, str],
        together: int = 1,
    ) -> Iterator[tuple[int, T]]:
        """Each frame's index and result, as they finish, going on past the frames that fail.

        At the end, each of those gets a warning, and its cause is put in `failed` under its `name`.
        If all frames fail, or the first ones all fail alike, that is a `ValueError`.
        A worker is given up to `together` frames in a row.
        """
        causes: dict[int, str] = {}
        finished = self._in_runs(partial(_catch_errors, work), frames, together)
        for count, (index, result) in enumerate(self.shown(finished, title, len(frames)), 1):
            if not isinstance(result, _Failure):
                yield index, result
                continue
            causes[index] = result.message
            if len(causes) == count == MAX_SAME_FAILURES and len({*causes.values()}) == 1:
                raise ValueError(result.message)
            if len(causes) == len(frames):
                raise ValueError(causes[0])
        for index, cause in sorted(causes.items()):
            failed[frames[index].name] = cause
            warnings.warn(f"Frame {frames[index].name} is left out: {cause}", stacklevel=3)

    def _in_runs(self, function: Callable, items: Sequence[Any], most: int) -> Iterator[Any]:
        workers = CLUSTER if isinstance(self.jobs, str) else joblib.effective_n_jobs(self.jobs or 1)
        size = max(min(most, -(-len(items) // workers)), 1) if workers > 1 else 1
        runs = [*batched(items, size, strict=False)]
        for n, found in self._as_completed(lambda run: [*map(function, run)], runs):
            lost = isinstance(found, _Failure)
            yield from enumerate([found] * len(runs[n]) if lost else found, n * size)

    def _as_completed(self, function: Callable, items: Sequence[Any]) -> Iterable[Any]:
        if self.jobs == 0:
            raise ValueError("jobs is 1 or more, -1 for one a core, or a Dask scheduler's address.")
        _cache.cache_limit()  # a bad setting is refused once, and not for each item
        if not items:
            return []
        if isinstance(self.jobs, str):
            results = _on_pool(function, items, _cluster(self.jobs))
        elif (count := min(joblib.effective_n_jobs(self.jobs), len(items))) > 1:
            results = _on_pool(function, items, nullcontext(partial(_processes, count)))
        else:
            call = partial(_call_on_one_thread, function, own=joblib.effective_n_jobs(self.jobs))
            results = enumerate(map(call, items))
        return results

    def shown[T](self, results: Iterable[T], title: str, count: int) -> Iterable[T]:
        """The results, with a progress bar if that is wanted."""
        if self.progress and count > 1:
            from tqdm.auto import tqdm

            return tqdm(results, title, count, leave=False, disable=None)
        return results


def cores() -> int:
    """How many threads a library may use here, if its results do not depend on their number."""
    return _cores.get() or joblib.cpu_count()


def task_threads() -> AbstractContextManager[Any]:
    """Within a task, limit every library to one thread. Enter it again after loading a library."""
    return threadpool_limits(1 if _cores.get() else None)


def one_thread() -> AbstractContextManager[Any]:
    """Limit linear algebra to one thread, which is also faster on a frame's small matrices."""
    return _thread_pools().limit(limits=1, user_api="blas")


def _catch_errors[T](function: Callable[[Any], T], item: Any) -> T | _Failure:
    try:
        return function(item)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        return _Failure(str(error))
    except Exception as error:
        return _Failure(f"{type(error).__name__}: {error}")


def _call_on_one_thread[T](function: Callable[[Any], T], item: Any, own: int = 1) -> T:
    before = _cores.set(own)
    try:
        with task_threads():
            return function(item)
    finally:
        _cores.reset(before)


@lru_cache(maxsize=1)
def _unpickle(function: bytes) -> Callable:
    return pickle.loads(function)


def _on_pool(
    function: Callable, items: Sequence[Any], workers: AbstractContextManager[_Pool]
) -> Iterator[tuple[int, Any]]:
    """A worker's death fails all running tasks, so the first of them is then retried alone."""
    pickled = cloudpickle.dumps(function)  # only once, and each worker unpickles it only once
    source, host, process = _cache.SOURCE_HASH, platform.node(), os.getpid()
    folder, limit = str(_cache.cache_folder()), str(_cache.cache_limit() / 1e9)

    def task(index: int, item: Any) -> tuple[int, Any]:
        if source != _cache.SOURCE_HASH:
            raise ValueError(
                f"The worker on {platform.node()} runs another version of evgram than the caller. "
                "Install the same one on both, and start them again."
            )
        if (host, process) != (platform.node(), os.getpid()):
            cv2.setNumThreads(1)
            if host == platform.node():  # a reused worker may have an earlier caller's settings
                os.environ.update(EVGRAM_CACHE=folder, EVGRAM_CACHE_LIMIT=limit)
        return index, _call_on_one_thread(_unpickle(pickled), item)

    pending, alone = dict(enumerate(items)), False
    with workers as pool:
        while pending:
            batch = [*pending][: 1 if alone else None]
            try:
                for index, result in pool(partial(task, i, items[i]) for i in batch):
                    del pending[index]
                    yield index, result
                alone = False
            except BrokenExecutor:
                if alone:
                    del pending[batch[0]]
                    cause = "its worker process died. If memory ran out, try fewer jobs."
                    yield batch[0], _Failure(cause)
                alone = not alone


def _processes(count: int, tasks: Iterable[Callable[[], Any]]) -> Iterator[Any]:
    # joblib replaces a worker whose memory has grown, as after loading torch. Nothing is lost.
    warnings.filterwarnings("ignore", "A worker stopped while")
    settings = {"batch_size": 1, "return_as": "generator_unordered", "initializer": start_worker}
    with tempfile.TemporaryDirectory(prefix="evgram-", ignore_cleanup_errors=True) as folder:
        calls = (joblib.delayed(_to_file)(one, Path(folder, str(n))) for n, one in enumerate(tasks))
        for path in joblib.Parallel(count, **settings)(calls):
            result = pickle.loads(path.read_bytes())
            path.unlink()
            yield result


def _to_file(task: Callable[[], Any], path: Path) -> Path:
    """joblib would wait for ever on a worker that died halfway through sending a long result."""
    path.write_bytes(cloudpickle.dumps(task()))
    return path


@contextmanager
def _cluster(address: str) -> Iterator[_Pool]:
    try:
        import distributed
    except ModuleNotFoundError:
        cure = """Install evgram's extra: python -m pip install ".[dask]\""""
        raise ModuleNotFoundError(f"A cluster needs Dask. {cure}") from None

    def pool(tasks: Iterable[Callable[[], Any]]) -> Iterator[Any]:
        futures = (client.submit(task, pure=False) for task in tasks)
        window = 2 * max(16, sum(client.nthreads().values()))  # leaves tasks for workers that join
        running = distributed.as_completed(islice(futures, window), loop=client.loop)
        try:
            for future in running:
                yield future.result()
                if client.status != "running":
                    raise CancelledError
                running.update(islice(futures, 1))
        except distributed.KilledWorker as error:
            raise BrokenExecutor from error
        except CancelledError as error:
            raise ConnectionError("The Dask scheduler is gone, or cancelled the run.") from error

    try:
        client = distributed.Client(address, set_as_default=False, timeout=SCHEDULER_TIMEOUT)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"No Dask scheduler answers at {address!r}: {error}") from error
    warnings.filterwarnings("ignore", "Sending large graph")  # training has to send its samples
    with client:  # closing it cancels the tasks that have not begun
        try:
            client.wait_for_workers(1, WORKER_TIMEOUT)
        except TimeoutError:
            raise ConnectionError(f"The Dask scheduler at {address} has no worker.") from None
        yield pool
