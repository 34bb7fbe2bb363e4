"""Find and copy the notebooks. This does not load the parser, so `evgram lab` starts quickly."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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


def _is_a_handout(path: Path) -> bool:
    content = path.read_bytes()
    return b'"exercise"' in content and f'"{SOLUTION}"'.encode() not in content


def copy_notebooks(folder: Path, solutions: bool = True) -> list[Path]:
    """Write the notebooks that `folder` lacks, and return those. The others stay as they are.

    A folder that was handed out with no solutions gets none.
    """
    missing = [path for path in shipped() if not (folder / path.name).exists()]
    for path in (folder / one.name for one in shipped() if one not in missing):
        if not solutions and any(SOLUTION in tags(cell) for cell in read(path).cells):
            raise FileExistsError(f"{path} is there already, with solutions. Choose a new folder.")
    solutions = solutions and not any(map(_is_a_handout, folder.glob("*.ipynb")))
    for path in missing:
        notebook = read(path)
        for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
            cell.execution_count = None  # or the cell would look as if it had been run
            for output in (x for x in cell.outputs if "execution_count" in x):
                output.execution_count = None
        notebook.cells = [c for c in notebook.cells if solutions or SOLUTION not in tags(c)]
        with staged(folder / path.name) as scratch:
            nbformat.write(notebook, scratch)
    return [folder / path.name for path in missing]


@contextmanager
def lab_settings() -> Iterator[str]:
    """A copy of JupyterLab's settings, in which a saved notebook keeps its widgets' pictures."""
    from jupyterlab.commands import get_app_dir

    with tempfile.TemporaryDirectory() as folder:
        if (own := Path(get_app_dir(), "settings")).is_dir():
            shutil.copytree(own, folder, dirs_exist_ok=True)
        with staged(Path(folder, "overrides.d", "evgram.json")) as scratch:
            scratch.write_text(
                json.dumps({"@jupyter-widgets/jupyterlab-manager:plugin": {"saveState": True}})
            )
        yield folder
