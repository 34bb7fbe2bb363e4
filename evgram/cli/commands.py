"""What each command does. Each imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import argparse
import itertools
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import evgram as eg
from evgram.files import scratch_folder, staged

if TYPE_CHECKING:
    from evgram.datasets import Dataset
    from evgram.experiments import Report
    from evgram.scene import Scene

EXPERIMENTS = {
    "cross-validation": "cross_validate",
    "ablations": "ablate",
    "claims": "check_claims",
}


def parse(args: argparse.Namespace) -> None:
    """Label scenes, and write labels, objects and pictures to a folder."""
    from evgram.experiments import parse_to_folder
    from evgram.grammar import Annealing

    annealing = Annealing(seed=args.seed)
    dataset, model = _open(args)
    out = args.out or _fresh_folder()
    parse_to_folder(model, dataset, out, args.method, annealing, args.jobs, args.overwrite)
    print(f"Wrote the results to {out}. See {out / 'pictures' / dataset.names[0]}.png")


def evaluate(args: argparse.Namespace) -> None:
    """Score a model on labelled scenes."""
    from evgram.experiments import Report, evaluate

    with _tables(args.out, args.overwrite) as write:
        dataset, model = _open(args)
        methods = list(dict.fromkeys(args.method or ["local", "evidential"]))
        print(scores := evaluate(model, dataset, methods, args.jobs))
        if model.trained_on == eg.datasets.load(args.input).name:
            print("The model was trained on these frames, so it will do worse on new ones.")
        if args.out:
            write(Report(dataset.name, scores.tables(), []))


def experiment(args: argparse.Namespace) -> None:
    """Train on two folds and score the third, three times, and write tables of the results."""
    from evgram import studies

    dataset, step = eg.datasets.load(args.input), {"step": args.step} if args.step else {}
    with _tables(args.out or _fresh_folder(), args.overwrite) as write:
        run = getattr(studies, EXPERIMENTS[args.name])
        print(report := run(dataset, args.sources, jobs=args.jobs, **step))
        write(report)


def train(args: argparse.Namespace) -> None:
    """Train a model on labelled scenes."""
    dataset = eg.datasets.load(args.input)
    if args.out.is_dir():
        raise IsADirectoryError(f"{args.out} is a folder; --out names the model's file.")
    if args.out.exists() and not args.overwrite:
        raise FileExistsError(f"{args.out} exists. Choose another --out, or add --overwrite.")
    with staged(args.out) as scratch:  # fails now, and not after training, if it cannot be written
        print(f"Training on {len(dataset)} frames of {dataset.name}.", flush=True)
        eg.Model.fit(dataset, args.sources, args.jobs, backbone=args.backbone).save(scratch)
    print(f"Wrote {args.out}. {dataset.licence}".strip())


def reproduce(args: argparse.Namespace) -> None:
    """Run the notebooks through papermill, and write them with their figures and tables."""
    from evgram.notebook_files import select

    out = args.out or Path(f"evgram-{args.size}")
    _run_notebooks(out, args.size, args.data, select(args.only, args.dir), args.jobs)
    print(f"Wrote the notebooks, figures and tables to {out}.")


def prepare(args: argparse.Namespace) -> None:
    """Compile and cache all that the notebooks need, by running each of them once."""
    with tempfile.TemporaryDirectory() as scratch:
        _run_notebooks(Path(scratch), "recorded", args.data)
    print("Everything is compiled, and every notebook runs.")


def _run_notebooks(out: Path, size: str, data: str, *settings: Any) -> None:
    from evgram.workbench.bench import is_synthetic, resolve
    from evgram.workbench.reproduction import reproduce

    kind = "the synthetic street" if is_synthetic(data := resolve(data)) else "real data"
    # After Ctrl-C, asyncio would print the whole traceback of the cell that papermill abandons.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    print(f"Running on {kind}: --data {data}.", flush=True)
    for notebook, seconds in reproduce(out, size, data, *settings):
        print(
            f"{notebook.stem}:",
            "done already" if seconds is None else f"{seconds:.0f} s",
            flush=True,
        )


def notebooks(args: argparse.Namespace) -> None:
    """Copy the notebooks to a folder, keeping any that are there."""
    from evgram.notebook_files import copy_notebooks, shipped

    new = len(copy_notebooks(args.dir, not args.no_solutions))
    print(f"{args.dir}: wrote {new} notebooks, and kept {len(shipped()) - new}.", flush=True)


def lab(args: argparse.Namespace) -> int:
    """Copy the notebooks to a folder, keeping any that are there, and open them in JupyterLab."""
    from evgram.notebook_files import shipped

    notebooks(args)
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={args.dir.resolve()}"]
    command.append(f"--LabApp.default_url=/lab/tree/{shipped()[0].name}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container
        command.append("--allow-root")
    environment = dict(os.environ)
    for name in "EVGRAM_DATA", "EVGRAM_CACHE":  # kernels start in another folder
        if folder := environment.get(name):
            environment[name] = str(Path(folder).expanduser().resolve())
    server = subprocess.Popen(command + args.jupyter, env=environment)
    while True:
        try:
            return server.wait()
        except KeyboardInterrupt:  # Jupyter gets it too, and asks whether to stop
            continue


def _fresh_folder() -> Path:
    names = (f"evgram-out-{n}" if n > 1 else "evgram-out" for n in itertools.count(1))
    return next(path for path in map(Path, names) if not path.exists())


@contextmanager
def _tables(out: Path | None, overwrite: bool) -> Iterator[Callable[[Report], None]]:
    """A writer of tables to `out`. If it cannot be used, this fails before the work."""
    if out is None:
        yield lambda _: None
        return
    if out.is_file() or (any(out.glob("*.csv")) and not overwrite):
        raise FileExistsError(f"{out} is in use. Choose another --out, or add --overwrite.")

    def write(report: Report) -> None:
        report.save(out)
        print(f"Wrote {', '.join(f'{name}.csv' for name in report.tables)} to {out}.")

    with scratch_folder(out / "tables"):
        yield write


def _open(args: argparse.Namespace) -> tuple[Dataset, eg.Model]:
    dataset = eg.datasets.load(args.input)
    name = args.model or dataset.model
    model = eg.Model.load(name)
    if args.backbone:
        model = model.with_backbone(args.backbone)
    model = model.without(*args.without)
    if args.map:
        dataset = _with_map(dataset, model, args.map)
    frames = f"{len(dataset)} frame{'s' * (len(dataset) > 1)}"
    print(f"{dataset.name}: {frames}, with the model {name}.", flush=True)
    return dataset, _with_own_sources(model, dataset, args)


def _with_own_sources(model: eg.Model, dataset: Dataset, args: argparse.Namespace) -> eg.Model:
    from evgram.sources import Detector, Segmenter

    folders = [(Segmenter, args.scores), (Detector, args.detections)]
    sources = [kind(folder) for kind, folder in folders if folder]
    if not sources and (args.calibrate or args.reliability is not None):
        raise ValueError("--calibrate and --reliability need --scores or --detections.")
    for source in sources:
        if lacking := [frame for frame in dataset.names if not source.files(frame)]:
            raise FileNotFoundError(f"--{source.name} has no file for frame {lacking[0]}.")
        if isinstance(source, Segmenter):
            pairs = zip(source.labels.values(), source.images(model.classes), strict=True)
            if unknown := [label for label, image in pairs if not image]:
                print(f"These labels are no class, and count as ignorance: {', '.join(unknown)}.")
        if not args.calibrate:
            model = model.with_source(
                source, 0.99 if args.reliability is None else args.reliability
            )
            continue
        labelled = eg.datasets.load(args.calibrate)
        frames = [i for i, frame in enumerate(labelled.names) if source.files(frame)]
        if not frames:
            raise FileNotFoundError(f"--{source.name} has no file for a frame of {labelled.name}.")
        model = model.with_fitted_source(source, labelled.subset(frames), args.jobs)
        fitted = model.discounts[source.name]
        print(
            f"Fitted on {len(frames)} frames, {source.name} has a reliability of "
            f"{fitted.reliability:.4f} and a weight of {fitted.weight:.2f}."
        )
        if args.command == "evaluate" and {labelled.names[i] for i in frames} & {*dataset.names}:
            print("Some of those frames are also scored, so the scores are hopeful.")
    return model


def _with_map(dataset: Dataset, model: eg.Model, path: Path) -> Dataset:
    from evgram.maps import read_osm

    if model.map is None or model.map.networks is None:
        raise ValueError("--map needs a model that was trained with maps, such as --model unizg.")
    street_map = read_osm(path)

    def mapped(scene: Scene) -> Scene:
        if scene.pose is None:
            raise ValueError(f"--map needs a pose, and frame {scene.name} has none.")
        return replace(scene, map=street_map)

    return replace(dataset.changed(mapped), name=f"{dataset.name} with the map {path.name}")
