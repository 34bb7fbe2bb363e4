"""Your own segmenter as a source."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from evgram.belief import Floats, MassBatch
from evgram.files import check_arrays, reading
from evgram.scene import VOID, Classes, Segments
from evgram.scene.images import read_indices
from evgram.scene.scene import resample
from evgram.sources.labels import LIST, REST, Meanings, interpret, read_labels
from evgram.text import plain

SUFFIXES = ".npy", ".npz", ".png"


class Segmenter:
    """Class scores on a label set of their own. Each label's probability is mass on its classes.

    `scores` is one scene's array, a function of the RGB image, or a folder with a file a frame.
    An array spans the image at any size. It holds probabilities or logits, with the labels on its
    first or last axis, or else one label's number for each pixel. `labels` lists their names in
    order, or by number; a folder's are in its `classes.txt`. `meanings` names the classes of the
    labels that are neither a class nor a known synonym.
    """

    def __init__(
        self,
        scores: ArrayLike | Callable[[NDArray[np.uint8]], ArrayLike] | str | Path,
        labels: Sequence[str] | Mapping[int, str] | None = None,
        meanings: Meanings | None = None,
        name: str = "scores",
    ) -> None:
        self.name, self.meanings, self._counted = name, dict(meanings or {}), False
        self.scores: Any = scores
        if isinstance(scores, str | Path):
            self.scores = Path(scores).expanduser().resolve()
            if not self.scores.is_dir():
                raise FileNotFoundError(f"{scores}: no such folder of scores.")
            if labels is None:
                labels, listed = read_labels(self.scores / LIST)
                self.meanings, self._counted = listed | self.meanings, isinstance(labels, list)
        if labels is None or isinstance(labels, str) or len(labels) < 2:
            raise ValueError(f"A segmenter needs the names of two or more labels; got {labels!r}.")
        pairs = labels.items() if isinstance(labels, Mapping) else enumerate(labels)
        self.labels = dict(sorted((int(number), str(label)) for number, label in pairs))
        if unknown := {*map(plain, self.meanings)} - {*map(plain, self.labels.values())}:
            raise ValueError(f"{min(unknown)!r} has a meaning, but is none of the labels.")

    def images(self, classes: Classes) -> list[list[str]]:
        """The classes that each label stands for. One that has none is ignorance."""
        images = interpret(self.labels.values(), self.meanings, classes)
        if not any(images):
            raise ValueError(
                f"No label of {self.name!r} is one of {', '.join(classes.names)}. Give their "
                f"meanings; in {LIST}, as 'label = class'."
            )
        rest = [name for name in classes.names if not any(name in image for image in images)]
        pairs = zip(self.labels.values(), images, strict=True)
        return [image or rest * (plain(label) in REST) for label, image in pairs]

    def files(self, frame: str) -> list[Path]:
        """A frame's files in the folder."""
        return [path for end in SUFFIXES if (path := self.scores / f"{frame}{end}").exists()]

    def evidence(self, segments: Segments, classes: Classes) -> MassBatch:
        images, scene = self.images(classes), segments.original
        if not isinstance(self.scores, Path):
            scores = self.scores(scene.image) if callable(self.scores) else self.scores
            shares = self._shares(np.asarray(scores), segments)
        elif len(paths := self.files(scene.name)) == 1:
            with reading(paths[0], "class scores"):
                shares = self._shares(_read(paths[0]), segments)
        else:
            raise ValueError(
                f"{self.scores} needs one file of scores for frame {scene.name} "
                f"({', '.join(SUFFIXES)}), and has {len(paths) or 'none'}."
            )
        # It cannot speak against a class that it has no label for.
        unnamed = {name for name in classes.names if not any(name in image for image in images)}
        sets = [{*image, *unnamed} if image else classes.frame for image in [*images, []]]
        rest = np.maximum(1 - shares.sum(axis=1), 0)
        return MassBatch(classes.frame, sets, np.column_stack([shares, rest]))

    def _shares(self, scores: NDArray[Any], segments: Segments) -> Floats:
        """Each label's mean probability in each segment. Void pixels give none."""
        count = len(self.labels)
        scores = scores.reshape([n for n in scores.shape if n != 1])
        axes = [axis for axis in (0, 2) if scores.ndim == 3 and scores.shape[axis] == count]
        if len(axes) == 1:
            scores = np.moveaxis(scores, axes[0], 2)
        elif scores.ndim != 2 or scores.dtype.kind not in "biu":
            raise ValueError(
                f"The scores have shape {scores.shape}. They need the {count} labels on the first "
                "axis or on the last, and not on both; or one integer for each pixel."
            )
        if scores.shape[:2] == segments.original.shape[::-1] != segments.original.shape:
            raise ValueError("The scores are turned: their rows are the image's columns.")
        if scores.shape[0] > segments.ids.shape[0]:
            scores = resample(scores, segments.ids.shape)
        grid = _probabilities(scores) if scores.ndim == 3 else self._one_hot(scores)
        shares = segments.mean(grid)
        return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1)

    def _one_hot(self, numbers: NDArray[Any]) -> NDArray[np.bool_]:
        if self._counted:  # a title above the list would shift every label, unnoticed
            raise ValueError(f"a map of labels needs their numbers in {LIST}, as '0 road'.")
        if unknown := set(np.unique(numbers).tolist()) - {*self.labels, VOID, -1}:
            raise ValueError(f"The number {min(unknown)} belongs to no label.")
        return numbers[..., None] == list(self.labels)


def _read(path: Path) -> NDArray[Any]:
    if path.suffix == ".png":
        return read_indices(path)
    check_arrays(path)
    if isinstance(content := np.load(path, allow_pickle=False), np.ndarray):
        return content
    with content:
        if len(content) != 1:
            raise ValueError(f"it holds {len(content)} arrays, not one.")
        return content[content.files[0]]


def _probabilities(scores: NDArray[Any]) -> Floats:
    """From logits, or probabilities out of 1, 100 or 255. The labels are on the last axis."""
    whole, scores = scores.dtype.kind in "bu", scores.astype(np.float32)
    if not np.isfinite(scores.max(axis=2)).all():
        raise ValueError("Some of the scores are NaN or infinite.")
    totals = scores.sum(axis=2, keepdims=True)
    scaled = whole or any(np.allclose(totals, full, rtol=0.02) for full in (100, 255))
    if scores.min() >= 0 and (scaled or scores.max() <= 1.001):
        return scores / np.maximum(totals, 1)  # what they lack of 1 is ignorance
    return softmax(scores, axis=2)
