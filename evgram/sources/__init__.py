"""Sources of evidence about each segment, and their fusion."""

from evgram.belief.discount import Discount
from evgram.sources.base import Fusion, FusionReader, Reading, Source
from evgram.sources.external import Detection, Detector, Segmenter

__all__ = [
    "Detection",
    "Detector",
    "Discount",
    "Fusion",
    "FusionReader",
    "Reading",
    "Segmenter",
    "Source",
]
