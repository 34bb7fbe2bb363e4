"""Downloading the maps of drives, to where the readers look for them."""

from collections.abc import Callable, Iterator
from pathlib import Path

from evgram.datasets import data_folder
from evgram.datasets.own.layout import Layout
from evgram.datasets.raw import drive_folder
from evgram.datasets.unizg import DRIVES
from evgram.files import check_writable
from evgram.maps import read_osm, read_track
from evgram.maps.download import OVERPASS, save_map

NOTICE = "Map data © OpenStreetMap contributors, under the ODbL: give credit, and share alike."


def fetch_maps(
    name: str | Path,
    out: Path | None = None,
    url: str = OVERPASS,
    overwrite: bool = False,
    say: Callable[[str], object] = print,
) -> list[Path]:
    """The map along a track: that of a file, of a folder, of `raw:<drive>`, or each of `unizg`."""
    drives = [*_drives(name)]
    if out and len(drives) > 1:
        raise ValueError(f"{name} has {len(drives)} drives, so leave out --out.")
    say(f"{NOTICE} The route's area is sent to {url}.")
    paths = []
    for track, usual in drives:
        path = out or next(iter(sorted(usual.parent.glob(f"{usual.name}*"))), usual)
        if path.suffix.lower() not in (".osm", ".xml") and (out or overwrite):
            raise ValueError(f"{path}: a new map is plain XML. Name an .osm file, or remove that.")
        if path.exists() and not overwrite:
            say(f"{path} is there already. --overwrite gets today's.")
        else:
            check_writable(path)
            save_map(read_track(track).boxes(), path, url)
            say(f"Wrote {path}: {read_osm(path)}.")
        paths.append(path)
    return paths


def _drives(name: str | Path) -> Iterator[tuple[Path, Path]]:
    """Each track, and the usual place of its map."""
    kind, _, title = str(name).lower().partition(":")
    kitti, path = data_folder() / "kitti", Path(name).expanduser()
    if kind in ("raw", "unizg") and isinstance(name, str):
        titles = [title] if kind == "raw" else [drive for drive, _ in DRIVES.values()]
        folders = [one for title in titles if (one := drive_folder(kitti, title) / "oxts").is_dir()]
        if not folders:
            raise FileNotFoundError(f"{name} has no GPS records here. Run `evgram fetch {name}`.")
        for folder in folders:
            yield folder, kitti.parent / "osm" / f"{folder.parent.name.removesuffix('_sync')}.osm"
    elif (path / "oxts").is_dir() or not path.is_dir():
        yield path, (path if path.is_dir() else path.parent) / "map.osm"
    elif track := Layout.of(path).found(truth=False).get("track"):
        yield track, path / "map.osm"
    else:
        raise FileNotFoundError(f"{path} has no track.gpx or track.csv. Name the track's file.")
