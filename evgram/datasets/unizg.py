"""The University of Zagreb's labels and disparity for frames of KITTI odometry."""

import time
from functools import partial
from pathlib import Path

from evgram.datasets.classes import UNIZG
from evgram.datasets.dataset import Dataset, Entry
from evgram.datasets.images import list_frames
from evgram.datasets.legend import Legend
from evgram.datasets.raw import LICENCE, camera_of, drive_folder, locate
from evgram.scene import Scene
from evgram.scene.images import read_disparity, read_photograph

FOLDER = "kitti_semseg_unizg"
CREDIT = "Labels and disparity by Krešo, Čaušević, Krapac and Šegvić."

_COLOURS = {
    "sky": 0x808080,
    "building": 0x800000,
    "road": 0x804080,
    "sidewalk": 0x0000C0,
    "fence": 0x404080,
    "vegetation": 0x808000,
    "pole": 0xC0C080,
    "car": 0x400080,
    "sign": 0xC08080,
    "pedestrian": 0x404000,
    "cyclist": 0x0080C0,
}
_LEGEND = Legend(
    UNIZG, {}, {_COLOURS[name]: n for n, name in enumerate(UNIZG.names)}, False, lenient=True
)
_FOLDS = {"00": "00+01", "01": "00+01", "03": "03+08", "08": "03+08"} | dict.fromkeys(
    ["04", "05", "06", "09"], "04+05+06+09"
)

# The raw drive of each odometry sequence, and its frame at which the sequence starts.
DRIVES = {
    "00": ("2011_10_03_drive_0027", 0),
    "01": ("2011_10_03_drive_0042", 0),
    "02": ("2011_10_03_drive_0034", 0),
    "04": ("2011_09_30_drive_0016", 0),
    "05": ("2011_09_30_drive_0018", 0),
    "06": ("2011_09_30_drive_0020", 0),
    "07": ("2011_09_30_drive_0027", 0),
    "08": ("2011_09_30_drive_0028", 1100),
    "09": ("2011_09_30_drive_0033", 0),
    "10": ("2011_09_30_drive_0034", 0),
}


def unizg(root: Path, split: str) -> Dataset:
    """The split `train` or `test` of `kitti_semseg_unizg`. A stretch is 100 frames, or 10 s."""
    images, read = list_frames(root / split / "rgb"), partial(_read, loaded=time.time_ns())
    entries = (
        Entry(name, partial(read, path), _FOLDS.get(name[:2], name[:2]), stretch=name[:-2])
        for name, path in images.items()
    )
    return Dataset(f"unizg:{split}", tuple(entries), UNIZG, "unizg", f"{LICENCE} {CREDIT}")


def _read(path: Path, loaded: int) -> Scene:
    image = read_photograph(path)
    truth, depth = (path.parents[1] / folder / f"{path.stem}.png" for folder in ("labels", "depth"))
    labels = _LEGEND.read(truth) if truth.exists() else None
    disparity = read_disparity(depth) if depth.exists() else None
    camera = camera_of(path, image.shape)
    scene = Scene(path.stem, image, camera, disparity=disparity, labels=labels)
    sequence, _, frame = path.stem.partition("_")
    if sequence not in DRIVES or not frame.isdecimal():
        return scene
    name, start = DRIVES[sequence]
    return locate(scene, drive_folder(path.parents[3], name), start + int(frame), loaded)
