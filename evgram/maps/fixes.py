"""Mending what GPS receivers get wrong: the order and times of fixes, outliers, and courses."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from evgram.belief import Floats
from evgram.maps.times import DAY, Times
from evgram.maps.track import last_moving
from evgram.scene import Ints

JUMP = 25.0  # metres: a fix this far from where its neighbours lead, or 5 accuracies, has jumped
SWERVING, TOP_SPEED = 10.0, 60.0  # m/s² and m/s, which widen that over a gap
LASTING = 30.0  # seconds: a stretch that moves for this long is no outlier, whatever came before
AT_REST = 0.5  # m/s
UNSET_CLOCK = 180 * DAY  # a date this far from the others is that of a receiver with no fix yet


def steps_of(latitude: Floats, longitude: Floats) -> Floats:
    """The metres east and north from each place to the next: (places − 1, 2)."""
    east = ((np.diff(longitude) + 180) % 360 - 180) * np.cos(np.radians(latitude[1:]))
    return 111_200 * np.column_stack([east, np.diff(latitude)])


def in_order(times: Times, latitude: Floats, longitude: Floats) -> tuple[Ints, Floats]:
    """The fixes that have a likely time, in order, and those times.

    Fixes that share a whole second, as a fast receiver's do in GPX, are spread over it.
    """
    seconds = times.seconds
    off = np.abs(seconds - np.nanquantile(seconds, 0.5, method="higher"))
    order = np.flatnonzero(off < (UNSET_CLOCK if times.kind == "date" else np.inf))
    order = order[::-1] if (np.diff(seconds[order]) <= 0).all() and np.nanmax(off) else order
    order = order[np.argsort(seconds[order], kind="stable")]
    stamps, starts, counts = np.unique(seconds[order], return_index=True, return_counts=True)
    moves = np.abs(steps_of(latitude[order], longitude[order])).sum(axis=1) > 0
    if np.sum(moves & (np.diff(seconds[order]) == 0)) <= moves.sum() / 3:
        return order, seconds[order]
    if (tick := np.diff(stamps).min(initial=np.inf)) >= 10:
        raise ValueError("its times are rounded, so many fixes share one. Keep the seconds.")
    rates = counts.copy()  # the first second lacks its early fixes, and the last its late ones
    rates[[0, -1]] = np.maximum(counts[[0, -1]], np.median(counts[1:-1]) if len(counts) > 2 else 0)
    starts[0] -= rates[0] - counts[0]
    shares = (np.arange(len(order)) - starts.repeat(counts)) / rates.repeat(counts)
    return order, seconds[order] + tick * shares


def outliers(
    seconds: Floats, latitude: Floats, longitude: Floats, accuracy: Floats
) -> NDArray[np.bool_]:
    """Which fixes the vehicle cannot have reached.

    The track is cut wherever it jumps. From its longest stretch that moves, outward in both
    directions, a stretch is kept if it follows on from the last that was.
    """
    wild, known = np.zeros(len(seconds), bool), np.flatnonzero(np.isfinite(latitude))
    if len(known) < 5:  # too few to tell which are right
        return wild
    steps, seconds = steps_of(latitude[known], longitude[known]), seconds[known]
    places, gaps = np.vstack([[0, 0], steps.cumsum(axis=0)]), np.diff(seconds).clip(0.01)
    near = 2 * int(np.clip(2 / np.median(gaps), 3, 20)) + 1
    usual = np.column_stack([median_filter(x / gaps, near, mode="mirror") for x in steps.T])
    usual, slack = np.vstack([usual, usual[-1]]), np.fmax(JUMP, 5 * np.median(accuracy[known]))

    def jumps(a: Ints, b: Ints) -> NDArray[np.bool_]:
        gap = seconds[b] - seconds[a]
        led = places[a] + (usual[a] + usual[b]) / 2 * gap[..., None]
        reach = slack + np.minimum(SWERVING * gap**2, TOP_SPEED * np.abs(gap))
        return np.linalg.norm(places[b] - led, axis=-1) > reach

    fixes = np.arange(len(known))
    stretches = np.split(fixes, np.flatnonzero(jumps(fixes[:-1], fixes[1:])) + 1)
    if len(stretches) > len(known) * 0.7:
        raise ValueError("its fixes jump about. If it holds several drives, keep one.")
    moves = [np.ptp(places[one], axis=0).max() > slack for one in stretches]
    main = max(range(len(stretches)), key=lambda n: len(stretches[n]) * (10 if moves[n] else 1))
    for way in 1, -1:
        last = stretches[main][::way][-1]
        for n in range(main + way, len(stretches) if way > 0 else -1, way):
            one = stretches[n][::way]
            if jumps(last, one[0]) and not (moves[n] and np.ptp(seconds[one]) > LASTING):
                wild[known[one]] = True
            else:
                last = one[-1]
    return wild


def course_held(
    seconds: Floats,
    latitude: Floats,
    longitude: Floats,
    heading: Floats,
    stopped: NDArray[np.bool_],
) -> Floats:
    """A receiver at rest writes 0 or noise, so give it the heading with which it last moved."""
    speeds = np.linalg.norm(steps_of(latitude, longitude), axis=1) / np.diff(seconds).clip(0.01)
    resting = stopped | (np.fmin([*speeds, np.nan], [np.nan, *speeds]) < AT_REST)
    if not (moving := ~resting & np.isfinite(heading)).any():
        return np.where(stopped & (heading == 0), np.nan, heading)
    return np.where(resting, heading[last_moving(moving)], heading)
