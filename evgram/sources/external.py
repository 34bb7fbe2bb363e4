"""A user's own segmenter or detector as a source, with labels of its own."""

import copy
import json
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from evgram.belief import Floats, MassBatch
from evgram.belief.pooling import Separable
from evgram.files import check_bytes, check_packed, reading
from evgram.grammar.symbols import Vocabulary
from evgram.scene import VOID, Classes, Ints, Scene, Segments, coarser, resample
from evgram.scene.classes import IGNORED, SYNONYMS
from evgram.scene.images import read_indices
from evgram.scene.segments import MAX_PIXELS
from evgram.text import MAX_LIST, MAX_TABLE, plain, read_text

Meanings = Mapping[str, str | Sequence[str]]  # from a label to one or more classes

LIST = "classes.txt"
REST = "background", "other", "rest"  # these stand for the classes that no other label does
SUFFIXES = ".npy", ".npz", ".png"
CORNERS = "xmin", "ymin", "xmax", "ymax"
RIDERS = {"person": ["pedestrian", "cyclist", "bicyclist"]}  # a detector's person may be riding
SURE = 0.95  # the score from which a box proposes a thing to the source `deep`
SAME = 0.6  # two detections of one class that overlap by this intersection over union are one


class External:
    """Another program's results: those of one scene, a function of the image, or a folder."""

    def __init__(self, found: Any, meanings: Meanings | None, name: str, *suffixes: str) -> None:
        self.found, self.meanings, self.name = found, dict(meanings or {}), name
        self._suffixes = suffixes
        if isinstance(found, str | Path):
            self.found = Path(found).expanduser().resolve()
            if not self.found.is_dir():
                raise FileNotFoundError(f"{found}: no such folder of {name}.")

    def at(self, scene: Scene) -> Self:
        """Return the source with its results for one scene, so that they are read or run once.

        Parameters
        ----------
        scene : Scene
            The scene.
        """
        if not (callable(self.found) or isinstance(self.found, Path)):
            return self
        loaded = copy.copy(self)
        loaded.found = self._load(scene)
        return loaded

    def _load(self, scene: Scene) -> Any:
        raise NotImplementedError

    def files(self, frame: str) -> list[Path]:
        """Return the files that its folder has for a frame.

        Parameters
        ----------
        frame : str
            The frame's name.
        """
        return [path for end in self._suffixes if (path := self.found / f"{frame}{end}").exists()]


class Segmenter(External):
    """A segmenter's class scores as a source. Each label's probability is mass on its classes.

    A label stands for the class of its name, or of a synonym such as ``person`` for pedestrian.
    ``background``, ``other`` and ``rest`` stand for the classes that no other label does. Any
    other label is ignorance. A class that no label stands for stays fully plausible. Segments are
    cut along the borders between its labels, and such a border is evidence of two objects.

    Parameters
    ----------
    scores : array, callable, str or Path
        One scene's array, a function of the RGB image, or a folder with a ``.npy``, ``.npz`` or
        ``.png`` file for each frame. An array spans the image at any resolution. It holds
        probabilities or logits, with the labels on its first or last axis; or one label's number
        for each pixel, with 255 for none.
    labels : sequence or mapping, optional
        The labels' names in order, or by number. A folder's are in its ``classes.txt``.
    meanings : mapping, optional
        The class, or the classes, that a label stands for.
    name : str
        The source's name.

    Examples
    --------
    >>> import evgram as eg
    >>> top_half = np.array([[0, 0], [1, 1]])
    >>> source = Segmenter(top_half, ["up", "other"], meanings={"up": ["sky", "building"]})
    >>> eg.Model.load("street").with_source(source).source_names[-3:]
    ['scores', 'objects', 'map']
    """

    def __init__(
        self,
        scores: ArrayLike | Callable[[NDArray[np.uint8]], ArrayLike] | str | Path,
        labels: Sequence[str] | Mapping[int, str] | None = None,
        meanings: Meanings | None = None,
        name: str = "scores",
    ) -> None:
        super().__init__(scores, meanings, name, *SUFFIXES)
        self._counted = False
        if isinstance(self.found, Path) and labels is None:
            labels, listed = read_labels(self.found / LIST)
            self.meanings, self._counted = listed | self.meanings, isinstance(labels, list)
        if labels is None or isinstance(labels, str) or len(labels) < 2:
            raise ValueError(f"A segmenter needs the names of two or more labels; got {labels!r}.")
        pairs = labels.items() if isinstance(labels, Mapping) else enumerate(labels)
        self.labels = dict(sorted((int(number), str(label)) for number, label in pairs))
        if unknown := {*map(plain, self.meanings)} - {*map(plain, self.labels.values())}:
            raise ValueError(f"{min(unknown)!r} has a meaning, but is none of the labels.")

    def images(self, classes: Classes) -> list[list[str]]:
        """Return the classes that each label stands for. A label that has none is ignorance.

        Parameters
        ----------
        classes : Classes
            The model's classes.
        """
        images = match_labels(self.labels.values(), self.meanings, classes)
        if not any(images):
            raise ValueError(
                f"No label of {self.name!r} is one of {', '.join(classes.names)}. Give their "
                f"meanings; in {LIST}, as 'label = class'."
            )
        rest = _unnamed(images, classes)
        for image in images:  # a segmenter with no label for grass calls it a tree, if anything
            image += [name for name in rest if coarser(name) in map(coarser, image)]
        pairs, rest = zip(self.labels.values(), images, strict=True), _unnamed(images, classes)
        return [image or rest * (plain(label) in REST) for label, image in pairs]

    def check_labels(self, classes: Classes) -> None:
        """Warn of the labels that stand for no class, as a misspelt one does.

        Parameters
        ----------
        classes : Classes
            The model's classes.
        """
        pairs = zip(self.labels.values(), self.images(classes), strict=True)
        if unknown := [label for label, image in pairs if not image]:
            message = f"These labels are no class, and count as ignorance: {', '.join(unknown)}."
            warnings.warn(message, stacklevel=3)

    def evidence(self, segments: Segments, classes: Classes) -> MassBatch:
        """Return a mass function for each segment of one scene.

        Parameters
        ----------
        segments, classes : Segments, Classes
            As in `Source.evidence`.
        """
        images, shares = self.images(classes), _shares(self.at(segments.original), segments)
        unnamed = _unnamed(images, classes)  # it cannot speak against those
        sets = [{*image, *unnamed} if image else classes.frame for image in [*images, []]]
        rest = np.maximum(1 - shares.sum(axis=1), 0)
        return MassBatch(classes.frame, sets, np.column_stack([shares, rest]))

    def links(self, segments: Segments, classes: Classes) -> Floats:
        """Return for each edge, as a negative mass, how far its scores move to other labels.

        Parameters
        ----------
        segments, classes : Segments, Classes
            As in `Source.evidence`.
        """
        step = np.subtract(*_shares(self.at(segments.original), segments)[segments.edges.T])
        return -np.minimum(step.clip(0).sum(axis=1), (-step).clip(0).sum(axis=1)).clip(0, 1)

    def regions(self, scene: Scene) -> Ints:
        """Return the map of its best labels, along whose borders the segments are cut.

        Parameters
        ----------
        scene : Scene
            The scene.
        """
        scores = self._arranged(self.at(scene).found, scene)
        if scores.ndim == 2:
            return scores.astype(np.intp)
        best, shape = scores.argmax(axis=2), scene.shrunk_shape(MAX_PIXELS)
        if len(best) >= shape[0]:
            return best
        labels, highest = np.zeros(shape, np.intp), np.full(shape, -np.inf, np.float32)
        for label in np.unique(best):  # scores on a coarse grid are interpolated
            score = cv2.resize(scores[..., label].astype(np.float32).clip(-1e9), shape[::-1])
            labels[score > highest], highest = label, np.maximum(highest, score)
        return labels

    def _load(self, scene: Scene) -> NDArray[Any]:
        if callable(self.found):
            return np.asarray(self.found(scene.image))
        if len(paths := self.files(scene.name)) != 1:
            raise ValueError(
                f"{self.found} needs one file of scores for frame {scene.name} "
                f"({', '.join(SUFFIXES)}), and has {len(paths) or 'none'}."
            )
        with reading(paths[0], "class scores"):
            self._arranged(scores := _read_scores(paths[0]), scene)
            return scores

    def _arranged(self, found: ArrayLike, scene: Scene) -> NDArray[Any]:
        """Check scores, and give them as (rows, columns, labels), or as labels' numbers."""
        count, scores = len(self.labels), np.squeeze(found)
        axes = [axis for axis in (0, 2) if scores.ndim == 3 and scores.shape[axis] == count]
        if len(axes) == 1:
            scores = np.moveaxis(scores, axes[0], 2)
        elif scores.ndim != 2 or scores.dtype.kind not in "biu":
            raise ValueError(
                f"The scores have shape {scores.shape}. They need the {count} labels on the first "
                "axis or on the last, and not on both; or one integer for each pixel."
            )
        if scores.shape[:2] == scene.shape[::-1] != scene.shape:
            raise ValueError("The scores are turned: their rows are the image's columns.")
        shape = scene.shrunk_shape(MAX_PIXELS)
        if scores.size > 8 * MAX_PIXELS and len(scores) > shape[0]:
            scores = resample(scores, shape)
        if scores.ndim == 3:
            if not np.isfinite(scores.max(axis=2)).all():
                raise ValueError("Some of the scores are NaN or infinite.")
        elif self._counted:  # a title above the list would shift every label, unnoticed
            raise ValueError(f"a map of labels needs their numbers in {LIST}, as '0 road'.")
        elif (unknown := np.isin(scores, [*self.labels, VOID, -1], invert=True)).any():
            raise ValueError(f"The number {scores[unknown].min()} belongs to no label.")
        return scores


@lru_cache(maxsize=1)  # for its evidence and its links
def _shares(source: Segmenter, segments: Segments) -> Floats:
    """Each label's mean probability in each segment. Void pixels give none."""
    scores = source._arranged(source.found, segments.original)
    if len(scores) > len(segments.ids):
        scores = resample(scores, segments.ids.shape)
    one_hot = scores.ndim == 2
    shares = segments.mean(
        scores[..., None] == [*source.labels] if one_hot else _probabilities(scores)
    )
    return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1)


def _unnamed(images: list[list[str]], classes: Classes) -> list[str]:
    """The classes that no label stands for, either itself or by one of its parts."""
    named = {name for image in images for name in image}
    if isinstance(classes, Vocabulary):
        named |= {whole for whole, inside in classes.inside.items() if inside & named}
        named |= classes.parts
    return [name for name in classes.names if name not in named]


def _read_scores(path: Path) -> NDArray[Any]:
    if path.suffix == ".png":
        return read_indices(path)
    check_packed(path)
    if isinstance(content := np.load(path, allow_pickle=False), np.ndarray):
        return content
    with content:
        if len(content) != 1:
            raise ValueError(f"it holds {len(content)} arrays, not one.")
        return content[content.files[0]]


def _probabilities(scores: NDArray[Any]) -> Floats:
    """Normalise logits, or probabilities out of 1, 100 or 255. Labels are on the last axis."""
    whole, scores = scores.dtype.kind in "bu", scores.astype(np.float32)
    totals = scores.sum(axis=2, keepdims=True)
    scaled = whole or any(np.allclose(totals, full, rtol=0.02) for full in (100, 255))
    if scores.min() >= 0 and (scaled or scores.max() <= 1.001):
        return scores / np.maximum(totals, 1)  # what they lack of 1 is ignorance
    return softmax(scores, axis=2)


@dataclass(frozen=True, eq=False)
class Detection:
    """One object that a detector found.

    Parameters
    ----------
    label : str
        What it is. Labels are matched to classes as those of a `Segmenter` are.
    score : float
        The detector's confidence, from 0 to 1.
    box : sequence or mapping, optional
        xmin, ymin, xmax and ymax in the image's pixels, in that order or by those names.
    mask : (rows, columns) array, optional
        It spans the image at any resolution, and is 0 outside the object. It overrides `box`.
    """

    label: str
    score: float
    box: Any = None
    mask: Any = field(default=None, repr=False)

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

    def _cover(self, segments: Segments) -> Floats:
        """How surely each segment is part of the object, from 0 to 1.

        An object fills the middle of its box, and lies at about the depth that is seen there.
        """
        if self.mask is not None:
            return segments.mean(self.mask[..., None].astype(np.float32))[:, 0]
        low, high = np.reshape(self.box, (2, 2))
        middles, halves = (low + high) / 2, np.maximum(high - low, 1) / 2
        u, v = (
            ((segments.centre[:, i] + 0.5) * segments.zoom - middles[i]) / halves[i] for i in (0, 1)
        )
        cover = 1 - np.square(u * u) - np.square(v * v)
        # The corners keep a trace, which tells whose they are if they do belong to an object.
        cover = np.maximum(cover, 1e-6 * (2 + cover)) * (np.maximum(abs(u), abs(v)) <= 1)
        depth = segments.points[:, 2]
        if not len(middle := depth[(cover > 0.8) & np.isfinite(depth)]):
            return cover
        behind = np.nan_to_num(depth - np.median(middle)) / (2.5 + 0.1 * np.median(middle))
        return cover * np.exp(-np.square(behind * behind))


Detections = Iterable[Detection | Mapping[str, Any]]


class Detector(External):
    """A detector's objects as a source.

    A detection supports its class by its score: fully inside a mask, and most in the middle of a
    box, at the depth that is seen there. Elsewhere the source is vacuous. It is also evidence that
    its segments are one object, and another one than those of the next detection of its class.

    Parameters
    ----------
    detections : iterable, callable, str or Path
        One scene's list, a function of the RGB image, or a folder with a JSON file for each frame.
        Each item is a `Detection`, or a mapping with the same keys.
    meanings : mapping, optional
        As for `Segmenter`. A ``person`` may also be a cyclist. A label with no class is ignored.
    name : str
        The source's name.
    """

    _lent = False  # whether another source outlines its boxes, which then give no links

    def __init__(
        self,
        detections: Detections | Callable[[NDArray[np.uint8]], Detections] | str | Path,
        meanings: Meanings | None = None,
        name: str = "detections",
    ) -> None:
        super().__init__(detections, meanings, name, ".json")
        if isinstance(self.found, Path):
            if (self.found / LIST).exists():
                self.meanings = read_labels(self.found / LIST)[1] | self.meanings
        elif not callable(self.found):
            self.found = _checked(self.found)

    def evidence(self, segments: Segments, classes: Classes) -> Separable:
        """Return a mass function for each segment of one scene.

        Parameters
        ----------
        segments, classes : Segments, Classes
            As in `Source.evidence`.
        """
        found = _by_class(self.at(segments.original), segments, classes)
        sets = np.array([np.isin(classes.names, [*image]) for image in found], bool)
        # Two detections of one class are often of one object, so the best counts.
        support = [(scores * covers).max(axis=1) for scores, covers in found.values()]
        weights = -np.log1p(-np.reshape(support, (-1, len(segments))).T.clip(0, 1 - 1e-6))
        return Separable(classes.frame, sets.reshape(-1, len(classes)), weights)

    def links(self, segments: Segments, classes: Classes) -> Floats:
        """Return for each edge the score of the detection that holds both of its ends.

        Where two detections of one class hold an end each, it is the lower score, made negative.

        Parameters
        ----------
        segments, classes : Segments, Classes
            As in `Source.evidence`.
        """
        links = np.zeros((3, len(segments.edges)))  # the strongest for, against, and of one class
        source = self.at(segments.original)
        if source._lent:
            source = Detector([x for x in source.found if x.mask is not None], self.meanings)
        for scores, covers in _by_class(source, segments, classes).values():
            support = (scores * covers)[:, kept := _distinct(scores, covers > 0)]
            owner = support.argmax(axis=1)
            ends = np.where(support.any(axis=1), scores[kept][owner], 0)[segments.edges]
            links[2] = ends.min(axis=1) * np.where(np.equal(*owner[segments.edges.T]), 1, -1)
            links[:2] = links.max(axis=0), links.min(axis=0)
        return np.where(links[0] > -links[1], links[0], links[1])

    def regions(self, scene: Scene) -> Ints:
        """Return the map of its masks, along whose borders the segments are cut.

        Parameters
        ----------
        scene : Scene
            The scene.
        """
        masked = [one for one in self.at(scene).found if one.mask is not None]
        regions = np.zeros(scene.shrunk_shape(MAX_PIXELS) if masked else (1, 1), np.intp)
        for n, one in enumerate(sorted(masked, key=lambda one: one.score), 1):
            regions[resample(one.mask, regions.shape) > 0.5] = n
        return regions

    def _load(self, scene: Scene) -> list[Detection]:
        if callable(self.found):
            return _checked(self.found(scene.image))
        return _read_detections(self.found / f"{scene.name}.json")


@lru_cache(maxsize=1)  # for its evidence and its links
def _by_class(
    source: Detector, segments: Segments, classes: Classes
) -> dict[frozenset[str], tuple[Floats, Floats]]:
    """For each set of classes, its detections' scores, and their covers (segments, detections)."""
    images = match_labels((one.label for one in source.found), source.meanings, classes, RIDERS)
    pairs = zip(source.found, map(frozenset, images), strict=True)
    found = [(one, image, one._cover(segments)) for one, image in pairs if image]
    scores: dict[frozenset[str], list[float]] = {}
    covers: dict[frozenset[str], list[Floats]] = {}
    taken: dict[frozenset[str], Floats] = {}  # the support of the smaller detections
    for one, image, cover in sorted(found, key=lambda x: x[2] @ segments.area):
        in_front = [support for other, support in taken.items() if other != image]
        if one.mask is None and in_front:  # a box also holds what stands before its object
            cover = cover * (1 - np.max(in_front, axis=0))
        scores.setdefault(image, []).append(one.score)
        covers.setdefault(image, []).append(cover)
        taken[image] = np.maximum(taken.get(image, 0), one.score * cover)
    return {image: (np.array(scores[image]), np.column_stack(covers[image])) for image in scores}


def lend(source: Detector, scene: Scene, classes: Classes) -> tuple[Detector, list[Any]]:
    """One scene's detector that gives no links by its boxes, and the sure ones among those.

    Each is a class's index and its corners, as shares of the image's sides. The best come first.
    """
    sure = [one for one in source.found if one.mask is None and one.score >= SURE]
    sure.sort(key=lambda one: -one.score)
    images = match_labels((one.label for one in sure), source.meanings, classes, RIDERS)
    (lent := copy.copy(source))._lent, size = True, scene.shape[::-1] * 2
    pairs = ((one, name) for one, image in zip(sure, images, strict=True) for name in image)
    return lent, [(classes.frame.index(name), np.divide(one.box, size)) for one, name in pairs]


def _distinct(scores: Floats, covered: NDArray[np.bool_]) -> list[int]:
    """The detections that do not repeat one of a higher score."""
    both = covered.T.astype(np.float32) @ covered.astype(np.float32)
    either, kept = both.diagonal() + both.diagonal()[:, None] - both, list[int]()
    for n in np.argsort(-scores, kind="stable"):
        kept += [n] if (both[n, kept] <= SAME * either[n, kept]).all() else []
    return kept


def _checked(detections: Detections) -> list[Detection]:
    return [
        one
        if isinstance(one, Detection)
        else Detection(one["label"], one["score"], one.get("box"), one.get("mask"))
        for one in detections
    ]


def _read_detections(path: Path) -> list[Detection]:
    with reading(path, "a JSON list of detections, each with a label, a score and a box or mask"):
        check_bytes(path.stat().st_size, MAX_TABLE)
        if not isinstance(rows := json.loads(path.read_bytes()), list):
            raise ValueError("it is not a list.")
        for row in rows:
            if row.get("mask") is not None:
                row["mask"] = read_indices(path.parent / row["mask"])
        return _checked(rows)


def match_labels(
    labels: Iterable[str], meanings: Meanings, classes: Classes, also: Meanings | None = None
) -> list[list[str]]:
    """The classes of each label: by `meanings`, by its name, or by a synonym. It may have none.

    A label that names a part stands for that part, and not for the rest of its whole.
    """
    known, stated = {plain(name): name for name in classes.names}, {}
    inside, parts = (classes.inside, classes.parts) if isinstance(classes, Vocabulary) else ({}, ())

    def look_up(label: str, more: Iterable[str] = ()) -> list[str]:
        exact = known.get(name := plain(label))
        synonyms = SYNONYMS.get(name, []) if exact is None or exact in parts else []
        found = dict.fromkeys(known[x] for x in [name, *synonyms, *more] if x in known)
        found = found or dict.fromkeys(x for x in classes.names if coarser(x) == coarser(label))
        return [x for x in found if found.keys().isdisjoint(inside.get(x, ()))]

    for label, meaning in meanings.items():
        names = [meaning] if isinstance(meaning, str) else meaning
        if unknown := [name for name in names if not look_up(name)]:
            raise ValueError(
                f"The label {label!r} is said to be {unknown[0]!r}, which is none of the model's "
                f"classes: {', '.join(classes.names)}."
            )
        stated[plain(label)] = [found for name in names for found in look_up(name)]
    return [[*stated.get(plain(x), look_up(x, (also or {}).get(plain(x), ())))] for x in labels]


def own_classes(segmenters: Iterable[Segmenter]) -> Classes:
    """The classes that some segmenters name: the meanings of their labels, or else the labels."""
    names: dict[str, str] = {}
    for source in segmenters:
        meanings, earlier = {plain(label): x for label, x in source.meanings.items()}, {*names}
        earlier.update(*(SYNONYMS.get(name, []) for name in names))
        for label in source.labels.values():
            meaning = meanings.get(plain(label), label)
            for name in [meaning] if isinstance(meaning, str) else meaning:
                same = SYNONYMS.get(key := plain(name), [])
                if earlier.isdisjoint([key, *same]):
                    names.setdefault(key, name)
    return Classes.of(name for key, name in names.items() if key not in IGNORED)


def read_labels(path: Path) -> tuple[list[str] | dict[int, str], dict[str, list[str]]]:
    """Read a `classes.txt`. Each line has a label, perhaps with its number and its classes.

    Where lines are numbered, those above the first are a title or a header.
    """
    numbered: dict[int, str] = {}
    names, meanings = list[str](), dict[str, list[str]]()
    with reading(path, "a list of the labels, one a line"):
        for line, text in enumerate(read_text(path, MAX_LIST).splitlines(), 1):
            text = re.sub(r"^\W*(\d+)(\.0*)?\s", r"\1,", text.partition("#")[0])
            cells = [cell.strip().strip("\"'").strip() for cell in re.split(r"[=,;:|\t]|->", text)]
            if not (cells := [cell for cell in cells if cell]):
                continue
            numbers = [cell for cell in cells if re.fullmatch(r"\d+(\.0*)?", cell)]
            if len(numbers) == 1 < len(cells) and int(float(numbers[0])) not in numbered:
                meanings = meanings if numbered else {}
                cells.remove(numbers[0])
                numbered[int(float(numbers[0]))] = cells[0]
            elif numbered:
                raise ValueError(f"line {line} needs a label, and one number of its own.")
            names.append(cells[0])
            meanings |= {cells[0]: cells[1:]} if cells[1:] else {}
        if not names:
            raise ValueError("it is empty.")
    return numbered or names, meanings
