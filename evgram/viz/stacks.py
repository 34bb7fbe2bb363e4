"""Mass functions as bars of length 1, cut into their focal sets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from evgram.belief import Floats, Frame, Mass
from evgram.belief.display import shorten
from evgram.datasets.classes import KITTI2015, UNIZG
from evgram.viz.palette import add_key, class_colours
from evgram.viz.picture import Chart

MAX_PIECES, MAX_KEYS = 12, 16
CLASS_COLOURS = class_colours(UNIZG) | class_colours(KITTI2015)
CHARACTER = 0.072  # inches, about, at the size of the labels


def plot_stacks(masses: Mapping[str, Mass | str], title: str = "") -> Chart:
    """A bar for each mass function. A text stands where a rule has no result."""
    height = 1.35 + 0.36 * len(masses)
    figure = Chart((10, height), dpi=100)
    ax = figure.add_axes((0.17, 0.95 / height, 0.81, 1 - 1.3 / height))
    ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    add_key(figure, dict(list(draw_stacks(ax, masses).items())[:MAX_KEYS]), ncols=8, fontsize=9)
    return figure


def draw_stacks(
    ax: Axes, masses: Mapping[str, Mass | str], colours: Mapping[Any, str] = CLASS_COLOURS
) -> dict[str, Floats]:
    """Draw the bars, and return each focal set's colour by its name. Small sets come first."""
    inches, key = ax.bbox.width / ax.figure.dpi, dict[tuple[int, str], Floats]()
    for row, mass in enumerate(masses.values()):
        if isinstance(mass, str):
            ax.text(0.01, row, mass, va="center", style="italic", color="0.3", parse_math=False)
            continue
        heaviest = sorted(mass.focal, key=mass.focal.__getitem__, reverse=True)[:MAX_PIECES]
        sets = sorted(heaviest, key=lambda bits: (bits.bit_count(), bits))
        pieces = [
            (shorten(mass.frame.describe(a), 40), mass.focal[a], _blend(mass.frame, a, colours))
            for a in sets
        ]
        key |= {(a.bit_count(), name): c for a, (name, _, c) in zip(sets, pieces, strict=True)}
        if rest := len(mass.focal) - len(sets):
            pieces.append((f"{rest} more sets", 1 - sum(w for _, w, _ in pieces), np.ones(3)))
        starts = np.cumsum([0, *(width for _, width, _ in pieces)])
        spans = np.column_stack([starts[:-1], np.diff(starts)]).tolist()
        ax.broken_barh(spans, (row - 0.4, 0.8), fc=[c for *_, c in pieces], ec="0.3", lw=0.4)
        for start, (name, width, colour) in zip(starts, pieces, strict=False):
            texts = f"{name} {width:.2f}", f"{width:.2f}"
            if text := next((t for t in texts if len(t) * CHARACTER < width * inches), None):
                ink = "white" if colour @ [0.3, 0.6, 0.1] < 0.5 else "black"
                style: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}
                ax.text(start + width / 2, row, text, color=ink, size=9, **style)
    ax.set_yticks(range(len(masses)), [shorten(name, 22) for name in masses], parse_math=False)
    ax.set(xlim=(0, 1), ylim=(len(masses) - 0.5, -0.5))
    ax.tick_params(left=False)
    ax.spines[["top", "right", "left"]].set_visible(False)
    return {name: key[size, name] for size, name in sorted(key)}


def _blend(frame: Frame, bits: int, colours: Mapping[Any, str]) -> Floats:
    """The mean of the members' colours, paler as the set grows. ∅ is black, and Ω light grey."""
    if bits in (0, frame.full):
        return np.full(3, 0.92 if bits else 0.1)
    own = [to_rgb(colours.get(x, f"C{frame.index(x)}")) for x in frame.members(bits)]
    return 1 - (1 - np.mean(own, axis=0)) * (0.3 + 0.7 / len(own) ** 1.3)
