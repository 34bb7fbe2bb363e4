"""Experiments that train models and then compare them."""

from evgram.studies.ablations import ablate
from evgram.studies.benchmark import cross_validate
from evgram.studies.claims import check_claims
from evgram.studies.map_results import MapStudy
from evgram.studies.maps import study_folds, study_maps

__all__ = [
    "MapStudy",
    "ablate",
    "check_claims",
    "cross_validate",
    "study_folds",
    "study_maps",
]
