"""Accuracy on drives that a model has not seen: train on two folds, and score the third."""

import argparse
import operator
from functools import reduce

import numpy as np

import evgram as eg
from evgram.experiments import evaluate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", help="unizg:train or kitti2015")
    dataset = eg.datasets.load(parser.parse_args().input)
    folds, stereo = dataset.folds(), np.array([entry.stereo for entry in dataset.entries])
    subsets = {"with stereo": stereo, "without stereo": ~stereo} if stereo.any() else {"": ~stereo}
    scores: dict[str, list] = {name: [] for name in subsets}
    for fold in np.unique(folds):
        model = eg.Model.fit(dataset.subset(np.flatnonzero(folds != fold)))
        for name, rows in subsets.items():
            if len(frames := np.flatnonzero(rows & (folds == fold))):
                scores[name].append(evaluate(model, dataset.subset(frames)))
    pooled = {name: reduce(operator.add, parts) for name, parts in scores.items()}
    print(f"All {len(dataset)} frames\n{reduce(operator.add, pooled.values())}")
    if stereo.any():
        for name, rows in subsets.items():
            print(f"\n{rows.sum()} frames {name}\n{pooled[name]}")
        other = evaluate(eg.Model.load("unizg"), dataset.subset(np.flatnonzero(stereo)))
        print(f"\nThe shipped unizg model, with our stereo\n{other}")


if __name__ == "__main__":
    main()
