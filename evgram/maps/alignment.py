"""Correcting a pose, by lowering the conflict between the map and the other sources.

The map gives three simple mass functions at a point that the sensors see. Away from mapped walls,
the point is not a building. Deep inside a footprint, it cannot be seen at all. And it is road on a
mapped road, and not elsewhere. Maps are incomplete, so each statement gets only part of the mass.
"""

from typing import NamedTuple

import numpy as np

from evgram.belief import Floats
from evgram.maps.projection import Plan

MAP_ERROR = np.diag([1.5, 1.5, np.radians(1)]) ** 2  # the map's own error, as a covariance
NOT_BUILT, HIDDEN, ROAD = 0.7, 0.7, 0.5  # the masses of the three statements
INDEPENDENT_POINTS = 40  # the correlated points of one view count as this many
POINTS, PARTICLES, ROUNDS = 400, 96, 5


class Seen(NamedTuple):
    """Observed points in the plan's coordinates, and the other sources' probabilities (n,)."""

    points: Floats  # (n, 2)
    tolerance: Floats  # metres by which each may miss its wall
    building: Floats  # the probability of a building
    road: Floats  # of road
    roadside: Floats  # of a class that is not found on a road


class Alignment(NamedTuple):
    shifts: Floats  # (samples, 3): poses drawn from the corrected belief
    conflict: float  # the mean conflict K of the points, at those poses
    conflict_before: float  # the same at the given pose
    walls: float  # the share of the buildings in view that are mapped
    roads: float  # the same for road
    hidden: float  # the share of the points that lie deep inside footprints


def statements(distances: Floats, tolerance: Floats) -> tuple[Floats, Floats, Floats]:
    """The degrees, from 0 to 1, to which points are at a wall, in a footprint and on a road."""
    building, road = np.moveaxis(np.nan_to_num(distances, nan=50), -1, 0)
    building = building / tolerance.astype(np.float32)
    at_wall = 1 / (1 + building * building)
    return at_wall, (1 - at_wall) ** 2 * (building < 0), 0.5 - 0.5 * np.tanh(road - 0.3)


def conflicts(plan: Plan, seen: Seen, shifts: Floats) -> Floats:
    """K between the map and the sources at each point, from each shift: (shifts, n)."""
    at_wall, hidden, on_road = statements(plan.look_up(seen.points, shifts), seen.tolerance)
    unbuilt = NOT_BUILT * seen.building * (1 - at_wall)
    off_road = ROAD * (seen.road * (1 - on_road) + seen.roadside * on_road**2)
    return 1 - (1 - unbuilt) * (1 - off_road) * (1 - HIDDEN * hidden)


def align(plan: Plan, seen: Seen, samples: int) -> Alignment:
    """Draw poses in proportion to prior × exp(−weight of conflict), by tempered Monte Carlo.

    The prior is Student's t, so a pose can be found that is further off than its covariance says.
    """
    rng = np.random.default_rng(0)
    odds = (seen.building + 0.4 * seen.road + 0.2) / seen.tolerance
    chosen = rng.choice(len(odds), POINTS, p=odds / odds.sum()) if len(odds) else np.zeros(0, int)
    seen = Seen(*(np.asarray(array[chosen], np.float32) for array in seen))
    root = np.linalg.cholesky(plan.covariance + MAP_ERROR)

    def weight(units: Floats) -> Floats:
        return -np.log1p(-conflicts(plan, seen, units @ root.T)).mean(axis=1) * INDEPENDENT_POINTS

    def prior(units: Floats) -> Floats:
        return -3.5 * np.log1p((units**2).sum(axis=1) / 4)

    units = rng.normal(size=(6 * PARTICLES, 3)) / np.sqrt(rng.chisquare(4, (6 * PARTICLES, 1)) / 4)
    if not len(chosen):
        return Alignment(units[:samples] @ root.T, 0, 0, 0.5, 0.5, 0)
    weights = weight(units)
    for done in range(1, ROUNDS + 1):
        shares = np.cumsum(np.exp((weights.min() - weights) / ROUNDS))
        kept = shares.searchsorted((np.arange(PARTICLES) + 0.5) / PARTICLES * shares[-1])
        units, weights = units[kept], weights[kept]
        moved = units + rng.normal(size=units.shape) * (0.6 * units.std(axis=0) + 0.02)
        new = weight(moved)
        gain = (weights - new) * done / ROUNDS + prior(moved) - prior(units)
        taken = gain > -rng.exponential(size=PARTICLES)
        units[taken], weights[taken] = moved[taken], new[taken]
    shifts = np.resize(rng.permutation(units), (samples, 3)) @ root.T

    def share(holds: Floats, among: Floats) -> float:
        return float((holds.mean(axis=0) @ among + 5) / (among.sum() + 10))  # ½ if none is seen

    at_wall, hidden, on_road = statements(plan.look_up(seen.points, shifts), seen.tolerance)
    after, before = (float(conflicts(plan, seen, s).mean()) for s in (shifts, np.zeros((1, 3))))
    fits = share(at_wall, seen.building), share(on_road, seen.road), float(hidden.mean())
    return Alignment(shifts, after, before, *fits)
