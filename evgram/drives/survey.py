"""A grid of mass functions over a whole drive.

Frames see the same things again, so they are combined by the cautious rule: each statement about a
cell keeps the highest mass that any frame gave it. So the order of the frames does not matter, and
a vehicle that waits grows no surer.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evgram._parallel import Jobs, Workers, one_thread
from evgram.belief import Floats, Frame, MassBatch
from evgram.belief.prototypes import masses_of
from evgram.datasets import Dataset, Entry
from evgram.drives.changes import Change, find_changes
from evgram.drives.sweep import CLEAR, FREE, LAYERS, OCCUPIED, WALL, Sweep, sweep
from evgram.model import Model, fuse, interpret
from evgram.scene import VOID, Classes, Ints, Scene
from evgram.scene.streetmap import Grid, StreetMap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OCCUPANCY = Frame(["free", "occupied"])
TILE = 64  # cells along a side. Only the tiles that were seen are kept.
MAX_SPAN = 100_000.0  # metres across one survey
NEEDS = "A survey needs a camera and poses. Give --camera and --track, or a raw drive."


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    """The street from above, as `Model.survey` returns it. It shows itself in a notebook.

    It lists only the cells of which something was seen. All others are unseen.
    """

    grid: Grid  #: the UTM zone, whose code is ``grid.epsg``
    cell: float  #: the side of a cell, in metres
    classes: Classes  #: the model's classes
    cells: Ints  #: (cells, 2) the south-west corner of each: its easting and northing over `cell`
    evidence: Floats  #: (cells, 4 + classes) masses: free, occupied, seen over, wall, each class
    best_frames: Ints  #: (cells,) the index in `frames` of the one that saw each best
    frames: Sequence[str]  #: the names of the frames
    track: Floats  #: (frames, 3) the camera's easting, northing and yaw; NaN if it was left out
    map: StreetMap | None = None  #: the map that came with the frames
    failed: dict[str, str] = field(default_factory=dict)  #: why any frames were left out

    @property
    def centres(self) -> Floats:
        """The easting and northing of the middle of each cell, in metres: (cells, 2)."""
        return (self.cells + 0.5) * self.cell

    @cached_property
    def occupancy(self) -> MassBatch:
        """Each cell's masses on free and occupied. Those on Ω are unseen, and those on ∅ moved."""
        free, occupied = self.evidence[:, [FREE, OCCUPIED]].astype(float).T
        masses = np.column_stack(
            [
                free * (1 - occupied),
                occupied * (1 - free),
                (1 - free) * (1 - occupied),
                free * occupied,
            ]
        )
        return MassBatch(OCCUPANCY, ["free", "occupied", OCCUPANCY, ()], masses)

    @cached_property
    def masses(self) -> MassBatch:
        """Each cell's masses on the classes."""
        return masses_of(self.classes.frame, -np.log1p(-self.evidence[:, LAYERS:].astype(float)))

    @cached_property
    def labels(self) -> Ints:
        """Each cell's most plausible class, or 255 if no camera saw it."""
        classes = self.evidence[:, LAYERS:]
        return np.where(classes.any(axis=1), classes.argmax(axis=1), VOID).astype(np.uint8)

    @cached_property
    def changes(self) -> list[Change]:
        """The buildings that the map lacks or that are gone, the most believed first."""
        return find_changes(self) if self.map else []

    @property
    def walls(self) -> Floats:
        """Each cell's mass for a building that stands on it."""
        return self.evidence[:, WALL]

    @property
    def clear(self) -> Floats:
        """Each cell's mass for nothing on it that is taller than a car."""
        return self.evidence[:, CLEAR]

    def index(self, points: Floats) -> Ints:
        """Return the number of the cell at each point, or −1 where nothing was seen.

        Parameters
        ----------
        points : (..., 2) ndarray
            Eastings and northings in metres, on `grid`.
        """
        keys, wanted = _keys(self.cells), _keys(np.floor(points / self.cell).astype(np.int64))
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where(keys[found] == wanted, found, -1)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write a GeoTIFF, GeoJSON files, a picture and an interactive map.

        Parameters
        ----------
        folder : str or Path
            Where to write them.
        overwrite : bool
            Whether to replace files of their names.
        """
        from evgram.drives.files import save

        save(self, Path(folder).expanduser(), overwrite)

    def plot(self, *, ax: Axes | None = None, size: tuple[float, float] | None = None) -> Figure:
        """Return a figure of the classes and of the occupancy, with the track and the changes.

        Parameters
        ----------
        ax, size : optional
            As in `viz.plot_lines`.
        """
        from evgram.viz.survey import plot_survey

        return plot_survey(self, ax=ax, size=size)

    def web_map(self, tiles: bool = False) -> Any:
        """Return the same as a `folium.Map` with layers, which loads Leaflet from the web.

        Parameters
        ----------
        tiles : bool
            As in `viz.web_map`.
        """
        from evgram.viz.survey import web_survey

        return web_survey(self, tiles)

    def _repr_jpeg_(self) -> bytes:
        return self.plot()._repr_jpeg_()  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        area = len(self.cells) * self.cell**2
        return f"Survey({area:,.0f} m² from {len(self.frames) - len(self.failed)} frames)"


def _keys(cells: Ints) -> Ints:
    """Numbers that sort cells by easting and then by northing."""
    return (cells[..., 0].astype(np.int64) << 32) + cells[..., 1]


def survey(model: Model, dataset: Dataset, cell: float, jobs: Jobs, progress: bool) -> Survey:
    """See `Model.survey`."""
    if not 0.2 <= cell <= 2:
        raise ValueError(f"A cell's side is from 0.2 to 2 metres; got {cell}.")
    first = _first_located(dataset)
    assert first.pose
    where = {"latitude": first.pose.latitude, "longitude": first.pose.longitude}
    grid = first.map.grid if first.map else Grid.at(**where)
    origin = grid.to_plane(**where)

    def look(entry: Entry) -> Sweep | None:
        if (scene := entry.read()).pose is None or scene.camera is None:
            return None
        if not np.abs(grid.place(scene.pose)[:2] - origin).max() < MAX_SPAN:
            raise ValueError(f"It is over {MAX_SPAN / 1000:g} km from the first frame.")
        parse = interpret(fuse(model, scene), model.grammar)
        with one_thread():
            return sweep(parse, grid, cell)

    tiles, failed = Tiles(LAYERS + len(model.classes)), dict[str, str]()
    track, lacking = np.full((len(dataset), 3), np.nan), list[str]()
    for i, one in Workers(jobs, progress).map_frames(look, dataset.entries, "Surveying", failed):
        if one is None:
            lacking.append(dataset.entries[i].name)
        else:
            track[i] = one.place
            tiles.add(one, i)
    if lacking:
        warnings.warn(
            f"{len(lacking)} frames have no pose, such as {min(lacking)}, and are left out.",
            stacklevel=3,
        )
    if not tiles.masses:
        raise ValueError(f"Nothing was seen in {dataset.name}. Check the camera's height and tilt.")
    failed |= dict.fromkeys(lacking, "It has no pose.")
    return Survey(
        grid, cell, model.classes, *tiles.listed(), dataset.names, track, first.map, failed
    )


def _first_located(dataset: Dataset) -> Scene:
    """A frame with a pose and a camera, from up to 20 that are spread over the drive."""
    for entry in dataset.entries[:: len(dataset) // 20 + 1]:
        with suppress(ValueError, OSError):  # its own turn reports that
            if (scene := entry.read()).pose and scene.camera:
                return scene
    raise ValueError(f"{dataset.name} has no frame that can be placed. {NEEDS}")


class Tiles:
    """The highest masses so far, and the frames that saw each cell best."""

    def __init__(self, layers: int) -> None:
        self.layers = layers
        self.masses: dict[tuple[int, int], Floats] = {}
        self.best: dict[tuple[int, int], Ints] = {}

    def add(self, one: Sweep, frame: int) -> None:
        tiles, inside = np.divmod(one.cells, TILE)
        # A wall counts before all else, and the earlier frame wins a tie.
        worth = one.masses[:, WALL] + one.masses[:, :LAYERS].max(axis=1)
        ranks = ((1000 * worth).astype(np.int64) + 1 << 32) - frame
        for tile in map(tuple, np.unique(tiles, axis=0).tolist()):
            if tile not in self.masses:
                self.masses[tile] = np.zeros((TILE, TILE, self.layers), np.float16)
                self.best[tile] = np.zeros((TILE, TILE), np.int64)
            at = tuple(inside[own := (tiles == tile).all(axis=1)].T)
            self.masses[tile][at] = np.maximum(self.masses[tile][at], one.masses[own])
            self.best[tile][at] = np.maximum(self.best[tile][at], ranks[own])

    def listed(self) -> tuple[Ints, Floats, Ints]:
        """The cells that were seen, in order, with their masses and their best frames."""
        parts = [
            (np.argwhere(best) + TILE * np.array(tile), self.masses[tile][best > 0], best[best > 0])
            for tile, best in self.best.items()
        ]
        cells, masses, best = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(_keys(cells))
        return cells[order], masses[order], -best[order] % 2**32
