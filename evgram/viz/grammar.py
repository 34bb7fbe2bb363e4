"""Figures of a grammar, of the parse graph that it gave, and of the reasons for one label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from evgram.belief import Consonant
from evgram.grammar import Grammar, Node, ParseGraph
from evgram.grammar.graph import Graph
from evgram.grammar.values import among
from evgram.parse import Parse
from evgram.probes import Explanation
from evgram.scene import VOID, sum_by
from evgram.sheet import outline, tint
from evgram.viz.beliefs import class_colours, draw_intervals, draw_stacks
from evgram.viz.charts import (
    BAD,
    CENTRED,
    GOOD,
    Picture,
    Size,
    add_key,
    chart_axes,
    page,
    titled,
    whole,
)
from evgram.viz.scenes import panels, thin

MAX_RULES = 9  # in an explanation
PART, ALTERNATIVE, OPTIONAL = "-", "--", ":"  # the styles of lines


class _Branch(NamedTuple):
    name: str  # which gives it its colour
    note: str = ""
    line: str = PART  # from the node above
    below: Sequence[_Branch] = ()

    @property
    def width(self) -> int:
        return sum(one.width for one in self.below) or 1

    @property
    def depth(self) -> int:
        return 1 + max((one.depth for one in self.below), default=0)


def plot_and_or(
    grammar: Grammar,
    names: Sequence[str] | None = None,
    *,
    ax: Axes | None = None,
    size: Size = None,
) -> Figure:
    """Return a figure of a grammar's And/Or graph, unfolded into a tree.

    Solid lines lead to parts, dotted lines to optional parts, and dashed lines to alternatives.

    Parameters
    ----------
    grammar : Grammar
        The grammar, such as ``model.grammar``.
    names : sequence of str, optional
        The classes or wholes whose branches are drawn. By default, all are.
    ax, size : optional
        As in `plot_lines`.
    """
    symbols = grammar.symbols

    def branch(name: str, line: str = PART) -> _Branch:
        kinds = {**grammar.subclasses, **grammar.either}.get(name, ())
        below = [branch(kind, ALTERNATIVE) for kind in kinds]
        if made := grammar.wholes.get(name):
            below += [*map(branch, made.parts), *(branch(x, OPTIONAL) for x in made.optional)]
        note = "(And)" if made else "(Or)" if kinds else ""
        return _Branch(name, note, line, below or [_Branch("segments")])

    roots = names or dict.fromkeys(path[0][0] for path in symbols.paths)
    return _tree(grammar, [branch(among(name, symbols.names)) for name in roots], ax, size)


def plot_parse_tree(
    parse: Parse | ParseGraph, count: int = 8, *, ax: Axes | None = None, size: Size = None
) -> Figure:
    """Return a figure of the tree that a parse chose, with the belief in each node's name.

    Parameters
    ----------
    parse : Parse or ParseGraph
        A parse by the method "evidential", or the result of `search`.
    count : int
        The most roots to draw. The largest wholes, things and stuff are taken in turn.
    ax, size : optional
        As in `plot_lines`.
    """
    graph = parse.require_graph() if isinstance(parse, Parse) else parse
    roots = parse.tree if isinstance(parse, Parse) else graph.tree()
    grammar, area = graph.problem.grammar, graph.problem.segments.area
    groups: dict[bool | None, list[Node]] = {}
    for root in sorted(roots, key=lambda node: -area[node.segments].sum()):
        kind = None if root.parts else grammar.symbols.observable[root.name].thing
        groups.setdefault(kind, []).append(root)
    turns = sorted(
        ((turn, root) for group in groups.values() for turn, root in enumerate(group)),
        key=lambda ranked: (ranked[0], not ranked[1].parts),
    )

    def branch(node: Node) -> _Branch:
        n = len(node.segments)
        below = [*map(branch, node.parts)] or [_Branch(str(n), "segment" + "s" * (n > 1))]
        return _Branch(node.name, f"Bel {node.mass.bel(node.name):.2f}", PART, below)

    shown = sorted((root for _, root in turns[:count]), key=lambda root: root.segments[0])
    return _tree(grammar, [*map(branch, shown)], ax, size)


def _tree(grammar: Grammar, branches: list[_Branch], given: Axes | None, size: Size) -> Figure:
    scene, colours = _Branch("scene", below=branches), class_colours(grammar.classes)
    size = size or (min(0.6 + 1.05 * scene.width, 16), 0.9 * scene.depth)
    ax = given or page(None, size).add_subplot()
    ax.set_axis_off()
    points = min(9, 11 * ax.bbox.width / ax.figure.dpi / scene.width)
    ax.set(xlim=(-0.1, scene.width + 0.1), ylim=(scene.depth - 0.6, -0.3))

    def draw(node: _Branch, left: int, level: int, above: float, colour: str) -> None:
        x, colour = left + node.width / 2, colours.get(node.name, colour)
        ax.plot([above, x], [max(level - 1, 0), level], node.line, color="0.5", lw=1)
        box = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": colour, "lw": 2}
        text = f"{node.name}\n{node.note}".strip()
        ax.text(x, level, text, bbox=box, size=points, **CENTRED)
        for one in node.below:
            draw(one, left, level + 1, x, colour)
            left += one.width

    draw(scene, 0, 0, scene.width / 2, "0.3")
    return whole(ax)


def plot_parse_graph(parse: Parse, *, ax: Axes | None = None, size: Size = None) -> Figure:
    """Return a figure of each object as a node on the image, linked to those that it touches.

    Parameters
    ----------
    parse : Parse
        A parse by the method "evidential".
    ax, size : optional
        As in `plot_lines`.
    """
    segments, count = parse.require_graph().problem.segments, len(parse.object_classes)
    objects = parse.segment_objects % (count + 1)  # what is void comes last
    coarse = Graph.of(segments).coarsen(objects)
    pairs = np.column_stack([coarse.source, coarse.target])
    pairs = pairs[(coarse.source < coarse.target) & (coarse.target < count)]
    title = f"{count} objects, and the {len(pairs)} relations between those that touch"
    figure, (ax,) = panels([title], parse.scene.shape, ax, size, parse.classes, columns=1)
    image, palette = thin(parse.scene.image), parse.classes.palette
    ax.imshow(outline(tint(image, palette[thin(parse.labels)]), thin(parse.objects)) // 2 + 127)
    centres = sum_by(objects, segments.centre, count + 1, segments.area)[:count]
    centres /= np.bincount(objects, segments.area)[:count, None]
    centres *= image.shape[0] / parse.segments.ids.shape[0]
    ax.add_collection(LineCollection(list(centres[pairs]), colors="0.2", lw=0.7))
    colours = palette[np.where(parse.unknown_objects, VOID, parse.object_classes)] / 255
    ax.scatter(centres[:, 0], centres[:, 1], 70, colours, edgecolors="black", zorder=3)
    return figure


def plot_explanation(why: Explanation, *, ax: Axes | None = None, size: Size = None) -> Figure:
    """Draw the pixel and its object, the sources, the rules, and the belief before and after."""
    parse, figure = why.parse, page(ax, size or (11, 8.4), Picture, layout=None)
    weighed = parse.paint(why.weighed)
    image, own = thin(parse.scene.image, 700), thin(weighed, 700)
    shown = {
        f"Row {why.row}, column {why.column}, and what is weighed": image,
        "The labels": tint(image, parse.classes.palette[thin(parse.labels, 700)]),
    }
    rows, columns = parse.scene.shape
    for k, (title, picture) in enumerate(shown.items()):
        ax = titled(figure.add_axes((0.01 + k / 2, 0.76, 0.48, 0.2), xticks=[], yticks=[]), title)
        ax.imshow(outline(picture, own), extent=(-0.5, columns - 0.5, rows - 0.5, -0.5))
        ax.plot(why.column, why.row, "o", mfc="yellow", mec="black", scalex=False, scaley=False)
    add_key(figure, colours := class_colours(parse.classes), top=0.765)
    figure.text(0.01, 0.69, repr(why), size=10, wrap=True, parse_math=False)

    ax = figure.add_axes((0.085, 0.05, 0.435, 0.585))
    logs = parse.fusion.log_contours.items()
    counted = {
        name: Consonant.from_log(parse.classes.frame, x[[why.segment]])[0] for name, x in logs
    }
    draw_stacks(titled(ax, "Each source's masses here, once discounted"), counted, colours)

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
    return whole(figure)
