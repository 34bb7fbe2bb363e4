"""Run the notebooks about one frame on other frames, with depth and without, and list the failures.

python tools/try_notebooks.py [--frames 10] [--data NAME ...] [--only NUMBER ...]
"""

import argparse
import itertools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import papermill
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

import evgram as eg
from evgram.notebook_files import read, select


def faults(runs: list[tuple[Path, dict[str, Any]]]) -> Iterator[str]:
    """Each run's error, or nothing. They share a kernel, which spares each the imports."""
    kernel = AsyncKernelManager(transport_encryption="auto")
    with tempfile.TemporaryDirectory() as folder:
        for path, given in runs:
            notebook = parameterize_notebook(load_notebook_node(str(path)), given)
            notebook.cells.insert(0, new_code_cell("%reset -f"))
            client = NotebookClient(notebook, kernel, store_widget_state=False)
            try:
                client.execute(cwd=folder)
                yield ""
            except CellExecutionError as error:
                yield f"{path.stem} {given}: {error.ename}: {error.evalue}"
            client.kc.stop_channels()
        run_sync(kernel.shutdown_kernel)(now=True)


def needs_map(path: Path) -> bool:
    return any('"map", "pose"' in cell.source for cell in read(path).cells)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--frames", type=int, default=10)
    options.add_argument("--data", nargs="+", default=["unizg:test", "kitti2015", "camvid:test"])
    options.add_argument("--only", type=int, nargs="+", default=[])
    args, outcomes = options.parse_args(), []
    os.environ["EVGRAM_DATA"] = str(eg.datasets.data_folder().resolve())
    notebooks = [path for path in select(args.only) if "frame" in papermill.inspect_notebook(path)]
    for turn, data in itertools.product(range(args.frames), args.data):
        frames = eg.datasets.load(data)
        scene = frames[frame := int(np.random.default_rng(0).permutation(len(frames))[turn])]
        has_depth = scene.right is not None or scene.disparity is not None
        runs = [
            (path, {"data": data, "frame": frame, "depth": depth})
            for depth in [True] * has_depth + [False]
            for path in notebooks
            if scene.map or not needs_map(path)
        ]
        outcomes += (found := list(faults(runs)))
        print(f"{data} {scene.name}: {len(runs)} runs", *filter(None, found), sep="\n", flush=True)
    print(f"{sum(map(bool, outcomes))} of {len(outcomes)} runs failed.")
    sys.exit(any(outcomes))
