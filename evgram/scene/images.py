"""Reading images: photographs, label and disparity maps, folders of them, and videos."""

import os
import re
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from evgram._cache import memoize
from evgram.belief import Floats
from evgram.files import check_arrays, reading
from evgram.scene.scene import check_shape
from evgram.scene.segments import Ints

IMAGE_TYPES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
VIDEO_TYPES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv"}
VIDEO_TYPES |= {".ts", ".mts", ".mpg", ".mpeg"}
MAX_SKIP = 100  # frames: a video is decoded across a gap this short, and seeks across a longer one
SEEK_EARLY = 3000  # milliseconds before the wanted frame at which a seek aims

_OPENING = threading.Lock()  # Pillow's size limit is global


@contextmanager
def open_image(path: Path, what: str) -> Iterator[Image.Image]:
    """Open an image undecoded, under our size limit, as phones' photographs exceed Pillow's."""
    with reading(path, what), _OPENING:
        pillow_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            # Given a path, Pillow maps a plain TIFF into memory, and garbles one that is turned.
            with path.open("rb") as file, Image.open(file) as image:
                check_shape(image.height, image.width)
                yield image
        except Image.UnidentifiedImageError:
            raise ValueError("it is damaged, or of a kind such as HEIC. Save it as PNG.") from None
        finally:
            Image.MAX_IMAGE_PIXELS = pillow_limit


def read_photograph(path: Path) -> NDArray[np.uint8]:
    """Read RGB (rows, columns, 3), turned upright by its EXIF tag. Transparency is dropped."""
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
    """Keep the top 8 of the bits in use, since a sensor may fill only 10, 12 or 14 of 16."""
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
    """Read one integer for each pixel. A palette image gives its indices, not its colours."""
    with open_image(path, "a map of numbers") as image:
        if len(image.getbands()) > 1:
            raise ValueError(f"it is {image.mode}, not one channel.")
        return np.array(image)


def read_disparity(path: Path) -> Floats:
    """Read disparity in pixels, NaN if unknown. Integer files hold 256ths, as KITTI's do."""
    if path.suffix.lower() == ".npy":
        with reading(path, "a disparity map"):
            check_arrays(path)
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
        is_image = path.suffix.lower() in suffixes and not path.name.startswith(".")
        if is_image and images.setdefault(path.stem, path) != path:
            raise ValueError(f"{path} and {images[path.stem].name} are both frame {path.stem}.")
    return images


class VideoFrame(NamedTuple):
    path: Path
    changed: int  # the file's modification time
    number: int
    seconds: float  # from the first frame
    stamp: float | None  # the decoder's own milliseconds, if they tell the frames apart


def list_video(path: Path) -> dict[str, VideoFrame]:
    """A video's frames by name. All are decoded once, as a header's count can be wrong."""
    with reading(path, "a video"):
        status = path.stat()
        key = str(path), status.st_size, status.st_mtime_ns
        stamps = memoize("video", lambda: np.fromiter(_stamps(path), float), *key)
        if not len(stamps):
            raise ValueError("it has no frame.")
    steps = np.diff(stamps, prepend=stamps[0] - 1)
    rising = bool((steps > 0).all())  # false for H.264 in an AVI file
    times = stamps - stamps[0] if rising else np.arange(len(stamps)) * np.median(steps)
    return {
        f"{path.stem}_{n:06}": VideoFrame(path, key[-1], n, time / 1000, stamp if rising else None)
        for n, (time, stamp) in enumerate(zip(times.tolist(), stamps.tolist(), strict=True))
    }


def read_frame(source: Path | VideoFrame) -> NDArray[np.uint8]:
    """An image file, or a frame of a video, as upright RGB."""
    if isinstance(source, Path):
        return read_photograph(source)
    with reading(source.path, "a video"):
        return _decoder(source.path, source.changed, os.getpid()).read(source)


def _open_video(path: Path) -> cv2.VideoCapture:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # silent: we raise our own error
    level = cv2.utils.logging.setLogLevel(0) if hasattr(cv2.utils, "logging") else None
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
    if level is not None:
        cv2.utils.logging.setLogLevel(level)
    if not capture.isOpened():
        raise ValueError("it is truncated, or OpenCV lacks its codec. Save it as H.264 in MP4.")
    rows, columns = capture.get(cv2.CAP_PROP_FRAME_HEIGHT), capture.get(cv2.CAP_PROP_FRAME_WIDTH)
    check_shape(int(rows), int(columns))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture


def _stamps(path: Path) -> Iterator[float]:
    from tqdm.auto import tqdm

    capture = _open_video(path)
    count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0) or None
    for _ in tqdm(iter(capture.grab, False), path.name, count, leave=False, disable=None, delay=1):
        yield capture.get(cv2.CAP_PROP_POS_MSEC)


class _Decoder:
    """An open video. Frames are mostly read in order, so it stays at the last one read."""

    def __init__(self, path: Path) -> None:
        self._capture, self._at, self._lock = _open_video(path), -1, threading.Lock()

    def read(self, frame: VideoFrame) -> NDArray[np.uint8]:
        with self._lock:
            at, self._at = self._at, np.iinfo(int).max  # an interrupted read forces a seek
            if not 0 <= frame.number - at <= MAX_SKIP and self._seek(frame.stamp):
                at = frame.number
            elif frame.number < at or (frame.number - at > MAX_SKIP and frame.stamp is not None):
                self._capture, at = _open_video(frame.path), -1
            for _ in range(frame.number - at):
                if not self._capture.grab():
                    raise ValueError(f"it ends before frame {frame.number}.")
            whole, image = self._capture.retrieve()
            if not whole:
                raise ValueError(f"frame {frame.number} is damaged.")
            self._at = frame.number
            return np.ascontiguousarray(image[..., ::-1], np.uint8)

    def _seek(self, stamp: float | None) -> bool:
        """Try to reach a timestamp. OpenCV's seek can miss, so aim early and decode up to it."""
        if stamp is None:
            return False
        self._capture.set(cv2.CAP_PROP_POS_MSEC, max(stamp - SEEK_EARLY, 0))
        while self._capture.grab():
            if (now := self._capture.get(cv2.CAP_PROP_POS_MSEC)) >= stamp:
                return now == stamp
        return False


@lru_cache(maxsize=2)  # a left and a right video
def _decoder(path: Path, changed: int, process: int) -> _Decoder:
    return _Decoder(path)
