"""The map as evidence: our source, Zhou's priors, and the analyses."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, jaccard_score, precision_score, recall_score

import evgram as eg
from evgram.datasets import Dataset
from evgram.datasets.street import Street
from evgram.experiments import Comparison
from evgram.maps import LAYERS, faults, project
from evgram.maps.prior import MaxEntropy
from evgram.scene import VOID, Pose
from evgram.scene.classes import STREET
from evgram.studies import MapStudy, study_maps
from evgram.studies.zhou import FAULTS
from evgram.workbench.experiments import RECORDED

BUILDING = STREET.frame.index("building")


@pytest.fixture(scope="module")
def scene():
    return Street().scene(9)


def test_with_nothing_to_read_the_map_is_vacuous(model, scene):
    without = model.parse(scene, without="map")
    for change in (
        {"pose": None},
        {"map": None},
        {"map": scene.map[:0]},
        {"pose": Pose(-33, -70, 0)},
    ):
        parse = model.parse(replace(scene, **change))
        assert (parse.sources["map"].contour() == 1).all()
        assert (parse.labels == without.labels).all()
        assert not parse.disagreement.any()
    assert (model.parse(scene).labels != without.labels).any()


def test_a_pose_is_corrected_by_lowering_the_conflict(model, scene):
    grid = scene.map.grid
    true = grid.place(Street().track(noisy=False)[9])
    sideways = np.array([3 * np.sin(true[2]), -3 * np.cos(true[2]), np.radians(2)])
    sighting = model.parse(
        replace(scene, pose=grid.pose(true + sideways, np.diag([1, 1, 1e-3])))
    ).sighting
    error = grid.place(sighting.pose) - true
    assert abs(error[:2] @ sideways[:2] / 3 - 10 * error[2]) < 0.5  # of what lies 10 m ahead
    assert sighting.fit.conflict < sighting.fit.conflict_before / 2


def test_a_wide_spread_or_a_bad_fit_lowers_the_reliability(model, scene):
    lost = replace(
        scene, pose=replace(scene.pose, covariance=((900, 0, 0), (0, 900, 0), (0, 0, 1)))
    )
    views = scene, lost, replace(scene, map=scene.map["road"])
    sound, spread, unbuilt = (model.map.reliability(model.parse(view).sighting) for view in views)
    assert sound > 0.6
    assert spread < sound / 2
    assert unbuilt < sound - 0.05


def test_a_tree_before_a_house_is_not_taken_for_it(model, scene):
    parse = model.parse(scene)
    mapped = project(scene.map, parse.sighting.pose, scene.camera, scene.shape).layers
    wall, contour = mapped == LAYERS.index("building"), parse.sources["map"].contour()
    house, tree = (
        wall & (scene.labels == STREET.frame.index(n)) for n in ("building", "vegetation")
    )
    plausible = parse.paint(contour[:, BUILDING])
    assert tree.sum() > 5000
    assert plausible[tree].mean() < plausible[house].mean() - 0.05
    assert np.mean(parse.labels[tree] == BUILDING) < 0.05


def test_a_missing_building_and_one_that_is_gone_are_shown(model, scene):
    house, sound = scene.labels == BUILDING, model.parse(scene)
    assert np.abs(sound.disagreement).mean() < 0.03
    assert model.parse(replace(scene, map=scene.map["road"])).disagreement[house].mean() > 0.5
    *place, yaw = scene.map.grid.place(scene.pose)
    kiosk = shapely.Point(place + 12 * np.array([np.cos(yaw), np.sin(yaw)])).buffer(1)
    haunted = scene.map[[*range(len(scene.map)), np.argmax(scene.map.layers == "building")]]
    haunted.shapes[-1] = kiosk
    parse = model.parse(replace(scene, map=haunted))
    assert np.mean(parse.disagreement < -0.5) > 0.01 + np.mean(sound.disagreement < -0.5)
    for figure in parse.plot_map(), eg.viz.plot_changes(sound, parse):
        assert len(figure._repr_jpeg_()) > 50_000
    assert len(eg.viz.plot_plan(scene)._repr_png_()) > 20_000


def test_faults_do_what_they_say(scene):
    rng, grid = np.random.default_rng(0), scene.map.grid
    moved = faults.displaced(scene, 5, rng).pose
    assert np.linalg.norm(grid.place(moved) - grid.place(scene.pose)) == pytest.approx(5)
    assert moved.covariance == scene.pose.covariance
    half = faults.thinned(scene, 0.5, rng).map
    assert 0.3 < len(half["building"]) / len(scene.map["building"]) < 0.7
    assert len(half["road"]) == len(scene.map["road"])


def small(*frames, **changes):
    scenes = [replace(Street(seed).scene(n).shrunk(25_000), **changes) for seed, n in frames]
    return Dataset.of(scenes, STREET)


def test_the_interval_of_a_gain_draws_whole_stretches():
    """The map corrects some of 1000 pixels, so the gain in their IoU is a mean over the frames."""
    corrected, frames = np.random.default_rng(0).integers(200, size=50), {}
    for n, count in enumerate(corrected.repeat(4)):
        truth = np.full(1000, BUILDING)
        before = np.where(np.arange(1000) < count, BUILDING + 1, truth)
        frames[f"{n // 4}_{n}"] = {
            ("map source", "none"): Comparison.of(STREET, truth, before, truth)
        }
    study = MapStudy(frames, stretches={name: name.partition("_")[0] for name in frames})
    rows = study.report()["intervals"].set_index("class")
    for name in "building", "all":
        assert rows.value[name] == pytest.approx(corrected.mean() / 10)
        width = 2 * 1.96 * corrected.std() / 10 / np.sqrt(50)
        assert rows.high[name] - rows.low[name] == pytest.approx(width, rel=0.1)


def test_a_study_and_its_control_with_a_blank_map(scene, hasty, monkeypatch):
    frames, test = [(1, 0), (1, 8), (1, 16)], small((0, 0))
    study = study_maps(small(*frames), test, small((1, 16)), jobs=1, progress=False)
    report, results = study.report(), study.frames[test.names[0]]
    assert set(report.tables) == {path.stem for path in (RECORDED / "map-test").glob("*.csv")}
    faults = report["faults"].set_index(["method", "fault"])
    methods = ["map source", "product", "logistic", "boosted", "stacked"]
    assert list(faults.index) == [(method, fault) for method in methods for fault in FAULTS]
    gains = {key: one.gain()["mean"] for key, one in results.items()}
    assert (faults["after"] - faults["before"]).to_dict() == pytest.approx(gains)
    for method in methods:
        assert results[method, "none"].coarsened().scores().loc["mean", ("IoU", "after")] > 40
    by_group = report["gains"].set_index(["method", "group"])["mean"]
    assert by_group["map source", "synthetic_0"] == gains["map source", "none"]
    assert all(fit.losses[-1] < fit.losses[0] for fit in study.priors.values())

    stacked, ours = results["stacked", "none"], results["map source", "none"]
    net = (stacked.changes()["corrected"] - stacked.changes()["spoiled"]).sum() / ours.counts.sum()
    row = report["frames"].set_index("method").loc["stacked"]
    assert row["after"] - row["before"] == pytest.approx(100 * net)
    with monkeypatch.context() as patch:  # a second run finds both of its steps in the cache
        patch.setattr("evgram.studies.zhou.train", None)
        patch.setattr("evgram.studies.zhou._compare", None)
        again = study_maps(small(*frames), test, small((1, 16)), jobs=1, progress=False)
    assert again.report()["faults"].equals(report["faults"])

    control = eg.Model.fit(small(*frames, map=scene.map[:0]), jobs=1, progress=False)
    labels = control.parse(test[0]).labels
    counts = Comparison.of(STREET, test[0].labels, labels, labels).counts
    assert (counts.sum(axis=2) == ours.counts.sum(axis=2)).all()


@pytest.mark.parametrize("solver", ["lbfgs", "iis"])
def test_maximum_entropy_is_logistic_regression(solver):
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.random((400, 3)), np.ones(400), np.zeros(400)])
    y = (3 * features[:, :3] + rng.gumbel(size=(400, 3))).argmax(axis=1)
    fit = MaxEntropy.fit(features, np.eye(3)[y], solver, 1500)
    other = LogisticRegression(alpha=1e-9, tol=1e-8, max_iter=1000).fit(features, y)
    assert np.exp(fit.log_probabilities(features)) == pytest.approx(
        other.predict_proba(features), abs=2e-3
    )
    assert (np.diff(fit.losses) < 1e-12).all()


def test_the_analyses_equal_scikit_learns():
    truth, before, after = np.random.default_rng(0).integers(len(STREET), size=(3, 5000))
    halves = (Comparison.of(STREET, *(x[n::2] for x in (truth, before, after))) for n in (0, 1))
    both = sum(halves, Comparison.of(STREET, np.array([VOID]), before[:1], after[:1]))
    for name, score in (
        ("IoU", jaccard_score),
        ("precision", precision_score),
        ("recall", recall_score),
    ):
        assert both.scores()[name, "after"][:-1].tolist() == pytest.approx(
            100 * score(truth, after, average=None)
        )
    difference = confusion_matrix(truth, after) - confusion_matrix(truth, before)
    assert (both.confusion_difference().to_numpy() == difference).all()
    changes = both.changes()
    assert (changes.corrected - changes.spoiled).tolist() == difference.diagonal().tolist()
    assert changes.iloc[:, 1:].to_numpy().sum() == (before != after).sum()
    five = np.array([0, 3, 2, 2, 3, 1, 5, 4, 5, 5])  # of the street's classes; 5 is none of them
    kept = five[truth] < 5
    expected = jaccard_score(
        five[truth][kept], five[before][kept], labels=range(5), average="macro"
    )
    assert both.coarsened().scores().loc["mean", ("IoU", "before")] == pytest.approx(100 * expected)


@pytest.mark.real_data
@pytest.mark.parametrize("sequence", ["00", "07", "08"])
def test_real_frames_line_up_with_their_maps(sequence):
    dataset = eg.datasets.load("unizg:test" if sequence == "07" else "unizg:train")
    frames = dataset.subset([i for i, name in enumerate(dataset.names) if name[:2] == sequence])
    counts = np.zeros((VOID + 1, len(LAYERS)))
    for scene in frames[:: len(frames) // 4]:
        layers = project(scene.map, scene.pose, scene.camera, scene.shape).layers
        np.add.at(counts, (scene.labels, layers), 1)
    for name, least in ("building", 0.8), ("road", 0.5):
        row = counts[dataset.classes.frame.index(name)]
        assert row[LAYERS.index(name)] / row.sum() > least
