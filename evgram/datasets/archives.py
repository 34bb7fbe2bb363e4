"""Taking some members out of an archive, on this machine or on a server, whole or not at all.

Members wait in a work folder until all have passed the archive's own checksums. So an interrupted
fetch leaves no part of a dataset in view, and the next one goes on from there.
"""

import gzip
import http.client
import io
import re
import shutil
import tarfile
import time
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import filelock
from tqdm.auto import tqdm

from evgram.files import byte_progress, writing

TRIES = 5  # failures in a row, after which a download stops
PAUSE, TIMEOUT = 2.0, 30.0  # seconds
SKIP = 1 << 16  # bytes: a shorter gap is read and dropped, which is quicker than a new request
WORK = ".fetching"
MAX_MEMBER = 200_000_000  # bytes: the datasets' largest have a few million
CHUNK = 1 << 18

Place = Callable[[str], str | None]  # from a member's name to its path in the folder, if wanted
_DAMAGED = zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError


class FetchError(OSError):
    """The server did not give what was asked for."""


class Remote(io.RawIOBase):
    """A file on a web server, read as if it were on disk. A broken connection is resumed.

    If the server does not serve `ranges`, each seek backwards starts the download again.
    """

    def __init__(self, url: str) -> None:
        self.url, self.size, self.version, self.ranges = url, -1, "", False
        self._at = self._stream_at = 0
        self._response: Any = None
        self._retry(lambda: self._connect("0-0"))
        if self.ranges:
            self._disconnect()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if 0 <= self.size <= self._at:
            return 0
        data = self._retry(lambda: self._receive(len(buffer)))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _receive(self, count: int) -> bytes:
        gap = self._at - self._stream_at
        if self._response is None or gap < 0 or (self.ranges and gap > SKIP):
            self._connect(f"{self._at}-")
        while True:
            gap = self._at - self._stream_at
            data = self._response.read1(min(gap, SKIP) or count)
            if not data and (gap or self.size >= 0):
                raise ConnectionError("the connection closed early")
            self._stream_at += len(data)
            if not gap:
                return data

    def _connect(self, span: str) -> None:
        self._disconnect()
        headers = {"Range": f"bytes={span}", "User-Agent": f"evgram/{version('evgram')}"}
        request = urllib.request.Request(self.url, headers=headers)
        self._response = urllib.request.urlopen(request, timeout=TIMEOUT)
        reply = self._response.headers
        part = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", reply.get("Content-Range", ""))
        start, size = map(int, part.groups() if part else (0, reply.get("Content-Length", -1)))
        now = f"{size} {reply.get('ETag') or reply.get('Last-Modified')}"
        if self.version not in ("", now) or start > self._at:
            raise FetchError(f"{self.url} changed during the download. Run the command again.")
        self._stream_at, self.size, self.version, self.ranges = start, size, now, bool(part)

    def _retry(self, attempt: Any) -> Any:
        for turn in range(TRIES):
            time.sleep(PAUSE * max(turn - 1, 0))
            try:
                return attempt()
            except FetchError:
                raise
            except (OSError, http.client.HTTPException) as error:
                if isinstance(error, urllib.error.HTTPError) and 429 != error.code < 500:
                    raise FetchError(f"{self.url}: {error}.") from error
                self._disconnect()
                failure = error
        raise FetchError(f"{self.url}: {failure}, in {TRIES} tries. Run again to resume.")

    def _disconnect(self) -> None:
        if self._response is not None:
            self._response.close()
        self._response = None


def unpack(source: str, place: Place, folder: Path, overwrite: bool = False) -> tuple[int, int]:
    """Extract the wanted members. Return how many were written, and how many were there."""
    work = folder / WORK / re.sub(r"\W", "_", re.split(r"[/\\]", source.partition("?")[0])[-1])
    with writing(folder), _locked(work):
        extractor = _Extractor(place, folder, work / "members", overwrite)
        try:
            with _opened(source, work) as file:
                extract = extractor.from_zip if source.endswith(".zip") else extractor.from_tar
                extract(file, work.name)
        except _DAMAGED as error:
            for download in work.glob("download*"):
                download.unlink()
            if isinstance(error.__context__, FetchError):  # zipfile hides it
                raise error.__context__ from None
            raise FetchError(f"{source} is damaged, or is no archive: {error}") from error
        if not extractor.staged and not extractor.present:
            raise FetchError(f"{source} holds none of the files that evgram expects.")
        for name in extractor.staged:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (work / "members" / name).replace(folder / name)
        shutil.rmtree(work)
    return len(extractor.staged), extractor.present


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
    """Open an archive. A zip is read remotely if its server serves ranges; others download."""
    path = Path(source)
    if re.match("https?://", source):
        with Remote(source) as remote:
            if remote.ranges and source.endswith(".zip"):
                yield io.BufferedReader(remote, 8192)  # a larger buffer reads unwanted members
                return
            path = _download(remote, work)
    elif not path.is_file():
        raise FetchError(f"{source}: no such file.")
    with path.open("rb") as file:
        yield file


def _download(remote: Remote, work: Path) -> Path:
    """Download a file, resuming an earlier part if the server still has the same version."""
    path, mark = work / "download", work / "download.version"
    if not (mark.exists() and mark.read_text("utf-8") == remote.version):
        path.unlink(missing_ok=True)
        mark.write_text(remote.version, "utf-8")
    with path.open("ab") as file:
        _check_room(work, remote.size - remote.seek(file.tell()))
        with byte_progress(work.name, remote.size, file.tell()) as bar:
            while chunk := remote.read(CHUNK):
                bar.update(file.write(chunk))
    return path


def _check_room(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        need = f"This needs {size / 1e6:,.0f} MB"
        raise FetchError(f"{need}, and {folder} has {free / 1e6:,.0f} free.")


class _Extractor:
    """Stages an archive's wanted members in a work folder, unless they are in place already."""

    def __init__(self, place: Place, folder: Path, members: Path, overwrite: bool) -> None:
        self._place, self._overwrite = place, overwrite
        self._folder, self._members = folder, members
        self.staged, self.present = set[str](), 0
        members.mkdir(exist_ok=True)

    def from_zip(self, file: IO[bytes], title: str) -> None:
        with zipfile.ZipFile(file) as archive:
            lacking = {}
            for member in sorted(archive.infolist(), key=lambda member: member.header_offset):
                name = self._name(member.filename, member.file_size)
                if name and self._wanted(name, member.CRC):
                    self.staged.add(name)
                    if _crc(self._members / name) != member.CRC:
                        lacking[name] = member
            _check_room(self._members, sum(member.file_size for member in lacking.values()))
            with byte_progress(title, sum(x.compress_size for x in lacking.values())) as bar:
                for name, member in lacking.items():
                    self._stage(name, archive.read(member))  # which checks its CRC
                    bar.update(member.compress_size)

    def from_tar(self, file: IO[bytes], title: str) -> None:
        with gzip.open(file) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in tqdm(archive, title, unit=" files", leave=False, disable=None):
                name = self._name(member.name, member.size) if member.isfile() else None
                if name and (inner := archive.extractfile(member)):
                    content = inner.read()
                    if self._wanted(name, zlib.crc32(content)):
                        self.staged.add(name)
                        self._stage(name, content)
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

    def _stage(self, name: str, content: bytes) -> None:
        (self._members / name).parent.mkdir(parents=True, exist_ok=True)
        (self._members / name).write_bytes(content)


def _crc(path: Path) -> int | None:
    return zlib.crc32(path.read_bytes()) if path.is_file() else None
