"""How far clicks teach CamVid's classes to the model `blank`, with DINOv2's features.

    python benchmarks/teaching.py [--test] [--step N]

A simulated user visits the training frames in a seeded order. On each, it clicks once on the worst
error: the wrong pixel that lies deepest inside a wrong region of one true class. The model is then
scored on `val`, on which the source was tuned, or with --test on the test set.
"""

import argparse

import cv2
import numpy as np

import evgram as eg
from evgram.experiments import Variant, compare
from evgram.scene import VOID

CLICKS = 100, 300


def worst_error(labels: np.ndarray, truth: np.ndarray) -> tuple[int, ...]:
    wrong = (np.pad((labels != c) & (truth == c), 1) for c in np.setdiff1d(truth, VOID))
    depth = sum(cv2.distanceTransform(one.view(np.uint8), cv2.DIST_L2, 3) for one in wrong)
    return np.unravel_index(depth[1:-1, 1:-1].argmax(), truth.shape)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--test", action="store_true")
    options.add_argument("--step", type=int, default=1, help="score every Nth frame")
    options.add_argument("--jobs", type=int, default=-1)
    args = options.parse_args()
    frames = eg.datasets.load("camvid:train")[::3]
    teaching = eg.teaching.Teaching(frames, eg.Model.blank(frames.classes))
    order, variants = np.random.default_rng(0).permutation(len(frames)).tolist(), {}
    for click in range(1, max(CLICKS) + 1):
        parse = teaching.parse(frame := order[click % len(order)], "local")
        pixel = worst_error(parse.labels, parse.scene.labels)
        teaching.teach(frame, [pixel], [frames.classes.names[parse.scene.labels[pixel]]])
        if click in CLICKS:
            variants[f"{click} clicks"] = Variant(teaching.model)
    scored = eg.datasets.load("camvid:test" if args.test else "camvid:val", step=args.step)
    print(compare(variants, scored, args.jobs))
