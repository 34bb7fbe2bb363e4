"""Choosing the prototypes of the learned sources, and their reach, from held-out frames."""

from dataclasses import replace

import cv2
import numpy as np

from evgram._parallel import Workers
from evgram.belief import Floats
from evgram.belief.prototypes import Reach, squared_distances
from evgram.datasets import Dataset
from evgram.scene import VOID, Ints, resample
from evgram.sources.deep import Deep, last_layer
from evgram.sources.familiar import Prototypes

FRAMES, PATCHES = 96, 3072  # prototypes of a classical source, and of `deep`
REACH_FRAMES = 60
SWAY = 0.45  # of the highest logit against the distance, each in its standard deviations
# As multiples of a held-out frame's squared distance: another town has about 1.8, and a room 3.
OTHER_TOWN, NO_STREET = 1.6, 2.45
USUAL = 1.0  # the least such distance to allow for, as a few frames of one street are too alike


def of_gists(gists: Floats, folds: Ints) -> Prototypes:
    """From each frame's `gist`."""
    kept = np.union1d(
        np.linspace(0, len(gists) - 1, FRAMES).astype(int), np.unique(folds, return_index=True)[1]
    )
    squared = squared_distances(gists, gists[kept])
    nearest = squared.min(axis=1, where=folds[:, None] != folds[kept], initial=np.inf)
    usual = max(float(np.median(nearest)), USUAL)
    reach = Reach.between(OTHER_TOWN * usual, NO_STREET * usual, 0.003)
    return Prototypes(gists[kept].astype(np.float16), folds[kept], reach)


def of_patches(deep: Deep, dataset: Dataset, workers: Workers) -> Prototypes | None:
    """Labelled patches, drawn so that the rare classes have some. None if one fold has them all."""
    folds = dataset.folds()

    def patches(i: int) -> tuple[Ints, Ints, Floats]:
        tokens = deep.tokens(scene := dataset[i])
        labels = resample(truth := np.asarray(scene.labels), tokens.shape[:2]).ravel()
        # A patch beside something unlabelled has its features too, and would make it familiar.
        void = cv2.resize(
            (truth == VOID).astype(np.float32), tokens.shape[1::-1], interpolation=cv2.INTER_AREA
        )
        pure = (1 - cv2.dilate(void, np.ones((3, 3))).astype(float).ravel()) ** 10 + 1e-9
        return last_layer(tokens)[known := labels != VOID], labels[known], pure[known]

    found = workers.map(patches, range(len(dataset)), "Prototypes")
    points, labels, purity = zip(*found, strict=True)
    y, fold, pure = (
        np.concatenate(labels),
        np.repeat(folds, [*map(len, labels)]),
        np.concatenate(purity),
    )
    odds = pure * (np.bincount(y, pure)[y] + 1) ** -0.5
    drawn = np.random.default_rng(0).choice(len(y), min(PATCHES, len(y)), False, odds / odds.sum())
    if len(np.unique(fold[drawn])) < 2:
        return None
    known = Prototypes(np.vstack(points)[drawn], fold[drawn], Reach(0, 1))

    def signs(i: int) -> Floats:
        unseen, tokens = deep.only(folds[i]), deep.tokens(scene := dataset[i])
        found = unseen.remoteness(known.without(folds[i]), tokens, unseen.outputs(scene, tokens))
        return found[:, resample(np.asarray(scene.labels), found.shape[1:]) != VOID][:, ::3]

    some = [i for i, own in enumerate(labels) if len(own)]
    logs, strongest = np.hstack(workers.map(signs, some[:: -(-len(some) // REACH_FRAMES)], "Reach"))
    sway = float(SWAY * logs.std() / max(strongest.std(), 1))
    usual, rare = np.quantile(np.exp(logs - sway * strongest), [0.9, 0.999])
    return replace(known, reach=Reach.between(usual, max(rare, 1.2 * usual), 0.01), sway=sway)
