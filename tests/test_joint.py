from dataclasses import replace

import numpy as np
import pytest
from scenes import dataset_of, small

import evgram as eg
from evgram.experiments.evaluation import Scored
from evgram.scene import VOID, Classes, Scene
from evgram.scene.classes import KITTI2015, STREET, UNIZG
from evgram.training.joint import Joint, describe, finest, meanings


def sets_of(own, *others):
    """What each of a list's names stands for, where it is not just itself."""
    lists = [x if isinstance(x, Classes) else Classes.of(x.split()) for x in (own, *others)]
    joint = finest(lists)
    found = ({joint.names[c] for c in members} for members in meanings(lists[0], joint))
    return {name: x for name, x in zip(lists[0].names, found, strict=True) if x != {name}}


def test_the_joint_classes_are_the_finest_in_any_order():
    assert finest([KITTI2015, UNIZG]) == KITTI2015
    assert {*finest([UNIZG, KITTI2015]).names} == {*KITTI2015.names}


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [
        (UNIZG, KITTI2015, {"vegetation": {"tree", "grass"}, "cyclist": {"bike", "bicyclist"}}),
        (KITTI2015, UNIZG, {}),
        ("road tree", KITTI2015, {"tree": {"tree", "grass"}}),
        ("road cone other", "road sky car", {"other": {"sky", "car"}}),
        ("road other", "sky background", {"other": {"sky", "other"}}),
        ("road car", "car truck bus", {"car": {"car", "truck", "bus"}}),
        ("road car", "truck bus", {"car": {"car", "truck", "bus"}}),
        ("truck bus", "road car", {}),
    ],
)
def test_a_coarse_label_stands_for_the_classes_that_its_list_lacks(own, other, expected):
    assert sets_of(own, other) == expected


def test_other_spellings_are_one_class():
    assert finest([Classes.of(["Road", "person"]), Classes.of(["road", "Pedestrian"])]).names == [
        "Road",
        "person",
    ]


def frames(names, labels):
    image, truth = np.zeros((32, 32, 3), np.uint8), np.resize(np.uint8(labels), (32, 32))
    scenes = [Scene(f"{n}", image, labels=truth) for n in range(3)]
    return dataset_of(*scenes, classes=Classes.of(names.split()))


def test_joined_frames_keep_their_meaning_and_their_folds():
    coarse = frames("vegetation road", [0, 1, VOID, 0])
    joint = Joint.of([frames("road tree grass", [2, 1, 0, 0]), coarse])
    assert joint.classes.names == ["road", "tree", "grass"]
    assert joint.dataset.folds().tolist() == [0, 1, 2, 0, 1, 2]
    assert joint.dataset[0].labels[0, :3].tolist() == [2, 1, 0]
    vegetation, road, void = joint.dataset[3].labels[0, :3]
    assert (joint.sets[vegetation].tolist(), road, void) == ([False, True, True], 0, VOID)
    assert joint.exact()[3].labels[0, :3].tolist() == [VOID, 0, VOID]
    assert describe(coarse, joint.classes) == "In test scenes, vegetation is tree or grass."


def test_a_dataset_without_labels_is_named():
    with pytest.raises(ValueError, match="test scenes has no labels"):
        eg.Model.fit([frames("a b", [0, 1]), replace(frames("a b", [0, 1]), classes=None)])


def test_classical_sources_learn_each_class_from_the_dataset_that_has_it():
    def only(names, *numbers):
        table = np.full(256, VOID, np.uint8)
        table[[*map(STREET.names.index, names)]] = range(len(names))
        scenes = (small(1, n, map=None) for n in numbers)
        relabelled = (replace(scene, labels=table[scene.labels]) for scene in scenes)
        return dataset_of(*relabelled, classes=Classes.of(names))

    parts = only(["sky", "road"], 0, 8, 16), only(["road", "building"], 4, 12, 20)
    model = eg.Model.fit(parts, ["horizon", "gabor"], jobs=1, progress=False)
    assert model.classes.names == ["sky", "road", "building"]
    scenes = [small(1, n) for n in (2, 10, 24, 28)]  # one alone varies with the visual words
    labels, truth = np.hstack([[model.parse(scene).labels, scene.labels] for scene in scenes])
    for c, name in enumerate(model.classes.names):
        assert np.mean(labels[truth == STREET.names.index(name)] == c) > 0.8


def test_where_the_truth_has_no_grass_it_is_scored_as_tree():
    scored = Scored.of(Classes.of(["road", "tree", "bicyclist"]), KITTI2015)
    found = dict(zip(KITTI2015.names, scored.from_model, strict=True))
    assert [found[name] for name in ("road", "tree", "grass", "bike", "sky")] == [0, 1, 1, 2, 3]
