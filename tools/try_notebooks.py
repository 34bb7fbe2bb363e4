"""Run the notebooks about one frame on other frames, with depth and without, and list the failures.

python tools/try_notebooks.py [--frames 10] [--data NAME ...] [--only NUMBER ...]
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import papermill

import evgram as eg
from evgram.notebook_files import read, select

if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--frames", type=int, default=10)
    options.add_argument("--data", nargs="+", default=["unizg:test", "kitti2015", "camvid:test"])
    options.add_argument("--only", type=int, nargs="+", default=[])
    args, runs, failures = options.parse_args(), 0, 0
    notebooks = [path for path in select(args.only) if "frame" in papermill.inspect_notebook(path)]
    for data, path in itertools.product(args.data, notebooks):
        frames = eg.datasets.load(data)
        needs_map = any('"map", "pose"' in cell.source for cell in read(path).cells)
        rng = np.random.default_rng(int(path.name[:2]))
        for frame in rng.choice(len(frames), args.frames, replace=False).tolist():
            scene = frames[frame]
            has_depth = scene.right is not None or scene.disparity is not None
            for depth in [True] * has_depth + [False] if scene.map or not needs_map else []:
                given, runs = {"data": data, "frame": frame, "depth": depth}, runs + 1
                with tempfile.TemporaryDirectory() as folder:
                    try:
                        out = Path(folder, path.name)
                        papermill.execute_notebook(path, out, given, progress_bar=False, cwd=folder)
                    except papermill.PapermillExecutionError as error:
                        failures += 1
                        print(
                            path.stem, given, f"cell {error.exec_count}:", error.ename, error.evalue
                        )
    print(f"{failures} of {runs} runs failed.")
    sys.exit(bool(failures))
