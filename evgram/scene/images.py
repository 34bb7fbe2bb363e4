"""Reading images: photographs, label and disparity maps, and folders of them."""

import re
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from evgram._cache import memoize
from evgram.belief import Floats
from evgram.files import check_packed, reading
from evgram.scene.scene import check_shape
from evgram.scene.segments import Ints
from evgram.scene.video import VideoFrame, read_video_frame

PHONE_TYPES = {".heic", ".heif", ".hif", ".avif"}  # these yield to a copy of another type
IMAGE_TYPES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".jp2"}
IMAGE_TYPES |= {".ppm", ".pgm", ".pnm", *PHONE_TYPES}
OTHER_TYPES = {".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".gpr"}
OTHER_TYPES |= {".jxl", ".exr", ".gif", ".mpo", ".psd", ".tga", ".insp", ".insv"}  # not read

_OPENING = threading.Lock()  # Pillow's size limit is global


@contextmanager
def open_image(path: Path, what: str) -> Iterator[Image.Image]:
    """Open an image undecoded, under our size limit, as phones' photographs exceed Pillow's."""
    with reading(path, what), _OPENING:
        if path.suffix.lower() in PHONE_TYPES:
            import pi_heif

            pi_heif.register_heif_opener()
        pillow_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            # Given a path, Pillow maps a plain TIFF into memory, and garbles one that is turned.
            with path.open("rb") as file, Image.open(file) as image:
                check_shape(image.height, image.width)
                yield image
        except Image.UnidentifiedImageError:
            raise ValueError("it is damaged, or of a kind such as RAW. Save it as PNG.") from None
        finally:
            Image.MAX_IMAGE_PIXELS = pillow_limit


def read_photograph(path: Path, bits: int | None = None) -> NDArray[np.uint8]:
    """Read RGB (rows, columns, 3), turned upright by its EXIF tag. Transparency is dropped.

    A 16-bit image keeps the top 8 of its `bits`, which are by default those that it uses.
    """
    if (pixels := _pixels(path)).dtype == np.uint8:
        return pixels
    return (pixels >> (bits or _bits(pixels)) - 8).clip(0, 255).astype(np.uint8, order="C")


def _pixels(path: Path) -> NDArray[Any]:
    with open_image(path, "an image") as image:
        if image.mode == "F":
            raise ValueError("its pixels are floating-point; save it with 8 or 16 bits.")
        if _is_deep(image) and not image.mode.startswith("I"):
            flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH  # Pillow would keep the high bytes
            if (pixels := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is None:
                raise ValueError("it is damaged.")
            return pixels[..., ::-1]
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            return np.asarray(image)[..., None].repeat(3, axis=2)
        image.info.pop("transparency", None)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _is_deep(image: Any) -> bool:
    return image.mode.startswith("I") or any(";16" in str(tile[3]) for tile in image.tile)


def _bits(pixels: NDArray[Any]) -> int:
    """A sensor may fill only 10, 12 or 14 bits of 16."""
    return max(8, (int(pixels.max()).bit_length() + 1) // 2 * 2)


def shared_bits(paths: Sequence[Path]) -> int | None:
    """The bits in use in the brightest of one camera's 16-bit images. None for any others."""

    def of(path: Path) -> tuple[int, tuple[int, ...]]:
        return _bits(pixels := _pixels(path)), pixels.shape

    found = []
    for path in paths:
        with suppress(ValueError, OSError):  # it is reported when its turn comes
            with open_image(path, "an image") as image:
                if not _is_deep(image):
                    return None
            found.append(memoize("bits", partial(of, path), str(path), path.stat().st_mtime_ns))
    return max(found)[0] if len({shape for _, shape in found}) == 1 else None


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
    """Read one integer for each pixel. A palette image gives its indices, not its colours."""
    with open_image(path, "a map of numbers") as image:
        if len(image.getbands()) > 1:
            raise ValueError(f"it is {image.mode}, not one channel.")
        return np.array(image)


def read_disparity(path: Path) -> Floats:
    """Read disparity in pixels, NaN if unknown. Integer files hold 256ths, as KITTI's do."""
    if path.suffix.lower() == ".npy":
        with reading(path, "a disparity map"):
            check_packed(path)
            values = np.load(path, allow_pickle=False).squeeze()
            if values.ndim != 2 or values.dtype.kind != "f":
                found = f"{values.dtype} {values.shape}"
                raise ValueError(f"it is {found}, not floats (rows, columns).")
    elif (values := read_indices(path)).itemsize == 1:
        raise ValueError(f"{path}: a disparity map has 16 bits a pixel; this one has 8.")
    pixels = values if values.dtype.kind == "f" else values / 256
    return np.where(pixels > 0, pixels, np.nan).astype(np.float32)


def in_order(paths: Iterable[Path]) -> list[Path]:
    """Sort paths by name, with frame 2 before frame 10, and 7.25 seconds before 7.5."""

    def padded(found: re.Match[str]) -> str:
        return found[1].zfill(24) + (found[2] or "")

    return sorted(paths, key=lambda path: re.sub(r"(\d+)(\.\d+$)?", padded, path.stem))


def list_images(folder: Path, suffixes: Collection[str] = IMAGE_TYPES) -> dict[str, Path]:
    """The images in a folder by their stems, in order. A missing folder has none."""
    images: dict[str, Path] = {}
    for path in in_order(folder.iterdir()) if folder.is_dir() else []:
        if path.suffix.lower() in suffixes and not path.name.startswith("."):
            twins = {path, images.get(path.stem, path)}
            first, *others = [x for x in twins if x.suffix.lower() not in PHONE_TYPES] or twins
            if others:
                raise ValueError(f"{path} and {images[path.stem].name} are both frame {path.stem}.")
            images[path.stem] = first
    return images


def read_frame(source: Path | VideoFrame, bits: int | None = None) -> NDArray[np.uint8]:
    """An image file, or a frame of a video, as upright RGB."""
    return read_photograph(source, bits) if isinstance(source, Path) else read_video_frame(source)
