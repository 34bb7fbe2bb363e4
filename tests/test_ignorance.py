"""What a parse says that it does not know."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
import skimage.data
from PIL import Image

import evgram as eg
from evgram.belief import Consonant
from evgram.belief.pooling import Discounted
from evgram.cli import main
from evgram.experiments.evaluation import Scored
from evgram.grammar import Grammar
from evgram.scene import VOID, Scene
from evgram.sources import Discount, Segmenter
from evgram.sources.confidence import DOUBT, contour_of

NOISE = Scene("noise", np.random.default_rng(0).integers(256, size=(240, 480, 3), dtype=np.uint8))
CAT = skimage.data.chelsea()


@pytest.mark.parametrize(
    "name", ["street", "unizg", "kitti2015", pytest.param("general", marks=pytest.mark.dinov2)]
)
@pytest.mark.parametrize(
    "scene", [NOISE, Scene("cup", skimage.data.coffee()[::2, ::2].copy())], ids=["noise", "cup"]
)
def test_a_picture_that_is_no_street_is_unknown_and_gets_one_warning(name, scene):
    with pytest.warns(UserWarning, match="unlike the streets") as warned:
        parse = eg.Model.load(name).parse(scene)
    assert len(warned) == 1
    assert parse.unknown.mean() > 0.6
    assert (parse.ignorance >= parse.unknown - 1e-9).all()
    assert parse.belief().mean() < 0.3


def test_a_street_is_known_even_where_its_class_is_in_doubt(model, street):
    with warnings.catch_warnings(action="error"):
        parse = model.parse(street.without_depth())
    assert parse.unknown[parse.ignorance > 0.4].mean() < 0.05
    assert (parse.labels != VOID).all()


def test_the_command_warns_once_from_any_workers(tmp_path, capfd):
    for name in "ab":
        Image.fromarray(NOISE.image).save(tmp_path / f"{name}.png")
    out = tmp_path / "out"
    assert main(["parse", str(tmp_path), "--model", "unizg", "--out", str(out), "--jobs", "2"]) == 0
    assert capfd.readouterr().err.count("unlike the streets") == 1
    record = json.loads((out / "run.json").read_text())["frames"]["a"]
    assert (record["strange"], record["objects"]) == (True, {"1": "unknown"})
    assert (np.array(Image.open(out / "labels/a.png")) == VOID).all()


@pytest.mark.dinov2
@pytest.mark.real_data
def test_a_cat_on_the_road_is_an_unknown_object():
    image = eg.datasets.load("unizg:test")[0].image.copy()
    image[230:330, 540:691] = CAT[::3, ::3]
    parse = eg.Model.load("general").parse(Scene("cat", image))
    (found,) = parse.table().query("`class` == 'unknown'").itertuples()
    assert [found.xmin, found.ymin, found.xmax, found.ymax] == pytest.approx(
        [540, 230, 691, 330], abs=20
    )
    assert (parse.label_at(280, 615), parse.labels[280, 615], found.belief) == ("unknown", VOID, 0)
    assert not parse.strange


class Patchy:
    """It is sure of road everywhere, but has never seen anything like the top left corner."""

    name = "patchy"

    def evidence(self, segments, classes):
        contour = np.tile(np.where(np.array(classes.names) == "road", 1, 0.01), (len(segments), 1))
        return Discounted(
            Consonant(classes.frame, contour), 0.95 * (segments.centre < 60).all(axis=1)
        )


def test_fusion_keeps_the_unknown_until_another_source_explains_it(model, street, tmp_path):
    own = eg.Model(Grammar(model.classes), (Patchy(),), {"patchy": Discount(1)})
    parse = own.parse(scene := street.without_depth().shrunk(60_000))
    assert parse.unknown[[20, 100], 20] == pytest.approx([0.95 + 0.05 * 0.01, 0.01])
    assert parse.sources["patchy"][parse.segment_at(20, 20)].ignorance == pytest.approx(0.9505)
    assert parse.object_names == ["road", "unknown"]
    assert parse.labels[20, 20] == VOID
    parse.save(tmp_path / "parse.npz")
    assert (eg.Parse.load(tmp_path / "parse.npz").labels == parse.labels).all()

    corner = np.full(scene.shape, VOID)
    corner[:70, :70] = 0
    helped = own.with_source(Segmenter(corner, ["sky", "other"]), 0.9).parse(scene)
    assert (helped.label_at(20, 20, 0.5), helped.unknown[20, 20] < 0.1) == ("sky", True)


def test_no_evidence_gives_no_label(model, street):
    scene = street.shrunk(60_000)
    for parse in model.parse(scene, f=1), model.parse(scene, without=model.source_names):
        assert (parse.labels == VOID).all()
        assert not parse.objects.any() and not parse.belief().any() and parse.table().empty
        assert parse._repr_jpeg_()
    assert (parse.unknown == 1).all()


@pytest.mark.real_data
def test_no_limit_on_many_classes_is_refused_and_does_not_fill_the_memory():
    with pytest.raises(eg.FocalLimitError, match="f=15"):
        eg.Model.load("kitti2015").parse(eg.datasets.load("unizg:test")[0], f=None)


def test_the_consonant_masses_of_a_probability():
    found = contour_of(np.array([[0.1, 0.6, 0.3], [0.4, 0.4, 0.2]]), np.array([0, 0.5]))
    beliefs_against = [[0.9, 0, 0.6], [0, 0, 0.4]]
    assert 1 - found == pytest.approx((1 - DOUBT) * np.array(beliefs_against))


@pytest.mark.real_data
@pytest.mark.parametrize("data", ["unizg:test", "camvid:val"])
def test_belief_is_a_bound_on_drives_that_the_model_never_saw(data):
    model, frames = eg.Model.load("kitti2015"), eg.datasets.load(data)
    scored, beliefs, right = Scored.of(frames.classes, model.classes), [], []
    for scene in frames[:: len(frames) // 4]:
        parse, true = model.parse(scene), scored.from_truth[scene.labels]
        beliefs += [parse.belief()[known := true < len(scored.names)]]
        right += [(scored.from_model[parse.paint(parse.segment_classes)] == true)[known]]
    beliefs, right = np.concatenate(beliefs), np.concatenate(right)
    assert all(right[beliefs >= b].mean() >= b for b in (0.5, 0.7, 0.9))
    assert (beliefs[~right] > 0.99).mean() < 0.03
    assert (beliefs[right] > 0.9).mean() > (0.5 if data == "unizg:test" else 0.1)


def noisy(scene):
    """The true labels, of which a fifth are wrong in blocks, as a segmenter that is sure of all."""
    rng, blocks = np.random.default_rng(scene.image.sum()), scene.labels[::8, ::8] % 10
    return np.where(rng.random(blocks.shape) < 0.2, rng.integers(10, size=blocks.shape), blocks)


def test_calibrating_again_gives_the_coverage_that_is_asked(model):
    class Noisy(Segmenter):
        _load = staticmethod(noisy)

    frames = eg.datasets.load("street:drive")[:6].changed(
        lambda x: x.without_depth().shrunk(40_000)
    )
    blank = eg.Model.blank(model.classes).with_source(Noisy(np.asarray, model.classes.names))
    with pytest.raises(ValueError, match="with_calibration"):
        blank.parse(frames[0]).label_sets(coverage=0.9)
    calibrated = blank.with_calibration(frames[::2], jobs=1, progress=False)
    parses = [*map(calibrated.parse, frames[1::2])]
    assert (parses[0].labels == blank.parse(frames[1]).labels).all()
    for coverage in 0.8, 0.95:
        each = (
            np.take_along_axis(x.label_sets(coverage=coverage), x.scene.labels[..., None] % 10, 2)[
                x.scene.labels != VOID
            ]
            for x in parses
        )
        assert np.concatenate([*each]).mean() == pytest.approx(coverage, abs=0.025)
    with pytest.raises(ValueError, match="not both"):
        parses[0].label_sets(0.1, coverage=0.9)


@pytest.mark.parametrize("fault", ["mirrored", "8 rows off"])
def test_a_wrong_depth_is_dropped_and_named(model, street, parse, fault):
    wrong = replace(street, right=np.roll(street.right, 8, axis=0))
    if fault == "mirrored":
        wrong = replace(street, right=None, disparity=parse.segments.disparity[:, ::-1])
    found = model.parse(wrong)
    assert (parse.discounted, found.discounted) == ({}, {"geometry": 1, "stereo": 1})
    assert np.mean(found.labels == model.parse(replace(street, right=None)).labels) > 0.99


@pytest.mark.parametrize("blank", [False, True])
def test_a_shuffled_segmenter_is_discounted_and_a_sound_one_is_not(model, street, blank):
    scene, names = street.shrunk(100_000), model.classes.names
    base = eg.Model.blank(model.classes) if blank else model
    good = base.with_source(Segmenter(scene.labels, names, name="good"))
    both = good.with_source(bad := Segmenter(scene.labels, np.roll(names, 3).tolist(), name="bad"))
    assert (good.parse(scene).discounted, both.parse(scene).discounted) == ({}, {"bad": 1})
    assert np.mean(both.parse(scene).labels == scene.labels) > 0.99
    assert base.with_source(bad, reliability=1).parse(scene).discounted == {}
