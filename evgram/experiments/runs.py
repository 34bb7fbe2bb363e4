"""Parsing a dataset into a folder. A run can be killed at any point, and then resumed.

While frames are missing, the folder also holds a journal of JSON lines. The first has the run's
settings and frames, which marks their files as ours. A line follows for each frame once its files
are complete. SQLite would save no code here, since the journals of 0.6.0 must still be read.
"""

import itertools
import json
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from evgram import baselines
from evgram._cache import CODE_HASH, digest, timed
from evgram._keys import folders_key, model_key
from evgram._parallel import Jobs, Workers
from evgram.datasets import Dataset, Entry
from evgram.drives.clip import Clip, Window, is_timed, window
from evgram.drives.linking import Linker, Sighting
from evgram.drives.video import write_video
from evgram.experiments.exports import (
    ALWAYS,
    CITYSCAPES,
    COCO,
    EXPORTS,
    FORMATS,
    cityscapes_ids,
    coco_categories,
    coco_entries,
    png,
)
from evgram.files import reading, staged, writing
from evgram.grammar import Annealing
from evgram.model import Method, Model
from evgram.parse import UNLIKE
from evgram.scene.images import read_indices
from evgram.sources.base import TIME

COCO_FILE = f"{COCO}.json"  # COCO's tools look for its pictures in the folder of the same name
JOURNAL = Path(".unfinished/journal")
OBJECTS = "objects"  # in a drive, those files wait beside the journal until their ids are linked
VIDEO, VIDEO_FILE = "video", "video.mp4"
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
        Whether frames that have times get the source ``time`` and lasting ids, as in
        `Model.parse_drive`.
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
        self._label, self._timed = (
            baselines.choose(model, method, annealing),
            time and is_timed(dataset.entries),
        )
        self.settings = {  # two runs are the same if these are equal
            "method": method,
            "segments": segments,
            "annealing": asdict(annealing),
            "input": ", ".join([dataset.name, *dataset.notes]),
            "model": {"trained_on": model.trained_on, "fingerprint": model_key(model)},
            "sources": model.source_names + [TIME] * self._timed,
            "exports": self.exports,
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
        classes, entries = self.model.classes.names, self.dataset.entries
        run_key = digest(CODE_HASH, self.settings, folders_key(self.model))
        kinds = _kinds(self.settings)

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
            }
            line = {"frame": task.name, "key": key, "record": record, "things": things}
            line |= coco_entries(parse) if COCO in kinds else {}
            # Workers hand the files back, as they may be on other machines.
            return line, [FORMATS[kind].encode(parse) for kind in kinds]

        resumed, failed, strange = 0, dict[str, str](), list[str]()
        with _open_folder(out, self.settings, self.dataset.names, overwrite) as folder:
            windows = (window(entries, i) if clip.timed else {i: x} for i, x in enumerate(entries))
            tasks = [_Task(x[i].name, i, x, folder.done(x[i].name)) for i, x in enumerate(windows)]
            together = TOGETHER if any(len(task.frames) > 1 for task in tasks) else 1
            for _, result in Workers(jobs, True).map_frames(
                parse_frame, tasks, "Parsing", failed, together
            ):
                if result:
                    folder.add(*result)
                    strange += [result[0]["frame"]] * result[0]["record"]["strange"]
                else:
                    resumed += 1
            if entries and COCO in kinds:
                folder.write_coco(coco_categories(self.model.classes), failed)
            if entries:
                times = {one.name: one.seconds for one in entries}
                video = (
                    partial(self._write_video, folder.out, failed)
                    if VIDEO in self.exports
                    else None
                )
                folder.finish(
                    {"evgram": version("evgram"), "classes": classes}, failed, times, video
                )
        if strange:
            more = f", like {len(strange) - 1} more of the frames," * (len(strange) > 1)
            warnings.warn(f"{min(strange)}{more} is {UNLIKE}", stacklevel=2)
        return Outcome(folder.out, resumed, failed)

    def _write_video(self, out: Path, failed: Mapping[str, str]) -> None:
        def frame(entry: Entry) -> tuple[Any, Any, Any]:
            labels, ids = (read_indices(out / x / f"{entry.name}.png") for x in ("labels", OBJECTS))
            return entry.read().image, labels, ids * self._timed

        entries = self.dataset.entries
        step = float(np.median(np.diff(np.array([one.seconds for one in entries]))))
        frames = (frame(one) for one in entries if one.name not in failed)
        with staged(out / VIDEO_FILE) as scratch:
            write_video(scratch, frames, self.model.classes, np.clip(1 / max(step, 1e-9), 1, 120))


def _kinds(settings: Mapping[str, Any]) -> list[str]:
    """The folders in which a run has a file for each frame."""
    return [*ALWAYS, *(kind for kind in settings.get("exports") or () if kind in EXPORTS)]


class _Folder:
    """Refuses at once a folder that it may not use, but changes nothing until a frame is added."""

    def __init__(self, out: Path, settings: dict, frames: Sequence[str], overwrite: bool) -> None:
        self.out, self.settings, self.frames = out, settings, frames
        self._keys: dict[str, str] = {}  # of the frames that an unfinished run has written
        self._started = False
        earlier_settings, ours = [], set[str]()
        for _, line in _read_journal(out):
            if "frame" in line:
                self._keys[line["frame"]] = line["key"]
            else:
                earlier_settings.append(line["settings"])
                ours.update(line["frames"])
        written = set(self._keys)
        if (path := out / "run.json").exists():
            with reading(path, "the record of an earlier run"):
                record = json.loads(path.read_bytes(), object_hook=_drop_frame_record)
                earlier_settings.append({key: record.get(key) for key in settings})
                written.update(record["frames"])
        ours = {name for name in ours | written if Path(name).name == name}
        own_files = {path for one in earlier_settings for path in self._files(one, *ours)}

        cure, self._stale = "Choose another --out", list[Path]()
        if not written <= set(frames) or any(one != settings for one in earlier_settings):
            if not overwrite:
                raise FileExistsError(f"{out} holds another run. {cure}, or add --overwrite.")
            self._stale = [*own_files, out / "run.json", out / JOURNAL]
        for path in (out / name for name in _kinds(settings)):
            if path.exists() and not path.is_dir():
                raise FileExistsError(f"{path} is a file, where a folder is needed. {cure}.")
        for path in self._files(settings, *frames):
            if path not in own_files and path.exists():
                raise FileExistsError(f"{path} exists, and evgram did not write it. {cure}.")

    def done(self, frame: str) -> str | None:
        """The key of the frame's result, if it is in the journal and its files are there."""
        key = None if self._stale else self._keys.get(frame)
        return key if key and all(path.exists() for path in self._first_paths(frame)) else None

    def add(self, line: dict[str, Any], files: Sequence[bytes]) -> None:
        if not self._started:
            for path in self._stale:
                path.unlink(missing_ok=True)
            for path in *self._paths(self.settings, "any"), *self._first_paths("any"):
                path.parent.mkdir(exist_ok=True)
            self._log({"settings": self.settings, "frames": self.frames})
            self._started = True
        for path, content in zip(self._first_paths(line["frame"]), files, strict=True):
            self._write(path, [content])
        self._log(line)

    def finish(
        self,
        about: dict[str, Any],
        failed: Mapping[str, str],
        times: Mapping[str, Any],
        last: Callable[[], None] | None,
    ) -> None:
        """Link a drive's ids, and write `run.json`. If frames failed, the run stays unfinished."""
        linker = Linker() if TIME in self.settings["sources"] else None
        head = json.dumps({**about, **self.settings, "failed": failed, "frames": {}}, indent=1)

        def text() -> Iterator[bytes]:
            yield head.removesuffix("}\n}").encode()
            for n, line in enumerate(self._lines(failed)):
                if linker:
                    self._link(line, linker, times[line["frame"]])
                name, record = json.dumps(line["frame"]), json.dumps(line["record"])
                yield f"{',' * (n > 0)}\n  {name}: {record}".encode()
            yield b"\n }\n}\n"

        self._write(self.out / "run.json", text())
        if last:
            last()
        if not failed:
            (self.out / JOURNAL).unlink()
            shutil.rmtree(self.out / JOURNAL.with_name(OBJECTS), ignore_errors=True)

    def _link(self, line: dict[str, Any], linker: Linker, seconds: float) -> None:
        """Give a frame's objects their lasting ids, in its file and in its record."""
        record, name = line["record"], f"{line['frame']}.png"
        things = [Sighting(*one) for one in line["things"]]
        ids = linker.number(len(record["objects"]), things, seconds)
        for key in "objects", "boxes", "beliefs":
            record[key] = dict(zip(ids.tolist(), record[key].values(), strict=True))
        first = read_indices(self.out / JOURNAL.with_name(OBJECTS) / name)
        self._write(self.out / OBJECTS / name, [png(np.append(0, ids).astype(np.uint16)[first])])

    def _first_paths(self, frame: str) -> Iterator[Path]:
        """Where a frame's files go as it is parsed."""
        for path in self._paths(self.settings, frame):
            waits = path.parent.name == OBJECTS and TIME in self.settings["sources"]
            yield self.out / JOURNAL.with_name(OBJECTS) / path.name if waits else path

    def write_coco(self, categories: list[dict[str, Any]], failed: Mapping[str, str]) -> None:
        def text() -> Iterator[bytes]:
            yield f'{{"categories": {json.dumps(categories)}'.encode()
            for key in "images", "annotations":
                yield f',\n"{key}": ['.encode()
                for n, line in enumerate(self._lines(failed)):
                    yield f"{',' * (n > 0)}\n{json.dumps(line[key])}".encode()
                yield b"\n]"
            yield b"}\n"

        self._write(self.out / COCO_FILE, text())

    def _lines(self, failed: Mapping[str, str]) -> Iterator[dict[str, Any]]:
        """Each frame's last line in the journal, in the order of the frames."""
        offsets = {line["frame"]: at for at, line in _read_journal(self.out) if "frame" in line}
        with (self.out / JOURNAL).open("rb") as journal:
            for name in (name for name in self.frames if name not in failed):
                journal.seek(offsets[name])
                yield json.loads(journal.readline())

    def _paths(self, settings: Mapping[str, Any], *frames: str) -> Iterator[Path]:
        kinds = _kinds(settings)
        return (self.out / x / f"{frame}{FORMATS[x].suffix}" for frame in frames for x in kinds)

    def _files(self, settings: Mapping[str, Any], *frames: str) -> list[Path]:
        """All that a run writes, apart from `run.json`."""
        index = [self.out / COCO_FILE] if COCO in _kinds(settings) else []
        index += [self.out / VIDEO_FILE] * (VIDEO in (settings.get("exports") or ()))
        return [*self._paths(settings, *frames), *index]

    def _write(self, path: Path, chunks: Iterable[bytes]) -> None:
        scratch = self.out / JOURNAL.with_name(f"part{path.suffix}")
        with writing(path), scratch.open("wb") as file:
            file.writelines(chunks)
        scratch.replace(path)

    def _log(self, line: dict[str, Any]) -> None:
        with writing(self.out), (self.out / JOURNAL).open("ab") as file:
            file.write(b"\n" + json.dumps(line).encode())  # a killed run may have left half a line


def _read_journal(out: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each complete line, with its offset in bytes."""
    with suppress(FileNotFoundError, NotADirectoryError), (out / JOURNAL).open("rb") as file:
        for text in file:
            with suppress(json.JSONDecodeError):
                yield file.tell() - len(text), json.loads(text)


def _drop_frame_record(value: dict[str, Any]) -> dict[str, Any] | None:
    """Only the frames' names are needed, and a long run's records would fill the memory."""
    return None if value.keys() >= {"seconds", "objects"} else value


def default_folders() -> Iterator[Path]:
    return (Path(f"evgram-out-{n}" if n > 1 else "evgram-out") for n in itertools.count(1))


@contextmanager
def _open_folder(
    out: str | Path | None, settings: dict, frames: Sequence[str], overwrite: bool
) -> Iterator[_Folder]:
    """Lock `out`, or else the first default folder that is new or has this run unfinished."""
    for path in default_folders() if out is None else [Path(out).expanduser()]:
        if out is None and path.exists():
            first = next((line for _, line in _read_journal(path)), {})
            if first.get("settings") != settings:
                continue
        with ExitStack() as stack:
            try:
                stack.enter_context(_locked(path))
                folder = _Folder(path, settings, frames, overwrite and out is not None)
            except FileExistsError:
                if out is None:
                    continue
                raise
            yield folder
            return


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    """The system frees the lock of a run that is killed. Folders that stay empty are removed."""
    work = out / JOURNAL.parent
    made = [work, *(folder for folder in work.parents if not folder.exists())]
    lock = filelock.FileLock(work / "lock", timeout=0)
    try:
        with writing(out):
            work.mkdir(parents=True, exist_ok=True)
            lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(f"Another run is writing to {out}. Choose another --out.") from None
    try:
        yield
    finally:
        (work / "part").unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):
            (work / "lock").unlink(missing_ok=True)
            for folder in made:
                folder.rmdir()
