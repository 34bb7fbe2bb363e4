"""The result of parsing a scene."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import find_objects

from evgram.belief import Batch, Consonant, Floats, MassBatch, Subset
from evgram.belief.pooling import Mixture
from evgram.grammar import Node, ParseGraph
from evgram.grammar.attributes import SHAPE
from evgram.grammar.graph import Graph, first_of, measure_objects
from evgram.grammar.propagation import Beliefs
from evgram.scene import VOID, Classes, Ints, Scene, Segments, resample
from evgram.sources import confidence
from evgram.sources.base import FREQUENCY, MAP, STRANGE, Fusion
from evgram.sources.external import CORNERS
from evgram.sources.map import AlignedMap

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["Parse"]

UNKNOWN = "unknown"  # the name of an object of no known class
UNLIKE = "unlike the streets that the model was trained on. Do not rely on its labels."


def boxes_of(objects: Ints) -> Ints:
    """The corners of each id from 1 in a map, or zeros if it is absent: (ids, 4)."""
    spans = (span or (slice(0, 0),) * 2 for span in find_objects(objects))
    return np.array([(u.start, v.start, u.stop, v.stop) for v, u in spans], int).reshape(-1, 4)


@dataclass(frozen=True, eq=False, repr=False)
class Parse:
    """Labels, objects and their uncertainty, as `Model.parse` returns them.

    Every map is a read-only array with the image's rows and columns. A parse shows itself in a
    notebook.
    """

    fusion: Fusion  #: the evidence that the method was given
    uncalibrated: MassBatch | Mixture | Consonant  #: each segment's masses after propagation
    segment_objects: Ints  #: (segments,) each segment's object, from 0; −1 if it is void
    object_classes: Ints  #: (objects,) the most plausible class of each object
    unknown_objects: NDArray[np.bool_]  #: (objects,) whether each is of no known class
    seconds: Mapping[str, float]  #: the time of each stage
    graph: ParseGraph | None = None  #: the objects, shapes and relations; None with no grammar
    energies: Sequence[float] = ()  #: the criterion after each sweep of the last annealing
    propagated: Beliefs | None = None  #: the masses of the objects and wholes of `graph`

    @property
    def scene(self) -> Scene:
        """The scene that was parsed."""
        return self.segments.original

    @property
    def segments(self) -> Segments:
        """Its superpixels."""
        return self.fusion.segments

    @property
    def classes(self) -> Classes:
        """The model's classes."""
        return self.fusion.classes

    @property
    def sources(self) -> Mapping[str, Batch]:
        """Each source's mass functions: ``sources["lidar"][i]`` is that of segment i."""
        return self.fusion.sources

    @cached_property
    def fused(self) -> Consonant:
        """Each segment's fused evidence, before the grammar. Its mass on Ω includes `unknown`."""
        fusion, known = self.fusion, self.fusion.masses.contour()
        contour = known + fusion.unexplained[:, None] * (1 - known)
        return Consonant(self.classes.frame, np.maximum(contour, fusion.unknown[:, None]))

    @cached_property
    def beliefs(self) -> Consonant:
        """Each segment's masses after propagation, calibrated on the model's held-out frames."""
        return Consonant(
            self.classes.frame, confidence.contour_of(self._probabilities, self.fusion.unknown)
        )

    @cached_property
    def _probabilities(self) -> Floats:
        return self.fusion.confidence.probabilities(*self._clues())

    def _clues(self) -> tuple[Floats, Floats]:
        fusion, fused = self.fusion, self.fusion.masses.contour()
        prior = fusion.log_contours.get(FREQUENCY, np.zeros(fused.shape))
        known = self.segment_objects + 1, self.uncalibrated.contour(), prior
        conditions = confidence.conditions(self.segments, fused)
        return confidence.clues(self.segments, fused, *known), conditions

    @property
    def discounted(self) -> Mapping[str, float]:
        """The sources that conflicted with the rest, each with the share of trust that it lost."""
        return self.fusion.discounted

    @property
    def strange(self) -> bool:
        """Whether the picture is unlike the streets that the model was trained on."""
        return self.fusion.strangeness > STRANGE

    @property
    def sighting(self) -> AlignedMap | None:
        """The aligned map, if there was one: the corrected `pose`, and its `fit`."""
        return self.fusion.readings[MAP].details if MAP in self.fusion.readings else None

    @cached_property
    def segment_classes(self) -> Ints:
        """Each segment's most plausible class, even where it has no label."""
        return np.append(self.object_classes, 0)[self.segment_objects]

    @cached_property
    def segment_labels(self) -> NDArray[np.uint8]:
        """Each segment's label, or 255."""
        labels = np.where(self.unknown_objects, VOID, self.object_classes)
        return np.append(labels, VOID).astype(np.uint8)[self.segment_objects]

    @cached_property
    def segment_local_labels(self) -> NDArray[np.uint8]:
        """Each segment's label by the fused evidence alone, or 255."""
        best = self.fusion.masses.contour().argmax(axis=1).astype(np.uint8)
        return np.where(self.segment_labels == VOID, VOID, best)

    @property
    def object_names(self) -> list[str]:
        """The name of each object's class, or "unknown"."""
        names = np.array([*self.classes.names, UNKNOWN], object)
        return names[np.where(self.unknown_objects, -1, self.object_classes)].tolist()

    @cached_property
    def labels(self) -> NDArray[np.uint8]:
        """The map of labels, as indices into ``classes.names``.

        It is void, 255, on unknown objects, where there is no evidence, and outside a mask.
        """
        return self.paint(self.segment_labels)

    @cached_property
    def local_labels(self) -> NDArray[np.uint8]:
        """The labels that the fused evidence gives without the grammar."""
        return self.paint(self.segment_local_labels)

    @cached_property
    def objects(self) -> Ints:
        """The map of object ids, from 1. Things and connected stuff both have one."""
        return self.paint(self.segment_objects.astype(np.int32) + 1)

    @cached_property
    def boxes(self) -> Ints:
        """Each object's xmin, ymin, xmax and ymax in pixels. A maximum is one past the end."""
        return boxes_of(self.objects)

    @cached_property
    def segment_beliefs(self) -> Floats:
        """Each segment's `belief` in its label."""
        return self._of_labels(self.beliefs.bel)

    @cached_property
    def object_beliefs(self) -> Floats:
        """The mean of `belief` over each object's pixels."""
        ids, area = self.segment_objects + 1, self.segments.area
        total = np.bincount(ids, area * self.segment_beliefs)
        return total[1:] / np.bincount(ids, area)[1:]

    @cached_property
    def segment_ignorance(self) -> Floats:
        """The mass that each segment's `beliefs` give to no single class."""
        return np.sort(self.beliefs.contour(), axis=1)[:, -2]

    @cached_property
    def ignorance(self) -> Floats:
        """The map of `segment_ignorance`, from 0 to 1: `unknown`, and doubt between classes."""
        return self.paint(self.segment_ignorance)

    @cached_property
    def unknown(self) -> Floats:
        """The map of the lack of evidence, from 0 to 1, apart from doubt and from conflict.

        It is high where the image is unlike the training frames, and where no source speaks.
        """
        return self.paint(self.fusion.unknown)

    @cached_property
    def segment_conflict(self) -> Floats:
        """The conflict K between each segment's label and the average plain source.

        The weights of conflict are averaged. Each source counts as the consonant mass function of
        its discounted contour, with an equal share of the class frequencies.
        """
        logs, others = self.fusion.log_contours, (FREQUENCY, *self.fusion.readings)
        plain = [x for name, x in logs.items() if name not in others and x.any()]
        weight, rows = np.zeros(len(self.segments)), np.arange(len(self.segments))
        labels = [self.segment_classes]
        if self.graph and self.propagated:  # evidence of a pedestrian suits a cyclist's pedestrian
            roles = self.propagated.roles.contour().argmax(axis=1)[self.graph.objects]
            labels.append(self.graph.problem.grammar.symbols.own_class[roles])
        for source in plain:
            source = source + logs.get(FREQUENCY, 0) / len(plain)
            weight += (source.max(axis=1) - source[rows, labels].max(axis=0)) / len(plain)
        return -np.expm1(-weight)

    @cached_property
    def conflict(self) -> Floats:
        """The map of `segment_conflict`, from 0 to 1."""
        return self.paint(self.segment_conflict)

    @cached_property
    def relative_confidence(self) -> Floats:
        """The map of the highest probability minus the second, before propagation (Zhou)."""
        contour = np.sort(self.fused.contour(), axis=1)
        return self.paint((contour[:, -1] - contour[:, -2]) / contour.sum(axis=1))

    @cached_property
    def disagreement(self) -> Floats:
        """Up to 1 on a building that the map lacks, and down to −1 where a mapped one is gone."""
        none = np.zeros((2, len(self.segments)))
        missing, gone = self.sighting.disagreement() if self.sighting else none
        return self.paint(missing - gone)

    def belief(self, subset: Subset = None) -> Floats:
        """Return the map of the belief in some classes after propagation, from 0 to 1.

        It is a lower bound: of the pixels with a belief of b or more, at least that share is right.

        Parameters
        ----------
        subset : str or collection of str, optional
            A class, or a set of classes. By default, each pixel's own label.
        """
        return self._measure(self.beliefs.bel, subset)

    def plausibility(self, subset: Subset = None) -> Floats:
        """Return the map of the plausibility of some classes after propagation, from 0 to 1.

        Parameters
        ----------
        subset : str or collection of str, optional
            A class, or a set of classes. By default, each pixel's own label.
        """
        return self._measure(self.beliefs.pl, subset)

    def _measure(self, measure: Callable[[Subset], Any], subset: Subset) -> Floats:
        values = self._of_labels(measure) if subset is None else measure(subset).clip(0, 1)
        return self.paint(values)

    def _of_labels(self, measure: Callable[[Subset], Any]) -> Floats:
        """A measure of each segment's own label."""
        by_class = np.array([measure([name]) for name in self.classes.names])
        values = by_class[self.segment_classes, np.arange(len(self.segments))].clip(0, 1)
        return np.where(self.segment_labels == VOID, 0, values)

    def sure_labels(self, coverage: float = 0.8) -> NDArray[np.uint8]:
        """Return the labels of least ignorance, with 255 (void) on the other pixels.

        Parameters
        ----------
        coverage : float
            The share of the pixels to keep.
        """
        if not 0 < coverage <= 1:
            raise ValueError(f"The coverage is a share, above 0 and up to 1; got {coverage}.")
        sure = self.ignorance <= np.quantile(self.ignorance, coverage)
        return np.where(sure, self.labels, VOID)

    def label_sets(
        self, level: float | None = None, *, coverage: float | None = None
    ) -> NDArray[np.bool_]:
        """Return a mask (rows, columns, classes) of the classes that each pixel may have.

        Parameters
        ----------
        level : float, optional
            Keep each label, and every class whose plausibility before propagation is above this.
            So the fused evidence gives each set a belief of at least 1 − `level`. It is 0.1
            by default.
        coverage : float, optional
            Instead give small sets that hold the true class on this share of the pixels, over
            frames like those that the model was calibrated on. A set may be empty.
        """
        if coverage is None:
            return self.paint(self._sets(0.1 if level is None else level))
        if level is not None:
            raise ValueError("Give a level or a coverage, and not both.")
        credence = confidence.credence(self._probabilities, self.fusion.unknown)
        sets = credence >= self.fusion.confidence.threshold(coverage)
        return self.paint(sets & (self.segment_objects >= 0)[:, None])

    def label_at(self, row: int, column: int, level: float = 0.1) -> str:
        """Return one pixel of `label_sets` in words, such as "road or sidewalk", label first.

        Parameters
        ----------
        row, column : int
            The pixel, counted from the top left.
        level : float
            As in `label_sets`.
        """
        segment = self.segment_at(row, column)
        members = np.flatnonzero(self._sets(level)[segment])
        if len(members) and self.segment_labels[segment] == VOID:
            return UNKNOWN
        ordered = sorted(members, key=lambda c: c != self.segment_classes[segment])
        return " or ".join(self.classes.names[c] for c in ordered) or "void"

    def _sets(self, level: float) -> NDArray[np.bool_]:
        if not 0 <= level < 1:
            raise ValueError(f"The level is a plausibility, from 0 and below 1; got {level}.")
        given = np.arange(len(self.classes)) == self.segment_classes[:, None]
        return (given | (self.fused.contour() > level)) & (self.segment_objects >= 0)[:, None]

    def segment_at(self, row: int, column: int) -> int:
        """Return a pixel's segment, which is an index into `sources`, `fused` and `beliefs`.

        Parameters
        ----------
        row, column : int
            The pixel, counted from the top left.
        """
        height, width = self.scene.shape
        if not (0 <= row < height and 0 <= column < width):
            raise ValueError(f"Pixel ({row}, {column}) is outside {height} rows, {width} columns.")
        return int(self.segments._at(row, column))

    def paint(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return a read-only map (rows, columns, ...) that has each segment's value on its pixels.

        Parameters
        ----------
        values : (segments, ...) ndarray
            One value, or one array, for each segment.
        """
        picture = resample(values.take(self.segments.ids, axis=0), self.scene.shape)
        picture.flags.writeable = False
        return picture

    def require_graph(self) -> ParseGraph:
        """Return `graph`, or raise a `ValueError` that says why there is none."""
        if self.graph is None:
            raise ValueError("This parse has no parse graph. Use the method 'evidential'.")
        return self.graph

    @cached_property
    def tree(self) -> list[Node]:
        """The parse tree: the `Node` of each whole, and of each object that is in no whole."""
        roots = self.require_graph().tree(self.propagated)
        return [root for root in roots if self.segment_objects[root.segments].max() >= 0]

    def table(self, tree: bool = False) -> pd.DataFrame:
        """List the objects, or the nodes of the parse tree.

        Parameters
        ----------
        tree : bool
            Whether to give each whole and each part a row.

        Returns
        -------
        DataFrame
            A row for each id, with `class`, `thing`, `pixels`, `belief`, and the box from `xmin`
            and `ymin` to `xmax` and `ymax`. A parse graph adds `subclass`, `compactness`, and
            `height`, `width` and `elevation` in metres. A grammar with wholes adds the `whole`
            that an object is or lies in, written with its parts.

            With `tree`, a row for each node, with its `name`, the row of its `whole`, its `object`
            id if it lies in just one, its `pixels`, and its `mass` function.
        """
        import pandas as pd

        if tree:
            return pd.DataFrame(self._nodes()).astype({"whole": "Int64", "object": "Int64"})
        count = len(self.object_classes)
        table = pd.DataFrame(
            {
                "class": self.object_names,
                "thing": self.classes.things[self.object_classes] | self.unknown_objects,
                "pixels": np.bincount(self.objects.ravel(), minlength=count + 1)[1:],
                "belief": self.object_beliefs,
                **dict(zip(CORNERS, self.boxes.T, strict=True)),
            },
            index=pd.RangeIndex(1, count + 1, name="object"),
        )
        if self.graph is None or self.propagated is None or not count:
            return table
        objects = self.segment_objects % (count + 1)
        leaves = first_of(objects, self.graph.objects)[:count]
        subclasses = np.array(self.graph.subclasses(self.propagated.roles.contour().argmax(axis=1)))
        others = self.graph.objects != first_of(objects, self.graph.objects)[objects]
        plain = (np.bincount(objects, others)[:count] > 0) | self.unknown_objects
        table["subclass"] = np.where(plain, table["class"], subclasses[leaves])
        shapes = measure_objects(Graph.of(self.segments).coarsen(objects))[0]
        table[[attribute.name for attribute in SHAPE[1:5]]] = shapes[:count, 1:]
        if self.graph.problem.grammar.wholes:
            table["whole"] = ""
            for root in (root for root in self.tree if root.parts):
                table.loc[np.setdiff1d(objects[root.segments], count) + 1, "whole"] = repr(root)
        return table

    def _nodes(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        pixels = np.bincount(self.paint(np.arange(len(self.segments))).ravel())

        def add(node: Node, whole: int | None) -> None:
            ids = np.setdiff1d(self.segment_objects[node.segments] + 1, 0)
            place = {"whole": whole, "object": ids[0] if len(ids) == 1 else None}
            size = pixels[node.segments].sum()
            rows.append({"name": node.name, **place, "pixels": size, "mass": node.mass})
            row = len(rows) - 1
            for part in node.parts:
                add(part, row)

        for root in self.tree:
            add(root, None)
        return rows

    def save(self, path: str | Path) -> None:
        """Write the parse as one file, with its scene and all of its evidence, whole or not at all.

        Parameters
        ----------
        path : str or Path
            The file, which is replaced if it exists.
        """
        from evgram.saved_parses import PARSE

        PARSE.write(self, path)

    @classmethod
    def load(cls, path: str | Path) -> Parse:
        """Return a saved parse. It needs neither the model nor the data, and runs no code.

        Parameters
        ----------
        path : str or Path
            A file that `save` or ``evgram parse --export parses`` wrote.
        """
        from evgram.saved_parses import PARSE

        return PARSE.read(Path(path).expanduser())

    def plot(self, *, ax: Axes | None = None, size: tuple[float, float] | None = None) -> Figure:
        """Return a figure of the image, objects, fusion, labels, ignorance and conflict.

        Parameters
        ----------
        ax, size : optional
            As in `viz.plot_lines`.
        """
        from evgram.viz.scenes import plot_parse

        return plot_parse(self, ax=ax, size=size)

    def plot_sources(
        self, *, ax: Axes | None = None, size: tuple[float, float] | None = None
    ) -> Figure:
        """Return a figure of what each source says.

        Parameters
        ----------
        ax, size : optional
            As in `viz.plot_lines`.
        """
        from evgram.viz.scenes import plot_sources

        return plot_sources(self, ax=ax, size=size)

    def plot_map(
        self, *, ax: Axes | None = None, size: tuple[float, float] | None = None
    ) -> Figure:
        """Return a figure of the map before and after alignment, and of where it is wrong.

        Parameters
        ----------
        ax, size : optional
            As in `viz.plot_lines`.
        """
        from evgram.viz.scenes import plot_map

        return plot_map(self, ax=ax, size=size)

    def _repr_jpeg_(self) -> bytes:
        from evgram.sheet import sheet_jpeg

        return sheet_jpeg(self)

    def __repr__(self) -> str:
        objects, segments = len(self.object_classes), len(self.segments)
        return f"Parse({self.scene.name}: {objects} objects of {segments} segments)"
