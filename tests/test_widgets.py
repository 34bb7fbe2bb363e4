"""The widgets with no browser. `test_lab.py` drives them in one."""

import gc
import io
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scenes import small

import evgram as eg
from evgram.grammar import Annealing, search
from evgram.scene import Scene
from evgram.widgets import Annealer, FocalSlider, GammaSlider, Inspector, Mixer


@pytest.fixture(scope="module")
def scene():
    return small(0, 0)


@pytest.fixture(scope="module")
def parse(model, scene):
    return model.parse(scene)


def moves(widget, control, value):
    """Whether the picture changes with a control, and comes back with it."""
    first, old = widget.picture.value, control.value
    control.value = value
    changed = widget.picture.value != first
    control.value = old
    return changed and widget.picture.value == first


def test_gamma_follows_its_sliders(model, scene):
    widget = GammaSlider(scene, model)
    assert moves(widget, widget.gamma, 2)
    widget.noise.value = 8
    widget.admitted.value = False
    assert moves(widget, widget.noise, 2)
    assert moves(widget, widget.admitted, True)
    unlabelled = GammaSlider(replace(scene, labels=None), model)
    assert unlabelled.figure.axes[-1].get_title("left") == "% changed"


def test_the_focal_limit_shows_the_sets_that_are_kept(parse):
    widget = FocalSlider(parse)
    first = widget.picture.value
    widget.f.value = 7
    assert widget.picture.value != first
    assert widget.figure.axes[2].get_yticklabels()[0].get_text() == "f = 7: 7 sets"


def test_the_figure_of_a_widget_shows_what_its_picture_does(model, scene, parse):
    for widget in GammaSlider(scene, model), FocalSlider(parse), Annealer(parse):
        still, live = (
            np.array(Image.open(io.BytesIO(jpeg)), float)
            for jpeg in (widget.figure._repr_jpeg_(), widget.picture.value)
        )
        assert np.mean(np.abs(still - live) > 60) < 0.002


def test_the_mixer_keeps_each_source_at_a_sum_of_one_and_shows_total_conflict():
    widget = Mixer()
    frame = widget.sources["first source"].frame
    first, second = widget.sliders.values()
    second[frame.bits("sidewalk")].value = 0.6
    expected = eg.Mass(frame, {"sidewalk": 0.6, "road": 0.15, "car": 0.25})
    assert widget.sources["second source"].distance(expected) < 1e-9
    assert widget.redraws == 2
    assert "needs some mass on Ω" in widget.results["cautious"]
    first[frame.bits("road")].value = second[frame.bits("car")].value = 1
    assert "conflict is total" in widget.results["dempster"]
    assert widget.results["yager"].ignorance == 1


def test_the_mixer_takes_a_segments_own_masses(parse):
    widget = Mixer(parse.sources["lidar"][0], parse.sources["lbp"][0])
    assert len(widget.sources["second source"].focal) <= 8
    with pytest.raises(TypeError, match=r"batch\[i\]"):
        Mixer(parse.sources["lidar"], parse.sources["lbp"])


def test_the_inspector_explains_the_pixel_and_parses_again(model, scene):
    widget = Inspector(scene, model)
    widget._select(5, 220)
    assert widget.explanation.label == "sky"
    widget.switches["objects"].value = False
    assert (widget.explanation.parse.labels == model.parse(scene, without="objects").labels).all()
    for switch in widget.switches.values():
        switch.value = False
    assert "no source speaks" in widget._status.value
    with pytest.raises(ValueError, match="outside"):
        widget._select(10**4, 0)
    assert widget.explanation.row == 5


def test_the_annealer_runs_stops_scrubs_and_compares(parse):
    widget, settings = Annealer(parse), Annealing(8, 2, 0.1, "geometric", 1, 0, 1, seed=3)
    before = widget.redraws
    widget._run(settings)
    run = widget.runs[-1]
    assert run.energy == min(search(parse.graph.problem, settings)[1])
    assert widget.redraws - before > len(run.sweeps) == 13
    assert widget.settings["schedule"].value == "geometric"
    assert moves(widget, widget.sweep, 1)
    assert moves(widget, widget.shown, widget.runs[0])

    widget.sweep.observe(lambda change: change["new"] == 3 and widget.stop.click(), "value")
    widget._run(Annealing())
    stopped = widget.runs[-1]
    assert (len(stopped.sweeps), stopped.energy, widget.start.disabled) == (5, None, False)
    for _ in range(3):
        widget._run(Annealing(1), live=False)
    assert [run.number for run in widget.runs] == [2, 3, 4, 5, 6]


def test_widgets_take_a_tiny_upright_photograph(model, scene):
    tiny = Scene("<$tiny$>", scene.image[:90, :40].copy())
    parse = model.parse(tiny)
    for widget in Inspector(tiny, model), FocalSlider(parse), Annealer(parse):
        assert widget.picture.value[:2] == b"\xff\xd8"
        assert "image/jpeg" in widget._repr_mimebundle_()


def test_an_error_is_shown_and_raised_and_then_cleared(monkeypatch):
    def broken(*_):
        raise ValueError("<b>no picture</b>")

    widget = Mixer()
    slider = widget.sliders["first source"][1]
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="no picture"):
        patch.setattr("evgram.widgets.live.plot_stacks", broken)
        slider.value = 0.1
    assert "&lt;b&gt;no picture" in widget.error.value
    slider.value = 0.2
    assert not widget.error.value


def test_redraws_leave_no_figure_behind():
    def figures():
        gc.collect()
        return sum(type(x).__mro__.count(Figure) for x in gc.get_objects())

    widget, before = Mixer(), figures()
    for value in np.linspace(0.1, 0.5, 5):
        widget.sliders["first source"][1].value = value
    assert figures() == before
    assert not plt.get_fignums()
