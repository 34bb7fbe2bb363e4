"""Figures of a grammar, of the parse graph that it gave, and of the reasons for one label."""

from collections.abc import Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from evgram.grammar import Grammar
from evgram.grammar.rules import subclasses_of
from evgram.parse import Parse
from evgram.probes import Explanation
from evgram.scene.scene import resample
from evgram.scene.segments import sum_by
from evgram.sheet import outline, tint
from evgram.viz.beliefs import class_colours, draw_intervals, draw_stacks
from evgram.viz.charts import BAD, CENTRED, GOOD, Chart, Picture, add_key, chart_axes, titled
from evgram.viz.scenes import panels, thin

LEVELS = "scene (And)", "objects (Or)", "subclasses (And)", "segments"
MAX_RULES = 9  # in an explanation

Branch = tuple[str, str, list[tuple[str, str]]]  # a name, a colour, and subclasses with their parts


def plot_and_or(grammar: Grammar, names: Sequence[str] | None = None) -> Figure:
    """Return a figure of a grammar's And/Or graph. Dashed lines lead to alternatives.

    Parameters
    ----------
    grammar : Grammar
        The grammar, such as ``model.grammar``.
    names : sequence of str, optional
        The classes whose branches are drawn. By default, all are.
    """
    colours = class_colours(grammar.classes)
    branches = [
        (name, colours[name], [(subclass, "segments") for subclass in subclasses_of(grammar, name)])
        for name in names or grammar.classes.names
    ]
    return _tree(branches, "--")


def plot_parse_tree(parse: Parse, count: int = 8) -> Figure:
    """Return a figure of the tree that a parse chose from the And/Or graph.

    Parameters
    ----------
    parse : Parse
        A parse by the method "evidential".
    count : int
        The most objects to draw. Half are the largest things, and half the largest stuff.
    """
    sizes, colours = np.bincount(parse.require_graph().objects), class_colours(parse.classes)
    largest = parse.table().sort_values("pixels").groupby("thing").tail(count // 2)[::-1]
    branches = [
        (f"{name}\nobject {n}", colours[name], [(subclass, f"{sizes[n - 1]}\nsegments")])
        for n, name, subclass in largest[["class", "subclass"]].itertuples()
    ]
    return _tree(branches, "-")


def _tree(branches: list[Branch], subclass_line: str) -> Chart:
    width = sum(len(leaves) for _, _, leaves in branches)
    figure = Chart((min(1.6 + 1.15 * width, 16), 3.6), dpi=100, layout="constrained")
    ax = figure.add_subplot(frameon=False, xticks=[], xlim=(-0.6, width - 0.4), ylim=(3.4, -0.3))
    ax.set_yticks(range(len(LEVELS)), LEVELS, color="0.4")
    ax.tick_params(left=False)

    def node(text: str, x: float, level: int, above: float, colour: str, line: str = "-") -> None:
        ax.plot([above, x], [max(level - 1, 0), level], line, color="0.5", lw=1)
        box = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": colour, "lw": 2}
        ax.text(x, level, text, bbox=box, size=9, **CENTRED)

    root, x = (width - 1) / 2, 0
    node("scene", root, 0, root, "0.2")
    for name, colour, leaves in branches:
        node(name, middle := x + (len(leaves) - 1) / 2, 1, root, colour)
        for subclass, parts in leaves:
            node(subclass, x, 2, middle, colour, subclass_line)
            node(parts, x, 3, x, colour)
            x += 1
    return figure


def plot_parse_graph(parse: Parse) -> Figure:
    """Return a figure of each object as a node on the image, linked to those that it touches.

    Parameters
    ----------
    parse : Parse
        A parse by the method "evidential".
    """
    graph, segments = parse.require_graph(), parse.segments
    title = f"{len(graph)} objects, and the {len(graph.pairs)} relations between those that touch"
    figure, (ax,) = panels([title], parse.scene.shape, parse.classes, columns=1)
    image, colours = thin(parse.scene.image), parse.classes.palette[parse.object_classes]
    objects = graph.objects[resample(segments.ids, image.shape[:2])]
    ax.imshow(outline(tint(image, colours[objects]), objects) // 2 + 127)
    centres = sum_by(graph.objects, segments.centre, len(graph), segments.area)
    centres /= np.bincount(graph.objects, segments.area)[:, None]
    centres *= image.shape[0] / segments.ids.shape[0]
    ax.add_collection(LineCollection(list(centres[graph.pairs]), colors="0.2", lw=0.7))
    ax.scatter(centres[:, 0], centres[:, 1], 70, colours / 255, edgecolors="black", zorder=3)
    return figure


def plot_explanation(why: Explanation) -> Picture:
    """Draw the pixel and its object, the sources, the rules, and the belief before and after."""
    parse, figure = why.parse, Picture((11, 8.4), dpi=100)
    image, own = thin(parse.scene.image, 700), thin(parse.objects, 700) == why.object
    shown = {
        f"Row {why.row}, column {why.column}, and its object": image,
        "The labels": tint(image, parse.classes.palette[thin(parse.labels, 700)]),
    }
    rows, columns = parse.scene.shape  # these two axes count the scene's pixels, for `Inspector`
    for k, (title, picture) in enumerate(shown.items()):
        ax = titled(figure.add_axes((0.01 + k / 2, 0.76, 0.48, 0.2), xticks=[], yticks=[]), title)
        ax.imshow(outline(picture, own), extent=(-0.5, columns - 0.5, rows - 0.5, -0.5))
        ax.plot(why.column, why.row, "o", mfc="yellow", mec="black", scalex=False, scaley=False)
    add_key(figure, colours := class_colours(parse.classes), top=0.765)
    figure.text(0.01, 0.69, repr(why), size=11, weight="bold", parse_math=False)

    ax = figure.add_axes((0.085, 0.05, 0.435, 0.585))
    draw_stacks(titled(ax, "Each source's masses, at this segment"), why.sources, colours)

    weights = why.rules.head(MAX_RULES).sort_values()
    ax = chart_axes(figure.add_axes((0.78, 0.375, 0.2, 0.26)))
    ax.barh(range(len(weights)), weights, color=np.where(weights > 0, GOOD, BAD))
    ax.set_yticks(range(len(weights)), weights.index, size=9, parse_math=False)
    ax.axvline(0, color="0.2", lw=0.8)
    ax.grid(False, axis="y")
    title = f"Rules for {why.label} (green) and {why.rival} (red)"
    ax.set_title(title, loc="right", fontsize=11, parse_math=False)
    ax.set_xlabel("weight", labelpad=0)

    rank = np.maximum(why.before.contour(), why.after.contour())
    rank += np.equal(parse.classes.names, why.label)  # the label comes first
    ax = figure.add_axes((0.64, 0.05, 0.34, 0.22))
    draw_intervals(ax, [why.before, why.after], np.argsort(-rank, kind="stable")[:4])
    ax.legend(ax.containers[2:], ["before context", "after"], loc="lower right", fontsize=9)
    return figure
