"""Sources of evidence about each segment, and their local fusion."""

from evgram.sources.fusion import Discount, Source

__all__ = ["SOURCE_SETS", "Discount", "Source"]

_PAPER = "stereo", "lidar", "horizon", "lbp", "gabor", "sift"
SOURCE_SETS = {"paper": _PAPER, "default": (*_PAPER, "position", "geometry")}
