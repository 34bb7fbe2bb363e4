"""What `blank` and `common-sense` make of segmenters and detectors.

It scores the frames that the rules were chosen on. With `--test`, it scores the test sets. It
needs UniZG with its maps, and `camvid` and `detections/camvid` in the data folder.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import yardstick

import evgram as eg
from evgram.datasets import Dataset
from evgram.experiments import Variant, compare
from evgram.sources import Detector, Segmenter
from evgram.sources.deep import DEEP, load_backbone
from evgram.sources.dinov2 import Decoder
from evgram.studies.sets import TrueSets, commonest, sets_of

RULES, MEAN = "common-sense", "mean IoU"


class Perfect(TrueSets):
    """The true labels themselves."""

    def __init__(self, classes: eg.scene.Classes) -> None:
        Segmenter.__init__(self, np.asarray, classes.names)


def write_deep_scores(frames: Dataset, folds: dict[str, int], folder: Path) -> None:
    """The scores of `unizg-deep`, summed over each set, from decoders that never saw the frame."""
    deep = next(source for source in eg.Model.load("unizg-deep").sources if source.name == DEEP)
    member = [np.isin(frames.classes.names, names) for names in sets_of(frames.classes).values()]
    for scene in frames:
        tokens = load_backbone(deep.backbone).tokens(scene.image)
        unseen = [deep.decoders[folds[scene.name]]] if scene.name in folds else deep.decoders
        scores = np.mean([Decoder.of(x).probabilities(tokens, scene.image) for x in unseen], axis=0)
        np.save(folder / f"{scene.name}.npy", (scores @ np.transpose(member)).astype(np.float16))


def on_unizg(frames: Dataset, folder: Path) -> pd.DataFrame:
    train, classes = eg.datasets.load("unizg:train"), frames.classes
    write_deep_scores(frames, dict(zip(train.names, train.folds(), strict=True)), folder)
    sets, usual = sets_of(classes), commonest(train[::8], classes)
    blank, variants = eg.Model.blank(classes), {}
    for name, source, guess in [
        ("true", TrueSets(classes), TrueSets(classes, usual)),
        ("real", Segmenter(folder, [*sets], sets), Segmenter(folder, [*sets], usual)),
    ]:
        model = blank.with_source(source).with_rules(RULES)
        variants[name] = Variant(model)
        variants[f"{name}, no map"] = Variant(model.without("map"))
        variants[f"{name}, commonest"] = Variant(blank.with_source(guess), "local")
    return compare(variants, frames).table()


def on_camvid(frames: Dataset) -> pd.DataFrame:
    blank, perfect = eg.Model.blank(frames.classes), Perfect(frames.classes)
    detector = Detector(eg.datasets.data_folder() / "detections" / "camvid")
    model = blank.with_source(TrueSets(frames.classes)).with_source(detector)
    variants = {"rules": Variant(model.with_rules(RULES)), "no rules": Variant(model)}
    variants["perfect, blank"] = Variant(blank.with_source(perfect))
    table = compare(variants, frames).table()
    for name in "unizg", "kitti2015":
        added = {name: Variant(eg.Model.load(name).with_source(perfect))}
        table.loc[MEAN, f"perfect, {name}"] = compare(added, frames).table().loc[MEAN, name]
    return table


def search_time(frames: Dataset) -> float:
    model = eg.Model.blank(frames.classes).with_source(TrueSets(frames.classes)).with_rules(RULES)
    return np.median([model.parse(scene).seconds["search"] for scene in frames]) / yardstick()


def main(test: bool) -> None:
    kitti = eg.datasets.load("unizg:test" if test else "unizg:train")
    camvid = eg.datasets.load(eg.datasets.data_folder() / "camvid", split="test" if test else "val")
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = on_unizg(kitti, Path(scratch)), on_camvid(camvid)
    mean, sidewalk, riders = (
        ours.loc[MEAN],
        ours.loc["IoU of sidewalk"],
        theirs.loc["IoU of bicyclist"],
    )
    print(ours.round(1).to_string(), theirs.round(1).to_string(), sep="\n\n")
    print(f"The rules, on a real segmenter: {mean['real'] - mean['real, commonest']:+.1f}")
    for name in "true", "real":
        print(f"The map, on sidewalk ({name}): {sidewalk[name] - sidewalk[f'{name}, no map']:+.1f}")
    print(f"The rules, on cyclists: {riders['rules'] - riders['no rules']:+.1f}")
    print(f"The search: {search_time(kitti[:: len(kitti) // 20]):.2f} Y")


if __name__ == "__main__":
    main("--test" in sys.argv)
