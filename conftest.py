import contextlib
import functools
import os
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

DATA = os.environ.get("EVGRAM_DATA") and Path(os.environ["EVGRAM_DATA"]).resolve()
DEEP = find_spec("torch") and find_spec("transformers")
DASK = find_spec("distributed")
BROWSER = find_spec("playwright") and shutil.which("chromium")
NEED_TORCH = "evgram/sources/modules.py", "evgram/training/deep.py"

collect_ignore = [] if DEEP else list(NEED_TORCH)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_configure(config):
    config.addinivalue_line("markers", "real_data: needs KITTI under EVGRAM_DATA")
    config.addinivalue_line("markers", "deep: needs the extra `deep`")
    config.addinivalue_line("markers", "dinov2: needs its weights, which it tries to download")
    config.addinivalue_line("markers", "dask: needs the extra `dask`")
    config.addinivalue_line("markers", "browser: needs the extra `dev`, and chromium on the PATH")
    if hasattr(config, "workerinput"):  # xdist's workers inherit the rest, and so share a cache
        return
    cache = os.environ["EVGRAM_CACHE"] = tempfile.mkdtemp(prefix="evgram-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    saved = Path(__file__).with_name("notebooks") / "notebook-11-model.npz"  # by that notebook
    config.add_cleanup(lambda: saved.unlink(missing_ok=True))
    if DATA:
        os.environ["EVGRAM_DATA"] = str(DATA)


@functools.cache
def has_dinov2():
    from evgram.sources.dinov2 import download

    with contextlib.suppress(OSError):
        return download()


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not (DATA and (DATA / "kitti").is_dir()):
        pytest.skip("needs real data: set EVGRAM_DATA as data/README.md describes")
    if item.get_closest_marker("deep") and not DEEP:
        pytest.skip('needs the extra: pip install ".[deep]"')
    if item.get_closest_marker("dinov2") and not has_dinov2():
        pytest.skip("needs the weights of DINOv2, which could not be downloaded")
    if item.get_closest_marker("dask") and not DASK:
        pytest.skip('needs the extra: pip install ".[dask]"')
    if item.get_closest_marker("browser") and not BROWSER:
        pytest.skip('needs chromium on the PATH, and the extra: pip install ".[dev]"')


def pytest_sessionfinish(session):
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if skipped and session.config.getoption("--no-skips"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
