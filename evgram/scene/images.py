"""Reading photographs, label maps and disparity maps."""

from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from evgram.belief import Floats
from evgram.files import reading
from evgram.scene.segments import Ints


def read_photograph(path: Path) -> NDArray[np.uint8]:
    """RGB, (rows, columns, 3), turned upright by its EXIF tag."""
    with reading(path, "an image"), Image.open(path) as file:
        ImageOps.exif_transpose(image := cast(Image.Image, file), in_place=True)
        if image.mode == "F":
            raise ValueError("its pixels are floating-point; save it with 8 or 16 bits.")
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_indices(path: Path) -> Ints:
    """One integer a pixel. A palette image gives its indices, not its colours."""
    with reading(path, "a map of integers"), Image.open(path) as image:
        if len(image.getbands()) > 1:
            raise ValueError(f"it is {image.mode}, not one channel.")
        return np.array(image)


def read_disparity(path: Path) -> Floats:
    """KITTI's format: 16 bits of 256ths of a pixel, with 0 for unknown, which becomes NaN."""
    values = read_indices(path)
    if values.itemsize == 1:
        raise ValueError(f"{path}: a disparity map has 16 bits a pixel; this one has 8.")
    return np.where(values > 0, values / 256, np.nan).astype(np.float32)
