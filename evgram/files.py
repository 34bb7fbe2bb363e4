"""Reading files with errors that name them, and writing files whole or not at all."""

import os
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MAX_ARRAYS = 2_000_000_000  # bytes in a model or another file of arrays, unpacked


@contextmanager
def reading(path: Path | str, what: str) -> Iterator[None]:
    """Turn a failure to read `path` into an error that names it, what it should be, and why not."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(f"{path}: no such file; expected {what}.") from None
    except Exception as error:  # decoders raise many kinds
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path}: cannot be read as {what}: {cause}") from error


class FramesLeftOut(UserWarning):
    """Pictures that a user would expect to be parsed are not. The command's status is then 1."""


def report(path: Path, dropped: Mapping[str, int], kind: type[Warning] = UserWarning) -> None:
    """Count in one line what a reader has dropped. "fix|es with no time" has a plural ending."""
    counts = [
        f"{count:,} " + re.sub(r"\|(\w+)", r"\1" * int(count > 1), what, count=1)
        for what, count in dropped.items()
        if count
    ]
    if counts:
        warnings.warn(f"{path}: left out {'; '.join(counts)}.", kind, stacklevel=3)


def check_bytes(size: int, limit: int, cure: str = "") -> None:
    """Refuse a file that is too large. The message is worded to be raised inside `reading`."""
    if size > limit:
        raise ValueError(f"it holds {size:,} bytes, past the limit of {limit:,}. {cure}".strip())


def check_packed(path: Path, limit: int = MAX_ARRAYS) -> None:
    """Refuse a file that would fill the memory, as it is or unzipped."""
    check_bytes(path.stat().st_size, limit)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_bytes(sum(member.file_size for member in archive.infolist()), limit)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Add `path` to an error of the operating system, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(f"{path}: cannot be written: {error.strerror}.") from error


def _scratch_folder(path: Path) -> tempfile.TemporaryDirectory[str]:
    """A temporary folder on the same disk as `path`, whose parents may not exist yet."""
    ancestor = next(folder for folder in path.resolve().parents if folder.exists())
    return tempfile.TemporaryDirectory(prefix=".evgram-", dir=ancestor)


def check_writable(path: Path) -> None:
    """Fail now, and not after a long job, if `path` cannot be written."""
    with writing(path):
        _scratch_folder(path).cleanup()


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Give a temporary file to write, which is renamed to `path` only if the block succeeds."""
    with writing(path), _scratch_folder(path := path.resolve()) as folder:
        yield (scratch := Path(folder) / path.name)
        with scratch.open("ab") as file:
            os.fsync(file.fileno())
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.replace(path)


def byte_progress(title: str, total: int = 0, done: int = 0) -> Any:
    """A progress bar for a download. A `total` of 0 or less means that its size is unknown."""
    from tqdm.auto import tqdm  # slow to import

    settings = {"unit": "B", "unit_scale": True, "leave": False, "disable": None}
    return tqdm(desc=title, total=total if total > 0 else None, initial=done, **settings)
