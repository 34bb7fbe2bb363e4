"""Taking some members out of an archive, here or on a server, whole or not at all.

Members wait in a work folder until all have passed the archive's own checksums. So an interrupted
fetch leaves no part of a dataset in view, and the next one goes on from there.
"""

import gzip
import io
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import filelock
from tqdm.auto import tqdm

from evgram.datasets.fetch.remote import FetchError, Remote
from evgram.files import writing

WORK = ".fetching"
MAX_MEMBER = 200_000_000  # bytes: the datasets' largest have a few million
CHUNK = 1 << 18

Place = Callable[[str], str | None]  # from a member's name to its place in the folder, or None


def unpack(source: str, place: Place, folder: Path, overwrite: bool = False) -> tuple[int, int]:
    """How many files were written, and how many were there already."""
    work = folder / WORK / re.sub(r"\W", "_", re.split(r"[/\\]", source.partition("?")[0])[-1])
    with writing(folder), _locked(work):
        take = _Taker(place, folder, work / "members", overwrite)
        try:
            with _opened(source, work) as file:
                (take.from_zip if source.endswith(".zip") else take.from_tar)(file, work.name)
        except (
            zipfile.BadZipFile,
            tarfile.TarError,
            gzip.BadGzipFile,
            zlib.error,
            EOFError,
        ) as error:
            for download in work.glob("download*"):
                download.unlink()
            if isinstance(error.__context__, FetchError):  # zipfile hides it
                raise error.__context__ from None
            raise FetchError(f"{source} is damaged, or is no archive: {error}") from error
        if not take.waiting and not take.present:
            raise FetchError(f"{source} holds none of the files that evgram expects.")
        for name in take.waiting:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (work / "members" / name).replace(folder / name)
        shutil.rmtree(work)
    return len(take.waiting), take.present


@contextmanager
def _locked(work: Path) -> Iterator[None]:
    work.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(work.parent / "lock", timeout=0):
            yield
    except filelock.Timeout:
        raise FetchError(f"Another fetch is writing to {work.parents[1]}.") from None
    if not any(path.is_dir() for path in work.parent.iterdir()):
        shutil.rmtree(work.parent, ignore_errors=True)


@contextmanager
def _opened(source: str, work: Path) -> Iterator[IO[bytes]]:
    """A zip is read where it lies, if its server gives ranges. Anything else is downloaded."""
    path = Path(source)
    if re.match("https?://", source):
        with Remote(source) as remote:
            if remote.ranges and source.endswith(".zip"):
                yield io.BufferedReader(remote, 8192)  # more would run on into other members
                return
            path = _download(remote, work)
    elif not path.is_file():
        raise FetchError(f"{source}: no such file.")
    with path.open("rb") as file:
        yield file


def _download(remote: Remote, work: Path) -> Path:
    """It goes on from an earlier part, if the server still has the same file."""
    path, mark = work / "download", work / "download.version"
    if not (mark.exists() and mark.read_text("utf-8") == remote.version):
        path.unlink(missing_ok=True)
        mark.write_text(remote.version, "utf-8")
    with path.open("ab") as file:
        _check_room(work, remote.size - remote.seek(file.tell()))
        with _progress(work.name, remote.size, file.tell()) as bar:
            while chunk := remote.read(CHUNK):
                bar.update(file.write(chunk))
    return path


def _progress(title: str, total: int, done: int = 0) -> Any:
    settings = {"unit": "B", "unit_scale": True, "leave": False, "disable": None}
    return tqdm(desc=title, total=total if total > 0 else None, initial=done, **settings)


def _check_room(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise FetchError(
            f"This needs {size / 1e6:,.0f} MB, and {folder} has {free / 1e6:,.0f} free."
        )


class _Taker:
    def __init__(self, place: Place, folder: Path, members: Path, overwrite: bool) -> None:
        self._place, self._overwrite = place, overwrite
        self._folder, self._members = folder, members
        self.waiting, self.present = set[str](), 0
        members.mkdir(exist_ok=True)

    def from_zip(self, file: IO[bytes], title: str) -> None:
        with zipfile.ZipFile(file) as archive:
            lacking = {}
            for member in sorted(archive.infolist(), key=lambda member: member.header_offset):
                name = self._name(member.filename, member.file_size)
                if name and self._wanted(name, member.CRC):
                    self.waiting.add(name)
                    if _crc(self._members / name) != member.CRC:
                        lacking[name] = member
            _check_room(self._members, sum(member.file_size for member in lacking.values()))
            with _progress(title, sum(member.compress_size for member in lacking.values())) as bar:
                for name, member in lacking.items():
                    self._hold(name, archive.read(member))  # which checks its CRC
                    bar.update(member.compress_size)

    def from_tar(self, file: IO[bytes], title: str) -> None:
        with gzip.open(file) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in tqdm(archive, title, unit=" files", leave=False, disable=None):
                name = self._name(member.name, member.size) if member.isfile() else None
                if name and (inner := archive.extractfile(member)):
                    content = inner.read()
                    if self._wanted(name, zlib.crc32(content)):
                        self.waiting.add(name)
                        self._hold(name, content)
            while stream.read(CHUNK):  # gzip's checksum is at its very end
                pass

    def _name(self, member: str, size: int) -> str | None:
        parts = member.replace("\\", "/").split("/")
        if ".." in parts or not parts[0] or ":" in parts[0]:
            raise FetchError(f"The archive's member {member!r} would lie outside its folder.")
        name = None if "__MACOSX" in parts else self._place("/".join(parts))
        if name and size > MAX_MEMBER:
            raise FetchError(f"The archive's {member} is past the limit of {MAX_MEMBER:,} bytes.")
        return name

    def _wanted(self, name: str, crc: int) -> bool:
        if (there := _crc(self._folder / name)) == crc:
            self.present += 1
        elif there is not None and not self._overwrite:
            raise FileExistsError(
                f"{self._folder / name} is there, and differs from the archive's. Add --overwrite."
            )
        return there != crc

    def _hold(self, name: str, content: bytes) -> None:
        (self._members / name).parent.mkdir(parents=True, exist_ok=True)
        (self._members / name).write_bytes(content)


def _crc(path: Path) -> int | None:
    return zlib.crc32(path.read_bytes()) if path.is_file() else None
