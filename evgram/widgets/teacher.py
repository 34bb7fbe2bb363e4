"""The widget in which classes are taught by clicking and painting."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np

from evgram.datasets import Dataset
from evgram.model import Model
from evgram.parse import Parse
from evgram.scene import Scene
from evgram.teaching import Teaching
from evgram.widgets.live import look, row
from evgram.widgets.viewer import Viewer

STEP = 4  # pixels of the image between the points of a stroke


class Teacher(Viewer):
    """Name a class, and click or paint where it is. The labels follow at once.

    Its `teaching` has the lessons, and ``teaching.model`` parses other frames.

    Parameters
    ----------
    frames, model : Scene or Dataset, and Model or sequence of str
        As in `evgram.teaching.Teaching`.
    path : str or Path or None
        The file that keeps the lessons over a restart. A saved model and labels go beside it.
    deep : bool
        As in `evgram.teaching.Teaching`.
    """

    def __init__(
        self,
        frames: Scene | Dataset,
        model: Model | Sequence[str] = ("road", "sky"),
        path: str | Path | None = "evgram-lessons.json",
        deep: bool = True,
    ) -> None:
        self.teaching = Teaching(frames, model, path, deep)
        self._open(frames, model if isinstance(model, Model) else Model.blank(model), None)
        if self.frames.classes is None and not isinstance(model, Model):
            self._true_classes = None  # any true labels are of other classes than the user's
        hint = "a class, or a set: road or sidewalk"
        self.name = widgets.Combobox(description="This is", placeholder=hint, **look(24))
        buttons = {
            "Undo": self._undo,
            "Save the model": self._save_model,
            "Save labels": self._save_labels,
        }
        self.buttons = {x: widgets.Button(description=x, layout={"width": "auto"}) for x in buttons}
        for text, button in self.buttons.items():
            button.on_click(lambda _, call=buttons[text]: self._try(call))
        self.picture.layout.max_height = "380px"
        naming = row(self.name, *self.buttons.values())
        self._arrange(naming, *self._bars, self._screen, self.verdict)
        self._listen(self.picture, ["mousedown", "mouseup", "mouseleave"], self._pressed)
        self._listen(self.picture, ["mousemove"], self._dragged, wait=30)
        self._stroke = list[tuple[int, int]]()
        # The state, its parse, and the parse before.
        self._last: tuple[Any, Parse, Parse | None] | None = None
        self._refresh()

    def _parses(self) -> tuple[Parse, Parse | None]:
        state = self.frame.value, [*self.teaching.lessons]
        if not self._last or self._last[0] != state:
            before = self._last[1] if self._last and self._last[0][0] == state[0] else None
            self._last = state, self.teaching.parse(state[0]), before
        self.name.options = self._last[1].classes.names
        return self._last[1:]

    def _marks(self) -> list[tuple[Sequence[int], Any]]:
        colours = {one.name: one.colour for one in self.parse.classes}
        own = (one for one in self.teaching.lessons if one.frame == self.parse.scene.name)
        return [
            (x, np.mean([*map(colours.get, one.names)], axis=0).tolist())
            for one in own
            for x in one.pixels[::3]
        ]

    def _describe(self) -> None:
        if not (lessons := len(self.teaching.lessons)):
            self._say("Type a name, and then click or paint where that is.")
            return
        parse, segments = self.parse, self.parse.segments
        doubt = parse.segment_ignorance * (parse.segment_objects >= 0)
        for _ in range(3):  # a wide patch of doubt, and not a speck
            doubt = segments.neighbourhood @ doubt
        column, row = (segments.centre[doubt.argmax()] * segments.zoom).astype(int).tolist()
        mean = np.average(parse.segment_ignorance, weights=segments.area)
        self._say(
            f"{lessons} lesson{'s' * (lessons > 1)}. {self._score(parse)} The mean ignorance is "
            f"{mean:.2f}. Its view shows where to click next, as at row {row}, column {column}."
        )

    def _clicked(self, event: dict[str, Any]) -> None:
        """A click is a stroke of one point, and has been taught by now."""

    def _pressed(self, event: dict[str, Any]) -> None:
        if event["type"] == "mousedown":
            self._stroke = [self._at(event)] * (event["button"] == 0)
        elif self._stroke:
            corners, self._stroke = [*self._stroke, self._at(event)], []
            lines = (
                np.linspace(a, b, np.abs(np.subtract(a, b)).max() // STEP + 1)
                for a, b in pairwise(corners)
            )
            points = [*dict.fromkeys(map(tuple, np.vstack([*lines]).round().astype(int).tolist()))]
            self._try(lambda: self._teach(points))

    def _dragged(self, event: dict[str, Any]) -> None:
        if self._stroke:
            self._stroke.append(self._at(event))

    def _try(self, call: Any) -> None:
        """A user's slip, such as a click with no name, is only shown."""
        with suppress(ValueError, OSError), self._showing_errors():
            call()

    def _teach(self, points: list[tuple[int, int]]) -> None:
        self.teaching.teach(self.frame.value, points, self.name.value)
        self.pixel = points[-1]
        self._refresh()

    def _undo(self) -> None:
        self.teaching.undo()
        self._refresh()

    def _save_model(self) -> None:
        self.teaching.model.save(path := self._new("evgram-taught{}.npz"))
        self._say(f"Wrote {path}. Give it to `evgram parse --model`, or to `eg.Model.load`.")

    def _save_labels(self) -> None:
        self.teaching.save_labels(path := self._new("evgram-labels{}"))
        self._say(f"Wrote {path}. With three frames or more, `evgram train` learns from it.")

    def _new(self, name: str) -> Path:
        """A path that is not in use yet."""
        folder = self.teaching.path.parent if self.teaching.path else Path.cwd()
        paths = (folder / name.format(f"-{n}" * (n > 1)) for n in count(1))
        return next(path for path in paths if not path.exists())
