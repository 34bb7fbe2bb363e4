"""Reading LiDAR scans."""

import io
import re
from pathlib import Path

import numpy as np

from evgram.belief import Floats
from evgram.files import check_bytes, reading, report
from evgram.tables import by_line, find_table
from evgram.text import MAX_TABLE, number, read_text
from evgram.titles import METRES, Quantity

SCAN_TYPES = {".bin", ".npy", ".pcd", ".ply", ".csv", ".txt", ".xyz"}
FARTHEST = 300.0  # metres: a scan mostly beyond this has the wrong unit or origin

_PLY = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_PLY |= {"float": "f4", "double": "f8"}  # PLY's other type names are the same as NumPy's


def read_scan(path: Path) -> Floats:
    """Read a scan's returns (n, 3), in metres, on the sensor's own axes. NaN or 0 is no return."""
    with reading(path, "a LiDAR scan"):
        check_bytes(path.stat().st_size, MAX_TABLE)
        match path.suffix.lower():
            case ".npy":
                points = np.load(path, allow_pickle=False)
            case ".pcd" | ".ply" as suffix:
                points = (_read_pcd if suffix == ".pcd" else _read_ply)(path.read_bytes())
            case ".csv" | ".txt" | ".xyz":
                points = _read_rows(read_text(path), dropped := dict[str, int]())
                report(path, dropped)
            case _:  # nuScenes adds each point's ring to KITTI's four values
                points = _read_floats(path, 5 if path.name.lower().endswith(".pcd.bin") else 4)
        if not points.size:
            return np.zeros((0, 3))
        if points.ndim != 2 or not 3 <= points.shape[1] <= 16:
            raise ValueError(f"its shape is {points.shape}, not (points, 3) or a few columns more.")
        x, y, z = np.abs(points[:, :3].T)
        reach = np.maximum(np.maximum(x, y), z)
        points = points[returned := np.isfinite(reach) & (reach > 0), :3]
        if np.sum(reach[returned] > FARTHEST) > len(points) / 2:
            raise ValueError(f"most points are over {FARTHEST:g} away. Give metres.")
        return points


def _read_floats(path: Path, width: int) -> Floats:
    if (size := path.stat().st_size) % (4 * width):
        raise ValueError(f"its {size} bytes are not a whole number of {4 * width}-byte points.")
    points = np.fromfile(path, "<f4").reshape(-1, width)
    if np.sum(points[:, 3] < 0) > len(points) / 20:
        raise ValueError("it is not rows of x, y, z and reflectance in float32. Save it as .npy.")
    return points


def _read_rows(text: str, dropped: dict[str, int]) -> Floats:
    """Read the columns titled x, y and z, or else the first three."""
    if table := find_table(text, {axis: Quantity(axis, METRES) for axis in "xyz"}, "xyz"):
        points = (table := table.with_units()).read(_point, *"xyz", dropped=dropped)
        return np.reshape([*points.values()], (-1, 3)) * [*map(table.factor, "xyz")]
    separator = r"\s*;\s*" if ";" in text else r"\s*,\s*|\s+" if "." in text else r",?\s+"
    rows = {
        at: row for at, row in enumerate(map(str.strip, text.split("\n")), 1) if row.strip(";,")
    }
    points = by_line(lambda row: _point(*[*re.split(separator, row), "", ""][:3]), rows, dropped)
    return np.array([*points.values()])


def _point(*cells: str) -> list[float]:
    return [np.nan if cell.lower() == "nan" else number(cell) for cell in cells]


def _read_pcd(content: bytes) -> Floats:
    if not (end := re.search(rb"^DATA +(\w+)\r?\n", content[:10_000], re.MULTILINE)):
        raise ValueError("its header has no DATA line.")
    lines = map(str.split, content[: end.start()].decode("latin-1").splitlines())
    header = {words[0]: words[1:] for words in lines if words}
    counts = map(int, header.get("COUNT", "1" * len(header["FIELDS"])))
    columns = zip(header["FIELDS"], header["TYPE"], header["SIZE"], counts, strict=True)
    fields = [(name, f"<{kind.lower()}{size}") for name, kind, size, n in columns for _ in range(n)]
    body, count = content[end.end() :], int(header["POINTS"][0])
    if end[1] == b"binary_compressed":  # after two sizes, the fields follow one another whole
        import lzf

        ends = count * np.cumsum([0, *(np.dtype(code).itemsize for _, code in fields)])
        check_bytes(size := int(ends[-1]), MAX_TABLE)
        packed = body[8:][: int.from_bytes(body[:4], "little")]
        if len(body := (packed and lzf.decompress(packed, size)) or b"") < size:
            raise ValueError("it is truncated.")
        places = dict(zip(fields, ends.tolist(), strict=False))
        found = {name: np.frombuffer(body, code, count, at) for (name, code), at in places.items()}
        return np.column_stack([found[axis] for axis in "xyz"])
    return _points(body, fields, count, end[1].decode())


def _read_ply(content: bytes) -> Floats:
    if not (end := re.search(rb"^end_header\r?\n", content[:10_000], re.MULTILINE)):
        raise ValueError("its header has no end.")
    top, vertices, *_ = re.split(r"\nelement ", content[: end.start()].decode("latin-1"))
    if not vertices.startswith("vertex"):
        raise ValueError("its first element is not the vertices.")
    order = ">" if "big_endian" in top else "<"
    listed = re.findall(r"property (\w+) (\S+)", vertices)
    fields = [(name, order + np.dtype(_PLY.get(kind, kind)).str[1:]) for kind, name in listed]
    kind = "ascii" if "format ascii" in top else "binary"
    return _points(content[end.end() :], fields, int(vertices.split()[1]), kind)


def _points(body: bytes, fields: list[tuple[str, str]], count: int, kind: str) -> Floats:
    """Read the fields x, y and z of `count` records, which are ascii or binary by `kind`."""
    names, records = [name for name, _ in fields], np.dtype([("", code) for _, code in fields])
    if kind not in ("ascii", "binary") or not {*"xyz"} <= {*names}:
        raise ValueError(f"it is {kind} with {names}; save it as ascii or binary, with x, y and z.")
    if not count:
        return np.zeros((0, 3))
    if kind == "ascii" and body.strip():
        rows = np.loadtxt(io.BytesIO(body), records, max_rows=min(count, len(body)), ndmin=1)
    else:
        rows = np.frombuffer(body, records, min(count, len(body) // records.itemsize))
    if len(rows) != count:
        raise ValueError(f"it is truncated: it holds {len(rows):,} of its {count:,} points.")
    return np.column_stack([rows[f"f{names.index(axis)}"] for axis in "xyz"])
