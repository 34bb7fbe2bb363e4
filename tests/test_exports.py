"""The files of `evgram parse --export`, read by the tools that they are for."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import dataset_of, small

import evgram as eg
from evgram.cli import main
from evgram.experiments import Run, evaluate
from evgram.experiments.exports import EXPORTS, cityscapes_ids
from evgram.scene.classes import KITTI2015, STREET

NAMES = "town_000000_000004_leftImg8bit", "town_000000_000014_leftImg8bit"


@pytest.fixture(scope="module")
def frames():
    return dataset_of(*(replace(small(0, int(name[16:18])), name=name) for name in NAMES))


@pytest.fixture(scope="module")
def out(model, frames, tmp_path_factory):
    return Run(model, frames, exports=EXPORTS).write(tmp_path_factory.mktemp("a") / "out", 1).out


def ids_in(path):
    return np.array(Image.open(path), int) @ [1, 256, 256**2]


def test_cocos_areas_and_boxes_are_those_that_pycocotools_finds(out):
    masks = pytest.importorskip("pycocotools.mask")
    coco = json.loads((out / "coco.json").read_bytes())
    categories = {one["id"]: one for one in coco["categories"]}
    assert [image["id"] for image in coco["images"]] == [*NAMES]
    for frame in coco["annotations"]:
        ids = ids_in(out / "coco" / frame["file_name"])
        labels = np.array(Image.open(out / "labels" / frame["file_name"]))
        assert [one["id"] for one in frame["segments_info"]] == np.unique(ids).tolist()
        for one in frame["segments_info"]:
            runs = masks.encode(np.asfortranarray(ids == one["id"], np.uint8))
            assert (one["area"], one["bbox"]) == (masks.area(runs), masks.toBbox(runs).tolist())
            (label,) = np.unique(labels[ids == one["id"]])
            assert categories[one["category_id"]]["name"] == STREET.names[label]
        stuff = [x["category_id"] for x in frame["segments_info"]]
        stuff = [x for x in stuff if not categories[x]["isthing"]]
        assert len(stuff) == len({*stuff})


def test_the_cityscapes_scripts_give_our_scores(out, model, frames, tmp_path):
    pixels = pytest.importorskip("cityscapesscripts.evaluation.evalPixelLevelSemanticLabeling")
    from cityscapesscripts.evaluation import evalPanopticSemanticLabeling as panoptic
    from cityscapesscripts.helpers.labels import name2label

    theirs = {"sign": "traffic sign", "pedestrian": "person"}
    ids = np.array([name2label[theirs.get(name, name)].id for name in STREET.names], np.uint8)
    truth = json.loads((out / "coco.json").read_bytes())
    for scene, frame in zip(frames, truth["annotations"], strict=True):
        Image.fromarray(ids[scene.labels]).save(tmp_path / f"{scene.name} ids.png")
        regions = 256 * scene.instances * STREET.things[scene.labels] + scene.labels + 1
        colours = regions.astype(int)[..., None] >> [0, 8, 16]
        Image.fromarray(colours.astype(np.uint8)).save(tmp_path / frame["file_name"])
        frame["segments_info"] = [
            {"id": int(n), "category_id": int(n % 256), "area": int(area), "iscrowd": 0}
            for n, area in zip(*np.unique(regions, return_counts=True), strict=True)
        ]
    ours = evaluate(model, frames, ["evidential"], jobs=1).table().evidential

    pixels.args.evalInstLevelScore, pixels.args.quiet = False, True
    pixels.args.exportFile = str(tmp_path / "scores.json")
    found = pixels.evaluateImgLists(
        [str(out / "cityscapes" / f"{name}.png") for name in NAMES],
        [str(tmp_path / f"{name} ids.png") for name in NAMES],
        pixels.args,
    )
    assert 100 * found["averageScoreClasses"] == pytest.approx(ours["mean IoU"])

    pairs = zip(
        *(x["annotations"] for x in (truth, json.loads((out / "coco.json").read_bytes()))),
        strict=True,
    )
    categories = {one["id"]: one for one in truth["categories"]}
    counts = panoptic.pq_compute_single_core(0, [*pairs], tmp_path, out / "coco", categories)
    car = counts[STREET.frame.index("car") + 1]
    quality = 100 * car.iou / (car.tp + car.fp / 2 + car.fn / 2)
    assert quality == pytest.approx(ours["PQ of car"])
    assert min(car.tp, car.fp) > 0


def test_each_class_has_its_cityscapes_id_or_a_warning():
    assert cityscapes_ids(KITTI2015) == [11, 21, 23, 26, 33, 20, 7, 24, 13, 8, 25, 10, 22, 17]
    model = eg.Model.blank(["Wall", "traffic_light", "terrain", "rider", "bicycle", "kite"])
    assert cityscapes_ids(model.classes) == [12, 19, 22, 25, 33, 0]
    with pytest.warns(UserWarning, match="no kite"):
        Run(model, dataset_of(), exports="cityscapes")


def test_the_arrays_boxes_and_beliefs_are_those_of_the_parse(out, model, frames):
    parse, arrays = model.parse(frames[0]), np.load(out / "arrays" / f"{NAMES[0]}.npz")
    maps = {"belief": parse.belief(), "ignorance": parse.ignorance, "conflict": parse.conflict}
    assert all(np.allclose(arrays[name], values) for name, values in maps.items())
    record, table = json.loads((out / "run.json").read_bytes())["frames"][NAMES[0]], parse.table()
    for n in table.index:
        v, u = np.nonzero(parse.objects == n)
        box = [u.min(), v.min(), u.max() + 1, v.max() + 1]
        assert record["boxes"][str(n)] == box == table.loc[n, "xmin":"ymax"].tolist()
        assert record["beliefs"][str(n)] == pytest.approx(maps["belief"][v, u].mean(), abs=1e-4)


def test_only_a_runs_own_exports_are_ever_replaced(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(small(0, 4).image).save("000139.png")
    command = ["parse", "000139.png", "--model", "street", "--out", "out", "--overwrite"]
    assert main([*command, "--export", "coco"]) == 0
    assert json.loads(Path("out/coco.json").read_bytes())["images"][0]["id"] == 139
    assert main([*command, "--export", "arrays"]) == 0
    assert not [*Path("out").glob("coco.json"), *Path("out").glob("coco/*")]
    Path("out/coco.json").write_text("mine")
    assert main([*command, "--export", "coco"]) == 1
    assert "evgram did not write it" in capsys.readouterr().err
    assert main(command) == 0
    assert Path("out/coco.json").read_text() == "mine"


def test_a_half_written_export_of_a_killed_run_is_cleared_away(model, frames, tmp_path):
    (work := tmp_path / ".unfinished").mkdir()
    (work / "part-npz").write_bytes(b"PK")
    Run(model, frames[:1]).write(tmp_path, 1)
    assert not work.exists()
