from dataclasses import replace

import numpy as np
import pytest

import evgram as eg
from evgram.grammar import Grammar
from evgram.scene import Classes, Scene
from evgram.sources import Detection, Detector, Discount
from evgram.sources.deep import Decoded, Deep
from evgram.sources.things import CELLS, Things, iou

CLASSES, CAR = Classes.of(["road", "car"]), 1
NONE = {CAR: np.zeros((4, 0))}  # of a detector's boxes
ROW = [(4, 10, 24, 26), (24, 12, 40, 24), (40, 14, 46, 20)]  # three cars that touch, in cells


def outputs(boxes, noise=0.1):
    """A decoder's probabilities and boxes for these cars, on 32 × 64 cells."""
    cells, found = np.tile(np.float32([0.99, 0.01]), (32, 64, 1)), np.zeros((32, 64, 5))
    for left, top, right, bottom in boxes:
        v, u = np.mgrid[top:bottom, left:right] + 0.5
        sides = np.dstack([u - left, v - top, right - u, bottom - v])
        found[top:bottom, left:right] = np.dstack([np.log(sides / CELLS), 0 * u + 1.5])
        cells[top:bottom, left:right] = 0.01, 0.99
    return cells, found + np.random.default_rng(0).normal(0, noise, found.shape)


def test_iou_of_known_boxes():
    others = np.array([[0, 0, 2, 2], [1, 1, 3, 3], [5, 5, 6, 6]]).T
    assert iou(np.array([[0, 0, 2, 2]]).T, others) == pytest.approx([1, 1 / 7, 0])


def test_cells_that_agree_on_a_box_are_one_thing():
    numbers = Things.of(*outputs(ROW), NONE).numbers
    found = [np.unique(numbers[top:bottom, left:right]) for left, top, right, bottom in ROW]
    assert sorted(np.concatenate(found)) == [1, 2, 3]


def test_cells_that_agree_on_nothing_propose_nothing():
    assert not Things.of(*outputs(ROW[:1], noise=3), NONE).numbers.any()


def model_of(cars, noise=0.1, hidden=np.s_[:0]):
    cells, boxes = outputs(cars, noise)
    cells[:, hidden] = 0.99, 0.01

    class Fixed(Deep):
        def at(self, scene):
            return Decoded(self, cells, boxes, scene.shape)

    source = Fixed("", "", (), np.full((1, 2), 0.5), pixels=1, things=(CAR,))
    return eg.Model(Grammar(CLASSES), (source,), {"deep": Discount(0.999)})


def cars_in(model, method="evidential"):
    parse = model.parse(Scene("grey", np.full((128, 256, 3), 90, np.uint8)), method)
    return sorted(parse.boxes[parse.object_classes == CAR].tolist())


def test_the_grammar_parts_a_row_of_cars_that_look_alike_by_their_boxes():
    model = model_of(ROW)
    assert np.abs(np.subtract(cars_in(model), 4 * np.array(ROW))).max() <= 1
    boxless = replace(model, sources=(replace(model.sources[0], things=()),))
    assert len(cars_in(boxless)) == len(cars_in(model, "local")) == 1


def test_a_rule_can_overturn_a_proposed_thing():
    model = model_of(ROW).with_rule("shape", "car", "size", {"over 1000": 0.999})
    assert len(cars_in(model)) == 2


def test_a_proposed_thing_that_the_search_splits_stays_split():
    class Wall:
        name = "wall"

        def evidence(self, segments, classes):
            return eg.MassBatch.vacuous(classes.frame, len(segments))

        def links(self, segments, classes):
            return -1.0 * np.not_equal(*(segments.centre[segments.edges.T, 0] < 56))

    assert len(cars_in(model_of(ROW[:1]).with_source(Wall(), reliability=1, weight=2))) == 2


def test_a_car_behind_a_pole_is_one_object():
    assert len(cars_in(model_of(ROW[:1], hidden=np.s_[12:15]))) == 1


def test_a_sure_detection_parts_cars_whose_cells_are_in_doubt():
    model = model_of(ROW[:2], noise=0.25)
    model.sources[0].at(Scene("", np.zeros((32, 32, 3), np.uint8))).boxes[..., 4] = -2
    found = [Detection("car", 0.99, 4 * np.array(box) + [0, 0, 12, 0]) for box in ROW[:2]]
    assert len(cars_in(model)) == 1
    left, right = cars_in(model.with_source(Detector(found), reliability=0.5))
    assert (
        abs(left[2] - 96) <= 4
    )  # the cells draw the border, and not the boxes, which are too wide
    assert abs(right[0] - 96) <= 4
