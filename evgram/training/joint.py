"""Several datasets as one. A label of a coarser class list stands for a set of classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evgram.datasets import LABELLED, Dataset
from evgram.scene import VOID, Class, Classes, Scene, coarser
from evgram.scene.classes import known_class
from evgram.text import plain

OTHER = {"other", "others", "background", "rest"}  # names for all that a list does not name


@dataclass(frozen=True)
class Joint:
    """A dataset whose labels index `sets`. The first labels are its classes themselves."""

    dataset: Dataset
    classes: Classes
    sets: NDArray[np.bool_]  # (labels, classes)
    sizes: tuple[int, ...]  # how many frames each part has, in order

    @classmethod
    def of(cls, parts: Sequence[Dataset]) -> Self:
        """Join datasets. Each keeps its own folds."""
        if unlabelled := [one.name for one in parts if one.classes is None]:
            raise ValueError(f"{unlabelled[0]} has no labels. {LABELLED}")
        lists = [one.classes for one in parts if one.classes]
        if len(parts) == 1:
            return cls(parts[0], lists[0], np.eye(len(lists[0]), dtype=bool), (len(parts[0]),))
        classes, entries = finest(lists), []
        labels: dict[tuple[int, ...], int] = {(c,): c for c in range(len(classes))}
        for part, own in zip(parts, lists, strict=True):
            table = np.full(VOID + 1, VOID)
            for n, members in enumerate(meanings(own, classes)):
                table[n] = labels.setdefault(members, len(labels)) if members else VOID
            if len(labels) > VOID:
                raise ValueError(f"The datasets have over {VOID} classes and sets of them.")
            relabelled = part.changed(partial(_relabelled, table.astype(np.uint8)))
            pairs = zip(relabelled.entries, part.folds(), strict=True)
            entries += [replace(one, fold=int(k)) for one, k in pairs]
        name = " + ".join(one.name for one in parts)
        terms = (x for one in parts for x in re.split(r"(?<=\.) ", one.licence) if x)
        licence = " ".join(dict.fromkeys(terms))
        sets = np.array([np.isin(range(len(classes)), members) for members in labels])
        dataset = Dataset(name, tuple(entries), classes, licence=licence)
        return cls(dataset, classes, sets, tuple(map(len, parts)))

    def spread(self, count: int) -> list[list[int]]:
        """For each part, up to `count` evenly spaced frames, as positions in `dataset`."""
        spans = zip(np.cumsum(self.sizes), self.sizes, strict=True)
        return [[*np.linspace(end - n, end - 1, min(n, count)).astype(int)] for end, n in spans]

    def exact(self) -> Dataset:
        """The dataset with void for each label that is a set."""
        if len(self.sets) == (classes := len(self.classes)):
            return self.dataset
        labels = np.arange(VOID + 1, dtype=np.uint8)
        return self.dataset.changed(partial(_relabelled, np.where(labels < classes, labels, VOID)))


def _relabelled(table: NDArray[np.uint8], scene: Scene) -> Scene:
    return scene if scene.labels is None else replace(scene, labels=table[scene.labels])


def _kinds(classes: Classes) -> dict[str, list[Class]]:
    """The classes by their broad kind: tree and grass are both vegetation."""
    kinds: dict[str, list[Class]] = {}
    for one in classes:
        if plain(one.name) not in OTHER:
            kinds.setdefault(plain(coarser(one.name)), []).append(one)
    return kinds


def finest(lists: Sequence[Classes]) -> Classes:
    """Each broad kind of class, divided as by the first of the lists that divide it most."""
    ways: dict[str, list[list[Class]]] = {}
    for kind, members in (item for one in lists for item in _kinds(one).items()):
        ways.setdefault(kind, []).append(members)
    kept = set[int]()
    for kind, divisions in ways.items():
        best = max(divisions, key=len)
        # Trucks and buses are of the kind "car", but they are not all of it.
        special = all(
            known_class(x.name) == known_class(kind) and kind not in plain(x.name) for x in best
        )
        usual = [x for x in chain(*divisions) if plain(x.name) == kind and special and best[1:]]
        kept.update(map(id, best + usual[:1]))
    found = {one.name: one for listed in lists for one in listed if id(one) in kept}
    if all(any(plain(name) in OTHER for name in one.names) for one in lists):
        found["other"] = Class("other", (128, 128, 128), place="either")
    return Classes(tuple(found.values()))


def meanings(own: Classes, joint: Classes) -> list[tuple[int, ...]]:
    """The joint classes that each of a dataset's own may be.

    A class that the dataset does not name is taken to hide in those of the same broad kind.
    """
    found, kinds = dict[str, list[Class]](), _kinds(joint)
    for kind, members in _kinds(own).items():
        same = {one.name: _equal(one.name, kinds[kind]) for one in members}
        spare = [one for one in kinds[kind] if not any(one in x for x in same.values())]
        usual = [name for name in same if getattr(known_class(name), "name", "") == plain(name)]
        takers = [name for name, x in same.items() if not x] or usual
        found |= {name: x + spare * (name in takers) or kinds[kind] for name, x in same.items()}
    rest = [one for one in joint if not any(one in x for x in found.values())]
    return [tuple(sorted(map(joint.members.index, found.get(name, rest)))) for name in own.names]


def _equal(name: str, classes: Sequence[Class]) -> list[Class]:
    """The class of this name, or else those of a synonym."""
    same = [one for one in classes if plain(one.name) == plain(name)]
    return same or [one for one in classes if known_class(one.name) == known_class(name)]


def describe(part: Dataset, joint: Classes) -> str:
    """What a dataset's labels stand for, where that is not just their own names."""
    own = part.classes or joint
    sets = (" or ".join(joint.names[c] for c in members) for members in meanings(own, joint))
    said = [f"{x} is {y or 'unknown'}" for x, y in zip(own.names, sets, strict=True) if x != y]
    return f"In {part.name}, {'; '.join(said) or 'each label is its class'}."
