"""The `evgram` command: its arguments, and its errors."""

import argparse
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from evgram.cli.commands import (
    EXPERIMENTS,
    FILES,
    cache,
    evaluate,
    experiment,
    fetch,
    grammar,
    lab,
    notebooks,
    parse,
    prepare,
    reproduce,
    train,
)
from evgram.startup import start_command

METHODS = "evidential", "stochastic", "crf", "local", "stacked"
SOURCES = "paper", "default", "deep"
LABELLED = "a labelled folder, street, street:train, unizg:train, unizg:test or kitti2015"
DEFAULT = "default: %(default)s"
KINDS: dict[str, dict[str, Any]] = {
    "split": {"choices": ["train", "val", "test"]},
    "gps": {"nargs": 3},
    "fps": {"type": float},
    "clock_offset": {"type": float},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be 1 or more; got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="evgram", description="Street scenes, parsed with belief functions.")
    parser.add_argument("--version", action="version", version=version("evgram"))
    commands = parser.add_subparsers(required=True, dest="command")
    sub: dict[Callable[..., Any], argparse.ArgumentParser] = {}
    teaching, working = [lab, notebooks, prepare, reproduce], [parse, train, evaluate, experiment]
    for run in *teaching, *working, grammar, fetch, cache:
        sub[run] = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        sub[run].set_defaults(run=run)

    def add(runs: Sequence[Callable[..., Any]], name: str, text: str, **settings: Any) -> None:
        for run in runs:
            sub[run].add_argument(name, help=text, **settings)

    sub[lab].epilog = "Other options, such as --no-browser or --port=8890, go to JupyterLab."
    add([lab, notebooks], "--dir", DEFAULT, type=Path, default=Path("evgram-notebooks"))
    add([lab, notebooks], "--no-solutions", "copies for students", action="store_true")
    add([reproduce], "size", DEFAULT, choices=["quick", "full"], nargs="?", default="quick")
    data = "street, or unizg:test for real data (default: real, if you have it)"
    add([reproduce, prepare], "--data", data, default="auto")
    add([reproduce], "--only", "notebooks", type=_count, nargs="+", default=[], metavar="N")
    add([reproduce], "--dir", "run the notebooks there, not the shipped ones", type=Path)
    add([reproduce], "--out", "default: evgram-quick or evgram-full", type=Path, metavar="DIR")

    inputs = f"an image, a video, a folder, raw:DRIVE, {LABELLED} (default: street)"
    add([parse], "input", inputs, nargs="?", default="street")
    add([experiment], "name", "which experiment", choices=EXPERIMENTS)
    add([train, evaluate, experiment], "input", LABELLED)
    add([parse], "--method", DEFAULT, choices=METHODS, default=METHODS[0])
    add(
        [evaluate],
        "--method",
        "repeatable (default: local and evidential)",
        choices=METHODS,
        action="append",
    )
    add([parse], "--seed", "of the search (default: 0)", type=int, default=0)
    add([train], "--sources", DEFAULT, choices=SOURCES, default="default")
    add([experiment], "--sources", DEFAULT, choices=SOURCES, default="paper")
    add([experiment], "--step", "score every Nth frame", type=_count, metavar="N")

    both, folder = [parse, evaluate], {"type": Path, "metavar": "DIR"}
    add(both, "--model", "a shipped model or a file (default: the one that suits the input)")
    add([*both, train], "--grammar", "a text file of rules to add", type=Path, metavar="FILE")
    add([*both, train], "--step", "take every Nth frame", type=_count, default=1, metavar="N")
    for run in working:
        group = sub[run].add_argument_group("your own files, beside the images")
        for name, (metavar, text) in FILES.items():
            if run is not parse or name not in ("labels", "instances", "classes"):
                kind = KINDS.get(name, {})
                group.add_argument(
                    f"--{name.replace('_', '-')}", metavar=metavar, help=text, **kind
                )
    add(
        both,
        "--without",
        "leave a source out; repeatable",
        action="append",
        default=[],
        metavar="SOURCE",
    )
    add(both, "--scores", "your segmenter's: <frame>.npy, .npz or .png, and classes.txt", **folder)
    add(both, "--detections", "your detector's: <frame>.json", **folder)
    for run in both:
        trust = sub[run].add_mutually_exclusive_group()
        trust.add_argument(
            "--reliability", type=float, metavar="R", help="of those (default: 0.99)"
        )
        trust.add_argument("--calibrate", metavar="INPUT", help="fit it on these labelled frames")
    add([*both, train], "--backbone", "the DINOv2 of the source deep: a hub name or a folder")

    add([parse, experiment], "--out", "default: a new folder, evgram-out", **folder)
    add([evaluate], "--out", "also write tables to this folder", **folder)
    add([train], "--out", "the model to write", type=Path, metavar="FILE", required=True)
    add([*working, grammar, fetch], "--overwrite", "replace earlier results", action="store_true")
    add(both, "--segments", "about how many (default: 52 pixels each)", type=_count, metavar="N")
    for run in *working, reproduce:
        where = sub[run].add_mutually_exclusive_group()
        where.add_argument(
            "--jobs",
            type=lambda text: -1 if text == "-1" else _count(text),
            default=-1,
            metavar="N",
            help="processes (default: -1, one for each core)",
        )
        where.add_argument(
            "--dask",
            dest="jobs",
            default=-1,
            metavar="ADDRESS",
            help="run on the Dask cluster with this scheduler, such as tcp://10.0.0.5:8786",
        )

    add([grammar], "model", "a shipped model or a file")
    add([grammar], "--out", "default: print it", type=Path, metavar="FILE")
    add([fetch], "what", "unizg, kitti2015, raw:DRIVE, or map")
    add([fetch], "drive", "for map: a track's file, its folder, raw:DRIVE or unizg", nargs="?")
    add([fetch], "--mirror", "another server, or a folder of archives", metavar="ADDRESS")
    sensors = ["left", "right", "lidar", "gps"]
    add([fetch], "--only", "these sensors", choices=sensors, nargs="+", default=sensors)
    add([fetch], "--step", "every Nth frame of a drive", type=_count, default=1, metavar="N")
    add([fetch], "--out", "for map (default: where parse looks)", type=Path, metavar="FILE")
    sub[fetch].epilog = "Datasets go to EVGRAM_DATA, or else to your own folder for data."

    add([cache], "action", DEFAULT, choices=["list", "clear"], nargs="?", default="list")
    add([cache], "stages", "only these, as the list names them", nargs="*", metavar="STAGE")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args, unknown = parser.parse_known_args(argv)
    if unknown and args.run is not lab:
        parser.error(f"unrecognised arguments: {' '.join(unknown)}")
    args.jupyter = unknown
    # A lost scheduler gets our one line, and not Dask's tracebacks too.
    logging.getLogger("distributed.client").disabled = isinstance(vars(args).get("jobs"), str)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(message)
            return args.run(args) or 0
    except (ValueError, OSError, ModuleNotFoundError) as error:
        _say(error)
        return 1
    except MemoryError:
        _say("the memory ran out. Try --jobs 1, or smaller images.")
        return 1
    except KeyboardInterrupt:
        _say("interrupted.")
        return 130


def program() -> NoReturn:
    """`main`, as a process of its own."""
    start_command()
    sys.exit(main())


def _say(message: object) -> None:
    print("evgram:", " ".join(str(message).splitlines()), file=sys.stderr)
