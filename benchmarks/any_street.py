"""How well the shipped models bear other light, and how well `general` tells cars apart.

    python benchmarks/any_street.py

Cars are scored on the folds of KITTI 2015, each with the one decoder that never saw it. The
detections are those in `detections/kitti2015` under the data folder, if it is there.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pandas as pd

import evgram as eg
from evgram.experiments import Evaluation, Variant, compare
from evgram.scene import Scene
from evgram.scene.light import grey
from evgram.sources import Detector
from evgram.sources.deep import Deep


def both_images(change: Callable[[np.ndarray], np.ndarray], scene: Scene) -> Scene:
    right = None if scene.right is None else change(scene.right)
    return replace(scene, image=change(scene.image), right=right)


def scaled(gains: np.ndarray, image: np.ndarray) -> np.ndarray:
    return (image * gains).clip(0, 255).astype(np.uint8)


def light(name: str, data: str, step: int) -> pd.Series:
    """A model's mean IoU on frames that it was not trained on, in each light."""
    changes = {"half the brightness": partial(scaled, np.full(3, 0.5)), "grey": grey}
    for channel, unit in zip(("red", "green", "blue"), np.eye(3), strict=True):
        changes |= {f"{channel} {x:+.0%}": partial(scaled, 1 + x * unit) for x in (0.15, -0.15)}
    model = eg.Model.load(name)
    variants = {"as it is": Variant(model)}
    variants |= {x: Variant(model, fault=partial(both_images, f)) for x, f in changes.items()}
    return compare(variants, eg.datasets.load(data)[::step]).table().loc["mean IoU"]


def cars(model: eg.Model) -> Evaluation:
    folder, scores = eg.datasets.data_folder() / "detections" / "kitti2015", []
    for k, (_, unseen) in enumerate(eg.datasets.load("kitti2015").splits()):
        sources = tuple(one.only(k) if isinstance(one, Deep) else one for one in model.sources)
        boxless = tuple(replace(x, things=()) if isinstance(x, Deep) else x for x in sources)
        own = replace(model, sources=sources)
        variants = {"general": Variant(own), "connected regions": Variant(own, "local")}
        variants["without boxes"] = Variant(replace(model, sources=boxless))
        if folder.is_dir():
            variants["with detections"] = Variant(own.with_source(Detector(folder)))
        scores.append(compare(variants, unseen))
    return reduce(operator.add, scores)


if __name__ == "__main__":
    print(cars(eg.Model.load("general")).table().round(1).to_string())
    lights = {name: light(name, "unizg:test", 2) for name in ("unizg", "kitti2015")}
    print(pd.DataFrame(lights).round(1).to_string())
