"""The result of parsing a scene."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Batch, Consonant, Floats, MassBatch
from evgram.belief.frame import Subset
from evgram.grammar import ParseGraph
from evgram.grammar.attributes import SHAPE
from evgram.grammar.classifier import CLASSIFIER
from evgram.pictures import sheet
from evgram.scene import VOID, Classes, Ints, Scene, Segments
from evgram.scene.scene import nearest, resample
from evgram.sources.fusion import FREQUENCY, fuse
from evgram.sources.map import MAP, Sighting

if TYPE_CHECKING:
    import pandas as pd

    from evgram.viz import Picture


@dataclass(frozen=True, eq=False, repr=False)
class Parse:
    """Labels, objects and their uncertainty. Every map is (rows, columns), like the image."""

    scene: Scene
    classes: Classes
    segments: Segments
    sources: Mapping[str, Batch]  # what each source said of each segment
    opinions: Mapping[str, Floats]  # the same as discounted log-contours
    fused: Consonant  # the evidence that the grammar was given
    sighting: Sighting | None  # the map as it was aligned, if there was one to read
    beliefs: MassBatch | Consonant  # each segment's masses after propagation
    segment_objects: Ints  # (segments,) numbered from 0
    object_classes: Ints  # (objects,) the most plausible class of each
    graph: ParseGraph | None  # None for the methods that have no grammar
    energies: Sequence[float]  # the criterion after each sweep of the last annealing
    seconds: Mapping[str, float]  # by stage

    @cached_property
    def segment_classes(self) -> Ints:
        return self.object_classes[self.segment_objects]

    @cached_property
    def labels(self) -> NDArray[np.uint8]:
        """Indices into `classes`."""
        return self.paint(self.segment_classes.astype(np.uint8))

    @cached_property
    def local_labels(self) -> NDArray[np.uint8]:
        """What local fusion alone decides."""
        return self.paint(self.segment_local_classes.astype(np.uint8))

    @cached_property
    def segment_local_classes(self) -> Ints:
        local = {name: opinion for name, opinion in self.opinions.items() if name != CLASSIFIER}
        return fuse(local, self.segments, self.classes).contour().argmax(axis=1)

    @cached_property
    def objects(self) -> Ints:
        """Object ids, from 1. Things and connected stuff both have one."""
        return self.paint(self.segment_objects.astype(np.int32) + 1)

    @cached_property
    def ignorance(self) -> Floats:
        """The mass that a segment's fused evidence gives to no single class, from 0 to 1."""
        return self.paint(self.segment_ignorance)

    @cached_property
    def segment_ignorance(self) -> Floats:
        return np.sort(self.fused.contour(), axis=1)[:, -2]

    def sure_labels(self, coverage: float = 0.8) -> NDArray[np.uint8]:
        """The labels of this share of the pixels, those of least ignorance. The rest are void."""
        if not 0 < coverage <= 1:
            raise ValueError(f"The coverage is a share, above 0 and up to 1; got {coverage}.")
        sure = self.ignorance <= np.quantile(self.ignorance, coverage)
        return np.where(sure, self.labels, VOID)

    def label_sets(self, level: float = 0.1) -> NDArray[np.bool_]:
        """(rows, columns, classes): the label, and any class more plausible than `level`.

        The fused evidence gives the set a belief of at least 1 − `level`.
        """
        return self.paint(self._sets(level))

    def segment_at(self, row: int, column: int) -> int:
        """The segment that holds a pixel of the image."""
        height, width = self.scene.shape
        if not (0 <= row < height and 0 <= column < width):
            raise ValueError(
                f"Row {row}, column {column} is outside {height} rows, {width} columns."
            )
        rows, columns = (
            nearest(*n) for n in zip(self.segments.ids.shape, self.scene.shape, strict=True)
        )
        return int(self.segments.ids[rows[row], columns[column]])

    def label_at(self, row: int, column: int, level: float = 0.1) -> str:
        """One pixel of `label_sets` in words, such as "road or sidewalk", with its label first."""
        segment = self.segment_at(row, column)
        members = np.flatnonzero(self._sets(level)[segment])
        ordered = sorted(members, key=lambda c: c != self.segment_classes[segment])
        return " or ".join(self.classes.names[c] for c in ordered)

    def _sets(self, level: float) -> NDArray[np.bool_]:
        if not 0 <= level < 1:
            raise ValueError(f"The level is a plausibility, from 0 and below 1; got {level}.")
        given = np.arange(len(self.classes)) == self.segment_classes[:, None]
        return given | (self.fused.contour() > level)

    @cached_property
    def relative_confidence(self) -> Floats:
        """The highest probability minus the second, by the plausibility transform (Zhou)."""
        contour = np.sort(self.fused.contour(), axis=1)
        return self.paint((contour[:, -1] - contour[:, -2]) / contour.sum(axis=1))

    @cached_property
    def disagreement(self) -> Floats:
        """Up to 1 on a building that the map lacks, and down to −1 where a mapped one is gone."""
        missing, gone = (
            self.sighting.disagreement() if self.sighting else np.zeros((2, len(self.segments)))
        )
        return self.paint(missing - gone)

    @cached_property
    def conflict(self) -> Floats:
        """The conflict K between a segment's label and the average local source, from 0 to 1."""
        return self.paint(self.segment_conflict)

    @cached_property
    def segment_conflict(self) -> Floats:
        """The sources' weights of conflict with the label are averaged. Each is the consonant mass
        function of its discounted contour, with an equal share of the class frequencies."""
        local = [
            o for n, o in self.opinions.items() if n not in (FREQUENCY, CLASSIFIER, MAP) and o.any()
        ]
        weight, rows = np.zeros(len(self.segments)), np.arange(len(self.segments))
        for opinion in local:
            opinion = opinion + self.opinions.get(FREQUENCY, 0) / len(local)
            weight += (opinion.max(axis=1) - opinion[rows, self.segment_classes]) / len(local)
        return -np.expm1(-weight)

    def belief(self, subset: Subset = None) -> Floats:
        """The belief in a class or a set of classes; by default, in each pixel's own label."""
        return self._measure(self.beliefs.bel, subset)

    def plausibility(self, subset: Subset = None) -> Floats:
        """The plausibility of a class or a set of classes; by default, of each pixel's label."""
        return self._measure(self.beliefs.pl, subset)

    def _measure(self, measure: Any, subset: Subset) -> Floats:
        if subset is not None:
            return self.paint(measure(subset).clip(0, 1))
        by_class = np.array([measure(name) for name in self.classes.names])
        return self.paint(by_class[self.segment_classes, np.arange(len(self.segments))].clip(0, 1))

    def paint(self, values: NDArray[Any]) -> NDArray[Any]:
        """A read-only map from one value for each segment."""
        picture = resample(values.take(self.segments.ids, axis=0), self.scene.shape)
        picture.flags.writeable = False
        return picture

    def require_graph(self) -> ParseGraph:
        """`graph`, or an error that says why there is none."""
        if self.graph is None:
            raise ValueError("This parse has no parse graph. Use the method 'evidential'.")
        return self.graph

    def table(self) -> pd.DataFrame:
        """One row an object: class, pixels and, from a parse graph, its subclass and shape."""
        import pandas as pd

        table = pd.DataFrame(
            {
                "class": np.array(self.classes.names)[self.object_classes],
                "thing": self.classes.things[self.object_classes],
                "pixels": np.bincount(self.objects.ravel())[1:],
            },
            index=pd.RangeIndex(1, len(self.object_classes) + 1, name="object"),
        )
        if self.graph is not None:
            table["subclass"] = self.graph.subclasses(self.object_classes)
            table[[attribute.name for attribute in SHAPE[1:]]] = self.graph.shapes[:, 1:]
        return table

    def plot(self) -> Picture:
        """The image, objects, labels, ignorance and conflict."""
        from evgram.viz import plot_parse

        return plot_parse(self)

    def plot_sources(self) -> Picture:
        """What each source says."""
        from evgram.viz import plot_sources

        return plot_sources(self)

    def plot_map(self) -> Picture:
        """The map over the image, before and after alignment, and where the two disagree."""
        from evgram.viz import plot_map

        return plot_map(self)

    def _repr_jpeg_(self) -> bytes:
        sheet(self).save(buffer := io.BytesIO(), "JPEG", quality=85, subsampling=0)
        return buffer.getvalue()

    def __repr__(self) -> str:
        objects, segments = len(self.object_classes), len(self.segments)
        return f"Parse({self.scene.name}: {objects} objects of {segments} segments)"
