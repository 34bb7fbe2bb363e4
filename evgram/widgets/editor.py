"""The widget in which rules are written beside the picture that they change."""

import re
import uuid
from functools import lru_cache
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from evgram.belief.io import without_maths
from evgram.datasets import Dataset
from evgram.experiments.evaluation import fuser
from evgram.files import reading, staged
from evgram.grammar import notation
from evgram.model import Model, interpret
from evgram.parse import Parse
from evgram.scene import Scene
from evgram.text import read_text
from evgram.viz.charts import BAD
from evgram.widgets.viewer import Viewer

START = "# Write a rule on each line, like this but with no #.\n# {}\n"
LINE = 17  # pixels
STYLE = """<style>.{name} textarea {{white-space: pre; font: 12px/{line}px monospace !important;
padding: 0 4px !important; resize: none; background: linear-gradient({colour}, {colour})
0 {top}px / 100% {line}px no-repeat local !important}}</style>"""


class RuleEditor(Viewer):
    """Edit rules beside the picture. The parse, the changed pixels and the score follow.

    Its `model` has the last rules that had no slip.

    Parameters
    ----------
    frames : Scene or Dataset
        What to try the rules on.
    model : Model
        The model to which they are added.
    text : str, optional
        The rules to start with, or ``"common-sense"``.
    path : str or Path, optional
        A file that keeps the text as you type. If it exists, it takes the place of `text`.
    """

    def __init__(
        self,
        frames: Scene | Dataset,
        model: Model,
        text: str | None = None,
        path: str | Path | None = None,
    ) -> None:
        self._open(frames, model, None)
        self.model, self._path = model, path and Path(path).expanduser().absolute()
        saved = self._path and self._path.exists()
        if kept := self._path if saved else text and notation.shipped(text[:99]):
            with reading(kept, "a grammar"):
                text = read_text(kept)
        example = f"shape({notation.spelt(model.classes.names[-1])}) size: over 2000 = 0.9"
        box = {"width": "auto", "height": "250px"}
        self.text = widgets.Textarea(text or START.format(example), layout=box)
        self.text.add_class(f"evgram-{uuid.uuid4().hex}")
        self.slip, self._mark = widgets.HTML(), widgets.HTML(layout={"display": "none"})
        self._fuser, self._parse = lru_cache(2)(self._fuser_of), lru_cache(4)(self._parse_of)
        left = widgets.VBox([self.text, self.slip], layout={"flex": "0 0 47%"})
        right = widgets.VBox([self._screen, self.verdict], layout={"flex": "1 1 0"})
        both = widgets.HBox([left, right], layout={"grid_gap": "8px"})
        self._arrange(self._mark, *self._bars, both)
        self.text.observe(self._edited, "value")
        self._rules: list[str] = []
        self._read()
        self._refresh()

    def _edited(self, _: Any) -> None:
        if self._path:
            with self._showing_errors(), staged(self._path) as scratch:
                scratch.write_text(self.text.value, "utf-8")
        if self._read():
            self._refresh()

    def _read(self) -> bool:
        """Take the text's rules, or mark its slip. Returns whether the rules have changed."""
        lines, line, slip = self.text.value.split("\n"), 0, ""
        rules, before = [x.strip() for x in lines if x.strip()[:1] not in ("", "#")], self._rules
        try:
            grammar = self._model.grammar
            grammar = notation.read(self.text.value, grammar, False) if rules else grammar
            if rules != before:
                self.model, self._rules = self._model.with_grammar(grammar), rules
        except ValueError as error:
            found = re.match(r"line (\d+)", slip := str(error))
            line = int(found[1]) if found else 0
        style = {"line": LINE, "top": LINE * (line - 1), "colour": f"{BAD}44" if line else "#0000"}
        self._mark.value = STYLE.format(name=self.text._dom_classes[-1], **style)
        self.slip.value = slip and without_maths(f'<b style="color:{BAD}">{escape(slip)}</b>')
        return self._rules != before

    def _fuser_of(self, frame: int) -> tuple[Model, Any]:
        model = self._model.at(scene := self._scene(frame))
        return model, fuser(model.cut(scene))

    def _parse_of(self, frame: int, ruled: Model) -> Parse:
        model, fuse = self._fuser(frame)
        return interpret(fuse(model.with_grammar(ruled.grammar)), ruled.grammar)

    def _parses(self) -> tuple[Parse, Parse | None]:
        before = self._parse(self.frame.value, self._model)
        if not self._rules:
            return before, None
        return self._parse(self.frame.value, self.model), before

    def _describe(self) -> None:
        score = self._score(self._before or self.parse)
        said = score and f"With no rule of yours: {score}"
        if self._before:
            changed = f"Your rules change {self._changed():.1%} of the pixels."
            said = f"{changed} {self._score(self.parse)} {said}"
        self._say(said or "You have no rule yet.")
