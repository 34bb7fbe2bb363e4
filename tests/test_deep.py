import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scenes import dataset_of, small

import evgram as eg
from evgram.cli import main
from evgram.experiments import evaluate
from evgram.scene import VOID, Scene
from evgram.scene.classes import STREET


def tiny_dinov2(folder, seed):
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    config = Dinov2Config(hidden_size=32, num_hidden_layers=4, num_attention_heads=2)
    Dinov2Model(config).save_pretrained(folder)


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", None)
    for command in "parse --model unizg-deep", "train street --sources deep":
        assert main([*command.split(), "--jobs", "1", "--out", str(tmp_path / "out")]) == 1
        assert ".[deep]" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.deep
@pytest.mark.parametrize("length", [2, 36, 37, 89, 500])
def test_tiles_cover_every_patch_once_in_all(length):
    from evgram.sources.dinov2 import TILE, _tiles

    total = np.zeros(length)
    for start, weights in _tiles(length):
        assert len(weights) <= TILE
        total[start : start + len(weights)] += weights
    assert total == pytest.approx(1)


@pytest.mark.deep
def test_a_model_trains_on_a_backbone_in_a_folder_and_knows_it_again(tmp_path, monkeypatch, hasty):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("evgram.training.deep.STEPS", 120)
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
@pytest.mark.parametrize("shape", [(32, 32), (900, 120)])
def test_the_shipped_decoders_take_any_size(shape):
    parse = eg.Model.load("kitti2015-deep").parse(Scene("grey", np.full((*shape, 3), 90, np.uint8)))
    assert parse.labels.shape == shape
    assert np.isfinite(parse.ignorance).all()


@pytest.mark.deep
@pytest.mark.real_data
def test_deep_is_far_more_accurate_on_the_unizg_test_set():
    frames = eg.datasets.load("unizg:test")[::4]
    deep, default = (
        evaluate(eg.Model.load(name), frames, ["evidential"]).table().evidential["mean IoU"]
        for name in ("unizg-deep", "unizg")
    )
    assert deep > default + 10
