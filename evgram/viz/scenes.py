"""Figures of a scene: its images, its parse, what the sources say, and its street map."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL.ImageColor import getrgb
from shapely.plotting import patch_from_polygon

from evgram.belief import Floats
from evgram.datasets import Dataset
from evgram.maps import LAYERS, StreetMap, Track, blurred
from evgram.maps.projection import SAMPLES, Plan, grid_of
from evgram.parse import Parse
from evgram.scene import VOID, Classes, Ints, Pose, Scene, distinct_colour, resample
from evgram.scene.streetmap import CREDIT, areas_near
from evgram.sheet import Pixels, outline, sheet, tint
from evgram.sources.base import FREQUENCY
from evgram.viz.beliefs import class_colours
from evgram.viz.charts import (
    CHANGES,
    Picture,
    Size,
    add_key,
    grid,
    key_columns,
    page,
    titled,
    whole,
)
from evgram.viz.web import base_map, with_still

WIDTH, DPI = 10, 140  # of a figure of panels: inches, and pixels to the inch
STRIPES = 48  # a segment's stripes repeat after so many pixels
COLOURS = {  # of the map's layers, from the bottom up
    "vegetation": "#7cb85c",
    "rail": "#555555",
    "sidewalk": "#e696dc",
    "road": "#e0c040",
    "building": "#d2452f",
}
MARKS = {"view": "#2a78c2", "position (95%)": "#111111"}
Route = Track | Dataset | Sequence[Pose] | None
TRACK = "#008f8f"
SIGHT = 50.0  # the length of the view cone, in metres


def plot_parse(parse: Parse, *, ax: Axes | None = None, size: Size = None) -> Figure:
    """Put the sheet of six views on a figure, with enough pixels to save it at twice its dpi."""
    views = sheet(parse, scale=2)
    size = size or (WIDTH, WIDTH * views.height / views.width)
    ax = ax or page(None, size, Picture, dpi=DPI, layout=None).add_axes((0, 0, 1, 1))
    ax.imshow(views)
    ax.set_axis_off()
    return whole(ax)


def plot_sources(parse: Parse, *, ax: Axes | None = None, size: Size = None) -> Figure:
    """Draw what each source says: stripes of its most plausible classes, or white if vacuous."""
    contours = {name: batch.contour() for name, batch in parse.sources.items() if name != FREQUENCY}
    contours["all fused"] = parse.fused.contour()
    figure, axes = panels(list(contours), parse.scene.shape, ax, size, parse.classes)
    for ax, contour in zip(axes, contours.values(), strict=True):
        ax.imshow(_striped(parse, contour))
    return figure


def plot_decisions(parse: Parse, *, ax: Axes | None = None, size: Size = None) -> Figure:
    """Return a figure of the classes that the evidence leaves open, beside those that were chosen.

    Parameters
    ----------
    parse : Parse
        Where its fused evidence favours several classes alike, they are drawn as stripes.
    ax, size : optional
        As in `plot_lines`.
    """
    titles = "The evidence: stripes are sets of classes", "What the rules make of it"
    figure, axes = panels(titles, parse.scene.shape, ax, size, parse.classes, columns=2)
    image, contour = thin(parse.segments.scene.image), parse.fusion.masses.contour()
    labels = parse.classes.palette[parse.segment_labels][thin(parse.segments.ids)]
    for ax, colours in zip(axes, (_striped(parse, contour), labels), strict=True):
        ax.imshow(tint(image, colours))
    return figure


def _striped(parse: Parse, contour: Floats) -> Pixels:
    """Stripes of each segment's most plausible classes, which are paler as it is more vacuous."""
    ids = thin(parse.segments.ids)
    stripes = ids * STRIPES + np.indices(ids.shape).sum(axis=0) % STRIPES
    relative = contour / contour.max(axis=1, keepdims=True)
    vacuous = relative.min(axis=1, keepdims=True)
    shown = relative >= (1 + vacuous) / 2
    turns = (np.arange(STRIPES) + 0.5) / STRIPES * shown.sum(axis=1, keepdims=True)
    classes = np.take_along_axis(np.argsort(~shown, stable=True), turns.astype(int), 1)
    colour = parse.classes.palette[classes]
    colour = colour + (255 - colour) * vacuous[..., None].astype(np.float32)
    return colour.astype(np.uint8).reshape(-1, 3).take(stripes, axis=0)


def plot_images(
    images: Mapping[str, NDArray[Any]],
    classes: Classes | None = None,
    columns: int | None = None,
    *,
    ax: Axes | None = None,
    size: Size = None,
) -> Figure:
    """Return a figure of images, labels, regions or maps of values, as titled panels.

    Parameters
    ----------
    images : mapping of str to ndarray
        RGB images (rows, columns, 3), or arrays (rows, columns). Those of `uint8` are labels,
        those of other integers are regions, and the rest are values from 0 to 1.
    classes : Classes, optional
        The colours and names of the labels. Without them, labels are drawn as regions.
    columns : int, optional
        The number of panels in a row. By default it is 2 for wide images, and 3 for others.
    ax, size : optional
        As in `plot_lines`.
    """
    labelled = any(x.ndim == 2 and x.dtype == np.uint8 for x in images.values())
    shape = next(iter(images.values())).shape[:2]
    figure, axes = panels(list(images), shape, ax, size, classes if labelled else None, columns)
    pastels = np.array([distinct_colour(n, 0.25 + n % 3 / 6, 229.5) for n in range(89)], np.uint8)
    for ax, image in zip(axes, map(thin, images.values()), strict=True):
        if image.ndim == 3:
            ax.imshow(image)
        elif image.dtype == np.uint8 and classes:
            ax.imshow(classes.palette[image])
        elif image.dtype.kind in "iu":
            ax.imshow(outline(pastels[image % len(pastels)], image, "#333"))
        else:
            draw_heat(ax, image)
    return figure


def plot_changes(
    before: Parse, after: Parse, *, ax: Axes | None = None, size: Size = None
) -> Figure:
    """Return a figure of two parses' labels, their relative confidence, and what changed.

    Parameters
    ----------
    before, after : Parse
        Parses of the same scene, for example without a map and with it. Given true labels, a
        change is shown as corrected, spoiled or still wrong.
    ax, size : optional
        As in `plot_lines`.
    """
    scene = after.scene
    key = "" if scene.labels is None else ": corrected (green), spoiled (red), still wrong (yellow)"
    titles = ["Labels before", "Labels after"]
    titles += ["Relative confidence before", "Relative confidence after"]
    titles += [scene.name, "Changed" + key]
    figure, axes = panels(titles, scene.shape, ax, size, after.classes)
    for parse in before, after:
        next(axes).imshow(parse.classes.palette[thin(parse.labels)])
    for parse in before, after:
        draw_heat(next(axes), parse.relative_confidence)
    next(axes).imshow(thin(scene.image))
    next(axes).imshow(thin(changes(scene.image, before.labels, after.labels, scene.labels)))
    return figure


def changes(image: Pixels, before: Ints, after: Ints, truth: Ints | None) -> Pixels:
    """The image in grey, with the changed labels in `CHANGES`. With no truth, all are yellow."""
    kinds, changed = np.full(after.shape, 2), before != after
    if truth is not None:
        kinds[after == truth], kinds[before == truth] = 0, 1
        changed &= truth != VOID
    picture = (image[..., 1:2] // 2 + 110).repeat(3, axis=2)
    picture[changed] = np.array([*map(getrgb, CHANGES.values())])[kinds[changed]]
    return picture


def thin(picture: NDArray[Any], pixels: int = 1400) -> NDArray[Any]:
    """Skip rows and columns, until no side has more pixels than a figure can show."""
    step = -(-max(picture.shape[:2]) // pixels)
    return picture[::step, ::step]


def draw_heat(ax: Axes, values: Floats, colours: str = "magma", low: float = 0) -> None:
    """Draw a map of values from `low` to 1, beside its scale."""
    shown = ax.imshow(thin(values), colours, vmin=low, vmax=1)
    ax.figure.colorbar(shown, cax=ax.inset_axes((1.008, 0, 0.012, 1)), ticks=[low, 1])


def panels(
    titles: Sequence[str],
    shape: tuple[int, ...],
    ax: Axes | None,
    size: Size,
    key: Classes | Mapping[str, str] | None = None,
    columns: int | None = None,
) -> tuple[Figure, Iterator[Axes]]:
    """Titled panels of the image's shape, above a `key` of classes or of the map's colours."""
    aspect = shape[0] / shape[1]
    columns = columns or (2 if aspect < 0.7 else 3)
    rows = -(-len(titles) // columns)
    height = rows * (0.98 * WIDTH / columns * min(aspect, 2) + 0.42) + 0.1
    credit = CREDIT if isinstance(key, Mapping) else None
    if key:
        height += 0.3 * (1 if len(key) < 12 else -(-len(key) // 8)) + 0.2 * bool(credit)
    figure, axes = grid(ax, size or (WIDTH, height), len(titles), columns, Picture, dpi=DPI)
    for panel, title in zip(axes, titles, strict=True):
        titled(panel, title).set(xticks=[], yticks=[])
    if key:
        add_key(figure, key if isinstance(key, Mapping) else class_colours(key), title=credit)
    return whole(figure), iter(axes)


def plot_map(parse: Parse, *, ax: Axes | None = None, size: Size = None) -> Figure:
    """Draw the map at the given and the corrected pose, its evidence, and the disagreement."""
    if (sighting := parse.sighting) is None:
        raise ValueError("This parse read no map. It needs the source `map`, a map and a pose.")
    titles = [
        f"The map at the given pose: conflict {sighting.fit.conflict_before:.2f}",
        f"At the corrected pose: conflict {sighting.fit.conflict:.2f}",
        "How plausible the map makes a building",
        "A building that the map lacks (red), or that is gone (blue)",
    ]
    figure, axes = panels(titles, parse.scene.shape, ax, size, COLOURS)
    scene, image = sighting.view.segments.scene, thin(parse.scene.image)
    for pose in parse.scene.pose, sighting.pose:
        assert pose is not None
        layers = blurred(sighting.plan.areas, pose, sighting.view.camera, grid_of(scene.shape, 3))
        next(axes).imshow(_overlay(image, layers))
    building = parse.sources["map"].contour()[:, parse.classes.called("building").argmax()]
    shown = (parse.paint(building), "magma", 0), (parse.disagreement, "coolwarm", -1)
    for ax, scale in zip(axes, shown, strict=True):
        draw_heat(ax, *scale)
        ax.imshow(image.mean(axis=2), "gray", alpha=0.3)
    return figure


def plot_projection(
    scene: Scene, spreads: Sequence[float] = (0, 2), *, ax: Axes | None = None, size: Size = None
) -> Figure:
    """Return a figure of the map over the image, blurred by the uncertainty of the position.

    Parameters
    ----------
    scene : Scene
        A scene with a map, a pose and a camera.
    spreads : sequence of float
        Standard deviations of the position, in metres. Each gets a panel.
    ax, size : optional
        As in `plot_lines`.
    """
    street_map, pose, camera = scene.located()
    exact = "The pose is taken as exact"
    titles = [f"The position is known to {s:g} m" if s else exact for s in spreads]
    figure, axes = panels(titles, scene.shape, ax, size, COLOURS)
    pixels = grid_of(scene.shape, max(scene.shape) // 400 + 1)
    for ax, spread in zip(axes, spreads, strict=True):
        uncertain = replace(pose, covariance=((spread**2, 0, 0), (0, spread**2, 0), (0, 0, 0)))
        layers = blurred(street_map, uncertain, camera, pixels, SAMPLES if spread else 1)
        ax.imshow(_overlay(thin(scene.image), layers))
    return figure


def _overlay(image: Pixels, layers: Floats) -> Floats:
    """The image, tinted by each pixel's shares of `LAYERS`."""
    layers = 0.5 * resample(layers, image.shape[:2])[..., 1:]
    colours = layers @ np.array([getrgb(COLOURS[layer]) for layer in LAYERS[1:]], np.uint8)
    return (image * (1 - layers.sum(axis=2, keepdims=True)) + colours).clip(0, 255) / 255


def plot_plan(
    scene: Scene,
    track: Route = None,
    reach: float = 80,
    *,
    ax: Axes | None = None,
    size: Size = None,
) -> Figure:
    """Return a figure of the map from above, with the view cone and the position's ellipse.

    Its axes are metres east and north of the pose. It works offline.

    Parameters
    ----------
    scene : Scene
        A scene with a map, a pose and a camera.
    track : Track, Dataset or sequence of Pose, optional
        The path of the drive.
    reach : float
        How far from the pose to draw the map, in metres.
    ax, size : optional
        As in `plot_lines`.
    """
    street_map, pose, shapes = _shapes(scene, reach)
    centre = street_map.grid.place(pose)[:2]
    figure, (ax,) = grid(ax, size or (6, 6.4))
    ax.set(aspect=1, xlim=(-reach, reach), ylim=(-reach, reach))
    for name, colour in (key := COLOURS | MARKS).items():
        style = {"facecolor": colour, "edgecolor": colour, "alpha": 0.35 if name in MARKS else 0.8}
        for shape in shapely.transform(shapes[name], lambda points: points - centre):
            ax.add_patch(patch_from_polygon(shapely.orient_polygons(shape), lw=0.5, **style))
    if track is not None:
        latitude, longitude = _degrees(track)
        path = street_map.grid.to_plane(latitude=latitude, longitude=longitude) - centre
        ax.plot(*path.T, color=TRACK)
        key["track"] = TRACK
    ax.plot(0, 0, "k.")
    titled(ax, scene.name).set(xlabel="metres east", ylabel="metres north")
    add_key(figure, key, title=CREDIT, ncols=key_columns(key, figure))
    return whole(figure)


def web_map(scene: Scene, track: Route = None, reach: float = 300, tiles: bool = False) -> Any:
    """Return what `plot_plan` shows as a `folium.Map`, which loads Leaflet from the web.

    With no network it says so, and shows the still picture.

    Parameters
    ----------
    scene, track, reach : Scene, Track and float
        As in `plot_plan`.
    tiles : bool
        Whether to put OpenStreetMap's own pictures behind it. That tells its server where you
        look. It gives no tiles to a page that is opened as a local file.
    """
    import folium

    street_map, pose, shapes = _shapes(scene, reach)
    where = [pose.latitude, pose.longitude]
    web = base_map(where, tiles)
    for name, colour in (COLOURS | MARKS).items():
        if len(shapes[name]):
            area = street_map.grid.geojson(shapely.multipolygons(shapes[name]))
            style = {"color": colour, "weight": 1, "fillOpacity": 0.5, "fillRule": "nonzero"}
            layer = folium.GeoJson(area, name=name, tooltip=name, style=style, attribution=CREDIT)
            layer.add_to(web)
    if track is not None:
        folium.PolyLine(np.column_stack(_degrees(track)).tolist(), color=TRACK).add_to(web)
    folium.CircleMarker(where, 3, color="black", fill=True).add_to(web)
    return with_still(web, COLOURS | MARKS, plot_plan(scene, track, min(reach, 80)))


def _degrees(track: Any) -> Any:
    """The latitudes and longitudes along a track, a dataset's frames, or some poses."""
    if isinstance(track, Track):
        return track.degrees()
    poses = (one.pose if isinstance(one, Scene) else one for one in track)
    return np.reshape([(one.latitude, one.longitude) for one in poses if one], (-1, 2)).T


def _shapes(scene: Scene, reach: float) -> tuple[StreetMap, Pose, dict[str, Any]]:
    """The map, the pose, and the polygons of each of `COLOURS` and `MARKS` on the map's grid."""
    street_map, pose, camera = scene.located()
    centre = street_map.grid.place(pose)[:2]
    *eye, yaw = Plan.of(street_map, pose, camera).place
    row = np.linspace((0, camera.centre[1]), (scene.shape[1], camera.centre[1]), 20)
    angles = yaw - np.arctan(camera.rays(row)[:, 0])
    cone = np.vstack([[0, 0], SIGHT * np.column_stack([np.cos(angles), np.sin(angles)])]) + eye
    variances, axes = np.linalg.eigh(np.array(pose.covariance)[:2, :2])
    circle = shapely.get_coordinates(shapely.Point(0, 0).buffer(2.448))  # 95% of a 2-D Gaussian
    ellipse = circle * np.sqrt(variances.clip(1e-6)) @ axes.T + centre
    marks = {name: [shapely.Polygon(x)] for name, x in zip(MARKS, (cone, ellipse), strict=True)}
    nearby = areas_near(street_map, centre, reach)
    return street_map, pose, {layer: nearby[layer].shapes for layer in COLOURS} | marks
