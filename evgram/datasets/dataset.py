"""A named list of scenes that are read on demand, and its folds for cross-validation."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, overload

import numpy as np

from evgram.scene import Classes, Ints, Scene


@dataclass(frozen=True)
class Entry:
    """One frame of a dataset, before it is read."""

    name: str
    read: Callable[[], Scene]
    group: str = ""  # its drive, whose frames are near duplicates and so share a fold
    stereo: bool = False  # whether it has a stereo pair, in a dataset where only some frames do
    stretch: str = ""  # of road: confidence intervals resample these, or else the groups
    fold: int | None = None  # if it is fixed, as when datasets are joined for training
    seconds: float | None = None  # when it was taken, on the clock of its drive


@dataclass(frozen=True, repr=False)
class Dataset:
    """A list of scenes that are read on demand. `load` and `Dataset.of` make one.

    ``dataset[i]`` reads a `Scene`, iterating reads them all, and a slice is a smaller dataset.
    """

    name: str  #: its name in reports
    entries: tuple[Entry, ...]  #: its frames, each with a `name` and the `group` of its drive
    classes: Classes | None = None  #: the classes of the true labels, if it has any
    model: str = "general"  #: the shipped model that suits these scenes
    licence: str = ""  #: the notice that a model trained on it carries
    notes: tuple[str, ...] = ()  #: the files and settings that came with the images

    @classmethod
    def of(
        cls,
        scenes: Iterable[Scene],
        classes: Classes | None = None,
        name: str = "your scenes",
        fps: float | None = None,
    ) -> Self:
        """Return a dataset of scenes that are in memory. They have no groups.

        Parameters
        ----------
        scenes : iterable of Scene
            The frames, in order.
        classes : Classes, optional
            The classes that their true labels index. Training and scoring need them.
        name : str
            The dataset's name in reports.
        fps : float, optional
            Frames a second, if they are a drive.
        """
        if fps is not None and not 0 < fps < np.inf:
            raise ValueError(f"fps is the frames a second, above 0; got {fps}.")
        entries = tuple(
            Entry(scene.name, partial(replace, scene), seconds=n / fps if fps else None)
            for n, scene in enumerate(scenes)
        )
        return cls(name, entries, classes)

    @property
    def names(self) -> list[str]:
        """The frames' names, in order."""
        return [entry.name for entry in self.entries]

    def folds(self, count: int = 3) -> Ints:
        """Return each frame's fold, from 0. Drives stay whole, and stereo is spread evenly.

        Parameters
        ----------
        count : int
            The number of folds. With fewer drives, the folds are runs of consecutive frames.
        """
        if self.entries and self.entries[0].fold is not None:
            return np.array([entry.fold for entry in self.entries])
        groups = Counter(entry.group for entry in self.entries)
        if len(groups) < count:
            return np.arange(len(self)) * count // len(self)
        stereo = Counter(entry.group for entry in self.entries if entry.stereo)
        # The largest drives go first, each to the fold with the fewest stereo frames, or frames.
        loads, fold = np.zeros((2, count), int), {}
        for group in sorted(groups, key=lambda group: (-stereo[group], -groups[group])):
            fold[group] = loads[0 if stereo[group] else 1].argmin()
            loads[:, fold[group]] += stereo[group], groups[group]
        return np.array([fold[entry.group] for entry in self.entries])

    def splits(self) -> Iterator[tuple[Self, Self]]:
        """Yield, for each of three folds, the datasets of the other folds and of this one."""
        for fold in np.unique(folds := self.folds()):
            rest, own = (np.flatnonzero(x) for x in (folds != fold, folds == fold))
            yield self.subset(rest), self.subset(own)

    def subset(self, frames: Ints | list[int]) -> Self:
        """Return a dataset of some of the frames.

        Parameters
        ----------
        frames : sequence of int
            Their positions, in the order wanted.
        """
        entries = tuple(self.entries[i] for i in frames)
        return replace(self, name=f"{len(entries)} frames of {self.name}", entries=entries)

    def changed(self, change: Callable[[Scene], Scene]) -> Self:
        """Return a dataset that applies a function to each scene as it is read.

        Parameters
        ----------
        change : callable
            A function from a `Scene` to a `Scene`, such as ``Scene.without_depth``.
        """

        def changed(entry: Entry) -> Entry:
            return replace(entry, read=lambda: change(entry.read()))

        return replace(self, entries=tuple(map(changed, self.entries)))

    @overload
    def __getitem__(self, index: int) -> Scene: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Scene | Self:
        if isinstance(index, slice):
            return self.subset(list(range(len(self))[index]))
        return self.entries[index].read()

    def __iter__(self) -> Iterator[Scene]:
        return (entry.read() for entry in self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return f"Dataset({self.name}, {len(self)} frames)"
