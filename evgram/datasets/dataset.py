"""A named list of scenes that are read on demand, and its folds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import overload

import numpy as np

from evgram.scene import Classes, Ints, Scene


@dataclass(frozen=True)
class Entry:
    """One frame. Frames of one `group` (a drive, say) are near duplicates, and share a fold."""

    name: str
    read: Callable[[], Scene]
    group: str = ""
    stereo: bool = False  # marks the frames that have stereo, where only some do
    stretch: str = ""  # of road: intervals resample these, or else the groups


@dataclass(frozen=True, repr=False)
class Dataset:
    """`dataset[i]` reads a scene, and a slice is a smaller dataset."""

    name: str
    entries: tuple[Entry, ...]
    classes: Classes | None = None  # of the true labels, if there are any
    model: str = "kitti2015"  # the shipped model that suits these scenes
    licence: str = ""  # carried by the models that are trained on it
    notes: tuple[str, ...] = ()  # the files and settings that came with the images

    @classmethod
    def of(
        cls, scenes: Iterable[Scene], classes: Classes | None = None, name: str = "your scenes"
    ) -> Dataset:
        """Scenes that are in memory. Their true labels, if any, are indices into `classes`."""
        entries = tuple(Entry(scene.name, partial(replace, scene)) for scene in scenes)
        return cls(name, entries, classes)

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self.entries]

    def folds(self, count: int = 3) -> Ints:
        """A fold for each frame: whole groups, largest first, each into the smallest fold.

        Groups with stereo go first, each where stereo is scarcest. With too few groups, the folds
        are runs of consecutive frames.
        """
        groups = Counter(entry.group for entry in self.entries)
        if len(groups) < count:
            return np.arange(len(self)) * count // len(self)
        stereo = Counter(entry.group for entry in self.entries if entry.stereo)
        loads, fold = np.zeros((2, count), int), {}
        for group in sorted(groups, key=lambda group: (-stereo[group], -groups[group])):
            fold[group] = loads[0 if stereo[group] else 1].argmin()
            loads[:, fold[group]] += stereo[group], groups[group]
        return np.array([fold[entry.group] for entry in self.entries])

    def splits(self) -> Iterator[tuple[Dataset, Dataset]]:
        """For each fold: the frames of the other folds, and its own."""
        for fold in np.unique(folds := self.folds()):
            rest, own = (np.flatnonzero(x) for x in (folds != fold, folds == fold))
            yield self.subset(rest), self.subset(own)

    def subset(self, frames: Ints | list[int]) -> Dataset:
        """The frames at these positions."""
        entries = tuple(self.entries[i] for i in frames)
        return replace(self, name=f"{len(entries)} frames of {self.name}", entries=entries)

    def changed(self, change: Callable[[Scene], Scene]) -> Dataset:
        """The same frames, each passed through a function as it is read."""

        def changed(entry: Entry) -> Entry:
            return replace(entry, read=lambda: change(entry.read()))

        return replace(self, entries=tuple(map(changed, self.entries)))

    @overload
    def __getitem__(self, index: int) -> Scene: ...
    @overload
    def __getitem__(self, index: slice) -> Dataset: ...
    def __getitem__(self, index: int | slice) -> Scene | Dataset:
        if isinstance(index, slice):
            return self.subset(list(range(len(self))[index]))
        return self.entries[index].read()

    def __iter__(self) -> Iterator[Scene]:
        return (entry.read() for entry in self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return f"Dataset({self.name}, {len(self)} frames)"
