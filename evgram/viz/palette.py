"""The colours that every figure shares. Classes bring their own; series take Matplotlib's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from evgram.pictures import Pixels, borders
from evgram.scene import VOID, Classes, Ints

GOOD, BAD, BETWEEN = "#2a9d3f", "#d7263d", "#f0b400"
CHANGES = {"corrected": GOOD, "spoiled": BAD, "still wrong": BETWEEN}
HEAT = "magma"  # for a value from 0 to 1


def rgb(*colours: Any) -> Pixels:
    return np.rint(255 * np.array([to_rgb(colour) for colour in colours])).astype(np.uint8)


def class_colours(classes: Classes) -> dict[str, str]:
    return {member.name: "#" + bytes(member.colour).hex() for member in classes}


def thin(picture: NDArray[Any], pixels: int = 1400) -> NDArray[Any]:
    """No more pixels along a side than a figure can show."""
    step = -(-max(picture.shape[:2]) // pixels)
    return picture[::step, ::step]


def outline(picture: Pixels, regions: Ints, colour: Any = "white") -> Pixels:
    """A copy with a line between regions."""
    picture = picture.copy()
    picture[borders(regions)] = rgb(colour)
    return picture


def changes(image: Pixels, before: Ints, after: Ints, truth: Ints | None) -> Pixels:
    """The image in grey, with the changed labels in `CHANGES`. With no truth, all are the last."""
    kinds, changed = np.full(after.shape, 2), before != after
    if truth is not None:
        kinds[after == truth], kinds[before == truth] = 0, 1
        changed &= truth != VOID
    picture = (image[..., 1:2] // 2 + 110).repeat(3, axis=2)
    picture[changed] = rgb(*CHANGES.values())[kinds[changed]]
    return picture


def add_key(figure: Figure, colours: Mapping[str, Any], **options: Any) -> None:
    """A legend of colours below the figure. Names stay text, whatever signs they hold."""
    below = "outside lower center" if figure.get_layout_engine() else "lower center"
    defaults: dict[str, Any] = {"loc": below, "ncols": min(len(colours), 14), "title_fontsize": 8}
    patches = [Patch(facecolor=colour, edgecolor="0.4", lw=0.5) for colour in colours.values()]
    legend = figure.legend(
        patches,
        list(colours),
        frameon=False,
        columnspacing=1,
        handlelength=1.2,
        **defaults | options,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
