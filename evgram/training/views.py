"""Views of a labelled frame as other cameras would see it, for the decoders to learn from."""

import zlib
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import find_objects

from evgram.belief import Floats
from evgram.scene import VOID, Ints, Scene, resample
from evgram.sources.dinov2 import Backbone, Image, cell_pixels, zoom_to
from evgram.sources.things import CELLS

ZOOMS = 0.75, 1.6  # around the scale at which a frame is parsed


class View(NamedTuple):
    """What a decoder reads, and what it should say."""

    tokens: NDArray[np.int8]  # (rows, columns, features) of the patches
    pixels: Image  # two to a cell's side
    labels: Ints  # of the cells
    things: Ints  # each cell's numbered thing, or 0
    boxes: Floats  # (things + 1, 4) left, top, right and bottom, in cells


def view(scene: Scene, number: int, backbone: Backbone, pixels: int) -> View:
    """The frame zoomed, cropped, perhaps mirrored, and in other light. The draws are seeded."""
    if scene.labels is None:
        raise ValueError(f"Frame {scene.name} has no labels to train on.")
    rng = np.random.default_rng([zlib.crc32(scene.name.encode()), number])
    zoom = np.exp(rng.uniform(*np.log(ZOOMS)))
    rows, columns = (min(round(n / zoom), n) for n in scene.shape)
    top, left = rng.integers(np.subtract(scene.shape, (rows, columns)) + 1)
    step = rng.choice([1, -1])

    def cropped(array: NDArray) -> NDArray:
        return np.ascontiguousarray(array[top : top + rows, left : left + columns][:, ::step])

    image = _relit(cropped(scene.image), rng)
    tokens = backbone.tokens(image, zoom * zoom_to(pixels, scene.shape))
    cells = tuple(CELLS * n for n in tokens.shape[:2])
    known = scene.labels if scene.mask is None else np.where(scene.mask, scene.labels, VOID)
    numbers = np.zeros(scene.shape, np.uint8) if scene.instances is None else scene.instances
    labels, numbers = (resample(cropped(x), cells) for x in (known, numbers))
    # Two classes may use the same number.
    codes = np.where((numbers > 0) & (labels != VOID), numbers.astype(int) * 256 + labels, 0)
    things = np.searchsorted(np.union1d(codes, 0), codes).astype(np.uint16)
    boxes = [(0, 0, 1, 1), *((u.start, v.start, u.stop, v.stop) for v, u in find_objects(things))]
    return View(tokens, cell_pixels(image, tokens), labels, things, np.array(boxes, np.float32))


def _relit(image: Image, rng: np.random.Generator) -> Image:
    """The image with another white balance, exposure, contrast and saturation."""
    gains = np.exp(rng.normal(0, 0.06, 3) + rng.uniform(-0.6, 0.2))
    gamma, haze = np.exp(rng.normal(0, 0.2)), max(rng.normal(0, 0.05), 0)
    curves = haze + (1 - haze) * (gains * np.arange(256)[:, None, None] / 255).clip(0, 1) ** gamma
    saturation = rng.uniform(0.5, 1.3) * (rng.random() > 0.08)
    mix = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    return np.asarray(cv2.transform(cv2.LUT(image, (255 * curves).round().astype(np.uint8)), mix))
