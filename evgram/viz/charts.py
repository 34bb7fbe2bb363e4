"""The look that all figures share, and charts of small tables: lines, bands, bars and intervals."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from evgram.text import plain

if TYPE_CHECKING:
    import pandas as pd

GOOD, BAD, BETWEEN = "#2a9d3f", "#d7263d", "#f0b400"
CHANGES = {"corrected": GOOD, "spoiled": BAD, "still wrong": BETWEEN}
CHARACTER = 0.072  # the rough width of a character in a label, in inches
Size = tuple[float, float] | None  # a figure's width and height, in inches
CENTRED: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}


class Picture(Figure):
    """A figure with photographs, which shows itself in a notebook as a JPEG."""

    def _repr_jpeg_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="jpeg", pil_kwargs={"quality": 85, "subsampling": 0})
        return buffer.getvalue()


class Chart(Figure):
    """A figure of lines and flat colours, which shows itself in a notebook as a PNG."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def plot_lines(
    table: pd.DataFrame | pd.Series,
    title: str = "",
    unit: str = "",
    xscale: str = "linear",
    *,
    ax: Axes | None = None,
    size: Size = None,
) -> Figure:
    """Return a figure of each column of a table as a line.

    Parameters
    ----------
    table : pandas.DataFrame or pandas.Series
        Its index is the x axis. Missing values are left out.
    title, unit, xscale : str
        The chart's title, the label of the y axis, and the x axis's scale, such as "log".
    ax, size : matplotlib.axes.Axes and tuple of float, optional
        The axes to draw on, or else the new figure's width and height in inches. Every figure of
        evgram takes these two. One that has several panels puts them in the place of the axes.
    """
    figure, ax = _chart(title, ax, size)
    table = table.to_frame() if table.ndim == 1 else table
    for k, (name, column) in enumerate(table.items()):
        known = column.dropna()
        ax.plot(known.index, known, ".-" if len(known) < 25 else "-", color=colour_of(name, k))
    counted = table.index.dtype.kind == "i"
    ax.xaxis.set_major_locator(MaxNLocator(integer=counted, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.set(xlabel=table.index.name, ylabel=unit)
    if xscale != "linear":  # setting a scale also resets the ticks
        ax.set_xscale(xscale)
    ax.xaxis.set_major_formatter("{x:g}")
    if table.shape[1] > 1:
        _legend(ax, ax.lines, table.columns)
    return figure


def plot_bands(
    tables: Mapping[str, pd.DataFrame],
    title: str = "",
    xscale: str = "linear",
    *,
    ax: Axes | None = None,
    size: Size = None,
) -> Figure:
    """Return a figure of each table as a band from belief up to plausibility.

    Parameters
    ----------
    tables : mapping of str to pandas.DataFrame
        Each has the columns `belief` and `plausibility`. Its index is the x axis.
    title, xscale : str
        The chart's title, and the x axis's scale, such as "log".
    ax, size : optional
        As in `plot_lines`.
    """
    figure, ax = _chart(title, ax, size)
    for k, table in enumerate(tables.values()):
        bounds = table["belief"], table["plausibility"]
        ax.fill_between(table.index, *bounds, fc=(f"C{k}", 0.3), ec=f"C{k}")
        ax.set(xlabel=table.index.name, ylabel="belief to plausibility", xscale=xscale)
    ax.xaxis.set_major_formatter("{x:g}")
    _legend(ax, ax.collections, tables)
    return figure


def plot_bars(
    table: pd.DataFrame | pd.Series,
    title: str = "",
    unit: str = "",
    *,
    ax: Axes | None = None,
    size: Size = None,
) -> Figure:
    """Return a figure of each row of a table as a group of bars.

    Parameters
    ----------
    table : pandas.DataFrame or pandas.Series
        Its index names the groups, and each column is one bar of a group.
    title, unit : str
        The chart's title, and the label of the y axis.
    ax, size : optional
        As in `plot_lines`.
    """
    figure, ax = _chart(title, ax, size)
    table = table.to_frame() if table.ndim == 1 else table
    width = 0.8 / table.shape[1]
    for k, (name, column) in enumerate(table.items()):
        places = np.arange(len(table)) + (k + 0.5) * width - 0.4
        ax.bar(places, column, 0.9 * width, color=colour_of(name, k))
    names = [*map(str, table.index)]
    crowded = len(names) * max(map(len, names)) > 100
    turn: dict[str, Any] = {"rotation": 30, "ha": "right"} if crowded else {}
    ax.set_xticks(range(len(names)), names, parse_math=False, **turn)
    ax.axhline(0, color="0.2", lw=0.8)
    ax.grid(False, axis="x")
    ax.set_ylabel(unit)
    if table.shape[1] > 1:
        _legend(ax, ax.containers, table.columns)
    return figure


def plot_intervals(
    table: pd.DataFrame,
    name: str,
    title: str = "",
    unit: str = "",
    *,
    ax: Axes | None = None,
    size: Size = None,
) -> Figure:
    """Return a figure of each row of a table as a point on its interval.

    Parameters
    ----------
    table : pandas.DataFrame
        It has the columns `value`, `low` and `high`. Gains also have `over`, and get a line at 0.
    name : str
        A template for each row's name, filled from its columns, such as "{dataset}: {method}".
    title, unit : str
        The chart's title, and the label of the x axis.
    ax, size : optional
        As in `plot_lines`.
    """
    figure, ax = _chart(title, ax, size or (9, 1.1 + 0.27 * len(table)))
    rows, margin = np.arange(len(table)), ax.get_yaxis_transform()
    ax.hlines(rows, table["low"], table["high"], "C0", lw=5, alpha=0.35)
    ax.plot(table["value"], rows, "C0o")
    for row, value in enumerate(table["value"]):
        ax.text(1.07, row, f"{value:z.1f}", ha="right", va="center", transform=margin)
    if "over" in table:
        ax.axvline(0, color="0.2", lw=0.8)
    name_rows(ax, [name.format_map(row) for row in table.to_dict("records")])
    ax.set_xlabel(unit)
    return figure


def page(
    ax: Axes | None, size: tuple[float, float], kind: type[Figure] = Chart, **options: Any
) -> Any:
    """A new figure of this size. Or a part of the user's figure, in place of their axes."""
    if ax is None:
        usual: dict[str, Any] = {"dpi": 100, "layout": ConstrainedLayoutEngine(h_pad=0.08)}
        return kind(size, **usual | options)
    if (cell := ax.get_subplotspec()) is None:
        raise ValueError("This figure has several panels, so it needs axes from `subplots`.")
    part = ax.figure.add_subfigure(cell)
    ax.remove()
    return part


def grid(
    ax: Axes | None,
    size: tuple[float, float],
    count: int = 1,
    columns: int = 1,
    kind: type[Figure] = Chart,
    **options: Any,
) -> tuple[Any, list[Axes]]:
    """A `page`, and `count` panels on it. For a single panel, the user's axes serve as both."""
    if ax and count == 1:
        return ax, [ax]
    figure, rows = page(ax, size, kind, **options), -(-count // columns)
    return figure, [figure.add_subplot(rows, columns, n + 1) for n in range(count)]


def whole(part: Any) -> Figure:
    """The figure that holds these axes, or this `page`."""
    return part.get_figure(root=True)


def _chart(title: str, ax: Axes | None, size: Size) -> tuple[Figure, Axes]:
    ax = ax or page(None, size or (9, 3.4)).add_subplot()
    return whole(ax), chart_axes(ax, title)


def _legend(ax: Axes, handles: Iterable[Any], names: Iterable[Any]) -> None:
    """Beside a chart of ours, or inside axes that are a part of the user's figure."""
    if isinstance(ax.figure, Chart):
        add_legend(ax.figure, handles, names, loc="outside right upper")
    else:
        add_legend(ax, handles, names, loc="best")


def colour_of(name: Any, position: int) -> str:
    """A class of streets has its own colour in every chart. Other names take turns."""
    from evgram.scene.classes import known_class  # slow, and the plot of a mass does without it

    if isinstance(name, str) and (known := known_class(name)) and known.name == plain(name):
        return known.hex  # not for a synonym, or cars, trucks and buses would look alike
    return CHANGES.get(name, f"C{position}")


def titled(ax: Axes, title: str) -> Axes:
    """Give the axes a title. Like every text that may hold a user's names, it is not typeset."""
    ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    return ax


def chart_axes(ax: Axes, title: str = "") -> Axes:
    """Give the axes a title, a light grid and an open frame."""
    for label in ax.xaxis.label, ax.yaxis.label:
        label.set_parse_math(False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    return titled(ax, title)


def name_rows(ax: Axes, names: list[str]) -> None:
    """Name the rows 0, 1, ... of the y axis, from the top down."""
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)


def add_legend(figure: Any, handles: Iterable[Any], names: Iterable[Any], **style: Any) -> None:
    """Add a legend that shows every name as it is, even one that starts with _ or holds $."""
    for text in figure.legend(handles, map(str, names), frameon=False, **style).get_texts():
        text.set_parse_math(False)


def add_key(figure: Any, key: Mapping[str, Any], top: float | None = None, **style: Any) -> None:
    """Add a legend of named colours: at the foot, or with its top at this share of the height.

    Given axes in place of a figure, it goes below them and their labels.
    """
    usual: dict[str, Any] = {
        "loc": "outside lower center",
        "ncols": len(key) if len(key) < 12 else 8,
    }
    if top is not None:
        usual |= {"loc": "upper center", "bbox_to_anchor": (0.5, top), "fontsize": 9}
    elif isinstance(figure, Axes):
        usual = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
        usual["ncols"] = key_columns(key, figure)
        usual["borderaxespad"] = 3.5 if figure.get_xlabel() else 0.5
    usual |= {"columnspacing": 1, "handlelength": 1.2, "title_fontsize": 8}
    patches = [Patch(facecolor=colour, edgecolor="0.4", lw=0.5) for colour in key.values()]
    add_legend(figure, patches, key, **usual | style)


def key_columns(key: Mapping[str, Any], part: Any) -> int:
    """How many of these names fit beside each other, across a figure or its axes."""
    widest = 0.45 + CHARACTER * max(map(len, key), default=1)
    return min(len(key), int(0.95 * part.bbox.width / whole(part).dpi / widest)) or 1
