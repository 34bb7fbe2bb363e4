"""Parsing a dataset into a folder. A run can be killed at any point, and then resumed."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evgram import baselines
from evgram._cache import CODE_HASH, digest, timed
from evgram._keys import folders_key, image_key, model_key
from evgram._parallel import Jobs, Workers
from evgram.datasets import Dataset, Entry
from evgram.drives.clip import Clip, Window, is_drive, is_timed, usual_step, window
from evgram.drives.video import write_video
from evgram.experiments.exports import (
    CITYSCAPES,
    COCO,
    EXPORTS,
    FORMATS,
    cityscapes_ids,
    coco_categories,
    coco_entries,
)
from evgram.experiments.folders import OBJECTS, VIDEO, VIDEO_FILE, Folder, kinds_of, open_folder
from evgram.files import staged
from evgram.grammar import Annealing
from evgram.model import Method, Model
from evgram.parse import UNLIKE
from evgram.scene.images import read_indices
from evgram.sources.base import TIME

TOGETHER = 48  # frames of a drive in a row for one worker, which must also fuse those at each end


class Outcome(NamedTuple):
    out: Path
    resumed: int
    failed: Mapping[str, str]


class _Task(NamedTuple):
    name: str
    place: int  # in the drive
    frames: Window
    done: str | None  # the key of the result that the folder already has for this frame


def _describe(source: Any) -> dict[str, Any]:
    folder = isinstance(found := getattr(source, "found", None), Path)
    return {"kind": type(source).__name__, "folder": str(found) if folder else None}


def _check_same_images(folder: Folder, entries: Iterable[Entry], workers: Workers) -> None:
    """Refuse to replace a finished result with that of another picture of the same name."""

    def key(entry: Entry) -> str | None:
        with suppress(ValueError, FileNotFoundError):  # a bad frame is reported in its turn
            return image_key(entry.read())
        return None

    done = [entry for entry in entries if entry.name in folder.images]
    for entry, found in zip(done, workers.map(key, done, "Checking"), strict=True):
        if found not in (None, folder.images[entry.name]):
            raise FileExistsError(
                f"{folder.out} holds the result of another picture called {entry.name}. "
                "Choose another --out, or add --overwrite."
            )


class Run:
    """The parse of every frame of a dataset, to be written to a folder as `evgram parse` does.

    Parameters
    ----------
    model : Model
        The model to parse with.
    dataset : Dataset
        The frames, which need no labels.
    method, annealing, segments : optional
        The settings of `Model.parse`, which are the same for every frame.
    exports : str or iterable of {"coco", "cityscapes", "arrays", "parses", "video"}
        Further files to write, each kind in a folder of its name: COCO's panoptic format, the ids
        of Cityscapes, the maps of belief, ignorance, unknown and conflict as NumPy arrays, and the
        files of `Parse.save`. The last is one file, `video.mp4`, and needs frames that have times.
    time : bool
        Whether frames that are mostly up to two seconds apart get the source ``time`` and lasting
        ids, as in `Model.parse_drive`.
    """

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        method: Method = "evidential",
        annealing: Annealing | None = None,
        segments: int | None = None,
        exports: str | Iterable[str] = (),
        time: bool = True,
    ) -> None:
        self.exports = sorted({exports} if isinstance(exports, str) else {*exports})
        if unknown := [name for name in self.exports if name not in (*EXPORTS, VIDEO)]:
            raise ValueError(
                f"Unknown export {unknown[0]!r}. Choose from {', '.join([*EXPORTS, VIDEO])}."
            )
        if VIDEO in self.exports and not is_timed(dataset.entries):
            raise ValueError("A video needs two or more frames that have times. Give --fps.")
        ids = zip(model.classes.names, cityscapes_ids(model.classes), strict=True)
        if CITYSCAPES in self.exports and (lacking := [name for name, n in ids if not n]):
            warnings.warn(f"Cityscapes has no {', '.join(lacking)}. They get id 0.", stacklevel=2)
        self.model, self.dataset, annealing = model, dataset, annealing or Annealing()
        self._label = baselines.choose(model, method, annealing)
        self._timed = time and is_drive(dataset.entries)
        self.settings = {  # two runs are the same if these are equal
            "method": method,
            "segments": segments,
            "annealing": asdict(annealing),
            "input": ", ".join([dataset.name, *dataset.notes]),
            "model": {"trained_on": model.trained_on, "fingerprint": model_key(model)},
            "sources": model.source_names + [TIME] * self._timed,
            "exports": self.exports,
        }
        added = (one for one in model.sources if one.name in model.added)
        self.about = {  # what else `run.json` needs for the run to be repeated
            "evgram": version("evgram"),
            "classes": model.classes.names,
            "added": {
                one.name: _describe(one) | asdict(model.discounts[one.name]) for one in added
            },
            "fusion": getattr(model.rule, "__name__", model.rule),
        }

    def write(
        self, out: str | Path | None = None, jobs: Jobs = -1, overwrite: bool = False
    ) -> Outcome:
        """Write each frame's labels, objects and picture as it is done, and then `run.json`.

        A frame that fails is left out with a warning. Repeating an unfinished run skips the frames
        that are done, unless their content, the settings or the code have changed.

        Parameters
        ----------
        out : str or Path, optional
            The folder. The default is the one in which this run is unfinished, or else a new one:
            `evgram-out`, then `evgram-out-2`.
        jobs : int or str
            The number of processes, -1 for one for each core, or the address of a Dask scheduler.
        overwrite : bool
            Whether to replace another run's results in `out`. Other files are never replaced.

        Returns
        -------
        out : Path
            The folder that was written.
        resumed : int
            The number of frames that were done already.
        failed : dict
            The cause of each failure, by the frame's name.
        """
        clip = Clip(self.model, self._label, self.settings["segments"], self._timed)  # type: ignore[arg-type]
        entries = self.dataset.entries
        run_key = digest(CODE_HASH, self.settings, folders_key(self.model))
        kinds = kinds_of(self.settings)

        def parse_frame(task: _Task) -> tuple[dict[str, Any], list[bytes]] | None:
            """The frame's line for the journal and its files, or None if it is done already."""
            seconds: dict[str, float] = {}
            with timed(seconds, "total"):
                with timed(seconds, "read"):
                    key = digest(run_key, clip.key(task.frames, task.place))
                if key == task.done:
                    return None
                parse, things = clip.parse(task.frames, task.place)
                parse.labels  # noqa: B018 (the labels are lazy, and the total includes them)
            record = {
                "seconds": {"search": 0.0, **parse.seconds, **seconds},
                "objects": dict(enumerate(parse.object_names, 1)),
                "boxes": dict(enumerate(parse.boxes.tolist(), 1)),
                "beliefs": dict(enumerate(parse.object_beliefs.round(4).tolist(), 1)),
                "discounted": dict(parse.discounted),
                "strange": parse.strange,
                "image": image_key(parse.scene),
            }
            line = {"frame": task.name, "key": key, "record": record, "things": things}
            line |= coco_entries(parse) if COCO in kinds else {}
            # Workers hand the files back, as they may be on other machines.
            return line, [FORMATS[kind].encode(parse) for kind in kinds]

        resumed, failed, strange = 0, dict[str, str](), list[str]()
        with open_folder(out, self.settings, self.dataset.names, overwrite) as folder:
            _check_same_images(folder, entries, workers := Workers(jobs, True))
            windows = (window(entries, i) if clip.timed else {i: x} for i, x in enumerate(entries))
            tasks = [_Task(x[i].name, i, x, folder.done(x[i].name)) for i, x in enumerate(windows)]
            together = TOGETHER if any(len(task.frames) > 1 for task in tasks) else 1
            for _, result in workers.map_frames(parse_frame, tasks, "Parsing", failed, together):
                if result:
                    folder.add(*result)
                    strange += [result[0]["frame"]] * result[0]["record"]["strange"]
                else:
                    resumed += 1
            if entries and COCO in kinds:
                folder.write_coco(coco_categories(self.model.classes), failed)
            if entries:
                times = {one.name: one.seconds for one in entries}
                video = partial(self._write_video, folder.out, failed)
                folder.finish(self.about, failed, times, video if VIDEO in self.exports else None)
        if strange:
            more = f", like {len(strange) - 1} more of the frames," * (len(strange) > 1)
            warnings.warn(f"{min(strange)}{more} is {UNLIKE}", stacklevel=2)
        return Outcome(folder.out, resumed, failed)

    def _write_video(self, out: Path, failed: Mapping[str, str]) -> None:
        def frame(entry: Entry) -> tuple[Any, Any, Any]:
            labels, ids = (read_indices(out / x / f"{entry.name}.png") for x in ("labels", OBJECTS))
            return entry.read().image, labels, ids * self._timed

        entries = self.dataset.entries
        frames = (frame(one) for one in entries if one.name not in failed)
        rate = np.clip(1 / max(usual_step(entries), 1e-9), 1, 120)
        with staged(out / VIDEO_FILE) as scratch:
            write_video(scratch, frames, self.model.classes, rate)
