"""Time and memory of every feature through every interface: `python benchmarks`.

Times are in units of Y, `skimage.segmentation.slic(image, 9000)` on a KITTI frame. Memory is in
units of M, the peak of a process that only does that. Needs EVGRAM_DATA, and the extras `test`,
`deep` and `peers`. Run nothing else meanwhile.
"""

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import arrays
import cells
import commands
import interrupts
import pandas as pd
import python_calls
import search
import widgets
from measure import EVGRAM, memory_yardstick, run, scratch, yardstick

PARTS = "python", "search", "cli", "interrupts", "notebook", "widgets", "arrays", "belief"


def main() -> None:
    parser = argparse.ArgumentParser("python benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--cases", default="", help="a pattern: only these cases of `python`")
    parser.add_argument("--full", action="store_true", help="also 5000 frames, and all training")
    args, targets = parser.parse_args(), []
    measures = {
        "python": partial(python_calls.measure, args.cases),
        "search": search.measure,
        "cli": partial(commands.measure, args.full),
        "interrupts": interrupts.measure,
        "notebook": cells.measure,
        "widgets": widgets.measure,
        "arrays": arrays.measure,
    }
    run([*EVGRAM, "parse"])  # compiles
    print(f"Y = {yardstick():.3f} s, M = {memory_yardstick() / 1e6:.0f} MB, {os.cpu_count()} cores")
    for part in (part for part in args.only if part in measures):
        with scratch() as cache:
            os.environ["EVGRAM_CACHE"] = str(cache)
            table, found = measures[part]()
        print(f"\n{part}\n{table.round(2).to_string(na_rep='-')}", flush=True)
        targets += found
    if "belief" in args.only:
        print("\nbelief", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name("belief.py")], check=True)
    if targets:
        table = pd.DataFrame(targets).set_index("measure")
        met = (table.measured <= table.target) != table.pop("at_least")
        print(f"\n{table.assign(met=met.map({True: 'met', False: 'MISSED'})).round(2).to_string()}")


main()
