"""What the names in camera files mean: our own, KITTI's, Cityscapes', OpenCV's, ROS's and more."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from evgram.belief import Floats
from evgram.files import reading
from evgram.scene.camera import Camera, Lens, scale_camera
from evgram.scene.fields import Fields
from evgram.scene.scene import MIN_SIDE
from evgram.text import MAX_LIST, read_text
from evgram.titles import DEGREES, METRES, PIXELS, Quantity, factors

FROM_VEHICLE = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])  # (ahead, left, up) to (x, y, z)

_UP = factors({"up upward upwards": 1, "down downward downwards": -1})
_LEFT = factors({"left leftward": 1, "right rightward": -1})
_AXES = factors({"ahead forward left up": 1})
NAMES = {
    "size": Quantity("size, image size, resolution, s rect 02", PIXELS),
    "width": Quantity("width, image width, w", PIXELS),
    "image height": Quantity("image height, h", PIXELS),
    "focal": Quantity("focal, f, focal length", PIXELS),
    "fov": Quantity("fov, hfov, field of view", DEGREES, factors({"horizontal h": 1})),
    "vertical fov": Quantity("fov, vfov, field of view", DEGREES, factors({"vertical v": 1})),
    "diagonal fov": Quantity("fov, dfov, field of view", DEGREES, factors({"diagonal diag d": 1})),
    "centre": Quantity("centre, center, principal point", PIXELS),
    "cx": Quantity("cx, u0", PIXELS),
    "cy": Quantity("cy, v0", PIXELS),
    "matrix": Quantity("matrix, intrinsic matrix, k, mtx, m1, camera matrix 1"),
    "projection": Quantity("projection matrix, p"),
    "distortion": Quantity(
        "distortion, distortion coefficients, distortion coeffs, dist coeffs, dist coeffs 1, "
        "dist, d, d1"
    ),
    "model": Quantity("model, distortion model, lens, type"),
    "height": Quantity("height", METRES, factors({"mounting mount above over the road ground": 1})),
    "lidar": Quantity("lidar, tr velo to cam, tr velo cam, tr", METRES, _AXES),
    "offset": Quantity("offset", METRES, _AXES),
    "unit": Quantity("unit, units"),
    **{name: Quantity(name, PIXELS) for name in ("fx", "fy", "intrinsics")},
    **{name: Quantity(name, METRES) for name in ("baseline", "ahead", "left")},
    **{name: Quantity(name, DEGREES, _UP) for name in ("tilt", "pitch")},
    **{name: Quantity(name, DEGREES, _LEFT) for name in ("pan", "yaw")},
    "roll": Quantity("roll", DEGREES),
    **{
        name: Quantity(name) for name in ["fisheye", "k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2"]
    },
}
FOVS = "fov", "diagonal fov", "vertical fov"
# One of these shows that a calibration tool wrote the file, so unknown names are tolerated.
TOOL_NAMES = {"matrix", "projection", "intrinsics", "p rect 02", "p3"}
TOOL_SECTIONS = {"extrinsic", "intrinsics", "Camera", "Camera1"}
OTHER_SECTIONS = {"header", "roi", "board", "camera2", "viewer"}
MOUNTING = {"tilt", "pitch", "pan", "yaw", "roll", "mounting"}  # a tool writes none of these words
REMARKS = {"name", "camera name", "serial", "id", "date", "version", "fps", "rms", "error", "note"}
_IS_MATRIX = r"\W*(?:[^\s,;]+[\s,;]+){8,}.*"


@dataclass(frozen=True, eq=False)
class Calibration:
    """What a camera file says. `camera_for` completes it with an image's size."""

    name: str
    camera: Camera  # `fov` and `centred`, if set, override its focal length and its centre
    size: tuple[float, float] | None = None  # columns and rows of the images that it was made for
    fov: tuple[str, float] | None = None  # one of `FOVS`, and its radians
    centred: bool = False
    stereo: bool = True  # whether it gives a baseline
    camera_from_lidar: Floats | None = None  # (3, 4)
    projection: Floats | None = None  # (3, 4): what the camera is once it is rectified

    def of_pair(self) -> Calibration:
        """The calibration for a stereo pair or its disparity, which are rectified."""
        if not self.stereo:
            raise ValueError(f"{self.name}: stereo needs a line `baseline = …`, in metres.")
        if self.projection is None or not self.projection[0, 0]:
            return self
        fx, fy, *centre = self.projection[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()
        camera = replace(self.camera, focal=fx, aspect=fy / fx, centre=(*centre,), lens=None)
        return replace(self, camera=camera)

    def camera_for(self, shape: tuple[int, ...]) -> Camera:
        """The camera of an image of these rows and columns, which may be a scaled copy."""
        (rows, columns), camera = shape[:2], self.camera
        width, height = self.size or (columns, rows)
        if abs(height * columns / width - rows) > 1.5:
            raise ValueError(
                f"{self.name} is for images of {width:g}×{height:g}, and this one is "
                f"{columns}×{rows}: cropped, turned, or from another camera."
            )
        if self.centred:
            camera = replace(camera, centre=((width - 1) / 2, (height - 1) / 2))
        if self.fov:
            across = dict(zip(FOVS, (width, np.hypot(width, height), height), strict=True))
            edge = np.array([[np.tan(self.fov[1] / 2), 0, 1]])
            half = replace(camera, focal=1, centre=(0, 0)).project(edge)[0, 0]
            if np.isnan(half):
                raise ValueError(f"{self.name}: its lens does not reach that fov. Give the focal.")
            camera = replace(camera, focal=float(across[self.fov[0]] / 2 / half))
        (u, v), slack = np.divide(camera.centre, (width, height)) - 0.5, 0.5 if self.size else 0.12
        if abs(u) > slack or abs(v) > max(slack, 0.3):
            raise ValueError(
                f"{self.name}: the centre {camera.centre} is far from the middle of this "
                f"{columns}×{rows} image. Give the `size` of the images that it was made for."
            )
        if not 0.04 < camera.focal / width < 12 or not 0.5 <= camera.aspect <= 2:
            raise ValueError(
                f"{self.name}: focal lengths of {camera.focal:g} and "
                f"{camera.focal * camera.aspect:g} do not fit an image {width:g} pixels wide. Give "
                "them in pixels, with no thousands separator, or give the `fov` in degrees."
            )
        return camera if width == columns else scale_camera(camera, columns / width)

    def from_lidar(self, points: Floats) -> Floats:
        """Move a scan's points (n, 3) from the LiDAR's frame to the camera's."""
        if (transform := self.camera_from_lidar) is None:
            raise ValueError(
                f"{self.name}: a scan needs KITTI's calib_velo_to_cam.txt beside it, or a line "
                "`lidar = …` with the sensor's metres ahead of, left of and above the camera."
            )
        return points @ transform[:, :3].T + transform[:, 3]


def read_calibration(source: str | Path) -> Calibration:
    """Read a file, the folder of a KITTI day, or a text such as "fov=70, height=1.4"."""
    if isinstance(source, str) and "=" in source and not Path(source[:200]).exists():
        with reading(repr(source), "a camera"):
            return _interpret("The camera", _fields(source.replace(";", "\n")))
    path = Path(source).expanduser()
    path = path / "calib_cam_to_cam.txt" if path.is_dir() else path
    with reading(path, "a camera file"):
        fields = _fields(read_text(path, MAX_LIST), path.suffix.lower())
        if "p rect 02" not in fields:
            return _interpret(str(path), fields)
    lidar, imu = (_rigid(path.with_name(f"calib_{x}.txt")) for x in ("velo_to_cam", "imu_to_velo"))
    with reading(path, "a camera file"):
        lidar = None if lidar is None else fields.matrix("r rect 00", 3, 3) @ lidar
        left, right = (fields.matrix(f"p rect 0{n}", 3, 4) for n in (2, 3))
        camera, lidar = _kitti(left, right, lidar)
        if lidar is not None and imu is not None:
            from_imu = lidar @ np.vstack([imu, [0, 0, 0, 1]])
            ahead, aside, _ = np.linalg.solve(from_imu[:, :3], -from_imu[:, 3]).tolist()
            pan = float(np.arctan2(from_imu[2, 1], from_imu[2, 0]))
            camera = replace(camera, offset=(ahead, aside), pan=pan)
        return Calibration(str(path), camera, _size(fields), camera_from_lidar=lidar)


def _fields(text: str, suffix: str = "") -> Fields:
    return Fields(text, suffix, NAMES, OTHER_SECTIONS)


def _rigid(path: Path) -> Floats | None:
    if not path.exists():
        return None
    with reading(path, "a KITTI calibration"):
        fields = Fields(read_text(path, MAX_LIST), "", {})
        return np.hstack([fields.matrix("r", 3, 3), fields.matrix("t", 3, 1)])


def _kitti(left: Floats, right: Floats, lidar: Floats | None) -> tuple[Camera, Floats | None]:
    """KITTI's left colour camera from two projections, and the LiDAR's transform moved to it."""
    focal, u, v = left[[0, 0, 1], [0, 2, 2]].tolist()
    if focal <= 0 or left[0, 3] <= right[0, 3]:
        raise ValueError("its cameras 2 and 3 are not a left and a right camera.")
    if lidar is not None:
        lidar = lidar + np.outer(np.linalg.solve(left[:, :3], left[:, 3]), [0, 0, 0, 1])
    return Camera(focal, (u, v), float(left[0, 3] - right[0, 3]) / focal), lidar


def _interpret(name: str, fields: Fields) -> Calibration:
    size, projection = _size(fields), None
    lidar: Floats | None
    if "p3" in fields:  # KITTI's object, odometry and tracking sets
        rotations = (fields.matrix(x, 3, 3) for x in ("r0 rect", "r rect") if x in fields)
        rectify = next(rotations, np.eye(3))
        lidar = rectify @ fields.matrix("lidar", 3, 4) if "lidar" in fields else None
        camera, lidar = _kitti(fields.matrix("p2", 3, 4), fields.matrix("p3", 3, 4), lidar)
        camera, fov, centred = _mounted(camera, fields), None, False
        fields.pop("p1", None)
    else:
        # OpenCV's names for a pair's matrices are those of single numbers too.
        for old, new in ("k1", "matrix"), ("p1", "projection"):
            fields.move(old, new, _IS_MATRIX)
        for old in "k2", "p2", "focal", "image height":
            fields.move(old, "note", _IS_MATRIX)
        projection = fields.matrix("projection", 3, 4) if "projection" in fields else None
        camera, fov, centred = _optics(fields, projection)
        lidar = _lidar(fields, camera := _mounted(camera, fields))
    for word in fields.words("unit").split():
        if (METRES | DEGREES | PIXELS).get(word) != 1:
            raise ValueError(f"its unit {word!r} must stand beside each value, as in 140 cm.")
    by_tool = fields.keys() & TOOL_NAMES or fields.sections & TOOL_SECTIONS
    fields.check_all_read(REMARKS, MOUNTING if by_tool else None)
    stereo = "baseline" in fields or "p3" in fields
    return Calibration(name, camera, size, fov, centred, stereo, lidar, projection)


def _size(fields: Fields) -> tuple[float, float] | None:
    if "width" in fields and "image height" not in fields:  # a large `height` then means rows
        fields.move("height", "image height", r"\W*([2-9]\d|\d{3,})([.,]0*)?\W*")
    size = fields.pair("size", "width", "image height")
    if size and min(size) < MIN_SIDE:
        raise ValueError(f"its size {size} is not an image's columns and rows.")
    return size


def _optics(
    fields: Fields, projection: Floats | None
) -> tuple[Camera, tuple[str, float] | None, bool]:
    """The camera, the field of view if no focal length is given, and whether no centre is."""
    centre, fov = fields.pair("centre", "cx", "cy"), None
    fovs = [(name, fields.number(name, 0)) for name in FOVS if name in fields]
    if "matrix" in fields or (projection is not None and "fx" not in fields):
        matrix = fields.matrix("matrix", 3, 3) if "matrix" in fields else np.array(projection)
        fx, _, cx, below, fy, cy, *bottom = matrix[:, :3].ravel().tolist()
        if below or bottom != [0, 0, 1]:
            raise ValueError("its camera matrix must run row by row, and end in 0 0 1.")
        centre = cx, cy
    elif "intrinsics" in fields and "fx" not in fields:
        fx, fy, cx, cy = fields.numbers("intrinsics", 4)
        centre = cx, cy
    elif "fx" in fields or "focal" in fields:  # which is more exact than a fov
        given = fields.numbers("fx" if "fx" in fields else "focal", 1, 2)
        fx, fy = given[0], fields.number("fy", given[-1])
    elif fovs:
        (axis, angle), fx, fy = fovs[0], 1.0, 1.0
        if not 5 <= angle < 170:
            raise ValueError(f"its {axis} is {angle:g}; give 5 to 170 degrees.")
        fov = axis, float(np.radians(angle))
    else:
        fields.check_all_read(NAMES.keys() | REMARKS, FOVS)
        raise ValueError("it needs a line `focal = …` in pixels, or `fov = …` in degrees.")
    if min(fx, fy) <= 0:
        raise ValueError("its focal length must be above 0.")
    baseline = fields.number("baseline", 0.5)
    if not 0 < baseline < 3:
        raise ValueError(f"its baseline is {baseline:g}; give metres, or a unit as in 12 cm.")
    camera = Camera(fx, centre or (0, 0), baseline, aspect=fy / fx, lens=_lens(fields))
    return camera, fov, centre is None


def _lens(fields: Fields) -> Lens | None:
    model = fields.words("model") + " " + fields.words("fisheye model")
    fisheye = "fisheye" in fields or bool(re.search("fisheye|equi|kannala|^ 1$", model))
    if re.search(r"omni|double sphere|eucm|\b(ds|fov)\b", model):
        raise ValueError(f"its lens is {model.strip()}. Use OpenCV's usual or fisheye model.")
    if "fisheye" in fields and re.search(r"^(true|yes|false|no|0|1|)$", fields.words("fisheye")):
        fisheye = fields.words("fisheye") not in ("false", "no", "0")
    elif "fisheye" in fields:
        return Lens(tuple(fields.numbers("fisheye", 4)), fisheye=True)
    if "distortion" in fields and fields.words("distortion") not in ("", "none"):
        values = fields.numbers("distortion", 4, 5, 8, 12, 14)
    else:
        names = "k1 k2 k3 k4" if fisheye else "k1 k2 p1 p2 k3 k4 k5 k6"
        values = [fields.number(name, 0) for name in names.split()]
    kept = 4 if fisheye else 8
    if any(values[kept:]):
        raise ValueError(f"its lens has more than the {kept} coefficients that evgram uses.")
    return Lens(tuple(values[:kept]), fisheye) if fisheye or any(values) else None


def _mounted(camera: Camera, fields: Fields) -> Camera:
    if fields.sections >= {"extrinsic", "intrinsic"} and "z" in fields:
        # Cityscapes: metres and radians on the vehicle's axes, where a pitch points down.
        names = "x", "y", "z", "yaw", "pitch", "roll"
        ahead, left, height, pan, down, roll = (fields.number(n, 0) for n in names)
        return replace(camera, height=height, offset=(ahead, left), pan=pan, tilt=-down, roll=roll)
    for theirs, ours, way in ("pitch", "tilt", _UP), ("yaw", "pan", _LEFT):
        if theirs in fields and ours not in fields:
            if not all(one.title.qualifiers.keys() & way.keys() for one in fields[theirs]):
                raise ValueError(f"a {theirs} may count either way. Write `{theirs} ({min(way)})`.")
            fields[ours] = fields.pop(theirs)
    angles = {name: fields.number(name, 0) for name in ("pan", "tilt", "roll")}
    height = fields.number("height", camera.height)
    if not 0 < height < 20 or max(abs(angles["tilt"]), abs(angles["roll"])) > 45:
        raise ValueError(
            "the height is in metres above the road, and the tilt and roll up to 45 degrees; "
            f"got {height:g}, {angles['tilt']:g} and {angles['roll']:g}."
        )
    ahead, left = (fields.number(name, 0) for name in ("ahead", "left"))
    if "offset" in fields:
        ahead, left = fields.numbers("offset", 2)
    pan, tilt, roll = np.radians([*angles.values()]).tolist()
    return replace(camera, height=height, offset=(ahead, left), pan=pan, tilt=tilt, roll=roll)


def _lidar(fields: Fields, camera: Camera) -> Floats | None:
    """The LiDAR's transform, from a matrix or from the position of a level sensor."""
    if "lidar" not in fields:
        return None
    if len(values := fields.numbers("lidar", 3, 12, 16)) == 3:
        cos, sin = np.cos(camera.pan), np.sin(camera.pan)
        turn = camera.levelling.T @ FROM_VEHICLE @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]
        return np.column_stack([turn, turn @ values])
    matrix = np.reshape(values, (-1, 4))
    turn = matrix[:3, :3]
    if not np.allclose(turn @ turn.T, np.eye(3), atol=0.02) or matrix[3:, :3].any():
        raise ValueError("its `lidar` must be a rotation and a translation, row by row.")
    return matrix[:3]
