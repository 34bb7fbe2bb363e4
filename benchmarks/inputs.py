"""Inputs of any size. Images are real KITTI frames, cropped or tiled; the rest is synthetic."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import evgram as eg
from evgram.datasets import Dataset
from evgram.scene import VOID, Class, Classes, Scene

RAW = "raw:2011_09_26_drive_0002"
PLACE = 49.0, 8.4  # the middle of the synthetic map, in degrees


def frame(n: int = 20) -> Scene:
    return eg.datasets.load("unizg:test")[n]


def photograph(columns: int, rows: int) -> Scene:
    """The middle of a frame, scaled to this size, with a sensor's noise."""
    image = Image.fromarray(frame().image)
    half = min(image.width, image.height * columns / rows) / 2
    box = image.width / 2 - half, 0, image.width / 2 + half, image.height
    pixels = np.array(image.resize((columns, rows), Image.Resampling.BICUBIC, box)).clip(0, 251)
    return Scene(
        "photo", pixels + np.random.default_rng(0).integers(5, size=pixels.shape, dtype="u1")
    )


def save_photograph(path: Path, columns: int, rows: int) -> Path:
    Image.fromarray(photograph(columns, rows).image).save(path, quality=92)
    return path


def drive(folder: Path, frames: int, columns: int = 1226, rows: int = 370) -> Path:
    """A folder of photographs that all differ, so that no stage is found in the cache."""
    folder.mkdir()
    images = [Image.fromarray(scene.image) for scene in eg.datasets.load("unizg:test")]
    for n in range(frames):
        turn, image = n // len(images), images[n % len(images)]
        box = turn % 20, turn // 20, image.width, image.height
        image.resize((columns, rows), box=box).save(folder / f"{n:06}.jpg", quality=90)
    return folder


def write_video(path: Path, frames: int) -> Path:
    """1280 × 720 at 10 frames a second: a photograph that slides by."""
    image = photograph(1280, 720).image[..., ::-1]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 10, (1280, 720))
    for n in range(frames):
        writer.write(np.roll(image, 3 * n, axis=1))
    writer.release()
    return path


def relabelled(count: int) -> Dataset:
    """Three training frames with so many classes: the true ones joined, or cut into bands."""
    real = eg.datasets.load("unizg:train")[5::120]
    size, things = len(real.classes), real.classes.things
    bands = -(-count // size)
    members = (Class(f"class {c}", (c, 255 - c, 99), bool(things[c % size])) for c in range(count))

    def relabel(scene: Scene) -> Scene:
        band = np.arange(scene.shape[1]) * bands // scene.shape[1]
        labels = np.where(scene.labels == VOID, VOID, (scene.labels + size * band) % count)
        return replace(scene, labels=labels.astype(np.uint8))

    return replace(real.changed(relabel), classes=Classes(tuple(members)))


def write_track(path: Path, fixes: int) -> Path:
    """A noisy loop at 10 Hz, as CSV or GPX."""
    turn, noise = np.arange(fixes) / 3000, np.random.default_rng(0).normal(0, 2e-5, (2, fixes))
    latitude, longitude = np.array(PLACE)[:, None] + [np.sin(turn), np.cos(turn)] * np.array(0.03)
    times = np.datetime64("2024-05-01T08:00") + np.arange(fixes) * np.timedelta64(100, "ms")
    rows = zip(times, latitude + noise[0], longitude + noise[1], strict=True)
    if path.suffix == ".csv":
        text = "time,lat,lon\n" + "".join("{},{:.7f},{:.7f}\n".format(*row) for row in rows)
    else:
        point = '<trkpt lat="{1:.7f}" lon="{2:.7f}"><time>{0}Z</time></trkpt>\n'
        text = f"<gpx><trk><trkseg>{''.join(point.format(*r) for r in rows)}</trkseg></trk></gpx>"
    path.write_text(text)
    return path


def write_map(path: Path, buildings: int) -> Path:
    """A grid of houses around `PLACE`, with a street for every 20 of them."""
    side, nodes, ways = round(buildings**0.5), [], []

    def add(corners: list[tuple[float, float]], closed: bool, **tags: object) -> None:
        ids = range(len(nodes) + 1, len(nodes) + 1 + len(corners))
        for id_, (x, y) in zip(ids, corners, strict=True):
            where = PLACE[0] + (y - side / 2) * 27e-5, PLACE[1] + (x - side / 2) * 27e-5
            nodes.append('<node id="{}" lat="{:.7f}" lon="{:.7f}"/>\n'.format(id_, *where))
        parts = [f'<nd ref="{id_}"/>' for id_ in [*ids, *ids[:closed]]]
        parts += [f'<tag k="{key}" v="{value}"/>' for key, value in tags.items()]
        ways.append(f'<way id="{len(ways) + 1}">{"".join(parts)}</way>\n')

    for n in range(buildings):
        y, x = divmod(n, side)
        square = [(x, y + 0.3), (x + 0.7, y + 0.3), (x + 0.7, y + 0.7), (x, y + 0.7)]
        # Real maps have hundreds of tags that are each on a few features.
        add(square, True, building="house", height=6 + n % 9, **{f"note{n % 300}": "yes"})
        if x % 20 == 0:
            add([(x, y), (x + 10, y), (x + 20, y)], False, highway="residential", sidewalk="both")
    path.write_text(f'<osm version="0.6">\n{"".join(nodes + ways)}</osm>')
    return path
