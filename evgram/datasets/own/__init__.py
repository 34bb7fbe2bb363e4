"""A user's own photographs, drives and labelled folders."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evgram.datasets.classlist import read_legend
from evgram.datasets.dataset import Dataset, Entry
from evgram.datasets.legend import Legend
from evgram.datasets.own.layout import Layout
from evgram.datasets.own.poses import find_poses
from evgram.datasets.own.video import Shot, picture, shots
from evgram.scene import Camera, Pose, Scene
from evgram.scene.calibration import Calibration, read_calibration
from evgram.scene.images import read_disparity, read_indices
from evgram.scene.scans import read_scan

DEPTH = "right", "disparity", "lidar"
RIVALS = ("gps", "track"), ("fps", "times"), ("start", "times"), ("right", "disparity")
_CAMERA = 'needs a camera: a camera file, or text such as --camera "fov=70, baseline=0.3"'
NEEDS = [(name, "camera", _CAMERA) for name in (*DEPTH, "map")]
NEEDS += [("track", "map", "needs a map, which `evgram fetch map` gets")]

File = str | Path | None


@dataclass(frozen=True)
class Options:
    """What comes with the images. docs/your-data.md describes each."""

    right: File = None  # each of these five is a file for one image, or a folder for several
    disparity: File = None
    lidar: File = None
    labels: File = None
    instances: File = None
    camera: File | Camera = None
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


def own(path: Path, asked: Options, step: int, truth: bool, held_out: bool) -> tuple[Dataset, File]:
    """The frames at a path, and their map. Files that a folder has stand in for options."""
    splits = ["val", "test", "train"] if held_out else ["train"]
    layout = Layout.of(path.absolute(), [asked.split] if asked.split else splits)
    options = _completed(asked, layout.found(truth))
    pictures = layout.pictures if layout.video is None else shots(layout.video)

    def match(role: str) -> Mapping[str, Any]:
        source = getattr(options, role)  # made absolute, as workers may be in another folder
        return layout.match(pictures, role, Path(source).expanduser().absolute()) if source else {}

    files, calibration, legend = {role: match(role) for role in DEPTH}, None, None
    if isinstance(options.camera, Camera):
        calibration = Calibration("The camera", options.camera)
    elif options.camera and _is_a_folder_of_cameras(options.camera):
        files["camera"] = match("camera")
    elif options.camera:
        calibration = read_calibration(options.camera)
    if calibration:
        _check(calibration, [role for role in DEPTH if files[role]])
    if truth and options.labels and (options.classes or layout.legend):
        files |= {role: match(role) for role in ("labels", "instances")}
        listed = options.classes and Path(options.classes).expanduser()
        legend = read_legend(listed, files["labels"].values()) if listed else layout.legend
    elif truth and asked.labels:
        raise ValueError("--labels needs a class list, by --classes.")
    elif truth and asked.classes:
        raise ValueError(f"{layout.name} has no folder labels/. Name it with --labels.")

    names, sensors = [*pictures][::step], _Sensors(calibration, legend, layout.cityscapes)
    poses, entries = find_poses(pictures, step, options), []
    for name, pose, group in zip(names, poses, layout.groups(names), strict=True):
        its = {role: found[name] for role, found in files.items() if name in found}
        entries.append(Entry(name, partial(sensors.read, name, pictures[name], its, pose), group))
    used = replace(options, map=None, split=None).given()
    notes = (f"{name.replace('_', ' ')}: {_shown(value)}" for name, value in used.items())
    classes = legend.classes if legend else None
    dataset = Dataset(layout.name, (*entries,), classes, licence=layout.licence, notes=(*notes,))
    return dataset, options.map


def _completed(asked: Options, found: dict[str, Any]) -> Options:
    """With the found files, but for those that an option replaces or that are of no use."""
    given = asked.given()
    for option, rival in RIVALS:
        if option in given:
            found.pop(rival, None)
    for name, need, cure in NEEDS:
        if need not in given and need not in found:
            if name in given and need == "camera":
                raise ValueError(f"--{name} {cure}.")
            if name in found:
                warnings.warn(f"{found.pop(name)} is not used, since it {cure}.", stacklevel=4)
    if "track" not in given and "track" not in found:
        found.pop("times", None)
    return replace(asked, **found | given)


def _shown(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _is_a_folder_of_cameras(camera: str | Path) -> bool:
    folder = Path(camera).expanduser()
    return "=" not in folder.name and folder.is_dir() and not any(folder.glob("calib_cam_to_cam*"))


def _check(calibration: Calibration, roles: Collection[str]) -> None:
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
                bias = 1 / 256 if self.cityscapes else 0  # it stores 256 × disparity + 1
                parts["disparity"] = read_disparity(files["disparity"]) - bias
            elif "right" in files:
                parts["right"] = picture(files["right"])
            if "lidar" in files:
                parts["lidar"] = calibration.from_lidar(read_scan(files["lidar"]))
        if self.legend and "labels" in files:
            parts["labels"] = self.legend.read(files["labels"])
        if "instances" in files:
            codes = read_indices(files["instances"])
            lowest = 1000 if self.cityscapes else 0  # its things are 1000 × class + instance
            parts["instances"] = np.where(codes < lowest, 0, codes)
        return Scene(name, pixels, pose=pose, **parts)
