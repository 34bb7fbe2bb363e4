"""Reading videos: which frames are sound, when each was taken, and its pixels."""

import os
import threading
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evgram._cache import memoize
from evgram.belief import Floats
from evgram.files import FramesLeftOut, reading, report
from evgram.scene.scene import check_shape

VIDEO_TYPES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv"}
VIDEO_TYPES |= {".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".3gp", ".flv"}
MAX_SKIP = 100  # frames: a video is decoded across a gap this short, and seeks across a longer one
SEEK_EARLY = 1.0  # seconds before the wanted frame at which a seek aims, as some formats overshoot


class VideoFrame(NamedTuple):
    path: Path
    changed: int  # the file's modification time
    number: int  # among the sound frames
    seconds: float  # from the start
    stamp: float | None  # the file's own seconds, if they tell the frames apart


def list_video(path: Path) -> dict[str, VideoFrame]:
    """A video's sound frames by name. All are decoded once, and any that are lost are reported."""
    with reading(path, "a video"):
        status = path.stat()
        key = str(path), status.st_size, status.st_mtime_ns
        stamps, times, numbers, lost = memoize("video", lambda: _survey(path), *key)
    report(path, {"frame|s, as it is damaged or cut short": lost}, FramesLeftOut)
    rising = bool((np.diff(stamps) > 0).all())  # false for H.264 in an AVI file
    return {
        f"{path.stem}_{number:06}": VideoFrame(path, key[-1], n, time, stamp if rising else None)
        for n, (stamp, time, number) in enumerate(zip(stamps, times, numbers, strict=True))
    }


def _survey(path: Path) -> tuple[list[float], list[float], list[int], int]:
    """Each sound frame's stamp, time and number, and about how many frames are lost."""
    from tqdm.auto import tqdm

    video = _Video(path)
    shown = tqdm(video.frames(), path.name, video.stream.frames, leave=False, disable=None, delay=1)
    if not len(stamps := np.array([frame.time for frame in shown], float)):
        raise ValueError("it has no frame.")
    times: Floats = np.sort(stamps) - (video.start if video.damaged else stamps.min())
    step = float(np.median(np.diff(times))) if len(times) > 1 else 0
    if not (np.diff(times) > 0).all() or not step:
        step = 1 / float(video.stream.guessed_rate or 25)
        times = step * np.arange(len(times))
    steps = np.diff(times, prepend=-step) / step
    gaps = np.mean(abs(steps - 1) < 0.1) > 0.9 and steps.max() > 3.5  # in a steady rate
    cut = round((video.promised - video.end) / step)
    numbers, lost = np.arange(len(times)), 0
    if video.damaged or gaps or cut > 2:
        numbers = np.cumsum(steps.round().clip(1)).astype(int) - 1
        count = max(round((video.promised - video.start) / step), numbers[-1] + 1)
        lost = max(count - len(times), 1)
    return stamps.tolist(), times.round(6).tolist(), numbers.tolist(), int(lost)


class _Video:
    """An open video. Frames are mostly read in order, so it stays at the last one read."""

    def __init__(self, path: Path) -> None:
        import av

        self._path, self._lock, self._at = path, threading.Lock(), np.iinfo(int).max
        try:  # `sortdts` has an AVI file read by its index, so that damage shifts no times
            self._file: Any = av.open(path, options={"fflags": "+sortdts"})
        except av.InvalidDataError:
            raise ValueError("it is truncated, or it is no video.") from None
        if not self._file.streams.video:
            raise ValueError("it has no frame.")
        stream: Any = self._file.streams.best("video")
        self.stream = stream
        check_shape(self.stream.cctx.height, self.stream.cctx.width)
        self.stream.cctx.thread_type = "AUTO"
        self.promised = (self._file.duration or 0) / av.time_base  # seconds, as `start` and `end`
        if self._file.format.name == "avi":  # whose duration shrinks with the file
            self.promised = float(self.stream.frames * self.stream.time_base)
        self.start, self.end, self.damaged = np.inf, 0.0, False

    def frames(self) -> Iterator[Any]:
        """The sound frames from here on. Damage spoils those up to the next key frame."""
        from av import FFmpegError

        spoilt, bad_packets, bad_frames = set[int](), False, False
        for packet in self._file.demux(self.stream, *self._file.streams.audio):
            tick = float(packet.stream.time_base)
            time = tick * (packet.dts or 0 if packet.pts is None else packet.pts)
            self.end = max(self.end, time + tick * (packet.duration or 0))
            if packet.stream is not self.stream:
                continue
            self.start = min(self.start, time if packet.size and not packet.is_discard else np.inf)
            try:
                frames = packet.decode()
                bad_packets = packet.is_corrupt or (bad_packets and not packet.is_keyframe)
            except FFmpegError:
                frames, bad_packets = [], True
            spoilt.update([packet.pts] * bad_packets)
            for frame in frames:
                bad_frames = bad_frames and not frame.key_frame
                bad_frames |= frame.is_corrupt or frame.pts in spoilt
                self.damaged |= bad_frames
                yield from [frame] * (not bad_frames)
            self.damaged |= bad_packets

    def read(self, wanted: VideoFrame) -> NDArray[np.uint8]:
        with self._lock:
            at, self._at = self._at, np.iinfo(int).max  # an interrupted read forces a seek
            if not 0 <= wanted.number - at <= MAX_SKIP and self._seek(wanted.stamp):
                at = wanted.number
            elif wanted.number < at or (wanted.number - at > MAX_SKIP and wanted.stamp is not None):
                self._frames, at = _Video(self._path).frames(), -1
            for _ in range(wanted.number - at):
                self._frame: Any = next(self._frames, None)
                if self._frame is None:
                    raise ValueError(f"it ends before frame {wanted.number}.")
                if wanted.stamp is not None and self._frame.time >= wanted.stamp:
                    break
            if wanted.stamp not in (None, self._frame.time):
                raise ValueError(f"frame {wanted.number} is damaged.")
            self._at, turns = wanted.number, round(self._frame.rotation / 90)
            return np.rot90(self._frame.to_ndarray(format="rgb24"), turns).copy()

    def _seek(self, stamp: float | None) -> bool:
        """Try to reach a stamp, by aiming early and decoding up to it."""
        if stamp is None or stamp < SEEK_EARLY:
            return False
        self._file.seek(int((stamp - SEEK_EARLY) / self.stream.time_base), stream=self.stream)
        self._frames = self.frames()
        self._frame = next((frame for frame in self._frames if frame.time >= stamp), None)
        return self._frame is not None and self._frame.time == stamp


def read_video_frame(frame: VideoFrame) -> NDArray[np.uint8]:
    """Upright RGB (rows, columns, 3)."""
    with reading(frame.path, "a video"):
        return _opened(frame.path, frame.changed, os.getpid()).read(frame)


@lru_cache(maxsize=2)  # a left and a right video
def _opened(path: Path, changed: int, process: int) -> _Video:
    return _Video(path)
