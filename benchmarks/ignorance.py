"""Whether beliefs, ignorance and sets of labels mean what they say.

    python benchmarks/ignorance.py [beliefs] [coverage] [pictures] [faults] [ecolaf] [hidden]

It needs UniZG, KITTI 2015 and CamVid. `ecolaf` needs the extra `peers`, and `hidden` needs `deep`
and trains two decoders.
"""

import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pandas as pd
import skimage.data
from common_sense import Perfect
from joblib import Parallel, delayed
from sklearn.metrics import average_precision_score, roc_auc_score

import evgram as eg
from evgram._parallel import Workers
from evgram.belief.pooling import if_known
from evgram.datasets import Dataset
from evgram.experiments import Variant, compare
from evgram.experiments.evaluation import Scored, Truth
from evgram.experiments.metrics import confusion, iou, mean
from evgram.grammar import Grammar
from evgram.model import fuse
from evgram.scene import VOID, Classes, Scene
from evgram.scene.depth import find_disparity
from evgram.sources import Discount
from evgram.sources.deep import Deep
from evgram.sources.dinov2 import BACKBONE, load_backbone

BOUNDS, COVERAGES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99), (0.9, 0.95)
load = eg.datasets.load


def pixels_of(model: eg.Model, frames: Dataset, i: int) -> pd.DataFrame:
    """A row for each true class in each segment of one frame."""
    warnings.simplefilter("ignore")
    parse, scored = model.parse(frames[i]), Scored.of(frames.classes, model.classes)
    counts = Truth.of(parse.segments, scored).counts
    rows, true = np.nonzero(counts)
    members, softmax = scored.from_model == true[:, None], parse.fusion.masses.contour()[rows]
    softmax = softmax / softmax.sum(axis=1, keepdims=True)
    segment = parse.paint(np.arange(len(parse.segments)))
    at = np.unravel_index(np.unique(segment, return_index=True)[1][rows], segment.shape)
    void = parse.labels[at] == VOID
    table = {
        "pixels": counts[rows, true],
        "right": (scored.from_model[parse.segment_classes[rows]] == true) & ~void,
        "void": void,
        "belief": parse.belief()[at],
        "ignorance": parse.ignorance[at],
        "softmax": [*softmax.astype(np.float32)],
        "true softmax": (softmax * members).max(axis=1),
        "warned": parse.strange,
        "depth dropped": bool(parse.discounted),
    }
    for coverage in COVERAGES:
        sets = parse.label_sets(coverage=coverage)[at]
        table |= {f"covered {coverage}": (sets & members).any(1), f"size {coverage}": sets.sum(1)}
    return pd.DataFrame(table)


def record(*parts: tuple[eg.Model, Dataset], jobs: int = -1) -> pd.Series:
    """Percentages of the labelled pixels, and sizes of sets. The softmax's sets cover as many."""
    tasks = (delayed(pixels_of)(m, frames, i) for m, frames in parts for i in range(len(frames)))
    rows = pd.concat(Parallel(jobs)(tasks))
    right, belief, softmax = rows["right"], rows["belief"], np.stack(rows["softmax"])

    def share(values: pd.Series, among: pd.Series | bool = True) -> float:
        weights = rows["pixels"] * among
        return 100 * np.average(values, weights=weights) if weights.any() else np.nan

    auroc = partial(roc_auc_score, ~right, sample_weight=rows["pixels"])
    found = {name: share(rows[name]) for name in ("right", "void", "warned", "depth dropped")}
    found |= {
        "wrong with belief over 0.99": share(belief > 0.99, ~right),
        "right with belief over 0.9": share(belief > 0.9, right),
        "least margin of the bound": np.nanmin(
            [share(right, belief >= b) - 100 * b for b in BOUNDS]
        ),
        "ignorance": share(rows["ignorance"]),
        "AUROC of ignorance": 100 * auroc(rows["ignorance"]),
        "AUROC of softmax": 100 * auroc(1 - softmax.max(axis=1)),
    }
    for coverage in COVERAGES:
        found[f"covered at {coverage}"] = covered = share(rows[f"covered {coverage}"])
        weighted = {"weights": rows["pixels"], "method": "inverted_cdf"}
        least = np.quantile(rows["true softmax"], 1 - covered / 100, **weighted)
        found[f"size at {coverage}"] = share(rows[f"size {coverage}"]) / 100
        found[f"softmax's size at {coverage}"] = share((softmax >= least).sum(axis=1)) / 100
    return pd.Series(found)


def beliefs() -> pd.DataFrame:
    test, camvid, columns = load("unizg:test"), load("camvid:test")[::3], {}
    for name in "general", "unizg", "kitti2015":
        model = eg.Model.load(name)
        columns[name, "UniZG"], columns[name, "CamVid"] = (
            record((model, x)) for x in (test, camvid)
        )
    return pd.DataFrame(columns)


def coverage() -> pd.DataFrame:
    """On folds, each with the decoder that never saw it, and on CamVid after calibrating again."""
    general, test, folds = eg.Model.load("general"), load("camvid:test"), []
    for k, (_, unseen) in enumerate(load("kitti2015").splits()):
        sources = tuple(x.only(k) if isinstance(x, Deep) else x for x in general.sources)
        folds.append((replace(general, sources=sources), unseen[1::3]))
    columns = {("general", "folds"): record(*folds)}
    for name in "general", "unizg":
        for where, frames in ("val", load("camvid:val")[::3]), ("other frames", test[1::6]):
            again = eg.Model.load(name).with_calibration(frames)
            columns[name, where] = record((again, test[::3]))
    return pd.DataFrame(columns).filter(regex="covered|size|bound", axis=0)


def other_pictures() -> Iterator[Scene]:
    """Noise, text, and photographs that were taken indoors."""
    images = {"noise": np.random.default_rng(1).integers(256, size=(375, 1242, 3), dtype=np.uint8)}
    images["typed"] = page = np.full((600, 800, 3), 255, np.uint8)
    for row in range(40, 600, 26):
        cv2.putText(page, "No street is here, but only words in rows.", (20, row), 0, 1, (0, 0, 0))
    for name in "page", "text", "coffee", "astronaut", "chelsea", "coins", "clock":
        images[name] = getattr(skimage.data, name)()
    images["garage"] = skimage.data.stereo_motorcycle()[0]
    return (Scene(name, x if x.ndim == 3 else np.dstack([x] * 3)) for name, x in images.items())


def pictures() -> pd.DataFrame:
    """The mean ignorance."""
    warnings.simplefilter("ignore")
    names = "general", "unizg-deep", "kitti2015-deep", "unizg", "kitti2015"
    models = {name: eg.Model.load(name) for name in names}
    rows = {
        x.name: [m.parse(x).ignorance.mean() for m in models.values()] for x in other_pictures()
    }
    return pd.DataFrame(rows, names).T


def mirrored(scene: Scene) -> Scene:
    return replace(scene, right=None, disparity=find_disparity(scene)[:, ::-1])


def slipped(scene: Scene) -> Scene:
    return replace(scene, right=np.roll(scene.right, 8, axis=0))


def shuffled(classes: Classes) -> Perfect:
    """The true labels, each under a name that is drawn at random."""
    source = Perfect(classes)
    source.meanings = dict(
        zip(
            classes.names, np.random.default_rng(0).permutation(classes.names).tolist(), strict=True
        )
    )
    return source


def stereo_frames() -> Dataset:
    frames = load("kitti2015")
    return frames.subset([i for i, entry in enumerate(frames.entries) if entry.stereo])


def faults() -> pd.DataFrame:
    """The mean IoU."""
    columns = {}
    for name, frames in (
        ("unizg", load("unizg:test")),
        ("general", load("unizg:test")),
        ("unizg", stereo_frames()),
    ):
        model = eg.Model.load(name)
        variants = {"sound": Variant(model), "no depth": Variant(model, fault=Scene.without_depth)}
        variants["mirrored depth"] = Variant(model, fault=mirrored)
        if frames[0].right is not None:
            variants["right image 8 rows off"] = Variant(model, fault=slipped)
        else:
            variants["shuffled segmenter"] = Variant(model.with_source(shuffled(frames.classes)))
        columns[name, frames.name] = compare(variants, frames).table().loc["mean IoU"]
    return pd.DataFrame(columns)


def ecolaf() -> pd.DataFrame:
    """The mean IoU of each segment's best class, from the same masses of the plain sources.

    ECoLaF takes masses on single classes and Ω, so each source gets those that have its contour.
    """
    import torch
    from Dempster_Shafer_utils import Dempster_layer, Discounting_layer

    model, frames = eg.Model.load("unizg").without("objects", "map"), load("unizg:test")[::2]
    cases = {
        "sound": (model, None),
        "no depth": (model, Scene.without_depth),
        "mirrored depth": (model, mirrored),
    }
    cases["perfect segmenter"] = model.with_source(Perfect(frames.classes)), None
    cases["shuffled segmenter"] = model.with_source(shuffled(frames.classes)), None

    def matrices(model: eg.Model, scene: Scene) -> np.ndarray:
        fusion = fuse(model, scene)
        logs = [
            model.discounts[name].log_contour(if_known(x).contour())
            for name, x in fusion.sources.items()
        ]
        contours = np.exp([x - x.max(axis=1, keepdims=True) for x in logs if x.any()])
        least = contours.min(axis=2, keepdims=True)
        masses = np.concatenate([contours - least, least], axis=2)
        masses = torch.tensor(masses / masses.sum(axis=2, keepdims=True)).permute(2, 0, 1)[
            None, ..., None
        ]
        theirs = Dempster_layer()(Discounting_layer(len(model.classes), len(contours))(masses)[0])
        scores = sum(logs), theirs[0, :-1, :, 0].numpy().T, fusion.masses.contour()
        counts = Truth.of(fusion.segments, Scored.of(frames.classes, model.classes)).counts[:, :-1]
        return np.array([confusion(counts, x.argmax(axis=1)) for x in scores])

    rows = {
        name: 100 * mean(iou(sum(matrices(one, fault(x) if fault else x) for x in frames)))
        for name, (one, fault) in cases.items()
    }
    return pd.DataFrame(rows, ["Dempster's rule alone", "ECoLaF", "evgram"]).T


def without_classes(hidden: list[str], steps: int = 2400) -> eg.Model:
    """The source `deep`, with one decoder that saw neither these classes nor fold 0 of UniZG."""
    from evgram.training.deep import PIXELS, _fit
    from evgram.training.familiar import of_patches
    from evgram.training.views import view

    frames, backbone = load("unizg:train"), load_backbone(BACKBONE)
    classes = Classes(tuple(one for one in frames.classes if one.name not in hidden))
    table = np.full(VOID + 1, VOID, np.uint8)
    table[[*map(frames.classes.frame.index, classes.names)]] = range(len(classes))
    rest = frames.subset(np.flatnonzero(frames.folds()).tolist())
    rest = replace(rest.changed(lambda x: replace(x, labels=table[x.labels])), classes=classes)
    views = [view(scene, 0, backbone, PIXELS) for scene in rest]
    layers, shares = _fit(views, np.eye(len(classes), dtype=bool), False, steps)
    deep = Deep(
        BACKBONE, backbone.fingerprint, (layers,) * 3, np.array([shares] * 3), pixels=PIXELS
    )
    known = of_patches(deep, rest[::3], Workers())
    sources = (replace(deep.only(0), prototypes=known),)
    return eg.Model(Grammar(classes), sources, {"deep": Discount(0.999)})


def hidden() -> pd.DataFrame:
    """How well `parse.unknown` finds the pixels of classes that were hidden from training."""
    train, rows = load("unizg:train"), {}
    tests = {
        "fold 0": train.subset(np.flatnonzero(train.folds() == 0).tolist())[::2],
        "test": load("unizg:test"),
    }
    for name, names in {"people": ["pedestrian", "cyclist"], "cars": ["car"]}.items():
        model, sought = without_classes(names), np.isin(train.classes.names, names)
        for where, frames in tests.items():
            table = []
            for parse in (model.parse(scene, "local") for scene in frames):
                counts = parse.segments.pixel_counts(parse.segments.scene.labels, len(sought))
                known = parse.fusion.masses.contour() * model.sources[0].shares
                scores = (
                    parse.fusion.unknown,
                    1 - known.max(axis=1) / known.sum(axis=1),
                    parse.segment_labels == VOID,
                )
                table.append(np.column_stack([counts @ sought, counts @ ~sought, *scores]))
            yes, no, *scores, void = np.vstack(table).T
            truth, weights = np.repeat([True, False], len(yes)), np.r_[yes, no]
            rows[name, where] = {
                f"{title} of {by}": 100 * measure(truth, np.tile(x, 2), sample_weight=weights)
                for title, measure in [("AUROC", roc_auc_score), ("AP", average_precision_score)]
                for by, x in zip(["unknown", "softmax"], scores, strict=True)
            } | {
                "in unknown objects": 100 * void @ yes / yes.sum(),
                "others in them": 100 * void @ no / no.sum(),
            }
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parts = {one.__name__: one for one in (beliefs, coverage, pictures, faults, ecolaf, hidden)}
    for part in sys.argv[1:] or parts:
        print(f"\n{part}\n{parts[part]().round(2).to_string()}", flush=True)
