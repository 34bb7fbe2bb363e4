"""Downloading the public datasets into the data folder. The real addresses are untried."""

import html
import re
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from evgram.datasets import data_folder
from evgram.datasets.fetch.archives import unpack
from evgram.datasets.fetch.remote import FetchError, Remote
from evgram.datasets.images import list_images
from evgram.datasets.kitti2015 import CREDIT as SEMANTICS_CREDIT
from evgram.datasets.unizg import CREDIT, DRIVES, FOLDER

KITTI = "https://s3.eu-central-1.amazonaws.com/avg-kitti/"
UNIZG_PAGE = "https://www.zemris.fer.hr/~ssegvic/multiclod/kitti_semseg_unizg.shtml"
UNIZG_FILE = f"{FOLDER}.tar.gz"
SENSORS = {"left": "image_02", "right": "image_03", "lidar": "velodyne_points", "gps": "oxts"}

NOTICE = (
    "KITTI, by Geiger, Lenz, Stiller and Urtasun, is under CC BY-NC-SA 3.0: no commercial use, "
    "give credit, and share alike. That holds for models that you train on it too."
)
_FILE = r"\w[\w-]*\.(?:png|jpg|txt|bin)"


class Part(NamedTuple):
    """An archive, and the members to take. The end of a name that matches is its place `under`."""

    archive: str
    under: str
    members: str
    step: int = 1  # of the numbered images and scans

    def place(self, member: str) -> str | None:
        if not (found := re.search(f"(?:^|/)({self.members})$", member)):
            return None
        frame = re.search(r"/(\d+)\.(png|bin)$", member)
        return None if frame and int(frame[1]) % self.step else f"{self.under}/{found[1]}"


def fetch(
    name: str,
    mirror: str | Path | None = None,
    sensors: Sequence[str] = tuple(SENSORS),
    step: int = 1,
    overwrite: bool = False,
    say: Callable[[str], object] = print,
) -> Path:
    """Get `unizg`, `kitti2015` or `raw:<drive>`, and return the data folder.

    `mirror` is an address or a folder that has the archives. `sensors` and `step` narrow a drive.
    """
    folder, kind = data_folder(), name.lower().partition(":")[0]
    drive = re.fullmatch(r"raw:(\d{4}_\d\d_\d\d_drive_\d{4})(_sync)?", name.lower())
    if kind not in ("unizg", "kitti2015") and not drive:
        raise ValueError(
            f"Cannot fetch {name!r}. Choose unizg, kitti2015, a drive such as "
            "raw:2011_09_26_drive_0002, or map."
        )
    if not sensors or not {*sensors} <= SENSORS.keys() or step < 1 or (step > 1 and not drive):
        raise ValueError(f"The sensors are among {', '.join(SENSORS)}, and a step is for a drive.")
    credits = {
        "unizg": f"{CREDIT} Those are under Apache 2.0.",
        "kitti2015": SEMANTICS_CREDIT,
    }
    say(f"{NOTICE} {credits.get(kind, '')}".strip())
    if drive:
        parts = _drive(drive[1], sensors, step)
    else:
        parts = _unizg(folder, sensors) if kind == "unizg" else _kitti2015(sensors)
    for part in parts:
        new, old = unpack(_address(part.archive, mirror), part.place, folder, overwrite)
        say(f"{part.archive}: wrote {new:,} files" + f", and had {old:,} already" * bool(old) + ".")
    return folder


def _drive(name: str, sensors: Sequence[str], step: int = 1) -> Iterator[Part]:
    day, streams = name[:10], "|".join(SENSORS[sensor] for sensor in sensors)
    yield Part(f"raw_data/{day}_calib.zip", f"kitti/raw/{day}", r"calib_\w+\.txt")
    members = rf"{name}_sync/(?:{streams})/(?:data/{_FILE}|timestamps\.txt)"
    yield Part(f"raw_data/{name}/{name}_sync.zip", f"kitti/raw/{day}", members, step)


def _kitti2015(sensors: Sequence[str]) -> Iterator[Part]:
    labelled = f"training/(?:image_2|semantic|instance)/{_FILE}"
    yield Part("data_semantics.zip", "kitti/data_semantics", labelled)
    yield Part("devkit_scene_flow.zip", "kitti/devkit_scene_flow", r"mapping/train_mapping\.txt")
    if "right" in sensors:
        yield Part("data_scene_flow.zip", "kitti/data_scene_flow", r"training/image_3/\d+_10\.png")


def _unizg(folder: Path, sensors: Sequence[str]) -> Iterator[Part]:
    """Its archive, and then the GPS records of the drives that its frames come from."""
    members = f"(?:train|test)/(?:(?:rgb|labels|depth)/)?{_FILE}|LICENSE|README"
    yield Part(UNIZG_FILE, home := f"kitti/{FOLDER}", members)
    frames = [name for rgb in (folder / home).glob("*/rgb") for name in list_images(rgb)]
    sequences = sorted({name[:2] for name in frames} & DRIVES.keys())
    parts = (part for sequence in sequences for part in _drive(DRIVES[sequence][0], ["gps"]))
    yield from dict.fromkeys(parts) if "gps" in sensors else ()


def _address(archive: str, mirror: str | Path | None) -> str:
    if mirror is None:
        return _linked() if archive == UNIZG_FILE else KITTI + archive
    if re.match("https?://", str(mirror)):
        return f"{str(mirror).rstrip('/')}/{archive}"
    path = Path(mirror).expanduser() / archive
    return str(path if path.exists() else Path(mirror).expanduser() / path.name)


def _linked() -> str:
    """UniZG's archive, by the link on its page."""
    with Remote(UNIZG_PAGE) as page:
        text = b"".join(iter(lambda: page.read(1 << 16), b"")).decode("latin-1")
    found = re.search(rf"""href=["']?([^"'\s>]*{re.escape(UNIZG_FILE)})""", text, re.IGNORECASE)
    address = urllib.parse.urljoin(UNIZG_PAGE, html.unescape(found[1])) if found else ""
    if not re.match("https?://", address):
        raise FetchError(
            f"{UNIZG_PAGE} has no link to {UNIZG_FILE}. Download it by hand, and name its folder "
            "by --mirror."
        )
    return address
