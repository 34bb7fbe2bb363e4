from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.svm import LinearSVC

import evgram as eg
from evgram._parallel import Workers
from evgram.networks import fit_perceptrons
from evgram.scene import Segments
from evgram.sources import Discount
from evgram.sources.ground import LidarGround, StereoGround
from evgram.training.sources import SVM_PENALTY, fit_svms


def test_the_svms_equal_scikit_learns():
    rng = np.random.default_rng(0)
    y, weight = rng.integers(3, size=400), rng.uniform(0.5, 2, 400)
    x = (rng.normal(size=(400, 5)) + np.eye(3, 5)[y]).astype(np.float32)
    theirs = LinearSVC(C=1 / (2 * SVM_PENALTY), tol=1e-8).fit(x, y, weight / weight.sum())
    expected = np.vstack([theirs.coef_.T, theirs.intercept_])
    assert fit_svms(x, y, weight, 3) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("offset", [False, True])
def test_networks_learn_the_likelihoods_of_gaussian_classes(offset):
    """Three classes of unequal frequency, whose log-likelihoods are known exactly."""
    rng, shares, centres = np.random.default_rng(0), [0.7, 0.2, 0.1], 1.5 * np.eye(3)
    y = rng.choice(3, 30_000, p=shares)
    x = (centres[y] + rng.normal(size=(len(y), 3))).astype(np.float32)
    prior = np.log(np.tile(shares, (len(y), 1))) if offset else None
    networks = fit_perceptrons(x, y, [y >= 0], 3, 32, 1500, Workers(1, False), prior)
    assert np.abs(np.exp(networks.scores(x)) - softmax(x @ centres, axis=1)).mean() < 0.02


def test_each_source_speaks_and_mostly_for_the_truth(street, model):
    segments = Segments.of(street)
    truth = segments.pixel_counts(street.labels, len(model.classes)).argmax(axis=1)
    for name, evidence in model.without("objects", "map").fuse(segments).sources.items():
        contour = evidence.contour()
        assert contour[np.arange(len(truth)), truth].mean() > contour.mean() + 0.1, name


@pytest.mark.parametrize(
    ("fault", "silent"),
    [
        ({"lidar": None}, {"lidar"}),
        ({"lidar": np.zeros((0, 3))}, {"lidar"}),
        ({"right": None}, {"stereo", "geometry"}),
        ({"disparity": np.zeros((375, 1242))}, {"stereo", "geometry"}),
        (
            {"right": None, "lidar": None, "camera": None},
            {"stereo", "geometry", "lidar", "horizon", "map"},
        ),
        ({"pose": None}, {"map"}),
    ],
)
def test_a_missing_sensor_makes_its_sources_vacuous(street, model, fault, silent):
    parse = model.parse(replace(street, **fault))
    assert {name for name, batch in parse.sources.items() if (batch.contour() == 1).all()} == silent
    assert np.mean(parse.labels == street.labels) > 0.85


def test_fusion_has_the_contour_of_dempsters_rule(street, model):
    segments = Segments.of(street)
    discounts = dict.fromkeys(model.discounts, Discount(0.8))
    fusion = eg.Model(model.grammar, model.sources[:4], discounts).fuse(segments)
    evidence, fused = fusion.sources, fusion.masses
    for s in range(0, len(segments), 1500):
        exact = eg.combine(*(batch[s].discount(reliability=0.8) for batch in evidence.values()))
        assert fused.contour()[s] == pytest.approx(exact.contour() / exact.contour().max())


@pytest.mark.real_data
def test_real_lidar_and_stereo_agree_on_the_ground():
    segments = Segments.of(eg.datasets.load("raw:2011_09_26_drive_0002")[0])
    classes = eg.Model.load("kitti2015").classes
    lidar, stereo = (s.evidence(segments, classes) for s in (LidarGround(), StereoGround()))
    ground = classes.placed("ground")
    assert np.count_nonzero((lidar.bel(ground) > 0.5) & (stereo.bel(ground) > 0.5)) > 1000
    assert eg.combine(lidar, stereo, rule="conjunctive").conflict.mean() < 0.02
