"""Street scenes, belief functions and evidential grammars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evgram import datasets, probes, viz, widgets, workbench
    from evgram.belief import (
        Coarsening,
        FocalLimitError,
        Frame,
        Mass,
        MassBatch,
        Network,
        ProductFrame,
        Refinement,
        TotalConflictError,
        combine,
        estimate,
        fit_reliability,
        generalised_bayes,
    )
    from evgram.belief.classifier import EvidentialClassifier
    from evgram.model import Model

__all__ = [
    "Coarsening",
    "EvidentialClassifier",
    "FocalLimitError",
    "Frame",
    "Mass",
    "MassBatch",
    "Model",
    "Network",
    "ProductFrame",
    "Refinement",
    "TotalConflictError",
    "combine",
    "datasets",
    "estimate",
    "fit_reliability",
    "generalised_bayes",
    "probes",
    "viz",
    "widgets",
    "workbench",
]

_MODULES = {"Model": "evgram.model", "EvidentialClassifier": "evgram.belief.classifier"}


def __getattr__(name: str) -> Any:
    """Load each layer on first use, so that belief functions and `--help` start quickly."""
    if name in ("belief", "datasets", "probes", "viz", "widgets", "workbench"):
        return import_module(f"evgram.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'evgram' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_MODULES.get(name, "evgram.belief")), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
