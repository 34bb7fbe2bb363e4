"""How steady a video's labels are, and how good a survey is.

    python benchmarks/drives.py [steadiness] [ids] [plan] [changes] [times]

`ids` and `plan` are on the built-in street, which is synthetic. The others need CamVid and UniZG.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import shapely
from measure import yardstick
from scipy.optimize import linear_sum_assignment

import evgram as eg
from evgram.datasets import Dataset
from evgram.datasets.street import Street, _to_wgs84
from evgram.drives import Survey
from evgram.drives.survey import Tiles
from evgram.drives.sweep import sweep
from evgram.experiments.evaluation import Scored
from evgram.experiments.metrics import iou, mean
from evgram.maps import StreetMap
from evgram.scene import VOID
from evgram.scene.streetmap import Grid, from_shapes

load = eg.datasets.load


def clip() -> Dataset:
    return load(eg.datasets.data_folder() / "camvid", split="val", fps=15)


def ious(true: np.ndarray, found: np.ndarray, classes: int) -> np.ndarray:
    """A label of `classes` is void in the truth, and wrong in a result."""
    cells = (true.astype(int) * (classes + 1) + found)[true < classes]
    return 100 * iou(np.bincount(cells, minlength=(classes + 1) ** 2).reshape(classes + 1, -1))[:-1]


def steadiness(names: Iterable[str] = ("kitti2015", "general")) -> pd.DataFrame:
    """The percentage of the pixels that change label while the truth does not, and the mean IoU."""
    frames, rows = clip(), {}
    for name, model in ((name, eg.Model.load(name)) for name in names):
        scored = Scored.of(frames.classes, model.classes)
        count, true = len(scored.names), np.array([scored.from_truth[x.labels] for x in frames])
        still, shared = (true[1:] == true[:-1]) & (true[1:] < count), np.full(VOID + 1, count)
        shared[: len(model.classes)] = scored.from_model
        ways = {
            "alone": map(model.parse, frames),
            "time": (x for x, _ in model.parse_drive(frames)),
        }
        for way, parses in ways.items():
            labels = np.array([parse.labels for parse in parses])
            changed = 100 * (labels[1:] != labels[:-1])[still].mean()
            rows[name, way] = changed, mean(ious(true, shared[labels], count))
    return pd.DataFrame(rows, ["changed", "mean IoU"]).T


def ids(least: int = 1000) -> pd.Series:
    """The cars that keep one id of their own, over the frames in which they have `least` pixels."""
    model, seen = eg.Model.load("street"), defaultdict(list)
    for parse, lasting in model.parse_drive(load("street:drive")):
        cars = parse.scene.instances * (parse.scene.labels == model.classes.frame.index("car"))
        for car in np.flatnonzero(np.bincount(cars.ravel())[1:] >= least) + 1:
            seen[car].append(lasting[np.bincount(parse.objects[cars == car]).argmax() - 1])
    each = [{*own} for own in seen.values() if len(own) > 1]
    own = [len(one) == 1 and sum(one <= other for other in each) == 1 for one in each]
    return pd.Series(
        {
            "cars": len(each),
            "one id": 100 * np.mean([len(x) == 1 for x in each]),
            "one id of its own": 100 * np.mean(own),
        }
    )


def true_plan(survey: Survey, street: Street) -> tuple[np.ndarray, np.ndarray]:
    """Each seen cell's true class, and points over a metre inside the houses along the drive.

    A cell has the class of the tallest solid below 2.6 m that touches it.
    """

    def on_grid(points: np.ndarray) -> np.ndarray:
        latitude, longitude = _to_wgs84(*points.T)
        return survey.grid.to_plane(latitude=latitude, longitude=longitude)

    squares = shapely.box(*(survey.cells * survey.cell).T, *((survey.cells + 1) * survey.cell).T)
    touched, centres = shapely.STRtree(squares), shapely.STRtree(shapely.points(survey.centres))
    true, inside = np.full(len(squares), VOID), []
    for solid in sorted(street.town.solids, key=lambda one: -one.corners[:, 1].min()):
        if -solid.corners[:, 1].max() < 2.6:
            shape = shapely.multipoints(on_grid(solid.corners[:, ::2])).convex_hull
            tree = touched if -solid.corners[:, 1].min() > 0.35 else centres
            true[tree.query(shape, "intersects")] = survey.classes.frame.index(solid.label)
    for house in (one for one in street.town.houses if one.z[1] < 320):
        x, z = (np.arange(min(span) + 1, max(span) - 1, 0.5) for span in (house.x, house.z))
        inside.append(on_grid(np.dstack(np.meshgrid(x, z)).reshape(-1, 2)))
    return true, np.vstack(inside)


def score_plan(survey: Survey, street: Street) -> pd.Series:
    (true, behind), names = true_plan(survey, street), survey.classes.names
    named = survey.labels != VOID
    found = pd.Series(ious(true[named], survey.labels[named], len(names)), names).dropna()
    cells = survey.index(behind)
    unseen = np.mean((cells < 0) | (survey.occupancy.ignorance[cells] > 0.99))
    wide = found[["road", "sidewalk", "vegetation", "building", "car"]].mean()
    return pd.Series(
        {
            **found,
            "mean IoU": found.mean(),
            "of the five wide classes": wide,
            "unseen behind walls": 100 * unseen,
        }
    )


def plan() -> pd.DataFrame:
    model, frames, street = eg.Model.load("street"), load("street:drive"), Street()
    exact = dict(zip(frames.names, street.track(noisy=False), strict=True))
    ways = {
        "LiDAR": frames,
        "LiDAR, true poses": frames.changed(lambda x: replace(x, pose=exact[x.name])),
        "stereo": frames.changed(lambda x: replace(x, lidar=None)),
        "one camera": frames.changed(eg.scene.Scene.without_depth),
    }
    return pd.DataFrame({way: score_plan(model.survey(x), street) for way, x in ways.items()})


def near_the_track(survey: Survey) -> np.ndarray:
    """The mapped buildings of over 60 m² within 12 m of the camera's places."""
    shapes, track = survey.map.shapes, survey.track[np.isfinite(survey.track[:, 0]), :2]
    large = (survey.map.layers == "building") & (shapely.area(shapes) > 60)
    return np.flatnonzero(large & shapely.dwithin(shapes, shapely.multipoints(track), 12))


def invented(survey: Survey, rng: np.random.Generator) -> StreetMap:
    """Up to five squares of 6 m, beside the track and clear of the mapped buildings."""
    taken, found = [*survey.map["building"].shapes], []
    for point in rng.permutation(survey.track[5:, :2]):
        square = shapely.box(*(corner := point + rng.uniform(-7, 1, 2)), *(corner + 6))
        if len(found) < 5 and not shapely.dwithin(taken + found, square, 1).any():
            found.append(square)
    return from_shapes(survey.grid, found, [{"building": "yes"}] * len(found))


def changes(name: str = "unizg", draws: int = 5) -> pd.DataFrame:
    """A row for each draw. A report counts for just one deleted building that it touches."""
    model, frames, rows = eg.Model.load(name), load("unizg:test"), {}
    whole = model.survey(frames)
    near, shapes = near_the_track(whole), whole.map.shapes
    for draw, rng in enumerate(map(np.random.default_rng, range(draws))):
        deleted, fake = rng.choice(near, len(near) // 2, replace=False), invented(whole, rng)
        thinned = partial(replace, map=whole.map[np.delete(np.arange(len(shapes)), deleted)])
        reports = model.survey(frames.changed(thinned)).changes
        missing = np.array([x.shape if x.change == "missing" else None for x in reports], object)
        touch = shapely.intersects(missing[:, None], shapes[deleted])
        found = touch[*linear_sum_assignment(touch, maximize=True)].sum()
        gone = sum(x.change == "gone" for x in replace(whole, map=fake).changes)
        rows[draw] = len(deleted), found, len(reports) - found, len(fake), gone, len(whole.changes)
    return pd.DataFrame(
        rows, ["deleted", "found", "others", "invented", "gone", "on the whole map"]
    ).T


def times() -> pd.Series:
    """For a frame of the raw drive, in Y."""
    model, frames, rows = eg.Model.load("kitti2015"), load("raw:2011_09_26_drive_0002"), []
    for parse, _ in model.parse_drive(frames):
        pose, start = parse.scene.pose, time.perf_counter()
        one = sweep(parse, Grid.at(latitude=pose.latitude, longitude=pose.longitude), 0.5)
        Tiles(one.masses.shape[1]).add(one, 0)
        rows.append([parse.seconds["time"], time.perf_counter() - start])
    return pd.Series(np.median(rows, axis=0) / yardstick(), ["time, with 3 neighbours", "survey"])


if __name__ == "__main__":
    parts = {one.__name__: one for one in (steadiness, ids, plan, changes, times)}
    for part in sys.argv[1:] or parts:
        print(f"\n{part}\n{parts[part]().round(2).to_string()}", flush=True)
