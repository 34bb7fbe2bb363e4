"""Street scenes, belief functions and evidential grammars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evgram.belief import (
    Frame,
    Mass,
    MassBatch,
    Network,
    ProductFrame,
    TotalConflictError,
    combine,
    estimate,
)

if TYPE_CHECKING:
    from evgram import datasets
    from evgram.model import Model

__all__ = [
    "Frame",
    "Mass",
    "MassBatch",
    "Model",
    "Network",
    "ProductFrame",
    "TotalConflictError",
    "combine",
    "datasets",
    "estimate",
]


def __getattr__(name: str) -> Any:
    """Load the image layers on first use, so that belief functions alone import quickly."""
    if name == "Model":
        return import_module("evgram.model").Model
    if name == "datasets":
        return import_module("evgram.datasets")
    raise AttributeError(f"module 'evgram' has no attribute {name!r}")
