"""What each command does. Each imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import argparse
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
    from evgram.experiments import Run
    from evgram.grammar import Annealing

    annealing = Annealing(seed=args.seed)
    dataset, model = _open(args)
    run = Run(model, dataset, args.method, annealing, args.segments)
    out, resumed, failed = run.write(args.out, args.jobs, args.overwrite)
    if resumed:
        print(f"Resumed: {resumed} of the frames were done already.")
    first = next(name for name in dataset.names if name not in failed)
    print(f"Wrote the results to {out}. See {out / 'pictures' / first}.png")
    if failed:
        raise ValueError(f"{len(failed)} of {len(dataset)} frames failed. Run again to retry them.")


def evaluate(args: argparse.Namespace) -> None:
    """Score a model on labelled scenes."""
    from evgram.experiments import Report, evaluate

    with _tables(args.out, args.overwrite) as write:
        dataset, model = _open(args)
        methods = list(dict.fromkeys(args.method or ["local", "evidential"]))
        print(scores := evaluate(model, dataset, methods, args.jobs, segments=args.segments))
        if model.trained_on == eg.datasets.load(args.input).name:
            print("The model was trained on these frames, so it will do worse on new ones.")
        if args.out:
            write(Report(dataset.name, scores.tables(), []))
    if scores.failed:
        raise ValueError(
            f"{len(scores.failed)} of {len(dataset)} frames failed, and have no score."
        )


def experiment(args: argparse.Namespace) -> None:
    """Train on two folds and score the third, three times, and write tables of the results."""
    from evgram import studies
    from evgram.experiments.folder import default_folders

    dataset, step = eg.datasets.load(args.input), {"step": args.step} if args.step else {}
    out = args.out or next(path for path in default_folders() if not path.exists())
    with _tables(out, args.overwrite) as write:
        _announce_compiling()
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
        _announce_compiling()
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


def cache(args: argparse.Namespace) -> None:
    """List the cache of stages, or clear it."""
    from evgram.stages import cache_folder, cache_limit, contents

    found, limit = contents(), cache_limit()
    if unknown := [stage for stage in args.stages if stage not in found]:
        raise ValueError(
            f"The cache has no {unknown[0]!r}. It has: {', '.join(found) or 'nothing'}."
        )
    found = {stage: found[stage] for stage in args.stages or found}
    everything = [entry for entries in found.values() for entry in entries]
    if args.action == "clear":
        for entry in everything:
            entry.path.unlink(missing_ok=True)
    print(f"Removed from {cache_folder()}:" if args.action == "clear" else f"{cache_folder()}:")
    for stage, entries in [*found.items(), ("total", everything)]:
        print(
            f"{stage:<12}{len(entries):>8,} entries{sum(e.size for e in entries) / 1e6:>10,.1f} MB"
        )
    if args.action == "list":
        print(f"The limit is {limit / 1e9:g} GB. EVGRAM_CACHE_LIMIT changes it.")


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


def _announce_compiling() -> None:
    from evgram.grammar.moves import is_compiled

    if not is_compiled():
        print(
            "Compiling the parser, which takes about ten seconds. Later runs skip this.", flush=True
        )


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
    _announce_compiling()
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
    read_osm(path := path.resolve())  # now for its errors and warnings, then once by each worker

    def mapped(scene: Scene) -> Scene:
        if scene.pose is None:
            raise ValueError(f"--map needs a pose, and frame {scene.name} has none.")
        return replace(scene, map=read_osm(path, partial=True))

    return replace(dataset.changed(mapped), name=f"{dataset.name} with the map {path.name}")
