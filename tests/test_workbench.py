import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from math import isclose
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

import evgram as eg
from evgram.cli import main
from evgram.notebook_files import read, shipped, tags
from evgram.workbench import Experiments, check, use
from evgram.workbench.exercises import EXERCISES
from evgram.workbench.experiments import RECORDED, read_report, write_report
from evgram.workbench.reproduction import COUNTERPART

ROOT = Path(__file__).parents[1]
every_notebook = pytest.mark.parametrize("path", shipped(), ids=lambda path: path.stem)


@pytest.fixture
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVGRAM_DATA", str(tmp_path))


def test_with_no_data_the_street_is_used_and_named(offline):
    bench = use(frame="synthetic_0_09")
    assert "synthetic" in repr(bench) and "EVGRAM_DATA" in repr(bench)
    assert bench.accuracy(bench.scene.labels) == 100
    with pytest.raises(FileNotFoundError, match="unizg"):
        use("unizg:test")
    with pytest.raises(FileNotFoundError, match="unizg"):
        Experiments("unizg:test", "quick")
    with pytest.raises(ValueError, match="no frame 3"):
        use(frame=3)
    with pytest.raises(ValueError, match="Unknown size"):
        Experiments(size="fast")


@pytest.mark.real_data
def test_real_data_is_used_when_it_is_there():
    assert "real data: the image 07_" in repr(use())
    assert use("street").synthetic
    camvid = use("camvid:val", depth=False)
    assert (
        camvid.accuracy(camvid.parse.labels) > 40 and camvid.dataset.classes == camvid.model.classes
    )
    photo = use(Path(os.environ["EVGRAM_DATA"], "camvid/val"), 0)
    assert photo.scene.shape == camvid.scene.shape
    with pytest.raises(ValueError, match="needs a map"):
        use("kitti2015", needs=("labels", "map"))


def test_the_recorded_results_are_from_a_full_run_on_real_data(offline):
    experiments = Experiments()
    results = [experiments.ablations(), experiments.claims(), experiments.rules()]
    results += [*experiments.comparisons().values(), *experiments.maps().values()]
    assert len(results) == len([*RECORDED.iterdir()])
    for result in results:
        assert (result.about["size"], result.about["synthetic"]) == ("full", False)


def test_a_result_is_saved_whole_and_a_quick_one_does_not_replace_it(tmp_path):
    full = Experiments().maps()["test"]
    write_report(full, tmp_path)
    quick = replace(full, tables={"gains": full["gains"][:1]}, about=full.about | {"size": "quick"})
    with pytest.raises(FileExistsError, match="another run"):
        write_report(quick, tmp_path)
    again = read_report(tmp_path)
    assert again.about == full.about
    assert again["gains"].equals(full["gains"])
    assert "07" in again["gains"]["group"].array


@every_notebook
def test_a_stored_notebook_shows_the_street_and_reads_without_a_kernel(path):
    cells = [cell for cell in read(path).cells if cell.cell_type == "code"]
    assert tags(cells[0]) == ["parameters"]
    assert "Using the built-in street" in str(cells[1].outputs)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    for cell in cells:
        assert all(output.get("name") != "stderr" for output in cell.outputs)
        assert "widget-view" not in str(cell.outputs)
        if "eg.widgets." in cell.source:
            assert "image/jpeg" in cell.outputs[-1].data
    for link in re.findall(r"\]\(([^)]+)\)", "".join(cell.source for cell in read(path).cells)):
        assert path.with_name(link).exists()


def test_the_stored_notebooks_are_small_and_the_course_asserts_nothing():
    assert sum(path.stat().st_size for path in shipped()) < 5_000_000
    for path in *shipped()[:5], *shipped()[10:]:
        assert not any(re.search("(?m)^ *assert ", cell.source) for cell in read(path).cells)


def test_a_conclusion_is_insisted_on_only_when_it_was_measured_anew(tmp_path, capsys, monkeypatch):
    Experiments(out=tmp_path).rules()
    assert (tmp_path / "rules/verdicts.csv").exists()
    Experiments().claim("Pigs fly.", lambda: False)
    assert "✗ Not so in the recorded tables" in capsys.readouterr().out
    monkeypatch.setattr(Experiments, "_load", lambda *_: None)
    with pytest.raises(AssertionError, match="Pigs fly"):
        Experiments("unizg:test", "full").claim("Pigs fly.", lambda: False)


def test_every_table_and_figure_of_the_papers_has_its_counterpart_and_is_listed():
    papers = {"bordes-figure": 10, "bordes-table": 1, "zhou-figure": 20, "zhou-table": 2}
    found = {
        tag: path.name
        for path in shipped()
        for cell in read(path).cells
        for tag in tags(cell)
        if COUNTERPART.fullmatch(tag) and cell.outputs
    }
    assert set(found) == {f"{kind}-{n + 1}" for kind, count in papers.items() for n in range(count)}
    page = (ROOT / "docs/notebooks.md").read_text("utf-8")
    assert dict(re.findall(r"\| `([\w-]+)` \|.*\(\.\./notebooks/(.+)\)", page)) == found


@pytest.mark.parametrize("path", shipped()[1:10], ids=lambda path: path.stem)
def test_the_examples_hold_and_each_exercise_accepts_its_solution_and_no_blank(path, offline):
    names, solved, cells = {"display": print}, [], read(path).cells
    last = max(n for n, x in enumerate(cells) if "claims" in x.metadata or "solution" in tags(x))
    for cell in cells[: last + 1]:
        if "exercise" in tags(cell):
            exec(cell.source, names)
            number = re.search(r'check\("(.+)"', cell.source)[1]
            assert not check(number, names["answer"])
        elif "solution" in tags(cell):
            exec(re.search(r"<details>.*```python\n(.*)```", cell.source, re.DOTALL)[1], names)
            assert check(number, names["answer"]), number
            solved.append(number)
        elif cell.cell_type == "code" and "eg.widgets" not in cell.source:
            exec(cell.source, names)
            for claim in cell.metadata.get("claims", []):  # of the cell as it is shipped
                assert eval(claim, names | {"isclose": isclose}), claim
    assert solved == [number for number in EXERCISES if number.startswith(f"{int(path.name[:2])}.")]


def test_a_wrong_answer_gets_a_hint():
    toy = eg.Frame(["road", "sidewalk", "car"])
    assert check("2.2", 0.615)
    for number, answer, hint in [
        ("2.2", 0.32, "before normalising"),
        ("2.2", float("nan"), "four products"),
        ("2.2", "8/13", "a number"),
        ("2.2", 0.62, "Close"),
        ("2.1", {("road", "sidewalk"): 0.7, "road": 0.1}, "sum to 1"),
        ("2.1", {("road", "sidewalk"): 0.7, "road": 0.1, None: 0.2}, "Write Ω as `toy`"),
        ("2.1", 0.7, "a mass function"),
        ("2.1", eg.Mass.vacuous(toy), "set of two labels"),
    ]:
        assert not (verdict := check(number, answer))
        assert hint in repr(verdict)


def test_copies_for_students_hold_no_solution(offline, capsys):
    assert main(["notebooks", "--dir", "class", "--no-solutions"]) == 0
    copies = [path.read_text("utf-8") for path in Path("class").iterdir()]
    assert len(copies) == 14
    assert sum(text.count('"exercise"') for text in copies) == len(EXERCISES)
    assert not any("Solution" in text for text in copies)
    Path("class/02-mass-functions.ipynb").rename("class/mine.ipynb")
    assert main(["notebooks", "--dir", "class"]) == 0
    again = read(Path("class/02-mass-functions.ipynb"))
    assert "Solution" not in str(again) and not any(x.get("execution_count") for x in again.cells)
    assert main(["notebooks", "--dir", "mine"]) == 0
    assert main(["notebooks", "--dir", "mine", "--no-solutions"]) == 1
    assert "with solutions" in capsys.readouterr().err


def write(name, *sources):
    cells = [
        new_code_cell("data = 'auto'\nsize = 'recorded'\nseed = 7"),
        *map(new_code_cell, sources),
    ]
    cells[0].metadata.tags, cells[-1].metadata.tags = ["parameters"], ["zhou-figure-1"]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    Path("own").mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), f"own/{name}.ipynb")


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_a_reproduction_resumes_after_an_interruption_and_after_an_error(offline, capsys):
    command = ["reproduce", "--dir", "own"]
    plot = "import evgram as eg\neg.Mass.vacuous(eg.Frame([data, size])).plot()"
    write("01-first", "open('runs', 'a').write(data + ' ' + size)", plot)
    write("02-slow", "import time\nopen('started', 'w').close()\ntime.sleep(600)")
    process = subprocess.Popen(
        [sys.executable, "-m", "evgram", *command],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell may ignore it
    )
    while not Path("started").exists():
        assert process.poll() is None
        time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    said = process.communicate(timeout=60)[1]
    assert b"evgram: interrupted." in said and b"Task exception" not in said
    assert process.returncode == 130

    write(
        "02-slow",
        "import evgram as eg\nw = eg.widgets.Mixer()",
        "w._draw = lambda: 1 / 0\nw.sliders['first source'][1].value = 0.1",
    )
    assert main(command) == 1
    assert "ZeroDivisionError" in capsys.readouterr().err
    write("02-slow", "import os\nos._exit(1)")
    assert main(command) == 1
    assert "kernel died" in capsys.readouterr().err
    write("02-slow", "1")
    assert main(command) == 0
    assert "01-first: done already" in capsys.readouterr().out
    assert Path("runs").read_text() == "street quick"

    record = json.loads(Path("evgram-quick/reproduction.json").read_text())
    assert record["notebooks"]["02-slow"]["defaults"] == {"seed": "7"}
    assert record["versions"]["numpy"] == sys.modules["numpy"].__version__
    assert Path("evgram-quick/figures/zhou-figure-1.png").read_bytes()[1:4] == b"PNG"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--data unizg:test", "unizg"),
        ("--data kitti2015", "run on 'street' or"),
        ("--only 15", "no notebook 15"),
        ("--dir nowhere", "holds no notebook"),
        ("--out own", "is in use"),
        ("full --out earlier", "holds a quick run on street"),
    ],
)
def test_a_reproduction_refuses_before_any_work(options, message, offline, capsys):
    write("01-mine", "1")
    Path("earlier").mkdir()
    record = {"size": "quick", "data": "street", "notebooks": {}}
    Path("earlier/reproduction.json").write_text(json.dumps(record))
    before = sorted(Path().rglob("*"))
    assert main(["reproduce", *options.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(Path().rglob("*")) == before
