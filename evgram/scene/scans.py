"""Reading LiDAR scans."""

import io
import re
from pathlib import Path

import numpy as np

from evgram.belief import Floats
from evgram.files import check_bytes, reading
from evgram.text import MAX_TABLE, UNITS, by_line, find_table, number, read_text

SCAN_TYPES = {".bin", ".npy", ".pcd", ".ply", ".csv", ".txt", ".xyz"}
FARTHEST = 300.0  # metres: a scan mostly beyond this has the wrong unit or origin

_PLY = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_PLY |= {"float": "f4", "double": "f8"}  # PLY's other type names are the same as NumPy's


def read_scan(path: Path) -> Floats:
    """Read a scan's finite points (n, 3), in metres, on the sensor's own axes."""
    with reading(path, "a LiDAR scan"):
        check_bytes(path.stat().st_size, MAX_TABLE)
        match path.suffix.lower():
            case ".npy":
                points = np.load(path, allow_pickle=False)
            case ".pcd" | ".ply" as suffix:
                points = (_read_pcd if suffix == ".pcd" else _read_ply)(path.read_bytes())
            case ".csv" | ".txt" | ".xyz":
                points = _read_rows(read_text(path, errors="replace"))
            case _:  # nuScenes adds each point's ring to KITTI's four values
                points = _read_floats(path, 5 if path.name.lower().endswith(".pcd.bin") else 4)
        if not points.size:
            return np.zeros((0, 3))
        if points.ndim != 2 or not 3 <= points.shape[1] <= 16:
            raise ValueError(f"its shape is {points.shape}, not (points, 3) or a few columns more.")
        points = points[np.isfinite(points[:, :3]).all(axis=1), :3]
        if np.sum(np.abs(points).max(axis=1) > FARTHEST) > len(points) / 2:
            raise ValueError(f"most points are over {FARTHEST:g} away. Give metres.")
        return points


def _read_floats(path: Path, width: int) -> Floats:
    if (size := path.stat().st_size) % (4 * width):
        raise ValueError(f"its {size} bytes are not a whole number of {4 * width}-byte points.")
    points = np.fromfile(path, "<f4").reshape(-1, width)
    if np.sum(points[:, 3] < 0) > len(points) / 20:
        raise ValueError("it is not rows of x, y, z and reflectance in float32. Save it as .npy.")
    return points


def _read_rows(text: str) -> Floats:
    """Read the columns titled x, y and z, or else the first three."""
    if table := find_table(text, {axis: [axis] for axis in "xyz"}, "xyz"):
        if any(UNITS["length"].get(table.unit(axis)) != 1 for axis in "xyz"):
            raise ValueError(f"its columns are {table.header}. Give metres.")
        places = [table.columns[axis] for axis in "xyz"]
        rows = {line: [row[at] for at in places] for line, row in table.rows.items()}
    else:
        separator = r"\s*;\s*" if ";" in text else r"\s*,\s*|\s+" if "." in text else r",?\s+"
        lines = enumerate(map(str.strip, text.split("\n")), 1)
        rows = {line: re.split(separator, row)[:3] for line, row in lines if row.strip(";,")}
    return np.array(by_line(_point, rows))


def _point(cells: list[str]) -> list[float]:
    if len(cells) < 3:
        raise ValueError("it needs x, y and z.")
    return [np.nan if cell.lower() == "nan" else number(cell) for cell in cells]


def _read_pcd(content: bytes) -> Floats:
    if not (end := re.search(rb"^DATA +(\w+)\r?\n", content[:10_000], re.MULTILINE)):
        raise ValueError("its header has no DATA line.")
    lines = map(str.split, content[: end.start()].decode("latin-1").splitlines())
    header = {words[0]: words[1:] for words in lines if words}
    counts = map(int, header.get("COUNT", "1" * len(header["FIELDS"])))
    columns = zip(header["FIELDS"], header["TYPE"], header["SIZE"], counts, strict=True)
    fields = [(name, f"<{kind.lower()}{size}") for name, kind, size, n in columns for _ in range(n)]
    return _points(content[end.end() :], fields, int(header["POINTS"][0]), end[1].decode())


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
