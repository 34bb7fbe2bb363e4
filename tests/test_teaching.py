"""Teaching by clicks. `benchmarks/teaching.py` measures how well it learns."""

from dataclasses import replace

import numpy as np
import pytest
from scenes import dataset_of, small
from scipy.ndimage import distance_transform_edt

import evgram as eg
from evgram.scene import VOID, Scene
from evgram.teaching import Teaching

# Three bands of colour, and a fourth that is never clicked.
COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200), (240, 240, 60)]
BANDS = Scene("bands", np.tile(np.repeat(COLOURS, 40, axis=0), (48, 1, 1)).astype(np.uint8))
MIDDLES = [(24, 20 + 40 * n) for n in range(4)]


def said(teaching):
    parse = teaching.parse(0)
    return [parse.label_at(*pixel) for pixel in MIDDLES[:3]]


def test_names_and_sets_spread_to_what_is_alike_and_the_rest_is_ignorance():
    teaching = Teaching(BANDS, ["red", "green"], deep=False)
    teaching.teach(0, MIDDLES[:1], "Red")
    teaching.teach(0, MIDDLES[1:2], "green or blue")
    teaching.teach(0, MIDDLES[2:3], "blue")
    first, second, third = said(teaching)
    assert (first, sorted(second.split(" or ")), third) == ("red", ["blue", "green"], "blue")
    ignorance = teaching.parse(0).ignorance
    assert ignorance[MIDDLES[3]] > 0.9 > 0.1 > ignorance[MIDDLES[0]]
    for pixels, name in ([(48, 0)], "red"), ([], "red"), (MIDDLES, " "):
        with pytest.raises(ValueError, match="Give"):
            teaching.teach(0, pixels, name)
    assert len(teaching.lessons) == 3


def test_lessons_outlast_a_restart_and_an_undo_spares_those_of_other_pictures(tmp_path):
    def start(scene):
        return Teaching(scene, ["red", "green"], tmp_path / "lessons.json", deep=False)

    first, other = start(BANDS), start(replace(BANDS, image=BANDS.image[:, ::-1].copy()))
    for pixel, name in zip(MIDDLES, ["red", "green", "blue", "wrong"], strict=True):
        first.teach(0, [pixel], name)
    other.teach(0, MIDDLES[:1], "yellow")
    first.undo()
    again = start(BANDS)
    assert (again.lessons, said(again)) == (first.lessons, ["red", "green", "blue"])
    assert [one.names for one in start(other.frames).lessons] == [["yellow"]]


def test_a_new_class_is_added_to_a_trained_model_which_is_saved_and_exported(model, tmp_path):
    scenes = [small(0, frame) for frame in (0, 1)]
    teaching, before = Teaching(dataset_of(*scenes), model, deep=False), model.parse(scenes[0])
    car = np.argwhere(before.objects == before.table().query("`class` == 'car'").pixels.idxmax())
    teaching.teach(0, car[len(car) // 4 :: 40], "taxi")
    parse = teaching.parse(0)
    names = np.array(parse.classes.names)[parse.labels]
    assert np.mean(names[*car.T] == "taxi") > 0.6
    old = np.array(model.classes.names)[before.labels]
    assert np.mean((names == old)[old != "car"]) > 0.85  # by colour, shade is like the car

    teaching.model.save(tmp_path / "a.npz")
    assert (eg.Model.load(tmp_path / "a.npz").parse(scenes[0]).labels == parse.labels).all()
    teaching.save_labels(tmp_path / "labelled")
    saved = eg.datasets.load(tmp_path / "labelled")
    known = saved[0].labels != VOID
    assert (saved.classes, saved.names) == (parse.classes, [scenes[0].name])
    assert known.mean() > 0.5 and (saved[0].labels == parse.labels)[known].all()
    with pytest.raises(FileExistsError):
        teaching.save_labels(tmp_path / "labelled")


@pytest.mark.dinov2
@pytest.mark.real_data
def test_a_click_on_each_class_of_one_street_carries_to_another():
    taught, new = eg.datasets.load("camvid:train")[200:201], eg.datasets.load("camvid:val")[0]
    teaching, truth = Teaching(taught, taught.classes.names), taught[0].labels
    for label in np.setdiff1d(truth, VOID):
        middle = distance_transform_edt(np.pad(truth == label, 1))[1:-1, 1:-1].argmax()
        teaching.teach(0, [np.unravel_index(middle, truth.shape)], [taught.classes.names[label]])
    assert np.mean((teaching.model.parse(new).labels == new.labels)[new.labels != VOID]) > 0.7
