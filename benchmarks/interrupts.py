"""How long each long command takes to end after Ctrl-C, at several moments of its run."""

import os
import signal
import subprocess
import time

import inputs
import pandas as pd
from measure import EVGRAM, Target, scratch

MOMENTS = 0.3, 1, 2.5, 5, 9  # seconds after the start


def measure() -> tuple[pd.DataFrame, list[Target]]:
    with scratch() as folder:
        commands = {
            "parse": ["parse", "unizg:train"],
            "parse, one job": ["parse", "unizg:train", "--jobs", "1"],
            "parse, a video": ["parse", inputs.write_video(folder / "a.mp4", 2000)],
            "parse, compiling": ["parse", "unizg:train"],
            "evaluate": ["evaluate", "unizg:train"],
            "train": ["train", "unizg:train", "--out", "a.npz"],
            "experiment": ["experiment", "cross-validation", "unizg:train"],
            "reproduce": ["reproduce"],
        }
        rows = {
            name: {f"at {n} s": _stop(args, n, "compiling" in name) for n in MOMENTS}
            for name, args in commands.items()
        }
    table = pd.DataFrame(rows).T
    return table, [Target("From Ctrl-C to the end, at worst (seconds)", table.max(axis=None), 2)]


def _stop(args: list[object], after: float, compiling: bool) -> float:
    with scratch() as folder:
        changes = {
            "EVGRAM_CACHE": "cache",
            "EVGRAM_DATA": os.path.realpath(os.environ["EVGRAM_DATA"]),
        }
        process = subprocess.Popen(
            [*EVGRAM, *map(str, args)],
            env=os.environ | changes | ({"NUMBA_CACHE_DIR": "compiled"} if compiling else {}),
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # if we ignore it
        )
        time.sleep(after)
        start = time.perf_counter()
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        said = process.communicate()[1].decode()
        if (process.returncode, said) != (130, "evgram: interrupted.\n"):
            print(args, f"at {after} s ended with {process.returncode}:", said[-600:])
        return time.perf_counter() - start
