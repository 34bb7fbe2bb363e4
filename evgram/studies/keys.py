"""Keeping the steps of an experiment on disk, by the content of its frames and by the code."""

from dataclasses import replace
from functools import lru_cache, partial

import cv2
import joblib
import shapely
import skimage
import sklearn

import evgram
from evgram import stages
from evgram.datasets import Dataset, Entry
from evgram.maps import StreetMap

_CODE = stages.version(evgram, cv2, skimage, sklearn)

recall = partial(stages.recall, shelf="experiments")


def key_of(dataset: Dataset, each: stages.Each) -> str:
    frames = list(each(_fingerprint, dataset.entries, "Reading"))
    return joblib.hash([_CODE, dataset.classes and dataset.classes.members, frames])


def _fingerprint(entry: Entry) -> str:
    scene = entry.read()
    marks = entry.name, entry.group, entry.stereo, entry.stretch
    return joblib.hash([marks, replace(scene, map=None), _map_fingerprint(scene.map)])


@lru_cache(maxsize=4)
def _map_fingerprint(of: StreetMap | None) -> str:
    if of is None:
        return ""
    return joblib.hash([b"".join(shapely.to_wkb(of.shapes)), of.layers, of.kinds, of.heights])
