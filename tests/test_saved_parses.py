from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scenes import small

import evgram as eg
from evgram.cli import main
from evgram.sources import Detection, Detector

DATA = Path(__file__).parent / "data"
MAPS = "unknown", "labels", "objects", "local_labels", "ignorance", "conflict", "disagreement"


def reopened(parse, folder):
    parse.save(folder / "parse.npz")
    return eg.Parse.load(folder / "parse.npz")


def assert_same(parse, again):
    for name in MAPS:
        assert np.array_equal(getattr(again, name), getattr(parse, name)), name
    assert np.array_equal(again.plausibility({"car", "road"}), parse.plausibility({"car", "road"}))
    assert again.table().equals(parse.table())
    assert {name: x[3] for name, x in again.sources.items()} == {
        name: x[3] for name, x in parse.sources.items()
    }
    assert (again.scene.camera, again.scene.pose) == (parse.scene.camera, parse.scene.pose)


@pytest.mark.parametrize("settings", [{}, {"method": "crf"}, {"segments": 12}])
def test_a_parse_opens_as_it_was_saved(model, settings, tmp_path):
    parse = model.parse(small(1, 0), **settings)
    assert_same(parse, again := reopened(parse, tmp_path))
    assert again.sighting.pose == parse.sighting.pose
    assert (again.scene.map.shapes == parse.scene.map.shapes).all()


def test_it_keeps_added_sources_wholes_and_a_mask(tmp_path):
    scene = small(1, 0)
    scene = replace(scene, mask=np.arange(scene.shape[0])[:, None] < np.full(scene.shape, 120))
    found = [
        Detection("person", 0.99, (100, 20, 120, 70)),
        Detection("bicycle", 0.99, (95, 60, 125, 100)),
    ]
    model = eg.Model.blank(["road", "sky", "car", "pedestrian", "cyclist"]).with_rules(
        "common-sense"
    )
    parse = model.with_source(Detector(found)).with_fusion("cautious").parse(scene)
    assert any(root.parts for root in parse.tree)
    assert_same(parse, again := reopened(parse, tmp_path))
    assert repr(again.tree) == repr(parse.tree)
    assert str(eg.probes.explain(again, 40, 110)) == str(eg.probes.explain(parse, 40, 110))


def test_a_parse_that_holds_code_is_refused_and_leaves_the_old_file(parse, tmp_path):
    (path := tmp_path / "parse.npz").write_text("old")
    with pytest.raises(TypeError, match="A parse file holds no code"):
        replace(parse, fusion=replace(parse.fusion, rule=lambda *x: x[0])).save(path)
    assert [one.read_text() for one in tmp_path.iterdir()] == ["old"]


def test_a_model_is_not_taken_for_a_parse():
    with pytest.raises(ValueError, match=r"as an evgram parse: it lacks parse\.json"):
        eg.Parse.load(DATA / "format-4.npz")


def test_the_first_format_still_opens():
    parse = eg.Parse.load(DATA / "parse-1.npz")
    assert np.mean(parse.labels == parse.scene.labels) > 0.5
    assert len(parse.table()) == parse.objects.max()
    assert parse.sighting.fit.conflict < 1
    assert np.isfinite([parse.ignorance, parse.conflict, parse.belief()]).all()


def test_the_command_exports_them(tmp_path):
    out = tmp_path / "out"
    command = "parse street --step 1000 --segments 300 --export parses --out"
    assert main([*command.split(), str(out)]) == 0
    (path,) = (out / "parses").iterdir()
    labels = eg.scene.images.read_indices(out / "labels" / f"{path.stem}.png")
    assert np.array_equal(eg.Parse.load(path).labels, labels)
