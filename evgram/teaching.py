"""Teaching classes by pointing at pixels, with no training run."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from evgram import baselines
from evgram._keys import image_key
from evgram.belief import Floats
from evgram.datasets import Dataset
from evgram.files import reading, staged
from evgram.grammar import Grammar
from evgram.model import Method, Model, ask
from evgram.parse import Parse
from evgram.scene import VOID, Classes, Scene, Segments
from evgram.scene.classes import usual_class
from evgram.sources.base import UNNAMED, Answer
from evgram.sources.taught import TAUGHT, Taught, describe
from evgram.text import plain, quote, read_text, split, unquote

__all__ = ["Teaching"]

FORMAT = 1  # of the file of lessons
MAX_STROKE, MAX_EXAMPLES = 12, 3000  # segments that one lesson gives, and that all do
# To overrule a model near the examples, and only there.
FIRM: dict[str, Any] = {"weight": 12, "power": 4}
SURE = 0.5  # a saved label has less ignorance than this


class Lesson(NamedTuple):
    frame: str
    image: str  # its checksum, so that another picture of that name does not count
    pixels: list[list[int]]  # rows and columns
    names: list[str]  # the pixels are of one of these classes
    was: str  # what the model called them: a new class is split from this one


class _Look(NamedTuple):
    """What no lesson changes in a frame."""

    model: Model  # the first one, for this frame alone
    segments: Segments
    features: Floats  # a row for each segment
    image: str  # its checksum


class Teaching:
    """Name pixels, and get a model that carries those names to all that looks alike.

    `eg.widgets.Teacher` does this with a mouse.

    Parameters
    ----------
    frames : Scene or Dataset
        The pictures to teach on. They need no labels.
    model : Model or sequence of str
        The model to correct, or two or more classes for a `Model.blank`.
    path : str or Path, optional
        A file that keeps the lessons as they are given. Those that it already has are learned.
    deep : bool
        Whether likeness is that of DINOv2's features, which are downloaded once. If not, it is that
        of colour, roughness and place, which hardly carries to other frames.

    Examples
    --------
    >>> import evgram as eg
    >>> teaching = Teaching(eg.datasets.load("street")[0], ["up", "down"], deep=False)
    >>> teaching.teach(0, [(5, 620)], "up")
    >>> teaching.teach(0, [(360, 620)], "asphalt")
    >>> teaching.parse(0).label_at(350, 600)
    'asphalt'
    """

    def __init__(
        self,
        frames: Scene | Dataset,
        model: Model | Sequence[str],
        path: str | Path | None = None,
        deep: bool = True,
    ) -> None:
        self.frames = Dataset.of([frames]) if isinstance(frames, Scene) else frames
        model = model if isinstance(model, Model) else Model.blank(model)
        if TAUGHT in model.source_names:
            raise ValueError("This model is taught already. Go on from its file of lessons.")
        self._first, self._deep = model.without(*{UNNAMED} & {*model.source_names}), deep
        self.path = path and Path(path).expanduser().absolute()
        self._look, self._with_classes = lru_cache(3)(self._look), lru_cache(8)(self._with_classes)  # type: ignore[method-assign]
        self._answers = lru_cache(3)(self._answers)  # type: ignore[method-assign]
        places, kept = {name: n for n, name in enumerate(self.frames.names)}, self._stored()
        found = {}
        for n in sorted(range(len(kept)), key=lambda n: kept[n].frame):  # so each is read once
            frame = places.get(kept[n].frame)
            if frame is not None and self._look(frame).image == kept[n].image:
                found[n] = self._examples_at(frame, kept[n].pixels)
        self.lessons = [kept[n] for n in sorted(found)]
        self._examples = [found[n] for n in sorted(found)]

    def teach(
        self, frame: int, pixels: Iterable[Sequence[int]], names: str | Sequence[str]
    ) -> None:
        """Say what some pixels are.

        Parameters
        ----------
        frame : int
            The frame's position.
        pixels : iterable of (row, column)
            One click, or the path of a stroke.
        names : str or sequence of str
            A class, new or old, or a set such as "road or sidewalk".
        """
        classes = self._with_classes(self._news(self.lessons)).classes
        known = {plain(name): name for name in classes.names}
        if isinstance(names, str):
            whole = plain(names) in known
            names = [names] if whole else [*map(unquote, split(names, r"\s+or\s+|,"))]
        if not (names and all(plain(name) and name.isprintable() for name in names)):
            raise ValueError('Give a class, such as "road", or a set, such as "road or sidewalk".')
        names = [*dict.fromkeys(known.setdefault(plain(name), name.strip()) for name in names)]
        points = [[int(row), int(column)] for row, column in pixels]
        examples = self._examples_at(frame, points)
        if len(examples) + sum(map(len, self._examples)) > MAX_EXAMPLES:
            raise ValueError(f"That is past the limit of {MAX_EXAMPLES} examples. Train a model.")
        look, was = self._look(frame), self._first.classes.names[0]
        if not self._is_blank and not {*names} <= {*self._first.classes.names}:
            contour = look.model.fuse(look.segments).masses.contour()
            best = contour[_segments_at(look.segments, points)]
            was = look.model.classes.names[best.sum(axis=0).argmax()]
        lesson = Lesson(self.frames.names[frame], look.image, points, names, was)
        self._with_classes(self._news([*self.lessons, lesson]))  # it may refuse a new class
        self._store([*self._stored(), lesson])
        self.lessons.append(lesson)
        self._examples.append(examples)

    def undo(self) -> None:
        """Forget the last lesson, if there is one."""
        if self.lessons:
            kept = self._stored()[::-1]
            if self.lessons[-1] in kept:
                kept.remove(self.lessons[-1])
            self._store(kept[::-1])
            del self.lessons[-1], self._examples[-1]

    @property
    def model(self) -> Model:
        """The model with all the lessons, as its source ``taught``. It can be saved."""
        model = self._with_classes(news := self._news(self.lessons))
        if not self.lessons:
            return model
        sets = [np.isin(model.classes.names, lesson.names) for lesson in self.lessons]
        named = np.repeat(sets, [*map(len, self._examples)], axis=0)
        novel = [model.classes.frame.index(name) for name, _ in news if not self._is_blank]
        taught = Taught(np.vstack(self._examples), named, (*novel,), self._deep)
        return model.with_source(taught if self._is_blank else replace(taught, **FIRM), 1)

    def parse(self, frame: int, method: Method = "evidential") -> Parse:
        """Return the `model`'s parse of a frame. All that no lesson changes is worked out once.

        Parameters
        ----------
        frame : int
            The frame's position.
        method : str
            As in `Model.parse`.
        """
        model, look = self.model, self._look(frame)
        answers = self._answers(frame, self._news(self.lessons))
        if isinstance(taught := model.sources[-1], Taught):
            answers = *answers, Answer(TAUGHT, taught.judge(look.features, model.classes))
        fusion = replace(model, sources=answers).fuse(look.segments)
        return baselines.choose(model, method)(fusion)

    def save_labels(self, folder: str | Path) -> None:
        """Write the frames that have lessons, and the model's labels, for `evgram train`.

        A pixel whose ignorance is 0.5 or more is void.

        Parameters
        ----------
        folder : str or Path
            A new folder. It gets `images/`, `labels/` and `classes.txt`.
        """
        if (folder := Path(folder).expanduser()).exists():
            raise FileExistsError(f"{folder} exists. Choose a new folder.")
        if not (taught := {lesson.frame for lesson in self.lessons}):
            raise ValueError("Nothing is taught yet.")
        for frame, name in ((n, x) for n, x in enumerate(self.frames.names) if x in taught):
            parse, file = self.parse(frame), re.sub(r"[^\w. -]", "_", name) + ".png"
            labels = np.where(parse.ignorance < SURE, parse.labels, VOID)
            for kind, pixels in ("images", parse.scene.image), ("labels", labels):
                with staged(folder / kind / file) as scratch:
                    Image.fromarray(pixels).save(scratch)
        lines = (
            f"{n} {quote(x.name)} {x.hex} {('stuff', 'thing')[x.thing]} {x.place}"
            for n, x in enumerate(self.model.classes)
        )
        title = "# The labels are a model's, which was taught by clicks."
        (folder / "classes.txt").write_text("\n".join([title, *lines, ""]), "utf-8")

    @property
    def _is_blank(self) -> bool:
        """Whether nothing in the first model speaks of its classes by name."""
        first = self._first
        return first.trained_on == "nothing" and not (first.added or first.grammar.written)

    def _news(self, lessons: Sequence[Lesson]) -> tuple[tuple[str, str], ...]:
        """Each new class, and the class that it is split from."""
        news = dict[str, str]()
        for lesson in lessons:
            for name in (x for x in lesson.names if x not in self._first.classes.names):
                news.setdefault(name, lesson.was)
        return (*news.items(),)

    def _with_classes(self, news: tuple[tuple[str, str], ...], model: Model | None = None) -> Model:
        model = model or self._first
        for name, was in news:
            new = usual_class(name, len(model.classes))
            if self._is_blank:
                classes = Classes((*model.classes, new))
                model = replace(model, grammar=Grammar(classes, weights=model.grammar.weights))
            else:
                old = model.classes.members[model.classes.frame.index(was)]
                model = model.refine(was, [old, replace(old, name=name, colour=new.colour)])
        return model

    def _look(self, frame: int) -> _Look:
        seen = self._first.at(scene := self.frames[frame])
        segments = seen.cut(scene)
        return _Look(seen, segments, describe(segments, self._deep), image_key(scene))

    def _answers(self, frame: int, news: tuple[tuple[str, str], ...]) -> tuple[Answer, ...]:
        look = self._look(frame)
        model = self._with_classes(news, look.model)
        return tuple(ask(source, look.segments, model.grammar) for source in model.sources)

    def _examples_at(self, frame: int, pixels: Sequence[Sequence[int]]) -> Floats:
        look = self._look(frame)
        touched = [*dict.fromkeys(_segments_at(look.segments, pixels).tolist())]
        return look.features[touched[:: -(-len(touched) // MAX_STROKE)]]

    def _stored(self) -> list[Lesson]:
        """The file is read for each change, as it may also hold lessons about other pictures."""
        if not (self.path and self.path.exists()):
            return []
        with reading(self.path, "a file of lessons"):
            if (content := json.loads(read_text(self.path)))["format"] > FORMAT:
                raise ValueError("it is from a newer evgram. Upgrade evgram.")
            return [Lesson(**lesson) for lesson in content["lessons"]]

    def _store(self, lessons: Sequence[Lesson]) -> None:
        if self.path:
            with staged(self.path) as scratch:
                content = {"format": FORMAT, "lessons": [one._asdict() for one in lessons]}
                scratch.write_text(json.dumps(content), "utf-8")


def _segments_at(segments: Segments, pixels: Sequence[Sequence[int]]) -> Any:
    shape, points = segments.original.shape, np.reshape(pixels, (-1, 2))
    if not len(points) or (points < 0).any() or (points >= shape).any():
        raise ValueError(f"Give pixels inside the image's {shape[0]} rows and {shape[1]} columns.")
    return segments._at(*points.T)
