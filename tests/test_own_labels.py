"""Class lists and labelled folders, Cityscapes' and CamVid's layouts among them."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import small

import evgram as eg
from evgram.cli import main
from evgram.datasets.classlist import builtin_legend, parse_legend, read_legend
from evgram.experiments.evaluation import Scored
from evgram.scene import VOID
from evgram.scene.classes import KITTI2015, STREET

TRUTH = np.repeat([[0, 1, 2, VOID]], 16, axis=1).repeat(32, axis=0).astype(np.uint8)
COLOURS = np.zeros((256, 3), np.uint8)
COLOURS[:3] = (128, 64, 128), (70, 70, 70), (0, 0, 142)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, pixels, palette=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels)
    if palette is not None:
        image.putpalette(palette.tobytes())
    image.save(name)
    return Path(name)


def write(name, text):
    Path(name).write_bytes(text.encode())
    return Path(name)


@pytest.mark.parametrize(
    "text",
    [
        "0 Straße stuff ground 128 64 128\n1 big house stuff 70 70 70\n2 car 0 0 142\n",
        "\ufeffMy classes, 2024\r\n\r\nID;Name;R;G;B;Thing;Place;Note\r\n"
        "0;Straße;128;64;128;no;Ground\r\n"
        ";;;;\r\n1.0;big house;70;70;70;FALSE;;x\r\n2;car;0;0;142;TRUE\r\n",
        'name,colour,type,place\nStraße,#804080,stuff,ground\n"big house","70,70,70",,\n'
        "car,00008E,",
        "Classes 2024\n128 64 128\tStraße\tground\n70 70 70\t\tbig house\n0 0 142\tcar\tTHING\n",
        "# label:color_rgb:parts:actions\nStraße:128,64,128:ground:\nbig house:70,70,70::\n"
        "car:0,0,142::",
        "Straße, ground\n128 64 128\nbig house\n70 70 70\ncar\n0 0 142\nignore\n0 0 0\n",
        "id name r g b\n2: car #00008e  # parked too\n0: Straße (ground) #804080\n"
        "1: big house #464646",
    ],
)
def test_a_class_list_as_people_write_it(text):
    legend = read_legend(write("classes.txt", text))
    found = {(c.name, c.colour, c.thing, c.place) for c in legend.classes}
    assert found == {
        ("Straße", (128, 64, 128), False, "ground"),
        ("big house", (70, 70, 70), False, "either"),
        ("car", (0, 0, 142), True, "upright"),
    }
    table = np.full(256, VOID, np.uint8)
    table[:3] = [legend.classes.frame.index(name) for name in ("Straße", "big house", "car")]
    for path in save("index.png", TRUTH), save("colour.png", COLOURS[TRUTH]):
        assert (legend.read(path) == table[TRUTH]).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no class"),
        ("0 road", "2 to 255 classes"),
        ("0 road\n1 car, thnig", "line 2: 'thnig' is not"),
        ("0 road stuff\n1 car thnig", "line 2: 'thnig' is not"),
        ("0 road 1 2 3 flat\n1 car", "line 1: 'flat' is not"),
        ("code,name,thing\n2,road,no\n0,car,yes\n1,sky,no", "call it id"),
        ("id (from 1),name\n1,road\n2,car", "'from' is not understood"),
        ("0 road\ncar\n2 sky", "line 2: 'car' has no number"),
        ("id,thing\n0,false\n1,false\n2,true", "it needs a name"),
        ("0 road\n0 car", "line 2: the number 0 is taken"),
        ("road 1 2 3\ncar 1 2 3", "line 2: the colour of 'car' is taken"),
        ("road 1 2 3\ncar 1 2 300", "line 2.*not a colour"),
        ("0 road\n1 \x1b[31mcar", "line 2"),
        ('{"0": "road", "1": "car"}', "JSON"),
        ("\n".join(f"{n} c{n}" for n in range(256)), "limit of 255 classes"),
    ],
    ids=lambda text: text[:30],
)
def test_a_doubtful_class_list_is_refused_with_the_cause(text, cause):
    with pytest.raises(ValueError, match=f"classes.txt: .*{cause}"):
        read_legend(write("classes.txt", text))


def test_a_bare_list_is_counted_from_0_unless_a_title_may_have_shifted_it():
    labels = [save("a.png", TRUTH)]
    for title in "", "# Mine\n", "Classes\n", "My three classes:\n\n":
        legend = read_legend(write("classes.txt", f"{title}road\n\nhouse\ncar"), labels)
        assert legend.classes.names == ["road", "house", "car"]
    for text in "My street\nroad\nhouse\ncar", "My street\nroad stuff\nhouse stuff\ncar thing":
        with pytest.raises(ValueError, match="first line is a title"):
            read_legend(write("classes.txt", text), labels)
    for top in "", "__ignore__\n":  # as labelme writes it, with a class that no label has yet
        legend = read_legend(write("classes.txt", f"{top}_background_\nroad\ncar\ntram"), labels)
        assert (legend.read(labels[0]) == TRUTH).all()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_keep_their_letters_in_each_encoding(encoding):
    Path("classes.txt").write_text("señal\n°\nFußgänger", encoding)
    assert read_legend(Path("classes.txt")).classes.names == ["señal", "°", "Fußgänger"]


def test_a_colour_that_starts_with_blue_is_turned_round():
    legend = parse_legend('name,colour (BGR)\nroad,"1,2,3"\ncar,"142,0,0"')
    assert [one.colour for one in legend.classes] == [(3, 2, 1), (0, 0, 142)]


def test_labels_as_indices_palettes_and_colours():
    bare = parse_legend("road\nhouse\ncar")
    both = parse_legend("0 road 128 64 128\n1 house 70 70 70\n2 car 0 0 142\n9 void 0 0 0")
    paths = [
        save("palette.png", TRUTH, COLOURS),
        save("other palette.png", TRUTH, COLOURS[::-1] + 9),
        save("deep.png", TRUTH.astype(np.uint16)),
        save("grey.png", np.dstack([TRUTH] * 3)),
    ]
    assert all((legend.read(path) == TRUTH).all() for legend in (bare, both) for path in paths)
    painted = np.dstack([COLOURS[TRUTH], np.full_like(TRUTH, 255)])
    painted[TRUTH == VOID] = 9, 9, 9, 0
    assert (both.read(save("reordered.png", 255 - TRUTH, COLOURS[::-1])) == TRUTH).all()
    assert (both.read(save("clear.png", painted)) == TRUTH).all()
    painted[:, 16, :3] = 99, 67, 99  # as a brush blends two colours
    assert (both.read(save("blended.png", painted))[:, 16] == VOID).all()
    painted[:8, :8, :3] = 1, 2, 3
    for name, pixels, cause in [
        ("a.png", painted, r"colour \(1, 2, 3\)"),
        ("a.png", np.minimum(TRUTH, 7), "index 7"),
        ("a.jpg", TRUTH, "JPEG"),
    ]:
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            both.read(save(name, pixels))
    unpainted = save("black.png", TRUTH, np.zeros((256, 3), np.uint8))
    assert (parse_legend("0 a 0 0 0\n1 b 1 1 1\n2 c 2 2 2").read(unpainted) == TRUTH).all()
    merged = parse_legend("0 flat\n1 car park void\n2 Flat\n255 rest")
    assert merged.read(paths[0])[0, ::16].tolist() == [0, VOID, 0, 1]


def test_train_on_a_folder_with_rules_and_an_unseen_class_then_parse_and_score(hasty, capsys):
    table = np.array([{"road": 1, "car": 2}.get(name, 0) for name in STREET.names], np.uint8)
    for split, frames in ("train", [(1, 4), (2, 8), (3, 12)]), ("val", [(0, 9)]):
        for scene in (small(*frame) for frame in frames):
            save(f"mine/Images/{split}/{scene.name}.jpg", scene.image)
            save(f"mine/masks/{split}/{scene.name}_mask.png", COLOURS[table[scene.labels]])
    save("mine/preview.png", COLOURS[TRUTH])
    names = "=rest", "<b>Road</b>", "$Auto_$", "tram"
    rows = zip(
        names, [*COLOURS[:3].tolist(), [1, 1, 1]], ["stuff", "stuff", "thing", "thing"], strict=True
    )
    write("mine/classes.csv", "\n".join(["name;rgb;kind", *(f"{n};{c};{k}" for n, c, k in rows)]))
    write("rules.txt", 'shape("$Auto_$") size: over 75 = 0.9')
    assert (
        main(["train", "mine", "--out", "mine.npz", "--jobs", "1", "--grammar", "rules.txt"]) == 0
    )
    assert "3 frames" in capsys.readouterr().out
    model = eg.Model.load("mine.npz")
    assert (model.classes.names, len(model.grammar.written)) == ([*names], 1)
    assert main(["evaluate", "mine", "--model", "mine.npz", "--out", "tables"]) == 0
    printed = capsys.readouterr().out
    assert "(val): 1 frame" in printed
    assert float(printed.split("pixel accuracy")[1].split()[1]) > 80
    assert "'=rest" in Path("tables/scores.csv").read_text("utf-8")
    parse = model.parse(eg.datasets.load("mine", split="val")[0])
    assert np.isfinite(parse.belief()).all()
    assert 3 not in parse.labels
    write("mine/masks/val/synthetic_0_09_mask.png", "damaged, and of no concern to a parse")
    assert main(["parse", "mine", "--model", "mine.npz"]) == 0


def test_cityscapes_as_it_comes():
    ids = np.array([7, 26, 24, 9] + [0] * 252, np.uint8)[np.minimum(TRUTH, 3)]
    place = {"baseline": 0.2, "pitch": 0.04, "roll": 0, "x": 1.7, "y": 0, "yaw": 0, "z": 1.2}
    camera = {"extrinsic": place, "intrinsic": {"fx": 70, "fy": 70, "u0": 32, "v0": 16}}
    for split, city, n in [("val", "lindau", 0), *(("train", c, n) for c in "abc" for n in (0, 1))]:
        stem = f"cs/{{0}}/{split}/{city}/{city}_00000{n}_000019_{{0}}"
        save(stem.format("leftImg8bit") + ".png", COLOURS[TRUTH])
        save(stem.format("gtFine") + "_labelIds.png", ids)
        save(stem.format("gtFine") + "_color.png", COLOURS[TRUTH])
        save(stem.format("gtFine") + "_instanceIds.png", np.where(ids == 26, np.uint16(26001), ids))
        save(stem.format("disparity") + ".png", np.where(ids == 7, np.uint16(513), 0))
        Path(stem.format("camera")).parent.mkdir(parents=True, exist_ok=True)
        write(stem.format("camera") + ".json", json.dumps(camera))
    dataset = eg.datasets.load("cs")
    scene = dataset[0]
    assert (len(dataset.classes), dataset.folds().tolist()) == (19, [0, 0, 1, 1, 2, 2])
    assert dataset.classes.things.tolist() == [False] * 11 + [True] * 8
    assert scene.labels[0, ::16].tolist() == [0, 13, 11, VOID]  # the published train ids
    assert scene.instances[0, ::16].tolist() == [0, 26001, 0, 0]
    assert np.array_equal(scene.disparity[0, :17:16], [2, np.nan], equal_nan=True)
    assert (scene.camera.tilt, "Cityscapes" in dataset.licence) == (-0.04, True)
    for held_out in eg.datasets.load("cs", held_out=True), eg.datasets.load("cs/leftImg8bit/val"):
        assert held_out.names == ["lindau_000000_000019_leftImg8bit"]
        assert (held_out[0].labels == scene.labels).all()
    with pytest.raises(FileNotFoundError, match="no split test"):
        eg.datasets.load("cs", split="test")
    for path in Path("cs").rglob("*_labelIds.png"):
        save(str(path).replace("labelIds", "labelTrainIds"), scene.labels)
        path.unlink()
    assert (eg.datasets.load("cs")[0].labels == scene.labels).all()


def test_a_shipped_model_is_scored_on_every_class_of_cityscapes():
    classes = builtin_legend("cityscapes").classes
    scored = Scored.of(classes, KITTI2015)
    names = dict(zip(classes.names, np.array(scored.names)[scored.from_truth[:19]], strict=True))
    assert [names[x] for x in ("person", "bus", "terrain")] == ["pedestrian", "car", "vegetation"]


SHADES = np.zeros((256, 3), np.uint8)
SHADES[:3] = (128, 64, 128), (128, 0, 0), (64, 0, 128)
CAMVID = "128 64 128\tRoad\n128 0 0\t\tBuilding\n64 0 128\tCar\n0 0 0\t\tVoid\n"
SEGNET = np.array([3, 1, 8] + [11] * 253, np.uint8)


@pytest.mark.parametrize(
    ("image", "label", "pixels", "listed"),
    [
        ("701_StillsRaw_full/{}", "LabeledApproved_full/{}_L", SHADES[TRUTH], None),
        ("701_StillsRaw_full/{}", "LabeledApproved_full/{}_L", SHADES[TRUTH], "label_colors.txt"),
        ("train/{}", "train_labels/{}_L", SHADES[TRUTH], "class_dict.csv"),
        ("train/{}", "trainannot/{}", SEGNET[TRUTH], None),
    ],
    ids=["original", "with its list", "in splits", "SegNet's"],
)
def test_camvid_as_it_comes(image, label, pixels, listed):
    save(f"cv/{image.format('0001TP_006690')}.png", COLOURS[TRUTH])
    save(f"cv/{label.format('0001TP_006690')}.png", pixels)
    if listed:
        write(f"cv/{listed}", CAMVID)
    dataset = eg.datasets.load("cv")
    *labels, void = dataset[0].labels[0, ::16]
    found = [dataset.classes.members[label] for label in labels]
    assert [(c.name.lower(), c.thing, c.place) for c in found] == [
        ("road", False, "ground"),
        ("building", False, "upright"),
        ("car", True, "upright"),
    ]
    assert void == VOID
