"""The six views of a parse on one sheet, drawn by Pillow since Matplotlib is slow to import."""

import io
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from evgram.parse import Parse
from evgram.scene import VOID, Ints, distinct_colour, resample

Pixels = NDArray[np.uint8]

WIDTH, GAP, LINE = 1400, 12, 26  # pixels: of the sheet, between its panels, and of a line of text


def sheet(parse: Parse, scale: int = 1) -> Image.Image:
    """The six views in a grid above a key to their classes, `scale` times `WIDTH` pixels wide."""
    aspect = parse.scene.shape[0] / parse.scene.shape[1]
    columns = 2 if aspect < 0.7 else 3
    cell = (WIDTH - GAP) // columns
    width = max(1, round((cell - GAP) * min(1, 2 / aspect)))
    height = max(1, round(width * aspect))
    row = height + LINE + GAP // 2
    shown = np.setdiff1d([parse.segment_local_labels, parse.segment_labels], VOID)
    key, x, y = [], GAP, 6 // columns * row + GAP // 2
    for member in (parse.classes.members[c] for c in shown):
        room = 20 + round(_font(1).getlength(member.name)) + GAP
        x, y = (GAP, y + LINE) if x + room > WIDTH else (x, y)
        key.append((member, x, y))
        x += room

    def at(*places: int) -> Any:
        return tuple(scale * place for place in places)

    page = Image.new("RGB", at(WIDTH, y + LINE), "white")
    draw = ImageDraw.Draw(page)
    draw.font = _font(scale)
    for member, x, y in key:
        draw.rectangle(at(x, y + 2, x + 15, y + 15), tuple(member.colour), "grey")
        draw.text(at(x + 20, y), member.name, "black")
    for n, (title, view) in enumerate(_views(parse, at(height, width)).items()):
        x, y = GAP + n % columns * cell, GAP // 2 + n // columns * row
        draw.rectangle(at(x - GAP, y, WIDTH, y + LINE), "white")  # cuts a long title to the left
        draw.text(at(x, y + 4), title, "black")
        page.paste(Image.fromarray(view) if view.ndim == 3 else heat(view), at(x, y + LINE))
        if view.ndim == 2:
            right = x + cell - GAP
            page.paste(heat(np.linspace([0] * 10 * scale, 1, 40 * scale).T), at(right - 52, y + 9))
            draw.text(at(right - 64, y + 4), "0", "black")
            draw.text(at(right - 10, y + 4), "1", "black")
    return page


def sheet_jpeg(parse: Parse) -> bytes:
    """The sheet as a JPEG file, which is how a parse shows itself in a notebook."""
    sheet(parse).save(buffer := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return buffer.getvalue()


def _views(parse: Parse, shape: tuple[int, int]) -> dict[str, NDArray[Any]]:
    """Four RGB images and two maps of values from 0 to 1, at this size and by their titles."""
    image: Any = cv2.resize(parse.segments.scene.image, shape[::-1], interpolation=cv2.INTER_AREA)
    ids, palette = resample(parse.segments.ids, shape).astype(np.intp), parse.classes.palette
    things = parse.classes.things[parse.object_classes] & ~(unknown := parse.unknown_objects)
    counts = f"{things.sum()} things in colour, {(~things & ~unknown).sum()} regions of stuff"
    counts += f", {unknown.sum()} unknown in stripes" * unknown.any().item()
    rates = ", ".join(f"{name} by {rate:.0%}" for name, rate in parse.discounted.items())
    doubted = f"it discounts {rates}" if rates else "the labels before the grammar"
    local, final = (
        tint(image, palette[labels].take(ids, axis=0))
        for labels in (parse.segment_local_labels, parse.segment_labels)
    )
    return {
        f"Image: {parse.scene.name}": image,
        f"Objects: {counts}": objects_view(parse, image, ids),
        f"Fusion: {doubted}": local,
        "Labels of the parse": final,
        "Ignorance: the evidence fits more than one class": parse.segment_ignorance[ids],
        "Conflict: the sources speak against the label": parse.segment_conflict[ids],
    }


def objects_view(parse: Parse, image: Pixels, ids: Ints) -> Pixels:
    """Things in colour, stuff in grey and the unknown in stripes. `ids` are the segments."""
    things = np.append(parse.classes.things[parse.object_classes] & ~parse.unknown_objects, False)
    unknown = np.append(parse.unknown_objects, False)
    hues = np.array([distinct_colour(n, 0.85, 255) for n in np.cumsum(things).tolist()], np.uint8)
    grey: Any = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    objects = parse.segment_objects[ids]
    found = tint(grey, hues.take(objects, axis=0))
    np.copyto(found, grey - grey // 4, where=~things[objects][..., None])
    found[unknown[objects] & (np.indices(ids.shape).sum(axis=0) % 8 < 3)] = 255
    return outline(found, objects)


def heat(values: NDArray[Any]) -> Image.Image:
    colours = cv2.applyColorMap((255 * values).astype(np.uint8), cv2.COLORMAP_MAGMA)
    return Image.fromarray(cv2.cvtColor(colours, cv2.COLOR_BGR2RGB))


@cache
def _font(scale: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's font, found without importing it. Pillow's own font has no accents."""
    package = Path(getattr(find_spec("matplotlib"), "origin", "")).parent
    return ImageFont.truetype(package / "mpl-data/fonts/ttf/DejaVuSans.ttf", 14 * scale)


def tint(image: Pixels, colours: Pixels) -> Pixels:
    """Colours (rows, columns, 3), with a quarter of the image showing through."""
    return colours - colours // 4 + image // 4


def outline(picture: Pixels, regions: NDArray[Any], colour: str = "white") -> Pixels:
    """A copy of the picture with a line between regions."""
    edge, picture = np.zeros(regions.shape, bool), picture.copy()
    edge[1:] = regions[1:] != regions[:-1]
    edge[:, 1:] |= regions[:, 1:] != regions[:, :-1]
    picture[edge] = ImageColor.getrgb(colour)
    return picture
