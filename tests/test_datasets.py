from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import evgram as eg
from evgram.datasets import raw
from evgram.datasets.street import CAMERA, Street
from evgram.scene import VOID
from evgram.scene.images import read_indices, read_photograph


def test_the_street_has_every_sensor_and_class(street):
    assert "synthetic" in street.name
    assert np.unique(street.labels).tolist() == list(range(10))
    things = eg.datasets.load("street").classes.things
    assert ((street.instances > 0) == things[street.labels]).all()
    u, v = np.rint(CAMERA.project(street.lidar)).astype(int).T
    seen = (u >= 0) & (u < 1242) & (v < 375)
    road = street.labels[v[seen], u[seen]] == 2
    assert np.median(street.lidar[seen][road, 1]) == pytest.approx(CAMERA.height, abs=0.01)


def test_the_street_is_seeded(street, tmp_path, monkeypatch):
    monkeypatch.setenv("EVGRAM_CACHE", str(tmp_path))
    assert (Street(0).scene(0).image == street.image).all()
    assert Street(1).town.houses != Street(0).town.houses


def test_the_streets_map_and_track_are_in_metres_on_the_globe(tmp_path):
    def metres(latitude, longitude):  # a degree at 49° N, from published tables
        return np.column_stack(
            [(np.array(longitude) - 8.4) * 73_172, (np.array(latitude) - 49) * 111_210]
        )

    true, noisy = (
        metres([p.latitude for p in t], [p.longitude for p in t])
        for t in (Street().track(False), Street().track())
    )
    assert np.linalg.norm(np.diff(true, axis=0), axis=1) == pytest.approx(10, abs=0.01)
    assert np.arctan2(*(true[-1] - true[0])[::-1]) == pytest.approx(np.radians(60), abs=0.01)
    assert 0.4 < np.std(noisy - true) < 1

    Street().write_osm(tmp_path / "street.osm")
    root = ElementTree.parse(tmp_path / "street.osm").getroot()
    nodes = {n.get("id"): (float(n.get("lat")), float(n.get("lon"))) for n in root.iter("node")}
    houses = [way for way in root.iter("way") if way.find("tag[@k='building']") is not None]
    assert len(houses) == len(Street().town.houses) > 20
    corners = metres(*np.transpose([nodes[nd.get("ref")] for nd in houses[0].iter("nd")]))
    assert np.linalg.norm(corners[1] - corners[0]) == pytest.approx(10, abs=0.01)
    assert (corners[0] == corners[-1]).all()


def test_photographs_of_any_mode_read_as_upright_rgb(tmp_path):
    grey = np.arange(240, dtype=np.uint8).reshape(12, 20)
    exif = Image.Exif()
    exif[0x0112] = 6  # the viewer must turn it clockwise
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(grey).convert("RGBA").save(tmp_path / "alpha.PNG", "PNG")
    for path in tmp_path.iterdir():
        assert (read_photograph(path) == grey[..., None]).all(), path


def test_a_palette_image_gives_its_indices(tmp_path):
    image = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    image.putpalette([0, 0, 0, 128, 64, 128, 70, 70, 70])
    image.save(tmp_path / "labels.png")
    assert read_indices(tmp_path / "labels.png").tolist() == [[0, 1, 2]]


def test_text_files_read_as_windows_saves_them(tmp_path):
    path = tmp_path / "file.txt"
    path.write_bytes(b"\xef\xbb\xbfr: 1 2 3 4\r\n\r\ncalib_time: 09-Jan-2012 13:57:47\r\n")
    assert raw.read_matrices(path, R=(2, 2))[0].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (lambda p: raw.read_matrices(p, R=(3, 3)), b"T: 1 2 3", "lacks 'R'"),
        (lambda p: raw.read_matrices(p, R=(3, 3)), b"R: 1 2 3", "R must hold 9"),
        (lambda p: raw.read_matrices(p, R=(2,)), b"R: 1,5 2", "1,5"),
        (raw.read_scan, b"x" * 20, "16-byte points"),
        (read_photograph, b"no picture", "cannot be read as an image"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, read, content, cause):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad: .*{cause}"):
        read(tmp_path / "bad")


@pytest.mark.real_data
def test_unizg():
    train, test = eg.datasets.load("unizg:train"), eg.datasets.load("unizg:test")
    assert not set(train.names) & set(test.names)
    sequences = [
        {name[:2] for name in train.subset(np.flatnonzero(train.folds() == k)).names}
        for k in range(3)
    ]
    assert sorted(map(min, sequences)) == ["00", "03", "04"]
    assert sum(map(len, sequences)) == len(set.union(*sequences))
    scene = test[0]
    assert np.mean(scene.labels == VOID) < 0.1
    assert np.median(scene.labels[-20:, 550:650]) == test.classes.frame.index("road")
    assert 5 < scene.camera.focal * scene.camera.baseline / scene.disparity[-5, 600] < 7


@pytest.mark.real_data
def test_kitti2015():
    dataset = eg.datasets.load("kitti2015")
    folds, scene = dataset.folds(), dataset[3]
    assert len(dataset.classes) == 14
    assert dataset.classes.things[scene.labels[scene.instances > 0]].all()
    assert len({(e.group, k) for e, k in zip(dataset.entries, folds, strict=True)}) == len(
        {e.group for e in dataset.entries}
    )
    assert dataset.entries[-1].group == dataset.entries[-2].group
    assert np.bincount(folds[[entry.stereo for entry in dataset.entries]]).min() > 5


@pytest.mark.real_data
def test_kitti_calibration(data):
    for day in (data / "kitti/raw").iterdir():
        columns, rows = raw.read_matrices(day / "calib_cam_to_cam.txt", S_rect_02=(2,))[0].astype(
            int
        )
        read, known = raw.read_camera(day), raw.camera_of(day, (rows, columns))
        assert (read.focal, *read.centre, read.baseline) == pytest.approx(
            (known.focal, *known.centre, known.baseline), abs=1e-4
        )
    day = data / "kitti/raw/2011_09_26"
    rotation, shift = raw.read_matrices(day / "calib_imu_to_velo.txt", R=(3, 3), T=(3,))
    point = raw.read_camera_from_velodyne(day) @ [*(rotation @ [20, 0, -0.93] + shift), 1]
    assert raw.read_camera(day).project(point[None])[0] == pytest.approx([600.47, 242.22], abs=0.01)
    assert point[2] == pytest.approx(18.905, abs=1e-3)
    assert raw.read_mounting(day, raw.read_camera(day)).offset == pytest.approx(
        (1.08, -0.25), abs=1e-3
    )
