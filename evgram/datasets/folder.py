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
from evgram.files import FramesLeftOut, report
from evgram.scene import Camera, Pose, Scene, images
from evgram.scene.calibration import Calibration, read_calibration
from evgram.scene.images import IMAGE_TYPES, OTHER_TYPES, list_images
from evgram.scene.scans import SCAN_TYPES, read_scan
from evgram.scene.video import VIDEO_TYPES, VideoFrame, list_video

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
_TABLES = "txt|csv|tsv|xlsx?|ods"
# The files that stand in for options, by the options' names.
FILES = {
    "camera": rf"camera({'|'.join(map(re.escape, CAMERA_TYPES))})",
    "classes": r"(classes|class_dict|class_names|class_colors|label_colors|labelmap|codes)"
    rf"\.({_TABLES})",
    "track": rf"track\.(gpx|nmea|{_TABLES})",
    "times": rf"(times|timestamps)\.({_TABLES})",
    "map": r"map\.osm(\.bz2|\.gz|\.pbf)?",
}
WORKBOOKS = ".xlsx", ".xls", ".ods"
MAX_NAMED = 20  # files in a warning
_MEDIA = IMAGE_TYPES | OTHER_TYPES | VIDEO_TYPES
DEPTH = "right", "disparity", "lidar"
# An option on the left makes a found file on the right unnecessary.
REPLACES = ("gps", "track"), ("fps", "times"), ("start", "times"), ("right", "disparity")
_NEEDS_CAMERA = 'needs a camera: a camera file, or text such as --camera "fov=70, baseline=0.3"'

CITYSCAPES_LICENCE = "Trained on Cityscapes (Cordts et al.), whose terms allow no commercial use."
CAMVID_LICENCE = "Trained on CamVid (Brostow, Fauqueur and Cipolla). CC BY-NC 4.0: non-commercial."
CAMVID_FRAME = re.compile("0001TP|0006R0|0016E5|Seq05VD")  # its four drives


def load_path(
    path: Path, asked: Options, step: int, truth: bool, held_out: bool, mask: str | Path | None
) -> tuple[Dataset, str | Path | None]:
    """The frames at a path, and the path of their map. A folder's files stand in for options."""
    splits = ["val", "test", "train"] if held_out else ["train"]
    layout = Layout.of(path.absolute(), [asked["split"]] if asked["split"] else splits)
    options = _add_found(asked, layout.found(truth))
    pictures = layout.pictures if layout.video is None else list_video(layout.video)
    layout.report_unused(
        [*(x for x in asked.values() if isinstance(x, str | Path)), *filter(None, [mask])]
    )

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
        calibration = _suited(calibration, [role for role in DEPTH if files[role]])
    if truth and options["labels"] and (options["classes"] or layout.legend):
        files |= {role: match(role) for role in ("labels", "instances")}
        listed = options["classes"] and Path(options["classes"]).expanduser()
        legend = read_legend(listed, files["labels"].values()) if listed else layout.legend
    elif truth and asked["labels"]:
        raise ValueError("--labels needs a class list, by --classes.")
    elif truth and asked["classes"]:
        raise ValueError(f"{layout.name} has no folder labels/. Name it with --labels.")

    names, seen = [*pictures][::step], (pictures, files["right"])
    stills = [x for name in names for one in seen if isinstance(x := one.get(name), Path)]
    read = partial(_read_scene, calibration, legend, layout.cityscapes, images.shared_bits(stills))
    times, poses = _locate(pictures, step, options, asked)
    entries = []
    for name, seconds, pose, group in zip(names, times, poses, layout.groups(names), strict=True):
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
        inside = _list(folders["images"], IMAGE_TYPES) if loose and "images" in folders else {}
        previews = (
            not named and "images" in folders and ("labels" in folders or len(inside) >= len(loose))
        )
        videos = list_images(path, VIDEO_TYPES)
        covers = len(videos) == len(loose) == 1 and not named  # a video beside its thumbnail
        if loose and not previews and not covers:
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
        if len(videos) == 1:
            return cls(name, {}, videos.popitem()[1], folders, [path])
        raise FileNotFoundError(
            f"{path}: no images ({', '.join(sorted(IMAGE_TYPES))}) here or in images/, "
            "and not just one video."
        )

    def report_unused(self, given: Collection[str | Path]) -> None:
        """Name the pictures and videos that lie among the frames, or beside their folder.

        The user has lost frames unless those have a frame's name, as a raw copy does, or merely
        illustrate a labelled dataset, or are videos beside a folder that may hold their frames.
        """
        used = {
            *self.pictures.values(),
            self.video,
            *(Path(x).expanduser().absolute() for x in given),
        }
        homes = {path.parent for path in self.pictures.values()}
        lost, spare = list[str](), list[str]()
        for folder in sorted({*homes, *self.places}) if self.places else ():
            for path in images.in_order(folder.iterdir()):
                suffix, stem = path.suffix.lower(), path.stem
                if suffix in _MEDIA and path not in used and not re.match(r"\.|mask$", stem):
                    twin = stem in self.pictures or (self.video and stem == self.video.stem)
                    aside = folder not in homes and (
                        "labels" in self.folders or suffix in VIDEO_TYPES
                    )
                    (spare if twin or aside else lost).append(path.name)
        if names := lost + spare:
            listed = ", ".join(names[:MAX_NAMED]) + ", …" * (len(names) > MAX_NAMED)
            what = {f"file|s: {listed}": len(names)}
            report(self.places[-1], what, FramesLeftOut if lost else UserWarning)

    def found(self, truth: bool) -> dict[str, Any]:
        """The folders and files that stand in for options, by the options' names."""
        found = {role: folder for role, folder in self.folders.items() if role != "images"}
        if self.cityscapes and "labels" in found:
            found["instances"] = found["labels"]
        for place in self.places:
            there = sorted(entry.name for entry in os.scandir(place))
            for option, pattern in FILES.items():
                files = [place / x for x in filter(re.compile(f"(?i){pattern}").fullmatch, there)]
                # A workbook yields to the text that was exported from it.
                files = [x for x in files if x.suffix.lower() not in WORKBOOKS] or files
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
        trained = role == "labels" and self._has_only_train_ids
        tags = "gtfine_labeltrainids" if trained else ROLES[role][1], ROLES["images"][1]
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
    def _has_only_train_ids(self) -> bool:
        """Whether Cityscapes' labels are there only as its scripts number them for training."""
        folder = self.folders.get("labels") if self.cityscapes else None
        has = [bool(folder and any(folder.rglob(f"*_label{x}Ids.png"))) for x in ("", "Train")]
        return has == [False, True]

    @cached_property
    def legend(self) -> Legend | None:
        """The built-in class list, if the folder is that of Cityscapes or CamVid."""
        folder = self.folders.get("labels", Path())
        if self.cityscapes:
            return builtin_legend("train ids" if self._has_only_train_ids else "cityscapes")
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
    if "camera" not in given | found:
        for name in *DEPTH, "map":
            if name in given:
                raise ValueError(f"--{name} {_NEEDS_CAMERA}.")
            if path := found.pop(name, None):
                warnings.warn(f"{path} is not used, since it {_NEEDS_CAMERA}.", stacklevel=4)
    return asked | found | given


def _note(option: str, value: Any) -> str:
    shown = " ".join(map(str, value)) if isinstance(value, list | tuple) else value
    return f"{option.replace('_', ' ')}: {shown}"


def _is_a_folder_of_cameras(camera: str | Path) -> bool:
    folder = Path(camera).expanduser()
    return "=" not in folder.name and folder.is_dir() and not any(folder.glob("calib_cam_to_cam*"))


def _suited(calibration: Calibration, roles: Collection[str]) -> Calibration:
    if "lidar" in roles:
        calibration.from_lidar(np.zeros((0, 3)))  # which fails now if it cannot place a scan
    return calibration.of_pair() if "right" in roles or "disparity" in roles else calibration


def _read_scene(
    calibration: Calibration | None,
    legend: Legend | None,
    cityscapes: bool,
    bits: int | None,
    name: str,
    image: Path | VideoFrame,
    files: Mapping[str, Any],
    pose: Pose | None,
) -> Scene:
    pixels, parts = images.read_frame(image, bits), dict[str, Any]()
    if "camera" in files:
        calibration = _suited(read_calibration(files["camera"]), files)
    if calibration:
        parts["camera"] = calibration.camera_for(pixels.shape)
        if "disparity" in files:
            bias = 1 / 256 if cityscapes else 0  # Cityscapes stores 256 × disparity + 1
            parts["disparity"] = images.read_disparity(files["disparity"]) - bias
        elif "right" in files:
            parts["right"] = images.read_frame(files["right"], bits)
        if "lidar" in files:
            parts["lidar"] = calibration.from_lidar(read_scan(files["lidar"]))
    if legend and "labels" in files:
        parts["labels"] = legend.read(files["labels"])
    if "instances" in files:
        codes = images.read_indices(files["instances"])
        lowest = 1000 if cityscapes else 0  # Cityscapes' things are 1000 × class + instance
        parts["instances"] = np.where(codes < lowest, 0, codes)
    return Scene(name, pixels, pose=pose, **parts)
