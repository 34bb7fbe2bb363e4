from dataclasses import replace

import numpy as np
import pytest
import skimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import evgram as eg
from evgram.scene import Camera, Pose, Scene, Segments
from evgram.scene.depth import find_disparity, fit_ground
from evgram.scene.images import read_disparity
from evgram.scene.segments import components, medians

CAMERA = Camera(700, (600, 180), 0.5)
BLANK = np.zeros((40, 60, 3), np.uint8)


def test_segments_measure_a_known_layout():
    ids = np.kron([[0, 1], [2, 2]], np.ones((20, 30), int))
    disparity = np.array([35, 17.5, np.nan])[ids]
    segments = Segments(Scene("three", BLANK, CAMERA), ids, disparity)
    assert segments.area.tolist() == [600, 600, 1200]
    assert segments.perimeter.tolist() == [100, 100, 160]
    assert segments.centre[0].tolist() == [14.5, 9.5]
    assert segments.edges.tolist() == [[0, 1], [0, 2], [1, 2]]
    assert segments.sides.tolist() == [[0, 0, 20, 0], [30, 0, 0, 0], [30, 0, 0, 0]]
    assert segments.points[:, 2] == pytest.approx([10, 20, np.nan], nan_ok=True)
    assert CAMERA.project(segments.points[:2]) == pytest.approx(segments.centre[:2])


def test_medians_equal_numpys():
    rng = np.random.default_rng(0)
    groups, values = rng.integers(1, 9, 60), rng.normal(size=60)
    expected = [np.nan] + [np.median(values[groups == g]) for g in range(1, 9)]
    assert medians(groups, values, 9) == pytest.approx(expected, nan_ok=True)


def test_the_ground_is_found_beside_a_wall_and_not_in_one():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(-6, 6, 500), rng.uniform(4, 25, 500)
    ground = np.column_stack([x, 0.02 * x - 0.01 * z + 1.7 + rng.normal(0, 0.01, 500), z])
    wall = np.column_stack([x, rng.uniform(-3, 1.2, 500), np.full(500, 12)])
    assert fit_ground(np.vstack([ground, wall]), CAMERA) == pytest.approx(
        [0.02, -0.01, 1.7], abs=5e-3
    )
    assert fit_ground(wall, CAMERA) is None
    assert fit_ground(np.zeros((0, 3)), CAMERA) is None


def test_a_kitti_sized_image_has_about_9000_segments(street):
    assert 8000 < len(Segments.of(street)) < 10_000


def test_segments_are_connected_and_as_true_to_the_labels_as_scikit_images(street):
    def purity(ids):
        counts = Segments(street, ids).pixel_counts(street.labels, 255)
        return counts.max(axis=1).sum() / counts.sum()

    ids = Segments.of(street.without_depth()).ids
    assert skimage.measure.label(ids, -1, connectivity=1).max() == ids.max() + 1
    theirs = skimage.segmentation.slic(street.image, 9000, compactness=8, start_label=0)
    assert purity(ids) > purity(theirs) - 0.002


@pytest.mark.parametrize("shape", [(32, 32), (32, 3000), (3000, 32)])
@pytest.mark.parametrize("count", [1, 16, 256])
def test_any_shape_is_cut_into_about_so_many_segments(shape, count):
    segments = Segments.of(Scene("flat", np.zeros((*shape, 3), np.uint8)), count=count)
    assert 0.6 * count < len(segments) < 1.4 * count


@pytest.mark.parametrize("count", [1, 7, 300])
def test_components_equal_scipys(count):
    rng = np.random.default_rng(count)
    edges, values = rng.integers(count, size=(2 * count, 2)), rng.integers(2, size=count)
    i, j = edges[np.equal(*values[edges.T])].T
    expected = connected_components(coo_array((np.ones(len(i)), (i, j)), (count, count)))[1]
    assert components(count, edges, values).tolist() == expected.tolist()


def test_stereo_agrees_with_the_synthetic_lidar(street):
    u, v = np.rint(street.camera.project(street.lidar)).astype(int).T
    seen = (u >= 0) & (u < 1242) & (v >= 0) & (v < 375)
    expected = street.camera.focal * street.camera.baseline / street.lidar[seen, 2]
    assert np.mean(np.abs(find_disparity(street)[v[seen], u[seen]] - expected) < 2) > 0.75


def test_shrinking_keeps_the_geometry(street):
    whole, small = (Segments.of(scene) for scene in (street, street.shrunk(120_000)))
    assert small.ground == pytest.approx(whole.ground, abs=0.06)
    given = Segments.of(replace(street, disparity=whole.disparity).shrunk(120_000))
    assert given.ground == pytest.approx([0, 0, 1.65], abs=0.03)


@pytest.mark.real_data
def test_stereo_agrees_with_kittis_true_disparity(data):
    dataset = eg.datasets.load("kitti2015")
    scene = next(entry for entry in dataset.entries if entry.stereo).read()
    assert scene.disparity is None  # the truth is never an input
    true = read_disparity(data / f"kitti/data_scene_flow/training/disp_noc_0/{scene.name}.png")
    error = np.abs(find_disparity(scene) - true)
    assert np.isfinite(error).sum() > 0.75 * np.isfinite(true).sum()
    assert np.mean(error[np.isfinite(error)] < 3) > 0.9


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"image": BLANK / 255}, "must be uint8"),
        ({"image": BLANK[..., 0]}, r"\(rows, columns, 3\)"),
        ({"image": BLANK[:5]}, "each side needs 32"),
        ({"right": BLANK[:, 1:], "camera": CAMERA}, "'right' has shape"),
        ({"disparity": np.ones((40, 60))}, "needs a camera"),
        ({"lidar": np.ones((9, 4)), "camera": CAMERA}, r"\(points, 3\)"),
    ],
)
def test_a_bad_scene_is_named(fields, message):
    with pytest.raises(ValueError, match=f"odd: .*{message}"):
        Scene("odd", **{"image": BLANK} | fields)


def test_a_camera_needs_positive_lengths():
    with pytest.raises(ValueError, match="must be positive"):
        Camera(700, (600, 180), baseline=-0.5)


def test_surfaces_face_the_right_way():
    v, u = np.indices((40, 60))
    camera, ids = Camera(100, (-10, -10), 0.5), u // 20
    road, wall = 0.5 * (v + 10) / 1.65, 0.5 * (u + 10) / 3
    segments = Segments(Scene("planes", BLANK, camera), ids, np.choose(ids, [road, wall, 5.0]))
    assert segments.surface[:, :2] == pytest.approx(np.array([[0, 1], [1, 0], [0, 0]]), abs=0.02)


def test_segments_take_another_map_and_pose_and_keep_their_measurements(street):
    small = Scene("small", BLANK, CAMERA)
    ids = np.kron([[0, 1], [2, 2]], np.ones((20, 30), int))
    before = Segments(small, ids, unscaled=Scene("large", BLANK.repeat(2, 0).repeat(2, 1)))
    centre, pose = before.centre, Pose(49, 8, 1)
    after = before.with_map_of(replace(street, pose=pose))
    assert after.centre is centre
    for scene, name in (after.scene, "small"), (after.original, "large"):
        assert (scene.name, scene.pose, scene.map) == (name, pose, street.map)
    assert after.scene.camera == CAMERA
    assert before.scene.map is before.original.pose is None
