"""The viewer that browses frames, zooms, and switches among the views of a parse."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from html import escape
from typing import Any

import cv2
import ipywidgets as widgets
import numpy as np
from ipyevents import Event

from evgram.belief.io import without_maths
from evgram.datasets import Dataset
from evgram.experiments.evaluation import Scored
from evgram.experiments.metrics import iou, mean
from evgram.model import Model
from evgram.parse import Parse
from evgram.scene import VOID, Classes, Ints, Scene, nearest
from evgram.sheet import Pixels, heat, objects_view, tint
from evgram.viz.beliefs import class_colours
from evgram.viz.charts import BETWEEN, CHANGES
from evgram.viz.scenes import changes
from evgram.widgets.live import Panel, jpeg, look, row

VIEWS = "image", "labels", "objects", "truth", "ignorance", "conflict", "changes"
MOVES = {"◀": (0, -1), "▲": (-1, 0), "▼": (1, 0), "▶": (0, 1)}
WIDTH = 1000  # pixels along the picture's longer side
THUMBNAILS, THUMBNAIL = 7, (96, 36)  # how many are shown, and the columns and rows of each
SCALES = {
    "ignorance": "From black (0) to yellow (1): the evidence fits more than one class.",
    "conflict": "From black (0) to yellow (1): the sources speak against the label.",
    "objects": "Each thing has a colour. Stuff is grey, and what is unknown is striped.",
    "image": "",
}


class Viewer(Panel):
    """Browse frames, zoom, and see each one's labels, objects, truth, ignorance and conflict.

    Parameters
    ----------
    frames : Scene, Dataset or Parse
        What to show. A frame is parsed when you open it.
    model : Model, optional
        The model that parses them. A `Parse` needs none.
    chart : sequence of float, optional
        A number for each frame, such as its score. They are drawn as bars, each of which opens its
        frame.
    """

    def __init__(
        self,
        frames: Scene | Dataset | Parse,
        model: Model | None = None,
        chart: Sequence[float] | None = None,
    ) -> None:
        self._open(frames, model, chart)
        self._arrange(*self._bars, self._screen, self.verdict)
        self._refresh()

    def _open(
        self, frames: Scene | Dataset | Parse, model: Model | None, chart: Sequence[float] | None
    ) -> None:
        """Make the controls. A subclass arranges them with its own, and then draws."""
        super().__init__()
        if model is None and not isinstance(frames, Parse):
            raise TypeError("Give a model to parse the frames with, or give a Parse.")
        self._given = frames if isinstance(frames, Parse) else None
        frames = frames.scene if isinstance(frames, Parse) else frames
        self.frames = Dataset.of([frames]) if isinstance(frames, Scene) else frames
        self._model: Any = model
        owner: Any = self._given or model
        self._classes = owner.classes
        self._true_classes: Any = self.frames.classes or self._classes
        self._scene = lru_cache(2)(self.frames.__getitem__)
        self._thumbnail = lru_cache(64)(self._small)
        self._plain = lru_cache(2)(lambda n: self._given or self._model.parse(self._scene(n)))
        self.pixel: tuple[int, int] | None = None  # the row and column that were clicked last
        self._middle = np.array([0.5, 0.5])  # of the picture, as shares of the image's sides

        self.view = widgets.ToggleButtons(options=VIEWS, value="labels")
        self.zoom = widgets.Dropdown(options=[1, 2, 4, 8, 16], description="zoom", **look(8))
        self.frame = widgets.IntSlider(max=len(self.frames) - 1, description="frame", **look(15))
        self.frame.continuous_update, self._key = False, widgets.HTML()
        small = {"width": "26px", "padding": "0"}
        arrows = [widgets.Button(description=x, layout=small) for x in MOVES]
        for arrow in arrows:
            arrow.on_click(lambda button: self._pan(*MOVES[button.description]))
        self._strip = widgets.Image(format="jpeg", layout={"align_self": "flex-start"})
        self._bars = [row(self.view, self.zoom, widgets.HBox(arrows))]
        self._bars += [row(self.frame, self._strip)] * (len(self.frames) > 1)
        self.picture.layout.max_height, self.picture.layout.max_width = "260px", "100%"
        self._screen = widgets.VBox([self.picture, self._key])
        self._events = list[Event]()
        self._listen(self.picture, ["click"], self._clicked)
        self._listen(self._strip, ["click"], self._chosen)
        if chart is not None:
            self._bars.append(self._chart(np.asarray(chart, float)))
        self._follow(self.view)
        self.zoom.observe(self._zoomed, "value")
        self.frame.observe(self._turned, "value")

    def _listen(
        self, image: widgets.Image, kinds: list[str], call: Callable, wait: int = 0
    ) -> None:
        event = Event(source=image, watched_events=kinds, prevent_default_action=True, wait=wait)
        event.on_dom_event(call)
        self._events.append(event)

    def _parses(self) -> tuple[Parse, Parse | None]:
        """The parse to show, and the one with which the view "changes" compares it."""
        return self._plain(self.frame.value), None

    def _describe(self) -> None:
        """Say in words what the picture shows."""
        said = f"{self.parse.scene.name}. {self._score(self.parse)}"
        if self.pixel:
            said += " Row {}, column {}: ".format(*self.pixel) + self.parse.label_at(*self.pixel)
        self._say(said)

    def _render(self) -> np.ndarray:
        self.parse, self._before = self._parses()
        shape = np.array(self.parse.scene.shape)
        span = np.maximum(shape // self.zoom.value, 1)
        first = (self._middle * shape - span / 2).round().clip(0, shape - span).astype(int)
        self._middle, size = (first + span / 2) / shape, (shape * WIDTH // shape.max()).clip(1)
        # The image's row and column under each of the picture's.
        self._rows, self._columns = (first[k] + nearest(span[k], size[k]) for k in (0, 1))
        part = self.parse.scene.image[first[0] :, first[1] :][: span[0], : span[1]]
        picture, key = self._picture(cv2.resize(part, size[::-1], interpolation=cv2.INTER_AREA))
        for point, colour in self._marks():
            v, u = ((np.add(point, 0.5) - first) * size / span).astype(int).tolist()
            for radius, ink in (7, (0, 0, 0)), (6, (255, 255, 255)), (4, colour):
                cv2.circle(picture, (u, v), radius, ink, -1, cv2.LINE_AA)
        self._key.value = without_maths(key)
        self._describe()
        if len(self.frames) > 1:
            self._draw_strip()
        return picture

    def _marks(self) -> list[tuple[Sequence[int], Any]]:
        """The pixels that get a dot, each with its colour."""
        return [(self.pixel, (255, 220, 0))] if self.pixel else []

    def _shown(self, values: Any) -> Any:
        """The part of a map that is in view, at the picture's size. It may be a scaled-down map."""
        rows, columns = map(nearest, values.shape, self.parse.scene.shape)
        return values.take(rows[self._rows], axis=0).take(columns[self._columns], axis=1)

    def _picture(self, image: Any) -> tuple[Pixels, str]:
        """The chosen view, and its key as HTML."""
        parse, view, truth = self.parse, self.view.value, self._truth
        ids = self._shown(parse.segments.ids)
        if view in ("ignorance", "conflict"):
            values = getattr(parse, f"segment_{view}")[ids]
            return tint(image, np.asarray(heat(values))), SCALES[view]
        if view in SCALES:
            return objects_view(parse, image, ids) if view == "objects" else image, SCALES[view]
        if view == "labels":
            return _painted(image, parse.segment_labels[ids], parse.classes)
        if view == "truth" and truth is not None:
            return _painted(image, self._shown(truth), self._true_classes)
        if view == "changes" and (before := self._before):
            old, new = self._shown(self._renamed(before)), parse.segment_labels[ids]
            if truth is None:
                return changes(image, old, new, None), _key({"changed": BETWEEN})
            scored = Scored.of(self._true_classes, parse.classes)
            right = scored.from_truth[self._shown(truth)]
            right = np.where(right < len(scored.names), right, VOID)
            return changes(image, _scored(scored, old), _scored(scored, new), right), _key(CHANGES)
        return image, "This frame has no true labels." if view == "truth" else "Nothing is changed."

    @property
    def _truth(self) -> Any:
        return self.parse.scene.labels if self._true_classes else None

    def _score(self, parse: Parse) -> str:
        """The accuracy and the mean IoU in a sentence, if the frame has true labels."""
        if (truth := self._truth) is None:
            return ""
        scored = Scored.of(self._true_classes, parse.classes)
        count = len(scored.names)
        pairs = scored.from_truth[truth] * (count + 1) + _scored(scored, parse.labels)
        counts = np.bincount(pairs.ravel(), minlength=(count + 1) ** 2).reshape(count + 1, -1)
        counts[count] = 0  # what is void is not scored
        right, overlap = np.trace(counts) / max(counts.sum(), 1), mean(iou(counts)[:count])
        return f"{right:.1%} is right, and the mean IoU is {100 * overlap:.1f}."

    def _changed(self) -> float:
        """The share of the pixels whose label is not that of the parse before."""
        return float(np.mean(self.parse.labels != self._renamed(self._before or self.parse)))

    def _renamed(self, other: Parse) -> Ints:
        """Another parse's labels, as indices into this one's classes."""
        index = {x: n for n, x in enumerate(self.parse.classes.names)}
        table = np.full(VOID + 1, VOID, np.uint8)
        table[: len(other.classes)] = [index.get(name, VOID) for name in other.classes.names]
        return table[other.labels]

    def _at(self, event: dict[str, Any]) -> tuple[int, int]:
        """The image's pixel under the mouse."""
        v, u = event["dataY"], event["dataX"]
        return int(self._rows.take(v, mode="clip")), int(self._columns.take(u, mode="clip"))

    def _clicked(self, event: dict[str, Any]) -> None:
        self._select(*self._at(event))

    def _select(self, row: int, column: int) -> None:
        self.parse.segment_at(row, column)  # refuses a pixel outside the image
        self.pixel = row, column
        self._refresh()

    def _zoomed(self, _: Any) -> None:
        if self.pixel:
            self._middle = np.divide(self.pixel, self.parse.scene.shape)
        self._refresh()

    def _pan(self, down: int, right: int) -> None:
        self._middle = self._middle + np.array([down, right]) / self.zoom.value / 2
        self._refresh()

    def _turned(self, _: Any) -> None:
        self.pixel = None
        self._refresh()

    @property
    def _near(self) -> range:
        """The frames that have thumbnails."""
        first = max(min(self.frame.value - THUMBNAILS // 2, len(self.frames) - THUMBNAILS), 0)
        return range(len(self.frames))[first:][:THUMBNAILS]

    def _small(self, frame: int) -> Any:
        image = (self._scene(frame) if frame == self.frame.value else self.frames[frame]).image
        return cv2.resize(image, THUMBNAIL, interpolation=cv2.INTER_AREA)

    def _draw_strip(self) -> None:
        def shown(frame: int) -> Any:
            pixels = self._thumbnail(frame)
            return pixels if frame == self.frame.value else pixels // 2 + 127

        self._strip.value = jpeg(np.hstack([*map(shown, self._near)]))

    def _chosen(self, event: dict[str, Any]) -> None:
        self.frame.value = self._near[0] + event["dataX"] // THUMBNAIL[0]

    def _chart(self, values: Any) -> widgets.Image:
        if values.shape != (len(self.frames),) or not np.isfinite(values).all():
            raise ValueError(f"The chart needs a number for each of the {len(self.frames)} frames.")
        frames = nearest(len(values), max(880, len(values)))
        heights = 2 + 22 * (values - values.min()) / (np.ptp(values) or 1)
        bars = np.arange(24)[::-1, None] < heights[frames]
        colours = np.where(frames[:, None] % 2, (42, 120, 194), (85, 150, 215))
        pixels = np.where(bars[..., None], colours, 255).astype(np.uint8)
        chart = widgets.Image(value=jpeg(pixels), format="jpeg").add_class("evgram-chart")

        def open_frame(event: dict[str, Any]) -> None:
            self.frame.value = int(frames.take(event["dataX"], mode="clip"))

        self._listen(chart, ["click"], open_frame)
        return chart


def _scored(scored: Scored, labels: Ints) -> Ints:
    """A model's labels as the classes that are scored. One that is void counts as wrong."""
    return np.append(scored.from_model, len(scored.names)).take(labels, mode="clip")


def _painted(image: Pixels, labels: Ints, classes: Classes) -> tuple[Pixels, str]:
    seen = np.bincount(labels.ravel(), minlength=VOID + 1) > 0
    key = class_colours(one for n, one in enumerate(classes) if seen[n])
    picture = np.where((labels == VOID)[..., None], image, tint(image, classes.palette[labels]))
    return picture, _key(key) + " What has no label is not tinted." * bool(seen[VOID])


def _key(colours: dict[str, str]) -> str:
    mark = '<span style="white-space:nowrap"><span style="color:{}">■</span> {}</span>'
    return " &nbsp;".join(mark.format(colour, escape(name)) for name, colour in colours.items())
