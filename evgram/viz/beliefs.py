"""Figures of mass functions, batches and networks."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evgram.belief import Floats, Frame, Mass, MassBatch, Network, ProductFrame
from evgram.belief.frame import Subset, check_same
from evgram.belief.io import MAX_ROWS, shorten
from evgram.viz.charts import (
    CENTRED,
    CHARACTER,
    Size,
    add_key,
    add_legend,
    colour_of,
    grid,
    key_columns,
    name_rows,
    page,
    titled,
    whole,
)

MAX_NODES = 400  # variables and mass functions in the drawing of a network
MAX_PIECES, MAX_KEYS = 12, 16  # focal sets in one stacked bar, and in the legend
VISIBLE = 0.005  # a smaller mass stays out of the legend


def plot_masses(
    masses: Mass | Mapping[str, Mass], *, ax: Axes | None = None, size: Size = None
) -> Figure:
    """Return bar charts of the focal sets' masses, and of each label's belief and plausibility.

    Parameters
    ----------
    masses : Mass or mapping of str to Mass
        One mass function, or several on the same frame to compare. The 20 heaviest focal sets
        and the 20 most plausible labels are drawn.
    ax, size : optional
        As in `plot_lines`.
    """
    named = {"": masses} if isinstance(masses, Mass) else dict(masses)
    frame = next(iter(named.values())).frame
    heaviest: dict[int, float] = {}
    for mass in named.values():
        check_same(frame, mass.frame)
        heaviest |= {a: m for a, m in mass.focal.items() if m > heaviest.get(a, 0)}
    sets = _heaviest(heaviest, MAX_ROWS)
    labels = _most_plausible(np.array([mass.contour() for mass in named.values()]).max(axis=0))

    height = 1.2 + max(len(sets), len(labels)) * (0.18 + 0.12 * len(named))
    figure = page(ax, size or (10, height))
    left, right = figure.subplots(1, 2)
    _draw_bars(left, [[mass.focal.get(a, 0) for a in sets] for mass in named.values()])
    _name_top_rows(left, map(frame.describe, sets), "Mass", len(heaviest))
    draw_intervals(right, list(named.values()), labels)
    if len(named) > 1:
        add_legend(figure, left.containers, named, loc="outside lower center", ncols=6)
    return whole(figure)


def draw_intervals(ax: Axes, masses: list[Mass], indices: Iterable[int]) -> None:
    """Draw the belief and the plausibility that each mass function gives to these labels."""
    frame = masses[0].frame
    labels = [frame.labels[i] for i in indices]
    _draw_bars(ax, [[mass.pl([label]) for label in labels] for mass in masses], alpha=0.3)
    _draw_bars(ax, [[mass.bel([label]) for label in labels] for mass in masses])
    _name_top_rows(ax, labels, "Belief (solid) and plausibility (pale)", len(frame))


def _draw_bars(ax: Axes, series: list[list[float]], alpha: float = 1) -> None:
    """Draw horizontal bars on a scale from 0 to 1, with one of each series in every row."""
    thickness = 0.8 / len(series)
    for k, values in enumerate(series):
        rows = np.arange(len(values)) + (k + 0.5) * thickness - 0.4
        ax.barh(rows, values, 0.9 * thickness, color=f"C{k}", alpha=alpha)
    ax.set_xlim(0, 1)
    ax.spines[["top", "right"]].set_visible(False)


def _name_top_rows(ax: Axes, names: Iterable[object], title: str, count: int) -> None:
    """Name the rows, and say in the title if they are fewer than the `count` that there are."""
    name_rows(ax, texts := [shorten(name, 36) for name in names])
    titled(ax, f"{title}: top {len(texts)} of {count:,}" if count > len(texts) else title)


def _heaviest(focal: Mapping[int, float], count: int) -> list[int]:
    """The `count` heaviest focal sets, with the small sets first."""
    sets = sorted(focal, key=focal.__getitem__, reverse=True)[:count]
    return sorted(sets, key=lambda bits: (bits.bit_count(), bits))


def _most_plausible(contour: Floats) -> list[int]:
    return sorted(np.argsort(-contour, kind="stable")[:MAX_ROWS])


def plot_batch(batch: MassBatch, *, ax: Axes | None = None, size: Size = None) -> Figure:
    """Draw each label's belief above its plausibility, with the items from left to right."""
    contour = (batch := batch.reshape(-1)).contour()
    shown = _most_plausible(contour.sum(axis=0))
    labels = [batch.frame.labels[i] for i in shown]
    rows = {"Belief": [batch.bel([label]) for label in labels], "Plausibility": contour.T[shown]}
    figure = page(ax, size or (10, 1.6 + 0.5 * len(labels)))
    axes = figure.subplots(2, sharex=True)
    smooth = "antialiased" if len(batch) > 800 else "nearest"
    for ax, (title, values) in zip(axes, rows.items(), strict=True):
        span = -0.5, max(len(batch), 1) - 0.5, len(labels) - 0.5, -0.5
        image = ax.imshow(
            values, "Blues", aspect="auto", interpolation=smooth, clim=(0, 1), extent=span
        )
        _name_top_rows(ax, labels, title, len(batch.frame))
    axes[1].set_xlabel("item")
    axes[1].xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(image, ax=axes, ticks=[0, 0.5, 1], pad=0.02)
    return whole(figure)


def plot_stacks(
    masses: Mapping[str, Mass | str],
    title: str = "",
    key_rows: int = 1,
    *,
    ax: Axes | None = None,
    size: Size = None,
) -> Figure:
    """Return a figure of each mass function as a bar of length 1, cut into its focal sets.

    A set's colour is a pale blend of its members'. ∅ is black and Ω is white with hatching.

    Parameters
    ----------
    masses : mapping of str to Mass or str
        A text stands in place of a bar, for example where a rule has no result.
    title : str
        The chart's title.
    key_rows : int
        The least number of rows to keep for the legend, so that a series of charts has one size.
    ax, size : optional
        As in `plot_lines`. On your own axes there is no legend.
    """
    if ax:
        draw_stacks(titled(ax, title), masses, {})
        return whole(ax)
    figure = page(None, size or (9, 1), layout=None)
    ax = titled(figure.add_axes((0.17, 0, 0.81, 1)), title)
    key = dict(list(draw_stacks(ax, masses, {}).items())[:MAX_KEYS])
    columns = key_columns(key, figure)
    bars, below = 0.36 * len(masses), 0.5 + 0.21 * max(-(-len(key) // columns), key_rows)  # inches
    above = 0.35 if title else 0.1
    bars = max(size[1] - below - above, 0.3) if size else bars
    figure.set_figheight(height := below + bars + above)
    ax.set_position((0.17, below / height, 0.81, bars / height))
    add_key(figure, key, top=(below - 0.3) / height, ncols=columns)
    return figure


def draw_stacks(
    ax: Axes, masses: Mapping[str, Mass | str], colours: Mapping[Any, str]
) -> dict[str, Floats]:
    """Draw the stacked bars, and return each focal set's colour by its name, small sets first."""
    inches, key = ax.bbox.width / ax.figure.dpi, dict[tuple[int, str], Floats]()
    for row, mass in enumerate(masses.values()):
        if isinstance(mass, str):
            ax.text(0.01, row, mass, va="center", style="italic", color="0.3", parse_math=False)
            continue
        pieces = []
        for bits in (sets := _heaviest(mass.focal, MAX_PIECES)):
            name, colour = _name(mass.frame, bits), _blend(mass.frame, bits, colours)
            pieces.append((name, mass.focal[bits], colour))
            if mass.focal[bits] >= VISIBLE:
                key[bits.bit_count(), name] = colour
        if rest := len(mass.focal) - len(pieces):
            pieces.append((f"{rest} more sets", 1 - sum(w for _, w, _ in pieces), np.ones(3)))
        _, widths, fills = zip(*pieces, strict=True)
        spans = list(zip(np.cumsum(widths) - widths, widths, strict=True))
        ax.broken_barh(spans, (row - 0.4, 0.8), fc=fills, ec="0.3", lw=0.4, clip_on=False)
        if mass.frame.full in sets:
            span = [spans[len(sets) - 1]]
            ax.broken_barh(span, (row - 0.4, 0.8), fc="none", lw=0, hatch="//", hatchcolor="0.85")
        for (start, _), (name, width, colour) in zip(spans, pieces, strict=True):
            number = f"{width:.4f}" if 0.995 <= width < 0.99995 else f"{width:.2f}"
            texts = f"{name} {number}", number
            if text := next((t for t in texts if len(t) * CHARACTER < width * inches), None):
                ink = "white" if colour @ [0.3, 0.6, 0.1] < 0.5 else "black"
                ax.text(start + width / 2, row, text, color=ink, size=9, **CENTRED)
    name_rows(ax, [shorten(name, 22) for name in masses])
    ax.set_xlim(0, 1)
    ax.tick_params(left=False)
    ax.spines[["top", "right", "left"]].set_visible(False)
    return {name: key[size, name] for size, name in sorted(key)}


def _name(frame: Frame, bits: int) -> str:
    """A set of over three labels is named by the labels that it lacks, if those are fewer."""
    lacking = frame.full ^ bits
    negated = lacking and bits.bit_count() > max(lacking.bit_count(), 3)
    return shorten(f"not {frame.describe(lacking)}" if negated else frame.describe(bits), 40)


def _blend(frame: Frame, bits: int, colours: Mapping[Any, str]) -> Floats:
    """The mean of the members' colours, paler as the set grows."""
    if bits in (0, frame.full):
        return np.full(3, 1.0 if bits else 0.1)
    own = [to_rgb(colours.get(x) or colour_of(x, frame.index(x))) for x in frame.members(bits)]
    return 1 - (1 - np.mean(own, axis=0)) * (0.3 + 0.7 / len(own) ** 1.3)


def plot_subsets(
    frame: ProductFrame, subsets: Mapping[str, Subset], *, ax: Axes | None = None, size: Size = None
) -> Figure:
    """Return a figure of sets of pairs, with a grid for each.

    Parameters
    ----------
    frame : ProductFrame
        A frame of two variables. The first runs across, and the second down.
    subsets : mapping of str to subset
        Subsets of that frame, by their titles.
    ax, size : optional
        As in `plot_lines`.
    """
    if len(frame.variables) != 2:
        raise ValueError(f"A grid shows two variables, not {len(frame.variables)}.")
    (across, columns), (down, rows) = frame.variables.items()
    size = size or (3.2 * len(subsets), 1.1 + 0.55 * len(rows))
    figure, axes = grid(ax, size, len(subsets), columns=len(subsets))
    for ax, (title, subset) in zip(axes, subsets.items(), strict=True):
        members = set(frame.members(frame.bits(subset)))
        inside = [[(x, y) in members for x in columns] for y in rows]
        ax.pcolor(inside, cmap=ListedColormap(["0.92", "C0"]), clim=(0, 1), ec="white", lw=3)
        ax.set_xticks(np.arange(len(columns)) + 0.5, map(str, columns), parse_math=False)
        ax.set_yticks(np.arange(len(rows)) + 0.5, map(str, rows), parse_math=False)
        titled(ax, title).set(xlabel=across, ylabel=down, ylim=(len(rows), 0), frame_on=False)
    return whole(figure)


def plot_network(network: Network, *, ax: Axes | None = None, size: Size = None) -> Figure:
    """Draw the hypergraph. Each mass function is a coloured band through its variables."""
    names, count = list(network.variables), len(network.variables) + len(network.masses)
    if not 0 < count <= MAX_NODES:
        raise ValueError(f"A drawing holds 1 to {MAX_NODES} variables and masses, not {count}.")
    links = np.zeros((count, count))
    for k, mass in enumerate(network.masses, len(names)):
        links[k, [names.index(name) for name in mass._joint.variables]] = 1
    places = _lay_out(links)
    low, high = places.min(axis=0) - [0.8, 0.5], places.max(axis=0) + np.array([0.8, 0.5])
    usual = tuple((high - low) * min(0.95, 14 / (high - low)[0]))
    ax = ax or page(None, size or usual, layout=None).add_axes((0, 0, 1, 1))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), frame_on=False, xticks=[], yticks=[])
    inches = min(np.divide(ax.bbox.size, high - low)) / ax.figure.dpi  # the length of one link
    for k, name in enumerate(network.names):
        hub = len(names) + k
        spokes = places[[n for end in np.flatnonzero(links[hub]).tolist() for n in (hub, end)]]
        ax.plot(*spokes.T, f"C{k % 10}", lw=30 * inches, alpha=0.25, solid_capstyle="round")
        x, y = places[hub]
        ax.text(x, y, shorten(name, 20), size=3 + 6 * inches, style="italic", **CENTRED)
    for name, (x, y) in zip(names, places, strict=False):
        box = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": "0.2"}
        ax.text(x, y, shorten(name, 20), size=3 + 8 * inches, bbox=box, **CENTRED)
    return whole(ax)


def _lay_out(links: Floats) -> Floats:
    """Places (nodes, 2) whose distances follow the paths between them, by stress majorisation."""
    from scipy.sparse.csgraph import shortest_path

    far = shortest_path(links, directed=False)
    far[np.isinf(far)] = far[np.isfinite(far)].max() / 2 + 2
    weight = np.divide(1, far**2, out=np.zeros_like(far), where=far > 0)
    spread = np.linalg.pinv(np.diag(weight.sum(axis=1)) - weight)
    centring = np.eye(len(far)) - 1 / len(far)
    sizes, directions = np.linalg.eigh(-centring @ far**2 @ centring / 2)
    places = np.random.default_rng(0).normal(0, 0.1, (len(far), 2))
    places += (directions * np.sqrt(np.abs(sizes)))[:, -2:]
    for _ in range(200):
        apart = np.linalg.norm(places[:, None] - places, axis=2)
        pull = weight * far / np.maximum(apart, 1e-9)
        places = spread @ (pull.sum(axis=1)[:, None] * places - pull @ places)
    return places @ np.linalg.eigh(places.T @ places)[1][:, ::-1]  # turned to lie horizontally


def class_colours(classes: Iterable[Any]) -> dict[str, str]:
    """The colours of a scene's classes, by their names."""
    return {member.name: member.hex for member in classes}
