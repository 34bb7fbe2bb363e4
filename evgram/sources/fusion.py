"""Sources of evidence about segments, and their local fusion."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from evgram.belief import Batch, Consonant, Floats
from evgram.scene import Classes, Segments

FREQUENCY = "frequency"  # the name of the source of class frequencies
FREQUENCY_WEIGHT = 0.7  # 1 would favour pixel accuracy, 0 class accuracy


class Source(Protocol):
    """Anything that gives one mass function a segment, vacuous where it has nothing to say."""

    @property
    def name(self) -> str: ...

    def evidence(self, segments: Segments, classes: Classes) -> Batch:
        """Masses on `classes.frame`, in the order of the segments."""


@dataclass(frozen=True)
class Discount:
    """How far a source is trusted: its contour pl becomes (1 − reliability (1 − pl)) ^ weight.

    `reliability` is classical discounting, which keeps one source from ruling a class out alone.
    `weight` is the share of its evidence that is its own: two copies at ½ count as one source.
    """

    reliability: float = 0.9
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not (0 <= self.reliability <= 1 and 0 <= self.weight < np.inf):
            raise ValueError(f"{self} needs a reliability from 0 to 1 and a weight of 0 or more.")

    def log_contour(self, contour: Floats) -> Floats:
        """The logarithm of a contour, once discounted."""
        if not self.weight:
            return np.zeros_like(contour)
        with np.errstate(divide="ignore"):
            return self.weight * np.log(self.reliability * contour + (1 - self.reliability))


@dataclass(frozen=True, eq=False)
class Frequency:
    """How common each class is. The other sources are calibrated on balanced classes."""

    shares: Floats = field(repr=False)  # (classes,) of the training pixels
    name: str = FREQUENCY

    def evidence(self, segments: Segments, classes: Classes) -> Consonant:
        contour = self.shares / self.shares.max()
        return Consonant(classes.frame, np.broadcast_to(contour, (len(segments), len(classes))))


@dataclass(frozen=True, eq=False)
class Heard:
    """A source that repeats what another said of the same segments."""

    name: str
    said: Batch

    def evidence(self, segments: Segments, classes: Classes) -> Batch:
        return self.said


def gather(sources: Iterable[Source], segments: Segments, classes: Classes) -> dict[str, Batch]:
    """The evidence of each source, by its name."""
    gathered = {}
    for source in sources:
        evidence = gathered[source.name] = source.evidence(segments, classes)
        if evidence.frame != classes.frame or len(evidence) != len(segments):
            raise ValueError(
                f"The source {source.name!r} must give {len(segments)} mass functions on "
                f"{classes.frame}; it gave {len(evidence)} on {evidence.frame}."
            )
    return gathered


def discounted(
    evidence: Mapping[str, Batch], discounts: Mapping[str, Discount]
) -> dict[str, Floats]:
    """Each source's discounted log-contour, (segments, classes). They add up under fusion."""
    return {
        name: discounts.get(name, Discount()).log_contour(batch.contour())
        for name, batch in evidence.items()
    }


def fuse(log_contours: Mapping[str, Floats], segments: Segments, classes: Classes) -> Consonant:
    """Local fusion: the consonant mass function of the contour that Dempster's rule gives."""
    total = sum(log_contours.values(), np.zeros((len(segments), len(classes))))
    return Consonant.from_log(classes.frame, total)
