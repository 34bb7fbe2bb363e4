"""Image files: photographs, label maps and disparity maps, alone or in a folder."""

from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from evgram.belief import Floats
from evgram.datasets.dataset import Dataset, Entry
from evgram.files import reading
from evgram.scene import Ints, Scene

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}


def list_images(folder: Path) -> dict[str, Path]:
    """The images in a folder by their stems, in order. A missing folder has none."""
    images: dict[str, Path] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else []:
        is_image = path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
        if is_image and images.setdefault(path.stem, path) != path:
            raise ValueError(f"{path} and {images[path.stem].name} are both frame {path.stem}.")
    return images


def list_frames(folder: Path) -> dict[str, Path]:
    """`list_images` for the folder that a dataset cannot do without."""
    if not (images := list_images(folder)):
        raise FileNotFoundError(f"{folder}: no images here.")
    return images


def read_photograph(path: Path) -> NDArray[np.uint8]:
    """RGB, (rows, columns, 3), turned upright by its EXIF tag."""
    with reading(path, "an image"), Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode == "F":
            raise ValueError("its pixels are floating-point; save it with 8 or 16 bits.")
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.array(image.convert("RGB"))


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


def photographs(path: Path) -> Dataset:
    """One image, or every image in a folder, with no other sensor."""
    path = path.absolute()  # worker processes may be in another folder
    images = list_images(path) if path.is_dir() else {path.stem: path}
    if not images:
        raise FileNotFoundError(
            f"{path}: no images ({', '.join(sorted(SUFFIXES))}) in this folder."
        )
    entries = (Entry(name, partial(_read, file)) for name, file in images.items())
    return Dataset(str(path), tuple(entries))


def _read(path: Path) -> Scene:
    return Scene(path.stem, read_photograph(path))
