"""Figures of a parse and of its sources."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb
from matplotlib.layout_engine import ConstrainedLayoutEngine
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.pictures import views
from evgram.scene import Classes
from evgram.sources.base import FREQUENCY
from evgram.viz.palette import HEAT, add_key, class_colours, outline, thin
from evgram.viz.picture import Picture

if TYPE_CHECKING:
    from evgram.parse import Parse

WIDTH = 12.5  # inches
STRIPES = 48  # pixels, after which a segment's stripes repeat


def plot_parse(parse: Parse) -> Picture:
    """The image, the labels before and after the grammar, objects, ignorance and conflict."""
    found = views(parse, thin(parse.scene.image).shape[:2])
    figure, axes = panels(list(found), parse.scene.shape, parse.classes)
    for ax, view in zip(axes, found.values(), strict=True):
        if view.ndim == 3:
            ax.imshow(view)
        else:
            heat(ax, view)
    return figure


def plot_sources(parse: Parse) -> Picture:
    """What each source says: stripes of its most plausible classes, white if vacuous."""
    contours = {name: batch.contour() for name, batch in parse.sources.items() if name != FREQUENCY}
    contours["all fused"] = parse.fused.contour()
    figure, axes = panels(list(contours), parse.scene.shape, parse.classes)
    ids = thin(parse.segments.ids)
    stripes = ids * STRIPES + np.indices(ids.shape).sum(axis=0) % STRIPES
    for ax, contour in zip(axes, contours.values(), strict=True):
        relative = contour / contour.max(axis=1, keepdims=True)
        vacuous = relative.min(axis=1, keepdims=True)
        shown = relative >= (1 + vacuous) / 2
        turns = ((np.arange(STRIPES) + 0.5) / STRIPES * shown.sum(axis=1, keepdims=True)).astype(
            int
        )
        colour = parse.classes.palette[
            np.take_along_axis(np.argsort(~shown, stable=True), turns, 1)
        ]
        colour = colour + (255 - colour) * vacuous[..., None].astype(np.float32)
        ax.imshow(colour.astype(np.uint8).reshape(-1, 3).take(stripes, axis=0))
    return figure


def plot_images(
    images: Mapping[str, NDArray[Any]], classes: Classes | None = None, columns: int | None = None
) -> Picture:
    """Titled panels of RGB images, of values from 0 to 1, or of labels.

    Labels (uint8) take the colours of `classes`. Other integers are outlined as regions.
    """
    labelled = any(x.ndim == 2 and x.dtype == np.uint8 for x in images.values())
    shape = next(iter(images.values())).shape[:2]
    figure, axes = panels(list(images), shape, classes if labelled else None, columns)
    for ax, image in zip(axes, map(thin, images.values()), strict=True):
        if image.ndim == 3:
            ax.imshow(image)
        elif image.dtype == np.uint8 and classes:
            ax.imshow(classes.palette[image])
        elif image.dtype.kind in "iu":
            colours = hsv_to_rgb([(n * 0.618 % 1, 0.25 + n % 3 / 6, 0.9) for n in range(89)])
            ax.imshow(outline((255 * colours).astype(np.uint8)[image % 89], image, "0.2"))
        else:
            heat(ax, image)
    return figure


def heat(ax: Axes, values: Floats, colours: str = HEAT, low: float = 0) -> None:
    """A map of values from `low` to 1, beside its scale."""
    shown = ax.imshow(thin(values), colours, vmin=low, vmax=1)
    ax.figure.colorbar(shown, cax=ax.inset_axes((1.008, 0, 0.012, 1)), ticks=[low, 1])


def panels(
    titles: Sequence[str],
    shape: tuple[int, ...],
    classes: Classes | None = None,
    columns: int | None = None,
    key: bool = False,
) -> tuple[Picture, Iterator[Axes]]:
    """Titled panels in the image's shape, above the legend of classes or room for a `key`."""
    aspect = shape[0] / shape[1]
    columns = columns or (2 if aspect < 0.7 else 3)
    rows = -(-len(titles) // columns)
    height = rows * (0.98 * WIDTH / columns * min(aspect, 2) + 0.42)
    height += 0.1 + 0.3 * (1 + len(classes) // 15) if classes else 0.1 + 0.5 * key
    figure = Picture((WIDTH, height), dpi=112, layout=ConstrainedLayoutEngine(h_pad=0.08))
    axes = [
        figure.add_subplot(rows, columns, n + 1, xticks=[], yticks=[]) for n in range(len(titles))
    ]
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    if classes:
        add_key(figure, class_colours(classes))
    return figure, iter(axes)
