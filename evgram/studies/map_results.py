"""What a study of the map found, frame by frame, and Zhou's tables of it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import pandas as pd

from evgram.experiments import Comparison, Report
from evgram.maps.prior import MaxEntropy

SOUND, OURS = "none", "map source"

Results = dict[tuple[str, str], Comparison]  # by method and fault


@dataclass(frozen=True, eq=False)
class MapStudy:
    """For each frame, each method with the map beside its own control with none."""

    frames: Mapping[str, Results]
    priors: Mapping[str, MaxEntropy] = field(default_factory=dict)  # by solver
    distances: pd.DataFrame = field(default_factory=pd.DataFrame)  # (frames, solvers)

    def pooled(
        self, method: str = OURS, fault: str = SOUND, frames: Sequence[str] | None = None
    ) -> Comparison:
        """The sum over these frames, or over all that were tried with this fault."""
        chosen = (self.frames[name] for name in (self.frames if frames is None else frames))
        return reduce(operator.add, (r[method, fault] for r in chosen if (method, fault) in r))

    def by_fault(self) -> pd.DataFrame:
        """The gain in mean IoU, with a row for each fault and a column for each method."""
        keys = dict.fromkeys(key for results in self.frames.values() for key in results)
        gains = pd.Series({key: self.pooled(*key).gain()["mean"] for key in keys})
        return gains.unstack(0, sort=False)

    def by_group(self, method: str = OURS) -> pd.DataFrame:
        """The gain in IoU on all, urban and residential frames, and on each sequence."""
        groups = self.settings()
        for name in self.frames:
            groups.setdefault(name.rpartition("_")[0], []).append(name)
        rows = {
            group: {"frames": len(names), **self.pooled(method, SOUND, names).gain()}
            for group, names in groups.items()
        }
        return pd.DataFrame.from_dict(rows, "index")

    def settings(self) -> dict[str, list[str]]:
        """The names of all the frames, of the urban ones and of the residential ones."""
        leafy = {name: found[OURS, SOUND].residential for name, found in self.frames.items()}
        groups = {
            "all": list(leafy),
            "urban": [name for name in leafy if not leafy[name]],
            "residential": [name for name in leafy if leafy[name]],
        }
        return {setting: names for setting, names in groups.items() if names}

    def report(self) -> Report:
        """Tidy tables. But for `gains` and `faults`, those by class are on Zhou's five."""
        faults, settings = self.by_fault(), self.settings()
        pooled = {
            (method, setting): self.pooled(method, SOUND, names)
            for method in faults
            for setting, names in settings.items()
        }

        def stacked(table: Callable[[Comparison], pd.DataFrame], *rows: str) -> pd.DataFrame:
            parts = {key: table(one.coarsened()) for key, one in pooled.items()}
            return pd.concat(parts, names=["method", "frames", *rows]).reset_index()

        tried = [(method, fault) for method in faults for fault in faults.index]
        means = [self.pooled(*key).scores().loc["mean", "IoU"] for key in tried]
        frames = [
            (name, setting, method, *self.frames[name][method, SOUND].accuracy())
            for setting in list(settings)[1:]
            for name in settings[setting]
            for method in faults
        ]
        gains = {method: self.by_group(method) for method in faults}
        tables = {
            "scores": stacked(
                lambda one: one.scores().stack(0, future_stack=True), "class", "measure"
            ),
            "changes": stacked(Comparison.changes, "class"),
            "confusion": stacked(Comparison.confusion_difference, "class"),
            "gains": pd.concat(gains, names=["method", "group"]).reset_index(),
            "faults": pd.DataFrame(tried, columns=["method", "fault"]).join(
                pd.DataFrame(means).reset_index(drop=True)
            ),
            "frames": pd.DataFrame(
                frames, columns=["frame", "setting", "method", "before", "after"]
            ),
        }
        if self.priors:
            losses = pd.DataFrame(
                {name: pd.Series(fit.losses) for name, fit in self.priors.items()}
            )
            tables["losses"] = losses.set_axis(losses.index + 1).reset_index(names="iteration")
            tables["distances"] = self.distances.reset_index(names="frame")
        title = f"The gain in IoU from the map, on {len(self.frames)} frames"
        return Report(title, tables, [gains[OURS], faults])
