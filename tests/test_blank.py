"""The model `blank`, and what segmenters and detectors do to the objects of any model."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import dataset_of, small

import evgram as eg
from evgram.cli import main
from evgram.scene import VOID, Scene
from evgram.scene.classes import STREET
from evgram.sources import Detection, Detector, Segmenter
from evgram.viz import plot_and_or, plot_parse_graph, plot_parse_tree

NOISE = Scene("noise", np.random.default_rng(0).integers(100, 120, (120, 360, 3), np.uint8))


def boxed(*boxes):
    labels = np.zeros(NOISE.shape, int)
    for label, (left, top, right, bottom) in boxes:
        labels[top:bottom, left:right] = label
    return labels


def test_a_perfect_segmenter_stays_perfect_in_blank_and_nearly_so_in_a_trained_model(model, street):
    source = Segmenter(street.labels, STREET.names)
    for base, least in (eg.Model.blank(STREET), 0.99), (model, 0.9):
        labels = base.with_source(source).parse(street).labels
        for c in np.unique(street.labels):
            true, found = street.labels == c, labels == c
            assert (true & found).sum() > least * (true | found).sum(), STREET.names[c]


@pytest.mark.parametrize("masks", [False, True])
def test_six_detections_that_touch_are_six_cars(masks):
    boxes = [(30 + 50 * n, 40, 80 + 50 * n, 80) for n in range(6)]
    found = [Detection("car", 0.9, box, boxed((1, box)) if masks else None) for box in boxes]
    blank = eg.Model.blank(["road", "car"])
    model = blank.with_source(Segmenter(boxed((1, (30, 40, 330, 80))), ["road", "car"]))
    assert (model.parse(NOISE).table()["class"] == "car").sum() == 1
    for base in model, blank:
        parse = base.with_source(Detector(found)).parse(NOISE)
        assert (parse.table()["class"] == "car").sum() == 6
        assert len({*parse.objects[60, 55:330:50]}) == 6


def test_a_person_above_a_bicycle_is_a_cyclist_and_one_beneath_it_is_not():
    people = [(40, 20, 70, 70), (160, 20, 190, 100), (280, 60, 310, 110)]
    bicycles = [(40, 65, 70, 105), (280, 20, 310, 62)]
    labels = boxed(*((1, box) for box in people + bicycles))
    meanings = {"someone": ["pedestrian", "cyclist"]}
    found = [Detection("person", 0.95, box) for box in people]
    found += [Detection("bicycle", 0.9, box) for box in bicycles]
    model = eg.Model.blank(["road", "pedestrian", "cyclist"]).with_source(Detector(found))
    model = model.with_source(Segmenter(labels, ["road", "someone"], meanings))
    parse = model.with_rules("common-sense").parse(NOISE)

    names = np.array(parse.classes.names)[parse.labels[[40, 90, 50, 90], [55, 55, 175, 295]]]
    assert names.tolist() == ["cyclist", "cyclist", "pedestrian", "pedestrian"]
    assert parse.conflict[40, 55] < 0.01  # a "person" is no evidence against a rider
    rider = parse.objects[40, 55]
    assert parse.objects[90, 55] == rider
    assert parse.table().whole[lambda x: x != ""].to_dict() == {rider: "cyclist(pedestrian, bike)"}
    nodes = parse.table(tree=True).query(f"object == {rider}")
    assert nodes.name.tolist() == ["cyclist", "pedestrian", "bike"]
    assert nodes.whole.tolist()[1:] == [nodes.index[0]] * 2
    assert all(mass.bel(name) > 0.9 for name, mass in zip(nodes.name, nodes["mass"], strict=True))
    for figure in plot_parse_tree(parse), plot_and_or(parse.graph.problem.grammar):
        assert "bike" in {text.get_text().split("\n")[0] for text in figure.axes[0].texts}
    assert f"{len(parse.table())} objects" in plot_parse_graph(parse).axes[0].get_title("left")
    assert eg.probes.explain(parse, 90, 55).label == "cyclist"


def test_two_segmenters_on_their_own_labels_give_what_neither_knows():
    left, top = boxed((1, (0, 0, 180, 120))), boxed((1, (0, 0, 360, 60)))
    model = eg.Model.blank([*"abcd"]).with_source(
        Segmenter(left, ["right", "left"], {"left": [*"ac"], "right": [*"bd"]})
    )
    rows = Segmenter(top, ["low", "high"], {"high": [*"ab"], "low": [*"cd"]}, "rows")
    assert (model.with_source(rows).parse(NOISE).labels == 3 - left - 2 * top).all()


def test_the_cautious_rule_counts_shared_evidence_once():
    scores = np.broadcast_to([0.8, 0.2], (4, 4, 2))
    once = eg.Model.blank([*"ab"]).with_source(Segmenter(scores, [*"ab"]))
    twice = once.with_source(Segmenter(scores, [*"ab"], name="copy"))

    def odds(model):
        return model.parse(NOISE, "local").fused.contour()[0, 1]

    assert odds(twice) == pytest.approx(odds(once) ** 2)
    assert odds(twice.with_fusion("cautious")) == pytest.approx(odds(once))
    assert odds(twice.with_fusion(lambda first, second: first)) == pytest.approx(odds(once))
    with pytest.raises(ValueError, match="must return one MassBatch"):
        odds(twice.with_fusion(lambda first, second: first[0]))
    with pytest.raises(ValueError, match="must return one MassBatch"):
        odds(twice.with_fusion(lambda a, b: eg.MassBatch.vacuous(eg.Frame([*"xy"]), len(a))))


def test_a_mask_leaves_out_a_bonnet(model, street):
    mask = np.ones(street.shape, bool)
    mask[330:, 300:900] = False
    painted = replace(street, image=np.where(mask[..., None], street.image, 255).astype(np.uint8))
    parse = model.parse(replace(painted, mask=mask))
    assert ((parse.labels == VOID) == ~mask).all()
    assert ((parse.objects == 0) == ~mask).all()
    assert parse.table().pixels.sum() == mask.sum()
    assert np.mean((parse.labels == street.labels)[mask]) > 0.93
    assert parse.label_at(360, 600) == "void"
    for figure in parse.plot(), plot_parse_graph(parse), plot_parse_tree(parse):
        figure.canvas.draw()


def test_a_model_is_fitted_on_a_list_of_sources_with_ones_own(hasty):
    *known, new = (small(0, frame).shrunk(20_000) for frame in (4, 10, 16, 24))
    truth = {scene.image.tobytes(): scene.labels for scene in (*known, new)}
    source = Segmenter(lambda image: truth[image.tobytes()], STREET.names, name="mine")
    errors = []
    for sources in ["horizon", "position"], ["horizon", "position", source]:
        model = eg.Model.fit(dataset_of(*known), sources, jobs=1)
        errors.append(np.mean(model.parse(new).labels != new.labels))
    assert {*model.source_names} == {"horizon", "position", "mine", "frequency"}
    assert errors[1] < errors[0] / 2


def test_blank_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    left, top = boxed((1, (0, 0, 180, 120))), boxed((1, (0, 0, 360, 60)))
    for folder, picture, listed in [
        ("mine/images", NOISE.image, ""),
        ("mine/labels", 3 - left - 2 * top, ""),
        ("columns", left, "0 right = b, d\n1 left = a, c"),
        ("rows", top, "0 low = c, d\n1 high = a, b"),
    ]:
        Path(folder).mkdir(parents=True)
        Image.fromarray(picture.astype(np.uint8)).save(f"{folder}/x.png")
        if listed:
            Path(folder, "classes.txt").write_text(listed)
    Image.fromarray(np.uint8(255) * (boxed((1, (0, 100, 360, 120))) == 0)).save("mask.png")
    both = ["--model", "blank", "--scores", "columns", "--scores", "rows", "--jobs", "1"]

    assert main(["parse", "mine/images/x.png", *both, "--mask", "mask.png", "--out", "out"]) == 0
    run = json.loads(Path("out/run.json").read_bytes())
    assert sorted(run["frames"]["x"]["objects"].values()) == [*"abcd"]
    assert (np.array(Image.open("out/labels/x.png"))[100:] == VOID).all()

    Path("mine/classes.txt").write_text("0 a\n1 b\n2 c\n3 d")
    capsys.readouterr()
    assert main(["evaluate", "mine", *both, "--fusion", "cautious"]) == 0
    table = capsys.readouterr().out
    assert "scores alone" in table
    assert "scores 2 alone" in table
    accuracies = table.split("pixel accuracy")[1].split()[:4]
    assert [*map(float, accuracies)] == [100, 100, 50, 50]
    assert main(["parse", "mine", "--model", "blank"]) == 1
    assert "needs --scores or --detections" in capsys.readouterr().err
