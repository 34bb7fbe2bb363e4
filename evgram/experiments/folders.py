"""The folder of a run, which is locked while the run writes to it.

While frames are missing, the folder also holds a journal of JSON lines. The first has the run's
settings and frames, which marks their files as ours. A line follows for each frame once its files
are complete. SQLite would save no code here, since the journals of 0.6.0 must still be read.
"""

import itertools
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from evgram.drives.linking import Linker, Sighting
from evgram.experiments.exports import ALWAYS, COCO, EXPORTS, FORMATS, png
from evgram.files import reading, writing
from evgram.scene.images import read_indices
from evgram.sources.base import TIME

COCO_FILE = f"{COCO}.json"  # COCO's tools look for its pictures in the folder of the same name
JOURNAL = Path(".unfinished/journal")
OBJECTS = "objects"  # in a drive, those files wait beside the journal until their ids are linked
VIDEO, VIDEO_FILE = "video", "video.mp4"


def kinds_of(settings: Mapping[str, Any]) -> list[str]:
    """The folders in which a run has a file for each frame."""
    return [*ALWAYS, *(kind for kind in settings.get("exports") or () if kind in EXPORTS)]


class Folder:
    """Refuses at once a folder that it may not use, but changes nothing until a frame is added."""

    def __init__(self, out: Path, settings: dict, frames: Sequence[str], overwrite: bool) -> None:
        self.out, self.settings, self.frames = out, settings, frames
        self._keys: dict[str, str] = {}  # of the frames that an unfinished run has written
        self.images: dict[str, str] = {}  # checksums of the pictures whose results are to be kept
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
                if not overwrite and not record.get("failed"):
                    self.images = {name: x for name, x in record["frames"].items() if x}
        ours = {name for name in ours | written if Path(name).name == name}
        own_files = {path for one in earlier_settings for path in self._files(one, *ours)}

        cure, self._stale = "Choose another --out", list[Path]()
        if not written <= set(frames) or any(one != settings for one in earlier_settings):
            if not overwrite:
                raise FileExistsError(f"{out} holds another run. {cure}, or add --overwrite.")
            self._stale = [*own_files, out / "run.json", out / JOURNAL]
        for path in (out / name for name in kinds_of(settings)):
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

        for path in self._paths(self.settings, *failed):  # an earlier run's, of a frame gone bad
            path.unlink(missing_ok=True)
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
        kinds = kinds_of(settings)
        return (self.out / x / f"{frame}{FORMATS[x].suffix}" for frame in frames for x in kinds)

    def _files(self, settings: Mapping[str, Any], *frames: str) -> list[Path]:
        """All that a run writes, apart from `run.json`."""
        index = [self.out / COCO_FILE] if COCO in kinds_of(settings) else []
        index += [self.out / VIDEO_FILE] * (VIDEO in (settings.get("exports") or ()))
        return [*self._paths(settings, *frames), *index]

    def _write(self, path: Path, chunks: Iterable[bytes]) -> None:
        """Each type has its own scratch file, since pictures are written while `run.json` is."""
        scratch = self.out / JOURNAL.with_name(f"part-{path.suffix[1:]}")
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


def _drop_frame_record(value: dict[str, Any]) -> Any:
    """Only a frame's checksum is needed, and a long run's records would fill the memory."""
    return value.get("image") if value.keys() >= {"seconds", "objects"} else value


def default_folders() -> Iterator[Path]:
    return (Path(f"evgram-out-{n}" if n > 1 else "evgram-out") for n in itertools.count(1))


@contextmanager
def open_folder(
    out: str | Path | None, settings: dict, frames: Sequence[str], overwrite: bool
) -> Iterator[Folder]:
    """Lock `out`, or else the first default folder that is new or has this run unfinished."""
    for path in default_folders() if out is None else [Path(out).expanduser()]:
        if out is None and path.exists():
            first = next((line for _, line in _read_journal(path)), {})
            if first.get("settings") != settings:
                continue
        with ExitStack() as stack:
            try:
                stack.enter_context(_locked(path))
                folder = Folder(path, settings, frames, overwrite and out is not None)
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
        for scratch in work.glob("part*"):
            scratch.unlink()
        lock.release()
        with suppress(OSError):
            (work / "lock").unlink(missing_ok=True)
            for folder in made:
                folder.rmdir()
