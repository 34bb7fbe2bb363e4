"""The experiments of the two papers, which train models and then compare them."""

from evgram.studies.bordes import ablate, check_claims, cross_validate
from evgram.studies.sets import study_rules
from evgram.studies.zhou import MapStudy, study_folds, study_maps

__all__ = [
    "MapStudy",
    "ablate",
    "check_claims",
    "cross_validate",
    "study_folds",
    "study_maps",
    "study_rules",
]
