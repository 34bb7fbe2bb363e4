"""The map as a camera sees it: sharp from one pose, or blurred over many. The ground is flat."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.maps.plan import MARKS, NEAR, REACH, Plan
from evgram.maps.streetmap import StreetMap
from evgram.scene import Camera, Pose

LAYERS = "nothing", "vegetation", "rail", "sidewalk", "road", "building"  # later ones lie on top
SAMPLES = 32


class Projection(NamedTuple):
    layers: NDArray[np.uint8]  # (rows, columns): indices into LAYERS
    depth: Floats  # (rows, columns): metres ahead to the nearest wall or the ground, or infinity


def on_ground(rays: Floats, height: float) -> Floats:
    """Where each ray meets the ground, as x and z; NaN if it does not, within reach."""
    depth = height / np.maximum(-rays[:, 1], 1e-9)
    depth[(depth > REACH) | (depth < NEAR)] = np.nan
    return np.column_stack([rays[:, 0] * depth, depth])


def grid_of(shape: tuple[int, int], step: int = 1) -> Floats:
    """Every `step`th pixel of an image: (rows, columns, 2)."""
    return np.dstack(np.meshgrid(*(np.arange(step // 2, n, step) for n in shape[::-1]))) * 1.0


def project(
    street_map: StreetMap, pose: Pose, camera: Camera, shape: tuple[int, int]
) -> Projection:
    """The nearest mapped surface at each pixel of an image of this shape."""
    plan, seen = Plan.of(street_map, pose, camera), camera.rays(grid_of(shape).reshape(-1, 2))
    ground, layers = on_ground(seen, camera.height), np.zeros(len(seen), np.uint8)
    for index, layer in enumerate(LAYERS[1:-1], 1):
        area = shapely.union_all(plan.shapes[plan.areas.layers == layer])
        layers[shapely.contains_xy(area, ground)] = index
    wall = plan.cast(seen, camera.height, np.zeros((1, 3)))[0]
    layers[np.isfinite(wall)] = LAYERS.index("building")
    return Projection(layers.reshape(shape), np.fmin(wall, ground[:, 1]).reshape(shape))


def blurred(
    street_map: StreetMap, pose: Pose, camera: Camera, pixels: Floats, samples: int = SAMPLES
) -> Floats:
    """How often each pixel (..., 2) shows each of LAYERS, over poses drawn around this one."""
    plan = Plan.of(street_map, pose, camera)
    shifts = plan.sample(samples, np.random.default_rng(0))
    return shares(plan, camera, pixels.reshape(-1, 2), shifts).reshape(*pixels.shape[:-1], -1)


def shares(plan: Plan, camera: Camera, pixels: Floats, shifts: Floats) -> Floats:
    """`blurred` over these shifts, with the ground from the plan's raster: (pixels, LAYERS)."""
    seen = camera.rays(pixels)
    ground = on_ground(seen, camera.height)
    layers, marks = np.zeros((len(shifts), len(seen)), np.uint8), plan.marks_at(ground, shifts)
    for index, layer in enumerate(LAYERS[1:-2], 1):
        layers[marks >> list(MARKS).index(layer) & 1 > 0] = index
    layers[plan.look_up(ground, shifts)[..., 1] <= 0] = LAYERS.index("road")
    layers[np.isfinite(plan.cast(seen, camera.height, shifts))] = LAYERS.index("building")
    return np.column_stack([(layers == index).mean(axis=0) for index in range(len(LAYERS))])
