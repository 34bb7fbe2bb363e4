"""Questions to ask of one parse. The widgets draw their answers."""

from evgram.probes.explanation import Explanation, explain
from evgram.probes.focal import Cut, FocalLimit
from evgram.probes.prior import Prior, PriorMix, pooled_curve

__all__ = ["Cut", "Explanation", "FocalLimit", "Prior", "PriorMix", "explain", "pooled_curve"]
