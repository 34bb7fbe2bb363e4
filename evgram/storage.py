"""Model files: a NumPy zip archive of arrays and one JSON text. Loading runs no code from it."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Frame, Mass
from evgram.files import check_arrays, reading, staged

T = TypeVar("T")

FORMAT = 3  # docs/architecture.md says what each adds
_TEXT = "model.json"


def flatten(value: Any, kinds: Mapping[str, type]) -> tuple[str, dict[str, NDArray[Any]]]:
    """A tree of tuples, mappings, arrays, mass functions and the dataclasses in `kinds`, as JSON
    and the arrays that it names."""
    names = {kind: name for name, kind in kinds.items()}
    arrays: dict[str, NDArray[Any]] = {}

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
        if type(item) not in names:
            raise TypeError(
                f"A model file holds no code, so it cannot hold a {type(item).__name__}. "
                "Save the model without that source, and add it again after loading."
            )
        return {names[type(item)]: {f.name: encode(getattr(item, f.name)) for f in fields(item)}}

    return json.dumps({"format": FORMAT, "content": encode(value)}, ensure_ascii=False), arrays


def save(path: Path, value: Any, kinds: Mapping[str, type]) -> None:
    text, arrays = flatten(value, kinds)
    with staged(path) as scratch:
        with scratch.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)
        with zipfile.ZipFile(scratch, "a") as archive:
            archive.writestr(zipfile.ZipInfo(_TEXT), text, zipfile.ZIP_DEFLATED)


def load(path: Path, expected: type[T], kinds: Mapping[str, type]) -> T:
    """Read what `save` wrote."""

    def decode(item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(decode, item))
        if not isinstance(item, dict):
            return item
        ((kind, body),) = item.items()
        if kind == "array":
            return archive[body]
        if kind == "mass":
            frame = Frame(body["frame"])
            return Mass.from_bits(frame, {frame.bits(labels): m for labels, m in body["focal"]})
        members = {key: decode(member) for key, member in body.items()}
        return members if kind == "mapping" else kinds[kind](**members)

    with reading(path, "an evgram model"), path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is truncated, or some other kind of file.")
        check_arrays(path)
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        header = json.loads(bytes(archive[_TEXT]))
        if header["format"] > FORMAT:
            raise ValueError(
                f"it has format {header['format']}, from a newer evgram; this one reads up to "
                f"{FORMAT}. Upgrade evgram."
            )
        if not isinstance(value := decode(header["content"]), expected):
            raise ValueError(f"it holds a {type(value).__name__}.")
        return value
