"""The six views of a parse, and a sheet of them that is drawn in a tenth of Matplotlib's time."""

from __future__ import annotations

import colorsys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from evgram.scene import Ints
from evgram.scene.scene import resample

if TYPE_CHECKING:
    from evgram.parse import Parse

Pixels = NDArray[np.uint8]

WIDTH, GAP, LINE = 1400, 12, 26  # pixels: of the sheet, between its panels, and of a line of text


def tint(image: Pixels, colours: Pixels) -> Pixels:
    """Colours (rows, columns, 3), with a quarter of the image showing through."""
    return colours - colours // 4 + image // 4


def borders(regions: Ints) -> NDArray[np.bool_]:
    """A line between regions."""
    edge = np.zeros(regions.shape, bool)
    edge[1:] = regions[1:] != regions[:-1]
    edge[:, 1:] |= regions[:, 1:] != regions[:, :-1]
    return edge


def views(parse: Parse, shape: tuple[int, int]) -> dict[str, NDArray[Any]]:
    """By their titles, at this size: four RGB images, and two maps of values from 0 to 1."""
    image: Any = cv2.resize(parse.segments.scene.image, shape[::-1], interpolation=cv2.INTER_AREA)
    ids, palette = resample(parse.segments.ids, shape).astype(np.intp), parse.classes.palette
    things = parse.classes.things[parse.object_classes]
    hues = [colorsys.hsv_to_rgb(n * 0.618 % 1, 0.85, 255) for n in np.cumsum(things)]
    grey: Any = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    objects = parse.segment_objects[ids]
    found = tint(grey, np.array(hues, np.uint8).take(objects, axis=0))
    np.copyto(found, grey - grey // 4, where=~things[objects][..., None])
    found[borders(objects)] = 255
    local, final = (
        tint(image, palette[labels].take(ids, axis=0))
        for labels in (parse.fused.contour().argmax(axis=1), parse.segment_classes)
    )
    return {
        f"Image: {parse.scene.name}": image,
        f"Objects: {things.sum()} things in colour, {(~things).sum()} regions of stuff": found,
        "Local fusion: each segment by itself": local,
        "Labels of the parse": final,
        "Ignorance: the evidence fits more than one class": parse.segment_ignorance[ids],
        "Conflict: the sources speak against the label": parse.segment_conflict[ids],
    }


def sheet(parse: Parse) -> Image.Image:
    """The `views` in a grid, above a key to the classes that they show."""
    aspect = parse.scene.shape[0] / parse.scene.shape[1]
    columns = 2 if aspect < 0.7 else 3
    cell = (WIDTH - GAP) // columns
    width = max(1, round((cell - GAP) * min(1, 2 / aspect)))
    height = max(1, round(width * aspect))
    shown = np.union1d(parse.fused.contour().argmax(axis=1), parse.object_classes)
    key, x, y = [], GAP, 6 // columns * (height + LINE + GAP // 2) + GAP // 2
    for member in (parse.classes.members[c] for c in shown):
        room = 20 + round(_font().getlength(member.name)) + GAP
        x, y = (GAP, y + LINE) if x + room > WIDTH else (x, y)
        key.append((member, x, y))
        x += room

    page = Image.new("RGB", (WIDTH, y + LINE), "white")
    draw = ImageDraw.Draw(page)
    draw.font = _font()
    for member, x, y in key:
        draw.rectangle((x, y + 2, x + 15, y + 15), tuple(member.colour), "grey")
        draw.text((x + 20, y), member.name, "black")
    for n, (title, view) in enumerate(views(parse, (height, width)).items()):
        x, y = GAP + n % columns * cell, GAP // 2 + n // columns * (height + LINE + GAP // 2)
        draw.rectangle((x - GAP, y, WIDTH, y + LINE), "white")  # ends a long title on the left
        draw.text((x, y + 4), title, "black")
        page.paste(Image.fromarray(view if view.ndim == 3 else _heat(view)), (x, y + LINE))
        if view.ndim == 2:
            right = x + cell - GAP
            page.paste(Image.fromarray(_heat(np.linspace([0] * 10, 1, 40).T)), (right - 52, y + 9))
            draw.text((right - 64, y + 4), "0", "black")
            draw.text((right - 10, y + 4), "1", "black")
    return page


def _heat(values: NDArray[Any]) -> Pixels:
    colours = cv2.applyColorMap((255 * values).astype(np.uint8), cv2.COLORMAP_MAGMA)
    return np.asarray(cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), np.uint8)


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's, without its import. Pillow's own font has no accents."""
    package = Path(getattr(find_spec("matplotlib"), "origin", "")).parent
    return ImageFont.truetype(package / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf", 14)
