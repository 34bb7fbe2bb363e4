"""Parsing the frames of a drive, each with the evidence of those around it."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from evgram._cache import digest, timed
from evgram._keys import scene_key, unique_key
from evgram._parallel import one_thread
from evgram.datasets import Entry
from evgram.drives.linking import MEMORY, Linker, Sighting, sightings
from evgram.model import Model, fuse
from evgram.parse import UNLIKE, Parse
from evgram.scene import Ints, Scene
from evgram.sources import Discount, Fusion
from evgram.sources.base import TIME
from evgram.sources.time import Match, Moment, read_time

NEIGHBOURS, SPAN = 3, 0.5  # a frame hears so many on each side, within so many seconds

Window = Mapping[int, Entry]  # a frame and those that may lend to it, by their places in the drive


def is_timed(entries: Sequence[Entry]) -> bool:
    return len(entries) > 1 and all(entry.seconds is not None for entry in entries)


def is_drive(entries: Sequence[Entry]) -> bool:
    """Whether most frames follow soon after the one before, as a folder of snapshots does not."""
    return is_timed(entries) and usual_step(entries) <= MEMORY


def usual_step(entries: Sequence[Entry]) -> float:
    """The median of the seconds from one timed frame to the next."""
    return float(np.median(np.abs(np.diff(np.array([entry.seconds for entry in entries])))))


def window(entries: Sequence[Entry], i: int) -> Window:
    """Of timed frames."""
    now: Any = entries[i].seconds
    near = range(max(i - NEIGHBOURS, 0), min(i + NEIGHBOURS + 1, len(entries)))
    return {j: entries[j] for j in near if j == i or 0 < abs(entries[j].seconds - now) <= SPAN}


@dataclass(eq=False)
class Clip:
    """Any frame's parse. It depends on its `window`, and not on which frames were parsed before.

    The last few scenes and fusions are kept, so frames that come in order are each fused once.
    """

    model: Model
    label: Callable[[Fusion], Parse]
    segments: int | None = None
    timed: bool = True
    _kept: dict[tuple[str, int], Any] = field(default_factory=dict)
    _run: str = field(default_factory=unique_key)  # or a reused worker could keep an earlier run's

    def _once[T](self, kind: str, i: int, make: Callable[[], T]) -> T:
        if (found := self._kept.get((kind, i))) is None:
            reach = 2 * NEIGHBOURS * self.timed
            self._kept = {key: x for key, x in [*self._kept.items()] if abs(key[1] - i) <= reach}
            self._kept[kind, i] = found = make()
        return found

    def _each[T](self, frames: Window, i: int, make: Callable[[int], T]) -> dict[int, T]:
        """A neighbour that fails is passed over, and its own turn reports that."""
        found = {}
        for j in frames:
            with suppress(*(ValueError, OSError) * (j != i)):
                found[j] = make(j)
        return found

    def _scene(self, frames: Window, j: int) -> Scene:
        return self._once("scene", j, frames[j].read)

    def key(self, frames: Window, i: int) -> str:
        """A hash of all the frames that the parse of frame i depends on."""

        def key(j: int) -> tuple[str, float | None]:
            content = self._once("key", j, lambda: scene_key(self._scene(frames, j)))
            return content, frames[j].seconds

        return digest([*self._each(frames, i, key).values()])

    def parse(self, frames: Window, i: int) -> tuple[Parse, list[Sighting]]:
        """The parse of frame i, and its things, for linking."""

        def moment(j: int) -> Moment:
            fusion = fuse(self.model, self._scene(frames, j), self.segments)
            return Moment(fusion, frames[j].seconds or 0.0)

        others = self._each(frames, i, lambda j: self._once("moment", j, partial(moment, j)))
        own = others.pop(i)
        if not self.timed:
            return self.label(own.fusion), []
        with one_thread(), timed(seconds := dict(own.fusion.seconds), TIME):
            matches = {j: Match.of(own, other) for j, other in others.items()}
            reading = read_time(own, [match for match in matches.values() if match])
            fusion = replace(own.fusion, seconds=seconds).add(TIME, reading, Discount(1))
        parse = self.label(fusion)
        return parse, sightings(parse, matches.get(i - 1))

    def follow(self, entries: Sequence[Entry]) -> Iterator[tuple[Parse, Ints]]:
        """See `Model.parse_drive`."""
        linker = Linker()
        for i, entry in enumerate(entries):
            parse, things = self.parse(window(entries, i), i)
            if parse.strange:
                warnings.warn(f"{entry.name} is {UNLIKE}", stacklevel=2)
            yield parse, linker.number(len(parse.object_classes), things, entry.seconds or 0.0)
