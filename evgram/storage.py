"""Model files: a NumPy zip archive of arrays and one JSON text. Loading runs no code from it."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evgram._cache import digest
from evgram.baselines import CRF, StackedMachine
from evgram.belief import Frame, Mass
from evgram.files import check_arrays, reading, staged
from evgram.grammar import Grammar, Rule, Weights
from evgram.grammar.rules import from_format_1
from evgram.grammar.symbols import Whole
from evgram.model import Inherited, Model
from evgram.networks import Perceptrons
from evgram.scene import Class, Classes
from evgram.sources.base import Discount, Frequency, Unnamed
from evgram.sources.context import ContextNetwork
from evgram.sources.deep import Deep
from evgram.sources.ground import Horizon, LidarGround, Places, StereoGround
from evgram.sources.learned import Learned
from evgram.sources.map import MapSource

FORMAT = 4
SHIPPED = Path(__file__).parent / "models"
TEXT = "model.json"

# All that a file may hold. These names, and the names of the classes' fields, are the format.
KINDS: dict[str, type] = {
    "model": Model,
    "grammar": Grammar,
    "classes": Classes,
    "class": Class,
    "rule": Rule,
    "weights": Weights,
    "discount": Discount,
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
    "whole": Whole,
    "unnamed": Unnamed,
}


def save(model: Model, path: str | Path) -> None:
    text, arrays = _encode(model)
    with staged(Path(path).expanduser()) as scratch:
        with scratch.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)
        with zipfile.ZipFile(scratch, "a") as archive:
            archive.writestr(zipfile.ZipInfo(TEXT), text, zipfile.ZIP_DEFLATED)


def load(name: str | Path) -> Model:
    """Read a shipped model by its name, or a file that `save` wrote."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.npz"))}
    path = shipped.get(name.lower() if isinstance(name, str) else "", Path(name).expanduser())
    if not path.exists() and str(name).lower() == "blank":
        raise ValueError("The model blank needs classes. Make it by `Model.blank(classes)`.")
    if not path.exists():
        raise FileNotFoundError(f"{name}: no such model file. Shipped: {', '.join(shipped)}.")
    with reading(path, "an evgram model"), path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is truncated, or some other kind of file.")
        check_arrays(path)
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        header = json.loads(bytes(archive[TEXT]))
        if header["format"] > FORMAT:
            raise ValueError(
                f"it has format {header['format']}, from a newer evgram; this one reads up to "
                f"{FORMAT}. Upgrade evgram."
            )
        if not isinstance(model := _decode(header["content"], archive, header["format"]), Model):
            raise ValueError(f"it holds a {type(model).__name__}.")
        return model


def fingerprint(model: Model) -> str:
    """A hash of all that `save` would write."""
    text, arrays = _encode(model)
    return digest(text, [(x.dtype.str, x.shape, x.tobytes()) for x in arrays.values()])


def _encode(model: Model) -> tuple[str, dict[str, NDArray[Any]]]:
    """The model as JSON, and the arrays that the JSON names."""
    names = {kind: name for name, kind in KINDS.items()}
    arrays: dict[str, NDArray[Any]] = {}

    def name_of(item: Any) -> str:
        if type(item) not in names:
            raise TypeError(
                f"A model file holds no code, so it cannot hold your {type(item).__name__}. "
                "Save the model without it, and add it again after loading."
            )
        return names[type(item)]

    def encode(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        if item is None or isinstance(item, str | int | float):
            return item
        if isinstance(item, tuple | list):
            return [encode(member) for member in item]
        if isinstance(item, Mapping):
            return {"mapping": {key: encode(member) for key, member in item.items()}}
        if isinstance(item, np.ndarray):
            arrays[key := f"array{len(arrays)}"] = item
            return {"array": key}
        if isinstance(item, Mass):
            focal = [[item.frame.members(bits), mass] for bits, mass in item.focal.items()]
            return {"mass": {"frame": item.frame.labels, "focal": focal}}
        return {name_of(item): {f.name: encode(getattr(item, f.name)) for f in fields(item)}}

    return json.dumps({"format": FORMAT, "content": encode(model)}, ensure_ascii=False), arrays


def _decode(item: Any, arrays: Mapping[str, Any], version: int) -> Any:
    if isinstance(item, list):
        return tuple(_decode(member, arrays, version) for member in item)
    if not isinstance(item, dict):
        return item
    ((kind, body),) = item.items()
    if kind == "array":
        return arrays[body]
    if kind == "mass":
        frame = Frame(body["frame"])
        return Mass.from_bits(frame, {frame.bits(labels): m for labels, m in body["focal"]})
    members = {key: _decode(member, arrays, version) for key, member in body.items()}
    if kind == "mapping":
        return members
    return _from_format_3(kind, members) if version < FORMAT else KINDS[kind](**members)


def _from_format_3(kind: str, members: dict[str, Any]) -> Any:
    """There, each reader and baseline was a field of its own, and each rule counted once."""
    if kind == "model":
        readers, baselines = (
            {name: part for name in names if (part := members.pop(name, None))}
            for names in [("classifier", "map"), ("stacked", "crf", "stochastic")]
        )
        members |= {"readers": tuple(readers.values()), "baselines": baselines}
    return from_format_1(Rule(**members)) if kind == "rule" else KINDS[kind](**members)
