"""Belief functions. This package knows nothing of images. Read `mass` and `rules` first."""

from evgram.belief.batch import Batch, Consonant, MassBatch, OneAgainstAll
from evgram.belief.checks import Floats, FocalLimitError, TotalConflictError
from evgram.belief.frame import Coarsening, Frame, ProductFrame, Refinement
from evgram.belief.learn import estimate, fit_reliability, generalised_bayes
from evgram.belief.mass import Mass
from evgram.belief.network import Network
from evgram.belief.rules import combine

__all__ = [
    "Batch",
    "Coarsening",
    "Consonant",
    "Floats",
    "FocalLimitError",
    "Frame",
    "Mass",
    "MassBatch",
    "Network",
    "OneAgainstAll",
    "ProductFrame",
    "Refinement",
    "TotalConflictError",
    "combine",
    "estimate",
    "fit_reliability",
    "generalised_bayes",
]
