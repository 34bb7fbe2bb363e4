"""SLIC superpixels (Achanta et al. 2012): k-means on colour and place, started from a grid."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.kernels import kernel

Ids = NDArray[np.int32]

COMPACTNESS = 8.0  # the difference in CIELAB that counts as much as one step of the grid
ROUNDS = 2
SMALLEST = 0.3  # of a segment's mean area: a smaller piece joins a neighbour


def slic(lab: Floats, count: int) -> Ids:
    """About `count` connected segments of a CIELAB image, numbered from 0 in reading order."""
    shape = lab.shape[:2]
    side = max(np.sqrt(np.prod(shape) / count), max(shape) / count)  # a strip has one row of cells
    step = max(round(side), 1)
    down, along = (
        np.minimum(np.arange(n) // step, max(n - 1 - side // 2, 0) // step) for n in shape
    )
    ids = (down[:, None] * (along[-1] + 1) + along).astype(np.int32)
    centres = np.empty((ids[-1, -1] + 1, 6))
    for _ in range(ROUNDS):
        centres[:] = 0
        _assign(lab, step, centres, np.full(shape, np.inf, np.float32), ids)
    least, joined = int(SMALLEST * ids.size / len(centres)), np.full(ids.size, -1, np.int32)
    _connect(ids.ravel(), shape[1], least, np.empty(ids.size, np.int64), joined)
    return joined.reshape(shape)


@kernel(fastmath={"contract"})
def _assign(lab: Floats, step: int, centres: Floats, nearest: Any, ids: Ids) -> None:
    """Sum each segment's colour, place and area. Then give each pixel to the nearest mean."""
    rows, columns = ids.shape
    for v in range(rows):
        for u in range(columns):
            own = centres[ids[v, u]]
            for channel in range(3):
                own[channel] += lab[v, u, channel]
            own[3], own[4], own[5] = own[3] + v, own[4] + u, own[5] + 1
    weight = np.float32((COMPACTNESS / step) ** 2)
    for k in range(len(centres)):
        sums = centres[k]
        if not sums[5]:
            continue
        light, a, b = _mean(sums, 0), _mean(sums, 1), _mean(sums, 2)
        y, x = _mean(sums, 3), _mean(sums, 4)
        left = max(int(x) - step, 0)
        across, x = slice(left, int(x) + step + 2), x - np.float32(left)
        for v in range(max(int(y) - step, 0), min(int(y) + step + 2, rows)):
            colour, best, owner = lab[v, across], nearest[v, across], ids[v, across]
            for n in range(len(best)):
                dl, da, db = colour[n, 0] - light, colour[n, 1] - a, colour[n, 2] - b
                dv, du = np.float32(v) - y, np.float32(n) - x
                distance = dl * dl + da * da + db * db + weight * (dv * dv + du * du)
                owner[n] = k if distance < best[n] else owner[n]
                best[n] = min(distance, best[n])


@kernel(forceinline=True)
def _mean(sums: Floats, column: int) -> Any:
    return np.float32(sums[column] / sums[5])


@kernel()
def _connect(ids: Ids, columns: int, least: int, queue: Any, out: Ids) -> None:
    """Number the connected pieces of flattened segments. A small one joins an earlier neighbour."""
    count = 0
    for seed in range(len(ids)):
        if out[seed] >= 0:
            continue
        out[seed], queue[0], head, end, beside = count, seed, 0, 1, -1
        while head < end:
            i, head = queue[head], head + 1
            u = i % columns
            for j in (i + (u < columns - 1), i - (u > 0), i + columns, i - columns):
                if not 0 <= j < len(ids):
                    continue
                if out[j] < 0 and ids[j] == ids[i]:
                    out[j], queue[end], end = count, j, end + 1
                elif 0 <= out[j] != count:
                    beside = out[j]
        if end >= least or beside < 0:
            count += 1
        else:
            for n in range(end):
                out[queue[n]] = beside
