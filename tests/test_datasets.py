import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import evgram as eg
from evgram.datasets.kitti import _camera_of
from evgram.datasets.street import CAMERA, Street
from evgram.scene import VOID
from evgram.scene.calibration import read_calibration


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


def test_a_refused_option_is_spelt_as_it_is_typed():
    with pytest.raises(ValueError, match="leave out --clock-offset"):
        eg.datasets.load("street", clock_offset=1)


def test_pyproj_is_not_imported_until_there_is_a_pose():
    code = "import sys, evgram.experiments.runs; print('pyproj' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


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
    sizes = {"09_26": (375, 1242), "09_28": (370, 1224), "09_29": (374, 1238)}
    for day, shape in (sizes | {"09_30": (370, 1226), "10_03": (376, 1241)}).items():
        read = read_calibration(data / f"kitti/raw/2011_{day}").camera_for(shape)
        known = _camera_of(data, shape)
        assert (read.focal, *read.centre, read.baseline) == pytest.approx(
            (known.focal, *known.centre, known.baseline), abs=1e-4
        )
    day = data / "kitti/raw/2011_09_26"
    lines = (day / "calib_imu_to_velo.txt").read_text("utf-8").splitlines()
    rotation, shift = (np.array(line.split()[1:], float) for line in lines[1:3])
    calibration = read_calibration(day)
    point = calibration.from_lidar((rotation.reshape(3, 3) @ [20, 0, -0.93] + shift)[None])
    assert calibration.camera.project(point)[0] == pytest.approx([600.47, 242.22], abs=0.01)
    assert point[0, 2] == pytest.approx(18.905, abs=1e-3)
    assert calibration.camera.offset == pytest.approx((1.08, -0.25), abs=1e-3)


@pytest.mark.real_data
def test_a_raw_frame_by_its_files_equals_that_of_its_drive(data):
    day, name = data / "kitti/raw/2011_09_26", "raw:2011_09_26_drive_0002"
    folder, known = day / "2011_09_26_drive_0002_sync", eg.datasets.load(name)[0]
    sensors = {"right": folder / "image_03/data", "lidar": folder / "velodyne_points/data"}
    scene = eg.datasets.load(folder / "image_02/data", camera=day, **sensors)[0]
    assert scene.camera == known.camera
    assert (scene.right == known.right).all()
    assert (scene.lidar == known.lidar).all()
    assert len(scene.lidar) > 100_000


@pytest.mark.real_data
def test_unizgs_own_class_list_reads_its_labels(data):
    folder = data / "kitti/kitti_semseg_unizg/test"
    own, known = eg.datasets.load(folder), eg.datasets.load("unizg:test")
    assert [(c.name, c.thing, c.place) for c in own.classes] == [
        (c.name, c.thing, c.place) for c in known.classes
    ]
    assert all((a.labels == b.labels).all() for a, b in zip(own[::9], known[::9], strict=True))
