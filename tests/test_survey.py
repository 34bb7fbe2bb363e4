"""The street from above, and the changes to its map."""

import json
import shutil
import subprocess
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import geopandas
import numpy as np
import pytest
import shapely
import tifffile

import evgram as eg
from evgram.cli import main
from evgram.datasets import Dataset
from evgram.datasets.street import Street, _to_wgs84
from evgram.scene import VOID
from evgram.scene.streetmap import ID, from_shapes

DRIVE = eg.datasets.load("street:drive")[:3]
HOUSES = Street().town.houses


def surveyed(model, frames):
    return model.survey(frames, jobs=1, progress=False)


@pytest.fixture(scope="module")
def survey(model):
    return surveyed(model, DRIVE)


def on_grid(survey, x, z):
    """Points of the town, whose x is across the street and z along it."""
    latitude, longitude = _to_wgs84(*np.broadcast_arrays(np.asarray(x, float), z))
    return survey.grid.to_plane(latitude=latitude, longitude=longitude)


def inside(house):
    return np.meshgrid(*(np.linspace(min(x) + 1.5, max(x) - 1.5, 9) for x in (house.x, house.z)))


@pytest.mark.parametrize("sensor", ["lidar", "stereo", "one camera"])
def test_the_road_is_free_and_the_inside_of_a_house_is_unseen(model, survey, sensor):
    if sensor != "lidar":
        change = (
            partial(replace, lidar=None) if sensor == "stereo" else eg.scene.Scene.without_depth
        )
        survey = surveyed(model, DRIVE.changed(change))
    lane = survey.index(on_grid(survey, 1.3, np.arange(14, 40)))
    assert lane.min() >= 0 and (survey.occupancy["free"][lane] > 0.3).mean() > 0.9
    assert (survey.masses.decide()[lane] == "road").mean() > 0.9
    hidden = survey.index(np.array([on_grid(survey, *inside(x)) for x in HOUSES if x.z[1] < 60]))
    assert (hidden < 0).mean() > 0.95
    assert (survey.occupancy["occupied"] > 0.3).sum() > 50
    assert survey.changes == []


def test_a_vehicle_that_waits_grows_no_surer(model):
    once, often = (surveyed(model, Dataset.of([DRIVE[1]] * n)) for n in (1, 3))
    assert np.array_equal(once.evidence, often.evidence)


def test_what_moved_is_conflict(model, survey):
    box = (
        np.array(np.meshgrid(np.arange(-0.8, 0.8, 0.1), np.arange(0, 1.5, 0.1), 10.0))
        .reshape(3, -1)
        .T
    )
    passing = replace(scene := DRIVE[1], lidar=np.vstack([scene.lidar, box]))
    moved = surveyed(model, Dataset.of([scene, passing]))
    there = np.hypot(*(moved.centres - on_grid(moved, 1.6, 26)).T) < 2
    assert moved.occupancy.conflict[there].max() > 0.7
    assert moved.occupancy.conflict[~there].max() < 0.01


@pytest.fixture(scope="module")
def changed(survey):
    """The map lacks one house, and has two that never were: on the road, and behind that house."""
    house = next(one for one in HOUSES if one.z[0] > 14 and one.z[1] < 45)
    built, lost = (
        survey.map["building"],
        shapely.multipoints(on_grid(survey, *inside(house)).reshape(-1, 2)),
    )
    behind = 1.2 * max(house.x, key=abs) + np.sign(house.x[0]) * np.array([0, 6])
    boxes = ([-2, 3], [26, 33]), (behind, np.add(house.z, 5))
    invented = [
        shapely.multipoints(on_grid(survey, *np.meshgrid(*x)).reshape(-1, 2)).convex_hull
        for x in boxes
    ]
    kept = built[~shapely.intersects(built.shapes, lost)]
    tags = [{"building": "yes", ID: number} for number in [*kept.ids, "way/<b>`{{1/0}}", "way/2"]]
    street_map = from_shapes(survey.grid, [*kept.shapes, *invented], tags)
    return replace(survey, map=street_map), lost.convex_hull


def test_a_missing_house_and_one_that_is_gone_are_found_but_not_a_hidden_one(survey, changed):
    changes, lost = changed[0].changes, changed[1]
    assert [x.osm_id for x in changes if x.change == "gone"] == ["way/<b>`{{1/0}}"]
    missing = [x for x in changes if x.change == "missing"]
    assert missing and all(x.shape.distance(lost) < 1.5 and x.frame in DRIVE.names for x in missing)
    assert [x.belief for x in changes] == sorted((x.belief for x in changes), reverse=True)
    assert all(name.startswith("way/") for name in survey.map["building"].ids)


def test_gis_tools_place_the_files_where_the_survey_is(changed, tmp_path):
    (survey := changed[0]).save(tmp_path)
    table = geopandas.read_file(tmp_path / "changes.geojson").to_crs(survey.grid.epsg)
    assert table["change"].tolist() == [x.change for x in survey.changes]
    assert shapely.hausdorff_distance(table.geometry[0], survey.changes[0].shape) < 0.02
    with tifffile.TiffFile(tmp_path / "survey.tif") as file:
        bands, place = file.asarray(), file.geotiff_metadata
    assert place["ProjectedCSTypeGeoKey"] == survey.grid.epsg == 32632
    columns, rows = (
        (abs(survey.centres - place["ModelTiepoint"][3:5]) // place["ModelPixelScale"][:2])
        .astype(int)
        .T
    )
    assert (bands[rows, columns, 0] == survey.labels).all()
    assert bands[rows, columns, 2] == pytest.approx(100 * survey.occupancy["free"], abs=0.5)
    assert bands[0, 0].tolist() == [VOID, 0, 0, 0, 100, 0]
    with pytest.raises(FileExistsError, match="--overwrite"):
        survey.save(tmp_path)


def test_a_gap_in_the_track_is_left_out_and_no_track_is_refused(model):
    scenes = [DRIVE[0], replace(DRIVE[1], pose=None)]
    with pytest.warns(UserWarning, match="1 frames have no pose"):
        assert [*surveyed(model, Dataset.of(scenes)).failed] == [scenes[1].name]
    with pytest.raises(ValueError, match="--camera and --track"):
        surveyed(model, Dataset.of(scenes[1:]))


def test_the_command(tmp_path, capsys):
    assert (
        main(["survey", "street:drive", "--step", "20", "--out", str(tmp_path), "--jobs", "1"]) == 0
    )
    assert json.loads((tmp_path / "changes.geojson").read_text())["features"] == []
    assert main(["survey", "street:drive", "--out", str(tmp_path)]) == 1
    assert "is in use" in capsys.readouterr().err


@pytest.mark.browser
def test_the_map_draws_with_its_scripts_and_says_what_it_lacks_without(changed, tmp_path):
    from playwright.sync_api import sync_playwright

    (web := changed[0].web_map()).save(tmp_path / "map.html")
    ((_, script),) = web.default_js
    leaflet = script.split("/")[-3]
    if (
        not shutil.which("npm")
        or subprocess.run(["npm", "install", "--prefix", tmp_path, leaflet]).returncode
    ):
        pytest.skip("needs Leaflet, from npm")
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address, files = (
        f"http://127.0.0.1:{server.server_port}/map.html",
        tmp_path / "node_modules/leaflet",
    )
    with server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route("https://**", lambda route: route.abort())
        page.goto(address)
        assert "needs JavaScript, and the library Leaflet" in page.locator("#still").inner_text()
        assert page.locator("#still img").evaluate("image => image.naturalWidth") > 1000

        page.route(
            f"**/{leaflet}/**",
            lambda x: x.fulfill(path=files / x.request.url.split(f"{leaflet}/")[1]),
        )
        page.goto(address)
        assert (
            not page.locator("#still").count()
            and "gone building" in page.locator("#legend").inner_text()
        )
        page.get_by_label("Ignorance").check()
        assert page.locator("img.leaflet-image-layer").count() == 2
        page.locator('path[stroke="#1c6fd6"]').hover()
        assert "gone way/<b>`{{1/0}}" in page.locator(".leaflet-tooltip").inner_text()
        server.shutdown()
