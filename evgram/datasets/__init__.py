"""Scenes by name or by path.

`kitti` and `street` give the named datasets, and `fetch` downloads them with `archives`. `folder`
reads a user's own files, with `classlist` for their labels and `poses` for their times and places.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import platformdirs

from evgram.datasets import kitti
from evgram.datasets.classlist import read_legend
from evgram.datasets.dataset import Dataset, Entry
from evgram.datasets.folder import SPLITS, Layout, load_path
from evgram.maps import read_osm
from evgram.scene import Camera, Classes, Scene, resample
from evgram.scene.images import read_frame

__all__ = ["Dataset", "data_folder", "load"]

NAMES = "street, street:train, street:drive, unizg:train, unizg:test, kitti2015, camvid:<split>"
NAMES += ", raw:<drive>"
_NOT_OPTIONS = "name", "step", "truth", "held_out", "mask"  # among the arguments of `load`
LABELLED = "A labelled folder holds images/, labels/ and classes.txt."


def data_folder() -> Path:
    """Return the data folder: ``EVGRAM_DATA``, or else one such as ``~/.local/share/evgram``."""
    folder = os.environ.get("EVGRAM_DATA") or platformdirs.user_data_dir("evgram")
    return Path(folder).expanduser().resolve()


def load(
    name: str | Path = "street",
    *,
    step: int = 1,
    truth: bool = True,
    held_out: bool = False,
    right: str | Path | None = None,
    disparity: str | Path | None = None,
    lidar: str | Path | None = None,
    labels: str | Path | None = None,
    instances: str | Path | None = None,
    camera: str | Path | Camera | None = None,
    classes: str | Path | None = None,
    split: str | None = None,
    map: str | Path | None = None,
    gps: Sequence[float | str] | None = None,
    track: str | Path | None = None,
    times: str | Path | None = None,
    fps: float | None = None,
    start: str | None = None,
    clock_offset: float | None = None,
    mask: str | Path | None = None,
) -> Dataset:
    """Return the `Dataset` of a name, or of the path of an image, a video or a folder.

    Of the keywords from `right` on, a named dataset takes only `map` and `mask`. A folder's own
    files stand in for them: ``right/``, ``disparity/``, ``lidar/``, ``labels/``, ``instances/``,
    ``camera.txt``, ``classes.txt``, ``map.osm``, ``track.gpx`` and ``times.txt``.

    Parameters
    ----------
    name : str or Path
        A path, or a name. ``street``, ``street:train`` and ``street:drive`` are synthetic.
        ``unizg:train``, ``unizg:test``, ``kitti2015``, ``camvid:train``, ``camvid:val``,
        ``camvid:test`` and drives such as ``raw:2011_09_26_drive_0002`` lie in the `data_folder`.
        Add ``:listed`` to the first three of those for only the frames behind evgram's tables.
    step : int
        Take one frame in this many.
    truth : bool
        Whether to read a folder's labels and instances.
    held_out : bool
        Of a folder with splits, take the first of val, test and train that it has, and not train.
    right, disparity, lidar : str or Path, optional
        The rectified right image, the disparity map or the scan: a file for one image, or a
        folder of files named as the frames are. `right` may be a second video. Each needs a
        `camera`, with a ``baseline`` or a ``lidar`` line. `disparity` is preferred to `right`.
    labels, instances : str or Path, optional
        The true classes (indices, palette images or colours), and a number for each object with
        0 elsewhere. Each is a file or a folder of them.
    camera : str, Path or Camera, optional
        A camera file, a folder with one for each frame, or text such as ``"fov=70, height=1.4"``.
    classes : str or Path, optional
        The class list of `labels`, with lines such as ``0 road stuff``.
    split : {"train", "val", "test"}, optional
        The split to take, whatever `held_out` says.
    map : str or Path, optional
        An ``.osm`` or ``.osm.pbf`` file. It needs a camera, and poses from `gps`, `track` or the
        EXIF tags.
    gps : sequence of float, optional
        One image's latitude, longitude and heading clockwise from true north, in degrees. They
        are taken to be good to 5 m and 5°.
    track : str or Path, optional
        A GPX file, an NMEA log or a table. Each frame gets the pose at its time, which comes from
        the first there is of `times`, `fps`, the video's timing, EXIF tags and the frames' names.
    times : str or Path, optional
        A file with a time on each line, or with the columns ``frame`` and ``time``.
    fps : float, optional
        Frames a second, which makes them a drive. They count by the numbers in their names, so
        that a gap is kept.
    start : str, optional
        The first frame's time, with `fps` or a video. By default it is the date and time in a
        video's name, or else that of the first fix.
    clock_offset : float, optional
        Seconds to add to the frames' times to get the track's. A time with no zone is taken as
        UTC, so give -3600 for a camera whose clock is an hour ahead.
    mask : str or Path, optional
        An image of any size that spans each frame, and is black on what to leave out.
    """
    options = {key: value for key, value in locals().items() if key not in _NOT_OPTIONS}
    if step < 1:
        raise ValueError(f"The step is 1 or more; got {step}.")
    if (named := _named(name)) is None:
        dataset, map = load_path(Path(name).expanduser(), options, step, truth, held_out, mask)
    elif extra := [key for key, value in options.items() if value is not None and key != "map"]:
        option = min(extra).replace("_", "-")
        raise ValueError(f"{named.name} has its own files, so leave out --{option}.")
    else:
        dataset = replace(named, entries=named.entries[::step])
    if step > 1:
        dataset = replace(dataset, notes=(*dataset.notes, f"step: {step}"))
    dataset = _with_mask(dataset, Path(mask).expanduser()) if mask else dataset
    return _with_map(dataset, Path(map), needs_pose=named is not None) if map else dataset


def is_named(name: str | Path) -> bool:
    """Whether evgram knows this dataset's layout and classes."""
    return _named(name) is not None


def classes_of(path: str | Path, split: str | None = None) -> Classes | None:
    """The classes that a user's folder lists or is known to have, without reading its labels."""
    if is_named(path):
        return None
    layout = Layout.of(Path(path).expanduser().absolute(), [split] if split else [*SPLITS])
    listed = layout.found(truth=True).get("classes")
    legend = read_legend(listed) if listed else layout.legend
    return legend.classes if legend else None


def _with_mask(dataset: Dataset, path: Path) -> Dataset:
    grey = read_frame(path).max(axis=2)
    if not (kept := grey > grey.max() / 2).any():
        raise ValueError(f"{path} is all black, so it would leave out every pixel.")
    masked = dataset.changed(lambda scene: replace(scene, mask=resample(kept, scene.shape)))
    return replace(masked, notes=(*dataset.notes, f"mask: {path}"))


def _named(name: str | Path) -> Dataset | None:
    """The dataset of this name, or the KITTI drive at this path. None for any other path."""
    root = data_folder() / "kitti"
    match name.lower().split(":") if isinstance(name, str) else None:
        case ["street"] | ["street", "train" | "test"]:
            from evgram.datasets.street import street_dataset  # scipy.spatial is slow to import

            return street_dataset(train=str(name).lower().endswith("train"))
        case ["street", "drive"]:
            from evgram.datasets.street import street_drive

            return street_drive()
        case ["unizg", "train" | "test" as split]:
            return kitti.unizg(root / kitti.UNIZG_FOLDER, split)
        case ["unizg", _, "listed"] | ["kitti2015", "listed"]:
            return kitti.listed(load(str(name).rpartition(":")[0]))
        case ["kitti2015"]:
            return kitti.kitti2015(root)
        case ["camvid", "train" | "val" | "test" as split]:
            if not (home := root.with_name("camvid") / split).is_dir():
                raise FileNotFoundError(f"{home}: no such folder. Run `evgram fetch camvid`.")
            return replace(load(home.parent, split=split), name=f"camvid:{split}")
        case ["raw", title]:
            return kitti.raw_drive(kitti.drive_folder(root, title))
    path = Path(name).expanduser()
    if not name or not path.exists():
        raise FileNotFoundError(f"{str(name)!r} is no file, folder or dataset. Datasets: {NAMES}.")
    return kitti.raw_drive(path.resolve()) if (path / "image_02").is_dir() else None


def _with_map(dataset: Dataset, path: Path, needs_pose: bool) -> Dataset:
    def add_map(scene: Scene) -> Scene:
        if needs_pose and scene.pose is None:
            raise ValueError(f"--map needs a pose, and frame {scene.name} has none.")
        return replace(scene, map=read_osm(file, partial=True))

    read_osm(file := path.expanduser().resolve())  # fail now if it is bad; workers reread it
    return replace(dataset.changed(add_map), notes=(*dataset.notes, f"map: {path}"))
