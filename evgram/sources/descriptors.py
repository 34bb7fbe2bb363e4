"""Descriptors of where a segment is, and of what the image looks like.

The first kind is (segments, values), scaled so that 1 is a clear change. The second kind covers
the image with a grid: (rows, columns, values). Those are built as one plane for each value, which
is several times as quick as interleaving them.
"""

from functools import cache

import cv2
import numpy as np

from evgram.belief import Floats
from evgram.scene import Ints, Segments, resample

LBP_RADII = 1, 2, 4  # pixels
LBP_WORDS = 59 * len(LBP_RADII)


def position(segments: Segments) -> Floats:
    """The distance from the image's middle column, and the row."""
    u, v = (segments.centre / segments.scene.shape[::-1]).T
    return np.column_stack([np.abs(u - 0.5) * 8, v * 9])


def geometry(segments: Segments) -> Floats:
    """Elevation, depth, distance to the side, slope and roughness. NaN where depth is unknown."""
    x, _, z = segments.points.T
    return np.column_stack(
        [
            np.arcsinh(segments.elevation / 0.15) * 0.9,
            np.minimum(np.abs(segments.elevation), 3) * 0.7,
            np.log(z) * 0.8,
            np.arcsinh(np.abs(x) / 2) * 1.2,
            segments.surface * np.tile([1.2, 1.2, 0.35], 2),
        ]
    )


def lbp(lab: Floats) -> Ints:
    """Uniform local binary patterns at three radii, as three words at every second pixel."""
    ring = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]
    codes = np.arange(256, dtype=np.uint8)
    uniform = np.bitwise_count(codes ^ (codes << 1 | codes >> 7)) <= 2
    word = np.where(uniform, np.cumsum(uniform), 0)  # all other patterns share word 0
    rows, columns = lab.shape[:2]
    light, words = np.ascontiguousarray(lab[..., 0]), []
    for scale, radius in enumerate(LBP_RADII):
        grey = cv2.GaussianBlur(light, (0, 0), radius / 2.5)
        padded, threshold = np.pad(grey, radius, mode="reflect"), grey[::2, ::2] + 0.5
        code = np.zeros(threshold.shape, np.uint8)
        for bit, step in enumerate(ring):
            v, u = radius * (1 + np.array(step))
            code |= (padded[v : v + rows : 2, u : u + columns : 2] > threshold) << np.uint8(bit)
        words.append(cv2.LUT(code, (59 * scale + word).astype(np.uint8)))
    return np.moveaxis(np.array(words), 0, 2)


def gabor(lab: Floats) -> Floats:
    """The colour, and Gabor energy at 3 scales and 4 orientations, at every third pixel."""
    grid = lab.shape[1] // 3, lab.shape[0] // 3
    grey, energies = np.ascontiguousarray(lab[..., 0]), []
    for _ in range(3):
        for even, odd in _gabor_bank():
            energy = cv2.magnitude(cv2.filter2D(grey, -1, even), cv2.filter2D(grey, -1, odd))
            energies.append(_smooth(np.asarray(energy, np.float32), grid))
        grey = np.asarray(cv2.pyrDown(grey), np.float32)
    planes = np.log(np.array(energies) + 0.3), _tints(_colour(lab, grid))
    return np.moveaxis(np.vstack(planes), 0, 2)


@cache
def _gabor_bank() -> list[tuple[Floats, Floats]]:
    v, u = np.mgrid[-3:4, -3:4]
    window = np.exp(-(u * u + v * v) / 5)
    window /= window.sum()
    bank = []
    for angle in np.arange(4) * np.pi / 4:
        wave = window * np.exp(2j * np.pi * (u * np.cos(angle) + v * np.sin(angle)) / 4)
        wave -= wave.sum() * window  # no response to flat grey
        bank.append((wave.real.astype(np.float32), wave.imag.astype(np.float32)))
    return bank


def colour_sift(lab: Floats) -> Floats:
    """Upright SIFT on the opponent channels of CIELAB, and the colour, at every fourth pixel.

    Lightness has 4 × 4 cells of 4 pixels, with 8 orientations. Each chroma channel, which holds
    less detail, has 2 × 2 cells and 4 orientations.
    """
    grid = lab.shape[1] // 4, lab.shape[0] // 4
    colour, ends = _colour(lab, grid), np.cumsum([128, 16, 16, 3])
    planes = np.empty((ends[-1], *grid[::-1]), np.float32)
    light, a, b, tints = np.split(planes, ends[:-1])
    _sift(np.ascontiguousarray(lab[..., 0]), [-2, -1, 0, 1], 1, light)
    _sift(colour[1], [-1, 1], 1 / 3, a)
    _sift(colour[2], [-1, 1], 1 / 3, b)
    tints[:] = _tints(colour) / 5
    return np.moveaxis(planes, 0, 2)


def _sift(channel: Floats, cells: list[int], length: float, out: Floats) -> None:
    """Fill `out` (values, rows, columns) with descriptors of up to this length."""
    count, rows, columns = out.shape
    du, dv = (cv2.Sobel(channel, cv2.CV_32F, *order, scale=1 / 8) for order in [(1, 0), (0, 1)])
    angles = np.linspace(0, 2 * np.pi, count // len(cells) ** 2, endpoint=False)
    along = (cv2.addWeighted(du, np.cos(a), dv, np.sin(a), 0) for a in angles)
    squares = (np.square(np.maximum(x, 0, out=x), out=x) for x in along)
    histogram = np.array([_smooth(x, (columns, rows)) for x in squares])
    padded = np.pad(np.sqrt(np.sqrt(np.abs(histogram))), [(0, 0), (2, 2), (2, 2)], mode="reflect")
    windows = [
        np.s_[..., 2 + v : 2 + v + rows, 2 + u : 2 + u + columns] for v in cells for u in cells
    ]
    energy = np.square(padded).sum(axis=0)
    scale = length / np.sqrt(sum(energy[x] for x in windows) + 0.2 * count)  # flat stays small
    for window, part in zip(windows, np.split(out, len(windows)), strict=True):
        np.multiply(padded[window], scale, out=part)


def _colour(lab: Floats, grid: tuple[int, int]) -> Floats:
    """The three planes of colour, on a grid."""
    return np.ascontiguousarray(np.moveaxis(_smooth(lab, grid), 2, 0))


def _tints(colour: Floats) -> Floats:
    """The planes of colour, on a scale where faint tints in shade count."""
    return np.vstack([np.sqrt(colour[:1] + 1) * 0.8, np.arcsinh(colour[1:] / 4) * 1.8])


def _smooth(image: Floats, grid: tuple[int, int]) -> Floats:
    """The local mean at each point of a (columns, rows) grid."""
    side = max(1, round(image.shape[1] / grid[0]))
    return resample(cv2.blur(image, (side, side)), grid[::-1])
