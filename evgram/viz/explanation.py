"""The figure that answers "why this label?"."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from evgram.belief.transforms import alone
from evgram.pictures import tint
from evgram.viz.charts import tidy_axes
from evgram.viz.palette import BAD, GOOD, add_key, class_colours, outline, thin
from evgram.viz.picture import Picture
from evgram.viz.stacks import draw_stacks

if TYPE_CHECKING:
    from evgram.probes import Explanation

MAX_RULES = 9


def plot_explanation(why: Explanation) -> Picture:
    """The pixel and its object, the sources, the rules, and the belief before and after.

    The first two axes show the image and the labels, and take the scene's pixels as coordinates.
    """
    parse, figure = why.parse, Picture((11, 8.4), dpi=100)
    image, own = thin(parse.scene.image, 700), thin(parse.objects, 700) == why.object
    shown = {
        f"Row {why.row}, column {why.column}, and its object": image,
        "The labels": tint(image, parse.classes.palette[thin(parse.labels, 700)]),
    }
    rows, columns = parse.scene.shape
    for k, (title, picture) in enumerate(shown.items()):
        ax = figure.add_axes((0.01 + k / 2, 0.76, 0.48, 0.2), xticks=[], yticks=[])
        ax.imshow(outline(picture, own), extent=(-0.5, columns - 0.5, rows - 0.5, -0.5))
        ax.plot(why.column, why.row, "o", mfc="yellow", mec="black", scalex=False, scaley=False)
        ax.set_title(title, loc="left", fontsize=11)
    colours = class_colours(parse.classes)
    add_key(figure, colours, loc="upper center", bbox_to_anchor=(0.5, 0.765), fontsize=9)
    figure.text(0.01, 0.69, repr(why), size=11, weight="bold", parse_math=False)

    ax = figure.add_axes((0.085, 0.05, 0.435, 0.585))
    ax.set_title("Each source's masses, at this segment", loc="left", fontsize=11)
    draw_stacks(ax, why.sources, colours)
    _rules(figure.add_axes((0.78, 0.375, 0.2, 0.26)), why)
    _beliefs(figure.add_axes((0.64, 0.05, 0.34, 0.22)), why)
    return figure


def _rules(ax: Axes, why: Explanation) -> None:
    weights = why.rules.head(MAX_RULES).sort_values()
    tidy_axes(ax).barh(range(len(weights)), weights, color=np.where(weights > 0, GOOD, BAD))
    ax.set_yticks(range(len(weights)), weights.index, size=9, parse_math=False)
    ax.axvline(0, color="0.2", lw=0.8)
    ax.grid(False, axis="y")
    title = f"Rules for {why.label} (green) and {why.rival} (red)"
    ax.set_title(title, loc="right", fontsize=11, parse_math=False)
    ax.set_xlabel("weight", labelpad=0)


def _beliefs(ax: Axes, why: Explanation) -> None:
    """Of the label, and the three other classes that are most plausible."""
    names = why.parse.classes.names
    rank = np.maximum(why.before.contour(), why.after.contour()) + np.equal(names, why.label)
    shown = np.argsort(-rank, kind="stable")[:4]
    tidy_axes(ax, "Belief (solid) and plausibility (pale)")
    for k, (name, mass) in enumerate({"before context": why.before, "after": why.after}.items()):
        rows = np.arange(len(shown)) + 0.4 * k - 0.2
        ax.barh(rows, mass.contour()[shown], 0.36, color=f"C{k}", alpha=0.3)
        ax.barh(rows, mass._expect(alone)[shown], 0.36, color=f"C{k}", label=name)
    ax.set_yticks(range(len(shown)), [names[c] for c in shown], parse_math=False)
    ax.set(xlim=(0, 1), ylim=(len(shown) - 0.5, -0.5))
    ax.grid(False, axis="y")
    ax.legend(loc="lower right", fontsize=9)
