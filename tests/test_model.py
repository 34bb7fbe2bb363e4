import json
import zipfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import dataset_of, small

import evgram as eg
from evgram.belief import Consonant
from evgram.experiments import Variant, compare, evaluate
from evgram.grammar import Annealing
from evgram.scene import VOID, Class, Scene
from evgram.scene.classes import STREET
from evgram.scene.light import grey
from evgram.sources import Reading, context
from evgram.storage import MODEL, SHIPPED

DATA = Path(__file__).parent / "data"


def test_a_parse_is_consistent(parse, street):
    for picture in parse.ignorance, parse.conflict, parse.belief(), parse.plausibility("car"):
        assert picture.shape == street.shape
        assert 0 <= picture.min() < picture.max() <= 1
    assert (parse.belief("car") <= parse.plausibility("car") + 1e-12).all()
    assert parse.belief(["road", "sidewalk"]) == pytest.approx(
        1 - parse.plausibility(set(parse.classes.names) - {"road", "sidewalk"})
    )
    table = parse.table()
    assert table.pixels.sum() == parse.labels.size
    assert (
        table["class"].map(parse.classes.frame.index).to_numpy()[parse.objects - 1] == parse.labels
    ).all()
    cars = table[(table["class"] == "car") & (table.pixels > 4000)]
    assert len(cars) >= 3  # they touch, and are told apart
    assert cars.height.between(0.7, 2.5).all()
    with pytest.raises(ValueError, match="read-only"):
        parse.labels[0, 0] = 1


def test_the_learned_rules_improve_on_a_grammar_with_none(model):
    """The two get the same evidence, and the same cost for a boundary."""
    local = model.without("objects", "map")
    bare = local.with_grammar(replace(model.grammar, learned=()))
    scores = compare(
        {"rules": Variant(local), "none": Variant(bare)}, eg.datasets.load("street"), 1
    )
    errors = 100 - scores.table().loc["pixel accuracy"]
    assert errors["rules"] < 0.9 * errors["none"]


def test_the_context_network_improves_on_the_sources_that_it_reads(model, parse, street):
    without = model.parse(street, "local", "objects").labels
    assert np.mean(parse.local_labels != street.labels) < 0.8 * np.mean(without != street.labels)
    logs = parse.fusion.log_contours
    counted = logs["objects"] + logs["frequency"] + logs["map"]  # its sources do not count twice
    assert parse.fusion.masses.contour() == pytest.approx(
        np.exp(counted - counted.max(axis=1)[:, None])
    )


class Veto:
    """Rules out whichever class the others like best."""

    name = "veto"

    def read_fusion(self, fusion, grammar):
        return Reading(Consonant(fusion.classes.frame, 1.0 * (fusion.masses.contour() < 1)))


def test_a_reader_of_ones_own_sees_all_the_evidence_before_it(model, parse, street, tmp_path):
    vetoed = model.with_source(Veto(), reliability=1)
    assert (vetoed.parse(street, "local").labels != parse.local_labels).all()
    assert (vetoed.parse(street, without="veto").labels == parse.labels).all()
    with pytest.raises(TypeError, match="cannot hold your Veto"):
        vetoed.save(tmp_path / "model.npz")


def test_a_parse_is_repeatable(model, parse, street, tmp_path, monkeypatch):
    monkeypatch.setenv("EVGRAM_CACHE", str(tmp_path))
    assert (model.parse(street).objects == parse.objects).all()
    assert model.parse(street, annealing=Annealing(seed=1)).energies != parse.energies


@pytest.mark.parametrize("name", ["street", "unizg", "kitti2015"])
def test_the_class_frequencies_alone_give_one_region_and_no_label(name, street):
    model = eg.Model.load(name)
    nothing = model.parse(street.shrunk(60_000), without=set(model.source_names) - {"frequency"})
    assert len(nothing.graph) == 1
    assert (nothing.labels == 255).all()
    assert (nothing.ignorance == 1).all()
    assert (nothing.belief() == 0).all()


def test_a_written_rule_changes_the_parse_and_survives_saving(model, street, parse, tmp_path):
    others = tuple(name for name in model.classes.names if name != "car")
    model.with_rule("scene", (), "class", {others: 1}).save(tmp_path / "no cars")
    loaded = eg.Model.load(tmp_path / "no cars")
    assert "car" in set(parse.table()["class"]) - set(loaded.parse(street).table()["class"])
    assert loaded.grammar.learned == model.grammar.learned
    assert (loaded.grammar.table().origin == "written").sum() == 1


def test_declared_subclasses_are_chosen_by_their_shapes(model, street):
    grammar = model.grammar.with_subclasses("car", {"near": 0.45, "far": 0.45})
    size = grammar.attribute("shape", "size")
    grammar = grammar.with_rule("shape", "near", "size", {size.between(3000, np.inf): 0.9})
    grammar = grammar.with_rule("shape", "far", "size", {size.between(0, 3000): 0.9})
    cars = model.with_grammar(grammar).parse(street).table().query("`class` == 'car'")
    assert set(cars.subclass) == {"near", "far"}
    assert ((cars.subclass == "near") == (cars.pixels > 3000)).all()


@dataclass
class LeftIsFence:
    name: str = "mine"

    def evidence(self, segments, classes):
        left = segments.centre[:, 0] < 200
        return eg.MassBatch(classes.frame, ["fence", classes.frame], np.column_stack([left, ~left]))


def test_a_source_of_ones_own_counts_by_its_reliability(model, street, parse, tmp_path):
    trusted = model.with_source(LeftIsFence(), reliability=1)
    assert (trusted.parse(street).labels[:, :180] == STREET.frame.index("fence")).all()
    assert (model.with_source(LeftIsFence(), 0).parse(street).labels == parse.labels).all()
    with pytest.raises(TypeError, match="cannot hold your LeftIsFence"):
        trusted.save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


def test_label_sets_and_abstaining_leave_fewer_errors(parse, street):
    right, sure = parse.labels == street.labels, parse.sure_labels(0.8)
    assert np.mean(sure != VOID) == pytest.approx(0.8, abs=0.001)
    assert np.mean(~right[sure != VOID]) < np.mean(~right) / 2
    assert (parse.sure_labels(1) == parse.labels).all()
    sets = parse.label_sets(0.05)
    assert np.take_along_axis(sets, parse.labels[..., None], 2).all()
    assert np.take_along_axis(sets, street.labels[..., None], 2).mean() > right.mean() + 0.005
    row, column = np.argwhere(sets.sum(axis=2) == 2)[0]
    first, second = parse.label_at(row, column, 0.05).split(" or ")
    assert first == STREET.names[parse.labels[row, column]]
    assert parse.fused[parse.segments.ids[row, column]].bel([first, second]) >= 0.95
    for call in lambda: parse.sure_labels(80), lambda: parse.label_sets(1):
        with pytest.raises(ValueError, match="got"):
            call()


def test_a_refined_class_is_split_by_the_ground_with_no_training(model, street, parse, tmp_path):
    kinds = Class("wheel", (0, 0, 0), True, "ground"), Class("body", (9, 9, 9), True)
    model.with_rule("scene", (), "class", {("car", "road", "sky"): 0.5}).refine("car", kinds).save(
        tmp_path / "fine"
    )
    fine = eg.Model.load(tmp_path / "fine")
    assert fine.grammar.written[0].mass[("wheel", "body", "road", "sky")] == 0.5
    assert (
        fine.grammar.rules("relation", "body", "road")[0].mass
        == model.grammar.rules("relation", "car", "road")[0].mass
    )
    names = np.array(fine.classes.names)[fine.parse(street).labels]
    cars = parse.labels == STREET.frame.index("car")
    assert np.mean(names[cars] == "body") > 0.8
    assert np.mean(names[~cars] == np.array(STREET.names)[parse.labels][~cars]) > 0.98
    verge = Class("verge", (0, 0, 0), place="ground"), Class("wall", (9, 9, 9))
    fine = model.refine("road", verge[::-1])
    roads = fine.parse(street).labels[parse.labels == STREET.frame.index("road")]
    assert np.mean(roads == fine.classes.frame.index("verge")) > 0.95
    with pytest.raises(ValueError, match="two or more"):
        model.refine("car", ["van", "bus"])


@pytest.mark.parametrize(("shape", "grey"), [((32, 32), 0), ((60, 700), 255), ((1500, 1100), 90)])
def test_blank_images_of_any_size_give_sound_maps(model, shape, grey):
    parse = model.parse(Scene("blank", np.full((*shape, 3), grey, np.uint8)))
    for picture in parse.labels, parse.ignorance, parse.conflict, parse.belief():
        assert picture.shape == shape
        assert np.isfinite(picture).all()


@pytest.mark.parametrize("name", [path.stem for path in sorted(SHIPPED.glob("*.npz"))])
def test_shipped_models_are_small_and_hold_only_arrays_and_text(name):
    path = SHIPPED / f"{name}.npz"
    assert path.stat().st_size < 8e6
    with np.load(path, allow_pickle=False) as archive:
        assert json.loads(archive["model.json"])["format"] <= MODEL.version
        assert all(archive[key].dtype.kind in "fi" for key in archive if key != "model.json")
    assert ("non-commercial" in eg.Model.load(name).licence) == (name != "street")


def test_a_stored_model_gives_the_labels_that_it_always_gave(street):
    """This is 0.6.0's `street`, as it saved it again. Its networks read fewer features."""
    labels = eg.Model.load(DATA / "format-3-narrow.npz").parse(street).labels
    # Rounding differs a little between machines, and annealing then takes another path.
    assert np.mean(labels == np.array(Image.open(DATA / "format-3-narrow-labels.png"))) > 0.985


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("format-3-narrow", "stacked"),
        ("format-3", "stacked"),
        ("format-3", "evidential"),
        pytest.param("format-3-deep", "local", marks=pytest.mark.dinov2),
    ],
)
def test_stored_networks_read_the_features_that_they_always_read(street, name, method):
    model = eg.Model.load(DATA / f"{name}.npz")
    if method == "stacked":
        labels = model.parse(street, method, without=["objects", "map"]).labels
    else:
        labels = model.parse(street, method).local_labels
    assert np.mean(labels == np.array(Image.open(DATA / f"{name}-{method}.png"))) > 0.97


@pytest.mark.dinov2
def test_a_stored_model_of_format_5_sees_the_same_things_and_the_same_grey(street):
    """It has one decoder of `general`, and the source `gabor` of `kitti2015`."""
    model, stored = eg.Model.load(DATA / "format-5.npz"), Image.open(DATA / "format-5.png")
    parse = model.parse(street)
    faded = model.parse(replace(street, image=grey(street.image)), "local", "deep")
    things = parse.paint(parse.fusion.groups > 0)
    found = np.dstack([parse.local_labels, faded.labels, things])
    assert np.mean(found == np.array(stored), axis=(0, 1)).min() > 0.95
    assert np.mean(things[np.array(stored)[..., 2] > 0]) > 0.8


def test_a_stored_model_of_format_6_knows_as_much_as_it_did(street):
    """It has the source `gabor` of `street`, and that model's calibration."""
    model, scene = eg.Model.load(DATA / "format-6.npz"), street.without_depth()
    parse = model.parse(scene)
    assert parse.belief().mean() == pytest.approx(0.744, abs=0.02)
    assert parse.label_sets(coverage=0.95).sum(axis=2).mean() == pytest.approx(0.729, abs=0.02)
    with pytest.warns(UserWarning, match="unlike"):
        turned = model.parse(replace(scene, image=scene.image[::-1].copy()))
    assert [parse.unknown.mean(), turned.unknown.mean()] == pytest.approx([0.03, 0.72], abs=0.05)


def content(path):
    def filled(item):
        return archive[item["array"]].tolist() if item.keys() == {"array"} else item

    with np.load(path) as archive:
        return json.loads(archive["model.json"], object_hook=filled)["content"]


def values_in(item):
    if not isinstance(item, dict | list):
        return Counter([item] if item is not None else [])
    if isinstance(item, list) and all(isinstance(x, int | float) for x in item[:1] + item[-1:]):
        return Counter(item)  # a row of an array
    found = Counter()
    for member in item.values() if isinstance(item, dict) else item:
        found.update(values_in(member))
    return found


@pytest.mark.parametrize(
    "name", ["format-3", "format-3-narrow", "format-3-deep", "format-4", "format-5", "format-6"]
)
def test_a_stored_model_is_saved_again_with_nothing_lost(name, tmp_path):
    eg.Model.load(DATA / f"{name}.npz").save(tmp_path / "new.npz")
    eg.Model.load(tmp_path / "new.npz").save(tmp_path / "again.npz")
    old, new, again = map(content, [DATA / f"{name}.npz", *sorted(tmp_path.iterdir())[::-1]])
    assert new == again
    assert {*(values_in(old) - values_in(new))} <= {"size"}  # which is now "scaled size"


def test_a_damaged_or_newer_model_is_named(tmp_path):
    path, whole = tmp_path / "model.npz", (SHIPPED / "street.npz").read_bytes()
    for content, cause in [
        (whole[:-100], "truncated"),
        (whole[:9000] + b"oops" + whole[9004:], ""),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"model.npz: cannot be read.*{cause}"):
            eg.Model.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", json.dumps({"format": MODEL.version + 1}))
    with pytest.raises(ValueError, match="newer evgram"):
        eg.Model.load(path)


@pytest.mark.parametrize(("sources", "depth"), [("default", True), ("paper", False)])
def test_training_learns_and_a_saved_model_parses_alike(sources, depth, tmp_path, hasty):
    scenes = [small(1, frame) for frame in (0, 8, 16)] + [small(0, 0)]
    *scenes, unseen = scenes if depth else [scene.without_depth() for scene in scenes]
    for scene in scenes:
        scene.labels[scene.labels == STREET.frame.index("sign")] = VOID  # a class with no example
    model = eg.Model.fit(dataset_of(*scenes), sources, jobs=1)
    assert ("map" in model.source_names) == (sources == "default")
    assert model.grammar.rules("relation", "car", "road")[0].mass.decide() == "below"
    labels = model.parse(unseen).labels
    assert np.mean(labels == unseen.labels) > 0.6
    assert STREET.frame.index("sign") not in labels
    model.save(tmp_path / "model.npz")
    loaded = eg.Model.load(tmp_path / "model.npz")
    assert (loaded.parse(unseen).labels == labels).all()
    assert [loaded.baselines[m] for m in ("crf", "stochastic")] == [
        model.baselines[m] for m in ("crf", "stochastic")
    ]
    assert (loaded.parse(unseen, "stacked").labels == model.parse(unseen, "stacked").labels).all()


@pytest.mark.real_data
def test_accuracy_on_the_unizg_test_set():
    table = evaluate(eg.Model.load("unizg"), eg.datasets.load("unizg:test"), jobs=1).table()
    assert table.evidential["mean IoU"] >= 59
    assert (
        table.evidential["error on the surest 80%"] < (100 - table.evidential["pixel accuracy"]) / 2
    )
    assert table.evidential["errors found by ignorance (AUROC)"] > 80
    assert table.evidential["errors found by conflict (AUROC)"] > 60


@pytest.mark.parametrize("count", [300, 20_000])
def test_the_count_of_segments_can_be_chosen(model, street, count):
    parse = model.parse(street, segments=count)
    assert 0.7 * count < len(parse.segments) < 1.3 * count
    assert np.mean(parse.labels == street.labels) > 0.6


def test_the_context_of_150_classes_is_that_of_each_alone(parse):
    shares = np.random.default_rng(0).random((len(parse.segments), 150))
    many, few = (context.nearby_classes(parse.segments, x) for x in (shares, shares[:, -2:]))
    assert np.allclose(many.reshape(-1, 150)[:, -2:], few.reshape(-1, 2), atol=1e-5)
    assert all(len(part) == len(shares) for part in context.surroundings(parse.segments, shares))
