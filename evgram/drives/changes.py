"""Where a survey and its map disagree about buildings."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads `spatial` on first use
import shapely

from evgram.belief import Floats
from evgram.scene import Ints
from evgram.scene.segments import components

SLACK = 2.0  # metres by which a wall may miss its footprint, for errors of the map and the pose
GAP = 1.2  # metres between the cells of one wall
SURE = 0.3  # the least mass of a cell that counts
LENGTH = 4.0  # metres of wall that give a belief of 1 − 1 / e
HOUSE = 12.0  # metres of wall that a house usually has
DEPTH = 2.0  # metres of a missing building that are drawn behind the walls that were seen
INSIDE = 1.0  # metres within a footprint from which open ground speaks against it
LEAST = 0.5  # the belief from which a change is reported


class Change(NamedTuple):
    """A building that the map lacks, or a mapped one that is not there."""

    change: str  #: "missing" from the map, or "gone" from the street
    belief: float  #: from 0.5 to 1; it ranks the changes, and is not calibrated
    shape: Any  #: a Shapely polygon on the survey's grid: the walls in view, or the footprint
    osm_id: str  #: such as "way/25", or "" for a missing building
    frame: str  #: the name of the frame that shows it best


def find_changes(survey: Any) -> list[Change]:
    """Those of a `Survey` that has a map, the most believed first."""
    built = survey.map["building"]
    found = [*_missing(survey, built.shapes), *_gone(survey, built)]
    return sorted((one for one in found if one.belief >= LEAST), key=lambda one: -one.belief)


def _best(survey: Any, cells: Ints, masses: Floats) -> int:
    return int(np.bincount(survey.best_frames[cells], masses).argmax())


def _missing(survey: Any, footprints: Any) -> Iterator[Change]:
    """Each connected stretch of wall that is far from all footprints."""
    cells = np.flatnonzero(survey.walls > SURE)
    points = shapely.points(survey.centres[cells])
    mapped = shapely.STRtree(footprints).query(points, "dwithin", SLACK)[0]
    if not len(cells := np.delete(cells, mapped)):
        return
    centres = survey.centres[cells]
    tree, gap = scipy.spatial.KDTree(centres), max(GAP, 1.5 * survey.cell)
    groups = components(len(cells), tree.query_pairs(gap, output_type="ndarray"))
    for members in _houses(centres, groups):
        masses, wall = survey.walls[cells[members]].astype(float), centres[members]
        frame = _best(survey, cells[members], masses)
        sight = wall - survey.track[survey.best_frames[cells[members]], :2]
        behind = wall + DEPTH * sight / np.hypot(*sight.T)[:, None]
        shape = shapely.multipoints([*wall, *behind]).convex_hull.buffer(survey.cell / 2, 1)
        length = 2 * shapely.minimum_bounding_radius(shapely.multipoints(wall))
        belief = -np.expm1(-masses.mean() * length / LENGTH)
        yield Change("missing", float(belief), shape, "", survey.frames[frame])


def _houses(centres: Floats, groups: Ints) -> Iterator[Ints]:
    """The cells of each group. A long wall is most likely a terrace, and is cut into houses."""
    for members in np.split(np.argsort(groups, stable=True), np.bincount(groups).cumsum()[:-1]):
        points = centres[members] - centres[members].mean(axis=0)
        along = points @ np.linalg.svd(points, full_matrices=False)[2][0]
        yield from np.array_split(members[np.argsort(along)], max(round(np.ptp(along) / HOUSE), 1))


def _gone(survey: Any, built: Any) -> Iterator[Change]:
    """Each footprint through which the sensors saw. What is hidden says nothing against one."""
    centres, clear, walls = survey.centres, survey.clear.astype(float), survey.walls > SURE
    standing = built[built.heights[:, 0] == 0]
    seen = np.flatnonzero((clear > 0) | walls)
    tree = shapely.STRtree(shapely.points(centres[seen]))
    for n in np.unique(tree.query(standing.shapes, "contains")[0]):
        shape, inner = standing.shapes[n], standing.shapes[n].buffer(-INSIDE)
        cells = seen[tree.query(inner, "contains")]
        if inner.area < 4 or not len(cells):
            continue
        share = min((clear[cells] > 0).sum() * survey.cell**2 / min(inner.area, 100), 1)
        wall = walls[seen[tree.query(shape, "dwithin", INSIDE)]].sum() * survey.cell
        belief = (
            np.interp(share, [0.1, 0.6], [0, 1]) * clear[cells].max() * np.exp(-wall / LENGTH / 3)
        )
        frame = survey.frames[_best(survey, cells, clear[cells])]
        yield Change("gone", float(belief), shape, str(standing.ids[n]), frame)
