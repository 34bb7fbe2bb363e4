"""Reading and downloading maps, and projecting them."""

import bz2
import gzip
import http.server
import json
import pickle
import re
import threading
import time
import urllib.parse
from dataclasses import replace
from xml.etree import ElementTree as ET

import numpy as np
import osmium
import pytest
import shapely

from evgram import maps, viz
from evgram.cli import main
from evgram.datasets.street import CAMERA, SHAPE, Street, _build, _path
from evgram.maps import LAYERS, StreetMap
from evgram.maps.projection import Plan, grid_of
from evgram.scene import Camera, Pose
from evgram.scene.classes import STREET
from evgram.scene.streetmap import Grid, from_shapes

GRID = Grid(32632)
ORIGIN = GRID.to_plane(latitude=49.0, longitude=8.4)
NORTH = GRID.pose(np.append(ORIGIN, np.pi / 2), np.zeros((3, 3)))  # looks along the grid
BUILDING, ROAD = LAYERS.index("building"), LAYERS.index("road")


def square(side, x=0):
    return [
        (x + side / 2 * a, side / 2 * b) for a, b in [(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]
    ]


def osm(*ways, extra=""):
    """XML from (corners in metres, tags, attributes). Ways are numbered from 1."""
    ids, text = {}, ""
    for n, (corners, tags, *attributes) in enumerate(ways, 1):
        refs = "".join(
            f'<nd ref="{ids.setdefault(c, len(ids) + 1) if c else 999}"/>' for c in corners
        )
        marks = "".join(f'<tag k="{k}" v="{v}"/>' for k, v in tags.items())
        text += f'<way id="{n}" {"".join(attributes)}>{refs}{marks}</way>'
    places = ((n, *GRID.to_degrees(ORIGIN + c)) for c, n in ids.items())
    nodes = "".join(f'<node id="{n}" lat="{lat:.9f}" lon="{lon:.9f}"/>' for n, lat, lon in places)
    return f'<?xml version="1.0"?><osm version="0.6">{nodes}{text}{extra}</osm>'.encode()


@pytest.fixture
def read(tmp_path):
    def read(content, name="map.osm", **options):
        (tmp_path / name).write_bytes(content)
        return maps.read_osm(tmp_path / name, **options)

    return read


def test_utm_and_grid_convergence():
    assert Grid.at(latitude=49, longitude=8.4) == GRID
    assert Grid.at(latitude=-34, longitude=151).epsg == 32756
    assert ORIGIN.tolist() == pytest.approx([456114.596, 5427629.204], abs=1e-3)
    yaw = GRID.place(Pose(49, 8.4, np.pi / 2))[2]
    assert [50 * np.cos(yaw), 50 * np.sin(yaw)] == pytest.approx([0.395, 49.998], abs=1e-3)


@pytest.mark.parametrize("tagged", ["relation", "outer way"])
def test_a_courtyard_is_a_hole(read, tagged):
    tags = {"building": "yes"}
    relation = f"""<relation id="1"><member type="way" ref="1" role="outer"/>
        <member type="way" ref="2" role="inner"/><tag k="type" v="multipolygon"/>
        {'<tag k="building" v="yes"/>' * (tagged == "relation")}</relation>"""
    ways = (square(20), {} if tagged == "relation" else tags), (square(10), {})
    (house,) = read(osm(*ways, extra=relation)).shapes
    assert house.area == pytest.approx(300, abs=0.1)
    assert not house.contains(shapely.Point(ORIGIN))


@pytest.mark.parametrize(
    ("tags", "heights"),
    [
        ({"height": "30'"}, [0, 9.144]),
        ({"height": "12 m", "min_height": "4"}, [4, 12]),
        ({"height": "11'4&quot;"}, [0, 3.4544]),
        ({"height": "tall", "building:levels": "2"}, [0, 8]),
        ({"building:levels": "0"}, [0, 9]),
        ({"building": "garage"}, [0, 3]),
        ({"building:levels": "5; 2", "layer": "-2"}, [0, 17]),
        ({"building": "roof", "height": "7"}, [6, 7]),
    ],
)
def test_heights(read, tags, heights):
    assert read(osm((square(10), {"building": "yes"} | tags))).heights[0] == pytest.approx(heights)


def test_layers_and_widths(read):
    def line(x):
        return [(x, 0), (x, 100)]

    found = read(
        osm(
            (line(0), {"highway": "primary", "width": "10 m", "sidewalk": "left"}),
            (line(50), {"highway": "residential", "lanes": "2"}),
            (line(100), {"highway": "primary", "tunnel": "yes"}),
            (line(110), {"highway": "proposed", "width": "4"}),
            (line(150), {"railway": "tram"}),
            (square(10, 200), {"landuse": "forest"}),
            (square(10, 250), {"landuse": "retail"}),
            (square(10, 300), {"building": "yes"}, 'action="delete"'),
        )
    )
    spans = (shapely.bounds(found.shapes)[:, ::2] - ORIGIN[0]).round(2).tolist()
    assert sorted(zip(spans, found.layers, found.kinds, strict=True)) == [
        ([-7, -5], "sidewalk", "sidewalk"),
        ([-5, 5], "road", "primary"),
        ([46.75, 53.25], "road", "residential"),
        ([148.5, 151.5], "rail", "tram"),
        ([195, 205], "vegetation", "forest"),
        ([245, 255], "land use", "retail"),
    ]
    assert shapely.equals(pickle.loads(pickle.dumps(found)).shapes, found.shapes).all()


def test_a_ring_of_open_ways_is_a_building_and_a_closed_road_is_a_loop(read):
    ring, road = square(20), {"highway": "service"}
    relation = """<relation id="1"><member type="way" ref="1" role="outer"/>
        <member type="way" ref="2" role="outer"/><tag k="type" v="multipolygon"/>
        <tag k="building" v="yes"/></relation>"""
    ways = (square(30, 100), road), (square(30, 200), road | {"area": "yes"})
    found = read(osm((ring[:3], {}), (ring[:1:-1], {}), *ways, extra=relation))
    assert shapely.area(found.shapes) == pytest.approx([400, 4 * 30 * 3.5, 900], rel=0.01)


@pytest.mark.real_data
def test_a_real_map_has_the_areas_that_osmnx_finds(data, read, tmp_path):
    """Relations are left out, as OSMnx does not read those of 2012."""
    import osmnx

    content = bz2.decompress((data / "osm" / "2011_10_03_drive_0042.osm.bz2").read_bytes())
    ours = read(re.sub(rb"(?s)<relation.*</relation>", b"", content))
    theirs = StreetMap.from_features(osmnx.features_from_xml(tmp_path / "map.osm"))
    for layer in "building", "road", "sidewalk", "rail", "vegetation", "land use":
        a, b = (np.sort(shapely.area(one[layer].shapes)) for one in (ours, theirs))
        assert len(a) > 10
        assert a == pytest.approx(b)


@pytest.mark.parametrize("tags", ['<tag k="leisure" v="pitch"/>', '<tag k="name" v="A"/>', ""])
def test_a_relation_takes_no_road_from_its_border(read, tags):
    ring = square(100)
    relation = f"""<relation id="1"><member type="way" ref="1" role="outer"/>
        <member type="way" ref="2" role="outer"/><tag k="type" v="multipolygon"/>{tags}
        </relation>"""
    road = {"highway": "service"}
    found = read(osm((ring[:3], road), (ring[2:], road), extra=relation))
    assert shapely.area(found["road"].shapes).sum() == pytest.approx(400 * 3.5, rel=0.02)


def test_a_hedge_or_a_road_runs_round_the_area_whose_way_it_shares(read):
    found = read(
        osm(
            (square(100), {"landuse": "retail", "barrier": "hedge"}),
            (square(100, 200), {"barrier": "hedge"}),
            (square(10, 400), {"barrier": "hedge", "area": "yes"}),
            (square(100, 600), {"leisure": "park", "highway": "service"}),
        )
    )
    assert found.kinds.tolist() == ["hedge", "retail", "hedge", "hedge", "service", "park"]
    assert shapely.area(found.shapes) == pytest.approx([600, 1e4, 600, 100, 1400, 1e4], rel=0.01)


def test_a_canopy_hides_nothing_below_it(read):
    corners = [(x, y + 20) for x, y in square(10)]
    for kind, hidden in ("roof", False), ("house", True):
        found = read(osm((corners, {"building": kind, "height": "6"})), f"{kind}.osm")
        plan = Plan.of(found, NORTH, CAMERA)
        depth = plan.cast(np.zeros((1, 2)), 1.65, np.zeros((1, 3)), endless=True)
        assert (np.isfinite(depth).all(), plan.distances[..., 0].min() < 0) == (hidden, hidden)


@pytest.mark.parametrize("form", ["geom", "skel", "json", "json geom", "pbf"])
def test_each_way_of_printing_a_map_gives_the_same(read, tmp_path, form):
    relation = """<relation id="1"><member type="way" ref="1" role="outer"/><member type="way"
        ref="2" role="inner"/><tag k="type" v="multipolygon"/><tag k="building" v="yes"/>
        </relation>"""
    road = [(40, 0), (40, 50)], {"highway": "service"}
    usual = read(content := osm((square(20), {}), (square(10), {}), road, extra=relation))
    root = ET.fromstring(content)
    places = {x.get("id"): x.attrib for x in root.iter("node")}
    ways = {x.get("id"): [nd.get("ref") for nd in x.iter("nd")] for x in root.iter("way")}
    shapes = {i: [{k: places[n][k] for k in ("lat", "lon")} for n in x] for i, x in ways.items()}
    if form == "geom":  # a relation's ways are inside it, and their nodes have no ids
        for one in *root.iter("member"), root.findall("way")[2]:
            one[:] = one.findall("tag")
            one.extend(ET.Element("nd", x) for x in shapes[one.get("ref") or one.get("id")])
        root[:] = root[-2:]
    elif form == "skel":  # the ways come again with no tags, and the nodes come last
        bare = ET.Element("way", id="3")
        bare.extend(root.findall("way")[2].findall("nd"))
        root[:] = [*root[::-1], bare]
    content = ET.tostring(root)
    if form.startswith("json"):
        elements = [
            {"type": x.tag, "tags": {t.get("k"): t.get("v") for t in x.iter("tag")}} | x.attrib
            for x in root
        ]
        elements[-1]["members"] = [x.attrib for x in root.iter("member")]
        for one in elements[-4:-1] + elements[-1]["members"] * ("geom" in form):
            way = one.get("ref") or one["id"]
            one |= {"geometry": shapes[way]} if "geom" in form else {"nodes": ways[way]}
        content = json.dumps({"elements": elements[-2:] if "geom" in form else elements}).encode()
    elif form == "pbf":
        with osmium.SimpleWriter(tmp_path / "made.pbf") as writer:
            for one in osmium.FileProcessor(tmp_path / "map.osm"):
                writer.add(one)
        content = (tmp_path / "made.pbf").read_bytes()
    found = read(content, "other.osm" + ".pbf" * (form == "pbf"))
    assert found.ids.tolist() == usual.ids.tolist() == ["relation/1", "way/3"]
    assert shapely.hausdorff_distance(found.shapes, usual.shapes).max() < 0.02


def test_packed_files_and_missing_parts(read):
    broken = """<relation id="1"><member type="way" ref="77" role="outer"/>
        <tag k="type" v="multipolygon"/><tag k="building" v="yes"/></relation><node id="500"/>"""
    house = {"building": "yes"}
    content = osm(
        (square(10), house), ([*square(10, 30)[:2], None], house), ([], house), extra=broken
    )
    for name, pack in ("a.osm", bytes), ("a.osm.BZ2", bz2.compress), ("a.osm.gz", gzip.compress):
        with pytest.warns(UserWarning, match="3 features with a node"):
            assert len(read(pack(content), name)) == 1


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.osm", b"<osm><node", "unclosed"),
        ("a.osm", b"<gpx/>", "not <osm>"),
        ("a.osm", b'<osm><node id="1" lat="91" lon="8"/></osm>', "latitude is past"),
        ("a.osm.pbf", b"\0", "PBF error"),
        ("a.osm.gz", b"<osm/>", "gzip"),
        ("a.osm", osm(extra="<remark>runtime error: out of memory</remark>"), "out of memory"),
    ],
)
def test_a_bad_map_is_named(read, name, content, cause):
    with pytest.raises(ValueError, match=f"{name}: cannot be read.*{cause}"):
        read(content, name)


@pytest.fixture
def overpass(tmp_path, monkeypatch):
    """A local server. It gives its `replies` in turn, and lists the `queries`."""
    monkeypatch.setenv("EVGRAM_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            ask.queries.append(urllib.parse.parse_qs(body)["data"][0])
            if (reply := ask.replies.pop(0)) is None:
                time.sleep(1.5)
                return
            self.send_response(reply if isinstance(reply, int) else 200)
            self.send_header("Retry-After", ask.after)
            self.end_headers()
            self.wfile.write(b"" if isinstance(reply, int) else reply)

        def do_GET(self):  # as Nominatim does
            place = {
                "boundingbox": ["49", "49.01", "8.4", "8.41"],
                "importance": 1,
                "lat": 49,
                "lon": 8,
            }
            place["geojson"] = shapely.box(8.4, 49, 8.41, 49.01).__geo_interface__
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps([place] * ("Weststadt" in self.path)).encode())

        def log_message(self, *_):
            pass

    def ask(*replies, **options):
        ask.replies = list(replies)
        box = {"west": 8.4, "south": 49.0, "east": 8.41, "north": 49.01} | options
        return maps.download(**box, url=ask.url, timeout=1, pause=0)

    ask.queries, ask.after = [], "0"
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        ask.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield ask
        server.shutdown()


HOUSE = osm((square(10), {"building": "yes"}))


def test_a_download_is_retried_and_then_cached(overpass):
    assert len(overpass(429, None, HOUSE)) == len(overpass()) == 1
    assert len(overpass.queries) == 3
    assert "nwr[building](49.000000,8.400000,49.010000,8.410000)" in overpass.queries[0]
    with pytest.raises(maps.MapDownloadError):
        overpass(400, refresh=True)
    assert len(overpass()) == 1


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([504, 429, 500], "in 3 tries"),
        ([400], "refused"),
        ([HOUSE[:-20]], "no whole map"),
        ([b"<html/>"], "no whole map"),
        ([osm(extra="<remark>runtime error: Query timed out</remark>")], "timed out"),
    ],
)
def test_a_failed_download_is_an_error_and_is_not_cached(overpass, replies, cause):
    with pytest.raises(maps.MapDownloadError, match=cause):
        overpass(*replies)
    with pytest.warns(UserWarning, match="nothing is mapped"):
        assert not len(overpass(osm()))


def test_a_busy_server_is_given_the_time_that_it_asks_for(overpass, monkeypatch):
    monkeypatch.setattr("evgram.maps.overpass.time.sleep", (waits := []).append)
    overpass.after = "45"
    overpass(429, HOUSE)
    overpass.after, overpass.replies = "soon", [429, HOUSE]
    maps.download(west=8, south=49, east=8.01, north=49.01, url=overpass.url)
    assert waits == [0, 45, 0, 30]
    overpass.after = "3600"
    with pytest.raises(maps.MapDownloadError, match="Try again in 3600 s"):
        overpass(429, refresh=True)


def test_a_map_by_the_name_of_a_place(overpass, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("osmnx.settings.nominatim_url", overpass.url)
    monkeypatch.chdir(tmp_path)
    overpass.replies, command = [HOUSE], ["fetch", "map", "--mirror", overpass.url, "--place"]
    assert main([*command, "Nowhere"]) == 1
    assert "Nowhere" in capsys.readouterr().err
    assert main([*command, "Weststadt"]) == 0
    assert "(48.998198,8.397253,49.011802,8.412747)" in overpass.queries[0]
    assert len(maps.read_osm("map.osm")) == 1
    assert not (tmp_path / "cache").exists()


def test_a_bad_box_is_never_sent(overpass):
    for box in {"west": 49.01, "south": 49.0, "east": 8.41, "north": 8.4}, {"east": 12}:
        with pytest.raises(ValueError, match="box"):
            overpass(**box)
    assert not overpass.queries


def blocks(*boxes):
    """A map of buildings, each (x, z, x, z, underside, top) in metres from `NORTH`."""
    shapes = [shapely.box(*(np.tile(ORIGIN, 2) + box[:4])) for box in boxes]
    tags = [{"building": "yes", "min_height": str(b[4]), "height": str(b[5])} for b in boxes]
    return from_shapes(GRID, shapes, tags)


def test_the_nearest_wall_is_in_front_and_one_beside_the_camera_is_clipped():
    camera = Camera(100, (100, 50), 0.5, height=2)
    town = blocks(
        (-5, 40, 5, 50, 0, 20), (-1, 20, 1, 22, 0, 4), (3, -30, 9, 12, 0, 9), (-9, -9, 0, -2, 0, 9)
    )
    depth = maps.project(town, NORTH, camera, (100, 200)).depth
    assert depth[[45, 30, 45, 45, 70], [100, 100, 150, 199, 100]] == pytest.approx(
        [20, 40, 6, 300 / 99, 10]
    )
    assert np.isinf(depth[:50, :80]).all()


@pytest.mark.parametrize(
    ("mounting", "pixel"),
    [
        ({}, (150, 70)),
        ({"offset": (10, 1)}, (160, 40)),
        ({"pan": np.arctan(0.2)}, (170, 100 - 30 * np.hypot(1, 0.2))),
        ({"tilt": np.arctan(0.3)}, (150, 100)),
        ({"roll": np.arcsin(0.6)}, (132, 76)),
    ],
)
def test_a_mounted_camera_sees_a_corner_where_it_should(mounting, pixel):
    """A small block hangs 20 m ahead, and 6 m above the camera."""
    camera = Camera(100, (150, 100), 0.5, height=2, **mounting)
    layers = maps.project(
        blocks((-0.5, 20, 0.5, 20.01, 7.5, 8.5)), NORTH, camera, (200, 300)
    ).layers
    assert np.argwhere(layers == BUILDING).mean(axis=0)[::-1] == pytest.approx(pixel, abs=0.6)


@pytest.mark.parametrize("frame", [0, 13])
def test_the_street_projects_onto_its_true_geometry(frame):
    """The renderer, which knows nothing of maps, gives the true class and depth of each pixel."""
    street = Street()
    scene, (x, z, turn) = street.scene(frame), _path(np.array(frame))
    layers, depth = maps.project(scene.map, street.track(noisy=False)[frame], CAMERA, SHAPE)
    axes = np.array([[np.cos(turn), 0, np.sin(turn)], [0, 1, 0], [-np.sin(turn), 0, np.cos(turn)]])
    xs, ys = (
        (np.arange(n) - c) / CAMERA.focal for n, c in zip(SHAPE[::-1], CAMERA.centre, strict=True)
    )
    true = _build(0)[1].cast(np.array([x, -CAMERA.height, z]), axes, xs, ys)[0]
    low = (CAMERA.height - ys[:, None] * true.clip(0, 100) < 6) & (true < 100)  # under the eaves
    wall = (scene.labels == STREET.frame.index("building")) & low
    beside = [np.roll(depth, shift, axis) for shift in (-1, 0, 1) for axis in (0, 1)]
    assert wall.sum() > 20_000
    assert (np.min(beside, axis=0) < 1.002 * true)[wall].all()
    assert (np.max(beside, axis=0) > 0.998 * true)[wall].all()
    assert (np.max(beside, axis=0) > 0.998 * true)[low].all()  # nothing is seen through a wall
    road = (scene.labels == STREET.frame.index("road")) & (true < 50)
    assert np.any([np.roll(layers, s, a) == ROAD for s in (-1, 0, 1) for a in (0, 1)], 0)[
        road
    ].all()


def test_the_blur_is_the_share_of_poses():
    camera, town = Camera(100, (100, 50), 0.5), blocks((0, 20, 50, 20.01, 0, 9))
    pose = replace(NORTH, covariance=((4, 0, 0), (0, 0, 0), (0, 0, 0)))
    pixels = np.array(
        [[90, 45], [100.01, 45], [110, 45.0]]
    )  # 2 m left of the wall's end, on it, right
    assert maps.blurred(town, pose, camera, pixels, 4000)[:, BUILDING] == pytest.approx(
        [0.159, 0.5, 0.841], abs=0.02
    )


def test_with_a_certain_pose_the_blur_is_the_projection(street):
    pose = Street().track(noisy=False)[0]
    blur = maps.blurred(street.map, pose, CAMERA, grid_of(SHAPE, 3), 2)
    assert (
        np.mean(
            blur.argmax(axis=2) == maps.project(street.map, pose, CAMERA, SHAPE).layers[1::3, 1::3]
        )
        > 0.97
    )


def test_a_web_map_puts_the_vehicle_on_its_footprint_and_asks_for_no_tiles(street):
    page = viz.web_map(replace(street, map=blocks((-1, -1, 1, 1, 0, 3)), pose=Pose(49, 8.4, 0)))
    footprint, *_, marker = page._children.values()
    assert marker.location == [49, 8.4]
    assert shapely.geometry.shape(footprint.data).contains(shapely.Point(8.4, 49))
    assert "tile.openstreetmap" not in page.get_root().render()
    tiled = viz.web_map(street, tiles=True).get_root().render()
    assert "https://tile.openstreetmap" in tiled
    assert '"referrerPolicy": "origin"' in tiled
