"""Sources of evidence about each segment, and their local fusion."""

from evgram.sources.detector import Detection, Detector
from evgram.sources.fusion import Discount, Source
from evgram.sources.segmenter import Segmenter

__all__ = ["SOURCE_SETS", "Detection", "Detector", "Discount", "Segmenter", "Source"]

_GROUND, _TEXTURE = ("stereo", "lidar", "horizon"), ("lbp", "gabor", "sift")
SOURCE_SETS = {
    "paper": (*_GROUND, *_TEXTURE),
    "default": (*_GROUND, *_TEXTURE, "position", "geometry"),
    "deep": (*_GROUND, "lbp", "geometry", "deep"),  # beside DINOv2, the others add nothing
}
