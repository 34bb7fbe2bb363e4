"""Ray casting and shading of the synthetic town, in the town's frame."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull

from evgram.belief import Floats
from evgram.datasets.street.town import BLOCK, SIDE_STREET, Town
from evgram.kernels import kernel
from evgram.scene import Ints

NEAR = 0.1  # metres: the near clipping plane


class Renderer:
    """Casts rays into one town, under one sun."""

    def __init__(self, town: Town, sun: Floats) -> None:
        self.solids, self.sun = town.solids, sun / np.linalg.norm(sun)
        faces = [np.unique(ConvexHull(s.corners).equations.round(9), axis=0) for s in self.solids]
        self._planes, self._first = np.vstack(faces), np.cumsum([0, *map(len, faces)])
        self._solid_of = np.repeat(np.arange(len(faces)), list(map(len, faces)))
        self._boxes = np.array(
            [[s.corners.min(axis=0), s.corners.max(axis=0)] for s in self.solids]
        )
        self._surfaces = np.array([solid.surface for solid in self.solids])
        self._grain = np.random.default_rng(0).standard_normal((32, 32, 32)).astype(np.float32)

    def cast(
        self, origin: Floats, axes: Floats, xs: Floats, ys: Floats
    ) -> tuple[Floats, Ints, Ints]:
        """Follow the rays `axes @ (x, y, 1)`, for rising `xs` and `ys`.

        Returns, each as (ys, xs): the depth (infinite for none), and the solid and the face that
        each ray meets (−1 for none).
        """
        corners = self._boxes[:, np.indices((2, 2, 2)).reshape(3, -1).T, [0, 1, 2]]
        seen = (corners - origin) @ axes
        slopes = seen[..., :2] / np.maximum(seen[..., 2:], 1e-6)
        ends = slopes.min(axis=1), slopes.max(axis=1)
        windows = np.column_stack(
            [np.searchsorted(g, end[:, i]) for i, g in enumerate([xs, ys]) for end in ends]
        )
        windows[seen[..., 2].max(axis=1) < NEAR] = 0
        leafy = self._surfaces == "leaves"
        depth, face = _cast(
            self._planes, self._first, windows, leafy, self._grain, origin, axes, xs, ys
        )
        return depth, np.where(face < 0, -1, self._solid_of[face]), face

    def photograph(
        self, origin: Floats, axes: Floats, xs: Floats, ys: Floats, rng: np.random.Generator
    ) -> tuple[NDArray[np.uint8], Ints]:
        """The RGB image and the solids, for rays as in `cast`."""
        depth, solid, face = self.cast(origin, axes, xs, ys)
        rays = np.dstack([*np.meshgrid(xs, ys), np.ones(depth.shape)]) @ axes.T
        up = np.clip(-rays[..., 1:2] * 4, 0, 1)
        image = np.array([212, 226, 238]) * (1 - up) + np.array([120, 165, 228]) * up
        hit = solid >= 0
        distance, normal = depth[hit], self._planes[face[hit], :3]
        points = origin + rays[hit] * distance[:, None]
        sunlit = np.maximum(normal @ self.sun, 0) * self._lit(points + 0.15 * normal, origin)
        light = (0.62 - 0.1 * normal[:, 1:2]) * [0.96, 0.99, 1.06] + 0.55 * sunlit[:, None]
        haze = -np.expm1(-distance / 700)[:, None]
        colour = self._paint(points, normal, solid[hit], distance)
        image[hit] = colour * light * (1 - haze) + 220 * haze
        image = cv2.GaussianBlur(image, (0, 0), 0.6) + rng.normal(0, 1.5, image.shape)
        return image.clip(0, 255).astype(np.uint8), solid

    def _lit(self, points: Floats, origin: Floats) -> Floats:
        """Whether the sun reaches each point, from a depth map of the street ahead."""
        across = np.cross(self.sun, [0, 0, 1])
        across /= np.linalg.norm(across)
        axes = np.column_stack([across, np.cross(-self.sun, across), -self.sun])
        eye = np.array([0, 0, origin[2] + 45]) + 1000 * self.sun
        xs, ys = np.linspace(-0.025, 0.025, 500), np.linspace(-0.05, 0.05, 1000)
        depth = np.pad(self.cast(eye, axes, xs, ys)[0][1:], 1, constant_values=np.inf)
        x, y, z = ((points - eye) @ axes).T
        return z < depth[np.searchsorted(ys, y / z), np.searchsorted(xs, x / z)] + 0.1

    def _paint(self, points: Floats, normal: Floats, solid: Ints, distance: Floats) -> Floats:
        """The colour of each point, before lighting."""
        colour = np.array([s.colour for s in self.solids], float)[solid]
        x, y, z = points.T

        def on(surface: str) -> NDArray[np.bool_]:
            return (self._surfaces == surface)[solid]

        along, level = np.where(np.abs(normal[:, 0]) > 0.5, z, x), -y % 3
        window = on("facade") & (np.abs(along % 2.6 - 1.3) < 0.62) & (np.abs(level - 1.75) < 0.77)
        colour[window] = 238
        bar = np.abs(along % 2.6 - 1.3)
        colour[window & (bar > 0.04) & (bar < 0.53) & (np.abs(level - 1.75) < 0.68)] = 58, 74, 92
        colour[on("facade") & (y > -0.7)] *= 0.7
        colour[on("planks") & (z % 0.22 < 0.05)] *= 0.55
        colour[on("paving") & ((x % 0.5 < 0.03) | (z % 0.5 < 0.03)) & (distance < 30)] *= 0.8
        junction = np.abs((z + BLOCK / 2) % BLOCK - BLOCK / 2) < SIDE_STREET
        colour[on("asphalt") & (np.abs(x) < 0.07) & (z % 6 < 3) & ~junction] = 225

        roughness = 0.035 + 0.025 * on("asphalt") + 0.09 * on("grass") + 0.16 * on("leaves")
        for size in (0.03, 0.11, 0.37):  # grain finer than a pixel fades out
            cells = np.floor(points / size + 0.37).astype(int) % 32
            fade = np.minimum(size * 500 / distance, 1) * (1 if size < 0.3 else 0.5)
            colour *= 1 + (roughness * fade * self._grain[*cells.T])[:, None]
        return colour


@kernel()
def _cast(
    planes: Floats,
    first: Ints,
    windows: Ints,
    leafy: NDArray[np.bool_],
    grain: Floats,
    origin: Floats,
    axes: Floats,
    xs: Floats,
    ys: Floats,
) -> tuple[Floats, Ints]:
    """Clip each ray in a solid's window by the solid's faces, and keep the nearest entry."""
    depth, face = np.full((len(ys), len(xs)), np.inf), np.full((len(ys), len(xs)), -1)
    for s in range(len(windows)):
        for row in range(windows[s, 2], windows[s, 3]):
            for column in range(windows[s, 0], windows[s, 1]):
                dx = axes[0, 0] * xs[column] + axes[0, 1] * ys[row] + axes[0, 2]
                dy = axes[1, 0] * xs[column] + axes[1, 1] * ys[row] + axes[1, 2]
                dz = axes[2, 0] * xs[column] + axes[2, 1] * ys[row] + axes[2, 2]
                enter, leave, entry = NEAR, depth[row, column], -1
                for p in range(first[s], first[s + 1]):
                    a, b, c, d = planes[p, 0], planes[p, 1], planes[p, 2], planes[p, 3]
                    rate = a * dx + b * dy + c * dz + 1e-30
                    t = -(a * origin[0] + b * origin[1] + c * origin[2] + d) / rate
                    if rate > 0:
                        leave = min(leave, t)
                    elif t > enter:
                        enter, entry = t, p
                    if enter >= leave:
                        break
                if entry < 0 or enter >= leave:
                    continue
                x, y, z = origin[0] + enter * dx, origin[1] + enter * dy, origin[2] + enter * dz
                if not leafy[s] or grain[int(x * 7) % 32, int(y * 7) % 32, int(z * 7) % 32] < 0.4:
                    depth[row, column], face[row, column] = enter, entry
    return depth, face
