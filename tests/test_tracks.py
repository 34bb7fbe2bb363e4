from pathlib import Path

import numpy as np
import pyproj
import pytest

from evgram.maps import Track, read_track
from evgram.maps.times import read_times
from evgram.maps.track import smooth
from evgram.maps.trackfiles import read_fixes, read_oxts_record
from evgram.scene.streetmap import Grid

GRID = Grid(32632)


def test_the_smoother_equals_least_squares_over_the_whole_track():
    rng = np.random.default_rng(0)
    seconds, values, noise = (
        np.cumsum(rng.uniform(0.2, 2, 9)),
        rng.normal(0, 9, (9, 1)),
        rng.uniform(1, 4, 9),
    )
    values[4] = np.nan
    information, evidence = np.zeros((18, 18)), np.zeros(18)
    for i in np.flatnonzero(np.isfinite(values[:, 0])):
        information[2 * i, 2 * i], evidence[2 * i] = 1 / noise[i], values[i, 0] / noise[i]
    for i, dt in enumerate(np.diff(seconds)):
        step, wander = (
            np.array([[-1, -dt, 1, 0], [0, -1, 0, 1]]),
            [[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]],
        )
        information[2 * i : 2 * i + 4, 2 * i : 2 * i + 4] += (
            step.T @ np.linalg.solve(wander, step) / 4
        )
    states, errors = smooth(seconds, values, noise, 2)
    assert states.ravel() == pytest.approx(np.linalg.solve(information, evidence), abs=0.01)
    assert errors[4] == pytest.approx(np.linalg.inv(information)[8:10, 8:10], abs=1e-3)


@pytest.mark.parametrize("compass", [False, True])
def test_a_noisy_circle_is_smoothed_and_its_covariance_holds_the_truth(compass):
    rng, seconds = np.random.default_rng(0), np.arange(300.0)
    angle = seconds / 20
    true = [456_000, 5_427_000] + 200 * np.column_stack([np.sin(angle), -np.cos(angle)])
    latitude, longitude = GRID.to_degrees(true + rng.normal(0, 3, true.shape))
    yaw = angle - GRID.convergence(latitude=latitude, longitude=longitude)
    track = Track(seconds, latitude, longitude, np.angle(np.exp(1j * yaw)) if compass else np.nan)
    errors = np.array([GRID.place(pose) for pose in track]) - np.column_stack([true, angle])
    errors[:, 2] = np.angle(np.exp(1j * errors[:, 2]))
    assert errors[:, :2].std() < 2
    assert errors[:, 2].std() < (0.01 if compass else 0.1)
    squares = [
        e @ np.linalg.solve(pose.covariance, e) for e, pose in zip(errors, track, strict=True)
    ]
    assert np.mean(np.array(squares) < 7.81) > 0.95
    assert np.mean(squares) > 0.5


def test_a_drive_across_a_zone_edge_does_not_jump():
    track = Track([0, 1], [49, 49], [11.9999, 12.0001], accuracy=0.001)
    ends = [track.grid.place(pose) for pose in track]
    assert np.linalg.norm((ends[1] - ends[0])[:2]) == pytest.approx(14.63, abs=0.02)
    assert track[0].yaw == pytest.approx(0, abs=1e-3)
    assert pyproj.Geod(ellps="WGS84").inv(track.box()["west"], 49, 11.9999, 49)[2] == pytest.approx(
        200, abs=2
    )


def test_a_vehicle_that_stands_keeps_its_heading_and_one_fix_has_none():
    track = Track(np.arange(40), 49 + 1e-4 * np.minimum(np.arange(40), 20), 8.4)
    assert track[39].yaw == pytest.approx(np.pi / 2, abs=0.01)
    assert Track(0, 49, 8.4)[0].covariance[2][2] > 3


CLEAN = "time,latitude,longitude\n0,49.0001,8.4\n1,49.0002,8.4\n2.5,49.00035,8.4\n"
GPX = "".join(
    f'<trkpt lat="{lat}" lon="8.4"><time>2011-02-01T10:00:0{t}Z</time></trkpt>'
    for t, lat in [(0, 49.0001), (1, 49.0002), (2.5, 49.00035)]
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.GPX",
            f'<gpx xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>{GPX}</trkseg></trk></gpx>',
        ),
        (
            "a.csv",
            "\ufeffMy drive\r\n\r\nLON;Lat (°);Time [s]\r\n8,4;49,0001;0\r\n"
            ";;\r\n8,4;49,0002;1\r\n8,4;49,00035;2,5",
        ),
        (
            "a.txt",
            "lat\tlng\ttimestamp\n49.0001\t8.4\t1300000000000\n49.0002\t8.4\t1300000001000\n"
            "49.00035\t8.4\t1300000002500",
        ),
        (
            "a.csv",
            "Date,Time,Lat,Lon\n01/02/2011,23:59:59,49.0001,8.4\n"
            "02/02/2011,00:00:00,49.0002,8.4\n02/02/2011,00:00:01.5,49.00035,8.4",
        ),
        (
            "a.csv",
            "Date,Time,Lat,Lon\n02/01/2011,11:59:59 PM,49.0001,8.4\n"
            "02/02/2011,12:00:00 AM,49.0002,8.4\n02/02/2011,12:00:01.5 AM,49.00035,8.4",
        ),
        (
            "a.csv",
            CLEAN.replace("\n0,", "\n40816,")
            .replace("\n1,", "\n40816.000011574,")
            .replace("\n2.5,", "\n40816.000028935,"),
        ),
        (
            "a.csv",
            "date,time,lat,lon\n45366,23:59:59,49.0001,8.4\n45367,0:00:00,49.0002,8.4\n"
            "45367,0:00:01.5,49.00035,8.4",
        ),
        ("a.csv", "t,lat,lon\n2.5,49.00035,8.4\n1,49.0002,8.4\n0,49.0001,8.4"),
        (
            "a.txt",
            "# time_ms lat lon\n0 49.0001 8.4\n# a pause\n1000  49.0002 8.4\n2500 49.00035 8.4",
        ),
        (
            "a.csv",
            "GPS Time;Latitude;Longitude;Café\n;deg;deg;\n23:59:59;49,0001 N;8° 24' E;é\n"
            "0:00:00;N 49,0002°;8,4;\n0:00:01,5;49,00035;8,4;",
        ),
        (
            "a.csv",
            "utc,lat,lon\n20240305100059,49.0001,8.4\n20240305100100,49.0002,8.4\n"
            "20240305100101.5,49.00035,8.4",
        ),
    ],
)
def test_a_track_as_people_save_it(tmp_path, name, text):
    (tmp_path / "clean.csv").write_text(CLEAN)
    (tmp_path / name).write_bytes(text.encode())
    assert [*read_track(tmp_path / name)] == [*read_track(tmp_path / "clean.csv")]


def test_a_track_in_a_windows_code_page_or_in_utf_16_keeps_its_numbers(tmp_path):
    for encoding in "cp1252", "utf-16":
        text = "t,Lat (°),Lon (°),Straße\n0,49.5°,8.4°,Müller"
        (path := tmp_path / "a.csv").write_text(text, encoding)
        assert read_track(path)[0].latitude == pytest.approx(49.5)


def test_hemispheres_units_and_a_receivers_blanks_are_heeded(tmp_path):
    rows = "0,33.9,S,70.6,W,3.14159,10\n1,0,N,0,E,,\n2,33.9001,S,70.6,W,3.14159,10"
    (path := tmp_path / "a.csv").write_text(f"t,lat,N/S,lon,E/W,heading [rad],accuracy_ft\n{rows}")
    with pytest.warns(UserWarning, match="1 fix with no position"):
        track = read_track(path)
    assert (track[1].latitude, track[1].longitude) == pytest.approx((-33.90005, -70.6), abs=1e-6)
    assert (track[1].yaw, track.accuracy[0]) == pytest.approx((-np.pi / 2, 3.048), abs=1e-4)


def test_poses_between_fixes_lie_on_the_way_and_are_unsure_in_a_gap():
    seconds = np.array([0, 1, 2, 3, 40, 41, 42.0])
    late, early, gap = Track(seconds, 49 + 1e-4 * seconds, 8.4).at([41.5, 1.25, 20])
    found = [pose.latitude for pose in (late, early, gap)]
    assert found == pytest.approx([49.00415, 49.000125, 49.002], abs=2e-7)
    assert gap.covariance[0][0] > 100 * early.covariance[0][0]


def test_a_heading_is_a_compass_bearing(tmp_path):
    (tmp_path / "a.csv").write_text("t,lat,lon,course\n0,49,8.4,180\n1,49,8.4,180")
    assert read_track(tmp_path / "a.csv")[0].yaw == pytest.approx(-np.pi / 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no line names"),
        ("lat,lon\n49,8", "column time"),
        ("t,lat,lon", "one or more fixes"),
        ("t,lat,lon\n0,49,5,8,4", "line 2: it has 5 cells"),
        ("t,lat,lon\n0,49°30'E,8", "line 2.*not a decimal"),
        ("t,lat,lon\n0,49°61'N,8", "line 2.*not an angle"),
        ("t,lat,lon\n0,inf,8", "line 2.*not a decimal"),
        ("t,lat,lon\n1/2/24 10:00,49,8\n1/2/24 10:00,49.1,8\n1/2/24 10:01,49.2,8", "rounded"),
        ("t,lat,lon\n1.71E+12,49,8\n1.71E+12,49.1,8", "rounded"),
        ("t,lat,lon\n10:01.5,49,8\n10:02.5,49.1,8", "not a time"),
        ("t,lat,lon\n100058,49,8\n100059,49,8\n100100,49,8\n100101,49,8", "hhmmss"),
        ("date,lat,lon\n2024-03-05,49,8", "not a time"),
        ("t,lat (m),lon\n0,49,8", "'m' is not understood"),
        ("t,lat,lon (W)\n0,49,-8", "negative, and its title"),
        ("t,lat,lon (-W)\n0,49,8", "'minus' is not understood"),
        ("t,lat,lon,heading (magnetic)\n0,49,8,5", "'magnetic' is not understood"),
        ("t,lat,lon,heading [mils]\n0,49,8,5", "'mils' is not understood"),
        ("t,lat_semicircles,lon\n0,49,8", "lat_semicircles"),
        ("time (CST),lat,lon\n2024-03-05 10:00:00,49,8", "'cst' is not understood"),
        ("time,lat,lon\n2024-03-05 10:00:00 CST,49,8", "CST"),
        ("time,tz,lat,lon\n2024-03-05 10:00:00,IST,49,8", "zone 'IST'"),
        ("local time,lat,lon\n2024-03-05 10:00:00,49,8", "zone 'local'"),
        ("t,lat,lon" + "".join(f"\n{n},{49 + n * n % 7},8" for n in range(20)), "jump about"),
        ("t,lat,lon\nnoon?,49,8", "not a time"),
        ("t,lat,lon\n0,4900.1,8", "Give degrees"),
        ("t,lat,lon,latitude\n0,49,8,50", "several columns"),
    ],
)
def test_a_bad_track_is_named(tmp_path, text, cause):
    (tmp_path / "bad.csv").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=f"bad.csv: .*{cause}"):
        read_track(tmp_path / "bad.csv")


def test_oxts_records_with_an_outage_and_a_gap(tmp_path):
    (tmp_path / "data").mkdir()
    for frame, modes in (0, "4 4 0"), (1, "-1.000 -1.000 -1.000"), (3, "4 4 0"):
        record = (
            f"{49 + frame * 1e-5} 8.4 110 0 0 1.5" + " 0" * 17 + f" 0.02 0 4.000 10.000 {modes}\n"
        )
        (tmp_path / "data" / f"{frame:010}.txt").write_text(record)
    track = read_track(tmp_path)
    assert (len(track), track[2].latitude, track[2].yaw) == pytest.approx(
        (4, 49.00002, 1.5), abs=1e-6
    )
    assert read_oxts_record(tmp_path / "data" / f"{1:010}.txt")[-5:] == [4, 10, -1, -1, -1]
    assert track[1].covariance[0][0] > 100 * track[0].covariance[0][0]
    (tmp_path / "data" / f"{2:010}.txt").write_text("49 8.4")
    stamps = [f"2011-09-26 13:00:0{n}.0" * (n != 2) for n in range(4)]
    (tmp_path / "timestamps.txt").write_text("\n".join(stamps))
    with pytest.warns(UserWarning, match="1 damaged record, from number 2"):
        assert read_track(tmp_path).seconds.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-05 11:00:01 GMT+1",
        "2024-03-05 15:30:01 (UTC+05:30)",
        "05.03.2024 05:00:01 utc-5",
        "Tue Mar 05 2024 11:00:01 GMT+0100 (Central European Standard Time)",
        "11:00:01 UTC+1",
        "24-03-05 10:00:01",
    ],
)
def test_a_named_offset_and_a_short_year_give_the_same_instant(spelling):
    assert read_times([spelling]).after(read_times(["2024-03-05T10:00:00Z"])) == 1


EAST = 1 / 73_172  # degrees of longitude in a metre, at 49° north


def drive(tmp_path, header, rows, name="a.csv"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (tmp_path / name).write_text("\n".join(lines), "utf-8")
    return read_fixes(tmp_path / name)


@pytest.mark.parametrize(
    ("header", "row", "place"),
    [
        ("Latitude (°S),Longitude (°W)", "33.5,70.5", (-33.5, -70.5)),
        ("lat_south,lon_deg_east", "33.5,70.5", (-33.5, 70.5)),
        ("lat,LatHemisphere,lon,LonHemisphere", "33.5,South,70.5,West", (-33.5, -70.5)),
        ("lat,,lon,dir", "33.5,s,70.5,w", (-33.5, -70.5)),
        ("lat,lon,Hemisphere", "33.5,70.5,SW", (-33.5, -70.5)),
        ("Latitude,Latitude N/S,Longitude,Longitude E/W", "33.5,S,70.5,W", (-33.5, -70.5)),
        ("lat,lon,direction,paid", "33.5,70.5,W,yes", (33.5, 70.5)),
        ("latitudeE7,longitudeE7", "-335000000,705000000", (-33.5, 70.5)),
        ("GPS (Lat.) [rad],GPS (Long.) [rad]", f"{np.pi / 4},{np.pi / 2}", (45, 90)),
        ("lat,lon,lat error,GPS (2D speed) [m/s],GPS (3D speed) [m/s]", "1,2,3,4,5", (1, 2)),
    ],
)
def test_a_hemisphere_or_a_unit_counts_wherever_it_stands(tmp_path, header, row, place):
    pose = drive(tmp_path, f"t,{header}", [[0, row]])[0][0]
    assert (pose.latitude, pose.longitude) == pytest.approx(place)


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("Time (GMT-05:30)", "2024-07-02 03:30:00", "2024-07-02 03:30:01"),
        ("time [Europe/Berlin]", "2024-07-02 11:00:00", "2024-07-02 11:00:01"),
        ("local time,UTC offset", "2024-07-02 11:00:00,+2", "2024-07-02 10:00:01,+0100"),
        ("time,TimeZone", "2024-07-02T09:00:00Z,CEST", "2024-07-02T09:00:01Z,CEST"),
        ("Date (dd/mm/yyyy),Time (hh:mm:ss)", "02/07/2024,09:00:00", "02/07/2024,09:00:01"),
        ("date,UTC time (hhmmss)", "2024-07-02,090000", "2024-07-02,090001"),
        ("Time (local),Time (UTC)", "1:00,2024-07-02 09:00:00", "1:00,2024-07-02 09:00:01"),
        ("cts,date", "0,2024-07-02T09:00:00Z", "1000,2024-07-02T09:00:01Z"),
        ("Unix time in msec", "1719910800000", "1719910801000"),
        ("time,timestamp_ms", "2024-07-02T09:00:00Z,5", "2024-07-02T09:00:01Z,6"),
    ],
)
def test_a_zone_or_a_format_counts_wherever_it_stands(tmp_path, header, first, second):
    clock = drive(tmp_path, f"{header},lat,lon", [[first, 49, 8], [second, 49, 8]])[1]
    assert (clock.starts, clock.seconds.tolist()) == ((1719910800,), [0, 1])


def test_a_row_of_units_counts(tmp_path):
    rows = [["msec", "", "", "radian"], [0, 49, 8, np.pi], [500, 49, 8, np.pi]]
    track = drive(tmp_path, "time,lat,lon,heading", rows)[0]
    assert (track.seconds[1], track[0].yaw) == pytest.approx((0.5, -np.pi / 2))


@pytest.mark.parametrize("rate", [1, 10])
@pytest.mark.parametrize("wild", [[0], [1], [39], [20, 22], range(15, 23), range(12)])
@pytest.mark.parametrize("off", [60, 500_000])
def test_outliers_are_dropped_wherever_they_lie(tmp_path, rate, wild, off):
    rows = [[n / rate, 49, 8 + 10 * n / rate * EAST] for n in range(40)]
    for n in wild:
        rows[n][1:] = 49 + off / 111_200, rows[wild[0]][2]
    with pytest.warns(UserWarning, match=f"left out {len(wild)} outlier"):
        track = drive(tmp_path, "t,lat,lon", rows)[0]
    assert [pose.latitude for pose in track] == pytest.approx([49] * 40, abs=1e-6)
    assert [pose.yaw for pose in track] == pytest.approx([0] * 40, abs=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", [0.1, 1, 5, 30])
def test_noise_corners_stops_and_a_tunnel_make_no_outlier(tmp_path, step):
    rng, ticks = np.random.default_rng(0), np.arange(0, 900, 0.1)
    speed, yaw = 17 * (1 + np.sin(ticks / 9)), np.cumsum(0.025 * np.sin(ticks / 5))
    east, north = (0.1 * np.cumsum(speed * way(yaw)) for way in (np.cos, np.sin))
    kept = np.flatnonzero(abs(ticks - 400) > 30)[:: round(10 * step)]
    east, north = (x[kept] + rng.normal(0, 3, len(kept)) for x in (east, north))
    rows = np.column_stack([ticks[kept].round(1), 49 + north / 111_200, 8 + east * EAST])
    assert np.isfinite(drive(tmp_path, "t,lat,lon", rows)[0].latitude).all()


@pytest.mark.parametrize("speeds", [True, False])
def test_a_bearing_at_rest_says_nothing(tmp_path, speeds):
    metres = np.cumsum(speed := [0] * 4 + [8] * 6 + [0] * 9)
    rows = [[n, 49, 8 + metres[n] * EAST, 90 * bool(x), x] for n, x in enumerate(speed)]
    track = drive(tmp_path, f"t,lat,lon,bearing,{'speed' if speeds else 'other'}", rows)[0]
    assert [pose.yaw for pose in track] == pytest.approx([0] * 19, abs=1e-3)


def test_fixes_that_share_a_second_are_spread_over_it(tmp_path):
    rows = [[f"10:00:{n // 10:02}", 49, 8 + n * EAST] for n in range(6, 73)]
    track, clock = drive(tmp_path, "time,lat,lon", rows)
    assert clock.starts[0] + clock.seconds == pytest.approx(
        36_000 + np.arange(6, 73) / 10, abs=1e-6
    )
    assert track.at([2.4])[0].longitude == pytest.approx(8 + 30 * EAST, abs=0.05 * EAST)


def test_bad_records_are_counted_in_one_line_and_the_rest_are_sorted(tmp_path):
    rows = [[f"2024-03-05 10:00:{n:02}", 49, 8 + n * 10 * EAST] for n in (0, 2, 1, *range(3, 12))]
    rows[3][0], rows[4][0], rows[5][1], rows[6][2] = "", "1999-12-31 23:59:59", "4x9", "8,1,2"
    with pytest.warns(UserWarning) as caught:
        track = drive(tmp_path, "time,lat,lon", [*rows, ["2024-03-05 10:0"]])[0]
    (message,) = caught
    assert "2 damaged records, from number 7 on" in str(message.message)
    assert track.seconds.tolist() == [0, 1, 2, 7, 8, 9, 10, 11]
    assert track[1].longitude == pytest.approx(8 + 10 * EAST, abs=0.1 * EAST)


def test_a_gpx_file_that_is_cut_short_or_has_no_times(tmp_path):
    (path := tmp_path / "a.gpx").write_text(f'<gpx><trkpt lat="49" lon="8.4"/>{GPX}<trkpt la')
    with pytest.warns(UserWarning, match="1 broken end.*1 fix with no time"):
        assert read_track(path).seconds.tolist() == [0, 1, 2.5]
    path.write_text('<gpx><rtept lat="49" lon="8.4"/><rtept lat="49.02" lon="8.4"/></gpx>')
    with pytest.raises(ValueError, match="no times"):
        read_track(path)
    box = read_fixes(path, timed=False)[0].box(0)
    assert (box["south"], box["north"]) == pytest.approx((49, 49.02), abs=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "RMC,{},{},3330.000,S,07030.000,W,0.0,,050324,,",
        "GGA,{},3330.000,S,07030.000,W,{},08,0.9,5.0,M,,M,,",
    ],
)
def test_an_nmea_log(tmp_path, body):
    def sentence(time, valid):
        text = "GN" + body.format(time, ("VA" if "RMC" in body else "01")[valid])
        return f"${text}*{np.bitwise_xor.reduce([*text.encode()]):02X}"

    lines = [sentence(f"10000{n}.50", n != 1) for n in range(5)]
    lines[3] = lines[3].replace("3330", "3331")
    (tmp_path / "a.log").write_text("\r\n".join(["$GPGSV,1,1,00*79", *lines]))
    with pytest.warns(UserWarning, match="1 damaged record.*1 fix with no position"):
        track, clock = read_fixes(tmp_path / "a.log")
    assert (clock.starts[0] % 86_400, clock.zoned, len(track)) == (36_000.5, True, 4)
    assert (track[3].latitude, track[3].longitude) == pytest.approx((-33.5, -70.5))


def test_a_workbook():
    track, clock = read_fixes(Path(__file__).with_name("data") / "track.xlsx")
    assert (clock.starts, track.seconds.tolist()) == ((1709632800,), [0, 1, 2.5])
    assert track.latitude.tolist() == [49, 49.0001, 49.0002]
