"""The `evgram` command. Each subcommand imports what it needs, so that `--help` is quick."""

import logging
import os
import subprocess
import sys
import tempfile
import warnings
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import evgram as eg
from evgram.files import FramesLeftOut, check_writable, staged
from evgram.startup import start_command

INPUTS = "a folder, street, street:train, unizg:train, unizg:test, kitti2015 or camvid:val"
METHODS = "evidential", "stochastic", "crf", "local", "stacked"
BLANK = "blank"
SOURCES = "paper", "default", "deep"
EXPORTS = "coco", "cityscapes", "arrays", "parses", "video"
TIME = "time"  # the source that no model holds
SENSORS = "left", "right", "lidar", "gps"
STUDIES = {
    "cross-validation": "cross_validate",
    "ablations": "ablate",
    "claims": "check_claims",
    "rules": "study_rules",
}


def parse(args: Namespace) -> None:
    """Label scenes, and write labels, objects and pictures to a folder."""
    from evgram.experiments import Run
    from evgram.grammar import Annealing

    annealing = Annealing(seed=args.seed)
    dataset, model = _dataset_and_model(args)
    time = TIME not in (args.without or ())
    run = Run(model, dataset, args.method, annealing, args.segments, args.export or (), time)
    run.about["command"] = {"arguments": _what_to_parse(args.words), "folder": str(Path.cwd())}
    out, resumed, failed = run.write(args.out, args.jobs, args.overwrite)
    if resumed:
        print(f"Resumed: {resumed} of the frames were done already.")
    first = next(name for name in dataset.names if name not in failed)
    print(f"Wrote the results to {out}. See {out / 'pictures' / first}.png")
    if failed:
        raise ValueError(f"{len(failed)} of {len(dataset)} frames failed. Run again to retry them.")


def _what_to_parse(words: Sequence[str]) -> list[str]:
    """A command's arguments, less those that say where and on which workers it runs."""
    aside = ArgumentParser(add_help=False, allow_abbrev=False)
    aside.add_argument("--out", "--jobs", "--dask")
    aside.add_argument("--overwrite", action="store_true")
    return aside.parse_known_args(words)[1]


def survey(args: Namespace) -> None:
    """Draw a drive from above, and list the buildings that its map has wrong."""
    from evgram.drives.files import check_folder
    from evgram.experiments.folders import default_folders

    out = args.out or next(path for path in default_folders() if not path.exists())
    check_folder(out.expanduser(), args.overwrite)
    dataset, model = _dataset_and_model(args)
    (found := model.survey(dataset, args.cell, args.jobs)).save(out, args.overwrite)
    changes = [one.change for one in found.changes]
    missing, gone = map(changes.count, ["missing", "gone"])
    counts = f"{missing} buildings are missing from the map, and {gone} are gone."
    print(counts if found.map else "With no --map, no changes were sought.")
    print(f"Wrote the survey to {out}. See {out / 'map.html'}")


def evaluate(args: Namespace) -> None:
    """Score a model on labelled scenes."""
    from evgram.experiments import Report, evaluate

    if args.out:
        _check_tables(args.out, args.overwrite)
    dataset, model = _dataset_and_model(args)
    methods = list(dict.fromkeys(args.method or ["local", "evidential"]))
    print(scores := evaluate(model, dataset, methods, args.jobs, segments=args.segments))
    if dataset.name in model.trained_on.split(" + "):
        print("The model was trained on these frames, so it will do worse on new ones.")
    if args.out:
        _write_tables(Report(dataset.name, scores.tables(), []), args.out, args.overwrite)
    if failed := len(scores.failed):
        raise ValueError(f"{failed} of {len(dataset)} frames failed, and have no score.")


def experiment(args: Namespace) -> None:
    """Train on two folds and score the third, three times, and write tables of the results."""
    from evgram import studies
    from evgram.experiments.folders import default_folders

    if args.name == "rules" and args.sources:
        raise ValueError("The experiment rules trains no source, so leave out --sources.")
    dataset = _dataset(args, args.input)
    given = {name: value for name in ("sources", "step") if (value := getattr(args, name))}
    out = args.out or next(path for path in default_folders() if not path.exists())
    _check_tables(out, args.overwrite)
    _announce_compiling()
    report = getattr(studies, STUDIES[args.name])(dataset, jobs=args.jobs, **given)
    print(report)
    _write_tables(report, out, args.overwrite)


def train(args: Namespace) -> None:
    """Train a model on labelled scenes."""
    from evgram.grammar import Grammar
    from evgram.training.joint import Joint, describe

    _check_file(args.out, args.overwrite)
    datasets = [_dataset(args, name, step=args.step) for name in args.input]
    dataset = Joint.of(datasets).dataset
    if classes := dataset.classes:
        written = Grammar(classes)
        for path in args.grammar or ():
            if (written := Grammar.load(path, written)).classes is not classes:
                raise ValueError(f"{path} is a whole grammar, and would undo the training.")
        names = (f"{one.name}{' (thing)' * one.thing}" for one in classes)
        print(f"Training on {len(dataset)} frames of {dataset.name}: {', '.join(names)}.")
        for one in datasets if len(datasets) > 1 else ():
            print(describe(one, classes))
        _announce_compiling()
    model = eg.Model.fit(datasets, args.sources, args.jobs, backbone=args.backbone)
    for path in args.grammar or ():
        model = model.with_rules(path)
    _check_file(args.out, args.overwrite)  # another run may have written it meanwhile
    model.save(args.out)
    print(f"Wrote {args.out}. {dataset.licence}".strip())


def grammar(args: Namespace) -> None:
    """Write a model's grammar as text, to read, or to edit and give back by --grammar."""
    from evgram.grammar import notation

    shipped = notation.shipped(args.model)
    text = (
        shipped.read_text("utf-8") if shipped else notation.write(eg.Model.load(args.model).grammar)
    )
    if args.out is None:
        print(text, end="")
        return
    _check_file(args.out, args.overwrite)
    with staged(args.out.expanduser()) as scratch:
        scratch.write_text(text, "utf-8")
    print(f"Wrote {args.out}.")


def fetch(args: Namespace) -> None:
    """Download a dataset, or the map along a drive."""
    from evgram.datasets.fetch import OVERPASS, fetch, fetch_maps

    if args.what.lower() == "map":
        if bool(args.drive) == bool(args.place):
            raise ValueError("Name the drive, as in `evgram fetch map track.gpx`, or a --place.")
        url, place = args.mirror or OVERPASS, bool(args.place)
        fetch_maps(args.drive or args.place, args.out, url, args.overwrite, place=place)
    elif args.drive or args.out or args.place:
        raise ValueError("Fetch one dataset at a time. EVGRAM_DATA says where it goes.")
    else:
        print(f"It is in {fetch(args.what, args.mirror, args.only, args.step, args.overwrite)}.")


def reproduce(args: Namespace) -> None:
    """Run the notebooks through papermill, and write them with their figures and tables."""
    from evgram.notebook_files import select

    out = args.out or Path(f"evgram-{args.size}")
    _run_notebooks(out, args.size, args.data, select(args.only or [], args.dir), args.jobs)
    print(f"Wrote the notebooks, figures and tables to {out}.")


def prepare(args: Namespace) -> None:
    """Compile and cache all that the notebooks need, by running each of them once."""
    with tempfile.TemporaryDirectory() as scratch:
        _run_notebooks(Path(scratch), "recorded", args.data)
    print("Everything is compiled, and every notebook runs.")


def cache(args: Namespace) -> None:
    """List the cache of stages, or clear it."""
    from evgram._cache import cache_folder, cache_limit, contents

    found, limit = contents(), cache_limit()
    stages = sorted({path.parent.name for path in found})
    if unknown := [stage for stage in args.stages if stage not in stages]:
        there = ", ".join(stages) or "nothing"
        raise ValueError(f"The cache has no {unknown[0]!r}. It has: {there}.")
    rows = {one: [p for p in found if p.parent.name == one] for one in args.stages or stages}
    rows["total"] = [path for paths in rows.values() for path in paths]
    if clear := args.action == "clear":
        for path in rows["total"]:
            path.unlink(missing_ok=True)
    print(f"Removed from {cache_folder()}:" if clear else f"{cache_folder()}:")
    for stage, paths in rows.items():
        print(f"{stage:<12}{len(paths):>8,} entries{sum(found[p] for p in paths) / 1e6:>10,.1f} MB")
    if not clear:
        print(f"The limit is {limit / 1e9:g} GB. EVGRAM_CACHE_LIMIT changes it.")


def notebooks(args: Namespace) -> None:
    """Copy the notebooks to a folder, keeping any that are there."""
    from evgram.notebook_files import copy_notebooks, shipped

    new = len(copy_notebooks(args.dir, not args.no_solutions))
    print(f"{args.dir}: wrote {new} notebooks, and kept {len(shipped()) - new}.")


def lab(args: Namespace) -> int:
    """Copy the notebooks to a folder, keeping any that are there, and open them in JupyterLab."""
    from evgram.notebook_files import lab_settings, shipped

    notebooks(args)
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={args.dir.resolve()}"]
    command.append(f"--LabApp.default_url=/lab/tree/{shipped()[0].name}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container
        command.append("--allow-root")
    environment = dict(os.environ)
    for name in "EVGRAM_DATA", "EVGRAM_CACHE":  # kernels start in another folder
        if folder := environment.get(name):
            environment[name] = str(Path(folder).expanduser().resolve())
    with lab_settings() as settings:
        command.append(f"--LabApp.app_settings_dir={settings}")
        server = subprocess.Popen(command + args.jupyter, env=environment)
        while True:
            with suppress(KeyboardInterrupt):  # Jupyter gets it too, and asks whether to stop
                return server.wait()


def _run_notebooks(out: Path, size: str, data: str, *settings: Any) -> None:
    from evgram.workbench.bench import is_synthetic, resolve
    from evgram.workbench.reproduction import reproduce

    kind = "the synthetic street" if is_synthetic(data := resolve(data)) else "real data"
    # After Ctrl-C, asyncio would print the whole traceback of the cell that papermill abandons.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    print(f"Running on {kind}: --data {data}.")
    for notebook, seconds in reproduce(out, size, data, *settings):
        print(f"{notebook.stem}:", "done already" if seconds is None else f"{seconds:.0f} s")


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


def _write_tables(report: eg.experiments.Report, out: Path, overwrite: bool) -> None:
    _check_tables(out, overwrite)  # another run may have written there meanwhile
    report.save(out)
    print(f"Wrote {', '.join(f'{name}.csv' for name in report.tables)} to {out}.")


def _announce_compiling() -> None:
    from evgram.grammar.moves import is_compiled

    if not is_compiled():
        print("Compiling the parser, which takes about ten seconds. Later runs skip this.")


def _dataset(args: Namespace, name: str, **settings: Any) -> eg.datasets.Dataset:
    files = {name: getattr(args, name) for name in args.file_options}
    held_out = args.run in (parse, evaluate, survey)
    dataset = eg.datasets.load(name, held_out=held_out, **settings, **files)
    if dataset.notes:
        print(f"With {'; '.join(dataset.notes)}.")
    if (
        args.gps
        and args.run is not survey
        and not any(note.startswith("map:") for note in dataset.notes)
    ):
        _complain("A position is of use only with --map. See `evgram fetch map`.")
    return dataset


def _dataset_and_model(args: Namespace) -> tuple[eg.datasets.Dataset, eg.Model]:
    from evgram.sources.deep import fetch_weights

    own_classes = args.classes if str(args.model).lower() == BLANK else None
    if args.run is not evaluate and args.classes and not own_classes:
        raise ValueError("--classes is for --model blank. Any other model has its own.")
    if own_classes and (args.run is not evaluate or eg.datasets.is_named(args.input)):
        args.classes = None  # they are the model's, and not those of the frames' labels
    dataset = _dataset(args, args.input, step=args.step, truth=args.run is evaluate)
    sources, name = _own_sources(args, dataset), args.model or dataset.model
    blank = name.lower() == BLANK
    model = _blank(args, own_classes, dataset, sources) if blank else eg.Model.load(name)
    if args.backbone:
        model = model.with_backbone(args.backbone)
    for grammar in args.grammar or ():
        model = model.with_rules(grammar)
        print(f"With {grammar}: {model.grammar}.")
    reads_map = any("mapped" in rule.attribute for rule in model.grammar.rules())
    uses_map = model.map is not None and (model.map.networks or reads_map)
    if args.map and args.run is not survey and not uses_map:
        raise ValueError(
            "--map needs a model that was trained with maps, such as --model general, or rules "
            "that read it, such as --grammar common-sense."
        )
    model = model.without(*{*(args.without or ())} - {TIME}).with_fusion(args.fusion or model.rule)
    fetch_weights(model.sources)
    print(f"{dataset.name}: {len(dataset)} frame{'s' * (len(dataset) > 1)}, with the model {name}.")
    _announce_compiling()
    for source, reliability in zip(sources, _reliabilities(args, len(sources)), strict=True):
        model = _with_own_source(model, source, reliability, dataset, args)
    return dataset, model


def _own_sources(args: Namespace, dataset: eg.datasets.Dataset) -> list[Any]:
    """A source for each folder. They are named scores, scores 2, and so on."""
    from evgram.sources import Detector, Segmenter

    sources = []
    for kind, option in (Segmenter, "scores"), (Detector, "detections"):
        for n, folder in enumerate(getattr(args, option) or (), 1):
            sources.append(source := kind(folder, name=f"{option} {n}".removesuffix(" 1")))
            if lacking := [frame for frame in dataset.names if not source.files(frame)]:
                raise FileNotFoundError(f"--{option} {folder} has no file for frame {lacking[0]}.")
    if not sources and (args.calibrate or args.reliability or args.fusion):
        raise ValueError("--calibrate, --reliability and --fusion need --scores or --detections.")
    return sources


def _reliabilities(args: Namespace, count: int) -> list[float]:
    from evgram.model import RELIABILITY

    if len(given := args.reliability or [RELIABILITY]) not in (1, count):
        raise ValueError(f"Give --reliability once, or once for each of the {count} sources.")
    return given * count if len(given) == 1 else given


def _blank(
    args: Namespace, listed: str | None, dataset: eg.datasets.Dataset, sources: list
) -> eg.Model:
    """Its classes are those of --classes, or of the dataset, or else the segmenters' own."""
    from evgram.datasets.classlist import read_legend
    from evgram.sources.external import Segmenter, own_classes

    if not sources:
        raise ValueError(
            "The model blank has learned nothing, so it needs --scores or --detections."
        )
    classes = read_legend(Path(listed).expanduser()).classes if listed else dataset.classes
    classes = classes or eg.datasets.classes_of(args.input, args.split)
    if not classes and not (segmenters := [one for one in sources if isinstance(one, Segmenter)]):
        raise ValueError("With no --scores, the model blank needs a class list, by --classes.")
    return eg.Model.blank(classes or own_classes(segmenters))


def _with_own_source(
    model: eg.Model, source: Any, reliability: float, dataset: eg.datasets.Dataset, args: Namespace
) -> eg.Model:
    if not args.calibrate:
        return model.with_source(source, reliability)
    labelled = eg.datasets.load(args.calibrate)
    frames = [i for i, frame in enumerate(labelled.names) if source.files(frame)]
    if not frames:
        raise FileNotFoundError(f"{source.found} has no file for a frame of {labelled.name}.")
    model = model.with_fitted_source(source, labelled.subset(frames), args.jobs)
    fitted = model.discounts[source.name]
    trust = f"a reliability of {fitted.reliability:.4f} and a weight of {fitted.weight:.2f}"
    print(f"Fitted on {len(frames)} frames, {source.name} has {trust}.")
    if args.run is evaluate and {labelled.names[i] for i in frames} & {*dataset.names}:
        print("Some of those frames are also scored, so the scores are hopeful.")
    return model


class _Once(Action):
    """Keeps an option's value, where argparse would let a second one replace it unsaid."""

    def __call__(self, parser: Any, args: Namespace, value: Any, option: Any = None) -> None:
        given = vars(args).setdefault("given", {})
        if self.nargs == "+":
            value = given[self.dest] = [*given.get(self.dest, []), *value]
        if given.setdefault(self.dest, value) != value:
            parser.error(f"{option} is given twice, and takes one value.")
        setattr(args, self.dest, value)


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")  # one line, without the usage


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"must be 1 or more; got {text!r}")
    return int(text)


def _jobs(text: str) -> int:
    return -1 if text == "-1" else _count(text)


def _add_file_options(command: ArgumentParser, labelled: bool) -> None:
    """The options that are passed on to `datasets.load`."""
    group, names = command.add_argument_group("your own files, beside the images"), []

    def add(name: str, metavar: Any, text: str, **settings: Any) -> None:
        names.append(group.add_argument(name, metavar=metavar, help=text, **settings).dest)

    add("--camera", "FILE", 'a camera file, or text such as "fov=70, height=1.4"')
    add("--right", "PATH", "the rectified right image: a file, a folder or a video")
    add("--disparity", "PATH", "a disparity map, or a folder of them")
    add("--lidar", "PATH", "a scan, or a folder of them")
    add("--map", "FILE", "an .osm or .pbf file; `evgram fetch map` gets one")
    add("--mask", "FILE", "an image that is black on what to leave out, such as the bonnet")
    add("--gps", ("LAT", "LON", "HEADING"), "one image's fix, in degrees; north is 0", nargs=3)
    add("--track", "FILE", "a GPX, NMEA or CSV track, which is matched to the frames by time")
    add("--clock-offset", "SECONDS", "to add to the frames' times, to get the track's", type=float)
    add("--times", "FILE", "the frames' times, if their names and EXIF tags have none")
    add("--fps", "N", "frames a second, if the frames have no times", type=float)
    add("--start", "TIME", "of the first frame, with --fps or a video (default: the first fix)")
    if labelled:
        add("--labels", "DIR", "the true labels: indices, palette images or colours")
        add("--instances", "DIR", "the true object ids")
    add("--classes", "FILE", "the class list" if labelled else "the classes of the model blank")
    split = "of a folder that has them (default: train to train, else val or test)"
    add("--split", None, split, choices=["train", "val", "test"])
    command.set_defaults(file_options=names)


def _parser() -> ArgumentParser:
    parser = _Parser(prog="evgram", description="Street scenes, parsed with belief functions.")
    parser.add_argument("--version", action="version", version=version("evgram"))
    commands = parser.add_subparsers(required=True, dest="command")
    sub: dict[Callable, ArgumentParser] = {}
    parsing, reading = [parse, evaluate, survey], [parse, survey, train, evaluate, experiment]
    for run in lab, notebooks, prepare, reproduce, *reading, grammar, fetch, cache:
        sub[run] = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        sub[run].set_defaults(run=run)
    sub[lab].epilog = "Other options, such as --no-browser or --port=8890, go to JupyterLab."
    sub[fetch].epilog = "Datasets go to EVGRAM_DATA, or else to your own folder for data."

    def add(runs: Sequence[Callable], name: str, text: str, **settings: Any) -> None:
        text += " (default: %(default)s)" * isinstance(settings.get("default"), str | int)
        for run in runs:
            sub[run].add_argument(name, help=text, **settings)

    file, folder = {"type": Path, "metavar": "FILE"}, {"type": Path, "metavar": "DIR"}
    count = {"type": _count, "metavar": "N"}
    add([lab, notebooks], "--dir", "where to put them", default="evgram-notebooks", **folder)
    add([lab, notebooks], "--no-solutions", "make copies for students", action="store_true")
    add([reproduce], "size", "of the run", choices=["quick", "full"], nargs="?", default="quick")
    data = "street; unizg:test for real data; or auto for real data if you have it"
    add([reproduce, prepare], "--data", data, default="auto")
    add([reproduce], "--only", "run only the notebooks with these numbers", nargs="+", **count)
    add([reproduce], "--dir", "run the notebooks there, not the shipped ones", **folder)
    add([reproduce], "--out", "default: evgram-quick or evgram-full", **folder)

    add([parse], "input", f"an image, a video, raw:DRIVE, {INPUTS}", nargs="?", default="street")
    add(
        [survey],
        "input",
        "a video or a folder with a camera and a track, raw:DRIVE, or street:drive",
    )
    add([survey], "--cell", "a cell's side", type=float, default=0.5, metavar="METRES")
    add([experiment], "name", "which experiment", choices=STUDIES)
    add([evaluate, experiment], "input", f"labelled frames: {INPUTS}")
    add([train], "input", f"one or more sets of labelled frames: {INPUTS}", nargs="+")
    add([parse], "--method", "how to decide the labels", default="evidential", choices=METHODS)
    repeatable = "repeatable (default: local and evidential)"
    add([evaluate], "--method", repeatable, action="append", choices=METHODS)
    exports = (
        "also write COCO's format, Cityscapes' ids, doubt, whole parses or a video; repeatable"
    )
    add([parse], "--export", exports, action="append", choices=EXPORTS)
    add([parse], "--seed", "of the search", type=int, default=0)
    add([train], "--sources", "to train", choices=SOURCES, default="default")
    add([experiment], "--sources", "to train (default: paper)", choices=SOURCES)
    add([experiment], "--step", "score every Nth frame", **count)
    add([*parsing, train, fetch], "--step", "take every Nth frame", default=1, **count)
    add(parsing, "--model", "blank, a shipped model or a file (default: one that suits the input)")
    rules = "common-sense, or a text file of rules to add; repeatable"
    add([*parsing, train], "--grammar", rules, action="append", **file)
    add([*parsing, train], "--backbone", "the DINOv2 of a deep model: a hub name or a folder")
    add(
        [parse, evaluate],
        "--segments",
        "about how many to a frame (default: 52 pixels each)",
        **count,
    )
    add(parsing, "--without", "leave a source out; repeatable", action="append", metavar="SOURCE")
    folders = {"action": "append", **folder}
    add(parsing, "--scores", "a segmenter's <frame>.npy, .npz or .png; repeatable", **folders)
    add(parsing, "--detections", "a detector's <frame>.json; repeatable", **folders)
    add(parsing, "--fusion", "for those, such as cautious (default: dempster)", metavar="RULE")
    for run in parsing:
        either = sub[run].add_mutually_exclusive_group().add_argument
        trust = "of them all, or repeated for each, the scores first (default: 0.99)"
        either("--reliability", type=float, action="append", metavar="R", help=trust)
        either("--calibrate", metavar="INPUT", help="or fit it on these labelled frames")
    for run in reading:
        _add_file_options(sub[run], labelled=run not in (parse, survey))
    for run in *reading, reproduce:
        either = sub[run].add_mutually_exclusive_group().add_argument
        either("--jobs", type=_jobs, default=-1, metavar="N", help="processes (default: all cores)")
        either("--dask", dest="jobs", metavar="ADDRESS", help="a Dask scheduler: tcp://HOST:8786")
    add([parse, survey, experiment], "--out", "default: a new folder, evgram-out", **folder)
    add([evaluate], "--out", "also write tables to this folder", **folder)
    add([train], "--out", "the model to write", required=True, **file)
    add([*reading, grammar, fetch], "--overwrite", "replace earlier results", action="store_true")

    add([grammar], "model", "a shipped model, a model's file, or common-sense")
    add([grammar], "--out", "default: print it", **file)
    add([fetch], "what", "unizg, kitti2015, camvid, raw:DRIVE, or map")
    add([fetch], "drive", "for map: a track's file, its folder, raw:DRIVE or unizg", nargs="?")
    add(
        [fetch], "--place", 'for map, with no drive: such as "Weststadt, Karlsruhe"', metavar="NAME"
    )
    add([fetch], "--mirror", "another server, or a folder of archives", metavar="ADDRESS")
    add([fetch], "--only", "these sensors", choices=SENSORS, nargs="+", default=SENSORS)
    add([fetch], "--out", "for map (default: where parse looks)", **file)
    add([cache], "action", "what to do", choices=["list", "clear"], nargs="?", default="list")
    add([cache], "stages", "only these, as the list names them", nargs="*", metavar="STAGE")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. An error or a warning is one line on stderr."""
    parser = _parser()
    args, unknown = parser.parse_known_args(argv)
    if unknown and args.run is not lab:
        parser.error(f"unrecognised arguments: {' '.join(unknown)}")
    args.jupyter, args.words, kinds = unknown, [*(sys.argv[1:] if argv is None else argv)], set()

    def show(message: object, category: type[Warning], *_: Any, **__: Any) -> None:
        kinds.add(category)
        _complain(message)

    # If the scheduler is lost, our one line is enough, without Dask's tracebacks.
    logging.getLogger("distributed.client").disabled = isinstance(vars(args).get("jobs"), str)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", FramesLeftOut)
            warnings.showwarning = show
            return args.run(args) or int(FramesLeftOut in kinds)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        _complain(error)
    except MemoryError:
        _complain("the memory ran out. Try --jobs 1, or smaller images.")
    except KeyboardInterrupt:
        _complain("interrupted.")
        return 130
    return 1


def program() -> NoReturn:
    """Run `main` as a process of its own."""
    start_command()
    sys.exit(main())


def _complain(message: object) -> None:
    print("evgram:", " ".join(str(message).splitlines()), file=sys.stderr)
