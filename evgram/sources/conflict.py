"""Discounting, for one frame, the sensors and the added sources that conflict with the rest."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

from evgram.belief import Consonant, Floats
from evgram.belief.pooling import Discounted
from evgram.scene import Segments, sum_by
from evgram.sources.base import FREQUENCY, STRANGE, Fusion

DEPTH = "geometry", "stereo"  # the sources that read the disparity; the first one is judged
AGREEMENT = 0.07  # a sound disparity has about 0.16, and one of another view about 0.02
CELL, AROUND = 12, 2.7  # for `agreement`: a cell's side in pixels, and the surroundings in cells
CONFLICT = 0.45, 0.6  # over this span of its mean conflict, an added source loses all trust
MARGIN = 0.1  # by which one added source must conflict less than another, to judge it


def discount_conflicting(fusion: Fusion) -> Fusion:
    """The fusion of the plain sources, without those that this frame shows to be faulty."""
    if agreement(fusion) < AGREEMENT:
        fusion = replace(fusion, segments=fusion.segments.without_disparity())
        fusion = fusion.discounting({name: 1.0 for name in DEPTH if name in fusion.sources})
    return fusion.discounting(_rates(fusion)) if fusion.added else fusion


def agreement(fusion: Fusion) -> float:
    """The correlation between the classes that the depth suggests, and those that the image does.

    Only the detail counts, because any street's depth fits the rows and the outline of any other
    street. A stereo pair counts as far as it could be matched. It is NaN with nothing to compare.
    """
    logs, segments = fusion.log_contours, fusion.segments
    sees = any(isinstance(x, Discounted) for x in fusion.sources.values())
    image = [x for name, x in logs.items() if name not in (*DEPTH, FREQUENCY, *fusion.added)]
    if not sees or DEPTH[0] not in logs or fusion.strangeness > STRANGE:
        return np.nan
    known = np.isfinite(segments.scale) & (np.ptp(logs[DEPTH[0]], axis=1) > 0)
    if known.mean() < 0.1:
        return np.nan
    matched = known.mean() if segments.scene.disparity is None else 1
    both = [softmax(x + logs.get(FREQUENCY, 0), axis=1) for x in (sum(image), logs[DEPTH[0]])]
    seen, measured = np.hsplit(_detail(np.hstack(both), known, segments), 2)
    lengths = np.linalg.norm(seen) * np.linalg.norm(measured) + 1e-9
    return float(matched * np.vdot(seen, measured) / lengths)


def _detail(values: Floats, known: NDArray[np.bool_], segments: Segments) -> Floats:
    """The known segments' values, less the mean of their rows and then of their surroundings."""
    weighed = np.column_stack([values, np.ones(len(values))])[known].astype(np.float32)
    u, v = (segments.centre[known] // CELL).astype(int).T
    totals = sum_by(v, weighed, rows := v.max() + 1)[v]
    weighed[:, :-1] -= totals[:, :-1] / totals[:, -1:]
    grid = sum_by(u * rows + v, weighed, (u.max() + 1) * rows).reshape(-1, rows, weighed.shape[1])
    around = gaussian_filter(grid, AROUND, axes=(0, 1))[u, v]
    return weighed[:, :-1] - around[:, :-1] / around[:, -1:]


def _rates(fusion: Fusion) -> dict[str, float]:
    """How far to discount each added source. One with a reliability of 1 is taken at its word.

    It is judged by the model's own evidence, and by those that clearly conflict less than it does.
    """
    logs, segments = fusion.log_contours, fusion.segments
    weights = segments.area * (np.arange(len(segments)) < len(segments) - segments.masked)

    def contour(names: list[str]) -> Floats:
        total = sum((logs[name] for name in names), np.zeros((len(segments), len(fusion.classes))))
        return Consonant.from_log(fusion.classes.frame, np.maximum(total, -700)).contour()

    def conflict(a: Floats, b: Floats) -> float:
        return float(np.average(1 - (a * b).max(axis=1), weights=weights))

    own = contour([name for name in logs if name not in fusion.added])
    own = own + fusion.unfamiliar[:, None] * (1 - own)
    each = {name: contour([name]) for name in fusion.added}
    totals = {n: sum(conflict(x, y) for y in [own, *each.values()]) for n, x in each.items()}
    rates = {}
    for name in (name for name in each if fusion.discounts[name].reliability < 1):
        judges = own * contour([x for x in each if totals[x] < totals[name] - MARGIN])
        judges /= judges.max(axis=1, keepdims=True) + 1e-300
        rates[name] = float(np.interp(conflict(each[name], judges), CONFLICT, [0, 1]))
    return {name: rate for name, rate in rates.items() if rate}
