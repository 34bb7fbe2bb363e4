"""Listing the images in a folder."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}


def in_order(paths: Iterable[Path]) -> list[Path]:
    """By name, with frame 2 before frame 10, and 7.25 seconds before 7.5."""

    def padded(found: re.Match[str]) -> str:
        return found[1].zfill(24) + (found[2] or "")

    return sorted(paths, key=lambda path: re.sub(r"(\d+)(\.\d+$)?", padded, path.stem))


def list_images(folder: Path, suffixes: Collection[str] = SUFFIXES) -> dict[str, Path]:
    """The images in a folder by their stems, in order. A missing folder has none."""
    images: dict[str, Path] = {}
    for path in in_order(folder.iterdir()) if folder.is_dir() else []:
        is_image = path.suffix.lower() in suffixes and not path.name.startswith(".")
        if is_image and images.setdefault(path.stem, path) != path:
            raise ValueError(f"{path} and {images[path.stem].name} are both frame {path.stem}.")
    return images


def list_frames(folder: Path) -> dict[str, Path]:
    """`list_images` for the folder that a public dataset cannot do without."""
    if not (images := list_images(folder)):
        raise FileNotFoundError(
            f"{folder}: no images here. Run `evgram fetch`, or set EVGRAM_DATA to the folder that "
            "holds kitti/."
        )
    return images
