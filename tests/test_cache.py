"""The cache of stages: never stale, never broken, and within its limit."""

import importlib.util
import subprocess
import sys
from pathlib import Path
from shutil import copytree, ignore_patterns

import numpy as np
import pytest
from PIL import Image

import evgram as eg
from evgram._cache import contents, memoize
from evgram._parallel import Workers
from evgram.cli import main


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EVGRAM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def size():
    return sum(contents().values())


def test_a_stage_is_cached_by_its_input_and_its_own_code(tmp_path):
    path = tmp_path / "stage.py"

    def load(step):
        path.write_text(
            "from evgram._cache import cached\ncalls = []\n"
            f"def helper(x): return x + {step}\n"
            "@cached('test')\ndef stage(x): calls.append(x); return helper(x)\n"
        )
        spec = importlib.util.spec_from_file_location("stage", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    first = load(1)
    assert [first.stage(np.array(x)) for x in (1, 1, 2)] == [2, 2, 3]
    assert len(first.calls) == 2
    assert load(10).stage(np.array(1)) == 11


def test_two_versions_of_evgram_share_a_cache_but_no_entry(tmp_path):
    other = tmp_path / "other" / "evgram"
    copytree(Path(eg.__file__).parent, other, ignore=ignore_patterns("models", "__pycache__"))
    with (other / "scene" / "depth.py").open("a") as file:
        file.write("NEAREST = 4\n")
    assert memoize("test", lambda: "ours") == "ours"
    code = "from evgram._cache import memoize; print(memoize('test', lambda: 'theirs'))"
    said = subprocess.check_output([sys.executable, "-c", code], cwd=other.parent, text=True)
    assert said.strip() == "theirs"
    assert memoize("test", lambda: "again") == "ours"


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-9], lambda x: x.replace(b"right", b"wrong")]
)
def test_a_damaged_entry_is_made_again(damage):
    memoize("test", lambda: "the right result")
    (entry,) = contents()
    entry.write_bytes(damage(entry.read_bytes()))
    assert memoize("test", lambda: "new") == memoize("test", lambda: "newer") == "new"


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    cache.write_text("a file")
    assert [memoize("test", lambda n=n: n) for n in (1, 2)] == [1, 2]


def test_the_limit_holds_throughout_and_spares_what_is_in_use(monkeypatch):
    monkeypatch.setenv("EVGRAM_CACHE_LIMIT", "0.001")
    memoize("test", lambda: "an experiment", partition="experiments")
    for n in range(400):
        assert memoize("test", lambda n=n: n, "in use") == 0
        memoize("test", lambda: bytes(6000), n)
        assert size() <= 1e6
    assert size() > 5e5
    assert memoize("test", lambda: "lost", partition="experiments") == "an experiment"
    memoize("test", lambda: bytes(2_000_000), "too large")
    assert size() <= 1e6


def test_a_limit_of_0_turns_it_off_and_a_bad_one_is_named(monkeypatch, cache):
    monkeypatch.setenv("EVGRAM_CACHE_LIMIT", "0")
    assert memoize("test", lambda: 1) == 1
    assert not cache.exists()
    monkeypatch.setenv("EVGRAM_CACHE_LIMIT", "lots")
    with pytest.raises(ValueError, match=r"EVGRAM_CACHE_LIMIT.*'lots'"):
        memoize("test", lambda: 1)


def test_processes_that_write_trim_and_clear_at_once_read_only_whole_results(monkeypatch):
    monkeypatch.setenv("EVGRAM_CACHE_LIMIT", "0.002")

    def work(seed):
        made = []
        for n in np.random.default_rng(seed).integers(30, size=600).tolist():
            assert (memoize("test", lambda n=n: made.append(n) or np.full(9000, n), n) == n).all()
            if n == seed:
                main(["cache", "clear"])
        return len(made)

    assert all(30 < made < 600 for made in Workers(2).map(work, range(2), ""))


def test_the_command_lists_and_clears_only_what_evgram_wrote(cache, capsys):
    for stage, key in ("first", 1), ("first", 2), ("second", 1):
        memoize(stage, lambda: bytes(500_000), key)
    mine = [cache / "notes.txt", cache / "stages" / "first" / "mine.pickle"]
    for path in mine:
        path.write_text("kept")
    assert main(["cache"]) == 0
    assert "first 2 entries 1.0 MB second 1" in " ".join(capsys.readouterr().out.split())
    assert main(["cache", "clear", "third"]) == 1
    assert main(["cache", "clear", "first"]) == 0
    assert [path.parent.name for path in contents()] == ["second"]
    assert main(["cache", "clear"]) == 0
    assert {path for path in cache.rglob("*") if path.is_file()} == set(mine)


def test_a_pose_that_is_edited_in_place_is_read_again(tmp_path):
    drive = tmp_path / "day" / "drive_sync"
    for folder in "image_02", "oxts":
        (drive / folder / "data").mkdir(parents=True)
    Image.new("RGB", (64, 48)).save(drive / "image_02/data/0000000000.png")
    (drive.parent / "calib_cam_to_cam.txt").write_text(
        "P_rect_02: 50 0 32 0 0 50 24 0 0 0 1 0\nP_rect_03: 50 0 32 -25 0 50 24 0 0 0 1 0"
    )
    for latitude in 48, 49:
        (drive / "oxts/data/0000000000.txt").write_text(f"{latitude} 8" + " 1" * 28)
        assert eg.datasets.load(drive)[0].pose.latitude == pytest.approx(latitude)
