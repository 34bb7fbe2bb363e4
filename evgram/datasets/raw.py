"""KITTI raw: its cameras, and drives with stereo, Velodyne scans and GPS."""

import time
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from evgram.datasets.dataset import Dataset, Entry
from evgram.datasets.images import list_frames, list_images
from evgram.maps import Track, read_osm, read_track
from evgram.scene import Camera, Scene
from evgram.scene.calibration import Calibration, read_calibration
from evgram.scene.images import read_photograph
from evgram.scene.scans import read_scan

LICENCE = (
    "Trained on KITTI (Geiger, Lenz, Stiller and Urtasun). "
    "CC BY-NC-SA 3.0: for non-commercial use only."
)

# The left colour camera of each day, by its image's (rows, columns), from calib_cam_to_cam.txt.
_CAMERAS = {
    (375, 1242): Camera(721.5377, (609.5593, 172.854), 0.5327),
    (370, 1224): Camera(707.0493, (604.0814, 180.5066), 0.5373),
    (374, 1238): Camera(718.3351, (600.3891, 181.5122), 0.5301),
    (370, 1226): Camera(707.0912, (601.8873, 183.1104), 0.5379),
    (376, 1241): Camera(718.856, (607.1928, 185.2157), 0.5323),
}


def camera_of(path: Path, shape: tuple[int, ...]) -> Camera:
    """KITTI's camera on the day of an image, which its size gives away."""
    if shape[:2] not in _CAMERAS:
        raise ValueError(f"{path}: {shape[1]}×{shape[0]} is not the size of a KITTI image.")
    return _CAMERAS[shape[0], shape[1]]


def drive_folder(kitti: Path, name: str) -> Path:
    return kitti / "raw" / name[:10] / f"{name.removesuffix('_sync')}_sync"


def locate(scene: Scene, folder: Path, frame: int, loaded: int) -> Scene:
    """A scene with the pose of this frame of a drive, and the drive's map, as far as they exist.

    The map is `osm/<drive>.osm`, plain or packed, beside the folder `kitti`. The track is read
    once for each time at which a dataset was `loaded`.
    """
    record = folder / "oxts" / "data" / f"{frame:010}.txt"
    if not record.exists() or scene.camera is None:
        return scene
    track = _track(folder, loaded)
    name, camera = folder.name.removesuffix("_sync"), scene.camera
    if (folder.parent / "calib_cam_to_cam.txt").exists():
        mounted = _calibration(folder.parent, loaded).camera
        camera = replace(camera, offset=mounted.offset, pan=mounted.pan)
    maps = [path for root in folder.parents[3:4] for path in sorted(root.glob(f"osm/{name}.osm*"))]
    return replace(
        scene,
        camera=camera,
        pose=track[frame],
        map=read_osm(maps[0], partial=True) if maps else None,
    )


@lru_cache(maxsize=16)
def _track(folder: Path, loaded: int) -> Track:
    return read_track(folder)


@lru_cache(maxsize=8)
def _calibration(day: Path, loaded: int) -> Calibration:
    return read_calibration(day / "calib_cam_to_cam.txt")


def drive(folder: Path) -> Dataset:
    """The frames in a `<date>_drive_<number>_sync` folder. A missing sensor is left out."""
    images = list_frames(folder / "image_02" / "data")
    rights = list_images(folder / "image_03" / "data")
    name, loaded = folder.name.removesuffix("_sync"), time.time_ns()
    entries = (
        Entry(frame, partial(_read, folder, path, rights.get(frame), loaded), name)
        for frame, path in images.items()
    )
    return Dataset(f"raw:{name}", tuple(entries), licence=LICENCE)


def _read(folder: Path, left: Path, right: Path | None, loaded: int) -> Scene:
    calibration, lidar = _calibration(folder.parent, loaded), None
    if (scan := folder / "velodyne_points" / "data" / f"{left.stem}.bin").exists():
        lidar = calibration.from_lidar(read_scan(scan))
    scene = Scene(
        left.stem,
        read_photograph(left),
        calibration.camera,
        right=read_photograph(right) if right else None,
        lidar=lidar,
    )
    return locate(scene, folder, int(left.stem), loaded) if left.stem.isdecimal() else scene
