"""GPS fixes, and the Kalman filter that turns them into poses with covariances."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evgram.belief import Floats
from evgram.scene import Ints, Pose
from evgram.scene.streetmap import Grid

ACCURACY = 3.0  # metres along each axis, where the receiver gives none
YAW_ACCURACY = np.radians(1)
ACCELERATION, TURNING = 2.0, 0.5  # how far speed (m/s) and rate of turn (rad/s) drift in a second
SHARED_ERROR = 0.5  # the part of a fix's error that its neighbours share, so smoothing keeps it

Box = dict[str, float]  # west, south, east and north, in degrees


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """GPS fixes, smoothed by a Kalman filter that runs forward and then back.

    ``track[i]`` is the `Pose` at fix i. Each argument is one value, or one for each fix, and NaN
    marks what was not measured.

    Parameters
    ----------
    seconds : array_like
        The times, in rising order.
    latitude, longitude : array_like
        Degrees of WGS 84.
    yaw : array_like, optional
        Radians anticlockwise from true east. By default it is the direction of travel, and a
        vehicle that stands still keeps its last one.
    accuracy : array_like, optional
        One standard deviation along each axis, in metres; by default 3. Half of it is taken to be
        shared between neighbouring fixes, and so stays in each pose's covariance.

    Examples
    --------
    >>> northward = Track(range(10), 49 + np.arange(10) / 10_000, 8.4)
    >>> round(northward[5].yaw, 2)
    1.57
    """

    seconds: ArrayLike
    latitude: ArrayLike
    longitude: ArrayLike
    yaw: ArrayLike = np.nan
    accuracy: ArrayLike = np.nan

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
        """The UTM zone in which the whole drive is measured: that of its first fix."""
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
        covariances[:, 0, 0] = covariances[:, 1, 1] = errors[:, 0, 0] + SHARED_ERROR**2 * noise
        if (measured := np.isfinite(yaw)).any():
            latitude, longitude = self.grid.to_degrees(states[:, 0])
            yaw = yaw + self.grid.convergence(latitude=latitude, longitude=longitude)
            yaw[measured] = np.unwrap(yaw[measured])
            yaw_noise = np.full(len(yaw), YAW_ACCURACY**2)
            turns, errors = smooth(seconds, yaw[:, None], yaw_noise, TURNING)
            yaw = turns[:, 0, 0]
            covariances[:, 2, 2] = errors[:, 0, 0] + (SHARED_ERROR * YAW_ACCURACY) ** 2
        else:
            yaw = _yaw_of_travel(states[:, 1], errors, covariances)
        return np.column_stack([states[:, 0], yaw]), covariances

    def __len__(self) -> int:
        return self._fixes.shape[1]

    def __getitem__(self, fix: int) -> Pose:
        places, covariances = self._smoothed
        return self.grid.pose(places[fix], covariances[fix])

    def at(self, seconds: ArrayLike) -> list[Pose]:
        """Return a list of the `Pose` at each time. Far from any fix, its covariance is large.

        Parameters
        ----------
        seconds : array_like
            Times on the track's clock, which `read_track` starts at the first fix.
        """
        asked = np.full((5, np.size(seconds)), np.nan)
        asked[0] = seconds
        merged = np.hstack([self._fixes, asked])
        order = np.argsort(merged[0], kind="stable")
        track = Track(*merged[:, order])
        return [track[fix] for fix in np.argsort(order)[len(self) :]]

    def degrees(self) -> tuple[Floats, Floats]:
        """Return the smoothed latitudes and longitudes in degrees of WGS 84, each as (fixes,)."""
        return self.grid.to_degrees(self._smoothed[0][:, :2])

    def box(self, margin: float = 200) -> Box:
        """Return the box around the track, as a dict of `download`'s four keywords for its edges.

        Parameters
        ----------
        margin : float
            Metres to add on each side.
        """
        return box_around(*self.degrees(), margin)

    def __repr__(self) -> str:
        return f"Track({len(self)} fixes in {np.ptp(self._fixes[0]):g} s)"


def boxes_along(track: Track, margin: float = 200) -> list[Box]:
    """A box around each kilometre. On a long drive they cover far less than `Track.box`."""
    latitude, longitude = track.degrees()
    steps = np.linalg.norm(np.diff(track._smoothed[0][:, :2], axis=0), axis=1)
    ends = np.flatnonzero(np.diff(np.cumsum([0, *steps]) // 1000)) + 1
    spans = (slice(a, b + 1) for a, b in pairwise([0, *ends, len(track)]))
    return [box_around(latitude[span], longitude[span], margin) for span in spans]


def box_around(latitude: Floats, longitude: Floats, margin: float) -> Box:
    """The box around some places, with a margin in metres."""
    up = margin / 111_000
    across = up / np.cos(np.radians(np.abs(latitude).max()))
    west, east = max(longitude.min() - across, -180), min(longitude.max() + across, 180)
    edges = west, latitude.min() - up, east, latitude.max() + up
    return dict(zip(("west", "south", "east", "north"), map(float, edges), strict=True))


def smooth(seconds: Floats, values: Floats, noise: Floats, drift: float) -> tuple[Floats, Floats]:
    """Run a Kalman filter of constant rate, and then the Rauch-Tung-Striebel smoother.

    `values` (n, axes) have the variances `noise` (n,) on each axis. The results are the smoothed
    values and rates (n, 2, axes), and their covariances (n, 2, 2), which all axes share.
    """
    seen, dt = np.isfinite(values.sum(axis=1)), np.diff(seconds, prepend=seconds[0])
    steps = np.eye(2) + dt[:, None, None] * [[0, 1], [0, 0]]
    process_noise = drift**2 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]).T
    state, error = np.outer([1, 0], values[seen][0]), np.diag([1e6, 1e4])
    states, errors = np.empty((len(dt), *state.shape)), np.empty((len(dt), 2, 2))
    for i, step in enumerate(steps):
        state, error = step @ state, step @ error @ step.T + process_noise[i]
        if seen[i]:
            gain = error[:, :1] / (error[0, 0] + noise[i])
            state, error = state + gain * (values[i] - state[0]), error - gain * error[0]
        states[i], errors[i] = state, error
    ahead = steps[1:] @ errors[:-1] @ steps[1:].mT + process_noise[1:]
    gains = np.linalg.solve(ahead, steps[1:] @ errors[:-1]).mT
    for i in reversed(range(len(gains))):
        states[i] += gains[i] @ (states[i + 1] - steps[i + 1] @ states[i])
        errors[i] += gains[i] @ (errors[i + 1] - ahead[i]) @ gains[i].T
    return states, errors


def last_moving(moving: NDArray[np.bool_]) -> Ints:
    """For each fix, the last one up to it that moves, or else the first that will."""
    return np.maximum.accumulate(np.where(moving, np.arange(len(moving)), moving.argmax()))


def _yaw_of_travel(velocity: Floats, errors: Floats, covariances: Floats) -> Floats:
    """The yaw of each velocity (n, 2). The yaw's entries of `covariances` are filled in.

    A vehicle that stands still keeps the yaw with which it last moved, or first will.
    """
    square = np.maximum((velocity**2).sum(axis=1), 1e-12)
    variance = errors[:, 1, 1] / square
    if not (moving := variance < 0.3**2).any():
        covariances[:, 2, 2] = np.pi**2 / 3  # the variance of a uniform angle
        return np.zeros(len(velocity))
    last = last_moving(moving)
    slope = velocity[:, ::-1] * [-1, 1] / square[:, None]  # the yaw's gradient in the velocity
    covariances[:, 2, :2] = covariances[:, :2, 2] = slope * (errors[:, 0, 1] * moving)[:, None]
    covariances[:, 2, 2] = variance[last]
    return np.arctan2(velocity[last, 1], velocity[last, 0])
