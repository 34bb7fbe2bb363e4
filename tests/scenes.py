"""Small synthetic scenes and datasets."""

from dataclasses import replace
from functools import partial

from evgram.datasets import Dataset, Entry
from evgram.datasets.classes import STREET
from evgram.datasets.street import Street


def small(seed, frame, **changes):
    return replace(Street(seed).scene(frame).shrunk(60_000), **changes)


def dataset_of(*scenes, classes=STREET):
    entries = (Entry(scene.name, partial(replace, scene)) for scene in scenes)
    return Dataset("test scenes", tuple(entries), classes)
