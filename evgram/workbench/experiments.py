"""The experiments of the two papers at three sizes: as we recorded them, quick, or in full."""

import json
import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from evgram import datasets, studies
from evgram._parallel import Jobs
from evgram.datasets import Dataset
from evgram.experiments import Report
from evgram.experiments.results import BOOTSTRAP_SEED
from evgram.grammar import Annealing
from evgram.workbench.bench import AUTO, REAL, Noted, is_synthetic, resolve

SIZES = "recorded", "quick", "full"
RECORDED = Path(__file__).with_name("recorded")  # the `tables` of a full reproduction on real data
QUICK_FRAMES = 9  # to train on; a third as many test the map
ELSEWHERE = "09", "synthetic_6"  # drives whose maps stand for another town's
LIBRARIES = "evgram numpy scipy scikit-image scikit-learn numba pandas shapely papermill"


@dataclass(frozen=True, repr=False)
class Experiments(Noted):
    """The papers' experiments, as notebooks 8 and 10 run them.

    Parameters
    ----------
    data : str
        As in `use`.
    size : {"recorded", "quick", "full"}
        The tables that ship with evgram; a new run on nine frames; or a new run on all of them.
    out : str or Path, optional
        Each result is also written to a folder of its own under this one.
    jobs : int or str
        As in `Model.fit`.
    """

    data: str | Path = AUTO
    size: str = SIZES[0]
    out: str | Path | None = None
    jobs: Jobs = -1

    def __post_init__(self) -> None:
        if self.size not in SIZES:
            raise ValueError(f"Unknown size {self.size!r}. Choose from {SIZES}.")
        if self.size == "recorded":
            return
        if not self._synthetic and resolve(self.data).lower() != REAL:
            raise ValueError(f"The experiments run on 'street' or {REAL!r}, not on {self.data!r}.")
        for name in self._benchmarks:  # what is absent fails now, and not after an hour
            self._load(name)

    def comparisons(self) -> dict[str, Report]:
        """Return the report of `evgram.studies.cross_validate` on each dataset, by its name."""
        study = partial(self._on_folds, studies.cross_validate)
        return {x: self._result(f"comparison-{x}", partial(study, x)) for x in self._benchmarks}

    def ablations(self) -> Report:
        """Return the report of `evgram.studies.ablate`."""
        return self._result("ablations", partial(self._on_folds, studies.ablate))

    def claims(self) -> Report:
        """Return the report of `evgram.studies.check_claims`."""
        return self._result("claims", partial(self._on_folds, studies.check_claims))

    def rules(self) -> Report:
        """Return the report of `evgram.studies.study_rules`."""
        return self._result("rules", partial(self._on_folds, studies.study_rules))

    def maps(self) -> dict[str, Report]:
        """Return the map's reports on the "test" set and, unless quick, on the "folds"."""
        runs = {"test": self._maps_on_test}
        if self.size != "quick":
            runs["folds"] = lambda: studies.study_folds(self._load(), jobs=self.jobs).report()
        return {name: self._result(f"map-{name}", run) for name, run in runs.items()}

    @property
    def conclusive(self) -> bool:
        """Whether the results are those of a full run on real data."""
        return self.size != "quick" and not self._synthetic

    def claim(self, words: str, test: Callable[[], Any]) -> None:
        """Print whether the tables bear out a conclusion. After a new, full run, insist on it.

        Parameters
        ----------
        words : str
            The conclusion.
        test : callable
            Whether it holds. It is called only if the results are `conclusive`.
        """
        if not self.conclusive:
            print(f"– This run is too small to judge: {words}")
        elif self.size == "recorded":
            print(f"{'✓ So' if test() else '✗ Not so'} in the recorded tables: {words}")
        elif test():
            print(f"✓ Measured again: {words}")
        else:
            raise AssertionError(f"This run does not bear out the conclusion: {words}")

    @property
    def _synthetic(self) -> bool:
        return self.size != "recorded" and is_synthetic(resolve(self.data))

    @property
    def _benchmarks(self) -> list[str]:
        if self._synthetic:
            return ["street"]
        return ["unizg"] if self.size == "quick" else ["unizg", "kitti2015"]

    def _load(self, name: str | None = None, split: str = "train") -> Dataset:
        name = name or self._benchmarks[0]
        name += f":{split}" * (name != "kitti2015")
        if self.size == "full":
            return datasets.load(name if self._synthetic else f"{name}:listed")
        dataset, count = datasets.load(name), QUICK_FRAMES // (1 if split == "train" else 3)
        return dataset[:: max(len(dataset) // count, 1)][:count]

    def _on_folds(self, study: Callable[..., Report], name: str | None = None) -> Report:
        return study(self._load(name), jobs=self.jobs)

    def _maps_on_test(self) -> Report:
        training, test = self._load(), self._load(split="test")
        far = [i for i, name in enumerate(training.names) if name.startswith(ELSEWHERE)]
        elsewhere = training.subset(far) if far else training[-1:]
        return studies.study_maps(training, test, elsewhere, jobs=self.jobs).report()

    def _result(self, name: str, run: Callable[[], Report]) -> Report:
        if self.size == "recorded":
            report = read_report(RECORDED / name)
        else:
            report = run()
            about = {"title": report.title, "size": self.size, "synthetic": self._synthetic}
            report = replace(report, about=about | provenance())
        if self.out:
            write_report(report, Path(self.out).expanduser() / name)
        return report

    def _note(self) -> tuple[str, str]:
        data = "the synthetic street" if self._synthetic else "real KITTI frames"
        return {
            "recorded": (
                f"The experiments' tables are recorded: a full run measured them on {data}.",
                'To train and score anew, set size = "quick" (minutes) or "full" (hours).',
            ),
            "quick": (
                f"The experiments run now, on {data}, and train on {QUICK_FRAMES} frames at most.",
                'So few frames prove nothing. For our figures, set size = "recorded" or "full".',
            ),
            "full": (
                f"The experiments run now, in full, on {data}.",
                'An interrupted run resumes. For our figures at once, set size = "recorded".',
            ),
        }[self.size]


def read_report(folder: Path) -> Report:
    text = {"frame": str, "group": str}  # names such as 07 are not numbers
    tables = {path.stem: pd.read_csv(path, dtype=text) for path in folder.glob("*.csv")}
    about = json.loads((folder / "about.json").read_text("utf-8"))
    return Report(about["title"], tables, about=about)


def write_report(report: Report, folder: Path) -> None:
    """Save it, replacing only a run of the same size on the same kind of data."""
    if (folder / "about.json").exists():
        earlier = read_report(folder).about
        if any(earlier[key] != report.about[key] for key in ("size", "synthetic")):
            raise FileExistsError(f"{folder} holds another run. Choose another folder.")
    report.save(folder)


def provenance() -> dict[str, Any]:
    """The versions in use, and the seeds, which are fixed."""
    versions = {"python": platform.python_version()} | {x: version(x) for x in LIBRARIES.split()}
    seeds: dict[str, Any] = {"search": Annealing.seed, "intervals": BOOTSTRAP_SEED}
    seeds["training and faults"] = "the position of each frame and of each network"
    return {"versions": versions, "seeds": seeds}
