"""The frames of a video, by their numbers."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from evgram.files import reading
from evgram.scene.images import read_photograph
from evgram.scene.scene import check_shape
from evgram.stages import recall

SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".ts", ".mts", ".mpg", ".mpeg", ".wmv"}
NEAR, RUN_UP = 100, 3000  # frames that are decoded rather than sought past; milliseconds


class Shot(NamedTuple):
    path: Path
    changed: int  # when the file last was
    number: int
    seconds: float  # from the first frame
    stamp: float | None  # the decoder's own milliseconds, if they tell the frames apart


def shots(path: Path) -> dict[str, Shot]:
    """Every frame, by its name. A header's count and rate can be wrong, so all are decoded once."""
    with reading(path, "a video"):
        status = path.stat()
        key = str(path), status.st_size, status.st_mtime_ns
        stamps = recall("video", lambda: np.fromiter(_stamps(path), float), *key)
        if not len(stamps):
            raise ValueError("it has no frame.")
    steps = np.diff(stamps, prepend=stamps[0] - 1)
    sound = bool((steps > 0).all())  # they are not in an AVI of H.264
    times = stamps - stamps[0] if sound else np.arange(len(stamps)) * np.median(steps)
    return {
        f"{path.stem}_{n:06}": Shot(path, key[-1], n, time / 1000, stamp if sound else None)
        for n, (time, stamp) in enumerate(zip(times.tolist(), stamps.tolist(), strict=True))
    }


def picture(source: Path | Shot) -> NDArray[np.uint8]:
    """An image file, or a frame of a video, as upright RGB."""
    if isinstance(source, Path):
        return read_photograph(source)
    with reading(source.path, "a video"):
        return _player(source.path, source.changed, os.getpid()).read(source)


def _open(path: Path) -> cv2.VideoCapture:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # our error says it in one line
    level = cv2.utils.logging.setLogLevel(0) if hasattr(cv2.utils, "logging") else None
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
    if level is not None:
        cv2.utils.logging.setLogLevel(level)
    if not capture.isOpened():
        raise ValueError("it is truncated, or OpenCV lacks its codec. Save it as H.264 in MP4.")
    check_shape(
        *(int(capture.get(x)) for x in (cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH))
    )
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture


def _stamps(path: Path) -> Iterator[float]:
    from tqdm.auto import tqdm

    capture = _open(path)
    count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0) or None
    for _ in tqdm(iter(capture.grab, False), path.name, count, leave=False, disable=None, delay=1):
        yield capture.get(cv2.CAP_PROP_POS_MSEC)


class _Player:
    """Frames are mostly read in order, so the decoder stays where it was."""

    def __init__(self, path: Path) -> None:
        self._capture, self._at, self._lock = _open(path), -1, threading.Lock()

    def read(self, shot: Shot) -> NDArray[np.uint8]:
        with self._lock:
            at, self._at = self._at, np.iinfo(int).max  # unknown, should this be interrupted
            if not 0 <= shot.number - at <= NEAR and self._seek(shot.stamp):
                at = shot.number
            elif shot.number < at or (shot.number - at > NEAR and shot.stamp is not None):
                self._capture, at = _open(shot.path), -1
            for _ in range(shot.number - at):
                if not self._capture.grab():
                    raise ValueError(f"it ends before frame {shot.number}.")
            whole, image = self._capture.retrieve()
            if not whole:
                raise ValueError(f"frame {shot.number} is damaged.")
            self._at = shot.number
            return np.ascontiguousarray(image[..., ::-1], np.uint8)

    def _seek(self, stamp: float | None) -> bool:
        """OpenCV's seek can miss, so it aims early, and only the frame's own stamp counts."""
        if stamp is None:
            return False
        self._capture.set(cv2.CAP_PROP_POS_MSEC, max(stamp - RUN_UP, 0))
        while self._capture.grab():
            if (now := self._capture.get(cv2.CAP_PROP_POS_MSEC)) >= stamp:
                return now == stamp
        return False


@lru_cache(maxsize=2)  # a left and a right video
def _player(path: Path, changed: int, process: int) -> _Player:
    return _Player(path)
