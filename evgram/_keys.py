"""Hashes of frames and models, by which training and scoring recognise work that is done."""

import uuid
import zlib
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely

from evgram._cache import digest
from evgram._parallel import Jobs, Workers
from evgram.datasets import LABELLED, Dataset, Entry
from evgram.maps import StreetMap
from evgram.model import Model
from evgram.scene import Scene
from evgram.sources.external import Detector, External, Segmenter
from evgram.storage import fingerprint


def scene_key(scene: Scene) -> str:
    return digest(replace(scene, map=None), None if scene.map is None else _map_key(scene.map))


def image_key(scene: Scene) -> str:
    """A checksum that files keep, so it is the same in every release."""
    return f"{zlib.crc32(np.ascontiguousarray(scene.image)):08x}"


@lru_cache(maxsize=4)
def _map_key(osm: StreetMap) -> str:
    shapes = b"".join(shapely.to_wkb(osm.shapes))
    return digest(shapes, osm.grid, osm.layers, osm.kinds, osm.heights, osm.ids)


def unique_key() -> str:
    """A key that matches no other, for work that runs the user's own code."""
    return uuid.uuid4().hex


def model_key(model: Model) -> str:
    """A source that reads a folder counts by its settings here, and by `folders_key` for files."""
    external = _with_folders(model)
    try:
        rest = fingerprint(model.without(*(source.name for source in external)))
    except TypeError:  # the model holds the user's own code
        return unique_key()
    return digest(rest, [vars(source) for source in external], model.added)


def folders_key(model: Model) -> str:
    """A hash of the names, sizes and times of the files that the model's sources read."""
    folders = (source.found for source in _with_folders(model))
    paths = sorted(path for folder in folders for path in folder.rglob("*") if path.is_file())
    return digest([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths])


def _with_folders(model: Model) -> list[External]:
    own = (one for one in model.sources if isinstance(one, External))
    return [x for x in own if type(x) in (Segmenter, Detector) and isinstance(x.found, Path)]


def readable(
    dataset: Dataset, jobs: Jobs, progress: bool, labelled: bool = True
) -> tuple[Dataset, str]:
    """The frames that can be read, with labels if asked, and their hash. Warns of the others."""

    def key(entry: Entry) -> str:
        if (scene := entry.read()).labels is None and labelled:
            raise ValueError(f"Frame {scene.name} has no labels.")
        return digest(entry.name, entry.group, entry.stereo, entry.stretch, scene_key(scene))

    if dataset.classes is None and labelled:
        raise ValueError(f"{dataset.name} has no labels. {LABELLED}")
    keys = dict(Workers(jobs, progress).map_frames(key, dataset.entries, "Reading", {}))
    usable = replace(dataset.subset(kept := sorted(keys)), name=dataset.name)
    return usable, digest(dataset.classes and dataset.classes.members, [keys[i] for i in kept])
