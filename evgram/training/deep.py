"""Training the decoders of the source `deep`, on windows of patches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from evgram._cache import cached
from evgram._parallel import Workers
from evgram.belief import Floats
from evgram.datasets import Dataset, Entry
from evgram.scene import VOID, Ints, Scene, resample
from evgram.scene.segments import MAX_PIXELS
from evgram.sources.deep import DEEP, Deep
from evgram.sources.dinov2 import device, load_backbone, locate
from evgram.sources.modules import Decoder
from evgram.sources.things import BOX, CELLS
from evgram.training.familiar import of_patches
from evgram.training.joint import Joint
from evgram.training.views import View, view

PIXELS = 470_000  # to which each image is scaled, as a frame of KITTI has
VIEWS, MAX_VIEWS, MAX_COPIES = 450, 1350, 3  # of a dataset, of all, of a frame; each takes 3 MB
LATER_FRAMES = 150  # for the stages after the decoders, which have far less to learn
UNITS, FINE = 128, 24  # features of a patch, and of a cell
WINDOWS, SIDE = 16, 12  # a step sees windows of SIDE² patches
STEPS, STEPS_A_VIEW = (1200, 3600), 3  # the fewest and the most; between those, about four passes
RATE, DECAY = 0.002, 0.05
DICE, BOXES = 2.0, 2.0  # the weights of the losses of IoU and of boxes, beside the cross-entropy
MIN_THINGS = 20  # views of numbered things, from which a class has its boxes used
THINGS = 0.3  # windows on numbered things, for each other window
# Half precision doubles the speed on processors that have it, and is slow on the rest.
HALF = not device() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def fit_deep(joint: Joint, backbone: str | Path, workers: Workers) -> tuple[Deep, Dataset]:
    """Train one decoder for each fold, on the other folds.

    Also returns some frames for the later stages. Where their label is a set, they get the member
    that is likeliest to the decoder that never saw them.
    """
    backbone, entries, folds = locate(backbone), joint.dataset.entries, joint.dataset.folds()
    count = min(VIEWS, MAX_VIEWS // len(joint.sizes))
    jobs = [
        (i, number)
        for frames in joint.spread(count)
        for i in frames
        for number in range(min(round(count / len(frames)), MAX_COPIES))
    ]

    def look(job: tuple[int, int]) -> View:
        return view(entries[job[0]].read(), job[1], load_backbone(backbone), PIXELS)

    # The features are cached already, and are too large to store twice.
    views = replace(workers, key=None).map(look, jobs, "DINOv2")
    pairs = [(one, folds[i]) for one, (i, _) in zip(views, jobs, strict=True)]
    rests = [[one for one, own in pairs if own != k] for k in np.unique(folds)]
    if any(all((one.labels == VOID).all() for one in rest) for rest in rests):
        raise ValueError(f"{joint.dataset.name}: training needs labelled pixels in two folds.")
    examples = np.min([_numbered(rest, joint.sets) for rest in rests], axis=0)
    things = tuple(np.flatnonzero(joint.classes.things & (examples >= MIN_THINGS)).tolist())
    steps = int(np.clip(STEPS_A_VIEW * len(views), *STEPS))
    fits = (_fit(rest, joint.sets, bool(things), steps) for rest in rests)
    decoders, shares = zip(*workers.shown(fits, "Decoders", len(rests)), strict=True)
    fingerprint = load_backbone(backbone).fingerprint
    deep = Deep(backbone, fingerprint, decoders, np.array(shares), DEEP, PIXELS, things)

    def settled(i: int) -> Entry:
        read = partial(_settle, entries[i], deep.only(folds[i]), joint.sets)
        return replace(entries[i], read=read, fold=int(folds[i]))

    some = chain(*joint.spread(LATER_FRAMES // len(joint.sizes)))
    later = sorted({*some, *np.unique(folds, return_index=True)[1]})
    dataset = replace(joint.dataset, entries=tuple(map(settled, later)))
    return replace(deep, prototypes=of_patches(deep, dataset, workers)), dataset


def _numbered(views: Sequence[View], sets: NDArray[np.bool_]) -> Ints:
    """How many numbered things each class has."""
    firsts = (one.labels.flat[np.unique(one.things, return_index=True)[1][1:]] for one in views)
    return sets[np.concatenate([*firsts])].sum(axis=0)


def _settle(entry: Entry, deep: Deep, sets: NDArray[np.bool_]) -> Scene:
    scene = entry.read().shrunk(MAX_PIXELS)
    labels = np.array(scene.labels)
    if (vague := (labels >= sets.shape[1]) & (labels != VOID)).any():
        odds = resample(deep.at(scene).cells, scene.shape)[vague] + 1e-30
        labels[vague] = (odds * sets[labels[vague]]).argmax(axis=1)
    return replace(scene, labels=labels)


def _windows(views: Sequence[View], labels: int, count: int, side: int) -> Ints:
    """Draw windows as rows of (view, top, left), favouring rare labels and varied views."""
    rng = np.random.default_rng(0)
    cells = np.array([np.bincount(x.labels.ravel(), minlength=VOID + 1)[:labels] for x in views])
    odds = np.sqrt(cells) / np.maximum(np.sqrt(cells).sum(axis=0), 1) * cells.sum(axis=0) ** 0.3
    # A last column is for the windows on numbered things, which few views may have.
    things = np.array([len(one.boxes) - 1 for one in views])
    odds = np.column_stack([odds / odds.sum(), THINGS * things / max(things.sum(), 1)])
    drawn = rng.multinomial(count, odds.ravel() / odds.sum()).reshape(odds.shape)
    windows = []
    for n, c in np.argwhere(drawn):
        one = views[n]
        if c < labels:
            centres = rng.choice(np.argwhere(one.labels == c), drawn[n, c])
        else:
            centres = rng.choice(one.boxes[1:], drawn[n, c]).reshape(-1, 2, 2).mean(axis=1)[:, ::-1]
        corners = centres / CELLS - rng.uniform(0, side - 1, centres.shape)
        corners = corners.round().clip(0, np.subtract(one.tokens.shape[:2], side))
        windows.append(np.column_stack([np.full(len(corners), n), corners]).astype(int))
    return rng.permutation(np.vstack(windows))


@contextmanager
def _without_subnormals() -> Iterator[None]:
    """The gradients of sure cells underflow, which makes some processors ten times as slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@cached("decoders", device(), HALF)
def _fit(
    views: Sequence[View], sets: NDArray[np.bool_], boxed: bool, steps: int
) -> tuple[dict[str, Floats], Floats]:
    """A decoder's layers, and each class's share of the cells that it saw."""
    side, place = min(SIDE, *(n for one in views for n in one.tokens.shape[:2])), device() or "cpu"
    windows, classes = _windows(views, len(sets), steps * WINDOWS, side), sets.shape[1]
    members = torch.zeros(classes, VOID + 1, device=place)
    members[:, : len(sets)], seen = torch.tensor(sets).T, torch.zeros(classes, device=place)

    def cut(part: str, scale: int, batch: Ints) -> Any:
        parts = (getattr(views[n], part)[scale * v :, scale * u :] for n, v, u in batch)
        return np.stack([one[: scale * side, : scale * side] for one in parts])

    def true_boxes(batch: Ints) -> tuple[Tensor, Tensor]:
        """The cells of numbered things, and the distances from each to the sides of its box."""
        things = cut("things", CELLS, batch)
        boxes = np.stack([views[n].boxes[x] for n, x in zip(batch[:, 0], things, strict=True)])
        n, v, u = cells = np.nonzero(things)
        at = np.column_stack([u, v]) + CELLS * batch[n, :0:-1] + 0.5
        sides = (boxes[cells] - np.tile(at, 2)) * [-1, -1, 1, 1]
        return torch.tensor(things > 0, device=place), torch.tensor(sides, device=place).float()

    with torch.random.fork_rng(devices=[]), _without_subnormals():
        torch.manual_seed(0)
        sample = torch.tensor(cut("tokens", 1, windows[:200])).flatten(0, 2).float()
        decoder = Decoder(sample.shape[1], UNITS, FINE, classes + BOX * boxed)
        decoder.mean[:], decoder.spread[:] = sample.mean(0), sample.std(0).clip(min=1)
        decoder.to(place, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = torch.optim.AdamW(decoder.parameters(), RATE, weight_decay=DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, steps, pct_start=0.1)
        for batch in np.split(windows, steps):
            with torch.autocast("cpu", enabled=HALF):
                inputs = cut("tokens", 1, batch), cut("pixels", 2 * CELLS, batch)
                outputs = decoder(*(torch.from_numpy(x).to(place) for x in inputs))
            outputs = outputs.transpose(0, 1).flatten(1).float().contiguous()  # (outputs, cells)
            labels = torch.tensor(cut("labels", CELLS, batch), device=place).long()
            loss, counts = _class_loss(outputs[:classes], members.index_select(1, labels.ravel()))
            if boxed:
                cells, sides = true_boxes(batch)
                loss = loss + BOXES * _box_loss(outputs[classes:, cells.ravel()].T, sides)
            seen += counts
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(decoder.parameters(), 2)
            optimiser.step()
            schedule.step()
    shares = (seen / seen.sum()).cpu().numpy()
    return decoder.layers(), np.where(shares > 0, shares, 1)  # an unseen class stays improbable


def _class_loss(scores: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """−log of the probability of each cell's set, with 1 − a soft mean IoU.

    The arguments are (classes, cells), which is the quicker way round, and a void cell allows no
    class. Also returns how many cells each class has, with each set shared out as scored.
    """
    truth = (scores.detach() + 1e4 * allowed).softmax(0) * allowed
    logs, counts = scores.log_softmax(0), truth.sum(1)
    found = logs.exp() * allowed.amax(0)
    shared = (found * truth).sum(1)
    missed = (1 - shared / (found.sum(1) + counts - shared + 1)) * (present := counts > 8)
    # This has the gradient of −log of the set's probability.
    entropy = -(logs * truth).sum() / counts.sum().clip(min=1)
    return entropy + DICE * missed.sum() / present.sum().clip(min=1), counts


def _box_loss(outputs: Tensor, sides: Tensor) -> Tensor:
    """−log of the IoU of each cell's box, and the error of the IoU that the cell expects."""
    found = CELLS * outputs[:, :4].clip(max=6).exp()
    area, own, shared = (
        (x[:, :2] + x[:, 2:]).prod(1) for x in (sides, found, torch.minimum(sides, found))
    )
    iou, weight = shared / (area + own - shared), (area + 20) ** -0.5  # small things count too
    doubt = functional.binary_cross_entropy_with_logits(
        outputs[:, 4], iou.detach(), reduction="none"
    )
    return (doubt - (iou + 1e-3).log()) @ weight / (weight.sum() + 1)
