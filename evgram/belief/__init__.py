"""Belief functions. This package knows nothing of images."""

from evgram.belief.batch import Batch, Consonant, MassBatch, OneAgainstAll
from evgram.belief.estimation import estimate
from evgram.belief.evidence import Floats, TotalConflictError
from evgram.belief.frame import Frame, ProductFrame
from evgram.belief.mass import Mass, combine
from evgram.belief.network import Network

__all__ = [
    "Batch",
    "Consonant",
    "Floats",
    "Frame",
    "Mass",
    "MassBatch",
    "Network",
    "OneAgainstAll",
    "ProductFrame",
    "TotalConflictError",
    "combine",
    "estimate",
]
