"""The yardstick, and timing a command as a whole process."""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
from skimage.segmentation import slic

import evgram as eg

EVGRAM = sys.executable, "-m", "evgram"
YARDSTICK = (
    "import numpy, skimage; skimage.segmentation.slic(numpy.random.rand(375, 1242, 3), 9000)"
)


class Target(NamedTuple):
    measure: str
    measured: float
    target: float
    at_least: bool = False


class Ran(NamedTuple):
    seconds: float
    memory: float  # bytes: the peak of all its processes together
    output: str


def yardstick() -> float:
    """Y, in seconds, at its quickest. It is taken again for each measure, as machines drift."""
    image = eg.datasets.load("unizg:test")[0].image
    return min(timeit.repeat(lambda: slic(image, 9000), number=1, repeat=3))


@cache
def memory_yardstick() -> float:
    """M, in bytes: the peak memory of a process that only runs the yardstick."""
    return run([sys.executable, "-c", YARDSTICK]).memory


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def run(command: Sequence[object], environment: Mapping[str, object] | None = None) -> Ran:
    """In an empty folder, and with an empty cache of stages unless `environment` names one."""
    with scratch() as folder, tempfile.TemporaryFile("w+") as output:
        data = Path(os.environ["EVGRAM_DATA"]).resolve()
        changes = {"EVGRAM_CACHE": folder / "cache", "EVGRAM_DATA": data, **(environment or {})}
        variables = os.environ | {name: str(value) for name, value in changes.items()}
        start, peak, looked = time.perf_counter(), 0, 0.0
        process = psutil.Popen([*map(str, command)], env=variables, cwd=folder, stdout=output)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                if time.perf_counter() > looked + 1:  # finding the workers is slow
                    family, looked = (
                        [process, *process.children(recursive=True)],
                        time.perf_counter(),
                    )
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.01 if time.perf_counter() < start + 5 else 0.1)  # looking costs time
        seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        output.seek(0)
        return Ran(seconds, peak, output.read())
