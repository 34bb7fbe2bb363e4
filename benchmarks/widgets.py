"""The widgets' redraws on real frames, in units of the yardstick Y.

A redraw runs from a control's new value to the encoded picture. The browser's part is not timed.
"""

import time
import timeit
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from measure import Target, yardstick

import evgram as eg
from evgram.grammar import Annealing

TARGETS = {"γ": 0.25, "f": 1, "annealing, between pictures": 0.5}
TARGETS |= {"a rule": 2, "a lesson": 1, "inspector, a click": 0.25, "inspector, a source off": 0.7}


def timings(change: Callable[[Any], None], values: Iterable[Any]) -> list[float]:
    return [timeit.timeit(partial(change, value), number=1) for value in values]


def drag(control: Any, values: Iterable[Any]) -> list[float]:
    return timings(partial(setattr, control, "value"), values)


def gaps(annealer: eg.widgets.Annealer, annealing: Annealing) -> list[float]:
    shown = [time.perf_counter()]
    annealer.picture.observe(lambda _: shown.append(time.perf_counter()), "value")
    annealer._run(annealing)
    return np.diff(shown[:-1]).tolist()  # the last picture waits for the other seeds


def teach(teacher: eg.widgets.Teacher, row: int) -> None:
    teacher.name.value = teacher.parse.classes.names[teacher.parse.scene.labels[row, 600] % 255]
    teacher._teach([(row, 600)])


def measure() -> tuple[pd.DataFrame, list[Target]]:
    model, scenes = eg.Model.load("unizg"), list(eg.datasets.load("unizg:test")[3::15])
    y = yardstick()
    rows = []
    for scene in scenes:
        parse, gamma = model.parse(scene), eg.widgets.GammaSlider(scene, model)
        inspector, mixer = eg.widgets.Inspector(scene, model), eg.widgets.Mixer()
        editor = eg.widgets.RuleEditor(scene, model)
        teacher = eg.widgets.Teacher(scene, eg.Model.blank(model.classes), None)
        found = {
            "γ": drag(gamma.gamma, np.arange(0.05, 3, 0.1)),
            "pose noise": drag(gamma.noise, range(1, 21, 2)),
            "f": drag(eg.widgets.FocalSlider(parse).f, range(4, 61, 4)),
            "annealing, between pictures": [
                gap for n in (40, 400) for gap in gaps(eg.widgets.Annealer(parse), Annealing(n))
            ],
            "fusion": drag(mixer.sliders["first source"][1], np.arange(0.1, 1, 0.1)),
            "inspector, a click": timings(partial(inspector._select, 200), range(0, 1200, 200)),
            "inspector, a source off": drag(inspector.switches["sift"], [False]),
            "a rule": drag(editor.text, [f"shape(car) height: under {n} = 0.9" for n in (1, 2, 3)]),
            "a lesson": timings(partial(teach, teacher), range(100, 360, 40)),
        }
        rows += [(name, seconds / y) for name, times in found.items() for seconds in times]
    ratios = pd.DataFrame(rows, columns=["redraw", "Y"]).groupby("redraw", sort=False)["Y"]
    table = ratios.describe(percentiles=[0.5, 0.95])[["count", "50%", "95%", "max"]]
    return table, [
        Target(f"Redraw: {k} (Y), slowest", table["max"][k], v) for k, v in TARGETS.items()
    ]
