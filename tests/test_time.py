"""Evidence from nearby frames, and ids that last."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import evgram as eg
from evgram.cli import main
from evgram.datasets import Dataset
from evgram.drives.linking import MAX_THINGS, Linker, Sighting
from evgram.scene import Scene
from evgram.sources import Segmenter

PARSE = "parse", "clip", "--model", "street"


def panned(street, n):
    """A camera that turns by 6 pixels a frame."""
    window = np.s_[90:330, 500 + 6 * n : 980 + 6 * n]
    truth = {name: getattr(street, name)[window] for name in ("labels", "instances")}
    return Scene(f"{n:02}", street.image[window].copy(), **truth)


class Blinking(Segmenter):
    """The true labels, but in frame 3 the cars are road."""

    def _load(self, scene):
        car, road = (self.names.index(name) for name in ("car", "road"))
        return np.where((scene.labels == car) & (scene.name == "03"), road, scene.labels)


@pytest.fixture(scope="module")
def blinking(model):
    source = Blinking(np.asarray, model.classes.names)
    source.names = model.classes.names
    return eg.Model.blank(model.classes).with_source(source)


def cars_found(parse):
    car = parse.classes.frame.index("car")
    return np.mean(parse.labels[parse.scene.labels == car] == car)


def test_the_frames_around_it_mend_one_frame(blinking, street):
    scenes = [panned(street, n) for n in range(7)]
    parses = [parse for parse, _ in blinking.parse_drive(Dataset.of(scenes, fps=15))]
    assert cars_found(blinking.parse(scenes[3])) < 0.01 < 0.8 < cars_found(parses[3])
    assert np.mean(parses[0].labels == scenes[0].labels) > 0.98
    assert "time" in parses[3].sources


@pytest.mark.parametrize("case", ["too long ago", "a cut"])
def test_unrelated_frames_lend_nothing(blinking, street, case):
    scenes = [panned(street, 3), panned(street, 4)]
    if case == "a cut":
        scenes[1] = replace(panned(eg.datasets.load("street")[1], 0), name="other")
    (first, ids), (_, later) = blinking.parse_drive(
        Dataset.of(scenes, fps=15 if case == "a cut" else 1)
    )
    assert np.allclose(first.sources["time"].contour(), 1)
    assert (first.labels == blinking.parse(scenes[0]).labels).all()
    assert not {*ids[ids <= MAX_THINGS]} & {*later}


def test_frames_with_no_times_are_no_drive(model):
    with pytest.raises(ValueError, match="fps"):
        model.parse_drive(eg.datasets.load("street"))


def test_linking_outlasts_a_missed_frame_and_never_shares_an_id():
    def car(n, left, moved=0):
        return Sighting(
            n, "car", [left, 0, left + 20, 10], [left - moved, 0, left - moved + 20, 10], None
        )

    linker = Linker()
    assert linker.number(3, [car(0, 0), car(2, 30)], 0.0).tolist() == [1, MAX_THINGS + 2, 2]
    assert linker.number(1, [car(0, 55, moved=25)], 0.1).tolist() == [2]
    assert linker.number(3, [car(0, 52), car(1, 55), car(2, 1)], 0.2).tolist() == [3, 2, 1]
    assert linker.number(1, [car(0, 1)], 9.0).tolist() == [4]


def test_parked_cars_keep_their_ids_by_their_places_ten_metres_on(model):
    frames, seen = eg.datasets.load("street:drive")[3:6], {}
    for parse, ids in model.parse_drive(frames):
        for car in 14, 68:
            pixels = parse.scene.instances == car
            seen.setdefault(car, set()).add(ids[np.bincount(parse.objects[pixels]).argmax() - 1])
    assert len(seen[14]) == len(seen[68]) == 1 and seen[14] != seen[68]


@pytest.fixture
def clip(tmp_path, monkeypatch, street):
    monkeypatch.chdir(tmp_path)
    Path("clip").mkdir()
    for n in range(6):
        Image.fromarray(panned(street, n).image).save(f"clip/{n:02}.png")


def written(out):
    record = json.loads(Path(out, "run.json").read_text())
    files = {x.relative_to(out): x.read_bytes() for x in Path(out).rglob("*.png")}
    return files, {name: frame["objects"] for name, frame in record["frames"].items()}


def test_the_command_links_ids_alike_on_any_workers_and_writes_a_video(clip, street, model):
    assert main([*PARSE, "--fps", "15", "--out", "one", "--jobs", "1", "--export", "video"]) == 0
    assert main([*PARSE, "--fps", "15", "--out", "two", "--jobs", "2"]) == 0
    assert written("one") == written("two")
    assert not Path("one/.unfinished").exists()
    assert cv2.VideoCapture("one/video.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 6

    scenes = [panned(street, n) for n in range(6)]
    cars = scenes[0].instances[scenes[0].labels == model.classes.frame.index("car")]
    maps = (
        np.array(Image.open(f"one/objects/{x.name}.png"))[x.instances == np.bincount(cars).argmax()]
        for x in scenes
    )
    (number,) = {np.bincount(pixels).argmax() for pixels in maps}
    assert {frame[str(number)] for frame in written("one")[1].values()} == {"car"}

    assert main([*PARSE, "--fps", "15", "--without", "time", "--out", "alone", "--jobs", "1"]) == 0
    assert main([*PARSE, "--out", "untimed", "--jobs", "1"]) == 0
    assert main([*PARSE, "--fps", "0.1", "--out", "snapshots", "--jobs", "1"]) == 0
    assert written("alone") == written("untimed") == written("snapshots") != written("one")


def test_a_mended_frame_renews_its_neighbours_and_no_other(clip, capsys):
    command, whole = (
        [*PARSE, "--fps", "5", "--jobs", "1", "--out"],
        Path("clip/05.png").read_bytes(),
    )
    assert main([*command, "whole"]) == 0
    Path("clip/05.png").write_bytes(whole[:200])
    assert main([*command, "resumed"]) == 1
    Path("clip/05.png").write_bytes(whole)
    assert main([*command, "resumed"]) == 0
    assert "Resumed: 3 of" in capsys.readouterr().out
    assert written("resumed") == written("whole")
