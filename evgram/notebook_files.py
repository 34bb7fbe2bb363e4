"""Find and copy the notebooks. This does not load the parser, so `evgram lab` starts quickly."""

from collections.abc import Sequence
from pathlib import Path

import nbformat

from evgram.files import reading, staged

SOLUTION = "solution"  # the tag of a cell that solves an exercise


def shipped() -> list[Path]:
    package = Path(__file__).parent
    home = package if (package / "notebooks").is_dir() else package.parent  # or a checkout
    return sorted(home.glob("notebooks/*.ipynb"))


def select(numbers: Sequence[int] = (), folder: Path | None = None) -> list[Path]:
    """The notebooks with these numbers, or all of them: those in a folder, or the shipped ones."""
    paths = sorted(folder.glob("*.ipynb")) if folder else shipped()
    if not paths:
        raise FileNotFoundError(f"{folder} holds no notebook.")
    chosen = {n: [path for path in paths if path.name.startswith(f"{n:02}-")] for n in numbers}
    if lacking := [n for n, found in chosen.items() if not found]:
        raise FileNotFoundError(f"There is no notebook {lacking[0]}.")
    return [path for found in chosen.values() for path in found] or paths


def read(path: Path) -> nbformat.NotebookNode:
    with reading(path, "a notebook"):
        return nbformat.read(path, as_version=4)


def tags(cell: nbformat.NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def copy_notebooks(folder: Path, solutions: bool = True) -> list[Path]:
    """Write the notebooks that `folder` lacks, and return those. The others stay as they are."""
    missing = [path for path in shipped() if not (folder / path.name).exists()]
    kept = (folder / path.name for path in shipped() if path not in missing)
    for path in () if solutions else kept:
        if any(SOLUTION in tags(cell) for cell in read(path).cells):
            raise FileExistsError(f"{path} is there already, with solutions. Choose a new folder.")
    for path in missing:
        notebook = read(path)
        notebook.cells = [c for c in notebook.cells if solutions or SOLUTION not in tags(c)]
        with staged(folder / path.name) as scratch:
            nbformat.write(notebook, scratch)
    return [folder / path.name for path in missing]
