"""KITTI raw: calibration, and drives with stereo, Velodyne scans and GPS."""

import time
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from evgram.belief import Floats
from evgram.datasets.dataset import Dataset, Entry
from evgram.datasets.images import list_frames, list_images
from evgram.files import reading
from evgram.maps import Track, read_osm, read_track
from evgram.scene import Camera, Scene
from evgram.scene.images import read_photograph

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


def read_matrices(path: Path, **shapes: tuple[int, ...]) -> list[Floats]:
    """The named matrices of a calibration file, whose lines are `name: numbers`, row by row."""
    with reading(path, "a KITTI calibration"):
        lines = (line.partition(":") for line in path.read_text("utf-8-sig").splitlines())
        fields = {name.strip().lower(): numbers.split() for name, _, numbers in lines}
        matrices = []
        for name, shape in shapes.items():
            if name.lower() not in fields:
                raise KeyError(name)
            values = np.array(fields[name.lower()], float)
            if values.size != np.prod(shape) or not np.isfinite(values).all():
                raise ValueError(f"{name} must hold {np.prod(shape)} finite numbers.")
            matrices.append(values.reshape(shape))
        return matrices


def read_camera(day: Path) -> Camera:
    """The left colour camera, with its baseline to the right one."""
    path = day / "calib_cam_to_cam.txt"
    left, right = read_matrices(path, P_rect_02=(3, 4), P_rect_03=(3, 4))
    focal, u, v = left[[0, 0, 1], [0, 2, 2]].tolist()
    if focal <= 0 or left[0, 3] <= right[0, 3]:
        raise ValueError(f"{path}: P_rect_02 and P_rect_03 are not a left and a right camera.")
    return Camera(focal, (u, v), float(left[0, 3] - right[0, 3]) / focal)


def read_camera_from_velodyne(day: Path) -> Floats:
    """The (3, 4) transform from the Velodyne's frame to the left colour camera's."""
    path = day / "calib_cam_to_cam.txt"
    projection, rectify = read_matrices(path, P_rect_02=(3, 4), R_rect_00=(3, 3))
    rigid = read_matrices(day / "calib_velo_to_cam.txt", R=(3, 3), T=(3, 1))
    transform = rectify @ np.hstack(rigid)
    transform[:, 3] += np.linalg.solve(projection[:, :3], projection[:, 3])
    return transform


def read_scan(path: Path) -> Floats:
    """A Velodyne scan, (points, 3): x forward, y left, z up, in metres."""
    with reading(path, "a Velodyne scan"):
        if (size := path.stat().st_size) % 16:
            raise ValueError(f"its {size} bytes are not a whole number of 16-byte points.")
        return np.fromfile(path, "<f4").reshape(-1, 4)[:, :3]


def read_mounting(day: Path, camera: Camera) -> Camera:
    """The camera with its offset and pan from the GPS unit. Its tilt against the road is left 0."""
    rigid = np.hstack(read_matrices(day / "calib_imu_to_velo.txt", R=(3, 3), T=(3, 1)))
    from_unit = read_camera_from_velodyne(day) @ np.vstack([rigid, [0, 0, 0, 1]])
    ahead, left, _ = np.linalg.solve(from_unit[:, :3], -from_unit[:, 3]).tolist()
    pan = float(np.arctan2(from_unit[2, 1], from_unit[2, 0]))
    return replace(camera, offset=(ahead, left), pan=pan)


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
    if (folder.parent / "calib_imu_to_velo.txt").exists():
        camera = read_mounting(folder.parent, camera)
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
    lidar = None
    if (scan := folder / "velodyne_points" / "data" / f"{left.stem}.bin").exists():
        transform = read_camera_from_velodyne(folder.parent)
        lidar = read_scan(scan) @ transform[:, :3].T + transform[:, 3]
    scene = Scene(
        left.stem,
        read_photograph(left),
        read_camera(folder.parent),
        right=read_photograph(right) if right else None,
        lidar=lidar,
    )
    return locate(scene, folder, int(left.stem), loaded) if left.stem.isdecimal() else scene
