"""A user's own photographs, drives and labelled folders: where the files lie, and reading them."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from evgram.datasets.classlist import Legend, builtin_legend, read_legend
from evgram.datasets.dataset import Dataset, Entry
from evgram.datasets.poses import Frames, Options, find_poses, find_seconds
from evgram.scene import Camera, Pose, Scene, images
from evgram.scene.calibration import Calibration, read_calibration
from evgram.scene.images import IMAGE_TYPES, VIDEO_TYPES, VideoFrame, list_images, list_video
from evgram.scene.scans import SCAN_TYPES, read_scan

SPLITS = {"train": "train training", "val": "val valid validation", "test": "test testing"}
CAMERA_TYPES = {".txt", ".json", ".yaml", ".yml", ".toml", ".xml", ".csv", ".ini"}

# Each role that a frame's file can have: the names of its folder, the tags such as _left that a
# file's name may add to the frame's, and its suffixes.
ROLES: dict[str, tuple[str, str, Collection[str]]] = {
    "images": (
        "images image imgs img rgb left frames jpegimages leftimg8bit 701_stillsraw_full",
        "leftimg8bit|left|l|image|img|rgb|frame",
        IMAGE_TYPES,
    ),
    "labels": (
        "labels label masks annotations annot segmentationclass gtfine labeledapproved_full",
        "gtfine_labelids|labels?|mask|gt|seg|l|p|jpe?g|png",
        IMAGE_TYPES,
    ),
    "instances": ("instances", "gtfine_instanceids|instances?", IMAGE_TYPES),
    "right": ("right rightimg8bit", "rightimg8bit|right|r", IMAGE_TYPES),
    "disparity": ("disparity", "disparity|disp", {".png", ".npy", ".pfm", ".tif", ".tiff"}),
    "lidar": ("lidar velodyne", "lidar|scan|pcd", SCAN_TYPES),
    "camera": ("camera", "camera|calib", CAMERA_TYPES),
}
# The files that stand in for options, by the options' names.
FILES = {
    "camera": rf"camera({'|'.join(map(re.escape, CAMERA_TYPES))})",
    "classes": r"(classes|class_dict|class_names|class_colors|label_colors|labelmap|codes)"
    r"\.(txt|csv|tsv)",
    "track": r"track\.(gpx|csv|tsv|txt)",
    "times": r"(times|timestamps)\.(txt|csv|tsv)",
    "map": r"map\.osm(\.bz2|\.gz)?",
}
DEPTH = "right", "disparity", "lidar"
# An option on the left makes a found file on the right unnecessary.
REPLACES = ("gps", "track"), ("fps", "times"), ("start", "times"), ("right", "disparity")
# An option, another that it needs, and how to say so.
_CAMERA = 'needs a camera: a camera file, or text such as --camera "fov=70, baseline=0.3"'
NEEDS = [(name, "camera", _CAMERA) for name in (*DEPTH, "map")]

CITYSCAPES_LICENCE = "Trained on Cityscapes (Cordts et al.), whose terms allow no commercial use."
CAMVID_LICENCE = "Trained on CamVid (Brostow, Fauqueur and Cipolla). CC BY-NC 4.0: non-commercial."
CAMVID_FRAME = re.compile("0001TP|0006R0|0016E5|Seq05VD")  # its four drives


def load_path(
    path: Path, asked: Options, step: int, truth: bool, held_out: bool
) -> tuple[Dataset, str | Path | None]:
    """The frames at a path, and the path of their map. A folder's files stand in for options."""
    splits = ["val", "test", "train"] if held_out else ["train"]
    layout = Layout.of(path.absolute(), [asked["split"]] if asked["split"] else splits)
    options = _add_found(asked, layout.found(truth))
    pictures = layout.pictures if layout.video is None else list_video(layout.video)

    def match(role: str) -> Mapping[str, Any]:
        source = options[role]  # made absolute, as workers may be in another folder
        return layout.match(pictures, role, Path(source).expanduser().absolute()) if source else {}

    files, calibration, legend = {role: match(role) for role in DEPTH}, None, None
    if isinstance(camera := options["camera"], Camera):
        calibration = Calibration("The camera", camera)
    elif camera and _is_a_folder_of_cameras(camera):
        files["camera"] = match("camera")
    elif camera:
        calibration = read_calibration(camera)
    if calibration:
        _check_calibration(calibration, [role for role in DEPTH if files[role]])
    if truth and options["labels"] and (options["classes"] or layout.legend):
        files |= {role: match(role) for role in ("labels", "instances")}
        listed = options["classes"] and Path(options["classes"]).expanduser()
        legend = read_legend(listed, files["labels"].values()) if listed else layout.legend
    elif truth and asked["labels"]:
        raise ValueError("--labels needs a class list, by --classes.")
    elif truth and asked["classes"]:
        raise ValueError(f"{layout.name} has no folder labels/. Name it with --labels.")

    names, read = [*pictures][::step], partial(_read_scene, calibration, legend, layout.cityscapes)
    when_and_where, entries = _locate(pictures, step, options, asked), []
    for name, seconds, pose, group in zip(
        names, *when_and_where, layout.groups(names), strict=True
    ):
        its_files = {role: found[name] for role, found in files.items() if name in found}
        scene = partial(read, name, pictures[name], its_files, pose)
        entries.append(Entry(name, scene, group, seconds=seconds))
    used = {name: value for name, value in options.items() if name not in ("map", "split")}
    notes = (_note(name, value) for name, value in used.items() if value is not None)
    classes = legend.classes if legend else None
    dataset = Dataset(layout.name, (*entries,), classes, licence=layout.licence, notes=(*notes,))
    return dataset, options["map"]


def _locate(frames: Frames, step: int, options: Options, asked: Options) -> tuple[Any, Any]:
    """The frames' times and poses. A folder's file that nobody asked for is dropped if it fails."""
    try:
        return find_seconds(frames, step, options), find_poses(frames, step, options)
    except ValueError as error:
        unasked = [name for name in ("track", "times") if options[name] and not asked[name]]
        if not unasked or options["map"] or asked["track"]:
            raise
        warnings.warn(f"{options[unasked[0]]} is not used. {error}", stacklevel=4)
        options[unasked[0]] = None
        return _locate(frames, step, options, asked)


@dataclass(frozen=True)
class Layout:
    """Where a path keeps its images, and the files that go with them."""

    name: str
    pictures: dict[str, Path]  # by frame, in order
    video: Path | None = None
    folders: dict[str, Path] = field(default_factory=dict)  # by role
    places: Sequence[Path] = ()  # where to look for `FILES`, the nearest first

    @classmethod
    def of(cls, path: Path, splits: Sequence[str] = ("train",)) -> Self:
        """Look at a file, a folder of images, or a folder with `images/`, in splits or not."""
        if not path.is_dir():
            is_video = path.suffix.lower() in VIDEO_TYPES
            return cls(str(path), {} if is_video else {path.stem: path}, path if is_video else None)
        root, found = path, []
        named = [split for split, names in SPLITS.items() if path.name.lower() in names.split()]
        if named:  # the path is itself a split, as in images/train
            under = path.parent.name.lower() in ROLES["images"][0].split()
            root, split = path.parents[under], named[0]
        else:
            found = [split for split in SPLITS if "images" in _folders(path, split)]
            split = next((split for split in splits if split in found), "")
        folders, loose = _folders(root, split), list_images(path)
        previews = not named and folders.keys() >= {"images", "labels"}  # then ignore loose images
        if loose and not previews:
            folders = _folders(root, split := split if named else "") | {"images": path}
        elif not named and found and not split:
            raise FileNotFoundError(f"{path} has no split {splits[0]}, only {found}. See --split.")
        name = f"{path} ({split})" if split and not named else str(path)
        split_folder = _first(_subfolders(root), SPLITS.get(split, ""))
        places = dict.fromkeys([split_folder or path, path, root])
        if "images" in folders:
            pictures = loose if folders["images"] == path else list_images(folders["images"])
            if pictures := pictures or _list(folders["images"], IMAGE_TYPES):
                return cls(name, pictures, None, folders, [*places])
        if len(videos := list_images(path, VIDEO_TYPES)) == 1:
            return cls(name, {}, videos.popitem()[1], folders, [path])
        raise FileNotFoundError(
            f"{path}: no images ({', '.join(sorted(IMAGE_TYPES))}) here or in images/, "
            "and not just one video."
        )

    def found(self, truth: bool) -> dict[str, Any]:
        """The folders and files that stand in for options, by the options' names."""
        found = {role: folder for role, folder in self.folders.items() if role != "images"}
        if self.cityscapes and "labels" in found:
            found["instances"] = found["labels"]
        for place in self.places:
            there = sorted(entry.name for entry in os.scandir(place))
            for option, pattern in FILES.items():
                files = [place / x for x in filter(re.compile(f"(?i){pattern}").fullmatch, there)]
                if len(files) > 1 and (truth or option != "classes"):
                    raise ValueError(f"{files[0]} and {files[1].name} clash. Keep one of them.")
                if files:
                    found.setdefault(option, files[0])
        unwanted = () if truth and "labels" in found else ("labels", "instances")
        return {k: v for k, v in found.items() if k not in unwanted and (truth or k != "classes")}

    def match(self, frames: Collection[str], role: str, source: Path) -> Mapping[str, Any]:
        """Find each frame's file of a role: by name, or by position in a second video."""
        if source.suffix.lower() in VIDEO_TYPES and role == "right":
            if len(rights := list_video(source)) != len(frames):
                raise ValueError(f"{source} has {len(rights)} frames, and the left {len(frames)}.")
            return dict(zip(frames, rights.values(), strict=True))
        if not source.exists():
            raise FileNotFoundError(f"{source}: no such file or folder, for --{role}.")
        if not source.is_dir():
            if len(frames) > 1:
                raise ValueError(f"For {len(frames)} frames, --{role} is a folder; got {source}.")
            return dict.fromkeys(frames, source)
        files = _list(source, ROLES[role][2])
        tags = ROLES[role][1], ROLES["images"][1]
        untagged = {name: _untagged(name, tags[0]) for name in files}
        counts = Counter(untagged.values())
        keyed = {key: files[name] for name, key in untagged.items() if counts[key] == 1}
        keyed |= {name.lower(): file for name, file in files.items()}
        matched = {
            frame: file
            for frame in frames
            if (file := keyed.get(frame.lower()) or keyed.get(_untagged(frame, tags[1])))
        }
        lacking = [frame for frame in frames if frame not in matched]
        if not matched and not (role == "instances" and self.cityscapes):
            message = f"{source} has no file named as a frame is, such as {lacking[0]}."
            raise FileNotFoundError(message)
        if lacking and role not in ("labels", "instances"):
            message = f"{source} has no file for {len(lacking)} frames, such as {lacking[0]}."
            warnings.warn(message, stacklevel=4)
        return matched

    def groups(self, frames: Sequence[str]) -> list[str]:
        """Guess each frame's drive from its folder, or else from its name without the number.

        A guess needs three drives, of two frames on average, and none with over two thirds of them.
        """
        if not self.pictures:
            return [""] * len(frames)
        folders = [self.pictures[frame].parent.name for frame in frames]
        for groups in folders, [re.sub(r"\d+\D*$", "", frame) for frame in frames]:
            sizes = Counter(groups).values()
            if 3 <= len(sizes) <= len(frames) / 2 and max(sizes) <= 2 / 3 * len(frames):
                return groups
        return [""] * len(frames)

    @property
    def cityscapes(self) -> bool:
        return next(iter(self.pictures), "").endswith("_leftImg8bit")

    @cached_property
    def legend(self) -> Legend | None:
        """The built-in class list, if the folder is that of Cityscapes or CamVid."""
        folder = self.folders.get("labels", Path())
        if self.cityscapes:
            return builtin_legend("cityscapes")
        if folder.name.lower() == "labeledapproved_full":
            return builtin_legend("camvid")
        camvid = all(CAMVID_FRAME.match(name) for name in self.pictures)
        return builtin_legend("segnet") if camvid and folder.name.endswith("annot") else None

    @property
    def licence(self) -> str:
        if self.cityscapes:
            return CITYSCAPES_LICENCE
        return CAMVID_LICENCE if CAMVID_FRAME.match(next(iter(self.pictures), "")) else ""


def _subfolders(folder: Path | None) -> dict[str, Path]:
    """A folder's subfolders, by their names in lower case."""
    entries = os.scandir(folder) if folder else ()
    return {entry.name.lower(): Path(entry.path) for entry in entries if entry.is_dir()}


def _first(folders: Mapping[str, Path], names: str) -> Path | None:
    return next((folders[name] for name in names.split() if name in folders), None)


def _folders(root: Path, split: str) -> dict[str, Path]:
    """Each role's folder: `role`, or for a split `split/role`, `role/split` or `split_role`."""
    found, splits, top = {}, SPLITS.get(split, ""), _subfolders(root)
    below = _subfolders(split_folder := _first(top, splits))
    for role, (names, _, _) in ROLES.items():
        folder = _first(top, names)
        if split:
            joined = (s + x + n for s in splits.split() for n in names.split() for x in ("_", ""))
            folder = (
                _first(below, names)
                or _first(_subfolders(folder), splits)
                or _first(top, " ".join(joined))
                or (split_folder if role == "images" else None)
            )
        if folder:
            found[role] = folder
    return found


def _list(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """The files here and one folder down, by stem. If stems repeat, folder names are added."""
    below = images.in_order(path for name, path in _subfolders(folder).items() if name[0] != ".")
    lists = {sub.name: list_images(sub, suffixes) for sub in [folder, *below]}
    merged = {stem: path for files in lists.values() for stem, path in files.items()}
    if len(merged) == sum(map(len, lists.values())):
        return merged
    return {f"{sub}_{stem}": path for sub, files in lists.items() for stem, path in files.items()}


def _untagged(name: str, tags: str) -> str:
    return re.sub(rf"^({tags})[_-]?(?=\d)|[_.-]({tags})$", "", name.lower())


def _add_found(asked: Options, found: dict[str, Any]) -> Options:
    """Add a folder's files to the options, except those that are replaced or cannot be used."""
    given = {name: value for name, value in asked.items() if value is not None}
    for option, replaced in REPLACES:
        if option in given:
            found.pop(replaced, None)
    for name, need, cure in NEEDS:
        if need not in given and need not in found:
            if name in given and need == "camera":
                raise ValueError(f"--{name} {cure}.")
            if name in found:
                warnings.warn(f"{found.pop(name)} is not used, since it {cure}.", stacklevel=4)
    return asked | found | given


def _note(option: str, value: Any) -> str:
    shown = " ".join(map(str, value)) if isinstance(value, list | tuple) else value
    return f"{option.replace('_', ' ')}: {shown}"


def _is_a_folder_of_cameras(camera: str | Path) -> bool:
    folder = Path(camera).expanduser()
    return "=" not in folder.name and folder.is_dir() and not any(folder.glob("calib_cam_to_cam*"))


def _check_calibration(calibration: Calibration, roles: Collection[str]) -> None:
    if ("right" in roles or "disparity" in roles) and not calibration.stereo:
        raise ValueError(f"{calibration.name}: stereo needs a line `baseline = …`, in metres.")
    if "lidar" in roles:
        calibration.from_lidar(np.zeros((0, 3)))


def _read_scene(
    calibration: Calibration | None,
    legend: Legend | None,
    cityscapes: bool,
    name: str,
    image: Path | VideoFrame,
    files: Mapping[str, Any],
    pose: Pose | None,
) -> Scene:
    pixels, parts = images.read_frame(image), dict[str, Any]()
    if "camera" in files:
        _check_calibration(calibration := read_calibration(files["camera"]), files)
    if calibration:
        parts["camera"] = calibration.camera_for(pixels.shape)
        if "disparity" in files:
            bias = 1 / 256 if cityscapes else 0  # Cityscapes stores 256 × disparity + 1
            parts["disparity"] = images.read_disparity(files["disparity"]) - bias
        elif "right" in files:
            parts["right"] = images.read_frame(files["right"])
        if "lidar" in files:
            parts["lidar"] = calibration.from_lidar(read_scan(files["lidar"]))
    if legend and "labels" in files:
        parts["labels"] = legend.read(files["labels"])
    if "instances" in files:
        codes = images.read_indices(files["instances"])
        lowest = 1000 if cityscapes else 0  # Cityscapes' things are 1000 × class + instance
        parts["instances"] = np.where(codes < lowest, 0, codes)
    return Scene(name, pixels, pose=pose, **parts)
