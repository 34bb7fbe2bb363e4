"""The files that a run writes for each frame: evgram's own, and those that other tools read."""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from evgram.parse import Parse, boxes_of
from evgram.saved_parses import PARSE
from evgram.scene import VOID, Classes, Ints
from evgram.scene.classes import known_class
from evgram.sheet import sheet
from evgram.text import plain

MAX_OBJECTS = 2**16 - 1  # in a file of 16 bits a pixel
COCO, CITYSCAPES = "coco", "cityscapes"

# The ids of Cityscapes, for evgram's own classes and for those of its names that are finer.
_IDS = {"road": 7, "sidewalk": 8, "railway": 10, "building": 11, "wall": 12, "fence": 13}
_IDS |= {"pole": 17, "traffic light": 19, "sign": 20, "vegetation": 21, "tree": 21, "grass": 22}
_IDS |= {"sky": 23, "pedestrian": 24, "cyclist": 25, "bicyclist": 25, "car": 26, "truck": 27}
_IDS |= {"bus": 28, "train": 31, "motorcycle": 32, "motorbike": 32, "bike": 33}


def cityscapes_ids(classes: Classes) -> list[int]:
    """Each class's id, by its name or a synonym. It is 0, unlabelled, if there is none."""
    likes = ((one, known_class(one.name) or one) for one in classes)
    return [_IDS.get(plain(one.name)) or _IDS.get(like.name, 0) for one, like in likes]


def panoptic_ids(parse: Parse) -> Ints:
    """Each segment's object id, or 0 for void. In COCO, all the stuff of a class has one id."""
    classes, ids = parse.object_classes, np.arange(1, len(parse.object_classes) + 1)
    _, first, alike = np.unique(classes, return_index=True, return_inverse=True)
    ids = np.where(parse.classes.things[classes], ids, ids[first][alike])
    return np.append(np.where(parse.unknown_objects, 0, ids), 0)[parse.segment_objects]


def coco_entries(parse: Parse) -> dict[str, Any]:
    """A frame's entry among COCO's `images`, and that among its panoptic `annotations`."""
    name, (height, width) = parse.scene.name, parse.scene.shape
    picture, key = parse.paint(panoptic_ids(parse)), int(name) if name.isdecimal() else name
    areas, boxes = np.bincount(picture.ravel()), boxes_of(picture)
    boxes[:, 2:] -= boxes[:, :2]
    segments = [
        {"id": n + 1, "category_id": int(parse.object_classes[n]) + 1, "iscrowd": 0}
        | {"area": int(areas[n + 1]), "bbox": boxes[n].tolist()}
        for n in np.flatnonzero(areas[1:]).tolist()
    ]
    return {
        "images": {"id": key, "file_name": f"{name}.png", "height": height, "width": width},
        "annotations": {"image_id": key, "file_name": f"{name}.png", "segments_info": segments},
    }


def coco_categories(classes: Classes) -> list[dict[str, Any]]:
    return [
        {"id": n, "name": one.name, "isthing": int(one.thing), "color": [*map(int, one.colour)]}
        for n, one in enumerate(classes, 1)
    ]


def png(picture: Any) -> bytes:
    """Colours are in OpenCV's order: blue, green, red."""
    return cv2.imencode(".png", picture)[1].tobytes()


def _labels(parse: Parse) -> bytes:
    labels = Image.fromarray(parse.labels)  # OpenCV is quicker, but cannot write a palette
    labels.putpalette(parse.classes.palette.tobytes())
    labels.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def _objects(parse: Parse) -> bytes:
    if (count := len(parse.object_classes)) > MAX_OBJECTS:
        raise ValueError(f"{parse.scene.name} has {count:,} objects; a file holds {MAX_OBJECTS:,}.")
    return png(parse.paint(parse.segment_objects.astype(np.uint16) + 1))


def _picture(parse: Parse) -> bytes:
    return png(cv2.cvtColor(np.asarray(sheet(parse)), cv2.COLOR_RGB2BGR))


def _coco(parse: Parse) -> bytes:
    """An id is red + 256 × green + 256² × blue."""
    return png(parse.paint((panoptic_ids(parse)[:, None] >> [16, 8, 0]).astype(np.uint8)))


def _cityscapes(parse: Parse) -> bytes:
    ids = np.zeros(VOID + 1, np.uint8)
    ids[: len(parse.classes)] = cityscapes_ids(parse.classes)
    return png(ids[parse.labels])


def _arrays(parse: Parse) -> bytes:
    maps = {"belief": parse.belief(), "ignorance": parse.ignorance, "conflict": parse.conflict}
    maps["unknown"] = parse.unknown
    single: dict[str, Any] = {name: values.astype(np.float32) for name, values in maps.items()}
    np.savez_compressed(buffer := io.BytesIO(), **single)
    return buffer.getvalue()


class Format(NamedTuple):
    suffix: str
    encode: Callable[[Parse], bytes]


# By the name of their folders.
ALWAYS = {
    "labels": Format(".png", _labels),
    "objects": Format(".png", _objects),
    "pictures": Format(".png", _picture),
}
EXPORTS = {
    COCO: Format(".png", _coco),
    CITYSCAPES: Format(".png", _cityscapes),
    "arrays": Format(".npz", _arrays),
    "parses": Format(".npz", PARSE.pack),
}
FORMATS = ALWAYS | EXPORTS
