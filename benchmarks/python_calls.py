"""Each feature through Python. Every case has a process of its own, so its first call is cold."""

import gc
import io
import json
import os
import re
import sys
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import pandas as pd
from measure import Target, memory_yardstick, run, scratch, yardstick
from PIL import Image

import evgram as eg
from evgram.belief import Consonant
from evgram.datasets.classlist import parse_legend
from evgram.experiments import evaluate
from evgram.experiments.exports import EXPORTS
from evgram.grammar import Grammar, Problem, Terminals, search
from evgram.maps import osm, project, read_osm, read_track
from evgram.scene import Lens, Pose, Scene
from evgram.scene.classes import UNIZG
from evgram.scene.scans import read_scan
from evgram.scene.scene import resample
from evgram.sources import Detection, Detector, Segmenter
from evgram.studies.sets import TrueSets

Call = Callable[[], Any]
PHOTOS = {"0.12 MP": (400, 300), "1.2 MP": (1264, 948), "12 MP": (4000, 3000)}


def parsing(scene: Scene, model: eg.Model | str = "unizg", **settings: Any) -> Call:
    model = eg.Model.load(model) if isinstance(model, str) else model
    return lambda: model.parse(scene, **settings).labels


def whole_frame() -> Call:
    """No frame has both a stereo pair and a map, so a raw one borrows a pose."""
    model, drive, mapped = eg.Model.load("unizg"), eg.datasets.load(inputs.RAW), inputs.frame()
    return lambda: model.parse(replace(drive[1], pose=mapped.pose, map=mapped.map)).labels


def trained(classes: int) -> Path:
    """Where the case that fits a model leaves it, for the cases after it."""
    return Path(os.environ["BENCHMARK_MODELS"], f"{classes}.npz")


def fitting(classes: int) -> Call:
    dataset = inputs.relabelled(classes)
    return lambda: eg.Model.fit(dataset, jobs=1, progress=False).save(trained(classes))


def after_parse(use: Callable[[Any], Any], scene: Callable[[], Scene]) -> Call:
    parse = eg.Model.load("unizg").parse(scene())
    return lambda: use(replace(parse))  # a copy has none of the maps that were painted


def rendered(figure: Any) -> None:
    figure.savefig(io.BytesIO(), format="jpeg")


def own_segmenter(labels: int) -> Call:
    model, rng = eg.Model.load("unizg"), np.random.default_rng(0)
    meanings = {f"label {n}": model.classes.names[n % 11] for n in range(labels)}
    source = Segmenter(rng.normal(size=(labels, 93, 306)).astype("f4"), [*meanings], meanings)
    return parsing(inputs.frame(), model.with_source(source))


def own_detector(boxes: int) -> Call:
    corners = np.random.default_rng(0).uniform(0, [1100, 300], (boxes, 2))
    found = [Detection("car", 0.5, [*corner, *(corner + 60)]) for corner in corners]
    return parsing(inputs.frame(), eg.Model.load("unizg").with_source(Detector(found)))


def from_sets(scene: Scene, classes: eg.scene.Classes, detections: Path | None = None) -> Call:
    model = eg.Model.blank(classes).with_source(TrueSets(classes)).with_rules("common-sense")
    return parsing(scene, model.with_source(Detector(detections)) if detections else model)


def two_segmenters() -> Call:
    """One gives sets of classes at each pixel, and the other noisy scores on a coarser grid."""
    scene, rng = inputs.frame(), np.random.default_rng(0)
    true = scene.labels[::4, ::4] == np.arange(len(UNIZG))[:, None, None]
    scores = Segmenter(rng.normal(4 * true, 0.3).astype("f4"), UNIZG.names)
    model = eg.Model.blank(UNIZG).with_source(TrueSets(UNIZG)).with_source(scores, 0.9)
    return parsing(scene, model.with_rules("common-sense"))


def many_rules(count: int) -> Call:
    """Weak rules with thresholds of their own. Adding them to the model is timed too."""
    rng, kinds = np.random.default_rng(0), ["throughout({}) offset", "shape({}) height"]
    lines = (
        f"{kinds[n % 2].format(rng.choice(UNIZG.names))}: under {rng.uniform(1, 9):.2f} = 0.01"
        for n in range(count)
    )
    Path("rules.txt").write_text("\n".join(lines))
    model, scene = eg.Model.blank(UNIZG).with_source(TrueSets(UNIZG)), inputs.frame()
    return lambda: model.with_rules("rules.txt").parse(scene).labels


def nested(depth: int) -> Call:
    """A signal of 400 samples, in which each whole is the one before it and one more part."""
    names = [f"part {n}" for n in range(depth + 1)]
    grammar, inner = Grammar(eg.scene.Classes.of(names)), names[0]
    for n, part in enumerate(names[1:]):
        grammar, inner = grammar.with_whole(f"whole {n}", [inner, part]), f"whole {n}"
    level = np.arange(400) // 4 % len(names)
    evidence = Consonant.from_log(grammar.classes.frame, 6 * np.eye(len(names))[level])
    return lambda: search(Problem(grammar, Terminals.chain(level * 1.0), evidence))[0].tree()


def clicking(clicks: int) -> Call:
    """So many clicks, with a new parse after each tenth of them."""
    scene = inputs.frame()
    pixels = np.random.default_rng(0).permutation(np.argwhere(scene.labels < len(UNIZG)))[:clicks]

    def teach() -> None:
        teaching = eg.teaching.Teaching(scene, UNIZG.names, deep=False)
        for some in np.array_split(pixels, 10):
            for pixel in some:
                teaching.teach(0, [pixel], UNIZG.names[scene.labels[*pixel]])
            teaching.parse(0)

    return teach


def surveying(frames: int) -> Call:
    model, drive = eg.Model.load("unizg"), eg.datasets.load("unizg:test")[:frames]
    return lambda: model.survey(drive, jobs=1, progress=False).changes


def with_cyclists() -> Call:
    frames = eg.datasets.load("camvid:val")
    return from_sets(frames[60], frames.classes, eg.datasets.data_folder() / "detections/camvid")


def signal(samples: int) -> Call:
    """Waves of 20 samples, each of which is a whole of a crest and a trough."""
    grammar = Grammar(eg.scene.Classes.of(["crest", "trough"]))
    grammar = grammar.with_whole("wave", ["crest", "trough"])
    grammar = grammar.with_rule("relation", ("crest", "trough", "wave"), "side", {"left": 0.9})
    level = np.sin(np.arange(samples) * np.pi / 10)
    evidence = Consonant.from_log(grammar.classes.frame, np.outer(level, [2, -2]))
    return lambda: search(Problem(grammar, Terminals.chain(level), evidence))[0].tree()


def tracking(name: str, fixes: int) -> Call:
    path = inputs.write_track(Path(name), fixes)
    return lambda: read_track(path)[fixes // 2]


def loading_drive(frames: int, video: bool) -> Call:
    """Listing the frames, giving each its pose, and reading the last."""
    track = inputs.write_track(Path("track.csv"), frames)
    path = (
        inputs.write_video(Path("a.mp4"), frames)
        if video
        else inputs.drive(Path("a"), frames, 96, 54)
    )
    timing = {} if video else {"fps": 10}
    return lambda: eg.datasets.load(path, camera="fov=80", track=track, **timing)[-1]


def reading_labels(columns: int, rows: int) -> Call:
    classes = eg.datasets.load("unizg:test").classes
    Image.fromarray(classes.palette[resample(inputs.frame().labels, (rows, columns))]).save("a.png")
    legend = parse_legend("\n".join(f"{one.name} {one.hex}" for one in classes))
    return partial(legend.read, Path("a.png"))


def grammar_as_text(name: str) -> Call:
    grammar = eg.Model.load(name).grammar
    return lambda: (grammar.save("a.txt"), Grammar.load("a.txt"))


def reading_scan(points: int, suffix: str) -> Call:
    scan = np.random.default_rng(0).uniform(0, 50, (points, 4)).astype("f4")
    path = Path(f"scan{suffix}")
    scan.tofile(path) if suffix == ".bin" else np.savetxt(path, scan, "%.3f", ",", header="x,y,z,i")
    return partial(read_scan, path)


def reading_masses(items: int) -> Call:
    frame = eg.Frame(range(14))
    eg.MassBatch(frame, [*frame], np.random.default_rng(0).dirichlet([1] * 14, items)).to_csv(
        "a.csv"
    )
    return partial(eg.MassBatch.from_csv, frame, "a.csv")


def through_a_lens() -> Call:
    scene = inputs.frame()
    return parsing(replace(scene, camera=replace(scene.camera, lens=Lens((-0.1, 0.01, 0.001, 0)))))


def reading_map(buildings: int) -> Call:
    path = inputs.write_map(Path("town.osm"), buildings)
    return lambda: (osm._read.cache_clear(), read_osm(path))


def in_town(buildings: int, use: Callable[[Scene], Call]) -> Call:
    town = read_osm(inputs.write_map(Path("town.osm"), buildings))
    return use(replace(inputs.frame(), pose=Pose(*inputs.PLACE, 0), map=town))


def classifying(kind: type, items: int) -> Call:
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=items)
    x = rng.normal(size=(items, 20)) + 2 * np.eye(20)[y]
    return lambda: kind().fit(x, y).predict_mass(x)


GROWING = {
    "rules": (many_rules, 50),
    "levels of wholes": (nested, 2),
    "clicks": (clicking, 200),
    "surveyed frames": (surveying, 4),
}


def _cases() -> dict[str, Callable[[], Call]]:
    frame, photo = inputs.frame, inputs.photograph
    cases: dict[str, Callable[[], Call]] = {"parse: stereo pair, LiDAR and map": whole_frame}
    for method in "evidential", "stochastic", "crf", "stacked", "local":
        cases[f"parse: {method}"] = lambda m=method: parsing(frame(), method=m)
    cases["parse: general"] = lambda: parsing(frame(), "general")
    cases["parse: general, 2048 × 1024"] = lambda: parsing(photo(2048, 1024), "general")
    for name, size in (PHOTOS | {"2048 × 1024": (2048, 1024)}).items():
        cases[f"parse: {name}"] = lambda size=size: parsing(photo(*size), "kitti2015")
    for n in 1_000, 9_000, 10_000, 90_000:  # each of 49 pixels, which SLIC's grid gives exactly
        size = round(7 * (3 * n) ** 0.5), round(7 * (n / 3) ** 0.5)
        cases[f"parse: {n:,} segments"] = lambda n=n, size=size: parsing(photo(*size), segments=n)
    for n in 1_000, 100_000:
        cases[f"parse: KITTI, {n:,} segments"] = lambda n=n: parsing(frame(), segments=n)
    for n in 3, 15, 150:
        cases[f"fit: 3 frames, {n} classes"] = partial(fitting, n)
        cases[f"load: {n} classes"] = lambda n=n: partial(eg.Model.load, trained(n))
        cases[f"parse: {n} classes"] = lambda n=n: parsing(frame(), str(trained(n)))
    cases["parse: a segmenter of 150 labels"] = partial(own_segmenter, 150)
    cases["parse: 300 detections"] = partial(own_detector, 300)
    cases["parse: blank with common-sense"] = lambda: from_sets(frame(), UNIZG)
    cases["parse: the same with cyclists, on CamVid"] = with_cyclists
    cases["parse: blank with two segmenters"] = two_segmenters
    for name, (case, n) in GROWING.items():
        cases |= {f"{name}: {size}": partial(case, size) for size in (n, 10 * n)}
    for n in 1_000, 10_000:
        cases[f"parse: a signal of {n:,} samples"] = partial(signal, n)
    uses = {
        "display": lambda parse: parse._repr_jpeg_(),
        "plot": lambda parse: rendered(parse.plot()),
        "plot_sources": lambda parse: rendered(parse.plot_sources()),
        "table": lambda parse: parse.table(),
        "belief": lambda parse: parse.belief(),
        "exports": lambda parse: [x.encode(parse) for k, x in EXPORTS.items() if k != "parses"],
        "save": lambda parse: parse.save("parse.npz"),
        "sure_labels": lambda parse: parse.sure_labels(),
        "explain": lambda parse: eg.probes.explain(parse, 200, 600)._repr_jpeg_(),
    }
    for name, use in uses.items():
        cases[f"{name}: KITTI"] = partial(after_parse, use, frame)
        cases[f"{name}: 12 MP"] = partial(after_parse, use, partial(photo, 4000, 3000))
    for n in 5_000, 50_000:
        cases[f"read_track: CSV, {n:,} fixes"] = partial(tracking, "track.csv", n)
        cases[f"read_track: GPX, {n:,} fixes"] = partial(tracking, "track.gpx", n)
    cases["own: a parse through a lens"] = through_a_lens
    for n in 1_000, 10_000:
        cases[f"own: a folder of {n:,} frames"] = partial(loading_drive, n, video=False)
        cases[f"own: a video of {n // 5:,} frames"] = partial(loading_drive, n // 5, video=True)
        cases[f"own: {10 * n:,} masses"] = partial(reading_masses, 10 * n)
    for size in (1242, 375), (4000, 3000):
        cases["own: labels in colour, {} × {}".format(*size)] = partial(reading_labels, *size)
    for suffix in ".bin", ".csv":
        cases[f"own: a scan of 120,000 points, {suffix}"] = partial(reading_scan, 120_000, suffix)
    cases["own: a grammar, saved and loaded"] = partial(grammar_as_text, "kitti2015")
    for n in 10_000, 100_000:
        cases[f"read_osm: {n:,} buildings"] = partial(reading_map, n)
        cases[f"parse: {n:,} buildings"] = partial(in_town, n, parsing)
    cases["project: 100,000 buildings"] = partial(
        in_town, 100_000, lambda s: partial(project, s.map, s.pose, s.camera, s.shape)
    )
    cases["plot_plan: 100,000 buildings"] = partial(
        in_town, 100_000, lambda scene: lambda: rendered(eg.viz.plot_plan(scene))
    )
    for n in 4, 40:
        cases[f"evaluate: {n} frames"] = lambda n=n: partial(
            evaluate, eg.Model.load("unizg"), eg.datasets.load("unizg:test")[:n], jobs=1
        )
    for n in 2_000, 20_000:
        for kind in eg.EvidentialClassifier, eg.EvidentialKNN, eg.PrototypeClassifier:
            cases[f"{kind.__name__}: {n:,} items"] = partial(classifying, kind, n)
    return cases


TENFOLD = {
    "segments": [
        ("parse: 1,000 segments", "parse: 10,000 segments"),
        ("parse: 9,000 segments", "parse: 90,000 segments"),
    ],
    "samples": [("parse: a signal of 1,000 samples", "parse: a signal of 10,000 samples")],
    "pixels": [("parse: 0.12 MP", "parse: 1.2 MP"), ("parse: 1.2 MP", "parse: 12 MP")],
    "map": [(f"{c}: 10,000 buildings", f"{c}: 100,000 buildings") for c in ("read_osm", "parse")],
    "track": [
        (f"read_track: {k}, 5,000 fixes", f"read_track: {k}, 50,000 fixes") for k in ("CSV", "GPX")
    ],
    **{name: [(f"{name}: {n}", f"{name}: {10 * n}")] for name, (_, n) in GROWING.items()},
}


def time_case(name: str) -> dict[str, float]:
    """The first call; a later one with an empty cache of stages; and one that finds its stages.

    A call of over 20 seconds is not repeated warm, and counts as it was cold.
    """
    call = _cases()[name]()

    def once(cache: str) -> float:
        os.environ["EVGRAM_CACHE"] = cache
        return timeit.timeit(call, "gc.enable()", number=1, globals={"gc": gc})

    cold = once("cold")
    warm = min((once(f"warm-{n}") for n in range(min(5, int(20 / cold)))), default=np.nan)
    return {"cold": cold, "warm": warm, "cached": once("cold")}


def measure(pattern: str = "") -> tuple[pd.DataFrame, list[Target]]:
    rows = {}
    with scratch() as models:
        os.environ.setdefault("BENCHMARK_MODELS", str(models))
        for name in (name for name in _cases() if re.search(pattern, name)):
            y, ran = yardstick(), run([sys.executable, __file__, name])
            rows[name] = {f"{key} (Y)": x / y for key, x in json.loads(ran.output).items()}
            rows[name]["memory (M)"] = ran.memory / memory_yardstick()
            print(name, {k: round(v, 2) for k, v in rows[name].items()}, file=sys.stderr)
    table = pd.DataFrame(rows).T
    if pattern:
        return table, []
    table["warm (Y)"] = table["warm (Y)"].fillna(table["cold (Y)"])
    limits = {"evidential": 1, "general": 5, "blank with two segmenters": 1.2}
    targets = [Target(f"{x} (Y)", table["warm (Y)"][f"parse: {x}"], y) for x, y in limits.items()]
    for name, pairs in TENFOLD.items():
        worst = pd.DataFrame([table.loc[b] / table.loc[a] for a, b in pairs]).max()
        targets.append(Target(f"Ten times the {name}: time", worst["warm (Y)"], 12))
        targets.append(Target(f"Ten times the {name}: memory", worst["memory (M)"], 10))
    return table, targets


if __name__ == "__main__":
    print(json.dumps(time_case(sys.argv[1])))
