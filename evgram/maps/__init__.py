"""OpenStreetMap around a camera: reading it, finding the pose in it, and projecting it.

The modules `osm`, `trackfiles` and `times` read files, and `overpass` downloads.
"""

from evgram.maps.osm import read_osm
from evgram.maps.overpass import MapDownloadError, box_of, download
from evgram.maps.projection import LAYERS, blurred, project
from evgram.maps.track import Track
from evgram.maps.trackfiles import read_track
from evgram.scene.streetmap import StreetMap

__all__ = ["MapDownloadError", "StreetMap", "Track", "download", "read_osm", "read_track"]
__all__ += ["LAYERS", "blurred", "box_of", "project"]
