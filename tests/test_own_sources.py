import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import dataset_of, small

from evgram.cli import main
from evgram.scene import Scene, Segments
from evgram.scene.classes import KITTI2015, STREET
from evgram.sources import Detection, Detector, Segmenter
from evgram.sources.external import read_labels

HALVES = Segments(
    Scene("halves", np.zeros((32, 48, 3), np.uint8)), np.tile(np.arange(48) // 24, (32, 1))
)
LABELS = ["Road", "wall", "kite"]
SHARES = np.array([[0.6, 0.2, 0.2], [0.0, 1.0, 0.0]])[HALVES.ids]


def test_a_labels_probability_is_mass_on_its_classes_and_on_those_with_no_label():
    left, right = Segmenter(SHARES, LABELS).evidence(HALVES, STREET)
    unnamed = set(STREET.names) - {"road", "building", "fence"}
    masses = [left[{*names, *unnamed}] for names in (["road"], ["building", "fence"], STREET.names)]
    assert masses == pytest.approx([0.6, 0.2, 0.2], abs=1e-5)
    assert (right.pl("road"), right.pl("car")) == pytest.approx((0, 1), abs=1e-6)
    two = Segmenter(SHARES, ["road", "Background", "kite"], {"KITE": ["sky", "Car"]})
    left, _ = two.evidence(HALVES, STREET)
    assert [left["road"], left["sky", "car"], left.pl("pole")] == pytest.approx(
        [0.6, 0.2, 0.2], abs=1e-5
    )


def test_every_cityscapes_label_has_a_class():
    labels = (
        "road,sidewalk,building,wall,fence,pole,traffic light,traffic_sign,vegetation,terrain,sky,"
        "person,rider,car,truck,bus,train,motorcycle,bicycle"
    )
    images = Segmenter(SHARES, labels.split(",")).images(KITTI2015)
    assert all(images)
    assert images[8:13] == [["tree"], ["grass"], ["sky"], ["pedestrian"], ["bicyclist"]]


@pytest.mark.parametrize(
    "form",
    [
        lambda p: p.transpose(2, 0, 1)[None],
        lambda p: np.log(p + 1e-9) + 3,
        lambda p: np.log(p + 1e-9) + 40,
        lambda p: (255 * p).astype(np.uint8),
        lambda p: 100 * p,
        lambda p: p[::4, ::4].astype(np.float16),
        lambda p: p.repeat(3, 0).repeat(3, 1),
        lambda p: lambda image: p[: image.shape[0]],
    ],
)
def test_scores_in_any_usual_form_give_the_same_evidence(form):
    expected, found = (
        Segmenter(x, LABELS).evidence(HALVES, STREET) for x in (SHARES, form(SHARES))
    )
    assert found.contour() == pytest.approx(expected.contour(), abs=1e-3)


@pytest.mark.parametrize(
    ("scores", "labels", "meanings", "message"),
    [
        (SHARES, LABELS[:2], {}, "need the 2 labels"),
        (SHARES[:3], LABELS, {}, "not on both"),
        (SHARES.T, LABELS, {}, "turned"),
        (SHARES * np.nan, LABELS, {}, "NaN"),
        (HALVES.ids + 2, LABELS, {}, "number 3 belongs to no label"),
        (SHARES, list("abc"), {}, "No label"),
        (SHARES, LABELS, {"kite": "bird"}, "'bird', which is none"),
        (SHARES, LABELS, {"kit": "sky"}, "none of the labels"),
        (SHARES, None, {}, "names of two or more"),
    ],
)
def test_scores_that_could_be_misread_are_refused(scores, labels, meanings, message):
    with pytest.raises(ValueError, match=message):
        Segmenter(scores, labels, meanings).evidence(HALVES, STREET)


@pytest.mark.parametrize(
    "text",
    [
        "0 road\n1 big tree = vegetation, pole\n",
        "\ufeffMy labels\r\n\r\nid;label;class\r\n0;road;\r\n;;\r\n1;big tree;vegetation;pole\r\n",
        "road\t0.0\nbig tree\t1.0\tvegetation\tpole",
        '# mine\n1: "big tree" -> vegetation | pole  # tall\n 0.\troad ',
    ],
)
def test_a_list_of_labels_as_people_type_it(text, tmp_path):
    (tmp_path / "classes.txt").write_text(text, "utf-8", newline="")
    expected = {0: "road", 1: "big tree"}, {"big tree": ["vegetation", "pole"]}
    assert read_labels(tmp_path / "classes.txt") == expected


def test_a_fitted_discount_trusts_a_good_segmenter_and_not_a_bad_one(model):
    *known, new = (small(0, frame) for frame in (4, 14, 24))
    truth = {scene.image.tobytes(): scene.labels for scene in (*known, new)}
    errors = [np.mean(model.parse(new).labels != new.labels)]
    for spoil in lambda y: y, lambda y: (y[:, ::-1] + 1) % len(STREET):
        source = Segmenter(lambda image, spoil=spoil: spoil(truth[image.tobytes()]), STREET.names)
        fitted = model.with_fitted_source(source, dataset_of(*known), jobs=1)
        errors.append(np.mean(fitted.parse(new).labels != new.labels))
    assert errors[1] < 0.8 * errors[0]
    assert errors[2] < 1.1 * errors[0]


def test_detections_support_their_classes_and_say_nothing_elsewhere():
    found = [
        Detection("Truck", 0.8, mask=HALVES.ids == 0),
        {"label": "car", "score": 0.5, "mask": 255 * (HALVES.ids[::2, ::2] == 0)},
        Detection("person", 0.5, mask=HALVES.ids == 0),
        Detection("kite", 1, (0, 0, 48, 32)),
    ]
    left, right = Detector(found).evidence(HALVES, KITTI2015)
    names = "car", "pedestrian", "bicyclist", "road"
    assert [left.pl(name) for name in names] == pytest.approx(np.array([5, 2, 2, 1]) / 6)
    assert right[KITTI2015.frame] == 1
    assert Detector([]).evidence(HALVES, STREET).contour().min() == 1


def test_a_box_is_in_the_pixels_of_the_full_image_and_spares_what_lies_behind(street):
    cars = street.instances * (street.labels == STREET.frame.index("car"))
    mask = cars == np.argsort(np.bincount(cars.ravel()))[-3]
    box = np.r_[np.argwhere(mask).min(axis=0)[::-1], np.argwhere(mask).max(axis=0)[::-1] + 1]
    doubled = Scene("large", street.image.repeat(2, 0).repeat(2, 1))
    precision = []
    for scene, zoom in (doubled, 2), (street.without_depth(), 1), (street, 1):
        segments = Segments.of(scene)
        cover = Detection("car", 1, zoom * box)._cover(segments) * segments.area
        precision.append(cover @ segments.mean(mask[..., None])[:, 0] / cover.sum())
    assert precision[0] == pytest.approx(precision[1], abs=0.03)
    assert 0.6 < precision[1] < precision[2]


@pytest.mark.parametrize(
    "fields",
    [
        (7, 0.5, (0, 0, 9, 9)),
        ("car", 90, (0, 0, 9, 9)),
        ("car", 1),
        ("car", 1, (20, 20, 5, 5)),
        ("car", 1, (0.1, 0.1, 0.5, 0.5)),
    ],
)
def test_a_detection_that_could_be_misread_is_refused(fields):
    with pytest.raises(ValueError, match="needs"):
        Detection(*fields)


def test_folders_of_scores_and_detections_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scenes = [replace(small(0, frame), name=f"f.{frame}") for frame in (4, 14, 24)]
    monkeypatch.setattr(
        "evgram.datasets.load", lambda name, **_: dataset_of(*scenes[name == "known" :])
    )
    Path("mine").mkdir()
    Path("mine/classes.txt").write_text(
        "".join(f"{n} {x}\n" for n, x in enumerate([*STREET.names, "kite"]))
    )
    np.save("mine/f.4.npy", np.eye(11)[scenes[0].labels])
    np.savez("mine/f.14.npz", 9 * np.eye(11)[scenes[1].labels].transpose(2, 0, 1) - 2)
    command = ["evaluate", "all", "--model", "street", "--method", "evidential", "--jobs", "1"]

    def accuracy(*options):
        assert main([*command, *options]) == 0
        return float(capsys.readouterr().out.split("pixel accuracy")[1].split()[0])

    assert main([*command, "--scores", "mine"]) == 1
    assert "no file for frame f.24" in capsys.readouterr().err
    Image.fromarray(scenes[2].labels).save("mine/f.24.png")
    alone = accuracy()
    assert accuracy("--scores", "mine", "--reliability", "0") == alone
    assert accuracy("--scores", "mine", "--calibrate", "known", "--out", "tables") > alone + 1
    assert Path("tables/label_sets.csv").exists()
    for scene in scenes:
        Image.fromarray(scene.labels == STREET.frame.index("road")).save(
            f"mine/{scene.name} road.png"
        )
        wrong = [{"label": "bus", "score": 1, "mask": f"{scene.name} road.png"}]
        Path(f"mine/{scene.name}.json").write_text(json.dumps(wrong))
    assert accuracy("--detections", "mine", "--reliability", "1") < alone - 5
    Path("mine/classes.txt").write_text("\n".join([*STREET.names, "kite"]))
    assert main([*command, "--scores", "mine"]) == 1
    printed = capsys.readouterr()
    assert "count as ignorance: kite" in printed.err
    assert "f.24.png: cannot be read as class scores: a map of labels needs" in printed.err
