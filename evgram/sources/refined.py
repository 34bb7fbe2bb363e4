"""The sources of a refined model. `parents` gives the coarse class of each fine one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from evgram.belief import Consonant
from evgram.scene import Classes, Segments
from evgram.sources.ground import UNTRAINED

if TYPE_CHECKING:
    from evgram.model import Model


@dataclass(frozen=True, eq=False)
class Inherited:
    """All the evidence of a coarser model. It says nothing of how a class divides."""

    model: Model
    parents: tuple[int, ...]
    name: str = "inherited"

    def evidence(self, segments: Segments, classes: Classes) -> Consonant:
        fusion, _ = self.model.add_map(
            segments.original, segments, self.model.fuse(segments, {}), {}
        )
        return Consonant(classes.frame, fusion[-1].contour()[:, self.parents])


@dataclass(frozen=True)
class Places:
    """What the ground and the horizon say of how a class divides, and of nothing else."""

    parents: tuple[int, ...]
    name: str = "places"

    def evidence(self, segments: Segments, classes: Classes) -> Consonant:
        said = (source.evidence(segments, classes).contour() for source in UNTRAINED.values())
        contour = np.prod([0.001 + one for one in said], axis=0)
        siblings = np.equal.outer(self.parents, self.parents)
        best = np.column_stack([contour[:, row].max(axis=1) for row in siblings])
        return Consonant(classes.frame, contour / best)
