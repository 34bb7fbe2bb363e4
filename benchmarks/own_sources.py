"""What a segmenter and a detector from elsewhere add to the model `unizg`, on its test set.

Both come from `kitti2015-deep`, which has not seen UniZG: one decoder's probabilities on its own 14
labels, and boxes around the things that it parses. Discounts are fitted on 25 training frames.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

import evgram as eg
from evgram.experiments import Variant, compare
from evgram.parse import Parse
from evgram.sources import Detector, Segmenter
from evgram.sources.deep import DEEP


def boxes(parse: Parse) -> list[dict]:
    things = parse.table().query("thing")
    corners = parse.boxes[things.index - 1].tolist()
    return [
        {"label": name, "score": 1 - parse.ignorance[parse.objects == n].mean(), "box": box}
        for n, name, box in zip(things.index, things["class"], corners, strict=True)
    ]


def main() -> None:
    test, known = eg.datasets.load("unizg:test"), eg.datasets.load("unizg:train")[::14]
    model, other = eg.Model.load("unizg"), eg.Model.load("kitti2015-deep")
    deep = next(source for source in other.sources if source.name == DEEP)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for scene in [*known, *test]:
            np.save(folder / f"{scene.name}.npy", deep.only(0).at(scene).cells)
            (folder / f"{scene.name}.json").write_text(json.dumps(boxes(other.parse(scene))))
        variants = {"neither": Variant(model)}
        for source in Segmenter(folder, other.classes.names), Detector(folder):
            fitted = model.with_fitted_source(source, known)
            print(source.name, fitted.discounts[source.name])
            variants[source.name] = Variant(model.with_source(source, 0.99))
            variants[f"{source.name}, fitted"] = Variant(fitted)
        print(compare(variants, test))


if __name__ == "__main__":
    main()
