"""The source `deep`: a frozen DINOv2, and small decoders of our own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evgram.belief import Consonant, Floats
from evgram.scene import Classes, Segments

if TYPE_CHECKING:
    from evgram.sources.dinov2 import Backbone

DEEP = "deep"  # its name as a source
BACKBONE = "facebook/dinov2-small"


def load_backbone(name: str | Path) -> Backbone:
    if not (find_spec("torch") and find_spec("transformers")):
        raise ModuleNotFoundError(
            "The source 'deep' needs torch and transformers. Install evgram's extra: "
            'python -m pip install ".[deep]"'
        )
    from evgram.sources.dinov2 import Backbone

    return Backbone.load(locate(name))


def locate(backbone: str | Path) -> str:
    """A folder's absolute path, or else the name as it is."""
    folder = Path(backbone).expanduser()
    return str(folder.resolve() if folder.is_dir() else backbone)


@dataclass(frozen=True, eq=False)
class Deep:
    """The mean of its decoders' probabilities on balanced classes, as a consonant mass function."""

    backbone: str  # a name on the Hugging Face Hub, or a folder
    fingerprint: str  # of the backbone that the decoders were trained on
    decoders: tuple[Mapping[str, Floats], ...] = field(repr=False)
    shares: Floats = field(repr=False)  # (decoders, classes) of the cells that each was trained on
    name: str = DEEP

    def evidence(self, segments: Segments, classes: Classes) -> Consonant:
        backbone = load_backbone(self.backbone)
        from evgram.sources.dinov2 import Decoder

        if backbone.fingerprint != self.fingerprint:
            raise ValueError(
                f"{self.backbone} has other weights than the DINOv2 that this model was trained "
                "on. Name that one as the backbone, or train again."
            )
        tokens = backbone.tokens(image := segments.scene.image)
        cells = np.dstack([Decoder.of(one).probabilities(tokens, image) for one in self.decoders])
        balanced = segments.mean(cells).reshape(-1, *self.shares.shape) / self.shares
        contour = (balanced / balanced.sum(axis=2, keepdims=True)).mean(axis=1)
        return Consonant(classes.frame, contour / contour.max(axis=1, keepdims=True))
