import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scenes import dataset_of, small

import evgram as eg
from evgram.cli import main
from evgram.experiments import evaluate
from evgram.scene import VOID, Classes, Scene
from evgram.scene.classes import STREET
from evgram.sources.dinov2 import BACKBONE, TILE, _tiles, cell_pixels, decode, load_backbone


def tiny_dinov2(folder, seed):
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    config = Dinov2Config(hidden_size=32, num_hidden_layers=4, num_attention_heads=2)
    Dinov2Model(config).save_pretrained(folder)


@pytest.fixture
def brief(monkeypatch, hasty):
    for name, value in {"STEPS": (120, 120), "UNITS": 32, "WINDOWS": 6, "PIXELS": 60_000}.items():
        monkeypatch.setattr(f"evgram.training.deep.{name}", value)


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", None)
    for command in "parse --model general --backbone a/other", "train street --sources deep":
        assert main([*command.split(), "--jobs", "1", "--out", str(tmp_path / "out")]) == 1
        assert ".[deep]" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.deep
@pytest.mark.dinov2
def test_the_shipped_graphs_compute_what_torch_does(street, monkeypatch):
    import torch

    from evgram.sources.modules import Decoder

    image = street.image[100:300, :600]  # two tiles
    tokens = load_backbone(BACKBONE).tokens(image)
    monkeypatch.setenv("EVGRAM_DEVICE", "cpu")
    exact = load_backbone(BACKBONE).tokens(image)
    assert 0 < np.std(exact * 1.0 - tokens) < 0.2 * exact.std()  # its weights are rounded
    torch.manual_seed(0)
    decoder, pixels = Decoder(tokens.shape[2], 7, 5, 3).eval(), cell_pixels(image, tokens)
    decoder.spread[:] = 40
    expected = decoder(torch.tensor(tokens[None]), torch.tensor(pixels[None]))[0].detach()
    assert decode(decoder.layers(), tokens, pixels) == pytest.approx(expected.numpy(), abs=0.01)


@pytest.mark.deep
def test_the_loss_of_a_set_has_the_gradient_of_its_log_probability(monkeypatch):
    import torch

    from evgram.training.deep import _class_loss

    monkeypatch.setattr("evgram.training.deep.DICE", 0)
    scores = torch.tensor([[0.3, -1, 2], [1, 0.5, -2], [4, 0, 0]], requires_grad=True)
    allowed = torch.tensor([[1.0, 1, 0], [0, 0, 1], [0, 0, 0]])
    exact = -(scores.softmax(1) * allowed).sum(1)[:2].log().mean()
    ours, expected = (
        torch.autograd.grad(x, scores)[0] for x in (_class_loss(scores.T, allowed.T)[0], exact)
    )
    assert ours.numpy() == pytest.approx(expected.numpy(), abs=1e-3)


@pytest.mark.parametrize("length", [2, 36, 37, 89, 500])
def test_tiles_cover_every_patch_once_in_all(length):
    total = np.zeros(length)
    for start, weights in _tiles(length):
        assert len(weights) <= TILE
        total[start : start + len(weights)] += weights
    assert total == pytest.approx(1)


@pytest.mark.deep
def test_a_model_trains_on_a_backbone_in_a_folder_and_knows_it_again(tmp_path, monkeypatch, brief):
    monkeypatch.chdir(tmp_path)
    tiny_dinov2("mine", 0)
    tiny_dinov2("other", 1)
    *scenes, unseen = (replace(small(1, frame), map=None) for frame in (0, 8, 16, 24))
    for scene in scenes:
        scene.labels[scene.labels == STREET.frame.index("sign")] = VOID
    eg.Model.fit(dataset_of(*scenes), "deep", jobs=1, backbone="mine").save("model.npz")
    model = eg.Model.load("model.npz")
    parse = model.parse(unseen)
    alone = model.parse(unseen, "local", set(model.source_names) - {"deep", "frequency"})
    assert np.mean(alone.labels == unseen.labels) > 0.55
    assert STREET.frame.index("sign") not in parse.labels
    Path("mine").rename("moved")
    assert (model.with_backbone("moved").parse(unseen).labels == parse.labels).all()
    with pytest.raises(ValueError, match="other weights"):
        model.with_backbone("other").parse(unseen)
    Path("moved/config.json").write_text('{"model_type": "bert"}')
    Path("moved").rename("bert")
    with pytest.raises(OSError, match="cannot be loaded as a DINOv2 model: it is a bert"):
        model.with_backbone("bert").parse(unseen)


@pytest.mark.deep
def test_decoders_learn_a_class_that_one_dataset_knows_only_in_a_set(tmp_path, brief):
    """Only the coarse frames show sky. They call it "other", which is all that they do not name."""
    tiny_dinov2(tmp_path, 0)

    def labelled(names, table, *numbers):
        scenes = (small(1, n, map=None).without_depth() for n in numbers)
        table = np.array([table.get(name, VOID) for name in STREET.names], np.uint8)
        scenes = (replace(scene, labels=table[scene.labels]) for scene in scenes)
        return dataset_of(*scenes, classes=Classes.of(names.split()))

    fine = labelled("road building sky", {"road": 0, "building": 1}, 0, 8, 16)
    coarse = labelled("road building other", {"road": 0, "building": 1, "sky": 2}, 4, 12, 20)
    model = eg.Model.fit([fine, coarse], ["deep"], jobs=1, backbone=tmp_path)
    scene = small(1, 24)
    assert np.mean(model.parse(scene).labels[scene.labels == STREET.names.index("sky")] == 2) > 0.7


@pytest.mark.dinov2
@pytest.mark.parametrize("name", ["general", "kitti2015-deep"])
@pytest.mark.parametrize("shape", [(32, 32), (900, 120)])
def test_the_shipped_decoders_take_any_size(name, shape):
    parse = eg.Model.load(name).parse(Scene("grey", np.full((*shape, 3), 90, np.uint8)))
    assert parse.labels.shape == shape
    assert np.isfinite(parse.ignorance).all()


@pytest.mark.dinov2
@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "data", "step", "least"),
    [("unizg-deep", "unizg:test", 12, 60), ("general", "camvid:val", 34, 70)],
)
def test_deep_models_are_accurate_on_frames_that_they_never_saw(name, data, step, least):
    frames = eg.datasets.load(data)[::step]
    scores = evaluate(eg.Model.load(name), frames, ["evidential"], jobs=1).table()
    assert scores.evidential["mean IoU"] > least
