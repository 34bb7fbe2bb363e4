"""A user's own photographs, drives and labelled folders."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evgram.datasets.dataset import Dataset, Entry
from evgram.datasets.legend import Legend, read_legend
from evgram.datasets.own.layout import ROLES, Layout
from evgram.datasets.own.poses import find_poses
from evgram.datasets.own.video import Shot, picture, shots
from evgram.scene import Pose, Scene
from evgram.scene.calibration import Calibration, read_calibration
from evgram.scene.images import read_disparity, read_indices
from evgram.scene.scans import read_scan

DEPTH = "right", "disparity", "lidar"

File = str | Path | None


@dataclass(frozen=True)
class Options:
    """What comes with the images. docs/your-data.md describes each."""

    right: File = None  # each of these five is a file for one image, or a folder for several
    disparity: File = None
    lidar: File = None
    labels: File = None
    instances: File = None
    camera: File = None
    classes: File = None
    split: str | None = None
    map: File = None
    gps: Sequence[float | str] | None = None  # latitude, longitude and compass heading, in degrees
    track: File = None
    times: File = None
    fps: float | None = None
    start: str | None = None
    clock_offset: float | None = None  # seconds to add to the frames' times

    def given(self) -> dict[str, Any]:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: value for name, value in values if value is not None}


def own(
    path: Path, options: Options, step: int, truth: bool, held_out: bool
) -> tuple[Dataset, Path | None]:
    """The frames at a path, and their map. Files that a folder has stand in for options."""
    splits = (
        [options.split] if options.split else ["val", "test", "train"] if held_out else ["train"]
    )
    layout = Layout.of(path.absolute(), splits)  # workers may be in another folder
    found = layout.found(truth)
    if not (options.map or ("map" in found and (options.camera or "camera" in found))):
        found = {
            name: file for name, file in found.items() if name not in ("map", "track", "times")
        }
    if options.gps or options.fps or options.start:
        found.pop("track" if options.gps else "times", None)
    if not (options.camera or "camera" in found):
        _without_camera(options, found)
    options = replace(options, **found | options.given())

    pictures = layout.pictures if layout.video is None else shots(layout.video)
    files: dict[str, Mapping[str, Any]] = {
        role: layout.match(pictures, role, Path(source).expanduser().absolute())
        for role in ROLES
        if (source := getattr(options, role, None)) and (role != "camera" or _per_frame(source))
    }
    legend = _legend(options, layout, files.get("labels", {})) if truth else None
    if legend is None:
        files = {role: one for role, one in files.items() if role not in ("labels", "instances")}
    calibration = None
    if options.camera and "camera" not in files:
        calibration = read_calibration(options.camera)
        _check(calibration, files)

    names = [*pictures][::step]
    poses = find_poses(pictures, step, options)
    sensors = _Sensors(calibration, legend, layout.cityscapes)
    entries = (
        Entry(name, partial(sensors.read, name, pictures[name], _of(files, name), pose), group)
        for name, pose, group in zip(names, poses, layout.groups(names), strict=True)
    )
    notes = (
        f"{name.replace('_', ' ')}: {_shown(value)}" for name, value in options.given().items()
    )
    notes = (note for note in notes if not note.startswith(("map:", "split:")))
    classes = legend.classes if legend else None
    dataset = Dataset(layout.name, tuple(entries), classes, licence=layout.licence, notes=(*notes,))
    return dataset, Path(options.map) if options.map else None


def _of(files: Mapping[str, Mapping[str, Any]], name: str) -> dict[str, Any]:
    return {role: found[name] for role, found in files.items() if name in found}


def _shown(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _per_frame(camera: str | Path) -> bool:
    folder = Path(str(camera)[:1000]).expanduser()
    return "=" not in folder.name and folder.is_dir() and not any(folder.glob("calib_cam_to_cam*"))


def _without_camera(options: Options, found: dict[str, Any]) -> None:
    """Refuse what was asked for, and drop from what was only found, all that needs a camera."""
    cure = 'needs a camera: a camera file, or text such as --camera "fov=70, baseline=0.3"'
    for name in (*DEPTH, "map"):
        if getattr(options, name):
            raise ValueError(f"--{name} {cure}.")
        if name in found:
            warnings.warn(f"{found.pop(name)} is not used, since it {cure}.", stacklevel=4)


def _legend(options: Options, layout: Layout, labels: Mapping[str, Path]) -> Legend | None:
    if not labels:
        if options.classes and options.classes != layout.found(True).get("classes"):
            raise ValueError(f"{layout.name} has no folder labels/. Name it with --labels.")
        return None
    if options.classes:
        return read_legend(Path(options.classes).expanduser(), labels.values())
    if layout.legend is None and options.labels != layout.found(True).get("labels"):
        raise ValueError("--labels needs a class list, by --classes.")
    return layout.legend


def _check(calibration: Calibration, roles: Mapping[str, Any]) -> None:
    if ("right" in roles or "disparity" in roles) and not calibration.stereo:
        raise ValueError(f"{calibration.name}: stereo needs a line `baseline = …`, in metres.")
    if "lidar" in roles:
        calibration.from_lidar(np.zeros((0, 3)))


@dataclass(frozen=True)
class _Sensors:
    calibration: Calibration | None
    legend: Legend | None
    cityscapes: bool

    def read(
        self, name: str, image: Path | Shot, files: Mapping[str, Any], pose: Pose | None
    ) -> Scene:
        pixels, calibration, parts = picture(image), self.calibration, dict[str, Any]()
        if "camera" in files:
            _check(calibration := read_calibration(files["camera"]), files)
        if calibration:
            parts["camera"] = calibration.camera_for(pixels.shape)
            if "disparity" in files:
                parts["disparity"] = read_disparity(files["disparity"]) - self.cityscapes / 256
            elif "right" in files:
                parts["right"] = picture(files["right"])
            if "lidar" in files:
                parts["lidar"] = calibration.from_lidar(read_scan(files["lidar"]))
        if self.legend and "labels" in files:
            parts["labels"] = self.legend.read(files["labels"])
        if "instances" in files:
            codes = read_indices(files["instances"])  # Cityscapes: 1000 × class + instance
            parts["instances"] = np.where(codes < 1000 * self.cityscapes, 0, codes)
        return Scene(name, pixels, pose=pose, **parts)
