"""A survey as a figure, and as an interactive map."""

import base64
import io
from typing import Any

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from PIL.ImageColor import getrgb
from shapely.plotting import patch_from_polygon

from evgram.belief import Floats
from evgram.drives import Survey
from evgram.scene import VOID
from evgram.scene.streetmap import CREDIT, areas_near
from evgram.sheet import Pixels
from evgram.viz.beliefs import class_colours
from evgram.viz.charts import Picture, Size, add_key, page, titled, whole
from evgram.viz.scenes import TRACK
from evgram.viz.web import as_text, base_map, with_still

STATES = {
    "free": "#bfe3b4",
    "occupied": "#222222",
    "unseen": "#ffffff",
    "moved (conflict)": "#ff00c8",
}
CHANGES = {"missing": "#e8590c", "gone": "#1c6fd6"}
FOOTPRINT, IGNORANCE = "#999999", "#0b2540"
PIXELS = 1600  # along the longer side of a picture, at most


def _colours(survey: Survey) -> dict[str, Pixels]:
    """The RGBA colour of each cell in each layer. A last row is for the unseen cells."""
    masses, count = survey.occupancy.masses, len(survey.cells)
    states = masses @ np.array([*map(getrgb, STATES.values())])
    layers = {
        "Classes": (survey.classes.palette[survey.labels], 255 * (survey.labels != VOID), 0),
        "Free, occupied and moved": (states, np.full(count, 255), 0),
        "Ignorance": (np.tile(getrgb(IGNORANCE), (count, 1)), 200 * masses[:, 2], 200),
    }
    return {
        name: np.vstack([np.c_[rgb, alpha], [*getrgb(IGNORANCE), unseen]]).astype(np.uint8)
        for name, (rgb, alpha, unseen) in layers.items()
    }


def _lattice(survey: Survey) -> tuple[Floats, Floats, tuple[int, int]]:
    """The south-west and north-east corners of what was seen, and a picture's size."""
    low, high = survey.cells.min(axis=0) - 4, survey.cells.max(axis=0) + 5
    size = np.ceil((high - low) * min(PIXELS / (high - low).max(), 3)).astype(int)
    return low * survey.cell, high * survey.cell, (size[0], size[1])


def _middles(low: Floats, high: Floats, size: tuple[int, int]) -> list[Floats]:
    """The two coordinates of each pixel of a picture that has north at the top."""
    x, y = (a + (b - a) * (np.arange(n) + 0.5) / n for a, b, n in zip(low, high, size, strict=True))
    return [*np.meshgrid(x, y[::-1])]


def _key(survey: Survey) -> dict[str, Any]:
    seen = [survey.classes.members[c] for c in np.setdiff1d(survey.labels, VOID)]
    mapped = {"mapped building": FOOTPRINT} | {f"{x} building": c for x, c in CHANGES.items()}
    return class_colours(seen) | STATES | {"track": TRACK} | (mapped if survey.map else {})


def _footprints(survey: Survey, low: Floats, high: Floats) -> Any:
    near = survey.map and areas_near(survey.map, (low + high) / 2, (high - low).max() / 2)
    return near["building"].shapes if near else np.empty(0, object)


def plot_survey(survey: Survey, *, ax: Axes | None = None, size: Size = None) -> Figure:
    low, high, pixels = _lattice(survey)
    cells, (width, height) = survey.index(np.dstack(_middles(low, high, pixels))), high - low
    rows = 2 if width > 1.6 * height else 1
    tall = min(12.5 * rows**2 / 2 * height / width, 11)
    figure = page(ax, size or (12.5, tall + 1.8), Picture, dpi=112)
    outlines = [(shape, FOOTPRINT, 0.6) for shape in _footprints(survey, low, high)]
    outlines += [(one.shape, CHANGES[one.change], 2) for one in survey.changes]
    layers = [*_colours(survey).items()][:2]
    for ax, (title, colours) in zip(figure.subplots(rows, 3 - rows), layers, strict=True):
        ax.imshow(colours[cells], extent=(0, width, 0, height), interpolation="nearest")
        ax.plot(*(survey.track[:, :2] - low).T, ".-", color=TRACK, ms=3, lw=1)
        for shape, colour, line in outlines:
            moved = shapely.transform(shape, lambda points: points - low)
            ax.add_patch(patch_from_polygon(moved, fill=False, edgecolor=colour, lw=line))
        ax.set(xlabel="metres east", ylabel="metres north", xlim=(0, width), ylim=(0, height))
        titled(ax, title)
    add_key(figure, _key(survey), title=CREDIT if survey.map else None, ncols=8)
    return whole(figure)


def web_survey(survey: Survey, tiles: bool) -> Any:
    import folium

    low, high, size = _lattice(survey)
    corners = np.array([low, high, [low[0], high[1]], [high[0], low[1]]])
    degrees = np.column_stack(survey.grid.to_degrees(corners))
    bounds = degrees.min(axis=0), degrees.max(axis=0)
    longitude, latitude = _middles(bounds[0][::-1], bounds[1][::-1], size)
    cells = survey.index(survey.grid.to_plane(latitude=latitude, longitude=longitude))
    web, box = base_map(np.mean(bounds, axis=0), tiles), np.array(bounds).tolist()
    for n, (name, colours) in enumerate(_colours(survey).items()):
        layer = folium.raster_layers.ImageOverlay(_png(colours[cells]), box, name=name, show=not n)
        layer.add_to(web)
    if len(shapes := _footprints(survey, low, high)):
        area = survey.grid.geojson(shapely.multipolygons(shapes))
        style = {"color": FOOTPRINT, "weight": 1, "fill": False}
        folium.GeoJson(area, name="Mapped buildings", style=style, attribution=CREDIT).add_to(web)
    placed = survey.track[np.isfinite(survey.track[:, 0]), :2]
    line = folium.PolyLine(np.column_stack(survey.grid.to_degrees(placed)).tolist(), color=TRACK)
    line.add_to(folium.FeatureGroup("Track").add_to(web))
    changes = folium.FeatureGroup("Changes").add_to(web)
    for one in survey.changes:
        text = f"{one.change} {one.osm_id}: a belief of {one.belief:.2f}, best seen in {one.frame}"
        area, style = survey.grid.geojson(one.shape), {"color": CHANGES[one.change], "weight": 3}
        folium.GeoJson(area, style=style, tooltip=as_text(text)).add_to(changes)
    folium.LayerControl(collapsed=False).add_to(web)
    web.fit_bounds(box)
    return with_still(web, _key(survey) | {"ignorance": IGNORANCE}, plot_survey(survey))


def _png(pixels: Pixels) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
