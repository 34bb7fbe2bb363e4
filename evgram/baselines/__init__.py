"""Other ways to label a scene, to compare the grammar and the map source with."""

from evgram.baselines.crf import CRF
from evgram.baselines.stacked import Hierarchy, StackedMachine
from evgram.baselines.zhou import Integrations

__all__ = ["CRF", "Hierarchy", "Integrations", "StackedMachine"]
