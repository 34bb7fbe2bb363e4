"""Time and memory of parsing and training, as ratios to the yardstick Y in the same run.

Y is `skimage.segmentation.slic(image, 9000)` on a KITTI frame. Compiled code is warm, and the
cache of stages is empty. Needs EVGRAM_DATA and the extra `dev`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from skimage.segmentation import slic

import evgram as eg

INPUTS = "unizg:test", "raw:2011_09_26_drive_0002"


def command(*args: str) -> tuple[float, float]:
    """Run evgram. Return its seconds, and the peak memory of all its processes together, in GB."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryDirectory() as cache:
        process = psutil.Popen(
            [sys.executable, "-m", "evgram", *args],
            env=os.environ | {"EVGRAM_CACHE": cache},
            stdout=subprocess.DEVNULL,
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"evgram {' '.join(args)} failed.")
    return time.perf_counter() - start, peak / 1e9


def seconds_of(run: Path) -> pd.DataFrame:
    """The time of each stage, for each frame but the first."""
    frames = json.loads((run / "run.json").read_text())["frames"].values()
    return pd.DataFrame([frame["seconds"] for frame in frames][1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", action="store_true", help="also train on unizg:train")
    parser.add_argument("--deep", action="store_true", help="also parse with unizg-deep")
    args, rows = parser.parse_args(), []
    image = eg.datasets.load(INPUTS[0])[0].image
    y = min(timeit.repeat(lambda: slic(image, 9000), number=1, repeat=7))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command("parse", INPUTS[1], "--out", str(folder / "warm-up"))
        for n, name in enumerate(INPUTS):
            _, memory = command("parse", name, "--jobs", "1", "--out", str(folder / str(n)))
            stages = seconds_of(folder / str(n)) / y
            print(
                f"{name}, in Y, after the first frame\n{stages.agg(['median', 'max']).round(2)}\n"
            )
            rows.append((f"{name}: search (Y)", stages["search"].median(), 1))
            rows.append((f"{name}: frame (Y)", stages["total"].median(), 4))
            rows.append((f"{name}: memory (GB)", memory, 1))
        if args.deep:
            options = "--model", "unizg-deep", "--jobs", "1", "--out", str(folder / "deep")
            _, memory = command("parse", INPUTS[1], *options)
            rows.append(("deep: frame (Y)", seconds_of(folder / "deep")["total"].median() / y, 10))
            rows.append(("deep: memory (GB)", memory, None))
        if args.train:
            seconds, memory = command("train", "unizg:train", "--out", str(folder / "model.npz"))
            rows += [("training (Y)", seconds / y, 2000), ("training: memory (GB)", memory, 4)]
    print(f"Y = {y:.3f} s, on {os.cpu_count()} cores")
    print(
        pd.DataFrame(rows, columns=["measure", "measured", "target"])
        .round(2)
        .to_string(index=False)
    )


if __name__ == "__main__":
    main()
