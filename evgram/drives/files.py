"""A survey's files, for GIS tools and for a browser."""

import json
import zlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import tifffile

from evgram.drives.survey import Survey
from evgram.files import check_writable, staged
from evgram.scene import VOID
from evgram.scene.streetmap import CREDIT

FILES = "survey.tif", "changes.geojson", "track.geojson", "survey.png", "map.html"
BANDS = "class", "belief in the class", "free", "occupied", "unseen", "conflict"
BLOCK = 256  # the side of a tile of the GeoTIFF


def check_folder(folder: Path, overwrite: bool) -> None:
    for path in (folder / name for name in FILES):
        if folder.is_file() or (path.exists() and not overwrite):
            raise FileExistsError(f"{path} is in use. Choose another --out, or add --overwrite.")
    check_writable(folder / FILES[0])


def save(survey: Survey, folder: Path, overwrite: bool) -> None:
    check_folder(folder, overwrite)
    writers = (
        lambda path: _write_raster(survey, path),
        lambda path: path.write_text(json.dumps(changes_json(survey))),
        lambda path: path.write_text(json.dumps(track_json(survey))),
        lambda path: survey.plot().savefig(path),
        lambda path: survey.web_map().save(path),
    )
    for name, write in zip(FILES, writers, strict=True):
        with staged(folder / name) as scratch:
            write(scratch)


def _feature(survey: Survey, shape: Any, **properties: Any) -> dict[str, Any]:
    geometry = survey.grid.geojson(shape)
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def changes_json(survey: Survey) -> dict[str, Any]:
    features = [
        _feature(
            survey,
            x.shape,
            change=x.change,
            belief=round(x.belief, 3),
            osm_id=x.osm_id or None,
            frame=x.frame,
        )
        for x in survey.changes
    ]
    return {"type": "FeatureCollection", "attribution": CREDIT, "features": features}


def track_json(survey: Survey) -> dict[str, Any]:
    places = zip(survey.frames, survey.track[:, :2], strict=True)
    features = [
        _feature(survey, shapely.Point(x), frame=name) for name, x in places if np.isfinite(x).all()
    ]
    return {"type": "FeatureCollection", "features": features}


def _write_raster(survey: Survey, path: Path) -> None:
    """One tile at a time, since a long drive sees little of the box around it."""
    labels, occupancy = survey.labels, survey.occupancy.masses
    chosen = labels.clip(max=len(survey.classes) - 1)[:, None]
    belief = np.take_along_axis(survey.masses.masses, chosen, 1)
    values = np.c_[labels, np.rint(100 * np.hstack([belief, occupancy]))].astype(np.uint8)
    west, north = survey.cells[:, 0].min(), survey.cells[:, 1].max()
    pixels = np.column_stack([north - survey.cells[:, 1], survey.cells[:, 0] - west])
    shape, (tiles, inside) = pixels.max(axis=0) + 1, np.divmod(pixels, BLOCK)
    rows, columns = -(-shape // BLOCK)
    order = np.argsort(numbers := tiles[:, 0] * columns + tiles[:, 1])
    unseen = np.tile(np.array([VOID, 0, 0, 0, 100, 0], np.uint8), (BLOCK, BLOCK, 1))
    starts = np.searchsorted(numbers[order], range(rows * columns + 1))
    blank = zlib.compress(unseen)

    def blocks() -> Iterator[bytes]:
        for start, end in pairwise(starts):
            if start < end:
                block, own = unseen.copy(), order[start:end]
                block[*inside[own].T] = values[own]
            yield zlib.compress(block) if start < end else blank

    bands = (
        f'<Item name="DESCRIPTION" sample="{n}" role="description">{x}</Item>'
        for n, x in enumerate(BANDS)
    )
    corner = west * survey.cell, (north + 1) * survey.cell
    tags: list[Any] = [
        (33550, "d", 3, (survey.cell, survey.cell, 0)),  # ModelPixelScale
        (33922, "d", 6, (0, 0, 0, *corner, 0)),  # ModelTiepoint
        # GeoKeyDirectory: a projected system, pixels that are areas, and the system's EPSG code
        (34735, "H", 16, (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, survey.grid.epsg)),
        (42112, "s", 0, f"<GDALMetadata>{''.join(bands)}</GDALMetadata>"),
    ]
    layout: dict[str, Any] = {
        "shape": (*shape.tolist(), len(BANDS)),
        "dtype": np.uint8,
        "tile": (BLOCK, BLOCK),
    }
    layout |= {"photometric": "minisblack", "planarconfig": "contig", "compression": "zlib"}
    about = json.dumps({"classes": survey.classes.names})
    tifffile.imwrite(path, blocks(), **layout, extratags=tags, description=about, metadata=None)
