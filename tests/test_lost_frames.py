"""No picture of a folder or frame of a video is dropped, mistimed or replaced unsaid."""

import json
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from test_own_drives import blank

import evgram as eg
from evgram.cli import main
from evgram.datasets.street import Street
from evgram.experiments import evaluate
from evgram.files import FramesLeftOut
from evgram.scene import Scene
from evgram.sources import Segmenter

STREET = ["--model", "street", "--jobs", "1"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_video(name, codec, rotation=0):
    """100 frames in 10 seconds. The top of each spells its number, and the rest is noise."""
    options = {"movflags": "faststart"} if name.endswith("mp4") else {}
    with av.open(name, "w", options=options) as file:
        stream, rng = file.add_stream(codec, rate=10), np.random.default_rng(0)
        stream.cctx.width, stream.cctx.height, stream.cctx.gop_size = 160, 64, 10
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for n in range(100):
            image = rng.integers(0, 255, (64, 160, 3), np.uint8)
            image[:32] = np.repeat([255 * (n >> bit & 1) for bit in range(10)], 16)[:, None]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        file.mux(stream.encode())


@pytest.mark.parametrize("damage", ["none", "cut", "middle"])
@pytest.mark.parametrize(
    "kind", ["mjpeg.avi", "mpeg4.avi", "libx264.avi", "libx264.mp4", "libx264.mkv", "mjpeg.mkv"]
)
def test_a_damaged_video_keeps_true_times_and_its_loss_is_reported(kind, damage, recwarn):
    write_video(kind, Path(kind).stem)
    content = Path(kind).read_bytes()
    tenth = len(content) // 10
    rest = {"none": content[4 * tenth :], "cut": b"", "middle": bytes(tenth) + content[5 * tenth :]}
    Path(kind).write_bytes(content[: 4 * tenth] + rest[damage])
    dataset = eg.datasets.load(kind)
    for n in [*range(len(dataset)), len(dataset) - 2, 3, len(dataset) - 1]:
        shown = (dataset[n].image[16, 8::16, 0] > 100) @ 2 ** np.arange(10)
        entry = dataset.entries[n]
        assert (entry.seconds, int(entry.name[-6:])) == (pytest.approx(shown / 10), shown)
    lost = [str(one.message) for one in recwarn if one.category is FramesLeftOut]
    assert len(dataset) >= {"none": 100, "cut": 25, "middle": 65}[damage]
    assert len(lost) == (damage != "none")
    assert all(abs(int(x.split("out ")[1].split()[0]) + len(dataset) - 100) <= 2 for x in lost)


def test_a_video_is_turned_upright_as_opencv_turns_it():
    write_video("a.mp4", "libx264", rotation=90)
    theirs = cv2.VideoCapture("a.mp4").read()[1][..., ::-1]
    ours = eg.datasets.load("a.mp4")[0].image
    assert ours.shape == (160, 64, 3)
    assert np.abs(ours - theirs.astype(int)).mean() < 10


def test_a_phones_folder_is_read_whole_and_other_pictures_are_named(capsys):
    for name in "a.jpg", "b.jfif", "c.avif":
        blank(f"phone/{name}")
    for name in "a.HEIC", "d.HEIC":
        shutil.copy(Path(__file__).with_name("data") / "turned.heic", f"phone/{name}")
    assert main(["parse", "phone", *STREET]) == 0
    assert "left out 1 file: a.HEIC" in capsys.readouterr().err
    assert sorted(x.stem for x in Path("evgram-out/labels").iterdir()) == [*"abcd"]
    image = eg.datasets.load("phone/d.HEIC")[0].image
    assert (image.shape, image[5, 30].argmax(), image[-5, 30].argmax()) == ((48, 64, 3), 0, 2)
    Path("phone/e.dng").touch()
    assert main(["parse", "phone", *STREET]) == 1
    assert "e.dng" in capsys.readouterr().err


def test_a_cover_hides_neither_the_images_nor_the_video():
    for name in "a/cover.jpg", "a/images/1.jpg", "a/images/2.jpg", "b/cover.jpg":
        blank(name)
    write_video("b/drive.mp4", "mpeg4")
    for name, count in ("a", 2), ("b", 100):
        with pytest.warns(FramesLeftOut, match="cover.jpg"):
            assert len(eg.datasets.load(name)) == count


def test_sixteen_bit_frames_of_one_camera_share_a_scale():
    for name, brightest in ("left/1", 1023), ("right/1", 1024), ("left/2", 900), ("right/2", 900):
        (path := Path(f"a/{name}.png")).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.full((48, 64), 800, np.uint16)
        pixels[0, 0] = brightest
        Image.fromarray(pixels).save(path)
    scenes = [*eg.datasets.load("a", camera="fov=70, baseline=0.3")]
    assert {x[9, 9, 0] for scene in scenes for x in (scene.image, scene.right)} == {50}


def test_a_magnetic_direction_is_turned_and_a_photograph_with_no_fix_has_no_pose():
    """NOAA gives a declination of 69.36° at 80° S, 120° W, to test its model of 2020."""
    place = {"GPSLatitudeRef": "S", "GPSLongitudeRef": "W", "GPSImgDirection": 10}
    place |= {"GPSLatitude": (80, 0, 0), "GPSLongitude": (120, 0, 0), "GPSDateStamp": "2020:01:01"}
    blank("a/1.jpg", **place, GPSImgDirectionRef="M")
    blank("a/2.jpg", **place, GPSStatus="V")
    blank("a/3.jpg", **place | {"GPSLatitude": (0, 0, 0), "GPSLongitude": (0, 0, 0)})
    blank("a/4.jpg", **place | {"GPSLatitudeRef": ""})
    Street().write_osm("town.osm")
    with pytest.warns(UserWarning, match="3 of 4 frames"):
        first, *others = (x.pose for x in eg.datasets.load("a", camera="fov=60", map="town.osm"))
    assert (90 - np.degrees(first.yaw), others) == (pytest.approx(79.36, abs=0.2), [None] * 3)


def test_a_finished_result_is_neither_replaced_unasked_nor_kept_for_a_bad_frame(capsys):
    for n in 1, 2:
        blank(f"a/{n}.png")
    command = ["parse", "a", *STREET, "--out", "out"]
    assert main(command) == main(command) == 0
    before = Path("out/pictures/1.png").read_bytes()
    Image.new("RGB", (64, 48), "red").save("a/1.png")
    assert main(command) == 1
    assert "another picture called 1" in capsys.readouterr().err
    assert Path("out/pictures/1.png").read_bytes() == before
    assert main([*command, "--overwrite"]) == 0
    Path("a/2.png").write_text("damaged")
    assert main(command) == 1
    assert {path.stem for path in Path("out").glob("[!.]*/*.png")} == {"1"}


def test_a_run_records_enough_to_be_repeated_and_drops_no_option(capsys):
    blank("a/1.png")
    Path("scores").mkdir()
    Path("scores/classes.txt").write_text("0 Raod\n1 car")
    np.save("scores/1.npy", np.ones((48, 64), np.uint8))
    assert main(["parse", "a", *STREET, "--scores", "scores", "--reliability", "0.7"]) == 0
    assert capsys.readouterr().err.count("count as ignorance: Raod") == 1
    record = json.loads(Path("evgram-out/run.json").read_bytes())
    added = record["added"]["scores"]
    assert (Path(added["folder"]), added["reliability"]) == (Path("scores").resolve(), 0.7)
    assert main(record["command"]["arguments"]) == 0
    first, again = (Path(f"evgram-out{x}/labels/1.png").read_bytes() for x in ("", "-2"))
    assert first == again
    with pytest.raises(SystemExit):
        main(["parse", "a", "--mask", "a.png", "--mask", "b.png"])
    assert "--mask is given twice" in capsys.readouterr().err


def test_a_label_that_is_no_class_is_named_in_python_too(model):
    with pytest.warns(UserWarning, match="count as ignorance: Raod"):
        model.with_source(Segmenter(np.zeros((4, 4), int), ["Raod", "car"]))


def test_the_frames_of_one_drive_are_resampled_in_stretches(model):
    image, labels = np.zeros((32, 32, 3), np.uint8), np.zeros((32, 32), np.uint8)
    scenes = [Scene(str(n), image, labels=labels) for n in range(10)]
    scores = evaluate(model, eg.datasets.Dataset.of(scenes, model.classes), ["local"], jobs=1)
    assert np.unique(scores.stretches, return_inverse=True)[1].tolist() == sorted([*range(5)] * 2)


@pytest.mark.parametrize(
    "line",
    [
        "realtion(auto, lane) orientation above 0.9",
        "shpae auto size: big",
        "weihgts: edge",
        "x: a = b",
    ],
)
def test_a_mistyped_first_rule_is_no_title(model, line):
    Path("rules.txt").write_text(f"{line}\nshape(car) size: over 75 = 0.9")
    with pytest.raises(ValueError, match="line 1"):
        model.with_rules("rules.txt")


def test_masses_as_fractions_and_percentages():
    for text in (
        "set,mass,why\nroad,3/5,lidar\nΩ,2/5",
        "Set;Mass (%)\nroad;60\nΩ;40 %",
        "road,Ω\n3/5,2/5",
    ):
        Path("a.csv").write_text(text, "utf-8")
        kind = eg.MassBatch if text.startswith("road") else eg.Mass
        assert kind.from_csv(["road", "car"], "a.csv").bel("road") == pytest.approx(0.6)
