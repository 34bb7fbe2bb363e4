from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scenes import dataset_of, small
from sklearn.metrics import jaccard_score, recall_score, roc_auc_score

import evgram as eg
from evgram import studies
from evgram.cli import main
from evgram.datasets.kitti import FRAME_LIST
from evgram.experiments import Evaluation, Report, evaluate
from evgram.experiments.metrics import LEVELS, match_things, panoptic_quality
from evgram.scene import VOID
from evgram.scene.classes import KITTI2015, STREET
from evgram.studies.bordes import judge


@pytest.fixture(scope="module")
def truth(street):
    return np.where(np.arange(street.shape[0])[:, None] < 100, VOID, street.labels).astype(np.uint8)


@pytest.fixture(scope="module")
def scored(model, street, truth):
    return evaluate(model, dataset_of(replace(street, labels=truth)), ["evidential"])


def test_scores_equal_scikit_learns(scored, street, parse):
    table = scored.table().evidential / 100
    true, found = street.labels[100:].ravel(), parse.labels[100:].ravel()
    assert table["mean IoU"] == pytest.approx(jaccard_score(true, found, average="macro"))
    assert table["mean class accuracy"] == pytest.approx(recall_score(true, found, average="macro"))
    things = np.intersect1d(np.flatnonzero(STREET.things), true)
    recall = recall_score(true, found, labels=things, average="macro")
    assert table["mean accuracy of things"] == pytest.approx(recall)
    for doubt in "ignorance", "conflict":
        area = roc_auc_score(true != found, getattr(parse, doubt)[100:].ravel())
        assert table[f"errors found by {doubt} (AUROC)"] == pytest.approx(area, abs=0.002)


def test_abstention_and_label_sets_equal_counts_of_pixels(scored, street, parse):
    true, wrong = street.labels[100:], (parse.labels != street.labels)[100:].ravel()
    known = parse.fusion.masses.contour()
    shares = parse.paint(known / known.sum(axis=1)[:, None])[100:]
    errors = scored.abstention().set_index(["doubt", "coverage"]).error
    for name, doubt in ("ignorance", parse.ignorance[100:]), ("softmax", -shares.max(axis=2)):
        surest = wrong[np.argsort(doubt.ravel())[: round(0.95 * wrong.size)]]
        assert errors[name, 95] == pytest.approx(100 * surest.mean(), rel=0.02)
        assert errors[name, 100] == pytest.approx(100 * wrong.mean())
    (row,), sets = scored.label_sets([0.1]).to_dict("records"), parse.label_sets(0.1)[100:]
    inside = true[..., None] == np.arange(len(STREET))
    assert row["size"] == pytest.approx(sets.sum(axis=2).mean())
    assert row["coverage"] == pytest.approx(100 * sets[inside].mean())
    shares = np.where(parse.labels[100:, :, None] == np.arange(len(STREET)), 1, shares)
    likeliest = shares >= np.sort(shares.ravel())[-sets.sum()]
    assert row["softmax coverage"] == pytest.approx(100 * likeliest[inside].mean(), abs=0.03)


def test_panoptic_quality_follows_the_cityscapes_conventions():
    # The true regions: cars A, B and C, a crowd of cars, the road, and void.
    true, counted = np.array([0, 0, 0, 0, 1, 2]), np.arange(6) < 3
    overlap = [
        [60, 0, 0, 0, 10, 90],  # matches A, as void is left out of the union: 60 / 90
        [0, 50, 0, 0, 0, 0],  # an IoU of just 0.5 is no match
        [0, 0, 0, 30, 40, 11],  # over half on the crowd and void, so it is not false
        [0, 0, 0, 30, 40, 10],  # just half, so it is
        [20, 50, 70, 5, 900, 0],  # road, which no car can match
    ]
    counts = match_things(np.array(overlap), np.array([0, 0, 0, 0, 1]), true, counted, 2)
    assert counts[:, 0] == pytest.approx([2 / 3, 1, 2, 2])
    assert panoptic_quality(counts) == pytest.approx([2 / 9, np.nan], nan_ok=True)


def test_panoptic_quality_of_a_parse_equals_a_count_over_masks(scored, street, parse, truth):
    car = STREET.frame.index("car")
    cars = [
        (street.instances == n) & (truth == car) for n in np.unique(street.instances[truth == car])
    ]
    found = [parse.objects == n + 1 for n in np.flatnonzero(parse.object_classes == car)]
    found = [mask & (truth != VOID) for mask in found if np.mean(truth[mask] == VOID) <= 0.5]
    ious = np.array([[(a & b).sum() / (a | b).sum() for a in cars] for b in found])
    quality = 100 * ious[ious > 0.5].sum() / ((len(cars) + len(found)) / 2)
    assert scored.table().evidential["PQ of car"] == pytest.approx(quality)
    assert quality > 0


def test_different_class_lists_are_scored_on_what_they_share(model, street, parse):
    names = [name.replace("vegetation", "tree") for name in STREET.names]
    truth = np.array([KITTI2015.frame.index(name) for name in names], np.uint8)[parse.labels]
    dataset = dataset_of(replace(street, labels=truth), classes=KITTI2015)
    scores = evaluate(model, dataset, ["evidential"])
    assert sorted(scores.classes) == sorted(STREET.names)
    assert scores.table().evidential["mean IoU"] == 100


def made_up(accuracy, stretches):
    """Frames of 100 pixels, with this many right by each of two methods."""
    confusion = np.zeros((len(accuracy), 2, 3, 3))
    confusion[..., 0, 0], confusion[..., 0, 1] = accuracy, 100 - accuracy
    shapes = {"matches": (4, 2), "doubt": (3, 2, LEVELS), "seconds": ()}
    counts = {key: np.zeros((len(accuracy), 2, *shape)) for key, shape in shapes.items()}
    frames = [str(n) for n in range(len(accuracy))]
    return Evaluation("ab", [False] * 2, "xy", frames, stretches, counts | {"confusion": confusion})


def test_intervals_draw_whole_stretches_and_gains_are_paired():
    base = np.random.default_rng(0).normal(70, 8, 50)
    accuracy, stretches = np.column_stack([base, base + 1]).repeat(9, 0), np.arange(50).repeat(9)
    found = made_up(accuracy, stretches)
    row = found.scores().query("measure == 'pixel accuracy'").iloc[0]
    assert row.value == pytest.approx(base.mean())
    assert row.high - row.low == pytest.approx(2 * 1.96 * base.std() / np.sqrt(50), rel=0.1)
    verdicts = [judge(found, "", "y", "x", "pixel accuracy", margin=m) for m in (0.99, 1.01)]
    assert [one["verdict"] for one in verdicts] == ["holds", "fails"]
    few = made_up(accuracy, stretches % 4)
    assert few.scores().low.isna().all()
    assert judge(few, "", "y", "x", "pixel accuracy")["verdict"] == "undecided"


def test_text_in_a_report_stays_text(tmp_path):
    table = pd.DataFrame({"class": ["=1+1", "<b>"], "value": [-1.5, 2]})
    report = Report("<i>", {"scores": table}, [table])
    report.save(tmp_path)
    assert (tmp_path / "scores.csv").read_text().split() == ["class,value", "'=1+1,-1.5", "<b>,2"]
    assert "<b>" not in report._repr_html_()
    assert "<i>" not in report._repr_html_()


def test_the_study_of_rules_leaves_out_each_kind_and_repeats_each_schedule(monkeypatch, tmp_path):
    scenes = [small(1, frame).shrunk(20_000) for frame in (0, 4, 8, 12, 16)]
    monkeypatch.setattr(eg.datasets, "load", lambda name, **_: dataset_of(*scenes))
    command = ["experiment", "rules", "mine", "--jobs", "1", "--out", str(tmp_path)]
    assert (main([*command, "--sources", "deep"]), main(command)) == (1, 0)
    gains = pd.read_csv(tmp_path / "gains.csv").query("measure == 'mean IoU'")
    change = gains.set_index("method").value
    assert change["the commonest class"] < -5
    assert change["no throughout rules"] < -5
    assert change["evidential, from 1"] != change["maximum likelihood, from 1"]
    schedules = pd.read_csv(tmp_path / "schedules.csv")
    assert schedules.groupby(["schedule", "graph cuts"]).seed.nunique().tolist() == [3] * 6
    assert schedules["mean IoU"].nunique() > 1


def test_the_experiments_share_their_folds_and_rerun_from_the_cache(hasty, monkeypatch, tmp_path):
    scenes = [small(1, frame).shrunk(20_000) for frame in (0, 4, 8, 12, 16)]
    monkeypatch.setattr(eg.datasets, "load", lambda name, **_: dataset_of(*scenes))
    trained, train = [], studies.folds.train
    monkeypatch.setattr(
        studies.folds, "train", lambda d, *a: trained.append(d.names) or train(d, *a)
    )
    command = ["experiment", "cross-validation", "mine", "--jobs", "1", "--out", str(tmp_path)]
    assert main(command) == 0
    frames = pd.read_csv(tmp_path / "frames.csv")
    assert [frames.frame[frames.fold != k].tolist() for k in range(3)] == trained
    scores = pd.read_csv(tmp_path / "scores.csv").query("measure == 'pixel accuracy'")
    methods = pd.read_csv(tmp_path / "methods.csv", index_col=0)
    assert list(methods) == ["local", "crf", "stacked", "stochastic", "evidential"]
    assert list(methods.index) == ["with the context network", "without it"]
    ious = pd.read_csv(tmp_path / "scores.csv").query("measure == 'mean IoU'").set_index("method")
    assert methods.crf.tolist() == ious.value[["crf", "crf without objects"]].tolist()
    assert methods.evidential.tolist() == ious.value[["evidential", "rules alone"]].tolist()
    assert ((scores.low > 50) & (scores.low < scores.value) & (scores.value < scores.high)).all()

    ablations = studies.ablate(dataset_of(*scenes), jobs=1)
    change = ablations["gains"].query("measure == 'pixel accuracy'").set_index("method").value
    assert {"without lbp", "no shape rules", "f = 2", "160 sweeps"} <= {*change.index}
    assert change["without objects"] != 0 != change["no rules"]
    assert (ablations["criteria"]["bound − W, of the bound's parse"] > -0.5).all()
    verdicts = studies.check_claims(dataset_of(*scenes), jobs=1)["verdicts"].set_index("method")
    assert verdicts.claim.nunique() == 4
    assert verdicts.value["no depth"] != 0
    assert len(trained) == 3

    before = (tmp_path / "scores.csv").read_bytes()
    monkeypatch.setattr(studies.folds, "compare", lambda *_: 1 / 0)
    assert (main(command), main([*command, "--overwrite"])) == (1, 0)
    assert (tmp_path / "scores.csv").read_bytes() == before
    scenes[0].labels[0, 0] ^= 1  # a changed frame is no longer the cached one
    monkeypatch.setattr(studies.folds, "train", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        studies.cross_validate(dataset_of(*scenes), jobs=1)


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["unizg:train", "kitti2015"])
def test_the_listed_frames_have_the_listed_folds(name):
    rows, dataset = (
        pd.read_csv(FRAME_LIST).query("dataset == @name"),
        eg.datasets.load(f"{name}:listed"),
    )
    assert dataset.names == rows.frame.tolist()
    assert dataset.folds().tolist() == rows.fold.tolist()


def test_a_fuller_download_is_cut_to_the_listed_frames(tmp_path, monkeypatch, street):
    monkeypatch.setenv("EVGRAM_DATA", str(tmp_path))
    Image.fromarray(street.image).save(picture := tmp_path / "frame.jpg")
    for folder in "data_semantics/training/image_2", "data_scene_flow/training/image_3":
        Path(folder := tmp_path / "kitti" / folder).mkdir(parents=True)
        for n in range(200):
            (folder / f"{n:06}_10.jpg").hardlink_to(picture)
    dataset = eg.datasets.load("kitti2015:listed")
    stereo = [entry.stereo for entry in dataset.entries]
    assert (len(dataset), sum(stereo)) == (169, 43)
    assert dataset[stereo.index(False)].right is None
    assert dataset[stereo.index(True)].right is not None
    (folder / f"{dataset.names[stereo.index(True)]}.jpg").unlink()
    with pytest.raises(FileNotFoundError, match="lacks 1 of the listed"):
        eg.datasets.load("kitti2015:listed")
