"""One UTM zone, as the plane in which a map and a drive are measured."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyproj

from evgram.belief import Floats
from evgram.scene import Pose


@dataclass(frozen=True)
class Grid:
    """Eastings and northings in metres. Points past the zone's edge stay in the same plane."""

    epsg: int

    @classmethod
    def at(cls, *, latitude: float, longitude: float) -> Grid:
        return cls((32601 if latitude >= 0 else 32701) + int((longitude + 180) % 360 // 6))

    @classmethod
    def amid(cls, *, latitude: Floats, longitude: Floats) -> Grid:
        """The zone at the middle of these places, or any zone if there are none."""
        if not len(latitude):
            return cls.at(latitude=0, longitude=0)
        west, east = longitude.min(), longitude.max()
        middle = (west + east) / 2 if east - west < 180 else east  # across the date line
        return cls.at(latitude=(latitude.min() + latitude.max()) / 2, longitude=middle)

    def to_plane(self, *, latitude: Any, longitude: Any) -> Floats:
        """Degrees of WGS 84 to (..., 2)."""
        return np.stack(_projection(self.epsg)(longitude, latitude), axis=-1)

    def to_degrees(self, points: Floats) -> tuple[Any, Any]:
        """Points (..., 2) to their latitudes and longitudes."""
        return _projection(self.epsg)(points[..., 0], points[..., 1], inverse=True)[::-1]

    def convergence(self, *, latitude: Any, longitude: Any) -> Any:
        """What a yaw from true east gains on the grid's axes, in radians."""
        factors = _projection(self.epsg).get_factors(longitude, latitude)
        return np.radians(factors.meridian_convergence)

    def place(self, pose: Pose) -> Floats:
        """A pose's easting, northing and yaw on the grid."""
        where = {"latitude": pose.latitude, "longitude": pose.longitude}
        return np.append(self.to_plane(**where), pose.yaw + self.convergence(**where))

    def pose(self, place: Floats, covariance: Floats) -> Pose:
        """The inverse of `place`."""
        latitude, longitude = map(float, self.to_degrees(place[:2]))
        yaw = place[2] - self.convergence(latitude=latitude, longitude=longitude)
        return Pose(latitude, longitude, float(yaw), tuple(map(tuple, covariance.tolist())))


@cache
def _projection(epsg: int) -> pyproj.Proj:
    return pyproj.Proj(f"EPSG:{epsg}")
