"""Files of arrays and one JSON text, in a NumPy zip archive. Reading one runs no code from it.

The text is a tree of the records, such as dataclasses, that the caller lists by name.
"""

import io
import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Frame, Mass
from evgram.files import check_packed, reading, staged

Members = dict[str, Any]


@dataclass(frozen=True)
class Format:
    """A kind of file. The names in `kinds`, and those of their members, are the format."""

    what: str  # such as "model"
    version: int
    kinds: Mapping[str, type]  # all that a file may hold
    build: Callable[[str, Members, int], Any]  # a record from its kind, members and version
    members: Callable[[Any], Members]  # of a record
    cure: str  # for a record of another kind

    def encode(self, content: Any) -> tuple[str, dict[str, NDArray[Any]]]:
        """The content as JSON, and the arrays that the JSON names. Each is written once."""
        names = {kind: name for name, kind in self.kinds.items()}
        arrays: dict[str, NDArray[Any]] = {}
        keys: dict[object, str] = {}  # by an array's content, which alone decides what is written

        def encode(item: Any) -> Any:
            if isinstance(item, np.generic):
                return item.item()
            if item is None or isinstance(item, str | int | float):
                return item
            if type(item) in names:
                return {names[type(item)]: {k: encode(x) for k, x in self.members(item).items()}}
            if isinstance(item, tuple | list):
                return [encode(member) for member in item]
            if isinstance(item, Mapping):
                return {"mapping": {key: encode(member) for key, member in item.items()}}
            if isinstance(item, np.ndarray):
                stored = item.dtype.str, item.shape, item.tobytes()
                arrays[key := keys.setdefault(stored, f"array{len(arrays)}")] = item
                return {"array": key}
            if isinstance(item, Mass):
                focal = [[item.frame.members(bits), mass] for bits, mass in item.focal.items()]
                return {"mass": {"frame": item.frame.labels, "focal": focal}}
            raise TypeError(
                f"A {self.what} file holds no code, so it cannot hold your "
                f"{type(item).__name__}. {self.cure}"
            )

        header = {"format": self.version, "content": encode(content)}
        return json.dumps(header, ensure_ascii=False), arrays

    def pack(self, content: Any) -> bytes:
        text, arrays = self.encode(content)
        np.savez_compressed(file := io.BytesIO(), allow_pickle=False, **arrays)
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr(zipfile.ZipInfo(f"{self.what}.json"), text, zipfile.ZIP_DEFLATED)
        return file.getvalue()

    def write(self, content: Any, path: str | Path) -> None:
        """Write a file, whole or not at all."""
        with staged(Path(path).expanduser()) as scratch:
            scratch.write_bytes(self.pack(content))

    def read(self, path: Path) -> Any:
        with reading(path, f"an evgram {self.what}"), path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is truncated, or some other kind of file.")
            check_packed(path)
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            if (text := f"{self.what}.json") not in archive:
                raise ValueError(f"it lacks {text}, so it holds something else.")
            header = json.loads(bytes(archive[text]))
            if header["format"] > self.version:
                raise ValueError(
                    f"it has format {header['format']}, from a newer evgram; this one reads up to "
                    f"{self.version}. Upgrade evgram."
                )
            content = self._decode(header["content"], dict(archive), header["format"])
            if not isinstance(content, self.kinds[self.what]):
                raise ValueError(f"it holds a {type(content).__name__}.")
            return content

    def _decode(self, item: Any, arrays: Mapping[str, Any], version: int) -> Any:
        if isinstance(item, list):
            return tuple(self._decode(member, arrays, version) for member in item)
        if not isinstance(item, dict):
            return item
        ((kind, body),) = item.items()
        if kind == "array":
            return arrays[body]
        if kind == "mass":
            frame = Frame(body["frame"])
            return Mass.from_bits(frame, {frame.bits(labels): m for labels, m in body["focal"]})
        members = {key: self._decode(member, arrays, version) for key, member in body.items()}
        return members if kind == "mapping" else self.build(kind, members, version)


def members_of(record: Any) -> Members:
    """The fields of a dataclass or a named tuple."""
    names = [one.name for one in fields(record)] if is_dataclass(record) else record._fields
    return {name: getattr(record, name) for name in names}
