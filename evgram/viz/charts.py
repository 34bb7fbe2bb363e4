"""Charts of small tables: lines, bands, bars and intervals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FormatStrFormatter, MaxNLocator

from evgram.viz.palette import CHANGES
from evgram.viz.picture import Chart

if TYPE_CHECKING:
    import pandas as pd


def plot_lines(
    table: pd.DataFrame | pd.Series, title: str = "", unit: str = "", **axis: Any
) -> Chart:
    """A line for each column, along the index. `axis` takes such settings as xscale="log"."""
    figure, ax = _chart(title, 3.4)
    table = table.to_frame() if table.ndim == 1 else table
    for name, column in table.items():
        known = column.dropna()
        ax.plot(known.index, known, ".-" if len(known) < 25 else "-", label=str(name))
    ax.xaxis.set_major_locator(
        MaxNLocator(integer=table.index.dtype.kind == "i", steps=[1, 2, 5, 10], min_n_ticks=1)
    )
    ax.set(xlabel=table.index.name, ylabel=unit, **axis)
    ax.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    if table.shape[1] > 1:
        _legend(figure, ax)
    return figure


def plot_bands(tables: Mapping[str, pd.DataFrame], title: str = "", **axis: Any) -> Chart:
    """For each table, a band along the index from its `belief` up to its `plausibility`."""
    figure, ax = _chart(title, 3.4)
    for k, (name, table) in enumerate(tables.items()):
        bounds = table["belief"], table["plausibility"]
        ax.fill_between(table.index, *bounds, fc=(f"C{k}", 0.3), ec=f"C{k}", label=name)
        ax.set(xlabel=table.index.name, ylabel="belief to plausibility", **axis)
    ax.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    _legend(figure, ax)
    return figure


def plot_bars(table: pd.DataFrame | pd.Series, title: str = "", unit: str = "") -> Chart:
    """A group of bars for each row, and in it a bar for each column."""
    figure, ax = _chart(title, 3.4)
    table = table.to_frame() if table.ndim == 1 else table
    width = 0.8 / table.shape[1]
    for k, (name, column) in enumerate(table.items()):
        places = np.arange(len(table)) + (k + 0.5) * width - 0.4
        ax.bar(places, column, 0.9 * width, label=str(name), color=CHANGES.get(name, f"C{k}"))
    names = [*map(str, table.index)]
    crowded = len(names) * max(map(len, names)) > 100
    turn: dict[str, Any] = {"rotation": 30, "ha": "right"} if crowded else {}
    ax.set_xticks(range(len(names)), names, parse_math=False, **turn)
    ax.axhline(0, color="0.2", lw=0.8)
    ax.grid(False, axis="x")
    ax.set_ylabel(unit)
    if table.shape[1] > 1:
        _legend(figure, ax)
    return figure


def plot_intervals(table: pd.DataFrame, name: str, title: str = "", unit: str = "") -> Chart:
    """Each row's `value`, on a line from its `low` to its `high`. `name` is like "{method}"."""
    figure, ax = _chart(title, 1.1 + 0.27 * len(table))
    labels = [name.format_map(row) for row in table.to_dict("records")]
    rows = np.arange(len(table))
    ax.hlines(rows, table["low"], table["high"], "C0", lw=5, alpha=0.35)
    ax.plot(table["value"], rows, "C0o")
    for row, value in enumerate(table["value"].round(1) + 0.0):
        ax.text(
            1.07, row, f"{value:.1f}", ha="right", va="center", transform=ax.get_yaxis_transform()
        )
    if "over" in table:  # these are gains
        ax.axvline(0, color="0.2", lw=0.8)
    ax.set_yticks(rows, labels, parse_math=False)
    ax.set(xlabel=unit, ylim=(len(table) - 0.5, -0.5))
    return figure


def tidy_axes(ax: Axes, title: str = "") -> Axes:
    """The look that all charts share."""
    ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    for label in ax.xaxis.label, ax.yaxis.label:
        label.set_parse_math(False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    return ax


def _legend(figure: Chart, ax: Axes) -> None:
    """Matplotlib would leave out a name that starts with _, and typeset one that holds $."""
    drawn: list[Any] = [*(ax.containers or ax.collections or ax.lines)]
    names = [str(artist.get_label()) for artist in drawn]
    legend = figure.legend(drawn, names, loc="outside right upper", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _chart(title: str, height: float) -> tuple[Chart, Axes]:
    figure = Chart((9, height), dpi=100, layout=ConstrainedLayoutEngine(h_pad=0.08))
    return figure, tidy_axes(figure.add_subplot(), title)
