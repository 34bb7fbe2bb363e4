"""Small synthetic scenes and datasets."""

from dataclasses import replace

from evgram.datasets import Dataset
from evgram.datasets.street import Street
from evgram.scene.classes import STREET


def small(seed, frame, **changes):
    return replace(Street(seed).scene(frame).shrunk(60_000), **changes)


def dataset_of(*scenes, classes=STREET):
    return Dataset.of(scenes, classes, "test scenes")
