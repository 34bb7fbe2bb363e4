"""A synthetic town of convex solids, laid out from a seed, and a ray caster to photograph it.

The town's coordinates are x across the main street to the right, y down, and z along the street,
in metres. The road is at y = 0. Heights given to `_box` count upward.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import ConvexHull

from evgram.belief import Floats
from evgram.kernels import kernel
from evgram.scene import Ints

LENGTH, BLOCK = 420.0, 70.0  # of the main street, and between side streets
KERB, FENCE, SIDE_STREET = 5.0, 7.6, 4.0  # from the middle of a road to its edges
STEP = 0.13  # the height of the sidewalk
NEAR = 0.1  # the distance of the near clipping plane

_WALLS = (222, 205, 170), (200, 150, 125), (232, 228, 218), (175, 180, 185), (170, 105, 85)
_PAINTS = (170, 30, 35), (30, 60, 130), (215, 215, 218), (35, 37, 42), (130, 135, 142)
_CLOTHES = (200, 50, 50), (45, 90, 170), (230, 200, 70), (50, 50, 60), (220, 220, 220)


@dataclass(frozen=True, eq=False)
class Solid:
    """The convex hull of some corners (n, 3). `surface` picks the texture."""

    corners: Floats
    label: str
    colour: Sequence[float]
    surface: str = "plain"
    instance: int = 0


@dataclass(frozen=True)
class House:
    """A footprint in plan, and the height of the ridge."""

    x: tuple[float, float]
    z: tuple[float, float]
    height: float


def _box(x: ArrayLike, up: ArrayLike, z: ArrayLike) -> Floats:
    return np.array(list(product(np.ravel(x), -np.ravel(up), np.ravel(z))), float)


def _disc(radius: float, thickness: float, axes: list[int], at: ArrayLike = 0) -> Floats:
    """A ten-sided prism at a point. `axes` picks x, y and z from (cos, sin, depth)."""
    angles = np.arange(10) * np.pi / 5
    ring = [(radius * np.cos(a), radius * np.sin(a), t) for a in angles for t in (0, thickness)]
    return np.array(ring)[:, axes] + at


class Town:
    """Houses, gardens and sidewalks on both sides of one street, with traffic."""

    def __init__(self, seed: int) -> None:
        self._rng, self._things = np.random.default_rng(seed), 0
        self.houses: list[House] = []
        self.trees: list[tuple[float, float]] = []  # (x, z)
        ground = _box([-400, 400], [-1, 0], [-50, LENGTH + 600])
        self.solids = [Solid(ground, "road", (96, 96, 100), "asphalt")]
        for side, z in product((-1, 1), np.arange(0, LENGTH, BLOCK)):
            self.solids += self._block(side, z + SIDE_STREET, z + BLOCK - SIDE_STREET)
        for x in np.arange(-40, 41, 5.0):
            self.solids += self._tree(x, LENGTH + self._rng.uniform(8, 14), size=2)

    def _block(self, side: int, start: float, end: float) -> Iterator[Solid]:
        uniform, chance = self._rng.uniform, self._rng.random
        paving = _box([side * KERB, side * 60], [0, STEP], [start, end])
        yield Solid(paving, "sidewalk", (168, 160, 152), "paving")
        lawn = _box([side * FENCE, side * 60], [0, STEP + 0.03], [start + 2, end - 2])
        yield Solid(lawn, "vegetation", (95, 130, 55), "grass")
        plots = np.linspace(start + 2, end - 2, self._rng.integers(4, 6))
        for near, far in pairwise(plots):
            front = FENCE + (0 if chance() < 0.35 else uniform(2.5, 5))
            if chance() < 0.85:
                yield from self._house(side, front, near + uniform(0, 2), far - uniform(0, 3))
            else:
                yield from self._tree(side * uniform(10, 14), (near + far) / 2, size=1.6)
            if front > FENCE:
                yield from self._garden(side, near, far)
        for z in np.arange(start + 4, end - 3, 6.2):
            if chance() < 0.35:
                yield from self._car(side * uniform(3.7, 4), z + uniform(-0.5, 0.5))
            elif side < 0 and chance() < 0.12:
                yield from self._car(-1.3, z)
            if chance() < 0.25:
                yield from self._person(side * uniform(5.9, 7.1), z + uniform(1, 2))
            if (draw := chance()) < 0.2:
                yield from self._tree(side * 5.7, z + 3, size=1)
            elif draw < 0.5:
                yield from self._post(side, z + 3, sign=draw < 0.38)

    def _house(self, side: int, front: float, near: float, far: float) -> Iterator[Solid]:
        x, eaves = (side * front, side * (front + 10)), 3.0 * self._rng.integers(2, 5)
        self.houses.append(House(x, (near, far), eaves + 3))
        yield Solid(_box(x, [0, eaves], [near, far]), "building", self._pick(_WALLS), "facade")
        roof = np.vstack([_box(x, eaves, [near, far]), _box(np.mean(x), eaves + 3, [near, far])])
        yield Solid(roof, "building", self._pick([(140, 70, 55), (75, 72, 78)]))

    def _garden(self, side: int, near: float, far: float) -> Iterator[Solid]:
        height = self._rng.uniform(0.9, 1.6)
        if self._rng.random() < 0.6:
            fence = _box([side * FENCE, side * (FENCE + 0.08)], [0, height], [near, far])
            yield Solid(fence, "fence", self._pick([(135, 98, 62), (205, 200, 190)]), "planks")
        else:
            for z in np.arange(near + 0.7, far, 1.2):
                yield self._foliage([side * (FENCE + 0.8), -0.6, z], [0.9, height, 1.1])
        if self._rng.random() < 0.5:
            yield from self._tree(side * (FENCE + 1.5), self._rng.uniform(near, far), size=1.1)

    def _tree(self, x: float, z: float, size: float) -> Iterator[Solid]:
        self.trees.append((x, z))
        trunk = _disc(0.16 * size, -4 * size, [0, 2, 1], [x, 0, z])
        yield Solid(trunk, "vegetation", (85, 65, 48))
        for offset in self._rng.normal(0, 0.75 * size, (8, 3)):
            yield self._foliage(offset + np.array([x, -4.8 * size, z]), np.full(3, 1.4 * size))

    def _foliage(self, centre: ArrayLike, radii: ArrayLike) -> Solid:
        points = self._rng.normal(size=(16, 3))
        points *= np.asarray(radii) / np.linalg.norm(points, axis=1, keepdims=True)
        green = self._pick([(72, 118, 45), (98, 135, 52)])
        return Solid(np.add(points, centre), "vegetation", green, "leaves")

    def _car(self, x: float, z: float) -> list[Solid]:
        paint, roof = self._pick(_PAINTS), self._rng.uniform(1.4, 1.65)
        waist = _box([-0.88, 0.88], [0.3, 0.72], [-2.1, 2.1])
        body = np.vstack([waist, _box([-0.8, 0.8], [0.22, 0.95], [-1.95, 1.9])])
        top = _box([-0.62, 0.62], [roof - 0.06, roof], [-1.2, 0.35])
        cabin = np.vstack([_box([-0.78, 0.78], 0.95, [-1.8, 1.1]), top[top[:, 1] > -roof]])
        parts = [(body, paint), (cabin, (42, 56, 68)), (top, paint)]
        parts.append((_box([-0.26, 0.26], [0.45, 0.57], [-2.12, -2]), (235, 235, 230)))
        for side in (-1, 1):
            lamp = _box([side * 0.5, side * 0.84], [0.62, 0.76], [-2.12, -2])
            parts.append((lamp, (200, 25, 25)))
            for axle in (-1.3, 1.3):
                wheel = _disc(0.33, side * 0.22, [2, 1, 0], [side * 0.69, -0.31, axle])
                parts.append((wheel, (22, 22, 24)))
        return self._thing("car", parts, [x, 0, z])

    def _person(self, x: float, z: float) -> list[Solid]:
        shirt, trousers = self._pick(_CLOTHES), self._pick([(40, 48, 80), (60, 55, 50)])
        torso = [_box([-0.17, 0.17], 0.85, [-0.11, 0.11]), _box([-0.22, 0.22], 1.47, [-0.1, 0.1])]
        head = _disc(0.115, 0.18, [0, 1, 2], [0, -1.61, -0.09])
        parts = [(np.vstack(torso), shirt), (head, self._pick([(225, 180, 150), (130, 90, 65)]))]
        for side in (-1, 1):
            parts.append((_box([side * 0.02, side * 0.17], [0, 0.86], [-0.08, 0.08]), trousers))
            parts.append((_box([side * 0.21, side * 0.3], [0.82, 1.44], [-0.05, 0.05]), shirt))
        size = self._rng.uniform(0.9, 1.08)
        return self._thing("pedestrian", [(c * size, colour) for c, colour in parts], [x, -STEP, z])

    def _post(self, side: int, z: float, sign: bool) -> Iterator[Solid]:
        foot, grey = np.array([side * 5.4, 0, z]), (125, 128, 132)
        radius, height = (0.05, 2.6) if sign else (0.09, 6.5)
        yield Solid(_disc(radius, -height, [0, 2, 1], foot), "pole", grey)
        if sign:
            paint = self._pick([(205, 30, 35), (25, 80, 185), (240, 200, 30)])
            rim = _disc(0.4, 0.02, [0, 1, 2]), paint
            face = _disc(0.25, -0.01, [0, 1, 2]), (240, 240, 240)
            yield from self._thing("sign", [rim, face], foot - [0, 2.7, 0.08])
        else:
            yield Solid(_box([0, -side * 1.2], [6.4, 6.55], [-0.12, 0.12]) + foot, "pole", grey)

    def _thing(self, label: str, parts: Sequence[tuple], at: ArrayLike) -> list[Solid]:
        self._things += 1
        return [Solid(part + at, label, colour, instance=self._things) for part, colour in parts]

    def _pick(self, colours: Sequence[Sequence[int]]) -> list[float]:
        return (self._rng.choice(colours) + self._rng.normal(0, 6, 3)).tolist()


class Renderer:
    """Casts rays into one town, under one sun."""

    def __init__(self, town: Town, sun: Floats) -> None:
        self.solids, self.sun = town.solids, sun / np.linalg.norm(sun)
        faces = [np.unique(ConvexHull(s.corners).equations.round(9), axis=0) for s in self.solids]
        self._planes, self._first = np.vstack(faces), np.cumsum([0, *map(len, faces)])
        self._solid_of = np.repeat(np.arange(len(faces)), list(map(len, faces)))
        self._boxes = np.array([[s.corners.min(0), s.corners.max(0)] for s in self.solids])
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


@kernel(allocates=True)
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
    """Clip the rays in each solid's image window by its faces, and keep the nearest hit."""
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
