"""What a segmenter and a detector from elsewhere add to the model `unizg`, on its test set.

The segmenter is a decoder of `kitti2015-deep`, on its own 14 labels, and the detector is DETR.
Neither has seen UniZG. Their discounts are fitted on 25 training frames. Needs the extra `deep`.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from transformers import pipeline

import evgram as eg
from evgram.experiments import Variant, compare
from evgram.sources import Detector, Segmenter
from evgram.sources.decoder import Decoder
from evgram.sources.deep import DEEP, load_backbone


def main() -> None:
    test, known = eg.datasets.load("unizg:test"), eg.datasets.load("unizg:train")[::14]
    model, other = eg.Model.load("unizg"), eg.Model.load("kitti2015-deep")
    deep = next(source for source in other.sources if source.name == DEEP)
    detect = pipeline("object-detection", "facebook/detr-resnet-50")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for scene in [*known, *test]:
            tokens = load_backbone(deep.backbone).tokens(scene.image)
            np.save(
                folder / f"{scene.name}.npy",
                Decoder.of(deep.decoders[0]).probabilities(tokens, scene.image),
            )
            found = detect(Image.fromarray(scene.image), threshold=0.5)
            (folder / f"{scene.name}.json").write_text(json.dumps(found))
        variants = {"neither": Variant(model)}
        for source in Segmenter(folder, other.classes.names), Detector(folder):
            fitted = model.with_fitted_source(source, known)
            print(source.name, fitted.discounts[source.name])
            variants[source.name] = Variant(model.with_source(source, 0.99))
            variants[f"{source.name}, fitted"] = Variant(fitted)
        print(compare(variants, test))


if __name__ == "__main__":
    main()
