"""KITTI: its raw drives, its 2015 semantic labels, and the University of Zagreb's labels."""

import csv
import time
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from evgram.datasets.classlist import Legend
from evgram.datasets.dataset import Dataset, Entry
from evgram.files import reading
from evgram.maps import Track, read_osm, read_track
from evgram.scene import Camera, Scene
from evgram.scene.calibration import Calibration, read_calibration
from evgram.scene.classes import KITTI2015, UNIZG
from evgram.scene.images import list_images, read_disparity, read_indices, read_photograph
from evgram.scene.scans import read_scan

LICENCE = (
    "Trained on KITTI (Geiger, Lenz, Stiller and Urtasun). "
    "CC BY-NC-SA 3.0: for non-commercial use only."
)
KITTI2015_CREDIT = "Labels by Abu Alhaija, Mustikovela, Mescheder, Geiger and Rother."
UNIZG_CREDIT = "Labels and disparity by Krešo, Čaušević, Krapac and Šegvić."
RATE = 10  # frames a second, in a raw drive
UNIZG_FOLDER = "kitti_semseg_unizg"
FRAME_LIST = Path(__file__).with_name("frames.csv")  # the frames behind our tables

# The left colour camera of each day, by its image's (rows, columns), from calib_cam_to_cam.txt.
_CAMERAS = {
    (375, 1242): Camera(721.5377, (609.5593, 172.854), 0.5327),
    (370, 1224): Camera(707.0493, (604.0814, 180.5066), 0.5373),
    (374, 1238): Camera(718.3351, (600.3891, 181.5122), 0.5301),
    (370, 1226): Camera(707.0912, (601.8873, 183.1104), 0.5379),
    (376, 1241): Camera(718.856, (607.1928, 185.2157), 0.5323),
}

# KITTI 2015's label images hold the ids of Cityscapes, which we group into 14 classes.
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
_KITTI2015_LEGEND = Legend(KITTI2015, _NUMBERS, {}, lenient=True)

# The colours of UniZG's label images, in the order of its classes.
_RGB = "808080 800000 804080 0000c0 404080 808000 c0c080 400080 c08080 404000 0080c0"
_COLOURS = {int(colour, 16): n for n, colour in enumerate(_RGB.split())}
_UNIZG_LEGEND = Legend(UNIZG, {}, _COLOURS, numbered=False, lenient=True)

# UniZG's frames are from KITTI's odometry sequences. These are grouped to make even folds.
_GROUPS = {one: group for group in ("00+01", "03+08", "04+05+06+09") for one in group.split("+")}
# The raw drive of each sequence, and the drive's frame at which the sequence starts.
UNIZG_DRIVES = {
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


def drive_folder(kitti: Path, name: str) -> Path:
    return kitti / "raw" / name[:10] / f"{name.removesuffix('_sync')}_sync"


def raw_drive(folder: Path) -> Dataset:
    """The frames in a `<date>_drive_<number>_sync` folder. A missing sensor is left out."""
    images = _list_frames(folder / "image_02" / "data")
    rights = list_images(folder / "image_03" / "data")
    name, loaded = folder.name.removesuffix("_sync"), time.time_ns()
    entries = (
        Entry(
            frame,
            partial(_read_raw, folder, path, rights.get(frame), loaded),
            name,
            seconds=int(frame) / RATE if frame.isdecimal() else None,
        )
        for frame, path in images.items()
    )
    return Dataset(f"raw:{name}", tuple(entries), licence=LICENCE)


def _read_raw(folder: Path, left: Path, right: Path | None, loaded: int) -> Scene:
    calibration, lidar = _calibration(folder.parent, loaded), None
    if (scan := folder / "velodyne_points" / "data" / f"{left.stem}.bin").exists():
        lidar = calibration.from_lidar(read_scan(scan))
    image, other = read_photograph(left), read_photograph(right) if right else None
    scene = Scene(left.stem, image, calibration.camera, right=other, lidar=lidar)
    return _locate(scene, folder, int(left.stem), loaded) if left.stem.isdecimal() else scene


def kitti2015(root: Path) -> Dataset:
    """KITTI Semantics 2015. Its true disparity gives the cars away, and so is never read."""
    images = _list_frames(root / "data_semantics" / "training" / "image_2")
    rights = list_images(root / "data_scene_flow" / "training" / "image_3")
    drives = _kitti2015_drives(root / "devkit_scene_flow" / "mapping" / "train_mapping.txt")
    entries = []
    for name, path in images.items():
        read = partial(_read_kitti2015, path, rights.get(name))
        entries.append(Entry(name, read, drives.get(name[:6], ""), stereo=name in rights))
    licence = f"{LICENCE} {KITTI2015_CREDIT}"
    return Dataset("kitti2015", tuple(entries), KITTI2015, "kitti2015", licence)


def _kitti2015_drives(mapping: Path) -> dict[str, str]:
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


def _read_kitti2015(path: Path, right: Path | None) -> Scene:
    image, labels, instances = read_photograph(path), None, None
    if truth := _beside(path, "semantic"):
        labels = _KITTI2015_LEGEND.read(truth)
    if things := _beside(path, "instance"):
        codes = read_indices(things)  # 256 × class + instance, and instance 0 is none
        instances = np.where(codes % 256 > 0, codes, 0)
    camera, other = _camera_of(path, image.shape), read_photograph(right) if right else None
    return Scene(path.stem, image, camera, right=other, labels=labels, instances=instances)


def unizg(root: Path, split: str) -> Dataset:
    """UniZG's split `train` or `test`. A stretch of road is 100 frames, which is 10 seconds."""
    images, read = _list_frames(root / split / "rgb"), partial(_read_unizg, loaded=time.time_ns())
    entries = (
        Entry(name, partial(read, path), _GROUPS.get(name[:2], name[:2]), stretch=name[:-2])
        for name, path in images.items()
    )
    return Dataset(f"unizg:{split}", tuple(entries), UNIZG, "unizg", f"{LICENCE} {UNIZG_CREDIT}")


def _read_unizg(path: Path, loaded: int) -> Scene:
    image = read_photograph(path)
    labels = _UNIZG_LEGEND.read(truth) if (truth := _beside(path, "labels")) else None
    disparity = read_disparity(depth) if (depth := _beside(path, "depth")) else None
    camera = _camera_of(path, image.shape)
    scene = Scene(path.stem, image, camera, disparity=disparity, labels=labels)
    sequence, _, frame = path.stem.partition("_")
    if sequence not in UNIZG_DRIVES or not frame.isdecimal():
        return scene
    name, start = UNIZG_DRIVES[sequence]
    return _locate(scene, drive_folder(path.parents[3], name), start + int(frame), loaded)


def listed(dataset: Dataset) -> Dataset:
    """Only the frames behind our tables, in the same folds, with stereo only where we had it."""
    rows = csv.DictReader(FRAME_LIST.read_text("utf-8").splitlines())
    wanted = {row["frame"]: row for row in rows if row["dataset"] == dataset.name}
    if not wanted:
        raise ValueError(f"{dataset.name} has no list of frames.")
    present, entries, lacking = {entry.name: entry for entry in dataset.entries}, [], []
    for name, row in wanted.items():
        entry, stereo = present.get(name), row["stereo"] == "yes"
        if entry is None or (stereo and not entry.stereo):
            lacking.append(name)
        else:
            read = entry.read if stereo else partial(_read_left, entry)
            entries.append(replace(entry, read=read, group=row["group"], stereo=stereo))
    if lacking:
        raise FileNotFoundError(
            f"{dataset.name} lacks {len(lacking)} of the listed frames or their right images, "
            f"such as {lacking[0]}."
        )
    return replace(dataset, entries=tuple(entries))


def _read_left(entry: Entry) -> Scene:
    return replace(entry.read(), right=None)


def _list_frames(folder: Path) -> dict[str, Path]:
    if not (images := list_images(folder)):
        raise FileNotFoundError(
            f"{folder}: no images here. Run `evgram fetch`, or set EVGRAM_DATA to the folder that "
            "holds kitti/."
        )
    return images


def _beside(image: Path, folder: str) -> Path | None:
    """The PNG of the same name in a neighbouring folder, if it exists."""
    path = image.parents[1] / folder / f"{image.stem}.png"
    return path if path.exists() else None


def _camera_of(path: Path, shape: tuple[int, ...]) -> Camera:
    """KITTI's camera on the day of an image. Each day's images have a size of their own."""
    if shape[:2] not in _CAMERAS:
        raise ValueError(f"{path}: {shape[1]}×{shape[0]} is not the size of a KITTI image.")
    return _CAMERAS[shape[0], shape[1]]


def _locate(scene: Scene, folder: Path, frame: int, loaded: int) -> Scene:
    """Add a frame's pose, and the map `osm/<drive>.osm` beside `kitti/`, if they exist."""
    if not (folder / "oxts" / "data" / f"{frame:010}.txt").exists() or scene.camera is None:
        return scene
    pose = _track(folder, loaded)[frame]
    name, camera = folder.name.removesuffix("_sync"), scene.camera
    if (folder.parent / "calib_cam_to_cam.txt").exists():
        mounted = _calibration(folder.parent, loaded).camera
        camera = replace(camera, offset=mounted.offset, pan=mounted.pan)
    maps = [path for root in folder.parents[3:4] for path in sorted(root.glob(f"osm/{name}.osm*"))]
    street_map = read_osm(maps[0], partial=True) if maps else None
    return replace(scene, camera=camera, pose=pose, map=street_map)


# `loaded` is when the dataset was loaded. It is in these keys so that a new load reads anew.
@lru_cache(maxsize=16)
def _track(folder: Path, loaded: int) -> Track:
    return read_track(folder)


@lru_cache(maxsize=8)
def _calibration(day: Path, loaded: int) -> Calibration:
    return read_calibration(day / "calib_cam_to_cam.txt")
