"""Run the notebooks through papermill, into a folder of notebooks, figures and tables."""

import base64
import json
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import joblib
import papermill
from nbclient.exceptions import DeadKernelError
from papermill.exceptions import PapermillExecutionError
from traitlets.config import Config

from evgram import datasets
from evgram._parallel import Jobs
from evgram.files import reading, staged
from evgram.notebook_files import read, shipped, tags
from evgram.workbench.bench import AUTO, resolve
from evgram.workbench.experiments import Experiments, provenance

MANIFEST = "reproduction.json"
COUNTERPART = re.compile(r"(bordes|zhou)-(figure|table)-\d+")  # tags the cell that redoes it
KERNEL: dict[str, Any] = {
    # A kernel that has not ended in half the wait is terminated, which bounds Ctrl-C.
    "config": Config({"KernelManager": {"transport_encryption": "auto", "shutdown_wait_time": 2}}),
    "extra_arguments": ["--log-level=CRITICAL"],  # or it logs its own shutdown after Ctrl-C
}
PICTURES = {"image/png": ".png", "image/jpeg": ".jpg"}


def reproduce(
    out: Path,
    size: str = "quick",
    data: str = AUTO,
    notebooks: Sequence[Path] | None = None,
    jobs: Jobs = -1,
) -> Iterator[tuple[Path, float | None]]:
    """Run each notebook, and yield its executed copy and its seconds: None if it was done already.

    A notebook is done if `out` has it from the same cells, code, libraries and frames. One that
    was interrupted starts again, and finds its finished steps in the cache.
    """
    data, out = resolve(data), out.expanduser().resolve()
    Experiments(data, size)  # refuses a wrong size, or data that is absent
    settings = {"size": size, "data": data}
    manifest: dict[str, Any] = settings | {"notebooks": _earlier(out, settings)} | provenance()
    offered = settings | {"out": str(out / "tables"), "keep": str(out), "jobs": jobs}
    package = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    state = package, provenance(), datasets.load(data).names

    for source in shipped() if notebooks is None else notebooks:
        target = out / "notebooks" / source.name
        key = joblib.hash([state, [cell.source for cell in read(source).cells]])
        if target.exists() and manifest["notebooks"].get(source.stem, {}).get("key") == key:
            yield target, None
            continue
        manifest["notebooks"].pop(source.stem, None)
        _record(out, manifest)
        defaults = papermill.inspect_notebook(source)
        given = {name: value for name, value in offered.items() if name in defaults}
        start = time.perf_counter()
        _execute(source, target, given)
        _extract(target, out)
        seconds = round(time.perf_counter() - start, 1)
        others = {name: one["default"] for name, one in defaults.items() if name not in given}
        manifest["notebooks"][source.stem] = {"key": key, "seconds": seconds, "defaults": others}
        _record(out, manifest)
        yield target, seconds


def _earlier(out: Path, settings: dict[str, str]) -> dict[str, Any]:
    """The notebooks that an earlier run with these settings finished."""
    if not (out / MANIFEST).exists():
        if out.is_file() or any(out.glob("[!.]*")):
            raise FileExistsError(f"{out} holds no reproduction, but is in use. Choose another.")
        return {}
    with reading(out / MANIFEST, "the record of a reproduction"):
        earlier = json.loads((out / MANIFEST).read_text("utf-8"))
        done, was = earlier["notebooks"], {name: earlier[name] for name in settings}
    if was != settings:
        raise FileExistsError(f"{out} holds a {was['size']} run on {was['data']}. Choose another.")
    return done


def _record(out: Path, manifest: dict[str, Any]) -> None:
    with staged(out / MANIFEST) as scratch:
        scratch.write_text(json.dumps(manifest, indent=1) + "\n", "utf-8")


def _execute(source: Path, target: Path, parameters: dict[str, Any]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    progress = {"desc": source.stem, "leave": False, "disable": None}
    try:
        papermill.execute_notebook(source, target, parameters, progress_bar=progress, **KERNEL)
    except PapermillExecutionError as error:
        if error.ename == "KeyboardInterrupt":
            raise KeyboardInterrupt from None
        cause = f"{error.ename}: {error.evalue}"
        raise ValueError(f"{target}, cell {error.exec_count}: {cause}") from error
    except DeadKernelError as error:
        raise OSError(f"{target}: its kernel died. If memory ran out, try --jobs 1.") from error
    if any(cell.metadata["papermill"]["status"] != "completed" for cell in read(target).cells):
        raise KeyboardInterrupt  # papermill returns quietly after one


def _extract(notebook: Path, out: Path) -> None:
    """Save the pictures and the papers' tables, named by their cells' tags or else by number."""
    files, count = {}, 0
    for cell in read(notebook).cells:
        names = [tag for tag in tags(cell) if COUNTERPART.fullmatch(tag)]
        outputs = [output.get("data", {}) for output in cell.get("outputs", [])]
        for kind, picture in ((k, shown[k]) for shown in outputs for k in PICTURES if k in shown):
            count += 1
            for name in names or [f"{notebook.stem}-{count}"]:
                files[f"figures/{name}{PICTURES[kind]}"] = base64.b64decode(picture)
        page = "".join(["<meta charset='utf-8'>", *(x.get("text/html", "") for x in outputs)])
        files |= {f"tables/{name}.html": page.encode() for name in names if "table" in name}
    for name, content in files.items():
        with staged(out / name) as scratch:
            scratch.write_bytes(content)
