"""A user's photographs and drives, made from the synthetic street."""

import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

import evgram as eg
from evgram import maps
from evgram.cli import main
from evgram.datasets.street import Street
from evgram.scene import Camera, Segments
from evgram.scene.streetmap import Grid

GRID, NOON = Grid(32632), datetime(2024, 3, 5, 12)
FRAMES = range(8, 12)  # of the street, one a second

# A dashcam at 16:9 that looks up, with barrel distortion. Its GPS unit is 1.5 m behind it.
DASHCAM = "size = 960 540\nfocal = 720\ncentre = 475 275\ndistortion = -0.25 0.06 0.001 0\n"
DASHCAM += "height = 1.4\ntilt = 6\nroll = 2\noffset = 1.5 0\n"
PINHOLE = Camera(720, (570, 330), 0.5, 1.4, tilt=np.radians(6), roll=np.radians(2))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def dashcam():
    """Each frame's image and true labels. OpenCV bends them, so that our lens is checked too."""
    matrix, lens = np.array([[720, 0, 475], [0, 720, 275], [0, 0, 1.0]]), (-0.25, 0.06, 0.001, 0)
    pixels = np.dstack(np.meshgrid(np.arange(960.0), np.arange(540.0))).reshape(-1, 1, 2)
    rays = cv2.undistortPoints(pixels, matrix, np.array(lens)).reshape(540, 960, 2)
    source = (720 * rays + PINHOLE.centre).astype(np.float32)
    scenes = [Street(0, PINHOLE, (660, 1150)).scene(frame) for frame in FRAMES]
    return [
        (
            cv2.remap(scene.image, source, None, cv2.INTER_LINEAR),
            cv2.remap(scene.labels, source, None, cv2.INTER_NEAREST),
        )
        for scene in scenes
    ]


def unit_places():
    places = np.array([GRID.place(pose) for pose in Street().track(noisy=False)])
    places[:, :2] -= 1.5 * np.column_stack([np.cos(places[:, 2]), np.sin(places[:, 2])])
    return places


def write_gpx(path, seconds=1):
    points = "".join(
        f'<trkpt lat="{lat:.8f}" lon="{lon:.8f}">'
        f"<time>{(NOON + timedelta(seconds=n * seconds)).isoformat()}Z</time></trkpt>"
        for n, (lat, lon) in enumerate(zip(*GRID.to_degrees(unit_places()[:, :2]), strict=True))
    )
    Path(path).write_text(f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>")


def write_video(path, images, fps):
    codec = cv2.VideoWriter.fourcc(*("MJPG" if path.endswith("avi") else "mp4v"))
    writer = cv2.VideoWriter(path, codec, fps, images[0].shape[1::-1])
    for image in images:
        writer.write(image[..., ::-1])
    writer.release()


def assert_at(dataset, frames):
    found = np.array([GRID.place(scene.pose) for scene in dataset])
    assert np.abs(found - unit_places()[[*frames]]).max() < 0.4


def test_a_dashcams_folder_is_parsed_with_its_lens_mounting_track_and_map(dashcam, capsys, model):
    Path("drive").mkdir()
    for frame, (image, _) in zip(FRAMES, dashcam, strict=True):
        local = NOON + timedelta(hours=1, seconds=frame)
        Image.fromarray(image).save(f"drive/IMG_{local:%Y%m%d_%H%M%S}.png")
    Path("drive/camera.txt").write_text(DASHCAM)
    write_gpx("drive/track.gpx")
    Street().write_osm("drive/map.osm")
    command = ["parse", "drive", "--model", "street", "--jobs", "2", "--out", "out"]
    assert main(command) == 1
    assert "3,608.0 s after its first fix" in capsys.readouterr().err
    assert main([*command, "--clock-offset", "-3600"]) == 0
    labels = [np.array(Image.open(path)) for path in sorted(Path("out/labels").iterdir())]
    assert np.mean([a == truth for a, (_, truth) in zip(labels, dashcam, strict=True)]) > 0.85
    assert main([*command, "--clock-offset", "-3601"]) == 1
    assert "holds another run" in capsys.readouterr().err

    dataset = eg.datasets.load("drive", clock_offset=-3600)
    assert_at(dataset, FRAMES)
    scene, truth = dataset[1], dashcam[1][1]
    seen = maps.project(scene.map, scene.pose, scene.camera, scene.shape).layers
    for name in "road", "building":
        assert (
            np.mean(seen[truth == model.classes.frame.index(name)] == maps.LAYERS.index(name)) > 0.8
        )
    parse = model.parse(scene)
    assert model.map.reliability(parse.sighting) > 0.3
    sky = parse.paint(parse.sources["horizon"].pl("sky"))[truth == 0]
    road = parse.paint(parse.sources["horizon"].pl("road"))[truth == 2]
    assert min(sky.mean(), road.mean()) > 0.999


def test_a_dashcams_video_is_parsed_as_its_frames_are(dashcam, model):
    write_video("2024-03-05 12-00-08.avi", [image for image, _ in dashcam], fps=1)
    Path("dashcam.ini").write_text(DASHCAM)
    write_gpx("a.gpx")
    Street().write_osm("a.osm")
    files = ["--camera", "dashcam.ini", "--track", "a.gpx", "--map", "a.osm", "--model", "street"]
    assert main(["parse", "2024-03-05 12-00-08.avi", *files, "--step", "2", "--jobs", "2"]) == 0
    labels = np.array(Image.open("evgram-out/labels/2024-03-05 12-00-08_000002.png"))
    assert np.mean(labels == dashcam[2][1]) > 0.8
    assert len(json.loads(Path("evgram-out/run.json").read_bytes())["frames"]) == 2
    assert_at(eg.datasets.load("2024-03-05 12-00-08.avi", track="a.gpx"), FRAMES)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_a_videos_frames_come_in_any_order(name):
    images = [np.zeros((64, 160, 3), np.uint8) for _ in range(400)]
    for n, image in enumerate(images):
        image[:, :, 0] = np.repeat([255 * (n >> bit & 1) for bit in range(10)], 16)
    write_video(name, images, fps=25)
    dataset = eg.datasets.load(name)
    assert len(dataset) == 400
    for n in 0, 1, 1, 50, 399, 398, 7, 250, 0:
        assert (dataset[n].image[32, 8::16, 0] > 100) @ 2 ** np.arange(10) == n


def test_a_tilted_stereo_camera_finds_the_road_level():
    camera = Camera(360, (310, 170), 0.5, 1.2, tilt=np.radians(-15), roll=np.radians(4))
    scene = Street(0, camera, (360, 640)).scene(9)
    segments = Segments.of(scene)
    road = segments.pixel_counts(scene.labels, 10)[:, 2] == segments.area
    assert segments.ground == pytest.approx([0, 0, 1.2], abs=0.03)
    assert np.nanmedian(np.abs(segments.elevation[road])) < 0.02


def blank(name, **tags):
    exif = Image.Exif()
    for group, names in (ExifTags.IFD.GPSInfo, ExifTags.GPS), (ExifTags.IFD.Exif, ExifTags.Base):
        if own := {names[key]: value for key, value in tags.items() if key in names.__members__}:
            exif[group] = own
    Path(name).parent.mkdir(exist_ok=True)
    Image.new("RGB", (64, 48)).save(name, exif=exif)


EPOCH = 1709640000  # of NOON


@pytest.mark.parametrize(
    ("names", "options", "times"),
    [
        ("f8 f9 f11", {"fps": 1, "clock_offset": 8}, None),
        ("f16 f18 f22", {"fps": 2, "start": "05.03.2024 13:00:08 +01:00"}, None),
        ("f8 f9 f11", {"fps": 1, "start": "12:00:08"}, None),
        (f"{EPOCH + 8}000 {EPOCH + 9}000 {EPOCH + 11}000", {}, None),
        (f"{EPOCH + 7}.5 {EPOCH + 8}.5 {EPOCH + 10}.5", {"clock_offset": 0.5}, None),
        ("a b c", {}, "8.0e+00\n9\n\n11\n"),
        ("a b c", {}, "".join(f"2024-03-05 12:00:{s:02}.000000000\n" for s in (8, 9, 11))),
        (
            "a b c",
            {},
            "Mine\nTime;File\n3/5/24 12:00:11;C.JPG\n3/5/24 12:00:08;a\n3/5/24 12:00:09;b",
        ),
        ("f001 f002 f004", {}, "frame,time_ms\n1,8000\n2,9000\n3,10000\n4,11000"),
    ],
)
def test_frames_are_matched_to_the_track_by_time(names, options, times):
    write_gpx("a.gpx")
    for name in names.split():
        blank(f"drive/{name}.jpg")
    if times:
        Path("times.csv").write_text(times)
    given = {"times": "times.csv"} if times else options
    assert_at(eg.datasets.load("drive", track="a.gpx", **given), [8, 9, 11])


def test_exif_times_are_matched_with_their_fractions_and_zone():
    write_gpx("a.gpx", seconds=0.5)
    for frame in 8, 9:
        time = {
            "DateTimeOriginal": "2024:03:05 07:00:04",
            "SubsecTimeOriginal": f"{frame % 2 * 50}",
        }
        blank(f"drive/{frame}.jpg", **time, OffsetTimeOriginal="-05:00")
    assert_at(eg.datasets.load("drive", track="a.gpx"), [8, 9])


def test_doubtful_times_are_refused_and_frames_past_the_track_get_no_pose():
    write_gpx("a.gpx")
    write_gpx("long.gpx", seconds=300)
    for n in 1, 2:
        blank(f"drive/{n}.jpg", DateTimeOriginal="2024:03:05 13:00:00")
    with pytest.raises(ValueError, match="no times of their own"):
        eg.datasets.load("drive", track="a.gpx")
    with pytest.raises(ValueError, match="another hour"):
        eg.datasets.load("drive/1.jpg", track="long.gpx")
    pose = eg.datasets.load("drive/1.jpg", track="long.gpx", clock_offset=0)[0].pose
    assert GRID.place(pose)[:2] == pytest.approx(unit_places()[12, :2], abs=0.1)
    Path("times.txt").write_text("1\n2\n3")
    with pytest.raises(ValueError, match="3 times, for 2 frames"):
        eg.datasets.load("drive", track="a.gpx", times="times.txt")
    with pytest.warns(UserWarning, match="1 of 2 frames lie outside"):
        poses = [scene.pose for scene in eg.datasets.load("drive", track="a.gpx", fps=0.01)]
    assert [pose is None for pose in poses] == [False, True]


def test_a_photograph_with_each_sensor_by_its_option(street, model):
    Image.fromarray(street.image).save("left.png")
    Image.fromarray(street.right).save("right.png")
    np.save("disparity.npy", Segments.of(street).disparity)
    np.save("scan.npy", street.lidar[:, [2, 0, 1]] * [1, -1, -1] - [-0.3, 0, 0.1])
    Street().write_osm("town.osm")
    Path("camera.txt").write_text(
        "f = 720\ncentre = 620.5 180\nbaseline = 0.54\nlidar = -0.3 0 0.1"
    )
    heading = 90 - np.degrees(street.pose.yaw)
    fix = ["--gps", f"{street.pose.latitude},", f"{street.pose.longitude}", f"{heading}"]
    command = ["parse", "left.png", "--model", "street", "--camera", "camera.txt", "--out"]
    assert main([*command, "a", "--right", "right.png", "--lidar", "scan.npy"]) == 0
    assert main([*command, "b", "--disparity", "disparity.npy", "--lidar", "scan.npy"]) == 0
    assert main([*command, "c", "--right", "right.png", "--map", "town.osm", *fix]) == 0
    a, b, c = (np.array(Image.open(f"{out}/labels/left.png")) for out in "abc")
    assert np.mean(a == b) > 0.97  # a disparity of 0 in a file is unknown
    assert np.mean(a == model.parse(street, without="map").labels) > 0.995
    assert np.mean(c == street.labels) > 0.93
    assert json.loads(Path("c/run.json").read_bytes())["frames"]["left"]["seconds"]["map"] > 0.005


def test_a_photographs_own_position_is_read_only_for_a_map():
    place = {"GPSLatitude": (33, 52, 30), "GPSLatitudeRef": "S", "GPSLongitudeRef": "E"}
    blank("a/a.jpg", **place, GPSLongitude=(151, 15, 0), GPSImgDirection=180)
    Street().write_osm("town.osm")
    assert eg.datasets.load("a")[0].pose is None
    dataset = eg.datasets.load("a", camera="fov=60", map="town.osm")
    pose = dataset[0].pose
    assert (pose.latitude, pose.longitude, pose.yaw) == pytest.approx((-33.875, 151.25, -np.pi / 2))
    assert dataset.model == "general"


def test_a_frame_without_its_right_image_is_named_and_a_folder_needs_no_camera():
    for n in 1, 2, 10:
        blank(f"left/left_{n}.png")
    shutil.copytree("left", "drive/left")
    Path("drive/right").mkdir()
    blank("drive/right/right_2.png")
    with pytest.warns(UserWarning, match="no file for 2 frames, such as left_1"):
        dataset = eg.datasets.load("drive", camera="fov=60, baseline=0.2")
    assert dataset.names == ["left_1", "left_2", "left_10"]
    assert [scene.right is None for scene in dataset] == [True, False, True]
    with pytest.warns(UserWarning, match="right is not used, since it needs a camera"):
        assert eg.datasets.load("drive")[1].right is None
