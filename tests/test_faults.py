"""Degenerate scenes, limits, interruptions, full disks, and names that look like code."""

import io
import json
import os
import signal
import struct
import subprocess
import sys
import time
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image
from scenes import dataset_of, small

import evgram as eg
from evgram import maps, viz
from evgram.cli import main
from evgram.datasets.street import Street
from evgram.experiments import Report, evaluate
from evgram.kernels import kernel
from evgram.scene import VOID, Class, Classes
from evgram.sheet import sheet

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flat(scene, value):
    return dict.fromkeys(["image", "right"], np.full_like(scene.image, value))


DEGENERATE = {
    "blank": lambda scene: flat(scene, 0),
    "saturated": lambda scene: flat(scene, 255),
    "no disparity": lambda scene: {"disparity": np.resize([np.nan, 0, -1, np.inf], scene.shape)},
    "endless disparity": lambda scene: {"disparity": np.resize([1e-30, 1e30], scene.shape)},
    "empty scan": lambda scene: {"lidar": np.zeros((0, 3)), "right": None},
    "void scan": lambda scene: {"lidar": np.resize([0, np.nan, np.inf, 0, 0, 0], (600, 3))},
    "one segment": lambda scene: {},
}


@pytest.mark.filterwarnings("error", "ignore:.*unlike the streets")
@pytest.mark.parametrize("fault", DEGENERATE)
@pytest.mark.parametrize("method", ["evidential", "stochastic", "crf", "local", "stacked"])
def test_a_degenerate_scene_gives_sound_maps(model, fault, method):
    scene = small(0, 9)
    scene = replace(scene, **DEGENERATE[fault](scene))
    parse = model.parse(scene, method, segments=1 if fault == "one segment" else None)
    assert (len(parse.segments) == 1) == (fault == "one segment")
    measures = parse.ignorance, parse.conflict, parse.relative_confidence, abs(parse.disagreement)
    for values in *measures, parse.belief(), parse.plausibility("road") - parse.belief("road"):
        assert ((values >= -1e-9) & (values <= 1)).all()
    assert parse.strange == (fault in ("blank", "saturated"))
    assert parse.strange or parse.labels.max() < len(model.classes)
    assert parse.table()["pixels"].sum() == parse.labels.size
    assert sheet(parse).width == 1400


def test_total_conflict_on_one_segment_is_named_and_discounting_mends_it(model):
    class Certain:
        def __init__(self, name):
            self.name = name

        def evidence(self, segments, classes):
            here = np.arange(len(segments)) == 7
            return eg.MassBatch(classes.frame, [self.name, classes.frame], np.c_[here, ~here])

    def parse(reliability):
        both = model.with_source(Certain("road"), reliability).with_source(
            Certain("sky"), reliability
        )
        return both.parse(small(0, 9))

    with pytest.raises(eg.TotalConflictError, match=r"item 7.*Discount"):
        parse(1)
    assert np.isfinite(parse(0.99).conflict).all()


def test_training_on_blank_frames_gives_a_sound_model_and_on_void_ones_an_error(hasty):
    scenes = [small(1, frame).shrunk(12_000) for frame in (0, 9, 18)]
    blank = [replace(scene, **flat(scene, 0)) for scene in scenes]
    parse = eg.Model.fit(dataset_of(*blank), jobs=1, progress=False).parse(scenes[0])
    assert np.isfinite([parse.ignorance, parse.conflict, parse.belief()]).all()
    void = [replace(scene, labels=np.full_like(scene.labels, VOID)) for scene in scenes]
    with pytest.raises(ValueError, match="fewer than two classes"):
        eg.Model.fit(dataset_of(*void), jobs=1, progress=False)
    with pytest.raises(ValueError, match="only one fold has labelled segments"):
        eg.Model.fit(dataset_of(*void[:2], scenes[2]), jobs=1, progress=False)


def test_a_map_has_nothing_to_say_if_every_class_is_a_thing(hasty):
    scenes = [small(1, frame).shrunk(12_000) for frame in (0, 9, 18)]
    scenes = [replace(scene, labels=(scene.labels != 2).astype(np.uint8)) for scene in scenes]
    things = Classes(tuple(Class(name, (9, 9, 9), True) for name in ("road", "building")))
    model = eg.Model.fit(dataset_of(*scenes, classes=things), jobs=1, progress=False)
    mapped, unmapped = model.parse(scenes[0]), model.parse(replace(scenes[0], map=None))
    assert (mapped.labels == unmapped.labels).all()


PAST_THE_LIMITS = """
import resource, sys
import numpy as np, psutil
import evgram as eg
from evgram import maps
from evgram.datasets.classlist import read_legend
from evgram.scene import Class, Classes, Scene
from evgram.scene.calibration import read_calibration
from evgram.scene.images import read_disparity
from evgram.scene.scans import read_scan
from pathlib import Path

model, wide = eg.Model.load("street"), eg.Frame(range(40))
trials = [eg.Mass(wide, {tuple({*wide} - {n}): 0.5, wide: 0.5}) for n in wide]
eg.combine(*trials[:12])
scene = Scene("a", np.zeros((1500, 1500, 3), np.uint8))
for limit, used, more in [
    (resource.RLIMIT_AS, psutil.Process().memory_info().vms, 1_000_000_000),
    (resource.RLIMIT_CPU, sum(psutil.Process().cpu_times()[:2]), 20),
]:
    resource.setrlimit(limit, (int(used + more),) * 2)
for case in sys.argv[1:]:
    try:
        eval(case)
    except ValueError as error:
        print(error)
"""


@posix
def test_past_each_limit_comes_a_refusal_within_a_cap_on_memory_and_time():
    Image.new("L", (1, 1)).save(buffer := io.BytesIO(), "PNG")
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + buffer.getvalue()[24:29]
    whole = (
        buffer.getvalue()[:12] + header + zlib.crc32(header).to_bytes(4) + buffer.getvalue()[33:]
    )
    Path("huge.png").write_bytes(whole)
    for name in "a.csv", "a.gpx", "a.bin", "a.osm", "a.npy":
        with Path(name).open("wb") as file:
            file.truncate(3_000_000_000)  # holes take no room
    with zipfile.ZipFile("bomb.npz", "w") as archive:
        archive.writestr("model.json", "{}")
        archive.infolist()[0].file_size = 4_000_000_000
    cases = {
        "eg.datasets.load('huge.png')[0]": "268,435,456 pixels",
        "Scene('a', np.zeros((32, 70_000, 3), np.uint8))": "65,535 a side",
        "model.parse(scene, segments=250_001)": "1 to 250,000 segments",
        "Classes(tuple(Class(str(n), (0, 0, 0)) for n in range(256)))": "2 to 255 classes",
        "eg.combine(*trials)": "262,144 focal sets",
        "eg.ProductFrame(dict.fromkeys('abcdefgh', wide))": "limit of 1,048,576",
        "maps.read_track('a.csv')": "limit of 100,000,000",
        "maps.read_track('a.gpx')": "limit of 100,000,000",
        "maps.read_osm('a.osm')": "300,000,000",
        "read_scan(Path('a.bin'))": "limit of 100,000,000",
        "read_disparity(Path('a.npy'))": "limit of 2,000,000,000",
        "read_calibration('a.csv')": "limit of 1,000,000.",
        "read_legend(Path('a.csv'))": "limit of 1,000,000.",
        "model.with_rules('a.csv')": "limit of 100,000,000",
        "eg.Mass.from_csv(wide, 'a.csv')": "limit of 100,000,000",
        "eg.Model.load('bomb.npz')": "limit of 2,000,000,000",
    }
    command = [sys.executable, "-X", "utf8", "-c", PAST_THE_LIMITS, *cases]
    said = subprocess.check_output(command, encoding="utf-8").splitlines()
    for line, cause in zip(said, cases.values(), strict=True):
        assert cause in line


def test_a_model_file_cannot_run_code():
    class Planted:
        def __reduce__(self):
            return Path("ran").touch, ()

    for content in {"array": "a"}, {"os.system": {"command": "touch ran"}}:
        np.savez("model.npz", a=np.array([Planted()]))
        with zipfile.ZipFile("model.npz", "a") as archive:
            archive.writestr("model.json", json.dumps({"format": 1, "content": content}))
        with pytest.raises(ValueError, match="cannot be read as an evgram model"):
            eg.Model.load("model.npz")
    assert not Path("ran").exists()


def command(*args, **settings):
    return psutil.Popen(
        [sys.executable, "-m", "evgram", *args], stderr=subprocess.PIPE, text=True, **settings
    )


@posix
@pytest.mark.parametrize(("stop", "jobs"), [("SIGINT", "1"), ("SIGINT", "2"), ("SIGKILL", "2")])
def test_training_that_is_stopped_leaves_no_process_and_no_file(stop, jobs, monkeypatch, tmp_path):
    monkeypatch.setenv("EVGRAM_CACHE", str(cache := tmp_path / ".cache"))
    process = command(
        "train",
        "street:train",
        "--out",
        "a.npz",
        "--jobs",
        jobs,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not any(cache.rglob("*.pickle")):
        assert process.poll() is None
        time.sleep(0.02)
    workers = process.children(recursive=True)
    os.killpg(process.pid, getattr(signal, stop))  # as a terminal does
    said = process.communicate(timeout=20)[1]
    if stop == "SIGINT":
        assert (process.returncode, said.splitlines()[-1]) == (130, "evgram: interrupted.")
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in psutil.wait_procs(workers, 1)[1])
    assert [*tmp_path.iterdir()] == [cache]


def test_ctrl_c_is_not_lost_in_a_callback():
    code = (
        "import ctypes, signal, time; from evgram.startup import start_command; start_command()\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()\n"
        "[time.sleep(0.01) for _ in range(500)]; print('went on')"
    )
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr.split()[-1]) == ("", "KeyboardInterrupt")


@pytest.fixture
def full_disk():
    """A call that lets no file grow past 20 kB, or lifts that."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda full: resource.setrlimit(
        resource.RLIMIT_FSIZE, (20_000, before[1]) if full else before
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


@posix
def test_a_full_disk_spoils_no_model_grammar_cache_or_result(
    model, parse, street, full_disk, capsys
):
    Image.fromarray(street.image[:, 100:]).save("a.png")
    model.save("model.npz")
    model.grammar.save("rules.txt")
    before, other = {path: path.read_bytes() for path in Path().iterdir()}, eg.Model.load("unizg")
    full_disk(True)
    for save, name in (other.save, "model.npz"), (other.grammar.save, "rules.txt"):
        with pytest.raises(OSError, match=f"{name}: cannot be written"):
            save(name)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["parse", "a.png", "--model", "street"]) == 1
    full_disk(False)
    assert "a.png: cannot be written" in capsys.readouterr().err
    assert not Path("evgram-out/run.json").exists()
    for path in Path("evgram-out").rglob("*.png"):
        Image.open(path).load()
    assert main(["parse", "a.png", "--model", "street"]) == 0
    assert Path("evgram-out/run.json").exists()


def test_a_model_that_appears_during_training_is_not_replaced(model, monkeypatch, capsys):
    def fit(*args, **settings):
        Path("a.npz").write_text("another run's")
        return model

    monkeypatch.setattr(eg.Model, "fit", fit)
    assert main(["train", "street", "--out", "a.npz"]) == 1
    assert Path("a.npz").read_text() == "another run's"


NAMES = ["<script>alert(1)</script>", r"=1+$\nonsense{$", "_@sum"]


@pytest.fixture(scope="module")
def odd(model):
    return model.refine("car", [Class(name, (9, 9, 9), thing=True) for name in NAMES])


def test_class_names_stay_text_in_every_plot(odd):
    parse = odd.parse(small(0, 9))
    why = eg.probes.explain(parse, *np.argwhere(parse.labels == parse.labels.max())[0])
    table = pd.DataFrame(np.eye(3), NAMES, NAMES)
    figures = [
        *(parse.plot(), parse.plot_sources(), viz.plot_changes(parse, parse), why.plot()),
        *(viz.plot_and_or(odd.grammar), viz.plot_parse_tree(parse), viz.plot_parse_graph(parse)),
        *(parse.fused[0].plot(), eg.MassBatch.stack([parse.fused[0]]).plot()),
        *(viz.plot_bars(table), viz.plot_lines(table.reset_index(drop=True))),
        viz.plot_stacks(dict.fromkeys(NAMES, parse.fused[0])),
    ]
    for figure in figures:
        figure.savefig(io.BytesIO())  # which fails if it reads the second name as mathematics
    for figure in figures[1], figures[-3], figures[-2]:
        assert {*NAMES} <= {text.get_text() for text in figure.legends[0].get_texts()}


def test_class_names_stay_text_in_html_and_csv(odd):
    scene = small(0, 9)
    scores = evaluate(odd, dataset_of(scene, classes=odd.classes), ["local"], jobs=1)
    report = Report(
        NAMES[0],
        scores.tables() | {"wide": pd.DataFrame(np.eye(3), columns=NAMES)},
        [scores.table()],
    )
    for html in scores._repr_html_(), report._repr_html_():
        assert "&lt;script" in html and "<script" not in html and "mathjax_ignore" in html
    report.save("tables")
    cells = [
        cell
        for path in Path("tables").iterdir()
        for cell in path.read_text("utf-8").replace("\n", ",").split(",")
    ]
    assert sum(NAMES[1] in cell for cell in cells) > 3
    assert not any(cell.lstrip('"').startswith("=") for cell in cells)


def test_osm_tags_reach_no_web_page():
    Street().write_osm("town.osm")
    tagged = (
        Path("town.osm").read_text("utf-8").replace('v="house"', 'v="&lt;img onerror=alert(1)&gt;"')
    )
    Path("town.osm").write_text(tagged, "utf-8")
    scene = small(0, 9, map=maps.read_osm("town.osm"), name=NAMES[0])
    assert "<img onerror=alert(1)>" in scene.map.kinds
    assert "alert(1)" not in viz.web_map(scene).get_root().render()


def test_a_kernel_runs_where_its_code_cannot_be_stored(monkeypatch):
    def refuse(*_):
        raise OSError("read-only")

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    double = kernel()(lambda x: 2 * x)
    assert (double(21), double.stats.cache_path) == (42, None)
