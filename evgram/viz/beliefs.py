"""Figures of mass functions, batches and networks."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator
from scipy.sparse.csgraph import shortest_path

from evgram.belief import Floats, Mass, MassBatch, Network, ProductFrame
from evgram.belief.frame import Subset, check_same
from evgram.belief.io import MAX_ROWS, shorten
from evgram.belief.transforms import alone
from evgram.viz.picture import Chart

MAX_NODES = 400  # variables and mass functions in a drawing


def plot_masses(masses: Mass | Mapping[str, Mass]) -> Chart:
    """The heaviest focal sets, and the most plausible labels. A mapping compares several."""
    named = {"": masses} if isinstance(masses, Mass) else dict(masses)
    frame = next(iter(named.values())).frame
    heaviest: dict[int, float] = {}
    for mass in named.values():
        check_same(frame, mass.frame)
        heaviest |= {a: m for a, m in mass.focal.items() if m > heaviest.get(a, 0)}
    sets = sorted(heaviest, key=heaviest.__getitem__, reverse=True)[:MAX_ROWS]
    sets.sort(key=lambda bits: (bits.bit_count(), bits))
    contours = [mass.contour() for mass in named.values()]
    labels = np.sort(np.argsort(-np.max(contours, axis=0), kind="stable")[:MAX_ROWS])

    height = 1.2 + max(len(sets), len(labels)) * (0.18 + 0.12 * len(named))
    figure = Chart((10, height), dpi=100, layout="constrained")
    left, right = figure.subplots(1, 2)
    thickness = 0.8 / len(named)
    for k, (mass, contour) in enumerate(zip(named.values(), contours, strict=True)):
        shift, bar = (k + 0.5) * thickness - 0.4, {"height": 0.9 * thickness, "color": f"C{k}"}
        left.barh(np.arange(len(sets)) + shift, [mass.focal.get(a, 0) for a in sets], **bar)
        rows = np.arange(len(labels)) + shift
        right.barh(rows, contour[labels], alpha=0.3, **bar)
        right.barh(rows, mass._expect(alone)[labels], **bar)
    _name_rows(left, map(frame.describe, sets), "Mass", len(heaviest))
    title = "Belief (solid) and plausibility (pale)"
    _name_rows(right, (frame.labels[i] for i in labels), title, len(frame))
    for ax in left, right:
        ax.set_xlim(0, 1)
        ax.spines[["top", "right"]].set_visible(False)
    if len(named) > 1:
        legend = figure.legend(
            left.containers, map(str, named), loc="outside lower center", ncols=6, frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def plot_batch(batch: MassBatch) -> Chart:
    """Each label's belief above its plausibility, with the items from left to right."""
    bel, pl = batch._expect(alone), batch.contour()
    labels = np.sort(np.argsort(-pl.mean(axis=0), kind="stable")[:MAX_ROWS])
    figure = Chart((10, 1.6 + 0.5 * len(labels)), dpi=100, layout="constrained")
    axes = figure.subplots(2, sharex=True)
    for ax, values, title in zip(axes, (bel, pl), ("Belief", "Plausibility"), strict=True):
        smooth = "antialiased" if len(batch) > 800 else "nearest"
        shown = ax.imshow(
            values.T[labels], "Blues", aspect="auto", interpolation=smooth, clim=(0, 1)
        )
        _name_rows(ax, (batch.frame.labels[i] for i in labels), title, len(batch.frame))
    axes[1].set_xlabel("item")
    axes[1].xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(shown, ax=axes, ticks=[0, 0.5, 1], pad=0.02)
    return figure


def _name_rows(ax: Axes, names: Iterable[object], title: str, count: int) -> None:
    texts = [shorten(name, 36) for name in names]
    ax.set_yticks(range(len(texts)), texts, parse_math=False)
    ax.set_ylim(len(texts) - 0.5, -0.5)
    ax.set_title(title + f": top {len(texts)} of {count:,}" * (count > len(texts)), loc="left")


def plot_network(network: Network) -> Chart:
    """The hypergraph. Each mass function is a coloured band through the variables of its frame."""
    names, count = list(network.variables), len(network.variables) + len(network.masses)
    if not 0 < count <= MAX_NODES:
        raise ValueError(f"A drawing holds 1 to {MAX_NODES} variables and masses, not {count}.")
    links = np.zeros((count, count))
    for k, mass in enumerate(network.masses, len(names)):
        links[k, [names.index(name) for name in mass._joint.variables]] = 1
    places = _lay_out(links)
    span = np.ptp(places, axis=0) + np.array([1.6, 1])
    inches = min(0.95, 14 / span[0])  # for one link
    figure = Chart(tuple(inches * span), dpi=100)
    ax = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
    centre = (places.max(axis=0) + places.min(axis=0)) / 2
    ax.set(xlim=centre[0] + span[0] * np.r_[-0.5, 0.5], ylim=centre[1] + span[1] * np.r_[-0.5, 0.5])
    text: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}
    for k, name in enumerate(network.names):
        hub = len(names) + k
        spokes = places[[n for end in np.flatnonzero(links[hub]).tolist() for n in (hub, end)]]
        ax.plot(*spokes.T, f"C{k % 10}", lw=30 * inches, alpha=0.25, solid_capstyle="round")
        x, y = places[hub]
        ax.text(x, y, shorten(name, 20), size=3 + 6 * inches, style="italic", **text)
    for name, (x, y) in zip(names, places, strict=False):
        box = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": "0.2"}
        ax.text(x, y, shorten(name, 20), size=3 + 8 * inches, bbox=box, **text)
    return figure


def _lay_out(links: Floats) -> Floats:
    """Places (nodes, 2) whose distances follow the paths between them, by stress majorisation."""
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
    return places @ np.linalg.eigh(places.T @ places)[1][:, ::-1]  # the long way lies across


def plot_subsets(frame: ProductFrame, subsets: Mapping[str, Subset]) -> Chart:
    """Sets of pairs as grids: the first variable runs across, and the second down."""
    if len(frame.variables) != 2:
        raise ValueError(f"A grid shows two variables, not {len(frame.variables)}.")
    (across, columns), (down, rows) = frame.variables.items()
    figure = Chart((3.2 * len(subsets), 1.1 + 0.55 * len(rows)), dpi=100, layout="constrained")
    axes = figure.subplots(1, len(subsets), squeeze=False)[0]
    for ax, (title, subset) in zip(axes, subsets.items(), strict=True):
        members = set(frame.members(frame.bits(subset)))
        inside = [[(x, y) in members for x in columns] for y in rows]
        ax.pcolor(inside, cmap=ListedColormap(["0.92", "C0"]), clim=(0, 1), ec="white", lw=3)
        ax.set_xticks(np.arange(len(columns)) + 0.5, map(str, columns), parse_math=False)
        ax.set_yticks(np.arange(len(rows)) + 0.5, map(str, rows), parse_math=False)
        ax.set(xlabel=across, ylabel=down, ylim=(len(rows), 0), frame_on=False)
        ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    return figure
