import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import dataset_of, small

import evgram as eg
from evgram.cli import main

CLASSICAL = "--model", "kitti2015"  # which needs no download


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, street):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    Image.fromarray(street.image[150:300, 600:900]).save("photos/straße 1.JPG", "JPEG")
    return tmp_path


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_parse_with_no_data_writes_the_synthetic_street(monkeypatch, capsys, model, street):
    monkeypatch.setenv("EVGRAM_DATA", "no data")
    assert main(["parse", "--jobs", "2"]) == 0
    assert "(synthetic): 3 frames, with the model street" in capsys.readouterr().out
    run, parse = json.loads(Path("evgram-out/run.json").read_text()), model.parse(street)
    assert run["classes"] == model.classes.names
    seconds = run["frames"][street.name]["seconds"]
    assert 0 < seconds["search"] < sum(seconds.values()) - seconds["total"] <= seconds["total"]
    labels, objects, picture = (
        Image.open(f"evgram-out/{kind}/{street.name}.png")
        for kind in ("labels", "objects", "pictures")
    )
    assert (labels.mode, objects.mode, picture.width) == ("P", "I;16", 1400)
    assert (np.array(labels) == parse.labels).all()
    assert (np.array(objects) == parse.objects).all()


def test_only_the_same_run_replaces_results_unasked(capsys):
    command = ["parse", "photos", *CLASSICAL, "--out", "deep/out"]
    assert main(command) == main(command) == 0
    assert "model kitti2015" in capsys.readouterr().out
    Path("deep/out/labels/mine.png").write_text("kept")
    Path("photos/straße 1.JPG").rename("photos/other.jpg")
    before = contents()
    assert main(command) == 1
    assert contents() == before
    assert main([*command, "--overwrite", "--method", "local", "--without", "lbp"]) == 0
    assert {path.stem for path in Path("deep/out/labels").iterdir()} == {"mine", "other"}
    assert "lbp" not in json.loads(Path("deep/out/run.json").read_text())["sources"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("parse nowhere.png", "'nowhere.png' is no file"),
        ("parse notes.txt --model kitti2015", "notes.txt: cannot be read as an image"),
        ("parse broken --model kitti2015 --out a/b --jobs 2", "y.png: cannot be read as an image"),
        ("parse empty", "empty: no images"),
        ("parse unizg:test", "set EVGRAM_DATA"),
        ("parse unizg:val", "unizg:test"),
        ("parse photos --model notes.txt", "notes.txt: cannot be read as an evgram model"),
        ("parse photos --model empty", "empty: cannot be read as an evgram model"),
        ("parse photos --model kitty", "kitty: no such model"),
        ("parse photos --without radar", "no source 'radar'"),
        ("parse photos --map notes.txt", "--map needs a camera"),
        ("parse photos --map notes.txt --camera fov=60", "--map needs a pose"),
        ("parse street --map notes.txt", "notes.txt: cannot be read as OpenStreetMap"),
        ("parse street --track notes.txt", "has its own files"),
        ("parse photos --right photos", "--right needs a camera"),
        ("parse photos --right photos --camera fov=60", "needs a line `baseline"),
        ("parse photos --lidar notes.txt --camera fov=60", "`lidar = …`"),
        ("parse photos --camera notes.txt", "notes.txt: cannot be read as a camera file"),
        ("parse photos --gps 49 8.4 north", "'north' is not a decimal number"),
        ("parse photos --gps 91 8.4 0", "latitude"),
        ("parse photos --start 10", "--start is for matching"),
        ("parse photos --grammar notes.txt", "notes.txt: cannot be read as a grammar"),
        ("parse clip.mp4", "clip.mp4: cannot be read as a video"),
        ("grammar street --out notes.txt", "notes.txt exists"),
        ("fetch cityscapes", "Choose unizg"),
        ("fetch raw:../x", "Cannot fetch"),
        ("fetch map", "Name the drive"),
        ("fetch map photos", "has no track"),
        ("train photos --labels truth/labels --out a", "needs a class list"),
        ("train photos --classes notes.txt --out a", "no folder labels/"),
        ("parse photos --model kitti2015 --out notes.txt", "notes.txt"),
        ("parse photos --model kitti2015 --out truth --overwrite", "evgram did not write it"),
        ("parse --method magic", "'magic'"),
        ("parse --jobs 0", "--jobs"),
        ("parse --jobs 2 --dask there", "not allowed with"),
        ("parse photos --model kitti2015 --segments 99999", "1 to 11,250 segments"),
        ("parse --seed -1", "seed"),
        ("parse --colour", "--colour"),
        ("train photos --out a/model.npz", "no labels"),
        ("train street --out notes.txt", "notes.txt exists"),
        ("train street --out notes.txt/model.npz", "cannot be written"),
        ("train street", "--out"),
        ("evaluate photos --model kitti2015", "no labels"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(command, message, capsys, monkeypatch):
    monkeypatch.setenv("EVGRAM_DATA", "no data")
    for name in "empty", "broken", "truth/labels":
        Path(name).mkdir(parents=True)
    for name in "notes.txt", "clip.mp4":
        Path(name).write_text("text")
    Path("truth/labels/straße 1.png").write_text("a user's own")
    Image.new("RGB", (64, 64)).save("broken/z.png")
    for name in "yz":
        Path(f"broken/{name}.png").write_bytes(Path("broken/z.png").read_bytes()[:50])
    before = contents()
    try:
        status = main(command.split())
    except SystemExit as stop:
        status = stop.code
    (line,) = capsys.readouterr().err.splitlines()
    assert status
    assert message in line
    assert contents() == before


def test_help_loads_no_numpy():
    code = "import sys, evgram.cli; evgram.cli._parser(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_only_the_first_run_says_that_it_compiles(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "compiled"))
    command = [sys.executable, "-m", "evgram", "parse", "photos", *CLASSICAL]
    said = [subprocess.check_output(command, text=True) for _ in range(2)]
    assert ["Compiling" in text for text in said] == [True, False]


def test_train_then_evaluate(capsys, hasty, monkeypatch):
    scenes = dataset_of(*(small(0, frame).shrunk(30_000) for frame in (0, 9, 18)))
    monkeypatch.setattr(eg.datasets, "load", lambda name, **_: scenes)
    assert main(["train", "mine", "--sources", "paper", "--out", "models/mine", "--jobs", "1"]) == 0
    assert main(["evaluate", "mine", "--model", "models/mine", "--method", "local"]) == 0
    printed = capsys.readouterr().out
    assert float(printed.split("pixel accuracy")[1].split()[0]) > 70
    assert "was trained on these frames" in printed


@pytest.mark.dinov2
@pytest.mark.real_data
def test_a_raw_drive_uses_stereo_and_lidar():
    labels = []
    for n, options in enumerate([[], ["--without", "lidar"], ["--without", "stereo"]]):
        command = ["parse", "raw:2011_09_26_drive_0002", "--step", "4", "--out", str(n)]
        assert main([*command, *options]) == 0
        labels.append(np.array(Image.open(f"{n}/labels/0000000000.png")))
    classes = json.loads(Path("0/run.json").read_text())["classes"]
    assert classes[labels[0][340, 500]] == "road"
    assert all(0 < np.mean(other != labels[0]) < 0.2 for other in labels[1:])
