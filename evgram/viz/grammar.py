"""Figures of a grammar and of a parse graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection

from evgram.grammar.rules import subclasses_of
from evgram.pictures import tint
from evgram.scene.scene import resample
from evgram.scene.segments import sum_by
from evgram.viz.palette import class_colours, outline, thin
from evgram.viz.picture import Chart, Picture
from evgram.viz.plots import panels

if TYPE_CHECKING:
    from evgram.grammar import Grammar
    from evgram.parse import Parse

LEVELS = "scene (And)", "objects (Or)", "subclasses (And)", "segments"


class Branch(NamedTuple):
    name: str
    colour: str
    leaves: Sequence[tuple[str, str]]  # a subclass, and what it is made of


def plot_and_or(grammar: Grammar, names: Sequence[str] | None = None) -> Chart:
    """The And/Or graph, or its branches for these classes. Dashed lines are alternatives."""
    colours = class_colours(grammar.classes)
    branches = [
        Branch(name, colours[name], [(sub, "segments") for sub in subclasses])
        for name in names or grammar.classes.names
        for subclasses in [subclasses_of(grammar, name)]
    ]
    return _tree(branches, "--")


def plot_parse_tree(parse: Parse, count: int = 8) -> Chart:
    """What the parse chose from the And/Or graph, for its largest things and its largest stuff."""
    table, colours = parse.table().sort_values("pixels"), class_colours(parse.classes)
    table["segments"] = np.bincount(parse.require_graph().objects)[table.index - 1]
    branches = [
        Branch(f"{name}\nobject {n}", colours[name], [(sub, f"{size}\nsegments")])
        for n, (name, sub, size) in table.groupby("thing")
        .tail(count // 2)[::-1][["class", "subclass", "segments"]]
        .iterrows()
    ]
    return _tree(branches, "-")


def _tree(branches: Sequence[Branch], choice: str) -> Chart:
    width = sum(len(branch.leaves) for branch in branches)
    figure = Chart((min(1.6 + 1.15 * width, 16), 3.6), dpi=100, layout="constrained")
    ax = figure.add_subplot(frameon=False, xticks=[], xlim=(-0.6, width - 0.4), ylim=(3.4, -0.3))
    ax.set_yticks(range(len(LEVELS)), LEVELS, color="0.4")
    ax.tick_params(left=False)

    def node(text: str, x: float, level: int, above: float, colour: str, line: str = "-") -> None:
        ax.plot([above, x], [max(level - 1, 0), level], line, color="0.5", lw=1)
        box = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": colour, "lw": 2}
        style: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}
        ax.text(x, level, text, bbox=box, size=9, **style)

    root, x = (width - 1) / 2, 0
    node("scene", root, 0, root, "0.2")
    for name, colour, leaves in branches:
        node(name, middle := x + (len(leaves) - 1) / 2, 1, root, colour)
        for subclass, parts in leaves:
            node(subclass, x, 2, middle, colour, choice)
            node(parts, x, 3, x, colour)
            x += 1
    return figure


def plot_parse_graph(parse: Parse) -> Picture:
    """Each object as a node, and a link between two that touch."""
    graph, segments = parse.require_graph(), parse.segments
    title = f"{len(graph)} objects, and the {len(graph.pairs)} relations between those that touch"
    figure, axes = panels([title], parse.scene.shape, parse.classes, columns=1)
    image, ax = thin(parse.scene.image), next(axes)
    objects = graph.objects[resample(segments.ids, image.shape[:2])]
    colours = parse.classes.palette[parse.object_classes]
    ax.imshow(outline(tint(image, colours[objects]), objects) // 2 + 127)
    centres = sum_by(graph.objects, segments.centre, len(graph), segments.area)
    centres /= np.bincount(graph.objects, segments.area)[:, None]
    centres *= image.shape[0] / segments.ids.shape[0]
    ax.add_collection(LineCollection(list(centres[graph.pairs]), colors="0.2", lw=0.7))
    ax.scatter(centres[:, 0], centres[:, 1], 70, colours / 255, edgecolors="black", zorder=3)
    return figure
