"""Cells in a Jupyter kernel, each until its output has reached the client."""

import sys
import time

import nbformat
import pandas as pd
from measure import Target, run, yardstick
from nbclient import NotebookClient

CELLS = {
    "import": "import evgram as eg",
    "a mass function": "f = eg.Frame(['a', 'b']); m = eg.Mass(f, {'a': 0.6, f: 0.4}); m & m",
    "loading": "model, scene = eg.Model.load('unizg'), eg.datasets.load('unizg:test')[n]",
    "a parse, shown": "(parse := model.parse(scene))",
    "its table": "parse.table()",
    "its sources": "parse.plot_sources()",
    "its map": "parse.plot_map()",
    "Inspector": "eg.widgets.Inspector(scene, model)",
    "Annealer": "eg.widgets.Annealer(parse)",
    "FocalSlider": "eg.widgets.FocalSlider(parse)",
    "GammaSlider": "eg.widgets.GammaSlider(scene, model)",
    "Mixer": "eg.widgets.Mixer()",
}


def execute() -> list[float]:
    """Every cell twice, the second time on another frame."""
    sources = ["n = 7", *CELLS.values(), "n = 30", *CELLS.values()]
    book = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)])
    ends: list[float] = []
    NotebookClient(book, on_cell_executed=lambda **_: ends.append(time.perf_counter())).execute()
    return pd.Series(ends).diff().tolist()[1:]


def measure() -> tuple[pd.DataFrame, list[Target]]:
    y, seconds = yardstick(), [*map(float, run([sys.executable, __file__]).output.split())]
    columns = {"first (Y)": seconds[: len(CELLS)], "again (Y)": seconds[-len(CELLS) :]}
    return pd.DataFrame(columns, list(CELLS)) / y, []


if __name__ == "__main__":
    print(*execute())
