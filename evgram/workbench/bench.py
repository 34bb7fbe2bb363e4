"""The data that a notebook works on, and the note that says so."""

from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from pathlib import Path

import numpy as np

from evgram import datasets
from evgram.belief.io import without_maths
from evgram.datasets import Dataset
from evgram.datasets.kitti import UNIZG_FOLDER
from evgram.experiments.evaluation import Scored
from evgram.experiments.metrics import pixel_accuracy
from evgram.model import Model
from evgram.parse import Parse
from evgram.scene import VOID, Classes, Ints, Scene
from evgram.studies.sets import TrueSets

AUTO, STREET, REAL = "auto", "street", "unizg:test"
SHOWN = {REAL: "07_000102"}  # the frame that the notebooks open on, where it is not the first
AMBIGUOUS = {REAL: "07_000166"}
NEEDS = {"labels": "true labels", "map": "a map", "pose": "a pose"}


class Noted:
    """An object that shows itself as a note, for the top of a notebook."""

    def _note(self) -> tuple[str, str]:
        """A sentence on what is in use, and one on how to use something else."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(self._note())

    def _repr_html_(self) -> str:
        used, other = map(escape, self._note())
        return without_maths(f"<blockquote><b>{used}</b><br>{other}</blockquote>")


@dataclass(frozen=True, eq=False, repr=False)
class Bench(Noted):
    """What a notebook works on. It shows itself as a note that says which data that is."""

    dataset: Dataset
    scene: Scene
    model: Model
    synthetic: bool  # whether the dataset is the built-in street

    @cached_property
    def parse(self) -> Parse:
        """The model's parse of the scene."""
        return self.model.parse(self.scene)

    @cached_property
    def coarse(self) -> Model:
        """A blank model for this scene, whose one segmenter says only "road or sidewalk" and such.

        That reads the true labels or, if there are none, those of the `parse`.
        """
        labels = self.parse.labels if self.scene.labels is None else self.scene.labels
        sets = TrueSets(self.model.classes).at(replace(self.scene, labels=labels))
        return Model.blank(self.model.classes).with_source(sets)

    @property
    def training(self) -> Dataset:
        """Labelled frames to learn from: of UniZG if it is there, or of other synthetic towns."""
        real = not self.synthetic and resolve(AUTO) == REAL
        frames = datasets.load("unizg:train" if real else "street:train")
        return _in_classes(frames, self.model.classes)

    def accuracy(self, labels: Ints) -> float:
        """The percentage of the scene's labelled pixels that these labels get right, or NaN."""
        truth = self.scene.labels
        return np.nan if truth is None else 100 * pixel_accuracy(truth, labels)

    def _note(self) -> tuple[str, str]:
        if not self.synthetic:
            return (
                f"Using real data: the image {self.scene.name} of {self.dataset.name}.",
                f'For the built-in, synthetic street, set data = "{STREET}".',
            )
        return (
            f"Using the built-in street, which is synthetic: the image {self.scene.name}.",
            "For real frames, run `evgram fetch unizg`, or name the folder of KITTI's data in "
            f'EVGRAM_DATA before you start Jupyter. Then set data = "{REAL}".',
        )


def use(
    data: str | Path = AUTO,
    frame: int | str | None = None,
    needs: tuple[str, ...] = (),
    depth: bool = True,
    ambiguous: bool = False,
) -> Bench:
    """Open the data for a notebook.

    Parameters
    ----------
    data : str or Path
        A dataset's name or path. "auto" is "unizg:test" if the data folder has UniZG, and the
        synthetic "street" if not. Any other dataset that is absent is an error.
    frame : int or str, optional
        The position or the name of the scene to open.
    needs : tuple of str
        Those of "labels", "map" and "pose" that the scene must have.
    depth : bool
        Whether the scenes keep their stereo and LiDAR.
    ambiguous : bool
        Whether to open by default a scene with much sidewalk, where `coarse` leaves much to decide.

    Returns
    -------
    Bench
        It has the `dataset`, the `scene`, the classical `model` that suits them, their `parse`,
        and labelled frames for `training`. ``accuracy(labels)`` scores labels, in percent. The
        model `coarse` has evidence only of sets of classes, and so leaves much to rules and maps.
    """
    dataset = datasets.load(data := resolve(data))
    dataset = dataset if depth else dataset.changed(Scene.without_depth)
    if frame is None:
        usual = (AMBIGUOUS if ambiguous else SHOWN).get(data)
        frame = usual if usual in dataset.names else 0
    if frame not in [*dataset.names, *range(len(dataset))]:
        raise ValueError(
            f"{dataset.name} has no frame {frame!r}. Give a position from 0 to {len(dataset) - 1}, "
            f"or a name such as {dataset.names[0]!r}."
        )
    scene = dataset[dataset.names.index(frame) if isinstance(frame, str) else frame]
    if lacking := [NEEDS[field] for field in needs if getattr(scene, field) is None]:
        raise ValueError(
            f"This notebook needs {' and '.join(lacking)}, which {scene.name} lacks. "
            f"Set data to {STREET!r} or {REAL!r}."
        )
    # The notebooks teach the classical sources, and need no download.
    classical = "kitti2015" if scene.map is None and dataset.classes is None else "unizg"
    model = Model.load(classical if dataset.model == "general" else dataset.model)
    if (own := _in_classes(dataset, model.classes)) is not dataset:
        dataset, scene = own, own[dataset.names.index(scene.name)]
    return Bench(dataset, scene, model, is_synthetic(data))


def _in_classes(dataset: Dataset, wanted: Classes) -> Dataset:
    """The dataset with its true labels as the wanted classes, or else as void."""
    if not dataset.classes or dataset.classes.names == wanted.names:
        return dataset
    scored = Scored.of(dataset.classes, wanted)
    own = [[*scored.from_model].index(n) for n in range(len(scored.names))]
    table = np.array([*own, VOID], np.uint8)[scored.from_truth]

    def relabel(scene: Scene) -> Scene:
        return scene if scene.labels is None else replace(scene, labels=table[scene.labels])

    return replace(dataset.changed(relabel), classes=wanted)


def resolve(data: str | Path) -> str:
    """Replace "auto" by a dataset's name. UniZG is chosen if its folder is there, even broken."""
    if isinstance(data, Path):
        return str(data.expanduser().absolute())
    if data.lower() != AUTO:
        return data
    return REAL if (datasets.data_folder() / "kitti" / UNIZG_FOLDER).is_dir() else STREET


def is_synthetic(data: str) -> bool:
    return data.lower().partition(":")[0] == STREET
