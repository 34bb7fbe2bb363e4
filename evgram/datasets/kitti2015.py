"""KITTI Semantics 2015, on 14 classes. Its true disparity gives the cars away and is never read."""

from functools import partial
from pathlib import Path

import numpy as np

from evgram.datasets.classes import KITTI2015
from evgram.datasets.dataset import Dataset, Entry
from evgram.datasets.images import list_frames, list_images
from evgram.datasets.legend import Legend
from evgram.datasets.raw import LICENCE, camera_of
from evgram.files import reading
from evgram.scene import Scene
from evgram.scene.images import read_indices, read_photograph

CREDIT = "Labels by Abu Alhaija, Mustikovela, Mescheder, Geiger and Rother."

_CITYSCAPES_IDS = {
    "building": [11, 12, 15, 16],
    "tree": [21],
    "sky": [23],
    "car": [26, 27, 28, 29, 30, 31],
    "bike": [32, 33],
    "sign": [19, 20],
    "road": [7],
    "pedestrian": [24],
    "fence": [13, 14],
    "sidewalk": [8],
    "bicyclist": [25],
    "railway": [10],
    "grass": [22],
    "pole": [17, 18],
}
_NUMBERS = {i: n for n, name in enumerate(KITTI2015.names) for i in _CITYSCAPES_IDS[name]}
_LEGEND = Legend(KITTI2015, _NUMBERS, {}, lenient=True)


def kitti2015(root: Path) -> Dataset:
    """The labelled frames of `data_semantics`, with the right images of `data_scene_flow`."""
    images = list_frames(root / "data_semantics" / "training" / "image_2")
    rights = list_images(root / "data_scene_flow" / "training" / "image_3")
    drives = _drives(root / "devkit_scene_flow" / "mapping" / "train_mapping.txt")
    entries = (
        Entry(
            name, partial(_read, path, rights.get(name)), drives.get(name[:6], ""), name in rights
        )
        for name, path in images.items()
    )
    return Dataset("kitti2015", tuple(entries), KITTI2015, "kitti2015", f"{LICENCE} {CREDIT}")


def _drives(mapping: Path) -> dict[str, str]:
    """The group of each frame number: its drive, or its run of frames with no known drive."""
    if not mapping.exists():
        return {}
    drives, group = {}, ""
    with reading(mapping, "KITTI's mapping of frames to drives"):
        for number, line in enumerate(mapping.read_text("utf-8-sig").splitlines()):
            if line.strip() and number != 199:  # 199 shows the same place as 198
                # Drives 17 and 18 show one junction.
                group = line.split()[1].replace("09_26_drive_0018", "09_26_drive_0017")
            elif not group.startswith("unmapped"):
                group = f"unmapped from {number}"
            drives[f"{number:06}"] = group
    return drives


def _read(path: Path, right: Path | None) -> Scene:
    image = read_photograph(path)
    truth, things = (
        path.parents[1] / name / f"{path.stem}.png" for name in ("semantic", "instance")
    )
    labels, instances = _LEGEND.read(truth) if truth.exists() else None, None
    if things.exists():
        codes = read_indices(things)  # 256 × class + instance, and instance 0 is none
        instances = np.where(codes % 256 > 0, codes, 0)
    return Scene(
        path.stem,
        image,
        camera_of(path, image.shape),
        right=read_photograph(right) if right else None,
        labels=labels,
        instances=instances,
    )
