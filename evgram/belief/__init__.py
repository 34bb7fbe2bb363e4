"""Belief functions. This package knows nothing of images. Read `mass` and `rules` first."""

from evgram.belief.batch import Batch, Consonant, Discount, MassBatch, OneAgainstAll
from evgram.belief.checks import Floats, FocalLimitError, TotalConflictError, check_limit
from evgram.belief.frame import Coarsening, Frame, ProductFrame, Refinement, Subset
from evgram.belief.learn import estimate, fit_reliability, generalised_bayes
from evgram.belief.mass import Mass
from evgram.belief.network import Network
from evgram.belief.rules import combine

__all__ = ["Batch", "Consonant", "Floats", "Mass", "MassBatch", "Network", "OneAgainstAll"]
__all__ += ["Coarsening", "Frame", "ProductFrame", "Refinement"]
__all__ += ["combine", "estimate", "fit_reliability", "generalised_bayes"]
__all__ += ["FocalLimitError", "TotalConflictError"]
