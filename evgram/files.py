"""Reading files with errors that name them, and writing files whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn a failure to read `path` into an error that names it, what it should be, and why not."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(f"{path}: no such file; expected {what}.") from None
    except Exception as error:  # decoders raise many kinds
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path}: cannot be read as {what}: {cause}") from error


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """A temporary folder from which files can be renamed to `path`, whose parents may not exist."""
    ancestor = next(folder for folder in path.resolve().parents if folder.exists())
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".evgram-", dir=ancestor)
    except OSError as error:
        raise OSError(f"{path}: cannot be written: {error.strerror}: {ancestor}") from error
    with scratch:
        yield Path(scratch.name).absolute()


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A scratch name for a file, which becomes `path` only if the block succeeds."""
    path = path.resolve()
    with scratch_folder(path) as scratch:
        yield scratch / path.name
        path.parent.mkdir(parents=True, exist_ok=True)
        (scratch / path.name).replace(path)
