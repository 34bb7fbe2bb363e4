"""The classes that a scene is labelled with."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Frame

VOID = 255  # the label of a pixel whose class is not known

Place = Literal["ground", "upright", "either", "sky"]
PLACES = get_args(Place)


@dataclass(frozen=True)
class Class:
    """A thing can be counted and has a shape; the rest is stuff.

    `place` is where it is found: flat on the ground, upright, either of those, or in the sky.
    """

    name: str
    colour: tuple[int, int, int]
    thing: bool = False
    place: Place = "upright"


@dataclass(frozen=True)
class Classes:
    """Classes in index order."""

    members: tuple[Class, ...]

    def __post_init__(self) -> None:
        if not 2 <= len(self.frame) <= VOID:
            raise ValueError(f"There must be 2 to {VOID} classes; got {len(self)}.")

    @cached_property
    def frame(self) -> Frame:
        return Frame(self.names)

    @property
    def names(self) -> list[str]:
        return [member.name for member in self]

    @property
    def things(self) -> NDArray[np.bool_]:
        return np.array([member.thing for member in self])

    @property
    def palette(self) -> NDArray[np.uint8]:
        """RGB colours, (256, 3). Void is black."""
        palette = np.zeros((256, 3), np.uint8)
        palette[: len(self)] = [member.colour for member in self]
        return palette

    def called(self, name: str) -> NDArray[np.bool_]:
        """Which of them have this name, in any letter case."""
        return np.array([member.name.casefold() == name for member in self])

    def placed(self, *places: str) -> list[str]:
        """The names of the classes with one of these places."""
        return [member.name for member in self if member.place in places]

    def __iter__(self) -> Iterator[Class]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)
