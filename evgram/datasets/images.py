"""Images as frames, alone or in a folder."""

from functools import partial
from pathlib import Path

from evgram.datasets.dataset import Dataset, Entry
from evgram.scene import Scene
from evgram.scene.images import read_photograph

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
