"""Where a folder keeps its images, and the files that go with them."""

from __future__ import annotations

import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from evgram.datasets import images
from evgram.datasets.legend import Legend
from evgram.datasets.own import public, video
from evgram.scene import scans

SPLITS = {"train": "train training", "val": "val valid validation", "test": "test testing"}
CAMERA_FILES = {".txt", ".json", ".yaml", ".yml", ".toml", ".xml", ".csv", ".ini"}

# Each kind of file: the names of its folder, the marks in its names, and their suffixes.
ROLES: dict[str, tuple[str, str, Collection[str]]] = {
    "images": (
        "images image imgs img rgb left frames jpegimages leftimg8bit 701_stillsraw_full",
        "leftimg8bit|left|l|image|img|rgb|frame",
        images.SUFFIXES,
    ),
    "labels": (
        "labels label masks annotations annot segmentationclass gtfine labeledapproved_full",
        "gtfine_labelids|labels?|mask|gt|seg|l|p|jpe?g|png",
        images.SUFFIXES,
    ),
    "instances": ("instances", "gtfine_instanceids|instances?", images.SUFFIXES),
    "right": ("right rightimg8bit", "rightimg8bit|right|r", images.SUFFIXES),
    "disparity": ("disparity", "disparity|disp", {".png", ".npy", ".pfm", ".tif", ".tiff"}),
    "lidar": ("lidar velodyne", "lidar|scan|pcd", scans.SUFFIXES),
    "camera": ("camera", "camera|calib", CAMERA_FILES),
}
FILES = {
    "camera": rf"camera({'|'.join(map(re.escape, CAMERA_FILES))})",
    "classes": r"(classes|class_dict|class_names|class_colors|label_colors|labelmap|codes)"
    r"\.(txt|csv|tsv)",
    "track": r"track\.(gpx|csv|tsv|txt)",
    "times": r"(times|timestamps)\.(txt|csv|tsv)",
    "map": r"map\.osm(\.bz2|\.gz)?",
}


@dataclass(frozen=True)
class Layout:
    name: str
    pictures: dict[str, Path]  # by frame, in order
    video: Path | None = None
    folders: dict[str, Path] = field(default_factory=dict)  # by role
    homes: Sequence[Path] = ()  # where to look for `FILES`, the nearest first

    @classmethod
    def of(cls, path: Path, splits: Sequence[str] = ("train",)) -> Layout:
        """A file; a folder of images; or one with `images/` and the rest, in splits or not."""
        if not path.is_dir():
            filmed = path.suffix.lower() in video.SUFFIXES
            return cls(str(path), {} if filmed else {path.stem: path}, path if filmed else None)
        root, there = path, []
        if own := [split for split, names in SPLITS.items() if path.name.lower() in names.split()]:
            under = path.parent.name.lower() in ROLES["images"][0].split()
            root, split = path.parents[under], own[0]
        else:
            there = [split for split in SPLITS if "images" in _folders(path, split)]
            split = next((split for split in splits if split in there), "")
        folders, loose = _folders(root, split), images.list_images(path)
        if loose and not (folders.keys() >= {"images", "labels"} and not own):  # or just a preview
            folders = _folders(root, split := split * bool(own)) | {"images": path}
        elif not own and there and not split:
            raise FileNotFoundError(f"{path} has no split {splits[0]}, only {there}. See --split.")
        name = f"{path} ({split})" if split and not own else str(path)
        homes = dict.fromkeys(
            [_first(_subfolders(root), SPLITS.get(split, "")) or path, path, root]
        )
        if "images" in folders:
            pictures = loose if folders["images"] == path else images.list_images(folders["images"])
            if pictures := pictures or _list(folders["images"], images.SUFFIXES):
                return cls(name, pictures, None, folders, [*homes])
        if len(videos := images.list_images(path, video.SUFFIXES)) == 1:
            return cls(name, {}, videos.popitem()[1], folders, [path])
        raise FileNotFoundError(
            f"{path}: no images ({', '.join(sorted(images.SUFFIXES))}) here or in images/, "
            "and not just one video."
        )

    def found(self, truth: bool) -> dict[str, Any]:
        """The folders and files that stand in for options, by the options' names."""
        found = {role: folder for role, folder in self.folders.items() if role != "images"}
        if self.cityscapes and "labels" in found:
            found["instances"] = found["labels"]
        for home in self.homes:
            there = sorted(entry.name for entry in os.scandir(home))
            for option, pattern in FILES.items():
                files = [
                    home / name
                    for name in filter(re.compile(pattern, re.IGNORECASE).fullmatch, there)
                ]
                if len(files) > 1 and (truth or option != "classes"):
                    raise ValueError(f"{files[0]} and {files[1].name} clash. Keep one of them.")
                if files:
                    found.setdefault(option, files[0])
        unwanted = () if truth and "labels" in found else ("labels", "instances")
        return {k: v for k, v in found.items() if k not in unwanted and (truth or k != "classes")}

    def match(self, frames: Collection[str], role: str, source: Path) -> Mapping[str, Any]:
        """Each frame's file of a role: by name, or by number between two videos."""
        if source.suffix.lower() in video.SUFFIXES and role == "right":
            if len(shots := video.shots(source)) != len(frames):
                raise ValueError(f"{source} has {len(shots)} frames, and the left {len(frames)}.")
            return dict(zip(frames, shots.values(), strict=True))
        if not source.exists():
            raise FileNotFoundError(f"{source}: no such file or folder, for --{role}.")
        if not source.is_dir():
            if len(frames) > 1:
                raise ValueError(f"For {len(frames)} frames, --{role} is a folder; got {source}.")
            return dict.fromkeys(frames, source)
        files = _list(source, ROLES[role][2])
        marks = ROLES[role][1], ROLES["images"][1]
        unmarked = {name: _unmarked(name, marks[0]) for name in files}
        counts = Counter(unmarked.values())
        keyed = {key: files[name] for name, key in unmarked.items() if counts[key] == 1}
        keyed |= {name.lower(): file for name, file in files.items()}
        matched = {
            frame: file
            for frame in frames
            if (file := keyed.get(frame.lower()) or keyed.get(_unmarked(frame, marks[1])))
        }
        lacking = [frame for frame in frames if frame not in matched]
        if not matched and not (role == "instances" and self.cityscapes):
            raise FileNotFoundError(
                f"{source} has no file named as a frame is, such as {lacking[0]}."
            )
        if lacking and role not in ("labels", "instances"):
            warnings.warn(
                f"{source} has no file for {len(lacking)} frames, such as {lacking[0]}.",
                stacklevel=4,
            )
        return matched

    def groups(self, frames: Sequence[str]) -> list[str]:
        """Each frame's drive: its folder, or its name without the number. Or none, if one rules."""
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
        return self._first_frame.endswith("_leftImg8bit")

    @cached_property
    def legend(self) -> Legend | None:
        """That of a public dataset, by the name of its folder of labels."""
        folder = self.folders.get("labels", Path())
        if self.cityscapes:
            return public.cityscapes()
        if folder.name.lower() == "labeledapproved_full":
            return public.camvid()
        camvid = all(public.CAMVID_FRAME.match(name) for name in self.pictures)
        return public.camvid_of_segnet() if camvid and folder.name.endswith("annot") else None

    @property
    def licence(self) -> str:
        if self.cityscapes:
            return public.CITYSCAPES_LICENCE
        return public.CAMVID_LICENCE if public.CAMVID_FRAME.match(self._first_frame) else ""

    @property
    def _first_frame(self) -> str:
        return next(iter(self.pictures), "")


def _subfolders(folder: Path | None) -> dict[str, Path]:
    """By their names in small letters."""
    entries = os.scandir(folder) if folder else ()
    return {entry.name.lower(): Path(entry.path) for entry in entries if entry.is_dir()}


def _first(folders: Mapping[str, Path], names: str) -> Path | None:
    return next((folders[name] for name in names.split() if name in folders), None)


def _folders(root: Path, split: str) -> dict[str, Path]:
    """Each role's: `role`; or for a split, `split/role`, `role/split`, `split_role` or the like."""
    found, splits, top = {}, SPLITS.get(split, ""), _subfolders(root)
    below = _subfolders(own := _first(top, splits))
    for role, (names, _, _) in ROLES.items():
        folder = _first(top, names)
        if split:
            joined = (s + x + n for s in splits.split() for n in names.split() for x in ("_", ""))
            folder = (
                _first(below, names)
                or _first(_subfolders(folder), splits)
                or _first(top, " ".join(joined))
                or (own if role == "images" else None)
            )
        if folder:
            found[role] = folder
    return found


def _list(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """The files here and one folder down, by their stems; with its name too, if stems repeat."""
    folders = [
        folder,
        *images.in_order(path for name, path in _subfolders(folder).items() if name[0] != "."),
    ]
    lists = {sub.name: images.list_images(sub, suffixes) for sub in folders}
    merged = {stem: path for files in lists.values() for stem, path in files.items()}
    if len(merged) == sum(map(len, lists.values())):
        return merged
    return {f"{sub}_{stem}": path for sub, files in lists.items() for stem, path in files.items()}


def _unmarked(name: str, marks: str) -> str:
    return re.sub(rf"^({marks})[_-]?(?=\d)|[_.-]({marks})$", "", name.lower())
