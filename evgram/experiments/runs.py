"""Parsing a dataset into a folder of labels, objects, pictures and `run.json`."""

import gc
import json
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from PIL import Image

from evgram.datasets import Dataset, Entry
from evgram.files import reading, scratch_folder
from evgram.grammar import Annealing
from evgram.model import Model
from evgram.stages import each, timed

FOLDERS = "labels", "objects", "pictures"
RECORD = "run.json"


def parse_to_folder(
    model: Model,
    dataset: Dataset,
    out: Path,
    method: str = "evidential",
    annealing: Annealing | None = None,
    jobs: int = -1,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Parse every frame, then move the results into `out`. If a frame fails, `out` is untouched.

    The same run may be repeated into its own folder. Another run's results need `overwrite`.
    """
    annealing = annealing or Annealing()
    settings = {
        "input": dataset.name,
        "model": {"trained_on": model.trained_on, "fingerprint": joblib.hash(model)},
        "method": method,
        "sources": model.source_names,
        "annealing": asdict(annealing),
    }
    old = _earlier_frames(out, settings, dataset.names, overwrite)

    def parse_frame(entry: Entry) -> dict[str, Any]:
        seconds: dict[str, float] = {}
        with timed(seconds, "total"):
            with timed(seconds, "read"):
                scene = entry.read()
            parse = model.parse(scene, method, annealing=annealing)  # type: ignore[arg-type]
            labels = Image.fromarray(parse.labels)
        labels.putpalette(model.classes.palette.tobytes())
        paths = [scratch / folder / f"{entry.name}.png" for folder in FOLDERS]
        labels.save(paths[0])
        Image.fromarray(parse.objects.astype(np.uint16)).save(paths[1])
        parse.plot().savefig(paths[2])
        gc.collect()  # a figure's reference cycles would keep its images for many frames
        objects = {str(n + 1): model.classes.names[c] for n, c in enumerate(parse.object_classes)}
        return {"seconds": {"search": 0.0, **parse.seconds, **seconds}, "objects": objects}

    with scratch_folder(out / RECORD) as scratch:
        for folder in FOLDERS:
            (scratch / folder).mkdir()
        frames = dict(
            zip(dataset.names, each(parse_frame, dataset.entries, "Parsing", jobs), strict=True)
        )
        record = {
            "evgram": version("evgram"),
            **settings,
            "classes": model.classes.names,
            "frames": frames,
        }
        (scratch / RECORD).write_text(json.dumps(record, indent=1), "utf-8")
        for folder in FOLDERS:
            (out / folder).mkdir(parents=True, exist_ok=True)
            for path in (out / folder).glob("*.png"):
                if path.stem in old:
                    path.unlink()
            for path in (scratch / folder).iterdir():
                path.replace(out / folder / path.name)
        (scratch / RECORD).replace(out / RECORD)
    return record


def _earlier_frames(
    out: Path, settings: dict[str, Any], frames: Sequence[str], overwrite: bool
) -> set[str]:
    """The frames of the run that is in `out`. Refuses to let anything else there be replaced."""
    old: set[str] = set()
    if (out / RECORD).exists():
        with reading(out / RECORD, "the record of an earlier run"):
            record = json.loads((out / RECORD).read_text("utf-8"))
            old = set(record["frames"])
            same = old <= set(frames) and all(record.get(k) == v for k, v in settings.items())
        if not (same or overwrite):
            raise FileExistsError(
                f"{out} holds another run. Choose another --out, or add --overwrite."
            )
    for folder in (out / name for name in FOLDERS):
        if folder.exists() and not folder.is_dir():
            raise FileExistsError(
                f"{folder} is a file, where a folder is needed. Choose another --out."
            )
        for path in (folder / f"{frame}.png" for frame in frames if frame not in old):
            if path.exists():
                raise FileExistsError(
                    f"{path} exists, and evgram did not write it. Choose another --out."
                )
    return old
