"""Scenes by name or by path."""

import os
from pathlib import Path

from evgram.datasets.dataset import Dataset, Entry
from evgram.datasets.images import photographs
from evgram.datasets.kitti2015 import kitti2015
from evgram.datasets.listed import listed
from evgram.datasets.raw import drive
from evgram.datasets.unizg import unizg

__all__ = ["Dataset", "Entry", "load"]

NAMES = "street, street:train, unizg:train, unizg:test, kitti2015, raw:<drive>"


def load(name: str | Path = "street") -> Dataset:
    """A dataset by its name, or else an image, a folder of images or a KITTI raw drive by its path.

    `street` and `street:train` are synthetic and built in. `unizg:train`, `unizg:test`,
    `kitti2015` and drives such as `raw:2011_09_26_drive_0002` lie under `EVGRAM_DATA`. The
    labelled ones take the ending `:listed`, for just the frames behind our tables.
    """
    match name.lower().split(":") if isinstance(name, str) else None:
        case ["street"] | ["street", "train" | "test"]:
            from evgram.datasets.street import street  # numba is slow to import

            return street(train=str(name).lower().endswith("train"))
        case ["unizg", "train" | "test" as split]:
            return unizg(_kitti(name) / "kitti_semseg_unizg", split)
        case ["unizg", _, "listed"] | ["kitti2015", "listed"]:
            return listed(load(str(name).rpartition(":")[0]))
        case ["kitti2015"]:
            return kitti2015(_kitti(name))
        case ["raw", title]:
            return drive(_kitti(name) / "raw" / title[:10] / f"{title.removesuffix('_sync')}_sync")
    path = Path(name).expanduser()
    if not name or not path.exists():
        raise FileNotFoundError(f"{str(name)!r} is no file, folder or dataset. Datasets: {NAMES}.")
    return drive(path.resolve()) if (path / "image_02").is_dir() else photographs(path)


def _kitti(name: str | Path) -> Path:
    if not (data := os.environ.get("EVGRAM_DATA")):
        raise FileNotFoundError(
            f"{name} needs real data: set EVGRAM_DATA to the folder that holds kitti/ "
            "(data/README.md tells how to get it)."
        )
    return Path(data).expanduser().resolve() / "kitti"
