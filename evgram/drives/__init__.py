"""Whole drives: evidence from nearby frames, lasting ids, and the street from above."""

from evgram.drives.changes import Change
from evgram.drives.survey import Survey

__all__ = ["Change", "Survey"]
