"""The claims of Bordes et al., each with a verdict from the numbers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from evgram.datasets import Dataset
from evgram.experiments import Evaluation, Variant
from evgram.experiments.report import Report, by_claim, judge
from evgram.grammar import Grammar
from evgram.grammar.counting import learn
from evgram.model import Model
from evgram.parallel import Jobs
from evgram.scene import Scene
from evgram.studies.benchmark import ALONE, OURS
from evgram.studies.folds import Fold, Folds

SIZES = 5, 20, "all"  # frames that the rules are counted on
ESTIMATES = "maximum likelihood", "add-one"
NOTHING, GENTLE = 0.3, 0.2  # a loss of mean IoU within the search's noise; a share of it
AMPLE = 100  # focal sets; with no limit, one frame of 14 classes can take over a minute
COARSE, FINE = ("unizg", "vegetation"), ("tree", "grass")  # a shipped model's class, and its parts


def check_claims(
    dataset: Dataset, sources: str = "paper", step: int = 6, jobs: Jobs = -1, progress: bool = True
) -> Report:
    """On every `step`th frame of the three folds. Refinement is tried where tree and grass are
    labelled, on all the frames with stereo."""
    folds = Folds.of(dataset, sources, jobs, progress)
    found = [folds.score(_variants, step)]
    verdicts = list(_verdicts(found[0]))
    if {*FINE} <= {*folds.folds[0].model.classes.names} and any(e.stereo for e in dataset.entries):
        found.append(folds.score(_refinements, only=lambda entry: entry.stereo))
        claim = "A class can be refined with no retraining"
        verdicts += [judge(found[1], claim, "refined", "unrefined", "IoU", name) for name in FINE]
    scores = pd.concat([one.scores() for one in found], ignore_index=True)
    table = pd.DataFrame(verdicts)
    measures = ["mean IoU", "mean class accuracy", "mean accuracy of things", "milliseconds"]
    summary = [pd.concat([one.table().T[measures] for one in found]), by_claim(table)]
    title = f"{dataset.name}, {len(found[0].frames)} frames, with the {sources} sources"
    return Report(title, {"scores": scores, "verdicts": table}, summary)


def _verdicts(found: Evaluation) -> Iterator[dict[str, Any]]:
    for size in SIZES:
        for estimate in ESTIMATES:
            methods = f"{OURS}, {size} frames", f"{estimate}, {size} frames"
            yield judge(found, "Evidential rules beat probabilities", *methods)
    yield judge(found, "f = 15 loses nothing", ALONE, f"f = {AMPLE}", margin=-NOTHING)
    margin = -GENTLE * found.table()[OURS]["mean IoU"]
    for fault in FAULTS:
        yield judge(found, "A failed sensor degrades gently", fault, OURS, margin=margin)
    for size in SIZES[::2]:
        methods = f"written rules, {size} frames", f"{OURS}, {size} frames"
        yield judge(found, "A written rule helps with no retraining", *methods)


def _variants(fold: Fold) -> dict[str, Variant]:
    """Only the rules are counted on few frames; the sources have seen them all."""
    alone, variants = fold.alone, {}
    order = np.random.default_rng(0).permutation(len(fold.trained.observations))
    for size in SIZES:
        frames = order[:size] if isinstance(size, int) else np.sort(order)
        seen = [one for i in frames for one in fold.trained.observations[i]]
        grammar = replace(learn(alone.classes, seen), weights=alone.grammar.weights)
        grammars = {
            OURS: grammar,
            **{name: grammar.stochastic(add_one=name == "add-one") for name in ESTIMATES},
            **({"written rules": with_common_sense(grammar)} if size in SIZES[::2] else {}),
        }
        for name, one in grammars.items():
            variants[f"{name}, {size} frames"] = Variant(alone.with_grammar(one))
    variants |= {ALONE: Variant(alone), f"f = {AMPLE}": Variant(alone, f=AMPLE)}
    variants[OURS] = Variant(fold.model)
    return variants | {name: Variant(fold.model, fault=fault) for name, fault in FAULTS.items()}


def with_common_sense(grammar: Grammar) -> Grammar:
    """The sky does not touch the ground, and people and cars are of their usual sizes."""
    classes = grammar.classes
    for sky in classes.placed("sky"):
        neighbours = tuple(classes.placed("upright", "either", "sky"))
        grammar = grammar.with_rule("contact", sky, "neighbour", {neighbours: 0.9})
    limits = {
        "pedestrian": {"height": (0.5, 3), "width": (0, 2), "elevation": (0.25, 2)},
        "car": {"height": (0.5, 5), "elevation": (0.25, 3)},
    }
    for name in sorted({*limits} & {*classes.names}):
        for attribute, (low, high) in limits[name].items():
            values = grammar.attribute("shape", attribute).between(low, high)
            grammar = grammar.with_rule("shape", name, attribute, {values: 0.9999})
    return grammar


def _refinements(fold: Fold) -> dict[str, Variant]:
    """The coarse model never saw this dataset. Without `places`, nothing tells them apart."""
    classes = fold.model.classes
    into = [classes.members[classes.frame.index(name)] for name in FINE]
    model = Model.load(COARSE[0]).refine(COARSE[1], into)
    return {"unrefined": Variant(model.without("places")), "refined": Variant(model)}


def _misaligned(scene: Scene) -> Scene:
    """The depth is that of the mirror image, or the right camera has slipped by 8 rows."""
    return replace(
        scene,
        disparity=None if scene.disparity is None else scene.disparity[:, ::-1],
        right=None if scene.right is None else np.roll(scene.right, 8, axis=0),
    )


def _grey(scene: Scene) -> Scene:
    return replace(
        scene, image=scene.image.mean(axis=2, keepdims=True).astype(np.uint8).repeat(3, 2)
    )


def _dark(scene: Scene) -> Scene:
    """Both cameras get half the brightness."""
    return replace(
        scene, image=scene.image // 2, right=None if scene.right is None else scene.right // 2
    )


FAULTS = {
    "no depth": Scene.without_depth,
    "wrong depth": _misaligned,
    "half the brightness": _dark,
    "no colour": _grey,
}
