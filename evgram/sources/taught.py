"""The source `taught`: what a user has named by clicking, carried to all that looks alike."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Consonant, Floats
from evgram.belief.prototypes import squared_distances
from evgram.scene import Classes, Segments
from evgram.sources.deep import last_layer
from evgram.sources.dinov2 import BACKBONE, load_backbone, zoom_to

TAUGHT = "taught"  # its name as a source
PIXELS = 470_000  # to which DINOv2's image is scaled, as for `general`, whose cache it shares
# These were chosen on CamVid's `val`. All are part of the model format.
COLOUR, HEIGHT = 0.005, 0.5  # how much those count beside DINOv2's features, whose length is 1
WIDTH, NOISE = 1.0, 0.1  # of the kernel, in squared distance; and how far an example may be wrong
NOVELTY = 0.5  # the weight against a new class, which would otherwise tie with the one it came from


def describe(segments: Segments, deep: bool) -> Floats:
    """A row for each segment, such that those of one class lie within about 1 of each other."""
    place = (segments.centre + 0.5) / segments.ids.shape[::-1]
    if not deep:
        around = segments.neighbourhood @ (segments.neighbourhood @ segments.colour)
        rough = np.sqrt(segments.mean(np.dstack([*np.gradient(segments.lab[..., 0])]) ** 2))
        colours = np.hstack([segments.colour, around]) / np.tile([40, 12, 12], 2)
        return np.hstack([colours, np.log1p(rough), place * [1, 4]], dtype=np.float32) / 1.5
    scene = segments.original
    tokens = load_backbone(BACKBONE).tokens(scene.image, zoom_to(PIXELS, scene.shape))
    seen = _between(last_layer(tokens).reshape(*tokens.shape[:2], -1), place)
    seen /= np.linalg.norm(seen, axis=1, keepdims=True)
    return np.hstack([seen, COLOUR * segments.colour, HEIGHT * place[:, 1:]], dtype=np.float32)


def _between(grid: NDArray[np.int8], places: Floats) -> Floats:
    """Interpolate a grid (rows, columns, n) at places (u, v) from 0 to 1."""
    last = np.subtract(grid.shape[1::-1], 1)
    exact = (places * (last + 1) - 0.5).clip(0, last)
    (left, top), (right, bottom) = np.floor(exact).astype(int).T, np.ceil(exact).astype(int).T
    across, down = (exact % 1).astype(np.float32).T[..., None]
    upper, lower = (grid[v, left] * (1 - across) + grid[v, right] * across for v in (top, bottom))
    return upper * (1 - down) + lower * down


@dataclass(frozen=True, eq=False)
class Taught:
    """Kernel regression on examples. Far from them it is 0 for each class, which is ignorance."""

    examples: Floats = field(repr=False)  # (examples, features), from `describe`
    named: NDArray[np.bool_] = field(repr=False)  # (examples, classes): the set that each is in
    novel: tuple[int, ...] = ()  # the classes that the model's other sources do not know
    deep: bool = True
    weight: float = 6  # of the evidence at an example
    power: float = 1  # of the likeness: with a high one, a faint likeness yields to other sources
    name: str = TAUGHT

    def evidence(self, segments: Segments, classes: Classes) -> Consonant:
        return self.judge(describe(segments, self.deep), classes)

    @cached_property
    def _coefficients(self) -> Floats:
        """Each example's share in each class's support: (examples, classes)."""
        among, targets = _kernel(self.examples, self.examples), self.named.astype(float)
        noisy, single = among + NOISE * np.eye(len(among)), self.named.sum(axis=1) == 1
        if single.any() and not single.all():  # a set must not blur what tells its members apart
            told = among[:, single] @ np.linalg.solve(noisy[single][:, single], targets[single])
            targets *= 1 + told - np.max(told, axis=1, where=self.named, initial=-1, keepdims=True)
        return np.linalg.solve(noisy, targets).astype(np.float32)

    def judge(self, features: Floats, classes: Classes) -> Consonant:
        support = (_kernel(features, self.examples) @ self._coefficients).astype(float)
        logs = self.weight * np.sign(support) * np.abs(support) ** self.power
        logs[:, [*self.novel]] -= NOVELTY
        return Consonant(classes.frame, np.exp(logs - logs.max(axis=1, keepdims=True)))


def _kernel(a: Floats, b: Floats) -> Floats:
    return np.exp(-np.minimum(squared_distances(a, b), 40) / WIDTH)
