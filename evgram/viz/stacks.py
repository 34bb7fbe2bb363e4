"""Mass functions as bars of length 1, cut into their focal sets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from evgram.belief import Floats, Frame, Mass
from evgram.belief.io import shorten
from evgram.scene.classes import KITTI2015, UNIZG
from evgram.viz.palette import add_key, class_colours
from evgram.viz.picture import Chart

MAX_PIECES, MAX_KEYS = 12, 16
VISIBLE = 0.005  # a mass
CLASS_COLOURS = class_colours(UNIZG) | class_colours(KITTI2015)
CHARACTER = 0.072  # inches, about, at the size of the labels


def plot_stacks(masses: Mapping[str, Mass | str], title: str = "", key_rows: int = 1) -> Chart:
    """A bar for each mass function. A text stands where a rule has no result.

    `key_rows` keeps room for a legend that may grow.
    """
    figure = Chart((10, 1), dpi=100)
    ax = figure.add_axes((0.17, 0, 0.81, 1))
    ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    key = dict(list(draw_stacks(ax, masses).items())[:MAX_KEYS])
    columns = min(len(key), int(9.5 / (0.45 + CHARACTER * max(map(len, key), default=1)))) or 1
    bars, below = 0.36 * len(masses), 0.5 + 0.21 * max(-(-len(key) // columns), key_rows)  # inches
    figure.set_figheight(height := below + bars + (0.35 if title else 0.1))
    ax.set_position((0.17, below / height, 0.81, bars / height))
    top = 0.5, (below - 0.3) / height
    add_key(figure, key, ncols=columns, fontsize=9, loc="upper center", bbox_to_anchor=top)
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
            (_name(mass.frame, a), mass.focal[a], _blend(mass.frame, a, colours)) for a in sets
        ]
        for a, (name, width, colour) in zip(sets, pieces, strict=True):
            if width >= VISIBLE:
                key[a.bit_count(), name] = colour
        if rest := len(mass.focal) - len(sets):
            pieces.append((f"{rest} more sets", 1 - sum(w for _, w, _ in pieces), np.ones(3)))
        starts = np.cumsum([0, *(width for _, width, _ in pieces)])
        spans = np.column_stack([starts[:-1], np.diff(starts)]).tolist()
        ax.broken_barh(
            spans, (row - 0.4, 0.8), fc=[c for *_, c in pieces], ec="0.3", lw=0.4, clip_on=False
        )
        for start, (name, width, colour) in zip(starts, pieces, strict=False):
            number = f"{width:.4f}" if 0.995 <= width < 0.99995 else f"{width:.2f}"
            texts = f"{name} {number}", number
            if text := next((t for t in texts if len(t) * CHARACTER < width * inches), None):
                ink = "white" if colour @ [0.3, 0.6, 0.1] < 0.5 else "black"
                style: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}
                ax.text(start + width / 2, row, text, color=ink, size=9, **style)
    ax.set_yticks(range(len(masses)), [shorten(name, 22) for name in masses], parse_math=False)
    ax.set(xlim=(0, 1), ylim=(max(len(masses), 1) - 0.5, -0.5))
    ax.tick_params(left=False)
    ax.spines[["top", "right", "left"]].set_visible(False)
    return {name: key[size, name] for size, name in sorted(key)}


def _name(frame: Frame, bits: int) -> str:
    """A set of over three labels goes by what it lacks, if that is shorter."""
    lacking = frame.full ^ bits
    negated = lacking and bits.bit_count() > max(lacking.bit_count(), 3)
    return shorten(f"not {frame.describe(lacking)}" if negated else frame.describe(bits), 40)


def _blend(frame: Frame, bits: int, colours: Mapping[Any, str]) -> Floats:
    """The mean of the members' colours, paler as the set grows. ∅ is black, and Ω light grey."""
    if bits in (0, frame.full):
        return np.full(3, 0.92 if bits else 0.1)
    own = [to_rgb(colours.get(x, f"C{frame.index(x)}")) for x in frame.members(bits)]
    return 1 - (1 - np.mean(own, axis=0)) * (0.3 + 0.7 / len(own) ** 1.3)
