"""What each command does. Each imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import evgram as eg
from evgram.files import check_writable

if TYPE_CHECKING:
    from evgram.datasets import Dataset
    from evgram.experiments import Report

EXPERIMENTS = {
    "cross-validation": "cross_validate",
    "ablations": "ablate",
    "claims": "check_claims",
}
FILES: dict[str, tuple[Any, str]] = {  # the options of `datasets.load`
    "camera": ("FILE", 'a camera file, or text such as "fov=70, height=1.4"'),
    "right": ("PATH", "the rectified right image: a file, a folder or a video"),
    "disparity": ("PATH", "a disparity map, or a folder of them"),
    "lidar": ("PATH", "a scan, or a folder of them"),
    "map": ("FILE", "an .osm file; `evgram fetch map` gets one"),
    "gps": (("LAT", "LON", "HEADING"), "one image's fix, in degrees; the heading is from north"),
    "track": ("FILE", "a GPX or CSV track, which is matched to the frames by time"),
    "clock_offset": ("SECONDS", "to add to the frames' times, to get the track's"),
    "times": ("FILE", "the frames' times, if their names and EXIF tags have none"),
    "fps": ("N", "or else the frames a second"),
    "start": ("TIME", "of the first frame, with --fps or a video (default: the first fix)"),
    "labels": ("DIR", "the true labels: indices, palette images or colours"),
    "instances": ("DIR", "the true things' numbers"),
    "classes": ("FILE", "the class list"),
    "split": (None, "of a folder that has them (default: train to train, else val or test)"),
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

    if args.out:
        _check_tables(args.out, args.overwrite)
    dataset, model = _open(args)
    methods = list(dict.fromkeys(args.method or ["local", "evidential"]))
    print(scores := evaluate(model, dataset, methods, args.jobs, segments=args.segments))
    if model.trained_on == dataset.name:
        print("The model was trained on these frames, so it will do worse on new ones.")
    if args.out:
        _write_tables(Report(dataset.name, scores.tables(), []), args.out, args.overwrite)
    if scores.failed:
        raise ValueError(
            f"{len(scores.failed)} of {len(dataset)} frames failed, and have no score."
        )


def experiment(args: argparse.Namespace) -> None:
    """Train on two folds and score the third, three times, and write tables of the results."""
    from evgram import studies
    from evgram.experiments.folder import default_folders

    dataset, step = _load(args), {"step": args.step} if args.step else {}
    out = args.out or next(path for path in default_folders() if not path.exists())
    _check_tables(out, args.overwrite)
    _announce_compiling()
    run = getattr(studies, EXPERIMENTS[args.name])
    print(report := run(dataset, args.sources, jobs=args.jobs, **step))
    _write_tables(report, out, args.overwrite)


def train(args: argparse.Namespace) -> None:
    """Train a model on labelled scenes."""
    from evgram.grammar import Grammar

    _check_file(args.out, args.overwrite)
    dataset = _load(args, step=args.step)
    if classes := dataset.classes:
        bare = Grammar(classes)
        if args.grammar and Grammar.load(args.grammar, bare).classes is not classes:
            raise ValueError(f"{args.grammar} is a whole grammar, and would undo the training.")
        names = (f"{one.name}{' (thing)' * one.thing}" for one in classes)
        print(
            f"Training on {len(dataset)} frames of {dataset.name}: {', '.join(names)}.", flush=True
        )
        _announce_compiling()
    model = eg.Model.fit(dataset, args.sources, args.jobs, backbone=args.backbone)
    if args.grammar:
        model = model.with_rules(args.grammar)
    _check_file(args.out, args.overwrite)  # another run may have taken it since
    model.save(args.out)
    print(f"Wrote {args.out}. {dataset.licence}".strip())


def grammar(args: argparse.Namespace) -> None:
    """Write a model's grammar as text, to read, or to edit and give back by --grammar."""
    from evgram.grammar import notation

    rules = eg.Model.load(args.model).grammar
    if args.out is None:
        print(notation.write(rules), end="")
        return
    _check_file(args.out, args.overwrite)
    rules.save(args.out)
    print(f"Wrote {args.out}: {rules}.")


def fetch(args: argparse.Namespace) -> None:
    """Download a dataset, or the map along a drive."""
    from evgram.datasets.fetch import OVERPASS, fetch, fetch_maps

    say = partial(print, flush=True)
    if args.what.lower() == "map":
        if not args.drive:
            raise ValueError("Name the drive, as in `evgram fetch map track.gpx`.")
        fetch_maps(args.drive, args.out, args.mirror or OVERPASS, args.overwrite, say)
    elif args.drive or args.out:
        raise ValueError("Fetch one dataset at a time. EVGRAM_DATA says where it goes.")
    else:
        say(f"It is in {fetch(args.what, args.mirror, args.only, args.step, args.overwrite, say)}.")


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


def _check_file(out: Path, overwrite: bool) -> None:
    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder; --out names a file.")
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} exists. Choose another --out, or add --overwrite.")
    check_writable(out)


def _check_tables(out: Path, overwrite: bool) -> None:
    if out.is_file() or (any(out.glob("*.csv")) and not overwrite):
        raise FileExistsError(f"{out} is in use. Choose another --out, or add --overwrite.")
    check_writable(out / "tables")


def _write_tables(report: Report, out: Path, overwrite: bool) -> None:
    _check_tables(out, overwrite)  # another run may have taken it since
    report.save(out)
    print(f"Wrote {', '.join(f'{name}.csv' for name in report.tables)} to {out}.")


def _announce_compiling() -> None:
    from evgram.grammar.moves import is_compiled

    if not is_compiled():
        print(
            "Compiling the parser, which takes about ten seconds. Later runs skip this.", flush=True
        )


def _load(args: argparse.Namespace, **settings: Any) -> Dataset:
    options: dict[str, Any] = {name: vars(args).get(name) for name in FILES}
    held_out = args.command in ("parse", "evaluate")
    dataset = eg.datasets.load(args.input, held_out=held_out, **settings, **options)
    if dataset.notes:
        print(f"With {'; '.join(dataset.notes)}.", flush=True)
    if (args.track or args.gps) and not any(note.startswith("map:") for note in dataset.notes):
        warnings.warn("A position is of use only with --map. See `evgram fetch map`.", stacklevel=1)
    return dataset


def _open(args: argparse.Namespace) -> tuple[Dataset, eg.Model]:
    dataset = _load(args, step=args.step, truth=args.command != "parse")
    name = args.model or dataset.model
    model = eg.Model.load(name)
    if args.backbone:
        model = model.with_backbone(args.backbone)
    if args.grammar:
        model = model.with_rules(args.grammar)
        print(f"With {args.grammar}: {model.grammar}.")
    if args.map and (model.map is None or model.map.networks is None):
        raise ValueError("--map needs a model that was trained with maps, such as --model unizg.")
    model = model.without(*args.without)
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
