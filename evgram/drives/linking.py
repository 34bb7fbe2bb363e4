"""Giving each thing one id for as long as it is in view."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads `optimize` on first use

from evgram.belief import Floats
from evgram.parse import Parse
from evgram.scene import Ints, medians, resample
from evgram.sources.things import iou
from evgram.sources.time import Match

MAX_THINGS = 50_000  # after so many, ids start again at 1. Those of stuff come above them.
MEMORY = 2.0  # seconds for which a thing that is not seen may come back
LEAST = 0.2  # the likeness below which two sightings are of two things
NEAR = 2.0, 0.003  # metres between two places of one thing, and more for each square metre of depth


class Sighting(NamedTuple):
    """A thing in one frame. It holds plain values, so that a run's journal can keep it."""

    object: int  # its index in the parse
    name: str
    box: Sequence[float]
    before: Sequence[float] | None  # that box in the frame before, by optical flow
    place: Sequence[float] | None  # its longitude and latitude, and their error in metres


def sightings(parse: Parse, before: Match | None) -> list[Sighting]:
    """The things of a parse. `before` is its match with the frame before."""
    count, boxes = len(parse.object_classes), parse.boxes.astype(float)
    things = np.flatnonzero(parse.classes.things[parse.object_classes] | parse.unknown_objects)
    moved = np.full((count, 4), np.nan)
    if before:
        grid = before.fit.shape
        objects = resample(parse.segment_objects[parse.segments.ids], grid)
        v, u = cells = np.nonzero(np.isin(objects, things))
        steps = (before.places[cells] - np.column_stack([u, v])) * parse.scene.shape[0] / grid[0]
        moved = boxes + np.column_stack([medians(objects[cells], x, count) for x in steps.T] * 2)
    names, places = parse.object_names, _places(parse)

    def known(values: Floats) -> list[float] | None:
        return values.round(7).tolist() if np.isfinite(values).all() else None

    return [
        Sighting(n, names[n], boxes[n].tolist(), known(moved[n]), known(places[n]))
        for n in things.tolist()
    ]


@cache
def _earth() -> Any:
    import pyproj  # slow to import

    return pyproj.Geod(ellps="WGS84")


def _places(parse: Parse) -> Floats:
    """Each object's longitude, latitude and error, or NaN without a pose and depth."""
    count, camera = len(parse.object_classes), parse.segments.scene.camera
    if camera is None or (pose := parse.scene.pose) is None:
        return np.full((count, 3), np.nan)
    points = camera.level(parse.segments.points)
    rows = np.isfinite(points[:, 2]) & (parse.segment_objects >= 0)
    x, z = (medians(parse.segment_objects[rows], points[rows, i], count) for i in (0, 2))
    bearing = 90 - np.degrees(pose.yaw + camera.pan - np.arctan2(x, z))
    # Of a thing at the image's side, only the far end is still seen.
    cut_off = (parse.boxes[:, 0] == 0) | (parse.boxes[:, 2] == parse.scene.shape[1])
    start = np.full(count, pose.longitude), np.full(count, pose.latitude)
    longitude, latitude, _ = _earth().fwd(*start, bearing, np.hypot(x, z))
    return np.column_stack([longitude, latitude, NEAR[0] * (1 + cut_off) + NEAR[1] * z**2])


class Linker:
    """It is given the frames in order, and matches each one's things with those seen lately."""

    def __init__(self) -> None:
        self._count = 0
        self._last: dict[int, tuple[Sighting, float]] = {}  # by id, with its time

    def number(self, objects: int, things: Sequence[Sighting], seconds: float) -> Ints:
        """The id of each of a frame's objects."""
        self._last = {n: x for n, x in self._last.items() if abs(seconds - x[1]) <= MEMORY}
        if objects > 2**16 - 1 - MAX_THINGS:
            raise ValueError(f"A frame has {objects:,} objects, too many for a drive's ids.")
        ids, known = MAX_THINGS + 1 + np.arange(objects), [*self._last]
        likeness = np.zeros((len(things), len(known)))
        for column, (old, then) in enumerate(self._last.values()):
            fading = 1 - 0.5 * abs(seconds - then) / MEMORY
            likeness[:, column] = [fading * _likeness(new, old) for new in things]
        best = scipy.optimize.linear_sum_assignment(likeness * (likeness > LEAST), maximize=True)
        pairs = zip(*best, strict=True)
        matched = {row: known[column] for row, column in pairs if likeness[row, column] > LEAST}
        for row, thing in enumerate(things):
            self._count += row not in matched
            ids[thing.object] = number = matched.get(row, (self._count - 1) % MAX_THINGS + 1)
            self._last[number] = thing, seconds
        return ids


def _likeness(new: Sighting, old: Sighting) -> float:
    """From 0 to 1: by the boxes where the flow is known, and else by the places of still things."""
    if new.name != old.name:
        return 0.0
    if new.before:
        return float(iou(np.array(new.before), np.array(old.box)))
    if not (new.place and old.place):
        return 0.0
    metres = _earth().inv(new.place[0], new.place[1], old.place[0], old.place[1])[2]
    return float(np.exp(-0.5 * (metres / max(new.place[2], old.place[2])) ** 2))
