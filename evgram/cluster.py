"""A Dask cluster as a backend of joblib. This module needs the extra `dask`.

joblib's own backend waits for ever on a task that keeps killing its workers, loses large arguments
with the worker that holds them, and runs the work at home if the cluster has a single thread.
"""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from typing import Any

from joblib import ParallelBackendBase

try:
    import distributed
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        """A cluster needs Dask. Install evgram's extra: python -m pip install ".[dask]\""""
    ) from None

CONNECTING, WAITING = 10, 60  # seconds: for the scheduler, and for its first worker


class Cluster(ParallelBackendBase):
    supports_retrieve_callback = True

    def __init__(self, client: distributed.Client) -> None:
        super().__init__(nesting_level=0)
        self.client = client

    def effective_n_jobs(self, n_jobs: int) -> int:
        """Twice this many tasks are kept under way, so there are some for workers that join."""
        return max(16, sum(self.client.nthreads().values()))

    def submit(self, func: Callable[[], Any], callback: Any = None) -> distributed.Future:
        future = self.client.submit(func, pure=False)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: distributed.Future) -> Any:
        try:
            return future.result()
        except distributed.KilledWorker as error:
            raise BrokenExecutor from error
        except CancelledError as error:
            raise ConnectionError("The Dask scheduler is gone, or cancelled the run.") from error
        finally:
            future.release()


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """Leaving the block cancels the tasks that have not begun."""
    try:
        client = distributed.Client(address, set_as_default=False, timeout=CONNECTING)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"No Dask scheduler answers at {address!r}: {error}") from error
    warnings.filterwarnings("ignore", "Sending large graph")  # training's samples must travel
    with client:
        try:
            client.wait_for_workers(1, WAITING)
        except TimeoutError:
            raise ConnectionError(f"The Dask scheduler at {address} has no worker.") from None
        yield Cluster(client)
