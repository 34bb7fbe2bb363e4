"""Scenes by name or by path."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import platformdirs

from evgram.datasets.dataset import Dataset, Entry
from evgram.datasets.kitti2015 import kitti2015
from evgram.datasets.listed import listed
from evgram.datasets.own import Options, own
from evgram.datasets.raw import drive, drive_folder
from evgram.datasets.unizg import FOLDER, unizg
from evgram.maps import read_osm
from evgram.scene import Scene

__all__ = ["Dataset", "Entry", "data_folder", "load"]

NAMES = "street, street:train, unizg:train, unizg:test, kitti2015, raw:<drive>"
LABELLED = "A labelled folder holds images/, labels/ and classes.txt."


def data_folder() -> Path:
    """Where the real data lies: `EVGRAM_DATA`, or else the user's own folder for data."""
    folder = os.environ.get("EVGRAM_DATA") or platformdirs.user_data_dir("evgram")
    return Path(folder).expanduser().resolve()


def load(
    name: str | Path = "street",
    *,
    step: int = 1,
    truth: bool = True,
    held_out: bool = False,
    **options: Any,
) -> Dataset:
    """A dataset by its name, or an image, a video or a folder by its path.

    `street` and `street:train` are synthetic and built in. `unizg:train`, `unizg:test`,
    `kitti2015` and drives such as `raw:2011_09_26_drive_0002` lie in the `data_folder`. The
    labelled ones take the ending `:listed`, for just the frames behind our tables.

    `step` takes every so many frames. Without `truth`, a folder's labels are not read. Of a folder
    with splits, `train` is read; or if `held_out`, the first of val, test and train that it has.
    The `options` are those of `own.Options`: a named dataset takes only `map`.
    """
    given = Options(**options)
    if step < 1:
        raise ValueError(f"The step is 1 or more; got {step}.")
    if (dataset := _public(name)) is None:
        dataset, street_map = own(Path(name).expanduser(), given, step, truth, held_out)
    elif extra := given.given().keys() - {"map"}:
        raise ValueError(f"{dataset.name} has its own files, so leave out --{min(extra)}.")
    else:
        dataset = replace(dataset, entries=dataset.entries[::step])
        if street_map := given.map:
            dataset = dataset.changed(_posed)
    if step > 1:
        dataset = replace(dataset, notes=(*dataset.notes, f"step: {step}"))
    return _with_map(dataset, Path(street_map)) if street_map else dataset


def _public(name: str | Path) -> Dataset | None:
    """None for a path of the user's own."""
    kitti = data_folder() / "kitti"
    match name.lower().split(":") if isinstance(name, str) else None:
        case ["street"] | ["street", "train" | "test"]:
            from evgram.datasets.street import street  # numba is slow to import

            return street(train=str(name).lower().endswith("train"))
        case ["unizg", "train" | "test" as split]:
            return unizg(kitti / FOLDER, split)
        case ["unizg", _, "listed"] | ["kitti2015", "listed"]:
            return listed(load(str(name).rpartition(":")[0]))
        case ["kitti2015"]:
            return kitti2015(kitti)
        case ["raw", title]:
            return drive(drive_folder(kitti, title))
    path = Path(name).expanduser()
    if not name or not path.exists():
        raise FileNotFoundError(f"{str(name)!r} is no file, folder or dataset. Datasets: {NAMES}.")
    return drive(path.resolve()) if (path / "image_02").is_dir() else None


def _posed(scene: Scene) -> Scene:
    if scene.pose is None:
        raise ValueError(f"--map needs a pose, and frame {scene.name} has none.")
    return scene


def _with_map(dataset: Dataset, path: Path) -> Dataset:
    read_osm(file := path.expanduser().resolve())  # now for its errors, then once by each worker
    mapped = dataset.changed(lambda scene: replace(scene, map=read_osm(file, partial=True)))
    model = "unizg" if dataset.model == "kitti2015" else dataset.model  # which knows no maps
    return replace(mapped, model=model, notes=(*dataset.notes, f"map: {path}"))
