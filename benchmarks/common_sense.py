"""What `blank` and `common-sense` make of segmenters and detectors.

It scores the frames that the rules were chosen on. With `--test`, it scores the test sets. It
needs UniZG with its maps, CamVid, and a detector's boxes for that in `detections/camvid` in the
data folder.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import scratch, yardstick

import evgram as eg
from evgram.datasets import Dataset
from evgram.experiments import Variant, compare
from evgram.scene.classes import UNIZG
from evgram.sources import Detector, Segmenter
from evgram.sources.deep import DEEP
from evgram.sources.external import Meanings
from evgram.studies.sets import TrueSets, commonest, sets_of

RULES, MEAN = "common-sense", "mean IoU"


class Perfect(TrueSets):
    """The true labels themselves."""

    def __init__(self, classes: eg.scene.Classes) -> None:
        Segmenter.__init__(self, np.asarray, classes.names)


def write_deep_scores(frames: Dataset, folder: Path) -> None:
    """The scores of `unizg-deep`, summed over each set, from decoders that never saw the frame."""
    deep = next(source for source in eg.Model.load("unizg-deep").sources if source.name == DEEP)
    member = [np.isin(UNIZG.names, names) for names in sets_of(UNIZG).values()]
    train = eg.datasets.load("unizg:train")
    folds = dict(zip(train.names, train.folds(), strict=True))
    for scene in frames:
        scores = (deep.only(folds[scene.name]) if scene.name in folds else deep).at(scene).cells
        np.save(folder / f"{scene.name}.npy", (scores @ np.transpose(member)).astype(np.float16))


def on_unizg(frames: Dataset, source: Callable[[Meanings], Segmenter]) -> pd.DataFrame:
    """`source` makes the segmenter from the classes that its labels stand for."""
    blank, usual = eg.Model.blank(UNIZG), commonest(eg.datasets.load("unizg:train")[::8], UNIZG)
    model = blank.with_source(source(sets_of(UNIZG))).with_rules(RULES)
    variants = {"rules": Variant(model), "no map": Variant(model.without("map"))}
    variants["commonest class"] = Variant(blank.with_source(source(usual)), "local")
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
    camvid = eg.datasets.load("camvid:test" if test else "camvid:val")
    some, labels = kitti if test else kitti[::4], [*sets_of(UNIZG)]
    with scratch() as folder:
        write_deep_scores(some, folder)
        tables = {
            "UniZG, from the true sets": on_unizg(kitti, partial(TrueSets, UNIZG)),
            "UniZG, from a real segmenter": on_unizg(some, partial(Segmenter, folder, labels)),
            "CamVid, from the true sets and a detector": on_camvid(camvid),
        }
    for title, table in tables.items():
        print(f"\n{title}\n{table.filter(like='IoU', axis=0).round(1).to_string(na_rep='-')}")
    print(f"\nThe search takes {search_time(kitti[:: len(kitti) // 20]):.2f} Y.")


if __name__ == "__main__":
    main("--test" in sys.argv)
