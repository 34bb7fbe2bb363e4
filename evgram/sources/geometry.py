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
            surface(segments),
        ]
    )


def surface(segments: Segments) -> Floats:
    """How the surface faces (sideways, up) and how rough it is, at two scales: (segments, 6).

    A plane in space is a plane in (u, v, disparity), fitted here by least squares.
    """
    camera = segments.scene.camera
    if segments.disparity is None or camera is None:
        return np.full((len(segments), 6), np.nan)
    known = np.isfinite(segments.disparity)
    ids, (v, u) = segments.ids[known], np.nonzero(known)
    pixel = [u - camera.centre[0], v - camera.centre[1], segments.disparity[known].astype(float)]
    terms = [None, *pixel, *(pixel[i] * pixel[j] for i in range(3) for j in range(i, 3))]
    sums = np.column_stack([np.bincount(ids, term, len(segments)) for term in terms])
    around, columns = segments.neighbourhood.astype(float), []
    for _ in range(2):
        with np.errstate(invalid="ignore"):
            mu, mv, md, uu, uv, ud, vv, vd, dd = sums[:, 1:].T / sums[:, 0]
        uu, uv, vv = uu - mu * mu + 0.1, uv - mu * mv, vv - mv * mv + 0.1
        ud, vd, dd = ud - mu * md, vd - mv * md, dd - md * md
        a, b = np.array([vv * ud - uv * vd, uu * vd - uv * ud]) / (uu * vv - uv * uv)
        length = np.sqrt(a * a + b * b + ((md - a * mu - b * mv) / camera.focal) ** 2) + 1e-3
        roughness = np.log(np.maximum(dd - a * ud - b * vd, 0) + 0.02)
        columns += [np.abs(a) / length * 1.2, b / length * 1.2, roughness * 0.35]
        sums = around @ sums
    return np.column_stack(columns)
