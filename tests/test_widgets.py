"""The widgets with no browser. `test_lab.py` drives them in one."""

import gc
import io
from dataclasses import replace
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image
from scenes import dataset_of, small

import evgram as eg
from evgram.grammar import Annealing, search
from evgram.probes import PriorMix
from evgram.scene import Class, Scene
from evgram.sources import Segmenter
from evgram.widgets import (
    Annealer,
    FocalSlider,
    GammaSlider,
    Inspector,
    Mixer,
    RuleEditor,
    Teacher,
    Viewer,
)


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
    for control in widget.turn, widget.ahead:
        before, control.value = widget._prior.get_array(), 10
        assert np.mean(widget._prior.get_array() != before) > 0.01
    unmapped = PriorMix.of(scene, model).without_map()
    assert (
        unmapped.logs == PriorMix.of(small(0, 0, pose=small(0, 9).pose), model).without_map().logs
    ).all()
    assert (
        f"{unmapped.curve([0.3])['pixel accuracy'].iloc[0]:.1f}% with no map"
        in widget.verdict.value
    )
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
    expected = eg.Mass(frame, {"sidewalk": 0.6, "road": 0.3, "car": 0.1})
    assert widget.sources["second source"].distance(expected) < 1e-9
    assert widget.redraws == 2
    assert "needs some mass on Ω" in widget.results["cautious"]
    first[frame.bits("road")].value = second[frame.bits("car")].value = 1
    assert "conflict is total" in widget.results["dempster"]
    assert widget.results["yager"].ignorance == 1


def test_the_mixer_uses_what_it_shows_on_zadehs_case():
    widget = Mixer()
    bits, (first, second) = widget._frame.bits, widget.sliders.values()
    first[bits("road")].value = second[bits("car")].value = 0.99
    first[bits("sidewalk")].value = second[bits("sidewalk")].value = 0.01
    assert dict(widget.sources["second source"].focal) == {
        bits("sidewalk"): 0.01,
        bits("car"): 0.99,
    }
    assert widget.results["dempster"]["sidewalk"] == pytest.approx(1)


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
    assert "no source speaks" in widget._reasons.value and widget.explanation is None
    with pytest.raises(ValueError, match="outside"):
        widget._select(10**4, 0)
    assert widget.pixel == (5, 220)


def test_the_inspector_turns_a_source_down_and_spoils_a_sensor(model, scene):
    widget = Inspector(replace(scene, lidar=None), model, (5, 220))
    assert "this frame has no LiDAR" in widget._reasons.value
    assert "(in objects)" in widget.explanation.notes["lbp"]
    widget.rival.value, widget.source.value = "road", "lbp"
    full = widget.explanation.weights["lbp"]
    widget.weight.value = 0.5
    assert widget.explanation.weights["lbp"] == pytest.approx(full / 2) and full > 0.1
    widget.fault.value = "LiDAR tilted by up to 10°"
    assert "lacks the sensor" in widget.verdict.value
    widget.fault.value = "depth shifted up"
    assert widget._changed() > 0.01


def test_the_viewer_browses_zooms_and_shows_each_view(model, scene):
    widget = Viewer(dataset_of(scene, small(0, 9)), model, chart=[1, 5])
    assert all(moves(widget, widget.view, x) for x in widget.view.options if x != "labels")
    widget._clicked({"dataX": 500, "dataY": 150})
    middle = widget.pixel
    assert middle == pytest.approx(np.divide(scene.shape, 2), abs=1.5)
    widget.zoom.value = 4
    assert widget._at({"dataX": 1000, "dataY": 150}) == pytest.approx(
        np.add(middle, [0, scene.shape[1] / 8]), abs=1.5
    )
    widget._chosen({"dataX": 100})
    assert widget.parse.scene.name == "synthetic_0_09"
    assert (
        f"{np.mean(widget.parse.labels == widget.parse.scene.labels):.1%} is right"
        in widget.verdict.value
    )


def test_the_editor_follows_its_text_marks_a_slip_and_keeps_its_file(model, scene, tmp_path):
    widget = RuleEditor(scene, model, path=(path := tmp_path / "rules.txt"))
    widget.text.value = "# no cars\nshape(car) size: under 3 = 1"
    assert (widget.parse.labels == model.with_rules(path).parse(scene).labels).all()
    assert widget._changed() > 0.01
    shown, widget.text.value = widget.parse, f"{widget.text.value}\nshape(<b>) size"
    assert "line 3" in widget.slip.value and "0 34px" in widget._mark.value
    assert widget.parse is shown and len(widget.model.grammar.written) == 1
    assert RuleEditor(scene, model, path=path).text.value == widget.text.value


def test_a_refined_model_drops_the_sources_of_the_one_it_came_from(model, scene, tmp_path):
    kinds = [Class(name, (9, 9, 9), True) for name in ("van", "cab")]
    own = model.with_source(Segmenter(scene.labels, model.classes.names)).refine("car", kinds)
    with pytest.raises(TypeError, match=r"model\.without"):
        own.save(tmp_path / "a.npz")
    own.without("scores").save(tmp_path / "a.npz")
    expected = model.without("map").refine("car", kinds).parse(scene).labels
    assert (eg.Model.load(tmp_path / "a.npz").parse(scene, without="map").labels == expected).all()


def test_a_teacher_with_no_lesson_shows_the_plain_picture(parse):
    teacher = eg.widgets.Teacher(Scene("photo", parse.scene.image), path=None, deep=False)
    untaught, teacher.view.value = teacher.picture.value, "image"
    assert teacher.picture.value == untaught


def test_charts_draw_on_the_users_axes_or_at_a_size():
    figure, table = Figure(), pd.DataFrame({"road": [1, 2], "car": [2, 1]})
    left, right = figure.subplots(1, 2)
    assert eg.viz.plot_lines(table, ax=left) is eg.viz.plot_bars(table, ax=right) is figure
    assert to_hex(left.lines[1].get_color()) == to_hex(right.patches[2].get_facecolor())
    assert eg.viz.plot_bars(table, size=(4, 2)).get_size_inches().tolist() == [4, 2]


PAIRS = eg.ProductFrame({"x": [0, 1], "y": [0, 1]})
FIGURES = {
    "parse": lambda p: p.plot,
    "sources": lambda p: p.plot_sources,
    "map": lambda p: p.plot_map,
    "mass": lambda p: p.fused[0].plot,
    "batch": lambda p: eg.MassBatch.stack([p.fused[0], p.fused[1]]).plot,
    "network": lambda p: eg.Network([p.fused[0].on("x")]).plot,
    "explanation": lambda p: eg.probes.explain(p, 90, 200).plot,
    "images": lambda p: partial(eg.viz.plot_images, {"a": p.labels, "b": p.ignorance}, p.classes),
    "changes": lambda p: partial(eg.viz.plot_changes, p, p),
    "decisions": lambda p: partial(eg.viz.plot_decisions, p),
    "graph": lambda p: partial(eg.viz.plot_parse_graph, p),
    "tree": lambda p: partial(eg.viz.plot_parse_tree, p),
    "plan": lambda p: partial(eg.viz.plot_plan, p.scene),
    "image": lambda p: partial(eg.viz.plot_images, {"a": p.labels}, p.classes),
    "projection": lambda p: partial(eg.viz.plot_projection, p.scene, [0]),
    "subset": lambda _: partial(eg.viz.plot_subsets, PAIRS, {"a": [(0, 1)]}),
}


@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_takes_a_size_or_keeps_to_the_users_axes(parse, name):
    plot, figure = FIGURES[name](parse), Figure((16, 6), dpi=40, layout="constrained")
    assert plot(size=(7, 5)).get_size_inches().tolist() == [7, 5]
    left, right = figure.subplots(1, 2)
    assert plot(ax=right) is figure
    figure.draw_without_rendering()
    drawn = [ax for ax in figure.axes if ax is not left]
    assert not left.has_data() and any(ax.has_data() for ax in drawn)
    assert min(ax.bbox.x0 for ax in drawn) > left.bbox.x1


@pytest.mark.parametrize("name", ["graph", "plan", "image", "projection", "subset"])
def test_a_figure_of_one_panel_draws_on_the_users_axes(parse, name):
    plot, figure = FIGURES[name](parse), Figure((12, 6), dpi=40)
    given = [figure.add_subplot(1, 2, 1), figure.add_axes((0.55, 0.3, 0.4, 0.6))]
    for ax in given:
        assert plot(ax=ax) is figure
        assert ax.has_data()
    assert figure.axes == given and not figure.subfigs
    figure.draw_without_rendering()
    if name != "subset":  # which has no key
        left, right = (ax.get_legend().get_window_extent() for ax in given)
        assert left.x1 < right.x0 and right.y1 < given[1].bbox.y0


def test_the_annealer_runs_stops_scrubs_and_compares(parse):
    widget, settings = Annealer(parse), Annealing(8, 2, 0.1, "geometric", 1, 0, 1, seed=3)
    before = widget.redraws
    widget._run(settings)
    run = widget.runs[-1]
    seeds = (replace(settings, seed=seed) for seed in (3, 4, 5))
    assert run.energies == [min(search(parse.graph.problem, one)[1]) for one in seeds]
    widget._run(settings, live=False)
    assert [(x.number, x.energies) for x in widget.runs[1:]] == [(2, run.energies)]
    run = widget.runs[-1]
    widget.inspect.click()
    assert widget._below.children[0].parse is run.parse
    assert widget.redraws - before > len(run.sweeps) == 13
    assert widget.settings["schedule"].value == "geometric"
    assert moves(widget, widget.sweep, 1)
    assert moves(widget, widget.shown, widget.runs[0])

    widget.sweep.observe(lambda change: change["new"] == 3 and widget.stop.click(), "value")
    widget._run(Annealing())
    stopped = widget.runs[-1]
    assert (len(stopped.sweeps), stopped.energies, widget.start.disabled) == (5, [], False)
    for seed in range(3):
        widget._run(Annealing(1, seed=seed), live=False)
    assert [run.number for run in widget.runs] == [2, 3, 4, 5, 6]


def test_widgets_take_a_tiny_upright_photograph(model, scene):
    tiny = Scene("<$tiny$>", scene.image[:90, :40].copy())
    parse = model.parse(tiny)
    own = RuleEditor(tiny, model), Teacher(tiny, model, None, deep=False)
    for widget in Inspector(tiny, model), FocalSlider(parse), Annealer(parse), *own:
        assert widget.picture.value[:2] == b"\xff\xd8"
        assert "image/jpeg" in widget._repr_mimebundle_()


def test_an_error_is_shown_and_raised_and_then_cleared(monkeypatch):
    def broken(*_, **__):
        raise ValueError("<b>no picture</b>")

    widget = Mixer()
    slider = widget.sliders["first source"][1]
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="no picture"):
        patch.setattr("evgram.widgets.mixer.plot_stacks", broken)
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
