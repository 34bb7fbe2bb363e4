"""Maps: over the image, from above, and on a web page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from shapely.plotting import patch_from_polygon

from evgram.belief import Floats
from evgram.maps import LAYERS, StreetMap, Track, blurred
from evgram.maps.projection import SAMPLES, Plan, grid_of
from evgram.scene import Pose, Scene
from evgram.scene.scene import resample
from evgram.scene.streetmap import CREDIT
from evgram.viz.palette import HEAT, Pixels, add_key, changes, rgb, thin
from evgram.viz.picture import Chart, Picture
from evgram.viz.plots import heat, panels

if TYPE_CHECKING:
    import folium

    from evgram.parse import Parse

COLOURS = {
    "vegetation": "#7cb85c",
    "rail": "#555555",
    "sidewalk": "#e696dc",
    "road": "#e0c040",
    "building": "#d2452f",
}
MARKS = {"view": "#2a78c2", "position (95%)": "#111111"}
TRACK = "#008f8f"
SIGHT = 50.0  # metres: the length of the view cone


def plot_map(parse: Parse) -> Picture:
    """The blurred map at the given and the corrected pose, its evidence, and the disagreement."""
    if (sighting := parse.sighting) is None:
        raise ValueError("This parse read no map. It needs the source `map`, a map and a pose.")
    titles = [
        f"The map at the given pose: conflict {sighting.fit.conflict_before:.2f}",
        f"At the corrected pose: conflict {sighting.fit.conflict:.2f}",
        "The plausibility of a building by the map, against that of its best class",
        "A building that the map lacks (red), or that is gone (blue)",
    ]
    figure, axes = panels(titles, parse.scene.shape, key=True)
    scene, image = sighting.view.segments.scene, thin(parse.scene.image)
    for pose in parse.scene.pose, sighting.pose:
        assert pose is not None
        layers = blurred(sighting.plan.areas, pose, sighting.view.camera, grid_of(scene.shape, 3))
        next(axes).imshow(_overlay(image, layers))
    building = parse.sources["map"].contour()[:, parse.classes.called("building").argmax()]
    shown = (parse.paint(building), HEAT, 0), (parse.disagreement, "coolwarm", -1)
    for ax, scale in zip(axes, shown, strict=True):
        heat(ax, *scale)
        ax.imshow(image.mean(axis=2), "gray", alpha=0.3)
    add_key(figure, COLOURS, title=CREDIT)
    return figure


def plot_projection(scene: Scene, spreads: Sequence[float] = (0, 2)) -> Picture:
    """The map over the image, with this standard deviation of the position, in metres."""
    street_map, pose, camera = scene.located()
    titles = [
        f"The position is known to {s:g} m" if s else "The pose is taken as exact" for s in spreads
    ]
    figure, axes = panels(titles, scene.shape, key=True)
    pixels = grid_of(scene.shape, max(scene.shape) // 400 + 1)
    for ax, spread in zip(axes, spreads, strict=True):
        doubted = replace(pose, covariance=((spread**2, 0, 0), (0, spread**2, 0), (0, 0, 0)))
        layers = blurred(street_map, doubted, camera, pixels, SAMPLES if spread else 1)
        ax.imshow(_overlay(thin(scene.image), layers))
    add_key(figure, COLOURS, title=CREDIT)
    return figure


def _overlay(image: Pixels, layers: Floats) -> Floats:
    """The image, under the colours of each pixel's shares of `LAYERS`."""
    layers = 0.5 * resample(layers, image.shape[:2])[..., 1:]
    colours = layers @ rgb(*map(COLOURS.get, LAYERS[1:]))
    return (image * (1 - layers.sum(axis=2, keepdims=True)) + colours).clip(0, 255) / 255


def plot_changes(before: Parse, after: Parse) -> Picture:
    """Two parses of a scene: their labels and relative confidence, and what changed."""
    titles = [
        f"{what} {when}"
        for what in ("Labels", "Relative confidence")
        for when in ("before", "after")
    ]
    truth = after.scene.labels
    titles.append(after.scene.name)
    titles.append(
        "Changed" + ": corrected (green), spoiled (red), still wrong (yellow)" * (truth is not None)
    )
    figure, axes = panels(titles, after.scene.shape, after.classes)
    for parse in before, after:
        next(axes).imshow(parse.classes.palette[thin(parse.labels)])
    for parse in before, after:
        heat(next(axes), parse.relative_confidence)
    next(axes).imshow(thin(after.scene.image))
    next(axes).imshow(thin(changes(after.scene.image, before.labels, after.labels, truth)))
    return figure


def plot_plan(scene: Scene, track: Track | None = None, reach: float = 80) -> Chart:
    """The map within `reach` metres, with the track, view and position. It works offline."""
    street_map, pose, marks = _marks(scene)
    centre = street_map.grid.place(pose)[:2]
    nearby, figure = street_map.near(centre, reach), Chart((6, 6.4), dpi=100, layout="constrained")
    ax = figure.add_subplot(aspect=1, xlim=(-reach, reach), ylim=(-reach, reach))
    drawn = [(shape, c, 0.8) for layer, c in COLOURS.items() for shape in nearby[layer].shapes]
    for shape, colour, alpha in drawn + [(marks[name], c, 0.35) for name, c in MARKS.items()]:
        shape = shapely.orient_polygons(shapely.transform(shape, lambda points: points - centre))
        ax.add_patch(
            patch_from_polygon(shape, facecolor=colour, edgecolor=colour, alpha=alpha, lw=0.5)
        )
    if track is not None:
        latitude, longitude = track.degrees()
        path = street_map.grid.to_plane(latitude=latitude, longitude=longitude) - centre
        ax.plot(*path.T, color=TRACK)
    ax.plot(0, 0, "k.")
    ax.set(xlabel="metres east", ylabel="metres north")
    ax.set_title(scene.name, loc="left", parse_math=False)
    key = COLOURS | MARKS | ({} if track is None else {"track": TRACK})
    add_key(figure, key, title=CREDIT, ncols=4)
    return figure


def web_map(
    scene: Scene, track: Track | None = None, reach: float = 300, tiles: bool = False
) -> folium.Map:
    """The same as a folium map, which loads Leaflet from the web.

    `tiles` adds OpenStreetMap's own pictures behind it, and so tells its server where you look.
    """
    import folium

    street_map, pose, marks = _marks(scene)
    grid, where = street_map.grid, [pose.latitude, pose.longitude]
    nearby = street_map.near(grid.place(pose)[:2], reach)
    page = folium.Map(where, zoom_start=18, tiles=None, control_scale=True)
    if tiles:  # whose server refuses a request with no Referer
        folium.TileLayer("OpenStreetMap", referrer_policy="origin").add_to(page)

    def longitude_first(points: Floats) -> Floats:
        return np.column_stack(grid.to_degrees(points)[::-1]).round(7)

    layers = {layer: nearby[layer].shapes for layer in COLOURS} | {n: [s] for n, s in marks.items()}
    for name, shapes in layers.items():
        if len(shapes):
            geometry = shapely.transform(shapely.multipolygons(shapes), longitude_first)
            style = {
                "color": (COLOURS | MARKS)[name],
                "weight": 1,
                "fillOpacity": 0.5,
                "fillRule": "nonzero",
            }
            geometry = shapely.orient_polygons(geometry).__geo_interface__
            folium.GeoJson(
                geometry, name=name, tooltip=name, style=style, attribution=CREDIT
            ).add_to(page)
    if track is not None:
        folium.PolyLine(np.column_stack(track.degrees()).tolist(), color=TRACK).add_to(page)
    folium.CircleMarker(where, 3, color="black", fill=True).add_to(page)
    return page


def _marks(scene: Scene) -> tuple[StreetMap, Pose, dict[str, Any]]:
    """The map and the pose, with the view cone and the position's ellipse on the map's grid."""
    street_map, pose, camera = scene.located()
    *eye, yaw = Plan.of(street_map, pose, camera).place
    row = np.linspace((0, camera.centre[1]), (scene.shape[1], camera.centre[1]), 20)
    angles = yaw - np.arctan(camera.rays(row)[:, 0])
    cone = np.vstack([[0, 0], SIGHT * np.column_stack([np.cos(angles), np.sin(angles)])]) + eye
    variances, axes = np.linalg.eigh(np.array(pose.covariance)[:2, :2])
    circle = shapely.get_coordinates(shapely.Point(0, 0).buffer(2.448))  # holds 95% in two axes
    ellipse = circle * np.sqrt(variances.clip(1e-6)) @ axes.T + street_map.grid.place(pose)[:2]
    return street_map, pose, dict(zip(MARKS, map(shapely.Polygon, (cone, ellipse)), strict=True))
