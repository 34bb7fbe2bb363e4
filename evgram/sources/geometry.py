"""Descriptors of where each segment is: (segments, values), scaled so that 1 is a clear change."""

import numpy as np

from evgram.belief import Floats
from evgram.scene import Segments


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
