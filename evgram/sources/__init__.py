"""Sources of evidence about each segment, and their fusion."""

from evgram.belief import Discount
from evgram.sources.base import FREQUENCY, Fusion, FusionReader, Reading, Source
from evgram.sources.external import Detection, Detector, Segmenter

__all__ = ["Discount", "Fusion", "FusionReader", "Reading", "Source"]
__all__ += ["Detection", "Detector", "Segmenter"]
