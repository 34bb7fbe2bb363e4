"""Training the decoders of the source `deep`, on windows of patches."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from evgram._cache import cached
from evgram._parallel import Workers
from evgram.belief import Floats
from evgram.datasets import Dataset, Entry
from evgram.scene import VOID, Ints, resample
from evgram.scene.segments import MAX_PIXELS
from evgram.sources.deep import Deep, load_backbone, locate
from evgram.sources.dinov2 import CELLS, DEVICE, HALF, Decoder, cell_pixels

MAX_FRAMES = 400  # their features stay in memory: 2.8 MB each at KITTI's size
UNITS, STEPS, WINDOWS, SIDE, RATE = 96, 2400, 32, 8, 0.002  # a step sees windows of SIDE² patches

Example = tuple[NDArray[np.int8], NDArray[np.uint8], Ints]  # patches, pixels, and true cells


def fit_deep(dataset: Dataset, classes: int, backbone: str | Path, workers: Workers) -> Deep:
    """Train one decoder for each fold, on the other folds."""
    backbone = locate(backbone)
    fingerprint = load_backbone(backbone).fingerprint
    some = np.linspace(0, len(dataset) - 1, min(len(dataset), MAX_FRAMES)).astype(int)
    frames = workers.map(lambda e: _example(e, backbone), dataset.subset(some).entries, "DINOv2")
    folds = dataset.folds()
    rests = [
        [f for f, own in zip(frames, folds[some], strict=True) if own != k]
        for k in np.unique(folds)
    ]
    decoders, shares = zip(*(_fit(rest, classes, STEPS) for rest in rests), strict=True)
    return Deep(backbone, fingerprint, decoders, np.array(shares))


def _example(entry: Entry, backbone: str) -> Example:
    scene = entry.read().shrunk(MAX_PIXELS)
    if scene.labels is None:
        raise ValueError(f"Frame {scene.name} has no labels to train on.")
    tokens = load_backbone(backbone).tokens(scene.image)
    cells = resample(scene.labels, tuple(CELLS * n for n in tokens.shape[:2]))
    return tokens, cell_pixels(scene.image, tokens), cells


def _windows(frames: Sequence[Example], classes: int, count: int, side: int) -> Ints:
    """Draw windows as rows of (frame, top, left), favouring rare classes and varied frames."""
    rng = np.random.default_rng(0)
    cells = np.array([np.bincount(y.ravel(), minlength=VOID + 1)[:classes] for *_, y in frames])
    odds = np.sqrt(cells) / np.maximum(np.sqrt(cells).sum(axis=0), 1) * cells.sum(axis=0) ** 0.3
    drawn = rng.multinomial(count, odds.ravel() / odds.sum()).reshape(odds.shape)
    windows = []
    for n, c in np.argwhere(drawn):
        tokens, _, y = frames[n]
        centres = rng.choice(np.argwhere(y == c), drawn[n, c]) / CELLS
        corners = centres - rng.uniform(0, side - 1, centres.shape)
        corners = corners.round().clip(0, np.subtract(tokens.shape[:2], side))
        windows.append(np.column_stack([np.full(len(corners), n), corners]).astype(int))
    return rng.permutation(np.vstack(windows))


@cached("training", DEVICE.type, HALF)
def _fit(frames: Sequence[Example], classes: int, steps: int) -> tuple[dict[str, Floats], Floats]:
    """A decoder's layers, and each class's share of the cells that it saw."""
    side = min(SIDE, *(n for tokens, *_ in frames for n in tokens.shape[:2]))
    windows, seen = _windows(frames, classes, steps * WINDOWS, side), np.zeros(VOID + 1)

    def cut(part: int, scale: int, batch: Ints) -> Any:
        views = (frames[n][part][scale * v :, scale * u :] for n, v, u in batch)
        return np.stack([view[: scale * side, : scale * side] for view in views])

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        sample = torch.tensor(cut(0, 1, windows[:200])).flatten(0, 2).float()
        decoder = Decoder(sample.shape[1], UNITS, classes)
        decoder.mean[:], decoder.spread[:] = sample.mean(0), sample.std(0).clip(min=1)
        decoder.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = torch.optim.AdamW(decoder.parameters(), RATE, weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, steps, pct_start=0.1)
        for batch in np.split(windows, steps):
            y = cut(2, CELLS, batch)
            seen += np.bincount(y.ravel(), minlength=len(seen))
            with torch.autocast("cpu", enabled=HALF):
                inputs = cut(0, 1, batch), cut(1, 2 * CELLS, batch)
                scores = decoder(*(torch.from_numpy(x).to(DEVICE) for x in inputs))
            truth = torch.tensor(y, dtype=torch.long, device=DEVICE)
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(scores.float(), truth, ignore_index=VOID).backward()
            optimiser.step()
            schedule.step()
    shares = seen[:classes] / seen[:classes].sum()
    return decoder.layers(), np.where(shares > 0, shares, 1)  # an unseen class stays improbable
