from dataclasses import replace

import numpy as np
import pytest
from scenes import dataset_of, small
from sklearn.metrics import accuracy_score, jaccard_score

import evgram as eg
from evgram.grammar import Annealing, ParseGraph, search
from evgram.probes import FocalLimit, Prior, PriorMix, explain, pooled_curve
from evgram.scene import Class, Classes


@pytest.fixture(scope="module")
def mix(model):
    return PriorMix.of(small(0, 0), model)


def test_an_explanation_adds_up_to_the_energy_that_the_rival_would_cost(parse):
    _, firsts = np.unique(parse.objects, return_index=True)
    for row, column in zip(*np.unravel_index(firsts, parse.scene.shape), strict=True):
        why = explain(parse, row, column)
        assert why.object == parse.objects[row, column]
        assert why.label == parse.classes.names[parse.labels[row, column]]
        rises = {}
        for c, name in enumerate(parse.classes.names):
            classes = parse.object_classes.copy()
            classes[why.object - 1] = c
            rises[name] = parse.graph.energy(classes) - parse.graph.energy(parse.object_classes)
        del rises[why.label]
        fused = dict(
            zip(parse.classes.names, parse.fusion.masses.contour()[why.segment], strict=True)
        )
        assert fused[why.rival] == pytest.approx(max(fused[name] for name in rises))
        assert why.overruled == (fused[why.rival] > fused[why.label] + 1e-6)
        if not why.overruled:
            assert why.evidence + why.rules.sum() == pytest.approx(rises[why.rival])
        assert why.after.bel(why.label) == pytest.approx(parse.belief()[row, column])


def test_an_overruled_pixel_is_weighed_against_what_its_sources_say(parse):
    rough = parse.paint(np.arange(len(parse.segments)))
    overruled = np.argwhere((parse.local_labels != parse.labels) & (parse.labels < 255))
    for pixel in map(tuple, overruled[:: len(overruled) // 6]):
        why = explain(parse, *pixel)
        assert why.overruled and why.rival == parse.classes.names[parse.local_labels[pixel]]
        assert rough[pixel] in why.segments and why.evidence < 0
        assert f"favour {why.rival}" in repr(why)
        objects = parse.graph.objects.copy()
        objects[why.segments] = len(parse.graph)
        numbers, objects = np.unique(objects, return_inverse=True)
        classes = np.append(parse.object_classes, parse.local_labels[pixel])[numbers]
        before = parse.graph.energy(parse.object_classes)
        rise = ParseGraph(parse.graph.problem, objects).energy(classes) - before
        assert why.evidence + why.rules.sum() == pytest.approx(rise)
    assert explain(parse, 5, 620, rival="road").rival == "road"


def test_an_explanation_reads_relations_from_its_own_side(parse):
    def words(name):
        pixels = np.argwhere(
            parse.objects == parse.table().query("`class` == @name").pixels.idxmax()
        )
        return set(explain(parse, *pixels[len(pixels) // 2]).rules.index)

    assert "relation to vegetation: above" in words("sky")
    assert "relation to car: below" in words("road")
    assert "relation to car: above" not in words("road")


def test_an_explanation_needs_a_pixel_and_a_parse_graph(model, parse):
    with pytest.raises(ValueError, match="outside 375 rows"):
        explain(parse, -1, 0)
    with pytest.raises(ValueError, match="no parse graph"):
        explain(model.parse(small(0, 0), "local"), 0, 0)


def test_the_focal_limit_is_kept_and_its_error_vanishes(model):
    probe = FocalLimit(model.parse(small(0, 0)))
    assert probe.reference.f is None
    assert max(len(mass.focal) for mass in probe.cut(4).masses) == 4
    errors = probe.table([1, 15, 2**10])["largest error"]
    assert errors[1] > 0.9 > errors[15] > errors[2**10] == pytest.approx(0, abs=1e-9)


def test_the_curve_of_gamma_agrees_with_the_pixels(mix, model):
    truth, local = (
        mix.scene.labels.ravel(),
        model.parse(mix.scene, "local", ["objects", "map"]).labels,
    )
    assert (mix.labels(0) == local).all()
    assert (mix.decide(1e6) == mix.logs.argmax(axis=1)).all()
    labels, row = mix.labels(0.7), pooled_curve([mix, mix], [0.7]).loc[0.7] / 100
    assert row["changed"] == pytest.approx(np.mean(labels != local))
    assert row["pixel accuracy"] == pytest.approx(accuracy_score(truth, labels.ravel()))
    assert row["mean IoU"] == pytest.approx(jaccard_score(truth, labels.ravel(), average="macro"))


def test_pose_noise_moves_the_vehicle_to_its_right(mix):
    grid, admitted, hidden = mix.scene.map.grid, mix.with_noise(4), mix.with_noise(4, False)
    start = grid.place(mix.scene.pose)
    east, north, _ = grid.place(admitted.scene.pose) - start
    assert np.hypot(east, north) == pytest.approx(4, abs=1e-3)
    assert np.arctan2(north, east) == pytest.approx(start[2] - np.pi / 2, abs=1e-3)
    assert admitted.scene.pose.covariance[0][0] == pytest.approx(0.7**2 + 16)
    assert np.allclose(hidden.scene.pose.covariance, mix.scene.pose.covariance)


def test_a_prior_is_learned_and_is_matched_to_classes_by_name(mix):
    prior = Prior.fit(dataset_of(small(1, 0), small(1, 8)))
    logs = prior._logs(mix.scene, mix.segments, mix.classes)
    assert np.mean(logs.argmax(axis=1) == mix.counts.argmax(axis=1)) > 0.5
    finer = eg.Model.load("kitti2015").classes
    matched = dict(zip(finer.names, prior._logs(mix.scene, mix.segments, finer).T, strict=True))
    assert (matched["grass"] == logs[:, mix.classes.frame.index("vegetation")]).all()
    assert np.allclose(np.exp(matched["railway"]), 0.1)
    with pytest.raises(ValueError, match="knows none"):
        prior._logs(
            mix.scene, mix.segments, Classes((Class("a", (0, 0, 0)), Class("b", (9, 9, 9))))
        )
    assert "cyclist" in PriorMix.of(mix.scene, eg.Model.load("unizg")).prior.names
    with pytest.raises(ValueError, match="needs a map"):
        PriorMix.of(replace(mix.scene, map=None), eg.Model.load("street"))


def test_watching_a_search_does_not_change_it(parse):
    sweeps = []
    graph, energies = search(parse.graph.problem, Annealing(), watch=sweeps.append)
    assert (graph.objects == parse.graph.objects).all()
    assert [n for n, sweep in enumerate(sweeps) if sweep.move == "start"] == [0, 12]
    assert [sweep.energy for sweep in sweeps[12:]] == energies
    assert (min(sweeps[12:], key=lambda sweep: sweep.energy).objects == graph.objects).all()
