"""Each frame's pose: from a stated fix, from its EXIF tags, or from a track by its time."""

import re
import warnings
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from evgram.maps.times import Times, find_timestamp, read_time_list, read_times
from evgram.maps.trackfiles import degrees, read_fixes
from evgram.scene import Pose
from evgram.scene.images import read_exif
from evgram.scene.video import VideoFrame

SLACK = 1.0  # seconds past either end of a track in which a frame still gets a pose
PHONE_COVARIANCE = (25, 0, 0), (0, 25, 0), (0, 0, 0.0076)  # 5 m and 5°

Frames = Mapping[str, Path | VideoFrame]
Options = dict[str, Any]  # the files and settings that `load` takes, with None where not given


def find_poses(frames: Frames, step: int, options: Options) -> Sequence[Pose | None]:
    """The pose of each frame that `step` selects, or None where it cannot be known."""
    chosen = [*frames.values()][::step]
    if options["track"] and options["gps"]:
        raise ValueError("Give --gps or --track, and not both.")
    if options["track"]:
        return _on_track(_times(frames, options), step, options)
    if options["start"] or options["clock_offset"] is not None:
        name = next(x for x in ("clock_offset", "start") if options[x] is not None)
        raise ValueError(f"--{name.replace('_', '-')} is for matching frames to a --track.")
    if options["gps"]:
        if len(frames) > 1 or len(options["gps"]) != 3:
            raise ValueError("--gps is one image's latitude, longitude and heading; see --track.")
        cells = (str(value).strip(",; ") for value in options["gps"])
        return [_fix(*map(degrees, cells, ["NS", "EW", ""]))]
    if not options["map"]:
        return [None] * len(chosen)
    poses = [_exif_pose(frame) if isinstance(frame, Path) else None for frame in chosen]
    if not any(poses):
        raise ValueError(
            "--map needs a pose. Give --track, or --gps LAT LON HEADING. The images' own EXIF "
            "tags will do only if they hold a direction too."
        )
    _warn_of_missing(poses, "have no valid position and direction in their EXIF tags")
    return poses


def find_seconds(frames: Frames, step: int, options: Options) -> Sequence[float | None]:
    """When each frame that `step` selects was taken, or None if the frames have no times."""
    try:
        return _times(frames, options).seconds[::step].tolist()
    except ValueError:
        if options["times"] or options["fps"] is not None:
            raise
        return [None] * len([*frames][::step])


def _fix(latitude: float, longitude: float, heading: float) -> Pose:
    return Pose(latitude, longitude, float(np.radians(90 - heading)), PHONE_COVARIANCE)


def _exif_pose(path: Path) -> Pose | None:
    """None if the photograph is damaged, or its camera had no fix, and wrote zeros or said so."""
    try:
        tags = read_exif(path)
        letters = {name: str(value).strip("\0 ").upper() for name, value in tags.items()}
        latitude, longitude = (
            float(np.array(tags[name], float) @ [1, 1 / 60, 1 / 3600])
            * sides[letters[f"{name}Ref"]]
            for name, sides in [
                ("GPSLatitude", {"N": 1, "S": -1}),
                ("GPSLongitude", {"E": 1, "W": -1}),
            ]
        )
        heading = float(tags["GPSImgDirection"])
    except KeyError, ValueError:
        return None
    sound = abs(latitude) <= 90 and abs(longitude) <= 180 and np.isfinite(heading)
    if not sound or latitude == longitude == 0 or letters.get("GPSStatus") == "V":
        return None
    if letters.get("GPSImgDirectionRef") == "M":
        year = re.match(
            r"20\d\d", letters.get("GPSDateStamp") or letters.get("DateTimeOriginal", "")
        )
        heading += _declination(latitude, longitude, int(year[0]) if year else date.today().year)
    return _fix(latitude, longitude, heading)


def _declination(latitude: float, longitude: float, year: int) -> float:
    """The degrees by which magnetic north lies east of true north, by the World Magnetic Model."""
    from pygeomag import GeoMag

    model = GeoMag(base_year=min(max(year, 2010), 2029))  # the years of the models that it has
    return model.calculate(latitude, longitude, 0, year + 0.5, allow_date_outside_lifespan=True).d


def _warn_of_missing(poses: Sequence[Pose | None], why: str) -> None:
    if lacking := sum(pose is None for pose in poses):
        warnings.warn(f"{lacking} of {len(poses)} frames {why}, and get no map.", stacklevel=6)


def _on_track(times: Times, step: int, options: Options) -> list[Pose | None]:
    track, clock = read_fixes(path := str(options["track"]))
    if not np.isfinite(offset := options["clock_offset"] or 0):
        raise ValueError(f"--clock-offset is a number of seconds; got {offset}.")
    lag, length = times.after(clock), clock.seconds[-1]
    seconds = times.seconds[::step] + lag + offset
    covered = (seconds >= -SLACK) & (seconds <= length + SLACK)
    # A camera's clock is often local time, and on a long track the wrong hour would fit too.
    clocks = "count" not in (times.kind, clock.kind) and times.zoned != clock.zoned
    other_hour = any(0 <= seconds[0] + shift <= length for shift in (-3600, 3600))
    if not covered.any() or (clocks and other_hour and options["clock_offset"] is None):
        fit = "may match another hour of" if covered.any() else "lie outside"
        raise ValueError(
            f"The frames {fit} {path}: they start {lag + offset:,.1f} s after its first "
            f"fix, and it lasts {length:,.1f} s. Give the seconds to add to the frames' clock as "
            "--clock-offset: 0 for UTC, or -3600 if it is an hour ahead."
        )
    found = iter(track.at(seconds[covered]))
    poses = [next(found) if inside else None for inside in covered]
    _warn_of_missing(poses, f"lie outside the times of {path}")
    return poses


def _times(frames: Frames, options: Options) -> Times:
    """The frames' times, from the first there is of a list, a rate, a video, EXIF or names."""
    first = next(iter(frames.values()))
    if options["times"]:
        if options["fps"] or options["start"]:
            raise ValueError("--times gives each frame's time, so leave out --fps and --start.")
        return read_time_list(Path(options["times"]).expanduser(), [*frames])
    if (fps := options["fps"]) is not None:
        if not 0 < fps < np.inf:
            raise ValueError(f"--fps is the frames a second, above 0; got {fps}.")
        times = Times(_frame_numbers([*frames]) / fps)
    elif isinstance(first, VideoFrame):
        times = Times(np.array([frame.seconds for frame in frames.values()]))  # type: ignore[union-attr]
    else:
        times = _times_in_files(frames)
    start = options["start"] or (isinstance(first, VideoFrame) and find_timestamp(first.path.stem))
    return read_times([start])._replace(seconds=times.seconds) if start else times


def _frame_numbers(names: Sequence[str]) -> Any:
    """Number frames by the last number in their names if it rises, so that gaps are kept."""
    found = [re.search(r"(\d{1,9})\D*$", name) for name in names]
    numbers = np.array([int(number[1]) if number else 0 for number in found])
    counted = (np.diff(numbers) > 0).all() and not find_timestamp(names[0])
    return numbers - numbers[0] if counted and not _unix_time(names[0]) else np.arange(len(names))


def _unix_time(name: str) -> str | None:
    found = re.search(r"(?<!\d)1\d{9}(\.\d+|\d{3}|\d{6}|\d{9})?(?!\d)", name)
    return found[0] if found else None


def _times_in_files(frames: Frames) -> Times:
    def exif_time(path: Any) -> str | None:
        tags = {name: str(value).strip("\0 ") for name, value in read_exif(path).items()}
        if not (stamp := find_timestamp(tags.get("DateTimeOriginal", ""))):
            return None
        return f"{stamp}.{tags.get('SubsecTimeOriginal') or 0}{tags.get('OffsetTimeOriginal', '')}"

    ways = map(exif_time, frames.values()), map(find_timestamp, frames), map(_unix_time, frames)
    for way in ways:
        stamps = [*iter(way.__next__, None)]  # up to the first frame that has none
        if len(stamps) == len(frames) == len(set(stamps)):
            return read_times(stamps)
    raise ValueError(
        "The frames have no times of their own, each distinct, in their EXIF tags or names. To "
        "match them to the track, give --fps, with --start if need be, or list them in --times."
    )
