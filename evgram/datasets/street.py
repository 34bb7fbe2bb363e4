"""The built-in street: a synthetic drive through a synthetic town, with every sensor."""

import tempfile
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np

from evgram._cache import cached
from evgram.belief import Floats
from evgram.datasets.dataset import Dataset, Entry
from evgram.datasets.town import BLOCK, KERB, LENGTH, Renderer, Town
from evgram.files import staged
from evgram.maps import StreetMap, read_osm
from evgram.scene import Camera, Pose, Scene
from evgram.scene.classes import STREET

__all__ = ["Street"]

CAMERA, SHAPE = Camera(720.0, (620.5, 180.0), 0.54), (375, 1242)
FRAMES, SPACING = 32, 10.0  # the frames of a drive, and the metres between them
ORIGIN, HEADING = (49.0, 8.4), np.radians(60)  # latitude, longitude; the street's yaw from east
GPS_ERROR, YAW_ERROR = 0.7, np.radians(1)  # standard deviations; metres along each axis
LIDAR_RANGE, LIDAR_ERROR = 80.0, 0.015  # metres


@dataclass(frozen=True)
class Street:
    """A synthetic town, and a drive of 32 frames along its main street.

    Parameters
    ----------
    seed : int
        Which town. The dataset ``street`` is from town 0, and ``street:train`` from towns 1 to 6.
    camera : Camera
        A pinhole camera, with no lens, pan or offset.
    shape : tuple of int
        The images' rows and columns.
    """

    seed: int = 0
    camera: Camera = CAMERA
    shape: tuple[int, int] = SHAPE

    def __post_init__(self) -> None:
        if self.camera.lens or self.camera.pan or any(self.camera.offset):
            raise ValueError("The street's camera can have no lens, pan or offset.")

    @property
    def town(self) -> Town:
        """The town's solids, houses and trees."""
        return _build(self.seed)[0]

    def scene(self, frame: int) -> Scene:
        """Return a frame: a stereo pair, a forward LiDAR scan, a noisy fix, the map and the truth.

        Parameters
        ----------
        frame : int
            From 0 to 31. The frames are 10 m apart. Each is rendered once, and cached on disk.
        """
        if not 0 <= frame < FRAMES:
            raise IndexError(f"The drive has frames 0 to {FRAMES - 1}, not {frame}.")
        return replace(_render(self, frame), map=_read_map(Street(self.seed)))

    def track(self, noisy: bool = True) -> list[Pose]:
        """Return the left camera's `Pose` at each of the 32 frames, as a list.

        Parameters
        ----------
        noisy : bool
            Whether to add GPS errors, with standard deviations of 0.7 m and 1°.
        """
        error = np.random.default_rng([self.seed, 1]).normal(size=(3, FRAMES)) * noisy
        x, z, turn = _path(np.arange(FRAMES, dtype=float))
        where = _to_wgs84(x + GPS_ERROR * error[0], z + GPS_ERROR * error[1])
        yaw = HEADING - turn + YAW_ERROR * error[2]
        errors = np.diag([GPS_ERROR, GPS_ERROR, YAW_ERROR]) ** 2 * noisy
        covariance = tuple(map(tuple, errors.tolist()))
        fixes = np.column_stack([*where, yaw]).tolist()
        return [Pose(latitude, longitude, turn, covariance) for latitude, longitude, turn in fixes]

    def write_osm(self, path: str | Path) -> None:
        """Write the roads, houses and trees as OpenStreetMap XML.

        Parameters
        ----------
        path : str or Path
            The file to write or replace.
        """
        nodes, ways = list[Element](), list[Element]()

        def add(kind: str, siblings: list[Element], tags: dict[str, str], **fields: str) -> Element:
            element = Element(kind, fields, id=str(len(siblings) + 1), version="1")
            siblings.append(element)
            element.extend(Element("tag", k=key, v=value) for key, value in tags.items())
            return element

        @cache
        def node(x: float, z: float, **tags: str) -> str:
            latitude, longitude = _to_wgs84(np.array(x), np.array(z))
            element = add("node", nodes, tags, lat=f"{latitude:.9f}", lon=f"{longitude:.9f}")
            return element.attrib["id"]

        def way(corners: list[tuple[float, float]], **tags: str) -> None:
            element = add("way", ways, tags)
            for corner in corners:
                SubElement(element, "nd", ref=node(*corner))

        junctions = np.arange(0, LENGTH + 1, BLOCK).tolist()
        width = f"{2 * KERB:g}"
        way([(0, z) for z in junctions], highway="residential", width=width, sidewalk="both")
        for z in junctions:
            way([(-60, z), (0, z), (60, z)], highway="residential", width="8")
        for house in self.town.houses:
            (x0, x1), (z0, z1) = house.x, house.z
            corners = [(x0, z0), (x1, z0), (x1, z1), (x0, z1), (x0, z0)]
            way(corners, building="house", height=f"{house.height:g}")
        for tree in self.town.trees:
            node(*tree, natural="tree")
        root = Element("osm", version="0.6", generator="evgram synthetic street")
        root.extend(nodes + ways)
        with staged(Path(path)) as scratch:
            ElementTree(root).write(scratch, "utf-8", xml_declaration=True)


def street_dataset(train: bool = False) -> Dataset:
    """Three frames of town 0; or, to train on, 48 frames of six other towns."""
    seeds, frames = (range(1, 7), range(0, FRAMES, 4)) if train else ([0], [0, 9, 18])
    entries = (
        Entry(_name(seed, frame), partial(Street(seed).scene, frame), f"town {seed}")
        for seed in seeds
        for frame in frames
    )
    name = "street:train (synthetic)" if train else "street (synthetic)"
    return Dataset(name, tuple(entries), STREET, "street")


def street_drive() -> Dataset:
    """All the frames of town 0, a second apart."""
    entries = (Entry(_name(0, n), partial(Street().scene, n), seconds=n) for n in range(FRAMES))
    return Dataset("street:drive (synthetic)", tuple(entries), STREET, "street")


def _name(seed: int, frame: int) -> str:
    return f"synthetic_{seed}_{frame:02}"


def _path(frame: Floats) -> tuple[Floats, Floats, Floats]:
    """The camera's x and z in the town, and its turn to the right in radians."""
    z = 6 + SPACING * frame
    return 1.3 + 0.35 * np.sin(z / 12), z, np.arctan(0.35 / 12 * np.cos(z / 12))


def _to_wgs84(x: Floats, z: Floats) -> tuple[Floats, Floats]:
    """Latitude and longitude, by the ellipsoid's two radii of curvature at the origin."""
    east = z * np.cos(HEADING) + x * np.sin(HEADING)
    north = z * np.sin(HEADING) - x * np.cos(HEADING)
    latitude, eccentricity2 = np.radians(ORIGIN[0]), 6.69437999014e-3
    w2 = 1 - eccentricity2 * np.sin(latitude) ** 2
    across = 6378137 / np.sqrt(w2)
    return (
        ORIGIN[0] + np.degrees(north / (across * (1 - eccentricity2) / w2)),
        ORIGIN[1] + np.degrees(east / (across * np.cos(latitude))),
    )


@lru_cache(maxsize=2)
def _build(seed: int) -> tuple[Town, Renderer]:
    town, rng = Town(seed), np.random.default_rng([seed, 2])
    return town, Renderer(town, np.array([rng.uniform(-0.8, 0.8), -1, rng.uniform(-0.8, -0.2)]))


@lru_cache(maxsize=2)
def _read_map(street: Street) -> StreetMap:
    with tempfile.TemporaryDirectory() as folder:
        street.write_osm(path := Path(folder) / "street.osm")
        return read_osm(path)


@cached("street")
def _render(street: Street, frame: int) -> Scene:
    town, renderer = _build(street.seed)
    rng = np.random.default_rng([street.seed, 3, frame])
    x, z, turn = _path(np.array(frame))
    camera, origin = street.camera, np.array([x, -street.camera.height, z])
    axes = np.array([[np.cos(turn), 0, np.sin(turn)], [0, 1, 0], [-np.sin(turn), 0, np.cos(turn)]])
    axes = axes @ camera.levelling
    xs = (np.arange(street.shape[1]) - camera.centre[0]) / camera.focal
    ys = (np.arange(street.shape[0]) - camera.centre[1]) / (camera.focal * camera.aspect)
    left, solid = renderer.photograph(origin, axes, xs, ys, rng)
    right = renderer.photograph(origin + camera.baseline * axes[:, 0], axes, xs, ys, rng)[0]

    beams = [np.tan(np.radians(x)) for x in (np.arange(-45, 45, 0.18), np.linspace(-2, 24, 64))]
    depth = renderer.cast(origin, axes, beams[0], beams[1])[0]
    rays, returned = np.dstack([*np.meshgrid(*beams), np.ones(depth.shape)]), depth < LIDAR_RANGE
    lidar = rays[returned] * rng.normal(depth[returned], LIDAR_ERROR)[:, None]

    # The last entry is for the rays that meet no solid.
    labels = [STREET.frame.index(name) for name in [*(s.label for s in town.solids), "sky"]]
    instances = [*(s.instance for s in town.solids), 0]
    return Scene(
        _name(street.seed, frame),
        left,
        camera,
        right=right,
        lidar=lidar,
        pose=street.track()[frame],
        labels=np.array(labels, np.uint8)[solid],
        instances=np.array(instances, np.uint16)[solid],
    )
