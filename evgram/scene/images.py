"""Reading photographs, label maps and disparity maps."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from evgram.belief import Floats
from evgram.files import check_arrays, reading
from evgram.scene.scene import check_shape
from evgram.scene.segments import Ints

_OPENING = threading.Lock()


@contextmanager
def open_image(path: Path, what: str) -> Iterator[Image.Image]:
    """An image that is not yet decoded. Our limit stands in for Pillow's, which phones pass."""
    with reading(path, what), _OPENING:
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            # Given a path, Pillow maps a plain TIFF into memory, and garbles one that is turned.
            with path.open("rb") as file, Image.open(file) as image:
                check_shape(image.height, image.width)
                yield image
        except Image.UnidentifiedImageError:
            raise ValueError("it is damaged, or of a kind such as HEIC. Save it as PNG.") from None
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def read_photograph(path: Path) -> NDArray[np.uint8]:
    """RGB, (rows, columns, 3), turned upright by its EXIF tag. Transparency is dropped."""
    with open_image(path, "an image") as image:
        if image.mode == "F":
            raise ValueError("its pixels are floating-point; save it with 8 or 16 bits.")
        if image.mode.startswith("I"):
            ImageOps.exif_transpose(image, in_place=True)
            return _eight_bits(np.asarray(image))[..., None].repeat(3, axis=2)
        if any(";16" in str(tile[3]) for tile in getattr(image, "tile", [])):
            flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH  # Pillow would keep the high bytes
            if (pixels := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is None:
                raise ValueError("it is damaged.")
            return _eight_bits(pixels[..., ::-1])
        ImageOps.exif_transpose(image, in_place=True)
        image.info.pop("transparency", None)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _eight_bits(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """A sensor of 10, 12 or 14 bits leaves the top ones empty, and those are not kept."""
    shift = max(0, (int(pixels.max()).bit_length() + 1) // 2 * 2 - 8)
    return (np.maximum(pixels, 0) >> shift).astype(np.uint8, order="C")


def read_exif(path: Path) -> dict[str, Any]:
    """The tags of a photograph's time and place, by their names."""
    with open_image(path, "an image") as image:
        exif = image.getexif()
        groups = (ExifTags.IFD.Exif, ExifTags.TAGS), (ExifTags.IFD.GPSInfo, ExifTags.GPSTAGS)
        return {
            names[tag]: value
            for group, names in groups
            for tag, value in exif.get_ifd(group).items()
            if tag in names
        }


def read_indices(path: Path) -> Ints:
    """One integer a pixel. A palette image gives its indices, not its colours."""
    with open_image(path, "a map of numbers") as image:
        if len(image.getbands()) > 1:
            raise ValueError(f"it is {image.mode}, not one channel.")
        return np.array(image)


def read_disparity(path: Path) -> Floats:
    """In pixels, with NaN for unknown. Floats are pixels; 16 bits are 256ths, as KITTI's are."""
    if path.suffix.lower() == ".npy":
        with reading(path, "a disparity map"):
            check_arrays(path)
            values = np.load(path, allow_pickle=False).squeeze()
            if values.ndim != 2 or values.dtype.kind != "f":
                raise ValueError(
                    f"it is {values.dtype} {values.shape}, not floats (rows, columns)."
                )
    elif (values := read_indices(path)).itemsize == 1:
        raise ValueError(f"{path}: a disparity map has 16 bits a pixel; this one has 8.")
    pixels = values if values.dtype.kind == "f" else values / 256
    return np.where(pixels > 0, pixels, np.nan).astype(np.float32)
