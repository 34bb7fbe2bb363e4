"""Runs over many frames: on any workers, past bad frames, and after a kill."""

import functools
import json
import os
import socket
import sys
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image
from scenes import dataset_of, small

import evgram as eg
from evgram._parallel import Workers
from evgram.cli import main
from evgram.experiments import Run, Variant, evaluate
from evgram.sources import Segmenter
from evgram.storage import fingerprint
from evgram.studies.folds import Fold, Folds

FRAMES = 9
PARSE = "parse", "drive", "--model", "kitti2015"  # which needs no download
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}


@pytest.fixture(autouse=True)
def drive(tmp_path, monkeypatch, street):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVGRAM_CACHE_LIMIT", "0")  # or one run would lend its stages to the next
    Path("drive").mkdir()
    for n in range(FRAMES):
        Image.fromarray(street.image[100:300:2, 60 * n : 60 * n + 400 : 2]).save(
            f"drive/{n:02}.png"
        )


@pytest.fixture(scope="module")
def cluster():
    """A real scheduler, and two worker processes, on loopback."""
    from distributed import Client, LocalCluster

    local = LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK)
    with local, Client(local, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["processes", pytest.param("cluster", marks=pytest.mark.dask)])
def jobs(request):
    if request.param == "processes":
        return 2
    (client := request.getfixturevalue("cluster")).wait_for_workers(2, 60)
    return client.scheduler.address


def option(jobs):
    return ["--jobs" if isinstance(jobs, int) else "--dask", str(jobs)]


def results(out):
    """All that a run wrote, but for its times."""
    record = json.loads(Path(out, "run.json").read_text())
    record["frames"] = [(name, frame["objects"]) for name, frame in record["frames"].items()]
    files = [path for path in Path(out).rglob("*") if path.name != "run.json"]
    return record, {p.relative_to(out): p.is_file() and p.read_bytes() for p in files}


def named(count):
    return [SimpleNamespace(name=n) for n in range(count)]


def written(out):
    return {path.stem: path.stat().st_mtime_ns for path in Path(out).glob("labels/*.png")}


def start(*args):
    """The command as a process, suspended once it has written three frames."""
    process = psutil.Popen([sys.executable, "-m", "evgram", *PARSE, *args])
    while len(written("evgram-out")) < 3:
        assert process.poll() is None
        time.sleep(0.005)
    process.suspend()
    return process


def test_any_workers_write_the_same_files(jobs):
    assert main([*PARSE, "--out", "one", "--jobs", "1"]) == 0
    assert main([*PARSE, "--out", "two", *option(jobs)]) == 0
    assert results("one") == results("two")
    assert list(written("one")) and not Path("one/.unfinished").exists()


@functools.cache
def trained(jobs):
    scenes = dataset_of(*(small(1, frame).shrunk(8_000) for frame in (0, 9, 18)))
    return scenes, eg.Model.fit(scenes, ["stereo", "gabor", "objects"], jobs, progress=False)


def test_any_workers_train_the_same_model_and_give_the_same_scores(jobs, hasty):
    (scenes, one), (_, two) = trained(1), trained(jobs)
    assert fingerprint(one) == fingerprint(two)
    first, second = (evaluate(one, scenes, jobs=where).counts for where in (1, jobs))
    assert all((first[key] == second[key]).all() for key in first.keys() - {"seconds"})


def test_the_work_is_shared_and_comes_back_in_order(jobs):
    def work(n):
        time.sleep(0.02 * (n % 4))
        return n, os.getpid()

    list(Workers(jobs).map(work, range(40), ""))  # by now, both have started
    items, processes = zip(*Workers(jobs).map(work, range(20), ""), strict=True)
    assert items == tuple(range(20))
    assert len(set(processes) - {os.getpid()}) == 2
    with pytest.raises(ZeroDivisionError):
        list(Workers(jobs).map(lambda n: 1 / n, range(4), ""))


def test_a_killed_run_resumes_in_its_folder(capsys):
    process = start("--jobs", "1")
    process.kill()
    process.wait()
    before = written("evgram-out")
    with Path("evgram-out/.unfinished/journal").open("a") as journal:
        journal.write('\n{"frame": "08", "ke')
    Image.open("drive/07.png").save("drive/00.png")
    assert len(before) < FRAMES
    assert main([*PARSE, "--method", "local", "--out", "evgram-out"]) == 1
    assert main([*PARSE, "--jobs", "1"]) == 0
    assert "Resumed" in capsys.readouterr().out
    after = written("evgram-out")
    assert after["00"] != before["00"] and after["01"] == before["01"]
    assert main([*PARSE, "--jobs", "1"]) == 0
    assert results("evgram-out") == results("evgram-out-2")


def test_a_run_that_is_going_on_keeps_its_folder_to_itself(capsys):
    process = start("--jobs", "1")
    try:
        assert main([*PARSE, "--out", "evgram-out", "--overwrite"]) == 1
        assert "Another run is writing" in capsys.readouterr().err
        assert main([*PARSE, "--jobs", "1"]) == 0
    finally:
        process.resume()
    assert process.wait(60) == 0
    assert results("evgram-out") == results("evgram-out-2")


def test_a_worker_that_is_killed_mid_run_loses_nothing(jobs, request):
    process = start(*option(jobs))
    if isinstance(jobs, int):
        victim = next(p for p in process.children() if "LokyProcess" in " ".join(p.cmdline()))
    else:
        victim = psutil.Process(min(request.getfixturevalue("cluster").run(os.getpid).values()))
    time.sleep(1)  # so that the victim has a result to send, which nobody reads
    victim.kill()
    unfinished = len(written("evgram-out")) < FRAMES
    process.resume()
    assert unfinished
    assert process.wait(120) == 0
    assert main([*PARSE, "--out", "calm", "--jobs", "1"]) == 0
    assert results("evgram-out") == results("calm")


def test_an_item_that_always_kills_its_worker_fails_alone(jobs):
    failed = {}
    with pytest.warns(UserWarning, match="Frame 0 is left out: its worker process died"):
        found = dict(
            Workers(jobs).map_frames(lambda f: f.name or os._exit(1), named(4), "", failed)
        )
    assert (found, list(failed)) == ({1: 1, 2: 2, 3: 3}, [0])


@pytest.mark.parametrize("finished", [False, True])
def test_a_folder_of_version_0_6_is_replaced_only_when_asked(finished):
    settings = {"method": "local", "segments": None, "input": "drive", "sources": ["lbp"]}
    record = {"seconds": {"total": 1.0}, "objects": {"1": "road"}}
    for kind in "labels", "objects", "pictures":
        Path("out", kind).mkdir(parents=True)
        for name in "00", "old":
            Path(f"out/{kind}/{name}.png").write_text("an old result")
    if finished:
        frames = {"failed": {}, "frames": {"00": record, "old": record}}
        Path("out/run.json").write_text(json.dumps({"evgram": "0.6.0"} | settings | frames))
    else:  # killed before the frame `old` was logged
        lines = {"settings": settings, "frames": ["00", "old"]}, {"frame": "00", "key": "0a"}
        Path("out/.unfinished").mkdir()
        Path("out/.unfinished/journal").write_text("".join(f"\n{json.dumps(x)}" for x in lines))

    def files():
        return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

    before, command = files(), [*PARSE, "--step", "12", "--jobs", "1", "--out", "out"]
    assert main(command) == 1
    assert files() == before
    assert main([*command, "--overwrite"]) == 0
    assert {path.name for path in files()} == {"00.png", "run.json"}
    assert b"an old result" not in files().values()


def test_a_bad_frame_is_reported_and_can_be_tried_again(capsys):
    whole = Path("drive/04.png").read_bytes()
    Path("drive/04.png").write_bytes(whole[:90])
    assert main([*PARSE, "--jobs", "1"]) == 1
    assert "Frame 04 is left out" in capsys.readouterr().err
    record, before = results("evgram-out")[0], written("evgram-out")
    assert "cannot be read" in record["failed"]["04"]
    assert len(record["frames"]) == len(before) == FRAMES - 1
    Path("drive/04.png").write_bytes(whole)
    Path("evgram-out/objects/05.png").unlink()
    assert main([*PARSE, "--jobs", "1"]) == 0
    assert {name for name, _ in written("evgram-out").items() - before.items()} == {"04", "05"}
    assert results("evgram-out")[0]["failed"] == {}


@pytest.mark.parametrize(("removed", "resumes"), [(["04"], True), (["04", "05"], False)])
def test_frames_can_be_removed_from_an_unfinished_run(removed, resumes, capsys):
    command = [*PARSE, "--method", "local", "--jobs", "1", "--out", "out"]
    Path("drive/04.png").write_text("no image")
    assert main(command) == 1
    for name in removed:
        Path(f"drive/{name}.png").unlink()
    if not resumes:  # a result would be lost
        assert main(command) == 1
    assert main(command + ["--overwrite"] * (not resumes)) == 0
    assert ("Resumed" in capsys.readouterr().out) == resumes
    assert len(results("out")[0]["frames"]) == len(written("out")) == FRAMES - len(removed)


def test_new_scores_of_your_own_are_not_resumed_or_recalled(model, monkeypatch):
    monkeypatch.delenv("EVGRAM_CACHE_LIMIT")
    scenes, names = dataset_of(small(0, 1), small(0, 2)), model.classes.names
    Path("scores").mkdir()
    mine = model.with_source(Segmenter("scores", names), 1, 50)
    for name in "sky", "road":
        np.save(f"scores/{scenes.names[0]}.npy", np.full((9, 9), names.index(name)))
        with pytest.warns(UserWarning, match="left out"):
            assert not Run(mine, scenes).write(Path("out"), 1).resumed
            scores = evaluate(mine, scenes, ["local"], 1)
        labels = np.array(Image.open(f"out/labels/{scenes.names[0]}.png"))
        assert (labels == names.index(name)).all()
        assert scores.counts["confusion"][0, 0].sum(axis=0).argmax() == names.index(name)


def test_scoring_and_training_go_on_past_a_bad_frame_and_resume(model, monkeypatch, hasty):
    monkeypatch.delenv("EVGRAM_CACHE_LIMIT")
    sound = dataset_of(*(small(2, frame).shrunk(15_000) for frame in (0, 9, 18)))
    bad = replace(sound.entries[0], name="bad", read=lambda: 1 / 0)
    mixed = replace(sound, entries=(bad, *sound.entries))
    with pytest.warns(UserWarning, match="Frame bad is left out: ZeroDivision"):
        scores = evaluate(model, mixed, jobs=1)
    with pytest.warns(UserWarning, match="Frame bad is left out"):
        trained = eg.Model.fit(mixed, jobs=1)
    assert (scores.frames, list(scores.failed)) == (sound.names, ["bad"])
    monkeypatch.setattr("evgram.scene.Segments.of", None)  # no frame can be worked on again
    assert evaluate(model, sound, jobs=1).table().equals(scores.table())
    assert fingerprint(eg.Model.fit(sound, jobs=1)) == fingerprint(trained)


def test_an_experiment_tries_a_failed_frame_again(model, monkeypatch):
    monkeypatch.delenv("EVGRAM_CACHE_LIMIT")
    sound = dataset_of(small(0, 3), small(0, 5))
    shaky = replace(
        sound, entries=(sound.entries[0], replace(sound.entries[1], read=lambda: 1 / 0))
    )

    def score(test):
        folds = Folds([Fold(None, model, test)], "one key", 1, False)
        return folds.score(lambda _: {"local": Variant(model, "local")})

    with pytest.warns(UserWarning, match="left out"):
        assert score(shaky).frames == sound.names[:1]
    assert score(sound).frames == sound.names


def test_a_fault_that_is_no_frames_own_stops_the_run_early():
    tried = []

    def work(n):
        tried.append(n)
        if n.name != sound:
            raise OSError("no network")

    sound = None
    with pytest.raises(ValueError, match="no network"):
        list(Workers(1).map_frames(work, named(5000), "", {}))
    assert len(tried) == 10
    sound, failed = 9, {}
    with pytest.warns(UserWarning, match="left out"):
        assert list(Workers(1).map_frames(work, named(25), "", failed)) == [(9, None)]
    assert list(failed.values()) == ["no network"] * 24


def test_memory_does_not_grow_with_the_frames(model):
    def peak(frames):
        crop = eg.datasets.load("drive")[0].shrunk(3000)
        scenes = dataset_of(*(replace(crop, name=f"{n}") for n in range(frames)))
        tracemalloc.start()
        Run(model, scenes, "local").write(Path(f"out-{frames}"), 1)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(16) < 1.1 * peak(3)


@pytest.mark.dask
def test_a_cluster_that_cannot_do_the_work_says_why(cluster, monkeypatch, capsys):
    monkeypatch.setattr("evgram._parallel.SCHEDULER_TIMEOUT", 0.5)
    with socket.socket() as closed:  # bound, so that the port is ours, but not listening
        closed.bind(("127.0.0.1", 0))
        assert main([*PARSE, "--dask", f"127.0.0.1:{closed.getsockname()[1]}"]) == 1
    assert "No Dask scheduler answers" in capsys.readouterr().err
    monkeypatch.setattr("evgram._cache.SOURCE_HASH", "other code")
    assert main([*PARSE, "--dask", cluster.scheduler.address]) == 1
    assert "another version of evgram" in capsys.readouterr().err
    assert not Path("evgram-out").exists()


@pytest.mark.dask
def test_a_run_ends_with_an_error_when_its_scheduler_is_gone():
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as local:
        results = Workers(local.scheduler_address).map_frames(time.sleep, [0.05] * 200, "", {})
        next(results)
    with pytest.raises(ConnectionError, match="scheduler is gone"):
        list(results)
