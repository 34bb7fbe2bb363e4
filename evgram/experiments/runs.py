"""Parsing a dataset into a folder of labels, objects, pictures and `run.json`."""

import io
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from evgram.datasets import Dataset, Entry
from evgram.experiments.failures import Failures
from evgram.experiments.folder import Frame, claim
from evgram.experiments.keys import folders_key, model_key, scene_key
from evgram.grammar import Annealing
from evgram.model import Method, Model
from evgram.parallel import Jobs, attempts
from evgram.parse import Parse
from evgram.pictures import sheet
from evgram.stages import CODE, digest, timed

MAX_OBJECTS = 2**16 - 1  # in a file of 16 bits a pixel


class Outcome(NamedTuple):
    out: Path
    resumed: int  # frames that an earlier run had done
    failed: Mapping[str, str]  # the cause, by frame


class Run:
    """The parse of every frame of a dataset. `settings` are what makes two runs the same."""

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        method: Method = "evidential",
        annealing: Annealing | None = None,
        segments: int | None = None,
    ) -> None:
        self.model, self.dataset, annealing = model, dataset, annealing or Annealing()
        self._options: dict[str, Any] = {
            "method": method,
            "segments": segments,
            "annealing": annealing,
        }
        self.settings = self._options | {
            "input": ", ".join([dataset.name, *dataset.notes]),
            "model": {"trained_on": model.trained_on, "fingerprint": model_key(model)},
            "sources": model.source_names,
            "annealing": asdict(annealing),
        }

    def write(
        self, out: str | Path | None = None, jobs: Jobs = -1, overwrite: bool = False
    ) -> Outcome:
        """Write each frame as it is done. Frames that an unfinished run has done are kept.

        The same run may be repeated into its own folder. Another run's results need `overwrite`.
        With no `out`, the folder is a new one, unless this run is unfinished in one.
        """
        model, options, entries = self.model, self._options, self.dataset.entries
        run = digest(CODE, self.settings, folders_key(model))

        def parse_frame(job: tuple[Entry, str | None]) -> Frame | None:
            (entry, done), seconds = job, dict[str, float]()
            with timed(seconds, "total"):
                with timed(seconds, "read"):
                    scene = entry.read()
                    key = digest(run, scene_key(scene))
                if key == done:
                    return None
                parse = model.parse(scene, **options)
                parse.labels  # noqa: B018
            objects = {
                str(n + 1): model.classes.names[c] for n, c in enumerate(parse.object_classes)
            }
            record = {"seconds": {"search": 0.0, **parse.seconds, **seconds}, "objects": objects}
            return Frame(key, record, _files(parse))

        path = None if out is None else Path(out).expanduser()
        with claim(path, self.settings, self.dataset.names, overwrite) as folder:
            done, resumed, failures = folder.done(), 0, Failures(self.dataset)
            work = [(entry, done.get(entry.name)) for entry in entries]
            for index, frame in failures.sift(attempts(parse_frame, work, "Parsing", jobs)):
                if frame:
                    folder.add(entries[index].name, frame)
                else:
                    resumed += 1
            failed = failures.by_frame()
            if len(failed) < len(entries):
                folder.finish({"evgram": version("evgram"), "classes": model.classes.names}, failed)
        failures.report()
        return Outcome(folder.out, resumed, failed)


def _files(parse: Parse) -> dict[str, bytes]:
    """The PNG for each folder. Workers hand them back, as they may be on other machines."""
    if (count := len(parse.object_classes)) > MAX_OBJECTS:
        raise ValueError(f"{parse.scene.name} has {count:,} objects; a file holds {MAX_OBJECTS:,}.")
    labels = Image.fromarray(parse.labels)
    labels.putpalette(parse.classes.palette.tobytes())
    labels.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    objects = parse.paint(parse.segment_objects.astype(np.uint16) + 1)
    picture = cv2.cvtColor(np.asarray(sheet(parse)), cv2.COLOR_RGB2BGR)
    return {  # OpenCV writes no palette, but is quicker
        "labels": buffer.getvalue(),
        "objects": cv2.imencode(".png", objects)[1].tobytes(),
        "pictures": cv2.imencode(".png", picture)[1].tobytes(),
    }
