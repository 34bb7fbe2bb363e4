"""The command line, as whole processes: one photograph, the first run, drives, and workers."""

import compileall
import json
import statistics
import sys
from pathlib import Path

import inputs
import pandas as pd
from measure import EVGRAM, Ran, Target, memory_yardstick, run, scratch, yardstick

import evgram as eg

CLASSICAL = "--model", "kitti2015"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], 1)


class Timings:
    def __init__(self) -> None:
        self.rows: dict[str, dict[str, float]] = {}

    def add(self, name: str, *args: object, repeat: int = 1, **environment: object) -> Ran:
        y = yardstick()
        ran = min(run([*EVGRAM, *args], environment) for _ in range(repeat))
        self.rows[name] = {
            "time (Y)": ran.seconds / y,
            "memory (M)": ran.memory / memory_yardstick(),
        }
        self.rows[name]["seconds"] = ran.seconds
        print(name, round(ran.seconds / y, 2), file=sys.stderr)
        return ran

    def ratio(self, name: str, over: str, column: str = "seconds") -> float:
        return self.rows[name][column] / self.rows[over][column]


def measure(full: bool = False) -> tuple[pd.DataFrame, list[Target]]:
    compileall.compile_dir(Path(eg.__file__).parent, quiet=1)  # as pip does
    found = Timings()
    with scratch() as folder:
        found.add("--help", "--help", repeat=5)
        found.add("notebooks", "notebooks", repeat=3)
        found.add("cache", "cache", repeat=3)
        photos = {"photo": (1242, 375), "2048 × 1024": (2048, 1024), "12 MP": (4000, 3000)}
        for name, size in photos.items():
            path = inputs.save_photograph(folder / f"{size[0]}.jpg", *size)
            found.add(f"parse: {name}", "parse", path, repeat=5)
        for name, args in {"photo": [folder / "1242.jpg"], "the street": []}.items():
            ran = found.add(f"first run: {name}", "parse", *args, NUMBA_CACHE_DIR=folder / name)
            assert "Compiling" in ran.output
        found.add("parse: the street", "parse")
        found.add("parse: 4 raw frames", "parse", inputs.RAW)
        found.add("parse: photo, classical", "parse", folder / "1242.jpg", *CLASSICAL, repeat=5)

        y, out = yardstick(), folder / "out"
        found.add("parse: unizg:test, 1 job", "parse", "unizg:test", "--jobs", 1, "--out", out)
        frames = json.loads((out / "run.json").read_text())["frames"].values()
        stages = pd.DataFrame(one["seconds"] for one in frames).median() / y
        found.rows |= {f"  a frame's {name}": {"time (Y)": x} for name, x in stages.items()}

        fifty = inputs.drive(folder / "fifty", 50)
        pairs = []
        for _ in range(3):  # in turns, as machines drift
            one, two = (
                found.add(
                    f"parse: 50 frames, {n} jobs",
                    "parse",
                    fifty,
                    *CLASSICAL,
                    "--jobs",
                    n,
                    **ONE_THREAD,
                )
                for n in (1, 2)
            )
            pairs.append(one.seconds / two.seconds)
        sizes = (50, 500, 5000) if full else (50, 500)
        for count in sizes:
            drive = inputs.drive(folder / str(count), count, 408, 123)
            found.add(f"parse: {count} small frames", "parse", drive, *CLASSICAL, "--jobs", 2)
        for name in "cold", "cached":
            found.add(
                f"evaluate: unizg:test, {name}",
                "evaluate",
                "unizg:test",
                EVGRAM_CACHE=folder / "cache",
            )
        for name in ["street", *["unizg:train"] * full]:
            found.add(f"train: {name}", "train", name, "--out", "model.npz")

    table = pd.DataFrame(found.rows).T
    time, drives = table["time (Y)"], [f"parse: {count} small frames" for count in sizes]
    return table.drop(columns="seconds"), [
        Target("A frame of unizg:test, from run.json (Y)", stages["total"], 1),
        Target("evgram parse photo.jpg (Y)", time["parse: photo"], 8),
        Target("The same at 12 MP (Y)", time["parse: 12 MP"], 10),
        Target("The same with kitti2015 (Y)", time["parse: photo, classical"], 8),
        Target("The first run (Y)", time["first run: photo"], 25),
        Target("evgram --help (Y)", time["--help"], 0.5),
        Target("Ten times the frames: time", found.ratio(drives[-1], drives[-2]), 12),
        Target(
            f"{sizes[-1]} frames against 50: memory",
            found.ratio(drives[-1], drives[0], "memory (M)"),
            1.1,
        ),
        Target(
            "Two workers against one, median of 3", statistics.median(pairs), 1.7, at_least=True
        ),
    ]
