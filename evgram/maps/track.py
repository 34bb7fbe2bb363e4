"""GPS fixes, and the Kalman filter that turns them into poses with covariances."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from evgram.belief import Floats
from evgram.maps.grid import Grid
from evgram.scene import Pose

ACCURACY = 3.0  # metres along each axis, where the receiver gives none
YAW_ACCURACY = np.radians(1)
ACCELERATION, TURNING = 2.0, 0.5  # how far speed (m/s) and rate of turn (rad/s) drift in a second
LASTING = 0.5  # the share of a fix's error that its neighbours have too, and no filter removes


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """Fixes in order of time. Each array is (fixes,); NaN marks what was not measured.

    `track[i]` is the pose at fix i, given the whole track.
    """

    seconds: ArrayLike
    latitude: ArrayLike  # degrees of WGS 84
    longitude: ArrayLike
    yaw: ArrayLike = np.nan  # radians anticlockwise from true east; else the way of travel
    accuracy: ArrayLike = np.nan  # metres along each axis, one standard deviation

    def __post_init__(self) -> None:
        seconds, latitude, longitude = self._fixes[:3]
        if not (np.isfinite(seconds).all() and (np.diff(seconds) >= 0).all()):
            late = int(np.argmin(np.diff(seconds, prepend=-np.inf) >= 0))
            raise ValueError(f"A track's times must be known and in order; see fix {late + 1}.")
        if np.isnan(latitude + longitude).all():
            raise ValueError("A track needs at least one fix with a position.")
        if (np.abs(latitude) > 90).any() or (np.abs(longitude) > 180).any():
            raise ValueError("A latitude is past ±90°, or a longitude past ±180°. Give degrees.")

    @cached_property
    def _fixes(self) -> Floats:
        columns = self.seconds, self.latitude, self.longitude, self.yaw, self.accuracy
        return np.array(np.broadcast_arrays(*map(np.atleast_1d, columns)), float)

    @cached_property
    def grid(self) -> Grid:
        """The one zone of the whole drive: that of its first fix."""
        latitude, longitude = self._fixes[1:3, np.isfinite(self._fixes[1:3]).all(axis=0)][:, 0]
        return Grid.at(latitude=latitude, longitude=longitude)

    @cached_property
    def _smoothed(self) -> tuple[Floats, Floats]:
        """Easting, northing and yaw on the grid (fixes, 3), and their covariances (fixes, 3, 3)."""
        seconds, latitude, longitude, yaw, accuracy = self._fixes
        noise = np.where(accuracy > 0, accuracy, ACCURACY) ** 2
        known = np.isfinite(latitude + longitude)
        points = np.full((len(seconds), 2), np.nan)
        points[known] = self.grid.to_plane(latitude=latitude[known], longitude=longitude[known])
        states, errors = smooth(seconds, points, noise, ACCELERATION)
        covariances = np.zeros((len(seconds), 3, 3))
        covariances[:, 0, 0] = covariances[:, 1, 1] = errors[:, 0, 0] + LASTING**2 * noise
        if (measured := np.isfinite(yaw)).any():
            latitude, longitude = self.grid.to_degrees(states[:, 0])
            yaw = yaw + self.grid.convergence(latitude=latitude, longitude=longitude)
            yaw[measured] = np.unwrap(yaw[measured])
            turns, errors = smooth(
                seconds, yaw[:, None], np.full(len(yaw), YAW_ACCURACY**2), TURNING
            )
            yaw, covariances[:, 2, 2] = (
                turns[:, 0, 0],
                errors[:, 0, 0] + (LASTING * YAW_ACCURACY) ** 2,
            )
        else:
            yaw = _way_of_travel(states[:, 1], errors, covariances)
        return np.column_stack([states[:, 0], yaw]), covariances

    def __len__(self) -> int:
        return self._fixes.shape[1]

    def __getitem__(self, fix: int) -> Pose:
        places, covariances = self._smoothed
        return self.grid.pose(places[fix], covariances[fix])

    def at(self, seconds: ArrayLike) -> list[Pose]:
        """The poses at these times, on the track's clock. Far from any fix they are unsure."""
        asked = np.full((5, np.size(seconds)), np.nan)
        asked[0] = seconds
        merged = np.hstack([self._fixes, asked])
        order = np.argsort(merged[0], kind="stable")
        track = Track(*merged[:, order])
        return [track[fix] for fix in np.argsort(order)[len(self) :]]

    def degrees(self) -> tuple[Floats, Floats]:
        """The smoothed latitudes and longitudes."""
        return self.grid.to_degrees(self._smoothed[0][:, :2])

    def box(self, margin: float = 200) -> dict[str, float]:
        """The box around the track, with a margin in metres, as `download` takes it."""
        return _box_around(*self.degrees(), margin)

    def boxes(self, margin: float = 200) -> list[dict[str, float]]:
        """A box around each kilometre of it. Those of a long drive cover far less than `box`."""
        latitude, longitude = self.degrees()
        steps = np.linalg.norm(np.diff(self._smoothed[0][:, :2], axis=0), axis=1)
        ends = np.flatnonzero(np.diff(np.cumsum([0, *steps]) // 1000)) + 1
        spans = (slice(a, b + 1) for a, b in pairwise([0, *ends, len(self)]))
        return [_box_around(latitude[span], longitude[span], margin) for span in spans]

    def __repr__(self) -> str:
        return f"Track({len(self)} fixes in {np.ptp(self._fixes[0]):g} s)"


def _box_around(latitude: Floats, longitude: Floats, margin: float) -> dict[str, float]:
    """The west, south, east and north of some places, with a margin in metres."""
    up = margin / 111_000
    across = up / np.cos(np.radians(np.abs(latitude).max()))
    west, east = max(longitude.min() - across, -180), min(longitude.max() + across, 180)
    edges = west, latitude.min() - up, east, latitude.max() + up
    return dict(zip(("west", "south", "east", "north"), map(float, edges), strict=True))


def smooth(seconds: Floats, values: Floats, noise: Floats, drift: float) -> tuple[Floats, Floats]:
    """A Kalman filter of constant rate, then the Rauch-Tung-Striebel pass back.

    `values` (n, axes) have the variances `noise` (n,) on each axis. Returns each one's value and
    rate (n, 2, axes), and the covariance of those two (n, 2, 2), which the axes share.
    """
    seen, dt = np.isfinite(values.sum(axis=1)), np.diff(seconds, prepend=seconds[0])
    steps = np.eye(2) + dt[:, None, None] * [[0, 1], [0, 0]]
    wander = drift**2 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]).T
    state, error = np.outer([1, 0], values[seen][0]), np.diag([1e6, 1e4])
    states, errors = np.empty((len(dt), *state.shape)), np.empty((len(dt), 2, 2))
    for i, step in enumerate(steps):
        state, error = step @ state, step @ error @ step.T + wander[i]
        if seen[i]:
            gain = error[:, :1] / (error[0, 0] + noise[i])
            state, error = state + gain * (values[i] - state[0]), error - gain * error[0]
        states[i], errors[i] = state, error
    ahead = steps[1:] @ errors[:-1] @ steps[1:].mT + wander[1:]
    gains = np.linalg.solve(ahead, steps[1:] @ errors[:-1]).mT
    for i in reversed(range(len(gains))):
        states[i] += gains[i] @ (states[i + 1] - steps[i + 1] @ states[i])
        errors[i] += gains[i] @ (errors[i + 1] - ahead[i]) @ gains[i].T
    return states, errors


def _way_of_travel(velocity: Floats, errors: Floats, covariances: Floats) -> Floats:
    """The yaw of each velocity (n, 2). Its covariance with the position is filled in.

    A vehicle that stands still keeps the yaw with which it last moved, or first will.
    """
    square = np.maximum((velocity**2).sum(axis=1), 1e-12)
    variance = errors[:, 1, 1] / square
    if not (moving := variance < 0.3**2).any():
        covariances[:, 2, 2] = np.pi**2 / 3  # any way at all
        return np.zeros(len(velocity))
    last = np.maximum.accumulate(np.where(moving, np.arange(len(moving)), moving.argmax()))
    slope = velocity[:, ::-1] * [-1, 1] / square[:, None]  # of the yaw, by the velocity
    covariances[:, 2, :2] = covariances[:, :2, 2] = slope * (errors[:, 0, 1] * moving)[:, None]
    covariances[:, 2, 2] = variance[last]
    return np.arctan2(velocity[last, 1], velocity[last, 0])
