"""The data that a notebook works on, and the note that says so."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from html import escape

import numpy as np

from evgram import datasets
from evgram.belief.io import without_maths
from evgram.datasets import Dataset
from evgram.datasets.kitti import UNIZG_FOLDER as FOLDER
from evgram.model import Model
from evgram.parse import Parse
from evgram.scene import VOID, Ints, Scene

AUTO, STREET, REAL = "auto", "street", "unizg:test"
SHOWN = {REAL: "07_000102"}  # the frame that the notebooks open on, where it is not the first
NEEDS = {"labels": "true labels", "map": "a map", "pose": "a pose"}


class Noted:
    """Shows itself as a note for the top of a notebook."""

    def _note(self) -> tuple[str, str]:
        """What is in use, and how to get the other."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(self._note())

    def _repr_html_(self) -> str:
        used, other = map(escape, self._note())
        return without_maths(f"<blockquote><b>{used}</b><br>{other}</blockquote>")


@dataclass(frozen=True, eq=False, repr=False)
class Bench(Noted):
    """A dataset, one of its scenes, and the shipped model that suits it."""

    data: str  # the dataset's name or path
    dataset: Dataset
    scene: Scene
    model: Model

    @property
    def synthetic(self) -> bool:
        return is_synthetic(self.data)

    @cached_property
    def parse(self) -> Parse:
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
    """Open a dataset by its name or path, at a frame's position or name.

    `auto` is UniZG's test set if the data folder has it, and the synthetic street if not. Any other
    name that is absent is an error. `needs` lists the fields of `NEEDS` that the scene must have.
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
    return Bench(data, dataset, scene, Model.load(dataset.model))


def resolve(data: str) -> str:
    """The dataset that `auto` stands for. Data that is there but broken is an error."""
    if data.lower() != AUTO:
        return data
    return REAL if (datasets.data_folder() / "kitti" / FOLDER).is_dir() else STREET


def is_synthetic(data: str) -> bool:
    return data.lower().partition(":")[0] == STREET
