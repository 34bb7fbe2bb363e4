"""The folder that a run writes. It can be killed at any point, and started again.

While frames are missing, the folder also holds a journal of JSON lines. A run's settings and
frames come first, which marks their files as ours. Each frame follows, once its files are whole.
"""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from evgram.files import reading, writing

FOLDERS = "labels", "objects", "pictures"
RECORD, UNFINISHED = "run.json", ".unfinished"


class Frame(NamedTuple):
    key: str  # of all that it was made from
    record: Mapping[str, Any]  # its part of `run.json`
    files: Mapping[str, bytes]  # by folder


def default_folders() -> Iterator[Path]:
    return (Path(f"evgram-out-{n}" if n > 1 else "evgram-out") for n in itertools.count(1))


@contextmanager
def claim(
    out: Path | None, settings: Mapping[str, Any], frames: Sequence[str], overwrite: bool
) -> Iterator["RunFolder"]:
    """The folder, for this run alone. With None: a new one, or one where this run is unfinished."""

    def awaits(path: Path) -> bool:
        first = next((line for _, line in _lines(path / UNFINISHED / "journal")), {})
        return first.get("settings") == settings

    for path in [out] if out else (p for p in default_folders() if not p.exists() or awaits(p)):
        with ExitStack() as stack:
            try:
                stack.enter_context(_locked(path))
                folder = RunFolder(path, settings, frames, overwrite and bool(out))
            except FileExistsError:
                if out:
                    raise
                continue
            yield folder
            return


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    """The system frees the lock of a run that is killed. Folders that stay empty are removed."""
    work = out / UNFINISHED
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


class RunFolder:
    """Refuses at once a folder that it may not use, but changes nothing until a frame is added."""

    def __init__(
        self, out: Path, settings: Mapping[str, Any], frames: Sequence[str], overwrite: bool
    ) -> None:
        self.out, self.settings, self.frames = out, settings, frames
        self._journal, self._begun = out / UNFINISHED / "journal", False
        self._old = self._to_replace(overwrite)

    def done(self) -> dict[str, str]:
        """The key of each frame that an unfinished run has written, and whose files are there."""
        if self._old is not None:
            return {}
        return {
            line["frame"]: line["key"]
            for _, line in _lines(self._journal)
            if "frame" in line and all(path.exists() for path in self._paths(line["frame"]))
        }

    def add(self, name: str, frame: Frame) -> None:
        if not self._begun:
            self._begin()
        for path in self._paths(name):
            self._write(path, [frame.files[path.parent.name]])
        self._log({"frame": name, "key": frame.key, "record": frame.record})

    def finish(self, about: Mapping[str, Any], failed: Mapping[str, str]) -> None:
        """Write `run.json`, a frame at a time. With `failed` frames, the run stays unfinished."""
        places = {line["frame"]: at for at, line in _lines(self._journal) if "frame" in line}
        head = json.dumps({**about, **self.settings, "failed": failed, "frames": {}}, indent=1)

        def text() -> Iterator[bytes]:
            yield head.removesuffix("}\n}").encode()
            with self._journal.open("rb") as journal:
                for n, name in enumerate(name for name in self.frames if name not in failed):
                    journal.seek(places[name])
                    record = json.dumps(json.loads(journal.readline())["record"])
                    yield f"{',' * (n > 0)}\n  {json.dumps(name)}: {record}".encode()
            yield b"\n }\n}\n"

        self._write(self.out / RECORD, text())
        if not failed:
            self._journal.unlink()

    def _begin(self) -> None:
        if self._old is not None:
            for path in [*(p for name in self._old for p in self._paths(name)), self.out / RECORD]:
                path.unlink(missing_ok=True)
            self._journal.unlink(missing_ok=True)
        for folder in FOLDERS:
            (self.out / folder).mkdir(exist_ok=True)
        self._log({"settings": self.settings, "frames": self.frames})
        self._begun = True

    def _paths(self, frame: str) -> list[Path]:
        return [self.out / folder / f"{frame}.png" for folder in FOLDERS]

    def _write(self, path: Path, chunks: Iterable[bytes]) -> None:
        scratch = self._journal.with_name("part")
        with writing(path), scratch.open("wb") as file:
            file.writelines(chunks)
        scratch.replace(path)

    def _log(self, line: Mapping[str, Any]) -> None:
        with writing(self.out), self._journal.open("ab") as file:
            file.write(b"\n" + json.dumps(line).encode())  # the break ends a line that was cut

    def _to_replace(self, overwrite: bool) -> set[str] | None:
        """The frames of another run that is here. Refuses to let anything else be replaced."""
        settings, claimed, written = [], set[str](), set[str]()
        for _, line in _lines(self._journal):
            if "frame" in line:
                written.add(line["frame"])
            else:
                settings.append(line["settings"])
                claimed.update(line["frames"])
        if (path := self.out / RECORD).exists():
            with reading(path, "the record of an earlier run"):
                record = json.loads(path.read_bytes(), object_hook=_without_frame_records)
                settings.append({key: record.get(key) for key in self.settings})
                written.update(record["frames"])
        old = {name for name in claimed | written if Path(name).name == name}
        same = written <= set(self.frames) and all(one == self.settings for one in settings)
        if not (same or overwrite):
            raise FileExistsError(
                f"{self.out} holds another run. Choose another --out, or add --overwrite."
            )
        for folder in (self.out / name for name in FOLDERS):
            if folder.exists() and not folder.is_dir():
                raise FileExistsError(
                    f"{folder} is a file, where a folder is needed. Choose another --out."
                )
        for path in (p for name in self.frames if name not in old for p in self._paths(name)):
            if path.exists():
                raise FileExistsError(
                    f"{path} exists, and evgram did not write it. Choose another --out."
                )
        return None if same else old


def _lines(journal: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each whole line, and where it starts."""
    with suppress(FileNotFoundError, NotADirectoryError), journal.open("rb") as file:
        for text in file:
            try:
                yield file.tell() - len(text), json.loads(text)
            except json.JSONDecodeError:
                continue


def _without_frame_records(value: dict[str, Any]) -> dict[str, Any] | None:
    """Drops each as it is read, so that a long run's do not fill the memory."""
    return None if value.keys() == {"seconds", "objects"} else value
