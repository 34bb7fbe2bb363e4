"""Model files, and the migrations of their earlier formats."""

from pathlib import Path
from typing import Any

import numpy as np

from evgram._cache import digest
from evgram.archive import Format, Members, members_of
from evgram.baselines import CRF, StackedMachine
from evgram.belief.prototypes import Reach
from evgram.grammar import Grammar, Rule, Weights
from evgram.grammar.rules import from_format_1
from evgram.grammar.symbols import Whole
from evgram.model import Inherited, Model
from evgram.networks import Perceptrons
from evgram.scene import Class, Classes
from evgram.sources.base import Discount, Frequency, Unnamed
from evgram.sources.confidence import Confidence
from evgram.sources.context import ContextNetwork
from evgram.sources.deep import Deep
from evgram.sources.familiar import Prototypes
from evgram.sources.ground import Horizon, LidarGround, Places, StereoGround
from evgram.sources.learned import Learned
from evgram.sources.map import MapSource
from evgram.sources.taught import Taught

SHIPPED = Path(__file__).parent / "models"

OF_GRAMMARS: dict[str, type] = {
    "grammar": Grammar,
    "classes": Classes,
    "class": Class,
    "rule": Rule,
    "whole": Whole,
    "weights": Weights,
    "discount": Discount,
    "confidence": Confidence,
}
KINDS: dict[str, type] = OF_GRAMMARS | {
    "model": Model,
    "classifier": ContextNetwork,
    "learned": Learned,
    "frequency": Frequency,
    "stereo": StereoGround,
    "lidar": LidarGround,
    "horizon": Horizon,
    "map": MapSource,
    "perceptrons": Perceptrons,
    "stacked": StackedMachine,
    "crf": CRF,
    "deep": Deep,
    "inherited": Inherited,
    "places": Places,
    "unnamed": Unnamed,
    "prototypes": Prototypes,
    "reach": Reach,
    "taught": Taught,
}


def save(model: Model, path: str | Path) -> None:
    MODEL.write(model, path)


def load(name: str | Path) -> Model:
    """Read a shipped model by its name, or a file that `save` wrote."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.npz"))}
    path = shipped.get(name.lower() if isinstance(name, str) else "", Path(name).expanduser())
    if not path.exists() and str(name).lower() == "blank":
        raise ValueError("The model blank needs classes. Make it by `Model.blank(classes)`.")
    if not path.exists():
        raise FileNotFoundError(f"{name}: no such model file. Shipped: {', '.join(shipped)}.")
    return MODEL.read(path)


def fingerprint(model: Model) -> str:
    """A hash of all that `save` would write."""
    text, arrays = MODEL.encode(model)
    return digest(text, [(x.dtype.str, x.shape, x.tobytes()) for x in arrays.values()])


def _build(kind: str, members: Members, version: int) -> Any:
    if kind == "deep" and version < 5:
        members["decoders"] = tuple(map(_decoder_of_format_4, members["decoders"]))
    return _from_format_3(kind, members) if version < 4 else KINDS[kind](**members)


def _decoder_of_format_4(layers: Members) -> Members:
    """There, `smooth` held `blend` too, and the wider layers were missing. Zeros add nothing."""
    fine, layers = len(layers["colour.bias"]), dict(layers)
    for part in "weight", "bias":
        layers[f"blend.{part}"], layers[f"smooth.{part}"] = np.split(
            layers[f"smooth.{part}"], [fine]
        )
        layers[f"wider.{part}"] = layers[f"widest.{part}"] = np.zeros_like(layers[f"around.{part}"])
    return layers


def _from_format_3(kind: str, members: Members) -> Any:
    """There, each reader and baseline was a field of its own, and each rule counted once."""
    if kind == "model":
        readers, baselines = (
            {name: part for name in names if (part := members.pop(name, None))}
            for names in [("classifier", "map"), ("stacked", "crf", "stochastic")]
        )
        members |= {"readers": tuple(readers.values()), "baselines": baselines}
    return from_format_1(Rule(**members)) if kind == "rule" else KINDS[kind](**members)


_CURE = "Save `model.without(name)`, and add it again after loading."
MODEL = Format("model", 7, KINDS, _build, members_of, _CURE)
