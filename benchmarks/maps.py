"""What the map source costs on UniZG, in units of the yardstick Y. Needs EVGRAM_DATA."""

import timeit
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import shapely
from skimage.segmentation import slic

import evgram as eg
from evgram.maps import StreetMap
from evgram.scene import Scene, Segments
from evgram.sources.map import Sighting


def tiled(street_map: StreetMap, copies: int) -> StreetMap:
    """The map, and copies of it that lie side by side to the east."""
    larger = street_map[np.tile(np.arange(len(street_map)), copies)]
    steps = 10_000.0 * np.arange(copies).repeat(len(street_map))
    east = np.outer(steps.repeat(shapely.get_num_coordinates(larger.shapes)), [1, 0])
    return replace(larger, shapes=shapely.transform(larger.shapes, lambda points: points + east))


def main() -> None:
    model, rows = eg.Model.load("unizg"), []
    scenes = [*eg.datasets.load("unizg:test")[::8], *eg.datasets.load("unizg:train")[5::30]]
    for scene in (scene for scene in scenes if scene.map):
        segments = Segments.of(scene)
        others = model.fuse(segments, {})[2].contour()

        def read(view: Scene) -> None:
            sighting = Sighting.of(view, segments, model.classes, others)  # noqa: B023
            model.map.evidence(sighting, segments, model.classes)  # noqa: B023

        larger = replace(scene, map=tiled(scene.map, 10))
        calls = {"Y": (slic, scene.image, 9000), "map": (read, scene), "map × 10": (read, larger)}
        rows.append(
            {k: min(timeit.repeat(partial(*c), number=1, repeat=4)) for k, c in calls.items()}
        )
    seconds = pd.DataFrame(rows)
    y = seconds.pop("Y").min()
    print(f"Y = {y:.2f} s; {len(seconds)} frames\n{(seconds / y).agg(['median', 'max']).round(2)}")


if __name__ == "__main__":
    main()
