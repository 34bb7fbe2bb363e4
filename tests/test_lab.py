"""`evgram lab`, and the widgets in it, in headless Chromium."""

import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import nbformat
import pytest

CELLS = {
    "setup": "import evgram as eg\nb = eg.workbench.use('street')",
    "gamma": "gamma = eg.widgets.GammaSlider(b.scene, b.model)\ngamma",
    "focal": "focal = eg.widgets.FocalSlider(b.parse)\nfocal",
    "annealer": "eg.widgets.Annealer(b.parse)",
    "mixer": "eg.widgets.Mixer()",
    "inspector": "inspector = eg.widgets.Inspector(b.scene, b.model)\ninspector",
}
OFFLINE = [  # JupyterLab's own calls home
    "--LabApp.news_url=None",
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]


def ask(address, path, method="GET"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(f"{address}/api/{path}", method=method)
    with opener.open(request, timeout=30) as reply:
        return reply.read().decode()


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return result


@contextmanager
def lab(folder, *options):
    """The address of `evgram lab`, started in a folder."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    private = {f"JUPYTER_{name}_DIR": str(folder / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    command = [sys.executable, "-m", "evgram", "lab", "--no-browser", f"--port={port}", *OFFLINE]
    environment = os.environ | private | {"JUPYTER_TOKEN": "secret"}
    server = subprocess.Popen([*command, *options], env=environment, cwd=folder)
    address = f"http://127.0.0.1:{port}"

    def ready():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        until(ready)
        yield address
    finally:
        ask(address, "shutdown?token=secret", "POST")
        assert server.wait(60) == 0


def test_lab_serves_the_notebooks_behind_a_token_and_keeps_edits(tmp_path):
    mine = tmp_path / "evgram-notebooks/01-tour.ipynb"
    for expected in "synthetic", "my own edit":
        with lab(tmp_path) as address:
            assert expected in ask(address, f"contents/{mine.name}?token=secret")
            with pytest.raises(urllib.error.HTTPError, match="403"):
                ask(address, "contents")
        mine.write_text(mine.read_text("utf-8").replace("synthetic", "my own edit"), "utf-8")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    from playwright.sync_api import sync_playwright

    folder = tmp_path_factory.mktemp("lab")
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS.values())])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    (folder / "evgram-notebooks").mkdir()
    nbformat.write(notebook, folder / "evgram-notebooks/widgets.ipynb")
    with lab(folder, "--expose-app-in-browser") as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1300, "height": 5000})
        page.set_default_timeout(240_000)  # the first parse may compile the search
        page.goto(f"{address}/lab/tree/widgets.ipynb?token=secret")
        page.get_by_text("| Idle").wait_for()
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        cell(page, "inspector").locator("img.widget-image").wait_for()
        page.get_by_text("| Idle").wait_for()
        yield page
        browser.close()


def cell(page, name):
    return page.locator(".jp-Notebook .jp-CodeCell").nth(list(CELLS).index(name))


def slider(area, name):
    return area.locator(".widget-slider").filter(has=area.page.get_by_text(name, exact=True)).first


def slide(area, name, share):
    track = slider(area, name).locator(".noUi-base")
    track.click(position={"x": share * track.bounding_box()["width"], "y": 1}, force=True)


def kernel_value(page, expression):
    reply = page.evaluate(
        """async value => {
            const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
            const reply = await kernel.requestExecute({code: "", user_expressions: {value}}).done;
            return reply.content.user_expressions.value; }""",
        expression,
    )
    return int(reply["data"]["text/plain"])


@contextmanager
def changing(area):
    """The picture's pixels change, in the same element and at the same size."""
    image = area.locator("img.widget-image").element_handle()
    until(lambda: image.evaluate("image => image.naturalWidth"))
    pixels, size = image.screenshot(), image.bounding_box()["height"]
    yield image
    until(lambda: image.screenshot() != pixels)
    assert image.evaluate("image => image.isConnected")
    assert image.bounding_box()["height"] == size
    assert "Error" not in area.inner_text()


@pytest.mark.browser
@pytest.mark.parametrize("name", ["γ", "pose noise, m"])
def test_gamma(page, name):
    with changing(area := cell(page, "gamma")):
        slide(area, name, 0.7)


@pytest.mark.browser
def test_fusion(page):
    with changing(area := cell(page, "mixer")):
        slide(area, "{car}", 0.5)


@pytest.mark.browser
def test_a_drag_of_the_focal_limit_skips_stale_values_and_ends_on_the_last(page):
    with changing(area := cell(page, "focal")):
        track = slider(area, "f").locator(".noUi-base").bounding_box()
        slider(area, "f").locator(".noUi-handle").hover()
        page.mouse.down()
        page.evaluate(  # one burst, so that a slow machine cannot pace it
            """box => { for (let x = box.x + 10; x < box.x + box.width + 20; x++)
                document.documentElement.dispatchEvent(
                    new MouseEvent("mousemove", {clientX: x, clientY: box.y, buttons: 1})); }""",
            track,
        )
        page.mouse.up()
    until(lambda: kernel_value(page, "focal.f.value") == 60)
    assert kernel_value(page, "focal.redraws") < 10


@pytest.mark.browser
def test_annealing_is_drawn_as_it_runs_and_can_be_stopped_and_scrubbed(page):
    area = cell(page, "annealer")
    run, stop = (area.get_by_role("button", name=name) for name in ("Run", "Stop"))
    slide(area, "sweeps", 0.98)  # about 490 sweeps in all
    with changing(area) as image:
        image.evaluate(  # press Stop at the fifth picture
            """(image, stop) => { window.pictures = 0;
                new MutationObserver(() => ++window.pictures == 5 && stop.click())
                    .observe(image, {attributeFilter: ["src"]}); }""",
            stop.element_handle(),
        )
        run.click()
        until(lambda: page.evaluate("window.pictures") >= 5)
        until(run.is_enabled)
    assert 0 < int(slider(area, "scrub").locator(".widget-readout").inner_text()) < 390
    with changing(area):
        slide(area, "scrub", 0.05)
    with changing(area):
        area.get_by_label("show run").select_option(index=0)

    slide(area, "cold", 0.98)
    until(lambda: slider(area, "cold").locator(".widget-readout").inner_text() != "0.050")
    run.click()
    area.get_by_text("Need 0 < cold ≤ hot").wait_for()


@pytest.mark.browser
def test_a_click_asks_about_that_pixel_and_a_source_can_be_switched_off(page):
    with changing(area := cell(page, "inspector")) as image:
        box = image.bounding_box()  # the middle of the left picture is at 25% and 14% of it
        image.click(position={"x": 0.25 * box["width"], "y": 0.14 * box["height"]})
    pixel = [kernel_value(page, f"inspector.explanation.{axis}") for axis in ("row", "column")]
    assert pixel == pytest.approx([375 / 2, 1242 / 2], abs=8)
    with changing(area):
        area.get_by_label("objects").click()
    area.get_by_text("Without objects").wait_for()
