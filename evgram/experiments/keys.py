"""Keys to the content of frames and models, by which a run knows the work that it has done."""

import uuid
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import shapely

from evgram.datasets import LABELLED, Dataset, Entry
from evgram.experiments.failures import Failures
from evgram.maps import StreetMap
from evgram.model import Model
from evgram.parallel import Jobs, attempts
from evgram.scene import Scene
from evgram.sources import Detector, Segmenter, Source
from evgram.stages import digest
from evgram.storage import fingerprint


def scene_key(scene: Scene) -> str:
    return digest(replace(scene, map=None), _map_key(scene.map))


@lru_cache(maxsize=4)
def _map_key(of: StreetMap | None) -> str:
    if of is None:
        return ""
    return digest(b"".join(shapely.to_wkb(of.shapes)), of.grid, of.layers, of.kinds, of.heights)


def unique_key() -> str:
    """For work that runs the user's own code, of which nothing can be known."""
    return uuid.uuid4().hex


def model_key(model: Model) -> str:
    """A source that reads a folder counts by its settings. `folders_key` is for its files."""
    readers = [source for source in model.sources if _folder(source)]
    try:
        rest = fingerprint(model.without(*(source.name for source in readers)))
    except TypeError:
        return unique_key()
    return digest(rest, [vars(source) for source in readers])


def folders_key(model: Model) -> str:
    folders = filter(None, map(_folder, model.sources))
    paths = sorted(path for folder in folders for path in folder.rglob("*") if path.is_file())
    return digest([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths])


def _folder(source: Source) -> Path | None:
    kinds = {Segmenter: "scores", Detector: "detections"}
    given = getattr(source, kinds.get(type(source), ""), None)
    return given if isinstance(given, Path) else None


def readable(
    dataset: Dataset, jobs: Jobs, progress: bool, labelled: bool = True
) -> tuple[Dataset, str]:
    """The frames that can be read, with labels if asked, and a key to them. Warns of the rest."""

    def key(entry: Entry) -> str:
        if (scene := entry.read()).labels is None and labelled:
            raise ValueError(f"Frame {scene.name} has no labels.")
        return digest(entry.name, entry.group, entry.stereo, entry.stretch, scene_key(scene))

    if dataset.classes is None and labelled:
        raise ValueError(f"{dataset.name} has no labels. {LABELLED}")
    failures = Failures(dataset)
    found = dict(
        failures.sift(attempts(key, dataset.entries, "Reading" if progress else None, jobs))
    )
    failures.report()
    sound = replace(dataset.subset(kept := sorted(found)), name=dataset.name)
    return sound, digest(dataset.classes and dataset.classes.members, [found[i] for i in kept])
