"""The two kinds of source, and the fusion of their evidence.

A `Source` looks at the segments. A `FusionReader` looks at the evidence that has been fused so far.
Each gives every segment a mass function, which is discounted and added to the `Fusion`.
"""

import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from evgram.belief import Batch, Consonant, Discount, Floats, Frame, MassBatch, combine
from evgram.belief.pooling import Discounted, Pooled, Separable, Witness, carry, if_known, listed
from evgram.grammar import Grammar, Problem
from evgram.grammar.problem import weight_of
from evgram.scene import Classes, Ints, Segments
from evgram.sources.confidence import Confidence

FREQUENCY = "frequency"  # the name of the source of class frequencies
FREQUENCY_WEIGHT = 0.7  # 1 would favour pixel accuracy, and 0 the accuracy of rare classes
MAP = "map"  # the name of the map's source
OWN_RELIABILITY = 0.95  # of all of a model's own evidence, against a source that was added to it
TIME = "time"  # the name of the source of the frames before and after
UNNAMED = "unnamed"  # the name of the source that stands for the frequencies in a blank model
STRANGE = 0.4  # the mean unfamiliarity above which a picture is unlike the training frames

Combination = str | Callable[..., Batch]  # a rule of `combine`, or a function of batches


class Source(Protocol):
    """Anything with a name that gives each segment a mass function.

    It may also have a method ``links(segments, classes)``, which gives each of ``segments.edges`` a
    mass from −1 to 1. That says that its ends are one object, or if it is negative, two.
    """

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


@dataclass(frozen=True, eq=False)
class Answer:
    """What a plain source said about some segments. It is a source that repeats that."""

    name: str
    masses: Batch  # on the classes
    finer: Batch | None = None  # on the classes and the grammar's parts, if it can name those
    together: Floats | None = None  # its `links`
    groups: Ints | None = None  # each segment's thing, or 0, even where something hides its middle
    own: bool = False  # whether the source is the model's own, and not one that a user added

    def evidence(self, segments: Segments, classes: Classes) -> Batch:
        return self.masses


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
    discounts: Mapping[str, Discount] = field(default_factory=dict)  #: of each source
    added: Mapping[str, Answer] = field(default_factory=dict)  #: of those that a user added
    rule: Combination = "dempster"  #: by which those are combined with each other
    links: Mapping[str, Floats] = field(default_factory=dict)  #: of the sources that give any
    groups: Ints | None = None  #: each segment's thing as a source sees it, or 0
    discounted: Mapping[str, float] = field(default_factory=dict)  #: the rates due to conflict
    confidence: Confidence = field(default_factory=Confidence)  #: the model's record

    @cached_property
    def masses(self) -> Consonant:
        """The fused evidence in brief: the consonant mass functions that have its contour.

        It takes each segment to be of a known class. `unfamiliar` says how far that may be false.
        """
        return Consonant(self.classes.frame, self._pooled.contour())

    @cached_property
    def unfamiliar(self) -> Floats:
        """The mean mass that the learned sources give to Ω, as they all read the same image."""
        each = [x.unknown for x in self.sources.values() if isinstance(x, Discounted)]
        return np.mean(each, axis=0, dtype=float) if each else np.zeros(len(self.segments))

    @cached_property
    def strangeness(self) -> float:
        """The mean of `unfamiliar` over the pixels that are parsed."""
        parsed = np.s_[: len(self.segments) - self.segments.masked]
        return float(np.average(self.unfamiliar[parsed], weights=self.segments.area[parsed]))

    @cached_property
    def unexplained(self) -> Floats:
        """The share of `unfamiliar` that the added sources leave on Ω too."""
        return self.unfamiliar * self._silence(self.added)

    @cached_property
    def unknown(self) -> Floats:
        """Each segment's mass on Ω for lack of evidence. How common a class is does not count."""
        silence = self._silence(self.log_contours.keys() - {FREQUENCY, UNNAMED})
        return self.unexplained + (1 - self.unfamiliar) * silence

    def _silence(self, names: Collection[str]) -> Floats:
        """The product of these sources' masses on Ω, with each source taken as consonant."""
        spans = (np.ptp(x, axis=1) for name, x in self.log_contours.items() if name in names)
        return np.exp(-sum(spans, np.zeros(len(self.segments))))

    def discounting(self, rates: Mapping[str, float]) -> Self:
        """Return the fusion with less trust in some sources.

        Parameters
        ----------
        rates : mapping of str to float
            The share of its reliability that each loses.
        """
        discounts, logs = dict(self.discounts), dict(self.log_contours)
        for name, rate in rates.items():
            trust = Discount(discounts[name].reliability * (1 - rate), discounts[name].weight)
            discounts[name], logs[name] = trust, log_contour(self.sources[name], trust)
        discounted = {**self.discounted, **rates}
        return replace(self, discounts=discounts, log_contours=logs, discounted=discounted)

    @cached_property
    def _pooled(self) -> Pooled:
        return self._pool(self.classes.frame, lambda masses, _: masses)

    def problem(self, grammar: Grammar) -> Problem:
        """Return what the search is to solve. In it, the sources keep their own focal sets.

        Parameters
        ----------
        grammar : Grammar
            A grammar of the same classes.
        """
        symbols = grammar.symbols

        def to_roles(masses: Batch, finer: Batch | None) -> Batch:
            masses = finer if finer and {*finer.frame} <= symbols.observable.keys() else masses
            return carry(masses, symbols.frame, symbols.images(masses.frame))

        evidence = self._pool(symbols.frame, to_roles) if symbols.wholes else self._pooled
        aligned = self.readings[MAP].details if MAP in self.readings else None
        mapped = aligned.distances if aligned else None
        return Problem(grammar, self.segments, evidence, self._links(), mapped)

    def _pool(self, frame: Frame, move: Callable[[Batch, Batch | None], Batch]) -> Pooled:
        """Combine the model's own sources, then the added ones, then those two, and then time."""
        if TIME in self.readings and TIME in self.log_contours:  # it corrects all the others
            logs = {name: x for name, x in self.log_contours.items() if name != TIME}
            before = replace(self, log_contours=logs)._pool(frame, move).witnesses
            time = Witness(move(self.sources[TIME], None))
            return Pooled(frame, len(self.segments), (*before, time))
        replaced = {name for reading in self.readings.values() for name in reading.replaces}
        counted, count = [x for x in self.log_contours if x not in replaced], len(self.segments)
        speaking = [x for x in counted if x not in self.added and self.log_contours[x].any()]
        listing = [name for name in speaking if self._keeps_its_sets(name)]
        own = [Witness(self.sources[name], self.discounts[name].reliability) for name in listing]
        if others := [self.log_contours[name] for name in speaking if name not in listing]:
            own.append(Witness(Consonant.from_log(self.classes.frame, sum(others))))  # type: ignore[arg-type]
        ours = Pooled(frame, count, tuple(Witness(move(masses, None), r) for masses, r in own))
        if not (added := [self._witness(name, move) for name in counted if name in self.added]):
            return ours
        theirs = self._by_rule(added, frame)
        both = Witness(ours, own_reliability(theirs.contour(), self.unfamiliar)), Witness(theirs)
        return Pooled(frame, count, both)

    def _keeps_its_sets(self, name: str) -> bool:
        """A weight is a power of the contour, so a source that has one counts as consonant."""
        lists = isinstance(self.sources[name], MassBatch | Separable | Consonant)
        return lists and self.discounts[name].weight == 1

    def _witness(self, name: str, move: Callable[[Batch, Batch | None], Batch]) -> Witness:
        masses, discount = move(self.sources[name], self.added[name].finer), self.discounts[name]
        if self._keeps_its_sets(name):
            return Witness(masses, discount.reliability)
        return Witness(Consonant.from_log(masses.frame, discount.log_contour(masses.contour())))

    def _by_rule(self, added: list[Witness], frame: Frame) -> Batch:
        if self.rule == "dempster":
            return Pooled(frame, len(self.segments), tuple(added))
        batches = [listed(masses).discount(reliability=share) for masses, share in added]
        found = self.rule(*batches) if callable(self.rule) else combine(*batches, rule=self.rule)
        shape = frame, len(self.segments)
        if not isinstance(found, MassBatch) or (found.frame, len(found)) != shape:
            raise ValueError("A rule of fusion must return one MassBatch, like those it is given.")
        return found.normalise()

    def _links(self) -> Floats | None:
        """The strongest weight of evidence for one object, less the strongest for two."""
        weights = []
        for name, masses in self.links.items():
            trust = self.discounts[name]
            size = trust.weight * weight_of(trust.reliability * abs(masses))
            weights.append(np.sign(masses) * size)
        if not np.any(weights):
            return None
        return np.max(weights, axis=0, initial=0) + np.min(weights, axis=0, initial=0)

    def add(self, name: str, evidence: Batch | Reading | Answer, discount: Discount) -> Self:
        """Return the fusion with one more source's evidence.

        Parameters
        ----------
        name : str
            The source's name.
        evidence : batch of mass functions, Reading or Answer
            What it returned. An `Answer` also holds its links, and says who added it.
        discount : Discount
            How far to trust it.
        """
        readings, added, links = self.readings, self.added, self.links
        groups = self.groups
        if isinstance(evidence, Reading):
            readings, evidence = {**readings, name: evidence}, evidence.masses
        elif isinstance(evidence, Answer):
            groups = groups if evidence.groups is None else evidence.groups
            links = links if evidence.together is None else {**links, name: evidence.together}
            added, evidence = added if evidence.own else {**added, name: evidence}, evidence.masses
        if evidence.frame != self.classes.frame or len(evidence) != len(self.segments):
            raise ValueError(
                f"The source {name!r} must give {len(self.segments)} mass functions on "
                f"{self.classes.frame}; it gave {len(evidence)} on {evidence.frame}."
            )
        return replace(
            self,
            sources={**self.sources, name: evidence},
            log_contours={**self.log_contours, name: log_contour(evidence, discount)},
            readings=readings,
            discounts={**self.discounts, name: discount},
            added=added,
            links=links,
            groups=groups,
        )


def log_contour(masses: Batch, discount: Discount) -> Floats:
    """What a source adds to the choice among the known classes."""
    by_class = np.asfortranarray(if_known(masses).contour())  # so the classes are quick to compare
    return discount.log_contour(by_class)


def own_reliability(added: Floats, unfamiliar: Floats) -> Floats:
    """How far a model's own evidence is trusted at each segment, given the added sources' contour.

    Its sources are not independent, and are sure of much that is wrong in a new town. So as far as
    an added source speaks, they count as one witness that may err, and that yields where the
    segment is `unfamiliar` to it.
    """
    speaks = 1 - added.min(axis=1) / added.max(axis=1)
    return 1 - (1 - OWN_RELIABILITY * (1 - unfamiliar)) * speaks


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


@dataclass(frozen=True)
class Unnamed:
    """For a model with no training: a little evidence against the classes that no segmenter names.

    Nothing speaks against those, so one of them could otherwise fill the whole scene. With no
    segmenter it is against things, which are then found only where a detector sees them.
    """

    name: str = UNNAMED

    def read_fusion(self, fusion: Fusion, grammar: Grammar) -> Reading:
        frame, trust = fusion.classes.frame, fusion.discounts
        batches = (one.masses for name, one in fusion.added.items() if trust[name].reliability)
        sets = (bits for batch in batches if isinstance(batch, MassBatch) for bits in batch.focal)
        named = frame.full ^ reduce(operator.and_, sets, frame.full)
        stuff = [member.name for member in fusion.classes if not member.thing]
        masses = np.ones((len(fusion.segments), 1))
        return Reading(MassBatch(frame, [frame.members(named) or stuff or frame], masses))
