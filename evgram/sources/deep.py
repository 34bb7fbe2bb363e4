"""The source `deep`: a frozen DINOv2, and small decoders of our own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from evgram.belief import Batch, Consonant, Floats
from evgram.belief.pooling import Discounted
from evgram.scene import Classes, Ints, Scene, Segments, resample
from evgram.scene.segments import MAX_PIXELS
from evgram.sources.dinov2 import BACKBONE, cell_pixels, decode, download, load_backbone, zoom_to
from evgram.sources.familiar import Prototypes
from evgram.sources.things import Things

DEEP = "deep"  # its name as a source


@dataclass(frozen=True, eq=False)
class Deep:
    """Decoders that give each cell of an image a class and, if they learned it, its thing's box."""

    backbone: str  # a name on the Hugging Face Hub, or a folder
    fingerprint: str  # of the backbone that the decoders were trained on
    decoders: tuple[Mapping[str, Floats], ...] = field(repr=False)
    shares: Floats = field(repr=False)  # (decoders, classes) of the cells that each was trained on
    name: str = DEEP
    pixels: int = 0  # to which an image is scaled; 0 for decoders of formats 3 and 4
    things: tuple[int, ...] = ()  # the classes whose boxes the decoders give
    prototypes: Prototypes | None = None  # `last_layer` of some labelled patches

    def tokens(self, scene: Scene) -> NDArray[np.int8]:
        """Run the backbone on one scene: (rows, columns, features)."""
        backbone = load_backbone(self.backbone)
        if backbone.fingerprint != self.fingerprint:
            raise ValueError(
                f"{self.backbone} has other weights than the DINOv2 that this model was trained "
                "on. Name that one as the backbone, or train again."
            )
        shrunk = scene.shrunk_shape(MAX_PIXELS)[0] / scene.shape[0]
        return backbone.tokens(
            scene.image, zoom_to(self.pixels, scene.shape) if self.pixels else shrunk
        )

    def outputs(self, scene: Scene, tokens: NDArray[np.int8]) -> Floats:
        """Run the decoders: (decoders, outputs, cell rows, cell columns)."""
        pixels = cell_pixels(scene.image, tokens)
        return np.array([decode(layers, tokens, pixels) for layers in self.decoders])

    def remoteness(self, known: Prototypes, tokens: NDArray[np.int8], outputs: Floats) -> Floats:
        """Two signs that a cell is of no known class: (2, cell rows, cell columns).

        Those are the log of its squared distance to the nearest prototype, and its highest logit,
        which is a weight of evidence (Denœux 2019).
        """
        logs = np.log(known.angles(last_layer(tokens)) + 1e-3).reshape(tokens.shape[:2])
        strongest = outputs[:, : self.shares.shape[1]].max(axis=1).mean(axis=0)
        return np.array([cv2.resize(logs, strongest.shape[::-1]), strongest])

    def at(self, scene: Scene) -> Decoded | Undivided:
        """Run the networks on one scene."""
        outputs, unknown = self.outputs(scene, tokens := self.tokens(scene)), None
        if known := self.prototypes:
            logs, strongest = self.remoteness(known, tokens, outputs)
            unknown = known.reach.unknown(np.exp(logs - known.sway * strongest))
        if not self.pixels:
            return Undivided(self, np.moveaxis(softmax(outputs, axis=1), (0, 1), (2, 3)), unknown)
        # Each decoder saw its own shares of the classes. Make them all the mean shares.
        shifts = np.log(self.shares.mean(axis=0) / self.shares, dtype=np.float32)[..., None, None]
        classes, shape = self.shares.shape[1], scene.shrunk_shape(MAX_PIXELS)
        probabilities = softmax(outputs[:, :classes] + shifts, axis=1).mean(axis=0)
        boxes = np.moveaxis(outputs[:, classes:].mean(axis=0), 0, 2)
        return Decoded(self, np.moveaxis(probabilities, 0, 2).copy(), boxes, shape, unknown=unknown)

    def evidence(self, segments: Segments, classes: Classes) -> Batch:
        return self.at(segments.original).evidence(segments, classes)

    def regions(self, scene: Scene) -> Ints:
        seen = self.at(scene) if self.pixels else None
        return seen.regions(scene) if isinstance(seen, Decoded) else np.zeros((1, 1), int)

    def only(self, decoder: int) -> Deep:
        """The source with one decoder. Decoder k has never seen fold k."""
        known = self.prototypes and self.prototypes.without(decoder)
        decoders, shares = (self.decoders[decoder],), self.shares[[decoder]]
        return replace(self, decoders=decoders, shares=shares, prototypes=known)


@dataclass(frozen=True, eq=False)
class Decoded:
    """What `Deep` saw in one scene. It is a source for that scene alone."""

    deep: Deep
    cells: Floats  # (rows, columns, classes) probabilities
    boxes: Floats  # (rows, columns, `BOX` or 0)
    shape: tuple[int, int]  # of the scene as it is parsed
    detected: tuple[tuple[int, Floats], ...] = ()  # a detector's classes and boxes, from `lend`
    unknown: Floats | None = None  # (rows, columns) the mass on Ω

    @property
    def name(self) -> str:
        return self.deep.name

    @cached_property
    def probabilities(self) -> Floats:
        """The `cells`, weighed by the `things`, and smoothly enlarged to `shape`."""
        cells = self.cells.copy()
        cells[..., self.deep.things] *= self.things.support(self.deep.things)
        parts = np.array_split(cells, -(-cells.shape[2] // 128), axis=2)  # OpenCV's limit
        scaled = [cv2.resize(part, self.shape[::-1]) for part in parts]
        return np.asarray(scaled[0] if len(parts) == 1 else np.dstack(scaled))

    @cached_property
    def labels(self) -> Ints:
        return self.probabilities.argmax(axis=2)

    @cached_property
    def numbers(self) -> Ints:
        """Each pixel's thing, or 0."""
        return self.things.at(self.labels)

    @cached_property
    def things(self) -> Things:
        given = {c: [box for own, box in self.detected if own == c] for c in self.deep.things}
        boxes = {c: np.reshape(found, (-1, 4)).T for c, found in given.items()}
        return Things.of(self.cells, self.boxes, boxes)

    def evidence(self, segments: Segments, classes: Classes) -> Batch:
        """The probabilities on balanced classes, as a consonant mass function."""
        contour = segments.mean(self.probabilities) / self.deep.shares.mean(axis=0)
        return _masses(contour, self.unknown, segments, classes)

    def links(self, segments: Segments, classes: Classes) -> Floats:
        return self.things.links(self.groups(segments)[segments.edges.T])

    def groups(self, segments: Segments) -> Ints:
        """The thing that holds most of each segment, or 0."""
        things, count = resample(self.numbers, segments.ids.shape), len(self.things.scores)
        pairs, sizes = np.unique((segments.ids * count + things)[things > 0], return_counts=True)
        groups, (segment, thing) = np.zeros(len(segments), int), np.divmod(pairs, count)
        most = (2 * sizes > segments.area[segment]) & (segment < len(segments) - segments.masked)
        groups[segment[most]] = thing[most]
        return groups

    def regions(self, scene: Scene) -> Ints:
        """The borders between its classes and between its things."""
        return np.where(self.numbers, self.numbers + self.cells.shape[2], self.labels)


@dataclass(frozen=True, eq=False)
class Undivided:
    """What the decoders of formats 3 and 4 saw in one scene. Each judges whole segments."""

    deep: Deep
    each: Floats  # (rows, columns, decoders, classes) probabilities
    unknown: Floats | None  # (rows, columns) the mass on Ω
    name: str = DEEP

    @property
    def cells(self) -> Floats:
        return self.each.mean(axis=2)

    def evidence(self, segments: Segments, classes: Classes) -> Batch:
        means = segments.mean(self.each.reshape(*self.each.shape[:2], -1))
        balanced = means.reshape(-1, *self.deep.shares.shape) / self.deep.shares
        contour = (balanced / balanced.sum(axis=2, keepdims=True)).mean(axis=1)
        return _masses(contour, self.unknown, segments, classes)


def last_layer(tokens: NDArray[np.int8]) -> NDArray[np.int8]:
    """The last of the backbone's three layers, which says most of what a patch is: (patches, n)."""
    return np.hsplit(tokens.reshape(-1, tokens.shape[2]), 3)[-1]


def _masses(contour: Floats, unknown: Floats | None, segments: Segments, classes: Classes) -> Batch:
    masses = Consonant(classes.frame, contour / contour.max(axis=1, keepdims=True))
    if unknown is None:
        return masses
    return Discounted(masses, segments.mean(unknown[..., None])[:, 0].clip(0, 1))


def fetch_weights(sources: Iterable[object]) -> None:
    """Download what these sources need now: once, in view, and not in each of many workers."""
    if any(isinstance(one, Deep) and one.backbone == BACKBONE for one in sources):
        download()
