"""Lenses, camera files, images and scans."""

import json

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

from evgram.scene import Camera, Lens
from evgram.scene.calibration import read_calibration
from evgram.scene.camera import unproject
from evgram.scene.images import read_disparity, read_indices, read_photograph
from evgram.scene.scans import read_scan

K = np.array([[900.5, 0, 640], [0, 910, 350], [0, 0, 1]])
D = -0.3, 0.1, 0.001, -0.002, -0.01
OPTICS = {"focal": 900.5, "centre": (640, 350), "baseline": 0.5, "aspect": 910 / 900.5}


@pytest.mark.parametrize(
    "lens", [Lens(D), Lens(D[:4]), Lens((*D, 0.2, 0.05, 0.01)), Lens((0.1, -0.05, 0.01, 0), True)]
)
def test_a_lens_projects_as_opencv_does_and_back(lens):
    camera, still = Camera(**OPTICS, lens=lens), np.zeros(3)
    points = np.random.default_rng(0).uniform([-8, -4, 9], [8, 4, 30], (200, 3))
    project = cv2.fisheye.projectPoints if lens.fisheye else cv2.projectPoints
    pixels = project(points[None], still, still, K, np.array(lens.coefficients))[0].reshape(-1, 2)
    assert camera.project(points) == pytest.approx(pixels, abs=1e-8)
    assert unproject(camera, pixels, points[:, 2]) == pytest.approx(points, abs=1e-4)


def test_a_lens_does_not_fold_points_from_outside_into_the_image():
    camera = Camera(**OPTICS, lens=Lens((-0.4, 0, 0, 0)))  # r (1 − 0.4 r²) is 0 again at 1.58
    assert np.isnan(camera.project(np.array([[1.58, 0, 1]]))).all()
    assert np.isfinite(camera.rays(np.array([[0.0, 0], [1279, 719]]))).all()


def camera_in(tmp_path, text, shape=(720, 1280)):
    (path := tmp_path / "camera.txt").write_bytes(text.encode())
    return read_calibration(path).camera_for(shape)


def numbers(camera):
    lens = (*camera.lens.coefficients, 0, 0, 0, 0)[:8] if camera.lens else ()
    mounting = camera.height, *camera.offset, camera.pan, camera.tilt, camera.roll
    return [camera.focal, camera.aspect, *camera.centre, *mounting, *lens]


@pytest.mark.parametrize(
    "text",
    [
        "size = 1280 720\nfocal = 900.5 910\ncentre = 640 350\n"
        "distortion = -0.3 0.1 0.001 -0.002 -0.01\nheight = 1.4\noffset = 1.5 -0.2\ntilt = 3\n",
        "\ufeffMy Dashcam 2024\r\n\r\nName;Value\r\nFX;900,5\r\nFY;910\r\n;;\r\nCenter;640;350\r\n"
        "Distortion;-0,3;0,1;0,001;-0,002;-0,01\r\nHeight (cm);140\r\nOffset;1,5;−0,2\r\nTilt;3°",
        'fx,"900,5"\nfy,910\ncx,640\ncy,350\nk1,-3e-1\nk2,.1\np1,1E-3\np2,-0.002\nk3,-0.01\n'
        "height,1.4 m\nahead,150 cm\nleft,-0.2\ntilt_rad,0.05235987755982988\n",
        "fx;fy;cx;cy;k1;k2;p1;p2;k3;height;ahead;left;tilt\n"
        "900,5;910;640;350;-0,3;0,1;0,001;-0,002;-0,01;1,4;1,5;-0,2;3\n",
        '{"image": {"width": 1280, "height": 720}, "K": [[900.5,0,640],[0,910,350],[0,0,1]], '
        '"dist": [-0.3, 0.1, 0.001, -0.002, -0.01], "name": "Café 3", '
        '"mounting": {"height": 1.4, "offset": [1.5, -0.2], "tilt": 3}}',
        "[lens]\nsize = '2560x1440'  # twice these\nfocal = [1801, 1820]\ncentre = 1280,5 700,5\n"
        "distortion = -0,3, 0,1, 0,001, -0,002, -0,01\n[mounting]\nheight: 1,4\ntilt 3 deg\n"
        "offset:\n  - 1.5\n  - -0.2\n",
    ],
)
def test_a_camera_file_as_people_write_it(tmp_path, text):
    known = Camera(**OPTICS, height=1.4, offset=(1.5, -0.2), tilt=np.radians(3), lens=Lens(D))
    assert numbers(camera_in(tmp_path, text)) == pytest.approx(numbers(known))


@pytest.mark.parametrize("name", ["a.yml", "a.xml", "a.json"])
def test_opencvs_own_files(tmp_path, name):
    file = cv2.FileStorage(str(tmp_path / name), cv2.FILE_STORAGE_WRITE)
    values = {"calibration_time": "Tue 5 10:00", "image_width": 1280, "image_height": 720}
    values |= {"board_width": 9, "square_size": 0.03, "flags": 0, "camera_matrix": K}
    values |= {"distortion_coefficients": np.array([D]), "extrinsic_parameters": np.ones((3, 6))}
    for key, value in values.items():
        file.write(key, value)
    file.release()
    read = read_calibration(tmp_path / name).camera_for((720, 1280))
    assert numbers(read) == pytest.approx(numbers(Camera(**OPTICS, lens=Lens(D))))


def test_the_files_of_ros_kalibr_cityscapes_and_kittis_object_set(tmp_path):
    ros = (
        "image_width: 1280\nimage_height: 720\ncamera_name: front\ncamera_matrix:\n  rows: 3\n"
        f"  cols: 3\n  data: {K.ravel().tolist()}\ndistortion_model: plumb_bob\n"
        f"distortion_coefficients:\n  rows: 1\n  cols: 5\n  data: {[*D]}\n"
        f"projection_matrix:\n  rows: 3\n  cols: 4\n  data: {[1] * 12}\n"
    )
    assert camera_in(tmp_path, ros) == Camera(**OPTICS, lens=Lens(D))
    kalibr = (
        f"cam0:\n  cam_overlaps: []\n  camera_model: pinhole\n  distortion_coeffs: {[*D[:4]]}\n"
        "  distortion_model: equidistant\n  intrinsics: [900.5, 910, 640, 350]\n"
        "  resolution: [1280, 720]\n  rostopic: /cam0/image_raw\n"
    )
    assert camera_in(tmp_path, kalibr) == Camera(**OPTICS, lens=Lens(D[:4], fisheye=True))
    place = {"baseline": 0.5, "pitch": 0.04, "roll": 0, "x": 1.7, "y": 0.1, "yaw": -0.02, "z": 1.2}
    optics = {"fx": 900.5, "fy": 910, "u0": 640, "v0": 350}
    city = camera_in(tmp_path, json.dumps({"extrinsic": place, "intrinsic": optics}, indent=4))
    assert city == Camera(**OPTICS, height=1.2, offset=(1.7, 0.1), pan=-0.02, tilt=-0.04)

    rows = [f"P{n}: 700 0 600 {x} 0 700 180 0 0 0 1 0" for n, x in enumerate([0, -378, 42, -336])]
    rows += ["R0_rect: 1 0 0 0 1 0 0 0 1", "Tr_velo_to_cam: 0 -1 0 0 0 0 -1 -0.1 1 0 0 -0.3"]
    assert camera_in(tmp_path, "\n".join(rows), (375, 1242)) == Camera(700, (600, 180), 0.54)
    point = read_calibration(tmp_path / "camera.txt").from_lidar(np.array([[10.0, 2, -1]]))
    assert point[0] == pytest.approx([-1.94, 0.9, 9.7])


def test_a_camera_in_one_line():
    calibration = read_calibration("fov=90, tilt=30; lidar = -1 0 0,5")
    camera = calibration.camera_for((100, 200))
    assert (camera.focal, *camera.centre) == pytest.approx((100, 99.5, 49.5))
    level = calibration.from_lidar(np.array([[3.0, 1, -0.5]]))[0]  # 2 m ahead, at the same height
    assert level == pytest.approx([-1, 2 * np.sin(np.pi / 6), 2 * np.cos(np.pi / 6)])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs a line `focal"),
        ("focla = 900", "line 1.*Did you mean `focal`"),
        ("hieght = 1.2\nfocal = 900", "line 1.*Did you mean `height`"),
        ("focal = 900\nNeigung = 3", "line 2: `neigung` is not known"),
        ("focal = 900\ntilt_now = 3", "Did you mean `tilt`"),
        ("focal = 4.2 mm", "line 1.*in pixels"),
        ("focal = 4.2", "in pixels"),
        ("focal = 900\nk1 = 0.1 0.2", "`k1` takes 1 number; got"),
        ("focal = 1,200", "no thousands separator"),
        ("focal = 900\nfocal = 800", "lines 1 and 2"),
        ("focal = 900\nheight = 140", "in metres"),
        ("focal = 900\nheight =", "line 2"),
        ("focal = 900\ntilt,(3)", "line 2"),
        ("focal = 900\noffset = 1,5", "line 2: `offset` takes 2"),
        ("focal = 900\npitch = 3", "either way"),
        ("focal = 900\ncx = 640", "lacks 'cy'"),
        ("focal = 900\ncentre = 960 540", "Give the `size`"),
        ("focal = 900\nsize = 720 1280", "cropped, turned"),
        ("focal = 900\ndistortion = 0.1 0.2 0.3", "line 2"),
        ("focal = 900\ndistortion = 0.1 0 0 0\nk1 = 0.2", "clashes"),
        ("K = 900 0 0 0 900 0 640 360 1", "row by row"),
        ("focal = 900\nlidar = 1 1 1 1 1 1 1 1 1 1 1 1", "a rotation"),
        ("focal = 900\nbaseline = 120", "give metres"),
        ("focal = 900\nheight (hands) = 14", "'hands' is not understood"),
        ("focal = 900\nheight (cm) = 1.4 m", "both"),
        ("focal = 900\nheight = 5'3\"", "both"),
        ("focal = 900\nroll = 2 anticlockwise", "'anticlockwise' is not understood"),
        ("focal = 900\nheight = 14\nunits = inches", "unit 'inches'"),
        ('{"K": [900,0,640,0,900,360,0,0,1], "tilt_below_horizon": 5}', "Did you mean `tilt`"),
    ],
)
def test_a_doubtful_camera_file_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=f"camera.txt.*{cause}"):
        camera_in(tmp_path, text)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photographs_of_any_mode_read_as_upright_rgb(tmp_path, orientation):
    grey = np.arange(240, dtype=np.uint8).reshape(12, 20)
    exif = Image.Exif()
    exif[0x0112] = orientation
    turned = [np.rot90(x, k) for x, k in [(grey, 0), (grey[::-1], 2), (grey, 2), (grey[::-1], 0)]]
    stored = [*turned, grey.T, np.rot90(grey), np.rot90(grey, 2).T, np.rot90(grey, -1)][
        orientation - 1
    ]
    for mode in "L", "LA", "P", "RGBA", "CMYK":
        Image.fromarray(stored).convert(mode).save(tmp_path / f"{mode}.tif", exif=exif)
    for scale in 257, 16, 4:  # 16, 12 and 10 bits
        Image.fromarray(stored.astype(np.uint16) * scale).save(tmp_path / f"{scale}.png", exif=exif)
        cv2.imwrite(
            str(tmp_path / f"rgb {scale}.png"), np.dstack([grey.astype(np.uint16) * scale] * 3)
        )
    for path in tmp_path.iterdir():
        assert (read_photograph(path) == grey[..., None]).all(), path


def test_sixteen_bit_colour_keeps_its_channels(tmp_path):
    for name in "a.png", "a.tif":
        cv2.imwrite(str(tmp_path / name), np.full((4, 4, 3), [0, 2048, 4095], np.uint16))
        assert read_photograph(tmp_path / name)[0, 0].tolist() == [255, 128, 0]


def test_a_palette_image_gives_its_indices(tmp_path):
    image = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    image.putpalette([0, 0, 0, 128, 64, 128, 70, 70, 70])
    image.save(tmp_path / "labels.png")
    assert read_indices(tmp_path / "labels.png").tolist() == [[0, 1, 2]]


def test_disparity_in_each_format(tmp_path):
    pixels = np.array([[0, 1.5], [200.25, 3]], np.float32)
    np.save(tmp_path / "a.npy", pixels)
    for name in "a.pfm", "a.tif":
        cv2.imwrite(str(tmp_path / name), pixels)
    cv2.imwrite(str(tmp_path / "a.png"), (256 * pixels).astype(np.uint16))
    for path in tmp_path.iterdir():
        assert np.array_equal(read_disparity(path), [[np.nan, 1.5], [200.25, 3]], True), path


POINTS = np.array([[10.5, -2, -1.5], [4, 0.25, 3]], "<f4")
ROWS = np.column_stack([POINTS, [0.5, 0.1]]).astype("<f4")
PCD = "# v0.7\nFIELDS i x y z\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\nPOINTS 2\nDATA {}\n"
PLY = "ply\nformat {} 1.0\nelement vertex 2\n" + "".join(f"property float {x}\n" for x in "xyzi")
SCANS = {
    "a.bin": ROWS.tobytes(),
    "a.pcd.bin": np.column_stack([ROWS, [1, 2]]).astype("<f4").tobytes(),
    "a.pcd": PCD.format("binary").encode() + np.roll(ROWS, 1, 1).tobytes(),
    "b.pcd": PCD.format("ascii").encode() + b"0 10.5 -2 -1.5\n0 4 0.25 3\n",
    "a.ply": f"{PLY}end_header\n".format("binary_big_endian").encode()
    + ROWS.astype(">f4").tobytes(),
    "b.PLY": f"{PLY}element face 0\nend_header\n10.5 -2 -1.5 0\n4 .25 3 0\n".format(
        "ascii"
    ).encode(),
    "a.csv": b"A scan\r\nID;Z;X;Y\r\n1;-1,5;10,5;-2\r\n\r\n2;3;4;0,25\r\n",
    "a.xyz": b"10.5 -2 -1.5\nnan nan nan\n4 0.25 3\n",
}


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_in_each_format(tmp_path, name):
    (tmp_path / name).write_bytes(SCANS[name])
    assert (read_scan(tmp_path / name) == POINTS).all()


@pytest.mark.parametrize(
    ("read", "name", "content", "cause"),
    [
        (read_scan, "a.bin", b"x" * 20, "16-byte points"),
        (read_scan, "a.bin", np.tile(POINTS, (2, 1)).tobytes(), "not rows of x, y, z and"),
        (read_scan, "a.bin", (1000 * ROWS).tobytes(), "Give metres"),
        (read_scan, "a.csv", b"x [yd],y [yd],z [yd]\n30,2,-5", "'yd' is not understood"),
        (read_scan, "a.pcd", SCANS["a.pcd"][:-1], "truncated"),
        (read_scan, "a.pcd", PCD.format("binary_compressed").encode(), "truncated"),
        (read_photograph, "a.heic", b"no picture", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, read, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("fov = 70\ntilt (down) = 5\npan_right = 2", "fov = 70\ntilt = -5\npan = -2"),
        ("fov = 70\npitch = 5° downward\nyaw (left) = 2", "fov = 70\ntilt = -5\npan = 2"),
        ("fov = 70\nheight (in) = 50", "fov = 70\nheight = 1.27"),
        ('fov = 70\nheight = 50"', "fov = 70\nheight = 1.27"),
        ("fov = 70\nHeight above the road in cm: 127", "fov = 70\nheight = 1.27"),
        ("name,value,unit\nfov,70,deg\nheight,127,cm", "fov = 70\nheight = 1.27"),
        ("Value;Name;Source\n70;fov;the box\n1,27;height;tape", "fov = 70\nheight = 1.27"),
        ("FOV (diagonal): 90", f"focal = {np.hypot(640, 360)}"),
        ("fov = 90° vertical", "focal = 360"),
        ("dfov = 100\nhfov = 90\nvfov = 60", "focal = 640"),
        ('<camera><fov>70</fov><height unit="cm">127</height></camera>', "fov=70\nheight=1.27"),
        ('{"fov": 70, // wide\n "name": "#1",}\nheight = 1.27', "fov = 70\nheight = 1.27"),
        ("%YAML:1.0\nCamera.fx: 700.\nCamera.RGB: 1\nViewer.ViewpointF: 500", "focal = 700"),
    ],
)
def test_the_words_that_qualify_a_value_are_heeded(tmp_path, text, same):
    assert numbers(camera_in(tmp_path, text)) == pytest.approx(numbers(camera_in(tmp_path, same)))


def test_toml(tmp_path):
    (tmp_path / "a.toml").write_text('lens = {focal = 900}\n[mounting]\nheight = "140 cm"')
    camera = read_calibration(tmp_path / "a.toml").camera
    assert (camera.focal, camera.height) == pytest.approx((900, 1.4))


def test_a_rectified_pair_is_described_by_its_projection(tmp_path):
    projection = np.array([[850.0, 0, 630, 0], [0, 850, 355, 0], [0, 0, 1, 0]])
    file = cv2.FileStorage(str(tmp_path / "opencv.yml"), cv2.FILE_STORAGE_WRITE)
    values = {"M1": K, "D1": np.array([D]), "M2": 2 * K, "D2": np.ones((1, 5)), "F": K}
    for key, value in (values | {"P1": projection, "P2": projection + 1}).items():
        file.write(key, value)
    file.release()
    message = {"header": {"seq": 1}, "height": 720, "width": 1280, "d": [*D]}
    message |= {"k": K.ravel().tolist(), "p": projection.ravel().tolist()}
    (tmp_path / "ros.yml").write_text(yaml.dump(message | {"roi": {"height": 0, "width": 0}}))
    for path in tmp_path.iterdir():
        path.write_text(path.read_text() + "baseline = 50 cm")
        calibration = read_calibration(path)
        assert numbers(calibration.camera) == numbers(Camera(**OPTICS, lens=Lens(D)))
        assert calibration.of_pair().camera == Camera(850, (630, 355), 0.5)


def test_a_compressed_scan_a_scan_in_feet_and_points_that_are_no_returns(tmp_path):
    columns = np.roll(ROWS, 1, 1).T.tobytes()
    packed = bytes([len(columns) - 1]) + columns  # LZF's literal run
    sizes = len(packed).to_bytes(4, "little") + len(columns).to_bytes(4, "little")
    (tmp_path / "a.pcd").write_bytes(PCD.format("binary_compressed").encode() + sizes + packed)
    np.save(tmp_path / "a.npy", np.vstack([np.zeros((5, 3)), POINTS]))
    rows = "\n".join(",".join(map(str, row)) for row in POINTS / 0.3048)
    (tmp_path / "a.csv").write_text(f"X (ft),Y (ft),Z (ft)\n{rows}")
    for path in tmp_path.iterdir():
        assert read_scan(path) == pytest.approx(POINTS), path
