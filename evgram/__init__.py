"""Street scenes, belief functions and evidential grammars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evgram import datasets, drives, probes, teaching, viz, widgets, workbench
    from evgram.belief import *
    from evgram.belief.classifier import EvidentialClassifier, FusionClassifier
    from evgram.belief.estimators import EvidentialKNN, PrototypeClassifier
    from evgram.model import Model
    from evgram.parse import Parse

_MODULES = "datasets", "drives", "probes", "teaching", "viz", "widgets", "workbench"
_BELIEF = """Coarsening FocalLimitError Frame Mass MassBatch Network ProductFrame Refinement
TotalConflictError combine estimate fit_reliability generalised_bayes"""
_HOMES = {"Model": "model", "Parse": "parse"}
_HOMES |= dict.fromkeys(["EvidentialClassifier", "FusionClassifier"], "belief.classifier")
_HOMES |= dict.fromkeys(["EvidentialKNN", "PrototypeClassifier"], "belief.estimators")
_HOMES |= dict.fromkeys(_BELIEF.split(), "belief")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    """Load each layer on first use, so that belief functions and `--help` start quickly."""
    if name in (*_MODULES, "belief"):
        return import_module(f"evgram.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'evgram' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"evgram.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
