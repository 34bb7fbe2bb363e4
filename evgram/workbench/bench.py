"""The data that a notebook works on, and the note that says so."""

from dataclasses import dataclass
from functools import cached_property
from html import escape

import numpy as np

from evgram import datasets
from evgram.belief.io import without_maths
from evgram.datasets import Dataset
from evgram.datasets.kitti import UNIZG_FOLDER
from evgram.model import Model
from evgram.parse import Parse
from evgram.scene import VOID, Ints, Scene

AUTO, STREET, REAL = "auto", "street", "unizg:test"
SHOWN = {REAL: "07_000102"}  # the frame that the notebooks open on, where it is not the first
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

    @property
    def training(self) -> Dataset:
        """Labelled frames to learn from: of other synthetic towns, or of UniZG."""
        return datasets.load("street:train" if self.synthetic else "unizg:train")

    def accuracy(self, labels: Ints) -> float:
        """The percentage of the scene's labelled pixels that these labels get right."""
        known = (truth := np.asarray(self.scene.labels)) != VOID
        return 100 * float(np.mean(labels[known] == truth[known]))

    def _note(self) -> tuple[str, str]:
        if not self.synthetic:
            return (
                f"Using real data: frame {self.scene.name} of {self.dataset.name}.",
                f'For the built-in, synthetic street, set data = "{STREET}".',
            )
        return (
            f"Using the built-in street, which is synthetic: frame {self.scene.name}.",
            "For real frames, run `evgram fetch unizg`, or name the folder of KITTI's data in "
            f'EVGRAM_DATA before you start Jupyter. Then set data = "{REAL}".',
        )


def use(data: str = AUTO, frame: int | str | None = None, needs: tuple[str, ...] = ()) -> Bench:
    """Open the data for a notebook.

    Parameters
    ----------
    data : str
        A dataset's name or path. "auto" is "unizg:test" if the data folder has UniZG, and the
        synthetic "street" if not. Any other dataset that is absent is an error.
    frame : int or str, optional
        The position or the name of the scene to open.
    needs : tuple of str
        Those of "labels", "map" and "pose" that the scene must have.

    Returns
    -------
    Bench
        It has the `dataset`, the `scene`, the classical `model` that suits them, their `parse`,
        and labelled frames for `training`. ``accuracy(labels)`` scores labels, in percent.
    """
    dataset = datasets.load(data := resolve(data))
    if frame is None:
        frame = SHOWN[data] if SHOWN.get(data) in dataset.names else 0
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
    classical = "kitti2015" if scene.map is None else "unizg"
    model = Model.load(classical if dataset.model == "general" else dataset.model)
    return Bench(dataset, scene, model, is_synthetic(data))


def resolve(data: str) -> str:
    """Replace "auto" by a dataset's name. UniZG is chosen if its folder is there, even broken."""
    if data.lower() != AUTO:
        return data
    return REAL if (datasets.data_folder() / "kitti" / UNIZG_FOLDER).is_dir() else STREET


def is_synthetic(data: str) -> bool:
    return data.lower().partition(":")[0] == STREET
