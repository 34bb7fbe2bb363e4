"""A video of a run's labels and things."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from evgram.drives.linking import MAX_THINGS
from evgram.scene import Classes, Ints, distinct_colour, resample
from evgram.sheet import Pixels, outline, tint

WIDTH = 1280  # pixels, at most


def write_video(
    path: Path, frames: Iterable[tuple[Pixels, Ints, Ints]], classes: Classes, fps: float
) -> None:
    """From each frame's image, labels and lasting ids. A thing keeps a colour of its own."""
    writer: Any = None
    for image, labels, ids in frames:
        if writer is None:
            scale = min(WIDTH / image.shape[1], 1)
            size = [2 * round(n * scale / 2) for n in image.shape[1::-1]]  # codecs need even sides
            writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), fps, size)
            if not writer.isOpened():
                raise OSError(f"{path}: this OpenCV cannot write an MP4 video.")
        labels, ids = (resample(x, tuple(size[::-1])) for x in (labels, ids))
        colours, things = classes.palette[labels], ids * (ids <= MAX_THINGS)
        for number in np.setdiff1d(things, 0).tolist():
            colours[things == number] = distinct_colour(number, 0.85, 255)
        small: Any = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        writer.write(cv2.cvtColor(outline(tint(small, colours), things), cv2.COLOR_RGB2BGR))
    if writer:
        writer.release()
