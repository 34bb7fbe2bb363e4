"""`evgram lab`, and the widgets in it, in headless Chromium."""

import ast
import json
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
    "setup": "import evgram as eg\nb, W = eg.workbench.use('street'), eg.widgets",
    "gamma": "(gamma := W.GammaSlider(b.scene, b.coarse))",
    "focal": "(focal := W.FocalSlider(b.parse))",
    "annealer": "(annealer := W.Annealer(b.model.parse(b.scene.shrunk(100_000))))",
    "mixer": "(mixer := W.Mixer())",
    "editor": "(editor := W.RuleEditor(b.scene, b.coarse))",
    "teacher": "(teacher := W.Teacher(b.scene, deep=False))",
    "map": "eg.viz.web_map(b.scene, eg.datasets.street.Street().track(), reach=60)",
    "inspector": "raw = eg.datasets.load('raw:2011_09_26_drive_0002')[:2]\n"
    "(inspector := W.Inspector(raw, eg.Model.load('unizg'), chart=[1, 2]))",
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
        page = browser.new_page(viewport={"width": 1280, "height": 5500})
        page.route("https://**", lambda route: route.abort())
        page.set_default_timeout(240_000)  # the first parse may compile the search
        page.goto(f"{address}/lab/tree/widgets.ipynb?token=secret")
        page.get_by_text("| Idle").wait_for()
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        picture(cell(page, "inspector")).wait_for()
        page.get_by_text("| Idle").wait_for()
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def in_browser(test):
    return pytest.mark.browser(pytest.mark.real_data(test))


def cell(page, name):
    return page.locator(".jp-Notebook .jp-CodeCell").nth(list(CELLS).index(name))


def picture(area):
    return area.locator("img.evgram-picture").first


def slider(area, name, n=0):
    return area.locator(".widget-slider").filter(has=area.page.get_by_text(name, exact=True)).nth(n)


def spot(element, across, down=0.5):
    box = element.bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def drag(control, share):
    control.locator(".noUi-handle").hover()
    control.page.mouse.down()
    control.page.mouse.move(*spot(control.locator(".noUi-base"), share), steps=12)
    control.page.mouse.up()


def readout(control):
    return float(control.locator(".widget-readout").inner_text().replace("−", "-"))


def kernel(page, expression):
    """The expression's value, once the kernel has dealt with all that was sent before."""
    reply = page.evaluate(
        """async value => {
            const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
            const reply = await kernel.requestExecute({code: "", user_expressions: {value}}).done;
            return reply.content.user_expressions.value; }""",
        f"__import__('json').dumps({expression}, default=float)",
    )
    return json.loads(ast.literal_eval(reply["data"]["text/plain"]))


@contextmanager
def changing(area, name):
    """The picture changes to the kernel's own, in the same element and at the same size."""
    image = picture(area).element_handle()
    until(lambda: image.evaluate("image => image.naturalWidth"))
    length = "async image => fetch(image.src).then(x => x.blob()).then(x => x.size, () => 0)"
    pixels, size = image.screenshot(), image.bounding_box()["height"]
    yield image
    until(lambda: image.screenshot() != pixels)
    until(lambda: image.evaluate(length) == kernel(area.page, f"len({name}.picture.value)"))
    assert image.evaluate("image => image.isConnected")
    assert image.bounding_box()["height"] == size
    assert "Error" not in area.inner_text()


@in_browser
def test_each_widget_fits_a_window_of_720_rows(page):
    boxes = [one.bounding_box() for one in page.locator(".evgram").all()]
    assert len(boxes) == 7 and max(box["height"] for box in boxes) < 600, boxes


@in_browser
@pytest.mark.parametrize(
    ("name", "control"), [("γ", "gamma"), ("m ahead", "ahead"), ("° to the left", "turn")]
)
def test_gamma_and_the_pose(page, name, control):
    with changing(area := cell(page, "gamma"), "gamma"):
        drag(slider(area, name), 0.7)
    until(
        lambda: readout(slider(area, name)) == pytest.approx(kernel(page, f"gamma.{control}.value"))
    )
    pose = "0, True, gamma.ahead.value, gamma.turn.value"
    labels = (
        f"eg.probes.PriorMix.of(b.scene, b.coarse).with_noise({pose}).labels(gamma.gamma.value)"
    )
    area.get_by_text(f"{kernel(page, f'b.accuracy({labels})'):.1f}% is right").wait_for()


@in_browser
def test_the_mixer_uses_the_masses_that_it_shows_and_a_dragged_slider_stays(page):
    area = cell(page, "mixer")
    for name, share in ("{sidewalk}", 0.6), ("{road}", 0.85), ("{car}", 0.37):
        with changing(area, "mixer"):
            drag(slider(area, name, 1), share)
        page.wait_for_timeout(300)
        assert readout(slider(area, name, 1)) == pytest.approx(share, abs=0.015)
        used = kernel(
            page,
            "{mixer._frame.describe(a): m for a, m in [*mixer.sources.values()][1].focal.items()}",
        )
        shown = {x: readout(slider(area, x, 1)) for x in ("{road}", "{sidewalk}", "{car}", "Ω")}
        assert {x: mass for x, mass in shown.items() if mass} == used


@in_browser
def test_a_drag_of_the_focal_limit_skips_stale_values_and_ends_on_the_last(page):
    with changing(area := cell(page, "focal"), "focal"):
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
    area.get_by_text("At f = 60, no label changes").wait_for()
    assert kernel(page, "focal.f.value") == 60 and kernel(page, "focal.redraws") < 10


@in_browser
def test_annealing_repeats_itself_once_and_can_be_stopped_and_scrubbed(page):
    area = cell(page, "annealer")
    run, stop = (area.get_by_role("button", name=name) for name in ("Run", "Stop"))
    state = "[(run.number, run.energies) for run in annealer.runs]"
    (_, energies), redraws = kernel(page, state)[0], kernel(page, "annealer.redraws")
    run.dblclick()
    until(lambda: kernel(page, "annealer.redraws") > redraws + 50 and run.is_enabled())
    assert (
        kernel(page, state) == [[1, energies]] and kernel(page, "annealer.redraws") < redraws + 70
    )
    area.get_by_text(f"cost {min(energies):.1f} to {max(energies):.1f}").wait_for()

    drag(slider(area, "sweeps"), 0.98)  # about 490 sweeps in all
    with changing(area, "annealer") as image:
        image.evaluate(  # press Stop at the fifth picture
            """(image, stop) => { window.pictures = 0;
                new MutationObserver(() => ++window.pictures == 5 && stop.click())
                    .observe(image, {attributeFilter: ["src"]}); }""",
            stop.element_handle(),
        )
        run.click()
        until(lambda: page.evaluate("window.pictures") >= 5)
        until(run.is_enabled)
    assert 0 < readout(slider(area, "scrub")) < 390
    with changing(area, "annealer"):
        drag(slider(area, "scrub"), 0.05)
    with changing(area, "annealer"):
        area.get_by_label("show run").select_option(index=0)

    area.get_by_label("cold").fill("5")
    area.get_by_label("cold").press("Enter")
    run.click()
    area.get_by_text("Need 0 < cold ≤ hot").wait_for()


@in_browser
def test_a_typed_rule_changes_the_score_and_a_slip_is_marked(page):
    text = (area := cell(page, "editor")).locator("textarea")
    with changing(area, "editor"):
        text.fill("")
        text.press_sequentially("throughout(road) offset: under 3 = 0.6")
        until(lambda: kernel(page, "editor.text.value").endswith("0.6"))
    right = kernel(page, "b.accuracy(editor.model.parse(b.scene).labels)")
    area.get_by_text(f"pixels. {right:.1f}% is right").wait_for()
    text.press_sequentially("\nshape(lorry) size: over 5 = 1")
    area.get_by_text("line 2: 'lorry'").wait_for()
    assert text.evaluate("x => getComputedStyle(x).backgroundPositionY") == "17px"


@in_browser
def test_clicks_and_strokes_teach_and_are_undone(page):
    image = picture(area := cell(page, "teacher"))
    page.mouse.click(*spot(image, 0.5, 0.03))
    area.get_by_text("Give a class").wait_for()
    for name, down in ("sky", 0.03), ("tarmac", 0.95):
        area.get_by_label("This is").fill(name)
        until(lambda name=name: kernel(page, "teacher.name.value") == name)
        with changing(area, "teacher"):
            page.mouse.move(*spot(image, 0.5, down))
            page.mouse.down()
            page.mouse.move(*spot(image, 0.5 + 0.1 * (name != "sky"), down), steps=5)
            page.mouse.up()
    click, stroke = kernel(page, "[one.pixels for one in teacher.teaching.lessons]")
    assert click == [pytest.approx([0.03 * 375, 621], abs=3)]
    assert stroke[-1] == pytest.approx([0.95 * 375, 0.6 * 1242], abs=3) and len(stroke) > 20
    assert kernel(page, "teacher.parse.label_at(340, 650)") == "tarmac" in area.inner_text()
    with changing(area, "teacher"):
        area.get_by_role("button", name="Undo").click()
    area.get_by_text("1 lesson.").wait_for()


@in_browser
def test_a_map_with_no_network_says_so_and_shows_its_still_twin(page):
    still = cell(page, "map").frame_locator("iframe").locator("#still")
    assert "needs JavaScript, and the library Leaflet" in still.inner_text()
    assert still.locator("img").evaluate("image => image.naturalWidth") == 600


@in_browser
def test_a_click_on_a_lidar_frame_asks_about_that_pixel_at_any_zoom(page):
    image = picture(area := cell(page, "inspector"))
    with changing(area, "inspector"):
        page.mouse.click(*spot(image, 0.4, 0.8))
    row, column = kernel(page, "inspector.pixel")
    assert (row, column) == pytest.approx((0.8 * 375, 0.4 * 1242), abs=3)
    area.get_by_text(f"Row {row}, column {column}.").wait_for()
    area.get_by_label("why not").select_option("building?")
    area.get_by_text("◂▸ building").wait_for()
    weight = kernel(page, "inspector.explanation.weights['lidar']")
    assert weight > 0.1 and f"{weight:+.1f}" in area.locator("tr", has_text="lidar").inner_text()
    with changing(area, "inspector"):
        area.get_by_label("zoom").select_option("8")
    with changing(area, "inspector"):
        area.get_by_role("button", name="ignorance").click()
    with changing(area, "inspector"):
        page.mouse.click(*spot(image, 0.9))
    assert kernel(page, "inspector.pixel") == pytest.approx([row, column + 0.4 * 1242 / 8], abs=2)
    area.get_by_label("objects").click()
    area.get_by_text("With no objects").wait_for()
    area.get_by_text(f"{kernel(page, 'inspector._changed()'):.1%} of the pixels change").wait_for()
    with changing(area, "inspector"):
        page.mouse.click(*spot(area.locator("img.evgram-chart"), 0.8))
    assert kernel(page, "inspector.parse.scene.name == raw.names[1]")


@in_browser
def test_a_saved_widget_keeps_its_picture_with_no_kernel(page):
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.reload()
    image = picture(cell(page, "gamma"))
    until(lambda: image.evaluate("image => image.naturalWidth"))
    assert "model not found" not in page.inner_text("body")
