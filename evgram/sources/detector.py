"""Your own object detector as a source."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Consonant, Floats
from evgram.files import check_bytes, reading
from evgram.scene import Classes, Segments
from evgram.scene.images import read_indices
from evgram.sources.labels import LIST, Meanings, interpret, read_labels
from evgram.text import MAX_TABLE, plain

CORNERS = "xmin", "ymin", "xmax", "ymax"
RIDERS = "cyclist", "bicyclist"  # a detector's "person" may be one


@dataclass(frozen=True, eq=False)
class Detection:
    """An object, with a score from 0 to 1, and a box or a mask. With both, the mask counts."""

    label: str
    score: float
    box: Any = None  # xmin, ymin, xmax, ymax in the image's pixels: in order, or by those names
    mask: Any = field(default=None, repr=False)  # (rows, columns) of any size, 0 outside

    def __post_init__(self) -> None:
        if not (isinstance(self.label, str) and 0 <= np.asarray(self.score, float) <= 1):
            raise ValueError(f"{self} needs a name as its label, and a score from 0 to 1.")
        object.__setattr__(self, "score", float(self.score))
        if self.mask is not None:
            mask = np.asarray(self.mask, float).squeeze()
            if mask.ndim != 2 or not mask.min() >= 0:
                raise ValueError(f"The mask of {self} must be (rows, columns), and not negative.")
            object.__setattr__(self, "mask", mask if mask.max() <= 1 else mask > 0)
            return
        box = [self.box.get(key) for key in CORNERS] if isinstance(self.box, Mapping) else self.box
        box = np.asarray(box, float)
        if (
            box.shape != (4,)
            or not np.isfinite(box).all()
            or (box[2:] < box[:2]).any()
            or 0 < box.max() <= 1
        ):
            raise ValueError(f"{self} needs a mask, or a box of {', '.join(CORNERS)} in pixels.")
        object.__setattr__(self, "box", tuple(box.tolist()))

    def cover(self, segments: Segments) -> Floats:
        """How surely each segment is part of the object, from 0 to 1.

        An object fills the middle of its box, and lies at about the depth that is seen there.
        """
        if self.mask is not None:
            return segments.mean(self.mask[..., None].astype(np.float32))[:, 0]
        zoom = segments.original.shape[1] / segments.scene.shape[1]
        low, high = np.reshape(self.box, (2, 2))
        middles, halves = (low + high) / 2, np.maximum(high - low, 1) / 2
        u, v = (((segments.centre[:, i] + 0.5) * zoom - middles[i]) / halves[i] for i in (0, 1))
        cover = np.maximum(1 - np.square(u * u) - np.square(v * v), 0)
        depth = segments.points[:, 2]
        if not len(middle := depth[(cover > 0.8) & np.isfinite(depth)]):
            return cover
        behind = np.nan_to_num(depth - np.median(middle)) / (2.5 + 0.1 * np.median(middle))
        return cover * np.exp(-np.square(behind * behind))


Detections = Iterable[Detection | Mapping[str, Any]]


class Detector:
    """Each detection supports its classes where it lies. Elsewhere the source is vacuous.

    `detections` is one scene's list, a function of the RGB image, or a folder with a JSON file a
    frame. `meanings` is as for `Segmenter`; a label that stands for no class is passed over.
    """

    def __init__(
        self,
        detections: Detections | Callable[[NDArray[np.uint8]], Detections] | str | Path,
        meanings: Meanings | None = None,
        name: str = "detections",
    ) -> None:
        self.name, self.meanings = name, dict(meanings or {})
        self.detections: Any = detections
        if isinstance(detections, str | Path):
            self.detections = folder = Path(detections).expanduser().resolve()
            if not folder.is_dir():
                raise FileNotFoundError(f"{detections}: no such folder of detections.")
            if (folder / LIST).exists():
                self.meanings = read_labels(folder / LIST)[1] | self.meanings
        elif not callable(detections):
            self.detections = _checked(detections)

    def files(self, frame: str) -> list[Path]:
        """A frame's files in the folder."""
        return [path for path in [self.detections / f"{frame}.json"] if path.exists()]

    def evidence(self, segments: Segments, classes: Classes) -> Consonant:
        found, scene = self.detections, segments.original
        if isinstance(found, Path):
            found = _read(found / f"{scene.name}.json")
        elif callable(found):
            found = _checked(found(scene.image))
        people = [name for name in classes.names if plain(name) in ("pedestrian", *RIDERS)]
        meanings = {**({"person": people} if people else {}), **self.meanings}
        images = interpret((one.label for one in found), meanings, classes)
        support: dict[frozenset[str], Floats] = {}
        for one, image in zip(found, map(frozenset, images), strict=True):
            if image:  # two detections of one class are often of one object, so the best counts
                support[image] = np.maximum(support.get(image, 0), one.score * one.cover(segments))
        contour = np.zeros((len(segments), len(classes)))
        for image, mass in support.items():
            against = [name not in image for name in classes.names]
            contour += np.outer(np.log1p(-mass.clip(0, 1 - 1e-6)), against)
        return Consonant.from_log(classes.frame, contour)


def _checked(detections: Detections) -> list[Detection]:
    return [
        one
        if isinstance(one, Detection)
        else Detection(one["label"], one["score"], one.get("box"), one.get("mask"))
        for one in detections
    ]


def _read(path: Path) -> list[Detection]:
    with reading(path, "a JSON list of detections, each with a label, a score and a box or mask"):
        check_bytes(path.stat().st_size, MAX_TABLE)
        if not isinstance(rows := json.loads(path.read_bytes()), list):
            raise ValueError("it is not a list.")
        for row in rows:
            if row.get("mask") is not None:
                row["mask"] = read_indices(path.parent / row["mask"])
        return _checked(rows)
