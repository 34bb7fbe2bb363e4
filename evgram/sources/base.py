"""The two kinds of source, and the fusion of their evidence.

A `Source` looks at the segments. A `FusionReader` looks at the evidence that has been fused so far.
Each gives every segment a mass function, which is discounted and added to the `Fusion`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from evgram.belief import Batch, Consonant, Discount, Floats
from evgram.grammar import Grammar
from evgram.scene import Classes, Segments

FREQUENCY = "frequency"  # the name of the source of class frequencies
FREQUENCY_WEIGHT = 0.7  # 1 would favour pixel accuracy, and 0 the accuracy of rare classes


class Source(Protocol):
    """Anything with a name that gives each segment a mass function."""

    @property
    def name(self) -> str:
        """What ``parse.sources`` and `without` call it."""

    def evidence(self, segments: Segments, classes: Classes) -> Batch:
        """Judge the segments of one scene.

        Parameters
        ----------
        segments : Segments
            The segments, with their scene and what has been measured on them.
        classes : Classes
            The model's classes.

        Returns
        -------
        batch of mass functions
            One for each segment, on ``classes.frame``. Put the mass on the whole frame where the
            source has nothing to say.
        """


class Reading(NamedTuple):
    """What a `FusionReader` returns."""

    masses: Batch  #: one for each segment, on the model's classes
    replaces: Collection[str] = ()  #: the sources that `masses` contains, which leave the fusion
    details: Any = None  #: anything else that the reader found, such as the aligned map


@dataclass(frozen=True, eq=False, repr=False)
class Fusion:
    """The evidence about a scene's segments, source by source and fused."""

    segments: Segments  #: what the evidence is about
    classes: Classes  #: the labels of its frame
    seconds: dict[str, float] = field(default_factory=dict)  #: the time that each stage has taken
    sources: Mapping[str, Batch] = field(default_factory=dict)  #: the mass functions of each source
    log_contours: Mapping[str, Floats] = field(default_factory=dict)  #: of each, once discounted
    readings: Mapping[str, Reading] = field(default_factory=dict)  #: of each `FusionReader`

    @cached_property
    def masses(self) -> Consonant:
        """The fused evidence: the consonant mass functions with the contour of Dempster's rule."""
        replaced = {name for reading in self.readings.values() for name in reading.replaces}
        counted = (logs for name, logs in self.log_contours.items() if name not in replaced)
        total = sum(counted, np.zeros((len(self.segments), len(self.classes))))
        return Consonant.from_log(self.classes.frame, total)

    def add(self, name: str, evidence: Batch | Reading, discount: Discount) -> Self:
        """Return the fusion with one more source's evidence.

        Parameters
        ----------
        name : str
            The source's name.
        evidence : batch of mass functions, or Reading
            What it returned.
        discount : Discount
            How far to trust it.
        """
        readings = self.readings
        if isinstance(evidence, Reading):
            readings, evidence = {**readings, name: evidence}, evidence.masses
        if evidence.frame != self.classes.frame or len(evidence) != len(self.segments):
            raise ValueError(
                f"The source {name!r} must give {len(self.segments)} mass functions on "
                f"{self.classes.frame}; it gave {len(evidence)} on {evidence.frame}."
            )
        logs = {**self.log_contours, name: discount.log_contour(evidence.contour())}
        sources = {**self.sources, name: evidence}
        return replace(self, sources=sources, log_contours=logs, readings=readings)


@runtime_checkable
class FusionReader(Protocol):
    """A source that reads the others' fused evidence, as the context network and the map do."""

    @property
    def name(self) -> str:
        """What ``parse.sources`` and `without` call it."""

    def read_fusion(self, fusion: Fusion, grammar: Grammar) -> Reading:
        """Return the evidence about the segments of one scene, given that of the others.

        Parameters
        ----------
        fusion : Fusion
            The evidence of every plain source, and of the readers before this one.
        grammar : Grammar
            The model's grammar.
        """


@dataclass(frozen=True, eq=False)
class Frequency:
    """How common each class is. The other sources are calibrated on balanced classes."""

    shares: Floats = field(repr=False)  # (classes,) of the training pixels
    name: str = FREQUENCY

    def evidence(self, segments: Segments, classes: Classes) -> Consonant:
        contour = self.shares / self.shares.max()
        return Consonant(classes.frame, np.broadcast_to(contour, (len(segments), len(classes))))


@dataclass(frozen=True, eq=False)
class Precomputed:
    """A source that returns the evidence which another gave about the same segments."""

    name: str
    masses: Batch

    def evidence(self, segments: Segments, classes: Classes) -> Batch:
        return self.masses
